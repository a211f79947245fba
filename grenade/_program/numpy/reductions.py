"""Reductions. Along a padded axis they count real steps only.

An input with no steps has a mean, variance, maximum and minimum of zero. A sequence that a slice
has emptied has what NumPy gives it.
"""

import functools
import math
from typing import Any

import numpy as np

from grenade._base.errors import FreeSizeError, ShapeError
from grenade._base.sizes import Size, volume
from grenade._base.types import BOOL, FLOAT64, INT64
from grenade._program.numpy.arguments import (
    EXACT_IN_FLOATS,
    MOST_ELEMENTS,
    as_array,
    as_axes,
    as_axis,
    as_flag,
    as_floats,
    as_operand,
    operation,
    requested_dtype,
)
from grenade._program.numpy.elementwise import astype, computed, isclose, where
from grenade._program.numpy.shapes import ravel, without_axes
from grenade._program.numpy.steps import (
    any_padded,
    bare,
    filled,
    had_steps,
    keep_batch_first,
    real_steps,
    require_step_left,
    shows_batch,
)
from grenade._program.primitives.elementwise import cast, elementwise
from grenade._program.primitives.movement import broadcast_to, transpose
from grenade._program.primitives.padding import unpadded
from grenade._program.primitives.reductions import ArgExtreme, Extreme, Prod, summed
from grenade._program.primitives.views import view, with_axes
from grenade._program.trace import Array


def reduced_axes(x: Array, axis: Any) -> list[int]:
    axes = sorted(as_axes(axis, x))
    kept = (each for i, each in enumerate(x.type.axes) if i not in axes)
    keep_batch_first(
        x, "reducing the batch but not the steps", unless=0 not in axes or not any_padded(kept)
    )
    return axes


def finished(y: Array, axes: list[int], keepdims: Any) -> Array:
    return y if as_flag(keepdims, "keepdims") else without_axes(y, axes)


def counted(a: Any, dtype: Any) -> Array:
    """What is to be added or multiplied in that dtype."""
    x = as_array(a if dtype is None else astype(a, dtype))
    return cast(x, INT64) if x.dtype == BOOL else x


def in_dtype(y: Array, dtype: Any) -> Array:
    """A sum or a product as it would be, had it been worked out in that dtype."""
    return y if dtype is None else astype(y, dtype)


def total(x: Array, axes: list[int]) -> Array:
    for axis in axes:
        x = unpadded(x, axis)
    return summed(x, [axis in axes for axis in range(x.ndim)])


def _count(x: Array, axes: list[int]) -> Any:
    """How many real elements each result is of."""
    if not any_padded(x.type.axes[axis] for axis in axes):
        return volume(x.shape[axis] for axis in axes)
    across = shows_batch(x) and 0 in axes
    steps = (real_steps(x, axis) for axis in axes[across:])
    count: Any = functools.reduce(functools.partial(elementwise, "multiply"), steps)
    return total(count, [0]) if across else count


def _share(y: Array, x: Array, axes: list[int], ddof: float = 0) -> Array:
    """y over the number of real elements that x has along those axes, less `ddof`."""
    count = _count(x, axes)
    if isinstance(count, int):
        return elementwise("divide", y, max(count - ddof, 0))
    divisor = elementwise("maximum", elementwise("subtract", count, ddof), 0) if ddof else count
    if isinstance(count, Array):
        is_across = shows_batch(x) and 0 in axes
        divisor = where(count > 0 if is_across else had_steps(x, axes), divisor, 1)
    return elementwise("divide", y, divisor)


def _along_one_run(x: Array, axes: list[int], primitive: Any, *settings: Any) -> Array:
    """A reduction that cannot be done in stages, since ties share a gradient."""
    result = x.type.with_axes(*(1 if i in axes else a for i, a in enumerate(x.type.axes)))
    wide = [axis for axis in axes if x.type.axes[axis] != 1] or axes[:1]
    x, first = bare(x, axes), wide[0]
    if wide[-1] - first >= len(wide):
        first = x.ndim - len(wide)
        x = transpose(x, *(axis for axis in range(x.ndim) if axis not in wide), *wide)
    return view(primitive(first, first + len(wide), *settings)(x), result)


