"""`x[index] = value` and the functions that write.

Each meaning gives the array as it is afterwards, which `recording/handles.py` then hands to every
name and view of it.
"""

import math
from typing import Any

import numpy as np

from grenade._base.errors import ShapeError
from grenade._base.sizes import Extent, Size, volume
from grenade._base.types import BOOL, INT64
from grenade._program.numpy.arguments import as_array, as_axis, as_flag, holds_traced, operation
from grenade._program.numpy.elementwise import astype, where
from grenade._program.numpy.gathering import summed_at
from grenade._program.numpy.indexing import Index, getitem, read_index, take_along_axis
from grenade._program.numpy.narrow import nominal_dtype
from grenade._program.numpy.shapes import at_least, expand_dims, ravel, reshape, without_axes
from grenade._program.numpy.slicing import as_strided_slice
from grenade._program.numpy.steps import any_padded, bare, filled, fixed_size
from grenade._program.primitives.movement import StridedSlice, broadcast_to, in_one_batch
from grenade._program.primitives.padding import masked
from grenade._program.primitives.sources import CountUp
from grenade._program.primitives.updates import Box, UpdateRows, UpdateSlice
from grenade._program.primitives.views import view, with_axes
from grenade._program.trace import Array
from grenade._program.types import Type, broadcast

_EVERYTHING = slice(None)


@operation("setitem")
def setitem(a: Any, index: Any, value: Any, /) -> Array:
    x, new = as_array(a), _as_elements_of(a, value)
    given = index if isinstance(index, tuple) else (index,)
    if any(map(_is_traced_mask, given)):
        return _under_mask(x, given, new)
    index = read_index(x, index)
    new = _spread_over(index.of(x), new)
    if (found := _as_region(x, index)) is None:
        places = _places(x, index)
        return _with_rows(x, places, new, are_distinct=index.is_known_distinct(x))
    region, backwards = found
    x, new = in_one_batch([x, new])
    new = view(new, region.type(x.type))
    for axis in backwards:
        new = StridedSlice(axis, new.shape[axis] - 1, new.shape[axis], -1)(new)
    return UpdateSlice(region)(x, new) if region.slices else new


def _as_elements_of(a: Any, value: Any) -> Array:
    dtype = nominal_dtype(a if isinstance(a, Array) else as_array(a))
    if dtype.kind in "iu" and isinstance(value, int | float):
        try:
            value = np.array(value, dtype)
        except OverflowError as error:
            raise ValueError(str(error)) from None
    return as_array(astype(value, dtype))


def _spread_over(old: Array, new: Array) -> Array:
    """The new elements in the shape of the old ones. Leading axes of 1 are let go, as in NumPy."""
    spare = max(new.ndim - old.ndim, 0)
    pairs = zip(new.shape[::-1], old.shape[::-1], strict=False)
    if new.shape[:spare] != (1,) * spare or any(own not in (1, size) for own, size in pairs):
        raise ShapeError(f"cannot write an array of shape {new.shape} into a place of {old.shape}")
    new = without_axes(new, range(spare))
    if any_padded(old.type.axes + new.type.axes):  # whose lengths have to agree
        new = masked(where(False, old, new))
    batch = broadcast([old.type.with_axes(), new.type.with_axes()], new.dtype).batch
    return broadcast_to(new, Type(old.type.axes, new.dtype, batch))


def _as_region(x: Array, index: Index) -> tuple[Box, list[int]] | None:
    """For an index of slices and constant integers. With it come the axes that run backwards."""
    slices, backwards = [], []
    for axis, item in enumerate(item for item in index.items if item is not None):
        if (found := as_strided_slice(x, axis, item)) is None:
            return None
        if isinstance(found.step, int) and found.step < 0:
            last = found.start + (found.count - 1) * found.step
            found = found.but(start=last, step=-found.step)
            backwards.append(axis)
        if (found.start, found.count, found.step) != (0, x.shape[axis], 1):
            slices.append(found)
    return Box(tuple(slices)), backwards


