"""Weights that count across batches.

A loss is a weighted mean over its batch, so a batch of one sample forgets its weight altogether.
Here each batch's gradient is scaled by its own mean weight over that of all the data.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from grenade._base.types import ArrayLike
from grenade._losses import BinaryCrossEntropy, CrossEntropy
from grenade._model.layer import Layer
from grenade.layers import Sigmoid
from grenade.sklearn._losses import AnyLoss


class MeanWeight(NamedTuple):
    """Of the samples so far, since `partial_fit` may see as few as one."""

    value: float = 0.0
    samples: int = 0

    def including(self, weight: NDArray[Any] | None, count: int) -> "MeanWeight":
        own, samples = 1.0 if weight is None else float(weight.mean()), self.samples + count
        return MeanWeight(self.value + (own - self.value) * (count / samples), samples)


def divisors(
    loss: AnyLoss, target: NDArray[Any], weight: NDArray[Any] | None
) -> NDArray[Any] | None:
    """Each sample's part in the total that the loss divides by; None if each has 1."""
    if not isinstance(loss, CrossEntropy) or loss.weight is None or target.ndim > 1:
        return weight
    by_class = np.take(loss.weight, target, mode="clip")  # too few are for the loss to refuse
    return by_class if weight is None else by_class * weight


@dataclass(frozen=True)
class Rescaled:
    loss: AnyLoss
    mean_weight: float

    def __call__(
        self, output: NDArray[Any], target: NDArray[Any], *weights: NDArray[Any]
    ) -> tuple[float, ArrayLike]:
        value, gradient = self.loss(output, target, *weights)
        own = divisors(self.loss, target, weights[0] if weights else None)
        share = 1.0 if own is None else float(own.sum(dtype=float)) / len(own)
        return value, np.multiply(gradient, share / self.mean_weight)


def after(loss: AnyLoss, last_layers: tuple[Layer, ...]) -> tuple[AnyLoss, bool]:
    """The loss as a `Trainer` would join it to those layers, and whether it does their work."""
    if not last_layers or not isinstance(loss, CrossEntropy | BinaryCrossEntropy):
        return loss, False
    takes_logits = isinstance(loss, CrossEntropy) or isinstance(last_layers[0], Sigmoid)
    return replace(loss, from_logits=takes_logits), takes_logits
