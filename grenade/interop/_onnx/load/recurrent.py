"""The recurrent operators, which read (steps, batch, inputs)."""

from dataclasses import replace
from typing import Any

import numpy as np
import onnx

import grenade as g
from grenade._base.shapes import Shape
from grenade.interop._layers import both_ways
from grenade.interop._onnx.conventions import RECURRENCES, peephole_step, reordered
from grenade.interop._onnx.load.step import NodeReader, Operator, Value, Zeros
from grenade.interop._onnx.load.tensor import Tensor

_Kinds = onnx.AttributeProto
_ACTIVATIONS = {"LSTM": ["sigmoid", "tanh", "tanh"], "GRU": ["sigmoid", "tanh"], "RNN": ["tanh"]}


def _sequence(x: Tensor) -> tuple[Tensor, Shape]:
    x = x.ordered(1, 0, 2)
    return x, x.as_shape([x.shape[0], x.shape[2]])


def _require_zeros(step: NodeReader, index: int) -> None:
    state = step.value(index) if step.has(index) else Zeros()
    if isinstance(state, np.ndarray):
        step.file.reserve(state.size)
    if not isinstance(state, Zeros) and (not isinstance(state, np.ndarray) or state.any()):
        raise ValueError("its initial state must be zeros")


def _options(step: NodeReader, directions: int) -> dict[str, Any]:
    name = step.node.op_type
    step.choice("layout", 0)
    if step.has(4):
        raise ValueError("sequence_lens is not supported: a network takes lengths= in each call")
    _require_zeros(step, 5)
    if name == "LSTM":
        _require_zeros(step, 6)
        step.choice("input_forget", 0)
    if name == "GRU":
        step.choice("linear_before_reset", 0, 1)
    listed = step.attribute("activations", _Kinds.STRINGS) or []
    activations = [activation.decode(errors="replace").lower() for activation in listed]
    if name == "RNN" and len(activations) == 2:  # ONNX's default lists two, even for one direction.
        activations = activations[:directions]
    # Only Affine, of those that are read, looks at these.
    line = [step.attribute(f"activation_{term}", _Kinds.FLOATS) for term in ("alpha", "beta")]
    if activations in ([], _ACTIVATIONS[name] * directions):
        return {}
    if name == "RNN" and activations == ["relu"] * directions:
        return {"activation": "relu"}
    is_identity = line == [[1] * directions, [0] * directions]
    if name == "RNN" and activations == ["affine"] * directions and is_identity:
        return {"activation": None}
    raise ValueError(f"activations={activations!r:.80} are not supported")


def _recurrence(step: NodeReader) -> list[Value]:
    x, shape = _sequence(step.reals())
    kind, gates = RECURRENCES[step.node.op_type]
    count = 1 + (step.choice("direction", "forward", "forward", "bidirectional") != "forward")
    arrays = {"weight_ih": step.weights(1, 3), "weight_hh": step.weights(2, 3)}
    if step.has(3):
        arrays["bias_ih"], arrays["bias_hh"] = np.split(step.weights(3, 2), 2, axis=1)
    units = step.choice("hidden_size", arrays["weight_hh"].shape[2])
    if any(array.shape[:2] != (count, len(gates) * units) for array in arrays.values()):
        raise ValueError(f"its weights are not those of {count} x {units} units")
    cell = kind(arrays["weight_ih"].shape[2], units, bias=step.has(3), **_options(step, count))
    step.file.reserve(sum(array.size for array in arrays.values()))
    order = tuple(map(gates.index, range(len(gates))))
    ahead, *behind = (
        step.weighted(cell, shape, **{k: reordered(v[direction], order) for k, v in arrays.items()})
        for direction in range(count)
    )
    steps, batch, _ = x.shape
    outputs = x.fed(both_ways(ahead, *behind, last=False) if behind else ahead, shape)
    y = Tensor(outputs, x.batch, (steps, count, batch, units), (2, 0, 1, 3))
    if behind:
        final = x.fed(both_ways(ahead, *behind, last=True), shape)
    else:
        final = y.fed(g.LastStep(), (shape[0], units))
    return [y, Tensor(final, x.batch, (count, batch, units), (1, 0, 2))]


def _scan(step: NodeReader) -> list[Value]:
    """Only the one that `to_onnx` writes for PeepholeLSTM, after a product with its weight_ih."""
    body = step.attribute("body", _Kinds.GRAPH) or onnx.GraphProto()
    name = next((node.input[1] for node in body.node if node.op_type == "Gemm"), "")
    weight_hh = step.values.get(name)
    element_type = onnx.helper.np_dtype_to_tensor_dtype(step.dtype)
    if not isinstance(weight_hh, np.ndarray) or body != peephole_step(name, element_type):
        raise ValueError("the operator is supported only as to_onnx writes it for PeepholeLSTM")
    step.choice("num_scan_inputs", 0, 1)
    _require_zeros(step, 0)
    projected = step.reals(1).ordered(1, 0, 2)
    dense, (steps, batch, rows) = projected.vertex.layer, projected.shape
    if not isinstance(dense, g.FullyConnected) or dense.outputs != rows:
        raise ValueError("its input must come straight from a MatMul")
    x = replace(projected, vertex=projected.vertex.parents[0], shape=(steps, batch, dense.inputs))
    x, shape = _sequence(x)
    cell = g.PeepholeLSTM(dense.inputs, dense.outputs // 4, bias=dense.bias is not None)
    arrays = {"weight_ih": dense.weight, "weight_hh": weight_hh, "bias_ih": dense.bias}
    y = x.becomes(x.fed(step.weighted(cell, shape, **arrays), shape), {2: cell.outputs})
    return [step.refusal("its final state is not supported"), y]


OPERATORS: dict[str, Operator] = {**dict.fromkeys(RECURRENCES, _recurrence), "Scan": _scan}
