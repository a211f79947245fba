"""The losses. Each is a weighted mean, with PyTorch's mathematics."""

import math
from dataclasses import KW_ONLY, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from grenade._base.arrays import as_integers, as_numbers, plain
from grenade._base.checking import require_between, require_positive, require_sizes, value_class
from grenade._base.errors import RangeError, ShapeError
from grenade._base.shapes import MOST_AXES, Shape
from grenade._base.types import ArrayLike, Floats
from grenade._base.warnings import warn
from grenade._losses.base import BuiltInLoss, mean_by
from grenade._losses.loss import Loss
from grenade._losses.primitives import Entropy, Penalty
from grenade._losses.score import Score
from grenade._losses.targets import Output, TargetSpec
from grenade._program import Array, current
from grenade._program.primitives.movement import move_axis
from grenade._program.primitives.padding import masked
from grenade._program.primitives.sources import Constant
from grenade._program.primitives.views import with_axes
from grenade._program.provenance import FinalActivation

_YES_OR_NO = "for a yes or no, use BinaryCrossEntropy()"


@value_class
class MeanSquaredError(BuiltInLoss):
    """The mean over all elements of (output - target)².

    The target has the output's shape, though (n,) will do for (n, 1).

    Examples:
        >>> value, gradient = g.MeanSquaredError()([1.0, 2.0], [1.0, 0.0])
        >>> value, gradient.tolist()
        (2.0, [0.0, 2.0])
    """

    def _mean(self, y: Array, target: Array, weights: Array | None, *, by_kernel: bool) -> Any:
        return mean_by(Penalty("squared"), y, target, weights, None, by_kernel=by_kernel)


@value_class
class MeanAbsoluteError(BuiltInLoss):
    """The mean over all elements of |output - target|.

    The target has the output's shape, though (n,) will do for (n, 1).

    Examples:
        >>> g.MeanAbsoluteError()([1.0, 2.0], [2.0, 0.0])[0]
        1.5
    """

    def _mean(self, y: Array, target: Array, weights: Array | None, *, by_kernel: bool) -> Any:
        return mean_by(Penalty("absolute"), y, target, weights, None, by_kernel=by_kernel)


@value_class
class Huber(BuiltInLoss):
    """The mean of e²/2 where the error |e| ≤ delta, and of delta (|e| - delta/2) elsewhere.

    The target has the output's shape, though (n,) will do for (n, 1).

    Args:
        delta: The error at which the loss turns from a square into a line.

    Examples:
        >>> g.Huber(delta=1.0)([3.0], [0.0])[0]
        2.5
    """

    _: KW_ONLY
    delta: float = 1.0

    def __post_init__(self) -> None:
        require_positive(self, delta=self.delta)

    def _mean(self, y: Array, target: Array, weights: Array | None, *, by_kernel: bool) -> Any:
        return mean_by(Penalty("huber", self.delta), y, target, weights, None, by_kernel=by_kernel)


class _Difference(BuiltInLoss):
    """Grenade's only loss: half the squared error of each sample, whose gradient is y - target."""

    _averages_steps = False

    def _mean(self, y: Array, target: Array, weights: Array | None, *, by_kernel: bool) -> Any:
        penalty = Penalty("squared", 0.5, sums_samples=True)
        return mean_by(penalty, masked(y), masked(target), weights, None, by_kernel=by_kernel)


DIFFERENCE = _Difference()


