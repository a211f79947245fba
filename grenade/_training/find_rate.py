"""A short run in which the rate rises until the loss blows up."""

import dataclasses
import math
from typing import TYPE_CHECKING, Any

import numpy as np

from grenade._base.errors import DivergenceError
from grenade._batch.dataset import Dataset
from grenade._optim import ByParameter, Optimizer
from grenade._training.history import pyplot_for
from grenade._training.step import TrainStep

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_LOWEST, _HIGHEST = 1e-6, 10.0
_MEMORY = 0.9  # of the average that smooths the losses


@dataclasses.dataclass(frozen=True, repr=False)
class RateSearch:
    """What `Trainer.find_rate` measured: the smoothed loss at each of the `rates`.

    Attributes:
        rates: The rate at each step, rising.
        losses: The smoothed loss at each.

    Examples:
        >>> x = np.random.default_rng(0).normal(size=(256, 2))
        >>> net = g.Network(2, g.FullyConnected(2, 2), seed=0)
        >>> search = g.Trainer(net, g.SGD(0.1), g.MeanSquaredError()).find_rate(x, x)
        >>> 1e-3 < search.best < 1
        True
    """

    rates: tuple[float, ...]
    losses: tuple[float, ...]

    @property
    def best(self) -> float:
        """A tenth of the rate at the lowest loss, by which point it is already too high."""
        settled = len(self.losses) // 10  # the first few are barely smoothed
        return self.rates[settled + int(np.argmin(self.losses[settled:]))] / 10

    def __repr__(self) -> str:
        return f"RateSearch(best={self.best:.2g})"

    def plot(self) -> "Figure":
        """A matplotlib figure of the loss against the rate, with `best` marked."""
        figure: Figure = pyplot_for("RateSearch").figure(figsize=(5, 3.5), layout="constrained")
        axes = figure.add_subplot(xlabel="rate", ylabel="loss", xscale="log")
        axes.plot(self.rates, self.losses)
        axes.axvline(self.best, linestyle=":")
        return figure


def search(own: TrainStep, data: Dataset, batch_size: int, steps: int) -> RateSearch:
    settings = own.settings._replace(optimizer=_at_rate_one(own.settings.optimizer), average=None)
    step, rng = TrainStep(own.weights, settings), np.random.default_rng(settings.seed)
    rates, losses, average = np.geomspace(_LOWEST, _HIGHEST, steps).tolist(), list[float](), 0.0
    for number, rate in enumerate(rates, 1):
        step.set_rate_scale(rate)
        rows = rng.choice(data.count, min(batch_size, data.count), replace=False)
        try:
            loss = step(data[rows])
        except DivergenceError:
            if not losses:
                raise
            break
        average = _MEMORY * average + (1 - _MEMORY) * loss
        losses.append(average / (1 - _MEMORY**number))
        if number > steps // 5 and losses[-1] > losses[0] + 3 * math.fabs(losses[0]):
            break
    return RateSearch(tuple(rates[: len(losses)]), tuple(losses))


def _at_rate_one(optimizer: Optimizer) -> Any:
    """The optimizer with no schedule. A `ByParameter` keeps the ratios of its fixed rates."""

    def relative(each: Any) -> Any:
        if each is None:
            return None
        has_ratio = not callable(each.rate) and not callable(optimizer.rate) and optimizer.rate
        return dataclasses.replace(each, rate=each.rate / optimizer.rate if has_ratio else 1.0)

    if isinstance(optimizer, ByParameter):
        patterns = {pattern: relative(each) for pattern, each in optimizer.patterns.items()}
        return ByParameter(relative(optimizer.default), patterns)
    return relative(optimizer)
