"""Sequences of unequal length, held end to end so that padding takes no memory."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from grenade._base.arrays import as_numbers
from grenade._base.errors import ShapeError
from grenade._base.types import Integers


@dataclass(slots=True)
class Ragged:
    """A batch of sequences, which passes for the array that padding would make of it."""

    values: NDArray[Any]
    starts: Integers
    lengths: Integers
    steps: int

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self), self.steps, *self.values.shape[1:]

    @property
    def ndim(self) -> int:
        return self.values.ndim + 1

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.values.dtype

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, rows: slice | Integers) -> "Ragged":
        return Ragged(self.values, self.starts[rows], self.lengths[rows], self.steps)

    def padded(self, steps: int | None = None) -> NDArray[Any]:
        places = np.arange(self.steps if steps is None else steps)
        is_real = places < self.lengths[:, None]
        array = np.zeros((*is_real.shape, *self.values.shape[1:]), self.dtype)
        array[is_real] = self.values[(self.starts[:, None] + places)[is_real]]
        return array


def as_ragged(given: Any, what: str) -> Ragged | None:
    """Reads a list of sequences whose lengths differ. Gives None for anything else."""
    is_column = getattr(given, "ndim", 0) == 1 and getattr(given, "dtype", None) == np.dtype(object)
    if not (isinstance(given, list | tuple) or is_column):
        return None
    try:
        lengths = np.fromiter(map(len, given), np.int64, len(given))
    except TypeError:  # its items are numbers
        return None
    if len(set(lengths.tolist())) < 2 or any(isinstance(item, str | Mapping) for item in given):
        return None
    parts = {n: as_numbers(item, f"{what}[{n}]") for n, item in enumerate(given) if len(item)}
    (first, model), *_ = parts.items()
    for number, part in parts.items():
        if part.shape[1:] != model.shape[1:]:
            raise ShapeError(
                f"sequences may differ only in length, but {what}[{first}] has shape {model.shape}"
                f" and {what}[{number}] has {part.shape}"
            )
    values = np.concatenate([*parts.values()])
    return Ragged(values, lengths.cumsum() - lengths, lengths, int(lengths.max()))


def with_steps(column: Any, steps: int | None = None) -> Any:
    """An array with that many steps, cut or padded to them; or else with all that it has."""
    if isinstance(column, Ragged):
        return column.padded(steps)
    return column if steps is None else np.ascontiguousarray(column[:, :steps])
