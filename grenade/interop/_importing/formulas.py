"""What PyTorch's graphs and ONNX's both ask for, on traced arrays of (images, channels, *sizes)."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import grenade as g
from grenade._base.sizes import Size, is_never_negative, quotient
from grenade._base.window import Window
from grenade._program.operators import apply

_MOST_TAPS = 1024  # where each is an operation of its own
_ENDLESS = 2**31 - 1  # how exporters say that a slice has no end


def filled(shape: Sequence[Any], value: Any) -> Any:
    return np.broadcast_to(g.constant(value), tuple(shape))


def count_up(count: Any) -> Any:
    """`np.arange`, for a size that may be free or vast."""
    is_small = not isinstance(count, Size) and count <= 4096
    return g.constant(np.arange(count)) if is_small else g.positions(filled([count], 0))


def along(x: Any, axis: int, index: Any) -> Any:
    return x[(*[slice(None)] * (axis % x.ndim), index)]


def cut(x: Any, axis: int, start: Any, stop: Any, step: int = 1) -> Any:
    """A slice whose ends may be free sizes."""
    if isinstance(stop, Size) and stop == x.shape[axis]:
        stop = None
    if step == 1 and (part := _whole_part(x, axis, start, stop)) is not None:
        return part
    counts_up = step > 0 and not any(
        end not in (None, 0) and is_never_negative(-end) for end in (start, stop)
    )
    if counts_up and isinstance(stop, Size) and not isinstance(x.shape[axis], Size):
        return np.take(
            x, count_up((stop - (start or 0) + step - 1) // step) * step + (start or 0), axis
        )
    sign = 1 if step > 0 else -1
    start = None if isinstance(start, int) and start * sign <= -_ENDLESS else start
    stop = None if isinstance(stop, int) and stop * sign >= _ENDLESS else stop
    return along(x, axis, slice(start, stop, step))


def _whole_part(x: Any, axis: int, start: Any, stop: Any) -> Any:
    """The slice, if it is one of the equal parts of a free axis, as of two batches end to end."""
    size, axis = x.shape[axis], axis % x.ndim
    if not isinstance(size, Size) or not (isinstance(start, Size) or isinstance(stop, Size)):
        return None
    is_endless = stop is None or (isinstance(stop, int) and stop >= _ENDLESS)
    length = (size if is_endless else stop) - (start or 0)
    count, number = quotient(size, length), quotient(start or 0, length)
    if not isinstance(count, int) or not isinstance(number, int):
        return None
    return along(x.reshape(*x.shape[:axis], count, length, *x.shape[axis + 1 :]), axis, number)


def wrapped(indices: Any, x: Any, axis: int) -> Any:
    """Indices along an axis of x, with negative ones counted from the end."""
    return apply("from_either_end", indices, x, axis) if isinstance(indices, g.Array) else indices


def counting(shape: Sequence[Any], axis: int) -> Any:
    """0, 1, 2, ... along an axis, to be broadcast to that shape."""
    return count_up(shape[axis]).reshape(-1, *[1] * (len(shape) - 1 - axis % len(shape)))


def gathered(x: Any, indices: Any, axis: int) -> Any:
    """`take_along_axis`, for indices that may be smaller than x along the other axes."""
    for other, size in enumerate(indices.shape):
        x = x if other == axis % x.ndim else cut(x, other, 0, size)
    return np.take_along_axis(x, indices, axis)


def scattered(x: Any, places: Sequence[Any], updates: Any, *, adds: bool, order: int | None) -> Any:
    """x with updates at the places along its first axes, each of which has an array of indices.

    Of two updates that set one place, that wins which is later along the axis `order`. Without
    one they must be equal, as other libraries leave the result open.
    """
    rows = math.prod(x.shape[: len(places)])
    flat: Any = 0
    for size, index in zip(x.shape, places, strict=False):
        flat = flat * size + index
    ids = np.ravel(flat)
    updates = np.broadcast_to(updates, (*flat.shape, *x.shape[len(places) :])).reshape(ids.size, -1)
    if adds:
        return x + g.segment_sum(updates, ids, rows).reshape(x.shape)
    wins = filled(ids.shape, True)
    if order is not None and isinstance(count := flat.shape[order], int):
        turns = np.ravel(np.broadcast_to(counting(flat.shape, order), flat.shape))
        for bit in reversed(range((count - 1).bit_length())):
            is_later = wins & (turns // 2**bit % 2 == 1)
            wins = is_later | (wins & (g.segment_sum(is_later * 1.0, ids, rows)[ids] == 0))
    winners = g.segment_sum(wins.astype(x.dtype if x.dtype != bool else int), ids, rows)[:, None]
    sums, count = (
        g.segment_sum(np.where(wins[:, None], updates, 0), ids, rows),
        np.maximum(winners, 1),
    )
    values = sums / count if x.dtype.kind == "f" else (sums // count).astype(x.dtype)
    return np.where(winners > 0, values, x.reshape(rows, -1)).reshape(x.shape)


def scattered_along(x: Any, indices: Any, updates: Any, axis: int, *, adds: bool) -> Any:
    """The converse of `gathered`."""
    places = [counting(indices.shape, other) for other in range(x.ndim)]
    places[axis] = wrapped(indices, x, axis)
    return scattered(x, places, updates, adds=adds, order=axis)


def descending_order(x: Any, axis: int) -> Any:
    """As `argsort`: ties keep their order, and NaN counts as the largest."""
    return x.shape[axis] - 1 - np.flip(np.argsort(np.flip(x, axis), axis), axis)


def truncated_quotient(a: Any, b: Any) -> Any:
    return np.sign(a) * np.sign(b) * (abs(a) // abs(b))


def truncated_remainder(a: Any, b: Any) -> Any:
    """C's fmod."""
    return np.where(abs(a) < abs(b), a, np.sign(a) * (abs(a) % abs(b)))


