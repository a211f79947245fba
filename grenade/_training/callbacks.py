"""The built-in callbacks of `fit`."""

import csv
import io
import itertools
import math
import os
import shutil
from collections.abc import Collection
from pathlib import Path

from grenade._base.checking import checked, require_between, require_sizes
from grenade._base.keywords import meant_by
from grenade._running.undo import Bookmark
from grenade._saving.atomic import destination, replacing
from grenade._saving.metadata import Metadata, as_notes
from grenade._training.history import History
from grenade._training.hooks import BuiltInCallback
from grenade._training.metrics import Mode, mode_for
from grenade._training.progress import abbreviated
from grenade._training.trainer import Trainer

_FIRST_COLUMNS = ["epoch", "steps"]


class _Monitor(BuiltInCallback):
    """A callback that watches one figure in the history."""

    def __init__(self, monitor: str | None, mode: Mode | None) -> None:
        self._monitor, self._mode = monitor, mode
        self._last_seen = 0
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
        """This epoch's figure, with the sign that makes it fall. None if the epoch added none."""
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
        """The factor that makes the figure one that should fall."""
        self._mode = self._mode or mode_for(self._monitor or "loss", type(self).__name__)
        return -1 if self._mode == "max" else 1

    def _before_epochs(self, trainer: Trainer, names: list[str] | None) -> None:
        if names is not None:
            self._watched(names)
        self._sign()


class EarlyStopping(_Monitor):
    """Stops `fit` after `patience` epochs in a row without improvement.

    Whether it stops training or the epochs run out, the trainer goes back to its best epoch.

    Args:
        patience: How many such epochs it waits.
        monitor: A key of the `History`. None is "validation_loss", or "loss" without validation.
        mode: "min" if that figure should fall, and "max" if it should rise. Losses, scores and the
            names of scikit-learn's scorers, such as "roc_auc", need none.
        min_delta: The figure must move by more than this to count as improved.

    Examples:
        >>> trainer = g.Trainer(g.Network(2, g.FullyConnected(2, 2)), g.SGD(0.0), g.Huber())
        >>> history = trainer.fit(np.eye(2), np.eye(2), epochs=100, callbacks=[g.EarlyStopping(3)])
        >>> len(history["loss"])
        4
    """

    _settings = "patience", "monitor", "mode", "min_delta"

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
        super().__init__(monitor, mode)
        self._patience, self._min_delta = patience, min_delta
        self._best: tuple[Trainer, Bookmark] | None = None
        self._lowest, self._waited = math.inf, 0

    def __call__(self, trainer: Trainer, history: History) -> bool:
        if len(history.get("loss", ())) == 1:
            self._release()
        if (value := self._new_value(history)) is None:
            return False
        if value < self._lowest - self._min_delta:
            bookmark = trainer._step.bookmark(self._best[1] if self._best else None)
            self._lowest, self._best, self._waited = value, (trainer, bookmark), 0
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
            trainer._go_back_to(self._best[1])
        self._release()

    def _release(self) -> None:
        if self._best is not None:
            trainer, bookmark = self._best
            trainer._step.drop(bookmark)
        self._best, self._lowest, self._waited = None, math.inf, 0


class ReduceOnPlateau(_Monitor):
    """Multiplies the trainer's `rate_scale` by `factor` after more than `patience` idle epochs.

    An epoch is idle unless it beats the best so far by a part in 10,000, as in PyTorch. What it has
    seen is saved with the trainer.

    Args:
        patience: How many idle epochs it allows.
        factor: What the rate is then multiplied by.
        monitor: A key of the `History`. None is "validation_loss", or "loss" without validation.
        mode: "min" if that figure should fall, and "max" if it should rise. Losses, scores and the
            names of scikit-learn's scorers, such as "roc_auc", need none.

    Examples:
        >>> trainer = g.Trainer(g.Network(2, g.FullyConnected(2, 2)), g.SGD(0.0), g.Huber())
        >>> plateau = g.ReduceOnPlateau(2, factor=0.5)
        >>> history = trainer.fit(np.eye(2), np.eye(2), epochs=4, callbacks=[plateau])
        >>> trainer.rate_scale
        0.5
    """

    _settings = "patience", "monitor", "mode", "factor"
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
        super().__init__(monitor, mode)
        self._patience, self._factor = patience, factor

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


