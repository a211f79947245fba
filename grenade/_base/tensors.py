"""The one mapping type of parameters, momentum, gradients, statistics and recurrent state."""

import functools
import math
import numbers
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, cast

import numpy as np

from grenade._base.arrays import as_numbers, copy_into, frozen
from grenade._base.caching import cached_property
from grenade._base.errors import ShapeError
from grenade._base.statistics import Statistics, pooled
from grenade._base.types import ArrayLike, Float, Floats, FloatType, Int, Integers


class Entry(NamedTuple):
    shape: tuple[int, ...]
    offset: int | None
    """In the flat vector. None for an array that is zero, but for any rows kept beside it."""
    transposed: bool = False
    """A matrix that is stored column by column, because its columns are read one at a time."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def stored_shape(self) -> tuple[int, ...]:
        return self.shape[::-1] if self.transposed else self.shape


class Layout:
    """Where named arrays lie in one flat vector: end to end, but for those `left_out`."""

    def __init__(
        self, arrays: Iterable[tuple[str, Entry]], left_out: frozenset[str] = frozenset()
    ) -> None:
        self.entries: dict[str, Entry] = {}
        self.size = 0
        for name, entry in arrays:
            self.entries[name] = entry._replace(offset=None if name in left_out else self.size)
            self.size += 0 if name in left_out else entry.size

    @cached_property
    def complete(self) -> "Layout":
        """The same with nothing left out."""
        is_complete = all(entry.offset is not None for entry in self.entries.values())
        return self if is_complete else Layout(self.entries.items())

    def matches(self, other: "Layout") -> bool:
        return self is other or list(self.entries.items()) == list(other.entries.items())

    def view(self, flat: Floats, name: str) -> Floats:
        entry = self.entries[name]
        assert entry.offset is not None
        stored = flat[entry.offset : entry.offset + entry.size].reshape(entry.stored_shape)
        return stored.T if entry.transposed else stored

    def problems(self, arrays: Mapping[str, ArrayLike]) -> list[str]:
        """Each way in which `arrays` differs from this layout."""
        found = [f"{name!r} is missing" for name in self.entries if name not in arrays]
        for name in arrays:
            if name not in self.entries:
                found.append(f"{name!r} is not expected")
            elif (shape := tuple(np.shape(arrays[name]))) != self.entries[name].shape:
                found.append(f"{name!r} has shape {shape}, not {self.entries[name].shape}")
        return found

    def gather(self, arrays: Mapping[str, ArrayLike], dtype: FloatType) -> Floats:
        """A new flat vector of those arrays, which must all fit."""
        return copy_into(self.size, dtype, lambda flat: self.scatter(arrays, flat))

    def scatter(self, arrays: Mapping[str, ArrayLike], flat: Floats) -> None:
        for name, entry in self.entries.items():
            if entry.offset is not None:
                self.view(flat, name)[...] = as_numbers(arrays[name], repr(name))


class Rows(NamedTuple):
    """The rows of a table's gradient that are not zero, as the engine lists them."""

    touched: Integers
    """The number of rows, then their indices in order."""
    sums: Floats

    @classmethod
    def of(cls, indices: Integers, values: Floats) -> "Rows":
        return cls(np.concatenate([[len(indices)], indices]), np.ascontiguousarray(values).ravel())

    def unpack(self, size: int) -> tuple[Integers, Floats]:
        count = int(self.touched[0])
        return self.touched[1 : 1 + count], self.sums[: count * size].reshape(count, size)


