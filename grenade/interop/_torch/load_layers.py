"""The layer that each PyTorch module is, weights aside."""

import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np
from torch import nn

import grenade as g
from grenade._base.shapes import Shape, feature_axis, fixed_size, has_time, is_image, show
from grenade.interop._layers import in_series, reshaping
from grenade.interop._torch import modules
from grenade.interop._torch.exactness import OWN_CODE, UnsupportedError
from grenade.interop._torch.export import PLAIN
from grenade.layers._rules import as_image


class Translation(NamedTuple):
    layer: g.Layer
    reads: Shape | None = None
    """The shape in which the layer needs the module's input, if that is another."""
    returns: Callable[[Shape], Shape] = lambda shape: shape
    """The shape of the module's output, from that of the layer's."""


_SIMPLE: dict[type[nn.Module], Callable[[Any], g.Layer]] = {
    nn.Linear: lambda m: g.FullyConnected(m.in_features, m.out_features, bias=m.bias is not None),
    nn.LeakyReLU: lambda m: g.LeakyRelu(negative_slope=m.negative_slope),
    nn.ELU: lambda m: g.Elu(alpha=m.alpha),
    nn.GELU: lambda m: g.Gelu(approximate=m.approximate),
    nn.Softplus: lambda m: g.Softplus(beta=m.beta, threshold=m.threshold),
    nn.Dropout: lambda m: g.Dropout(m.p),
}
_PLAIN = {module: layer for layer, module in PLAIN.items()}
_CELLS = nn.LSTMCell, nn.GRUCell, nn.RNNCell, modules.LinearRecurrent, modules.PeepholeLSTM
_ON_ROWS = (
    *(nn.Conv1d, nn.ConvTranspose1d, nn.MaxPool1d, nn.AvgPool1d),
    *(nn.AdaptiveAvgPool1d, nn.AdaptiveMaxPool1d, nn.ZeroPad1d, nn.ConstantPad1d),
)
_ON_IMAGES = (
    *(nn.Conv2d, nn.ConvTranspose2d, nn.MaxPool2d, nn.AvgPool2d),
    *(nn.AdaptiveAvgPool2d, nn.AdaptiveMaxPool2d, nn.ZeroPad2d, nn.ConstantPad2d),
)


def translate(module: Any, shape: Shape) -> Translation:
    """Only exact types count: a subclass may compute anything."""
    kind = type(module)
    if kind in _PLAIN or kind in _SIMPLE:
        return Translation(_PLAIN[kind]() if kind in _PLAIN else _SIMPLE[kind](module))
    if kind in _CELLS:
        return Translation(cell(module, module.input_size))
    if kind in _ON_IMAGES:
        # A layer gives (rows, columns) a channel. PyTorch's pools and pads do not.
        added = len(shape) == 2 and not isinstance(module, nn.Conv2d | nn.ConvTranspose2d)
        return Translation(_on_image(module, shape), None, lambda found: found[added:])
    if kind in _ON_ROWS:
        image = _as_row(shape)
        return Translation(_on_image(module, image), image, lambda found: (found[0], found[2]))
    if kind in (nn.BatchNorm1d, nn.BatchNorm2d, modules.LastAxisBatchNorm):
        return _batch_norm(module, shape)
    if kind is nn.LayerNorm:
        return _layer_norm(module, shape)
    if kind in (nn.Flatten, nn.Unflatten):
        return Translation(_reshape(module, shape))
    if kind in (nn.Embedding, modules.Embedding):
        return Translation(_embedding(module))
    if kind is modules.Convolution1D:
        return Translation(_convolution_1d(module))
    if kind in (modules.Pooling1D, modules.AveragePooling1D):
        return Translation(_pooling_1d(module))
    if kind is nn.Softmax:
        _require(module, dim=[-1, len(shape), *([None] if len(shape) == 1 else [])])
        return Translation(g.Softmax())
    if kind is modules.Slice:
        _require(module, dim=[1 + feature_axis(shape)])
        return Translation(g.Slice(module.start, module.stop))
    if kind.__module__.startswith("torch.nn."):
        raise UnsupportedError("there is no such layer in grenade")
    raise UnsupportedError(OWN_CODE.format("forward"))