def _numbered(x: Array, ndim: int) -> Array:
    """1, 2, 3, ... in the shape of its first axes, so that the zeros of padding stand for none."""
    leading = x.type.with_axes(*x.type.axes[:ndim]).with_dtype(INT64)
    numbers = with_axes(CountUp(volume(leading.shape))() + 1, *leading.shape)
    return broadcast_to(numbers, leading if any_padded(leading.axes) else numbers.type)


def _as_places(numbers: Array) -> Array:
    places = bare(filled(numbers, range(numbers.ndim), 0) - 1)
    return with_axes(places, places.size)


def _places(x: Array, index: Index) -> tuple[Array, int]:
    """The rows that an index picks, and how many axes of x count them. The rest are in each row."""
    items, ndim = [*index.items], x.ndim
    while items and isinstance(items[-1], slice) and items[-1] == _EVERYTHING:
        items, ndim = items[:-1], ndim - 1
    return _as_places(index._replace(items=items).of(_numbered(x, ndim))), ndim


def _as_rows(x: Array, ndim: int, count: Extent) -> Array:
    return with_axes(x, count, volume(x.shape[ndim:]))


def _with_rows(x: Array, rows: tuple[Array, int], new: Array, *, are_distinct: bool) -> Array:
    (places, ndim), width = rows, volume(x.shape[rows[1] :])
    x, new, each = in_one_batch([x, new, places])
    table, new = _as_rows(x, ndim, volume(x.shape[:ndim])), with_axes(new, places.size, width)
    return view(UpdateRows(are_distinct)(table, each if places.type.batch else places, new), x.type)


def _is_traced_mask(item: Any) -> bool:
    return holds_traced(item) and not isinstance(item, Size) and as_array(item).dtype == BOOL


def _under_mask(x: Array, index: tuple[Any, ...], new: Array) -> Array:
    """Every element that the mask might pick is written, with its old value if it does not."""
    at = next(i for i, item in enumerate(index) if _is_traced_mask(item))
    mask, before, after = as_array(index[at]), index[:at], index[at + 1 :]
    if any(map(_is_array_index, before + after)):
        raise TypeError("a traced mask cannot go with another array in one index; join masks by &")
    whole = (*before, *[_EVERYTHING] * mask.ndim, *after)
    old = getitem(x, whole)
    first = _axes_made_by(before)
    if any(item is ... for item in before):
        first = old.ndim - mask.ndim - _axes_made_by(after)
    last = old.ndim - first - mask.ndim
    if old.shape[first : first + mask.ndim] != mask.shape:
        raise IndexError(f"a mask of shape {mask.shape} does not fit an array of shape {x.shape}")
    # NumPy has one axis for the picked elements, which comes first if integers stand apart.
    picks = [i for i, item in enumerate(index) if not _makes_axis(item) and item is not ...]
    counted = first if picks[-1] - picks[0] < len(picks) else 0
    new = at_least(new, first + 1 + last)
    spare = new.ndim - (first + 1 + last)
    if new.shape[spare + counted] != 1:
        raise ShapeError(
            f"cannot write an array of shape {new.shape} under a traced mask, since the values"
            " decide how many elements that picks",
            fix="choose between whole arrays, as in x[...] = np.where(mask, y, x)",
        )
    new = without_axes(new, [spare + counted])
    new = expand_dims(new, range(spare + first, spare + first + mask.ndim))
    chosen = expand_dims(mask, range(mask.ndim, mask.ndim + last))
    return setitem(x, whole, where(chosen, _spread_over(old, new), old))


def _makes_axis(item: Any) -> bool:
    return item is None or isinstance(item, slice)


def _axes_made_by(items: tuple[Any, ...]) -> int:
    return sum(map(_makes_axis, items))


