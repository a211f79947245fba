"""Derivatives in a trace. They only append equations, and so they nest."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from grenade._base.errors import ShapeError
from grenade._base.sizes import Extent
from grenade._losses.mistakes import refuse_crossed_batches, require_learning
from grenade._losses.reports import one_number
from grenade._model.traced_tensors import TracedTensors
from grenade._program import Array, Type, current, gradients
from grenade._program.gradient import gradients_of
from grenade._program.loops.stacks import as_sequence
from grenade._program.loops.vectorizing import vectorized
from grenade._program.numpy.arguments import as_flag, operation
from grenade._program.primitives.elementwise import cast, stop_gradient
from grenade._program.primitives.movement import broadcast_to, move_axis, zeros
from grenade._program.primitives.padding import masked
from grenade._program.primitives.sources import CountUp, Fresh
from grenade._program.primitives.updates import usual_size
from grenade._program.primitives.views import with_axes
from grenade._program.trees import as_array, as_plain, filled, named, tree_map
from grenade._transforms.compiling import name_of
from grenade._transforms.results import NetworkGradient
from grenade.layers._layer import Layer


def _floats(x: Any) -> Array:
    return as_array(x, current().dtype)


def _arrays(tree: Any) -> list[Array]:
    return [*named(tree, "").values()]


class _Variables:
    """An argument, made of arrays that nothing has read yet: for a network, its parameters."""

    def __init__(self, x: Any) -> None:
        self.start, self.networks = len(current().equations), list[tuple[Any, TracedTensors]]()
        pairs = [self._of(leaf) for leaf in named(x, "").values()]
        self.argument = filled(x, (argument for argument, _ in pairs))
        self.tree = filled(x, (variable for _, variable in pairs))
        self.arrays = _arrays(self.tree)

    def _of(self, leaf: Any) -> tuple[Any, Any]:
        batch = current().scope.batch
        if not isinstance(leaf, Layer):
            x = _floats(leaf)  # for every sample, as each has a gradient of its own
            x = Fresh()(broadcast_to(x, x.type._replace(batch=max(x.type.batch, batch, key=len))))
            return x, x
        if batch:
            raise TypeError("a gradient by a layer cannot be taken for each sample: use g.vmap")
        binding = leaf._traced_anyway().for_gradient()
        own = TracedTensors(tree_map(lambda x: Fresh()(x), binding.arrays("parameter")))
        frozen = binding.frozen_keys()
        used = {key: stop_gradient(x) if key in frozen else x for key, x in own.items()}
        self.networks.append((binding, own))
        return binding.with_parameters(used).layer, own

    def applied(self, function: Callable[[Any], Any]) -> Any:
        trace, trains = current(), any(binding.run.training for binding, _ in self.networks)
        trace.trains |= trains
        scope, before = trace.scope, trace.scope.training
        scope.training = before or trains
        try:
            with trace.setting(may_be_differentiated=True):
                return function(self.argument)
        finally:
            scope.training = before

    def filled(self, found: list[Array | None]) -> Any:
        pairs = zip(self.arrays, found, strict=True)
        return filled(self.tree, (zeros(x.type) if dx is None else dx for x, dx in pairs))


@contextlib.contextmanager
def _differentiating(*, twice: bool = False) -> Iterator[None]:
    """A gradient's own kernels have no gradient, and are not used if one may be wanted."""
    trace = current()
    with trace.setting(decomposes=trace.decomposes or twice or trace.may_be_differentiated):
        yield


@operation("value_and_grad")
def _value_and_grad(function: Any, first: Any, has_aux: Any = False) -> tuple[Any, Any]:
    trace, name = current(), name_of(function)
    with _differentiating():
        variables = _Variables(first)
        value = variables.applied(function)
        if as_flag(has_aux, "has_aux"):
            if not isinstance(value, tuple | list) or len(value) != 2:
                raise TypeError(
                    f"with has_aux, {name} must return (number, aux), not {value!r:.80}"
                )
            value, aux = value
            aux = aux if trace.may_be_differentiated else tree_map(_out_of_training, aux)
        value = one_number(value, f"the result of {name}, to have a gradient,")
        if variables.networks and not trace.may_be_differentiated and trace.iteration is None:
            refuse_crossed_batches(name, trace.batches)
        found = dict(
            zip(
                variables.arrays,
                gradients_of(value, variables.arrays, variables.start),
                strict=True,
            )
        )
    for (node, run, _), own in variables.networks:
        if run.source is not None and node is run.owner.root:
            known = NetworkGradient(run.owner, value, run.statistics)
            trace.network_gradients[tuple(found[x] for x in own.values())] = known
    if isinstance(first, Layer) and variables.arrays and not trace.may_be_differentiated:
        require_learning(value, [name], variables.arrays)
    return (value, aux) if has_aux else value, variables.filled([*found.values()])


def _out_of_training(leaf: Any) -> Any:
    if not isinstance(leaf, Layer) or not (binding := leaf._binding):
        return leaf
    return binding._replace(run=binding.run.but(training=False)).layer


