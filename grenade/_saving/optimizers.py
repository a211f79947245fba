"""A rule of the user's own, as the recordings of its two methods."""

import dataclasses
from typing import Any

from grenade._optim.optimizer import Optimizer, State
from grenade._optim.recorded import METHODS, RecordedRule
from grenade._program.recording import RecordingCache
from grenade._program.trace import is_tracing
from grenade._saving.container import Arrays
from grenade._saving.recordings import RecordingDecoder, RecordingEncoder
from grenade._saving.values import NotPlainError, construct, field

_ADVICE = "pass optimizer= to Trainer.load"


class SavedOptimizer(Optimizer):
    """Stands in for a rule that was loaded without its class, for parameters of the same shapes."""

    name: str
    caches: dict[str, RecordingCache] = dataclasses.field(hash=False)

    def init(self, weight: Any) -> State:
        return self._replay("init", weight)  # type: ignore[no-any-return]

    def update(
        self, weight: Any, gradient: Any, state: State, rate: Any, step: Any
    ) -> tuple[Any, State]:
        return self._replay("update", weight, gradient, state, rate, step)  # type: ignore[no-any-return]

    def __repr__(self) -> str:
        return f"<saved {self.name}, rate={self.rate!r}>"

    @property
    def _name(self) -> str:
        return self.name

    def _replay(self, method: str, *arguments: Any) -> Any:
        if not is_tracing():
            raise TypeError(f"{self.name} was loaded without its code, and can only be traced")
        return self.caches[method].call(self._replay, None, *arguments)


def describe(optimizer: Optimizer, rate: object, rule: RecordedRule, arrays: Arrays) -> object:
    """`rate` is the description of its rate, which the recordings take as an argument."""
    encoder = RecordingEncoder(arrays)
    try:
        methods = {name: {"scripts": encoder.recordings(rule.caches[name])} for name in METHODS}
    except NotPlainError:
        return {"user": optimizer._name}
    return {"rule": optimizer._name, "fields": {"rate": rate}, **methods}


def build(saved: object, rate: object, arrays: Arrays) -> Optimizer:
    decoder = RecordingDecoder(arrays)
    caches = {name: decoder.recording_cache(field(saved, name, dict), _ADVICE) for name in METHODS}
    return construct(SavedOptimizer, "the optimizer", rate, field(saved, "rule", str), caches)
