"""Windows that slide over an image (channels, rows, columns): convolutions and pooling."""

from typing import Any, Literal

import numpy as np

from grenade._base.sizes import Extent, Size, volume
from grenade._base.window import ImageWindow, Window
from grenade._plan import Graph, Value
from grenade._program.past import NEEDS_ALL_STEPS, CannotStream, Past
from grenade._program.primitives.elementwise import elementwise, where
from grenade._program.primitives.movement import Reframe, StridedSlice, broadcast_to
from grenade._program.primitives.sources import literal
from grenade._program.primitives.views import with_axes
from grenade._program.trace import Array, Primitive
from grenade._program.types import Type

Windows = tuple[Window, Window]
Role = Literal["wide", "narrow", "weights"]

_ROLES: tuple[Role, ...] = "wide", "narrow", "weights"
_KERNELS = {"wide": "convolve_transposed", "narrow": "convolve", "weights": "correlate"}


class Convolve(Primitive):
    """⟨narrow, weights ∗ wide⟩ is linear in each of the three, and this is its gradient by the one
    that is `wanted`, whose input is None. The narrow image is the convolution proper."""

    windows: Windows
    groups: int
    wanted: Role
    shape: tuple[Extent, ...]

    shared_inputs = (2, 3)

    def type(self, wide: Any, narrow: Any, weights: Any, bias: Array | None) -> Type:
        image = narrow if wide is None else wide
        return Type(self.shape, image.dtype, () if weights is None else image.type.batch)

    def gradient(self, dy: Array, y: Array, *inputs: Any) -> list[Any]:
        def by(role: Role) -> Array:
            given = dict(zip(_ROLES, inputs, strict=False))
            primitive = self.but(wanted=role, shape=given[role].shape)
            return primitive(*(given | {self.wanted: dy, role: None}).values(), None)

        dweights = None if self.wanted == "weights" else by("weights")
        dbias = None if inputs[3] is None else _SumPlanes()(dy)
        return [lambda: by("wide"), lambda: by("narrow"), dweights, dbias]

    def streamed(self, past: Past, wide: Array | None, *others: Array | None) -> Array:
        window, steps = self.windows[1], past.whole.outputs[0].shape[-1]
        if not any(isinstance(size, Size) for size in self.shape):
            return past.apart(self, wide, *others)  # type: ignore[no-any-return]
        if self.wanted != "narrow" or not isinstance(steps, Size):
            raise CannotStream(NEEDS_ALL_STEPS)
        # Only a history before the steps lets an unpadded window keep their number.
        if (window.before, window.after, window.stride) != (0, 0, 1) or past.surplus(steps):
            raise CannotStream('it needs padding="causal" and a stride of 1')
        return self(wide, *others)

    def emit(self, graph: Graph, y: Value, *inputs: Any) -> None:
        *given, bias = inputs
        wide, narrow, weights = (y if each is None else each for each in given)
        graph.emit(
            _KERNELS[self.wanted],
            x=wide,
            y=narrow,
            weights=weights,
            batch=wide.samples,
            channels=(wide.shape[0], narrow.shape[0], self.groups),
            window=ImageWindow.between(self.windows, wide.shape, narrow.shape),
            **{"bias": bias} if bias else {},
        )


class _SumPlanes(Primitive):
    """Each channel's sum, over every pixel of every sample. Unlike `Sum`, it can be interleaved."""

    def type(self, x: Array) -> Type:
        return Type(x.shape[:1], x.dtype)

    def gradient(self, dy: Array, y: Array, x: Array) -> list[Array]:
        return [with_axes(dy, *dy.shape, 1, 1)]

    def emit(self, graph: Graph, y: Value, x: Value) -> None:
        shape = {"batch": x.samples, "channels": x.shape[0], "plane": volume(x.shape[1:])}
        graph.emit("sum_planes", x=x, total=y, **shape)


def convolve(x: Array, weight: Array, bias: Array | None, windows: Windows, groups: int) -> Array:
    shape = weight.shape[0], *_slid(windows, x)
    return Convolve(windows, groups, "narrow", shape)(x, None, weight, bias)


