"""The engine's kernels, on bare arrays.

An image is (channels, rows, columns), or (rows, columns) for one channel, and results answer in
kind. A kernel, stride, padding or dilation is an int, or a pair for rows and columns. float32 and
float64 stay as they are; other numbers become whichever of the two holds them. No argument changes.
"""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from jaxtyping import Float
from numpy.typing import NDArray

from grenade._base.arrays import as_floats, as_numbers, float_type_for, plain
from grenade._base.errors import ShapeError
from grenade._base.runtime import native
from grenade._base.types import FLOAT32, FLOAT64, INT64, ArrayLike, Floats, FloatType
from grenade._base.window import ImageWindow, Pair, windows
from grenade._plan.operations import NO_EPILOGUE, call

__all__ = [
    "col2im",
    "crop",
    "im2col",
    "matmul",
    "pad",
    "pool_backward",
    "pool_forward",
    "transpose",
]

_LARGEST_SETTING = 2**24
# The engine records where a maximum was as an offset as wide as the image's numbers.
_CHOICE: dict[FloatType, np.dtype[Any]] = {FLOAT32: np.dtype(np.int32), FLOAT64: INT64}
_WIDEST_REACH = 2**31


def im2col(
    image: ArrayLike, kernel: Pair, *, stride: Pair = 1, padding: Pair = 0, dilation: Pair = 1
) -> Float[Floats, "channels_and_taps positions"]:
    """Each window as a column, as PyTorch's `unfold`: (channels × kernel's area, positions).

    Args:
        image: (channels, rows, columns), or (rows, columns) for one channel.
        kernel: The size of a window. Like the other sizes, it is an int or (rows, columns).
        stride: The distance from one window to the next.
        padding: The margin on each side.
        dilation: The distance between the places that a window reads.

    Examples:
        >>> g.kernels.im2col([[1, 2, 3], [4, 5, 6]], 2).T.tolist()
        [[1.0, 2.0, 4.0, 5.0], [2.0, 3.0, 5.0, 6.0]]
    """
    x = as_floats(image, "image")
    window = _window(x.shape, kernel, stride, padding, dilation)
    columns = np.empty(window.unfolded, x.dtype)
    call("im2col", x.dtype, x, columns, *window.words)
    return columns


def col2im(
    columns: ArrayLike,
    shape: Sequence[int],
    kernel: Pair,
    *,
    stride: Pair = 1,
    padding: Pair = 0,
    dilation: Pair = 1,
) -> Float[Floats, "*channels rows columns"]:
    """The transpose of `im2col`: an image of `shape`, with the sum where windows overlap.

    Args:
        columns: As `im2col` gives them: (channels × kernel's area, positions).
        shape: That of the image.
        kernel: The size of a window. Like the other sizes, it is an int or (rows, columns).
        stride: The distance from one window to the next.
        padding: The margin on each side.
        dilation: The distance between the places that a window reads.

    Examples:
        >>> g.kernels.col2im(np.ones((4, 2)), (2, 3), 2).tolist()
        [[1.0, 2.0, 1.0], [1.0, 2.0, 1.0]]
    """
    unfolded, shape = as_floats(columns, "columns"), tuple(map(operator.index, shape))
    window = _window(shape, kernel, stride, padding, dilation)
    if unfolded.shape != window.unfolded:
        raise ShapeError(
            f"columns has shape {unfolded.shape}, but that image unfolds to {window.unfolded}"
        )
    image = np.empty(shape, unfolded.dtype)
    call("col2im", image.dtype, unfolded, image, *window.words)
    return image


def pad(
    image: ArrayLike, left: int, top: int, right: int, bottom: int
) -> Float[Floats, "*channels rows columns"]:
    """Each channel with that many columns or rows of zeros added on each side.

    Args:
        image: (channels, rows, columns), or (rows, columns) for one channel.
        left: The number of columns at the left.
        top: The number of rows at the top.
        right: The number of columns at the right.
        bottom: The number of rows at the bottom.

    Examples:
        >>> g.kernels.pad([[7]], 1, 0, 0, 1).tolist()
        [[0.0, 7.0], [0.0, 0.0]]
    """
    return _reframe(image, 1, left, top, right, bottom)


def crop(
    image: ArrayLike, left: int, top: int, right: int, bottom: int
) -> Float[Floats, "*channels rows columns"]:
    """Each channel with that many columns or rows cut from each side: the transpose of `pad`.

    Args:
        image: (channels, rows, columns), or (rows, columns) for one channel.
        left: The number of columns at the left.
        top: The number of rows at the top.
        right: The number of columns at the right.
        bottom: The number of rows at the bottom.

    Examples:
        >>> g.kernels.crop([[1, 2], [3, 4]], 1, 0, 0, 1).tolist()
        [[2.0]]
    """
    return _reframe(image, -1, left, top, right, bottom)


