"""Primitives that move elements and compute nothing. Each one's gradient is another of them."""

import itertools
from collections.abc import Sequence
from functools import partial
from typing import Any

from grenade._base.sizes import Extent, volume
from grenade._plan import Graph, Value
from grenade._program.past import CannotStream, Past
from grenade._program.primitives.elementwise import where
from grenade._program.primitives.memory import Access, Rearrangement, emit_chain, type_of, whole
from grenade._program.primitives.sources import CountUp, literal
from grenade._program.primitives.views import view, with_axes
from grenade._program.trace import Array, Primitive, current, present
from grenade._program.types import Axes, Type, broadcast, sizes

_MOST_SHUFFLED = 32  # elements of a matrix that a chain transposes faster
_ADDS_TO_END = "it puts steps after the end of the sequence"


class Broadcast(Rearrangement):
    target: Type

    def type(self, x: Array) -> Type:
        return self.target.with_dtype(x.dtype)

    def access(self, x: Type, within: Access) -> Access:
        return within.spread(x, self.target)

    def gradient(self, dy: Array, y: Array, x: Array) -> list[Array]:
        return [dy]

    def mixed_axes(self, x: Array) -> Axes:
        return ()

    def emit(self, graph: Graph, y: Value, x: Value) -> None:
        contents = x.buffer.contents
        if contents is not None and not any(contents.tobytes()):
            graph.emit("zero", y=y, count=y.count, dtype=y.dtype)
        else:
            super().emit(graph, y, x)


def broadcast_to(x: Array, target: Type) -> Array:
    is_as_large = sizes(x.type.aligned(target)) == sizes(target.all_axes)
    return view(x, target) if is_as_large else Broadcast(target)(x)


def zeros(type: Type) -> Array:
    return broadcast_to(literal(0, type.dtype), type)


def in_one_batch(arrays: Sequence[Array]) -> list[Array]:
    """Each array for every sample that any of them has."""
    batch = broadcast([x.type.with_axes() for x in arrays], arrays[0].dtype).batch
    return [broadcast_to(x, x.type._replace(batch=batch)) for x in arrays]


class Transpose(Rearrangement):
    order: tuple[int, ...]

    @property
    def inverse_order(self) -> tuple[int, ...]:
        return tuple(map(self.order.index, range(len(self.order))))

    def type(self, x: Array) -> Type:
        return x.type.with_axes(*(x.type.axes[axis] for axis in self.order))

    def access(self, x: Type, within: Access) -> Access:
        order = *range(len(x.batch)), *(len(x.batch) + axis for axis in self.order)
        return Access(tuple(within.strides[axis] for axis in order), within.offset)

    def gradient(self, dy: Array, y: Array, x: Array) -> list[Array]:
        return [transpose(dy, *self.inverse_order)]

    def mixed_axes(self, x: Array) -> Axes:
        return ()

    def emit(self, graph: Graph, y: Value, x: Value) -> None:
        # Where the last axes change places as two runs, each sample is a stack of matrices.
        kept = next(i for i, axis in enumerate(self.order) if axis != i)
        cut = self.order[kept]
        if self.order[kept:] != (*range(cut, len(x.shape)), *range(kept, cut)):
            return super().emit(graph, y, x)
        if isinstance(elements := volume(x.shape[kept:]), int) and elements <= _MOST_SHUFFLED:
            return super().emit(graph, y, x)
        matrix = {"rows": volume(x.shape[kept:cut]), "columns": volume(x.shape[cut:])}
        count = volume(x.batch + x.shape[:kept])
        graph.emit("transpose", x=x, y=y, batch=count, dtype=x.dtype, **matrix)


def transpose(x: Array, *order: int) -> Array:
    moved = [axis for axis in order if x.type.axes[axis] != 1]
    primitive = Transpose(order)
    return view(x, primitive.type(x)) if moved == sorted(moved) else primitive(x)


def move_axis(x: Array, source: int, destination: int) -> Array:
    order = [axis for axis in range(x.ndim) if axis != source % x.ndim]
    order.insert(destination % x.ndim, source % x.ndim)
    return transpose(x, *order)


class Diagonal(Rearrangement):
    """The diagonal of each square matrix in the last two axes."""

    def type(self, x: Array) -> Type:
        return x.type.with_axis(-1)

    def access(self, x: Type, within: Access) -> Access:
        *leading, down, across = within.strides
        return Access((*leading, down + across), within.offset)

    def gradient(self, dy: Array, y: Array, x: Array) -> list[Array]:
        *leading, size = y.shape
        flat = Spread(y.ndim - 1, 0, size * size, size + 1)(with_axes(dy, *leading, size))
        return [view(flat, x.type)]

    def mixed_axes(self, x: Array) -> Axes:
        return x.type.axes[-2:]


