"""Operators over images and signals: convolutions, pooling and padding."""

import math
from collections.abc import Callable
from typing import Any, Literal

from numpy.lib.array_utils import normalize_axis_tuple

import grenade as g
from grenade._base.shapes import Shape, has_time
from grenade._base.window import Window
from grenade.interop._onnx.load.sizes import Free, fixed, size_of
from grenade.interop._onnx.load.step import NodeReader, Operator
from grenade.interop._onnx.load.tensor import Tensor


def _windows(
    step: NodeReader, x: Tensor, kernel: list[int], *, automatic: bool = True
) -> list[Window]:
    rank = len(x.shape) - 2
    if rank not in (1, 2):
        raise ValueError(f"it needs a batch, channels and one or two more axes, and gets {x}")
    strides, dilations = (step.integers(name) or [1] * rank for name in ("strides", "dilations"))
    pads = step.integers("pads") or [0] * 2 * rank
    if not len(kernel) == len(strides) == len(dilations) == len(pads) / 2 == rank:
        raise ValueError(f"its kernel, strides, dilations and pads must be for {rank} axes")
    if min(kernel + strides + dilations) < 1 or min(pads) < 0:
        raise ValueError("its kernel, strides and dilations must be over 0, and no pad under 0")
    windows = list(map(Window, kernel, strides, dilations, pads[:rank], pads[rank:]))
    same = ("SAME_UPPER", "SAME_LOWER") if automatic else ()
    mode = step.choice("auto_pad", "NOTSET", "NOTSET", "VALID", *same)
    if mode != "NOTSET" and any(pads):
        raise ValueError("it has both pads and auto_pad")
    for index, window in enumerate(windows if mode in same else []):
        unused = (fixed(x.shape[2 + index]) - 1) % window.stride if window.stride > 1 else 0
        total = max(window.span - 1 - unused, 0)
        before = (total + (mode == "SAME_LOWER")) // 2
        windows[index] = window._replace(before=before, after=total - before)
    return windows


def _compact(first: int, second: int) -> int | tuple[int, int]:
    return first if first == second else (first, second)


def _keywords(windows: list[Window]) -> dict[str, Any]:
    """The keywords of a layer over images. A signal is an image of one row."""
    kernel, stride, dilation, padding, _ = map(_compact, *[Window(), *windows][-2:])
    return {"kernel": kernel, "stride": stride, "dilation": dilation, "padding": padding}


def _is_even(windows: list[Window]) -> bool:
    return all(window.before == window.after for window in windows)


def _are_channels_last(x: Tensor) -> bool:
    if len(x.shape) != 3 or not x.is_ordered((0, 2, 1)):
        return False
    return x.order == (0, 2, 1) or isinstance(x.shape[2], Free) or not x.is_ordered((0, 1, 2))


def _image(x: Tensor) -> Shape:
    channels, *plane = map(fixed, x.shape[1:])
    return channels, *(1, *plane)[-2:]


def _over_image(x: Tensor, *layers: g.Layer) -> Tensor:
    for layer in layers:
        x = x.ordered(*range(len(x.shape)))
        channels, *plane = map(size_of, layer.output_shape(_image(x)))
        sizes = channels, *plane[4 - len(x.shape) :]
        x = x.becomes(x.fed(layer, _image(x)), dict(enumerate(sizes, start=1)))
    return x


def _sides(windows: list[Window]) -> tuple[int, int, int, int]:
    down, across = [Window(), *windows][-2:]
    return across.before, down.before, across.after, down.after


def _convolution(step: NodeReader) -> Tensor:
    x, is_transposed = step.reals(), step.node.op_type == "ConvTranspose"
    weight, bias = step.weights(1, len(x.shape)), step.optional_weights(2, 1)
    kernel, groups = list(weight.shape[2:]), step.setting("group", 1)
    if step.integers("kernel_shape") not in ([], kernel):
        raise ValueError(f"its kernel_shape is not that of its weights, {kernel}")
    windows = _windows(step, x, kernel, automatic=not is_transposed)
    sizes = weight.shape[1] * groups, weight.shape[0]
    common: dict[str, Any] = {"groups": groups, "bias": bias is not None}
    if _are_channels_last(x) and not is_transposed:
        x, shape = x.ordered(0, 2, 1), x.as_shape([x.shape[2], x.shape[1]])
        description = _convolution_1d(sizes, windows[0], common)
        layer = step.weighted(description, shape, weight=weight, bias=bias)
        steps, filters = map(size_of, layer.output_shape(shape))
        return x.becomes(x.fed(layer, shape), {1: filters, 2: steps})
    keywords, weight = (
        _keywords(windows) | common,
        weight if len(kernel) == 2 else weight[:, :, None],
    )
    is_same = all(window == window.padded("same") and window.stride == 1 for window in windows)
    has_border = not _is_even(windows) and not is_same
    if not _is_even(windows):
        keywords["padding"] = 0 if has_border else "same"
    if is_transposed:
        extra = _compact(*[0, *(step.integers("output_padding") or [0])][-2:])
        layer = g.Deconvolution(*sizes[::-1], output_padding=extra, **keywords)
        layer = step.weighted(layer, _image(x), weight=weight, bias=bias)
        return _over_image(x, layer, *([g.Crop(*_sides(windows))] if has_border else []))
    x = _over_image(x, *([g.Pad(*_sides(windows))] if has_border else []))
    layer = step.weighted(g.Convolution(*sizes, **keywords), _image(x), weight=weight, bias=bias)
    return _over_image(x, layer)


