"""What is known of an array before it exists."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from grenade._base.errors import ShapeError
from grenade._base.sizes import Extent, volume

_SHARING_STEPS = (
    "each input has a time axis of its own, so give sequences that go in step as the columns"
    " of one input"
)


class Padded:
    """An axis of which only the first `lengths` steps are real, for each place along axis 0.

    Padding holds any finite numbers, and its gradient is zero.
    """

    __slots__ = ("lengths", "size")

    def __init__(self, size: Extent, lengths: Any) -> None:
        self.size, self.lengths = size, lengths

    def __eq__(self, other: object) -> bool:
        return type(other) is Padded and self.lengths is other.lengths and self.size == other.size

    def __hash__(self) -> int:
        return hash((self.size, id(self.lengths)))

    def __repr__(self) -> str:
        return f"{self.size} (padded)"


Axis: TypeAlias = Extent | Padded
Axes: TypeAlias = tuple[Axis, ...]


def sizes(axes: Iterable[Axis]) -> tuple[Extent, ...]:
    return tuple([axis.size if isinstance(axis, Padded) else axis for axis in axes])


class Type(NamedTuple):
    """Code sees one sample, with these `axes`. There is one for each place along `batch`.

    A weight has no batch, an input has one axis of it, and `EachStep` adds another.
    """

    axes: Axes
    dtype: np.dtype[Any]
    batch: Axes = ()

    @property
    def shape(self) -> tuple[Extent, ...]:
        return sizes(self.axes)

    @property
    def all_axes(self) -> Axes:
        return self.batch + self.axes

    @property
    def elements(self) -> Extent:
        """In the whole batch."""
        return volume(sizes(self.all_axes))

    def with_axes(self, *axes: Axis) -> "Type":
        return Type(axes, self.dtype, self.batch)

    def with_axis(self, index: int, *axes: Axis) -> "Type":
        """With none, one or several axes in the place of one."""
        index %= len(self.axes)
        return self.with_axes(*self.axes[:index], *axes, *self.axes[index + 1 :])

    def with_dtype(self, dtype: np.dtype[Any]) -> "Type":
        return Type(self.axes, dtype, self.batch)

    def aligned(self, other: "Type") -> Axes:
        """All its axes, with ones where broadcasting it to `other` adds any."""
        missing = len(other.all_axes) - len(self.all_axes)
        return (*self.batch, *(1,) * missing, *self.axes)


def broadcast(types: list[Type], dtype: np.dtype[Any]) -> Type:
    """Samples broadcast as in NumPy, from the last axis, and batches from the first."""
    first = types[0]
    if all(each.axes == first.axes and each.batch == first.batch for each in types):
        return first.with_dtype(dtype)
    deepest, widest = max(len(t.batch) for t in types), max(len(t.axes) for t in types)
    target = Type((1,) * widest, dtype, (1,) * deepest)
    joined: list[Axis] = []
    for column in zip(*(each.aligned(target) for each in types), strict=True):
        wide = [axis for axis in column if axis != 1]
        found = sizes(wide)  # not a set, as the checker's unknown sizes cannot be hashed
        if found and found.count(found[0]) < len(found):
            shapes = " and ".join(str(each.shape) for each in types if each.axes)
            are_inputs_steps = all(re.fullmatch(r"time\[.*\]", str(n)) for n in found)
            fix = _SHARING_STEPS if are_inputs_steps else ""
            raise ShapeError(f"cannot broadcast the shapes {shapes} together", fix=fix)
        joined.append(next((a for a in wide if isinstance(a, Padded)), wide[0] if wide else 1))
    return Type(tuple(joined[deepest:]), dtype, tuple(joined[:deepest]))
