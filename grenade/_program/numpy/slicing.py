"""Slices along one axis, whose size may be free and whose last steps may be padding."""

from typing import Any

import numpy as np

from grenade._base.errors import FreeSizeError
from grenade._base.sizes import Size
from grenade._program.numpy.arguments import MOST_ELEMENTS, as_size
from grenade._program.numpy.gathering import checked_along, counting, gathered
from grenade._program.numpy.steps import (
    bare,
    keep_batch_first,
    lets_padding_in,
    real_steps,
    require_not_negative,
    require_step_left,
    shows_batch,
    slid,
    type_for,
)
from grenade._program.primitives.movement import StridedSlice, broadcast_to
from grenade._program.primitives.padding import lengths_of, unpadded
from grenade._program.primitives.sequences import LastSteps, reverse
from grenade._program.primitives.sources import CountUp
from grenade._program.primitives.views import view, with_axes
from grenade._program.trace import Array, current
from grenade._program.types import Padded, sizes


def _bound(given: Any) -> Any:
    if isinstance(given, Array):
        raise TypeError(
            "the ends of a slice cannot be traced arrays, since its size must be known; write"
            " x[start + np.arange(count)] for x[start : start + count]"
        )
    if given is None or isinstance(given, Size):
        return given and as_size(given)
    if not hasattr(given, "__index__"):
        raise TypeError(f"the ends of a slice must be integers, not {given!r:.80}; use // for /")
    return max(-MOST_ELEMENTS, min(given.__index__(), MOST_ELEMENTS))


def sliced(x: Array, axis: int, part: slice) -> Array:
    start, stop, step = map(_bound, (part.start, part.stop, part.step))
    steps, size, step = x.type.axes[axis], x.shape[axis], 1 if step is None else step
    if isinstance(step, Size):
        raise FreeSizeError(step, "the step of a slice")
    if step == 0:
        raise ValueError("the step of a slice cannot be zero")
    if step > 0 and isinstance(stop, Size) and isinstance(short := stop - size, int) and short <= 0:
        stop = short or None
    if start in (None, 0) and (stop, step) == (None, 1):
        return x
    keep_batch_first(x, "slicing the batch", unless=axis != 0)
    if isinstance(stop, Size) and start in (None, 0) and step == 1 and isinstance(steps, int):
        return _first(x, axis, stop)
    for end in (start, stop):
        if isinstance(end, Size):
            raise FreeSizeError(end, "this slice")
    if isinstance(steps, int):
        chosen = range(steps)[start:stop:step]
        if chosen == range(steps):
            return x
        return StridedSlice(
            axis, chosen.start if chosen else 0, len(chosen), step if chosen[1:] else 1
        )(x)
    if step > 0:
        return _of_steps(x, axis, start or 0, stop, step)
    start, stop = (None if end is None else -1 - end for end in (start, stop))
    return sliced(flipped(x, axis), axis, slice(start, stop, -step))


def as_strided_slice(x: Array, axis: int, item: Any) -> StridedSlice | None:
    """For a valid item of an index, if it is a slice or an integer that every sample has alike."""
    steps, size = x.type.axes[axis], x.shape[axis]
    if isinstance(item, np.ndarray) and item.ndim == 0 and not isinstance(steps, Padded):
        place = int(item)
        require_not_negative(size + min(place, -1 - place))
        return StridedSlice(axis, place + size if place < 0 else place, 1)
    if not isinstance(item, slice):
        return None
    start, stop, step = bounds = [*map(_bound, (item.start, item.stop, item.step))]
    if start in (None, 0) and stop is None and step in (None, 1):
        return StridedSlice(axis, 0, size)
    if isinstance(steps, Padded) or any(isinstance(each, Size) for each in bounds):
        return None
    if isinstance(size, int):
        chosen = range(size)[start:stop:step]
        first = chosen.start if chosen else 0
        return StridedSlice(axis, first, len(chosen), chosen.step if chosen[1:] else 1)
    if (start or 0) < 0 or (stop is not None and stop >= 0) or step not in (None, 1):
        return None
    require_not_negative(count := size - (start or 0) + (stop or 0))
    return StridedSlice(axis, start or 0, count)


def _first(x: Array, axis: int, count: Size) -> Array:
    """As many rows of a table as a sequence has steps."""
    require_not_negative(count)
    indices = CountUp(count)()
    if current().scope.batch:
        indices = broadcast_to(indices, type_for([count], indices.dtype))
    return gathered(x, {axis: indices})


def _of_steps(x: Array, axis: int, start: int, stop: int | None, step: int) -> Array:
    if start >= 0 and (stop is None or stop < 0):
        steps = slid(x.type.axes[axis], (stop or 0) - start + step - 1, step)
        y = StridedSlice(axis, start, sizes([steps])[0], step)(bare(x, [axis]))
        return view(y, y.type.with_axis(axis, steps))
    if axis == 0 and not x.type.batch:
        raise FreeSizeError(x.shape[axis], "this slice")
    if start < 0 and stop is not None and stop >= 0:
        raise lets_padding_in("a slice from the end to a place counted from the start")
    # A fixed number of steps, which every sequence must have.
    chosen = range(start, stop or 0, step)
    if chosen in (range(1), range(-1, 0)):
        return one_step(x, axis, start)
    return steps_at(x, axis, CountUp(len(chosen))() * step + start, from_end=start < 0)


def steps_at(x: Array, axis: int, places: Array, *, from_end: bool) -> Array:
    """A vector of places along a free axis. With `from_end`, some may be negative."""
    steps = x.type.axes[axis]
    by_sample = from_end and shows_batch(x) and isinstance(steps, Padded)
    if from_end:
        places = with_axes(places, 1, *places.shape) if by_sample else places
        places = checked_along(places, steps, by_sample, wraps=True)
    return gathered(x, {axis: places}, by_sample=by_sample)


def one_step(x: Array, axis: int, place: int) -> Array:
    """The step, as an axis of size 1. The first and last of an empty sequence are zeros."""
    if place in (0, -1):
        require_step_left(x.type.axes[axis], place, "steps")
    if place == -1 and x.type.axes[:axis] == (1,) * axis and len(x.type.batch) == 1:
        last = LastSteps(1, 0)(with_axes(x, *x.type.axes[axis:]), lengths_of(x.type.axes[axis]))
        return with_axes(last, *(1,) * axis, *last.type.axes)
    if place == -1 and isinstance(x.type.axes[axis], Padded):
        x, place = flipped(x, axis), 0
    if place == 0:
        require_not_negative(x.shape[axis] - 1)
        return StridedSlice(axis, 0, 1)(unpadded(x, axis))
    return steps_at(x, axis, CountUp(1)() + place, from_end=place < 0)


def flipped(x: Array, axis: int) -> Array:
    keep_batch_first(x, "reversing the batch", unless=axis != 0)
    steps, size = x.type.axes[axis], x.shape[axis]
    if not isinstance(steps, Padded):
        return x if size in (0, 1) else StridedSlice(axis, size - 1, size, -1)(x)
    if axis == 0 and len(x.type.batch) == 1:
        return reverse(x)
    places = -1 - counting(x, axis) + real_steps(x, axis)
    places = with_axes(places, *x.shape[: shows_batch(x)], steps)
    return gathered(x, {axis: places}, by_sample=shows_batch(x))