@operation("sum")
def sum(
    a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = False, where: Any = None
) -> Array:
    x = counted(a, dtype)
    axes = reduced_axes(x, axis)
    count = volume(x.shape[each] for each in axes)
    is_few = isinstance(count, int) and count <= EXACT_IN_FLOATS
    if is_few and dtype is None and where is None and as_array(a).dtype == BOOL:
        # Booleans are held as floats, so only their sums need converting.
        return finished(cast(total(as_floats(a), axes), INT64), axes, keepdims)
    if where is not None:
        x = _chosen(x, where)
    return in_dtype(finished(total(x, axes), axes, keepdims), dtype)


def _chosen(x: Array, mask: Any) -> Array:
    if (y := where(mask, x, 0)).shape != x.shape:
        raise ShapeError(f"where= does not fit an array of shape {x.shape}")
    return y


@operation("mean")
def mean(
    a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = False, where: Any = None
) -> Array:
    if dtype is not None and requested_dtype(dtype).kind != "f":
        options = {"keepdims": keepdims, "where": where}
        ones = broadcast_to(cast(1, INT64), as_array(a).type)
        count = computed("maximum", sum(ones, axis, **options), 1)
        return astype(cast(as_array(sum(a, axis, dtype, **options)), FLOAT64) / count, dtype)
    x = as_floats(a)
    if where is not None:
        weights = _chosen(broadcast_to(cast(1, x.dtype), x.type), where)
        return sum(x, axis, keepdims=keepdims, where=where) / sum(weights, axis, keepdims=keepdims)
    axes = reduced_axes(x, axis)
    return finished(_share(total(x, axes), x, axes), axes, keepdims)


@operation("average")
def _average(a: Any, axis: Any = None, weights: Any = None, *, keepdims: Any = False) -> Array:
    if weights is None:
        return mean(a, axis, keepdims=keepdims)
    x, w = as_floats(a), as_floats(weights)
    if w.shape != x.shape:
        if axis is None or w.shape != (x.shape[as_axis(axis, x)],):
            raise ShapeError(f"weights of shape {w.shape} do not fit an array of shape {x.shape}")
        w = with_axes(w, *w.type.axes, *(1,) * (x.ndim - 1 - as_axis(axis, x)))
    # Where no sample has padding, they can share one sum of the weights.
    spread = x.type if any_padded(x.type.all_axes) else x.type._replace(batch=())
    w = w * broadcast_to(cast(1, x.dtype), spread)
    return sum(x * w, axis, keepdims=keepdims) / sum(w, axis, keepdims=keepdims)


@operation("count_nonzero")
def _count_nonzero(a: Any, axis: Any = None, *, keepdims: Any = False) -> Array:
    return sum(astype(a, BOOL), axis, keepdims=keepdims)


@operation("var")
def var(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    ddof: Any = 0,
    keepdims: Any = False,
    correction: Any = None,
) -> Array:
    require_floats(dtype)
    x = as_floats(a)
    axes = reduced_axes(x, axis)
    squares = total(computed("square", x - mean(x, axes, keepdims=True)), axes)
    return finished(_share(squares, x, axes, as_ddof(ddof, correction)), axes, keepdims)


def require_floats(dtype: Any) -> None:
    if dtype is not None and requested_dtype(dtype).kind != "f":
        raise TypeError(f"this is worked out in floats, not in {np.dtype(dtype)}; leave out dtype=")


def as_ddof(ddof: Any, correction: Any) -> float:
    """The array API calls it `correction`."""
    number = as_operand(ddof if correction is None else correction)
    if not isinstance(number, int | float) or not abs(number) <= MOST_ELEMENTS:
        raise TypeError("ddof and correction must be plain numbers, of at most 2**40")
    if correction is not None and not (isinstance(ddof, int | float) and ddof == 0):
        raise ValueError("give ddof or correction, and not both")
    return number


