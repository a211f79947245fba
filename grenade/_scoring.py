"""The loss and the score of a network in inference mode, on any amount of data."""

import math
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from grenade import _execution
from grenade._arrays import as_numbers
from grenade._errors import ShapeError
from grenade._examples import Examples
from grenade._losses import BinaryCrossEntropy, CrossEntropy
from grenade._shapes import Shape, feature_axis
from grenade._stepper import Stepper
from grenade._types import Floats


class Mean:
    """A weighted mean, taken a part at a time."""

    def __init__(self) -> None:
        self.sum = self.weight = 0.0

    def add(self, mean: float, weight: float) -> None:
        self.sum += mean * weight
        self.weight += weight

    @property
    def value(self) -> float:
        return self.sum / self.weight if self.weight else 0.0


class _Determination:
    """R² of each feature, taken a part at a time."""

    def __init__(self, origin: Floats) -> None:
        self._origin = origin  # a value among the targets, which keeps the sums from cancelling
        self._sums = np.zeros((4, len(origin)))

    def add(self, output: Floats, target: Floats, weights: Floats) -> None:
        """Each is (rows, features)."""
        offset = np.where(weights > 0, target - self._origin, 0)
        error = np.where(weights > 0, output - target, 0)
        self._sums += [(weights * term).sum(0) for term in (1, offset, offset**2, error**2)]

    @property
    def value(self) -> float:
        weight, offsets, squares, errors = self._sums[:, self._sums[0] > 0]
        spread = squares - offsets**2 / weight
        # As in scikit-learn, a constant target scores 1 if it is met exactly and 0 if not.
        unexplained = np.divide(errors, spread, out=np.sign(errors), where=spread > 0)
        return float(1 - unexplained.mean())


class Scorer:
    """Adds up the loss and the score, with one forward pass for both."""

    def __init__(self, stepper: Stepper, lock: AbstractContextManager[object]) -> None:
        self._stepper, self._lock = stepper, lock
        self.loss = Mean()
        self._accuracy = Mean()
        self._determination: _Determination | None = None
        self._misfit = ""

    @property
    def score(self) -> float:
        """NaN if there was nothing to compare."""
        if self._determination:
            return self._determination.value
        return self._accuracy.value if self._accuracy.weight else math.nan

    def required_score(self) -> float:
        if self._misfit:
            raise ShapeError(self._misfit)
        if not (self._determination or self._accuracy.weight):
            raise ValueError("there is nothing to score: no sample or step has any weight")
        return self.score

    def add(self, examples: Examples) -> None:
        size = _execution.chunk_size(self._stepper.weights.blueprint, examples.steps)
        for start in range(0, examples.count, size):
            self._add_batch(**examples[start : start + size])

    def _add_batch(
        self, x: Any, y: Any, sample_weight: Any = None, lengths: Any = None, state: Any = None
    ) -> None:
        weights = self._stepper.weights
        blueprint = weights.blueprint
        batch, objective = self._stepper.read(x, y, sample_weight, lengths, state)
        with self._lock:
            self.loss.add(*_execution.evaluate(weights, batch, objective))
        output = batch.ports["y"].reshape(batch.shape_of(blueprint, blueprint.output_shape))
        importance = _importance(output, sample_weight, batch.ports.get("y:lengths"))
        loss = objective.joined_to(blueprint)[1].loss
        with np.errstate(all="ignore"):  # padding may hold anything
            self._compare(loss, output, as_numbers(y, "y"), importance, blueprint.output_shape)

    def _compare(
        self, loss: object, output: Floats, target: NDArray[Any], weights: Floats, sample: Shape
    ) -> None:
        """`output` is what the loss sees: before any final layer that the loss has absorbed."""
        is_elementwise = output.shape in (target.shape, (*target.shape, 1))
        if isinstance(loss, CrossEntropy):
            labels = target.argmax(-1) if target.shape == output.shape else target
            self._add_classes(output, labels, weights[..., 0] * (labels != loss.ignore_index))
        elif isinstance(loss, BinaryCrossEntropy):
            says_yes = output > (0 if loss.from_logits else 0.5)
            is_right = says_yes == (target.reshape(output.shape) > 0.5)
            self._add_answers(is_right & ~np.isnan(output), weights)
        elif is_elementwise:
            self._add_values(output, target.reshape(output.shape), weights, sample)
        elif target.shape == output.shape[:-1]:
            self._add_classes(output, target, weights[..., 0])
        else:
            self._misfit = (
                f"a score needs targets shaped like the output's {output.shape[1:]}, or class"
                f" labels; each has shape {target.shape[1:]}"
            )

    def _add_classes(self, output: Floats, labels: NDArray[Any], weights: Floats) -> None:
        self._add_answers((output.argmax(-1) == labels) & ~np.isnan(output).any(-1), weights)

    def _add_answers(self, is_right: NDArray[np.bool_], weights: Floats) -> None:
        self._accuracy.sum += float(weights[is_right].sum())
        self._accuracy.weight += float(weights.sum())

    def _add_values(self, output: Floats, target: Floats, weights: Floats, sample: Shape) -> None:
        axis = feature_axis(sample)
        features = 1 if isinstance(sample[axis], str) else output.shape[1 + axis]
        output, target, weights = (
            np.moveaxis(array, 1 + axis, -1).reshape(-1, features).astype(np.float64)
            for array in (output, target, weights)
        )
        if self._determination is None and weights.any():
            first = target[(weights > 0).argmax(0), np.arange(features)]
            self._determination = _Determination(np.where(weights.any(0), first, 0))
        if self._determination:
            self._determination.add(output, target, weights)


def _importance(output: Floats, sample_weight: Any, lengths: Any) -> Floats:
    """The weight of each element of the output, which is zero on padding."""

    def leading(array: Any) -> Any:
        return array.reshape(array.shape + (1,) * (output.ndim - array.ndim))

    weights = leading(np.asarray(1 if sample_weight is None else sample_weight, np.float64))
    if lengths is not None:
        weights = weights * leading(np.arange(output.shape[1]) < lengths[:, None])
    return np.broadcast_to(weights, output.shape)