def _slid(windows: Windows, x: Array) -> tuple[Extent, Extent]:
    return windows[0].outputs(x.shape[1]), windows[1].outputs(x.shape[2])


def _geometry(windows: Windows, wide: Value, narrow: Value) -> dict[str, object]:
    window = ImageWindow.between(windows, wide.shape, narrow.shape)
    return {"batch": wide.samples, "channels": wide.shape[0], "window": window}


class PoolMaximum(Primitive):
    """The maxima, and where in its window each was."""

    windows: Windows

    keeps_range = True
    shared_inputs = ()

    def type(self, x: Array) -> tuple[Type, Type]:
        y = x.type.with_axes(x.shape[0], *_slid(self.windows, x))
        return y, y.with_dtype(np.dtype(f"i{x.dtype.itemsize}"))

    def gradient(self, dy: tuple[Array, None], y: tuple[Array, Array], x: Array) -> list[Array]:
        return [_UnpoolMaximum(self.windows, x.shape)(dy[0], y[1])]

    def decomposition(self, x: Array) -> tuple[Array, None]:
        down, across = self.windows
        rows, columns = _slid(self.windows, x)
        reach = [(n - 1) * s.stride + s.span for s, n in ((down, rows), (across, columns))]
        frame = Reframe((down.before, across.before), tuple(reach))
        inside = frame(broadcast_to(literal(1), Type(x.shape[1:], x.dtype)))
        x, best = where(inside, frame(x), -np.inf), None
        for i, j in np.ndindex(down.taps, across.taps):
            line = StridedSlice(1, i * down.dilation, rows, down.stride)(x)
            tap = StridedSlice(2, j * across.dilation, columns, across.stride)(line)
            wins = best is None or elementwise("logical_or", tap > best, elementwise("isnan", tap))
            best = tap if best is None else where(wins, tap, best)
        assert best is not None
        return best, None

    def emit(self, graph: Graph, y: tuple[Value, Value], x: Value) -> None:
        graph.emit("pool_maximum", x=x, y=y[0], choice=y[1], **_geometry(self.windows, x, y[0]))


class _UnpoolMaximum(Primitive):
    windows: Windows
    shape: tuple[Extent, ...]

    shared_inputs = ()

    def type(self, dy: Array, choice: Array) -> Type:
        return dy.type.with_axes(*self.shape)

    def emit(self, graph: Graph, dx: Value, dy: Value, choice: Value) -> None:
        geometry = _geometry(self.windows, dx, dy)
        graph.emit("pool_maximum_backward", dy=dy, choice=choice, dx=dx, **geometry)


class PoolAverage(Primitive):
    windows: Windows
    counts_padding: bool

    keeps_range = True
    shared_inputs = ()

    def type(self, x: Array) -> Type:
        return x.type.with_axes(x.shape[0], *_slid(self.windows, x))

    def gradient(self, dy: Array, y: Array, x: Array) -> list[Array]:
        return [_UnpoolAverage(self.windows, self.counts_padding, x.shape)(dy)]

    def emit(self, graph: Graph, y: Value, x: Value) -> None:
        geometry = _geometry(self.windows, x, y)
        graph.emit("pool_average", x=x, y=y, count_padding=self.counts_padding, **geometry)


class _UnpoolAverage(Primitive):
    windows: Windows
    counts_padding: bool
    shape: tuple[Extent, ...]

    shared_inputs = ()

    def type(self, dy: Array) -> Type:
        return dy.type.with_axes(*self.shape)

    def gradient(self, dy: Array, y: Array, x: Array) -> list[Array]:
        return [PoolAverage(self.windows, self.counts_padding)(dy)]

    def emit(self, graph: Graph, dx: Value, dy: Value) -> None:
        geometry = _geometry(self.windows, dx, dy)
        graph.emit(
            "pool_average_backward", dy=dy, dx=dx, count_padding=self.counts_padding, **geometry
        )
