"""A network as a PyTorch module, layer by layer."""

import contextlib

import torch
from torch import nn

import grenade as g
from grenade._base.shapes import Shape, feature_axis, has_time
from grenade._base.window import pair
from grenade._model.tree import Node
from grenade.interop._torch import modules
from grenade.interop._torch.program import Program
from grenade.layers._block import Block
from grenade.layers._pooling import _Pool
from grenade.layers._series import Series

_PLAIN: dict[type, type[nn.Module]] = {
    g.Relu: nn.ReLU,
    g.Tanh: nn.Tanh,
    g.Sigmoid: nn.Sigmoid,
    g.GlobalAveragePooling1D: modules.GlobalAveragePooling1D,
    g.GlobalMaxPooling1D: modules.GlobalMaxPooling1D,
    g.Silu: nn.SiLU,
    g.Sinusoid: modules.Sinusoid,
    g.Trivial: nn.Identity,
    g.LastStep: modules.LastStep,
}
"""The layers that have no settings."""

_IMAGE_LAYERS = (g.Convolution, g.Deconvolution, g.Pad, g.Crop, _Pool)
_VIEWS = g.Trivial | g.Flatten | g.Reshape | g.Slice | g.LastStep


class _NoCounterpart(Exception):
    """PyTorch has no such layer, so the whole network is written from its program."""


def module_of(net: g.Layer, *, lengths: bool) -> nn.Module:
    with contextlib.suppress(_NoCounterpart):
        if not lengths:
            return _by_layers(net)
    return Program(net).eval()


def _by_layers(net: g.Layer) -> nn.Module:
    root, arrays = net._ready.spec.root, {**net.parameters, **net.buffers}
    dtype, readers = getattr(torch, net.dtype.name), _index_readers([root])

    def convert(node: Node) -> nn.Module:
        if "" not in node.inputs.keys() & node.outputs.keys() or isinstance(node.layer, g.Module):
            raise _NoCounterpart
        if isinstance(node.layer, Block):
            return _block(node, *map(convert, node.children))
        module = _leaf(node, gets_integers=node in readers).to(dtype)
        for name, target in module.state_dict().items():
            key = node.key(name.rpartition(".")[2].removesuffix("_l0"))
            if not key.endswith("num_batches_tracked"):
                target.copy_(torch.tensor(arrays[key]))
        return module

    with torch.random.fork_rng(devices=[]):  # New modules draw weights, which we then replace.
        return convert(root).eval()


def _index_readers(series: list[Node]) -> list[Node]:
    """The embeddings that read the input of these layers; none if anything else reads it too."""
    node = next((node for node in series if not isinstance(node.layer, _VIEWS)), None)
    if node is None or isinstance(node.layer, g.Residual):
        return []
    if isinstance(node.layer, Series):
        return _index_readers(node.children)
    if node.children:
        branches = [_index_readers([child]) for child in node.children]
        return [reader for readers in branches for reader in readers] if all(branches) else []
    return [node] if isinstance(node.layer, g.Embedding) else []


def _block(node: Node, *parts: nn.Module) -> nn.Module:
    match layer := node.layer:
        case g.Concat():
            return modules.Concat(*parts, dim=1 + feature_axis(layer.output_shape(node.shape)))
        case g.Merge():
            return modules.Merge(*parts)
        case g.Residual():
            return modules.Residual(*parts)
        case g.Frozen():
            return modules.Frozen(*parts)
        case g.EachStep():
            return modules.EachStep(*parts)
        case g.Bidirectional():
            return modules.Bidirectional(*parts, last=layer.last)
    return nn.Sequential(*parts)


def _leaf(node: Node, *, gets_integers: bool) -> nn.Module:
    layer, shape, bias = node.layer, node.shape, "bias" in node.declarations
    if type(layer) in _PLAIN:
        return _PLAIN[type(layer)]()
    if isinstance(layer, _IMAGE_LAYERS):
        one_channel = [nn.Unflatten(1, (1, int(shape[0])))] if len(shape) == 2 else []
        return _in_series([*one_channel, *_on_images(layer, bias)])
    match layer:
        case g.FullyConnected() | g.SparseLinear():
            return nn.Linear(layer.inputs, layer.outputs, bias)
        case g.Convolution3D():
            sizes = layer.channels, layer.filters, layer.kernel, layer.stride
            padding = 0 if layer.padding == "valid" else layer.padding
            return nn.Conv3d(*sizes, padding, layer.dilation, layer.groups, bias)
        case g.LeakyRelu():
            return nn.LeakyReLU(layer.negative_slope)
        case g.Elu():
            return nn.ELU(layer.alpha)
        case g.Gelu():
            return nn.GELU(layer.approximate)
        case g.Softplus():
            return nn.Softplus(layer.beta, layer.threshold)
        case g.Softmax():
            return nn.Softmax(-1)
        case g.Dropout():
            return nn.Dropout(layer.rate)
        case g.Flatten() | g.Reshape():
            return _reshape(shape, layer.output_shape(shape))
        case g.Slice():
            span = layer._span(shape)
            return modules.Slice(span.start, span.stop, dim=1 + feature_axis(shape))
        case g.LayerNorm():
            return nn.LayerNorm(layer.features, layer.eps, layer.elementwise_affine, bias)
        case g.BatchNorm():
            first = nn.BatchNorm1d if len(shape) == 1 else nn.BatchNorm2d
            kind = modules.LastAxisBatchNorm if feature_axis(shape) else first
            return kind(layer.features, layer.eps, vars(layer)["momentum"], layer.affine)
        case g.Embedding():
            return (nn.Embedding if gets_integers else modules.Embedding)(
                layer.count,
                layer.size,
                layer.padding_index,
                layer.max_norm,
                scale_grad_by_freq=layer.scale_by_frequency,
                sparse=layer.sparse and not layer.scale_by_frequency,  # PyTorch cannot do both.
            )
    return _on_sequences(node)


