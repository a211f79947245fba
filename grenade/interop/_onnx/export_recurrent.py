"""ONNX's LSTM, GRU and RNN, and the patterns of primitives that each stands for."""

from typing import Any, Literal

import numpy as np

from grenade._base.sizes import volume
from grenade._base.types import FLOAT32
from grenade._program import Array, Primitive, Type, current
from grenade._program.primitives.movement import Concatenate
from grenade._program.primitives.products import MatMul
from grenade._program.primitives.recurrence import Recur
from grenade._program.primitives.sequences import LastSteps, Reverse
from grenade._program.primitives.sources import constant, literal_value
from grenade._program.primitives.tables import Gather
from grenade._program.primitives.views import unviewed, with_axes
from grenade.interop._decompose import Rewrite
from grenade.interop._lower import NativeOp
from grenade.interop._onnx.writer import Value

# By cell: the operator, the number of our gate for each of ONNX's, and the activation.
_OPERATORS = {
    "lstm": ("LSTM", (0, 3, 1, 2), None),
    "gru": ("GRU", (1, 0, 2), None),
    "tanh": ("RNN", (0,), "Tanh"),
    "relu": ("RNN", (0,), "Relu"),
    "linear": ("RNN", (0,), "Affine"),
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


def _source(x: Array) -> tuple[Primitive, tuple[Any, ...], tuple[Any, ...]]:
    return current().producer(unviewed(x))[:3]


def _unless_zeros(state: Array | None) -> Array | None:
    """A state of zeros is a number that has been broadcast, and is ONNX's default."""
    if state is None:
        return None
    primitive, inputs, _ = _source(state)
    number = inputs[0] if primitive.only_moves and len(inputs) == 1 else unviewed(state)
    return None if literal_value(number) == 0 else state


def _fuse_cell(own: Recur, projected: Array, weight_hh: Array, bias_hh: Any, *rest: Any) -> Any:
    """With the product before it. ONNX Runtime has these operators only in float32."""
    product, operands, *_ = current().producer(projected)
    is_plain = product.identity == (MatMul, True) and (operands[2] is None) == (bias_hh is None)
    if own.cell.name not in _OPERATORS or projected.dtype != FLOAT32 or not is_plain:
        return None
    x, weight_ih, bias_ih = operands
    *states, lengths = rest
    assert x is not None
    gates, rows = _OPERATORS[own.cell.name][1], int(weight_hh.shape[0])
    order = np.arange(rows).reshape(len(gates), -1)[list(gates)].ravel()

    def reordered(array: Any) -> Array:
        matrix = with_axes(array, rows, volume(array.shape[1:]))
        return with_axes(Gather()(matrix, constant(order)), 1, *array.shape)

    biases = None if bias_hh is None else Concatenate(1)(reordered(bias_ih), reordered(bias_hh))
    others = (
        reordered(weight_ih),
        reordered(weight_hh),
        biases,
        lengths,
        *map(_unless_zeros, states),
    )
    before, given, *_ = current().producer(x)
    if isinstance(before, Reverse) and given[1] is lengths:
        y, *lasts = Recurrent(own.cell.name, "reverse").outputs(given[0], *others)
        return before(y, lengths), *lasts, None, None
    return *Recurrent(own.cell.name, "forward").outputs(x, *others), None, None


def _cancel_reversals(own: Reverse, x: Array, lengths: Array | None) -> Array | None:
    before, given, *_ = current().producer(x)
    return given[0] if isinstance(before, Reverse) and given[1] is lengths else None


def _fuse_last_step(own: LastSteps, x: Array, lengths: Array | None) -> Array | None:
    """The last step of a cell that starts from zeros is its last state."""
    before, given, *_ = current().producer(x)
    is_reversed = isinstance(before, Reverse) and given[1] is lengths
    cell, inputs, outputs, *_ = current().producer(
        given[0] if is_reversed and given[0] is not None else x
    )
    if not isinstance(cell, Recurrent) or (own.count, own.lead) != (1, 0):
        return None
    is_in_order = cell.direction == ("reverse" if is_reversed else "forward")
    is_steps = outputs[0] is (given[0] if is_reversed else x)
    return outputs[1] if is_in_order and is_steps and inputs[5] is None else None


def _fuse_directions(own: Concatenate, *parts: Array) -> Array | None:
    """The same output of two cells that read one sequence in opposite directions."""
    if len(parts) != 2 or own.axis % parts[0].ndim != parts[0].ndim - 1:
        return None
    (ahead, ours, firsts), (behind, theirs, seconds) = map(_source, parts)
    if not isinstance(ahead, Recurrent) or ahead.direction != "forward":
        return None
    index = next((n for n, y in enumerate(firsts) if y is parts[0]), None)
    if behind.identity != ahead.but(direction="reverse").identity or index is None:
        return None
    weights = [*zip(ours[1:4], theirs[1:4], strict=True)]
    if (
        seconds[index] is not parts[1]
        or any(ours[n] is not theirs[n] for n in (0, 4))
        or any(state is not None for state in (*ours[5:], *theirs[5:]))
        or any(getattr(a, "shape", None) != getattr(b, "shape", None) for a, b in weights)
    ):
        return None
    stacked = (None if a is None else Concatenate(0)(a, b) for a, b in weights)
    return ahead.but(direction="bidirectional").outputs(ours[0], *stacked, *ours[4:])[index]  # type: ignore[no-any-return]


FUSIONS: dict[type, Rewrite] = {
    Recur: _fuse_cell,
    Reverse: _cancel_reversals,
    LastSteps: _fuse_last_step,
    Concatenate: _fuse_directions,
}


def write_recurrent(
    x: Value,
    w: Value,
    r: Value,
    b: Value | None,
    lengths: Value | None,
    *firsts: Value | None,
    cell: str,
    direction: str,
) -> list[Value]:
    """ONNX puts the steps and the directions before the batch."""
    writer, (operator, _, activation) = x.writer, _OPERATORS[cell]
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

    def batch_first(y: Value, *sample: Any) -> Value:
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
