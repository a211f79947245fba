"""Losses for outputs that describe a target's distribution, and not only its centre."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from grenade._base.arrays import as_numbers, plain
from grenade._base.checking import value_class
from grenade._base.errors import ShapeError
from grenade._base.types import ArrayLike, Floats
from grenade._losses.averaging import weighted_mean
from grenade._losses.base import BuiltInLoss
from grenade._losses.score import Score
from grenade._losses.targets import Output, TargetSpec
from grenade._program import Array, Type
from grenade._program.primitives.padding import masked


class _Distribution(BuiltInLoss):
    """Along the last axis, the output has the parameters and the target has its own width."""

    def _width(self, outputs: Any) -> Any:
        """The target's width, given the output's. Raises if there can be none."""
        return outputs

    def _terms(self, y: Any, target: Any) -> Any:
        raise NotImplementedError

    def _check_target(self, shape: Sequence[Any], target: Sequence[Any]) -> tuple[Any, ...]:
        expected = (*shape[:-1], self._width(shape[-1] if shape else 1))
        if expected not in (tuple(target), (*target, 1)):
            raise ShapeError(
                f"{type(self).__name__} takes a target of shape {expected} for an output of"
                f" {tuple(shape)}; it has {tuple(target)}"
            )
        return expected

    def _checked(self, target: NDArray[Any], output: Output, spec: TargetSpec) -> NDArray[Any]:
        self._check_target(output.shape, target.shape)
        return plain(target, output.dtype)

    def _checked_traced(self, y: Array, target: Any) -> tuple[Array, Array]:
        return y, target.reshape(self._check_target(y.shape, target.shape))

    def _target_type(self, y: Type) -> Type:
        return y.with_axis(-1, self._width(y.axes[-1]))

    def _mean(self, y: Array, target: Array, weights: Array | None, *, by_kernel: bool) -> Any:
        return weighted_mean(self._terms(y, masked(target)), weights)

    def _score(self, score: Score, output: Floats, target: NDArray[Any], weights: Floats) -> None:
        estimate = self._estimate(output)
        score.add(estimate, target, weights[..., : estimate.shape[-1]])


@value_class
class Quantile(_Distribution):
    """The mean of max(q e, (q - 1) e) over the `quantiles` q, where e is target - output.

    The output's last axis has a number for each quantile, and the target has one for them all.

    Args:
        quantiles: The levels, each between 0 and 1.

    Examples:
        >>> round(g.Quantile([0.1, 0.9])([[0.0, 0.0]], [10.0])[0], 3)
        5.0
    """

    quantiles: ArrayLike

    def __post_init__(self) -> None:
        given = np.atleast_1d(as_numbers(self.quantiles, "quantiles")).astype(float)
        if given.ndim > 1 or not given.size or not ((given > 0) & (given < 1)).all():
            raise ValueError(f"quantiles lie between 0 and 1, unlike {self.quantiles!r:.80}")
        object.__setattr__(self, "quantiles", tuple(given.tolist()))

    def _width(self, outputs: Any) -> int:
        if outputs != (count := np.size(self.quantiles)):
            raise ShapeError(f"there are {count} quantiles; the output's last axis has {outputs}")
        return 1

    def _terms(self, y: Any, target: Any) -> Any:
        error, quantiles = target - y, np.array(self.quantiles)
        return np.maximum(error * quantiles, error * (quantiles - 1))

    def _estimate(self, output: Floats) -> Floats:
        return output[..., [np.abs(np.array(self.quantiles) - 0.5).argmin()]]


@value_class
class GaussianLikelihood(_Distribution):
    """The mean of (s + (target - m)² / eˢ) / 2: the negative log-likelihood, less its constant.

    The output's last axis has the means m, and then as many log variances s.

    Examples:
        >>> mean_and_log_variance = [[1.0, 0.0]]
        >>> g.GaussianLikelihood()(mean_and_log_variance, [[3.0]])[0]
        2.0
    """

    def _width(self, outputs: Any) -> int:
        if not isinstance(outputs, int) or outputs % 2:
            raise ShapeError(
                f"GaussianLikelihood takes means and then as many log variances, so the output's"
                f" last axis cannot have {outputs}"
            )
        return outputs // 2

    def _terms(self, y: Any, target: Any) -> Any:
        mean, log_variance = np.split(y, 2, axis=-1)
        return 0.5 * (log_variance + np.square(target - mean) * np.exp(-log_variance))

    def _estimate(self, output: Floats) -> Floats:
        return np.split(output, 2, axis=-1)[0]


@value_class
class PoissonLikelihood(_Distribution):
    """The mean of eʸ - target y, for log rates y: the negative log-likelihood less a constant.

    The target holds counts, in the output's shape.

    Examples:
        >>> round(g.PoissonLikelihood()([0.0], [3.0])[0], 3)
        1.0
    """

    def _terms(self, y: Any, target: Any) -> Any:
        return np.exp(y) - target * y

    def _estimate(self, output: Floats) -> Floats:
        return np.exp(output)
