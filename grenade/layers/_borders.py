from typing import ClassVar

from grenade._base.checking import require_sizes
from grenade._base.shapes import Shape
from grenade._model.built_in import built_in
from grenade._model.layer import Layer
from grenade._plan import Value
from grenade._running.lowering import Lowered, Lowering
from grenade.layers._rules import as_image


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

    def _output_shape(self, shape: Shape) -> Shape:
        channels, rows, columns = as_image(self, shape)
        tall, wide = self.top + self.bottom, self.left + self.right
        if self._growth < 0 and (rows <= tall or columns <= wide):
            raise self._mismatch(
                f"expects an image larger than {tall}×{wide}, gets {rows}×{columns}"
            )
        return channels, rows + self._growth * tall, columns + self._growth * wide

    def _respects_padding(self, shape: Shape) -> bool:
        return False

    def _lower(self, graph: Lowering, x: Value) -> Lowered:
        x = x.reshaped(as_image(self, x.shape))
        top, left = self._growth * self.top, self._growth * self.left
        y = graph.reframe(x, graph.like(x, self._output_shape(x.shape)), top, left)
        return y, lambda dy: graph.reframe(dy, graph.like(x), -top, -left)


@built_in
class Pad(_Border):
    """Surrounds each channel with zeros: rows + top + bottom by columns + left + right."""

    _growth = 1


@built_in
class Crop(_Border):
    """Cuts the edges off each channel: rows - top - bottom by columns - left - right."""

    _growth = -1