def _hold_class_weights(loss: Loss, name: str) -> None:
    """Makes a setting a tuple, so that the loss stays a hashable value."""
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
class BinaryCrossEntropy(BuiltInLoss):
    """The mean of -(pos_weight t ln p + (1 - t) ln(1 - p)), for targets t from 0 to 1.

    The target has the output's shape, though (n,) will do for (n, 1). A network's final `Sigmoid`
    is joined to the loss, not applied twice.

    Args:
        from_logits: Whether p is the sigmoid of the output, or else the output itself.
        pos_weight: One number, or one for each element of the last axis. None is 1.

    Examples:
        >>> round(g.BinaryCrossEntropy()([0.0, 0.0], [0, 1])[0], 3)
        0.693
    """

    _: KW_ONLY
    from_logits: bool = True
    pos_weight: ArrayLike | None = None

    _classifies = True

    def __post_init__(self) -> None:
        _hold_class_weights(self, "pos_weight")

    def _after(self, activation: FinalActivation, y: Array, axis: int) -> tuple[Self, Array]:
        if activation.function == "sigmoid" and activation.logits is not None:
            return replace(self, from_logits=True), activation.logits
        return replace(self, from_logits=False), y

    def _mean(self, y: Array, target: Array, weights: Array | None, *, by_kernel: bool) -> Any:
        positive: Any = self.pos_weight
        if positive is not None and len(positive) == 1:
            y, target, positive = _with_classes(y, target, positive)
        penalty = Penalty("binary_logits" if self.from_logits else "binary_probabilities")
        positive = _class_weights(positive, "pos_weight", y)
        return mean_by(penalty, y, target, weights, positive, by_kernel=by_kernel)

    def _score(self, score: Score, output: Floats, target: NDArray[Any], weights: Floats) -> None:
        says_yes = output > (0 if self.from_logits else 0.5)
        is_right = says_yes == (target.reshape(output.shape) > 0.5)
        score.add_answers(is_right & ~np.isnan(output), weights)


def _with_classes(y: Array, target: Array, weight: tuple[float]) -> tuple[Array, Array, Any]:
    """One weight for every class. Where the last axis is free, each element is a row of its own."""
    if y.shape and isinstance(classes := y.shape[-1], int):
        return y, target, weight * classes
    return with_axes(y, *y.type.axes, 1), with_axes(target, *target.type.axes, 1), weight


