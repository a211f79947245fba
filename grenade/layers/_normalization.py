from dataclasses import KW_ONLY

import numpy as np

from grenade._base.checking import require_between, require_positive, require_sizes
from grenade._base.shapes import Shape, feature_axis
from grenade._base.tensors import Tensors
from grenade._base.types import Float, Floats
from grenade._model.declarations import Declaration, ones, zeros
from grenade._program.primitives import normalization
from grenade._program.primitives.elementwise import elementwise
from grenade._program.primitives.padding import leading_lengths, unpadded
from grenade._program.primitives.views import view, with_axes
from grenade._program.public_array import Array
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

    In training, the mean and variance are the batch's, over all its real steps or pixels. In
    inference they are the buffers `running_mean` and `running_var`. The output has the input's
    shape.

    Args:
        features: The channels of an image, or the size of any other input's last axis.
        eps: Added to the variance, so that it never divides by zero.
        momentum: The share of the way that each update moves the buffers towards the batch's
            statistics.
        affine: Whether it learns a weight and a bias.

    Examples:
        >>> _, y = g.Network(1, g.BatchNorm(1)).run_forwards([[10], [30]])
        >>> y.round(2).tolist()
        [[-1.0], [1.0]]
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
        return y


@built_in
class LayerNorm(_Affine):
    """y = weight (x - mean) / √(variance + eps) + bias, with both taken along the last axis.

    Args:
        features: The size of the last axis.
        eps: Added to the variance, so that it never divides by zero.
        elementwise_affine: Whether it learns a weight and a bias.
        bias: False leaves out the bias alone.

    Examples:
        >>> g.Network(2, g.LayerNorm(2))([10, 30]).round(2).tolist()
        [-1.0, 1.0]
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

    Args:
        features: The size of the last axis.
        eps: None is the machine epsilon of the network's dtype, as in PyTorch.
        elementwise_affine: Whether it learns a weight.

    Examples:
        >>> g.Network(2, g.RMSNorm(2))([3, -3]).round(2).tolist()
        [1.0, -1.0]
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

    Args:
        groups: The number of groups. It must divide `features`.
        features: The channels of an image, or the size of any other input's last axis.
        eps: Added to the variance, so that it never divides by zero.
        affine: Whether it learns a weight and a bias.

    Examples:
        >>> g.Network(4, g.GroupNorm(2, 4))([1, 3, 10, 30]).round(2).tolist()
        [-1.0, 1.0, -1.0, 1.0]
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