def pool_forward(
    image: ArrayLike, kernel: Pair, *, stride: Pair | None = None, padding: Pair = 0
) -> Float[Floats, "*channels rows columns"]:
    """The maximum of each window of each channel, or NaN if it holds one.

    Args:
        image: (channels, rows, columns), or (rows, columns) for one channel.
        kernel: The size of a window. Like the other sizes, it is an int or (rows, columns).
        stride: The distance from one window to the next. None is `kernel`.
        padding: The margin on each side. It is never the maximum.

    Examples:
        >>> g.kernels.pool_forward([[1, 2], [4, 3]], 2).tolist()
        [[4.0]]
    """
    x = as_floats(image, "image")
    window = _pooling_window(x.shape, kernel, stride, padding)
    y = np.empty(window.pooled, x.dtype)
    call("pool_maximum", x.dtype, x, y, None, 1, 1, *window.words)
    return y


def pool_backward(
    image: ArrayLike,
    output_gradient: ArrayLike,
    kernel: Pair,
    *,
    stride: Pair | None = None,
    padding: Pair = 0,
) -> Float[Floats, "*channels rows columns"]:
    """The gradient of the image, given that of `pool_forward`'s result.

    Each window's gradient goes to its maximum, or to the first of several.

    Args:
        image: (channels, rows, columns), or (rows, columns) for one channel.
        output_gradient: In the shape of `pool_forward`'s result.
        kernel: The size of a window. Like the other sizes, it is an int or (rows, columns).
        stride: The distance from one window to the next. None is `kernel`.
        padding: The margin on each side.

    Examples:
        >>> g.kernels.pool_backward([[1, 2], [4, 3]], [[5]], 2).tolist()
        [[0.0, 0.0], [5.0, 0.0]]
    """
    x = as_floats(image, "image")
    dy = as_floats(output_gradient, "output_gradient", x.dtype)
    window = _pooling_window(x.shape, kernel, stride, padding)
    if dy.shape != window.pooled:
        raise ShapeError(
            f"output_gradient has shape {dy.shape}, but the image pools to {window.pooled}"
        )
    y, choice = np.empty(dy.shape, x.dtype), np.empty(dy.shape, _CHOICE[x.dtype])
    dx = np.empty(x.shape, x.dtype)
    call("pool_maximum", x.dtype, x, y, choice, 1, 1, *window.words)
    call("pool_maximum_backward", x.dtype, dy, choice, dx, 1, 1, *window.words)
    return dx


def matmul(
    a: ArrayLike, b: ArrayLike, *, precision: Literal["strict", "fast"] = "strict"
) -> Float[Floats, "rows columns"]:
    """The product of (rows, depth) and (depth, columns). A transposed view is not copied.

    Args:
        a: The matrix on the left.
        b: The matrix on the right.
        precision: "fast" lets float32 operands be rounded to bfloat16, where that is faster.

    Examples:
        >>> g.kernels.matmul([[1, 2]], [[3], [4]]).tolist()
        [[11.0]]
    """
    if precision not in ("strict", "fast"):
        raise ValueError(f'precision must be "strict" or "fast", not {precision!r}')
    a, b = as_numbers(a, "a"), as_numbers(b, "b")
    if a.ndim != 2 or b.ndim != 2 or a.shape[1] != b.shape[0]:
        raise ShapeError(
            f"matmul expects (rows, depth) and (depth, columns), gets {a.shape} and {b.shape}"
        )
    dtype = FLOAT32 if float_type_for(a) is float_type_for(b) is FLOAT32 else FLOAT64
    (rows, depth), columns = a.shape, b.shape[1]
    if not (a.size and b.size):
        return np.zeros((rows, columns), dtype)
    (a, turn_a), (b, turn_b) = _as_stored(a, dtype), _as_stored(b, dtype)
    c = native.empty(rows * columns, dtype).reshape(rows, columns)
    options = turn_a, turn_b, precision == "fast"
    call("matmul", dtype, a, b, None, c, rows, columns, depth, *options, *NO_EPILOGUE)
    return c


def transpose(array: ArrayLike) -> Float[Floats, "*batch columns rows"]:
    """A contiguous copy of (..., rows, columns) with those two axes swapped.

    Args:
        array: A matrix, or a stack of them.

    Examples:
        >>> g.kernels.transpose([[1, 2]]).tolist()
        [[1.0], [2.0]]
    """
    x = as_floats(array, "array")
    if x.ndim < 2:
        raise ShapeError(f"transpose expects at least two axes, gets shape {x.shape}")
    *batch, rows, columns = x.shape
    y = native.empty(x.size, x.dtype).reshape(*batch, columns, rows)
    if x.size:
        call("transpose", x.dtype, x, y, math.prod(batch), rows, columns)
    return y


