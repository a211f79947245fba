"""The recurrent cells. Their formulas are in cpp/kernels/sequence/cells.hpp."""

from dataclasses import KW_ONLY
from typing import ClassVar, Literal

import numpy as np
from jaxtyping import Float

from grenade._base.checking import require_sizes
from grenade._base.shapes import Shape
from grenade._base.types import Floats
from grenade._model import initializers
from grenade._model.built_in import built_in
from grenade._model.declarations import Declaration
from grenade._model.initializers import Initializer
from grenade._model.layer import Layer
from grenade._plan import Value
from grenade._running.lowering import Lowered, Lowering
from grenade.layers._rules import require_features, require_sequence


@built_in
class _Cell(Layer):
    """(steps, inputs) to (steps, outputs). Only the recurrence itself runs step by step."""

    inputs: int
    outputs: int
    _: KW_ONLY
    bias: bool = True
    init: Initializer = None

    _kernel: ClassVar[str]
    _gates: ClassVar[int]
    _recurrent_gates: ClassVar[int]
    _saved_values: ClassVar[int]
    _states: ClassVar[tuple[str, ...]] = ("hidden",)
    _biases: ClassVar[tuple[str, ...]] = ("bias_ih", "bias_hh")
    _sums_products: ClassVar[bool] = True
    """Each gate sees only the sum of its two products, so they have the same gradient."""

    def __post_init__(self) -> None:
        require_sizes(self, inputs=self.inputs, outputs=self.outputs)

    @property
    def weight_ih(self) -> Float[Floats, "gates_by_outputs inputs"]:
        """The weights of the input: each gate's (outputs, inputs), one under another."""
        return self.parameters["weight_ih"]

    @property
    def weight_hh(self) -> Float[Floats, "gates_by_outputs outputs"]:
        """The weights of the state: each gate's (outputs, outputs), one under another."""
        return self.parameters["weight_hh"]

    def _cell(self) -> str:
        return self._kernel

    def _output_shape(self, shape: Shape) -> Shape:
        require_sequence(self, shape)
        require_features(self, shape, "inputs")
        return shape[0], self.outputs

    def _declare(self, shape: Shape) -> dict[str, Declaration]:
        units, rows = self.outputs, self._gates * self.outputs
        default = initializers.uniform(units**-0.5)
        declared = {
            "weight_ih": initializers.weight(self.init, (rows, self.inputs), default),
            "weight_hh": initializers.weight(
                self.init, (self._recurrent_gates * units, units), default
            ),
        }
        for name in self._biases if self.bias else ():
            declared[name] = initializers.bias(self.init, rows, units)
        return declared | {name: Declaration((units,), role="state") for name in self._states}

    def _lower(self, graph: Lowering, x: Value) -> Lowered:
        weight_ih, dweight_ih = graph.parameter("weight_ih")
        weight_hh, dweight_hh = graph.parameter("weight_hh")
        bias_ih, dbias_ih = graph.optional("bias_ih")
        bias_hh, dbias_hh = graph.optional("bias_hh")

        def each_step(values: int) -> Value:
            return graph.like(x, (x.shape[0], values * self.outputs))

        states = list(zip(("carried", "memory"), self._states, strict=False))
        projected = graph.product(x, weight_ih, transposed=True, bias=bias_ih)
        y, previous = each_step(1), each_step(1)
        common = {
            "cell": self._cell(),
            "weights": weight_hh,
            "lengths": x.lengths,
            "saved": each_step(self._saved_values),
            "previous": previous,
            "sequences": (x.batch, x.steps, self.outputs),
        }
        first = {f"first_{role}": graph.initial_state(name, x) for role, name in states}
        last = {f"last_{role}": graph.final_state(name) for role, name in states}
        graph.emit("recur", projected=projected, bias=bias_hh, y=y, **first, **last, **common)

        def backward(dy: Value) -> Value:
            din = each_step(self._gates)
            dback = None if self._sums_products else each_step(self._recurrent_gates)
            dstates = {f"d{role}": graph.state_gradient(name) for role, name in states}
            graph.emit("recur_backward", dy=dy, din=din, dback=dback, **dstates, **common)
            graph.sum_of_outer_products(din, x, dweight_ih)
            graph.sum_of_outer_products(dback or din, previous, dweight_hh)
            graph.sum_rows(din, dbias_ih)
            if dback:
                graph.sum_rows(dback, dbias_hh)
            elif dbias_ih and dbias_hh:
                graph.copy(dbias_ih, dbias_hh)
            return graph.product(din, weight_ih, transposed=False)

        return y, backward


@built_in
class LSTM(_Cell):
    """PyTorch's LSTM, over (steps, inputs). Its state is "hidden" h and "cell" c.

    i, f, g, o = weight_ih x + bias_ih + weight_hh h + bias_hh, in four equal parts;
    c ← σ(f) c + σ(i) tanh g; and the output is h ← σ(o) tanh c.
    """

    _kernel, _gates, _recurrent_gates, _saved_values = "lstm", 4, 4, 6
    _states = ("hidden", "cell")


@built_in
class PeepholeLSTM(_Cell):
    """Grenade's LSTM, over (steps, inputs). Its only state is the "cell" c.

    f, i, o, g = weight_ih x + bias_ih, in four equal parts, and weight_hh c is added to the first
    three; c ← σ(f) c + σ(i) tanh g; and the output is σ(o) c. The bias of f starts at 1.
    """

    _kernel, _gates, _recurrent_gates, _saved_values = "peephole", 4, 3, 4
    _states, _biases, _sums_products = ("cell",), ("bias_ih",), False

    def _draw(self, shape: Shape, rng: "np.random.Generator") -> dict[str, Floats]:
        drawn = {name: np.asarray(array) for name, array in super()._draw(shape, rng).items()}
        if self.bias:
            drawn["bias_ih"][: self.outputs] = 1
        return drawn


@built_in
class GRU(_Cell):
    """PyTorch's GRU, over (steps, inputs). Its state is "hidden" h, which is also its output.

    With r, z, n = weight_ih x + bias_ih and r', z', n' = weight_hh h + bias_hh, in three equal
    parts: h ← u h + (1 - u) tanh(n + σ(r + r') n'), where u = σ(z + z').
    """

    _kernel, _gates, _recurrent_gates, _saved_values = "gru", 3, 3, 4
    _sums_products = False


@built_in
class BasicRecurrent(_Cell):
    """PyTorch's RNN, over (steps, inputs). Its state is "hidden" h, which is also its output.

    h ← activation(weight_ih x + bias_ih + weight_hh h + bias_hh). Grenade's has no activation.
    """

    _: KW_ONLY
    activation: Literal["tanh", "relu"] | None = "tanh"

    _gates, _recurrent_gates, _saved_values = 1, 1, 1

    def _cell(self) -> str:
        return self.activation or "linear"
