import math
from dataclasses import KW_ONLY
from typing import ClassVar, Literal

from grenade._base.checking import require_between, require_positive
from grenade._base.shapes import Shape
from grenade._model.built_in import built_in
from grenade._model.layer import Layer
from grenade._plan import Value
from grenade._running.lowering import Lowered, Lowering


class _Activation(Layer):
    """A function of each element on its own. See cpp/kernels/elementwise/activation.cpp."""

    _kernel: ClassVar[str]
    _slope_from_output: ClassVar[bool] = False

    def _formula(self) -> tuple[str, float, float]:
        return self._kernel, 0.0, 0.0

    def _output_shape(self, shape: Shape) -> Shape:
        return shape

    def _respects_padding(self, shape: Shape) -> bool:
        return True

    def _lower(self, graph: Lowering, x: Value) -> Lowered:
        y = graph.like(x)
        common = {"batch": x.batch, "size": x.size, "activation": self._formula()}
        graph.emit("activate", x=x, y=y, **common)

        def backward(dy: Value) -> Value:
            dx, saved = graph.like(x), y if self._slope_from_output else x
            graph.emit("activate_backward", saved=saved, dy=dy, dx=dx, **common)
            return dx

        return y, backward


@built_in
class Relu(_Activation):
    """y = max(x, 0), for any shape. The slope at 0 is 0."""

    _kernel, _slope_from_output = "relu", True


@built_in
class Tanh(_Activation):
    """y = tanh x, for any shape."""

    _kernel, _slope_from_output = "tanh", True


@built_in
class Logit(_Activation):
    """y = 1 / (1 + e^-x), for any shape: the logistic function, under Grenade's name for it."""

    _kernel, _slope_from_output = "sigmoid", True
    _squashes = "sigmoid"


Sigmoid = Logit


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

    def _formula(self) -> tuple[str, float, float]:
        return "leaky_relu", self.negative_slope, 0.0


@built_in
class Elu(_Activation):
    """y = x where x > 0, and alpha (e^x - 1) elsewhere, for any shape."""

    _: KW_ONLY
    alpha: float = 1.0

    def __post_init__(self) -> None:
        require_between(self, -math.inf, math.inf, alpha=self.alpha)

    def _formula(self) -> tuple[str, float, float]:
        return "elu", self.alpha, 0.0


@built_in
class Gelu(_Activation):
    """y = x Φ(x) for the normal distribution Φ, or its approximation by tanh, for any shape."""

    _: KW_ONLY
    approximate: Literal["none", "tanh"] = "none"

    def _formula(self) -> tuple[str, float, float]:
        return "gelu_tanh" if self.approximate == "tanh" else "gelu", 0.0, 0.0


@built_in
class Softplus(_Activation):
    """y = ln(1 + e^(beta x)) / beta, or x where beta x > threshold, for any shape."""

    _: KW_ONLY
    beta: float = 1.0
    threshold: float = 20.0

    def __post_init__(self) -> None:
        require_positive(self, beta=self.beta, threshold=self.threshold)

    def _formula(self) -> tuple[str, float, float]:
        return "softplus", self.beta, self.threshold


@built_in
class Softmax(Layer):
    """y = e^x / Σ e^x along the last axis."""

    _squashes = "softmax"

    def _output_shape(self, shape: Shape) -> Shape:
        if isinstance(shape[-1], str):
            raise self._mismatch("expects features, gets only a time axis")
        return shape

    def _lower(self, graph: Lowering, x: Value) -> Lowered:
        y = graph.like(x)
        graph.emit("softmax", x=x, y=y, rows=x.rows, columns=x.columns)

        def backward(dy: Value) -> Value:
            dx = graph.like(x)
            graph.emit("softmax_backward", y=y, dy=dy, dx=dx, rows=x.rows, columns=x.columns)
            return dx

        return y, backward
