"""Which elements of a batch count: those that are neither padding nor weighted zero."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from grenade._base.arrays import as_numbers, has_masked_values
from grenade._running.signature import Signature

Arguments: TypeAlias = dict[str, Any]
"""Those of `Trainer.step`, by name."""


def counted(signature: Signature, loss: object, batch: Arguments, name: str) -> NDArray[np.bool_]:
    """For each element of the batch's "x" or "y". Where shapes do not fit, everything counts."""
    shape, lengths, weights = batch[name].shape, batch.get("lengths"), batch.get("sample_weight")
    parts = []
    has_steps = name == "x" or signature.output_shape[0] == signature.input_shape[0]
    if (
        has_steps
        and lengths is not None
        and (lengths := as_numbers(lengths, "lengths")).ndim < len(shape)
    ):
        parts.append(np.arange(shape[lengths.ndim]) < lengths[..., None])
    if name == "y" and weights is not None:
        parts.append(as_numbers(weights, "sample_weight") != 0)
    if name == "y" and hasattr(loss, "ignore_index"):
        parts.append(np.asarray(batch["y"]) != loss.ignore_index)
    counts = np.ones(shape, bool)
    for part in parts:
        if part.shape == shape[: part.ndim]:
            counts &= part.reshape(part.shape + (1,) * (len(shape) - part.ndim))
    return counts


def unmasked(signature: Signature, loss: object, batch: Arguments, name: str) -> Any:
    """The batch's "x" or "y", without a mask that hides only what does not count anyway."""
    given = batch[name]
    is_masked = isinstance(given, np.ndarray) and has_masked_values(given)
    if is_masked and not (given.mask & counted(signature, loss, batch, name)).any():
        return given.data
    return given


def without_mask(given: Any) -> Any:
    """For data that a step has already accepted."""
    return np.asarray(given) if isinstance(given, np.ndarray) else given
