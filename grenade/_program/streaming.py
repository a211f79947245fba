"""Rewrites a program on whole sequences as one that takes them a few steps at a time.

What it remembers comes in by the ports "past:N" and goes out by "next:N", so a call that fails has
changed nothing. Only the caches, "cache:N", are written in place. A stream starts from zeros.
"""

from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

from grenade._base.sizes import Extent, Size, lesser, symbol
from grenade._base.types import INT64
from grenade._program.attention_fusion import with_attention_fused
from grenade._program.past import NEEDS_ALL_STEPS, CannotStream
from grenade._program.primitives.attention import UNLIMITED
from grenade._program.primitives.elementwise import Cast, where
from grenade._program.primitives.movement import Broadcast
from grenade._program.primitives.sources import literal, literal_value, load, store
from grenade._program.primitives.views import View
from grenade._program.simplify import dce
from grenade._program.timing import Timing, clocks_of, has_steps, held, surplus
from grenade._program.trace import Array, Equation, Primitive, Trace, current, present
from grenade._program.types import Type

CAPACITY = symbol("capacity")
"""The steps that a cache without a window has room for."""

_SEES_LATER_STEPS = "it gives each step something that depends on later ones"


class Cache(NamedTuple):
    type: Type
    """The last axis but one is that of the slots."""
    window: int


class Obstacle(NamedTuple):
    equation: Equation
    reason: str

    def __str__(self) -> str:
        return f"{self.equation.place} cannot run a step at a time: {self.reason}"


class Streamed(NamedTuple):
    equations: list[Equation]
    memory: list[Type]
    caches: list[Cache]
    obstacles: list[Obstacle]
    """Unless there are none, the equations mean nothing."""
    remembering: list[Equation]
    """The equations of the whole program that the memory and the caches serve."""


def streamed(whole: Trace, carried: Collection[Array] = (), substitute: Any = None) -> Streamed:
    """`carried` is the state that the caller hands from each call to the next."""
    equations, twins = with_attention_fused(dce(whole.equations), whole.dtype)
    with Trace(whole.dtype) as trace:
        trace.substitute, past = substitute, _StreamPast([twins.get(x, x) for x in carried])
        past.rewrite(equations)
    return Streamed(trace.equations, past.memory, past.caches, past.obstacles, past.remembering)


class _StreamPast:
    """The `Past` that primitives see."""

    whole: Equation

    def __init__(self, carried: Collection[Array] = ()) -> None:
        self.memory: list[Type] = []
        self.caches: list[Cache] = []
        self.obstacles: list[Obstacle] = []
        self.remembering: list[Equation] = []
        self._carried, self._timing = carried, Timing()
        self._twins: dict[Array | None, Any] = {None: None}
        self._slots: dict[Array, int] = {}
        self._positions: dict[str, Array] = {}
        self._provisional: set[Array | None] = set()
        """The arrays that sum up the sequence so far, and so change with every step."""
        self._is_settled = False

    def rewrite(self, equations: Iterable[Equation]) -> None:
        for equation in equations:
            self.whole, self._is_settled = equation, False
            current().place, current().phase = equation.place, equation.phase
            try:
                found = self._outputs([self._twins[x] for x in equation.inputs])
            except CannotStream as error:
                blamed = self._timing.blamed(equation)
                self.obstacles.append(Obstacle(blamed, str(error)))
                found = [None if y is None else self._stand_in(y) for y in equation.outputs]
            found = [found] if isinstance(found, Array) else found
            pairs = zip(equation.outputs, found, strict=False)
            self._twins.update((whole, y) for whole, y in pairs if whole is not None)
            self._timing.note(equation)

    def _outputs(self, inputs: list[Any]) -> Any:
        primitive, given, outputs = self.whole[:3]
        is_provisional = not self._provisional.isdisjoint(given)
        if not clocks_of(self.whole):
            found = current().record(primitive, tuple(inputs))
        elif is_provisional and any(map(has_steps, outputs)):
            raise CannotStream(_SEES_LATER_STEPS)
        else:
            self._timing.require_one_axis(self.whole)
            found = primitive.streamed(self, *inputs)
            is_provisional = not self._is_settled
        if is_provisional:
            self._provisional.update(y for y in present(outputs) if not has_steps(y))
        return found

    def _stand_in(self, whole: Array) -> Array:
        return load(f"unknown:{len(self._twins)}", held(whole.type))

    def apart(self, primitive: Primitive, *inputs: Array | None) -> Any:
        self._timing.require_apart(self.whole)
        changed = {name: held(value) for name, value in vars(primitive).items()}
        return current().record(primitive.but(**changed), inputs)

    def surplus(self, size: Extent) -> int | None:
        return surplus(size)

    def require_in_step(self) -> None:
        self._timing.require_in_step(self.whole)

    def position(self) -> Array:
        (clock,) = clocks_of(self.whole)
        self._remember()
        if clock not in self._positions:
            position = self._positions[clock] = self._slot(Type((), INT64))
            self.keep(position, position + literal(symbol(clock), INT64))
        return self._positions[clock]

    def so_far(self, size: Size) -> Array:
        (clock,) = clocks_of(self.whole)
        if surplus(size, multiples=True) != 0:
            return self.position() + literal(size, INT64)
        steps = self.position() + literal(symbol(clock), INT64)
        return steps * literal(size // symbol(clock), INT64)

    def resumed(self, first: Array) -> Array:
        self._require_final()
        if has_steps(first):
            raise CannotStream(NEEDS_ALL_STEPS)
        source = _source(first)
        if any(source is self._twins.get(x) for x in self._carried):
            return first
        self._remember()
        x = self._slot(first.type)
        if literal_value(source) == 0:
            return x
        chosen = where(self.position() > 0, x, first)
        self._slots[chosen] = self._slots[x]
        return chosen

    def keep(self, resumed: Array, last: Array) -> None:
        if resumed in self._slots:
            store(f"next:{self._slots[resumed]}", last)

    def settled(self, x: Array) -> Array:
        self.keep(x := self.resumed(x), x)
        self._is_settled = True
        return x

    def cache(self, before: int, after: int, window: int | None) -> Array:
        self._remember()
        window = min(window or UNLIMITED, UNLIMITED)
        slots = CAPACITY if window == UNLIMITED else lesser(CAPACITY, window)
        type = present(self.whole.inputs)[0].type.with_axes(before, slots, after)
        self.caches.append(Cache(type, window))
        return load(f"cache:{len(self.caches) - 1}", type)

    def require_no_memory(self, variables: Iterable[Array], equations: Iterable[Equation]) -> None:
        with Trace(current().dtype):
            inner = _StreamPast()
            for x in variables:
                inner._twins[x] = inner._stand_in(x)
            inner.rewrite(equations)
        for obstacle in inner.obstacles:
            raise CannotStream(obstacle.reason)
        if inner.remembering or inner._provisional:
            raise CannotStream("in the step of a scan, what needs earlier steps starts again")

    def _require_final(self) -> None:
        """What is remembered must not depend on what later steps will change."""
        if not self._provisional.isdisjoint(self.whole.inputs):
            raise CannotStream(NEEDS_ALL_STEPS)

    def _remember(self) -> None:
        self._require_final()
        self.remembering.append(self.whole)

    def _slot(self, type: Type) -> Array:
        x = load(f"past:{len(self.memory)}", type)
        self._slots[x] = len(self.memory)
        self.memory.append(type)
        return x


def _source(x: Array) -> Array:
    """The array that x has its values from."""
    while isinstance((equation := current().producer(x)).primitive, Broadcast | Cast | View):
        (x,) = present(equation.inputs)
    return x
