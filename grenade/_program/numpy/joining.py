"""Joining arrays and cutting them up, and what is made of the two."""

import itertools
import math
from typing import Any

import numpy as np

from grenade._base.errors import ShapeError
from grenade._base.sizes import Size, volume
from grenade._base.types import Integers
from grenade._program.numpy.arguments import (
    MOST_PIECES,
    as_array,
    as_arrays,
    as_axes,
    as_axis,
    as_int,
    as_shape,
    check_size,
    holds_traced,
    listed,
    operation,
    real_array,
    shapes_of,
)
from grenade._program.numpy.elementwise import astype
from grenade._program.numpy.indexing import take
from grenade._program.numpy.narrow import nominal_dtype
from grenade._program.numpy.shapes import (
    at_least,
    atleast_3d,
    broadcast_to,
    expand_dims,
    moveaxis,
    ravel,
    reshape,
    swapaxes,
    without_axes,
)
from grenade._program.numpy.slicing import flipped, sliced
from grenade._program.numpy.steps import (
    bare,
    fixed_size,
    in_step,
    keep_batch_first,
    lets_padding_in,
    require_plain,
    shows_batch,
    slid,
)
from grenade._program.primitives import movement, padding
from grenade._program.primitives.elementwise import cast
from grenade._program.primitives.views import view
from grenade._program.trace import Array
from grenade._program.types import Padded, broadcast

_MOST_LISTED = 2**26
"""Indices that are worked out while tracing."""


@operation("concatenate")
def concatenate(arrays: Any, /, axis: Any = 0) -> Array:
    parts = as_arrays(arrays)
    if axis is None:
        parts, axis = [*map(ravel, parts)], 0
    if any(x.ndim == 0 for x in parts) and not isinstance(axis, Array):
        raise ShapeError("cannot concatenate single numbers", fix="use np.stack")
    axis = as_axis(axis, parts[0])
    if len({(x.ndim, *x.shape[:axis], *x.shape[axis + 1 :]) for x in parts}) > 1:
        raise ShapeError(
            f"cannot concatenate the shapes {shapes_of(parts)} along axis {axis}",
            fix="all their other axes must be equal",
        )
    has_batch = any(x.type.batch for x in parts)
    for x in parts:
        keep_batch_first(x, "joining along the batch", unless=axis != 0 and not has_batch)
    # Along the axis that is joined, the parts need not be in step.
    pairs = zip(in_step([bare(x, [axis]) for x in parts]), parts, strict=True)
    *leading, last = (view(x, x.type.with_axis(axis, own.type.axes[axis])) for x, own in pairs)
    steps, before = last.type.axes[axis], sum(x.shape[axis] for x in leading)
    is_padded = isinstance(steps, Padded)
    if any(isinstance(x.type.axes[axis], Padded) for x in leading) or (
        is_padded and isinstance(before, Size)
    ):
        raise lets_padding_in(
            "joining more steps to the end", "put them before the sequence, or use np.pad"
        )
    y = padding.concatenate([*leading, bare(last, [axis])], axis) if leading else last
    return (
        view(y, y.type.with_axis(axis, slid(steps, as_int(before, "a size")))) if is_padded else y
    )


@operation("stack")
def stack(arrays: Any, axis: Any = 0) -> Array:
    parts = as_arrays(arrays)
    if len({x.shape for x in parts}) > 1:
        raise ShapeError(f"cannot stack the shapes {shapes_of(parts)}: they must all be equal")
    axis = as_axis(axis, parts[0], 1)
    return concatenate([expand_dims(x, axis) for x in parts], axis)


@operation("append")
def _append(arr: Any, values: Any, axis: Any = None) -> Array:
    return concatenate([arr, values], axis)


@operation("hstack")
def _hstack(tup: Any) -> Array:
    parts = [at_least(x, 1) for x in as_arrays(tup)]
    return concatenate(parts, int(parts[0].ndim > 1))


@operation("vstack")
def _vstack(tup: Any) -> Array:
    return concatenate([at_least(x, 2) for x in as_arrays(tup)], 0)


