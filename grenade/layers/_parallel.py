"""Layers side by side, all on the same input."""

import functools
import operator
from typing import Any

from grenade._base.checking import checked
from grenade._base.shapes import Shape, feature_axis, same_shape, show, spelled, with_features
from grenade._program.primitives.padding import concatenate, padded_alike
from grenade._program.public_array import Array
from grenade.layers._block import Block, Wrapper
from grenade.layers._built_in import registered
from grenade.layers._convolution import Convolution
from grenade.layers._layer import Layer
from grenade.layers._rules import require_axes


class _Branches(Block):
    def __init__(self, *branches: Layer) -> None:
        if not branches:
            raise ValueError(f"{type(self).__name__} needs at least one branch")
        self._assemble(*branches)

    @property
    def branches(self) -> tuple[Layer, ...]:
        """The branches in order, each with its weights."""
        return self._all_parts()

    def _outputs(self, x: Array) -> tuple[list[Array], list[Shape]]:
        outputs = [self._apply(index, x) for index in range(len(self._members))]
        return outputs, [spelled(y.shape) for y in outputs]


def _sum(*terms: Array) -> Array:
    return functools.reduce(operator.add, padded_alike(*terms))


@registered
class Concat(_Branches):
    """Every branch's output, joined along the feature axis. Their other axes must agree.

    Args:
        *branches: Layers that all take the same input.

    Examples:
        >>> g.Concat(g.Trivial(), g.FullyConnected(4, 2)).output_shape(4)
        (6,)
    """

    def forward(self, x: Array) -> Array:
        outputs, shapes = self._outputs(x)
        for index, found in enumerate(shapes):
            if found == ("time",):
                raise self._mismatch(f"expects features, gets only a time axis from branch {index}")
            if not same_shape(with_features(found, 1), with_features(shapes[0], 1)):
                raise self._mismatch(
                    "expects branches that differ only along the feature axis, gets"
                    f" {show(shapes[0])} from branch 0 and {show(found)} from branch {index}"
                )
        require_axes(self, shapes[0])
        return concatenate(outputs, feature_axis(shapes[0]))


@registered
class Merge(_Branches):
    """The sum of every branch's output. Their shapes must be equal.

    Args:
        *branches: Layers that all take the same input.

    Examples:
        >>> g.Network(2, g.Merge(g.Trivial(), g.Relu()))([-1, 3]).tolist()
        [-1.0, 6.0]
    """

    def forward(self, x: Array) -> Array:
        outputs, shapes = self._outputs(x)
        for index, found in enumerate(shapes):
            if not same_shape(found, shapes[0]):
                raise self._mismatch(
                    f"expects branches of one shape, gets {show(shapes[0])} from branch 0"
                    f" and {show(found)} from branch {index}"
                )
        return _sum(*outputs)


@registered
class Residual(Wrapper):
    """y = x + block(x), for a block that keeps its input's shape.

    Args:
        block: Any layer. Put several in a `Sequential`.

    Examples:
        >>> g.Residual(g.Sequential(g.FullyConnected(8, 8), g.Relu())).output_shape(8)
        (8,)
    """

    def forward(self, x: Array) -> Array:
        y = self._apply(0, x)
        if y.shape != x.shape:
            raise self._mismatch(
                f"expects its block to keep the shape {x.shape}, gets {y.shape}",
                "Merge(shortcut, block) can change the shape on both paths",
            )
        return _sum(x, y)


class _InceptionBlock(Concat):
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
class Inception(_InceptionBlock):
    """Size-keeping convolutions of 3×3, 5×5 and 7×7, joined: n3 + n5 + n7 channels.

    Args:
        channels: The number of channels in the input, which is (channels, rows, columns).
        n3: The number of 3×3 filters.
        n5: The number of 5×5 filters.
        n7: The number of 7×7 filters.
        bias: Whether the convolutions learn biases.

    Examples:
        >>> g.Inception(3, 8, 4, 2).output_shape((3, 16, 16))
        (14, 16, 16)
    """

    @checked
    def __init__(self, channels: int, n3: int, n5: int, n7: int, *, bias: bool = True) -> None:
        self._build(channels, (n3, n5, n7), bias)


@registered
class InceptionMini(_InceptionBlock):
    """Size-keeping convolutions of 3×3 and 5×5, joined: n3 + n5 channels.

    Args:
        channels: The number of channels in the input, which is (channels, rows, columns).
        n3: The number of 3×3 filters.
        n5: The number of 5×5 filters.
        bias: Whether the convolutions learn biases.

    Examples:
        >>> g.InceptionMini(3, 8, 4).output_shape((3, 16, 16))
        (12, 16, 16)
    """

    @checked
    def __init__(self, channels: int, n3: int, n5: int, *, bias: bool = True) -> None:
        self._build(channels, (n3, n5), bias)
