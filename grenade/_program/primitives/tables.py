"""Reading a few rows of a table, and the gradient that holds only those rows."""

from collections.abc import Callable
from typing import Any

from grenade._base.sizes import Extent, lesser, volume
from grenade._base.types import INT64
from grenade._plan import Graph, Value
from grenade._program.primitives.elementwise import Elementwise, elementwise, where
from grenade._program.primitives.movement import Concatenate
from grenade._program.primitives.padding import masked, unpadded
from grenade._program.primitives.products import MatMul
from grenade._program.primitives.reductions import summed
from grenade._program.primitives.sources import CountUp, StopGradient
from grenade._program.primitives.views import view, with_axes
from grenade._program.trace import Array, Primitive, current, present
from grenade._program.types import Axes, Padded, Type, sizes

Optional = Array | None


class CheckIndices(Primitive):
    """x as integers, each checked to be a row. Padding becomes -1.

    Any `counts` have the shape of x, and say how many of the rows each index may choose from.
    """

    rows: Extent
    kind: str = "rows"
    """What the error calls them: "rows", "steps", "extremes" or "exponents"."""
    wraps: bool = False
    """Whether a negative index counts from the end."""

    def type(self, x: Array, lengths: Optional, counts: Optional) -> Type:
        return x.type.with_dtype(INT64)

    def mixed_axes(self, x: Array, lengths: Optional, counts: Optional) -> Axes:
        return ()

    def emit(
        self, graph: Graph, y: Value, x: Value, lengths: Value | None, counts: Value | None
    ) -> None:
        axes = x.batch + x.shape
        shape = {
            "batch": volume(axes[:1]),
            "steps": volume(axes[1:2]),
            "per_step": volume(axes[2:]),
        }
        source = {"integers" if x.dtype == INT64 else "reals": x, "dtype": x.dtype}
        limits = {"counts": counts, "rows": self.rows, "kind": self.kind, "wraps": self.wraps}
        given: dict[str, Any] = {"lengths": lengths, **source, **shape, **limits}
        graph.emit("check_indices", indices=y, essential=self.is_essential, **given)


class RequireIndices(CheckIndices):
    """For the check alone."""

    is_essential = True


class Gather(Primitive):
    """table[indices], for a matrix. An index of -1 gives zeros."""

    only_moves = True
    shared_inputs = (0,)

    def type(self, table: Array, indices: Array) -> Type:
        return indices.type.with_axes(*indices.type.axes, table.shape[1]).with_dtype(table.dtype)

    def gradient(self, dy: Array, y: Array, table: Array, indices: Array) -> list[Array]:
        return [Scatter(table.shape[0])(dy, indices)]

    def mixed_axes(self, table: Array, indices: Array) -> Axes:
        return table.type.axes[:1]

    def emit(self, graph: Graph, y: Value, table: Value, indices: Value) -> None:
        _emit_look_up(graph, y, table, indices, 0.0)


def _emit_look_up(graph: Graph, y: Value, table: Value, indices: Value, max_norm: float) -> None:
    given = {"entries": indices.count, "size": y.columns, "max_norm": max_norm, "dtype": y.dtype}
    graph.emit("look_up", table=table, indices=indices, y=y, **given)


class AmongAll(Elementwise):
    """Checked places, plus the first row of each sample of a `batch` that has `rows` for each.

    It is a plain sum to all but `own_rows.py`.
    """

    batch: tuple[Extent, ...] = ()
    rows: Extent = 0

    @property
    def identity(self) -> tuple[Any, ...]:
        return AmongAll, self.function, self.settings, self.batch, self.rows


def rows_at(table: Array, places: Array) -> Array:
    """table[places] for a matrix, which each sample may have of its own. A place of -1 gives 0."""
    rows, size = table.shape
    if not table.type.batch:
        return Gather()(table, places)
    whole = Type((volume(sizes(table.type.batch)) * rows, size), table.dtype)
    return Gather()(view(table, whole), among_all(places, table.type.batch, rows))


