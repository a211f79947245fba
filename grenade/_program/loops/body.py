"""The equations of one iteration of a loop, and how they become a loop in a plan."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from grenade._base.sizes import Extent, volume
from grenade._base.types import INT64
from grenade._plan import Cursor, Graph, Value
from grenade._plan.instructions import Limits
from grenade._program.emit import emit
from grenade._program.primitives.memory import stored_as
from grenade._program.primitives.sources import Load, Place, Store
from grenade._program.primitives.views import View
from grenade._program.trace import Array, Equation, present
from grenade._program.types import Type, sizes


def stack_type(iterations: Extent, each: Type) -> Type:
    """Every iteration's array, batch and all, one after another."""
    return Type((iterations, *sizes(each.all_axes)), each.dtype)


class Body(NamedTuple):
    """A loop takes each first state, a stack for each slice, and the arrays that it captures.

    It gives each last state, and a stack for each array that is `stacked`.
    """

    equations: tuple[Equation, ...]
    states: tuple[Array, ...]
    slices: tuple[Array, ...]
    captured: tuple[Array, ...]
    nexts: tuple[Array, ...]
    """What each state is in the next iteration."""
    stacked: tuple[Array, ...]
    """Every array that it computes, as a gradient may want any. Few of the stacks are made."""
    is_real: Array | None
    """The slice that says for which samples the iteration is not padding. For the others the state
    stays as it is, and what is stacked is finite and has no gradient. It may also be a state."""
    limit: Array | None = None
    """A state or a captured array that says how many iterations each sample needs. Those that none
    needs do not run, and their part of each stack holds anything at all."""

    @property
    def variables(self) -> tuple[Array, ...]:
        """One for each of the loop's inputs."""
        return self.states + self.slices + self.captured

    def needed(self, is_wanted: Sequence[bool]) -> tuple[list[Equation], set[Array]]:
        """The equations and the arrays that lead to some of the loop's outputs."""
        outputs = zip(self.states + self.stacked, is_wanted, strict=True)
        waiting = present([self.is_real, self.limit, *(x for x, wanted in outputs if wanted)])
        nexts = dict(zip(self.states, self.nexts, strict=True))
        makers = {y: number for number, e in enumerate(self.equations) for y in present(e.outputs)}
        needed: set[Array] = set()
        unread: set[int] = set()
        kept: dict[int, Equation] = {}
        while waiting or unread:
            if not waiting:  # only now, so that an inner loop is asked for many outputs at once
                equation = self.equations[number := unread.pop()]
                kept[number] = equation.primitive.narrowed(equation, needed)
                waiting = present(kept[number].inputs)
            elif (x := waiting.pop()) not in needed:
                needed.add(x)
                waiting += present([nexts.get(x)])
                unread.update([makers[x]] if x in makers else [])
        return [kept[number] for number in sorted(kept)], needed


def has_padding(type: Type, is_real: Array | None) -> bool:
    """Whether an array has a part for each sample that an iteration may be padding for."""
    samples = () if is_real is None else is_real.type.batch
    return bool(samples) and type.batch[: len(samples)] == samples


