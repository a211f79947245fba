"""The built-in callbacks of `fit`."""

import math
import os
from pathlib import Path

from grenade._base.checking import checked, require_between, require_sizes
from grenade._saving.atomic import destination
from grenade._saving.metadata import Metadata, as_notes
from grenade._training.direction import Mode
from grenade._training.history import History
from grenade._training.hooks import Hooks
from grenade._training.settings import GuardedSettings
from grenade._training.stepping import Best
from grenade._training.trainer import Trainer
from grenade._training.watching import Watching


class EarlyStopping(Watching):
    """Stops `fit` after `patience` epochs in a row without improvement.

    Whether it stops training or the epochs run out, the trainer goes back to its best epoch.
    `monitor` is a name in `History`: by default "validation_loss", or "loss" without validation.
    It improves by falling more than `min_delta` if `mode` is "min", or by rising if it is "max".
    Losses, scores and the names of scikit-learn's scorers, such as "roc_auc", need no `mode`.
    """

    _advice = dict.fromkeys(("patience", "monitor", "mode", "min_delta"), "make a new one")

    @checked
    def __init__(
        self,
        patience: int,
        *,
        monitor: str | None = None,
        mode: Mode | None = None,
        min_delta: float = 0.0,
    ) -> None:
        require_sizes(self, least=0, patience=patience)
        require_between(self, 0, math.inf, min_delta=min_delta)
        self._patience, self._monitor, self._min_delta = patience, monitor, min_delta
        self._mode = mode
        self._best: Best | None = None
        self._lowest, self._waited = math.inf, 0

    def __call__(self, trainer: Trainer, history: History) -> bool:
        if len(history.get("loss", ())) == 1:
            self._release()
        if (value := self._new_value(history)) is None:
            return False
        if value < self._lowest - self._min_delta:
            self._lowest, self._best, self._waited = value, trainer._mark_best(self._best), 0
            return False
        self._waited += 1
        if self._waited < self._patience:
            return False
        if self._best is None and math.isnan(value):
            raise ValueError(
                f"EarlyStopping has no best epoch, as {self._watched(history)!r} has been NaN in"
                " every one: monitor another figure"
            )
        self._settle_trainer(trainer)
        return True

    def _settle_trainer(self, trainer: Trainer) -> None:
        if self._best is not None:
            trainer._go_back_to(self._best)
        self._release()

    def _release(self) -> None:
        if self._best is not None:
            self._best.stepper.drop(self._best.bookmark)
        self._best, self._lowest, self._waited = None, math.inf, 0


class ReduceOnPlateau(Watching):
    """Multiplies the trainer's `rate_scale` by `factor` after more than `patience` idle epochs.

    An epoch is idle unless it beats the best so far by a part in 10,000, as in PyTorch. `monitor`
    and `mode` are as for `EarlyStopping`. What it has seen is saved with the trainer.
    """

    _advice = dict.fromkeys(("patience", "monitor", "mode", "factor"), "make a new one")
    _changes_trainer = True

    @checked
    def __init__(
        self,
        patience: int,
        *,
        factor: float = 0.1,
        monitor: str | None = None,
        mode: Mode | None = None,
    ) -> None:
        require_sizes(self, least=0, patience=patience)
        if not 0 < factor < 1:
            raise ValueError(f"ReduceOnPlateau: factor must be between 0 and 1, not {factor}")
        self._patience, self._factor, self._monitor, self._mode = patience, factor, monitor, mode

    def __call__(self, trainer: Trainer, history: History) -> None:
        if (value := self._new_value(history)) is None:
            return
        key = f"{self._watched(history)} {self._mode} {self._patience}"
        lowest, waited = trainer._plateaus.get(key, (math.inf, 0))
        if value < (lowest - 1e-4 * abs(lowest) if lowest < math.inf else lowest):
            lowest, waited = value, 0
        elif (waited := waited + 1) > self._patience:
            trainer.rate_scale, waited = trainer.rate_scale * self._factor, 0
        trainer._plateaus[key] = lowest, waited


class Checkpoint(Hooks, GuardedSettings):
    """Saves the trainer to `path` after each epoch, for `Trainer.load` to resume from.

    The file is replaced whole or not at all. When `fit` returns it holds the trainer as `fit`
    leaves it: after `EarlyStopping`, at the best epoch. Missing folders are made. Of several
    ranks, only the first saves.
    """

    _advice = dict.fromkeys(("path", "metadata"), "make a new one")
    _saves_trainer = True
    _metadata: Metadata | None = None  # for a pickle that has none

    @checked
    def __init__(self, path: str | os.PathLike[str], *, metadata: Metadata | None = None) -> None:
        as_notes(metadata)
        self._path, self._metadata = path, metadata
        self._saved_steps: int | None = None

    def __call__(self, trainer: Trainer, history: History) -> None:
        if trainer._team.rank == 0:
            self._make_folder()
            # A subclass's own `save` may take only a path.
            trainer.save(self._path, **{"metadata": self._metadata} if self._metadata else {})
        self._saved_steps = trainer.steps

    def _make_folder(self) -> Path:
        folder = Path(destination(self._path)).parent
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    def _before_epochs(self, trainer: Trainer, names: list[str] | None) -> None:
        if trainer._team.rank == 0 and not os.access(self._make_folder(), os.W_OK | os.X_OK):
            problem = f"cannot save to {os.fspath(self._path)}: its folder is write-protected"
            raise PermissionError(problem)

    def _after_epochs(self, trainer: Trainer, history: History) -> None:
        if self._saved_steps != trainer.steps:
            self(trainer, history)
