from dataclasses import KW_ONLY

from grenade._base.checking import require_between, require_positive, require_sizes
from grenade._base.shapes import Shape, feature_axis
from grenade._base.tensors import Tensors
from grenade._base.types import Float, Floats
from grenade._model.built_in import Bias, Shadowed, bias_setting, built_in
from grenade._model.declarations import Declaration, ones, zeros
from grenade._model.layer import Layer
from grenade._model.tree import Site
from grenade._program import Array
from grenade._program.primitives import normalization
from grenade._program.primitives.padding import leading_lengths, unpadded
from grenade.layers._rules import require_features


@built_in
class BatchNorm(Layer):
    """y = weight (x - mean) / √(variance + eps) + bias, for each feature along the feature axis.

    In training, the mean and variance are the batch's, over all its real steps or pixels, and each
    update moves the buffers `running_mean` and `running_var` a share `momentum` towards them. In
    inference, those buffers are used. Without `affine` there is no weight or bias.
    """

    features: int
    _: KW_ONLY
    eps: float = 1e-5
    momentum: Shadowed[float, Tensors] = Shadowed(0.1, vars(Layer)["momentum"].fget)
    affine: bool = True

    def __post_init__(self) -> None:
        require_sizes(self, features=self.features)
        require_positive(self, eps=self.eps)
        require_between(self, 0, 1, momentum=vars(self)["momentum"])

    @property
    def weight(self) -> "Float[Floats, ' features'] | None":
        """Of shape (features,), if it is affine."""
        return self.parameters.get("weight")

    @property
    def bias(self) -> "Float[Floats, ' features'] | None":
        """Of shape (features,), if it is affine."""
        return self.parameters.get("bias")

    def _declare(self, shape: Shape) -> dict[str, Declaration]:
        size = (self.features,)
        affine = {"weight": Declaration(size, ones), "bias": Declaration(size, zeros)}
        return (affine if self.affine else {}) | {
            "running_mean": Declaration(size, zeros, "buffer"),
            "running_var": Declaration(size, ones, "buffer"),
        }

    def _trace_forward(self, x: Array, site: Site) -> Array:
        axis, running = feature_axis(site.shape), ("running_mean", "running_var")
        require_features(self, site.shape, "features", axis)
        x, affine = unpadded(x, axis), map(site.optional, ("weight", "bias"))
        fixed = (None, None) if site.training else map(site.buffer, running)
        normalize = normalization.BatchNorm(axis, self.eps)
        y, _, statistics = normalize.outputs(x, *affine, *fixed, leading_lengths(x))
        if site.training:
            site.track(statistics, *running, vars(self)["momentum"])
        return y  # type: ignore[no-any-return]


@built_in
class LayerNorm(Layer):
    """y = weight (x - mean) / √(variance + eps) + bias, with both taken along the last axis.

    Without `elementwise_affine` there is no weight or bias.
    """

    features: int
    _: KW_ONLY
    eps: float = 1e-5
    elementwise_affine: bool = True
    bias: Bias = bias_setting()

    def __post_init__(self) -> None:
        require_sizes(self, features=self.features)
        require_positive(self, eps=self.eps)

    @property
    def weight(self) -> "Float[Floats, ' features'] | None":
        """Of shape (features,), if it is affine."""
        return self.parameters.get("weight")

    def _declare(self, shape: Shape) -> dict[str, Declaration]:
        draws = {"weight": ones, "bias": zeros} if vars(self)["bias"] else {"weight": ones}
        declared = {name: Declaration((self.features,), draw) for name, draw in draws.items()}
        return declared if self.elementwise_affine else {}

    def _trace_forward(self, x: Array, site: Site) -> Array:
        require_features(self, site.shape, "features")
        affine = map(site.optional, ("weight", "bias"))
        return normalization.LayerNorm(self.eps)(unpadded(x, -1), *affine)
