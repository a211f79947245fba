"""A loss together with the form of its targets: checking them, and lowering the loss."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from grenade._base.arrays import as_numbers, plain
from grenade._base.errors import ShapeError
from grenade._base.sizes import volume
from grenade._base.types import FLOAT64, FloatType
from grenade._losses.native import LossFunction, NativeLoss, Targets
from grenade._model.blueprint import Blueprint, Node
from grenade._plan import Callback, Graph, Ports, Value


class Objective(NamedTuple):
    """All that a plan depends on in a loss and its targets."""

    loss: NativeLoss | None
    """None for a user's function, which each run is handed."""
    labels: bool
    weight_axes: int
    """How many leading axes of the output the weights have, the batch included; 0 for none."""

    def joined_to(self, blueprint: Blueprint) -> tuple[Node | None, "Objective"]:
        """The final squashing layer, if the loss does its work, and the loss as it then is."""
        node = blueprint.root
        while node.children and node.layer._ends_with_last_part:
            node = node.children[-1]
        if self.loss is None or not node.layer._squashes:
            return None, self
        absorbs, loss = self.loss._after(node.layer._squashes)
        return node if absorbs else None, self._replace(loss=loss)

    def lower(self, graph: Graph, y: Value) -> Value:
        """Writes the loss and its total weight to the port "loss"; returns y's gradient."""
        dy, result = graph.like(y), graph.port("loss", 2, FLOAT64)
        if self.loss is None:
            inputs = [y, *filter(None, [y.lengths])]
            graph.emit(Callback("loss", _call_loss), inputs=inputs, outputs=[dy, result])
            return dy
        axes, weights = max(self.weight_axes, 1), None
        if self.weight_axes:
            weights = graph.port("weights", y.samples * volume(y.shape[: axes - 1]))
        if y.lengths and self.loss._averages_steps:
            given, per_step = volume(y.shape[: axes - 1]), volume(y.shape[1 : axes - 1])
            axes, by_step = max(axes, 2), graph.buffer(y.samples * y.steps * per_step)
            sizes = {"batch": y.batch, "steps": y.steps, "per_step": per_step, "given": given}
            graph.emit("weigh_steps", weights=weights, lengths=y.lengths, result=by_step, **sizes)
            weights = by_step
        self.loss._lower(graph, y, Targets(self.labels, weights, axes - 1), dy, result)
        return replace(dy, lengths=y.lengths)


def read_targets(
    loss: LossFunction,
    target: ArrayLike,
    weight: ArrayLike | None,
    shape: tuple[int, ...],
    single: bool,
    dtype: FloatType,
    ports: Ports,
) -> Objective:
    """Checks the targets of outputs of `shape` and adds them to `ports`."""
    targets, axes = as_numbers(target, "the target"), 0
    if weight is not None:
        weights = _read_weights(weight, shape, single, dtype)
        ports["weights"], axes = weights, weights.ndim + single
    if not isinstance(loss, NativeLoss):
        if isinstance(loss, type):
            raise TypeError(f"loss must be a loss; did you mean {loss.__name__}()?")
        if not callable(loss):
            raise TypeError(f"a loss is a function of (output, target, weight), not {loss!r}")
        ports["loss:call"] = (loss, _users_target(targets, shape, single), shape, single)
        return Objective(None, False, 0)
    is_padded = "lengths" in ports or weight is not None
    labels = loss._read(targets, shape, axes - single, is_padded, dtype, ports)
    return Objective(loss, labels, axes)


def _users_target(target: NDArray[Any], shape: tuple[int, ...], single: bool) -> NDArray[Any]:
    """A copy for a user's loss, which NumPy will not broadcast across samples."""
    if not single and target.shape[:1] != shape[:1]:
        raise ShapeError(f"the target has shape {target.shape}; the output has {shape}")
    return np.array(target[..., None] if (*target.shape, 1) == shape else target)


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


def _call_loss(ports: Ports, inputs: list[NDArray[Any]]) -> list[NDArray[Any]]:
    """Runs a user's loss on a batch or, if it is padded, on its real steps as one batch."""
    function, target, shape, single = ports["loss:call"]
    weight = ports.get("weights")
    if single:
        shape, target = (1, *shape), target[None]
        weight = None if weight is None else weight[None]
    output, real = inputs[0].reshape(shape), np.s_[:]
    gradient = np.zeros_like(output)
    if len(inputs) > 1:
        real = np.arange(shape[1]) < inputs[1][:, None]  # type: ignore[assignment]
        if target.shape[:2] != shape[:2]:
            raise ShapeError(f"the target has shape {target.shape}; the output has {shape}")
        if weight is not None and weight.ndim == 1:
            weight = np.broadcast_to(weight[:, None], shape[:2])
    seen = output[real]
    if not len(seen):
        return [gradient, np.zeros(2)]
    extra = () if weight is None else (weight[real].copy(),)
    result = function(seen, target[real], *extra)
    name = f"the loss {getattr(function, '__name__', type(function).__name__)}"
    if not isinstance(result, tuple) or len(result) != 2 or np.ndim(result[0]) != 0:
        raise TypeError(f"{name} must return a number and a gradient")
    slope = as_numbers(result[1], f"the gradient of {name}")
    if slope.shape != seen.shape:
        raise ShapeError(f"{name} returns a gradient of shape {slope.shape}, not {seen.shape}")
    gradient[real] = slope
    return [gradient, np.array([result[0], extra[0].sum() if extra else len(seen)], np.float64)]
