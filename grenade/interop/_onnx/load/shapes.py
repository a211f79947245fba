"""The shapes that operators give when they only rearrange, to a constant or a tensor alike."""

from collections.abc import Callable, Sequence

from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from grenade.interop._onnx.load.sizes import Size, product, quotient, shown
from grenade.interop._onnx.load.step import NodeReader


def _reshape(step: NodeReader, shape: Sequence[Size]) -> list[Size]:
    wanted, zero_copies = step.sizes(1), not step.flag("allowzero")
    sizes = [shape[i] if size == 0 and zero_copies else size for i, size in enumerate(wanted)]
    if -1 in sizes:
        place = sizes.index(-1)
        rest = quotient(product(shape), product(sizes[:place] + sizes[place + 1 :]))
        if rest is None:
            raise ValueError(f"{shown(shape)} does not fit the shape {shown(wanted)}")
        sizes[place] = rest
    return sizes


def _flatten(step: NodeReader, shape: Sequence[Size]) -> list[Size]:
    axis = step.setting("axis", 1)
    axis = axis if axis == len(shape) else normalize_axis_index(axis, len(shape))
    return [product(shape[:axis]), product(shape[axis:])]


def _squeeze(step: NodeReader, shape: Sequence[Size]) -> list[Size]:
    axes = normalize_axis_tuple(step.integers("axes", 1), len(shape))
    if any(shape[axis] != 1 for axis in axes):
        raise ValueError(f"axes {axes} of {shown(shape)} are not all of size 1")
    return [size for axis, size in enumerate(shape) if (axis not in axes if axes else size != 1)]


def _unsqueeze(step: NodeReader, shape: Sequence[Size]) -> list[Size]:
    given, sizes = step.integers("axes", 1), list(shape)
    for axis in sorted(normalize_axis_tuple(given, len(shape) + len(given))):
        sizes.insert(axis, 1)
    return sizes


RESHAPES: dict[str, Callable[[NodeReader, Sequence[Size]], list[Size]]] = {
    "Reshape": _reshape,
    "Flatten": _flatten,
    "Squeeze": _squeeze,
    "Unsqueeze": _unsqueeze,
}


def permutation(step: NodeReader, rank: int) -> list[int]:
    return step.integers("perm") or list(reversed(range(rank)))


def slices(step: NodeReader, rank: int) -> dict[int, slice]:
    """What a Slice takes of each axis that it names."""
    starts, stops = step.integers("starts", 1), step.integers("ends", 2)
    axes = normalize_axis_tuple(step.integers("axes", 3) or range(len(starts)), rank)
    strides = step.integers("steps", 4) or [1] * len(starts)
    if not len(starts) == len(stops) == len(axes) == len(strides):
        raise ValueError("its starts, ends, axes and steps must be equally many")
    return dict(zip(axes, map(slice, starts, stops, strides), strict=True))


def sizes_asked(step: NodeReader, shape: Sequence[Size]) -> Sequence[Size]:
    """What a Shape gives."""
    return shape[step.setting("start", 0) : step.setting("end", len(shape))]
