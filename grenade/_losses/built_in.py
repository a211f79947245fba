"""The losses. Each is a weighted mean, with PyTorch's mathematics."""

import math
from dataclasses import KW_ONLY, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from grenade._base.arrays import as_integers, as_numbers, plain
from grenade._base.checking import require_between, require_positive, require_sizes, value_class
from grenade._base.errors import RangeError, ShapeError
from grenade._base.shapes import MOST_AXES
from grenade._base.types import ArrayLike
from grenade._base.warnings import warn
from grenade._losses.averaging import leading, weighted_mean
from grenade._losses.loss import Loss
from grenade._losses.native import Outputs
from grenade._program import Array, current
from grenade._program.functions import log_softmax, one_hot
from grenade._program.primitives.elementwise import times
from grenade._program.primitives.losses import Entropy, Penalty
from grenade._program.primitives.movement import move_axis
from grenade._program.primitives.sources import Constant
from grenade._program.primitives.views import with_axes
from grenade._program.provenance import Squashing

_YES_OR_NO = "for a yes or no, use BinaryCrossEntropy()"


@value_class
class MeanSquaredError(Loss):
    """The mean over all elements of (output - target)²."""

    def _trace(self, y: Array, target: Array, weights: Array | None) -> Any:
        return Penalty("squared").outputs(y, target, weights, None)

    def _formula(self, y: Any, target: Any, weights: Array | None) -> Array:
        return weighted_mean(np.square(y - _like(y, target)), weights)[0]


@value_class
class MeanAbsoluteError(Loss):
    """The mean over all elements of |output - target|."""

    def _trace(self, y: Array, target: Array, weights: Array | None) -> Any:
        return Penalty("absolute").outputs(y, target, weights, None)

    def _formula(self, y: Any, target: Any, weights: Array | None) -> Array:
        return weighted_mean(np.abs(y - _like(y, target)), weights)[0]


@value_class
class Huber(Loss):
    """The mean of e²/2 where the error |e| ≤ delta, and of delta (|e| - delta/2) elsewhere."""

    _: KW_ONLY
    delta: float = 1.0

    def __post_init__(self) -> None:
        require_positive(self, delta=self.delta)

    def _trace(self, y: Array, target: Array, weights: Array | None) -> Any:
        return Penalty("huber", self.delta).outputs(y, target, weights, None)

    def _formula(self, y: Any, target: Any, weights: Array | None) -> Array:
        error, delta = y - _like(y, target), self.delta
        far = delta * (np.abs(error) - delta / 2)
        return weighted_mean(np.where(np.abs(error) <= delta, error * error / 2, far), weights)[0]


def _like(y: Array, target: Any) -> Any:
    """A traced target in the output's shape. Only a single number may broadcast."""
    if target.ndim and y.shape not in (target.shape, (*target.shape, 1)):
        raise ShapeError(f"the target has shape {target.shape}; the output has {y.shape}")
    return target[..., None] if 0 < target.ndim < y.ndim else target


def _hold_class_weights(loss: Loss, name: str) -> None:
    """Makes them a tuple, so that the loss stays a hashable value."""
    if (given := getattr(loss, name)) is not None:
        weights = tuple(np.atleast_1d(as_numbers(given, name)).astype(float).ravel().tolist())
        for weight in weights:
            require_between(loss, 0, math.inf, **{name: weight})
        object.__setattr__(loss, name, weights)


def _class_weights(weights: Any, name: str, y: Array) -> Array | None:
    if weights is None:
        return None
    classes = y.shape[-1] if y.shape else 1
    if len(weights) != classes:
        raise ShapeError(f"{name} has {len(weights)} values; the output has {classes} classes")
    return Constant(np.array(weights, y.dtype))()


@value_class
class BinaryCrossEntropy(Loss):
    """The mean of -(pos_weight t ln p + (1 - t) ln(1 - p)), for targets t from 0 to 1.

    p is the sigmoid of the output, or with `from_logits=False` the output itself. A final `Sigmoid`
    is joined to the loss, not applied twice. `pos_weight` is one number, or one for each element of
    the last axis.
    """

    _: KW_ONLY
    from_logits: bool = True
    pos_weight: ArrayLike | None = None

    def __post_init__(self) -> None:
        _hold_class_weights(self, "pos_weight")

    def _after(self, squashing: Squashing, y: Array, axis: int) -> tuple[Self, Array]:
        if squashing.function == "sigmoid" and squashing.logits is not None:
            return replace(self, from_logits=True), squashing.logits
        return replace(self, from_logits=False), y

    def _trace(self, y: Array, target: Array, weights: Array | None) -> Any:
        positive: Any = self.pos_weight
        if positive is not None and len(positive) == 1:
            y, target, positive = _with_classes(y, target, positive)
        penalty = Penalty("binary_logits" if self.from_logits else "binary_probabilities")
        return penalty.outputs(y, target, weights, _class_weights(positive, "pos_weight", y))

    def _formula(self, y: Any, target: Any, weights: Array | None) -> Array:
        target, positive = _like(y, target) + 0.0, self.pos_weight
        if self.from_logits:
            yes, no = np.logaddexp(0.0, -y), np.logaddexp(0.0, y)
        else:
            yes, no = -_logarithm(y), -_logarithm(1 - y)
        if isinstance(positive, tuple):
            yes *= positive[0] if len(positive) == 1 else _class_weights(positive, "pos_weight", y)
        return weighted_mean(target * yes + (1 - target) * no, weights)[0]


