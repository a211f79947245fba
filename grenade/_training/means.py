"""The figures of an epoch, taken a batch at a time."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Self

from grenade._base.types import Floats
from grenade._losses.reports import taken_from


class Mean:
    """A weighted mean, taken a part at a time."""

    def __init__(self) -> None:
        self.sum = self.weight = 0.0

    def add(self, mean: float, weight: float) -> None:
        self.sum += mean * weight
        self.weight += weight

    @property
    def value(self) -> float:
        return self.sum / self.weight if self.weight else 0.0


class Reported:
    """The parts of the loss, and whatever else the steps report."""

    def __init__(self) -> None:
        self.means: defaultdict[str, Mean] = defaultdict(Mean)

    def take(self, port: Floats) -> None:
        for name, figures in taken_from(port).items():
            self.means[name].add(*figures)

    def merged(self, others: Iterable[Self]) -> Self:
        for other in others:
            for name, mean in other.means.items():
                self.means[name].add(mean.value, mean.weight)
        return self

    def beside(self, loss: float) -> dict[str, float]:
        """By their names in the history. A loss that has parts is their sum."""
        figures = {name: mean.value for name, mean in self.means.items()}
        parts = [value for name, value in figures.items() if name.startswith("loss/")]
        return {"loss": sum(parts) if parts else loss} | figures