def root(x: Array, power: float = 0.5) -> Array:
    """A root whose derivative at zero is zero, as that of PyTorch's norms is."""
    y = computed("sqrt", x) if power == 0.5 else x**power
    return where(x == 0, 0, y) if power > 0 else y


@operation("std")
def _std(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    ddof: Any = 0,
    keepdims: Any = False,
    correction: Any = None,
) -> Array:
    return root(var(a, axis, dtype, ddof=ddof, keepdims=keepdims, correction=correction))


@operation("prod")
def _prod(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = False) -> Array:
    x = counted(a, dtype)
    if not (axes := reduced_axes(x, axis)):
        return in_dtype(x, dtype)
    y = _along_one_run(filled(x, axes, 1), axes, Prod)
    return in_dtype(finished(y, axes, keepdims), dtype)


def _beaten(x: Array, axes: list[int], function: str) -> Array:
    """x with padding that loses to every real step."""
    if any(x.shape[axis] == 0 for axis in axes):
        raise ShapeError(f"an empty axis of the shape {x.shape} has no {function}imum")
    low, high = {"f": (-math.inf, math.inf), "i": (-(2**63), 2**63 - 1), "b": (False, True)}[
        x.dtype.kind
    ]
    return filled(x, axes, low if function == "max" else high)


def extreme(function: str, x: Array, axes: list[int]) -> Array:
    if not axes:
        return x
    y = _along_one_run(_beaten(x, axes, function), axes, Extreme, function)
    return where(count > 0, y, False) if isinstance(count := _count(x, axes), Array) else y


def _compared_axes(x: Array, axis: Any) -> list[int]:
    """The axes of a maximum or a minimum, which needs an element."""
    axes = reduced_axes(x, axis)
    if not (shows_batch(x) and 0 in axes):
        for each in axes:
            require_step_left(x.type.axes[each], 0, "extremes")
    return axes


def _extremes(function: str) -> None:
    def value(a: Any, axis: Any = None, *, keepdims: Any = False) -> Array:
        axes = _compared_axes(x := as_array(a), axis)
        return finished(extreme(function, x, axes), axes, keepdims)

    def place(a: Any, axis: Any = None, *, keepdims: Any = False) -> Array:
        x = as_array(a)
        axes = _compared_axes(x, None if axis is None else as_axis(axis, x))
        if any_padded(x.type.axes[each] for each in axes[1:]):
            ravel(x)  # which says why there is no such place
        if not axes:
            return cast(0, INT64)
        y = ArgExtreme(axes[0], axes[-1] + 1, function)(bare(_beaten(x, axes, function), axes))
        return finished(y, axes, keepdims)

    operation(function, f"a{function}")(value)
    operation(f"arg{function}")(place)


_extremes("max")
_extremes("min")


@operation("ptp")
def _ptp(a: Any, axis: Any = None, *, keepdims: Any = False) -> Array:
    axes = _compared_axes(x := as_array(a), axis)
    return finished(extreme("max", x, axes) - extreme("min", x, axes), axes, keepdims)


@operation("any")
def _any(a: Any, axis: Any = None, *, keepdims: Any = False) -> Array:
    return sum(as_floats(astype(a, BOOL)), axis, keepdims=keepdims) > 0


@operation("all")
def _all(a: Any, axis: Any = None, *, keepdims: Any = False) -> Array:
    return ~_any(computed("logical_not", a), axis, keepdims=keepdims)


@operation("allclose")
def _allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: Any = False) -> Array:
    return _all(isclose(a, b, rtol, atol, equal_nan))


@operation("array_equal")
def _array_equal(a1: Any, a2: Any, equal_nan: Any = False) -> Array:
    a, b = as_array(a1), as_array(a2)
    if a.shape != b.shape:
        if a.ndim == b.ndim and (free := [n for n in a.shape + b.shape if isinstance(n, Size)]):
            raise FreeSizeError(free[0], f"comparing the shapes {a.shape} and {b.shape}")
        return as_array(False)
    return _all((a == b) | ((a != a) & (b != b)) if as_flag(equal_nan, "equal_nan") else a == b)
