"""`jit`, which every transformation returns a use of: traced once, and then one native call."""

import functools
import inspect
import types
from collections.abc import Callable
from typing import Any, NamedTuple, overload

import numpy as np

from grenade._base import runtime
from grenade._base.arrays import column_names
from grenade._base.caching import Caching, cached_property
from grenade._base.counters import FROM_SEED_0, Draws, counters_from, new_draws, next_counters
from grenade._base.sizes import Size, evaluate
from grenade._base.types import FLOAT32, FLOAT64, FloatType, Integers
from grenade._batch.columns import check_columns
from grenade._batch.free_sizes import Alternatives, Given, with_all_sizes_free, with_free_sizes
from grenade._model.spec import ModelSpec
from grenade._plan import Compiled, Graph, Plan, PlanOptions, Ports, make_plan, plan_options_for
from grenade._program import Array, Trace, emit
from grenade._program import public_array as public
from grenade._program.arguments import Argument, read_argument
from grenade._program.captures import Captures
from grenade._program.loops.scan import Scan
from grenade._program.operators import ACTIVE_TRACE
from grenade._program.primitives.sequences import RequireSteps
from grenade._program.primitives.tables import CheckIndices
from grenade._program.recording import call_users, record
from grenade._program.recording.replay import fingerprint
from grenade._program.trees import tree_map
from grenade._running.weights import Weights
from grenade._transforms.arguments import Flattened, NetworkOutline, fixed_values, leaves, traced
from grenade._transforms.results import Outputs
from grenade._transforms.signatures import (
    Arguments,
    ByDict,
    ByLayer,
    DerivativeFunction,
    Others,
    Result,
    TransformedFunction,
)
from grenade.layers._layer import Layer, refuse_seed

_MOST_CALLS = 8
_SHARED_PROGRAMS = Caching()  # of functions with no network, by what they were recorded to do


@overload
def jit(function: Layer) -> TransformedFunction[..., public.Array]: ...
@overload
def jit(
    function: DerivativeFunction[Others, Result, ByLayer, ByDict],
) -> DerivativeFunction[Others, Result, ByLayer, ByDict]: ...
@overload
def jit(function: Callable[Arguments, Result]) -> TransformedFunction[Arguments, Result]: ...
def jit(function: Callable[..., object]) -> Callable[..., object]:
    """The function compiled to one native call.

    Each call draws new random numbers, unless it has a `seed=`. The function is traced again if a
    global or a closure's variable that it names has changed.

    Args:
        function: Written in NumPy. Its arguments and results are arrays, numbers, networks, and
            tuples, lists and dicts of them. None, strings and booleans are fixed for each
            compilation.

    Examples:
        >>> @g.jit
        ... def length(x: g.Array) -> g.Array:
        ...     return np.sqrt(np.sum(x**2))
        >>> float(length(np.array([3.0, 4.0])))
        5.0
    """

    def call(*arguments: Any, **named: Any) -> Any:
        return own_copies(call_users(function, *own_copies(arguments), **own_copies(named)))

    return Transformed(call, function, "jit")


def own_copies(tree: Any) -> Any:
    """A transformed function may write to its arguments, and the caller's stay as they are."""
    return tree_map(lambda x: x.copy() if isinstance(x, Array | np.ndarray) else x, tree)


def name_of(function: Callable[..., Any]) -> str:
    return getattr(function, "__name__", type(function).__name__)


class _Program(Caching):
    """One trace of a function, with a plan for each rough size of batch."""

    def __init__(self, trace: Trace, result: Any, *, fast: bool) -> None:
        super().__init__()
        self.outputs, self.trains = Outputs(result), trace.trains
        self._graph = Graph(trace.dtype, fast=fast)
        emit(trace.equations, self._graph)
        primitives = (equation.primitive for equation in trace.equations)
        self._least_sizes = [each.size for each in primitives if isinstance(each, RequireSteps)]

    def suits(self, ports: Ports) -> bool:
        """Slices of a free axis take it to be long enough, where NumPy's would stop at its end."""
        return all(evaluate(size, ports) >= 0 for size in self._least_sizes)

    def plan_for(self, plan_options: PlanOptions) -> Plan:
        return make_plan(self._graph.instructions, plan_options)