def _is_array_index(item: Any) -> bool:
    is_plain = _makes_axis(item) or item is ... or isinstance(item, Size)
    return not is_plain and (_is_traced_mask(item) or as_array(item).ndim > 0)


def _accumulated(a: Any, index: Any, terms: Array) -> Array:
    x = as_array(a)
    if x.dtype.kind != "f" and terms.dtype.kind == "f":
        raise TypeError(f"floats cannot be added into an array of {x.dtype}; start it as floats")
    index = read_index(x, index)
    terms, (places, ndim) = _spread_over(index.of(x), terms), _places(x, index)
    terms = with_axes(terms, places.size, volume(x.shape[ndim:]))
    sums = summed_at(terms, places, volume(x.shape[:ndim]))
    x, sums = in_one_batch([x, sums])
    return _as_elements_of(a, x + view(sums, x.type))


@operation("add.at")
def _add_at(a: Any, indices: Any, b: Any, /) -> Array:
    return _accumulated(a, indices, as_array(b))


@operation("subtract.at")
def _subtract_at(a: Any, indices: Any, b: Any, /) -> Array:
    return _accumulated(a, indices, -as_array(b))


@operation("copyto")
def _copyto(dst: Any, /, src: Any, *, where: Any = True) -> Array:
    x, new = as_array(dst), as_array(src)
    if not np.can_cast(new.dtype, x.dtype, "same_kind"):
        raise TypeError(f"cannot copy {new.dtype} into an array of {x.dtype}; use astype first")
    return setitem(dst, ..., new if where is True else np.where(as_array(where), new, x))


@operation("putmask")
def _putmask(a: Any, /, mask: Any, values: Any) -> Array:
    x, chosen, new = as_array(a), as_array(mask), _as_elements_of(a, values)
    if chosen.shape != x.shape or (new.shape != x.shape and new.size != 1):
        raise ShapeError(
            f"needs a mask of the shape {x.shape}, and values of that shape or a single one"
        )
    return setitem(a, ..., where(chosen, new if new.size != 1 else reshape(new, ()), x))


@operation("put")
def _put(a: Any, /, ind: Any, v: Any) -> Array:
    x, new = as_array(a), ravel(_as_elements_of(a, v))
    indices = ravel(ind) if holds_traced(ind) else np.ravel(ind)
    if indices.dtype == BOOL:
        raise TypeError("np.put takes integers, not booleans; write x[mask] = v")
    return reshape(setitem(ravel(x), indices, new), x.shape)


@operation("put_along_axis")
def _put_along_axis(arr: Any, /, indices: Any, values: Any, axis: Any) -> Array:
    x = as_array(arr)
    numbers = take_along_axis(_numbered(x, x.ndim), indices, as_axis(axis, x))
    new = _spread_over(numbers, _as_elements_of(arr, values))
    return _with_rows(x, (_as_places(numbers), x.ndim), new, are_distinct=False)


@operation("fill_diagonal")
def _fill_diagonal(a: Any, /, val: Any, wrap: Any = False) -> Array:
    x, new = as_array(a), ravel(_as_elements_of(a, val))
    if x.ndim < 2 or (x.ndim > 2 and len({*x.shape}) > 1):
        raise ShapeError(f"needs a matrix, or an array whose sizes are all equal, not {x.shape}")
    shape = [fixed_size(x, axis, "np.fill_diagonal") for axis in range(x.ndim)]
    step = sum(math.prod(shape[axis + 1 :]) for axis in range(x.ndim))
    stop = None if x.ndim > 2 or as_flag(wrap, "wrap") else shape[1] ** 2
    flat, diagonal = ravel(x), slice(None, stop, step or 1)
    count, given = getitem(flat, diagonal).size, fixed_size(new, 0, "np.fill_diagonal")
    if given == 0:
        return x
    if given not in (1, count):  # NumPy goes round the values
        new = getitem(new, CountUp(count)() % given)
    return reshape(setitem(flat, diagonal, new), shape)