def _pushed_forward(y: Any, variables: _Variables) -> Callable[[list[Array | None]], list[Array]]:
    """The gradient is linear in its seeds, so its own gradient by them is the tangent."""
    middle = len(current().equations)
    seeds = [Fresh()(zeros(each.type)) for each in _arrays(y)]
    pulled = gradients(zip(_arrays(y), seeds, strict=True), variables.arrays, variables.start)

    def tangents(steps: list[Array | None]) -> list[Array]:
        pairs = zip(pulled, steps, strict=True)
        given = [(dx, step) for dx, step in pairs if dx is not None and step is not None]
        found = zip(seeds, gradients(given, seeds, middle), strict=True)
        return [zeros(seed.type) if dy is None else dy for seed, dy in found]

    return tangents


def _result(variables: _Variables, function: Any) -> Any:
    y = variables.applied(function)
    return filled(y, map(_floats, named(y, "").values()))


@operation("jvp")
def _jvp(function: Any, x: Any, tangent: Any) -> tuple[Any, Any]:
    with _differentiating(twice=True):
        variables = _Variables(x)
        steps = _like(variables.tree, tangent, "jvp: the tangent", "x")
        y = _result(variables, function)
        return y, filled(y, _pushed_forward(y, variables)([*steps]))


@operation("vjp")
def _vjp(function: Any, x: Any) -> tuple[Any, Any]:
    """The result, and the variables that `pull_back` takes with it."""
    with _differentiating():
        variables = _Variables(x)
        return _result(variables, function), variables.tree


@operation("pull_back")
def _pull_back(y: Any, variables: Any, cotangent: Any) -> Any:
    results, sources = ([*map(as_array, _arrays(each))] for each in (y, variables))
    seeds = _like(filled(y, results), cotangent, "vjp: the cotangent", "the result")
    with _differentiating():
        found = zip(sources, gradients(zip(results, seeds, strict=True), sources), strict=True)
    return filled(variables, (zeros(x.type) if dx is None else dx for x, dx in found))


def _like(tree: Any, given: Any, what: str, like: str) -> list[Array]:
    """The arrays of `given` in the order of the tree's, whose shapes they must have."""
    if isinstance(tree, Array):
        own, found = {"": tree}, {"": _floats(given)}
    else:
        own, found = named(tree, ""), tree_map(_floats, named(given, ""))
    shapes = [{key: x.shape for key, x in each.items()} for each in (found, own)]
    if shapes[0] != shapes[1]:
        shown = [", ".join(map(str, each.values())) for each in shapes]
        has = (
            shown[0]
            if found.keys() == own.keys() or not isinstance(tree, Mapping)
            else "other keys"
        )
        raise ShapeError(f"{what} has {has}, and must be shaped like {like}: {shown[1]}")
    return [masked(broadcast_to(found[key], _wider(x, found[key]))) for key, x in own.items()]


def _wider(x: Array, other: Array) -> Type:
    return x.type._replace(batch=x.type.batch or other.type.batch)


@operation("jacobian")
def _jacobian(function: Any, x: Any) -> Any:
    """For each array of the result, a tree like x. Each has the result's axes and then its own."""
    with _differentiating(twice=True):
        variables = _Variables(x)
        y = _result(variables, function)
        inputs, outputs = (
            sum(usual_size(a.type) for a in each) for each in (variables.arrays, _arrays(y))
        )
        if inputs < outputs:
            # Some layers, such as the recurrent ones, can only go backwards.
            with contextlib.suppress(TypeError):
                return _by_columns(y, variables)
        return filled(y, [_by_rows(each, variables) for each in _arrays(y)])


def _for_each_element(function: Callable[[Array], list[Array]], x: Array) -> list[Array]:
    """What a function makes of each array like x that has a single 1, along a new first axis."""
    count: Extent = x.size
    types: list[Type] = []

    def of_place(place: Array) -> list[Array]:
        one = with_axes(cast(CountUp(count)() == place, x.dtype), *x.shape)
        results = function(masked(broadcast_to(one, x.type)))
        types.extend(each.type for each in results)
        return results

    stacks = vectorized(of_place, count, [(CountUp(count)(), Type((), np.dtype(np.int64)))])
    return [as_sequence(stack, type, count) for stack, type in zip(stacks, types, strict=True)]


def _by_rows(y: Array, variables: _Variables) -> Any:
    def pulled(seed: Array) -> list[Array]:
        return _arrays(variables.filled(gradients([(y, seed)], variables.arrays, variables.start)))

    blocks = [with_axes(x, *y.type.axes, *x.type.axes[1:]) for x in _for_each_element(pulled, y)]
    return as_plain(filled(variables.tree, blocks))


def _by_columns(y: Any, variables: _Variables) -> Any:
    tangents, columns = _pushed_forward(y, variables), []
    for x in variables.arrays:

        def pushed(step: Array, x: Array = x) -> list[Array]:
            return tangents([step if each is x else None for each in variables.arrays])

        blocks = [move_axis(block, 0, -1) for block in _for_each_element(pushed, x)]
        columns.append([with_axes(block, *block.type.axes[:-1], *x.type.axes) for block in blocks])
    return filled(y, [as_plain(filled(variables.tree, row)) for row in zip(*columns, strict=True)])
