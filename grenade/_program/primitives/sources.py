"""Where a program's arrays come from and go to: ports and constants."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from grenade._base.sizes import Extent, Size
from grenade._base.types import INT64
from grenade._plan import Graph, Value
from grenade._program.past import CannotStream, Past
from grenade._program.primitives.memory import emit_strided_copy, stored_as
from grenade._program.trace import Array, Primitive, current
from grenade._program.types import Axes, Type


class Place(NamedTuple):
    """A stretch of a port that has `size` elements in all."""

    port: str
    size: Extent
    offset: Extent = 0

    def memory(self, graph: Graph, dtype: np.dtype[Any]) -> Value:
        return graph.port(self.port, self.size, stored_as(dtype)).shifted(self.offset)


class Load(Primitive):
    place: Place
    result: Type

    def type(self) -> Type:
        return self.result

    def emit(self, graph: Graph, y: Value) -> Value:
        return self.place.memory(graph, self.result.dtype)


class Store(Primitive):
    place: Place

    is_essential = True

    def type(self, x: Array) -> tuple[()]:
        return ()

    def streamed(self, past: Past, x: Array) -> tuple[Any, ...]:
        try:
            past.require_in_step()
        except CannotStream:
            raise CannotStream("it changes the number of steps") from None
        return self.outputs(x)

    def emit(self, graph: Graph, y: tuple[()], x: Value) -> None:
        if (memory := self.place.memory(graph, x.dtype)).address != x.address:
            graph.copy(x, memory)


def load(port: str, type: Type) -> Array:
    """The whole of a port."""
    return Load(Place(port, type.elements), type)()


def store(place: Place | str, x: Array) -> None:
    """Into a place, or as the whole of a port."""
    Store(Place(place, x.type.elements) if isinstance(place, str) else place).outputs(x)


def counters() -> Array:
    """The engine's Counters, which random numbers follow."""
    iteration = current().iteration
    return load("counters", Type((4,), INT64)) if iteration is None else iteration.counters


class Literal(Primitive):
    """One number, which may be a size."""

    value: float | Extent
    dtype: np.dtype[Any]

    @property
    def identity(self) -> tuple[Any, ...]:
        return Literal, repr(self.value), self.dtype  # which tells 0.0 from -0.0, and NaN from none

    def type(self) -> Type:
        return Type((), self.dtype)

    def streamed(self, past: Past) -> Any:
        return past.so_far(self.value).astype(self.dtype)

    def emit(self, graph: Graph, y: Value) -> Value | None:
        if isinstance(self.value, Size):
            emit_strided_copy(graph, y, self.value)
            return None
        with np.errstate(over="ignore"):
            return graph.constant(np.array([self.value], y.dtype))


class Constant(Primitive):
    contents: NDArray[Any]

    @property
    def identity(self) -> tuple[Any, ...]:
        return Constant, self.type(), self.contents.tobytes()

    def type(self) -> Type:
        return Type(self.contents.shape, self.contents.dtype)

    def emit(self, graph: Graph, y: Value) -> Value:
        return graph.constant(np.require(self.contents, y.dtype, ["C", "A"]))


class CountUp(Primitive):
    """0, 1, 2, ..."""

    count: Extent

    looks_back = True

    def type(self) -> Type:
        return Type((self.count,), INT64)

    def streamed(self, past: Past) -> Any:
        shortfall = max(-(past.surplus(self.count) or 0), 0)
        places = CountUp(self.count + shortfall)() + past.position()
        return np.maximum(places - shortfall, 0) if shortfall else places

    def emit(self, graph: Graph, y: Value) -> None:
        graph.emit("count_up", y=y, count=self.count)


def literal(value: float | Extent, dtype: np.dtype[Any] | None = None) -> Array:
    dtype = current().dtype if dtype is None else dtype
    if not isinstance(value, Size):
        value = float(value) if dtype.kind == "f" else int(value)
    return Literal(value, dtype)()


def literal_value(x: Array) -> float | Extent | None:
    primitive = current().producer(x).primitive
    return primitive.value if isinstance(primitive, Literal) else None


def constant(contents: NDArray[Any]) -> Array:
    """The array as it is now."""
    if contents.ndim == 0:
        return literal(contents.item(), contents.dtype)
    return Constant(contents.copy())()


def known_value(x: Array) -> Any:
    """A number or a NumPy array, if x is the same in every run."""
    primitive = current().producer(x).primitive
    if isinstance(primitive, Literal):
        return None if isinstance(primitive.value, Size) else primitive.value
    return primitive.contents if isinstance(primitive, Constant) else None


class Copy(Primitive):
    """x in memory of the plan's own, which outlasts the caller's array."""

    only_moves = True
    shared_inputs = ()

    def type(self, x: Array) -> Type:
        return x.type

    def gradient(self, dy: Array, y: Array, x: Array) -> list[Array]:
        return [dy]

    def mixed_axes(self, x: Array) -> Axes:
        return ()

    def emit(self, graph: Graph, y: Value, x: Value) -> Value | None:
        graph.copy(x, y)
        return None


class Fresh(Copy):
    """x as a variable of its own, so that a gradient by it is not one by x's other uses."""

    @property
    def identity(self) -> tuple[Any, ...]:
        return (self,)

    def emit(self, graph: Graph, y: Value, x: Value) -> Value:
        return x


class Narrow(Copy):
    """Integers that NumPy would hold in a dtype of fewer than 64 bits: see `numpy/narrow.py`."""

    dtype: np.dtype[Any]

    def emit(self, graph: Graph, y: Value, x: Value) -> Value:
        return x


class StopGradient(Copy):
    def gradient(self, dy: Array, y: Array, x: Array) -> list[Array]:
        return []

    def emit(self, graph: Graph, y: Value, x: Value) -> Value:
        return x
