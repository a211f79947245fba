"""Rotary positions: each pair of a head's elements turns by an angle that grows with the step."""

from grenade._base.sizes import Extent
from grenade._plan import Graph, Value
from grenade._program.past import Past
from grenade._program.trace import Array, Primitive, current
from grenade._program.types import Axes, Type

DEFAULT_BASE = 10_000.0


class RotaryTable(Primitive):
    """For each step from `position` on, or from 0: the cosines of its angles, then the sines."""

    steps: Extent
    size: int
    base: float = DEFAULT_BASE

    def type(self, position: Array | None) -> Type:
        return Type((self.steps, self.size), current().dtype)

    def streamed(self, past: Past, position: None) -> Array:
        past.require_in_step()
        return self(past.position())

    def emit(self, graph: Graph, y: Value, position: Value | None) -> None:
        shape = {"steps": self.steps, "half": self.size // 2}
        graph.emit("rotary_table", position=position, y=y, base=self.base, **shape)


class Rotate(Primitive):
    """Turns the first `heads` heads of (steps, features), and leaves any features after them."""

    heads: int
    backwards: bool = False

    def type(self, x: Array, table: Array) -> Type:
        return x.type

    def gradient(self, dy: Array, y: Array, x: Array, table: Array) -> list[Array]:
        return [Rotate(self.heads, not self.backwards)(dy, table)]

    def mixed_axes(self, x: Array, table: Array) -> Axes:
        return x.type.axes[-1:]

    def emit(self, graph: Graph, y: Value, x: Value, table: Value) -> None:
        shape = {"rows": x.rows, "steps": x.shape[0], "columns": x.columns}
        turn = {"heads": self.heads, "half": table.columns // 2, "backwards": self.backwards}
        graph.emit("rotate", x=x, table=table, y=y, **shape, **turn)


def rotated(x: Array, heads: int, size: int, base: float) -> Array:
    return Rotate(heads)(x, RotaryTable(x.shape[0], size, base)(None))
