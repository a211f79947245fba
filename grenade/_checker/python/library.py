"""The functions and methods of Python's own library that are followed.

Each raises TypeError for a use that it does not know, which then counts as any unknown call.
"""

import ast
import builtins
import functools
import itertools
import math
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from grenade._checker.machine import Machine
from grenade._checker.python import attributes, classes, operators
from grenade._checker.python.operators import computed, position_in
from grenade._checker.sequences import (
    before_gap,
    exactly,
    extend,
    items_ahead,
    items_of,
    new_list,
)
from grenade._checker.values import (
    GAP,
    MOST_ITEMS,
    Data,
    Decorated,
    Dict,
    External,
    Field,
    Instance,
    Lazy,
    List,
    Partial,
    Unknown,
    Value,
    Values,
    are_same,
    has_gap,
    is_plain,
)

FUNCTIONS: dict[str, Callable[..., Value]] = {"dataclass.__init__": classes.initialize}

_Function = TypeVar("_Function", bound=Callable[..., Value])


def known_as(*paths: str) -> Callable[[_Function], _Function]:
    def register(function: _Function) -> _Function:
        FUNCTIONS.update({path if "." in path else f"builtins.{path}": function for path in paths})
        return function

    return register


def _sure(items: Values | None) -> Values:
    if items is None or has_gap(items):
        raise TypeError
    return items


def _pure(function: Callable[..., Any], m: Machine, /, *given: Value, **keywords: Value) -> Value:
    """Calls a function that only reads its arguments, and is quick."""
    plain = tuple(items_of(m, it) if isinstance(it, List | Lazy) else it for it in given)
    is_endless = any(type(each) is range and each[MOST_ITEMS:] for each in plain)
    if is_plain((*plain, *keywords.values())) and not is_endless:
        return computed(function, *plain, **keywords)
    m.unknown(plain, keywords)
    return Unknown(is_int=function in (int, math.ceil, math.floor))


_PURE: dict[Any, str] = {
    builtins: "abs all any bool divmod float int max min range slice",
    math: "ceil floor gcd isqrt log log2 sqrt",
    str: "endswith lower startswith upper",
}
for _owner, _names in _PURE.items():
    for _name in _names.split():
        known_as(f"{_owner.__name__}.{_name}")(functools.partial(_pure, getattr(_owner, _name)))
known_as("round")(lambda m, number: _pure(round, m, number))
known_as("print", "repr", "str", "id")(lambda m, /, *values, **options: Unknown())
known_as("typing.final", "typing.override")(lambda m, function: function)
known_as("typing.cast")(lambda m, kind, value: value)
known_as("functools.wraps")(lambda m, wrapped: External("typing.final"))
known_as("functools.partial")(
    lambda m, function, /, *given, **named: Partial(function, given, named)
)
known_as("isinstance")(lambda m, *given: operators.as_value(attributes.is_instance(m, *given)))
known_as("tuple")(lambda m, items=(): items_of(m, items))
known_as("list", "list.copy")(lambda m, items=(): new_list(m, items_of(m, items)))
for _name in ("property", "staticmethod", "classmethod"):
    known_as(_name)(functools.partial(lambda kind, m, function: Decorated(kind, function), _name))


def _fold(
    kind: type[ast.AST], first: int, m: Machine, items: Value, /, start: Value = GAP
) -> Value:
    found = items_of(m, items)
    if has_gap(found):
        return m.unknown(found, start)
    step = functools.partial(operators.operate, m, kind)
    return functools.reduce(step, found, first if start is GAP else start)


known_as("sum")(functools.partial(_fold, ast.Add, 0))
known_as("math.prod")(functools.partial(_fold, ast.Mult, 1))


@known_as("len")
def _length(m: Machine, value: Value) -> Value:
    items = m.memory.read(value) if isinstance(value, Dict) else exactly(m, value)
    found = computed(len, value) if is_plain(value) else Unknown() if items is None else len(items)
    m.unknown(value if isinstance(value, Instance) else None)
    return found if type(found) is int else Unknown(is_int=True)


