"""An array with some of its elements replaced, which is what a write becomes.

Each begins with a copy of the array. The plan drops that if nothing reads the old one afterwards.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from grenade._base.sizes import evaluate, volume
from grenade._base.types import INT64
from grenade._plan import Graph, Value
from grenade._program.primitives.elementwise import where
from grenade._program.primitives.memory import Access
from grenade._program.primitives.movement import StridedSlice, broadcast_to, zeros
from grenade._program.primitives.sources import CountUp
from grenade._program.primitives.tables import rows_at
from grenade._program.primitives.views import with_axes
from grenade._program.trace import Array, Primitive
from grenade._program.types import Axes, Type

_USUAL_FREE_SIZE = 64


def usual_size(type: Type) -> int:
    """The elements of one sample, for choosing between methods before the sizes are known."""
    return evaluate(volume(type.shape), defaultdict(lambda: _USUAL_FREE_SIZE))


class Box(NamedTuple):
    """A slice along each of some axes. The steps are positive."""

    slices: tuple[StridedSlice, ...]

    @property
    def identity(self) -> tuple[Any, ...]:
        return tuple(each.identity for each in self.slices)

    def of(self, x: Array) -> Array:
        for each in self.slices:
            x = each(x)
        return x

    def type(self, whole: Type) -> Type:
        for each in self.slices:
            whole = whole.with_axis(each.axis, each.count)
        return whole

    def access(self, whole: Type, within: Access) -> Access:
        for each in self.slices:
            within = each.access(whole, within)
        return within

    def margins(self, whole: Type) -> Iterator["Box"]:
        """Boxes that hold all the other elements, if it has no gaps."""
        for number, each in enumerate(self.slices):
            end = each.start + each.count
            for start, count in (0, each.start), (end, whole.shape[each.axis] - end):
                if count != 0:
                    yield Box((*self.slices[:number], StridedSlice(each.axis, start, count)))


class UpdateSlice(Primitive):
    """x with `part` in a region. `fuse` has a chain compute the part where it is to go."""

    region: Box

    only_moves = True
    shared_inputs = ()

    @property
    def identity(self) -> tuple[Any, ...]:
        return UpdateSlice, self.region.identity

    def type(self, x: Array, part: Array) -> Type:
        return x.type

    def gradient(self, dy: Array, y: Array, x: Array, part: Array) -> list[Any]:
        dpart = self.region.of(dy)  # first, so that dy is dead by the time that it is changed
        return [lambda: self(dy, zeros(part.type)), dpart]

    def mixed_axes(self, x: Array, part: Array) -> Axes:
        return tuple(x.type.axes[each.axis] for each in self.region.slices)

    def is_in_place(self, x: Array, part: Array) -> bool:
        """Otherwise it costs less to copy the margins, even if x is needed later."""
        has_gaps = any(each.step != 1 for each in self.region.slices)
        return has_gaps or 2 * usual_size(part.type) < usual_size(x.type)


class UpdateRows(Primitive):
    """A matrix with each of `rows` at its place, of which -1 is none. The last of equals wins."""

    are_distinct: bool
    """Whether the places are known to be."""

    shared_inputs = ()

    def type(self, table: Array, places: Array, rows: Array) -> Type:
        return table.type

    def gradient(self, dy: Array, y: Array, table: Array, places: Array, rows: Array) -> list[Any]:
        drows = rows_at(dy, places)
        if not self.are_distinct:
            numbers = with_axes(CountUp(places.size)(), places.size, 1)
            each = broadcast_to(numbers, rows.type.with_axis(1, 1))
            winners = self(zeros(table.type.with_axis(1, 1).with_dtype(INT64)), places, each)
            drows = where(rows_at(winners, places) == numbers, drows, 0)
        return [lambda: self(dy, places, zeros(rows.type)), None, drows]

    def emit(self, graph: Graph, y: Value, table: Value, places: Value, rows: Value) -> None:
        graph.copy(table, y)
        indices = {"indices": places, "stride": places.size if places.batch else 0}
        shape = {"samples": y.samples, "entries": places.size, "rows": y.shape[0]}
        graph.emit("put_own", x=rows, tables=y, size=y.columns, dtype=y.dtype, **indices, **shape)
