"""New arrays in the shape of another, and the parts of a matrix."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from grenade._base.errors import ShapeError
from grenade._program.numpy.arguments import (
    as_array,
    as_axes,
    as_int,
    as_shape,
    listed,
    operation,
)
from grenade._program.numpy.elementwise import astype, computed, require_cpu, where
from grenade._program.numpy.indexing import counting, getitem
from grenade._program.numpy.joining import pad
from grenade._program.numpy.narrow import marked, nominal_dtype
from grenade._program.numpy.reductions import sum
from grenade._program.numpy.shapes import broadcast_to, moveaxis, ravel, reshape
from grenade._program.numpy.steps import fixed_size, real_steps
from grenade._program.primitives import movement
from grenade._program.trace import Array
from grenade._program.types import broadcast


@operation("full_like")
def full_like(
    a: Any, fill_value: Any, dtype: Any = None, *, shape: Any = None, device: Any = None
) -> Array:
    require_cpu(device)
    x = as_array(a)
    dtype = nominal_dtype(a if isinstance(a, Array) else x) if dtype is None else dtype
    return marked(_filled_like(x, as_array(astype(fill_value, dtype)), shape), np.dtype(dtype))


def _filled_like(x: Array, value: Array, shape: Any) -> Array:
    if shape is not None:
        return broadcast_to(value, as_shape(shape))
    if (target := broadcast([x.type, value.type], value.dtype)).shape != x.shape:
        raise ShapeError(f"cannot fill an array of shape {x.shape} with one of {value.shape}")
    return movement.broadcast_to(value, target) if value.ndim == 0 else where(x == x, value, value)


@operation("zeros_like", "empty_like")
def _zeros_like(a: Any, dtype: Any = None, *, shape: Any = None, device: Any = None) -> Array:
    return full_like(a, 0, dtype, shape=shape, device=device)


@operation("ones_like")
def _ones_like(a: Any, dtype: Any = None, *, shape: Any = None, device: Any = None) -> Array:
    return full_like(a, 1, dtype, shape=shape, device=device)


def _in_dtypes_of(given: Iterable[Any], arrays: Iterable[Array]) -> tuple[Array, ...]:
    return tuple(map(marked, arrays, map(nominal_dtype, given)))


@operation("broadcast_arrays")
def _broadcast_arrays(*args: Any) -> tuple[Array, ...]:
    arrays = [*map(as_array, args)]
    shape = broadcast([x.type for x in arrays], arrays[0].dtype).shape if arrays else ()
    return _in_dtypes_of(args, (broadcast_to(x, shape) for x in arrays))


@operation("meshgrid")
def _meshgrid(*xi: Any, indexing: str = "xy") -> tuple[Array, ...]:
    if indexing not in ("xy", "ij"):
        raise ValueError('indexing must be "xy" or "ij"')
    places = [*range(len(listed(xi)))]
    if indexing == "xy":
        places[:2] = places[:2][::-1]
    shapes = ([-1 if axis == place else 1 for axis in range(len(xi))] for place in places)
    return _in_dtypes_of(xi, _broadcast_arrays(*map(reshape, map(ravel, xi), shapes)))


def _above_diagonal(m: Any) -> tuple[Array, Array]:
    """A matrix, and how far each element is to the right of its diagonal."""
    x = as_array(m)
    if x.ndim == 1:
        x = broadcast_to(x, x.shape * 2)
    rows, columns = as_axes((-2, -1), x)
    return x, counting(x, columns) - counting(x, rows)


@operation("tril")
def _tril(m: Any, k: Any = 0) -> Array:
    x, distance = _above_diagonal(m)
    return where(distance <= as_int(k, "k"), x, False)


@operation("triu")
def _triu(m: Any, k: Any = 0) -> Array:
    x, distance = _above_diagonal(m)
    return where(distance >= as_int(k, "k"), x, False)


@operation("diagonal")
def diagonal(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> Array:
    x, offset = as_array(a), as_int(offset, "offset")
    x = moveaxis(x, (axis1, axis2), (-2, -1))
    if (
        offset == 0
        and x.type.axes[-1] == x.type.axes[-2]
        and not isinstance(real_steps(x, -1), int)
    ):
        return movement.Diagonal()(x)
    rows, columns = (fixed_size(x, axis, "np.diagonal") for axis in (x.ndim - 2, x.ndim - 1))
    top, left = max(-offset, 0), max(offset, 0)
    count = max(min(rows - top, columns - left), 0)
    square = getitem(x, (..., slice(top, top + count), slice(left, left + count)))
    return movement.Diagonal()(square)


@operation("trace")
def _trace(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> Array:
    return sum(diagonal(a, offset, axis1, axis2), -1)


@operation("diag")
def _diag(v: Any, k: Any = 0) -> Array:
    x, k = as_array(v), as_int(k, "k")
    if x.ndim == 2:
        return diagonal(x, k)
    if x.ndim != 1:
        raise ShapeError(f"np.diag takes a vector or a matrix, not an array of shape {x.shape}")
    x, distance = _above_diagonal(pad(x, (max(k, 0), max(-k, 0))) if k else x)
    return where(computed("equal", distance, k), x, False)


@operation("diagflat")
def _diagflat(v: Any, k: Any = 0) -> Array:
    return _diag(ravel(v), k)
