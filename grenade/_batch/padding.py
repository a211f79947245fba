"""Arrays do not say what is padding, so a trainer remembers that its own data had some."""

from typing import Any

import numpy as np

from grenade._batch.batch import Batch
from grenade._batch.ragged import Ragged

_MOST_LOOKED_AT = 1024


class Padding(dict[str, float | None]):
    """The number that each padded input was padded with, by tag. None if it was not just one."""

    def learn(self, batch: Batch) -> None:
        for tag, lengths in batch.lengths.items():
            x = batch.x[tag]
            if tag in self or batch.single:
                continue
            if type(x) is Ragged:
                self[tag] = 0.0  # as a user would most likely pad such a list
                continue
            rows = np.flatnonzero(lengths < x.shape[1])[:_MOST_LOOKED_AT]
            if len(values := np.unique(x[rows, -1])):
                self[tag] = float(values[0]) if len(values) == 1 else None

    def require_lengths(self, batch: Batch, whose: str, fix: str) -> None:
        """Refuses arrays with no lengths, unless it is plain that they have no padding."""
        for tag, value in self.items():
            x = batch.x.get(tag)
            if tag in batch.lengths or not isinstance(x, np.ndarray) or x.ndim < 2:
                continue
            if value is None or _may_be_padded(x, value):
                raise ValueError(
                    f"the training data was padded, and {whose}x{tag} has no lengths, so any"
                    f" padding in it would count as data: pass {fix}, even if all its steps are"
                    " real"
                )


def _may_be_padded(x: Any, value: float) -> bool:
    """Whether a sequence ends in that value, or as other padding does."""
    ends = x[:, -2:].reshape(len(x), min(x.shape[1], 2), -1)
    last = ends[:, -1]
    is_filler = ((last == value) | (last == 0) | ~np.isfinite(last)).all(1)
    is_repeated = (ends == ends[:, :1]).all((1, 2)) & (ends.shape[1] > 1)
    is_uniform = (last == last[:, :1]).all(1) & (last.shape[1] > 1)
    are_tokens = x.ndim == 2  # which repeat of their own accord
    return bool((is_filler | is_uniform | (is_repeated & (not are_tokens))).any())
