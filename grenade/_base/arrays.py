"""Turning what callers pass into arrays that the engine can read, and making arrays of our own."""

import numbers
import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any, SupportsIndex, TypeVar

import numpy as np
from numpy.typing import NDArray

from grenade._base.errors import RangeError, ShapeError
from grenade._base.runtime import native
from grenade._base.types import FLOAT32, FLOAT64, INT64, FloatType, Integers

_Array = TypeVar("_Array", bound=NDArray[Any])
_MOST_AXES = 64  # as in NumPy; a list may hold itself
_NARROW_TORCH_FLOATS = "torch.bfloat16", "torch.float8"  # NumPy lacks them; float32 holds them


def as_numbers(given: object, what: str) -> NDArray[Any]:
    """An array of real numbers of any dtype and layout, without a copy where there can be none."""
    array = given if type(given) is np.ndarray else _as_array(given, what)
    if array.dtype.kind in "fiub":
        return array
    if np.can_cast(array.dtype, FLOAT32):  # bfloat16, and the other narrow types of ml_dtypes
        return array.astype(FLOAT32)
    if array.dtype.kind == "c":
        raise TypeError(
            f"{what} must hold real numbers, not {array.dtype}; give z.real and z.imag apart, and"
            " join them in traced code as a + 1j * b"
        )
    kinds = set(map(type, array.flat if array.dtype.kind == "O" else array.flat[:1]))
    if array.dtype.kind == "O" and all(map(_is_real, kinds)):
        are_whole = all(issubclass(kind, int | np.integer) for kind in kinds)
        fit = are_whole and all(abs(int(number)) < 2**63 for number in array.flat)
        return array.astype(INT64 if fit else FLOAT64)
    if array.ndim and any(issubclass(kind, np.ndarray | list | tuple) for kind in kinds):
        return _joined_cells(array, what, is_frame=bool(column_names(given)))
    for place, item in np.ndenumerate(array):
        if not _is_real(type(item)):
            where = (
                f", at {describe_place(given, place)}" if array.dtype == object and place else ""
            )
            raise TypeError(f"{what} must hold real numbers, not {item!r:.60}{where}")
    raise TypeError(f"{what} must hold real numbers, not {array.dtype!r}")


def _as_array(given: Any, what: str) -> NDArray[Any]:
    if has_masked_values(given):
        raise masked_values_error(what)
    if getattr(given, "requires_grad", False) is True:  # PyTorch refuses to convert these
        given = given.detach()
    if str(getattr(given, "dtype", None)).startswith(_NARROW_TORCH_FLOATS):
        given = given.float()
    try:
        return np.asarray(given)
    except (TypeError, RuntimeError):
        if not isinstance(given, list | tuple):
            raise
        return _as_array([as_numbers(item, what) for item in given], what)  # a list of such tensors
    except ValueError as error:
        raise ShapeError(
            f"{what} is ragged, so it is not an array",
            fix="pad sequences to one length and pass lengths=",
        ) from error


def _is_real(kind: type) -> bool:
    # Decimal is registered only as a Number.
    is_decimal = issubclass(kind, numbers.Number) and not issubclass(kind, numbers.Complex)
    return is_decimal or issubclass(kind, numbers.Real | np.bool_)


def _joined_cells(cells: NDArray[Any], what: str, is_frame: bool) -> NDArray[Any]:
    """Cells that are arrays themselves. A frame's vectors lie side by side with its numbers."""
    if not is_frame:
        joined = as_numbers([as_numbers(cell, what) for cell in cells.flat], what)
        return joined.reshape(cells.shape + joined.shape[1:])
    columns = [as_numbers(column, what) for column in cells.T]
    if len(columns) > 1 and any(column.ndim > 2 for column in columns):
        raise ShapeError(f"{what} has a column of matrices, which cannot lie beside other columns")
    return np.column_stack(columns)


def has_masked_values(given: Any) -> bool:
    """Whether it is, or lists, a masked array that hides something."""
    masked = sys.modules.get("numpy.ma")  # slow to import, and no such array exists without it
    if masked is None:
        return False
    first = given
    for _ in range(_MOST_AXES):
        if not (isinstance(first, list | tuple) and first):
            break
        first = first[0]
    if first is given:
        return isinstance(given, masked.MaskedArray) and bool(masked.is_masked(given))
    return isinstance(first, np.ndarray) and any(map(has_masked_values, given))


