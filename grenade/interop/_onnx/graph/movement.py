"""Operators that make, rearrange or pick elements."""

import itertools
import math
from typing import Any

import numpy as np

import grenade as g
from grenade._base.sizes import Size
from grenade.interop._formulas import along, count_up, cut, padded, wrapped
from grenade.interop._onnx.graph.values import (
    OPERATORS,
    SMALL,
    fixed,
    is_small,
    operator,
    traced,
)

ON_SHAPES = {"Identity", "Reshape", "Squeeze", "Unsqueeze", "Concat", "Gather", "Slice", "Split"}
ON_SHAPES |= {"Transpose", "Expand"}
"""The operators that are computed at once, if all their inputs are small constants."""
OF_SHAPES = {"Constant", "ConstantOfShape", "Range", "Shape", "Size", "If", "Identity"}
"""The operators that take their inputs as they are."""

OPERATORS |= {
    "Identity": lambda x, /: x,
    "Shape": lambda x, /, start=0, end=None: tuple(x.shape[start:end]),
    "Size": lambda x, /: math.prod(x.shape),
    "Transpose": lambda x, /, perm=None: np.transpose(x, perm),
    "Concat": lambda *parts, axis: np.concatenate(parts, axis),
    "Squeeze": lambda x, /, axes=None: np.squeeze(x, tuple(fixed(axes)) or None),
    "Unsqueeze": lambda x, /, axes: np.expand_dims(x, tuple(fixed(axes))),
    "Tile": lambda x, counts, /: np.tile(x, fixed(counts)),
    "Flatten": lambda x, /, axis=1: x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:])),
    "Trilu": lambda x, k=None, /, upper=1: (np.triu if upper else np.tril)(x, *fixed(k)),
}


@operator("Constant")
def _constant(
    value: Any = None,
    value_int: Any = None,
    value_ints: Any = None,
    value_float: Any = None,
    value_floats: Any = None,
) -> Any:
    (given,) = (
        it for it in (value, value_int, value_ints, value_float, value_floats) if it is not None
    )
    return np.array(given, np.int64) if given is value_ints else np.asarray(given)


def _spread(x: Any, shape: list[Any]) -> Any:
    is_tiny = (
        all(isinstance(size, int) for size in shape) and math.prod(n or 1 for n in shape) <= SMALL
    )
    return np.broadcast_to(x if is_tiny else traced(x), shape)


@operator("ConstantOfShape")
def _constant_of_shape(shape: Any, /, value: Any = None) -> Any:
    return _spread(np.zeros((), np.float32) if value is None else value.reshape(()), fixed(shape))


@operator("Expand")
def _expand(x: Any, shape: Any, /) -> Any:
    pairs = itertools.zip_longest(fixed(shape)[::-1], x.shape[::-1], fillvalue=1)
    return _spread(x, [own if wanted == 1 else wanted for wanted, own in pairs][::-1])


