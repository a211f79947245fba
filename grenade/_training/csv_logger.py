"""The history as a file that grows by a row in each epoch."""

import csv
import io
import os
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
    replaced, so a run that resumes from a checkpoint leaves the log that an unbroken one would. Of
    several ranks, only the first writes.
    """

    @checked
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = path
        self._columns: list[str] = []
        self._epochs = 0

    def __call__(self, trainer: Trainer, history: History) -> None:
        if trainer._team.rank:
            return
        figures = {_as_text(name): values[-1] for name, values in history.items() if values}
        if len(history["loss"]) == 1 or not figures.keys() <= set(self._columns):
            self._rewrite(trainer.steps, [*figures])
        self._epochs += 1
        with open(destination(self._path), "a", newline="", encoding="utf-8") as file:
            row = figures | {"epoch": self._epochs, "steps": trainer.steps}
            csv.DictWriter(file, self._columns).writerow(row)

    def _rewrite(self, steps: int, names: list[str]) -> None:
        """With a column for each name, and only the rows from before that many steps."""
        columns, rows = self._read()
        rows = [
            row for row in rows if (row["steps"] or "").isdecimal() and int(row["steps"]) < steps
        ]
        self._columns, self._epochs = [*dict.fromkeys(columns + names)], len(rows)
        writer = csv.DictWriter(text := io.StringIO(), self._columns, extrasaction="ignore")
        writer.writeheader()
        writer.writerows(rows)
        with replacing(self._path) as file:
            file.write(text.getvalue().encode())

    def _read(self) -> tuple[list[str], list[dict[str, str]]]:
        (path := Path(destination(self._path))).parent.mkdir(parents=True, exist_ok=True)
        with open(path, "a+", newline="", encoding="utf-8-sig", errors="replace") as file:
            file.seek(0)
            reader = csv.DictReader(file)
            if (columns := list(reader.fieldnames or _FIRST_COLUMNS))[:2] != _FIRST_COLUMNS:
                raise ValueError(f"CSVLogger would overwrite {path}, which is not one of its logs")
            return columns, [*reader]

    def _before_epochs(self, trainer: Trainer, names: list[str] | None) -> None:
        if trainer._team.rank == 0:
            self._read()


def _as_text(name: object) -> str:
    """A spreadsheet would take some names for formulas."""
    text = str(name)
    return "'" * text.lstrip().startswith(("=", "+", "-", "@")) + text
