"""Reads the elements that arrays of indices name, as rows of one table."""

from collections.abc import Mapping

import numpy as np

from grenade._base.errors import ShapeError
from grenade._base.sizes import Extent, symbols_in, volume
from grenade._base.types import BOOL, FLOAT64, INT64
from grenade._program.numpy.steps import (
    any_padded,
    bare,
    keep_batch_first,
    parts_from_lengths,
    shows_batch,
)
from grenade._program.primitives.elementwise import cast, elementwise, where
from grenade._program.primitives.movement import broadcast_to, in_one_batch, transpose
from grenade._program.primitives.padding import along, is_real
from grenade._program.primitives.sources import CountUp, known_value
from grenade._program.primitives.tables import CheckIndices, Scatter, among_all, rows_at
from grenade._program.primitives.views import view, with_axes
from grenade._program.provenance import as_indices, exact
from grenade._program.trace import Array
from grenade._program.types import Axis, Padded, Type, broadcast, sizes


def counting(x: Array, axis: int) -> Array:
    """0, 1, 2, ... along an axis, to be broadcast against x."""
    size = x.shape[axis]
    return with_axes(CountUp(size)(), size, *(1,) * (x.ndim - 1 - axis))


def checked(indices: Array, rows: Extent) -> Array:
    """Integers that are each a row, or else -1 in padding."""
    known = np.atleast_1d(known_value(indices))
    if known.dtype.kind == "i" and indices.dtype != BOOL and isinstance(rows, int):
        if not (outside := (known < 0) | (known >= rows)).any():
            return indices
        raise IndexError(f"index {known[outside][0]} is out of range for an axis of size {rows}")
    return passing(indices, CheckIndices(rows))


def passing(indices: Array, check: CheckIndices, counts: Array | None = None) -> Array:
    """Integers that have passed a check when the program runs, or else -1 in padding."""
    if indices.dtype == BOOL:
        raise TypeError("expected indices, not booleans; use x.astype(int)")
    if not any_padded(indices.type.all_axes[2:]):
        return as_indices(indices, check, counts)
    places = [i for i, axis in enumerate(indices.type.all_axes) if isinstance(axis, Padded)]
    real = is_real(indices, places[0])
    for place in places[1:]:
        real = real & is_real(indices, place)
    counts = None if counts is None else where(real, counts, 1)
    return where(real, check(where(real, exact(indices), 0), None, counts), -1)


def checked_along(indices: Array, steps: Axis, is_shown: bool, *, wraps: bool = False) -> Array:
    """`is_shown` says that their first axis is the batch. Only along a free axis can they wrap."""
    if isinstance(steps, int):
        return checked(indices, steps)
    if not isinstance(steps, Padded):
        is_time = any(name.startswith("time") for name in symbols_in(steps))
        return passing(indices, CheckIndices(steps, "steps" if is_time else "rows", wraps))
    batch = () if is_shown else steps.lengths.type.batch
    ones = (1,) * (indices.ndim - is_shown)
    lengths = view(
        steps.lengths, Type((steps.lengths.type.elements,)[:is_shown] + ones, INT64, batch)
    )
    # An index into the padding is as wrong as one past its end.
    each = broadcast([indices.type, lengths.type], INT64)
    check = CheckIndices(steps.size, "steps", wraps)
    return passing(broadcast_to(indices, each), check, broadcast_to(lengths, each))


def summed_at(x: Array, places: Array, rows: Extent) -> Array:
    """For each sample, a matrix of zeros to which each row of x is added at its place."""
    if places.type.batch:
        x, places = in_one_batch([x, places])
    batch = x.type.batch
    places = among_all(places, batch, rows) if batch else places
    y = _scattered(x, places, volume(sizes(batch)) * rows)
    return view(y, Type((rows, x.shape[-1]), y.dtype, batch))


def _scattered(x: Array, places: Array, rows: Extent) -> Array:
    """The kernel adds floats. Integers go in pieces of 22 bits, whose sums float64 keeps exact."""
    if x.dtype.kind == "f":
        return Scatter(rows)(x, places)

    def summed(piece: Array) -> Array:
        return cast(Scatter(rows)(cast(piece, FLOAT64), places), INT64)

    if x.dtype == BOOL:
        return summed(x)
    unit = 2**22
    low, middle, high = x % unit, x // unit % unit, x // unit**2
    return (summed(high) * unit + summed(middle)) * unit + summed(low)


def gathered(
    x: Array, indices: Mapping[int, Array], place: int | None = None, *, by_sample: bool = False
) -> Array:
    """The indices for some axes broadcast together, and their shape goes at `place` among the rest.

    With `by_sample`, the first axis of x is a batch, and the indices have a row for each sample.
    """
    place = min(indices) if place is None else place
    is_shown = shows_batch(x)
    if is_shown and not by_sample:
        keep_batch_first(x, "indexing the batch", unless=0 not in indices and place > 0)
        by_sample = any(isinstance(x.type.axes[axis], Padded) for axis in indices)
        rank = max(each.ndim for each in indices.values())
        if by_sample:
            indices = {axis: _for_each_sample(each, x, rank) for axis, each in indices.items()}
    found = {a: checked_along(each, x.type.axes[a], is_shown) for a, each in indices.items()}
    if by_sample:
        found[0] = along(next(iter(found.values())), 0, CountUp(x.shape[0])())
    y = picked(x, found)
    rank = y.ndim - (x.ndim - len(found))
    chosen, rest = [*range(rank)], [*range(rank, y.ndim)]
    if by_sample:
        rest.insert(0, chosen.pop(0))
    elif is_shown and (y.type.batch or any(map(shows_batch, indices.values()))):
        raise parts_from_lengths("indexing one batch by another")
    elif any(map(shows_batch, indices.values())) and (place or y.type.batch):
        raise parts_from_lengths("an axis before the indices' batch")
    return transpose(y, *rest[:place], *chosen, *rest[place:])


def _for_each_sample(indices: Array, x: Array, rank: int) -> Array:
    if indices.type.batch or shows_batch(indices):
        raise parts_from_lengths("indexing one batch by another")
    shape = x.shape[0], *(1,) * (rank - indices.ndim), *indices.shape
    return broadcast_to(indices, Type(shape, indices.dtype))


def picked(x: Array, indices: Mapping[int, Array]) -> Array:
    """The elements at indices that are in range or -1, with the axes that have none last."""
    try:
        joined = broadcast([each.type for each in indices.values()], INT64)
    except ShapeError:
        shapes = " and ".join(str(each.shape) for each in indices.values())
        raise ShapeError(f"cannot broadcast indices of the shapes {shapes} together") from None
    for each in indices.values():
        keep_batch_first(each, "broadcasting", unless=each.ndim == len(joined.all_axes))
    axes, rest = sorted(indices), [axis for axis in range(x.ndim) if axis not in indices]
    places = least = indices[axes[0]]
    for axis in axes[1:]:
        places = elementwise("add", elementwise("multiply", places, x.shape[axis]), indices[axis])
        least = elementwise("minimum", least, indices[axis])
    if len(axes) > 1 and any_padded(joined.all_axes):
        places = where(least < 0, -1, places)
    rows, size = (volume(x.shape[axis] for axis in group) for group in (axes, rest))
    y = rows_at(with_axes(transpose(bare(x), *axes, *rest), rows, size), cast(places, INT64))
    return with_axes(y, *joined.axes, *(x.type.axes[axis] for axis in rest))
