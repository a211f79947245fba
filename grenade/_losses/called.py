"""A user's loss as a NumPy function that returns its own gradient. Each run is handed it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from grenade._base.arrays import as_numbers
from grenade._base.errors import ShapeError
from grenade._base.types import Floats, Integers
from grenade._losses.native import Outputs
from grenade._plan import Ports


def prepare_call(
    loss: object, tag: str, target: NDArray[Any], weight: object, outputs: Outputs, ports: Ports
) -> None:
    shape, single = outputs.shape, not outputs.batch
    if not single and target.shape[:1] != shape[:1]:
        raise ShapeError(f"the target has shape {target.shape}; the output has {shape}")
    if not outputs.sample and target.shape == (*shape, 1):
        target = target[..., 0]
    # A copy, which NumPy will not broadcast across samples.
    own = np.array(target[..., None] if (*target.shape, 1) == shape else target)
    ports[f"loss{tag}:call"] = loss, own, weight, shape, single


def call_loss(
    tag: str, ports: Ports, output: Floats, lengths: Integers | None
) -> list[NDArray[Any]]:
    """Runs a user's loss on a batch or, if it is padded, on its real steps as one batch."""
    function, target, weight, shape, single = ports[f"loss{tag}:call"]
    if single:
        shape, target = (1, *shape), target[None]
        weight = None if weight is None else weight[None]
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