def masked_values_error(what: str) -> ValueError:
    return ValueError(
        f"{what} has masked values, which would be read as numbers: replace them with"
        " .filled(value), and give a target that should not count a sample_weight of 0"
    )


def with_rank(array: NDArray[Any], rank: int) -> NDArray[Any]:
    """With axes of size 1 after its own, so that it broadcasts along another's leading axes."""
    return array.reshape(array.shape + (1,) * (rank - array.ndim))


def column_names(given: Any) -> list[str]:
    """The column names of a frame of pandas, polars or Arrow. Anything else has none."""
    for attribute in "column_names", "columns":
        if hasattr(type(given), attribute):
            return [str(name) for name in getattr(given, attribute)]
    return []


def describe_place(given: object, place: Sequence[SupportsIndex]) -> str:
    """An index into the array that `given` converts to, in the caller's terms."""
    row, *rest = map(operator.index, place)
    if rest and (names := column_names(given)):
        ends = np.cumsum([np.size(cell) for cell in np.asarray(given)[0]])
        return f"row {row}, column {names[np.searchsorted(ends, rest[0], 'right')]!r}"
    if len(rest) > 1:
        return f"row {row}, element {tuple(rest)}"
    return f"row {row}, column {rest[0]}" if rest else f"row {row}"


def are_indices(array: NDArray[Any], count: int) -> NDArray[np.bool_]:
    """Whether each number is whole, and from 0 to `count` - 1."""
    is_inside = (array >= 0) & (array < np.int64(count))
    return is_inside & (array == np.floor(array)) if array.dtype.kind == "f" else is_inside


def plain(array: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """The array itself if it is contiguous, aligned and of that dtype; otherwise a copy that is."""
    array = np.asarray(array, dtype, "C")
    return array if array.flags.aligned else array.copy()


def float_type_for(array: NDArray[Any]) -> FloatType:
    """float32 if that holds the array's numbers exactly, and otherwise float64."""
    return FLOAT32 if array.itemsize <= (4 if array.dtype.kind == "f" else 2) else FLOAT64


def as_floats(given: object, what: str, dtype: FloatType | None = None) -> NDArray[Any]:
    """A plain array of `dtype`, or by default of the float type that suits it."""
    if type(given) is np.ndarray and given.flags.carray:
        own = given.dtype
        if own is dtype or (dtype is None and (own is FLOAT32 or own is FLOAT64)):
            return given
    array = as_numbers(given, what)
    return plain(array, float_type_for(array) if dtype is None else dtype)


def as_integers(given: object, what: str) -> Integers:
    """Whole numbers as int64, exactly."""
    array = as_numbers(given, what)
    if array.dtype.kind == "f":
        with np.errstate(invalid="ignore"):
            wrong = array[array != np.floor(array)]
        if wrong.size:
            raise ValueError(f"{what} must be whole numbers, not {wrong[0]}")
    if array.dtype.kind == "f" or (array.dtype.kind == "u" and array.itemsize == 8):
        wrong = array[np.abs(array) >= np.float64(2**63)]
        if wrong.size:
            raise RangeError(f"{wrong[0]} is out of range for {what}")
    return plain(array, INT64)


def as_float_type(dtype: object) -> FloatType:
    try:
        found = np.dtype(dtype)  # type: ignore[call-overload]
    except TypeError:
        found = None
    for supported in (FLOAT32, FLOAT64):
        if dtype is not None and found is not None and found == supported:
            return supported
    raise TypeError(f"dtype must be float32 or float64, not {dtype!r}")


def frozen(array: _Array) -> _Array:
    """Makes an array of our own read-only for good."""
    array.setflags(write=False)
    return array


def copy_into(
    count: int, dtype: np.dtype[Any], fill: Callable[[NDArray[Any]], object]
) -> NDArray[Any]:
    """A new vector that starts on a cache line, written by `fill`."""
    vector = native.empty(count, dtype)
    fill(vector)
    return vector


def aligned_copy(vector: NDArray[Any]) -> NDArray[Any]:
    return copy_into(vector.size, vector.dtype, lambda copy: np.copyto(copy, vector))


def aligned_zeros(count: int, dtype: np.dtype[Any]) -> NDArray[Any]:
    return copy_into(count, dtype, lambda vector: vector.fill(0))
