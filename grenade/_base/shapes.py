"""The shape of one sample: (features,), (steps, features) or (channels, rows, columns)."""

import math
import operator
from collections.abc import Mapping, Sequence
from typing import Any, Self, TypeAlias

from grenade._base.checking import LARGEST_SIZE
from grenade._base.errors import ShapeError
from grenade._base.sizes import TIME, Extent, Size, evaluate, is_same_size

Axis: TypeAlias = int | str
Shape: TypeAlias = tuple[Axis, ...]
ShapeLike: TypeAlias = int | Sequence[Axis]
Inputs: TypeAlias = Shape | dict[str, Shape]
InputsLike: TypeAlias = ShapeLike | Mapping[str, ShapeLike]

MOST_AXES = 8


class Time(str):
    """How a free size is shown to users: it equals "time", and remembers which size it is."""

    size: Size

    def __new__(cls, size: Size) -> Self:
        axis = super().__new__(cls, "time")
        axis.size = size
        return axis

    def __reduce__(self) -> tuple[type[Self], tuple[Size]]:
        return type(self), (self.size,)


def sizes_of(shape: Shape) -> tuple[Extent, ...]:
    return tuple(axis if isinstance(axis, int) else getattr(axis, "size", TIME) for axis in shape)


def spelled(sizes: tuple[Extent, ...]) -> Shape:
    return tuple(
        size if isinstance(size, int) else "time" if is_same_size(size, TIME) else Time(size)
        for size in sizes
    )


def resolve(shape: Shape, known: Mapping[str, int]) -> tuple[int, ...]:
    """The shape as it is in a call that has these free sizes."""
    return tuple(evaluate(size, known) for size in sizes_of(shape))


def _as_int(axis: Any) -> int:
    """Zero for what is no size. The static checker's unknown sizes allow `+`, but not `index`."""
    if type(axis) is bool or not hasattr(axis, "__index__"):
        return 0
    return axis + 0 if isinstance(axis, int) else operator.index(axis)


def as_shape(given: ShapeLike) -> Shape:
    """Checks a shape and makes it a tuple of Python ints, after "time" if it has one."""
    axes = given if isinstance(given, Sequence) and not isinstance(given, str) else (given,)
    shape: list[Axis] = []
    for axis in axes:
        if isinstance(axis, str) and axis == "time" and not shape:
            shape.append(axis)
        elif (size := _as_int(axis)) > 0:
            shape.append(size)
        else:
            raise ShapeError(
                f'a shape is made of sizes of at least 1, of which the first may be "time";'
                f" {given!r:.80} has {axis!r:.80}",
                fix="a shape describes one sample, so leave out the batch"
                if axis is None or axis == -1
                else "",
            )
    if not 1 <= len(shape) <= MOST_AXES:
        raise ShapeError(f"a shape has 1 to {MOST_AXES} axes; {given!r:.80} has {len(shape)}")
    if fixed_size(tuple(shape)) > LARGEST_SIZE:
        raise ShapeError(f"the shape {show(tuple(shape))} has more elements than any memory holds")
    return tuple(shape)


def as_inputs(given: InputsLike) -> Inputs:
    """The shape of a network's input, or of each by name. Each time axis has its own length."""
    if not isinstance(given, Mapping):
        return _as_input(given)
    if not given or not all(isinstance(name, str) and name.isidentifier() for name in given):
        raise ShapeError(f"inputs are named by one or more identifiers, not by {list(given)!r:.80}")
    return {name: _as_input(shape) for name, shape in given.items()}


def _as_input(given: ShapeLike) -> Shape:
    """Unlike other shapes, it may be () for one bare number."""
    return () if isinstance(given, tuple | list) and not given else restarted(as_shape(given))


def restarted(shape: Shape) -> Shape:
    """The shape as a network's input, whose time axis is whatever length it is given."""
    return ("time", *shape[1:]) if has_time(shape) else shape


def has_time(shape: Shape) -> bool:
    return bool(shape) and isinstance(shape[0], str)


def fixed_axes(shape: Shape) -> tuple[int, ...]:
    return tuple(axis for axis in shape if isinstance(axis, int))


def fixed_size(shape: Shape) -> int:
    """The number of elements in a sample, or in each step of one that has a time axis."""
    return math.prod(fixed_axes(shape))


def is_image(shape: Shape) -> bool:
    return len(shape) == 3 and not has_time(shape)


def feature_axis(shape: Shape) -> int:
    return 0 if is_image(shape) else len(shape) - 1


def with_features(shape: Shape, features: int) -> Shape:
    axis = feature_axis(shape)
    return (*shape[:axis], features, *shape[axis + 1 :])


def same_shape(first: Shape, second: Shape) -> bool:
    """Equal, and of equal length in every call."""
    return sizes_of(first) == sizes_of(second)


def show_all(shapes: Mapping[str, Shape]) -> str:
    """Shapes by their tags."""
    return ", ".join(f"{tag[1:-1]} {show(shape)}".lstrip() for tag, shape in shapes.items())


def show(shape: Shape) -> str:
    return repr(sizes_of(shape))
