"""The losses. Each is a weighted mean, with PyTorch's mathematics."""

import functools
import math
from dataclasses import KW_ONLY, replace
from typing import Any, Self

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike, NDArray

from grenade._base import runtime
from grenade._base.arrays import as_integers, as_numbers, plain
from grenade._base.checking import require_between, require_positive, value_class
from grenade._base.errors import ShapeError
from grenade._base.sizes import volume
from grenade._base.types import FLOAT32, FLOAT64, INT64, Floats, FloatType
from grenade._losses.criterion import Objective, read_targets
from grenade._losses.native import NativeLoss, Targets, lower_elementwise
from grenade._plan import BATCH, Graph, Plan, Ports, Value
from grenade._plan.shortcuts import Shortcuts, never, shortcut_for

_shortcuts = Shortcuts()


class Loss(NativeLoss):
    """The base of the built-in losses. Any function of the same form is a loss too."""

    def __call__(
        self, output: ArrayLike, target: ArrayLike, weight: ArrayLike | None = None
    ) -> tuple[float, Float[Floats, "*shape"]]:
        """The loss, and its gradient with respect to `output`.

        `weight` has the shape of one or more of the output's leading axes. What has a weight of
        zero is not looked at.
        """
        key = None
        if weight is None and type(output) is np.ndarray and type(target) is np.ndarray:
            key = self, output.shape, target.shape, output.dtype, runtime.kernels
            if found := _shortcuts.get(key, never)(output, target):
                return found[1].item(0), found[0]
        outputs = as_numbers(output, "the output")
        dtype = FLOAT32 if outputs.dtype.kind == "f" and outputs.itemsize <= 4 else FLOAT64
        gradient, single = np.empty(outputs.shape, dtype), outputs.ndim < 2
        ports = {"y": plain(outputs, dtype), "dy": gradient}
        objective = read_targets(self, target, weight, outputs.shape, single, dtype, ports)
        if not outputs.size:
            return 0.0, gradient
        sample = (outputs.size,) if single else outputs.shape[1:]
        plan = _plan_for(objective, sample, dtype, runtime.kernels)
        batch = 1 if single else len(outputs)
        plan.run(ports, batch, 0, 0)
        if key and key not in _shortcuts:
            _shortcuts.keep(
                key, shortcut_for(plan, ports, (batch, 0), ("y", "target"), ("dy", "loss"))
            )
        return float(ports["loss"][0]), gradient


@functools.lru_cache(maxsize=64)
def _plan_for(objective: Objective, shape: tuple[int, ...], dtype: FloatType, isa: object) -> Plan:
    graph = Graph(dtype)
    y = Value(graph.port("y", BATCH * volume(shape)).buffer, shape, BATCH)
    graph.copy(objective.lower(graph, y), graph.port("dy", y.count))
    return Plan(graph.instructions)


@value_class
class MeanSquaredError(Loss):
    """The mean over all elements of (output - target)²."""

    def _lower(self, graph: Graph, y: Value, targets: Targets, dy: Value, result: Value) -> None:
        lower_elementwise(graph, "squared", y, targets, dy, result)


@value_class
class MeanAbsoluteError(Loss):
    """The mean over all elements of |output - target|."""

    def _lower(self, graph: Graph, y: Value, targets: Targets, dy: Value, result: Value) -> None:
        lower_elementwise(graph, "absolute", y, targets, dy, result)


@value_class
class Huber(Loss):
    """The mean of e²/2 where the error |e| ≤ delta, and of delta (|e| - delta/2) elsewhere."""

    _: KW_ONLY
    delta: float = 1.0

    def __post_init__(self) -> None:
        require_positive(self, delta=self.delta)

    def _lower(self, graph: Graph, y: Value, targets: Targets, dy: Value, result: Value) -> None:
        lower_elementwise(graph, "huber", y, targets, dy, result, setting=self.delta)


def _hold_class_weights(loss: Loss, name: str) -> None:
    """Makes them a tuple, so that the loss stays a hashable value."""
    if (given := getattr(loss, name)) is not None:
        weights = tuple(np.atleast_1d(as_numbers(given, name)).astype(float).ravel().tolist())
        for weight in weights:
            require_between(loss, 0, math.inf, **{name: weight})
        object.__setattr__(loss, name, weights)


def _class_weights(weights: Any, name: str, classes: int, dtype: FloatType) -> Floats:
    if len(weights) != classes:
        raise ShapeError(f"{name} has {len(weights)} values; the output has {classes} classes")
    return np.array(weights, dtype)


