"""Sums and other reductions along axes, and the use of sums in undoing a broadcast."""

import itertools
from typing import Any

from grenade._base.sizes import Size, volume
from grenade._base.types import FLOAT64, INT64
from grenade._plan import Graph, Value
from grenade._program.past import Past, require_uncut
from grenade._program.primitives.elementwise import Elementwise, cast, elementwise, times, where
from grenade._program.primitives.movement import Concatenate, StridedSlice, broadcast_to
from grenade._program.primitives.views import view, with_axes, with_batch
from grenade._program.trace import Array, Primitive, current, present
from grenade._program.types import Axes, Type, sizes


class Reduction(Primitive):
    """Leaves a size of 1 for each of the axes from `start` up to `stop`."""

    start: int
    stop: int

    shared_inputs = ()

    def type(self, x: Array) -> Type:
        axes = x.type.axes
        return x.type.with_axes(
            *axes[: self.start], *(1,) * (self.stop - self.start), *axes[self.stop :]
        )

    def mixed_axes(self, x: Array) -> Axes:
        return x.type.axes[self.start : self.stop]

    def crosses_steps(self, past: Past) -> bool:
        """Whether it goes along them, which it then must find one for each of the sequence's."""
        x = past.whole.inputs[0]
        if not any(isinstance(size, Size) for size in x.shape[self.start : self.stop]):
            return False
        past.require_in_step()
        return True

    def running(self, past: Past, x: Array, function: str) -> Any:
        """In a stream, for a reduction that joins any two parts by that elementwise function."""
        if not self.crosses_steps(past):
            return past.apart(self, x)
        require_uncut(volume(past.whole.inputs[0].shape[self.start : self.stop]))
        y = _widened(self(x))
        neutral = {"add": 0, "multiply": 1}.get(function)
        before = past.resumed(y if neutral is None else _full_like(y, neutral))
        past.keep(before, y := cast(elementwise(function, before, y), y.dtype))
        return cast(y, x.dtype)

    def _extents(self, x: Value) -> dict[str, object]:
        return {
            "outer": volume(x.batch + x.shape[: self.start]),
            "count": volume(x.shape[self.start : self.stop]),
            "inner": volume(x.shape[self.stop :]),
            "integers": x.dtype.kind == "i",
            "dtype": x.dtype,
        }


def _widened(x: Array) -> Array:
    """A total in float32 would stop growing in a long stream."""
    return cast(x, FLOAT64) if x.dtype.kind == "f" else x


def _full_like(x: Array, value: int) -> Array:
    return broadcast_to(cast(value, x.dtype), x.type)


class Sum(Reduction):
    def gradient(self, dy: Array, y: Array, x: Array) -> list[Array]:
        return [dy]

    def streamed(self, past: Past, x: Array) -> Any:
        return self.running(past, x, "add")

    def emit(self, graph: Graph, y: Value, x: Value) -> None:
        given = self._extents(x)
        if given["outer"] == 1 != given["inner"] and x.dtype.kind == "f":
            matrix = {"rows": given["count"], "columns": given["inner"]}
            graph.emit("sum_rows", x=x, total=y, dtype=x.dtype, **matrix)
        else:
            graph.emit("reduce", function="sum", x=x, y=y, **given)


class Extreme(Reduction):
    function: str
    """Either "max" or "min". Ties share the gradient."""

    def gradient(self, dy: Array, y: Array, x: Array) -> list[Array]:
        wins = elementwise("equal", x, y)
        return [where(wins, dy / Sum(self.start, self.stop)(cast(wins, x.dtype)), 0)]

    def streamed(self, past: Past, x: Array) -> Any:
        return self.running(past, x, f"{self.function}imum")

    def emit(self, graph: Graph, y: Value, x: Value) -> None:
        graph.emit("reduce", function=self.function, x=x, y=y, **self._extents(x))


class ArgExtreme(Extreme):
    def type(self, x: Array) -> Type:
        return super().type(x).with_dtype(INT64)

    def streamed(self, past: Past, x: Array) -> Any:
        return past.apart(self, x)

    def emit(self, graph: Graph, y: Value, x: Value) -> None:
        graph.emit("arg_reduce", function=self.function, x=x, y=y, **self._extents(x))


class Prod(Reduction):
    def gradient(self, dy: Array, y: Array, x: Array) -> list[Array]:
        total, is_zero = Sum(self.start, self.stop), elementwise("equal", x, 0)
        factors, zeros, ones = where(is_zero, 1, x), where(is_zero, x, 0), cast(is_zero, x.dtype)
        # The product of one other zero is that zero, which keeps the next derivative right.
        others = total(ones) - ones
        rest = where(others < 1, 1, where(others < 2, total(zeros) - zeros, 0))
        return [times(dy, self(factors) / factors * rest)]

    def streamed(self, past: Past, x: Array) -> Any:
        return self.running(past, x, "multiply")

    def emit(self, graph: Graph, y: Value, x: Value) -> None:
        graph.emit("reduce", function="prod", x=x, y=y, **self._extents(x))


