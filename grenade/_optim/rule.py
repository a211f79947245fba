"""An optimizer as plans see it."""

from collections.abc import Collection
from fnmatch import fnmatchcase
from typing import NamedTuple

from grenade._optim.recorded import RecordedRule

MOST_SLOTS = 3
SETTINGS = 12
NO_AVERAGE = None, None, 0.0
ASSIGN = "assign"
"""The kernel of a rule in NumPy, whose "gradient" is what that has worked out."""


class Rule(NamedTuple):
    """An optimizer's formula as a key for plans. Its numbers are left for run time."""

    name: str
    slots: tuple[str | None, ...]
    """In the kernel's order, with None for one that is not used."""
    recorded: RecordedRule | None = None
    """Of a rule in NumPy, once it has met a network. Its slots too are known only then."""

    def slots_of(self, key: str) -> tuple[str, ...]:
        own = self.recorded.state_types[key] if self.recorded else self.slots
        return tuple(filter(None, own))


class Rules(NamedTuple):
    """The rules, and which updates each parameter. Each has its own `SETTINGS` numbers, in turn."""

    each: tuple[Rule, ...]
    patterns: tuple[tuple[str, int | None], ...] = ()
    """With the number of their rule, or None to hold what they fit."""
    default: int | None = 0

    @property
    def slots(self) -> tuple[str, ...]:
        return tuple({slot: 0 for rule in self.each for slot in rule.slots if slot})

    @property
    def recorded(self) -> list[RecordedRule]:
        return [rule.recorded for rule in self.each if rule.recorded]

    def are_stale(self) -> bool:
        """Whether a value that a rule in NumPy captures has changed since it was recorded."""
        return any(rule.recorded and rule.recorded.captures.have_changed() for rule in self.each)

    def assigned(self, keys: Collection[str]) -> dict[str, int | None]:
        found: dict[str, int | None] = {}
        for pattern, number in self.patterns:
            if not (fitting := [key for key in keys if fnmatchcase(key, pattern)]):
                raise ValueError(_fits_nothing(pattern, keys))
            found = dict.fromkeys(fitting, number) | found
        return {key: found.get(key, self.default) for key in keys}


class UpdateSpec(NamedTuple):
    """How a step uses its gradients, as a key for plans."""

    rules: Rules
    clip_norm: float | None = None
    average: float | None = None
    """The decay of a moving average of the weights."""


def _fits_nothing(pattern: str, keys: Collection[str]) -> str:
    shown = ", ".join(map(repr, [*keys][:12])) + (", ..." if len(keys) > 12 else "")
    wider = f"{pattern}.*", f"*.{pattern}", f"*.{pattern}.*"
    meant = [each for each in wider if any(fnmatchcase(key, each) for key in keys)]
    return f"ByParameter: the pattern {pattern!r} fits none of the keys [{shown}]" + (
        f"; did you mean {meant[0]!r}?" if meant else ""
    )
