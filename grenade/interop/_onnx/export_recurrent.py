"""ONNX's LSTM, GRU and RNN, and the patterns of primitives that each stands for."""

from typing import Any, Literal

import numpy as np

from grenade._base.sizes import volume
from grenade._base.types import FLOAT32
from grenade._lowering.decompose import Rewrite
from grenade._lowering.lower import NativeOp
from grenade._program import Array, Type, current
from grenade._program.primitives.movement import Broadcast, Concatenate
from grenade._program.primitives.products import MatMul
from grenade._program.primitives.recurrence import Recur
from grenade._program.primitives.sequences import LastSteps, Reverse
from grenade._program.primitives.sources import constant, literal_value
from grenade._program.primitives.tables import Gather
from grenade._program.primitives.views import unviewed, with_axes
from grenade._program.trace import present
from grenade.interop._onnx.gates import GATES
from grenade.interop._onnx.writer import OnnxValue

# By cell: the operator and the activation.
_OPERATORS = {
    "lstm": ("LSTM", None),
    "gru": ("GRU", None),
    "tanh": ("RNN", "Tanh"),
    "relu": ("RNN", "Relu"),
    "linear": ("RNN", "Affine"),
}


class Recurrent(NativeOp):
    """ONNX's (X, W, R, B, sequence_lens, initial_h, initial_c) to (Y, Y_h, Y_c).

    The weights are laid out as in ONNX. The rest have our shapes, with directions side by side.
    """

    cell: str
    direction: Literal["forward", "reverse", "bidirectional"]

    rule = "recurrent"

    def type(self, x: Array, w: Array, r: Array, *others: Array | None) -> tuple[Type | None, ...]:
        y = x.type.with_axis(-1, r.shape[0] * r.shape[2])
        return y, y.with_axis(0), y.with_axis(0) if self.cell == "lstm" else None


def _unreversed(x: Array, lengths: Array | None) -> Array | None:
    """The sequence that x is the reverse of, if it is."""
    primitive, inputs, *_ = current().producer(x)
    return inputs[0] if isinstance(primitive, Reverse) and inputs[1] is lengths else None


def _unless_zeros(state: Array | None) -> Array | None:
    """ONNX's default state is zeros."""
    if state is None:
        return None
    primitive, inputs, *_ = current().producer(number := unviewed(state))
    number = present(inputs)[0] if isinstance(primitive, Broadcast) else number
    return None if literal_value(number) == 0 else state


def _fuse_cell(own: Recur, projected: Array, weight_hh: Array, bias_hh: Any, *rest: Any) -> Any:
    """With the product before it. ONNX Runtime has these operators only in float32."""
    product, operands, *_ = current().producer(projected)
    is_plain = product.identity == (MatMul, True) and (operands[2] is None) == (bias_hh is None)
    if own.cell.name not in _OPERATORS or projected.dtype != FLOAT32 or not is_plain:
        return None
    (x, weight_ih), (*states, lengths) = present(operands[:2]), rest
    gates, rows = GATES[_OPERATORS[own.cell.name][0]], int(weight_hh.shape[0])
    order = constant(np.arange(rows).reshape(len(gates), -1)[list(gates)].ravel())

    def reordered(array: Any) -> Array:
        matrix = with_axes(array, rows, volume(array.shape[1:]))
        return with_axes(Gather()(matrix, order), 1, *array.shape)

    biases = None if bias_hh is None else Concatenate(1)(*map(reordered, (operands[2], bias_hh)))
    others = *map(reordered, (weight_ih, weight_hh)), biases, lengths, *map(_unless_zeros, states)
    if (unreversed := _unreversed(x, lengths)) is None:
        return *Recurrent(own.cell.name, "forward").outputs(x, *others), None, None
    y, *lasts = Recurrent(own.cell.name, "reverse").outputs(unreversed, *others)
    return Reverse()(y, lengths), *lasts, None, None


