"""The history as a file that grows by a row in each epoch."""

import csv
import io
import itertools
import os
import shutil
from pathlib import Path

from grenade._base.checking import checked
from grenade._saving.atomic import destination, replacing
from grenade._training.history import History
from grenade._training.hooks import Hooks
from grenade._training.trainer import Trainer

_FIRST_COLUMNS = ["epoch", "steps"]


class CSVLogger(Hooks):
    """Writes each epoch's number, the trainer's `steps` and the history's figures to `path`.

    A later `fit` goes on in the same file. Rows for steps that the trainer has yet to take are
    replaced, so a run that resumes from a checkpoint leaves the log that an unbroken one would, and
    a new run starts a new log. The old one is then kept beside it: `log.csv` as `log.1.csv`, and so
    on. Of several ranks, only the first writes.
    """

    _logs_history = True

    @checked
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = path
        self._columns: list[str] = []
        self._epochs = 0
        self._first_step: int | None = None
        """The trainer's count when the present call of `fit` began."""

    def __call__(self, trainer: Trainer, history: History) -> None:
        if trainer._team.rank:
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
        """With a column for each name, and only the rows up to that many steps."""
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
        if trainer._team.rank == 0:
            self._read()


def _as_text(name: object) -> str:
    """A spreadsheet would take some names for formulas."""
    text = str(name)
    return "'" * text.lstrip().startswith(("=", "+", "-", "@")) + text
