"""Python functions as primitives. They run on copies of their inputs, on the calling thread."""

from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

from grenade._base.sizes import Size, evaluate
from grenade._plan import Callback, Graph, Ports, Value
from grenade._program.past import CannotStream, Past
from grenade._program.trace import Array, Primitive
from grenade._program.types import Type

Function = Callable[..., list[NDArray[Any]]]
"""Takes the run's ports, and each input as (samples, *shape) or with no batch its own shape."""


def emit_call(
    graph: Graph, function: Function, y: Any, inputs: Any, essential: bool, *, is_pure: bool = False
) -> None:
    shapes = [x and ((x.samples, *x.shape) if x.batch else x.shape) for x in inputs]

    def call(ports: Ports, flat: list[NDArray[Any]]) -> list[NDArray[Any]]:
        arrays = iter(flat)
        shaped = (
            None if shape is None else next(arrays).reshape([evaluate(s, ports) for s in shape])
            for shape in shapes
        )
        return function(ports, *shaped)

    given = {"inputs": [*filter(None, inputs)], "outputs": list(y)}
    graph.emit(Callback(function.__name__, call, is_pure), essential=essential, **given)


class PythonCall(Primitive):
    """`forward(ports, *inputs)`, whose gradient by its first `learned` inputs is
    `backward(ports, dy)`. The two share what they need through the ports."""

    forward: Function
    backward: Function
    result: Type
    learned: int
    streaming_problem: Callable[[], str | None]

    is_essential = is_random = looks_back = True

    def type(self, *inputs: Array | None) -> Type:
        return self.result

    def gradient(self, dy: Array, y: Array, *inputs: Array) -> Any:
        return _CallBack(self.backward, tuple(x.type for x in inputs[: self.learned])).outputs(dy)

    def streamed(self, past: Past, x: Array, *others: Array | None) -> Array:
        past.require_in_step()
        if any(isinstance(size, Size) for size in x.shape) and (reason := self.streaming_problem()):
            raise CannotStream(reason)
        return self(x, *others)

    def emit(self, graph: Graph, y: Value, *inputs: Value | None) -> None:
        emit_call(graph, self.forward, [y], inputs, essential=True)


class _CallBack(Primitive):
    function: Function
    results: tuple[Type, ...]

    def type(self, dy: Array) -> tuple[Type, ...]:
        return self.results

    def emit(self, graph: Graph, y: tuple[Value, ...], dy: Value) -> None:
        emit_call(graph, self.function, y, [dy], essential=False)
