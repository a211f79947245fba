"""Turns a program into a plan's instructions."""

from collections import Counter

from grenade._plan import Graph, Value
from grenade._program.fuse import fuse
from grenade._program.in_place import with_parts_copied
from grenade._program.own_rows import with_own_rows
from grenade._program.packing import with_packed_reads
from grenade._program.primitives.memory import stored_as, value_of
from grenade._program.primitives.sources import Store
from grenade._program.primitives.views import View
from grenade._program.simplify import dce, simplify, with_slopes_joined
from grenade._program.stencils import with_stencils_gathered
from grenade._program.trace import Array, Equation, present


def emit(equations: list[Equation], graph: Graph, *, rereads: bool = False) -> None:
    """With `rereads`, what is stored stays as it is, so the program may go on to read it there."""
    equations = with_packed_reads(with_own_rows(with_slopes_joined(simplify(equations))))
    equations = with_parts_copied(dce(with_stencils_gathered(dce(equations))))
    equations = dce(fuse(equations, graph.dtype))
    values: dict[Array | None, Value | None] = {
        None: None,
        **_destinations(equations, graph, rereads),
    }
    for equation in equations:
        graph.place, graph.phase = equation.place, equation.phase
        for y in present(equation.outputs):
            memory = values.get(y) or graph.buffer(y.type.elements, stored_as(y.dtype))
            values[y] = value_of(y.type, memory)
        outputs = equation.packed(values[y] for y in equation.outputs)
        inputs = (values[x] for x in equation.inputs)
        if elsewhere := equation.primitive.emit(graph, outputs, *inputs):
            found = (elsewhere,) if equation.is_single else elsewhere
            for result, held in zip(equation.outputs, found, strict=True):
                values[result] = None if result is None else value_of(result.type, held)
    graph.place = ""


def _destinations(
    equations: list[Equation], graph: Graph, rereads: bool
) -> dict[Array | None, Value]:
    """An array that is only stored is computed where it is to go."""
    sources: dict[Array | None, Array | None] = {}
    readers: Counter[Array | None] = Counter()
    stores: dict[Array | None, Value] = {}
    phases: dict[Array | None, str] = {}
    for primitive, inputs, outputs, _, _, phase in equations:
        inputs = tuple(sources.get(x, x) for x in inputs)
        phases.update(dict.fromkeys(outputs, phase))
        if isinstance(primitive, View):
            sources[outputs[0]] = inputs[0]
        elif isinstance(primitive, Store) and inputs[0] is not None:
            stores.setdefault(inputs[0], primitive.place.memory(graph, inputs[0].dtype))
            if phases[inputs[0]] != phase:  # another plan, with other ports
                readers.update(inputs)
        else:
            readers.update(inputs)
    return {x: memory for x, memory in stores.items() if rereads or not readers[x]}