def _require(module: nn.Module, **allowed: list[object]) -> None:
    for name, options in allowed.items():
        if (found := getattr(module, name, options[0])) not in options:
            raise UnsupportedError(f"{name} must be {options[0]!r}, not {found!r}")


def cell(module: Any, inputs: int) -> g.Layer:
    sizes, bias = (inputs, module.hidden_size), module.bias
    match module:
        case nn.LSTM() | nn.LSTMCell():
            return g.LSTM(*sizes, bias=bias)
        case nn.GRU() | nn.GRUCell():
            return g.GRU(*sizes, bias=bias)
        case modules.PeepholeLSTM():
            return g.PeepholeLSTM(*sizes, bias=bias)
        case modules.LinearRecurrent():
            return g.BasicRecurrent(*sizes, bias=bias, activation=None)
    return g.BasicRecurrent(*sizes, bias=bias, activation=module.nonlinearity)


def _as_row(shape: Shape) -> tuple[int, int, int]:
    """(channels, length) as an image of one row."""
    if len(shape) != 2 or has_time(shape):
        raise UnsupportedError(f"it needs (channels, length), both fixed, and gets {show(shape)}")
    return int(shape[0]), 1, int(shape[1])


def _on_image(module: Any, image: Shape) -> g.Layer:
    axes = 1 if isinstance(module, _ON_ROWS) else 2

    def both(name: str, down: int) -> Any:
        """A setting for rows and columns. `down` is for the one row under a 1d module."""
        given = getattr(module, name)
        if isinstance(given, str):
            return given
        sizes = tuple(given) if isinstance(given, tuple | list) else (given,)
        if not sizes and name == "stride":
            return both("kernel_size", down)
        if not 1 <= len(sizes) <= axes:
            raise UnsupportedError(f"{name}={given} is not for {axes}d")
        rows = down if axes == 1 else sizes[0]
        return rows if rows == sizes[-1] else (rows, sizes[-1])

    if isinstance(module, nn.ConstantPad1d | nn.ConstantPad2d):
        _require(module, value=[0])
        if len(module.padding) % 2 or any(module.padding[2 * axes :]):
            raise UnsupportedError(f"padding={module.padding} is not for {axes}d")
        left, right, top, bottom = (*module.padding, 0, 0, 0, 0)[:4]
        sides = {g.Pad: (left, top, right, bottom), g.Crop: (-left, -top, -right, -bottom)}
        grown = {kind: [max(size, 0) for size in sizes] for kind, sizes in sides.items()}
        layers = [kind(*sizes) for kind, sizes in grown.items() if any(sizes)]
        return in_series(layers or [g.Pad(0, 0, 0, 0)])
    _require(module, padding_mode=["zeros"], return_indices=[False], divisor_override=[None])
    if hasattr(module, "output_size"):
        return _adaptive(module, both("output_size", 1), image)
    kernel = both("kernel_size", 1)
    window = {"stride": both("stride", 1), "padding": both("padding", 0)}
    if isinstance(module, nn.AvgPool1d | nn.AvgPool2d):
        _require(module, ceil_mode=[False])
        return g.AveragePooling(kernel, count_include_pad=module.count_include_pad, **window)
    window["dilation"] = both("dilation", 1)
    if isinstance(module, nn.MaxPool1d | nn.MaxPool2d):
        return g.Pooling(kernel, ceil_mode=module.ceil_mode, **window)
    sizes = module.in_channels, module.out_channels, kernel
    window |= {"groups": module.groups, "bias": module.bias is not None}
    if module.transposed:
        return g.Deconvolution(*sizes, output_padding=both("output_padding", 0), **window)
    return g.Convolution(*sizes, **window)


def _adaptive(module: nn.Module, output: Any, image: Shape) -> g.Layer:
    averages = isinstance(module, nn.AdaptiveAvgPool1d | nn.AdaptiveAvgPool2d)
    if averages and output == 1:
        return g.GlobalAveragePooling()
    _, rows, columns = as_image(g.AveragePooling(1), image)
    down, across = output if isinstance(output, tuple) else (output, output)
    if 0 in (down, across) or rows % (down or rows) or columns % (across or columns):
        raise UnsupportedError(f"output_size {output} does not divide {rows}x{columns}")
    kernel = rows // (down or rows), columns // (across or columns)
    return g.AveragePooling(kernel) if averages else g.Pooling(kernel)


