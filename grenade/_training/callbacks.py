"""The built-in callbacks of `fit`."""

import contextlib
import inspect
import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from grenade._checking import checked, require_between, require_sizes
from grenade._network import Network
from grenade._training.history import History

if TYPE_CHECKING:
    from grenade._trainer import Trainer

    Callback: TypeAlias = Callable[[Trainer, History], object]
else:
    Callback = Callable[[Any, History], object]


class EarlyStopping:
    """Stops `fit` after `patience` epochs in a row without improvement.

    Whether it stops training or the epochs run out, the trainer goes back to its best epoch.
    `monitor` is a name in `History`: by default "validation_loss", or "loss" without validation.
    It improves by falling more than `min_delta`, or by rising if its name ends in "score".
    """

    @checked
    def __init__(
        self, patience: int, *, monitor: str | None = None, min_delta: float = 0.0
    ) -> None:
        require_sizes(self, least=0, patience=patience)
        require_between(self, 0, math.inf, min_delta=min_delta)
        self._patience, self._monitor, self._min_delta = patience, monitor, min_delta
        self._best: Network | None = None
        self._lowest, self._waited = math.inf, 0

    def __call__(self, trainer: "Trainer", history: History) -> bool:
        name = self._monitor or ("validation_loss" if "validation_loss" in history else "loss")
        if name not in history:
            raise ValueError(f"EarlyStopping monitors {name!r}; the history has {list(history)}")
        if len(history[name]) == 1:
            self._forget()
        value = -history[name][-1] if name.endswith("score") else history[name][-1]
        if value < self._lowest - self._min_delta:
            self._lowest, self._best, self._waited = value, trainer.network, 0
            return False
        self._waited += 1
        if self._waited < self._patience:
            return False
        self._restore(trainer)
        return True

    def _forget(self) -> None:
        self._best, self._lowest, self._waited = None, math.inf, 0

    def _restore(self, trainer: "Trainer") -> None:
        if self._best is not None and self._waited:
            trainer.network = self._best
        self._forget()


class Checkpoint:
    """Saves the trainer to `path` after each epoch, for `Trainer.load` to resume from.

    The file is replaced whole or not at all. When `fit` returns it holds the trainer as `fit`
    leaves it: after `EarlyStopping`, at the best epoch. Missing folders are made. Of several
    ranks, only the first saves.
    """

    @checked
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = Path(path)
        self._saved_steps: int | None = None

    def __call__(self, trainer: "Trainer", history: History) -> None:
        if trainer._team.rank == 0:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            trainer.save(self._path)
        self._saved_steps = trainer.steps


def check_callbacks(callbacks: list[Callback]) -> None:
    """Before the first epoch, and not at its end."""
    for callback in callbacks:
        try:
            with contextlib.suppress(ValueError):  # some compiled functions have no signature
                inspect.signature(callback).bind("trainer", "history")
        except TypeError:
            problem = f"fit: a callback is called as f(trainer, history); {callback!r} cannot be"
            raise TypeError(problem) from None


def conclude(callbacks: list[Callback], trainer: "Trainer", history: History) -> None:
    """What the built-in callbacks do after the last epoch, in whichever order they were given."""
    for callback in callbacks:
        if isinstance(callback, EarlyStopping):
            callback._restore(trainer)
    for callback in callbacks:
        if isinstance(callback, Checkpoint) and callback._saved_steps != trainer.steps:
            callback(trainer, history)
