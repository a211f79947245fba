"""An optimizer made of others, each for some of the parameters."""

from collections.abc import Mapping
from dataclasses import field

import numpy as np

from grenade._base.caching import cached_property
from grenade._base.types import Floats
from grenade._optim.optimizer import Optimizer, Schedule
from grenade._optim.rule import Rules


class ByParameter(Optimizer):
    """Updates each parameter by the optimizer of the first `fnmatch` pattern that fits its key.

    Its `rate` is that of its first optimizer.

    Args:
        default: The optimizer of the parameters that no pattern fits. None holds them fixed.
        patterns: An optimizer, or None, for each pattern. One that fits no key is an error.

    Examples:
        >>> rules = g.ByParameter(g.AdamW(1e-2), {"*.bias": None})
        >>> net = g.Network(2, g.FullyConnected(2, 1))
        >>> np.array_equal(net.train(rules, [1, 2], [3])[0].bias, net[0].bias)
        True
    """

    rate: float | Schedule = field(init=False, repr=False, kw_only=True)
    default: Optimizer | None
    patterns: Mapping[str, Optimizer | None]

    def __post_init__(self) -> None:
        object.__setattr__(self, "patterns", dict(self.patterns))
        for pattern, each in [("", self.default), *self.patterns.items()]:
            if not isinstance(pattern, str) or not isinstance(each, Optimizer | None):
                raise TypeError(
                    "ByParameter: patterns maps strings to optimizers or None, not"
                    f" {pattern!r:.80} to {each!r:.80}"
                )
            if isinstance(each, ByParameter):
                raise TypeError("ByParameter cannot hold another: put all the patterns in one")
        if not self._members:
            raise ValueError("ByParameter: every optimizer is None, so nothing would be trained")
        object.__setattr__(self, "rate", self._members[0].rate)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ByParameter) and self._in_order == other._in_order

    def __hash__(self) -> int:
        return hash(self._in_order)

    @property
    def _in_order(self) -> tuple[tuple[str, Optimizer | None], ...]:
        return *self.patterns.items(), ("*", self.default)

    @cached_property
    def _members(self) -> tuple[Optimizer, ...]:
        return tuple(filter(None, (self.default, *self.patterns.values())))

    @cached_property
    def _rules(self) -> Rules:
        numbers = iter(range(len(self._members)))
        default = None if self.default is None else next(numbers)
        patterns = tuple(
            (pattern, None if each is None else next(numbers))
            for pattern, each in self.patterns.items()
        )
        return Rules(tuple(each._rules.each[0] for each in self._members), patterns, default)

    @cached_property
    def _state_name(self) -> str:
        """The rules share one count of updates, so the state lasts only while each parameter keeps
        its class of optimizer."""
        kinds = [(pattern, each and each._state_name) for pattern, each in self._in_order]
        while len(kinds) > 1 and kinds[-2][1] == kinds[-1][1]:  # as the default would have it
            del kinds[-2]
        return str(kinds[0][1]) if len(kinds) == 1 else f"ByParameter({dict(kinds)})"

    @cached_property
    def _is_traced(self) -> bool:
        return any(each._is_traced for each in self._members)

    @cached_property
    def _is_scheduled(self) -> bool:
        return any(each._is_scheduled for each in self._members)

    @cached_property
    def _fixed_settings(self) -> Floats:
        return np.concatenate([each._fixed_settings for each in self._members])

    def _settings_at(self, step: int) -> Floats:
        return np.concatenate([each._settings_at(step) for each in self._members])