def _convolution_1d(sizes: tuple[int, int], window: Window, common: dict[str, Any]) -> g.Layer:
    options: list[int | Literal["causal", "same"]] = [window.before, "causal", "same"]
    for padding in options:
        if window.padded(padding) == window:
            keywords: dict[str, Any] = {"stride": window.stride, "dilation": window.dilation}
            keywords |= common
            return g.Convolution1D(sizes[0], sizes[1], window.taps, padding=padding, **keywords)
    raise ValueError("over steps, its pads must be equal, causal, or keep the length")


def _pooling(step: NodeReader) -> Tensor:
    x = step.reals()
    windows = _windows(step, x, step.integers("kernel_shape"))
    if not _is_even(windows):
        raise ValueError("its pads must be the same before and after each axis")
    if _are_channels_last(x) and (isinstance(x.shape[2], Free) or not x.is_ordered((0, 1, 2))):
        x, shape = x.ordered(0, 2, 1), x.as_shape([x.shape[2], x.shape[1]])
        layer = _pooling_layer(step, _keywords(windows * 2), g.Pooling1D, g.AveragePooling1D)
        return x.becomes(x.fed(layer, shape), {2: size_of(layer.output_shape(shape)[0])})
    return _over_image(x, _pooling_layer(step, _keywords(windows), g.Pooling, g.AveragePooling))


def _pooling_layer(
    step: NodeReader,
    keywords: dict[str, Any],
    maximum: Callable[..., g.Layer],
    average: Callable[..., g.Layer],
) -> g.Layer:
    if step.node.op_type == "MaxPool":
        step.setting("storage_order", 0)  # It is for the indices, which are refused.
        return maximum(ceil_mode=step.flag("ceil_mode"), **keywords)
    step.choice("ceil_mode", 0)
    if keywords.pop("dilation") != 1:
        raise ValueError("dilations are not supported")
    return average(count_include_pad=step.flag("count_include_pad"), **keywords)


def _reduction(step: NodeReader) -> Tensor:
    x, name = step.reals(), step.node.op_type
    axes, keeps = tuple(range(2, len(x.shape))), True
    if name.startswith("Reduce"):
        step.choice("noop_with_empty_axes", 0)
        axes = normalize_axis_tuple(step.integers("axes", 1) or range(len(x.shape)), len(x.shape))
        keeps = step.flag("keepdims", default=True)
    is_over_time = len(axes) == 1 and _is_time(x, axes[0])
    x = _over_time(x, axes[0], name) if is_over_time else _over_fixed_axes(x, axes, name)
    return x if keeps else x.reshaped([s for axis, s in enumerate(x.shape) if axis not in axes])


def _is_time(x: Tensor, axis: int) -> bool:
    return has_time(x.vertex.shape) and x.shape[axis] == size_of(x.vertex.shape[0])


def _over_time(x: Tensor, axis: int, name: str) -> Tensor:
    layer = g.GlobalMaxPooling1D() if "Max" in name else g.GlobalAveragePooling1D()
    shape = x.as_shape([x.shape[axis], math.prod(x.inside(axis))])
    return x.becomes(x.fed(layer, shape), {axis: 1})


def _over_fixed_axes(x: Tensor, axes: tuple[int, ...], name: str) -> Tensor:
    if not axes or any(isinstance(x.shape[axis], Free) for axis in axes):
        raise ValueError(f"it needs fixed axes of {x} to reduce, or the steps alone")
    inward = [axis for axis in x.order if axis in axes]
    place = x.order.index(next((axis for axis in inward if x.shape[axis] != 1), inward[0]))
    outer = [axis for axis in x.order[:place] if axis not in axes]
    inner = [axis for axis in x.order[place:] if axis not in axes]
    x = x.ordered(*outer, *inward, *inner)
    sizes, width = [fixed(x.shape[axis]) for axis in inward], math.prod(x.inside(inward[-1]))
    is_plane = width == 1 and len(sizes) == 2
    plane = tuple(sizes) if is_plane else (math.prod(sizes), width)
    layer: g.Layer = g.Pooling((plane[0], plane[1] if is_plane else 1))
    if "Max" not in name:
        layer = g.GlobalAveragePooling() if width == 1 else g.AveragePooling((plane[0], 1))
    rest = x.steps_around(plane)
    channels = rest[-1] if rest and isinstance(rest[-1], int) else 1
    return x.becomes(x.fed(layer, (channels, *plane)), dict.fromkeys(axes, 1))


def _pad(step: NodeReader) -> Tensor:
    x, pads = step.reals(), step.integers("pads", 1)
    step.choice("mode", "constant")
    if step.weights(2).item() if step.has(2) else step.setting("value", 0.0):
        raise ValueError("only padding with zeros is supported")
    rank = len(x.shape)
    axes = normalize_axis_tuple(step.integers("axes", 3) or range(rank), rank)
    if len(pads) != 2 * len(axes):
        raise ValueError(f"it needs two pads for each of {len(axes)} axes")
    margins = {axis: pads[index :: len(axes)] for index, axis in enumerate(axes)}
    if rank not in (3, 4) or any(margins.get(0, [])) or any(margins.get(1, [])):
        raise ValueError("only the rows and columns of an image can be padded")
    sides = _sides([Window(1, 1, 1, *margins.get(axis, ())) for axis in range(2, rank)])
    grown, cut = [max(side, 0) for side in sides], [max(-side, 0) for side in sides]
    return _over_image(
        x, *([g.Pad(*grown)] if any(grown) else []), *([g.Crop(*cut)] if any(cut) else [])
    )


OPERATORS: dict[str, Operator] = {
    **dict.fromkeys(("Conv", "ConvTranspose"), _convolution),
    **dict.fromkeys(("MaxPool", "AveragePool"), _pooling),
    **dict.fromkeys(("GlobalAveragePool", "GlobalMaxPool", "ReduceMean", "ReduceMax"), _reduction),
    "Pad": _pad,
}