class Checkpoint(BuiltInCallback):
    """Saves the trainer to `path` after each epoch, for `Trainer.load` to resume from.

    The file is replaced whole or not at all. When `fit` returns it holds the trainer as `fit`
    leaves it: after `EarlyStopping`, at the best epoch. Missing folders are made. Of several
    ranks, only the first saves.

    Args:
        path: The file to write.
        metadata: Strings or vocabularies to keep in it, as for `save`.

    Examples:
        >>> trainer = g.Trainer(g.Network(2, g.FullyConnected(2, 2)), g.SGD(0.1), g.Huber())
        >>> latest = g.Checkpoint("run/latest.safetensors")
        >>> history = trainer.fit(np.eye(2), np.eye(2), epochs=3, callbacks=[latest])
        >>> g.Trainer.load("run/latest.safetensors").steps
        3
    """

    _settings = "path", "metadata"
    _saves_trainer = True

    @checked
    def __init__(self, path: str | os.PathLike[str], *, metadata: Metadata | None = None) -> None:
        as_notes(metadata)
        self._path, self._metadata = path, metadata
        self._saved_steps: int | None = None

    def __call__(self, trainer: Trainer, history: History) -> None:
        if trainer._step.group.rank == 0:
            self._make_folder()
            trainer.save(self._path, metadata=self._metadata)
        self._saved_steps = trainer.steps

    def _make_folder(self) -> Path:
        folder = Path(destination(self._path)).parent
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    def _before_epochs(self, trainer: Trainer, names: list[str] | None) -> None:
        if trainer._step.group.rank == 0 and not os.access(self._make_folder(), os.W_OK | os.X_OK):
            problem = f"cannot save to {os.fspath(self._path)}: its folder is write-protected"
            raise PermissionError(problem)

    def _after_epochs(self, trainer: Trainer, history: History) -> None:
        if self._saved_steps != trainer.steps:
            self(trainer, history)


class CSVLogger(BuiltInCallback):
    """Writes each epoch's number, the trainer's `steps` and the history's figures to `path`.

    A later `fit` goes on in the same file. Rows for steps that the trainer has yet to take are
    replaced, so a run that resumes from a checkpoint leaves the log that an unbroken one would, and
    a new run starts a new log. The old one is then kept beside it: `log.csv` as `log.1.csv`, and so
    on. Of several ranks, only the first writes.

    Args:
        path: The file to write.

    Examples:
        >>> from pathlib import Path
        >>> trainer = g.Trainer(g.Network(2, g.FullyConnected(2, 2)), g.SGD(0.1), g.Huber())
        >>> history = trainer.fit(np.eye(2), np.eye(2), callbacks=[g.CSVLogger("log.csv")])
        >>> Path("log.csv").read_text().splitlines()[0]
        'epoch,steps,loss'
    """

    _settings = ("path",)
    _logs_history = True

    @checked
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = path
        self._columns: list[str] = []
        self._epochs = 0
        self._first_step: int | None = None
        """The trainer's count when the present call of `fit` began."""

    def __call__(self, trainer: Trainer, history: History) -> None:
        if trainer._step.group.rank:
            return
        figures = {_as_text(name): value for name, value in history._latest().items()}
        is_first = len(history["loss"]) == 1
        if is_first or not figures.keys() <= set(self._columns):
            before = self._first_step if is_first else None
            self._rewrite(trainer.steps - 1 if before is None else before, [*figures])
        self._first_step = None
        self._epochs += 1
        with open(destination(self._path), "a", newline="", encoding="utf-8") as file:
            row = figures | {"epoch": self._epochs, "steps": trainer.steps}
            csv.DictWriter(file, self._columns).writerow(row)

    def _rewrite(self, steps: int, names: list[str]) -> None:
        """Writes the log again with a column for each name, and the rows up to that many steps."""
        columns, old = self._read()
        rows = [
            row for row in old if (row["steps"] or "").isdecimal() and int(row["steps"]) <= steps
        ]
        if len(rows) < len(old):
            self._keep_old_log()
        columns = columns if rows else _FIRST_COLUMNS
        self._columns, self._epochs = [*dict.fromkeys(columns + names)], len(rows)
        writer = csv.DictWriter(text := io.StringIO(), self._columns, extrasaction="ignore")
        writer.writeheader()
        writer.writerows(rows)
        with replacing(self._path) as file:
            file.write(text.getvalue().encode())

    def _keep_old_log(self) -> None:
        path = Path(destination(self._path))
        names = (path.with_stem(f"{path.stem}.{number}") for number in itertools.count(1))
        shutil.copyfile(path, next(name for name in names if not os.path.lexists(name)))

    def _read(self) -> tuple[list[str], list[dict[str, str]]]:
        (path := Path(destination(self._path))).parent.mkdir(parents=True, exist_ok=True)
        with open(path, "a+", newline="", encoding="utf-8-sig", errors="replace") as file:
            file.seek(0)
            reader = csv.DictReader(file)
            if (columns := list(reader.fieldnames or _FIRST_COLUMNS))[:2] != _FIRST_COLUMNS:
                raise ValueError(f"CSVLogger would overwrite {path}, which is not one of its logs")
            return columns, [*reader]

    def _before_epochs(self, trainer: Trainer, names: list[str] | None) -> None:
        self._first_step = trainer.steps
        if trainer._step.group.rank == 0:
            self._read()


def _as_text(name: object) -> str:
    """A spreadsheet would take some names for formulas."""
    text = str(name)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
