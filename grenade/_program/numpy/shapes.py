"""The same elements in another shape or order, and arrays that repeat them."""

from collections.abc import Sequence
from typing import Any

from grenade._base.errors import FreeSizeError, ShapeError
from grenade._base.sizes import Extent, Size, quotient, symbols_in, volume
from grenade._program.numpy.arguments import (
    as_array,
    as_axes,
    as_axis,
    as_int,
    as_shape,
    listed,
    operation,
)
from grenade._program.numpy.steps import (
    keep_batch_first,
    lets_padding_in,
    require_not_negative,
    shows_batch,
    type_for,
)
from grenade._program.primitives import movement
from grenade._program.primitives.padding import lengths_of
from grenade._program.primitives.views import with_axes
from grenade._program.trace import Array
from grenade._program.types import Axis, Padded


@operation("shape")
def _shape(a: Any) -> tuple[Extent, ...]:
    return as_array(a).shape


@operation("ndim")
def _ndim(a: Any) -> int:
    return as_array(a).ndim


@operation("size")
def _size(a: Any, axis: Any = None) -> Extent:
    x = as_array(a)
    return volume(x.shape[each] for each in as_axes(axis, x))


@operation("reshape")
def reshape(a: Any, /, shape: Any, order: str = "C", *, copy: Any = None) -> Array:
    x, wanted = as_array(a), as_shape(shape, least=-1)
    if order != "C":
        raise ValueError('a traced array is reshaped in order "C" only; transpose it first')
    if wanted.count(-1) > 1:
        raise ShapeError(f"only one size may be -1 in the shape {wanted}")
    rest = quotient(x.size, volume(size for size in wanted if size != -1))
    sizes = tuple(rest if size == -1 and rest is not None else size for size in wanted)
    if -1 in sizes or volume(sizes) != x.size:
        problem = f"cannot reshape an array of shape {x.shape} into {wanted}"
        if free := [size for size in (*x.shape, *wanted) if isinstance(size, Size)]:
            raise FreeSizeError(free[0], f"reshaping {x.shape} into {wanted}")
        raise ShapeError(problem, fix=f"it has {x.size} elements" + _one_sample(x))
    for size in sizes:
        require_not_negative(size)
    keep_batch_first(x, f"reshaping into {wanted}", unless=sizes[:1] == x.shape[:1])
    return with_axes(x, *_still_padded(x, sizes))


def _one_sample(x: Array) -> str:
    return ", as it is one sample with no batch axis" if x.type.batch else ""


def _still_padded(x: Array, shape: tuple[Extent, ...]) -> list[Axis]:
    axes: list[Axis] = list(shape)
    first = int(shows_batch(x))
    for old, axis in enumerate(x.type.axes):
        if isinstance(axis, Padded):
            place = volume(x.shape[:old]), axis.size
            found = (i for i in range(first, len(shape)) if (volume(shape[:i]), shape[i]) == place)
            if (new := next(found, None)) is None:
                raise lets_padding_in(
                    f"reshaping {x.shape} into {shape}", "keep the steps as an axis of their own"
                )
            axes[new], first = axis, new + 1
    return axes


@operation("ravel")
def ravel(a: Any) -> Array:
    x = as_array(a)
    return reshape(x, x.size)


@operation("transpose")
def transpose(a: Any, axes: Any = None) -> Array:
    x = as_array(a)
    order = as_axes(axes, x)[:: -1 if axes is None else 1]
    if len(order) != x.ndim:
        raise ShapeError(
            f"the axes {tuple(order)} are not all those of an array of shape {x.shape}",
            fix="to exchange two, use swapaxes",
        )
    keep_batch_first(x, "moving the first axis", unless=order[:1] == [0])
    return movement.transpose(x, *order)


@operation("swapaxes")
def swapaxes(a: Any, axis1: Any, axis2: Any) -> Array:
    x = as_array(a)
    first, second = as_axis(axis1, x), as_axis(axis2, x)
    return transpose(x, [{first: second, second: first}.get(i, i) for i in range(x.ndim)])


@operation("matrix_transpose", "linalg.matrix_transpose")
def _matrix_transpose(x: Any, /) -> Array:
    return swapaxes(x, -1, -2)


@operation("moveaxis")
def moveaxis(a: Any, source: Any, destination: Any) -> Array:
    x = as_array(a)
    sources, places = as_axes(listed(source), x), as_axes(listed(destination), x)
    if len(sources) != len(places):
        raise ValueError("source and destination must have as many axes as each other")
    order = [axis for axis in range(x.ndim) if axis not in sources]
    for place, axis in sorted(zip(places, sources, strict=True)):
        order.insert(place, axis)
    return transpose(x, order)


@operation("rollaxis")
def _rollaxis(a: Any, axis: Any, start: Any = 0) -> Array:
    x = as_array(a)
    axis, start = as_axis(axis, x), as_int(start, "start", -x.ndim, x.ndim)
    start += x.ndim * (start < 0)
    return moveaxis(x, axis, start - (axis < start))


@operation("squeeze")
def squeeze(a: Any, axis: Any = None) -> Array:
    x = as_array(a)
    for size in x.shape if axis is None else ():
        if isinstance(size, Size) and any(
            n.startswith(("batch", "size")) for n in symbols_in(size)
        ):
            raise FreeSizeError(size, "np.squeeze with no axis")
    chosen = [i for i in as_axes(axis, x) if axis is not None or x.type.axes[i] == 1]
    if any(x.type.axes[i] != 1 for i in chosen):
        raise ShapeError(f"cannot squeeze axis {axis} of the shape {x.shape}: its size is not 1")
    keep_batch_first(x, "squeezing the batch", unless=0 not in chosen)
    return without_axes(x, chosen)


def without_axes(x: Array, ones: Sequence[int]) -> Array:
    return with_axes(x, *(axis for i, axis in enumerate(x.type.axes) if i not in ones))


@operation("expand_dims")
def expand_dims(a: Any, axis: Any) -> Array:
    x = as_array(a)
    ones, old = as_axes(listed(axis), x, added := len(listed(axis))), iter(x.type.axes)
    keep_batch_first(x, "an axis before the batch", unless=0 not in ones)
    return with_axes(x, *(1 if i in ones else next(old) for i in range(x.ndim + added)))


def at_least(a: Any, ndim: int) -> Array:
    x = as_array(a)
    return expand_dims(x, range(ndim - x.ndim))


@operation("atleast_1d")
def _atleast_1d(a: Any, /) -> Array:
    return at_least(a, 1)


@operation("atleast_2d")
def _atleast_2d(a: Any, /) -> Array:
    return at_least(a, 2)


@operation("atleast_3d")
def atleast_3d(a: Any, /) -> Array:
    x = at_least(a, 2)
    return expand_dims(x, 2) if x.ndim == 2 else x


@operation("broadcast_to")
def broadcast_to(array: Any, shape: Any) -> Array:
    x, wanted = as_array(array), as_shape(shape)
    pairs = zip(x.shape[::-1], wanted[::-1], strict=False)
    if x.ndim > len(wanted) or any(own not in (1, size) for own, size in pairs):
        raise ShapeError(f"cannot broadcast an array of shape {x.shape} to {wanted}")
    x = at_least(x, len(wanted))
    keep_batch_first(x, "broadcasting the batch", unless=x.shape[:1] == wanted[:1])
    target = type_for(wanted, x.dtype, x.type.batch)
    both = zip(x.type.axes, target.axes, strict=True)
    axes = (own if lengths_of(own) is not None else new for own, new in both)
    return movement.broadcast_to(x, target.with_axes(*axes))
