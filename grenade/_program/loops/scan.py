"""The primitive of a loop."""

from collections.abc import Container, Iterable, Sequence
from functools import partial
from typing import Any

from grenade._base.sizes import Extent, Size
from grenade._plan import Graph, Value
from grenade._program.loops.body import Body, Emitter, stack_type
from grenade._program.loops.reversal import Reversal
from grenade._program.primitives.recurrence import Recur
from grenade._program.primitives.sequences import AfterHistory
from grenade._program.trace import Array, Equation, Primitive, present
from grenade._program.types import Type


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
        other_way = partial(Scan, self.turns, backwards=not self.backwards)
        return Reversal(self.turns, self.body, inputs, y).gradients(dy, other_way)


def _has_free_size(operands: Iterable[Array | None]) -> bool:
    return any(isinstance(size, Size) for x in present(operands) for size in x.shape)
