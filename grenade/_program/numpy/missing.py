"""The reductions that skip NaN."""

import math
from typing import Any

from grenade._program.numpy.arguments import as_array, as_floats, operation
from grenade._program.numpy.elementwise import computed, where
from grenade._program.numpy.ordering import cumprod, cumsum
from grenade._program.numpy.reductions import (
    as_ddof,
    finished,
    mean,
    reduced_axes,
    require_floats,
    root,
    sum,
)
from grenade._program.numpy.requirements import require
from grenade._program.numpy.steps import any_padded
from grenade._program.operators import OPERATIONS
from grenade._program.trace import Array


def _for_nan(a: Any, value: float) -> Array:
    x = as_array(a)
    return where(computed("isnan", x), value, x) if x.dtype.kind == "f" else x


def count_of_numbers(x: Array, axis: Any, keepdims: Any) -> Array:
    return sum(computed("equal", x, x), axis, keepdims=keepdims)


@operation("nansum")
def _nansum(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = False) -> Array:
    return sum(_for_nan(a, 0), axis, dtype, keepdims=keepdims)


@operation("nanprod")
def _nanprod(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = False) -> Any:
    return OPERATIONS["prod"](_for_nan(a, 1), axis, dtype, keepdims=keepdims)


@operation("nancumsum")
def _nancumsum(a: Any, axis: Any = None, dtype: Any = None) -> Array:
    return cumsum(_for_nan(a, 0), axis, dtype)


@operation("nancumprod")
def _nancumprod(a: Any, axis: Any = None, dtype: Any = None) -> Array:
    return cumprod(_for_nan(a, 1), axis, dtype)


@operation("nanmean")
def _nanmean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = False) -> Array:
    require_floats(dtype)
    return mean(a, axis, keepdims=keepdims, where=~computed("isnan", a))


@operation("nanvar")
def _nanvar(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    ddof: Any = 0,
    keepdims: Any = False,
    correction: Any = None,
) -> Any:
    require_floats(dtype)
    if as_array(a).dtype.kind != "f":
        return OPERATIONS["var"](a, axis, ddof=ddof, keepdims=keepdims, correction=correction)
    axes = reduced_axes(x := as_array(a), axis)
    count = sum(as_floats(x == x), axes, keepdims=True)
    centre = sum(_for_nan(x, 0), axes, keepdims=True) / count
    squares = sum(computed("square", where(x == x, x - centre, 0)), axes, keepdims=True)
    freedom = count - as_ddof(ddof, correction)
    return finished(where(freedom > 0, squares / freedom, math.nan), axes, keepdims)


@operation("nanstd")
def _nanstd(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    ddof: Any = 0,
    keepdims: Any = False,
    correction: Any = None,
) -> Array:
    return root(_nanvar(a, axis, dtype, ddof=ddof, keepdims=keepdims, correction=correction))


def _is_all_nan(x: Array, axis: Any, keepdims: Any) -> Any:
    """An empty sequence is not, as its extreme is zero."""
    has_none = sum(as_floats(x == x), axis, keepdims=keepdims) == 0
    if not any_padded(x.type.axes):
        return has_none
    return has_none & (sum(as_floats(x != x), axis, keepdims=keepdims) > 0)


def _extremes(function: str, loser: float) -> None:
    def value(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
        y = OPERATIONS[function](_for_nan(x := as_array(a), loser), axis, keepdims=keepdims)
        return where(_is_all_nan(x, axis, keepdims), math.nan, y) if x.dtype.kind == "f" else y

    def place(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
        if (x := as_array(a)).dtype.kind == "f":
            require(~_is_all_nan(x, axis, False), "all NaN")
        return OPERATIONS[f"arg{function}"](_for_nan(x, loser), axis, keepdims=keepdims)

    operation(f"nan{function}")(value)
    operation(f"nanarg{function}")(place)


_extremes("max", -math.inf)
_extremes("min", math.inf)
