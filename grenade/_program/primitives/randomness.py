"""Random numbers are a hash of the seed, the step, a `number` for each use, and their own place."""

from typing import NoReturn

from grenade._base.sizes import volume
from grenade._plan import Graph, Value
from grenade._program.past import CannotStream, Past
from grenade._program.trace import Array, Primitive
from grenade._program.types import Axes, Type


class DropElements(Primitive):
    rate: float
    number: int

    is_random = True
    shared_inputs = (1,)

    def type(self, x: Array, counters: Array) -> Type:
        return x.type

    def gradient(self, dy: Array, y: Array, x: Array, counters: Array) -> list[Array]:
        return [self(dy, counters)]

    def mixed_axes(self, x: Array, counters: Array) -> Axes:
        return ()

    def emit(self, graph: Graph, y: Value, x: Value, counters: Value) -> None:
        shape = {"batch": volume(x.batch[:1]), "size": volume(x.batch[1:] + x.shape)}
        graph.emit(
            "dropout", x=x, counters=counters, y=y, layer=self.number, rate=self.rate, **shape
        )


class Draw(Primitive):
    """Uniform or normal numbers. The first of all the axes is that of the samples."""

    result: Type
    number: int
    normal: bool

    is_random = True

    def type(self, counters: Array) -> Type:
        return self.result

    def streamed(self, past: Past, counters: Array) -> NoReturn:
        raise CannotStream("its random numbers follow their place in the whole sequence")

    def emit(self, graph: Graph, y: Value, counters: Value) -> None:
        axes = y.batch + y.shape
        shape = {"batch": volume(axes[:1]), "size": volume(axes[1:])}
        graph.emit("draw", counters=counters, y=y, layer=self.number, normal=self.normal, **shape)