class Cumulate(Reduction):
    """Running sums."""

    reverse: bool

    looks_back = True

    def type(self, x: Array) -> Type:
        return x.type

    def gradient(self, dy: Array, y: Array, x: Array) -> list[Array]:
        return [self.but(reverse=not self.reverse)(dy)]

    def streamed(self, past: Past, x: Array) -> Any:
        if self.reverse or not self.crosses_steps(past):
            return past.apart(self, x)
        y, last = _widened(self(x)), StridedSlice(self.start, x.shape[self.start] - 1, 1)
        before = past.resumed(_full_like(last(y), 0))
        past.keep(before, last(y := y + before))
        return cast(y, x.dtype)

    def emit(self, graph: Graph, y: Value, x: Value) -> None:
        graph.emit("cumulate", x=x, y=y, reverse=self.reverse, **self._extents(x))


class RunningProduct(Reduction):
    """Along one axis of a fixed size. Its gradient needs no division, and so is right at zeros."""

    def type(self, x: Array) -> Type:
        return x.type

    def gradient(self, dy: Array, y: Array, x: Array) -> list[Array]:
        later = DiscountedSum(self.start, self.stop, reverse=True)(dy, x)
        return [times(later, delayed(y, self.start, 1, first=1))]

    def emit(self, graph: Graph, y: Value, x: Value) -> None:
        graph.emit("running_product", x=x, y=y, **self._extents(x))


class DiscountedSum(Reduction):
    """Running sums, which are multiplied by factors[i] between the places i - 1 and i."""

    reverse: bool

    def type(self, x: Array, *factors: Array) -> Type:
        return x.type

    def mixed_axes(self, x: Array, *factors: Array) -> Axes:
        return super().mixed_axes(x)

    def gradient(self, dy: Array, y: Array, x: Array, factors: Array) -> list[Array]:
        dx = self.but(reverse=not self.reverse)(dy, factors)
        if self.reverse:
            return [dx, times(delayed(dx, self.start, 1, first=0), y)]
        return [dx, times(dx, delayed(y, self.start, 1, first=0))]

    def emit(self, graph: Graph, y: Value, x: Value, factors: Value) -> None:
        given = self._extents(x)
        del given["integers"]
        graph.emit("discounted_sum", x=x, factors=factors, y=y, reverse=self.reverse, **given)


def delayed(x: Array, axis: int, places: int, *, first: int) -> Array:
    """x moved some places along an axis, with that number in those that it leaves."""
    front = broadcast_to(cast(first, x.dtype), x.type.with_axis(axis, places))
    return Concatenate(axis)(front, StridedSlice(axis, 0, x.shape[axis] - places)(x))


class ArgSort(Primitive):
    """Along the last axis. Equals keep their order, and NaN comes last."""

    shared_inputs = ()

    def type(self, x: Array) -> Type:
        return x.type.with_dtype(INT64)

    def mixed_axes(self, x: Array) -> Axes:
        return x.type.axes[-1:]

    def emit(self, graph: Graph, y: Value, x: Value) -> None:
        shape = {"rows": x.rows, "count": x.columns, "integers": x.dtype.kind == "i"}
        graph.emit("arg_sort", x=x, y=y, dtype=x.dtype, **shape)


def runs_of(chosen: list[bool]) -> list[tuple[int, int]]:
    """The start and stop of each run of chosen axes."""
    runs = [[*run] for _, run in itertools.groupby(range(len(chosen)), chosen.__getitem__)]
    return [(run[0], run[-1] + 1) for run in runs if chosen[run[0]]]


def summed(x: Array, chosen: list[bool]) -> Array:
    """The sum along the chosen axes, which stay as ones."""
    for start, stop in runs_of(chosen):
        if volume(x.shape[start:stop]) != 1:
            x = Sum(start, stop)(x)
    return x


def fitted(dx: Array, target: Type) -> Array:
    """A gradient as the array of type `target` needs it: summed wherever that was broadcast, and
    broadcast wherever that was summed."""
    if sizes(dx.type.all_axes) == sizes(target.all_axes):
        return view(dx, target)
    primitive, inputs, *_ = current().producer(dx)
    if primitive.identity == (Elementwise, "negative", ()):  # which costs less after a sum
        return elementwise("negative", fitted(present(inputs)[0], target))
    depth, rank = max(len(dx.type.batch), len(target.batch)), max(dx.ndim, len(target.axes))
    widest = Type((1,) * rank, dx.dtype, (1,) * depth)
    wanted = target.aligned(widest)
    dx = with_axes(with_batch(dx, 0), *dx.type.aligned(widest))
    dx = summed(dx, [axis == 1 for axis in wanted])
    kept = dx.type.axes[: len(target.batch)], dx.type.axes[depth + rank - len(target.axes) :]
    return broadcast_to(view(dx, Type(kept[1], dx.dtype, kept[0])), target)
