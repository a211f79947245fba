"""The weights that `partial_fit` has met. Pickled estimators name this module."""

from typing import NamedTuple


class MeanWeight(NamedTuple):
    """The mean weight of the samples so far, since `partial_fit` may see as few as one."""

    value: float = 0.0
    samples: float = 0

    def including(self, total: float, count: float) -> "MeanWeight":
        samples = self.samples + count
        return MeanWeight((self.value * self.samples + total) / samples, samples)
