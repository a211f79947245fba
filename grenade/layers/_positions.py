from dataclasses import KW_ONLY

from grenade._base.checking import require_sizes
from grenade._base.shapes import Shape
from grenade._base.types import Float, Floats
from grenade._model import initializers
from grenade._model.declarations import Declaration
from grenade._model.initializers import Initializer
from grenade._program.functions import positions
from grenade._program.public_array import Array
from grenade.layers._built_in import Traced, built_in, respelled
from grenade.layers._layer import Layer
from grenade.layers._rules import require_features, require_sequence, shape_of


@built_in
class PositionEmbedding(Layer):
    """y[step] = x[step] + weight[step], for (steps, width) with at most `count` real steps.

    Args:
        count: The most steps that a sequence may have.
        width: The number of features in each step.
        init: How the first weights are drawn: "glorot", "he", "orthogonal", "grenade", or a
            function `f(shape, rng)`. None is PyTorch's default for the layer.

    Examples:
        >>> net = g.Network("time", g.Embedding(50, 16), g.PositionEmbedding(128, 16))
        >>> net([7, 3, 11]).shape
        (3, 16)
    """

    count: int
    width: int
    _: KW_ONLY
    init: Initializer = None

    def __post_init__(self) -> None:
        require_sizes(self, count=self.count, width=self.width)

    @property
    def weight(self) -> "Float[Floats, 'count width']":
        """The table, of shape (count, width)."""
        return self._array("weight")

    def _declare(self, shape: Shape) -> dict[str, Declaration]:
        size = self.count, self.width
        return {"weight": initializers.weight(self.init, size, initializers.standard_normal)}

    def forward(self: Traced, x: Array) -> Array:
        require_sequence(self, shape_of(x))
        require_features(self, shape_of(x), "width")
        if isinstance(steps := shape_of(x)[0], int) and steps > self.count:
            fix = respelled(self, count=steps)
            raise self._mismatch(f"has {self.count} positions, gets {steps} steps", fix)
        y: Array = x + self.weight[positions(x)]
        return y
