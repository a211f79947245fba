"""Learning rates that change. Each is a function of the step, which counts updates from 0."""

import math
from dataclasses import KW_ONLY
from typing import Any

import numpy as np

from grenade._base.checking import require_between, require_sizes, value_class


@value_class
class StepDecay:
    """rate × factor^⌊step / every⌋: the rate drops once in `every` steps."""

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
    """rate × factor^(step / every): the rate falls smoothly, by `factor` in `every` steps."""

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

    The first `warmup` of those steps climb instead, as rate × (step + 1) / warmup.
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
