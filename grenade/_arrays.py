"""Turning what callers pass into arrays that the engine can read, and making arrays of our own."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from grenade._errors import RangeError, ShapeError
from grenade._runtime import native
from grenade._types import FLOAT32, FLOAT64, INT64, FloatType, Integers

_Array = TypeVar("_Array", bound=NDArray[Any])


def as_numbers(given: object, what: str) -> NDArray[Any]:
    """An array of real numbers of any dtype and layout, without a copy where there can be none."""
    if type(given) is not np.ndarray:
        if getattr(given, "requires_grad", False):  # PyTorch refuses to convert these
            given = given.detach()  # type: ignore[attr-defined]
        if str(getattr(given, "dtype", None)) == "torch.bfloat16":  # and NumPy has no such type
            given = given.float()  # type: ignore[attr-defined]
        try:
            given = np.asarray(given)
        except ValueError as error:
            raise ShapeError(
                f"{what} is ragged, so it is not an array",
                fix="pad sequences to one length and pass lengths=",
            ) from error
    if given.dtype.kind in "fiub":
        return given
    if given.dtype.kind == "O" and all(_is_real(item) for item in given.flat):
        whole = all(isinstance(n, int | np.integer) and abs(int(n)) < 2**63 for n in given.flat)
        return given.astype(INT64 if whole else FLOAT64)
    example = next((item for item in given.flat if not _is_real(item)), given.dtype)
    raise TypeError(f"{what} must hold real numbers, not {example!r:.60}")


def _is_real(item: object) -> bool:
    return isinstance(item, int | float | np.integer | np.floating | np.bool_)


def plain(array: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """The array itself if it is contiguous, aligned and of that dtype; otherwise a copy that is."""
    array = np.asarray(array, dtype, "C")
    return array if array.flags.aligned else array.copy()


def float_type_for(array: NDArray[Any]) -> FloatType:
    """float32 if that holds the array's numbers exactly, and otherwise float64."""
    return FLOAT32 if array.itemsize <= (4 if array.dtype.kind == "f" else 2) else FLOAT64


def as_floats(given: object, what: str, dtype: FloatType | None = None) -> NDArray[Any]:
    """A plain array of `dtype`, or by default of the float type that suits it."""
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
