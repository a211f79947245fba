"""New traced arrays, which NumPy's functions make when they are given `like=`."""

from typing import Any

import numpy as np

from grenade._base.errors import FreeSizeError
from grenade._base.sizes import Size
from grenade._base.types import INT64
from grenade._program.numpy.arguments import (
    MOST_AXES,
    as_array,
    as_int,
    as_shape,
    as_size,
    holds_traced,
    operation,
)
from grenade._program.numpy.building import full_like
from grenade._program.numpy.elementwise import astype
from grenade._program.numpy.narrow import nominal_dtype
from grenade._program.numpy.shapes import at_least
from grenade._program.numpy.steps import type_for
from grenade._program.primitives.movement import broadcast_to
from grenade._program.primitives.sources import CountUp
from grenade._program.primitives.views import with_axes
from grenade._program.trace import Array


def _require_row_major(order: Any) -> None:
    if order not in ("C", None):
        raise ValueError('a traced array is made in order "C" only')


@operation("full")
def _full(
    shape: Any, fill_value: Any, dtype: Any = None, order: Any = "C", device: Any = None
) -> Array:
    _require_row_major(order)
    dtype = (
        getattr(fill_value, "dtype", None)
        if dtype is None and not holds_traced(fill_value)
        else dtype
    )
    return full_like(fill_value, fill_value, dtype, shape=as_shape(shape))


@operation("zeros", "empty")
def _zeros(shape: Any, dtype: Any = None, order: Any = "C", device: Any = None) -> Array:
    return _full(shape, 0.0, dtype, order)


@operation("ones")
def _ones(shape: Any, dtype: Any = None, order: Any = "C", device: Any = None) -> Array:
    return _full(shape, 1.0, dtype, order)


@operation("array", "asarray", "asanyarray")
def _array(object: Any, /, dtype: Any = None, *, copy: Any = None, ndmin: Any = 0) -> Array:
    x = at_least(object, as_int(ndmin, "ndmin", 0, MOST_AXES))
    own = nominal_dtype(object) if hasattr(object, "dtype") else x.dtype
    return astype(x, own if dtype is None else dtype)


@operation("ascontiguousarray")
def _ascontiguousarray(a: Any, /, dtype: Any = None) -> Array:
    return _array(a, dtype, ndmin=1)


@operation("arange")
def _arange(start: Any, /, stop: Any = None, step: Any = 1, dtype: Any = None) -> Array:
    if stop is None:
        start, stop = 0, start
    if any(holds_traced(each) and not isinstance(each, Size) for each in (start, stop, step)):
        raise TypeError(
            "the size of np.arange cannot depend on traced values; write"
            " start + step * np.arange(count)"
        )
    if isinstance(stop, Size) and (start, step) == (0, 1):
        numbers = broadcast_to(CountUp(as_size(stop))(), type_for([stop], INT64))
        return astype(numbers, dtype or INT64)
    for each in start, stop, step:
        if isinstance(each, Size):
            raise FreeSizeError(each, "np.arange with a start or a step")
        if not isinstance(each, int | float | np.integer | np.floating) or not np.isfinite(each):
            raise TypeError(f"np.arange takes finite numbers, not {each!r:.80}")
    if step == 0:
        raise ValueError("the step of np.arange cannot be zero")
    count = as_int(int(np.clip(np.ceil((stop - start) / step), 0, 2.0**62)), "its size")
    dtype = np.result_type(start, stop, step, INT64) if dtype is None else dtype
    # NumPy finds its step from the first two elements, in their own dtype.
    first, second = astype(start, dtype), astype(start + step, dtype)
    step = step if first.dtype.kind == "f" else second - first
    return astype(CountUp(count)() * step + first, dtype)


def _to_the_right(rows: Any, columns: Any, k: Any) -> Array:
    """How far each element of a matrix is to the right of its diagonal k."""
    shape = as_shape([rows, rows if columns is None else columns])
    distance = CountUp(shape[1])() - with_axes(CountUp(shape[0])(), shape[0], 1)
    return broadcast_to(distance - as_int(k, "k"), type_for(shape, INT64))


@operation("eye")
def _eye(
    N: Any, M: Any = None, k: Any = 0, dtype: Any = None, order: Any = "C", device: Any = None
) -> Array:
    _require_row_major(order)
    return astype(as_array(_to_the_right(N, M, k) == 0), dtype or float)


@operation("identity")
def _identity(n: Any, dtype: Any = None) -> Array:
    return _eye(n, dtype=dtype)


@operation("tri")
def _tri(N: Any, M: Any = None, k: Any = 0, dtype: Any = None) -> Array:
    return astype(_to_the_right(N, M, k) <= 0, dtype or float)
