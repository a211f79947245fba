"""Keeps the padding of sequences out of every result."""

from collections.abc import Sequence

from grenade._base.errors import ShapeError
from grenade._base.sizes import Extent, volume
from grenade._plan import Graph, Value
from grenade._program.primitives.elementwise import where
from grenade._program.primitives.movement import Concatenate, in_one_batch
from grenade._program.primitives.sources import CountUp
from grenade._program.primitives.views import view
from grenade._program.trace import Array, Primitive, current
from grenade._program.types import Axes, Axis, Padded, Type, broadcast


class Mask(Primitive):
    """Zeros in the padding of the second of all its axes, which is where inputs have it."""

    keeps_range = True

    def type(self, x: Array, lengths: Array) -> Type:
        return x.type

    def gradient(self, dy: Array, y: Array, x: Array, lengths: Array) -> list[Array]:
        return [self(dy, lengths)]

    def mixed_axes(self, x: Array, lengths: Array) -> Axes:
        return ()

    def emit(self, graph: Graph, y: Value, x: Value, lengths: Value) -> None:
        batch, steps, *rest = x.batch + x.shape
        shape = {"batch": batch, "steps": steps, "size": volume(rest)}
        graph.emit("mask_steps", x=x, lengths=lengths, y=y, dtype=x.dtype, **shape)


def lengths_of(axis: Axis) -> Array | None:
    return axis.lengths if isinstance(axis, Padded) else None


def padded(size: Extent, lengths: Array | None) -> Axis:
    return size if lengths is None else Padded(size, lengths)


def leading_lengths(x: Array) -> Array | None:
    """The lengths of the second of all its axes, for a kernel that can heed no others."""
    if any(isinstance(axis, Padded) for axis in x.type.all_axes[2:]):
        raise ShapeError("needs the steps of a padded sequence as its first axis")
    return next(map(lengths_of, x.type.all_axes[1:2]), None)


def along(x: Array, position: int, vector: Array) -> Array:
    """A vector that broadcasts against x along that one of all its axes."""
    axes = [vector.type.elements if i == position else 1 for i in range(len(x.type.all_axes))]
    hidden = len(x.type.batch)
    return view(vector, Type(tuple(axes[hidden:]), vector.dtype, tuple(axes[:hidden])))


def is_real(x: Array, position: int) -> Array:
    """A mask of the steps that are not padding, along that one of all x's axes."""
    axis = x.type.all_axes[position]
    assert isinstance(axis, Padded)
    return along(x, position, CountUp(axis.size)()) < along(x, 0, axis.lengths)


def _masked_at(x: Array, position: int) -> Array:
    if (lengths := lengths_of(x.type.all_axes[position])) is None:
        return x
    if position != 1:
        return where(is_real(x, position), x, False)
    primitive, inputs, *_ = current().producer(x)
    return x if isinstance(primitive, Mask) and inputs[1] is lengths else Mask()(x, lengths)


def masked(x: Array) -> Array:
    """x with zeros in the padding of each of a sample's axes."""
    for position in range(len(x.type.batch), len(x.type.all_axes)):
        x = _masked_at(x, position)
    return x


def unpadded(x: Array, axis: int) -> Array:
    """x with zeros as real steps in the place of any padding along an axis."""
    if not isinstance(x.type.axes[axis], Padded):
        return x
    x = _masked_at(x, len(x.type.batch) + axis % x.ndim)
    return view(x, x.type.with_axis(axis, x.shape[axis]))


def _padded_as(x: Array, joined: Type) -> Array:
    for axis in range(-x.ndim, 0):
        x = x if x.type.axes[axis] == joined.axes[axis] else unpadded(x, axis)
    return x


def padded_alike(*arrays: Array) -> list[Array]:
    """For arrays that broadcast together. Where their lengths differ, the first's hold."""
    joined = broadcast([x.type for x in arrays], arrays[0].dtype)
    return [_padded_as(x, joined) for x in arrays]


def reshape(x: Array, shape: tuple[Extent, ...]) -> Array:
    """A padded axis stays so if it stays whole. Otherwise its padding becomes zeros."""
    axes: list[Axis] = list(shape)
    for old, axis in enumerate(x.type.axes):
        if isinstance(axis, Padded):
            before = volume(x.shape[:old])
            places = (new for new in range(len(shape)) if volume(shape[:new]) == before)
            if (new := next((i for i in places if shape[i] == axis.size), None)) is None:
                x = unpadded(x, old)
            else:
                axes[new] = axis
    return view(x, x.type.with_axes(*axes))


def concatenate(parts: Sequence[Array], axis: int) -> Array:
    parts = in_one_batch([unpadded(x, axis) for x in parts])
    joined = Concatenate(axis).type(*parts)
    return Concatenate(axis)(*(_padded_as(x, joined) for x in parts))
