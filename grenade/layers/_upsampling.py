from dataclasses import KW_ONLY
from typing import Literal

from grenade._base.checking import require_sizes
from grenade._program.primitives.elementwise import where
from grenade._program.primitives.movement import Concatenate, StridedSlice, broadcast_to
from grenade._program.primitives.sources import CountUp
from grenade._program.primitives.views import view, with_axes
from grenade._program.public_array import Array
from grenade.layers._built_in import built_in
from grenade.layers._layer import Layer
from grenade.layers._rules import image_of


@built_in
class Upsample(Layer):
    """Enlarges an image (channels, rows, columns).

    Args:
        factor: What the rows and columns are multiplied by: an int, or a pair.
        mode: "nearest" repeats each pixel. "bilinear" interpolates between the centres of pixels,
            as PyTorch does without `align_corners`.

    Examples:
        >>> g.Network((1, 1, 2), g.Upsample(2))([[[1, 2]]]).tolist()
        [[[1.0, 1.0, 2.0, 2.0], [1.0, 1.0, 2.0, 2.0]]]
    """

    factor: int | tuple[int, int]
    _: KW_ONLY
    mode: Literal["nearest", "bilinear"] = "nearest"

    def __post_init__(self) -> None:
        require_sizes(self, factor=self.factor)

    def forward(self, x: Array) -> Array:
        x = image_of(self, x)
        down, across = self.factor if isinstance(self.factor, tuple) else (self.factor,) * 2
        return self._stretched(self._stretched(x, 2, across), 1, down)

    def _stretched(self, x: Array, axis: int, factor: int) -> Array:
        if factor == 1:
            return x
        size, result = x.shape[axis], x.type.with_axis(axis, x.shape[axis] * factor)
        x = view(x, x.type.with_axis(axis, size, 1))
        if self.mode == "nearest" or size == 1:
            return view(broadcast_to(x, x.type.with_axis(axis + 1, factor)), result)
        before = Concatenate(axis)(StridedSlice(axis, 0, 1)(x), StridedSlice(axis, 0, size - 1)(x))
        after = Concatenate(axis)(
            StridedSlice(axis, 1, size - 1)(x), StridedSlice(axis, size - 1, 1)(x)
        )
        # How far each new pixel's centre is from that of the pixel that it lies in.
        offset = (with_axes(CountUp(factor)(), factor, *(1,) * (2 - axis)) + 0.5) / factor - 0.5
        return view(x + abs(offset) * (where(offset < 0, before, after) - x), result)
