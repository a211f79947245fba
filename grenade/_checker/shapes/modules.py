"""Real modules that stand in for the project's. Their `forward` is the interpreter."""

import functools
import inspect
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from grenade._base.sizes import Size
from grenade._checker.machine import Machine, PathEnds, Region
from grenade._checker.sequences import held
from grenade._checker.shapes import hints, recipes
from grenade._checker.shapes.guesses import CannotKnow
from grenade._checker.shapes.tracing import adopted, realized
from grenade._checker.values import (
    Dict,
    FunctionValue,
    Hint,
    Instance,
    List,
    Value,
    is_plain,
)
from grenade._program import Array, Type, current
from grenade._program.primitives.movement import zeros
from grenade._program.trees import tree_leaves
from grenade.layers._module import Module


def snapshot(m: Machine, value: Value, *, of_modules: bool) -> Value:
    """A copy that later changes do not reach. A network copies its modules; a block does not."""
    m.spend()
    copy = functools.partial(snapshot, m, of_modules=of_modules)
    if isinstance(value, tuple | List) and (items := held(m, value)) is not None:
        return (list if isinstance(value, List) else tuple)(map(copy, items))
    if isinstance(value, Dict) and (pairs := m.memory.read(value)) is not None:
        return (
            {key: copy(item) for key, item in pairs}
            if all(is_plain(k) for k, _ in pairs)
            else m.unknown(value)
        )
    if not (of_modules and recipes.holds_modules(value)):
        return value
    if isinstance(value, Instance):
        return _recipe_for(m, value, copy)
    arguments = [(name, copy(each), parameter) for name, each, parameter in value.arguments]
    with m.setting(stack=value.stack):
        return recipes.describe(m, value.kind, value.make, arguments)


def _recipe_for(m: Machine, module: Instance, copy: Callable[[Value], Value]) -> Value:
    kind, attributes = module.kind, m.memory.read(module)
    forward = kind.members.get("forward")
    is_replaced = attributes is None or "forward" in attributes or m.is_altered("forward")
    if is_replaced or not isinstance(forward, FunctionValue):
        return m.unknown(kind, attributes)
    real = type(
        kind.node.name,
        (Module,),
        {"_stands_for": kind, "forward": interpreted(m, forward, attributes)},
    )

    def make(**given: Any) -> Module:
        made: Module = real()
        vars(made).update(given)
        return made

    arguments = [(name, copy(value), recipes.AS_IT_IS) for name, value in attributes.items()]
    with m.setting(stack=module.stack):
        return recipes.describe(m, kind, make, arguments)


def as_function(m: Machine, function: Value) -> Callable[..., Any]:
    """For a `Lambda`."""
    if isinstance(function, FunctionValue):
        return interpreted(m, function, {})
    return lambda x: realized(m, m.call(function, adopted(m, x)))


def interpreted(
    m: Machine, function: FunctionValue, attributes: dict[str, Value]
) -> Callable[..., Any]:
    """A real function with that one's parameters and annotations, for a trace to enforce."""
    contract, signature = hints.contract_of(m, function, attributes), _signature(function)

    def forward(*positional: Any, **named: Any) -> Any:
        given = signature.bind(*positional, **named).arguments
        keywords = {name: adopted(m, value) for name, value in named.items()}
        try:
            with m.setting(regions=[Region(is_specific=True)], doubted=0):
                result = m.call(function, *adopted(m, positional), **keywords)
        except PathEnds:
            raise CannotKnow from None
        try:
            return realized(m, result)
        except CannotKnow:
            m.unknown(result)
            return _as_promised(m, contract, given)

    vars(forward)["__signature__"] = signature
    forward.__annotations__ = {
        name: SimpleNamespace(dim_str=h.axes) for name, h in contract.items()
    }
    forward.__name__ = getattr(function.node, "name", "<lambda>")
    return forward


def _signature(function: FunctionValue) -> inspect.Signature:
    declared, kinds = function.node.args, inspect.Parameter
    groups: dict[Any, list[Any]] = {
        kinds.POSITIONAL_ONLY: declared.posonlyargs,
        kinds.POSITIONAL_OR_KEYWORD: declared.args,
        kinds.VAR_POSITIONAL: [declared.vararg],
        kinds.KEYWORD_ONLY: declared.kwonlyargs,
        kinds.VAR_KEYWORD: [declared.kwarg],
    }
    return inspect.Signature([
        inspect.Parameter(each.arg, kind, default=function.defaults.get(each.arg, kinds.empty))
        for kind, group in groups.items()
        for each in filter(None, group)
    ])  # fmt: skip


def _as_promised(m: Machine, contract: dict[str, Hint], given: dict[str, Any]) -> Array:
    """An array of the shape that the annotations give the result."""
    arrays = [each for each in tree_leaves(given) if isinstance(each, Array)]
    if "return" not in contract or not arrays:
        raise CannotKnow
    known: dict[str, tuple[Any, ...]] = {}
    for name in contract.keys() & given.keys():
        if isinstance(given[name], Array):
            known |= _by_name(contract[name].axes.split(), given[name].type.axes)
    has_time = any(isinstance(size, Size) for each in arrays for size in each.shape)
    axes: list[Any] = []
    for axis in contract["return"].axes.split():
        if axis in known or axis.isdigit():
            axes += known.get(axis) or [int(axis)] * axis.isdigit()
        elif has_time or hints.is_variadic(axis):
            raise CannotKnow
        else:
            axes.append(m.path.axis())
    return zeros(Type(tuple(axes), current().dtype, max((a.type.batch for a in arrays), key=len)))


def _by_name(names: list[str], axes: tuple[Any, ...]) -> dict[str, tuple[Any, ...]]:
    found, start = {}, 0
    for name in names:
        stop = start + 1 + (len(axes) - len(names)) * hints.is_variadic(name)
        if name.removeprefix("*").isidentifier() and name.removeprefix("*")[0] != "_":
            found[name] = axes[start:stop]
        start = stop
    return found