@operation("dstack")
def _dstack(tup: Any) -> Array:
    return concatenate([*map(atleast_3d, as_arrays(tup))], 2)


@operation("block")
def _block(arrays: Any) -> Array:
    def depth_of(nest: Any) -> int:
        if isinstance(nest, tuple):
            raise TypeError("np.block arranges its arrays in lists, not in tuples")
        if not isinstance(nest, list):
            return 0
        if len(depths := {*map(depth_of, nest)}) != 1:
            raise ValueError("the lists of np.block must be equally deep, and none may be empty")
        return 1 + depths.pop()

    def leaves(nest: Any) -> list[Any]:
        return [x for each in nest for x in leaves(each)] if isinstance(nest, list) else [nest]

    def joined(nest: Any, axis: int) -> Array:
        if not axis:
            return at_least(nest, rank)
        return concatenate([joined(each, axis + 1) for each in nest], axis)

    depth = depth_of(arrays)
    rank = max(depth, *(as_array(x).ndim for x in leaves(arrays)))
    return joined(arrays, -depth)


@operation("column_stack")
def _column_stack(tup: Any) -> Array:
    return concatenate([reshape(x, (x.size, 1)) if x.ndim < 2 else x for x in as_arrays(tup)], 1)


def _pieces(ary: Any, where: Any, axis: Any, *, equal: bool) -> list[Array]:
    x = as_array(ary)
    axis = as_axis(axis, x)
    if isinstance(where, list | tuple | range) or np.ndim(where):
        cuts = [None, *(as_int(cut, "a place to split at") for cut in listed(where)), None]
    else:
        count = as_int(where, "the number of pieces", 1, MOST_PIECES)
        least, extra = divmod(fixed_size(x, axis, "splitting"), count)
        if equal and extra:
            raise ShapeError(
                f"cannot split axis {axis} of the shape {x.shape} into {count} equal pieces",
                fix="give the places to split at, or use np.array_split",
            )
        cuts = [i * least + min(i, extra) for i in range(count + 1)]
    return [sliced(x, axis, slice(*ends)) for ends in itertools.pairwise(cuts)]


@operation("split")
def _split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> list[Array]:
    return _pieces(ary, indices_or_sections, axis, equal=True)


@operation("array_split")
def _array_split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> list[Array]:
    return _pieces(ary, indices_or_sections, axis, equal=False)


@operation("hsplit")
def _hsplit(ary: Any, indices_or_sections: Any) -> list[Array]:
    return _split(ary, indices_or_sections, int(as_array(ary).ndim > 1))


@operation("vsplit")
def _vsplit(ary: Any, indices_or_sections: Any) -> list[Array]:
    return _split(ary, indices_or_sections)


@operation("dsplit")
def _dsplit(ary: Any, indices_or_sections: Any) -> list[Array]:
    return _split(ary, indices_or_sections, 2)


@operation("unstack")
def _unstack(x: Any, /, *, axis: Any = 0) -> tuple[Array, ...]:
    if (x := as_array(x)).ndim == 0:
        raise TypeError("cannot loop over a single number, or unpack it")
    axis = as_axis(axis, x)
    if isinstance(x.type.axes[axis], Padded):
        fix = "use g.scan; if this unpacks a recurrent layer's result, that is only its outputs"
        raise lets_padding_in("a Python loop over the steps", fix)
    count = fixed_size(x, axis, "a Python loop")
    return tuple(without_axes(y, [axis]) for y in _split(x, count, axis)) if count else ()


@operation("flip")
def flip(m: Any, axis: Any = None) -> Array:
    x = as_array(m)
    for each in as_axes(axis, x):
        x = flipped(x, each)
    return x


@operation("flipud")
def _flipud(m: Any) -> Array:
    return flip(m, 0)


@operation("fliplr")
def _fliplr(m: Any) -> Array:
    return flip(m, 1)