def among_all(places: Array, batch: Axes, rows: Extent) -> Array:
    """Places among one sample's rows, as places among those of every sample end to end."""
    samples = view(CountUp(volume(sizes(batch)))(), Type((), INT64, batch))
    firsts = elementwise("multiply", samples, rows)
    moved = AmongAll("add", (), sizes(batch), rows)(places, firsts)
    may_be_none = Padded in map(type, places.type.all_axes)
    return where(places < 0, -1, moved) if may_be_none else moved


class Scatter(Primitive):
    """A matrix of zeros, to which each row of x is added at its index."""

    rows: Extent

    sums_rows = True

    def type(self, x: Array, indices: Array) -> Type:
        return Type((self.rows, x.shape[-1]), x.dtype)

    def gradient(self, dy: Array, y: Array, x: Array, indices: Array) -> list[Array]:
        return [Gather()(dy, indices)]

    def emit(self, graph: Graph, y: Value, x: Value, indices: Value) -> None:
        shape = {"entries": indices.count, "rows": self.rows, "size": x.columns}
        graph.emit("scatter_rows", x=x, indices=indices, y=y, dtype=x.dtype, **shape)


class LookUp(Gather):
    """`Gather` from a table whose gradient holds touched rows only, with `Embedding`'s settings."""

    max_norm: float
    skipped_row: int
    averages: bool

    only_moves = False

    def gradient(self, dy: Array, y: Array, table: Array, indices: Array) -> list[Array]:
        by_row = _SumByRow(table.shape[0], self.skipped_row, self.averages)
        return [_SpreadRows(table.shape[0])(*by_row.outputs(dy, indices, None, None))]

    def decomposition(self, table: Array, indices: Array) -> Array:
        y, each = Gather()(table, indices), with_axes(indices, *indices.type.axes, 1)
        share = where(elementwise("equal", each, self.skipped_row), 0.0, 1.0)
        if self.averages:
            counts = Scatter(table.shape[0])(where(each < 0, 0.0, 1.0), indices)
            share = share / elementwise("maximum", Gather()(counts, indices), 1)
        (value,) = current().record(self, (StopGradient()(table), indices))
        return value + share * (y - StopGradient()(y))  # type: ignore[no-any-return]

    def emit(self, graph: Graph, y: Value, table: Value, indices: Value) -> None:
        _emit_look_up(graph, y, table, indices, self.max_norm)


class _SumByRow(Primitive):
    """The number and indices of the rows that were read, and the gradient of each."""

    rows: Extent
    skipped_row: int = -1
    averages: bool = False

    def type(self, dy: Array, indices: Array, *bags: Optional) -> tuple[Type, Type]:
        most = lesser(indices.type.elements, self.rows)
        return Type((most + 1,), INT64), Type((most, dy.shape[-1]), dy.dtype)

    def emit(self, graph: Graph, y: Any, dy: Value, *bags: Value | None) -> None:
        names = "indices", "offsets", "values", "touched", "sums"
        given = dict(zip(names, (*bags, *y), strict=True))
        shape = {"bags": dy.rows, "size": dy.columns, "rows": self.rows}
        options = {"skipped_row": self.skipped_row, "average": self.averages}
        graph.emit("sum_by_row", dy=dy, **given, **shape, **options)


class _SpreadRows(Primitive):
    """The whole gradient of a table. Most programs drop it, and keep what `touched_rows` finds."""

    rows: Extent

    def type(self, touched: Array, sums: Array) -> Type:
        return Type((self.rows, sums.shape[1]), sums.dtype)

    def emit(self, graph: Graph, y: Value, touched: Value, sums: Value) -> None:
        graph.emit("spread_rows", touched=touched, sums=sums, y=y, rows=self.rows, size=y.columns)


def spread_rows(touched: Array, sums: Array, rows: Extent) -> Array:
    """The inverse of `touched_rows`."""
    return _SpreadRows(rows)(touched, sums)


