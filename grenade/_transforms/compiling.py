"""Calls a traced function on real arrays and networks: compiled once, then one native call."""

import numbers
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from grenade._base import runtime
from grenade._base.arrays import column_names
from grenade._base.caching import Caching
from grenade._base.counters import FROM_SEED_0, Draws, counters_from, next_counters
from grenade._base.sizes import Extent, evaluate
from grenade._base.types import FLOAT32, FLOAT64, FloatType
from grenade._batch.columns import check_columns
from grenade._batch.free_sizes import Given, with_free_sizes
from grenade._model.spec import ModelSpec
from grenade._plan import Compiled, Graph, Plan, PlanOptions, Ports, make_plan, plan_options_for
from grenade._program import Array, Trace, current, emit
from grenade._program.arguments import Argument, read_argument
from grenade._program.captures import Captures
from grenade._program.primitives.padding import masked
from grenade._program.primitives.sources import store
from grenade._program.trees import sequence_of, tree_map
from grenade._running.weights import PORTS, Weights
from grenade.layers._layer import Layer

Finish: TypeAlias = Callable[[Ports], Any]
"""Makes the caller's result from the ports that the plan wrote."""

_MOST_CALLS = 8


class _Executable(NamedTuple):
    plan: Plan
    finish: Finish
    call: Compiled


class _Calls(list[Compiled]):
    """The latest ways in which a function was called with arguments of one outline."""

    is_random = False


class CompiledFunction(Caching):
    """`body` takes the traced arguments, stores what it wants, and returns its `Finish`.

    A network that is the first argument is in training mode, and any other in inference mode.
    Random numbers follow the first network, or else `draws`. It is traced again whenever what the
    user's function captures has changed.
    """

    def __init__(self, body: Callable[..., Finish], users_function: object, draws: Draws) -> None:
        super().__init__()
        self._body, self._users_function, self._draws = body, users_function, draws
        self._captures = Captures([])

    def __call__(self, *arguments: Any, seed: int | None) -> Any:
        if self._captures.have_changed():
            self._cache.clear()
            self._captures = Captures([])
        arrays: list[Any] = []
        networks: dict[int, Weights] = {}
        outline = _outline(arguments, arrays, networks)
        if not networks:
            arrays.append(FROM_SEED_0)
        calls = self.cached((outline, runtime.kernels), _no_calls)
        if calls.is_random or seed is not None:
            place, first = next(iter(networks.items()), (-1, None))
            if seed is None:
                draws, training = first.draws if first else self._draws, _is_training(outline)
                arrays[place] = next_counters(draws, arrays[place], training)
            else:
                arrays[place] = counters_from(seed)
        for call in calls:
            if found := call.fast_path(*arrays):
                names, finish = found[-1]
                return finish(dict(zip(names, found, strict=False)))
        for weights in networks.values():
            _check_frames(weights, arrays)
        (plan, finish, call), ports = self._program_for(outline, arrays)
        if "counters" in plan.ports and not calls.is_random:
            calls.is_random = True
            return self(*arguments, seed=seed)
        call.run(plan, ports, tag=(call.outputs, _with_sizes(finish, ports)))
        calls[:] = [call, *(other for other in calls if other is not call)][:_MOST_CALLS]
        return finish(ports)

    def _program_for(self, outline: Any, arrays: list[Any]) -> tuple[_Executable, Ports]:
        ports: Ports = {}
        given: list[Argument] = []
        networks: list[ModelSpec] = []
        names: list[str] = []
        values = iter(arrays)
        for leaf in _leaves(outline):
            if isinstance(leaf, ModelSpec):
                names += (own := [_prefix(len(networks)) + port for port in PORTS])
                ports.update(zip(own, values, strict=False))
                networks.append(leaf)
            else:
                names.append(port := f"argument {len(given)}")
                given.append(read_argument(port, next(values), ports, "an argument"))
        if not networks:
            ports["counters"] = next(values)
            names.append("counters")
        network = networks[0] if networks else None
        dtype = network.dtype if network else _dtype_of(given)
        alternatives = with_free_sizes(tuple(given), ports, network)
        plan_options = plan_options_for(ports.get("batch", 1), dtype)

        def program_for(_: object, arguments: Given) -> _Executable:
            return self._compile(outline, arguments, names, dtype, plan_options, network)

        return alternatives.compiled(self, (outline, plan_options), program_for), ports

    def _compile(
        self,
        outline: Any,
        arguments: Given,
        inputs: list[str],
        dtype: FloatType,
        plan_options: PlanOptions,
        network: ModelSpec | None,
    ) -> _Executable:
        with Trace(dtype) as trace:
            trace.scope.training = _is_training(outline)
            finish = self._body(*_traced(outline, iter(arguments), []))
        self._captures = Captures([self._users_function])
        graph = Graph(dtype, fast=network is not None and network.precision == "fast")
        emit(trace.equations, graph)
        plan = make_plan(graph.instructions, plan_options)
        return _Executable(plan, finish, Compiled(inputs, sorted(plan.ports - {*inputs})))