def _as_stored(matrix: NDArray[Any], dtype: FloatType) -> tuple[Floats, bool]:
    """The matrix or its transpose, whichever is contiguous, and whether it is the transpose."""
    turned = matrix.flags.fnc
    return plain(matrix.T if turned else matrix, dtype), turned


def _as_image(shape: tuple[int, ...]) -> tuple[int, ...]:
    if len(shape) not in (2, 3) or min(shape) < 1:
        raise ShapeError(
            f"an image is (channels, rows, columns) or (rows, columns), none 0, not {shape}"
        )
    return (1, *shape)[-3:]


def _size(name: str, given: Any, least: int) -> int:
    if type(given) is not int and not isinstance(given, np.integer):
        raise TypeError(f"{name} must be a whole number, not {given!r:.60}")
    if not least <= given <= _LARGEST_SETTING:
        raise ValueError(f"{name} must be from {least} to {_LARGEST_SETTING}, not {given}")
    return int(given)


def _pair(name: str, given: Any, least: int) -> tuple[int, int]:
    both = given if isinstance(given, tuple | list) else (given, given)
    if len(both) != 2:
        raise ValueError(f"{name} must be a number or a pair, not {given!r:.60}")
    return _size(name, both[0], least), _size(name, both[1], least)


def _reframe(image: ArrayLike, growth: int, left: int, top: int, right: int, bottom: int) -> Floats:
    x = as_floats(image, "image")
    channels, rows, columns = _as_image(x.shape)
    left, top = _size("left", left, 0), _size("top", top, 0)
    tall, wide = top + _size("bottom", bottom, 0), left + _size("right", right, 0)
    size = rows + growth * tall, columns + growth * wide
    if min(size) < 1:
        raise ShapeError(f"crop expects an image larger than {tall}x{wide}, gets {rows}x{columns}")
    y = np.empty(x.shape[:-2] + size, x.dtype)
    corner = growth * top, growth * left
    call("reframe", x.dtype, x, y, 1, 1, channels, rows, columns, *size, *corner, False)
    return y


class _FittedWindow(NamedTuple):
    """A window that fits its image."""

    words: tuple[object, ...]
    """The channels and then the engine's Window."""
    unfolded: tuple[int, int]
    pooled: tuple[int, ...]
    unfit_to_pool: str


def _window(
    shape: tuple[int, ...], kernel: Pair, stride: Pair, padding: Pair, dilation: Pair
) -> _FittedWindow:
    try:
        return _remembered_window(shape, kernel, stride, padding, dilation)
    except TypeError:  # a list cannot be remembered
        return _new_window(shape, kernel, stride, padding, dilation)


def _new_window(
    shape: tuple[int, ...], kernel: Pair, stride: Pair, padding: Pair, dilation: Pair
) -> _FittedWindow:
    channels, rows, columns = _as_image(shape)
    kernel, padding = _pair("kernel", kernel, 1), _pair("padding", padding, 0)
    stride, dilation = _pair("stride", stride, 1), _pair("dilation", dilation, 1)
    down, across = windows(kernel, stride, dilation, padding)
    if not (down.fits(rows) and across.fits(columns)):
        raise ShapeError(
            f"a {down.span}x{across.span} window does not fit an image of {rows}x{columns}",
            fix="use a smaller kernel, or more padding",
        )
    height, width = down.outputs(rows), across.outputs(columns)
    unfit_to_pool = ""
    if 2 * down.before > down.taps or 2 * across.before > across.taps:
        unfit_to_pool = f"padding {padding} must be at most half of kernel {kernel}"
    if min(down.span, rows) * columns >= _WIDEST_REACH:
        unfit_to_pool = f"one window cannot span {_WIDEST_REACH} pixels"
    return _FittedWindow(
        (channels, *ImageWindow.between((down, across), (rows, columns), (height, width))),
        (channels * down.taps * across.taps, height * width),
        (*shape[:-2], height, width),
        unfit_to_pool,
    )


_remembered_window = functools.lru_cache(maxsize=256, typed=True)(_new_window)


def _pooling_window(
    shape: tuple[int, ...], kernel: Pair, stride: Pair | None, padding: Pair
) -> _FittedWindow:
    window = _window(shape, kernel, kernel if stride is None else stride, padding, 1)
    if window.unfit_to_pool:
        raise ValueError(window.unfit_to_pool)
    return window
