"""Integers of fewer than 64 bits. They are held in int64, and wrap wherever NumPy's would."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from grenade._base.types import INT64
from grenade._program.primitives.derivatives import BITWISE
from grenade._program.primitives.elementwise import elementwise
from grenade._program.primitives.sources import Narrow
from grenade._program.trace import Array, current

# An operation that is in none of these moves or selects the elements of its first argument.
_ARITHMETIC = frozenset(
    {"add", "subtract", "multiply", "power", "floor_divide", "remainder", "divmod", "negative"}
    | {"linalg.matrix_power", "linalg.multi_dot"}
    | {"absolute", "square", "outer", "matmul", "matvec", "vecmat", "kron", "fmod", "invert"}
    | {"dot", "inner", "vdot", "vecdot", "cross", "einsum", "tensordot", "diff", *BITWISE}
    | {"convolve", "correlate", "polyval"}
)
_ARITHMETIC_OF_ONE = frozenset({"round", "ptp", "segment_sum", "ediff1d"})
_CHOOSING = frozenset({"maximum", "minimum", "fmax", "fmin", "clip", "append", "where", "select"})
# These turn a Python integer into an array of int64 first.
_MAKING_ARRAYS = frozenset(
    {"append", "convolve", "dot", "inner", "kron", "outer", "polyval", "vdot"}
)
_OF_THEIR_OWN_DTYPE = frozenset(
    {"sum", "prod", "cumsum", "cumprod", "trace", "nansum", "mean", "count_nonzero", "positions"}
    | {"argmax", "argmin", "argsort", "astype", "full_like", "zeros_like", "ones_like"}
    | {"broadcast_arrays", "meshgrid", "scan", "call", "module", "layer", "value_and_grad", "jvp"}
    | {"while_loop", "vmap", "custom_gradient", "array", "asarray", "full", "arange"}
    | {"linalg.trace", "linalg.matrix_rank", "linalg.lstsq", "polyfit"}
    | {"cumulative_sum", "cumulative_prod", "nanprod", "nancumsum", "nancumprod", "bincount"}
    | {"argpartition", "nanargmax", "nanargmin", "searchsorted", "digitize", "vander"}
    | {"linspace", "logspace", "geomspace", "apply_along_axis"}
)


def nominal_dtype(x: Any) -> np.dtype[Any]:
    """The dtype that NumPy's array would have."""
    if not isinstance(x, Array):
        return x.dtype if isinstance(x, np.ndarray | np.generic) else INT64
    primitive = current().producer(x).primitive
    return primitive.dtype if isinstance(primitive, Narrow) else x.dtype


def is_narrow(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "iu" and dtype.itemsize < INT64.itemsize


def marked(x: Array, dtype: np.dtype[Any]) -> Array:
    """Integers that are within the range of that dtype, as an array of it."""
    return Narrow(dtype)(x) if x.dtype == INT64 and is_narrow(dtype) else x


def wrapped(x: Array, dtype: np.dtype[Any]) -> Array:
    """Any integers as an array of that dtype."""
    if x.dtype != INT64 or not is_narrow(dtype):
        return x
    least, count = int(np.iinfo(dtype).min), 2 ** (8 * dtype.itemsize)
    rest = elementwise("remainder", elementwise("subtract", x, least), count)
    return marked(elementwise("add", rest, least), dtype)


def _dtypes(given: Any) -> Iterator[np.dtype[Any]]:
    """Python's integers have none of their own, unless they are in a list."""
    if isinstance(given, Array | np.ndarray | np.generic):
        yield nominal_dtype(given)
    elif isinstance(given, list | tuple):
        for each in given:
            yield from [INT64] if type(each) is int else _dtypes(each)


def as_promoted(result: Any, name: str, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
    """An operation's result, in the narrow dtype that NumPy would give it, if any."""
    if name in _OF_THEIR_OWN_DTYPE or name.endswith((".reduce", ".accumulate")):
        return result
    makes_arrays = name in _MAKING_ARRAYS or name.endswith(".outer")
    name = name.removesuffix(".outer")
    if type(result) in (list, tuple):
        return type(result)(as_promoted(each, name, args, kwargs) for each in result)
    if not isinstance(result, Array) or result.dtype != INT64:
        return result
    operands = [*args, *kwargs.values()]
    if name not in _ARITHMETIC and name not in _CHOOSING:
        operands = operands[:1]
    elif name in ("where", "select"):
        operands = operands[1:]
    elif name in ("tensordot", "vecdot", "convolve", "correlate", "append"):
        operands = operands[:2]
    dtypes = {
        dtype for each in ([operands] if makes_arrays else operands) for dtype in _dtypes(each)
    }
    if not any(map(is_narrow, dtypes)):
        return result
    can_overflow = name in _ARITHMETIC or name in _ARITHMETIC_OF_ONE or name == "where"
    return (wrapped if can_overflow else marked)(result, np.result_type(*dtypes))
