from dataclasses import KW_ONLY

import numpy as np

from grenade._base.checking import require_between, require_positive, require_sizes
from grenade._base.shapes import Shape, feature_axis
from grenade._base.tensors import Tensors
from grenade._base.types import Float, Floats
from grenade._model.declarations import Declaration, ones, zeros
from grenade._program import Array
from grenade._program.primitives import normalization
from grenade._program.primitives.elementwise import elementwise
from grenade._program.primitives.padding import leading_lengths, unpadded
from grenade._program.primitives.views import view, with_axes
from grenade.layers._built_in import Bias, Shadowed, Traced, bias_setting, built_in
from grenade.layers._layer import Layer
from grenade.layers._rules import per_feature, require_features, shape_of


class _WithScale(Layer):
    @property
    def weight(self) -> "Float[Floats, ' features'] | None":
        """The scales, of shape (features,), if it is affine."""
        return self._array("weight")


class _Affine(_WithScale):
    @property
    def bias(self) -> "Float[Floats, ' features'] | None":
        """The shifts, of shape (features,), if it is affine."""
        return self._array("bias")


def _weight_and_bias(features: int) -> dict[str, Declaration]:
    return {"weight": Declaration((features,), ones), "bias": Declaration((features,), zeros)}


@built_in
class BatchNorm(_Affine):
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

    def _declare(self, shape: Shape) -> dict[str, Declaration]:
        size = (self.features,)
        return (_weight_and_bias(self.features) if self.affine else {}) | {
            "running_mean": Declaration(size, zeros, "buffer"),
            "running_var": Declaration(size, ones, "buffer"),
        }

    def forward(self: Traced, x: Array) -> Array:
        axis, running = feature_axis(shape_of(x)), ("running_mean", "running_var")
        require_features(self, shape_of(x), "features", axis)
        x, affine = unpadded(x, axis), (self.weight, self.bias)
        fixed = (None, None) if self._site.training else map(self._array, running)
        normalize = normalization.NormalizeBatch(axis, self.eps)
        y, _, statistics = normalize.outputs(x, *affine, *fixed, leading_lengths(x))
        if self._site.training:
            self._site.track(statistics, *running, vars(self)["momentum"])
        return y  # type: ignore[no-any-return]


@built_in
class LayerNorm(_Affine):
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

    def _declare(self, shape: Shape) -> dict[str, Declaration]:
        draws = {"weight": ones, "bias": zeros} if vars(self)["bias"] else {"weight": ones}
        declared = {name: Declaration((self.features,), draw) for name, draw in draws.items()}
        return declared if self.elementwise_affine else {}

    def forward(self: Traced, x: Array) -> Array:
        require_features(self, shape_of(x), "features")
        return normalization.NormalizeRows(self.eps)(unpadded(x, -1), self.weight, self.bias)


@built_in
class RMSNorm(_WithScale):
    """y = weight x / √(mean(x²) + eps), along the last axis.

    `eps` defaults to the machine epsilon of the network's dtype, as in PyTorch. Without
    `elementwise_affine` there is no weight.
    """

    features: int
    _: KW_ONLY
    eps: float | None = None
    elementwise_affine: bool = True

    def __post_init__(self) -> None:
        require_sizes(self, features=self.features)
        if self.eps is not None:
            require_positive(self, eps=self.eps)

    def _declare(self, shape: Shape) -> dict[str, Declaration]:
        return {"weight": Declaration((self.features,), ones)} if self.elementwise_affine else {}

    def forward(self: Traced, x: Array) -> Array:
        require_features(self, shape_of(x), "features")
        normalize = normalization.NormalizeRows(
            self.eps or float(np.finfo(x.dtype).eps), centres=False
        )
        return normalize(unpadded(x, -1), self.weight, None)


@built_in
class GroupNorm(_Affine):
    """y = weight (x - mean) / √(variance + eps) + bias, in each of `groups` runs of the features.

    The mean and variance are one sample's, over the group and all its pixels or real steps.
    Without `affine` there is no weight or bias.
    """

    groups: int
    features: int
    _: KW_ONLY
    eps: float = 1e-5
    affine: bool = True

    def __post_init__(self) -> None:
        require_sizes(self, groups=self.groups, features=self.features)
        require_positive(self, eps=self.eps)
        if self.features % self.groups:
            raise self._mismatch(f"cannot split {self.features} features into {self.groups} groups")

    def _declare(self, shape: Shape) -> dict[str, Declaration]:
        return _weight_and_bias(self.features) if self.affine else {}

    def forward(self: Traced, x: Array) -> Array:
        require_features(self, shape_of(x), "features", axis := feature_axis(shape_of(x)))
        x = unpadded(x, axis)
        if axis == 0:  # each group lies in one piece
            groups = with_axes(x, self.groups, x.size // self.groups)
            y = normalization.NormalizeRows(self.eps)(groups, None, None)
        else:
            groups = view(x, x.type.with_axis(axis, self.groups, self.features // self.groups))
            across = *range(axis), axis + 1
            y = groups - groups.mean(across, keepdims=True)
            y = y / elementwise("sqrt", (y * y).mean(across, keepdims=True) + self.eps)
        y = view(y, x.type)
        if not self.affine:
            return y
        weight, bias = (per_feature(self._array(key), shape_of(x)) for key in ("weight", "bias"))
        return y * weight + bias
