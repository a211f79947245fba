"""The primitive of a loop. Its gradient is another loop, which goes the other way."""

from collections.abc import Container, Iterable, Sequence
from functools import partial
from typing import Any

from grenade._base.sizes import Extent, Size
from grenade._plan import Graph, Value
from grenade._program.gradient import gradients_through
from grenade._program.loops.body import Body, Emitter, stack_type
from grenade._program.loops.totals import Totals
from grenade._program.loops.turn import Turn
from grenade._program.primitives.elementwise import Cast, Elementwise, where
from grenade._program.primitives.movement import Broadcast, zeros
from grenade._program.primitives.recurrence import Recur
from grenade._program.primitives.sequences import AfterHistory
from grenade._program.primitives.sources import Copy, Literal
from grenade._program.primitives.views import View
from grenade._program.trace import Array, Equation, Primitive, current, present
from grenade._program.types import Type

_CHEAP = frozenset({"negative", "add", "subtract", "multiply", "square"})


class Scan(Primitive):
    """Runs `body` once for each turn. An input or output that nothing needs may become None."""

    turns: Extent
    body: Body
    backwards: bool = False
    is_carried: bool = False
    """Its state is the layer's, so a later call can go on where it ends."""

    @property
    def identity(self) -> tuple[Any, ...]:
        return (self,)

    def type(self, *inputs: Array) -> tuple[Type, ...]:
        stacks = (stack_type(self.turns, x.type) for x in self.body.stacked)
        return *(x.type for x in self.body.states), *stacks

    def inner_equations(self) -> Iterable[Equation]:
        return self.body.equations

    def narrowed(self, equation: Equation, needed: Container[Array | None]) -> Equation:
        outputs = tuple(y if y in needed else None for y in equation.outputs)
        _, used = self.body.needed([y is not None for y in outputs])
        pairs = zip(self.body.variables, equation.inputs, strict=True)
        inputs = tuple(x if variable in used else None for variable, x in pairs)
        return equation._replace(inputs=inputs, outputs=outputs)

    def why_not_streaming(self, *inputs: Array) -> str | None:
        if isinstance(self.turns, Size) and not self.is_carried:
            return "its scan starts again at every call"
        for primitive, operands, *_ in self.body.equations:
            is_recurrent = isinstance(primitive, Recur | AfterHistory)
            if is_recurrent and _has_free_size(operands):
                return "a recurrent layer in the step of a scan starts again at every call"
            if reason := primitive.why_not_streaming(*operands):
                return reason
        return None

    def emit(self, graph: Graph, y: tuple[Value | None, ...], *inputs: Value | None) -> Any:
        return Emitter(graph, self.body, self.turns, backwards=self.backwards).emit(y, inputs)

    def gradient(self, dy: Sequence[Array | None], y: Sequence[Array], *inputs: Array) -> list[Any]:
        body, count = self.body, len(self.body.states)
        given = dict(zip(body.variables, inputs, strict=True))
        turn = Turn(self.turns, None if body.is_real is None else given[body.is_real])
        stacks = {x: given[x] for x in body.slices} | dict(
            zip(body.stacked, y[count:], strict=True)
        )
        twins = {x: given[x] for x in body.captured}
        twins |= {x: turn.slice(stacks[x], x.type) for x in body.states + body.slices}
        fixed = {*body.captured, *(e.outputs[0] for e in body.equations if not e.inputs)}
        equations = [_twin(equation, twins, stacks, fixed, turn) for equation in body.equations]

        dstates = {x: turn.state(x.type) for x in body.states if x.dtype.kind == "f"}
        pairs = zip(body.states, body.nexts, strict=True)
        seeds = [(after, dstates[state]) for state, after in pairs if state in dstates]
        for x, dstack in zip(body.stacked, dy[count:], strict=True):
            seeds += [] if dstack is None else [(x, turn.slice(dstack, x.type))]
        sources = [x for x in body.variables if x.dtype.kind == "f"]
        found = gradients_through(
            equations,
            [(twins[x], seed) for x, seed in _where_real(seeds, turn)],
            [twins[x] for x in sources],
        )
        parts = {x: part for x, part in zip(sources, found, strict=True) if part is not None}

        totals = Totals(turn)
        kept = {x: parts[x] for x in body.slices if x in parts}
        results = {x: totals.of(parts[x]) for x in body.captured if x in parts}
        results |= {x: partial(turn.stack, part) for x, part in kept.items()}
        results |= {state: partial(turn.last, dstate) for state, dstate in dstates.items()}
        dlasts = dict(zip(body.states, dy, strict=False))
        firsts = [_or_zeros(dlasts[state], state) for state in dstates] + totals.firsts
        nexts = [_or_zeros(parts.get(state), state) for state in dstates] + totals.nexts
        loop(
            turn,
            turn.cut(),
            firsts,
            nexts,
            [*kept.values(), *totals.kept],
            backwards=not self.backwards,
        )
        return [results.get(x) for x in body.variables]


def loop(
    turn: Turn,
    equations: list[Equation],
    firsts: list[Array],
    nexts: list[Array],
    kept: list[Array],
    **settings: bool,
) -> None:
    """Records the loop. Then the turn has its last states, and the stacks of what is `kept`."""
    body, others = turn.body(equations, nexts, kept)
    turn.close(body, Scan(turn.turns, body, **settings).outputs(*firsts, *others))


def _or_zeros(gradient: Array | None, x: Array) -> Array:
    return zeros(x.type) if gradient is None else gradient


def _has_free_size(operands: Iterable[Array | None]) -> bool:
    return any(isinstance(size, Size) for x in present(operands) for size in x.shape)


def _twin(
    equation: Equation,
    twins: dict[Array, Array],
    stacks: dict[Array, Array],
    fixed: Container[object],
    turn: Turn,
) -> Equation:
    """The equation in a turn of the gradient, whose arrays are computed again or read back."""
    primitive, inputs, outputs = equation[:3]
    operands = tuple(None if x is None else twins[x] for x in inputs)
    if _is_recomputed(equation, fixed):
        with current().set(place=equation.place):
            results = current().record(primitive, operands)
    else:
        results = tuple(None if y is None else turn.slice(stacks[y], y.type) for y in outputs)
    twins.update(zip(present(outputs), present(results), strict=True))
    return equation._replace(inputs=operands, outputs=results)


def _is_recomputed(equation: Equation, fixed: Container[object]) -> bool:
    """Whether it takes next to no time, and needs no more stacks than its own would be."""
    primitive = equation.primitive
    if isinstance(primitive, Elementwise) and primitive.function in _CHEAP:
        return sum(x not in fixed for x in {*present(equation.inputs)}) == 1
    return isinstance(primitive, Literal | View | Copy | Broadcast | Cast)


def _where_real(seeds: list[tuple[Array, Array]], turn: Turn) -> list[tuple[Array, Array]]:
    """One seed for each array, which is zero in turns that are padding."""
    totals: dict[Array, Array] = {}
    for x, seed in seeds:
        totals[x] = totals[x] + seed if x in totals else seed
    if (is_real := turn.is_real) is None:
        return [*totals.items()]
    return [
        (x, where(is_real, dx, 0) if turn.has_padding(x.type) else dx) for x, dx in totals.items()
    ]