def _fuse_last_step(own: LastSteps, x: Array, lengths: Array | None) -> Array | None:
    """The last step of a cell that starts from zeros is its last state."""
    unreversed = _unreversed(x, lengths)
    steps, direction = (x, "forward") if unreversed is None else (unreversed, "reverse")
    cell, inputs, outputs, *_ = current().producer(steps)
    if not isinstance(cell, Recurrent) or (own.count, own.lead, cell.direction) != (
        1,
        0,
        direction,
    ):
        return None
    return outputs[1] if outputs[0] is steps and inputs[5] is None else None


def _fuse_directions(own: Concatenate, *parts: Array) -> Any:
    """The same output of two cells that read one sequence from zeros, in opposite directions."""
    if len(parts) != 2 or own.axis % parts[0].ndim != parts[0].ndim - 1:
        return None
    ahead, behind = map(current().producer, parts)
    cell = ahead.primitive
    if not isinstance(cell, Recurrent) or cell.direction != "forward":
        return None
    (x, *weights, lengths), states = ahead.inputs[:5], ahead.inputs[5:] + behind.inputs[5:]
    index = next(n for n, y in enumerate(ahead.outputs) if y is parts[0])
    if (
        behind.primitive.identity != cell.but(direction="reverse").identity
        or behind.outputs[index] is not parts[1]
        or behind.inputs[0] is not x
        or present(states)
        or [w.type for w in present(weights)] != [w.type for w in present(behind.inputs[1:4])]
    ):
        return None
    pairs = zip(weights, behind.inputs[1:4], strict=True)
    stacked = (None if first is None else Concatenate(0)(first, second) for first, second in pairs)
    return cell.but(direction="bidirectional").outputs(x, *stacked, lengths, None, None)[index]


FUSIONS: dict[type, Rewrite] = {
    Recur: _fuse_cell,
    Reverse: lambda own, x, lengths: _unreversed(x, lengths),
    LastSteps: _fuse_last_step,
    Concatenate: _fuse_directions,
}


def write_recurrent(
    x: OnnxValue,
    w: OnnxValue,
    r: OnnxValue,
    b: OnnxValue | None,
    lengths: OnnxValue | None,
    *firsts: OnnxValue | None,
    cell: str,
    direction: str,
) -> list[OnnxValue]:
    """ONNX puts the steps and the directions before the batch."""
    writer, (operator, activation) = x.writer, _OPERATORS[cell]
    (*batch, steps, features), (directions, _, units) = x.shape, map(int, r.shape)
    count, width = volume(batch), directions * units
    attributes: dict[str, Any] = {"hidden_size": units, "direction": direction}
    if operator == "GRU":
        attributes["linear_before_reset"] = 1
    if activation:
        attributes["activations"] = [activation] * directions
    if activation == "Affine":
        attributes |= {
            "activation_alpha": [1.0] * directions,
            "activation_beta": [0.0] * directions,
        }

    def batch_first(y: OnnxValue, *sample: Any) -> OnnxValue:
        """From (..., directions, batch, units)."""
        if directions == 1:
            y = writer.reshape(y, (*y.shape[:-3], count, units))
        order = [*range(len(y.shape))]
        return writer.reshape(writer.transpose(y, order.pop(-2), *order), (*batch, *sample))

    firsts, state = firsts[: 2 if operator == "LSTM" else 1], (directions, count, units)
    sequences = writer.swap(writer.reshape(x, (count, steps, features)), 0, 1)
    inputs = [sequences, w, r, b, lengths and lengths.cast(np.int32)]
    inputs += [first and writer.reshape(first, state) for first in firsts]
    outputs = [((steps, *state), x.dtype), *[(state, x.dtype)] * len(firsts)]
    y, *lasts = writer.emit_many(operator, inputs, outputs, **attributes)
    results = [batch_first(y, steps, width)]
    for first, last in zip(firsts, lasts, strict=True):
        last = batch_first(last, width)
        if first and lengths:  # ONNX Runtime ends an empty sequence in zeros
            last = writer.map("Where", writer.reshape(lengths, (*batch, 1)) > 0, last, first)
        results.append(last)
    return results
