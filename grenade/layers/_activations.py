import math
from dataclasses import KW_ONLY
from typing import ClassVar, Literal

import numpy as np

from grenade._base.checking import require_between, require_positive, require_sizes
from grenade._base.shapes import Shape, feature_axis
from grenade._base.types import Float, Floats
from grenade._model.declarations import Declaration
from grenade._program import Array
from grenade._program.functions import log_softmax
from grenade._program.primitives import activations
from grenade._program.primitives.activations import activate
from grenade._program.primitives.elementwise import where
from grenade._program.primitives.padding import unpadded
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
    """y = max(x, 0), for any shape. The slope at 0 is 0."""

    _kernel = "relu"


@built_in
class Tanh(_Activation):
    """y = tanh x, for any shape."""

    _kernel = "tanh"


@built_in
class Sigmoid(_Activation):
    """y = 1 / (1 + e^-x), for any shape: the logistic function. Grenade calls it `Logit`."""

    _kernel = "sigmoid"


Logit = Sigmoid
Sigmoid._kind_name = "Logit"  # files know it by Grenade's name
BUILT_IN["Logit"] = BUILT_IN.pop("Sigmoid")


@built_in
class Sinusoid(_Activation):
    """y = sin x, for any shape."""

    _kernel = "sine"


@built_in
class Silu(_Activation):
    """y = x / (1 + e^-x), for any shape."""

    _kernel = "silu"


@built_in
class LeakyRelu(_Activation):
    """y = x where x > 0, and negative_slope x elsewhere, for any shape."""

    _: KW_ONLY
    negative_slope: float = 0.01

    def __post_init__(self) -> None:
        require_between(self, -math.inf, math.inf, negative_slope=self.negative_slope)

    def forward(self, x: Array) -> Array:
        return activate(x, "leaky_relu", self.negative_slope)


@built_in
class PRelu(Layer):
    """y = x where x > 0, and weight x elsewhere. The weight is learned, and starts at `init`.

    There is one for any shape, or one for each of `features` along the feature axis.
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
    """y = x where x > 0, and alpha (e^x - 1) elsewhere, for any shape."""

    _: KW_ONLY
    alpha: float = 1.0

    def __post_init__(self) -> None:
        require_between(self, -math.inf, math.inf, alpha=self.alpha)

    def forward(self, x: Array) -> Array:
        return activate(x, "elu", self.alpha)


@built_in
class Gelu(_Activation):
    """y = x Φ(x) for the normal distribution Φ, or its approximation by tanh, for any shape."""

    _: KW_ONLY
    approximate: Literal["none", "tanh"] = "none"

    def forward(self, x: Array) -> Array:
        return activate(x, "gelu_tanh" if self.approximate == "tanh" else "gelu")


@built_in
class Softplus(_Activation):
    """y = ln(1 + e^(beta x)) / beta, or x where beta x > threshold, for any shape."""

    _: KW_ONLY
    beta: float = 1.0
    threshold: float = 20.0

    def __post_init__(self) -> None:
        require_positive(self, beta=self.beta, threshold=self.threshold)

    def forward(self, x: Array) -> Array:
        return activate(x, "softplus", self.beta, self.threshold)


@built_in
class Softmax(Layer):
    """y = e^x / Σ e^x along the last axis."""

    def forward(self, x: Array) -> Array:
        return activations.SoftmaxRows()(_rows_of_features(self, x))


@built_in
class LogSoftmax(Layer):
    """y = x - ln Σ e^x along the last axis."""

    def forward(self, x: Array) -> Array:
        return log_softmax(_rows_of_features(self, x))  # type: ignore[no-any-return]


def _rows_of_features(layer: Layer, x: Array) -> Array:
    require_axes(layer, shape_of(x))
    if isinstance(shape_of(x)[-1], str):
        raise layer._mismatch("expects features, gets only a time axis")
    return unpadded(x, -1)
