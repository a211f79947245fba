"""The items of whatever can be iterated over."""

from grenade._checker.machine import Machine, Region
from grenade._checker.memory import UNBOUND
from grenade._checker.values import (
    GAP,
    MOST_ITEMS,
    Dict,
    Instance,
    Lazy,
    List,
    Value,
    Values,
    has_gap,
)


def held(m: Machine, value: Value) -> Values | None:
    """The items of a tuple, a NamedTuple or a list."""
    if type(value) is tuple:
        return value
    if isinstance(value, List):
        items: Values | None = m.memory.read(value)
        return items
    if isinstance(value, Instance) and value.kind.is_tuple:
        attributes = m.memory.read(value)
        return attributes and tuple(attributes.values())
    return None


def items_of(m: Machine, value: Value) -> Values:
    """All of them at once, with a gap for any that are unknown."""
    if (items := held(m, value)) is not None:
        m.spend(len(items) // 16)
        return items
    if isinstance(value, range | str) and not value[MOST_ITEMS:]:
        m.spend(len(value) // 16)
        return tuple(value)
    if isinstance(value, Dict) and (pairs := m.memory.read(value)) is not None:
        return tuple(key for key, _ in pairs)
    if isinstance(value, Lazy) and m.memory.read(value) is not None:
        m.memory.write(value, None)
        return value.items()
    return (m.gap(value),)


def items_ahead(m: Machine, value: Value) -> Values:
    """For what takes them one by one, and may stop: right only if making them changes nothing."""
    if not isinstance(value, Lazy):
        return items_of(m, value)
    mark = m.memory.mark()
    with m.inside(Region(is_specific=True, is_doubtful=True)):
        items = items_of(m, value)
    changes = m.memory.before(mark).items()
    if all(old is UNBOUND or isinstance(cell, Lazy) for cell, old in changes):
        return items
    m.memory.roll_back(mark)
    return (m.gap(value),)


def before_gap(items: Values) -> Values:
    return items[: next(i for i, item in enumerate((*items, GAP)) if item is GAP)]


def bounded(m: Machine, items: Values) -> Values:
    m.spend(len(items) // 64)
    return items if len(items) <= MOST_ITEMS else (m.gap(items),)


def new_list(m: Machine, items: Values) -> Value:
    return m.memory.new(List(), bounded(m, items))


def extend(m: Machine, target: Value, items: Values) -> None:
    if (old := held(m, target)) is None:
        m.unknown(items)
    else:
        m.memory.write(target, bounded(m, old + items))


def exactly(m: Machine, value: Value) -> Values | None:
    """The items of a tuple, or of a list of known length."""
    items = held(m, value)
    return None if items is None or has_gap(items) else items
