from dataclasses import KW_ONLY

from jaxtyping import Float

from grenade._base.checking import require_sizes
from grenade._base.shapes import Shape
from grenade._base.types import Floats
from grenade._model.built_in import Bias, bias_setting, built_in
from grenade._model.declarations import Declaration
from grenade._model.initializers import Initializer, weight_and_bias
from grenade._model.layer import Layer
from grenade._plan import Value
from grenade._running.lowering import Lowered, Lowering
from grenade.layers._rules import require_features


@built_in
class FullyConnected(Layer):
    """y = weight @ x + bias, along the last axis: (..., inputs) to (..., outputs)."""

    inputs: int
    outputs: int
    _: KW_ONLY
    bias: Bias = bias_setting()
    init: Initializer = None

    def __post_init__(self) -> None:
        require_sizes(self, inputs=self.inputs, outputs=self.outputs)

    @property
    def weight(self) -> Float[Floats, "outputs inputs"]:
        """Of shape (outputs, inputs)."""
        return self.parameters["weight"]

    def _output_shape(self, shape: Shape) -> Shape:
        require_features(self, shape, "inputs")
        return (*shape[:-1], self.outputs)

    def _declare(self, shape: Shape) -> dict[str, Declaration]:
        biases = self.outputs if vars(self)["bias"] else None
        return weight_and_bias(self.init, (self.outputs, self.inputs), biases)

    def _lower(self, graph: Lowering, x: Value) -> Lowered:
        weight, dweight = graph.parameter("weight")
        bias, dbias = graph.optional("bias")

        def backward(dy: Value) -> Value:
            graph.sum_of_outer_products(dy, x, dweight)
            graph.sum_rows(dy, dbias)
            return graph.product(dy, weight, transposed=False)

        return graph.product(x, weight, transposed=True, bias=bias), backward
