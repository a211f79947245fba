"""Windows that slide along an axis: `convolve`, `correlate` and `sliding_window_view`.

No tap is multiplied by padding, so a NaN reaches only the outputs that it does in NumPy.
"""

import functools
import math
import operator
from collections.abc import Mapping
from typing import Any

import numpy as np

from grenade._base.errors import ShapeError
from grenade._base.sizes import Size
from grenade._base.types import BOOL, INT64
from grenade._program.numpy.arguments import (
    as_array,
    as_arrays,
    as_axis,
    as_flag,
    as_int,
    check_size,
    listed,
    operation,
)
from grenade._program.numpy.elementwise import where
from grenade._program.numpy.indexing import take
from grenade._program.numpy.joining import concatenate, pad, stack
from grenade._program.numpy.reductions import sum
from grenade._program.numpy.requirements import require_length
from grenade._program.numpy.shapes import at_least, moveaxis
from grenade._program.numpy.slicing import sliced
from grenade._program.numpy.steps import fixed_size
from grenade._program.primitives.elementwise import cast
from grenade._program.primitives.movement import broadcast_to
from grenade._program.primitives.sources import CountUp, constant, known_value
from grenade._program.trace import Array
from grenade._program.types import Padded

_MOST_SHIFTS = 16
"""A longer kernel is faster as a matrix product, and a longer window by indices."""
_MOST_TAPS = 2**20
"""Tracing takes up to the power ⅔ of their number in operations."""
_MOST_FREE_TAPS = 2**12
"""Along an axis of a free size, each is an operation."""

Ends = tuple[int, int]
"""How far the kernel goes past the start and the end of the signal."""


def _is_free(x: Array, axis: int = 0) -> bool:
    return isinstance(x.type.axes[axis], Size | Padded)


def _shifted(x: Array, place: int, width: int, axis: int = 0) -> Array:
    """That place of every window."""
    return sliced(x, axis, slice(place, place + 1 - width or None))


def _by_shifts(x: Array, taps: Mapping[int, Any], width: int, ends: Ends) -> Array:
    """A product for each of these taps of a kernel, which one chain then adds up."""
    whole = pad(x, ends)
    ones = broadcast_to(cast(True, BOOL), x.type if _is_free(x) else x.type._replace(batch=()))

    def term(place: int, tap: Any) -> Array:
        product: Array = _shifted(whole, place, width) * tap
        is_finite = x.dtype.kind != "f" or (not isinstance(tap, Array) and np.isfinite(tap))
        if is_finite or not any(ends):
            return product
        return where(_shifted(pad(ones, ends), place, width), product, 0)

    total: Array = functools.reduce(operator.add, map(term, taps, taps.values()))
    return total


def _taps(kernel: Array, first: int = 0) -> dict[int, Any]:
    known = known_value(kernel)
    return dict(enumerate(kernel[first:] if known is None else known[first:], first))


def _by_blocks(x: Array, kernel: Array, ends: Ends) -> Array:
    """The kernel is cut into as many blocks as each has taps, and one matrix product slides them
    all along. So the memory goes with the square root of its length."""
    taps, side = len(kernel), math.isqrt(len(kernel))
    count, outputs = taps // side, len(x) + ends[0] + ends[1] - taps + 1
    blocks = kernel[: count * side].reshape(count, side)
    windows = stack([_shifted(x, place, side) for place in range(side)])
    # A product of integers holds all its terms at once.
    rows = blocks @ windows if x.dtype.kind == "f" else stack([row @ windows for row in blocks])
    if any(ends):
        columns, lead = {place: blocks[:, place, None] for place in range(side)}, side - 1
        head = _by_shifts(x[:lead], columns, side, (lead, 0))
        tail = _by_shifts(x[-lead:], columns, side, (0, lead))
        rows = pad(concatenate([head, rows, tail], 1), [(0, 0), [end - lead for end in ends]])
    # In rows that are `side` longer, each starts that much further on than the one before.
    skewed = pad(rows.ravel(), (0, count * side)).reshape(count, -1)
    y = sum(skewed[:, :outputs], 0)
    return y + _by_shifts(x, _taps(kernel, count * side), taps, ends) if taps % side else y


