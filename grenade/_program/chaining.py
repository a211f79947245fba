"""Builds one chain from elementwise equations."""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np

from grenade._base.sizes import Extent
from grenade._plan import Graph, Value
from grenade._plan.chains import MOST_OPERANDS, MOST_STEPS, ChainOp
from grenade._program.primitives.elementwise import Elementwise
from grenade._program.primitives.memory import Access, emit_chain, whole
from grenade._program.strided_views import StridedView
from grenade._program.trace import Array, Equation, Primitive, present
from grenade._program.types import Type


class Kind(NamedTuple):
    """What equations must share to be in one chain."""

    dtype: np.dtype[Any]
    domain: tuple[Extent, ...]

    @property
    def in_order(self) -> Access:
        return whole(Type(self.domain, self.dtype))


class Chain(Primitive):
    """Steps on numbered values: its operands, and then the result of each step."""

    kind: Kind
    operands: tuple[Access | float | Extent, ...]
    """How each input is read, with the numbers that need no memory among them."""
    steps: tuple[ChainOp, ...]
    results: tuple[tuple[int, Access], ...]
    """Where each is written. Several chains may fill one output between them."""

    def emit(self, graph: Graph, ys: tuple[Value, ...], *inputs: Value) -> None:
        values = iter(inputs)
        operands = [(next(values), o) if isinstance(o, Access) else o for o in self.operands]
        outputs = [(number, y, how) for (number, how), y in zip(self.results, ys, strict=True)]
        emit_chain(graph, *self.kind, operands, self.steps, outputs)


class OpenChain:
    """Until it is closed, values are numbered -1, -2, ... if read, and 0, 1, ... if computed."""

    def __init__(self, kind: Kind, is_needed_beyond: Callable[[Array, set[int]], bool]) -> None:
        """`is_needed_beyond(y, ids)` says whether any equation but those reads y."""
        self.kind, self._in_order, self._is_needed_beyond = kind, kind.in_order, is_needed_beyond
        self.values: dict[Array | None, int] = {}
        self._reads: dict[Hashable, tuple[int, StridedView]] = {}
        self._steps: list[ChainOp] = []
        self._copies: list[tuple[Array, int, Access]] = []
        self._members: list[Equation] = []

    def holds(self, reading: StridedView) -> bool:
        return reading.source in self.values and reading.how == self._in_order

    def reads(self, source: Array | None) -> bool:
        return any(reading.source is source for _, reading in self._reads.values())

    def has_room(self, equations: int) -> bool:
        """For that many more, each of which may read three new operands and keep its result."""
        spare = MOST_OPERANDS - len(self._reads) - len(self._copies) - 4 * equations
        has_steps = len(self._steps) + equations <= MOST_STEPS
        return has_steps and (len(self.values) <= spare or len(self._kept()) <= spare)

    def compute(self, equation: Equation, strided_views: list[StridedView]) -> None:
        primitive, operands = equation.primitive, tuple(map(self._value, strided_views))
        self._members.append(equation)
        if isinstance(primitive, Elementwise):
            self.values[equation.outputs[0]] = len(self._steps)
            self._steps.append(ChainOp(primitive.function, operands, primitive.settings))
        else:  # a cast, which reading has done
            self.values[equation.outputs[0]] = operands[0]

    def copy(self, equation: Equation, reading: StridedView, target: Access) -> None:
        """Into some of the elements of the equation's output."""
        self._members.append(equation)
        self._copies.append((present(equation.outputs)[0], self._value(reading), target))

    def _value(self, reading: StridedView) -> int:
        if self.holds(reading):
            return self.values[reading.source]
        key = repr(reading.how) if reading.source is None else reading
        return self._reads.setdefault(key, (-1 - len(self._reads), reading))[0]

    def _kept(self) -> list[Array]:
        inside = {*map(id, self._members)}
        return [y for y in present(self.values) if self._is_needed_beyond(y, inside)]

    def closed(self) -> Equation:
        def number(value: int) -> int:
            return -1 - value if value < 0 else len(self._reads) + value

        written = [(y, self.values[y], self._in_order) for y in self._kept()] + self._copies
        strided_views = [reading for _, reading in self._reads.values()]
        chain = Chain(
            self.kind,
            tuple(reading.how for reading in strided_views),
            tuple(s._replace(operands=tuple(map(number, s.operands))) for s in self._steps),
            tuple((number(value), how) for _, value, how in written),
        )
        inputs = tuple(present(reading.source for reading in strided_views))
        outputs = tuple(y for y, *_ in written)
        return Equation(chain, inputs, outputs, False, *self._members[-1][4:])
