"""Operators that make, rearrange or pick elements."""

import itertools
import math
from typing import Any

import numpy as np

import grenade as g
from grenade._base.sizes import Size
from grenade._program.operators import apply
from grenade.interop._importing import formulas
from grenade.interop._importing.formulas import count_up, counting, cut, padded, wrapped
from grenade.interop._onnx.operators.values import (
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


@operator("Squeeze")
def _squeeze(x: Any, /, axes: Any = None) -> Any:
    return np.squeeze(x, tuple(fixed(axes)) or None)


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
    return [cut(x, axis, *each) for each in edges]


@operator("Gather")
def _gather(x: Any, indices: Any, /, axis: int = 0, *, context: Any) -> Any:
    if not is_small(indices) or indices.dtype == object:
        x, indices = traced(x), traced(indices)
    is_table = x.dtype.kind == "f" and x.ndim == 2 and context.node.input[0] in context.keys
    if is_table and axis == 0 and isinstance(indices, g.Array):
        return apply("look_up", x, wrapped(indices, x, 0), -1, 0, False)
    return np.take(x, wrapped(indices, x, axis), axis)


@operator("GatherElements")
def _gather_elements(x: Any, indices: Any, /, axis: int = 0) -> Any:
    return formulas.gathered(x, wrapped(traced(indices), x, axis), axis)


def _places(x: Any, indices: Any, first_axis: int) -> list[Any]:
    """An array of indices for each axis, from vectors along the last."""
    return [wrapped(traced(indices[..., n]), x, first_axis + n) for n in range(indices.shape[-1])]


@operator("GatherND")
def _gather_nd(x: Any, indices: Any, /, batch_dims: int = 0) -> Any:
    batches = (counting(indices.shape[:-1], axis) for axis in range(batch_dims))
    return x[(*batches, *_places(x, indices, batch_dims))]


def _adds(reduction: str) -> bool:
    if reduction not in ("none", "add"):
        raise ValueError(f"reduction={reduction!r:.80} is not supported")
    return reduction == "add"


@operator("ScatterND")
def _scatter_nd(x: Any, indices: Any, updates: Any, /, reduction: str = "none") -> Any:
    places = [each[..., None] if indices.ndim == 1 else each for each in _places(x, indices, 0)]
    return formulas.scattered(x, places, traced(updates), adds=_adds(reduction), order=None)


@operator("ScatterElements", "Scatter")
def _scatter_elements(
    x: Any, indices: Any, updates: Any, /, axis: int = 0, reduction: str = "none"
) -> Any:
    return formulas.scattered_along(
        x, traced(indices), traced(updates), axis, adds=_adds(reduction)
    )


@operator("Pad")
def _pad(x: Any, /, pads: Any, value: Any = 0, axes: Any = None, mode: str = "constant") -> Any:
    pads, widths = fixed(pads), [(0, 0)] * x.ndim
    chosen = fixed(axes) or range(x.ndim)
    for axis, *width in zip(chosen, pads[: len(chosen)], pads[len(chosen) :], strict=True):
        widths[axis] = (width[0], width[1])
    if mode not in ("constant", "reflect", "edge", "wrap"):
        raise ValueError(f"mode={mode!r:.80} is not supported")
    if mode == "constant" and isinstance(value, g.Array):
        is_inside = padded(formulas.filled(x.shape, True), widths)
        return np.where(is_inside, padded(x, widths), value.reshape(()))
    return padded(x, widths, mode, *fixed(value) or [0])


@operator("OneHot")
def _one_hot(indices: Any, depth: Any, values: Any, /, axis: int = -1) -> Any:
    count, (off, on) = int(*fixed(depth)), fixed(values)
    indices = indices.astype(int)
    is_on = np.where(indices < 0, indices + count, indices)[..., None] == count_up(count)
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
def _space_to_depth(x: Any, /, blocksize: int, mode: str = "DCR") -> Any:
    (count, channels, rows, columns), side = x.shape, blocksize
    y = x.reshape(count, channels, rows // side, side, columns // side, side)
    y = y.transpose(0, 3, 5, 1, 2, 4) if mode == "DCR" else y.transpose(0, 1, 3, 5, 2, 4)
    return y.reshape(count, -1, rows // side, columns // side)


@operator("ReverseSequence")
def _reverse_sequence(x: Any, lengths: Any, /, batch_axis: int = 1, time_axis: int = 0) -> Any:
    steps, rest = counting(x.shape, time_axis), [1] * (x.ndim - 1 - batch_axis)
    lengths = traced(lengths).reshape(x.shape[batch_axis], *rest)
    places = np.where(steps < lengths, lengths - 1 - steps, steps)
    return np.take_along_axis(x, places, time_axis)


@operator("If")
def _if(condition: Any, /, then_branch: Any, else_branch: Any, *, context: Any) -> Any:
    return context.run(then_branch if all(fixed(condition)) else else_branch, [])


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
        results = [*map(traced, context.run(body, [*state, *slices]))]
        return tuple(results[:count]), tuple(results[count:])

    first, xs = tuple(map(traced, inputs[:count])), [*map(traced, inputs[count:])]
    last, ys = g.scan(step, first, turned(xs, scan_input_directions))
    return [*last, *turned(ys, scan_output_directions)]
