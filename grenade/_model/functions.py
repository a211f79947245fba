"""Calls a traced function on real arrays and networks: compiled once, then one native call."""

import numbers
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from grenade._base import runtime
from grenade._base.caching import Caching
from grenade._base.sizes import Extent, evaluate
from grenade._base.types import FLOAT32, FLOAT64, FloatType
from grenade._model.blueprint import Blueprint
from grenade._model.layer import Layer
from grenade._plan import Compiled, Graph, Plan, Ports, Regime, optimize, regime_for
from grenade._program import Array, Trace, current, emit
from grenade._program.arguments import Argument, read_argument
from grenade._program.primitives.padding import masked
from grenade._program.primitives.sources import store
from grenade._program.trees import mapped
from grenade._running.free_sizes import Given, with_free_sizes
from grenade._running.weights import PORTS

Finish: TypeAlias = Callable[[Ports], Any]
"""Makes the caller's result from the ports that the plan wrote."""

_MOST_CALLS = 8
_NO_COUNTERS = np.zeros(4, np.int64)


class _Program(NamedTuple):
    plan: Plan
    finish: Finish
    call: Compiled


class Function(Caching):
    """`body` takes the traced arguments, stores what it wants, and returns its `Finish`.

    A network that is the first argument is in training mode, and any other in inference mode.
    """

    def __init__(self, body: Callable[..., Finish]) -> None:
        super().__init__()
        self._body = body

    def __call__(self, *arguments: Any) -> Any:
        arrays: list[Any] = []
        outline = _outline(arguments, arrays)
        calls = self.cached((outline, runtime.kernels), _no_calls)
        for call in calls:
            if found := call.shortcut(*arrays, _NO_COUNTERS):
                names, finish = found[-1]
                return finish(dict(zip(names, found, strict=False)))
        return self._run(outline, arrays, calls)

    def _run(self, outline: Any, arrays: list[Any], calls: list[Compiled]) -> Any:
        ports: Ports = {}
        given: list[Argument] = []
        networks: list[Blueprint] = []
        names: list[str] = []
        values = iter(arrays)
        for leaf in _leaves(outline):
            if isinstance(leaf, Blueprint):
                names += (own := [_prefix(len(networks)) + port for port in PORTS])
                ports.update(zip(own, values, strict=False))
                networks.append(leaf)
            else:
                names.append(port := f"argument {len(given)}")
                given.append(read_argument(port, next(values), ports, "an argument"))
        if not networks:
            ports["counters"] = _NO_COUNTERS
            names.append("counters")
        network = networks[0] if networks else None
        dtype = network.dtype if network else _dtype_of(given)
        alternatives = with_free_sizes(tuple(given), ports, network)
        regime = regime_for(ports.get("batch", 1), dtype)

        def program_for(_: object, arguments: Given) -> _Program:
            return self._compile(outline, arguments, names, dtype, regime, network)

        plan, finish, call = alternatives.compiled(self, (outline, regime), program_for)
        call.run(plan, ports, tag=(call.outputs, _with_sizes(finish, ports)))
        calls[:] = [call, *(other for other in calls if other is not call)][:_MOST_CALLS]
        return finish(ports)

    def _compile(
        self,
        outline: Any,
        arguments: Given,
        inputs: list[str],
        dtype: FloatType,
        regime: Regime,
        network: Blueprint | None,
    ) -> _Program:
        with Trace(dtype) as trace:
            trace.scope.training = isinstance(outline[1][0], Blueprint)
            finish = self._body(*_traced(outline, iter(arguments), []))
        graph = Graph(dtype, fast=network is not None and network.precision == "fast")
        emit(trace.equations, graph)
        plan = Plan(optimize(graph.instructions, regime))
        return _Program(plan, finish, Compiled(inputs, sorted(plan.ports - {*inputs})))


def _no_calls(function: Function) -> list[Compiled]:
    return []


def _with_sizes(finish: Finish, ports: Ports) -> Finish:
    sizes = {name: size for name, size in ports.items() if isinstance(size, int)}
    return lambda outputs: finish(outputs | sizes)


def _prefix(number: int) -> str:
    """Of a network's ports. The first has none, so that random numbers follow its counters."""
    return f"network {number}:" if number else ""


def _dtype_of(given: list[Argument]) -> FloatType:
    return FLOAT32 if given and given[0].dtype == FLOAT32 else FLOAT64


class _Setting(NamedTuple):
    """An argument that is no data, such as None, a string or a function. Each is traced anew."""

    value: Hashable


def _outline(item: Any, arrays: list[Any]) -> Any:
    """All that a program depends on in an argument but its arrays, which are added to the list."""
    if type(item) is np.ndarray:
        return arrays.append(item)
    if isinstance(item, Layer):
        weights = item._ready
        arrays += weights.parameters, weights.buffers, weights.counters
        return weights.blueprint
    if isinstance(item, Mapping):
        return dict, tuple([_outline(each, arrays) for each in item.values()]), tuple(item)
    if isinstance(item, tuple) or (isinstance(item, list) and not _is_typed_out(item)):
        return type(item), tuple([_outline(each, arrays) for each in item])
    if item is None or isinstance(item, str) or callable(item):
        return _Setting(item)
    return arrays.append(np.asarray(item) if isinstance(item, numbers.Number) else item)


def _is_typed_out(item: Any) -> bool:
    """Whether it is an array that is written as lists of numbers."""
    while isinstance(item, list) and item:
        item = item[0]
    return isinstance(item, numbers.Number)


def _leaves(outline: Any) -> Iterator[Blueprint | None]:
    if type(outline) is tuple:
        for each in outline[1]:
            yield from _leaves(each)
    elif not isinstance(outline, _Setting):
        yield outline


def _traced(outline: Any, arguments: Iterator[Argument], networks: list[Blueprint]) -> Any:
    if outline is None:
        return next(arguments).traced()
    if isinstance(outline, _Setting):
        return outline.value
    if isinstance(outline, Blueprint):
        run = outline.new_run(training=current().scope.training and not networks).from_state(None)
        run.prefix, run.dtype = _prefix(len(networks)), outline.dtype
        networks.append(outline)
        return outline.bound(run)
    kind, items = outline[0], [_traced(each, arguments, networks) for each in outline[1]]
    if kind is dict:
        return dict(zip(outline[2], items, strict=True))
    return getattr(kind, "_make", kind)(items)


def results(name: str, tree: Any) -> Finish:
    """Stores each array of a tree, for the caller to get it in the same containers."""
    shapes: list[tuple[Extent, ...]] = []

    def stored(x: Array) -> int:
        store(f"{name} {len(shapes)}", masked(x))
        shapes.append(x.shape)
        return len(shapes) - 1

    numbered = mapped(stored, tree)

    def finish(ports: Ports) -> Any:
        def fetched(number: int) -> Any:
            shape = [evaluate(size, ports) for size in shapes[number]]
            return ports[f"{name} {number}"].reshape(shape)[()]

        return mapped(fetched, numbered)

    return finish
