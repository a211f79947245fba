"""The meanings of grenade's own functions, which NumPy lacks."""

from typing import Any

import numpy as np

from grenade._base.errors import ShapeError
from grenade._base.sizes import Size, symbols_in, volume
from grenade._base.types import INT64
from grenade._program.numpy.arguments import (
    EXACT_IN_FLOATS,
    as_array,
    as_axis,
    as_floats,
    as_shape,
    as_size,
    operation,
)
from grenade._program.numpy.elementwise import computed, where
from grenade._program.numpy.gathering import checked, checked_along, summed_at
from grenade._program.numpy.reductions import extreme, finished, reduced_axes, total
from grenade._program.numpy.steps import (
    any_padded,
    filled,
    had_steps,
    keep_batch_first,
    lets_padding_in,
    shows_batch,
    type_for,
)
from grenade._program.primitives import elementwise
from grenade._program.primitives.activations import SoftmaxRows
from grenade._program.primitives.movement import broadcast_to, in_one_batch, move_axis
from grenade._program.primitives.randomness import Draw
from grenade._program.primitives.sources import CountUp, counters
from grenade._program.primitives.views import with_axes
from grenade._program.trace import Array, current
from grenade._program.types import Padded, broadcast, sizes


@operation("stop_gradient")
def _stop_gradient(x: Any) -> Array:
    return elementwise.stop_gradient(as_array(x))


def _shifted(x: Array, axes: list[int]) -> tuple[Array, Array, Array]:
    """The largest, x less that, and the logarithm of the sum of the exponentials of this."""
    is_empty = any(x.shape[axis] == 0 for axis in axes)
    largest = total(x, axes) if is_empty else extreme("max", elementwise.stop_gradient(x), axes)
    largest = where(computed("isfinite", largest), elementwise.stop_gradient(largest), 0)
    shifted = x - largest
    powers = total(computed("exp", shifted), axes)
    if any_padded(x.type.axes[axis] for axis in axes):  # for a sequence with no steps
        powers = where(total(broadcast_to(as_floats(1), x.type), axes) > 0, powers, 1)
    return largest, shifted, computed("log", powers)


@operation("logsumexp")
def _logsumexp(x: Any, axis: Any = None, keepdims: Any = False) -> Array:
    axes = reduced_axes(x := as_floats(x), axis)
    largest, _, rest = _shifted(x, axes)
    y = rest + largest
    is_across = shows_batch(x) and 0 in axes
    if any_padded(x.type.axes[axis] for axis in axes) and not is_across:
        # A slice may have left nothing to sum.
        is_empty = total(broadcast_to(as_floats(1), x.type), axes) == 0
        y = where(is_empty & had_steps(x, axes), -np.inf, y)
    return finished(y, axes, keepdims)


@operation("log_softmax")
def _log_softmax(x: Any, axis: Any = -1) -> Array:
    _, shifted, rest = _shifted(x := as_floats(x), reduced_axes(x, axis))
    return shifted - rest


@operation("softmax")
def _softmax(x: Any, axis: Any = -1) -> Array:
    axes = reduced_axes(x := as_floats(x), axis)
    if len(axes) != 1 or x.shape[axes[0]] == 0:
        return computed("exp", _log_softmax(x, axes))
    # Not minus infinity, of which a sequence with no steps would make NaN.
    rows = move_axis(filled(x, axes, float(np.finfo(x.dtype).min)), axes[0], -1)
    return move_axis(SoftmaxRows()(rows), -1, axes[0])


@operation("one_hot")
def _one_hot(indices: Any, count: Any) -> Array:
    (count,) = type_for([as_size(count)], INT64).axes
    if isinstance(count, Padded):
        raise lets_padding_in("a class for each step", "compare with g.positions(x)")
    places, classes = checked(as_array(indices), count), CountUp(count)()
    if isinstance(count, int) and count <= EXACT_IN_FLOATS:  # which spares two conversions of each
        places, classes = as_floats(places), as_floats(classes)
    return as_floats(with_axes(places, *places.type.axes, 1) == classes)


@operation("segment_sum")
def _segment_sum(x: Any, ids: Any, count: Any) -> Array:
    x, ids = as_array(x), as_array(ids)
    if ids.ndim == 0 or x.shape[: ids.ndim] != ids.shape:
        raise ShapeError(f"needs an id for each row of the shape {x.shape}, not ids of {ids.shape}")
    (segments,) = type_for([as_size(count)], INT64, x.type.batch).axes
    rows, rest = sizes([segments])[0], x.type.axes[ids.ndim :]
    keep_batch_first(x, "summing the batch but not the steps", unless=not any_padded(rest))
    leading = x.type.with_axes(*x.type.axes[: ids.ndim])
    if ids.type.batch or any_padded(leading.all_axes) or not isinstance(segments, int):
        ids = broadcast_to(ids, broadcast([leading, ids.type], ids.dtype))
        x, places = in_one_batch([x, checked_along(ids, segments, False)])
    else:  # every sample has the same, which need checking only once
        places = checked_along(ids, segments, False)
    y = summed_at(with_axes(x, *places.type.axes, volume(sizes(rest))), places, rows)
    return with_axes(y, segments, *rest)


def _drawn(shape: Any, *, normal: bool) -> Array:
    trace = current()
    result = type_for(as_shape(shape), trace.dtype, trace.scope.batch)
    if any_padded(result.all_axes[2:]):
        raise lets_padding_in(
            "random numbers with the steps as a later axis",
            "draw them with the steps first, and transpose them",
        )
    return Draw(result, trace.scope.new_number(), normal)(counters())


@operation("random_normal")
def _random_normal(shape: Any = ()) -> Array:
    return _drawn(shape, normal=True)


@operation("random_uniform")
def _random_uniform(shape: Any = ()) -> Array:
    return _drawn(shape, normal=False)


@operation("positions")
def _positions(x: Any) -> Array:
    x = as_array(x)

    def is_time(axis: Any) -> bool:
        names = symbols_in(axis) if isinstance(axis, Size) else ()
        return isinstance(axis, Padded) or any(name.startswith("time") for name in names)

    axis = as_axis(next((i for i, each in enumerate(x.type.axes) if is_time(each)), 0), x)
    samples = x.type.axes[:1] if axis and not x.type.batch else ()
    result = x.type.with_axes(*samples, x.type.axes[axis])
    return broadcast_to(CountUp(x.shape[axis])(), result)
