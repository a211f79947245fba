"""The same elements under another type. Nothing runs."""

from grenade._plan import Graph, Value
from grenade._program.trace import Array, Primitive, current
from grenade._program.types import Axis, Type


class View(Primitive):
    target: Type

    only_moves = True

    def type(self, x: Array) -> Type:
        return self.target.with_dtype(x.dtype)

    def gradient(self, dy: Array, y: Array, x: Array) -> list[Array]:
        return [view(dy, x.type)]

    def emit(self, graph: Graph, y: Value, x: Value) -> Value:
        return x


def view(x: Array, target: Type) -> Array:
    if x.type == target.with_dtype(x.dtype):
        return x
    source = unviewed(x)
    return source if source.type == target.with_dtype(x.dtype) else View(target)(source)


def unviewed(x: Array) -> Array:
    """The array that x is a view of, or else x."""
    primitive, inputs, *_ = current().producer(x)
    return inputs[0] if type(primitive) is View and inputs[0] is not None else x


def with_axes(x: Array, *axes: Axis) -> Array:
    return view(x, x.type.with_axes(*axes))


def with_batch(x: Array, count: int) -> Array:
    """x with its first `count` axes as the batch. With 0, code sees every sample at once."""
    axes = x.type.all_axes
    return view(x, Type(axes[count:], x.dtype, axes[:count]))