def _pooling_1d(module: modules.Pooling1D | modules.AveragePooling1D) -> g.Layer:
    def single(name: str) -> int:
        return int(np.ravel(getattr(module, name))[0])

    kernel, stride, padding = map(single, ("kernel_size", "stride", "padding"))
    window: dict[str, Any] = {"stride": None if stride == kernel else stride, "padding": padding}
    if isinstance(module, modules.AveragePooling1D):
        _require(module, ceil_mode=[False])
        return g.AveragePooling1D(kernel, count_include_pad=module.count_include_pad, **window)
    _require(module, return_indices=[False])
    return g.Pooling1D(kernel, dilation=single("dilation"), ceil_mode=module.ceil_mode, **window)


def _convolution_1d(module: modules.Convolution1D) -> g.Layer:
    before, after = module.margins
    uneven: Literal["same", "causal"] = "same" if after else "causal"
    return g.Convolution1D(
        module.in_channels,
        module.out_channels,
        module.kernel_size[0],
        stride=module.stride[0],
        padding=before if before == after else uneven,
        dilation=module.dilation[0],
        groups=module.groups,
        bias=module.bias is not None,
    )


def _batch_norm(module: Any, shape: Shape) -> Translation:
    _require(module, track_running_stats=[True])
    if module.momentum is None:
        raise UnsupportedError("momentum must be a number, not None")
    settings = {"eps": module.eps, "momentum": module.momentum, "affine": module.bias is not None}
    layer = g.BatchNorm(module.num_features, **settings)
    if type(module) is nn.BatchNorm1d and len(shape) > 1:
        return Translation(layer, _as_row(shape), lambda _: shape)
    if is_image(shape) != (type(module) is nn.BatchNorm2d):
        raise UnsupportedError(f"it does not take samples of shape {show(shape)}")
    return Translation(layer)


def _layer_norm(module: nn.LayerNorm, shape: Shape) -> Translation:
    axes = tuple(module.normalized_shape)
    is_affine = module.weight is not None or module.bias is not None
    layer = g.LayerNorm(
        math.prod(axes),
        eps=module.eps,
        elementwise_affine=is_affine,
        bias=module.bias is not None or not is_affine,
    )
    if len(axes) == 1:
        return Translation(layer)
    if shape[-len(axes) :] != axes:
        raise UnsupportedError(f"it needs samples that end in {axes}, and gets {show(shape)}")
    return Translation(layer, (*shape[: -len(axes)], layer.features), lambda _: shape)


def _reshape(module: Any, shape: Shape) -> g.Layer:
    ends = (module.start_dim, module.end_dim) if type(module) is nn.Flatten else (module.dim,) * 2
    axes = [end - 1 if end >= 0 else end + len(shape) for end in ends]
    if not 0 <= axes[0] <= axes[1] < len(shape):
        raise UnsupportedError(f"it must leave the batch alone, within samples of {show(shape)}")
    before, replaced, after = shape[: axes[0]], shape[axes[0] : axes[1] + 1], shape[axes[1] + 1 :]
    if type(module) is nn.Flatten:
        merged = replaced[0] if has_time(replaced) else fixed_size(replaced)
        if has_time(replaced) and fixed_size(replaced) > 1:
            raise UnsupportedError(f"it would merge the time axis of {show(shape)} with another")
        return in_series(reshaping(shape, (*before, merged, *after)))
    sizes = tuple(module.unflattened_size)
    if has_time(replaced):
        sizes = ("time", *sizes[1:])
    return g.Reshape(*before, *sizes, *after)


def _embedding(module: nn.Embedding) -> g.Layer:
    if module.max_norm is not None:
        _require(module, norm_type=[2])
    return g.Embedding(
        module.num_embeddings,
        module.embedding_dim,
        padding_index=module.padding_idx,
        max_norm=module.max_norm,
        scale_by_frequency=module.scale_grad_by_freq,
        sparse=module.sparse,
    )
