"""A user's loss as a function of real arrays that returns its own gradient."""

import functools
from collections.abc import Hashable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from grenade._base.arrays import as_numbers
from grenade._base.errors import ShapeError
from grenade._base.types import Floats, Integers
from grenade._losses.loss import Loss, LossFunction
from grenade._losses.primitives import LossCallback
from grenade._losses.targets import Output, TargetSpec, only_target
from grenade._plan import Ports
from grenade._program import Array
from grenade._program.primitives.padding import leading_lengths


class CalledLoss(Loss):
    """Each run of a plan is handed the function, so one plan serves all such losses."""

    def __init__(self, function: LossFunction) -> None:
        self._function = function

    @property
    def _key(self) -> Hashable:
        return CalledLoss

    def _read(
        self,
        targets: dict[str, NDArray[Any]],
        weights: NDArray[Any] | None,
        outputs: dict[str, Output],
        spec: TargetSpec,
        ports: Ports,
    ) -> TargetSpec:
        target, output = only_target(targets), outputs[""]
        shape = output.shape
        if weights is not None:
            spec.with_weights(weights, output, ports)
            weights = ports[spec.weights]
        if output.batch and target.shape[:1] != shape[:1]:
            raise ShapeError(f"the target has shape {target.shape}; the output has {shape}")
        if not output.sample and target.shape == (*shape, 1):
            target = target[..., 0]
        # A copy, which NumPy will not broadcast across samples.
        target = np.array(target[..., None] if (*target.shape, 1) == shape else target)
        if not output.batch:
            shape, target = (1, *shape), target[None]
            weights = None if weights is None else weights[None]
        ports[f"{spec.port}:call"] = self._function, target, weights, shape
        return TargetSpec(spec.port)

    def _trace(self, y: Array, spec: TargetSpec) -> tuple[Array, Array]:
        call = functools.update_wrapper(functools.partial(call_loss, spec.port), call_loss)
        mean, total, _ = LossCallback(call).outputs(y, leading_lengths(y))
        return mean, total


def call_loss(
    port: str, ports: Ports, output: Floats, lengths: Integers | None
) -> list[NDArray[Any]]:
    """Runs a user's loss on a batch or, if it is padded, on its real steps as one batch."""
    function, target, weight, shape = ports[f"{port}:call"]
    real, gradient = np.s_[:], np.zeros_like(output)
    if lengths is not None:
        real = np.arange(shape[1]) < lengths[:, None]  # type: ignore[assignment]
        if target.shape[:2] != shape[:2]:
            raise ShapeError(f"the target has shape {target.shape}; the output has {shape}")
        if weight is not None and weight.ndim == 1:
            weight = np.broadcast_to(weight[:, None], shape[:2])
    seen = output[real]
    if not len(seen):
        return [np.zeros(1), np.zeros(1), gradient]
    extra = () if weight is None else (weight[real].copy(),)
    result = function(seen, target[real], *extra)
    name = f"the loss {getattr(function, '__name__', type(function).__name__)}"
    if not isinstance(result, tuple) or len(result) != 2 or np.ndim(result[0]) != 0:
        raise TypeError(
            f"{name} must return a number and a gradient; for one that gives just the number, for"
            " one sample, write g.loss(function)"
        )
    slope = as_numbers(result[1], f"the gradient of {name}")
    if slope.shape != seen.shape:
        raise ShapeError(f"{name} returns a gradient of shape {slope.shape}, not {seen.shape}")
    gradient[real] = slope
    total = extra[0].sum() if extra else len(seen)
    return [np.array(result[0], np.float64), np.array(total, np.float64), gradient]
