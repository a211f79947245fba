"""The array types that annotations share."""

from importlib import import_module
from typing import TYPE_CHECKING, Any, NewType, TypeAlias, TypeVar

import numpy as np


class _Deferred:
    """One of jaxtyping's types, for quoted annotations: its import is a quarter of our start."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getitem__(self, array_and_shape: object) -> object:
        return getattr(import_module("jaxtyping"), self._name)[array_and_shape]


def named(name: str, module: str = "grenade.typing") -> Any:
    """An alias as `help()` is to show it. What reads such an argument checks it, not `checked`."""
    alias: Any = NewType(name, object)  # type: ignore[misc]
    alias.__module__ = module
    return alias


if TYPE_CHECKING:
    from jaxtyping import Float as Float
    from jaxtyping import Int as Int
    from numpy.typing import ArrayLike as ArrayLike
    from numpy.typing import DTypeLike as DTypeLike
else:
    Float, Int = _Deferred("Float"), _Deferred("Int")
    ArrayLike, DTypeLike = named("ArrayLike", "numpy.typing"), named("DTypeLike", "numpy.typing")

_Scalar = TypeVar("_Scalar", bound=np.generic)

# NumPy's NDArray is a `type` statement from NumPy 2.5 on, which jaxtyping cannot wrap.
ArrayOf: TypeAlias = np.ndarray[tuple[Any, ...], np.dtype[_Scalar]]
Floats: TypeAlias = ArrayOf[np.floating]
Integers: TypeAlias = ArrayOf[np.int64]
FloatType: TypeAlias = np.dtype[np.floating]

FLOAT32: FloatType = np.dtype(np.float32)
FLOAT64: FloatType = np.dtype(np.float64)
INT64 = np.dtype(np.int64)
BOOL = np.dtype(np.bool_)
