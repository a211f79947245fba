import math
from dataclasses import KW_ONLY
from typing import ClassVar, Literal

import numpy as np

from grenade._base.checking import require_between, require_positive, require_sizes
from grenade._base.shapes import Shape, feature_axis
from grenade._base.types import Float, Floats
from grenade._model.declarations import Declaration
from grenade._program.functions import log_softmax
from grenade._program.primitives import activations
from grenade._program.primitives.activations import activate
from grenade._program.primitives.elementwise import where
from grenade._program.primitives.padding import unpadded
from grenade._program.public_array import Array
from grenade.layers._built_in import BUILT_IN, Traced, built_in
from grenade.layers._layer import Layer
from grenade.layers._rules import per_feature, require_axes, require_features, shape_of


class _Activation(Layer):
    """A function of each element on its own."""

    _kernel: ClassVar[str]

    def forward(self, x: Array) -> Array:
        return activate(x, self._kernel)


@built_in
class Relu(_Activation):
    """y = max(x, 0), for any shape. The slope at 0 is 0.

    Examples:
        >>> g.Network(3, g.Relu())([-1, 0, 2]).tolist()
        [0.0, 0.0, 2.0]
    """

    _kernel = "relu"


@built_in
class Tanh(_Activation):
    """y = tanh x, for any shape.

    Examples:
        >>> print(g.Network(3, g.Tanh())([-1, 0, 1]).round(2))
        [-0.76  0.    0.76]
    """

    _kernel = "tanh"


@built_in
class Sigmoid(_Activation):
    """y = 1 / (1 + e^-x), for any shape: the logistic function. Grenade calls it `Logit`.

    Examples:
        >>> print(g.Network(3, g.Sigmoid())([-1, 0, 1]).round(2))
        [0.27 0.5  0.73]
    """

    _kernel = "sigmoid"


Logit = Sigmoid
Sigmoid._kind_name = "Logit"  # files know it by Grenade's name
BUILT_IN["Logit"] = BUILT_IN.pop("Sigmoid")


@built_in
class Sinusoid(_Activation):
    """y = sin x, for any shape.

    Examples:
        >>> print(g.Network(2, g.Sinusoid())([0, np.pi / 2]).round(2))
        [0. 1.]
    """

    _kernel = "sine"


@built_in
class Silu(_Activation):
    """y = x / (1 + e^-x), for any shape.

    Examples:
        >>> print(g.Network(3, g.Silu())([-1, 0, 1]).round(2))
        [-0.27  0.    0.73]
    """

    _kernel = "silu"


@built_in
class LeakyRelu(_Activation):
    """y = x where x > 0, and negative_slope x elsewhere, for any shape.

    Args:
        negative_slope: The slope below 0.

    Examples:
        >>> g.Network(2, g.LeakyRelu(negative_slope=0.5))([-4, 2]).tolist()
        [-2.0, 2.0]
    """

    _: KW_ONLY
    negative_slope: float = 0.01

    def __post_init__(self) -> None:
        require_between(self, -math.inf, math.inf, negative_slope=self.negative_slope)

    def forward(self, x: Array) -> Array:
        return activate(x, "leaky_relu", self.negative_slope)


@built_in
class PRelu(Layer):
    """y = x where x > 0, and weight x elsewhere, with a learned weight.

    Args:
        features: The number of slopes: 1 for any shape, or the size of the feature axis.
        init: The first value of each slope.

    Examples:
        >>> g.Network(2, g.PRelu())([-4, 2]).tolist()
        [-1.0, 2.0]
    """

    features: int = 1
    _: KW_ONLY
    init: float = 0.25

    def __post_init__(self) -> None:
        require_sizes(self, features=self.features)
        require_between(self, -math.inf, math.inf, init=self.init)

    @property
    def weight(self) -> "Float[Floats, ' features']":
        """The slopes, of shape (features,)."""
        return self._array("weight")

    def _declare(self, shape: Shape) -> dict[str, Declaration]:
        return {"weight": Declaration((self.features,), lambda size, _: np.full(size, self.init))}

    def forward(self: Traced, x: Array) -> Array:
        if self.features > 1:
            require_features(self, shape_of(x), "features", axis := feature_axis(shape_of(x)))
            x = unpadded(x, axis)
        return where(x > 0, x, x * per_feature(self.weight, shape_of(x)))


@built_in
class Elu(_Activation):
    """y = x where x > 0, and alpha (e^x - 1) elsewhere, for any shape.

    Args:
        alpha: How far below 0 the output can go.

    Examples:
        >>> print(g.Network(2, g.Elu())([-1, 2]).round(2))
        [-0.63  2.  ]
    """

    _: KW_ONLY
    alpha: float = 1.0

    def __post_init__(self) -> None:
        require_between(self, -math.inf, math.inf, alpha=self.alpha)

    def forward(self, x: Array) -> Array:
        return activate(x, "elu", self.alpha)


@built_in
class Gelu(_Activation):
    """y = x Φ(x) for the normal distribution Φ, or its approximation by tanh, for any shape.

    Args:
        approximate: "tanh" for the approximation that GPT-2 uses.

    Examples:
        >>> print(g.Network(3, g.Gelu())([-1, 0, 1]).round(2))
        [-0.16  0.    0.84]
    """

    _: KW_ONLY
    approximate: Literal["none", "tanh"] = "none"

    def forward(self, x: Array) -> Array:
        return activate(x, "gelu_tanh" if self.approximate == "tanh" else "gelu")


@built_in
class Softplus(_Activation):
    """y = ln(1 + e^(beta x)) / beta, or x where beta x > threshold, for any shape.

    Args:
        beta: The larger it is, the nearer the function is to `Relu`.
        threshold: The value of beta x above which y is x.

    Examples:
        >>> print(g.Network(2, g.Softplus())([0, 30]).round(2))
        [ 0.69 30.  ]
    """

    _: KW_ONLY
    beta: float = 1.0
    threshold: float = 20.0

    def __post_init__(self) -> None:
        require_positive(self, beta=self.beta, threshold=self.threshold)

    def forward(self, x: Array) -> Array:
        return activate(x, "softplus", self.beta, self.threshold)


@built_in
class Softmax(Layer):
    """y = e^x / Σ e^x along the last axis.

    Examples:
        >>> print(g.Network(2, g.Softmax())(np.log([1, 3])).round(2))
        [0.25 0.75]
    """

    def forward(self, x: Array) -> Array:
        return activations.SoftmaxRows()(_rows_of_features(self, x))


@built_in
class LogSoftmax(Layer):
    """y = x - ln Σ e^x along the last axis.

    Examples:
        >>> print(g.Network(2, g.LogSoftmax())([5, 5]).round(2))
        [-0.69 -0.69]
    """

    def forward(self, x: Array) -> Array:
        return log_softmax(_rows_of_features(self, x))


def _rows_of_features(layer: Layer, x: Array) -> Array:
    require_axes(layer, shape_of(x))
    if isinstance(shape_of(x)[-1], str):
        raise layer._mismatch("expects features, gets only a time axis")
    return unpadded(x, -1)
