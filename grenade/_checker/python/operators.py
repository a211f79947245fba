"""Arithmetic, comparisons, truth and subscripts."""

import ast
import operator
from collections.abc import Callable
from typing import Any

from grenade._checker.machine import Machine
from grenade._checker.sequences import before_gap, bounded, exactly, held, new_list
from grenade._checker.shapes import networks, tracing
from grenade._checker.values import (
    GAP,
    MOST_ITEMS,
    Class,
    Data,
    Dict,
    External,
    Flow,
    FunctionValue,
    Hint,
    Instance,
    List,
    Recipe,
    Unknown,
    Value,
    Values,
    has_gap,
    is_plain,
)
from grenade._program import Array
from grenade._program.operators import apply

OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    **{ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul},
    **{ast.Div: operator.truediv, ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod},
    **{ast.Pow: operator.pow, ast.MatMult: operator.matmul, ast.BitXor: operator.xor},
    **{ast.LShift: operator.lshift, ast.RShift: operator.rshift},
    **{ast.BitAnd: operator.and_, ast.BitOr: operator.or_},
    **{ast.USub: operator.neg, ast.UAdd: operator.pos, ast.Invert: operator.invert},
    **{ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.Lt: operator.lt, ast.LtE: operator.le},
    **{ast.Gt: operator.gt, ast.GtE: operator.ge},
}
_MOST_BITS, _LONGEST_FORMULA = 64, 200
_OBJECTS = List, Dict, Instance, FunctionValue, Class, Recipe, Data, type, tuple


def computed(function: Callable[..., Any], /, *plain: Value, **keywords: Value) -> Value:
    """The real function of plain values, unless it fails or gives something huge."""
    try:
        result = function(*plain, **keywords)
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
        return Unknown()
    is_huge = type(result) is int and result.bit_length() > _MOST_BITS
    is_long = isinstance(result, str | bytes) and len(result) > MOST_ITEMS
    return result if is_plain(result) and not (is_huge or is_long) else Unknown()


def operate(m: Machine, kind: type[ast.AST], *operands: Value) -> Value:
    function, types = OPERATORS[kind], {type(operand) for operand in operands}
    if types <= {int, float, bool}:
        is_huge = kind in (ast.Pow, ast.LShift) and operands[1] > _MOST_BITS
        return Unknown() if is_huge else computed(function, *operands)
    if types == {str} and kind is not ast.Mod:
        return computed(function, *operands)
    if types <= {int, Unknown}:
        return _symbolic(kind, operands)
    if tracing.is_traced(m, operands):
        return tracing.really(m, function, *operands)
    if Flow in types and kind is not ast.MatMult:
        return tracing.elementwise(m, operands)
    if types & {tuple, List} and kind in (ast.Add, ast.Mult):
        items = _joined(m, *operands) if kind is ast.Add else _repeated(m, *operands)
        if items is not None:
            return new_list(m, items) if List in types else bounded(m, items)
    return m.unknown(operands)


def _symbolic(kind: type[ast.AST], operands: Values) -> Unknown:
    is_int = all(type(operand) is int or operand.is_int for operand in operands)
    if kind not in (ast.Add, ast.Sub, ast.Mult, ast.USub):
        return Unknown(is_int=is_int and kind in (ast.FloorDiv, ast.Mod))
    size = OPERATORS[kind](*(getattr(operand, "size", operand) for operand in operands))
    return Unknown(is_int=is_int, size=size if len(repr(size)) < _LONGEST_FORMULA else None)


def _has_layers(items: Values | None) -> bool:
    """Then the other operand is no array, which would work element by element."""
    return any(isinstance(item, Recipe) for item in items or ())


def _joined(m: Machine, left: Value, right: Value) -> Values | None:
    first, second = held(m, left), held(m, right)
    if first is not None and second is not None:
        return first + second
    if not _has_layers(first or second):
        return None
    m.unknown(left if first is None else right)
    return (first or (GAP,)) + (second or (GAP,))


def _repeated(m: Machine, left: Value, right: Value) -> Values | None:
    items, times = (held(m, left), right) if type(left) in (tuple, List) else (held(m, right), left)
    if items is None or type(times) is not int:
        return None
    return items * times if abs(times) * (len(items) + 1) <= MOST_ITEMS else None


def truth(m: Machine, value: Value) -> bool | None:
    items = m.memory.read(value) if isinstance(value, Dict) else held(m, value)
    if items is not None:
        return any(item is not GAP for item in items) or (None if items else False)
    if isinstance(value, Instance) and value.kind.members.keys() & {"__bool__", "__len__"}:
        m.unknown(value)
        return None
    if is_plain(value):
        return bool(value)
    return True if isinstance(value, Instance | FunctionValue | Class | Recipe | type) else None


def negated(truth: bool | None) -> bool | None:
    return None if truth is None else not truth


def as_value(truth: bool | None) -> Value:
    return Unknown() if truth is None else truth


def all_of(truths: list[bool | None]) -> bool | None:
    return False if False in truths else None if None in truths else True


