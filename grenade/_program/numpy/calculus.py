"""Slopes and integrals of sampled functions, phases, and polynomials."""

import math
from typing import Any

import numpy as np

from grenade._base.errors import ShapeError
from grenade._base.types import BOOL, INT64
from grenade._program.numpy.arguments import (
    MOST_PIECES,
    as_array,
    as_arrays,
    as_axes,
    as_axis,
    as_flag,
    as_floats,
    as_int,
    holds_traced,
    listed,
    operation,
    real_array,
)
from grenade._program.numpy.building import full_like
from grenade._program.numpy.elementwise import where
from grenade._program.numpy.joining import concatenate, diff, flip, pad
from grenade._program.numpy.narrow import is_narrow, nominal_dtype
from grenade._program.numpy.ordering import cumprod, cumsum
from grenade._program.numpy.reductions import counted, sum
from grenade._program.numpy.requirements import require_length
from grenade._program.numpy.shapes import broadcast_to, expand_dims
from grenade._program.numpy.slicing import sliced
from grenade._program.numpy.steps import fixed_size
from grenade._program.primitives.sources import CountUp, known_value
from grenade._program.trace import Array


def _gaps(coordinates: Any, axis: int) -> Array:
    """Those of constants are taken before they are rounded to the network's floats."""
    if holds_traced(coordinates):
        return diff(as_floats(coordinates), axis=axis)
    real_array(coordinates)  # which checks them
    return as_floats(np.diff(np.asarray(coordinates, float), axis=axis))


def _lying_along(vector: Array, x: Array, axis: int) -> Array:
    return expand_dims(vector, range(1, x.ndim - axis))


def _slopes(x: Array, axis: int, spacing: Any, order: int) -> Array:
    def part(start: int | None, stop: int | None = None) -> Array:
        return sliced(x, axis, slice(start, stop))

    size = fixed_size(x, axis, "np.gradient")
    require_length(x, axis, order + 1, "np.gradient")
    if (step := as_floats(spacing)).ndim:
        if step.shape != (size,):
            raise ShapeError(f"got coordinates of shape {step.shape} for an axis of size {size}")
        known = known_value(gaps := _gaps(spacing, 0))
        if known is None or (known != known[0]).any():
            return _uneven_slopes(x, axis, _lying_along(gaps, x, axis), order)
        step = as_floats(known[0])
    if order == 1:
        first, last = part(1, 2) - part(0, 1), part(-1) - part(-2, -1)
    else:
        first = -1.5 * part(0, 1) + 2 * part(1, 2) - 0.5 * part(2, 3)
        last = 0.5 * part(-3, -2) - 2 * part(-2, -1) + 1.5 * part(-1)
    return concatenate([first / step, (part(2) - part(0, -2)) / (2 * step), last / step], axis)


def _uneven_slopes(x: Array, axis: int, gaps: Array, order: int) -> Array:
    """Those of the parabola through each three points."""

    def weighed(weights: tuple[Any, ...], start: int, count: int) -> Any:
        a, b, c = (sliced(x, axis, slice(start + i, start + i + count)) for i in range(3))
        return weights[0] * a + weights[1] * b + weights[2] * c

    inner, p, q = int(x.shape[axis]) - 2, gaps[:-1], gaps[1:]
    middle = weighed((-q / (p * (p + q)), (q - p) / (p * q), p / (q * (p + q))), 0, inner)
    if order == 1:
        first = diff(sliced(x, axis, slice(2)), axis=axis) / gaps[:1]
        last = diff(sliced(x, axis, slice(-2, None)), axis=axis) / gaps[-1:]
    else:
        at_first = -(2 * p + q) / (p * (p + q)), (p + q) / (p * q), -p / (q * (p + q))
        at_last = q / (p * (p + q)), -(p + q) / (p * q), (2 * q + p) / (q * (p + q))
        first = weighed(tuple(weight[:1] for weight in at_first), 0, 1)
        last = weighed(tuple(weight[-1:] for weight in at_last), inner - 1, 1)
    return concatenate([first, middle, last], axis)


@operation("gradient")
def _gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: Any = 1) -> Any:
    axes, order = as_axes(axis, x := as_floats(f)), as_int(edge_order, "edge_order", 1, 2)
    spacings = varargs or (1,)
    if len(spacings) == 1 and as_array(spacings[0]).ndim == 0:
        spacings *= len(axes)
    if len(spacings) != len(axes):
        raise TypeError(f"np.gradient takes one spacing, or one for each of its {len(axes)} axes")
    slopes = tuple(_slopes(x, *each, order) for each in zip(axes, spacings, strict=True))
    return slopes[0] if len(axes) == 1 else slopes


def _require_wide(given: Any, what: str) -> None:
    """NumPy's steps would wrap, or be logical, on the way to a result that is not of that dtype."""
    dtype = nominal_dtype(given)
    if is_narrow(dtype) or dtype == BOOL:
        raise TypeError(f"{what} cannot be traced on {dtype}; use x.astype(float)")


@operation("trapezoid")
def _trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: Any = -1) -> Array:
    for given in y, x:
        _require_wide(given, "np.trapezoid")
    along = as_axis(axis, heights := as_floats(y))
    if x is None:
        size = heights.type.axes[along]
        if (widths := as_floats(dx)).ndim == 0 and isinstance(size, int) and size > 1:
            shares = where(CountUp(size)() % (size - 1) == 0, 0.5, 1.0)
            return sum(heights * _lying_along(shares, heights, along), along) * widths
    elif (points := as_array(x)).ndim == 1:
        widths = _lying_along(_gaps(x, 0), heights, along)
    else:
        widths = _gaps(x, as_axis(axis, points))
    sides = sliced(heights, along, slice(1, None)) + sliced(heights, along, slice(-1))
    return sum(widths * sides / 2, axis)


@operation("unwrap")
def _unwrap(p: Any, discont: Any = None, axis: Any = -1, *, period: Any = 2 * math.pi) -> Array:
    _require_wide(p, "np.unwrap")
    x, period = as_arrays([p, period])
    steps = diff(x, axis=(axis := as_axis(axis, x)))
    half = period // 2 if x.dtype == INT64 else period / 2
    least = (steps + half) % period - half
    # A step of just half a period keeps its sign.
    least = where((least == -half) & (steps > 0) & (2 * half == period), half, least)
    jumps = where(abs(steps) < (period / 2 if discont is None else discont), 0, least - steps)
    totals = pad(cumsum(jumps, axis), [(int(each == axis), 0) for each in range(x.ndim)])
    return x + totals


@operation("polyval")
def _polyval(p: Any, x: Any) -> Array:
    coefficients, x = as_arrays([p, x])
    as_axis(0, coefficients)
    known, y = known_value(coefficients), full_like(x, 0)
    for coefficient in coefficients if known is None else listed(known):
        y = y * x + coefficient
    return y


@operation("vander")
def _vander(x: Any, N: Any = None, increasing: Any = False) -> Array:
    if (x := counted(x, None)).ndim != 1:
        raise ShapeError(f"np.vander takes a vector, not an array of shape {x.shape}")
    count = fixed_size(x, 0, "np.vander") if N is None else as_int(N, "N", 0, MOST_PIECES)
    factors = broadcast_to(x[:, None], (*x.shape, count))
    powers = cumprod(where(np.arange(count) > 0, factors, 1), 1)
    return powers if as_flag(increasing, "increasing") else flip(powers, 1)
