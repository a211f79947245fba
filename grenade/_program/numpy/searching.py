"""Finding numbers in a table that is in order, by bisection, and what is made of that."""

import math
from typing import Any

import numpy as np

from grenade._base.errors import ShapeError
from grenade._base.types import BOOL, FLOAT64, INT64
from grenade._program.numpy.arguments import as_array, as_flag, as_floats, operation
from grenade._program.numpy.building import full_like
from grenade._program.numpy.elementwise import where
from grenade._program.numpy.gathering import picked
from grenade._program.numpy.indexing import take
from grenade._program.numpy.joining import concatenate, diff
from grenade._program.numpy.missing import count_of_numbers
from grenade._program.numpy.ordering import argsort, sort
from grenade._program.numpy.reductions import sum
from grenade._program.numpy.requirements import require
from grenade._program.numpy.shapes import ravel
from grenade._program.numpy.steps import fixed_size, keep_batch_first
from grenade._program.primitives.elementwise import cast
from grenade._program.primitives.movement import broadcast_to
from grenade._program.primitives.searching import CountBefore
from grenade._program.primitives.sources import constant, known_value
from grenade._program.trace import Array
from grenade._program.types import broadcast

_MOST_COMPARED = 16
"""Up to this size, comparing with every entry of a table is faster than a search."""


def _table(given: Any, what: str) -> tuple[Array, int]:
    if (table := as_array(given)).ndim != 1:
        raise ShapeError(f"{what} needs a vector to search, not an array of shape {table.shape}")
    return table, fixed_size(table, 0, what)


def _at(table: Array, places: Array) -> Array:
    """At places that need no check."""
    return picked(table, {0: places})


def _count_before(table: Array, x: Array, test: str) -> Array:
    """How many entries are "less" than each element, or "less_equal"."""
    if not len(table):
        return full_like(x, 0, int)
    keep_batch_first(x, "searching another batch's table", unless=not table.type.batch)
    # Integers are compared with floats as NumPy does it.
    dtype = FLOAT64 if table.dtype != x.dtype or x.dtype == BOOL else x.dtype
    table, x = cast(table, dtype), cast(x, dtype)
    target = broadcast([table.type.with_axes(), x.type], dtype)
    if table.type.batch:
        table = broadcast_to(
            table, table.type._replace(batch=target.batch[: len(table.type.batch)])
        )
    return CountBefore(test)(table, broadcast_to(x, target))


@operation("searchsorted")
def searchsorted(a: Any, v: Any, side: Any = "left", sorter: Any = None) -> Array:
    (table, size), x = _table(a, "np.searchsorted"), as_array(v)
    if not isinstance(side, str) or side not in ("left", "right"):
        raise ValueError(f'side must be "left" or "right", not {side!r:.80}')
    if sorter is not None:
        if (order := as_array(sorter)).shape != table.shape or order.dtype != INT64:
            raise ValueError("sorter must have an integer for each entry of the table")
        table = take(table, order)
    places = _count_before(table, x, "less" if side == "left" else "less_equal")
    if x.dtype.kind != "f":
        return places
    # NaN comes after every number.
    return where(x == x, places, count_of_numbers(table, 0, False) if side == "left" else size)


@operation("digitize")
def _digitize(x: Any, bins: Any, right: Any = False) -> Array:
    (edges, size), side = (
        _table(bins, "np.digitize"),
        "left" if as_flag(right, "right") else "right",
    )
    if (known := known_value(edges)) is not None:
        np.digitize(0, known)  # which checks their order
        if not (size and known[0] > known[-1]):
            return searchsorted(edges, x, side)
        return size - searchsorted(known[::-1], x, side)
    falls, rises = sum(edges[1:] < edges[:-1]) > 0, sum(edges[1:] > edges[:-1]) > 0
    require(~(falls & rises), "bins")
    places = searchsorted(where(falls, edges[::-1], edges), x, side)
    return where(falls, size - places, places)


@operation("isin")
def _isin(
    element: Any,
    test_elements: Any,
    assume_unique: Any = False,
    invert: Any = False,
    *,
    kind: Any = None,
) -> Array:
    np.isin(0, 0, kind=kind)  # which checks it
    x, known = as_array(element), known_value(tests := as_array(test_elements))
    table = sort(ravel(tests)) if known is None else constant(np.unique(known))
    if fixed_size(table, 0, "np.isin") > _MOST_COMPARED:
        found = _at(table, _count_before(table[:-1], x, "less")) == x
    else:
        found = full_like(x, False, bool)
        for entry in table if known is None else known_value(table):
            found = found | (x == entry)
    return ~found if as_flag(invert, "invert") else found  # type: ignore[no-any-return]


def _one_period(knots: Array, values: Array, period: Array) -> tuple[Array, Array]:
    """The table in order from 0 to the period, with one more knot beyond each end."""
    order = argsort(knots := knots % period)
    knots, values = take(knots, order), take(values, order)
    return (
        concatenate([knots[-1:] - period, knots, knots[:1] + period]),
        concatenate([values[-1:], values, values[:1]]),
    )


def _one_number(given: Any, name: str) -> Array:
    if (number := as_floats(given)).ndim:
        raise ShapeError(f"{name} must be one number, not an array of shape {number.shape}")
    return number


@operation("interp")
def _interp(
    x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None
) -> Array:
    x, (knots, size), values = as_floats(x), _table(as_floats(xp), "np.interp"), as_floats(fp)
    if values.shape != (size,) or not size:
        raise ShapeError(
            f"np.interp needs a value for each of one or more knots, not the shapes {knots.shape}"
            f" and {values.shape}"
        )
    fixed_size(values, 0, "np.interp")
    if period is not None:
        if known_value(period := _one_number(period, "period")) == 0:
            raise ValueError("period cannot be zero")
        knots, values = _one_period(knots, values, abs(period))
        x, left, right = x % abs(period), None, None
    y = values[0] if len(knots) == 1 else _on_lines(x, knots, values)
    y = where(x < knots[0], values[0] if left is None else _one_number(left, "left"), y)
    return where(x > knots[-1], values[-1] if right is None else _one_number(right, "right"), y)


def _on_lines(x: Array, knots: Array, values: Array) -> Array:
    """On the line between the knots on either side. At a knot the slope is the next line's."""
    line = _count_before(knots[1:-1], x, "less_equal")
    slope = _at(diff(values) / diff(knots), line)
    start, first, last = _at(knots, line), _at(values, line), _at(values[1:], line)
    y = slope * (x - start) + first
    # As in NumPy, infinities give what they can: a knot's own value, or the line from its far end.
    back = slope * (x - _at(knots[1:], line)) + last
    rescued = where(x == start, first, where((back != back) & (first == last), first, back))
    y = where(y == y, y, where(x == x, rescued, math.nan))
    return where(x == knots[-1], where(back == back, back, last), y)