def _has_short_runs(part: Value, axis: int) -> bool:
    """A chain copies those faster than "reframe" does, but cannot copy interleaved images."""
    run = volume(part.shape[axis:])
    return isinstance(run, int) and run < 4 and not (part.batch and len(part.shape) > 2)


def _emit_shifted(graph: Graph, y: Value, x: Value, axis: int, shift: Extent, keep: bool) -> None:
    """y[i + shift] = x[i] along an axis, wherever both exist."""
    rows, inner = volume(x.shape[:axis]), volume(x.shape[axis + 1 :])
    graph.emit(
        "reframe",
        dtype=x.dtype,
        x=x,
        y=y,
        batch=x.samples,
        planes=1,
        rows=rows,
        columns=x.shape[axis] * inner,
        out_rows=rows,
        out_columns=y.shape[axis] * inner,
        top=0,
        left=shift * inner,
        keep=keep,
    )


class StridedSlice(Rearrangement):
    """`count` elements along an axis, `step` apart."""

    axis: int
    start: Extent
    count: Extent
    step: Extent = 1

    def type(self, x: Array) -> Type:
        return x.type.with_axis(self.axis, self.count)

    def access(self, x: Type, within: Access) -> Access:
        strides, axis = list(within.strides), len(x.batch) + self.axis
        offset, strides[axis] = strides[axis] * self.start, strides[axis] * self.step
        return Access(tuple(strides), within.offset + offset)

    def gradient(self, dy: Array, y: Array, x: Array) -> list[Array]:
        if self.step == -1 and self.count == x.shape[self.axis] == self.start + 1:
            return [self(dy)]  # reading backwards is faster than writing so
        return [Spread(self.axis, self.start, x.shape[self.axis], self.step)(dy)]

    def mixed_axes(self, x: Array) -> Axes:
        return (x.type.axes[self.axis],)

    def streamed(self, past: Past, x: Array) -> Any:
        had = past.surplus(past.whole.inputs[0].shape[self.axis])
        if had is None or self.step != 1 or not isinstance(self.start, int):
            return past.apart(self, x)
        if (kept := past.surplus(self.count)) is None:
            if self.start + int(self.count) > had + 1:
                raise CannotStream("its first step needs later ones")
            return past.settled(self(x))
        # Steps that are cut from the end come out late.
        wanted, delay = max(kept, 0), had - kept - self.start
        if (missing := wanted + delay - max(had, 0)) > 0:
            x = _after_history(past, zeros(x.type.with_axis(self.axis, missing)), x, self.axis)
        return StridedSlice(self.axis, max(-missing, 0), self.count - kept + wanted)(x)

    def emit(self, graph: Graph, y: Value, x: Value) -> None:
        if self.step != 1 or _has_short_runs(y, self.axis):
            return super().emit(graph, y, x)
        _emit_shifted(graph, y, x, self.axis, -self.start, keep=False)


class Spread(Primitive):
    """Zeros of `size` along an axis, whose `StridedSlice` is x."""

    axis: int
    start: Extent
    size: Extent
    step: Extent = 1

    keeps_range = True
    shared_inputs = ()

    def type(self, x: Array) -> Type:
        return x.type.with_axis(self.axis, self.size)

    def gradient(self, dy: Array, y: Array, x: Array) -> list[Array]:
        return [StridedSlice(self.axis, self.start, x.shape[self.axis], self.step)(dy)]

    def mixed_axes(self, x: Array) -> Axes:
        return (x.type.axes[self.axis],)

    def streamed(self, past: Past, x: Array) -> Any:
        steps = past.whole.inputs[0].shape[self.axis]
        if isinstance(self.size, int):
            return past.apart(self, x)
        if self.step != 1 or not isinstance(self.start, int) or self.size != steps + self.start:
            raise CannotStream(_ADDS_TO_END)
        front = zeros(x.type.with_axis(self.axis, self.start))
        return _after_front(past, front, x, self.axis)

    def emit(self, graph: Graph, y: Value, x: Value) -> None:
        if self.step == 1 and not _has_short_runs(x, self.axis):
            return _emit_shifted(graph, y, x, self.axis, self.start, keep=False)
        if x.shape != y.shape:  # as it is not after a flip
            graph.emit("zero", y=y, count=y.count, dtype=y.dtype)
        _emit_into(graph, y, x, StridedSlice(self.axis, self.start, x.shape[self.axis], self.step))


def _emit_into(graph: Graph, y: Value, x: Value, place: StridedSlice) -> None:
    target = place.access(type_of(y), whole(type_of(y)))
    emit_chain(graph, y.dtype, x.batch + x.shape, [(x, whole(type_of(x)))], [], [(0, y, target)])


