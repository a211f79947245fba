from typing import Any

from grenade._base.checking import checked
from grenade._base.shapes import (
    Shape,
    as_shape,
    feature_axis,
    fixed_size,
    has_time,
    show,
    sizes_of,
)
from grenade._program.primitives import movement
from grenade._program.primitives.padding import reshape, unpadded
from grenade._program.public_array import Array
from grenade.layers._built_in import Sealed, built_in, registered
from grenade.layers._layer import Layer
from grenade.layers._rules import require_axes, shape_of


@built_in
class Trivial(Layer):
    """y = x, for any shape. It is PyTorch's `Identity`.

    Examples:
        >>> g.Network(2, g.Concat(g.Trivial(), g.Relu()))([-1, 3]).tolist()
        [-1.0, 3.0, 0.0, 3.0]
    """

    def forward(self, x: Array) -> Array:
        return x


@built_in
class Flatten(Layer):
    """All of a sample's axes as one, row by row.

    Examples:
        >>> g.Flatten().output_shape((8, 3, 3))
        (72,)
    """

    def forward(self, x: Array) -> Array:
        if has_time(shape := shape_of(x)):
            raise self._mismatch(
                f"expects a fixed size, gets {show(shape)}",
                "LastStep() ends a sequence, and EachStep(Flatten()) flattens each step",
            )
        return reshape(x, (fixed_size(shape),))


@registered
class Reshape(Sealed, Layer):
    """The same elements under another shape.

    Args:
        *shape: The shape of one sample of the output. One size may be -1, and a "time" axis must
            stay first.

    Examples:
        >>> g.Reshape(1, 28, -1).output_shape(784)
        (1, 28, 28)
    """

    shape: Shape

    @checked
    def __init__(self, *shape: int | str | tuple[int | str, ...]) -> None:
        axes: Any = shape[0] if len(shape) == 1 and isinstance(shape[0], tuple) else shape
        if axes.count(-1) > 1:
            raise ValueError(f"Reshape: only one size may be -1, not those of {axes}")
        as_shape(tuple(1 if axis == -1 else axis for axis in axes))
        vars(self)["shape"] = axes

    def _arguments(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return self.shape, {}

    def forward(self, x: Array) -> Array:
        if has_time(shape := shape_of(x)) != has_time(self.shape):
            wanted = "a time axis" if has_time(self.shape) else "a fixed size"
            fix = 'begin its shape with "time"' if has_time(shape) else ""
            raise self._mismatch(f"expects {wanted}, gets {show(shape)}", fix)
        found, known = fixed_size(shape), abs(fixed_size(self.shape))
        if found % known if -1 in self.shape else found != known:
            wanted = f"a multiple of {known}" if -1 in self.shape else str(known)
            fix = f"did you mean Reshape({found})?" if len(self.shape) == 1 else ""
            raise self._mismatch(f"expects {wanted} elements, gets {found} in {show(shape)}", fix)
        sizes = {-1: found // known, "time": shape[0] if shape else 1}
        new = sizes_of(tuple(sizes.get(axis, axis) for axis in self.shape))
        # Other layers look for steps only on the first axis.
        return reshape(x if new[:1] == x.shape[:1] or not x.ndim else unpadded(x, 0), new)


@built_in
class Slice(Layer):
    """Some of the features, along the feature axis.

    Args:
        start: The first to keep. A negative one counts from the end.
        stop: The first after those. None keeps all the rest.

    Examples:
        >>> g.Network(4, g.Slice(1, 3))([10, 11, 12, 13]).tolist()
        [11.0, 12.0]
    """

    start: int
    stop: int | None

    def _span(self, shape: Shape) -> range:
        require_axes(self, shape)
        features = shape[feature_axis(shape)]
        if isinstance(features, str):
            raise self._mismatch("expects features, gets only a time axis")
        span = range(features)[self.start : self.stop]
        if not span or max(abs(self.start), abs(self.stop or 0)) > features:
            raise self._mismatch(f"expects features {self.start} to {self.stop}, gets {features}")
        return span

    def forward(self, x: Array) -> Array:
        span, axis = self._span(shape_of(x)), feature_axis(shape_of(x))
        return movement.StridedSlice(axis, span.start, len(span))(unpadded(x, axis))
