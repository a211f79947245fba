from dataclasses import KW_ONLY

from grenade._base.checking import require_sizes
from grenade._base.shapes import Shape
from grenade._base.types import Float, Floats
from grenade._model.declarations import Declaration
from grenade._model.initializers import Initializer, weight_and_bias
from grenade._program.primitives.products import linear
from grenade._program.public_array import Array
from grenade.layers._built_in import Bias, Traced, bias_setting, built_in
from grenade.layers._layer import Layer
from grenade.layers._rules import require_features, shape_of


@built_in
class FullyConnected(Layer):
    """y = weight @ x + bias, from (..., inputs) to (..., outputs). It is PyTorch's `Linear`.

    Args:
        inputs: The size of the input's last axis.
        outputs: The size of the output's last axis.
        bias: Whether it learns a bias.
        init: How the first weights are drawn: "glorot", "he", "orthogonal", "grenade", or a
            function `f(shape, rng)`. None is PyTorch's default for the layer.

    Examples:
        >>> layer = g.FullyConnected(2, 1).initialized(2)
        >>> layer.with_parameters({"weight": [[1, 2]], "bias": [3]})([10, 100]).tolist()
        [213.0]
    """

    inputs: int
    outputs: int
    _: KW_ONLY
    bias: Bias = bias_setting()
    init: Initializer = None

    def __post_init__(self) -> None:
        require_sizes(self, inputs=self.inputs, outputs=self.outputs)

    @property
    def weight(self) -> "Float[Floats, 'outputs inputs']":
        """The matrix, of shape (outputs, inputs)."""
        return self._array("weight")

    def _declare(self, shape: Shape) -> dict[str, Declaration]:
        biases = self.outputs if vars(self)["bias"] else None
        return weight_and_bias(self.init, (self.outputs, self.inputs), biases)

    def forward(self: Traced, x: Array) -> Array:
        require_features(self, shape_of(x), "inputs")
        return linear(x, self.weight, self.bias)
