"""Where each sample indexes its own array, a plan needs no places among all the samples' rows.

`numpy/gathering.py` writes those, so that gradients and exports know of only one `Gather`.
"""

from grenade._base.sizes import Extent, volume
from grenade._plan import Graph, Value
from grenade._program.primitives.tables import AmongAll, Gather, Scatter
from grenade._program.trace import Equation, Primitive, present
from grenade._program.types import sizes

# More terms than this in one row are summed in pieces, which only the general kernel does.
_MOST_SCATTERED = 8192


class _OwnRows(Primitive):
    samples: Extent
    rows: Extent
    """Those of each sample."""
    scatters: bool

    def emit(self, graph: Graph, y: Value, x: Value, places: Value) -> None:
        size = x.columns if self.scatters else y.columns
        shape = {"samples": self.samples, "entries": places.size, "rows": self.rows, "size": size}
        given = {"indices": places, "stride": places.size if places.batch else 0, **shape}
        if self.scatters:
            graph.emit("scatter_own", x=x, tables=y, dtype=x.dtype, **given)
        else:
            graph.emit("look_up_own", tables=x, y=y, dtype=x.dtype, **given)


def with_own_rows(equations: list[Equation]) -> list[Equation]:
    if not any(type(each.primitive) in (Gather, Scatter) for each in equations):
        return equations
    producers = {each.outputs[0]: each for each in equations if each.outputs}

    def rewritten(equation: Equation) -> Equation:
        kind, inputs = type(equation.primitive), equation.inputs
        source = producers.get(inputs[1]) if kind in (Gather, Scatter) else None
        if source is None or not isinstance(source.primitive, AmongAll):
            return equation
        places, among_all = present(source.inputs)[0], present(source.outputs)[0]
        batch, entries = sizes(among_all.type.batch), volume(places.shape)
        is_short = isinstance(entries, int) and entries <= _MOST_SCATTERED
        is_whole = sizes(places.type.batch) in ((), batch) and batch == source.primitive.batch
        table = present(inputs if kind is Gather else equation.outputs)[0]
        is_whole &= table.shape[0] == volume(batch) * source.primitive.rows
        if not is_whole or not (kind is Gather or is_short):
            return equation
        primitive = _OwnRows(volume(batch), source.primitive.rows, kind is Scatter)
        return equation._replace(primitive=primitive, inputs=(inputs[0], places))

    return [*map(rewritten, equations)]
