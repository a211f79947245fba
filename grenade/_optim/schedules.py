"""Learning rates that change. Each is a function of the step, which counts updates from 0."""

import math
from dataclasses import KW_ONLY
from typing import Any

import numpy as np

from grenade._base.checking import require_between, require_sizes, value_class


@value_class
class StepDecay:
    """rate × factor^⌊step / every⌋: the rate drops once in `every` steps.

    Args:
        rate: The rate at step 0.
        every: The number of steps, not epochs, between drops.
        factor: What each drop multiplies the rate by.

    Examples:
        >>> schedule = g.StepDecay(1.0, 100, factor=0.5)
        >>> schedule(99), schedule(100), schedule(200)
        (1.0, 0.5, 0.25)
    """

    rate: float
    every: int
    _: KW_ONLY
    factor: float = 0.1

    def __post_init__(self) -> None:
        require_between(self, 0, math.inf, rate=self.rate)
        require_sizes(self, every=self.every)
        require_between(self, 0, 1, factor=self.factor)

    def __call__(self, step: int) -> float:
        return self.rate * self.factor ** (step // self.every)


@value_class
class ExponentialDecay:
    """rate × factor^(step / every): the rate falls smoothly, by `factor` in `every` steps.

    Args:
        rate: The rate at step 0.
        factor: From 0 to 1.
        every: The number of steps, not epochs, in which it falls by that.

    Examples:
        >>> g.ExponentialDecay(1.0, 0.25, every=100)(50)
        0.5
    """

    rate: float
    factor: float
    _: KW_ONLY
    every: int = 1

    def __post_init__(self) -> None:
        require_between(self, 0, math.inf, rate=self.rate)
        require_between(self, 0, 1, factor=self.factor)
        require_sizes(self, every=self.every)

    def __call__(self, step: int) -> float:
        return self.rate * self.factor ** (step / self.every)  # type: ignore[no-any-return]


@value_class
class CosineDecay:
    """Half a cosine from `rate` down to `final`, which it reaches at step `steps` and then keeps.

    Args:
        rate: The highest rate.
        steps: The length of the whole schedule, in steps and not epochs.
        warmup: The first so many of those climb instead, as rate × (step + 1) / warmup.
        final: The rate at the end.

    Examples:
        >>> schedule = g.CosineDecay(0.1, 1000, warmup=100)
        >>> schedule(0), schedule(100), schedule(1000)
        (0.001, 0.1, 0.0)
    """

    rate: float
    steps: int
    _: KW_ONLY
    warmup: int = 0
    final: float = 0.0

    def __post_init__(self) -> None:
        require_between(self, 0, math.inf, rate=self.rate)
        require_between(self, 0, self.rate, final=self.final)
        require_sizes(self, steps=self.steps)
        require_sizes(self, least=0, most=self.steps - 1, warmup=self.warmup)

    def __call__(self, step: int) -> float:
        if step < self.warmup:
            return self.rate * (step + 1) / self.warmup
        progress = min((step - self.warmup) / (self.steps - self.warmup), 1)
        return self.final + (self.rate - self.final) * (1 + math.cos(math.pi * progress)) / 2

    def _traced(self, step: Any) -> Any:
        progress = np.minimum((step - self.warmup) / (self.steps - self.warmup), 1)
        falling = self.final + (self.rate - self.final) * (1 + np.cos(np.pi * progress)) / 2
        return np.where(step < self.warmup, self.rate * (step + 1) / max(self.warmup, 1), falling)
