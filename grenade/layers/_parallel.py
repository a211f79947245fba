"""Layers side by side, all on the same input."""

import functools
import itertools
from dataclasses import replace
from typing import Any

from grenade._base.checking import checked
from grenade._base.shapes import Shape, feature_axis, same_shape, show, with_features
from grenade._model.built_in import registered
from grenade._model.layer import Layer
from grenade._plan import Value
from grenade._running.lowering import Lowered, Lowering
from grenade.layers._block import Block, Wrapper
from grenade.layers._convolution import Convolution


class _Branches(Block):
    def __init__(self, *branches: Layer) -> None:
        if not branches:
            raise ValueError(f"{type(self).__name__} needs at least one branch")
        self._assemble(*branches)

    @property
    def branches(self) -> tuple[Layer, ...]:
        """The branches in order, each with its weights."""
        return self._all_parts()

    def _branch_shapes(self, shape: Shape) -> list[Shape]:
        return [self._shape_after(index, shape) for index in range(len(self._members))]

    def _lower_branches(self, graph: Lowering, x: Value) -> list[Lowered]:
        return [graph.part(index, x) for index in range(len(self._members))]


def join(graph: Lowering, branches: list[Lowered]) -> Lowered:
    """Joins outputs along the feature axis. Going backward, their inputs' gradients add up."""
    outputs = [y for y, _ in branches]
    shape = outputs[0].shape
    if feature_axis(shape) == 0:  # joined end to end, they are no longer one padded sequence
        outputs = [replace(graph.masked(y, y.lengths), lengths=None) for y in outputs]
    widths = (int(y.shape[feature_axis(shape)]) for y in outputs)
    *starts, total = itertools.accumulate(widths, initial=0)
    lengths = next((y.lengths for y in outputs if y.lengths), None)

    def side_by_side(parts: list[Value]) -> Value:
        whole = graph.like(parts[0], with_features(shape, total), parts[0].buffer.dtype)
        for part, start in zip(parts, starts, strict=True):
            graph.shift_features(part, whole, start, keep=start > 0)
        return whole

    exact = [y.exact for y in outputs if y.exact]
    joined = replace(side_by_side(outputs), lengths=lengths)
    if len(exact) == len(outputs):
        joined = replace(joined, exact=side_by_side(exact))

    def padded_like(y: Value, dy: Value) -> Value:
        return dy if y.lengths is lengths else graph.masked(dy, y.lengths)

    def backward(dy: Value) -> Value:
        gradients = (
            step(padded_like(y, graph.shift_features(dy, graph.like(y), -start)))
            for (y, step), start in zip(branches, starts, strict=True)
        )
        return functools.reduce(graph.add, gradients)

    return joined, backward


@registered
class Concat(_Branches):
    """Every branch's output, joined along the feature axis. Their other axes must agree."""

    def _output_shape(self, shape: Shape) -> Shape:
        shapes = self._branch_shapes(shape)
        for index, found in enumerate(shapes):
            if found == ("time",):
                raise self._mismatch(f"expects features, gets only a time axis from branch {index}")
            if not same_shape(with_features(found, 1), with_features(shapes[0], 1)):
                raise self._mismatch(
                    "expects branches that differ only along the feature axis, gets"
                    f" {show(shapes[0])} from branch 0 and {show(found)} from branch {index}"
                )
        return with_features(shapes[0], sum(int(found[feature_axis(found)]) for found in shapes))

    def _lower(self, graph: Lowering, x: Value) -> Lowered:
        return join(graph, self._lower_branches(graph, x))


@registered
class Merge(_Branches):
    """The sum of every branch's output. Their shapes must be equal."""

    def _output_shape(self, shape: Shape) -> Shape:
        shapes = self._branch_shapes(shape)
        for index, found in enumerate(shapes):
            if not same_shape(found, shapes[0]):
                raise self._mismatch(
                    f"expects branches of one shape, gets {show(shapes[0])} from branch 0"
                    f" and {show(found)} from branch {index}"
                )
        return shapes[0]

    def _lower(self, graph: Lowering, x: Value) -> Lowered:
        branches = self._lower_branches(graph, x)
        total = functools.reduce(graph.add, (y for y, _ in branches))
        return total, lambda dy: functools.reduce(graph.add, (step(dy) for _, step in branches))


@registered
class Residual(Wrapper):
    """y = x + block(x), for a block that keeps its input's shape."""

    def _output_shape(self, shape: Shape) -> Shape:
        found = self._shape_after(0, shape)
        if not same_shape(found, shape):
            raise self._mismatch(
                f"expects its block to keep the shape {show(shape)}, gets {show(found)}",
                "Merge(shortcut, block) can change the shape on both paths",
            )
        return shape

    def _lower(self, graph: Lowering, x: Value) -> Lowered:
        y, backward = graph.part(0, x)
        return graph.add(x, y), lambda dy: graph.add(dy, backward(dy))


class _Inception(Concat):
    _sizes: tuple[int, ...]
    _bias: bool

    def _build(self, channels: int, filters: tuple[int, ...], bias: bool) -> None:
        branches = (
            Convolution(channels, count, 2 * reach + 1, padding=reach, bias=bias)
            for reach, count in enumerate(filters, start=1)
        )
        self._assemble(*branches, _sizes=(channels, *filters), _bias=bias)

    def _arguments(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return self._sizes, {} if self._bias else {"bias": False}


@registered
class Inception(_Inception):
    """Size-keeping convolutions of 3×3, 5×5 and 7×7, joined: n3 + n5 + n7 channels."""

    @checked
    def __init__(self, channels: int, n3: int, n5: int, n7: int, *, bias: bool = True) -> None:
        self._build(channels, (n3, n5, n7), bias)


@registered
class InceptionMini(_Inception):
    """Size-keeping convolutions of 3×3 and 5×5, joined: n3 + n5 channels."""

    @checked
    def __init__(self, channels: int, n3: int, n5: int, *, bias: bool = True) -> None:
        self._build(channels, (n3, n5), bias)
