"""`x[...]`, `take` and `take_along_axis`."""

from typing import Any, NamedTuple

import numpy as np

from grenade._base.errors import FreeSizeError, ShapeError
from grenade._base.sizes import Size
from grenade._base.types import BOOL, INT64
from grenade._program.numpy.arguments import (
    MOST_AXES,
    as_array,
    as_axis,
    holds_traced,
    operation,
    real_array,
)
from grenade._program.numpy.gathering import checked_along, gathered, picked
from grenade._program.numpy.gathering import counting as counting
from grenade._program.numpy.shapes import expand_dims, ravel, without_axes
from grenade._program.numpy.slicing import one_step, sliced, steps_at
from grenade._program.numpy.steps import keep_batch_first, shows_batch
from grenade._program.primitives.movement import broadcast_to
from grenade._program.primitives.sources import constant
from grenade._program.trace import Array
from grenade._program.types import Padded, broadcast


def _read(index: Any) -> list[Any]:
    """One item of an index as None, `...`, a slice, a size, or arrays for one axis each."""
    if index is None or index is ... or isinstance(index, slice | Size):
        return [index]
    if holds_traced(index):
        if (traced := as_array(index)).dtype == BOOL:
            raise TypeError(
                "a traced boolean index would give as many elements as the values decide; keep"
                " them all, as in np.where(mask, x, 0), and take a mean as"
                " np.sum(x * mask) / np.sum(mask)"
            )
        return [traced]
    array = np.asarray(index)
    if array.dtype.kind not in "biu" and array.size:
        raise IndexError(f"an index is made of integers, slices, None and ..., not {index!r:.80}")
    if array.dtype != BOOL:
        return [real_array(array).astype(INT64)]
    if array.ndim == 0:
        raise IndexError("True and False are no indices; use None to add an axis")
    return [
        _Marked(places, size) for places, size in zip(array.nonzero(), array.shape, strict=True)
    ]


class _Marked:
    """The places that a constant boolean mask marks along an axis of that size."""

    def __init__(self, places: Any, size: int) -> None:
        self.places, self.size = places, size


class Index(NamedTuple):
    items: list[Any]
    """One for each axis, and the Nones."""
    is_together: bool
    """Whether those that are no slices are next to each other."""

    def of(self, x: Array) -> Array:
        return _indexed(x, *self)

    def is_known_distinct(self, x: Array) -> bool:
        """Whether it cannot pick an element twice."""
        axes = enumerate(item for item in self.items if item is not None)
        many = [(x.shape[axis], item) for axis, item in axes if getattr(item, "ndim", 0)]
        if not many:
            return True
        if not all(isinstance(item, np.ndarray) and isinstance(n, int) for n, item in many):
            return False
        places = np.stack(np.broadcast_arrays(*(item % max(n, 1) for n, item in many)), -1)
        places = places.reshape(-1, len(many))
        return len(np.unique(places, axis=0)) == len(places)


def read_index(x: Array, index: Any) -> Index:
    given = index if isinstance(index, tuple) else (index,)
    items = [item for each in given[: 3 * MOST_AXES] for item in _read(each)]
    dots = [i for i, item in enumerate(items) if item is ...]
    count = sum(item is not None for item in items) - len(dots)
    if len(dots) > 1:
        raise IndexError("an index can have only one ...")
    if count > x.ndim:
        hint = ", which is one sample with no batch axis" if x.type.batch else ""
        raise IndexError(f"{count} indices are too many for an array of shape {x.shape}{hint}")
    picks = [i for i, item in enumerate(items) if _picks(item)]
    at = dots[0] if dots else len(items)
    items[at : at + 1] = [slice(None)] * (x.ndim - count)
    return Index(items, not picks or picks[-1] - picks[0] < len(picks))


def _picks(item: object) -> bool:
    return isinstance(item, Array | np.ndarray | Size | _Marked)


def _is_one(item: object) -> bool:
    return isinstance(item, Size) or (isinstance(item, np.ndarray) and item.ndim == 0)


@operation("getitem")
def getitem(a: Any, index: Any) -> Array:
    x = as_array(a)
    return read_index(x, index).of(x)


