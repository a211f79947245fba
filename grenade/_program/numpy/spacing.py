"""Evenly spaced numbers between traced ends."""

import math
from typing import Any

from grenade._base.types import FLOAT64
from grenade._program.numpy.arguments import (
    as_array,
    as_axis,
    as_flag,
    as_int,
    operation,
    requested_dtype,
)
from grenade._program.numpy.elementwise import computed, require_cpu, where
from grenade._program.numpy.gathering import counting
from grenade._program.numpy.reductions import in_dtype
from grenade._program.numpy.requirements import require
from grenade._program.numpy.shapes import at_least, expand_dims, without_axes
from grenade._program.primitives.elementwise import cast
from grenade._program.primitives.sources import CountUp
from grenade._program.primitives.views import with_axes
from grenade._program.trace import Array, current


def _is_whole(dtype: Any) -> bool:
    return dtype is not None and requested_dtype(dtype).kind in "iu"


def _with_new_axis(given: list[Any], axis: Any, dtype: Any) -> tuple[list[Array], int]:
    """Floats of one rank. What will be cut to integers is worked in float64, as NumPy's is."""
    arrays = [cast(as_array(x), FLOAT64 if _is_whole(dtype) else current().dtype) for x in given]
    rank = max(x.ndim for x in arrays)
    axis = as_axis(axis, at_least(arrays[0], rank), 1)
    return [expand_dims(at_least(x, rank), axis) for x in arrays], axis


def _spaced(start: Array, stop: Array, num: Any, endpoint: Any, axis: int) -> tuple[Array, Array]:
    """The numbers, and the step between them."""
    count, has_end = as_int(num, "num", 0), as_flag(endpoint, "endpoint")
    places = with_axes(CountUp(count)(), count, *(1,) * (start.ndim - 1 - axis))
    if count - has_end <= 0:
        return places * (stop - start) + start, as_array(math.nan)
    step = (stop - start) / (count - has_end)
    y = places * step + start
    return where(places == count - 1, stop, y) if has_end else y, without_axes(step, [axis])


@operation("linspace")
def _linspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: Any = True,
    retstep: Any = False,
    dtype: Any = None,
    axis: Any = 0,
    *,
    device: Any = None,
) -> Any:
    require_cpu(device)
    (start, stop), axis = _with_new_axis([start, stop], axis, dtype)
    y, step = _spaced(start, stop, num, endpoint, axis)
    y = in_dtype(computed("floor", y) if _is_whole(dtype) else y, dtype)
    return (y, cast(step, current().dtype)) if as_flag(retstep, "retstep") else y


@operation("logspace")
def _logspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: Any = True,
    base: Any = 10.0,
    dtype: Any = None,
    axis: Any = 0,
) -> Array:
    (start, stop, base), axis = _with_new_axis([start, stop, base], axis, dtype)
    return in_dtype(base ** _spaced(start, stop, num, endpoint, axis)[0], dtype)


@operation("geomspace")
def _geomspace(
    start: Any, stop: Any, num: Any = 50, endpoint: Any = True, dtype: Any = None, axis: Any = 0
) -> Array:
    (start, stop), axis = _with_new_axis([start, stop], axis, dtype)
    require((start != 0) & (stop != 0), "zero end")
    sign = computed("sign", start)
    ends = [computed("log10", end * sign) for end in (start, stop)]
    y = sign * 10 ** _spaced(ends[0], ends[1], num, endpoint, axis)[0]
    places = counting(y, axis)
    y = where(places == y.shape[axis] - 1, stop * abs(sign), y) if endpoint else y
    return in_dtype(where(places == 0, start, y), dtype)