def integer_power(a: Any, b: Any) -> Any:
    """Rounded towards zero, where the exponent is negative."""
    return np.where((b < 0) & (abs(a) != 1), 0, a ** np.where(b < 0, b % 2, b))


def converted(x: Any, dtype: np.dtype[Any]) -> Any:
    """Traced arrays have one dtype of each kind, so a narrower one is only a rounding."""
    if dtype == np.float32:
        return apply("round_to_float32", x)
    if dtype == np.int32 and x.dtype.kind == "i":
        return (x + 2**31) % 2**32 - 2**31
    return x.astype(kind_of(dtype))


def kind_of(dtype: np.dtype[Any]) -> type:
    return {"f": float, "i": int, "b": bool}[dtype.kind]


def by_channel(vector: Any, x: Any) -> Any:
    return vector.reshape(-1, *[1] * (x.ndim - 2))


def affine(x: Any, scale: Any, shift: Any) -> Any:
    x = x if scale is None else x * scale
    return x if shift is None else x + shift


def layer_norm(x: Any, first_axis: int, scale: Any, shift: Any, eps: float) -> Any:
    """Over the axes from that one on."""
    axes = x.shape[first_axis:]
    if not all(isinstance(size, int) for size in axes):
        across = tuple(range(-len(axes), 0))
        centred = x - x.mean(across, keepdims=True)
        deviation = np.sqrt(np.mean(centred**2, across, keepdims=True) + eps)
        return affine(centred / deviation, scale, shift)
    rows = x.reshape(*x.shape[:first_axis], math.prod(axes))
    if scale is None or any(it is not None and it.shape != axes for it in (scale, shift)):
        return affine(apply("layer_norm", rows, None, None, eps).reshape(x.shape), scale, shift)
    vectors = (None if it is None else it.reshape(-1) for it in (scale, shift))
    return apply("layer_norm", rows, *vectors, eps).reshape(x.shape)


