"""The figure in the history that a callback watches."""

from collections.abc import Collection

from grenade._base.keywords import meant_by
from grenade._training.direction import Mode, mode_for
from grenade._training.history import History
from grenade._training.hooks import Hooks
from grenade._training.progress import abbreviated
from grenade._training.settings import GuardedSettings
from grenade._training.trainer import Trainer


class Watching(Hooks, GuardedSettings):
    _monitor: str | None
    _mode: Mode | None = None  # for a pickle that has none

    _last_seen = 0
    """The epoch of the latest value that it has had."""

    def _find(self, names: Collection[str]) -> str | None:
        name = self._monitor or ("validation_loss" if "validation_loss" in names else "loss")
        in_full = (own for own in names if isinstance(own, str) and abbreviated(own) == name)
        return name if name in names else next(in_full, None)

    def _watched(self, names: Collection[str]) -> str:
        if found := self._find(names):
            return found
        name, known = self._monitor or "loss", [own for own in names if isinstance(own, str)]
        problem = f"{type(self).__name__} monitors {name!r}; the history has {list(names)}"
        if name.startswith("val") and "validation_loss" not in names:
            problem += ", as fit has no validation="
        elif meant := meant_by(name.replace("val_", "validation_"), known):
            problem += f"; did you mean {meant!r}?"
        raise ValueError(problem)

    def _new_value(self, history: History) -> float | None:
        """With the sign that makes it fall. None if this epoch added none, as a callback's may."""
        now = len(history.get("loss", ()))
        if now <= 1:
            self._last_seen = 0
        if not self._find(history):
            return None  # a later epoch may bring it
        name = self._watched(history)
        epoch = history._epochs_of(name)[-1] if history[name] else 0
        if self._last_seen < epoch < now:
            raise ValueError(
                f"{type(self).__name__} gets {name!r} an epoch late: list it after the callback"
                " that adds that"
            )
        self._last_seen = epoch
        return self._sign() * float(history[name][-1]) if epoch >= max(now, 1) else None

    def _after_epochs(self, trainer: Trainer, history: History) -> None:
        self._watched(history)

    def _sign(self) -> int:
        """What makes it a figure that should fall."""
        self._mode = self._mode or mode_for(self._monitor or "loss", type(self).__name__)
        return -1 if self._mode == "max" else 1

    def _before_epochs(self, trainer: Trainer, names: list[str] | None) -> None:
        if names is not None:
            self._watched(names)
        self._sign()
