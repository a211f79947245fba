"""What a batch showed to each call of a BatchNorm. It rides on gradients to their update."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np

from grenade._base.types import Floats


class Tracked(NamedTuple):
    """Two buffers that an update moves towards a batch's statistics."""

    place: str
    mean: str
    variance: str
    features: int
    momentum: float


Calls: TypeAlias = tuple[Tracked, ...]


class Statistics(NamedTuple):
    values: Floats
    """The count, mean and sum of squared deviations of each feature of each call."""
    calls: Calls | None = None
    """None for those of one pass through the network."""


def size_of(calls: Calls) -> int:
    return 3 * sum(tracked.features for tracked in calls)


def pooled(first: Statistics | None, second: Statistics | None) -> Statistics | None:
    """As if from one batch. If different calls made them, those of both, one after the other."""
    if first is None or second is None:
        return second if first is None else first
    if first.calls != second.calls:
        if first.calls is None or second.calls is None:
            return first if first.calls is None else second
        return Statistics(np.concatenate([first.values, second.values]), first.calls + second.calls)
    rows = pooled_rows(first.values.reshape(-1, 3), second.values.reshape(-1, 3))
    return first._replace(values=rows.ravel())


def pooled_rows(first: Any, second: Any) -> Any:
    """Of real or traced arrays, with a row of three figures for each feature."""
    (count_a, mean_a, squares_a), (count_b, mean_b, squares_b) = first.T, second.T
    count, gap = count_a + count_b, mean_b - mean_a
    share = count_b / np.maximum(count, 1)
    squares = squares_a + squares_b + gap * gap * count_a * share
    return np.stack([count, mean_a + gap * share, squares], axis=1)
