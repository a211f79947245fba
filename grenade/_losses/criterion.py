"""A loss together with the form of its targets: checking them, and tracing the loss."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from grenade._base.arrays import as_numbers, plain
from grenade._base.errors import ShapeError
from grenade._base.types import INT64, ArrayLike, FloatType
from grenade._losses.called import call_loss, prepare_call
from grenade._losses.native import LossFunction, NativeLoss, Outputs
from grenade._plan import Ports
from grenade._program import Array
from grenade._program.primitives.losses import CalledLoss, WeighSteps
from grenade._program.primitives.movement import move_axis
from grenade._program.primitives.padding import leading_lengths
from grenade._program.primitives.sources import Place, load, store
from grenade._program.provenance import squashing_of


class Criterion(NamedTuple):
    """All that a plan depends on in a loss and its targets."""

    loss: NativeLoss | None
    """None for a user's function, which each run is handed."""
    has_labels: bool = False
    weight_axes: int = 0
    """How many leading axes of the output the weights have, the batch included; 0 for none."""
    class_axis: int = -1

    def joined_to(self, y: Array) -> tuple["Criterion", Array]:
        """The criterion and what it is to see, where it does the work of a final squashing."""
        if self.loss is None or (squashing := squashing_of(y)) is None:
            return self, y
        if squashing.function == "softmax" and self.class_axis != -1:
            squashing = squashing._replace(logits=None)
        loss, seen = self.loss._after(squashing, y)
        return self._replace(loss=loss), seen

    def trace(self, y: Array) -> Array:
        """The loss, which also goes to the port "loss", followed by its total weight."""
        if self.loss is None:
            mean, total, _ = CalledLoss(call_loss).outputs(y, leading_lengths(y))
        else:
            target = move_axis(load("target", y.type), self.class_axis, -1)
            y = move_axis(y, self.class_axis, -1)
            if self.has_labels:
                target = load("target", y.type.with_axis(-1).with_dtype(INT64))
            mean, total, _ = self.loss._trace(y, target, self._weights(y))
        store(Place("loss", 2), mean)
        store(Place("loss", 2, 1), total)
        return mean  # type: ignore[no-any-return]

    def _weights(self, y: Array) -> Array | None:
        axes, weights = y.type.axes[: max(self.weight_axes - 1, 0)], None
        if self.weight_axes:
            weights = load("weights", y.type.with_axes(*axes))
        lengths = leading_lengths(y)
        if lengths is None or not (self.loss and self.loss._averages_steps):
            return weights
        return WeighSteps(y.type.with_axes(*axes or y.type.axes[:1]))(weights, lengths)


def read_targets(
    loss: LossFunction, target: ArrayLike, weight: ArrayLike | None, outputs: Outputs, ports: Ports
) -> Criterion:
    """Checks the targets of those outputs and adds them to `ports`."""
    targets, single = as_numbers(target, "the target"), not outputs.batch
    axis = loss._class_axis(targets, outputs) if isinstance(loss, NativeLoss) else -1
    if weight is not None:
        ports["weights"] = _read_weights(weight, outputs.with_last(axis), single, outputs.dtype)
        outputs = outputs._replace(weight_axes=ports["weights"].ndim, is_padded=True)
    if not isinstance(loss, NativeLoss):
        prepare_call(loss, targets, outputs, ports)
        return Criterion(None)
    ports["target"] = loss._read(targets, outputs, axis)
    weight_axes = 0 if weight is None else outputs.weight_axes + single
    return Criterion(loss, ports["target"].dtype == INT64, weight_axes, axis)


def _read_weights(
    given: ArrayLike, shape: tuple[int, ...], single: bool, dtype: FloatType
) -> NDArray[Any]:
    weights = plain(as_numbers(given, "the weights"), dtype)
    if weights.shape != shape[: max(weights.ndim, not single)]:
        raise ShapeError(
            f"the weights have shape {weights.shape}, which is not how the output's {shape} begins"
        )
    check_weights(weights)
    return weights


def check_weights(weights: NDArray[Any]) -> None:
    wrong = weights[~(weights >= 0) | np.isinf(weights)]
    if wrong.size:
        raise ValueError(f"weights must be finite and not negative; one is {wrong[0]}")