def _logarithm(probability: Any) -> Any:
    """No less than -100, as in PyTorch."""
    return np.maximum(np.log(probability), -100.0)


def _with_classes(y: Array, target: Array, weight: tuple[float]) -> tuple[Array, Array, Any]:
    """One weight for every class. Where the last axis is free, each element is a row of its own."""
    if isinstance(classes := y.shape[-1], int):
        return y, target, weight * classes
    return with_axes(y, *y.type.axes, 1), with_axes(target, *y.type.axes, 1), weight


@value_class
class CrossEntropy(Loss):
    """The mean of -Σ t ln p over the classes.

    p is the softmax of the output, or with `from_logits=False` the output itself. A final `Softmax`
    layer is joined to the loss, not applied twice. The target is either probabilities,
    shaped like the output, or labels, with one axis fewer.

    The classes lie along `axis` of one sample. By default that is the last, or an image's channels
    if the labels are shaped like its pixels.

    `weight` has one value for each class. A label equal to `ignore_index` counts for nothing.
    `label_smoothing` spreads that share of each target evenly over all the classes.
    """

    _: KW_ONLY
    from_logits: bool = True
    weight: ArrayLike | None = None
    ignore_index: int = -100
    label_smoothing: float = 0.0
    axis: int | None = None

    def __post_init__(self) -> None:
        require_between(self, 0, 1, label_smoothing=self.label_smoothing)
        require_sizes(self, least=-(2**63), most=2**63 - 1, ignore_index=self.ignore_index)
        require_sizes(self, least=-MOST_AXES, most=MOST_AXES - 1, axis=self.axis or 0)
        _hold_class_weights(self, "weight")

    def _after(self, squashing: Squashing, y: Array, axis: int) -> tuple[Self, Array]:
        if squashing.function == "sigmoid":
            raise ValueError(
                "the network ends in a Sigmoid, but CrossEntropy trains a softmax: end in Softmax()"
                " or in neither, or use BinaryCrossEntropy()"
            )
        if squashing.axis not in (None, axis):
            raise ValueError(
                f"the network ends in a softmax along axis {squashing.axis}, but the classes lie"
                f" along axis {axis}: leave it out, or use g.softmax(x, axis={axis}) in a Lambda"
            )
        if squashing.logits is None or axis != -1:
            return replace(self, from_logits=False), y
        return replace(self, from_logits=True), squashing.logits

    def _class_axis(self, target: NDArray[Any], outputs: Outputs) -> int:
        sample, batch = outputs.sample, outputs.batch
        if self.axis is not None:
            if not -len(sample) <= self.axis < len(sample):
                problem = f"CrossEntropy has axis={self.axis}; one output has shape {sample}"
                raise ShapeError(problem, fix="the batch does not count as an axis")
            return self.axis % len(sample) - len(sample)
        if outputs.is_spatial and target.shape == (*batch, *sample[1:]):
            if sample[1:] == sample[:-1]:
                raise _unclear_axis(sample)
            return -3 if len(sample) == 3 else -1
        if len(sample) > 1 and outputs.steps is None and target.shape == outputs.shape:
            fits_first, fits_last = _add_up(target, -len(sample)), _add_up(target, -1)
            if outputs.is_spatial and not outputs.is_padded:
                is_unclear = target.any() and (fits_first or not fits_last)
            else:
                is_unclear = fits_first and not fits_last
            if is_unclear:
                raise _unclear_axis(sample)
        return -1

    def _read(self, target: NDArray[Any], outputs: Outputs, axis: int) -> NDArray[Any]:
        shape = outputs.shape
        if outputs.weight_axes >= len(shape):
            raise ShapeError(f"CrossEntropy weighs whole rows of classes; the output is {shape}")
        if target.shape == shape:
            self._check_probabilities(target, outputs, axis)
            return plain(target, outputs.dtype)
        if target.shape != (rows := outputs.with_last(axis)[:-1]):
            raise ShapeError(
                f"CrossEntropy takes labels of shape {rows} or probabilities of shape"
                f" {shape}; the target has {target.shape}",
                fix="did you mean target[..., 0]?" if target.shape == (*rows, 1) else "",
            )
        if shape[axis] == 1 and not outputs.is_padded and self.ignore_index != 1 and 1 in target:
            raise RangeError(f"label 1 is out of range for 1 classes; {_YES_OR_NO}")
        # Padding may hold anything. Anywhere else, -1 is refused.
        if outputs.is_padded and target.dtype.kind == "f":
            target = np.where(np.isfinite(target) & (target == np.floor(target)), target, -1)
            target = target.clip(-(2.0**62), 2.0**62)
        elif outputs.is_padded and target.dtype == np.uint64:
            target = target.clip(max=2**62)
        return as_integers(target, "labels")

    def _check_probabilities(self, target: NDArray[Any], outputs: Outputs, axis: int) -> None:
        if outputs.shape[axis] == 1:
            raise ShapeError(
                "CrossEntropy needs an output for each of two or more classes, and there is one",
                fix=_YES_OR_NO,
            )
        if not (outputs.is_padded or _add_up(target, axis)):
            warn(
                "CrossEntropy has targets that do not add up to 1 over the classes: where several"
                " can be true at once, use BinaryCrossEntropy()"
            )

    def _trace(self, y: Array, target: Array, weights: Array | None) -> Any:
        entropy = Entropy(self.from_logits, self.ignore_index, self.label_smoothing)
        return entropy.outputs(y, target, weights, _class_weights(self.weight, "weight", y))

    def _formula(self, y: Any, target: Any, weights: Array | None) -> Array:
        has_labels, axis = target.shape != y.shape, self._traced_class_axis(y, target)
        y, target = move_axis(y, axis, -1), target if has_labels else move_axis(target, axis, -1)
        if has_labels and target.shape != y.shape[:-1]:
            raise ShapeError(
                f"CrossEntropy takes labels of shape {y.shape[:-1]} or probabilities of shape"
                f" {y.shape}; the target has {target.shape}"
            )
        classes = y.shape[-1]
        counts: Any = None
        each: Any = 1.0 if self.weight is None else _class_weights(self.weight, "weight", y)
        if has_labels:
            counts = target != self.ignore_index
            if weights is not None:
                counts &= leading(weights, target) > 0
            target = one_hot(np.where(counts, target, 0), classes)
        smoothed = target * (1 - self.label_smoothing) + self.label_smoothing / classes
        logarithms = log_softmax(y) if self.from_logits else _logarithm(y)
        products: Any = times(smoothed * each, logarithms)
        terms = -np.sum(products, axis=-1)
        if has_labels:
            terms, counts = np.where(counts, terms, 0.0), counts * np.sum(target * each, axis=-1)
        return weighted_mean(terms, weights, counts)[0]

    def _traced_class_axis(self, y: Array, target: Array) -> int:
        hidden = int(y.ndim > 1 and not y.type.batch)
        sample = y.shape[hidden:]
        if not sample or not -len(sample) <= (self.axis or 0) < len(sample):
            raise ShapeError(
                f"CrossEntropy finds no axis of classes in an output of shape {sample}"
            )
        if self.axis is not None:
            return self.axis % len(sample) - len(sample)
        is_mask = len(sample) == 3 and target.shape[hidden:] == sample[1:] != sample[:-1]
        return -3 if is_mask else -1

    def _check_traced_call(self, y: Array, target: Array) -> None:
        is_one_sample = bool(current().scope.batch)
        if self.weight is not None and is_one_sample and y.ndim == 1 and not target.ndim:
            raise ValueError(
                "CrossEntropy divides by the weight of its labels, so on one sample that weight"
                " cancels: give it to the trainer itself, or multiply by g.constant(weight)[target]"
            )
        sample = y.shape[not is_one_sample :]
        is_spatial = len(sample) > 2 and all(isinstance(size, int) for size in sample)
        if self.axis is None and is_spatial and (target.shape == y.shape or len({*sample}) == 1):
            raise _unclear_axis(sample)


def _unclear_axis(sample: tuple[Any, ...]) -> ShapeError:
    return ShapeError(
        f"CrossEntropy cannot tell which axis of an output of shape {sample} has the classes",
        fix="pass axis=0 for the channels, or axis=-1 for the last",
    )


def _add_up(target: NDArray[Any], axis: int) -> bool:
    """Whether they are probabilities along that axis, to within rounding, or else all zeros."""
    sums = target.sum(axis, dtype=np.float64)
    return not ((np.abs(sums - 1) > 0.02) & (sums != 0)).any()
