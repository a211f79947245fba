"""The recurrent cells. Their formulas are in cpp/kernels/sequence/cells.hpp."""

from dataclasses import KW_ONLY
from typing import ClassVar, Literal

import numpy as np

from grenade._base.checking import require_sizes
from grenade._base.shapes import Shape
from grenade._base.types import Float, Floats
from grenade._model import initializers
from grenade._model.declarations import Declaration
from grenade._model.initializers import Initializer
from grenade._model.tree import Site
from grenade._program.primitives.padding import lengths_of
from grenade._program.primitives.products import linear
from grenade._program.primitives.recurrence import CELLS, CellSpec, Recur
from grenade._program.public_array import Array
from grenade.layers._built_in import Traced, built_in
from grenade.layers._layer import Layer
from grenade.layers._rules import require_features, require_sequence, shape_of


@built_in
class _Cell(Layer):
    """(steps, inputs) to (steps, outputs). Only the recurrence itself runs step by step."""

    inputs: int
    outputs: int
    _: KW_ONLY
    bias: bool = True
    init: Initializer = None

    _cell: ClassVar[CellSpec]
    _biases: ClassVar[tuple[str, ...]] = ("bias_ih", "bias_hh")

    def __post_init__(self) -> None:
        require_sizes(self, inputs=self.inputs, outputs=self.outputs)

    @property
    def weight_ih(self) -> "Float[Floats, 'gates_by_outputs inputs']":
        """The weights of the input: each gate's (outputs, inputs), one under another."""
        return self._array("weight_ih")

    @property
    def weight_hh(self) -> "Float[Floats, 'gates_by_outputs outputs']":
        """The weights of the state: each gate's (outputs, outputs), one under another."""
        return self._array("weight_hh")

    def _recur(self) -> Recur:
        return Recur(self._cell)

    def _declare(self, shape: Shape) -> dict[str, Declaration]:
        units, rows = self.outputs, self._cell.gates * self.outputs
        default = initializers.uniform(units**-0.5)
        declared = {
            "weight_ih": initializers.weight(self.init, (rows, self.inputs), default),
            "weight_hh": initializers.weight(
                self.init, (self._cell.recurrent_gates * units, units), default
            ),
        }
        for name in self._biases if self.bias else ():
            declared[name] = initializers.bias(self.init, rows, units)
        return declared

    def forward(self: Traced, x: Array) -> Array:
        require_sequence(self, shape_of(x))
        require_features(self, shape_of(x), "inputs")
        state = x.type.with_axes(self.outputs)
        projected = linear(x, self.weight_ih, self._array("bias_ih"))
        site: Site = self._site
        first = [site.first_state(name, state) for name in self._cell.states]
        carried, memory = first if len(first) == 2 else (first[0], None)
        weights = self.weight_hh, self._array("bias_hh")
        y, *last = self._recur().outputs(
            projected, *weights, carried, memory, lengths_of(x.type.axes[0])
        )
        for name, array in zip(self._cell.states, last, strict=False):
            site.keep_state(name, array)
        return site.sign(y)


@built_in
class LSTM(_Cell):
    """PyTorch's LSTM, over (steps, inputs). Its state is "hidden" h and "cell" c.

    i, f, g, o = weight_ih x + bias_ih + weight_hh h + bias_hh, in four equal parts;
    c ← σ(f) c + σ(i) tanh g; and the output is h ← σ(o) tanh c.

    Args:
        inputs: The number of features in each step of the input.
        outputs: The size of the state, and of each step of the output.
        bias: Whether it learns biases.
        init: How the first weights are drawn: "glorot", "he", "orthogonal", "grenade", or a
            function `f(shape, rng)`. None is PyTorch's default for the layer.

    Examples:
        >>> tape, y = g.Network(("time", 3), g.LSTM(3, 8)).run_forwards(np.ones((20, 3)))
        >>> y.shape, list(tape.state)
        ((20, 8), ['0.hidden', '0.cell'])
    """

    _cell = CELLS["lstm"]


@built_in
class PeepholeLSTM(_Cell):
    """Grenade's LSTM, over (steps, inputs). Its only state is the "cell" c.

    f, i, o, g = weight_ih x + bias_ih, in four equal parts, and weight_hh c is added to the first
    three; c ← σ(f) c + σ(i) tanh g; and the output is σ(o) c. The bias of f starts at 1.

    Args:
        inputs: The number of features in each step of the input.
        outputs: The size of the state, and of each step of the output.
        bias: Whether it learns biases.
        init: How the first weights are drawn: "glorot", "he", "orthogonal", "grenade", or a
            function `f(shape, rng)`. None is uniform within ±1 / √outputs.

    Examples:
        >>> tape, y = g.Network(("time", 3), g.PeepholeLSTM(3, 8)).run_forwards(np.ones((20, 3)))
        >>> y.shape, list(tape.state)
        ((20, 8), ['0.cell'])
    """

    _cell = CELLS["peephole"]
    _biases = ("bias_ih",)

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

    Args:
        inputs: The number of features in each step of the input.
        outputs: The size of the state, and of each step of the output.
        bias: Whether it learns biases.
        init: How the first weights are drawn: "glorot", "he", "orthogonal", "grenade", or a
            function `f(shape, rng)`. None is PyTorch's default for the layer.

    Examples:
        >>> g.Network(("time", 3), g.GRU(3, 8), g.LastStep())(np.ones((20, 3))).shape
        (8,)
    """

    _cell = CELLS["gru"]


@built_in
class BasicRecurrent(_Cell):
    """PyTorch's RNN, over (steps, inputs). Its state is "hidden" h, which is also its output.

    h ← activation(weight_ih x + bias_ih + weight_hh h + bias_hh). Grenade's has no activation.

    Args:
        inputs: The number of features in each step of the input.
        outputs: The size of the state, and of each step of the output.
        bias: Whether it learns biases.
        init: How the first weights are drawn: "glorot", "he", "orthogonal", "grenade", or a
            function `f(shape, rng)`. None is PyTorch's default for the layer.
        activation: The function of the new state, or None for a linear cell.

    Examples:
        >>> g.BasicRecurrent(3, 8, activation="relu").output_shape(("time", 3))
        ('time', 8)
    """

    _: KW_ONLY
    activation: Literal["tanh", "relu"] | None = "tanh"

    _cell = CELLS["linear"]

    def _recur(self) -> Recur:
        return Recur(CELLS[self.activation or "linear"])
