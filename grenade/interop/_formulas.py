"""What PyTorch's graphs and ONNX's both ask for, on traced arrays of (images, channels, *sizes)."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

import grenade as g
from grenade._base.sizes import Size
from grenade._program.operators import apply

_MOST_TAPS = 1024  # where each is an operation of its own


class ForeignWindow(NamedTuple):
    taps: int
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0

    @property
    def span(self) -> int:
        return (self.taps - 1) * self.dilation + 1


def filled(shape: Sequence[Any], value: Any) -> Any:
    return np.broadcast_to(g.constant(value), tuple(shape))


def count_up(count: Any) -> Any:
    """`np.arange`, for a size that may be free or vast."""
    is_small = not isinstance(count, Size) and count <= 4096
    return g.constant(np.arange(count)) if is_small else np.cumsum(filled([count], 1)) - 1


def along(x: Any, axis: int, index: Any) -> Any:
    return x[(*[slice(None)] * (axis % x.ndim), index)]


def cut(x: Any, axis: int, start: Any, stop: Any, step: int = 1) -> Any:
    """A slice whose ends may be free sizes."""
    if isinstance(stop, Size) and stop == x.shape[axis]:
        stop = None
    if isinstance(stop, Size) and not isinstance(x.shape[axis], Size):
        return np.take(
            x, count_up((stop - (start or 0) + step - 1) // step) * step + (start or 0), axis
        )
    start = (
        None
        if isinstance(start, int) and start * (1 if step > 0 else -1) <= -(2**31 - 1)
        else start
    )
    stop = None if isinstance(stop, int) and stop * (1 if step > 0 else -1) >= 2**31 - 1 else stop
    return along(x, axis, slice(start, stop, step))


def wrapped(indices: Any, size: Any) -> Any:
    """With negative ones counted from the end."""
    return (
        np.where(indices < 0, indices + size, indices) if isinstance(indices, g.Array) else indices
    )


def by_channel(vector: Any, x: Any) -> Any:
    return vector.reshape(-1, *[1] * (x.ndim - 2))


def affine(x: Any, scale: Any, shift: Any) -> Any:
    x = x if scale is None else x * scale
    return x if shift is None else x + shift


def standardized(x: Any, first_axis: int, eps: float) -> Any:
    """Over the axes from that one on."""
    rows = x.reshape(*x.shape[:first_axis], size := math.prod(x.shape[first_axis:]))
    if isinstance(size, int) and eps > 0:
        return g.LayerNorm(size, eps=eps, elementwise_affine=False)(rows).reshape(x.shape)
    centred = rows - rows.mean(-1, keepdims=True)
    return (centred / np.sqrt(np.mean(centred**2, -1, keepdims=True) + eps)).reshape(x.shape)


def group_norm(x: Any, groups: int, scale: Any, shift: Any, eps: float) -> Any:
    grouped = x.reshape(x.shape[0], groups, x.shape[1] // groups, *x.shape[2:])
    scale, shift = (None if it is None else by_channel(it, x) for it in (scale, shift))
    return affine(standardized(grouped, 2, eps).reshape(x.shape), scale, shift)


def fixed_batch_norm(x: Any, scale: Any, shift: Any, mean: Any, variance: Any, eps: float) -> Any:
    factor = affine(1 / np.sqrt(variance + eps), scale, None)
    return affine(x, by_channel(factor, x), by_channel(affine(-mean, factor, shift), x))


def padded(
    x: Any, widths: Sequence[tuple[int, int]], mode: str = "constant", value: Any = 0
) -> Any:
    """A width for each of the last axes. A negative one crops."""
    widths = [(0, 0)] * (x.ndim - len(widths)) + [*widths]
    x = x[tuple(slice(max(-a, 0), b if b < 0 else None) for a, b in widths)]
    widths = [(max(a, 0), max(b, 0)) for a, b in widths]
    if not any(map(any, widths)):
        return x
    options = {"constant_values": value} if mode == "constant" else {}
    return np.pad(x, widths, mode, **options)  # type: ignore[call-overload]


def convolve(
    x: Any, weight: Any, bias: Any, windows: Sequence[ForeignWindow], groups: int, size: Any = None
) -> Any:
    """With the `size` of its output, the transpose."""
    if len(windows) not in (1, 2):
        raise ValueError(f"a convolution along {len(windows)} axes is not supported")
    if len(windows) == 1:
        size = size and (1, *size)
        return convolve(
            x[:, :, None], weight[:, :, None], bias, [ForeignWindow(1), *windows], groups, size
        )[:, :, 0]
    return apply("convolve_images", x, weight, bias, [each[1:] for each in windows], groups, size)


def convolve_transposed(
    x: Any, weight: Any, bias: Any, windows: Sequence[ForeignWindow], groups: int, extras: Any
) -> Any:
    each = zip(x.shape[2:], windows, extras or [0] * len(windows), strict=True)
    size = [(int(n) - 1) * w.stride + w.span - w.before - w.after + extra for n, w, extra in each]
    return convolve(x, weight, bias, windows, groups, size)


def _pooled(x: Any, windows: Sequence[ForeignWindow], join: Callable[[Any, Any], Any]) -> Any:
    """The maximum or the sum in each window, none of which pads."""
    if any(min(each[:3]) < 1 for each in windows):
        raise ValueError("a window's size, stride and dilation must be positive")
    if len(windows) == 1 and isinstance(x.shape[-1], int):
        return _pooled(x[..., None, :], [ForeignWindow(1), *windows], join)[..., 0, :]
    taps, strides, dilations, *_ = zip(*windows, strict=True)
    is_fixed = all(isinstance(size, int) for size in x.shape)
    if len(windows) == 2 and is_fixed and (join is np.maximum or max(dilations) == 1):
        planes: Any = x.reshape(-1, *x.shape[-2:])
        if join is np.maximum:
            y = g.Pooling(taps, stride=strides, dilation=dilations)(planes)
        else:
            y = g.AveragePooling(taps, stride=strides)(planes) * math.prod(taps)
        return y.reshape(*x.shape[:-2], *y.shape[1:])
    if math.prod(taps) > _MOST_TAPS:
        raise ValueError(f"such a window may have at most {_MOST_TAPS} elements")
    for axis, each in enumerate(windows, x.ndim - len(windows)):
        starts = range(0, each.span, each.dilation)
        parts = (along(x, axis, slice(n, n - each.span + 1 or None, each.stride)) for n in starts)
        x = functools.reduce(join, parts)
    return x


def pool(
    x: Any, windows: Sequence[ForeignWindow], *, ceil_mode: bool, counts_padding: bool | None
) -> Any:
    """The maximum if `counts_padding` is None, and otherwise the mean."""
    widths, sizes = [(each.before, each.after) for each in windows], x.shape[-len(windows) :]
    extras = [
        (0, _overhang(size, each) if ceil_mode else 0)
        for size, each in zip(sizes, windows, strict=True)
    ]
    if counts_padding is None:
        return _pooled(
            padded(padded(x, widths, value=-np.inf), extras, value=-np.inf), windows, np.maximum
        )
    sums = _pooled(padded(padded(x, widths), extras), windows, np.add)
    if not any(map(any, extras + ([] if counts_padding else widths))):
        return sums / math.prod(each.taps for each in windows)
    counted = padded(filled((1, *sizes), 1.0), widths, value=float(counts_padding))
    return sums / _pooled(padded(counted, extras), windows, np.add)[0]


def _overhang(size: Any, window: ForeignWindow) -> int:
    """How far a last window reaches beyond the padding, if one starts before the padding."""
    extra = -(int(size) + window.before + window.after - window.span) % window.stride
    return extra if window.after + extra < window.span else 0


def interpolated(x: Any, axis: int, sources: Any, *, is_linear: bool) -> Any:
    """At those places along an axis, which are whole unless it is linear."""
    sources = np.clip(sources, 0, x.shape[axis] - 1)
    below = np.floor(sources).astype(int)
    if not is_linear:
        return np.take(x, below, axis)
    share = (sources - below).reshape(-1, *[1] * (x.ndim - 1 - axis))
    above = np.minimum(below + 1, x.shape[axis] - 1)
    return np.take(x, below, axis) * (1 - share) + np.take(x, above, axis) * share


def recur(
    step: Callable[[Any, Any], Any], first: tuple[Any, ...], xs: Any, *, backwards: bool
) -> Any:
    """The last state, and each step's first part of it."""

    def turn(state: Any, x: Any) -> tuple[Any, Any]:
        return (after := step(state, x)), after[0]

    last, ys = g.scan(turn, first, xs[::-1] if backwards else xs)
    return last, ys[::-1] if backwards else ys


def sigmoid(x: Any) -> Any:
    return apply("expit", x)


def pairs(items: Sequence[Any]) -> list[tuple[Any, Any]]:
    return list(itertools.zip_longest(items[::2], items[1::2], fillvalue=0))