@operator("Range")
def _range(first: Any, limit: Any, delta: Any, /) -> Any:
    (start,), (stop,), (step,) = map(fixed, (first, limit, delta))
    if isinstance(stop - start, Size):
        return count_up((stop - start + step - 1) // step) * step + start
    count = max(math.ceil((stop - start) / step), 0)
    return (np.arange(count) if count <= SMALL else count_up(count)) * step + start


@operator("Reshape")
def _reshape(x: Any, shape: Any, /, allowzero: int = 0) -> Any:
    sizes = enumerate(fixed(shape))
    return x.reshape(
        [x.shape[axis] if size == 0 and not allowzero else size for axis, size in sizes]
    )


@operator("Slice")
def _slice(x: Any, /, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Any:
    starts, ends = fixed(starts), fixed(ends)
    axes, steps = fixed(axes) or range(len(starts)), fixed(steps) or [1] * len(starts)
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        if step < 0 and isinstance(size := x.shape[axis], int) and start < -size:
            start = 0  # NumPy would take nothing
        x = cut(traced(x) if isinstance(end, Size) else x, axis, start, end, step)
    return x


@operator("Split")
def _split(
    x: Any, /, split: Any = None, axis: int = 0, num_outputs: int = 0, *, context: Any
) -> Any:
    count = len(context.node.output)
    sizes = fixed(split) or [-(-x.shape[axis] // count)] * count
    edges = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [along(x, axis, slice(*each)) for each in edges]


@operator("Gather")
def _gather(x: Any, indices: Any, /, axis: int = 0) -> Any:
    if not is_small(indices) or indices.dtype == object:
        x, indices = traced(x), traced(indices)
    return np.take(x, wrapped(indices, x.shape[axis]), axis)


@operator("GatherElements")
def _gather_elements(x: Any, indices: Any, /, axis: int = 0) -> Any:
    corner = (
        slice(None) if n == axis % x.ndim else slice(size) for n, size in enumerate(indices.shape)
    )
    return np.take_along_axis(x[tuple(corner)], wrapped(traced(indices), x.shape[axis]), axis)


def _places(x: Any, indices: Any, first_axis: int) -> tuple[Any, ...]:
    """An array of indices for each axis, from vectors along the last."""
    indices = traced(indices)
    return tuple(
        wrapped(indices[..., n], x.shape[first_axis + n]) for n in range(indices.shape[-1])
    )


def _counting(shape: Any, axis: int) -> Any:
    return count_up(shape[axis]).reshape(-1, *[1] * (len(shape) - 1 - axis))


@operator("GatherND")
def _gather_nd(x: Any, indices: Any, /, batch_dims: int = 0) -> Any:
    batches = (_counting(indices.shape[:-1], axis) for axis in range(batch_dims))
    return x[(*batches, *_places(x, indices, batch_dims))]


def _scattered(x: Any, places: tuple[Any, ...], updates: Any, reduction: str) -> Any:
    """Without a reduction, ONNX forbids a place to be named twice."""
    if reduction not in ("none", "add"):
        raise ValueError(f"reduction={reduction!r:.80} is not supported")
    rows, flat = math.prod(x.shape[: len(places)]), 0
    for size, index in zip(x.shape, places, strict=False):
        flat = flat * size + np.take(count_up(size), index)  # which checks it
    ids = np.ravel(flat)
    sums = g.segment_sum(traced(updates).reshape(ids.size, -1), ids, rows).reshape(x.shape)
    if reduction == "add":
        return x + sums
    is_set = g.segment_sum(np.ones_like(ids), ids, rows) > 0
    return np.where(is_set.reshape(*x.shape[: len(places)], *[1] * (x.ndim - len(places))), sums, x)


@operator("ScatterND")
def _scatter_nd(x: Any, indices: Any, updates: Any, /, reduction: str = "none") -> Any:
    return _scattered(x, _places(x, indices, 0), updates, reduction)


@operator("ScatterElements", "Scatter")
def _scatter_elements(
    x: Any, indices: Any, updates: Any, /, axis: int = 0, reduction: str = "none"
) -> Any:
    places = [_counting(indices.shape, n) for n in range(x.ndim)]
    places[axis] = wrapped(traced(indices), x.shape[axis])
    return _scattered(x, tuple(places), updates, reduction)


@operator("Pad")
def _pad(x: Any, /, pads: Any, value: Any = 0, axes: Any = None, mode: str = "constant") -> Any:
    pads, widths = fixed(pads), [(0, 0)] * x.ndim
    chosen = fixed(axes) or range(x.ndim)
    for axis, *width in zip(chosen, pads[: len(chosen)], pads[len(chosen) :], strict=True):
        widths[axis] = (width[0], width[1])
    if mode not in ("constant", "reflect", "edge", "wrap"):
        raise ValueError(f"mode={mode!r:.80} is not supported")
    return padded(x, widths, mode, *fixed(value) or [0])


@operator("OneHot")
def _one_hot(indices: Any, depth: Any, values: Any, /, axis: int = -1) -> Any:
    count, (off, on) = int(*fixed(depth)), fixed(values)
    is_on = wrapped(indices.astype(int), count)[..., None] == count_up(count)
    return np.moveaxis(np.where(is_on, on, off), -1, axis)


@operator("DepthToSpace")
def _depth_to_space(x: Any, /, blocksize: int, mode: str = "DCR") -> Any:
    (count, channels, rows, columns), side = x.shape, blocksize
    if mode == "DCR":
        y = x.reshape(count, side, side, -1, rows, columns).transpose(0, 3, 4, 1, 5, 2)
    else:
        y = x.reshape(count, -1, side, side, rows, columns).transpose(0, 1, 4, 2, 5, 3)
    return y.reshape(count, channels // side**2, rows * side, columns * side)


@operator("SpaceToDepth")
def _space_to_depth(x: Any, /, blocksize: int) -> Any:
    (count, channels, rows, columns), side = x.shape, blocksize
    y = x.reshape(count, channels, rows // side, side, columns // side, side)
    return y.transpose(0, 3, 5, 1, 2, 4).reshape(count, -1, rows // side, columns // side)


def _inner(context: Any, graph: Any, given: list[Any]) -> list[Any]:
    values = context.values | {each.name: context.file.array(each) for each in graph.initializer}
    values |= {each.name: x for each, x in zip(graph.input, given, strict=True)}
    return type(context)(context.file, {}).run(graph, values)  # type: ignore[no-any-return]


@operator("If")
def _if(condition: Any, /, then_branch: Any, else_branch: Any, *, context: Any) -> Any:
    return _inner(context, then_branch if all(fixed(condition)) else else_branch, [])


@operator("Scan")
def _scan(
    *inputs: Any,
    body: Any,
    num_scan_inputs: int,
    scan_input_directions: Any = (),
    scan_output_directions: Any = (),
    context: Any,
) -> Any:
    if context.opset < 9:
        raise ValueError("before opset 9 it had another meaning")
    count = len(inputs) - num_scan_inputs

    def turned(arrays: Any, directions: Any) -> tuple[Any, ...]:
        return tuple(x[::-1] if way else x for x, way in itertools.zip_longest(arrays, directions))

    def step(state: Any, slices: Any) -> tuple[Any, Any]:
        results = [*map(traced, _inner(context, body, [*state, *slices]))]
        return tuple(results[:count]), tuple(results[count:])

    first, xs = tuple(map(traced, inputs[:count])), [*map(traced, inputs[count:])]
    last, ys = g.scan(step, first, turned(xs, scan_input_directions))
    return [*last, *turned(ys, scan_output_directions)]
