"""Sample and class weights that count across the batches of `fit`.

A loss is a weighted mean over its batch, so a batch of one sample would forget its weight
altogether. Here each batch's gradient is scaled by its own mean weight over that of all the data.
"""

from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from grenade._base.naming import tagged
from grenade._base.shapes import has_time
from grenade._base.types import Floats
from grenade._losses import CrossEntropy
from grenade._losses.targets import losses_in, unscaled
from grenade._model.spec import ModelSpec
from grenade._running.masks import Arguments
from grenade._running.trimming import output_lengths

Seen: TypeAlias = dict[str, tuple[float, float]]
"""The total of the weights so far and their count, by the tag of each loss."""


def has_class_weights(loss: object) -> bool:
    return any(isinstance(each, CrossEntropy) and each.weight for each in losses_in(loss))


class Weighing:
    """The weights of some samples, and their mean with those of any `earlier` samples."""

    def __init__(
        self, spec: ModelSpec, loss: object, batches: Iterable[Arguments], earlier: Seen
    ) -> None:
        losses = {tag: unscaled(each).loss for tag, each in tagged(loss).items()}
        parts = [
            [_per_sample(spec, tag, each, batch) for tag, each in losses.items()]
            for batch in batches
        ]
        # Each is (losses, samples).
        self._totals, self._counts = np.concatenate(parts, axis=-1).swapaxes(0, 1)
        sums = np.stack([self._totals.sum(1), self._counts.sum(1)], axis=1)
        sums += [earlier.get(tag, (0, 0)) for tag in losses]
        self.seen: Seen = dict(zip(losses, map(tuple, sums.tolist()), strict=True))
        self._means = _ratio(*sums.T)

    def scales(self, order: NDArray[np.int64], batch_size: int) -> Floats:
        """(batches, losses), for the samples taken in that order."""
        starts = np.arange(0, len(order), batch_size)
        totals, counts = (
            np.add.reduceat(each[:, order], starts, axis=1) for each in (self._totals, self._counts)
        )
        return _ratio(_ratio(totals, counts).T, self._means)


def _ratio(a: Floats, b: Floats) -> Floats:
    """Where there is no weight there is no gradient, and any scale will do."""
    return np.divide(a, b, out=np.ones_like(a), where=b > 0)


def _per_sample(spec: ModelSpec, tag: str, loss: object, batch: Arguments) -> Floats:
    """Two rows: the weight of each sample's terms in the loss, and how many of them count."""
    output = tag if tag in spec.outputs else next(iter(spec.outputs))
    shape, targets = spec.outputs[output], tagged(batch["y"])
    given, y = tagged(batch.get("sample_weight")), targets.get(tag, next(iter(targets.values())))
    factors: list[Any] = [each for each in [given.get(tag, given.get(""))] if each is not None]
    masks: list[Any] = [np.ones(len(y), bool)]
    if batch.get("lengths") is not None and (has_time(shape) or len(shape) > 1):
        lengths = output_lengths(spec, output, tagged(batch["lengths"]))
        if lengths is not None:
            arrays = [each for each in (*factors, y) if each.ndim > 1]
            steps = arrays[0].shape[1] if arrays else int(lengths.max())
            masks.append(np.arange(steps) < lengths[:, None])
    if isinstance(loss, CrossEntropy) and y.ndim <= len(shape):
        masks.append(y != loss.ignore_index)
        if loss.weight is not None:
            with np.errstate(invalid="ignore"):  # the step refuses a label that counts and is none
                factors.append(np.take(loss.weight, y.astype(np.int64), mode="clip"))
    rank = max(each.ndim for each in factors + masks)
    counts = weights = np.ones(1)
    for each in masks:
        counts = counts * each.reshape(each.shape + (1,) * (rank - each.ndim))
    for each in factors:
        weights = weights * each.reshape(each.shape + (1,) * (rank - each.ndim))
    both = np.broadcast_arrays(weights * counts, counts)
    return np.array([each.reshape(len(y), -1).sum(1) for each in both])
