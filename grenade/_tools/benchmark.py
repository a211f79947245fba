"""Timing the training of a user's own model."""

import copy
import inspect
import operator
from collections.abc import Callable
from dataclasses import dataclass
from time import perf_counter
from typing import Protocol, SupportsIndex

import numpy as np


class Trainable(Protocol):
    """Anything with `fit(x, y)` and `score(x, y)`."""

    @property
    def fit(self) -> Callable[..., object]: ...

    @property
    def score(self) -> Callable[..., float]: ...


@dataclass(frozen=True, repr=False)
class BenchmarkResult:
    """What `benchmark` measured. Each `*_spread` is a standard deviation over the cycles.

    Attributes:
        samples: The number of rows.
        times: The seconds of each cycle's `fit`.
        scores: Each cycle's `score`.

    Examples:
        >>> result = g.BenchmarkResult(samples=100, times=(0.5, 1.5), scores=(0.8, 0.9))
        >>> result.average_time_per_epoch, result.throughput
        (1.0, 100.0)
    """

    samples: int
    times: tuple[float, ...]
    scores: tuple[float, ...]

    @property
    def average_time_per_epoch(self) -> float:
        """The mean seconds of one call of `fit`, which for a `Trainer` is one epoch."""
        return float(np.mean(self.times))

    @property
    def time_per_sample(self) -> float:
        """average_time_per_epoch / samples, in seconds."""
        return self.average_time_per_epoch / self.samples

    @property
    def throughput(self) -> float:
        """samples / average_time_per_epoch, in samples a second."""
        return self.samples / self.average_time_per_epoch

    @property
    def average_accuracy(self) -> float:
        """The mean of `score` after each cycle: usually accuracy for classes, R² otherwise."""
        return float(np.mean(self.scores))

    @property
    def time_per_epoch_spread(self) -> float:
        """In seconds."""
        return _deviation(self.times)

    @property
    def time_per_sample_spread(self) -> float:
        """In seconds."""
        return self.time_per_epoch_spread / self.samples

    @property
    def throughput_spread(self) -> float:
        """In samples a second."""
        return _deviation(tuple(self.samples / time for time in self.times))

    @property
    def accuracy_spread(self) -> float:
        """In the units of `score`."""
        return _deviation(self.scores)

    def __repr__(self) -> str:
        epoch = _duration(self.average_time_per_epoch, self.time_per_epoch_spread)
        sample = _duration(self.time_per_sample, self.time_per_sample_spread)
        digits = 0 if self.throughput >= 100 else 2
        rate = f"{self.throughput:,.{digits}f} +/- {self.throughput_spread:,.{digits}f}"
        cycles = "1 cycle" if len(self.times) == 1 else f"{len(self.times):,} cycles"
        return (
            f"{cycles} of {self.samples:,} samples (mean +/- standard deviation)\n"
            f"  time per epoch   {epoch}\n"
            f"  time per sample  {sample}\n"
            f"  throughput       {rate} samples/s\n"
            f"  accuracy         {self.average_accuracy:.4f} +/- {self.accuracy_spread:.4f}"
        )


def _deviation(values: tuple[float, ...]) -> float:
    return float(np.std(values, ddof=1)) if len(values) > 1 else 0.0


def _duration(mean: float, spread: float) -> str:
    units = ("s", 1.0), ("ms", 1e-3), ("us", 1e-6)
    unit, size = next((unit for unit in units if mean >= unit[1]), ("ns", 1e-9))
    return f"{mean / size:.2f} +/- {spread / size:.2f} {unit}"


def _count(name: str, value: SupportsIndex, *, lowest: int) -> int:
    if not isinstance(value, SupportsIndex):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    if operator.index(value) < lowest:
        raise ValueError(f"{name} must be at least {lowest}, not {value}")
    return operator.index(value)


def _rows(name: str, data: object) -> int:
    try:
        return int(data.shape[0] if hasattr(data, "shape") else len(data))  # type: ignore[arg-type]
    except (TypeError, IndexError):
        kind = type(data).__name__
        raise TypeError(
            f"{name} must have one row for each sample, and a {kind} has none"
        ) from None


def benchmark(
    trainable: Trainable,
    inputs: object,
    targets: object,
    *,
    warmup_cycles: SupportsIndex = 10,
    cycles: SupportsIndex = 100,
) -> BenchmarkResult:
    """Time `fit(inputs, targets)` on a copy of a `Trainer`, a scikit-learn estimator or the like.

    A cycle is one call of `fit`, which is timed, and one of `score` on the same data, which is not.
    All cycles use the same deep copy, so a `Trainer` goes on learning.

    Args:
        trainable: Anything with `fit(x, y)` and `score(x, y)`. It is left as it was.
        inputs: What `fit` takes as x, with one row for each sample.
        targets: What it takes as y.
        warmup_cycles: The number of cycles that come first, and do not count.
        cycles: The number that do.

    Examples:
        >>> trainer = g.Trainer(g.Network(2, g.FullyConnected(2, 2)), g.SGD(0.1), g.Huber())
        >>> len(g.benchmark(trainer, np.eye(2), np.eye(2), warmup_cycles=1, cycles=5).times)
        5
    """
    for method in ("fit", "score"):
        if not callable(getattr(trainable, method, None)):
            raise TypeError(
                f"benchmark needs fit(x, y) and score(x, y), and {type(trainable).__name__} has no "
                f"{method}; for a network, pass Trainer(network, optimizer, loss)"
            )
    warmup_cycles = _count("warmup_cycles", warmup_cycles, lowest=0)
    cycles = _count("cycles", cycles, lowest=1)
    samples = _rows("targets", targets)
    if samples == 0:
        raise ValueError("there are no samples to train on")

    model = copy.deepcopy(trainable)
    quiet = {"progress": False} if "progress" in inspect.signature(model.fit).parameters else {}
    for _ in range(warmup_cycles):
        model.fit(inputs, targets, **quiet)
    times, scores = [], []
    for _ in range(cycles):
        start = perf_counter()
        model.fit(inputs, targets, **quiet)
        times.append(perf_counter() - start)
        scores.append(float(model.score(inputs, targets)))
    return BenchmarkResult(samples, tuple(times), tuple(scores))
