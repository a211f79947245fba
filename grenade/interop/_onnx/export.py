"""A network as an ONNX model: layer by layer where ONNX has them, which reads back as layers."""

import functools
import os
from typing import Any

import numpy as np
import onnx
from onnx import helper

import grenade as g
from grenade._base.shapes import feature_axis
from grenade._base.window import Window, pair
from grenade._model.tree import Node
from grenade._saving.atomic import replacing
from grenade.interop._layers import NoCounterpart, index_readers
from grenade.interop._onnx import export_recurrent as recurrent
from grenade.interop._onnx.conventions import PLAIN_ACTIVATIONS, exact_softplus_threshold
from grenade.interop._onnx.program import ProgramWriter
from grenade.interop._onnx.writer import Writer, batch_of
from grenade.layers._rules import as_image
from grenade.layers._series import Series
from grenade.recurrent._cells import _Cell

_OPSET = 20
_OPSET_FOR_CEIL_MODE = 22  # Earlier ones keep a last window that starts in the padding.
_LARGEST_MODEL = 2**31 - 2**24  # Protobuf's limit, less room for the nodes.
_OPERATORS: dict[type, str] = {kind: operator for operator, kind in PLAIN_ACTIVATIONS.items()}


def write(net: g.Layer, path: str | os.PathLike[str], *, lengths: bool) -> None:
    spec = net._ready.spec
    if (size := net._ready.parameters.nbytes + net._ready.buffers.nbytes) > _LARGEST_MODEL:
        raise ValueError(f"an ONNX file holds under 2 GiB, and the weights take {size:,} bytes")
    body = None if lengths else _by_layers(net)
    if body is None:
        graph = ProgramWriter(net, lengths=lengths)
        name = type(net).__name__
        body = helper.make_graph(graph.nodes, name, graph.inputs, graph.outputs, graph.constants)
    rounds_up = any(getattr(node.layer, "ceil_mode", False) for node in spec.nodes)
    model = helper.make_model_gen_version(
        body,
        opset_imports=[helper.make_opsetid("", _OPSET_FOR_CEIL_MODE if rounds_up else _OPSET)],
        producer_name="grenade",
        producer_version=g.__version__,
    )
    with replacing(path) as file:
        file.write(model.SerializeToString())


def _by_layers(net: g.Layer) -> onnx.GraphProto | None:
    spec, graph = net._ready.spec, Writer(net)
    try:
        result = _export(graph, spec.root, "input")
    except NoCounterpart:
        return None
    graph.nodes.append(helper.make_node("Identity", [result], ["output"], "output"))
    takes = onnx.TensorProto.INT64 if index_readers([spec.root]) else graph.element_type
    return helper.make_graph(
        graph.nodes,
        type(net).__name__,
        [batch_of("input", takes, spec.input_shape)],
        [batch_of("output", graph.element_type, spec.output_shape)],
        graph.constants,
    )


def _export(graph: Writer, node: Node, x: str) -> str:
    if "" not in node.inputs.keys() & node.outputs.keys() or not node.output_shape:
        raise NoCounterpart
    layer, axis = node.layer, 1 + feature_axis(node.shape)
    match layer:
        case Series() | g.Frozen() | g.Trivial():
            for child in node.children:
                x = _export(graph, child, x)
            return x
        case g.Concat():
            branches = [_export(graph, child, x) for child in node.children]
            joined = 1 + feature_axis(layer.output_shape(node.shape))
            return graph.emit("Concat", *branches, axis=joined)
        case g.Merge() | g.Residual():
            terms = [x] if isinstance(layer, g.Residual) else []
            terms += [_export(graph, child, x) for child in node.children]
            return functools.reduce(functools.partial(graph.emit, "Add"), terms)
        case g.Flatten():
            return graph.emit("Flatten", x)
        case g.Reshape():
            return graph.reshape(x, (0, *layer.output_shape(node.shape)))
        case g.Slice():
            span = layer._span(node.shape)
            return graph.cut(x, [axis], [span.start], [span.stop])
        case g.FullyConnected() | g.SparseLinear():
            return _dense(graph, node, x)
        case g.Embedding():
            return _embedding(graph, node, layer, x)
        case g.Dropout():
            trains = not node.frozen and np.float32(layer.rate) < 1  # ONNX has no ratio of 1.
            return graph.emit("Dropout", x, graph.floats(layer.rate)) if trains else x
        case g.BatchNorm():
            return _batch_norm(graph, node, layer, x)
        case g.LayerNorm():
            weight = graph.weights(node, "weight", np.ones(layer.features))
            bias = graph.weights(node, "bias")
            return graph.emit("LayerNormalization", x, weight, bias, epsilon=layer.eps)
        case g.Convolution() | g.Deconvolution():
            return _convolution(graph, node, layer, _as_image(graph, node, x))
        case g.Pooling() | g.AveragePooling():
            windows = layer._windows(as_image(layer, node.shape))
            return _pooling(graph, layer, windows, _as_image(graph, node, x))
        case g.GlobalAveragePooling():
            return graph.emit("GlobalAveragePool", _as_image(graph, node, x))
        case g.Pad():
            pads = [layer.top, layer.left, layer.bottom, layer.right]
            return graph.pad(_as_image(graph, node, x), pads)
        case g.Crop():
            _, rows, columns = as_image(layer, node.shape)
            stops = [rows - layer.bottom, columns - layer.right]
            return graph.cut(_as_image(graph, node, x), [2, 3], [layer.top, layer.left], stops)
        case g.Convolution1D():
            y = _convolution(graph, node, layer, graph.transpose(x, 0, 2, 1))
            return graph.transpose(y, 0, 2, 1)
        case g.Pooling1D() | g.AveragePooling1D():
            y = _pooling(graph, layer, (layer._window,), graph.transpose(x, 0, 2, 1))
            return graph.transpose(y, 0, 2, 1)
        case g.GlobalAveragePooling1D() | g.GlobalMaxPooling1D():
            operator = "ReduceMax" if isinstance(layer, g.GlobalMaxPooling1D) else "ReduceMean"
            return graph.emit(operator, x, graph.integers([1]), keepdims=0)
        case _Cell():
            return recurrent.cell(graph, node, x)
        case g.LastStep():
            return recurrent.last_step(graph, x)
        case g.Bidirectional():
            return recurrent.bidirectional(graph, node, x, _export, last=layer.last)
        case g.EachStep():
            return recurrent.each_step(graph, node, x, _export)
    return _activation(graph, node, x)