class Tensors(Mapping[str, Floats]):
    """An ordered mapping from names to read-only arrays, which can be used as one long vector.

    Parameters, momentum, gradients and recurrent state all have this type. `a + b`, `a - b`, `-a`,
    `a * number` and `a / number` work name by name. Gradients also carry their batch's statistics
    for `BatchNorm`, which addition pools and scaling leaves alone.

    Examples:
        >>> weights = g.Network(3, g.FullyConnected(3, 2)).parameters
        >>> weights["0.weight"].shape, weights.to_vector().shape
        ((2, 3), (8,))
        >>> (weights - 0.5 * weights * 2).norm()
        0.0
    """

    __slots__ = ("_flat", "_layout", "_loss", "_rows", "_statistics")
    __array_ufunc__ = None  # so that a NumPy scalar on the left defers to __rmul__

    def __init__(
        self,
        layout: Layout,
        flat: Floats,
        rows: dict[str, Rows] | None = None,
        statistics: Statistics | None = None,
        loss: float | None = None,
    ) -> None:
        self._layout, self._flat, self._rows = layout, flat, rows or {}
        self._statistics, self._loss = statistics, loss

    @property
    def loss(self) -> float:
        """The loss of which these are the gradients."""
        if self._loss is None:
            raise AttributeError("only the gradients from back_propagate and grad have a loss")
        return self._loss

    def __len__(self) -> int:
        return len(self._layout.entries)

    def __iter__(self) -> Iterator[str]:
        return iter(self._layout.entries)

    def __contains__(self, name: object) -> bool:
        return name in self._layout.entries

    def __getitem__(self, name: str) -> Floats:
        entry = self._layout.entries[name]
        if entry.offset is not None:
            return self._layout.view(frozen(self._flat), name)
        stored = np.zeros(entry.stored_shape, self._flat.dtype)
        if name in self._rows:
            indices, values = self.touched_rows(name)
            stored[indices] = values
        return frozen(stored).T if entry.transposed else frozen(stored)

    def touched_rows(
        self, name: str
    ) -> "tuple[Int[Integers, ' rows'], Float[Floats, 'rows size']]":
        """The indices and values of the rows of a table's gradient, without the dense array.

        For `SparseLinear` a row is an input: a column of `weight`.
        """
        entry = self._layout.entries[name]
        if name in self._rows:
            indices, values = self._rows[name].unpack(entry.stored_shape[1])
        else:
            stored = self[name].T if entry.transposed else self[name]
            stored = stored.reshape(len(stored), -1)
            indices = np.flatnonzero(stored.any(axis=1))
            values = stored[indices]
        return frozen(indices), frozen(values)

    def norm(self) -> float:
        """The Euclidean norm of all the arrays together."""
        parts = [self._flat, *(self.touched_rows(name)[1].ravel() for name in self._rows)]
        return math.sqrt(sum(np.einsum("i,i", part, part, dtype=np.float64) for part in parts))

    def to_vector(self) -> "Float[Floats, ' size']":
        """A new vector of all the arrays in order, each flattened row by row."""
        return np.concatenate([self._flat[:0], *(array.ravel() for array in self.values())])

    def from_vector(self, vector: ArrayLike) -> "Tensors":
        """Arrays with these names, shapes and dtype, copied from `vector`."""
        return cast(Tensors, split_vector(vector, self))

    def __mul__(self, factor: float) -> "Tensors":
        if not isinstance(factor, numbers.Real):
            return NotImplemented
        scale = float(factor)
        rows = {}
        for name in self._rows:
            indices, values = self.touched_rows(name)
            rows[name] = Rows.of(indices, values * scale)
        return Tensors(self._layout, self._flat * scale, rows, self._statistics)

    __rmul__ = __mul__

    def __truediv__(self, divisor: float) -> "Tensors":
        return self * (1 / divisor)

    def __neg__(self) -> "Tensors":
        return self * -1

    def __add__(self, other: "Tensors") -> "Tensors":
        return self._combine(other, np.add)

    def __radd__(self, other: int) -> "Tensors":
        """Lets `sum` start from 0."""
        return self if isinstance(other, int) and other == 0 else NotImplemented

    def __sub__(self, other: "Tensors") -> "Tensors":
        return self._combine(other, np.subtract)

    def _combine(self, other: "Tensors", operation: Callable[..., Any]) -> "Tensors":
        if not isinstance(other, Tensors):
            return NotImplemented
        dtype = self._flat.dtype
        statistics = pooled(self._statistics, other._statistics)
        if self._layout.matches(other._layout):
            rows = {name: self._combine_rows(other, name, operation) for name in self._rows}
            flat = operation(self._flat, other._flat, dtype=dtype)
            return Tensors(self._layout, flat, rows, statistics)
        layout = self._layout.complete
        if problems := layout.problems(other):
            raise ShapeError(f"the two sets of arrays differ: {'; '.join(problems)}")
        results = {name: operation(self[name], other[name]) for name in self}
        return Tensors(layout, layout.gather(results, dtype), None, statistics)

    def _combine_rows(self, other: "Tensors", name: str, operation: Callable[..., Any]) -> Rows:
        (ours, left), (theirs, right) = self.touched_rows(name), other.touched_rows(name)
        indices = np.union1d(ours, theirs)
        values = np.zeros((len(indices), left.shape[1]), left.dtype)
        values[np.searchsorted(indices, ours)] = left
        places = np.searchsorted(indices, theirs)
        values[places] = operation(values[places], right)
        return Rows.of(indices, values)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Mapping):
            return NotImplemented
        return self.keys() == other.keys() and all(np.array_equal(self[k], other[k]) for k in self)

    def __repr__(self) -> str:
        shapes = ", ".join(f"{name!r}: {e.shape}" for name, e in self._layout.entries.items())
        return f"Tensors({{{shapes}}}, dtype={self._flat.dtype})"


@functools.singledispatch
def split_vector(vector: object, like: Tensors) -> object:
    """Traced arrays register their own way."""
    layout, values = like._layout.complete, as_numbers(vector, "the vector")
    if values.shape != (layout.size,):
        raise ShapeError(f"the vector has shape {values.shape}, not {(layout.size,)}")
    arrays = {
        name: values[entry.offset :][: entry.size].reshape(entry.shape)
        for name, entry in layout.entries.items()
    }
    return Tensors(layout, layout.gather(arrays, like._flat.dtype), None, like._statistics)