def group_norm(x: Any, groups: int, scale: Any, shift: Any, eps: float) -> Any:
    grouped = x.reshape(x.shape[0], groups, x.shape[1] // groups, *x.shape[2:])
    scale, shift = (None if it is None else by_channel(it, x) for it in (scale, shift))
    return affine(layer_norm(grouped, 2, None, None, eps).reshape(x.shape), scale, shift)


def padded(
    x: Any, widths: Sequence[tuple[int, int]], mode: str = "constant", value: Any = 0
) -> Any:
    """A width for each of the last axes. A negative one crops."""
    widths = [(0, 0)] * (x.ndim - len(widths)) + [*widths]
    if any(min(width) < 0 for width in widths):
        x = x[tuple(slice(max(-a, 0), b if b < 0 else None) for a, b in widths)]
    widths = [(max(a, 0), max(b, 0)) for a, b in widths]
    if not any(map(any, widths)):
        return x
    options = {"constant_values": value} if mode == "constant" else {}
    return np.pad(x, widths, mode, **options)  # type: ignore[call-overload]


def convolve(
    x: Any, weight: Any, bias: Any, windows: Sequence[Window], groups: int, size: Any = None
) -> Any:
    """With the `size` of its output, the transpose."""
    if len(windows) == 3 and size is None:
        return _convolve_volumes(x, weight, bias, windows, groups)
    if len(windows) not in (1, 2):
        kind = "convolution" if size is None else "transposed convolution"
        raise ValueError(f"a {kind} along {len(windows)} axes is not supported")
    if len(windows) == 1:
        size = size and (1, *size)
        return convolve(
            x[:, :, None], weight[:, :, None], bias, [Window(1), *windows], groups, size
        )[:, :, 0]
    return apply("convolve_images", x, weight, bias, [each[1:] for each in windows], groups, size)


def _convolve_volumes(
    x: Any, weight: Any, bias: Any, windows: Sequence[Window], groups: int
) -> Any:
    """Each plane of the output is an image's convolution, with the planes under it as channels."""
    deep, (samples, channels, depth, *plane) = windows[0], x.shape
    x, count = padded(x, [(deep.before, deep.after), (0, 0), (0, 0)]), deep.outputs(depth)
    taps = [x[:, :, i * deep.dilation :: deep.stride][:, :, :count] for i in range(deep.taps)]
    images = np.moveaxis(np.stack(taps, 2), 3, 1).reshape(
        samples * count, channels * deep.taps, *plane
    )
    y = convolve(
        images, weight.reshape(weight.shape[0], -1, *weight.shape[3:]), bias, windows[1:], groups
    )
    return np.moveaxis(y.reshape(samples, count, *y.shape[1:]), 1, 2)


def convolve_transposed(
    x: Any, weight: Any, bias: Any, windows: Sequence[Window], groups: int, extras: Any
) -> Any:
    each = zip(x.shape[2:], windows, extras or [0] * len(windows), strict=True)
    size = [(int(n) - 1) * w.stride + w.span - w.before - w.after + extra for n, w, extra in each]
    return convolve(x, weight, bias, windows, groups, size)


def pool(x: Any, windows: Sequence[Window], *, ceil_mode: bool, counts_padding: bool | None) -> Any:
    """The maximum if `counts_padding` is None, and otherwise the mean."""
    if any(min(each[:3]) < 1 for each in windows):
        raise ValueError("a window's size, stride and dilation must be positive")
    sizes = x.shape[-len(windows) :]
    is_plain = all(w.before == w.after and 0 <= 2 * w.before <= w.taps for w in windows)
    if counts_padding is not None:
        is_plain &= not ceil_mode and all(w.dilation == 1 for w in windows)
    is_fixed = all(isinstance(size, int) for size in x.shape[1:])
    if is_plain and x.ndim == 2 + len(windows) and (x.ndim == 3 or (x.ndim == 4 and is_fixed)):
        return _by_layer(x, windows, ceil_mode=ceil_mode, counts_padding=counts_padding)
    widths = [(each.before, each.after) for each in windows]
    extras = [
        (0, _overhang(*pair) if ceil_mode else 0) for pair in zip(sizes, windows, strict=True)
    ]
    if counts_padding is None:
        x = padded(padded(x, widths, value=-np.inf), extras, value=-np.inf)
        return _joined_taps(x, windows, _earlier_maximum)
    counted = padded(filled(sizes, 1.0), widths, value=float(counts_padding))
    sums = _joined_taps(padded(padded(x, widths), extras), windows, np.add)
    return sums / _joined_taps(padded(counted, extras), windows, np.add)


def _by_layer(
    x: Any, windows: Sequence[Window], *, ceil_mode: bool, counts_padding: bool | None
) -> Any:
    taps, stride, dilation, padding, _ = (
        each if x.ndim == 4 else each[0] for each in zip(*windows, strict=True)
    )
    settings: dict[str, Any] = {"stride": stride, "padding": padding}
    if counts_padding is None:
        kind: Any = g.Pooling if x.ndim == 4 else g.Pooling1D
        layer = kind(taps, dilation=dilation, ceil_mode=ceil_mode, **settings)
    else:
        kind = g.AveragePooling if x.ndim == 4 else g.AveragePooling1D
        layer = kind(taps, count_include_pad=counts_padding, **settings)
    x = x if x.ndim == 4 else x.swapaxes(1, 2)
    y = layer(x[0])[None] if x.shape[0] == 1 else g.EachStep(layer)(x)
    return y if y.ndim == 4 else y.swapaxes(1, 2)


def _earlier_maximum(a: Any, b: Any) -> Any:
    """In a tie, all the gradient goes to a."""
    return np.where((b > a) | np.isnan(b), b, a)


def _joined_taps(x: Any, windows: Sequence[Window], join: Callable[[Any, Any], Any]) -> Any:
    """The maximum or the sum in each window, none of which pads."""
    if sum(each.taps for each in windows) > _MOST_TAPS:
        raise ValueError(f"the sides of such a window may add up to at most {_MOST_TAPS}")
    for axis, each in reversed([*enumerate(windows, x.ndim - len(windows))]):
        starts = range(0, each.span, each.dilation)
        parts = (along(x, axis, slice(n, n - each.span + 1 or None, each.stride)) for n in starts)
        x = functools.reduce(join, parts)
    return x


def _overhang(size: Any, window: Window) -> int:
    """How far a last window reaches beyond the padding, if one starts before the padding."""
    extra = -(int(size) + window.before + window.after - window.span) % window.stride
    return extra if window.after + extra < window.span else 0


def interpolated(x: Any, axis: int, sources: Any, *, is_linear: bool) -> Any:
    """At those places along an axis, which are whole unless it is linear."""
    sources = np.clip(sources, 0, x.shape[axis] - 1)
    below = np.floor(sources).astype(int)
    if not is_linear:
        return np.take(x, below, axis)
    share = (sources.astype(float) - below).reshape(-1, *[1] * (x.ndim - 1 - axis))
    above = np.minimum(below + 1, x.shape[axis] - 1)
    return np.take(x, below, axis) * (1 - share) + np.take(x, above, axis) * share


def dropped(x: Any, rate: float) -> Any:
    """In either mode. Each sample has a mask of its own, even where x does not depend on it."""
    is_weight = not x.type.batch and 1 not in x.shape[:2]
    if not rate or (g.training() and (x.type.batch or is_weight)):
        return g.Dropout(rate)(x)
    return np.where(g.random_uniform(x.shape) < rate, 0, x / (1 - rate if rate < 1 else 1))


def sigmoid(x: Any) -> Any:
    return apply("expit", x)