class _Route(NamedTuple):
    program: _Program
    plan: Plan
    call: Compiled


class _Routes(list[_Route]):
    """The latest that calls with arguments of one outline have taken."""

    draws_in_training: bool | None = None
    """None if it draws no random numbers."""


class Transformed(Caching):
    """Calls `traced` in a trace. Anywhere else it compiles that, and runs it on real arguments."""

    def __init__(
        self,
        traced: Callable[..., Any],
        function: Callable[..., Any],
        name: str,
        *,
        follows_first: bool = False,
        draws: Draws | None = None,
    ) -> None:
        """With `follows_first`, floats take the dtype of the first argument, and not the widest."""
        if not callable(function):
            raise TypeError(f"{name} takes a function, not {function!r:.80}")
        super().__init__()
        self.__name__, self.__doc__ = f"{name}({name_of(function)})", function.__doc__
        self._traced, self._users_function, self._follows_first = traced, function, follows_first
        self._draws = new_draws() if draws is None else draws
        self._watched: list[Callable[..., Any]] = []
        self._captures = Captures([])
        self._direct: dict[tuple[int, object], Callable[..., Any]] = {}
        """The latest fast path that takes the arguments as they come, by their number."""

    def __repr__(self) -> str:
        return self.__name__

    @property
    def __signature__(self) -> inspect.Signature:
        """The function's arguments. A derivative's result is not the function's."""
        try:
            arguments = [*inspect.signature(self._users_function).parameters.values()]
        except ValueError as error:  # some compiled functions have none
            raise AttributeError("__signature__") from error
        if self._follows_first and arguments and arguments[0].kind < arguments[0].VAR_POSITIONAL:
            arguments[0] = arguments[0].replace(kind=inspect.Parameter.POSITIONAL_ONLY)
        return inspect.Signature(arguments)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __call__(self, *arguments: Any, seed: int | None = None, **named: Any) -> Any:
        if ACTIVE_TRACE.get() is not None:
            refuse_seed(seed)
            return self._traced(*arguments, **named)
        if self._captures.have_changed():
            self._cache.clear()
            self._direct.clear()
            self._watched.clear()
            self._captures = Captures([])
        direct = self._direct.get((len(arguments), runtime.kernels))
        if direct and not named and seed is None and (found := direct(*arguments)):
            return found[-1](found)
        return self._call(arguments, named, seed)

    def _call(self, arguments: tuple[Any, ...], named: dict[str, Any], seed: int | None) -> Any:
        given = Flattened(arguments, named)
        key, networks = (given.outline, runtime.kernels), given.networks
        routes = self.remembered(key) or self.cached(key, _no_routes)
        if seed is not None or routes.draws_in_training is not None:
            given.arrays.append(self._counters(networks, seed, bool(routes.draws_in_training)))
        for route in routes:
            if found := route.call.fast_path(*given.arrays):
                return found[-1]((*found, networks))
        for weights in networks:
            _check_frames(weights, given.arrays)
        route, ports = self._route_for(given)
        if "counters" in route.plan.ports and routes.draws_in_training is None:
            routes.draws_in_training = route.program.trains
            return self._call(arguments, named, seed)
        if not route.program.suits(ports):
            route, ports = self._route_for(given, is_fixed=True)
        outputs = route.program.outputs
        ports |= outputs.new_ports(ports)
        if outputs.names:
            route.call.run(route.plan, ports, tag=outputs.build)
        routes[:] = [route, *(other for other in routes if other is not route)][:_MOST_CALLS]
        is_plain = all(type(each) is np.ndarray for each in arguments) and not named
        if is_plain and seed is None and routes.draws_in_training is None:
            self._direct[len(arguments), runtime.kernels] = route.call.fast_path
        return outputs.build([*map(ports.get, outputs.names), networks])

    def _counters(self, networks: list[Weights], seed: int | None, training: bool) -> Integers:
        """Random numbers follow the first network, or else this function's own count."""
        if seed is not None:
            if self._has_own_seed:
                raise TypeError(
                    f"{self.__name__} keeps seed= for its random numbers; rename that argument of"
                    " the function, or pass it by position"
                )
            return counters_from(seed)
        if networks:
            return next_counters(networks[0].draws, networks[0].counters, training)
        return next_counters(self._draws, FROM_SEED_0, training)

    @cached_property
    def _has_own_seed(self) -> bool:
        code = getattr(self._users_function, "__code__", None)
        return (
            code is not None
            and "seed" in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        )

    def _route_for(self, given: Flattened, *, is_fixed: bool = False) -> tuple[_Route, Ports]:
        ports: Ports = {}
        arguments, dtypes = list[Argument](), list[np.dtype[Any]]()
        networks, inputs = list[ModelSpec](), list[str]()
        values = iter(given.arrays)
        for leaf in leaves(given.outline):
            if isinstance(leaf, NetworkOutline):
                inputs += (names := leaf.ports(len(networks)))
                ports.update(zip(names, values, strict=False))
                networks.append(leaf.spec)
                continue
            inputs.append(port := f"argument {len(arguments)}")
            arguments.append(read_argument(port, next(values), ports, "an argument"))
            if leaf is not None or (self._follows_first and len(arguments) == 1):
                dtypes.append(arguments[-1].dtype)
        inputs.append("counters")
        ports.update(zip(["counters"], values, strict=False))
        network = networks[0] if networks else None
        dtype = (
            network.dtype if network else _float_for(dtypes[:1] if self._follows_first else dtypes)
        )

        def program_for(_: object, sized: Given) -> _Program:
            return self._trace(given.outline, sized, dtype, network)

        alternatives = with_free_sizes((*arguments,), ports, network)
        if is_fixed:
            alternatives = Alternatives(alternatives[-1:])
        elif not network:
            alternatives = with_all_sizes_free(alternatives, ports)
        program = alternatives.compiled(self, given.outline, program_for)
        plan_options = plan_options_for(ports.get("batch", 1), dtype)

        def route(_: object) -> _Route:
            plan = program.cached(plan_options, _Program.plan_for, plan_options)
            return _Route(program, plan, Compiled(inputs, program.outputs.names))

        return self.cached((program, plan_options), route), ports

    def _trace(
        self, outline: Any, sized: Given, dtype: FloatType, network: ModelSpec | None
    ) -> _Program:
        with Trace(dtype) as trace:
            trace.may_be_differentiated = False
            trace.batches = [each.shape[0] for each in sized if each.shape]
            arguments, named = traced(outline, iter(sized), [])
            result, recorder = record(self._traced, *arguments, **named)
            as_called = functools.partial(self._users_function, *fixed_values(outline))
            self._watched += as_called, *recorder.users_functions
            self._captures = Captures(self._watched)
            _require_sizes_not_wanted(trace, sized, has_network=network is not None)
            fast = network is not None and network.precision == "fast"
            make = functools.partial(_Program, trace, result, fast=fast)
            if recorder.recording.flaw:
                return make()
            key = fingerprint(recorder.recording), outline, sized, dtype
            return (network or _SHARED_PROGRAMS).cached(key, lambda _: make())


def _no_routes(function: Transformed) -> _Routes:
    return _Routes()


def _float_for(dtypes: list[np.dtype[Any]]) -> FloatType:
    return FLOAT32 if FLOAT32 in dtypes and FLOAT64 not in dtypes else FLOAT64


def _require_sizes_not_wanted(trace: Trace, sized: Given, *, has_network: bool) -> None:
    """Layers must know the inner axes, and loops and indexing gain much by that."""
    if not has_network and any(isinstance(n, Size) for each in sized for n in each.shape[1:]):
        kinds = Scan, CheckIndices, RequireSteps
        if trace.has_read_axes or any(isinstance(e.primitive, kinds) for e in trace.equations):
            raise ValueError("it is to be traced with numbers for its inner sizes")


def _check_frames(weights: Weights, arrays: list[Any]) -> None:
    """Nothing says which argument is the network's input, but one with just its columns must be."""
    known = {*weights.columns.get("x", ())}
    for given in arrays if known else ():
        if {*column_names(given)} == known:
            check_columns(weights.columns, given)
