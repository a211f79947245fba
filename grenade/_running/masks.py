"""Which elements of a batch count: those that are neither padding nor weighted zero."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from grenade._base.arrays import as_numbers, has_masked_values
from grenade._base.naming import tagged, untagged
from grenade._losses.targets import unscaled
from grenade._model.spec import ModelSpec

Arguments: TypeAlias = dict[str, Any]
"""Those of `Trainer.step`, by name."""


def counted(
    spec: ModelSpec, loss: object, batch: Arguments, name: str, tag: str = ""
) -> NDArray[np.bool_]:
    """For each element of an array in "x" or "y". Where shapes do not fit, everything counts."""
    array, source = tagged(batch[name])[tag], tag
    if name == "y":
        output = tag if tag in spec.outputs else next(iter(spec.outputs), "")
        source = spec.source_of_steps(output)  # type: ignore[assignment]
    shape, lengths, parts = array.shape, tagged(batch.get("lengths")).get(source), []
    if lengths is not None and (lengths := as_numbers(lengths, "lengths")).ndim < len(shape):
        parts.append(np.arange(shape[lengths.ndim]) < lengths[..., None])
    if name == "y" and (weights := _own(batch.get("sample_weight"), tag)) is not None:
        parts.append(as_numbers(weights, "sample_weight") != 0)
    if name == "y" and hasattr(own := unscaled(_own(loss, tag)).loss, "ignore_index"):
        parts.append(np.asarray(array) != own.ignore_index)
    counts = np.ones(shape, bool)
    for part in parts:
        if part.shape == shape[: part.ndim]:
            counts &= part.reshape(part.shape + (1,) * (len(shape) - part.ndim))
    return counts


def _own(given: Any, tag: str) -> Any:
    """What is given for one output, or for all."""
    parts = tagged(given)
    return parts.get(tag, parts.get(""))


def unmasked(spec: ModelSpec, loss: object, batch: Arguments, name: str) -> Any:
    """The batch's "x" or "y", without masks that hide only what does not count anyway."""
    arrays = tagged(batch[name])
    for tag, given in arrays.items():
        is_masked = isinstance(given, np.ndarray) and has_masked_values(given)
        if is_masked and not (given.mask & counted(spec, loss, batch, name, tag)).any():
            arrays[tag] = given.data
    return untagged(arrays)


def without_mask(given: Any) -> Any:
    """For data that a step has already accepted."""
    return np.asarray(given) if isinstance(given, np.ndarray) else given