@known_as("sorted")
def _sorted(m: Machine, items: Value, *, reverse: Value = False) -> Value:
    found = _pure(lambda *given: tuple(sorted(given[0], reverse=given[1])), m, items, reverse)
    return new_list(m, found) if type(found) is tuple else found


@known_as("getattr")
def _attribute(m: Machine, owner: Value, name: Value) -> Value:
    if type(name) is not str:
        raise TypeError
    return attributes.attribute(m, m.source, owner, name)


@known_as("numpy.zeros", "numpy.ones", "numpy.empty")
def _array(m: Machine, shape: Value, dtype: Value = None) -> Value:
    if not (dtype is None or isinstance(dtype, External)):
        raise TypeError
    axes = (shape,) if type(shape) is int else _sure(exactly(m, shape))
    return Data(tuple(axis if type(axis) is int else Unknown() for axis in axes))


def _drawn(place: int, m: Machine, /, *given: Value, size: Value = None, **others: Value) -> Value:
    """Random numbers, by a function that takes `size` at that place among its arguments."""
    found = _array(m, given[place] if len(given) > place else size)
    m.unknown(given[:place], given[place + 1 :], others)
    return found


_GENERATOR = External("numpy.random.Generator")
_DRAWS = {"random": 0, "standard_normal": 0, "normal": 2, "uniform": 2, "integers": 2, "randint": 2}
for _name, _place in _DRAWS.items():
    known_as(f"{_GENERATOR.path}.{_name}", f"numpy.random.{_name}")(
        functools.partial(_drawn, _place)
    )
known_as("numpy.random.default_rng")(lambda m, seed=None: _GENERATOR)
known_as("numpy.random.rand", "numpy.random.randn")(
    lambda m, size, /, *more: _array(m, (size, *more))
)
known_as("ndarray.resize")(
    lambda m, array, /, *given, **named: attributes.set_attribute(m, array, "shape", given)
)
known_as("ndarray.astype", "ndarray.copy")(lambda m, array, /, *given, **named: array)


# Iterators.


def _lazily(m: Machine, combine: Callable[..., Iterable[Value]], *sources: Value) -> Value:
    """What follows a gap is unknown."""

    def items() -> Values:
        found = [items_ahead(m, source) for source in sources]
        known = tuple(combine(*map(before_gap, found)))
        return (*known, m.gap(found)) if any(map(has_gap, found)) else known

    return m.memory.new(Lazy(items), sources)


known_as("itertools.pairwise")(lambda m, items: _lazily(m, itertools.pairwise, items))


@known_as("zip")
def _zip(m: Machine, *sources: Value, strict: Value = False) -> Value:
    lazies = [source for source in sources if isinstance(source, Lazy)]
    if len(set(lazies)) < len(lazies):  # one iterator twice takes turns
        raise TypeError
    return _lazily(m, zip, *sources)


@known_as("enumerate")
def _enumerate(m: Machine, items: Value, start: Value = 0) -> Value:
    if type(start) is not int:
        raise TypeError
    return _lazily(m, lambda found: enumerate(found, start), items)


@known_as("reversed")
def _reversed(m: Machine, items: Value) -> Value:
    """Reversal starts from where the end is now, so a list must not change before it is used."""
    before = items_of(m, items)

    def backwards() -> Values:
        return before[::-1] if are_same(items_of(m, items), before) else (m.gap(items, before),)

    return m.memory.new(Lazy(backwards), (items, before))


@known_as("map")
def _map(m: Machine, function: Value, *sources: Value) -> Value:
    stack, zipped = m.stack, _zip(m, *sources)

    def mapped(given: Value) -> Value:
        return m.gap(function) if given is GAP else m.call(function, *given)

    def items() -> Values:
        with m.setting(stack=stack):
            return tuple(map(mapped, items_of(m, zipped)))

    return m.memory.new(Lazy(items), (function, zipped))


