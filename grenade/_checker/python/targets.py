"""Giving a value to an assignment's target, or matching it to a pattern."""

import ast

from grenade._checker.machine import Machine
from grenade._checker.python import attributes, names, operators
from grenade._checker.python.operators import all_of
from grenade._checker.sequences import exactly, items_of, new_list
from grenade._checker.values import Class, Namespace, Value, Values, has_gap


def assign(m: Machine, target: ast.expr, value: Value, scope: Namespace) -> None:
    match target:
        case ast.Name():
            names.bind(m, scope, target.id, value)
        case ast.Attribute():
            attributes.set_attribute(m, m.evaluate(target.value, scope), target.attr, value)
        case ast.Subscript():
            owner = m.evaluate(target.value, scope)
            index = m.evaluate(target.slice, scope)
            with m.at(target, scope):
                operators.set_item(m, owner, index, value)
        case ast.Starred():
            assign(m, target.value, value, scope)
        case ast.Tuple() | ast.List():
            stars = [isinstance(each, ast.Starred) for each in target.elts]
            shares = _shared_out(m, items := items_of(m, value), stars)
            if shares is None:
                shares = tuple(m.unknown(items) for _ in stars)
            for each, share in zip(target.elts, shares, strict=True):
                assign(m, each, share, scope)


def _shared_out(m: Machine, items: Values, stars: list[bool]) -> Values | None:
    if has_gap(items) or len(items) < stars.count(False):
        return None
    if True not in stars:
        return items if len(items) == len(stars) else None
    start = stars.index(True)
    stop = len(items) - (len(stars) - start - 1)
    return *items[:start], new_list(m, items[start:stop]), *items[stop:]


def matches(m: Machine, pattern: ast.pattern, value: Value, scope: Namespace) -> bool | None:
    """Binds its names, unless it surely fails. If that is unsure, the caller forgets them."""
    match pattern:
        case ast.MatchValue():
            return operators.are_equal(m, value, m.evaluate(pattern.value, scope))
        case ast.MatchSingleton():
            return operators.are_identical(m, value, pattern.value)
        case ast.MatchAs():
            found = matches(m, pattern.pattern, value, scope) if pattern.pattern else True
            if pattern.name and found:
                names.bind(m, scope, pattern.name, value)
            return found
        case ast.MatchOr():
            found_each = (matches(m, each, value, scope) for each in pattern.patterns)
            return next((found for found in found_each if found is not False), False)
        case ast.MatchSequence() if not any(isinstance(p, ast.MatchStar) for p in pattern.patterns):
            if (items := exactly(m, value)) is None:
                return None
            is_as_long = len(items) == len(pattern.patterns)
            return is_as_long and _all_match(m, pattern.patterns, items, scope)
        case ast.MatchClass():
            return _matches_class(m, pattern, value, scope)
    return None


def _matches_class(
    m: Machine, pattern: ast.MatchClass, value: Value, scope: Namespace
) -> bool | None:
    kind = m.evaluate(pattern.cls, scope)
    if not (is_one := attributes.is_instance(m, value, kind)):
        return is_one
    fields = kind.fields if isinstance(kind, Class) and "__match_args__" not in kind.members else {}
    in_order = [name for name, field in fields.items() if not field.is_keyword]
    wanted = [*in_order[: len(pattern.patterns)], *pattern.kwd_attrs]
    patterns = [*pattern.patterns, *pattern.kwd_patterns]
    if len(wanted) != len(patterns) or not set(wanted) <= fields.keys():
        return None
    found = tuple(attributes.attribute(m, scope.source, value, name) for name in wanted)
    return _all_match(m, patterns, found, scope)


def _all_match(
    m: Machine, patterns: list[ast.pattern], items: Values, scope: Namespace
) -> bool | None:
    mark = m.memory.mark()
    found = all_of([matches(m, *pair, scope) for pair in zip(patterns, items, strict=True)])
    if found is False:
        m.memory.roll_back(mark)
    return found