def touched_rows(gradient: Array) -> tuple[Array, Array]:
    """A table's gradient as the rows that are not zero: see `_SumByRow`."""
    trace, terms, waiting = current(), [], [gradient]
    while waiting:
        primitive, inputs, *_ = trace.producer(waiting.pop())
        if primitive.identity == (Elementwise, "add", ()):
            waiting += inputs[::-1]  # type: ignore[arg-type]
        else:
            terms.append(trace.producer(inputs[0]) if isinstance(primitive, _SpreadRows) else None)  # type: ignore[arg-type]
    first, (rows, size) = terms[0], gradient.shape
    if first and len(terms) == 1:
        return first.outputs  # type: ignore[return-value]
    alike = [t for t in terms if t and first and t.primitive.identity == first.primitive.identity]
    if first and len(alike) == len(terms) and all(t.inputs[2] is None for t in alike):
        dy, indices = (
            Concatenate(0)(*(_as_rows(term.inputs[i], width) for term in alike))
            for i, width in ((0, size), (1, 1))
        )
        return first.primitive.outputs(dy, indices, None, None)
    is_touched = summed(where(elementwise("equal", gradient, 0), 0.0, 1.0), [False, True])
    indices = where(is_touched, with_axes(CountUp(rows)(), rows, 1), -1)
    return _SumByRow(rows).outputs(gradient, indices, None, None)


def rows_behind(gradient: Array) -> tuple[list[Array], Callable[..., Array]] | None:
    """If it is a table's gradient and a plain sum: its dy and indices, and its function of them."""
    spread, inputs, *_ = current().producer(gradient)
    if not isinstance(spread, _SpreadRows):
        return None
    by_row, (dy, indices, offsets, _), *_ = current().producer(present(inputs)[0])
    if not isinstance(by_row, _SumByRow) or by_row.averages or offsets is not None:
        return None
    return present([dy, indices]), lambda *rows: spread(*by_row.outputs(*rows, None, None))


def _as_rows(x: Any, width: Any) -> Array:
    return view(x, Type((x.type.elements // width, width), x.dtype))


class FromBags(Primitive):
    """Sparse samples made dense: sample i has the entries from offsets[i] up to offsets[i + 1]."""

    result: Type

    def type(self, offsets: Array, indices: Array, values: Array) -> Type:
        return self.result

    def emit(self, graph: Graph, y: Value, offsets: Value, indices: Value, values: Value) -> None:
        bags = {"offsets": offsets, "indices": indices, "values": values}
        graph.emit("from_bags", x=y, bags=y.rows, columns=y.columns, **bags)


class _ToBags(Primitive):
    def type(self, x: Array) -> tuple[Type, Type, Type]:
        most, rows = x.type.elements, x.type.with_axis(-1).elements
        return Type((rows + 1,), INT64), Type((most,), INT64), Type((most,), x.dtype)

    def mixed_axes(self, x: Array) -> Axes:
        return x.type.axes[-1:]

    def emit(self, graph: Graph, y: tuple[Value, ...], x: Value) -> None:
        bags = dict(zip(("offsets", "indices", "values"), y, strict=True))
        graph.emit("to_bags", x=x, bags=x.rows, columns=x.columns, **bags)


class _SumBags(Primitive):
    """x @ table + bias, from the bags of x. The dense x is there only to get its gradient."""

    def type(self, x: Array, table: Array, *others: Optional) -> Type:
        return x.type.with_axis(-1, table.shape[1])

    def gradient(self, dy: Array, y: Array, x: Array, table: Array, *others: Any) -> list[Any]:
        _, offsets, indices, values = others
        rows = _SumByRow(table.shape[0]).outputs(dy, indices, offsets, values)
        return [lambda: MatMul(True)(dy, table, None), _SpreadRows(table.shape[0])(*rows), dy]

    def decomposition(self, x: Array, table: Array, bias: Optional, *bags: Array) -> Any:
        return MatMul(False)(x, table, bias)

    def mixed_axes(self, x: Array, *others: Optional) -> Axes:
        return x.type.axes[-1:]

    def emit(self, graph: Graph, y: Value, x: Value, *others: Value | None) -> None:
        given = dict(zip(("table", "bias", "offsets", "indices", "values"), others, strict=True))
        graph.emit("sum_bags", y=y, bags=y.rows, size=y.columns, **given)


def sparse_product(x: Array, table: Array, bias: Optional) -> Array:
    """x @ table + bias, in time proportional to the entries of x that are not zero."""
    primitive, inputs, *_ = current().producer(x := masked(unpadded(x, -1)))
    bags = inputs if isinstance(primitive, FromBags) else _ToBags().outputs(StopGradient()(x))
    return _SumBags()(x, table, bias, *bags)
