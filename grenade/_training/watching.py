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

    def _watched(self, names: Collection[str]) -> str:
        name = self._monitor or ("validation_loss" if "validation_loss" in names else "loss")
        if name in names:
            return name
        known = [own for own in names if isinstance(own, str)]
        if in_full := [own for own in known if abbreviated(own) == name]:
            return in_full[0]
        problem = f"{type(self).__name__} monitors {name!r}; the history has {list(names)}"
        if name.startswith("val") and "validation_loss" not in names:
            problem += ", as fit has no validation="
        elif meant := meant_by(name.replace("val_", "validation_"), known):
            problem += f"; did you mean {meant!r}?"
        raise ValueError(problem)

    def _new_value(self, history: History) -> float | None:
        """With the sign that makes it fall. None if this epoch added none, as a callback's may."""
        value = history._latest().get(self._watched(history))
        return None if value is None else self._sign() * float(value)

    def _sign(self) -> int:
        """What makes it a figure that should fall."""
        self._mode = self._mode or mode_for(self._monitor or "loss", type(self).__name__)
        return -1 if self._mode == "max" else 1

    def _before_epochs(self, trainer: Trainer, names: list[str] | None) -> None:
        if names is not None:
            self._watched(names)
        self._sign()
