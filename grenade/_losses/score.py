"""How well one output meets its targets: its accuracy, or R²."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from grenade._base.arrays import are_indices
from grenade._base.errors import ShapeError
from grenade._base.shapes import Shape, feature_axis
from grenade._base.types import Floats
from grenade._losses.averaging import Mean


class _Determination:
    """R² of each feature, taken a part at a time."""

    def __init__(self, origin: Floats) -> None:
        self._origin = origin  # a value among the targets, which keeps the sums from cancelling
        self._sums = np.zeros((4, len(origin)))

    def add(self, output: Floats, target: Floats, weights: Floats) -> None:
        """Each array is (rows, features)."""
        offset = np.where(weights > 0, target - self._origin, 0)
        error = np.where(weights > 0, output - target, 0)
        self._sums += [(weights * term).sum(0) for term in (1, offset, offset**2, error**2)]

    def merge(self, other: "_Determination") -> None:
        self._origin = np.where(self._sums[0] > 0, self._origin, other._origin)
        weight, offsets, squares, errors = other._sums
        gap = other._origin - self._origin
        squares = squares + 2 * gap * offsets + gap**2 * weight
        self._sums += [weight, offsets + gap * weight, squares, errors]

    @property
    def value(self) -> float:
        weight, offsets, squares, errors = self._sums[:, self._sums[0] > 0]
        spread = squares - offsets**2 / weight
        # As in scikit-learn, a constant target scores 1 if it is met exactly and 0 if not.
        unexplained = np.divide(errors, spread, out=np.sign(errors), where=spread > 0)
        return float(1 - unexplained.mean())


class Score:
    """The score of an output whose samples have `shape`, taken a batch at a time.

    In each batch, `weights` has the output's shape.
    """

    def __init__(self, shape: Shape) -> None:
        self._shape = shape or (1,)
        self._accuracy = Mean()
        self._determination: _Determination | None = None
        self._misfit = ""

    @property
    def value(self) -> float:
        """NaN if there was nothing to compare, or the targets allow no score."""
        if self._misfit:
            return math.nan
        if self._determination:
            return self._determination.value
        return self._accuracy.value if self._accuracy.weight else math.nan

    def required(self) -> float:
        if self._misfit:
            raise ShapeError(self._misfit)
        if not (self._determination or self._accuracy.weight):
            raise ValueError("there is nothing to score: no sample or step has any weight")
        return self.value

    def merge(self, other: "Score") -> None:
        self._accuracy.add(other._accuracy.value, other._accuracy.weight)
        if self._determination and other._determination:
            self._determination.merge(other._determination)
        self._determination = self._determination or other._determination
        self._misfit = self._misfit or other._misfit

    def refuse(self, reason: str) -> None:
        """Notes that the targets allow no score."""
        self._misfit = self._misfit or reason

    def add(self, output: Floats, target: NDArray[Any], weights: Floats) -> None:
        """Takes targets that are shaped like the output as values, and any others as labels."""
        needs = (
            f"a score needs targets shaped like the output's {output.shape[1:]}, or class labels"
        )
        if output.shape in (target.shape, (*target.shape, 1)):
            self._add_values(output, target.reshape(output.shape), weights)
        elif target.shape == output.shape[:-1]:
            self.add_labels(output, target, weights[..., 0])
            wrong = target[~are_indices(target, output.shape[-1]) & (weights[..., 0] > 0)]
            if wrong.size:
                self.refuse(f"{needs}; {wrong[0]} is no label of {output.shape[-1]} classes")
        else:
            self.refuse(f"{needs}; each has shape {target.shape[1:]}")

    def add_labels(self, output: Floats, labels: NDArray[Any], weights: Floats) -> None:
        self.add_answers((output.argmax(-1) == labels) & ~np.isnan(output).any(-1), weights)

    def add_answers(self, is_right: NDArray[np.bool_], weights: Floats) -> None:
        self._accuracy.sum += float(weights[is_right].sum())
        self._accuracy.weight += float(weights.sum())

    def _add_values(self, output: Floats, target: Floats, weights: Floats) -> None:
        axis = feature_axis(self._shape)
        features = 1 if isinstance(self._shape[axis], str) else output.shape[1 + axis]
        output, target, weights = (
            np.moveaxis(array, 1 + axis, -1).reshape(-1, features).astype(np.float64)
            for array in (output, target, weights)
        )
        if self._determination is None and weights.any():
            first = target[(weights > 0).argmax(0), np.arange(features)]
            self._determination = _Determination(np.where(weights.any(0), first, 0))
        if self._determination:
            self._determination.add(output, target, weights)
