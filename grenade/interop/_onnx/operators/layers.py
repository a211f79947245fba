"""Operators that are whole layers: windows, normalizations and resizing."""

import math
from typing import Any

import numpy as np

import grenade as g
from grenade._base.window import Window
from grenade._program.operators import apply
from grenade.interop._importing import formulas
from grenade.interop._onnx.operators.values import OPERATORS, fixed, operator

_LARGEST_RESIZE = 2**16


def _windows(
    x: Any, taps: Any, strides: Any, dilations: Any, pads: Any, auto_pad: str
) -> list[Window]:
    rank = x.ndim - 2
    ones, pads = [1] * rank, pads or [0] * 2 * rank
    each = zip(taps, strides or ones, dilations or ones, pads[:rank], pads[rank:], strict=True)
    windows = [Window(*settings) for settings in each]
    if auto_pad in ("NOTSET", "VALID"):
        return windows
    if auto_pad not in ("SAME_UPPER", "SAME_LOWER"):
        raise ValueError(f"auto_pad={auto_pad!r:.80} is not supported")
    totals = [
        max(w.span - 1 - (0 if w.stride == 1 else (int(size) - 1) % w.stride), 0)
        for size, w in zip(x.shape[2:], windows, strict=True)
    ]
    return _shared_out(windows, totals, auto_pad)