def _slid(x: Array, kernel: Array, ends: Ends) -> Array:
    """The kernel's dot product with each window of x."""
    taps = as_int(
        len(kernel), "a kernel's length", 1, _MOST_FREE_TAPS if _is_free(x) else _MOST_TAPS
    )
    if taps <= _MOST_SHIFTS or _is_free(x):
        return _by_shifts(x, _taps(kernel), taps, ends)
    outputs = len(x) + ends[0] + ends[1] - taps + 1
    # Blocks would slide a kernel that is nearly as long as x to many places that are not wanted.
    if outputs**3 <= taps**2:
        return stack([x[place : place + taps] @ kernel for place in range(outputs)])
    if taps > 2 * outputs:
        half = taps // 2
        first = _slid(x[: half + outputs - 1], kernel[:half], ends)
        return first + _slid(x[half:], kernel[half:], ends)
    return _by_blocks(x, kernel, ends)


def _correlated(x: Array, kernel: Array, mode: Any, what: str) -> Array:
    taps = fixed_size(kernel, 0, what)
    modes = {"valid": (0, 0), "same": (taps // 2, (taps - 1) // 2), "full": (taps - 1, taps - 1)}
    if not isinstance(mode, str) or mode not in modes:
        raise ValueError(f'mode must be "valid", "same" or "full", not {mode!r:.80}')
    if mode != "full":  # or NumPy would have the two change places
        require_length(x, 0, taps, what)
    if x.dtype == BOOL:
        return cast(_slid(cast(x, INT64), cast(kernel, INT64), modes[mode]), BOOL)
    return _slid(x, kernel, modes[mode])


def _signal_and_kernel(a: Any, v: Any, what: str) -> tuple[Array, Array, bool]:
    """The signal is the longer, or the one of a free size. Also whether that is the second."""
    a, v = as_arrays([a, v])
    if (a.ndim, v.ndim) != (1, 1) or 0 in a.shape + v.shape:
        raise ShapeError(
            f"{what} takes two vectors that are not empty, not the shapes {a.shape} and {v.shape}",
            fix="for each row of a matrix, use np.apply_along_axis",
        )
    is_swapped = not _is_free(a) and (_is_free(v) or len(v) > len(a))
    return (v, a, True) if is_swapped else (a, v, False)


def _reversed(kernel: Array) -> Array:
    known = known_value(kernel)
    return kernel[::-1] if known is None else constant(known[::-1])


@operation("correlate")
def _correlate(a: Any, v: Any, mode: Any = "valid") -> Array:
    x, kernel, is_swapped = _signal_and_kernel(a, v, "np.correlate")
    y = _correlated(x, kernel, mode, "np.correlate")
    return y[::-1] if is_swapped else y


@operation("convolve")
def _convolve(a: Any, v: Any, mode: Any = "full") -> Array:
    x, kernel, _ = _signal_and_kernel(at_least(a, 1), at_least(v, 1), "np.convolve")
    return _correlated(x, _reversed(kernel), mode, "np.convolve")


def _windows(x: Array, width: int, axis: int) -> Array:
    require_length(x, axis, width, "a sliding window")
    if _is_free(x, axis) or 0 < width <= min(_MOST_SHIFTS, x.shape[axis] - width + 1):
        as_int(width, "a window's size", 1, _MOST_FREE_TAPS)
        return stack([_shifted(x, place, width, axis) for place in range(width)], -1)
    check_size([count := int(x.shape[axis]) - width + 1, width])
    if count <= _MOST_SHIFTS:
        windows = [sliced(x, axis, slice(start, start + width)) for start in range(count)]
        return moveaxis(stack(windows, axis), axis + 1, -1)
    return moveaxis(take(x, CountUp(count)()[:, None] + CountUp(width)(), axis), axis + 1, -1)


@operation("lib.stride_tricks.sliding_window_view")
def _sliding_window_view(
    x: Any, window_shape: Any, axis: Any = None, *, subok: Any = False, writeable: Any = False
) -> Array:
    y, widths = as_array(x), [as_int(each, "a window's size", 0) for each in listed(window_shape)]
    if as_flag(writeable, "writeable"):
        raise TypeError("traced windows cannot be written through; leave out writeable=")
    axes = [as_axis(each, y) for each in listed(range(y.ndim) if axis is None else axis)]
    if len(axes) != len(widths):
        raise ValueError(f"got {len(widths)} sizes for a window along {len(axes)} axes")
    for width, each in zip(widths, axes, strict=True):
        check_size((y := _windows(y, width, each)).shape)
    return y
