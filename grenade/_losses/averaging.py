"""The weighted mean that every loss ends in: of traced arrays, and over the batches of a run."""

from typing import Any

import numpy as np

from grenade._base.errors import ShapeError
from grenade._base.sizes import volume
from grenade._base.types import Floats
from grenade._program import Array, Padded
from grenade._program.primitives.sources import literal
from grenade._program.primitives.views import with_axes


def leading(weights: Any, x: Array) -> Any:
    """Weights for the first axes of x, ready to broadcast against it."""
    if weights.shape != x.shape[: weights.ndim]:
        raise ShapeError(
            f"the weights have shape {weights.shape}, which is not how {x.shape} begins"
        )
    return with_axes(weights, *weights.type.axes, *(1,) * (x.ndim - weights.ndim))


def weighted_mean(terms: Any, weights: Any, counts: Any = None) -> tuple[Array, Array]:
    """The mean of the real terms, and their total weight. What weighs nothing is not looked at.

    `weights` are for their first axes. `counts` multiplies them in the total alone.
    """
    if weights is not None:
        weights = leading(weights, terms)
        terms = np.where(weights > 0, weights * terms, 0.0)
        counts = weights if counts is None else np.where(weights > 0, weights * counts, 0.0)
    if counts is None and not any(isinstance(axis, Padded) for axis in terms.type.axes):
        total: Any = literal(volume(terms.shape), terms.dtype)
    else:
        total = np.sum(np.ones_like(terms) * (1.0 if counts is None else counts))
    return np.sum(terms) * np.where(total > 0, 1 / total, 0.0), total


class Mean:
    """A weighted mean, taken a part at a time."""

    def __init__(self) -> None:
        self.sum = self.weight = 0.0

    def add(self, mean: float, weight: float) -> None:
        self.sum += mean * weight
        self.weight += weight

    def add_each(self, pairs: Floats) -> None:
        """A row for each mean and its weight. The bits are those of `add` on each in turn."""
        terms = pairs.copy()
        terms[:, 0] *= terms[:, 1]
        terms[0] += self.sum, self.weight
        self.sum, self.weight = np.add.accumulate(terms)[-1].tolist()

    @property
    def value(self) -> float:
        return self.sum / self.weight if self.weight else 0.0