@operation("rot90")
def _rot90(m: Any, k: Any = 1, axes: Any = (0, 1)) -> Array:
    x, turns = as_array(m), as_int(k, "k") % 4
    if len(plane := as_axes(listed(axes), x)) != 2:
        raise ValueError(f"np.rot90 turns in a plane of two axes, not of {len(plane)}")
    x = flip(x, ([], plane[1], plane, plane[0])[turns])
    return swapaxes(x, *plane) if turns % 2 else x


@operation("roll")
def roll(a: Any, shift: Any, axis: Any = None) -> Array:
    x = as_array(a)
    if axis is None:
        return reshape(roll(ravel(x), shift, 0), x.shape)
    shifts = [as_int(each, "a shift") for each in listed(shift)]
    for places, each in np.broadcast(shifts, [as_axis(each, x) for each in listed(axis)]):
        size = fixed_size(x, int(each), "np.roll")
        if cut := -int(places) % max(size, 1):
            x = concatenate(_split(x, [cut], each)[::-1], each)
    return x


@operation("diff")
def diff(a: Any, n: Any = 1, axis: Any = -1, prepend: Any = None, append: Any = None) -> Array:
    x = as_array(a)
    axis, order = as_axis(axis, x), as_int(n, "n", 0, 256)
    if order:
        ends = [as_array(end) for end in (prepend, x, append) if end is not None]
        x = concatenate([end if end.ndim else _slab(x, axis, 1, end) for end in ends], axis)
    for _ in range(order):
        later, earlier = sliced(x, axis, slice(1, None)), sliced(x, axis, slice(-1))
        x = later != earlier if x.dtype.kind == "b" else later - earlier
    return x


@operation("ediff1d")
def _ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Array:
    x = ravel(ary)
    parts = [ravel(each) for each in (to_begin, x[1:] - x[:-1], to_end) if each is not None]
    if (y := concatenate(parts)).dtype != x.dtype:
        raise TypeError("to_begin and to_end cannot be floats where the array is of integers")
    return y


def _slab(x: Array, axis: int, width: int, value: Array) -> Array:
    return movement.broadcast_to(
        value, broadcast([x.type.with_axis(axis, width), value.type], x.dtype)
    )


@operation("pad")
def pad(array: Any, pad_width: Any, mode: Any = "constant", *, constant_values: Any = 0) -> Array:
    x = as_array(array)
    if mode not in (modes := ("constant", "edge", "reflect", "symmetric", "wrap")):
        raise ValueError(f"a traced array is padded in one of the modes {', '.join(modes)}")
    widths = np.broadcast_to(real_array(pad_width), (x.ndim, 2)).tolist()
    if real_array(constant_values).any() and mode != "constant":
        raise ValueError(f'constant_values are for the mode "constant", not "{mode}"')
    values = np.broadcast_to(constant_values, (x.ndim, 2))
    for axis, (pair, ends) in enumerate(zip(widths, values, strict=True)):
        before, after = (as_int(width, "a width", 0) for width in pair)
        if before == after == 0:
            continue
        if mode != "constant":
            size = as_int(fixed_size(x, axis, f"padding by {mode}"), "a size", 0, _MOST_LISTED)
            as_int(before + after, "a width", 0, _MOST_LISTED)
            x = take(x, np.pad(np.arange(size), (before, after), mode), axis)
        elif not ends.any():
            keep_batch_first(x, "padding the batch", unless=axis != 0)
            longer = slid(x.type.axes[axis], before + after)
            y = movement.Spread(axis, before, x.shape[axis] + before + after)(
                padding.unpadded(x, axis)
            )
            x = view(y, y.type.with_axis(axis, longer))
        else:
            first, last = (cast(as_array(end), x.dtype) for end in ends)
            tail = [_slab(x, axis, after, last)] if after else []
            x = concatenate([_slab(x, axis, before, first), x, *tail], axis)
    return x


def _constant_places(obj: Any, x: Array, axis: int, what: str) -> Integers:
    """0, 1, 2, ... along the axis, for NumPy to edit as the array is to be."""
    if holds_traced(obj):
        raise TypeError(
            f"{what} needs constant places; with traced ones, work out the indices of the result,"
            " as in x[np.arange(n - 1) + (np.arange(n - 1) >= i)]"
        )
    return np.arange(as_int(fixed_size(x, axis, what), "a size", 0, _MOST_LISTED))