class Concatenate(Primitive):
    axis: int

    only_moves = True
    shared_inputs = ()

    def starts(self, parts: Sequence[Array | Value]) -> list[Extent]:
        return [*itertools.accumulate((x.shape[self.axis] for x in parts), initial=0)]

    def type(self, *parts: Array) -> Type:
        alike = broadcast([x.type.with_axis(self.axis, 1) for x in parts], parts[0].dtype)
        return alike.with_axis(self.axis, self.starts(parts)[-1])

    def gradient(self, dy: Array, y: Array, *parts: Array) -> list[Any]:
        pairs = zip(self.starts(parts), parts, strict=False)
        return [
            partial(StridedSlice(self.axis, start, x.shape[self.axis]), dy) for start, x in pairs
        ]

    def mixed_axes(self, *parts: Array) -> Axes:
        return tuple(x.type.axes[self.axis] for x in parts)

    def streamed(self, past: Past, *parts: Array) -> Any:
        *starts, last, end = self.starts(parts)
        if isinstance(end, int):
            return past.apart(self, *parts)
        if not isinstance(last, int):
            raise CannotStream(_ADDS_TO_END)
        if not starts:
            return parts[0]
        return _after_front(
            past, self(*parts[:-1]) if parts[2:] else parts[0], parts[-1], self.axis
        )

    def emit(self, graph: Graph, y: Value, *parts: Value) -> None:
        is_chained = any(_has_short_runs(x, self.axis) for x in parts)
        for index, (start, x) in enumerate(zip(self.starts(parts), parts, strict=False)):
            if is_chained:
                _emit_into(graph, y, x, StridedSlice(self.axis, start, x.shape[self.axis]))
            else:
                _emit_shifted(graph, y, x, self.axis, start, keep=index > 0)


def _after_history(past: Past, first: Array, x: Array, axis: int) -> Array:
    """In a stream: x after as many of its earlier steps as `first` has, which precedes them all."""
    history, steps = past.resumed(first), x.shape[axis] - (past.surplus(x.shape[axis]) or 0)
    joined = Concatenate(axis)(history, x)
    past.keep(history, StridedSlice(axis, steps, first.shape[axis])(joined))
    return joined


def _after_front(past: Past, front: Array, x: Array, axis: int) -> Array:
    """In a stream: a fixed number of steps, and then those of the equation's last input."""
    count, steps = int(front.shape[axis]), x.shape[axis]
    late = max(-(past.surplus(past.whole.inputs[-1].shape[axis]) or 0), 0)
    if late:  # the end of the front takes the place of the steps that x lacks
        filling = Spread(axis, late, late + count)(front)
        filling = _after_history(
            past, StridedSlice(axis, count, late)(filling), zeros(x.type), axis
        )
        places = with_axes(CountUp(steps)(), steps, *(1,) * (x.ndim - 1 - axis)) + past.position()
        x = where(places < late, StridedSlice(axis, 0, steps)(filling), x)
    if count <= late:
        return x
    return _after_history(
        past, StridedSlice(axis, 0, count - late)(front) if late else front, x, axis
    )


def with_spreads_joined(terms: list[Array]) -> list[Array]:
    """Terms with the same sum. Pieces that fill an axis, as after a split, are concatenated."""
    by_start: dict[tuple[int, Extent], tuple[int, Array]] = {}
    for index, term in enumerate(terms):
        spread, inputs, *_ = current().producer(term)
        if isinstance(spread, Spread) and spread.step == 1:
            by_start[spread.axis, spread.start] = index, present(inputs)[0]
    for axis in [axis for axis, start in by_start if start == 0]:
        pieces: dict[int, Array] = {}
        end: Extent = 0
        while found := by_start.pop((axis, end), None):
            index, pieces[index] = found
            end += pieces[index].shape[axis]
        if len(pieces) > 1 and end == terms[0].shape[axis]:
            joined = view(Concatenate(axis)(*pieces.values()), terms[0].type)
            return [joined, *(term for index, term in enumerate(terms) if index not in pieces)]
    return terms


class Reframe(Primitive):
    """Each plane of the last two axes in another of `size`, with its corner at `corner`.

    What overhangs is cut off, and zeros fill the rest.
    """

    corner: tuple[int, int]
    size: tuple[Extent, ...]

    keeps_range = True
    shared_inputs = ()

    def type(self, x: Array) -> Type:
        return x.type.with_axes(*x.type.axes[:-2], *self.size)

    def gradient(self, dy: Array, y: Array, x: Array) -> list[Array]:
        return [Reframe((-self.corner[0], -self.corner[1]), x.shape[-2:])(dy)]

    def emit(self, graph: Graph, y: Value, x: Value) -> None:
        names = "rows", "columns", "out_rows", "out_columns", "top", "left"
        frame = dict(zip(names, (*x.shape[-2:], *self.size, *self.corner), strict=True))
        planes = volume(x.shape[:-2])
        graph.emit(
            "reframe", x=x, y=y, batch=x.samples, planes=planes, keep=False, dtype=x.dtype, **frame
        )