def _in_series(parts: list[nn.Module]) -> nn.Module:
    return parts[0] if len(parts) == 1 else nn.Sequential(*parts)


def _reshape(shape: Shape, wanted: Shape) -> nn.Module:
    if len(wanted) == 1:
        return nn.Flatten()
    if len(shape) == 1 and has_time(shape):
        return nn.Unflatten(1, (-1, *map(int, wanted[1:])))
    first = 2 if has_time(shape) else 1
    unflatten = nn.Unflatten(first, tuple(map(int, wanted[first - 1 :])))
    return unflatten if len(shape) == first else nn.Sequential(nn.Flatten(first), unflatten)


def _on_images(layer: g.Layer, bias: bool) -> list[nn.Module]:
    match layer:
        case g.Convolution():
            sizes = layer.channels, layer.filters, layer.kernel, layer.stride
            padding = 0 if layer.padding == "valid" else layer.padding
            return [nn.Conv2d(*sizes, padding, layer.dilation, layer.groups, bias)]
        case g.Deconvolution():
            sizes = layer.channels, layer.filters, layer.kernel, layer.stride
            down, across = layer._windows
            paddings = (down.before, across.before), pair(layer.output_padding)
            module = nn.ConvTranspose2d(*sizes, *paddings, layer.groups, bias, layer.dilation)
            # PyTorch's has no "same", under which an even kernel loses more at the end.
            crop = (0, across.before - across.after, 0, down.before - down.after)
            return [module, nn.ZeroPad2d(crop)] if any(crop) else [module]
        case g.Pooling():
            window = layer.kernel, layer.stride, layer.padding
            return [nn.MaxPool2d(*window, layer.dilation, ceil_mode=layer.ceil_mode)]
        case g.AveragePooling():
            window = layer.kernel, layer.stride, layer.padding
            return [nn.AvgPool2d(*window, count_include_pad=layer.count_include_pad)]
        case g.Pad():
            return [nn.ZeroPad2d((layer.left, layer.right, layer.top, layer.bottom))]
        case g.Crop():
            return [nn.ZeroPad2d((-layer.left, -layer.right, -layer.top, -layer.bottom))]
    return [nn.AdaptiveAvgPool2d(1)]


def _on_sequences(node: Node) -> nn.Module:
    match layer := node.layer:
        case g.Convolution1D():
            sizes = layer.channels, layer.filters, layer.kernel, layer.stride
            bias = "bias" in node.declarations
            module = modules.Convolution1D(*sizes, 0, layer.dilation, layer.groups, bias)
            module.margins = layer._window.before, layer._window.after
            return module
        case g.Pooling1D():
            window = layer.kernel, layer.stride or layer.kernel, layer.padding
            return modules.Pooling1D(*window, layer.dilation, ceil_mode=layer.ceil_mode)
        case g.AveragePooling1D():
            window = layer.kernel, layer.stride or layer.kernel, layer.padding
            return modules.AveragePooling1D(*window, count_include_pad=layer.count_include_pad)
        case g.PeepholeLSTM():
            return modules.PeepholeLSTM(layer.inputs, layer.outputs, layer.bias)
        case g.BasicRecurrent(activation=None):
            return modules.LinearRecurrent(layer.inputs, layer.outputs, layer.bias)
        case g.BasicRecurrent(activation=str() as activation):
            rnn = nn.RNN(layer.inputs, layer.outputs, 1, activation, layer.bias, batch_first=True)
            return modules.Outputs(rnn)
        case g.LSTM() | g.GRU():
            kind = nn.LSTM if isinstance(layer, g.LSTM) else nn.GRU
            return modules.Outputs(kind(layer.inputs, layer.outputs, 1, layer.bias, True))
    raise _NoCounterpart
