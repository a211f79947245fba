"""Sample and class weights that count across the batches of `fit`.

A loss is a weighted mean over its batch, so a batch of one sample would forget its weight
altogether. Here each batch's gradient is scaled by its own mean weight over that of all the data.
"""

from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from grenade._base.arrays import with_rank
from grenade._base.shapes import has_time
from grenade._base.types import Floats
from grenade._batch.batch import Batch, output_lengths
from grenade._losses.criterion import Criterion, Term

WeightTotals: TypeAlias = dict[str, tuple[float, float]]
"""The total of the weights so far and their count, by the tag of each loss."""


class Weighting:
    """The weights of some samples, and their mean with those of any `earlier` samples."""

    def __init__(
        self, criterion: Criterion, batches: Iterable[Batch], earlier: WeightTotals
    ) -> None:
        tags = [term.tag for term in criterion.terms]
        parts = [[_per_sample(term, batch) for term in criterion.terms] for batch in batches]
        # Each is (losses, samples).
        self._totals, self._counts = np.concatenate(parts, axis=-1).swapaxes(0, 1)
        sums = np.stack([self._totals.sum(1), self._counts.sum(1)], axis=1)
        sums += [earlier.get(tag, (0, 0)) for tag in tags]
        self.seen: WeightTotals = dict(zip(tags, map(tuple, sums.tolist()), strict=True))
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


def _per_sample(term: Term, batch: Batch) -> Floats:
    """Two rows: the weight of each sample's elements in a loss, and how many of them count."""
    model, loss = batch.model, term.loss
    output = term.tag if term.tag in model.outputs else next(iter(model.outputs))
    shape, y = model.outputs[output], batch.y.get(term.tag, next(iter(batch.y.values())))
    given = batch.weights_for(term.tag)
    factors: list[Any] = [] if given is None else [given]
    masks: list[Any] = [np.ones(len(y), bool)]
    if batch.lengths and (has_time(shape) or len(shape) > 1):
        lengths = output_lengths(model, output, batch.lengths)
        if lengths is not None:
            arrays = [each for each in (*factors, y) if each.ndim > 1]
            steps = arrays[0].shape[1] if arrays else int(lengths.max())
            masks.append(np.arange(steps) < lengths[:, None])
    if loss._takes_labels(y, shape):
        if (is_ignored := loss._ignores(y)) is not None:
            masks.append(~is_ignored)
        if loss._label_weights is not None:
            with np.errstate(invalid="ignore"):  # the step refuses a label that counts and is none
                factors.append(np.take(loss._label_weights, y.astype(np.int64), mode="clip"))
    rank = max(each.ndim for each in factors + masks)
    counts = weights = np.ones(1)
    for each in masks:
        counts = counts * with_rank(each, rank)
    for each in factors:
        weights = weights * with_rank(each, rank)
    both = np.broadcast_arrays(weights * counts, counts)
    return np.array([each.reshape(len(y), -1).sum(1) for each in both])
