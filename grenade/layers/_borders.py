from typing import ClassVar

from grenade._base.checking import require_sizes
from grenade._base.shapes import fixed_axes
from grenade._program.primitives.movement import Reframe
from grenade._program.public_array import Array
from grenade.layers._built_in import built_in
from grenade.layers._layer import Layer
from grenade.layers._rules import image_of, shape_of


@built_in
class _Border(Layer):
    left: int
    top: int
    right: int
    bottom: int

    _growth: ClassVar[int]

    def __post_init__(self) -> None:
        sides = {"left": self.left, "top": self.top, "right": self.right, "bottom": self.bottom}
        require_sizes(self, least=0, most=2**31, **sides)

    def forward(self, x: Array) -> Array:
        x = image_of(self, x)
        rows, columns = fixed_axes(shape_of(x))[-2:]
        tall, wide = self.top + self.bottom, self.left + self.right
        if self._growth < 0 and (rows <= tall or columns <= wide):
            raise self._mismatch(
                f"expects an image larger than {tall}x{wide}, gets {rows}x{columns}"
            )
        corner = self._growth * self.top, self._growth * self.left
        return Reframe(corner, (rows + self._growth * tall, columns + self._growth * wide))(x)


@built_in
class Pad(_Border):
    """Surrounds each channel of an image (channels, rows, columns) with zeros.

    Args:
        left: The number of columns at the left.
        top: The number of rows at the top.
        right: The number of columns at the right.
        bottom: The number of rows at the bottom.

    Examples:
        >>> g.Pad(1, 2, 1, 2).output_shape((3, 8, 8))
        (3, 12, 10)
    """

    _growth = 1


@built_in
class Crop(_Border):
    """Cuts the edges off each channel of an image (channels, rows, columns).

    Args:
        left: The number of columns at the left.
        top: The number of rows at the top.
        right: The number of columns at the right.
        bottom: The number of rows at the bottom.

    Examples:
        >>> g.Crop(1, 2, 1, 2).output_shape((3, 8, 8))
        (3, 4, 6)
    """

    _growth = -1
