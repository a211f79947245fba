"""Primitives that rearrange the real steps of (steps, ...)."""

from typing import Any

from grenade._base.sizes import Extent, Size, volume
from grenade._base.window import Window
from grenade._plan import Graph, Value
from grenade._program.past import CannotStream, Past, require_uncut
from grenade._program.primitives.padding import lengths_of
from grenade._program.primitives.views import with_axes
from grenade._program.trace import Array, Primitive
from grenade._program.types import Axis, Type


def _steps(x: Value) -> dict[str, object]:
    return {"batch": x.samples, "steps": x.shape[0], "size": volume(x.shape[1:]), "dtype": x.dtype}


class Reverse(Primitive):
    only_moves = True

    def type(self, x: Array, lengths: Array | None) -> Type:
        return x.type

    def gradient(self, dy: Array, y: Array, x: Array, lengths: Array | None) -> list[Array]:
        return [self(dy, lengths)]

    def streamed(self, past: Past, x: Array, lengths: Array | None) -> Any:
        if isinstance(x.shape[0], Size):
            raise CannotStream("it needs the end of the sequence first")
        return past.apart(self, x, lengths)

    def emit(self, graph: Graph, y: Value, x: Value, lengths: Value | None) -> None:
        graph.emit("reverse_steps", x=x, lengths=lengths, y=y, **_steps(x))


def reverse(x: Array) -> Array:
    return Reverse()(x, lengths_of(x.type.axes[0]))


class LastSteps(Primitive):
    """The last `count` real steps, of a sequence whose lengths leave out its first `lead`."""

    count: int
    lead: int

    only_moves = True

    def type(self, x: Array, lengths: Array | None) -> Type:
        return x.type.with_axis(0, self.count)

    def gradient(self, dy: Array, y: Array, x: Array, lengths: Array | None) -> list[Array]:
        if (self.count, self.lead) != (1, 0):
            return super().gradient()  # type: ignore[no-any-return]
        return [_AtLastStep(x.type.axes[0])(dy, lengths)]

    def streamed(self, past: Past, x: Array, lengths: Array | None) -> Any:
        if past.surplus(past.whole.inputs[0].shape[0]) != self.lead:
            return past.apart(self, x, lengths)
        require_uncut(past.whole.inputs[0].shape[0])
        return self(x, lengths)

    def emit(self, graph: Graph, y: Value, x: Value, lengths: Value | None) -> None:
        given = _steps(x) | {"steps": x.shape[0] - self.lead}
        graph.emit(
            "last_steps", x=x, lengths=lengths, y=y, count=self.count, lead=self.lead, **given
        )


class _AtLastStep(Primitive):
    """Zeros, but for x at the last real step."""

    steps: Axis

    def type(self, x: Array, lengths: Array | None) -> Type:
        return x.type.with_axis(0, self.steps)

    def gradient(self, dy: Array, y: Array, x: Array, lengths: Array | None) -> list[Array]:
        return [LastSteps(1, 0)(dy, lengths)]

    def emit(self, graph: Graph, y: Value, x: Value, lengths: Value | None) -> None:
        graph.emit("last_step_backward", dy=x, lengths=lengths, dx=y, **_steps(y))


def last_step(x: Array) -> Array:
    """An empty sequence gives zeros."""
    return with_axes(LastSteps(1, 0)(x, lengths_of(x.type.axes[0])), *x.type.axes[1:])


class SlideLengths(Primitive):
    """The lengths after a window has slid along each sequence, or else after a slice or a join."""

    offset: int
    stride: int
    is_window: bool = True
    """A window finds nothing in an empty sequence, however it is padded."""

    def type(self, lengths: Array) -> Type:
        return lengths.type

    def slid(self, length: Extent) -> Extent:
        return (length + self.offset) // self.stride

    def emit(self, graph: Graph, y: Value, lengths: Value) -> None:
        given = {"batch": y.count, "offset": self.offset, "stride": self.stride}
        graph.emit("slide_lengths", lengths=lengths, result=y, is_window=self.is_window, **given)


class RequireSteps(Primitive):
    """Stops a run in which a size is negative, before anything of that size is touched."""

    size: Extent

    is_essential = True

    def type(self) -> tuple[()]:
        return ()

    def streamed(self, past: Past) -> tuple[()]:
        """No size is negative in a stream."""
        return ()

    def emit(self, graph: Graph, y: tuple[()]) -> None:
        graph.emit("require_steps", size=self.size, essential=True)


class RequireSameLengths(Primitive):
    """Stops a run in which a sequence has two lengths, unless the first is zero."""

    is_essential = True

    def type(self, first: Array, second: Array) -> tuple[()]:
        return ()

    def emit(self, graph: Graph, y: tuple[()], first: Value, second: Value) -> None:
        given = {"first": first, "second": second, "batch": first.count}
        graph.emit("require_same_lengths", essential=True, **given)


def slide_lengths(lengths: Array | None, window: Window) -> Array | None:
    if lengths is None or (window.offset, window.stride) == (0, 1):
        return lengths
    return SlideLengths(window.offset, window.stride)(lengths)
