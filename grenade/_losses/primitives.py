"""The primitives of the losses, whose kernels give the gradient along with the value.

Each takes the output with its batch in view, then the target and the weights, and gives the
weighted mean, the total weight and the mean's gradient. A weight covers all the elements after the
axes that the weights have. A decomposition has every derivative, by the target too.
"""

from typing import Any

import numpy as np

from grenade._base.sizes import volume
from grenade._base.types import FLOAT64
from grenade._losses.averaging import leading, weighted_mean
from grenade._plan import Graph, Value
from grenade._program.functions import log_softmax, one_hot
from grenade._program.primitives.callbacks import Function, emit_call
from grenade._program.primitives.elementwise import cast, times
from grenade._program.trace import Array, Primitive
from grenade._program.types import Type

Optional = Array | None


class LossPrimitive(Primitive):
    def type(self, output: Array, *others: Optional) -> tuple[Type, Type, Type]:
        return Type((), FLOAT64), Type((), FLOAT64), output.type

    def gradient(self, dy: Any, y: Any, output: Array, *others: Optional) -> list[Optional]:
        return [None if dy[0] is None else times(y[2], cast(dy[0], output.dtype))]

    @staticmethod
    def _arguments(y: tuple[Value, ...], output: Value, weights: Value | None) -> dict[str, Any]:
        results = dict(zip(("mean", "total_weight", "gradient"), y, strict=True))
        return results | {
            "output": output,
            "weights": weights,
            "classes": volume(output.shape[-1:]),
        }


class Penalty(LossPrimitive):
    """The mean of a function of each element and its target: see cpp/kernels/training/loss.cpp."""

    function: str
    setting: float = 1.0
    sums_samples: bool = False
    """The mean is over the samples, or runs that share a weight, of the sum within each."""

    def decomposition(self, y: Any, target: Any, weights: Optional, positive: Optional) -> Any:
        terms = self._terms(y, target, positive)
        if self.sums_samples:
            terms = np.sum(terms, axis=tuple(range(1 if weights is None else weights.ndim, y.ndim)))
        return *weighted_mean(terms, weights), None

    def _terms(self, y: Any, target: Any, positive: Optional) -> Any:
        if self.function == "squared":
            squares = np.square(y - target)
            return squares if self.setting == 1 else self.setting * squares
        if self.function == "absolute":
            return np.abs(y - target)
        if self.function == "huber":
            error, delta = y - target, self.setting
            far = delta * (np.abs(error) - delta / 2)
            return np.where(np.abs(error) <= delta, error * error / 2, far)
        target = target + 0.0
        if self.function == "binary_logits":
            yes, no = np.logaddexp(0.0, -y), np.logaddexp(0.0, y)
        else:
            yes, no = -_logarithm(y), -_logarithm(1 - y)
        return target * (yes if positive is None else yes * positive) + (1 - target) * no

    def emit(self, graph: Graph, y: Any, output: Value, *others: Any) -> None:
        target, weights, class_weights = others
        axes = len(weights.shape) if weights else 1
        runs = volume(output.shape[:axes])
        unlabelled = {"run": 1, "classes": 0, "ignored_label": 0}
        graph.emit("sum_weights", weights=weights, total_weight=y[1], rows=runs, **unlabelled)
        graph.emit(
            "elementwise_loss",
            loss=self.function,
            target=target,
            class_weights=class_weights,
            runs=runs,
            run=volume(output.shape[axes:]),
            setting=self.setting,
            sum_runs=self.sums_samples,
            **self._arguments(y, output, weights),
        )


class Entropy(LossPrimitive):
    """The cross-entropy along the last axis, with labels or probabilities as the target."""

    from_logits: bool
    ignored_label: int
    smoothing: float

    def decomposition(self, y: Any, target: Any, weights: Optional, class_weights: Optional) -> Any:
        classes, has_labels = y.shape[-1], target.ndim < y.ndim
        each: Any = 1.0 if class_weights is None else class_weights
        counts: Any = None
        if has_labels:
            counts = target != self.ignored_label
            if weights is not None:
                counts &= leading(weights, target) > 0
            target = one_hot(np.where(counts, target, 0), classes)
        smoothed = target * (1 - self.smoothing) + self.smoothing / classes
        logarithms = log_softmax(y) if self.from_logits else _logarithm(y)
        products: Any = times(smoothed * each, logarithms)
        terms = -np.sum(products, axis=-1)
        if has_labels:
            terms, counts = np.where(counts, terms, 0.0), counts * np.sum(target * each, axis=-1)
        return *weighted_mean(terms, weights, counts), None

    def emit(self, graph: Graph, y: Any, output: Value, *others: Any) -> None:
        target, weights, class_weights = others
        has_labels = target.dtype.kind == "i"
        weighting = {
            "labels": target if has_labels else None,
            "weights": weights,
            "class_weights": class_weights,
            "total_weight": y[1],
            "rows": output.rows,
            "run": volume(output.shape[len(weights.shape) if weights else 1 : -1]),
            "classes": output.columns,
            "ignored_label": self.ignored_label,
        }
        graph.emit("sum_weights", **weighting)
        graph.emit(
            "cross_entropy",
            probabilities=None if has_labels else target,
            from_logits=self.from_logits,
            smoothing=self.smoothing,
            **weighting | self._arguments(y, output, weights),
        )


def _logarithm(probability: Any) -> Any:
    """No less than -100, as in PyTorch."""
    return np.maximum(np.log(probability), -100.0)


class LossCallback(LossPrimitive):
    """A Python function of the output and its lengths."""

    function: Function

    def emit(self, graph: Graph, y: Any, output: Value, lengths: Value | None) -> None:
        emit_call(graph, self.function, y, [output, lengths], essential=False)


class ScaleGradient(Primitive):
    """x as it is, but its gradient is multiplied by `factor`."""

    def type(self, x: Array, factor: Array) -> Type:
        return x.type

    def gradient(self, dy: Array, y: Array, x: Array, factor: Array) -> list[Array]:
        return [dy * factor]

    def emit(self, graph: Graph, y: Value, x: Value, factor: Value) -> Value:
        return x


class WeighSteps(Primitive):
    """Weights of type `result`, (steps, ...): zero on padding, and elsewhere those given or 1."""

    result: Type

    def type(self, weights: Optional, lengths: Array) -> Type:
        return self.result

    def emit(self, graph: Graph, y: Value, weights: Value | None, lengths: Value) -> None:
        shape = {"batch": y.samples, "steps": y.shape[0], "per_step": volume(y.shape[1:])}
        given = weights.size if weights else 1
        graph.emit("weigh_steps", weights=weights, lengths=lengths, result=y, given=given, **shape)
