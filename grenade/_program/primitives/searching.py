"""The places of numbers in a table that is in order."""

from grenade._base.sizes import volume
from grenade._base.types import INT64
from grenade._plan import Graph, Value
from grenade._program.trace import Array, Primitive
from grenade._program.types import Axes, Type


class CountBefore(Primitive):
    """How many entries of a vector, which is not empty, pass a test against each element of x.

    Those that do must come first. The batch of x starts with any that the table has.
    """

    test: str
    """Either "less" or "less_equal"."""

    shared_inputs = ()

    def type(self, table: Array, x: Array) -> Type:
        return x.type.with_dtype(INT64)

    def mixed_axes(self, table: Array, x: Array) -> Axes:
        return table.type.axes

    def emit(self, graph: Graph, y: Value, table: Value, x: Value) -> None:
        each = volume(x.batch[len(table.batch) :] + x.shape)
        shape = {"tables": table.samples, "size": table.size, "each": each}
        options = {"or_equal": self.test == "less_equal", "integers": x.dtype == INT64}
        graph.emit("count_before", table=table, x=x, y=y, dtype=x.dtype, **shape, **options)
