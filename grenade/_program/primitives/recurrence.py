"""The loop of the built-in recurrent cells, whose formulas are in the engine's cells.hpp."""

from typing import Any, NamedTuple

from grenade._plan import Graph, Value
from grenade._program.past import Past
from grenade._program.primitives.movement import zeros
from grenade._program.primitives.products import OuterSum
from grenade._program.trace import Array, Primitive, present
from grenade._program.types import Type


class CellSpec(NamedTuple):
    """A cell's name in the engine, and how many values of each kind it has for each unit."""

    name: str
    gates: int
    recurrent_gates: int
    saved_values: int
    sums_products: bool = True
    """Each gate sees only the sum of its two products, so they have the same gradient."""
    states: tuple[str, ...] = ("hidden",)


CELLS = {
    cell.name: cell
    for cell in (
        CellSpec("lstm", gates=4, recurrent_gates=4, saved_values=6, states=("hidden", "cell")),
        CellSpec("peephole", 4, 3, saved_values=4, sums_products=False, states=("cell",)),
        CellSpec("gru", gates=3, recurrent_gates=3, saved_values=4, sums_products=False),
        *(CellSpec(activation, 1, 1, saved_values=1) for activation in ("linear", "tanh", "relu")),
    )
}


class Recur(Primitive):
    """(projected, weights, bias, carried, memory, lengths) to (y, carried, memory), and then what
    its gradient needs. `projected` is each step's product with the input."""

    cell: CellSpec

    shared_inputs = (1, 2)

    def type(self, projected: Array, weights: Array, *others: Any) -> tuple[Type | None, ...]:
        _, carried, memory, _ = others
        y = projected.type.with_axis(-1, units := weights.shape[1])
        saved = y.with_axis(-1, self.cell.saved_values * units)
        return y, carried.type, None if memory is None else memory.type, saved, y

    def gradient(self, dy: Any, y: Any, projected: Array, weights: Array, *others: Any) -> Any:
        (dy, dcarried, dmemory, *_), (y, *_, saved, previous) = dy, y
        dy = zeros(y.type) if dy is None else dy
        din, dback, *dstates = _RecurBackward(self.cell, others[2] is not None).outputs(
            dy, weights, saved, previous, others[3], dcarried, dmemory
        )
        dback = din if dback is None else dback
        return din, lambda: OuterSum()(dback, previous), dback, *dstates

    def streamed(self, past: Past, projected: Array, weights: Array, *others: Any) -> Any:
        if isinstance(projected.shape[0], int):
            return past.apart(self, projected, weights, *others)
        past.require_in_step()
        bias, *firsts, lengths = others
        firsts = [None if x is None else past.resumed(x) for x in firsts]
        outputs = self.outputs(projected, weights, bias, *firsts, lengths)
        for first, last in zip(present(firsts), outputs[1:], strict=False):
            past.keep(first, last)
        return outputs

    def emit(self, graph: Graph, y: Any, *inputs: Any) -> None:
        names = "projected", "weights", "bias", "first_carried", "first_memory", "lengths"
        results = "y", "last_carried", "last_memory", "saved", "previous"
        given = dict(zip((*names, *results), (*inputs, *y), strict=True))
        graph.emit("recur", cell=self.cell.name, sequences=(y[0].samples, *y[0].shape), **given)


class _RecurBackward(Primitive):
    cell: CellSpec
    has_memory: bool

    shared_inputs = (1,)

    def type(self, dy: Array, *others: Any) -> tuple[Type | None, ...]:
        units, cell = dy.shape[-1], self.cell
        din, dback = (dy.type.with_axis(-1, n * units) for n in (cell.gates, cell.recurrent_gates))
        state = dy.type.with_axis(0)
        return din, None if cell.sums_products else dback, state, state if self.has_memory else None

    def emit(self, graph: Graph, y: Any, dy: Value, *others: Any) -> None:
        names = "weights", "saved", "previous", "lengths", "dlast_carried", "dlast_memory"
        given = dict(
            zip((*names, "din", "dback", "dcarried", "dmemory"), (*others, *y), strict=True)
        )
        sequences = dy.samples, *dy.shape
        graph.emit("recur_backward", cell=self.cell.name, dy=dy, sequences=sequences, **given)