@value_class
class CrossEntropy(BuiltInLoss):
    """The mean of -Σ t ln p over the classes.

    The target is either labels, with one axis fewer than the output, or probabilities in the
    output's shape. A network's final `Softmax` is joined to the loss, not applied twice.

    Args:
        from_logits: Whether p is the softmax of the output, or else the output itself.
        weight: A weight for each class, as (classes,).
        ignore_index: A label that counts for nothing.
        label_smoothing: The share of each target that is spread evenly over all the classes.
        axis: The axis of one sample along which the classes lie. None is the last, or an image's
            channels if the labels are shaped like its pixels.

    Examples:
        >>> logits, labels = np.zeros((2, 4)), [3, 0]
        >>> round(g.CrossEntropy()(logits, labels)[0], 3)
        1.386
    """

    _: KW_ONLY
    from_logits: bool = True
    weight: ArrayLike | None = None
    ignore_index: int = -100
    label_smoothing: float = 0.0
    axis: int | None = None

    _classifies = True

    def __post_init__(self) -> None:
        require_between(self, 0, 1, label_smoothing=self.label_smoothing)
        require_sizes(self, least=-(2**63), most=2**63 - 1, ignore_index=self.ignore_index)
        require_sizes(self, least=-MOST_AXES, most=MOST_AXES - 1, axis=self.axis or 0)
        _hold_class_weights(self, "weight")

    def _after(self, activation: FinalActivation, y: Array, axis: int) -> tuple[Self, Array]:
        if activation.function == "sigmoid":
            raise ValueError(
                "the network ends in a Sigmoid, but CrossEntropy trains a softmax: end in Softmax()"
                " or in neither, or use BinaryCrossEntropy()"
            )
        if activation.axis not in (None, axis):
            raise ValueError(
                f"the network ends in a softmax along axis {activation.axis}, but the classes lie"
                f" along axis {axis}: leave it out, or use g.softmax(x, axis={axis}) in a Lambda"
            )
        if activation.logits is None or axis != -1:
            return replace(self, from_logits=False), y
        return replace(self, from_logits=True), activation.logits

    def _class_axis(self, target: NDArray[Any], output: Output) -> int:
        sample, batch = output.sample, output.batch
        if self.axis is not None:
            if not -len(sample) <= self.axis < len(sample):
                problem = f"CrossEntropy has axis={self.axis}; one output has shape {sample}"
                raise ShapeError(problem, fix="the batch does not count as an axis")
            return self.axis % len(sample) - len(sample)
        if output.is_spatial and target.shape == (*batch, *sample[1:]):
            if sample[1:] == sample[:-1]:
                raise _unclear_axis(sample)
            return -3 if len(sample) == 3 else -1
        if len(sample) > 1 and output.steps is None and target.shape == output.shape:
            fits_first, fits_last = _add_up(target, -len(sample)), _add_up(target, -1)
            if output.is_spatial and not output.is_padded:
                is_unclear = target.any() and (fits_first or not fits_last)
            else:
                is_unclear = fits_first and not fits_last
            if is_unclear:
                raise _unclear_axis(sample)
        return -1

    def _checked(self, target: NDArray[Any], output: Output, spec: TargetSpec) -> NDArray[Any]:
        shape, axis = output.shape, spec.class_axis
        if spec.weight_axes >= len(output.sample):
            raise ShapeError(f"CrossEntropy weighs whole rows of classes; the output is {shape}")
        if target.shape == shape:
            self._check_probabilities(target, output, axis)
            return plain(target, output.dtype)
        if target.shape != (rows := output.with_last(axis)[:-1]):
            raise ShapeError(
                f"CrossEntropy takes labels of shape {rows} or probabilities of shape"
                f" {shape}; the target has {target.shape}",
                fix="did you mean target[..., 0]?" if target.shape == (*rows, 1) else "",
            )
        if shape[axis] == 1 and not output.is_padded and self.ignore_index != 1 and 1 in target:
            raise RangeError(f"label 1 is out of range for 1 classes; {_YES_OR_NO}")
        # Padding may hold anything. Anywhere else, -1 is refused.
        if output.is_padded and target.dtype.kind == "f":
            target = np.where(np.isfinite(target) & (target == np.floor(target)), target, -1)
            target = target.clip(-(2.0**62), 2.0**62)
        elif output.is_padded and target.dtype == np.uint64:
            target = target.clip(max=2**62)
        return as_integers(target, "labels")

    def _check_probabilities(self, target: NDArray[Any], output: Output, axis: int) -> None:
        if output.shape[axis] == 1:
            raise ShapeError(
                "CrossEntropy needs an output for each of two or more classes, and there is one",
                fix=_YES_OR_NO,
            )
        if not (output.is_padded or _add_up(target, axis)):
            warn(
                "CrossEntropy has targets that do not add up to 1 over the classes: where several"
                " can be true at once, use BinaryCrossEntropy()"
            )

    def _mean(self, y: Array, target: Array, weights: Array | None, *, by_kernel: bool) -> Any:
        entropy = Entropy(self.from_logits, self.ignore_index, self.label_smoothing)
        class_weights = _class_weights(self.weight, "weight", y)
        return mean_by(entropy, y, target, weights, class_weights, by_kernel=by_kernel)

    def _score(self, score: Score, output: Floats, target: NDArray[Any], weights: Floats) -> None:
        labels, weights = target, weights[..., 0]
        if target.shape == output.shape:
            labels = target.argmax(-1)
            if (~target.any(-1) & (weights > 0)).any():
                score.refuse(
                    "a target of all zeros has no class to be right or wrong about: leave out such"
                    " rows, or give them a sample_weight of 0"
                )
        score.add_labels(output, labels, weights * (labels != self.ignore_index))

    def _takes_labels(self, target: Any, output: Shape) -> bool:
        return bool(target.ndim <= len(output))

    def _ignores(self, target: NDArray[Any]) -> NDArray[np.bool_]:
        return np.asarray(target == self.ignore_index)

    @property
    def _label_weights(self) -> Any:
        return self.weight

    def _checked_traced(self, y: Array, target: Array) -> tuple[Array, Array]:
        axis = self._traced_class_axis(y, target)
        if target.shape == y.shape:
            return move_axis(y, axis, -1), move_axis(target, axis, -1)
        y = move_axis(y, axis, -1)
        if target.shape != y.shape[:-1]:
            raise ShapeError(
                f"CrossEntropy takes labels of shape {y.shape[:-1]} or probabilities of shape"
                f" {y.shape}; the target has {target.shape}"
            )
        return y, target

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
