"""The primitive of a loop."""

from collections.abc import Container, Iterable, Sequence
from functools import partial
from typing import Any

from grenade._base.sizes import Extent
from grenade._plan import Graph, Value
from grenade._program.loops.body import Body, Emitter, stack_type
from grenade._program.loops.reversal import Reversal
from grenade._program.past import CannotStream, Past
from grenade._program.trace import Array, Equation, Primitive
from grenade._program.types import Type


class Scan(Primitive):
    """Runs `body` in each iteration. An input or output that nothing needs may become None."""

    iterations: Extent
    body: Body
    backwards: bool = False

    @property
    def identity(self) -> tuple[Any, ...]:
        return (self,)

    def type(self, *inputs: Array) -> tuple[Type, ...]:
        stacks = (stack_type(self.iterations, x.type) for x in self.body.stacked)
        return *(x.type for x in self.body.states), *stacks

    def inner_equations(self) -> Iterable[Equation]:
        return self.body.equations

    def narrowed(self, equation: Equation, needed: Container[Array | None]) -> Equation:
        outputs = tuple(y if y in needed else None for y in equation.outputs)
        _, used = self.body.needed([y is not None for y in outputs])
        pairs = zip(self.body.variables, equation.inputs, strict=True)
        inputs = tuple(x if variable in used else None for variable, x in pairs)
        return equation._replace(inputs=inputs, outputs=outputs)

    def streamed(self, past: Past, *inputs: Array | None) -> tuple[Any, ...]:
        past.require_in_step()
        body, count = self.body, len(self.body.states)
        equations, _ = body.needed([y is not None for y in past.whole.outputs])
        past.require_no_memory(body.variables, equations)
        if isinstance(self.iterations, int):
            return self.outputs(*inputs)
        if self.backwards:
            raise CannotStream("it needs the end of the sequence first")
        firsts = [None if x is None else past.resumed(x) for x in inputs[:count]]
        outputs = self.outputs(*firsts, *inputs[count:])
        for first, last in zip(firsts, outputs, strict=False):
            if first is not None:
                past.keep(first, last)
        return outputs

    def emit(self, graph: Graph, y: tuple[Value | None, ...], *inputs: Value | None) -> Any:
        return Emitter(graph, self.body, self.iterations, backwards=self.backwards).emit(y, inputs)

    def gradient(self, dy: Sequence[Array | None], y: Sequence[Array], *inputs: Array) -> list[Any]:
        other_way = partial(Scan, self.iterations, backwards=not self.backwards)
        return Reversal(self.iterations, self.body, inputs, y).gradients(dy, other_way)
