"""The blocks of an array that was padded with zeros, so that a transform can skip the rest."""

import functools
import operator
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from grenade._base.sizes import Extent
from grenade._program.primitives.movement import Broadcast, Concatenate, Spread, broadcast_to, zeros
from grenade._program.primitives.sources import known_value
from grenade._program.primitives.updates import Box, UpdateSlice
from grenade._program.primitives.views import View
from grenade._program.trace import Array, current, present

_DEEPEST, _MOST_BLOCKS = 6, 8


class NonzeroBlock(NamedTuple):
    array: Array
    corner: dict[int, int]
    """Where it starts, along some axes. It fills all the others."""

    def shifted(self, axis: int, places: int) -> "NonzeroBlock":
        return NonzeroBlock(self.array, self.corner | {axis: self.corner[axis] + places})

    def span(self, axis: int) -> NDArray[Any]:
        return self.corner[axis] + np.arange(int(self.array.shape[axis]))


def blocks_of(x: Array, axes: Collection[int], depth: int = 0) -> list[NonzeroBlock]:
    """Blocks whose sum is x, which is cut only along `axes`. Those must have fixed sizes."""
    if _is_zero(x):
        return []
    primitive, inputs, *_ = current().producer(x)
    whole, given = [NonzeroBlock(x, dict.fromkeys(axes, 0))], present(inputs)
    starts: Sequence[Extent]
    match primitive:
        case Spread(step=1) if primitive.axis in axes:
            starts = [primitive.start]
        case Concatenate() if primitive.axis in axes:
            starts = primitive.starts(given)
        case UpdateSlice() if depth < _DEEPEST:
            return _with_written(primitive.region, given[0], given[1], axes, depth + 1) or whole
        case _:
            return whole
    is_fixed = all(isinstance(part.shape[primitive.axis], int) for part in given)
    if not is_fixed or depth == _DEEPEST or len(given) > _MOST_BLOCKS:
        return whole
    found: list[NonzeroBlock] = []
    for start, part in zip(starts, given, strict=False):
        found += (
            block.shifted(primitive.axis, int(start)) for block in blocks_of(part, axes, depth + 1)
        )
        if len(found) > _MOST_BLOCKS:
            return whole
    return found


def _with_written(
    region: Box, x: Array, part: Array, axes: Collection[int], depth: int
) -> list[NonzeroBlock]:
    """Those of x and the part, if that was written where x was zero. Otherwise there are none."""
    if any(each.axis not in axes or each.step != 1 for each in region.slices):
        return []
    corner = dict.fromkeys(axes, 0) | {each.axis: int(each.start) for each in region.slices}
    new, old = NonzeroBlock(part, corner), blocks_of(x, axes, depth)
    for block in old:
        if all(np.intersect1d(block.span(axis), new.span(axis)).size for axis in axes):
            return []
    return [*old, new]


def _is_zero(x: Array) -> bool:
    primitive, inputs, *_ = current().producer(x)
    while isinstance(primitive, Broadcast | View):
        x = present(inputs)[0]
        primitive, inputs, *_ = current().producer(x)
    known = known_value(x)
    return known is not None and not np.any(known)


def without_zeros(
    arrays: Sequence[Array], axes: Collection[int]
) -> tuple[list[Array], dict[int, NDArray[Any]]]:
    """Arrays of one type less the places along `axes` where all are zero, and the places left."""
    shape, found = arrays[0].shape, [blocks_of(x, axes) for x in arrays]
    spans = {axis: [block.span(axis) for own in found for block in own] for axis in axes}
    kept = {axis: np.unique(np.concatenate([np.arange(0), *spans[axis]])) for axis in axes}
    if not any(found) or all(len(kept[axis]) == shape[axis] for axis in axes):
        return [*arrays], {axis: np.arange(int(shape[axis])) for axis in axes}
    return [_assembled(own, kept, x) for own, x in zip(found, arrays, strict=True)], kept


def _assembled(blocks: list[NonzeroBlock], kept: dict[int, NDArray[Any]], whole: Array) -> Array:
    type = whole.type
    for axis, places in kept.items():
        type = type.with_axis(axis, len(places))

    def placed(block: NonzeroBlock) -> Array:
        x = block.array
        for axis, places in kept.items():
            if x.shape[axis] != len(places):
                x = Spread(axis, int(places.searchsorted(block.corner[axis])), len(places))(x)
        return x

    return (
        broadcast_to(functools.reduce(operator.add, map(placed, blocks)), type)
        if blocks
        else zeros(type)
    )
