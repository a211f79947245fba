"""What the training data has shown about itself, which later data should agree with."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from grenade._base.arrays import as_numbers, column_names
from grenade._base.naming import flattened, tagged
from grenade._base.ragged import as_ragged
from grenade._base.warnings import warn
from grenade._running.masks import Arguments, without_mask
from grenade._training.examples import Examples

Columns: TypeAlias = dict[str, list[str]]
"""The names of the columns of "x" and of "y", where those were frames."""


class Conventions:
    """Converting to arrays loses the names of columns, and arrays do not say what is padding."""

    def __init__(self) -> None:
        self.columns: Columns = {}
        self.forget_padding()

    def forget_padding(self) -> None:
        self._has_warned = False
        self._padded = ""
        self._padding: NDArray[Any] | None = None
        """One step of the training data that lay beyond its sequence's length, and its tag."""

    def learn_columns(self, batch: Arguments) -> None:
        self.check_columns(batch)
        self.adopt_columns(batch)

    def adopt_columns(self, batch: Arguments) -> None:
        for name, given in flattened({"x": batch["x"], "y": batch.get("y")}).items():
            if (names := column_names(given)) and not _are_numbered(names):
                self.columns[name] = names
            elif names:
                self.columns.setdefault(name, names)

    def learn_padding(self, x: Any, lengths: Any) -> None:
        """From a batch whose shapes have been checked."""
        if isinstance(lengths, Mapping):
            name = next(iter(lengths), None)
            x, lengths, self._padded = x.get(name), lengths.get(name), f"[{name}]"
        if self._padding is None and lengths is not None and np.ndim(lengths) and len(lengths):
            if as_ragged(x, "x"):
                return
            x, lengths = as_numbers(without_mask(x), "x"), as_numbers(lengths, "lengths")
            if lengths.min() < x.shape[1]:
                self._padding = x[lengths.argmin(), -1:].copy()

    def check_columns(self, batch: Arguments, whose: str = "") -> None:
        """Refuses the known columns in another order. Other names may mean the same, so it warns.

        `whose` goes before "x" or "y" in the message.
        """
        for name, known in self.columns.items():
            given = flattened(batch).get(name)
            names = column_names(given) or _row_labels(given, known)
            if not names or names == known:
                continue
            problem = (
                f"{whose}{name} has the columns {_listed(names, known)} where training had"
                f" {_listed(known, names)}"
            )
            shared = set(names) & set(known)
            if [n for n in names if n in shared] != [n for n in known if n in shared]:
                raise ValueError(f"{problem}; columns go by position, so put them in that order")
            if not (_are_numbered(names) or _are_numbered(known)):
                warn(f"{problem}; if they mean the same, rename them or pass arrays")

    def check_validation(self, batch: Arguments) -> None:
        self.check_columns(batch, "the validation data's ")
        self.check_validation_lengths(batch)

    def check_validation_lengths(self, batch: Arguments) -> None:
        if self._padding is None or batch.get("lengths") is not None or self._has_warned:
            return
        if not any(as_ragged(x, "x") for x in tagged(batch["x"]).values()):
            self._has_warned = True
            warn(
                "the training data has lengths and the validation data has none, so any padding"
                ' in it counts as data: pass validation={"x": x, "y": y, "lengths": lengths}'
            )

    def looks_padded(self, examples: Examples) -> bool:
        """Whether some sequence ends as a padded one did in training."""
        if self._padding is None or not isinstance(
            x := examples.columns.get("x" + self._padded), np.ndarray
        ):
            return False
        last = x[:, -1:]
        is_same = (last == self._padding) | (np.isnan(last) & np.isnan(self._padding))
        return bool(is_same.all(axis=tuple(range(1, is_same.ndim))).any())


def _row_labels(given: Any, known: list[str]) -> list[str]:
    """Those of one row of a pandas frame, if that is what was given."""
    index = getattr(given, "index", None)
    if index is None or not hasattr(index, "dtype") or len(index) != len(known):
        return []
    labels = [str(label) for label in index]
    return labels if set(labels) == set(known) and not _are_numbered(known) else []


def _are_numbered(names: list[str]) -> bool:
    """As pandas and polars number the columns of a frame that was given no names."""
    return all(name in (str(index), f"column_{index}") for index, name in enumerate(names))


def _listed(names: list[str], others: list[str]) -> str:
    """Those that differ from the other list's."""
    differing = [name for index, name in enumerate(names) if [name] != others[index : index + 1]]
    shown = (names if len(names) <= 8 or not differing else differing)[:8]
    return f"[{', '.join(map(repr, shown))}{', ...' if len(shown) < len(names) else ''}]"
