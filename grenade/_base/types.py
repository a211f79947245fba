"""The array types that annotations share."""

from typing import Any, TypeAlias, TypeVar

import numpy as np

_Scalar = TypeVar("_Scalar", bound=np.generic)

# NumPy's NDArray is a `type` statement from NumPy 2.5 on, which jaxtyping cannot wrap.
Array: TypeAlias = np.ndarray[tuple[Any, ...], np.dtype[_Scalar]]
Floats: TypeAlias = Array[np.floating]
Integers: TypeAlias = Array[np.int64]
FloatType: TypeAlias = np.dtype[np.floating]

FLOAT32: FloatType = np.dtype(np.float32)
FLOAT64: FloatType = np.dtype(np.float64)
INT64 = np.dtype(np.int64)
