"""Running totals and sorting, which give a result for each place along an axis."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from grenade._program.numpy.arguments import as_array, as_axis, as_flag, as_int, listed, operation
from grenade._program.numpy.indexing import take_along_axis
from grenade._program.numpy.joining import pad
from grenade._program.numpy.reductions import counted, in_dtype
from grenade._program.numpy.shapes import at_least, moveaxis, ravel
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
def cumsum(a: Any, axis: Any = None, dtype: Any = None) -> Array:
    x, axis = _along(counted(a, dtype), axis)
    sums = Cumulate(axis, axis + 1, reverse=False)(unpadded(x, axis))
    return in_dtype(view(sums, x.type), dtype)


@operation("cumprod")
def cumprod(a: Any, axis: Any = None, dtype: Any = None) -> Array:
    x, axis = _along(counted(a, dtype), axis)
    if fixed_size(x, axis, "np.cumprod") > 1:
        x = RunningProduct(axis, axis + 1)(x)
    return in_dtype(x, dtype)


def _cumulative(name: str, running: Callable[..., Array], first: int) -> None:
    def meaning(
        x: Any, /, *, axis: Any = None, dtype: Any = None, include_initial: Any = False
    ) -> Array:
        x = at_least(counted(x, dtype), 1)
        if axis is None and x.ndim > 1:
            raise ValueError(f"np.{name} needs an axis for an array of shape {x.shape}")
        axis = as_axis(0 if axis is None else axis, x)
        if as_flag(include_initial, "include_initial"):
            x = pad(x, [(int(each == axis), 0) for each in range(x.ndim)], constant_values=first)
        return running(x, axis, dtype)

    operation(name)(meaning)


_cumulative("cumulative_sum", cumsum, 0)
_cumulative("cumulative_prod", cumprod, 1)


@operation("argsort")
def argsort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Array:
    np.argsort([], kind=kind, stable=stable)  # which checks them; a stable sort serves for any
    x, axis = _along(a, axis)
    last = {"f": math.nan, "i": 2**63 - 1, "b": True}[x.dtype.kind]
    return moveaxis(ArgSort()(moveaxis(filled(x, [axis], last), axis, -1)), -1, axis)


@operation("sort")
def sort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Array:
    x, axis = _along(a, axis)
    return take_along_axis(x, argsort(x, axis, kind, stable=stable), axis)


def _partitioning(name: str, ordered: Callable[..., Array]) -> None:
    """NumPy leaves open the order on each side of the kth, so a whole sort serves."""

    def meaning(a: Any, kth: Any, axis: Any = -1, kind: Any = "introselect") -> Array:
        np.partition([0], 0, kind=kind)  # which checks it
        x, axis = _along(a, axis)
        size = fixed_size(x, axis, f"np.{name}")
        for each in listed(kth):
            as_int(each, "kth", -size, size - 1)
        return ordered(x, axis)

    operation(name)(meaning)


_partitioning("partition", sort)
_partitioning("argpartition", argsort)