def _indexed(x: Array, items: list[Any], is_together: bool) -> Array:
    x = expand_dims(x, [axis for axis, item in enumerate(items) if item is None])
    ones = [axis for axis, item in enumerate(items) if _is_one(item)]
    for axis, item in enumerate(items):
        if isinstance(item, slice):
            x = sliced(x, axis, item)
        elif axis in ones:
            x = _one(x, axis, item)
    x = without_axes(x, ones)
    first = next((axis for axis, item in enumerate(items) if _picks(item)), 0)
    left = enumerate(item for item in items if not _is_one(item))
    arrays = {axis: item for axis, item in left if _picks(item)}
    if not arrays:
        return x
    place = first if is_together else 0
    (axis, item), *others = arrays.items()
    is_free = not isinstance(x.type.axes[axis], int)
    if is_free and not others and isinstance(item, np.ndarray) and item.ndim == 1 and place == axis:
        keep_batch_first(x, "indexing the batch", unless=axis != 0)
        return steps_at(x, axis, constant(item), from_end=bool((item < 0).any()))
    return gathered(x, {axis: _wrapped(x, axis, item) for axis, item in arrays.items()}, place)


def _one(x: Array, axis: int, item: Any) -> Array:
    """One place, as an axis of size 1."""
    keep_batch_first(x, "indexing the batch", unless=axis != 0)
    steps = x.type.axes[axis]
    place = item - x.shape[axis] if isinstance(item, Size) else int(item)
    if isinstance(place, Size) or (isinstance(item, Size) and place >= 0):
        raise FreeSizeError(item, "this index")
    if not isinstance(steps, int):
        return one_step(x, axis, place)
    if not -steps <= place < steps:
        raise IndexError(f"index {place} is out of range for an axis of size {steps}")
    return sliced(x, axis, slice(place, place + 1 or None))


def _wrapped(x: Array, axis: int, item: Any) -> Array:
    """Constant indices may count from the end."""
    steps = x.type.axes[axis]
    if isinstance(item, _Marked):
        if isinstance(x.shape[axis], Size):
            raise FreeSizeError(x.shape[axis], "a boolean index")
        if item.size != x.shape[axis]:
            raise IndexError(f"a mask of size {item.size} does not fit an axis of size {steps}")
        item = real_array(item.places)
    if isinstance(item, Array):
        return item
    if isinstance(steps, int):
        return constant(np.where((item < 0) & (item >= -steps), item + steps, item))
    if not (item < 0).any():
        return constant(item)
    keep_batch_first(x, "counting from the end", unless=not isinstance(steps, Padded))
    return checked_along(constant(item), steps, False, wraps=True)


@operation("take")
def take(a: Any, indices: Any, axis: Any = None) -> Array:
    x = ravel(a) if axis is None else as_array(a)
    if not holds_traced(indices):
        indices = np.asarray(indices)
        indices = indices.astype(INT64) if indices.dtype == BOOL else indices
    elif isinstance(indices, tuple):
        indices = list(indices)
    return getitem(x, (*[slice(None)] * as_axis(axis or 0, x), indices))


@operation("take_along_axis")
def take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Array:
    x = ravel(arr) if axis is None else as_array(arr)
    axis, (item, *_) = as_axis(axis or 0, x), _read(indices)
    if not isinstance(item, Array | np.ndarray) or item.ndim != x.ndim:
        raise ShapeError(
            f"needs integer indices with as many axes as the array of shape {x.shape}",
            fix="add one, as in indices[..., None]",
        )
    keep_batch_first(x, "indexing the batch", unless=axis != 0)
    chosen = _wrapped(x, axis, item)
    others = x.type.with_axis(axis, 1)
    # The indices are padded wherever x is, so that they are checked only at real steps.
    target = broadcast([others, chosen.type], chosen.dtype)
    for each in (x, chosen):
        keep_batch_first(each, "broadcasting", unless=target.all_axes[0] == each.type.axes[0])
    chosen = broadcast_to(chosen, target)
    places = {other: counting(x, other) for other in range(x.ndim)}
    return picked(x, places | {axis: checked_along(chosen, x.type.axes[axis], shows_batch(x))})