def _shared_out(windows: list[Window], totals: list[int], auto_pad: str) -> list[Window]:
    befores = (total // 2 if auto_pad == "SAME_UPPER" else total - total // 2 for total in totals)
    return [
        w._replace(before=n, after=total - n)
        for w, n, total in zip(windows, befores, totals, strict=True)
    ]


@operator("Conv")
def _convolve(
    x: Any,
    weight: Any,
    bias: Any = None,
    /,
    kernel_shape: Any = None,
    strides: Any = None,
    dilations: Any = None,
    pads: Any = None,
    auto_pad: str = "NOTSET",
    group: int = 1,
) -> Any:
    windows = _windows(x, weight.shape[2:], strides, dilations, pads, auto_pad)
    return formulas.convolve(x, weight, bias, windows, group)


@operator("ConvTranspose")
def _convolve_transposed(
    x: Any,
    weight: Any,
    bias: Any = None,
    /,
    kernel_shape: Any = None,
    strides: Any = None,
    dilations: Any = None,
    pads: Any = None,
    output_padding: Any = None,
    group: int = 1,
    auto_pad: str = "NOTSET",
) -> Any:
    if auto_pad not in ("NOTSET", "VALID"):
        raise ValueError(f"auto_pad={auto_pad!r:.80} is not supported")
    windows = _windows(x, weight.shape[2:], strides, dilations, pads, auto_pad)
    return formulas.convolve_transposed(x, weight, bias, windows, group, output_padding)


@operator("MaxPool")
def _max_pool(
    x: Any,
    /,
    kernel_shape: Any,
    strides: Any = None,
    dilations: Any = None,
    pads: Any = None,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    storage_order: int = 0,
) -> Any:
    windows = _windows(x, kernel_shape, strides, dilations, pads, auto_pad)
    return formulas.pool(
        x, windows, ceil_mode=ceil_mode > 0 and auto_pad == "NOTSET", counts_padding=None
    )


@operator("AveragePool")
def _average_pool(
    x: Any,
    /,
    kernel_shape: Any,
    strides: Any = None,
    dilations: Any = None,
    pads: Any = None,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
) -> Any:
    if ceil_mode and count_include_pad and max(dilations or [1]) > 1:
        raise ValueError("runtimes differ on ceil_mode with count_include_pad and dilations")
    windows = _windows(x, kernel_shape, strides, dilations, pads, auto_pad)
    return formulas.pool(
        x,
        windows,
        ceil_mode=ceil_mode > 0 and auto_pad == "NOTSET",
        counts_padding=bool(count_include_pad),
    )


OPERATORS |= {
    "GlobalAveragePool": lambda x, /: np.mean(x, tuple(range(2, x.ndim)), keepdims=True),
    "GlobalMaxPool": lambda x, /: np.max(x, tuple(range(2, x.ndim)), keepdims=True),
    "InstanceNormalization": lambda x, scale, shift, /, epsilon=1e-5: formulas.group_norm(
        x, x.shape[1], scale, shift, epsilon
    ),
}


@operator("GroupNormalization")
def _group_norm(
    x: Any, scale: Any, shift: Any, /, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1
) -> Any:
    scale, shift = (
        np.repeat(it, x.shape[1] // it.shape[0]) for it in (scale, shift)
    )  # once by group
    return formulas.group_norm(x, num_groups, scale, shift, epsilon)


@operator("LayerNormalization")
def _layer_norm(
    x: Any,
    scale: Any,
    shift: Any = None,
    /,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    *,
    context: Any,
) -> Any:
    axes = tuple(range(axis % x.ndim, x.ndim))
    y = formulas.layer_norm(x, axis, scale, shift, epsilon)
    if len(context.node.output) == 1:
        return y
    return [y, x.mean(axes, keepdims=True), 1 / np.sqrt(x.var(axes, keepdims=True) + epsilon)]


@operator("RMSNormalization")
def _rms_norm(
    x: Any, scale: Any, /, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Any:
    return (
        x
        / np.sqrt(np.mean(x * x, tuple(range(axis % x.ndim, x.ndim)), keepdims=True) + epsilon)
        * scale
    )


@operator("LpNormalization")
def _lp_norm(x: Any, /, axis: int = -1, p: int = 2) -> Any:
    norms = np.linalg.norm(x, p, axis, keepdims=True)
    return np.where(norms == 0, 0, x / norms)


@operator("LRN")
def _local_response(
    x: Any, /, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Any:
    window = Window(size, before=(size - 1) // 2, after=size // 2)
    means = formulas.pool(np.moveaxis(x * x, 1, -1), [window], ceil_mode=False, counts_padding=True)
    return x / (bias + alpha * np.moveaxis(means, -1, 1)) ** beta


@operator("BatchNormalization")
def _batch_norm(
    x: Any,
    scale: Any,
    shift: Any,
    mean: Any,
    variance: Any,
    /,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
    *,
    context: Any,
) -> Any:
    if training_mode or any(context.node.output[1:]):
        raise ValueError("it is in training mode: export the model for inference")
    keys = [context.keys.get(name) for name in context.node.input[3:]]
    if all(keys) and g.training():
        return apply("batch_norm", x, scale, shift, keys, 1 - momentum, epsilon)
    return apply("fixed_batch_norm", x, scale, shift, mean, variance, epsilon)


@operator("Dropout")
def _dropout(x: Any, /, ratio: Any = 0.5, training_mode: Any = None, seed: int = 0) -> Any:
    (rate,) = fixed(ratio) or [0.5]
    if any(fixed(training_mode)) and rate:
        raise ValueError("it is in training mode: export the model for inference")
    return [formulas.dropped(x, rate) if g.training() else x, formulas.filled(x.shape, True)]


_SOURCES: dict[str, Any] = {
    "half_pixel": lambda i, scale, old, new: (i + 0.5) / scale - 0.5,
    "pytorch_half_pixel": lambda i, scale, old, new: ((i + 0.5) / scale - 0.5) * (new > 1),
    "align_corners": lambda i, scale, old, new: i * (old - 1) / max(new - 1, 1),
    "asymmetric": lambda i, scale, old, new: i / scale,
}
_ROUNDINGS: dict[str, Any] = {
    "floor": np.floor,
    "ceil": np.ceil,
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
}


@operator("Resize")
def _resize(
    x: Any,
    roi: Any = None,
    scales: Any = None,
    sizes: Any = None,
    /,
    mode: str = "nearest",
    coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str = "round_prefer_floor",
    axes: Any = None,
    cubic_coeff_a: float = 0,
    antialias: int = 0,
    exclude_outside: int = 0,
    extrapolation_value: float = 0,
    keep_aspect_ratio_policy: str = "stretch",
    *,
    context: Any,
) -> Any:
    is_known = mode in ("nearest", "linear") and coordinate_transformation_mode in _SOURCES
    if not is_known or antialias or keep_aspect_ratio_policy != "stretch" or context.opset < 11:
        raise ValueError("only plain nearest and linear resizing, from opset 11, is supported")
    y = x
    for axis, given in zip(axes or range(x.ndim), fixed(sizes) or fixed(scales), strict=True):
        if given == (x.shape[axis] if fixed(sizes) else 1):
            continue
        old = int(x.shape[axis])
        # Runtimes find the sources in float32, which decides between two pixels.
        scale = np.float32(given) / np.float32(old if fixed(sizes) else 1)
        new = given if fixed(sizes) else math.floor(scale * np.float32(old))
        if not 0 < new <= _LARGEST_RESIZE:
            raise ValueError(f"a size must be from 1 to {_LARGEST_RESIZE:,}")
        places = np.arange(new, dtype=np.float32)
        sources = _SOURCES[coordinate_transformation_mode](places, scale, old, new)
        sources = sources if mode == "linear" else _ROUNDINGS[nearest_mode](sources)
        y = formulas.interpolated(y, axis % x.ndim, sources, is_linear=mode == "linear")
    return x if y.shape == x.shape else y  # as in ONNX Runtime, whatever the scales