def _no_calls(function: CompiledFunction) -> _Calls:
    return _Calls()


def _is_training(outline: Any) -> bool:
    return isinstance(outline[1][0], ModelSpec)


def _check_frames(weights: Weights, arrays: list[Any]) -> None:
    """Nothing says which argument is the network's input, but one with just its columns must be."""
    known = {*weights.columns.get("x", ())}
    for given in arrays if known else ():
        if {*column_names(given)} == known:
            check_columns(weights.columns, given)


def _with_sizes(finish: Finish, ports: Ports) -> Finish:
    sizes = {name: size for name, size in ports.items() if isinstance(size, int)}
    return lambda outputs: finish(outputs | sizes)


def _prefix(number: int) -> str:
    """The prefix of a network's ports. The first has none, so that its counters are drawn from."""
    return f"network {number}:" if number else ""


def _dtype_of(given: list[Argument]) -> FloatType:
    return FLOAT32 if given and given[0].dtype == FLOAT32 else FLOAT64


class _Setting(NamedTuple):
    """An argument that is no data, such as None, a string or a function. Each is traced anew."""

    value: Hashable


def _outline(item: Any, arrays: list[Any], networks: dict[int, Weights]) -> Any:
    """An argument as a key for programs, less its arrays, which are added to the list.

    A network's weights also go into `networks`, under the place of its counters in that list.
    """
    if type(item) is np.ndarray:
        return arrays.append(item)
    if isinstance(item, Layer):
        weights = item._ready
        arrays += weights.parameters, weights.buffers, weights.counters
        networks[len(arrays) - 1] = weights
        return weights.spec
    if isinstance(item, Mapping):
        return (
            dict,
            tuple([_outline(each, arrays, networks) for each in item.values()]),
            tuple(item),
        )
    if isinstance(item, tuple) or (isinstance(item, list) and not _is_typed_out(item)):
        return type(item), tuple([_outline(each, arrays, networks) for each in item])
    if item is None or isinstance(item, str) or callable(item):
        return _Setting(item)
    return arrays.append(np.asarray(item) if isinstance(item, numbers.Number) else item)


def _is_typed_out(item: Any) -> bool:
    """Whether it is an array that is written as lists of numbers."""
    while isinstance(item, list) and item:
        item = item[0]
    return isinstance(item, numbers.Number)


def _leaves(outline: Any) -> Iterator[ModelSpec | None]:
    if type(outline) is tuple:
        for each in outline[1]:
            yield from _leaves(each)
    elif not isinstance(outline, _Setting):
        yield outline


def _traced(outline: Any, arguments: Iterator[Argument], networks: list[ModelSpec]) -> Any:
    if outline is None:
        return next(arguments).traced()
    if isinstance(outline, _Setting):
        return outline.value
    if isinstance(outline, ModelSpec):
        run = outline.new_run(training=current().scope.training and not networks).from_state(None)
        run.prefix, run.dtype = _prefix(len(networks)), outline.dtype
        networks.append(outline)
        return outline.bound(run)
    kind, items = outline[0], [_traced(each, arguments, networks) for each in outline[1]]
    if kind is dict:
        return dict(zip(outline[2], items, strict=True))
    return sequence_of(kind, items)


def results(name: str, tree: Any) -> Finish:
    """Stores each array of a tree, for the caller to get it in the same containers."""
    shapes: list[tuple[Extent, ...]] = []

    def stored(x: Array) -> int:
        store(f"{name} {len(shapes)}", masked(x))
        shapes.append(x.shape)
        return len(shapes) - 1

    numbered = tree_map(stored, tree)

    def finish(ports: Ports) -> Any:
        def fetched(number: int) -> Any:
            shape = [evaluate(size, ports) for size in shapes[number]]
            return ports[f"{name} {number}"].reshape(shape)[()]

        return tree_map(fetched, numbered)

    return finish
