"""Real layer descriptions, made from arguments of which some may be unknown."""

import ast
import collections.abc
import dataclasses
import functools
import inspect
import typing
from collections.abc import Callable
from types import NoneType, UnionType
from typing import Any, Literal, TypeAlias

from grenade._base.errors import ShapeError
from grenade._checker.machine import Machine
from grenade._checker.shapes.guesses import CannotKnow, Choices
from grenade._checker.values import (
    GAP,
    MOST_ITEMS,
    PLAIN,
    Instance,
    Location,
    Namespace,
    Recipe,
    Unknown,
    Value,
    Values,
    has_gap,
    is_plain,
)
from grenade._network import Network
from grenade.layers._layer import Layer

Argument: TypeAlias = tuple[str | None, Value, Any]

AS_IT_IS = inspect.Parameter("as_it_is", inspect.Parameter.KEYWORD_ONLY)
"""The parameter for a module's attribute, which only the interpreter reads."""
PART = inspect.Parameter("part", inspect.Parameter.VAR_POSITIONAL, annotation=Layer)


class Opaque(Layer):
    """Stands for a layer that is unknown, so that those before it are still checked."""

    _takes_dicts = True

    def forward(self, *arguments: Any, **named: Any) -> Any:
        raise CannotKnow

    def __repr__(self) -> str:
        return "..."


def is_network(kind: Value) -> bool:
    return isinstance(kind, type) and issubclass(kind, Network)


@functools.cache
def _parameters(kind: type) -> list[inspect.Parameter]:
    return [*inspect.signature(kind).parameters.values()]


def arguments_for(kind: type, positional: Values, keywords: dict[str, Value]) -> list[Argument]:
    """Raises TypeError if they cannot be told apart."""
    parameters = _parameters(kind)
    in_order = [each for each in parameters if each.kind < each.KEYWORD_ONLY]
    in_order += [each for each in in_order if each.kind == each.VAR_POSITIONAL] * len(positional)
    by_name = {each.name: each for each in parameters}
    found = [(None, *pair) for pair in zip(positional, in_order, strict=False)]
    is_adrift = any(v is GAP and each.kind != each.VAR_POSITIONAL for _, v, each in found)
    if is_adrift or len(found) < len(positional) or keywords.keys() - by_name.keys():
        raise TypeError
    return [*found, *((name, value, by_name[name]) for name, value in keywords.items())]


def describe(m: Machine, kind: Value, make: Callable[..., Any], arguments: list[Argument]) -> Value:
    """The recipe for `make(*arguments)`, or an unknown if that is refused."""
    m.spend(10 + len(arguments))
    m.last_layer_at = m.memory.work
    inner = [each for _, value, _ in arguments for each in leaves(value) if type(each) is Recipe]
    is_exact = all(_is_exact(value, parameter) for _, value, parameter in arguments)
    count = 1 + sum(recipe.count for recipe in inner)
    try:
        layer = _made(make, arguments, None)
    except CannotKnow:
        layer = Opaque()
    except ShapeError as error:
        return m.fail(error)
    except (TypeError, ValueError):  # how a constructor refuses arguments, which is not our subject
        return m.unknown(arguments)
    if count > MOST_ITEMS:
        return m.unknown(arguments)
    recipe = Recipe(kind, make, arguments, m.stack, layer, is_exact, count)
    vars(layer)["_recipe"] = recipe
    return recipe


def as_named(m: Machine, value: Value, node: ast.expr, scope: Namespace) -> Value:
    """A layer that is passed by name is blamed where it is passed, unless a helper is involved."""
    is_named = type(value) is Recipe and isinstance(node, ast.Name) and not m.stack
    if is_named and [place.source for place in value.stack] == [scope.source]:
        return dataclasses.replace(value, stack=(Location(scope.source, node),))
    return value


def parts_of(recipe: Recipe) -> list[Value]:
    return [value for _, value, parameter in recipe.arguments if parameter.annotation is Layer]


def leaves(value: Value) -> list[Value]:
    if type(value) in (tuple, list, dict):
        items = value.values() if type(value) is dict else value
        return [leaf for item in items for leaf in leaves(item)]
    return [value]


def _is_exact(value: Value, parameter: inspect.Parameter) -> bool:
    return all(
        leaf.is_exact if type(leaf) is Recipe else parameter is AS_IT_IS or is_plain(leaf)
        for leaf in leaves(value)
    )


def build(recipe: Recipe, path: Choices | None) -> Layer:
    """With a guess for each unknown setting, if there is a path to make them on."""
    if recipe.is_exact or path is None:
        return recipe.layer
    layer = _made(recipe.make, recipe.arguments, path)
    vars(layer)["_recipe"] = recipe
    return layer


def _made(make: Callable[..., Any], arguments: list[Argument], path: Choices | None) -> Layer:
    real = [(name, _real(value, parameter, path)) for name, value, parameter in arguments]
    keywords = {name: value for name, value in real if name is not None}
    layer: Layer = make(*(value for name, value in real if name is None), **keywords)
    return layer


def _real(value: Value, parameter: inspect.Parameter, path: Choices | None) -> Any:
    if type(value) in PLAIN:
        return value
    if type(value) is Recipe:
        return build(value, path)
    if type(value) is dict:
        return {key: _real(item, parameter, path) for key, item in value.items()}
    if type(value) in (tuple, list) and (parameter is AS_IT_IS or not has_gap(value)):
        return type(value)(_item(item, parameter, path) for item in value)
    if parameter is AS_IT_IS:
        return value
    if parameter.annotation is Layer:
        return Opaque()
    if path is None or value is GAP or type(value) in (tuple, list):
        raise CannotKnow
    size = value.size if type(value) is Unknown else None
    if type(value) is Unknown and value.is_int and int in _options(parameter.annotation):
        return path.guess(size)
    kinds = _options(parameter.annotation)
    options = [each for kind in kinds for each in _stand_ins(kind, parameter, size, path)]
    return path.choose(options or [parameter.default])


def _item(value: Value, parameter: inspect.Parameter, path: Choices | None) -> Any:
    """One item of a tuple, which holds sizes and perhaps "time"."""
    if parameter is AS_IT_IS or type(value) in (*PLAIN, Recipe):
        return _real(value, parameter, path)
    if path is None or type(value) is not Unknown:
        raise CannotKnow
    may_be_time = not value.is_int and "str" in str(parameter.annotation)
    return path.choose([path.guess(value.size), *["time"] * may_be_time])


def _options(hint: Any) -> tuple[Any, ...]:
    return (
        typing.get_args(hint) if typing.get_origin(hint) in (typing.Union, UnionType) else (hint,)
    )


def _stand_ins(kind: Any, parameter: inspect.Parameter, size: Any, path: Choices) -> list[Any]:
    """Between them, they have every bearing on shapes that a value of that type could have."""
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if kind is int:
        return [path.guess(size)]
    if origin is tuple and set(parts) == {int}:
        return [tuple(path.guess() for _ in parts)]
    if origin is Literal:
        return [*parts]
    if kind is float:
        return [parameter.default if type(parameter.default) is float else 0.5]
    if kind in (bool, NoneType):
        return [False, True] if kind is bool else [None]
    if origin is collections.abc.Callable:  # it gives first weights
        return []
    raise CannotKnow


def holds_modules(value: Value) -> bool:
    """Whether some module in it can still be changed."""
    if type(value) is Recipe:
        inner = (leaf for _, argument, _ in value.arguments for leaf in leaves(argument))
        return not value.is_exact and any(map(holds_modules, inner))
    return isinstance(value, Instance) and value.kind.is_module
