"""The layers over sequences, as ONNX nodes. Its recurrent operators put time before the batch."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from onnx import numpy_helper

import grenade as g
from grenade._model.tree import Node
from grenade.interop._onnx.conventions import RECURRENCES, peephole_step, reordered
from grenade.interop._onnx.writer import Writer

_Export: TypeAlias = Callable[[Writer, Node, str], str]

_OPERATORS: dict[type[g.Layer], str] = {kind: name for name, (kind, _) in RECURRENCES.items()}
_BEFORE_THE_FIRST = np.iinfo(np.int64).min


def cell(graph: Writer, node: Node, x: str) -> str:
    if isinstance(node.layer, g.PeepholeLSTM):
        return _peephole(graph, node, node.layer.outputs, x)
    y = graph.emit("Squeeze", _recur(graph, [node], x), graph.integers([1]))
    return graph.transpose(y, 1, 0, 2)


def last_step(graph: Writer, x: str) -> str:
    return graph.emit("Gather", x, graph.integers(-1), axis=1)


def bidirectional(graph: Writer, node: Node, x: str, export: _Export, *, last: bool) -> str:
    if type(node.children[0].layer) in _OPERATORS:
        y = _recur(graph, node.children, x, last=last)
        y = graph.transpose(y, 1, 0, 2) if last else graph.transpose(y, 2, 0, 1, 3)
        *steps, features = node.output_shape
        return graph.reshape(y, (0, *steps, features))

    def reverse(value: str) -> str:
        bounds = ([-1], [_BEFORE_THE_FIRST], [1], [-1])
        return graph.emit("Slice", value, *map(graph.integers, bounds))

    ahead = export(graph, node.children[0], x)
    behind = export(graph, node.children[1], reverse(x))
    halves = (last_step(graph, y) for y in (ahead, behind)) if last else (ahead, reverse(behind))
    return graph.emit("Concat", *halves, axis=-1)


def each_step(graph: Writer, node: Node, x: str, export: _Export) -> str:
    (block,) = node.children
    y = export(graph, block, graph.reshape(x, (-1, *block.shape)))
    step = graph.integers([int(size) for size in block.output_shape])
    sizes = graph.emit("Concat", graph.emit("Shape", x, end=2), step, axis=0)
    return graph.emit("Reshape", y, sizes)


def _recur(graph: Writer, directions: list[Node], x: str, *, last: bool = False) -> str:
    """(steps, directions, batch, outputs), or its `last` value in each direction."""
    first, layer = directions[0], directions[0].layer
    assert isinstance(layer, g.LSTM | g.GRU | g.BasicRecurrent)
    operator, count = _OPERATORS[type(layer)], len(directions)
    gates = RECURRENCES[operator].gates

    def stacked(*names: str) -> str:
        arrays = [
            np.concatenate([reordered(graph.array(node, name), gates) for name in names])
            for node in directions
        ]
        return graph.floats(arrays, first.key("+".join(names)))

    settings: dict[str, Any] = {"hidden_size": layer.outputs}
    if count == 2:
        settings["direction"] = "bidirectional"
    if isinstance(layer, g.GRU):
        settings["linear_before_reset"] = 1
    if isinstance(layer, g.BasicRecurrent):
        settings["activations"] = [(layer.activation or "affine").capitalize()] * count
        if layer.activation is None:
            settings |= {"activation_alpha": [1.0] * count, "activation_beta": [0.0] * count}
    bias = stacked("bias_ih", "bias_hh") if layer.bias else ""
    inputs = graph.transpose(x, 1, 0, 2), stacked("weight_ih"), stacked("weight_hh"), bias
    return graph.emit(operator, *inputs, result=int(last), **settings)


def _peephole(graph: Writer, node: Node, units: int, x: str) -> str:
    weight_ih = graph.floats(graph.array(node, "weight_ih").T, node.key("weight_ih.T"))
    projected = graph.emit("MatMul", graph.transpose(x, 1, 0, 2), weight_ih)
    if bias := graph.weights(node, "bias_ih"):
        projected = graph.emit("Add", projected, bias)
    sizes = graph.emit("Concat", graph.emit("Shape", x, end=1), graph.integers([units]), axis=0)
    zero = numpy_helper.from_array(np.zeros(1, graph.dtype))
    first = graph.emit("ConstantOfShape", sizes, value=zero)
    step = peephole_step(graph.weights(node, "weight_hh"), graph.element_type)
    y = graph.emit("Scan", first, projected, result=1, body=step, num_scan_inputs=1)
    return graph.transpose(y, 1, 0, 2)