def _activation(graph: Writer, node: Node, x: str) -> str:
    match layer := node.layer:
        case g.LeakyRelu():
            return graph.emit("LeakyRelu", x, alpha=layer.negative_slope)
        case g.Elu():
            return graph.emit("Elu", x, alpha=layer.alpha)
        case g.Gelu():
            return graph.emit("Gelu", x, approximate=layer.approximate)
        case g.Silu():
            return graph.emit("Mul", x, graph.emit("Sigmoid", x))
        case g.Softmax():
            return graph.emit("Softmax", x, axis=-1)
        case g.Softplus(beta=1) if layer.threshold >= exact_softplus_threshold(graph.dtype):
            return graph.emit("Softplus", x)
        case g.Softplus():
            beta = graph.floats(layer.beta)
            scaled = graph.emit("Mul", x, beta)
            is_linear = graph.emit("Greater", scaled, graph.floats(layer.threshold))
            curved = graph.emit("Div", graph.emit("Softplus", scaled), beta)
            return graph.emit("Where", is_linear, x, curved)
    if type(layer) not in _OPERATORS:
        raise NoCounterpart
    return graph.emit(_OPERATORS[type(layer)], x)


def _dense(graph: Writer, node: Node, x: str) -> str:
    bias = graph.weights(node, "bias")
    if len(node.shape) == 1:
        return graph.emit("Gemm", x, graph.weights(node, "weight"), bias, transB=1)
    y = graph.emit("MatMul", x, graph.floats(graph.array(node, "weight").T, node.key("weight.T")))
    return graph.emit("Add", y, bias) if bias else y


def _embedding(graph: Writer, node: Node, layer: g.Embedding, x: str) -> str:
    table = graph.array(node, "weight")
    if layer.max_norm is not None:
        norms = np.linalg.norm(table, axis=1, keepdims=True)
        table = table * np.where(norms > layer.max_norm, layer.max_norm / (norms + 1e-7), 1)
    indices = graph.emit("Cast", x, to=onnx.TensorProto.INT64)
    return graph.emit("Gather", graph.floats(table, node.key("weight")), indices)


def _batch_norm(graph: Writer, node: Node, layer: g.BatchNorm, x: str) -> str:
    arrays = [
        graph.weights(node, "weight", np.ones(layer.features)),
        graph.weights(node, "bias", np.zeros(layer.features)),
        graph.weights(node, "running_mean"),
        graph.weights(node, "running_var"),
    ]
    last = 1 + feature_axis(node.shape)

    def swapped(value: str) -> str:
        """ONNX wants the features next to the batch."""
        return graph.transpose(value, 0, last, *range(2, last), 1) if last > 1 else value

    settings = {"epsilon": layer.eps, "momentum": 1.0 - vars(layer)["momentum"]}
    return swapped(graph.emit("BatchNormalization", swapped(x), *arrays, **settings))


def _as_image(graph: Writer, node: Node, x: str) -> str:
    return x if len(node.shape) == 3 else graph.reshape(x, (0, 1, *node.shape))


def _attributes_of(windows: tuple[Window, ...]) -> dict[str, Any]:
    taps, strides, dilations, before, after = map(list, zip(*windows, strict=True))
    attributes = {"kernel_shape": taps, "strides": strides, "pads": before + after}
    return attributes | {"dilations": dilations} if max(dilations) > 1 else attributes


def _convolution(
    graph: Writer, node: Node, layer: g.Convolution | g.Deconvolution | g.Convolution1D, x: str
) -> str:
    arrays = graph.weights(node, "weight"), graph.weights(node, "bias")
    attributes = _attributes_of(
        (layer._window,) if isinstance(layer, g.Convolution1D) else layer._windows
    )
    if not isinstance(layer, g.Deconvolution):
        return graph.emit("Conv", x, *arrays, group=layer.groups, **attributes)
    # ONNX Runtime refuses output padding of a whole stride. A zero input adds just that.
    zeros, extra = zip(*map(divmod, pair(layer.output_padding), pair(layer.stride)), strict=True)
    if any(zeros):
        x = graph.pad(x, [0, 0, *zeros])
    return graph.emit(
        "ConvTranspose", x, *arrays, group=layer.groups, output_padding=extra, **attributes
    )


def _pooling(
    graph: Writer,
    layer: g.Pooling | g.Pooling1D | g.AveragePooling | g.AveragePooling1D,
    windows: tuple[Window, ...],
    x: str,
) -> str:
    attributes = _attributes_of(tuple(window._replace(after=window.before) for window in windows))
    if isinstance(layer, g.Pooling | g.Pooling1D):
        return graph.emit("MaxPool", x, ceil_mode=int(layer.ceil_mode), **attributes)
    return graph.emit(
        "AveragePool", x, count_include_pad=int(layer.count_include_pad), **attributes
    )
