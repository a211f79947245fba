"""Running totals and sorting, which give a result for each place along an axis."""

import math
from typing import Any

import numpy as np

from grenade._program.numpy.arguments import as_array, as_axis, as_floats, operation
from grenade._program.numpy.elementwise import computed, where
from grenade._program.numpy.indexing import take_along_axis
from grenade._program.numpy.reductions import counted, finished, in_dtype, mean, sum
from grenade._program.numpy.shapes import moveaxis, ravel
from grenade._program.numpy.slicing import sliced
from grenade._program.numpy.steps import filled, fixed_size, keep_batch_first
from grenade._program.primitives.padding import unpadded
from grenade._program.primitives.reductions import ArgSort, Cumulate, RunningProduct
from grenade._program.primitives.views import view
from grenade._program.trace import Array


def _along(a: Any, axis: Any) -> tuple[Array, int]:
    x = ravel(a) if axis is None else as_array(a)
    axis = as_axis(0 if axis is None else axis, x)
    keep_batch_first(x, "working along the batch", unless=axis != 0)
    return x, axis


@operation("cumsum")
def _cumsum(a: Any, axis: Any = None, dtype: Any = None) -> Array:
    x, axis = _along(counted(a, dtype), axis)
    sums = Cumulate(axis, axis + 1, reverse=False)(unpadded(x, axis))
    return in_dtype(view(sums, x.type), dtype)


@operation("cumprod")
def _cumprod(a: Any, axis: Any = None, dtype: Any = None) -> Array:
    x, axis = _along(counted(a, dtype), axis)
    if fixed_size(x, axis, "np.cumprod") > 1:
        x = RunningProduct(axis, axis + 1)(x)
    return in_dtype(x, dtype)


@operation("argsort")
def _argsort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Array:
    np.argsort([], kind=kind, stable=stable)  # which checks them; a stable sort serves for any
    x, axis = _along(a, axis)
    last = {"f": math.nan, "i": 2**63 - 1, "b": True}[x.dtype.kind]
    return moveaxis(ArgSort()(moveaxis(filled(x, [axis], last), axis, -1)), -1, axis)


@operation("sort")
def _sort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Array:
    x, axis = _along(a, axis)
    return take_along_axis(x, _argsort(x, axis, kind, stable=stable), axis)


@operation("median")
def _median(a: Any, axis: Any = None, *, keepdims: Any = False) -> Array:
    x, along = _along(whole := as_floats(a), axis)
    size = fixed_size(x, along, "np.median")
    middle = sliced(_sort(x, along), along, slice((size - 1) // 2, size // 2 + 1))
    has_nan = sum(computed("isnan", whole), axis, keepdims=True)
    y = where(has_nan, math.nan, mean(middle, along, keepdims=True) if whole.ndim else whole)
    return finished(y, [*range(y.ndim)] if axis is None else [along], keepdims)