@known_as("itertools.chain.from_iterable")
def _flattened(m: Machine, sources: Value) -> Value:
    def items() -> Values:
        return tuple(item for source in items_ahead(m, sources) for item in items_of(m, source))

    return m.memory.new(Lazy(items), (sources,))


known_as("itertools.chain")(lambda m, *sources: _flattened(m, sources))


# Lists and dicts.

known_as("list.append")(lambda m, target, item, /: extend(m, target, (item,)))


@known_as("list.extend")
def _extend(m: Machine, target: List, source: Value, /) -> None:
    before = m.memory.read(target)
    if before is None or not isinstance(source, Lazy):
        return extend(m, target, items_of(m, source))
    m.memory.write(target, growing := (*before, GAP))  # as the iterator may see it
    items = items_of(m, source)
    if m.memory.read(target) is growing:
        m.memory.write(target, before)
    else:
        m.unknown(target)
    return extend(m, target, items)


def _rearrange(name: str, m: Machine, target: List, /, *given: Value) -> Value:
    items = [*_sure(exactly(m, target))]
    try:
        result = getattr(items, name)(*given)
    except (IndexError, OverflowError):
        raise TypeError from None
    m.memory.write(target, tuple(items))
    return result


for _name in ("insert", "pop", "reverse"):
    known_as(f"list.{_name}")(functools.partial(_rearrange, _name))


@known_as("dict", "dict.copy")
def _dict(m: Machine, source: Value = (), /, **named: Value) -> Value:
    if not isinstance(source, Dict | Lazy | List | tuple):
        raise TypeError
    pairs = _sure(m.memory.read(source)) if isinstance(source, Dict) else items_of(m, source)
    return operators.new_dict(m, (*pairs, *named.items()))


def _view(index: Any, m: Machine, mapping: Dict, /) -> Value:
    def items() -> Values:
        pairs = m.memory.read(mapping)
        return (GAP,) if pairs is None else tuple(pair[index] for pair in pairs)

    return m.memory.new(Lazy(items), (mapping,))


for _name, _index in {"keys": 0, "values": 1, "items": slice(None)}.items():
    known_as(f"dict.{_name}")(functools.partial(_view, _index))


@known_as("dict.get")
def _get(m: Machine, mapping: Dict, key: Value, default: Value = None, /) -> Value:
    pairs = m.memory.read(mapping)
    if (position := position_in(m, pairs, key)) is None:
        return m.unknown(pairs, default)
    return pairs[position][1] if position < len(pairs) else default


# Dataclasses and NamedTuples.

known_as("dataclasses.dataclass")(
    lambda m, **options: Partial(External("dataclasses.dataclass"), (), options)
)


@known_as("dataclasses.field")
def _field(
    m: Machine, *, default: Value = GAP, default_factory: Value = GAP, kw_only: Value = False
) -> Value:
    if type(kw_only) is not bool:
        raise TypeError
    return Field(default, default_factory, kw_only)


@known_as("dataclasses.replace", "copy.replace", "tuple._replace")
def _replace(m: Machine, record: Value, /, **changes: Value) -> Value:
    found = m.memory.read(record) if isinstance(record, Instance) else None
    if found is None or not record.kind.fields or not record.kind.fields.keys() <= found.keys():
        raise TypeError
    return m.call(record.kind, **{name: found[name] for name in record.kind.fields} | changes)


@known_as("builtins.object.__setattr__")
def _force(m: Machine, owner: Value, name: Value, value: Value) -> None:
    """How a frozen dataclass is changed."""
    if not isinstance(owner, Instance):
        raise TypeError
    if type(name) is str and not owner.kind.is_frozen:
        return attributes.set_attribute(m, owner, name, value)
    m.unknown(owner, value)
    return m.memory.write(owner, None)
