"""What all optimizers share."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, ClassVar, TypeAlias, dataclass_transform

import numpy as np

from grenade._base.caching import cached_property
from grenade._base.checking import require_between, value_class
from grenade._base.types import Floats
from grenade._optim.rule import ASSIGN, SETTINGS, Rule, Rules
from grenade._optim.schedules import CosineDecay, ExponentialDecay, StepDecay
from grenade._program.public_array import Array

Schedule: TypeAlias = Callable[[int], float]
State: TypeAlias = dict[str, Array]
"""The arrays that a rule keeps for one parameter."""

_BUILT_IN = CosineDecay, ExponentialDecay, StepDecay
_SIGNATURES = {
    "init": "init(self, weight), which returns a dict of arrays",
    "update": "update(self, weight, gradient, state, rate, step), which returns (weight, state)",
}


@dataclass_transform(field_specifiers=(dataclasses.field,), frozen_default=True)
@value_class
class Optimizer:
    """An update rule and its settings: an immutable value. Its state lives beside the weights.

    A subclass is a rule of your own. It annotates its settings, as a dataclass does, and defines
    `init` and `update` in NumPy, which are traced into the training step.

    Args:
        rate: A number, or a schedule: a function of the network's `steps`, which count from 0.

    Examples:
        >>> class Clipped(g.Optimizer):
        ...     limit: float = 1.0
        ...
        ...     def init(self, weight):
        ...         return {}
        ...
        ...     def update(self, weight, gradient, state, rate, step):
        ...         return weight - rate * np.clip(gradient, -self.limit, self.limit), state
        >>> net = g.Network(2, g.FullyConnected(2, 1))
        >>> net.train(Clipped(0.1, limit=0.5), [1, 2], [3]).steps
        1
    """

    rate: float | Schedule

    _kernel: ClassVar[str] = ASSIGN
    """The name of the rule in cpp/kernels/training/update_rules.cpp."""
    _divides_by_rate: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        value_class(cls)
        # Those of `Optimizer` serve, and a second `@dataclass` would refuse to replace these.
        del cls.__setattr__, cls.__delattr__

    def __post_init__(self) -> None:
        for method, signature in _SIGNATURES.items():
            if getattr(type(self), method) is getattr(Optimizer, method):
                raise TypeError(f"{self._name} must define {signature}")
        if not callable(self.rate):
            require_between(self, 0, math.inf, rate=self.rate)

    def init(self, weight: Array) -> State:
        """The state of one parameter before its first update: a dict of arrays, of any shapes."""
        raise TypeError(f"{self._name} does not define {_SIGNATURES['init']}")

    def update(
        self, weight: Array, gradient: Array, state: State, rate: Array, step: Array
    ) -> tuple[Array, State]:
        """One parameter's new weight and state, whose shapes and keys must stay as they are.

        `rate` is this step's, after any schedule. `step` counts the updates since `init`, from 0.
        """
        raise TypeError(f"{self._name} does not define {_SIGNATURES['update']}")

    @property
    def _name(self) -> str:
        return type(self).__name__

    @cached_property
    def _is_traced(self) -> bool:
        """Whether its methods are what runs, and not a kernel that does the same."""
        owner = next(kind for kind in type(self).__mro__ if "_kernel" in vars(kind))
        return any(getattr(type(self), name) is not getattr(owner, name) for name in _SIGNATURES)

    def _slots(self) -> tuple[str | None, ...]:
        """The names of the state arrays in the kernel's order; None for one that is unused."""
        return ()

    def _constants(self) -> tuple[float, ...]:
        """What the kernel reads after the rate."""
        return ()

    @property
    def _decay(self) -> float:
        """The strength of its weight decay."""
        return float(getattr(self, "weight_decay", 0.0))

    @property
    def _members(self) -> tuple["Optimizer", ...]:
        """The optimizers in it that have a formula and a rate, in the order of `_rules`."""
        return (self,)

    @cached_property
    def _rules(self) -> Rules:
        return Rules((Rule(ASSIGN, ()) if self._is_traced else Rule(self._kernel, self._slots()),))

    @cached_property
    def _is_scheduled(self) -> bool:
        return callable(self.rate)

    @cached_property
    def _state_name(self) -> str:
        """Shared by the optimizers that go on from one another's state."""
        return self._name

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

    @cached_property
    def _has_built_in_rates(self) -> bool:
        """Whether they depend on the step alone, and so can be worked out ahead of it."""
        rates = (each.rate for each in self._members)
        return all(not callable(rate) or type(rate) in _BUILT_IN for rate in rates)

    def _settings_at(self, step: int) -> Floats:
        settings = self._fixed_settings.copy()
        settings[0] = self._rate_at(step)
        return settings

    @cached_property
    def _schedule(self) -> str:
        """Tells its schedules from others, in any process. Empty if its rates are fixed."""
        return "; ".join(_name_of(each.rate) for each in self._members if callable(each.rate))

    def _check_start(self, step: int, *, is_new: bool) -> None:
        """Refuses to begin a schedule part of the way through, or past its end."""
        for schedule in (each.rate for each in self._members):
            if not (step and callable(schedule)):
                continue
            if isinstance(schedule, _BUILT_IN):
                is_late = is_new or _has_ended(schedule, step)
            else:  # it may have been written for the network's count
                rate = schedule(step)
                is_late = (is_new or rate == 0) and 0 <= rate < schedule(0)
            if is_late:
                raise _started_late(schedule, step)

    def _check_not_spent(self, step: int) -> None:
        """Refuses to train on at a rate of 0 for ever."""
        schedules = [each.rate for each in self._members]
        if all(callable(each) and _has_ended(each, step) and not each(step) for each in schedules):
            raise _started_late(schedules[0], step)


def _refuse_change(self: Optimizer, name: str, value: object = None) -> None:
    raise dataclasses.FrozenInstanceError(
        f"cannot change {name!r}, as {self._name} is immutable: annotate a setting in the class,"
        " and keep whatever changes in the state that update returns"
    )


Optimizer.__setattr__ = Optimizer.__delattr__ = _refuse_change  # type: ignore[method-assign, assignment]


def _started_late(schedule: Any, step: int) -> ValueError:
    return ValueError(
        f"the network has had {step} steps, so the schedule would start there, at a rate of"
        f" {float(schedule(step)):.3g}; to restart the count, train network[:], which has the same"
        " weights and no steps"
    )


def _has_ended(schedule: Schedule, step: int) -> bool:
    if not isinstance(schedule, CosineDecay):
        return False
    return step >= schedule.steps and schedule.final < schedule.rate


def _numbers(values: list[object]) -> list[float]:
    return [float(each) for each in values if isinstance(each, int | float)]


def _name_of(schedule: Schedule) -> str:
    """A built-in one goes by its settings, and a function by its name and the numbers in it."""
    if isinstance(schedule, _BUILT_IN):
        return f"{type(schedule).__name__}{[*map(float, dataclasses.astuple(schedule))]}"
    if isinstance(schedule, functools.partial):
        return f"{_name_of(schedule.func)}{_numbers([*schedule.args, *schedule.keywords.values()])}"
    captured: list[object] = []
    for cell in getattr(schedule, "__closure__", None) or ():
        with contextlib.suppress(ValueError):  # it is not filled yet
            captured.append(cell.cell_contents)
    captured += getattr(schedule, "__defaults__", None) or ()
    captured += getattr(schedule, "__dict__", {}).values()
    constants = getattr(getattr(schedule, "__code__", None), "co_consts", ())
    numbers = _numbers([*constants, *captured])
    return f"{getattr(schedule, '__qualname__', type(schedule).__qualname__)}{numbers}"