@value_class
class BinaryCrossEntropy(Loss):
    """The mean of -(pos_weight t ln p + (1 - t) ln(1 - p)), for targets t from 0 to 1.

    p is the sigmoid of the output, or with `from_logits=False` the output itself. A final `Logit`
    layer is joined to the loss, not applied twice. `pos_weight` is one number, or one for each
    element of the last axis.
    """

    _: KW_ONLY
    from_logits: bool = True
    pos_weight: ArrayLike | None = None

    def __post_init__(self) -> None:
        _hold_class_weights(self, "pos_weight")

    def _after(self, squashing: str) -> tuple[bool, Self]:
        return squashing == "sigmoid", replace(self, from_logits=squashing == "sigmoid")

    def _read(
        self,
        target: NDArray[Any],
        shape: tuple[int, ...],
        weight_axes: int,
        is_padded: bool,
        dtype: FloatType,
        ports: Ports,
    ) -> bool:
        if isinstance(weights := self.pos_weight, tuple):
            classes = shape[-1] if shape else 1
            weights = weights * classes if len(weights) == 1 else weights
            ports["class_weights"] = _class_weights(weights, "pos_weight", classes, dtype)
        return super()._read(target, shape, weight_axes, is_padded, dtype, ports)

    def _lower(self, graph: Graph, y: Value, targets: Targets, dy: Value, result: Value) -> None:
        name = "binary_logits" if self.from_logits else "binary_probabilities"
        weights = None if self.pos_weight is None else graph.port("class_weights", y.columns)
        lower_elementwise(graph, name, y, targets, dy, result, class_weights=weights)


@value_class
class CrossEntropy(Loss):
    """The mean of -Σ t ln p over the classes, which lie along the last axis.

    p is the softmax of the output, or with `from_logits=False` the output itself. A final `Softmax`
    or `Logit` layer is joined to the loss, not applied twice. The target is either probabilities,
    shaped like the output, or labels, with one axis fewer.

    `weight` has one value for each class. A label equal to `ignore_index` counts for nothing.
    `label_smoothing` spreads that share of each target evenly over all the classes.
    """

    _: KW_ONLY
    from_logits: bool = True
    weight: ArrayLike | None = None
    ignore_index: int = -100
    label_smoothing: float = 0.0

    def __post_init__(self) -> None:
        require_between(self, 0, 1, label_smoothing=self.label_smoothing)
        _hold_class_weights(self, "weight")

    def _after(self, squashing: str) -> tuple[bool, Self]:
        return True, replace(self, from_logits=True)

    def _read(
        self,
        target: NDArray[Any],
        shape: tuple[int, ...],
        weight_axes: int,
        is_padded: bool,
        dtype: FloatType,
        ports: Ports,
    ) -> bool:
        if not shape or weight_axes >= len(shape):
            raise ShapeError(f"CrossEntropy weighs whole rows of classes; the output is {shape}")
        if self.weight is not None:
            ports["class_weights"] = _class_weights(self.weight, "weight", shape[-1], dtype)
        if target.shape == shape:
            ports["target"] = plain(target, dtype)
            return False
        if target.shape != shape[:-1]:
            raise ShapeError(
                f"CrossEntropy takes labels of shape {shape[:-1]} or probabilities of shape"
                f" {shape}; the target has {target.shape}",
                fix="did you mean target[..., 0]?" if target.shape == (*shape[:-1], 1) else "",
            )
        if is_padded and target.dtype.kind == "f":
            # Padding may hold anything. Anywhere else, -1 is refused.
            target = np.where(np.isfinite(target) & (target == np.floor(target)), target, -1)
            target = target.clip(-(2.0**62), 2.0**62)
        ports["target"] = as_integers(target, "labels")
        return True

    def _lower(self, graph: Graph, y: Value, targets: Targets, dy: Value, result: Value) -> None:
        graph.emit(
            "cross_entropy",
            output=y,
            labels=graph.port("target", y.rows, INT64) if targets.labels else None,
            probabilities=None if targets.labels else graph.port("target", y.count),
            weights=targets.weights,
            class_weights=None if self.weight is None else graph.port("class_weights", y.columns),
            gradient=dy,
            result=result,
            rows=y.rows,
            run=volume(y.shape[targets.axes : -1]),
            classes=y.columns,
            from_logits=self.from_logits,
            ignored_label=self.ignore_index,
            smoothing=self.label_smoothing,
        )
