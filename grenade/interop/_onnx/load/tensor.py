"""An ONNX value, as a view of a layer's output.

No layer transposes, yet exporters transpose around every recurrent operator. So a Transpose or a
Reshape only changes the view, and an operator is read if its axes lie in memory as a layer needs.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

from numpy.lib.array_utils import normalize_axis_index

import grenade as g
from grenade._base.shapes import Shape, has_time
from grenade.interop._onnx.load.assembly import LayerVertex
from grenade.interop._onnx.load.sizes import (
    MOST_RANK,
    Size,
    factors,
    fixed,
    product,
    quotient,
    shown,
    size_of,
)


@dataclass(frozen=True)
class Tensor:
    vertex: LayerVertex
    batch: Size
    """Free, or the size that the model was exported with."""
    shape: tuple[Size, ...]
    order: tuple[int, ...]
    """The axes as they lie in the vertex's memory, outermost first."""
    is_integer: bool = False

    def __str__(self) -> str:
        return shown(self.shape)

    def axis(self, index: int) -> int:
        return normalize_axis_index(index, len(self.shape))

    def _long(self, axes: Iterable[int]) -> list[int]:
        """An axis of size 1 can lie anywhere."""
        return [axis for axis in axes if self.shape[axis] != 1]

    def is_ordered(self, order: Iterable[int]) -> bool:
        return self._long(order) == self._long(self.order)

    def ordered(self, *order: int) -> Self:
        if len(order) != len(self.shape):
            raise ValueError(f"it needs {len(order)} axes, and gets {self}")
        if not self.is_ordered(order):
            raise ValueError(f"it needs {self} transposed, which no layer does")
        return replace(self, order=order)

    def innermost(self, *axes: int) -> Self:
        return self.ordered(*(axis for axis in self.order if axis not in axes), *axes)

    def inside(self, axis: int) -> list[int]:
        """The sizes of the axes that lie within this one."""
        return [fixed(self.shape[inner]) for inner in self.order[self.order.index(axis) + 1 :]]

    def transposed(self, axes: Sequence[int]) -> Self:
        if sorted(axes) != list(range(len(self.shape))):
            raise ValueError(f"{axes} is not an order of the axes of {self}")
        shape = tuple(self.shape[axis] for axis in axes)
        return replace(self, shape=shape, order=tuple(map(axes.index, self.order)))

    def reshaped(self, shape: Sequence[Size]) -> Self:
        """Axes can split, and those that are neighbours in memory can merge."""
        is_shape = len(shape) <= MOST_RANK and all(factors(size)[0] > 0 for size in shape)
        if not is_shape or product(shape) != product(self.shape):
            raise ValueError(f"{self} does not fit the shape {shown(shape)}")
        memory = self._long(self.order)
        runs: list[list[int]] = []
        for axis in self._long(range(len(self.shape))):
            if not runs or memory.index(axis) != memory.index(runs[-1][-1]) + 1:
                runs.append([])
            runs[-1].append(axis)
        places: dict[int, int] = {}
        waiting = (axis for axis, size in enumerate(shape) if size != 1)
        for run in runs:
            left: Size | None = product(self.shape[axis] for axis in run)
            while left != 1:
                if left is None:
                    raise ValueError(f"it merges transposed axes of {self}, which no layer does")
                places[axis := next(waiting)] = memory.index(run[0])
                left = quotient(left, shape[axis])
        order = sorted(places, key=places.__getitem__)
        for axis in reversed(range(len(shape))):
            if axis not in places:  # It goes just outside the next axis, but within the batch.
                place = order.index(axis + 1) if axis + 1 in order else len(order)
                order.insert(max(place, int(self.batch != 1)), axis)
        return replace(self, shape=tuple(shape), order=tuple(order))

    def as_shape(self, sizes: Sequence[Size]) -> Shape:
        """The innermost sizes as a layer knows them. Only the first can be time."""
        time = self.vertex.shape[0]
        if has_time(self.vertex.shape) and sizes[0] == size_of(time):
            return time, *map(fixed, sizes[1:])
        return tuple(map(fixed, sizes))

    def steps_around(self, core: Shape) -> Shape:
        """The axes that make up one sample, before innermost axes of the shape `core`."""
        rest = quotient(product(map(size_of, self.vertex.shape)), product(map(size_of, core)))
        if rest is None or (has_time(core) and rest != 1):
            raise ValueError(f"it works across the batch of {self}, which no layer does")
        count, free = factors(rest)
        return (*self.vertex.shape[: len(free)], *([count] if count > 1 else []))

    def fed(self, layer: g.Layer, core: Shape) -> LayerVertex:
        """The layer on each innermost block of the shape `core`."""
        steps = self.steps_around(core)
        layer.output_shape(core)
        for _ in steps:
            layer = g.EachStep(layer)
        return self.vertex.viewed((*steps, *core)).then(layer)

    def along_last(self, layer: g.Layer, features: int) -> LayerVertex:
        """A layer that takes any axes before its last."""
        if self.vertex.shape[-1] == features:
            return self.vertex.then(layer)
        return self.vertex.viewed((*self.steps_around((features,)), features)).then(layer)

    def with_features(self, axis: int) -> tuple[LayerVertex, int]:
        """The vertex with `axis` along its feature axis, and how many features each index is."""
        if factors(self.shape[axis])[1]:
            raise ValueError(f"it works along the free axis {axis} of {self}, which no layer does")
        count, inside = fixed(self.shape[axis]), self.inside(axis)
        width = fixed(product(inside))
        steps = self.steps_around((count * width,))
        if len(inside) == 2 and not steps:
            return self.vertex.viewed((count, *inside)), 1
        return self.vertex.viewed((*steps, count * width)), width

    def becomes(self, vertex: LayerVertex, resized: dict[int, Size] | None = None) -> Self:
        shape = tuple((resized or {}).get(axis, size) for axis, size in enumerate(self.shape))
        return replace(self, vertex=vertex, shape=shape)
