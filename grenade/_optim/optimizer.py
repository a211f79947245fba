"""What all optimizers share."""

import contextlib
import math
from collections.abc import Callable
from functools import cached_property
from typing import ClassVar, TypeAlias

import numpy as np

from grenade._base.checking import require_between, value_class
from grenade._base.types import Floats
from grenade._base.warnings import warn
from grenade._optim.rule import SETTINGS, Rule, Rules
from grenade._optim.schedules import CosineDecay

Schedule: TypeAlias = Callable[[int], float]

_SPENT = 0.2  # of a schedule's first rate


@value_class
class Optimizer:
    """An update rule and its settings: an immutable value. Its state lives beside the weights.

    `rate` is a number, or a schedule: a function of the network's `steps`, which count from 0.
    """

    rate: float | Schedule

    _kernel: ClassVar[str]
    """The name of the rule in cpp/kernels/training/update_rules.cpp."""
    _divides_by_rate: ClassVar[bool] = False

    def __post_init__(self) -> None:
        if not callable(self.rate):
            require_between(self, 0, math.inf, rate=self.rate)

    def _slots(self) -> tuple[str | None, ...]:
        """The names of the state arrays in the kernel's order; None for one that is unused."""
        raise NotImplementedError

    def _constants(self) -> tuple[float, ...]:
        """What the kernel reads after the rate."""
        raise NotImplementedError

    @property
    def _decay(self) -> float:
        """The strength of its weight decay."""
        return float(getattr(self, "weight_decay", 0.0))

    @property
    def _members(self) -> tuple["Optimizer", ...]:
        """Those that have a formula and a rate, in the order of `_rules`."""
        return (self,)

    @cached_property
    def _rules(self) -> Rules:
        return Rules((Rule(self._kernel, self._slots()),))

    @cached_property
    def _is_scheduled(self) -> bool:
        return callable(self.rate)

    @cached_property
    def _state(self) -> tuple[str, tuple[str, ...]]:
        """Its class's name and the slots in use, as `Weights.ready_for` takes them."""
        return type(self).__name__, tuple(filter(None, self._slots()))

    @cached_property
    def _fixed_settings(self) -> Floats:
        constants = (0.0 if callable(self.rate) else self.rate, *self._constants())
        return np.array(constants + (0.0,) * (SETTINGS - len(constants)), np.float64)

    def _rate_at(self, step: int) -> float:
        if not callable(self.rate):
            return self.rate
        rate = float(self.rate(step))
        if not 0 <= rate < math.inf:
            raise ValueError(f"the schedule gives a rate of {rate} at step {step}")
        return rate

    def _settings_at(self, step: int) -> Floats:
        settings = self._fixed_settings.copy()
        settings[0] = self._rate_at(step)
        if self._begin() and _has_ended(self.rate, step) and not settings[0]:
            _warn_of_count(step, 0)  # the pure calls have no start but this
        return settings

    def _begin(self) -> bool:
        """Whether this is its first use. Later ones are taken to go on with the same run."""
        is_first = "_has_begun" not in vars(self)
        vars(self)["_has_begun"] = True
        return is_first

    def _check_start(self, step: int, last_optimizer: str) -> None:
        """Warns if a schedule would start late, because the network has been trained already.

        Weights do not say which schedule trained them, so one that is under way may be resuming.
        """
        for each in self._members:
            if callable(each.rate):
                each._check_schedule(each.rate, step, is_new=last_optimizer != self._state[0])

    def _check_schedule(self, schedule: Schedule, step: int, *, is_new: bool) -> None:
        is_first = self._begin()
        if not step:
            return
        rate = first = math.nan
        with contextlib.suppress(Exception):  # the step will raise it
            rate, first = float(schedule(step)), float(schedule(0))
        is_spent = rate < _SPENT * (schedule.rate if isinstance(schedule, CosineDecay) else first)
        if (
            _has_ended(schedule, step)
            or (is_first and is_spent)
            or (is_new and abs(rate - first) > 0)
        ):
            _warn_of_count(step, rate)


def _has_ended(rate: float | Schedule, step: int) -> bool:
    return isinstance(rate, CosineDecay) and step >= rate.steps and rate.final < rate.rate


def _warn_of_count(step: int, rate: float) -> None:
    warn(
        f"the network has had {step} steps, so the schedule starts there, at a rate of {rate:.3g};"
        " to restart the count, train network[:], which has the same weights and no steps"
    )