class Emitter:
    """Gives the body a port for each array that goes in or out, and each port its cursor."""

    def __init__(self, graph: Graph, body: Body, iterations: Extent, *, backwards: bool) -> None:
        self.graph, self.body, self.iterations, self.backwards = graph, body, iterations, backwards
        self.cursors: dict[str, Cursor] = {}
        self.loads: dict[Array, Place] = {}
        self.stores: list[tuple[Array, Place, Place | None]] = []
        """Each with where it comes from instead in a iteration that is padding."""
        self.handed_on: list[tuple[Array, Place, Place]] = []
        """The states that are copied back at the end of each iteration: from where, and to."""

    def emit(
        self, outputs: Sequence[Value | None], inputs: Iterable[Value | None]
    ) -> list[Value | None]:
        """Returns where the outputs are."""
        body, count = self.body, len(self.body.states)
        given = dict(zip(body.variables, inputs, strict=True))
        equations, _ = body.needed([y is not None for y in outputs])
        viewed: dict[Any, Any] = {
            e.outputs[0]: e.inputs[0] for e in equations if isinstance(e.primitive, View)
        }
        unmade = {x: y for x, y in zip(body.stacked, outputs[count:], strict=True) if y}
        lasts: list[Value | None] = []
        stacks: dict[Array, Value] = {}
        for state, after in zip(body.states, body.nexts, strict=True):
            if (first := given[state]) is None:
                lasts.append(None)
                continue
            if body.limit is not None:
                lasts.append(self._keep_in_place(state, after, first))
                given[state] = lasts[-1]
                continue
            source = viewed.get(after, after)
            shares = source in unmade and source not in {*body.states}
            last, *made = self._carry(state, after, first, is_stacked=shares or state in unmade)
            lasts.append(last)
            for x, stack in zip((state, source), made[: 1 + shares], strict=False):
                if unmade.pop(x, None):
                    stacks[x] = stack
        for x, stack in unmade.items():
            stacks[x] = stack
            self.stores.append((x, self._port(x, self._along(stack)), None))
        for x in body.slices:
            if value := given[x]:
                self.loads[x] = self._port(x, self._along(value))
        for x in body.captured:
            if value := given[x]:
                self.loads[x] = self._port(x, Cursor(value))
        counts = None if body.limit is None else given[body.limit]
        self._emit_loop(equations, Limits(counts, self.backwards) if counts else None)
        return [*lasts, *map(stacks.get, body.stacked)]

    def _port(self, x: Array, cursor: Cursor) -> Place:
        self.cursors[name := f"slice{len(self.cursors)}"] = cursor
        return Place(name, x.type.elements)

    def _along(self, stack: Value, skipped: int = 0) -> Cursor:
        if self.backwards:
            return Cursor(stack, self.iterations - 1 + skipped, -1)
        return Cursor(stack, skipped, 1)

    def _carry(self, state: Array, after: Array, first: Value, *, is_stacked: bool) -> list[Value]:
        """The last state and, if it is stacked, its stacks from before and after each iteration.

        Those are one buffer. Otherwise the state goes to and fro between two slices.
        """
        size, iterations = state.type.elements, self.iterations
        memory = self.graph.buffer((iterations + 1 if is_stacked else 2) * size, first.dtype)
        if is_stacked:
            lead = int(self.backwards)
            start, end = lead * iterations, (1 - lead) * iterations
            cursors = self._along(memory, lead), self._along(memory, 1 - lead)
            stacks = [memory.shifted(lead * size), memory.shifted((1 - lead) * size)]
        else:
            start, end, stacks = 0, iterations - iterations // 2 * 2, []
            cursors = Cursor(memory, 0, 1, alternates=True), Cursor(memory, 1, -1, alternates=True)
        self.graph.copy(first, memory.shifted(start * size))
        self.loads[state] = self._port(state, cursors[0])
        self.stores.append((after, self._port(state, cursors[1]), self.loads[state]))
        return [memory.shifted(end * size), *stacks]

    def _keep_in_place(self, state: Array, after: Array, first: Value) -> Value:
        """For a loop that may stop at any iteration, the last state must be where the first was."""
        memory, spare = (self.graph.buffer(state.type.elements, first.dtype) for _ in range(2))
        self.graph.copy(first, memory)
        place = self.loads[state] = self._port(state, Cursor(memory))
        self.stores.append((after, next_place := self._port(state, Cursor(spare)), place))
        self.handed_on.append((state, next_place, place))
        return memory

    def _emit_loop(self, equations: list[Equation], limits: Limits | None) -> None:
        graph, inner = self.graph, Graph(self.graph.dtype, fast=self.graph.fast)
        where = graph.place, "forward"
        loads = [Equation(Load(at, x.type), (), (x,), True, *where) for x, at in self.loads.items()]
        stores = [Equation(Store(at), (x,), (), False, *where) for x, at, _ in self.stores]
        # An iteration is all of one phase, whatever gradients its step takes.
        emit(
            [*loads, *(e._replace(phase="forward") for e in equations), *stores],
            inner,
            rereads=True,
        )
        inner.place = graph.place
        if (is_real := self.body.is_real) is not None:
            mask = self.loads[is_real].memory(inner, is_real.dtype)
            for x, place, instead in self.stores:
                if has_padding(x.type, is_real) and (instead or x.dtype != INT64):
                    y = place.memory(inner, x.dtype)
                    rest = sizes(x.type.all_axes[len(is_real.type.batch) :])
                    inner.emit(
                        "hold_rows",
                        is_real=mask,
                        x=y,
                        instead=instead and instead.memory(inner, x.dtype),
                        y=y,
                        rows=mask.count,
                        size=volume(rest),
                        dtype=stored_as(x.dtype),
                    )
        for x, *places in self.handed_on:
            inner.copy(*(place.memory(inner, x.dtype) for place in places))
        leading = [size for x, *_ in self.stores for size in sizes(x.type.all_axes[:1])]
        graph.loop(self.iterations, inner, self.cursors, leading[0] if leading else 1, limits)