@operation("delete")
def _delete(arr: Any, obj: Any, axis: Any = None) -> Array:
    x = ravel(arr) if axis is None else as_array(arr)
    axis = as_axis(0 if axis is None else axis, x)
    places = _constant_places(obj, x, axis, "np.delete")
    kept = _edited(np.delete, places, obj)
    gone = np.delete(places, kept)
    if len(gone) and gone[-1] - gone[0] < len(gone):  # slices are faster than indices
        return concatenate(_split(x, [gone[0], gone[-1] + 1], axis)[::2], axis)
    return take(x, kept, axis)


@operation("insert")
def _insert(arr: Any, obj: Any, values: Any, axis: Any = None) -> Array:
    x = ravel(arr) if axis is None else as_array(arr)
    axis = as_axis(0 if axis is None else axis, x)
    places = _constant_places(obj, x, axis, "np.insert")
    is_new = _edited(np.insert, places, obj, -1) < 0
    new = at_least(astype(values, nominal_dtype(arr if isinstance(arr, Array) else x)), x.ndim)
    if not isinstance(obj, slice) and np.ndim(obj) == 0:
        new = moveaxis(new, 0, axis)
    count = int(is_new.sum())
    new = broadcast_to(
        new, (*x.shape[:axis], new.shape[axis] if count == 1 else count, *x.shape[axis + 1 :])
    )
    if count == 1:
        before, after = _split(x, [is_new.argmax()], axis)
        return concatenate([before, new, after], axis)
    order = np.insert(places, obj, len(places) + np.arange(count))
    return take(concatenate([x, new], axis), order, axis)


def _edited(edit: Any, places: Integers, *arguments: Any) -> Any:
    try:
        return edit(places, *arguments)
    except (OverflowError, AttributeError) as error:  # which is how NumPy meets some odd places
        raise IndexError(f"cannot use these places: {error}") from None


@operation("resize")
def _resize(a: Any, new_shape: Any) -> Array:
    x, shape = ravel(a), [as_int(size, "a size", 0) for size in as_shape(new_shape)]
    size, count = fixed_size(x, 0, "np.resize"), math.prod(shape)
    filled = _tile(x, -(-count // size)) if size else pad(x, (0, count))
    return reshape(sliced(filled, 0, slice(count)), shape)


def _copies(x: Array, axis: int, count: Any, *, of_each: bool) -> Array:
    if count == 1:
        return x
    if x.type.axes[axis] == 1 and not shows_batch(x):
        return broadcast_to(x, (*x.shape[:axis], count, *x.shape[axis + 1 :]))
    require_plain(x, axis, "repeating")
    check_size([*x.shape[1:], volume([x.shape[0], count])])
    wide = expand_dims(x, axis + of_each)
    y = broadcast_to(wide, (*wide.shape[: axis + of_each], count, *x.shape[axis + of_each :]))
    return reshape(y, (*x.shape[:axis], x.shape[axis] * count, *x.shape[axis + 1 :]))


@operation("repeat")
def _repeat(a: Any, repeats: Any, axis: Any = None) -> Array:
    x = ravel(a) if axis is None else as_array(a)
    axis, counts = as_axis(axis or 0, x), listed(repeats)
    if len(counts) == 1:
        return _copies(x, axis, *as_shape(counts), of_each=True)
    counts = [as_int(count, "a number of repeats", 0) for count in counts]
    as_int(sum(counts), "the sum of the repeats", 0, _MOST_LISTED)
    if len(counts) != fixed_size(x, axis, "np.repeat"):
        raise ShapeError(f"got {len(counts)} repeats for axis {axis} of the shape {x.shape}")
    return take(x, np.repeat(np.arange(len(counts)), counts), axis)


@operation("tile")
def _tile(A: Any, reps: Any) -> Array:
    counts = as_shape(reps)
    x = at_least(A, len(counts))
    for axis, count in enumerate(counts, x.ndim - len(counts)):
        x = _copies(x, axis, count, of_each=False)
    return x