def are_equal(m: Machine, left: Value, right: Value) -> bool | None:
    m.spend()
    if is_plain(left) and is_plain(right):
        return bool(left == right)
    if type(left) is type(right) and isinstance(left, FunctionValue | Class | type):
        return left is right
    first, second = (_compared(m, value) for value in (left, right))
    if first is None or second is None:
        return None
    if first[0] != second[0] or len(first) != len(second):
        return False
    return all_of([are_equal(m, *pair) for pair in zip(first[1:], second[1:], strict=True)])


def _compared(m: Machine, value: Value) -> Values | None:
    """A value's kind and then its items, if those decide whether it equals another."""
    if isinstance(value, Instance) and "__eq__" in value.kind.members:
        return None
    if (items := exactly(m, value)) is not None:
        return isinstance(value, List), *items
    if isinstance(value, Instance) and value.kind.is_frozen and (fields := m.memory.read(value)):
        return value.kind, *fields.values()
    return (type(value),) if type(value) in (int, float, bool, str, type(None)) else None


def are_identical(m: Machine, left: Value, right: Value) -> bool | None:
    for one, other in (left, right), (right, left):
        if one is None or type(one) is bool:
            is_known = is_plain(other) or isinstance(other, _OBJECTS) or tracing.is_traced(m, other)
            return one is other if is_known else None
    is_unique = all(
        isinstance(each, List | Dict | Instance | Class | type) for each in (left, right)
    )
    return left is right if is_unique else None


def compare(m: Machine, kind: type[ast.AST], left: Value, right: Value) -> Value:
    if kind in (ast.Is, ast.IsNot):
        found = are_identical(m, left, right)
    elif kind in (ast.In, ast.NotIn):
        found = _contains(m, right, left)
    elif tracing.is_traced(m, (left, right)):
        return tracing.really(m, OPERATORS[kind], left, right)
    elif kind in (ast.Eq, ast.NotEq):
        found = are_equal(m, left, right)
    else:
        is_known = is_plain((left, right))
        return computed(OPERATORS[kind], left, right) if is_known else m.unknown(left, right)
    return as_value(negated(found) if kind in (ast.IsNot, ast.NotIn, ast.NotEq) else found)


def _contains(m: Machine, container: Value, item: Value) -> bool | None:
    if is_plain((container, item)) and not (type(container) is range and type(item) is not int):
        return truth(m, computed(operator.contains, container, item))
    pairs = m.memory.read(container) if isinstance(container, Dict) else None
    items = held(m, container) if pairs is None else [key for key, _ in pairs]
    if items is None:
        m.unknown(container, item)
        return None
    return negated(all_of([negated(are_equal(m, item, each)) for each in items]))


def position_in(m: Machine, pairs: Values | None, key: Value) -> int | None:
    """Where a dict has that key, or its length if it has not."""
    for index, (each, _) in enumerate(pairs or ()):
        if (is_it := are_equal(m, each, key)) is not False:
            return index if is_it else None
    return None if pairs is None else len(pairs)


def item(m: Machine, owner: Value, index: Value) -> Value:
    if (items := held(m, owner)) is not None and is_plain(index):
        if (
            type(index) is slice
            and not has_gap(items)
            and is_plain(computed(range(0).__getitem__, index))
        ):
            return new_list(m, items[index]) if isinstance(owner, List) else items[index]
        if type(index) is int and 0 <= index < len(before_gap(items)):
            return items[index]
        if type(index) is int and 0 < -index <= len(before_gap(items[::-1])):
            return items[index]
    match owner, index:
        case Dict(), _:
            pairs = m.memory.read(owner)
            if (position := position_in(m, pairs, index)) is not None and position < len(pairs):
                return pairs[position][1]
        case External(path), (_, str(axes)) if path.startswith("jaxtyping."):
            return Unknown() if isinstance(index[0], Hint) else Hint(axes)
        case External("typing.Generic"), _:
            return owner
        case Recipe(), _ if is_plain(index):
            return networks.part_of(m, owner, index)
        case _ if is_plain((owner, index)):
            return computed(operator.getitem, owner, index)
        case _ if tracing.is_traced(m, owner) and items is None:
            return tracing.really(m, operator.getitem, owner, index)
    is_container = isinstance(owner, List | Dict)
    return m.unknown(m.memory.read(owner) if is_container else owner, index)


def set_item(m: Machine, owner: Value, index: Value, value: Value) -> None:
    if isinstance(owner, List) and type(index) is int:
        items = [*(exactly(m, owner) or ())]
        if -len(items) <= index < len(items):
            items[index] = value
            return m.memory.write(owner, tuple(items))
    if isinstance(owner, Dict):
        pairs = m.memory.read(owner)
        if (position := position_in(m, pairs, index)) is not None:
            entry = pairs[position][0] if position < len(pairs) else index, value
            return m.memory.write(owner, (*pairs[:position], entry, *pairs[position + 1 :]))
    if isinstance(owner, Array):  # a write leaves its shape as it is, but the value must fit
        tracing.really(m, apply, "setitem", owner, index, value)
    m.attributes_read.clear()
    m.unknown(owner, index, value)
    return None


def new_dict(m: Machine, pairs: Values) -> Value:
    found = m.memory.new(Dict(), ())
    for pair in pairs:
        if (entry := exactly(m, pair)) is None or len(entry) != 2:
            m.unknown(found, pair)
        else:
            set_item(m, found, *entry)
    return found
