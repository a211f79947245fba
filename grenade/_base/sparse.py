"""Sparse samples."""

from collections.abc import Sequence
from typing import Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from grenade._base.arrays import as_integers, as_numbers
from grenade._base.errors import RangeError, ShapeError
from grenade._base.types import ArrayLike, Integers


@runtime_checkable
class SciPySparse(Protocol):
    """Any of SciPy's sparse matrices and arrays."""

    def tocsr(self) -> object: ...


class Sparse:
    """Vectors given as the indices and values of their entries. Repeated indices add up.

    One sample is two sequences of equal length. A batch is two arrays of shape (batch, entries),
    or two lists of sequences whose lengths may differ from sample to sample. Wherever this type is
    accepted, so is a SciPy sparse matrix.

    Args:
        indices: The places of the entries that are not zero.
        values: Those entries.

    Examples:
        >>> batch = g.Sparse([[5, 999], [7]], [[1.0, 2.0], [0.5]])
        >>> g.Network(1000, g.SparseLinear(1000, 3))(batch).shape
        (2, 3)
    """

    def __init__(
        self, indices: ArrayLike | Sequence[ArrayLike], values: ArrayLike | Sequence[ArrayLike]
    ) -> None:
        counts, flat_indices, self._single = _flatten(indices, "indices")
        value_counts, flat_values, single = _flatten(values, "values")
        if single != self._single or not np.array_equal(counts, value_counts):
            raise ShapeError("Sparse needs one value for each index of each sample")
        self._offsets: Integers = np.concatenate([[0], np.cumsum(counts)]).astype(np.int64)
        self._indices = as_integers(flat_indices, "indices").copy()
        self._values = flat_values.copy()
        self._columns: int | None = None

    @classmethod
    def _of_rows(
        cls, offsets: Integers, indices: NDArray[Any], values: NDArray[Any], columns: int | None
    ) -> "Sparse":
        made = cls.__new__(cls)
        made._offsets, made._indices, made._values = offsets, indices, values
        made._single, made._columns = False, columns
        return made

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __getitem__(self, samples: slice | ArrayLike) -> "Sparse":
        """The batch of those samples."""
        starts = np.atleast_1d(self._offsets[:-1][samples])  # type: ignore[index]
        counts = np.atleast_1d(self._offsets[1:][samples]) - starts  # type: ignore[index]
        offsets = np.concatenate([[0], np.cumsum(counts)])
        entries = np.repeat(starts - offsets[:-1], counts) + np.arange(offsets[-1])
        return self._of_rows(offsets, self._indices[entries], self._values[entries], self._columns)

    def __repr__(self) -> str:
        return f"Sparse({len(self)} samples, {len(self._indices)} entries)"

    def _is_like(self, columns: int, is_single: bool) -> bool:
        return self._single == is_single and self._columns in (None, columns)

    def _checked_indices(self, columns: int) -> Integers:
        """A copy, which nothing can change between this check and its use."""
        if self._columns not in (None, columns):
            raise ShapeError(f"the network takes {columns} features; x has {self._columns}")
        indices = self._indices.astype(np.int64)
        wrong = indices[(indices < 0) | (indices >= columns)]
        if wrong.size:
            raise RangeError(f"index {wrong[0]} is out of range for {columns} features")
        return indices


def _flatten(given: Any, what: str) -> tuple[Integers, NDArray[Any], bool]:
    """Each sample's count, all the entries, and whether there is just one sample."""
    if isinstance(given, list | tuple) and given and np.ndim(given[0]) == 1:
        rows = [as_numbers(row, what) for row in given]
        if any(row.ndim != 1 for row in rows):
            raise ShapeError(f"each sample's {what} must be one sequence of numbers")
        filled = [row for row in rows if row.size] or rows  # an empty list would count as floats
        return np.array([len(row) for row in rows]), np.concatenate(filled), False
    array = as_numbers(given, what)
    if array.ndim not in (1, 2):
        raise ShapeError(
            f"{what} must have shape (entries,) or (batch, entries), not {array.shape}"
        )
    return np.full(len(np.atleast_2d(array)), array.shape[-1]), array.ravel(), array.ndim == 1


def as_sparse(x: Any) -> Sparse | None:
    """x as Sparse, if it is that or one of SciPy's sparse types."""
    if isinstance(x, Sparse):
        return x
    if not hasattr(type(x), "tocsr"):
        return None
    matrix = x.tocsr()
    offsets = np.array(matrix.indptr, np.int64)
    count = min(len(matrix.indices), len(matrix.data))
    if not len(offsets) or offsets[0] != 0 or offsets[-1] > count or (np.diff(offsets) < 0).any():
        raise ValueError("the sparse matrix is corrupt: its indptr does not match its entries")
    entries = slice(offsets[-1])
    values = as_numbers(matrix.data[entries], "x")
    found = Sparse._of_rows(offsets, matrix.indices[entries], values, matrix.shape[-1])
    found._single = len(matrix.shape) == 1
    return found
