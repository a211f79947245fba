"""The reverse walk. It only appends equations, so its result can be differentiated again."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from grenade._program.in_place import sum_of
from grenade._program.primitives.movement import with_spreads_joined, zeros
from grenade._program.primitives.reductions import fitted
from grenade._program.primitives.sources import Fresh, literal
from grenade._program.simplify import cse
from grenade._program.trace import Array, Equation, current, present

# An array's gradients are added in the order of its uses, but no more than these wait in memory.
_MOST_WAITING = 8


def gradients(
    seeds: Iterable[tuple[Array, Array]], sources: Sequence[Array], start: int = 0
) -> list[Array | None]:
    """The gradient of each source, or None for zero, given a (result, its gradient) for each seed.

    No equation before number `start` may read a source.
    """
    return gradients_through(current().equations[start:], seeds, sources)


def gradients_through(
    equations: list[Equation], seeds: Iterable[tuple[Array, Array]], sources: Sequence[Array]
) -> list[Array | None]:
    trace, active = current(), set(sources)
    # What inner gradients computed from variables of their own is walked only once.
    equations, twins = cse(
        equations, lambda e: type(e.primitive) is Fresh and e.outputs[0] not in active
    )
    path = _depending_on(active, equations)
    wanted, reached = (
        set(sources),
        dict[Array | None, Array | None](),
    )  # some sources are results too
    waiting: defaultdict[Array, list[Array]] = defaultdict(list)

    def total(x: Array | None) -> Array | None:
        parts = None if x is None else waiting.pop(x, None)
        return sum_of(with_spreads_joined(parts)[::-1]) if parts else None

    def add(x: Array, part: Array) -> None:
        if len(waiting[x]) == _MOST_WAITING:
            waiting[x] = present([total(x)])
        waiting[x].append(fitted(part, x.type))

    for result, seed in seeds:
        add(twins.get(result, result), seed)
    for equation in reversed(path):
        primitive, inputs, outputs = equation[:3]
        with trace.setting(place=equation.place):
            if not present(incoming := [*map(total, outputs)]):
                continue
            reached.update((y, dy) for y, dy in zip(outputs, incoming, strict=True) if y in wanted)
            found = primitive.gradient(equation.packed(incoming), equation.packed(outputs), *inputs)
            for x, part in zip(inputs, found, strict=False):
                if x in active and part is not None:
                    add(x, part() if callable(part) else part)
    return [reached.get(source) if source in reached else total(source) for source in sources]


def gradients_of(number: Array, sources: Sequence[Array], start: int = 0) -> list[Array]:
    """The gradient of one number by each source, zeros included."""
    found = gradients([(number, literal(1, number.dtype))], sources, start)
    return [zeros(x.type) if dx is None else dx for x, dx in zip(sources, found, strict=True)]


def _depending_on(active: set[Array], equations: list[Equation]) -> list[Equation]:
    """The equations that a change in the active arrays would reach. Their floats become active."""
    path = []
    for equation in equations:
        if not active.isdisjoint(equation.inputs):
            path.append(equation)
            active.update(y for y in present(equation.outputs) if y.dtype.kind == "f")
    return path
