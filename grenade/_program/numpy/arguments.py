"""Checks what an operation is given, which may have come from a file, and what it gives."""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from grenade._base.errors import ShapeError
from grenade._base.sizes import Clamped, Extent, Size, factored
from grenade._base.types import BOOL, INT64
from grenade._program import refusals
from grenade._program.numpy.narrow import as_promoted
from grenade._program.numpy.steps import size_as_number
from grenade._program.operators import OPERATIONS
from grenade._program.primitives.elementwise import Operand, cast, common_dtype
from grenade._program.primitives.sources import Narrow, constant
from grenade._program.trace import Array, current, present
from grenade._program.trees import is_array_of_traced

EXACT_IN_FLOATS = 2**24
"""Even float32 holds every whole number up to this."""
MOST_AXES = 12
MOST_ELEMENTS = 2**40
MOST_PIECES = 2**16
"""The most pieces of one array, where each is an operation of its own."""

ON_COMPLEX: dict[str, Callable[..., Any]] = {}
"""What operations mean where an argument is complex. Any other refuses one."""

_Meaning = TypeVar("_Meaning", bound=Callable[..., Any])


def operation(*names: str) -> Callable[[_Meaning], _Meaning]:
    """Enters a meaning under its names in NumPy."""

    def enter(meaning: _Meaning) -> _Meaning:
        def checked(name: str, /, *args: Any, **kwargs: Any) -> Any:
            if is_complex([args, *kwargs.values()]):
                if name not in ON_COMPLEX:
                    raise refusals.on_complex(name)
                return ON_COMPLEX[name](*args, **kwargs)
            if isinstance(result := meaning(*args, **kwargs), Array):
                check_size(result.shape)
            return as_promoted(result, names[0], args, kwargs)

        for name in names:
            OPERATIONS[name] = functools.wraps(meaning)(functools.partial(checked, name))
        return meaning

    return enter


def on_complex(*names: str) -> Callable[[_Meaning], _Meaning]:
    """Enters what some operations mean where an argument is complex."""

    def enter(meaning: _Meaning) -> _Meaning:
        ON_COMPLEX.update(dict.fromkeys(names, meaning))
        return meaning

    return enter


def check_size(shape: Sequence[Extent]) -> None:
    if len(shape) > MOST_AXES:
        raise ShapeError(f"a traced array has at most {MOST_AXES} axes, not {len(shape)}")
    known = (
        size for size in shape if type(size) in (int, Size, Clamped)
    )  # not the checker's guesses
    if math.prod([factored(size)[0] or 1 for size in known]) > MOST_ELEMENTS:
        raise ShapeError(
            f"the shape {tuple(shape)} has more elements than any memory holds: a traced array has"
            " at most 2**40"
        )


def holds_traced(x: object) -> bool:
    if isinstance(x, list | tuple):
        return any(map(holds_traced, x))
    return isinstance(x, Array | Size) or is_array_of_traced(x)


def is_complex(x: object) -> bool:
    """Whether it is a complex array, number or dtype, or a list with one."""
    if isinstance(x, Array | np.ndarray | np.generic):
        return x.dtype.kind == "c"
    if isinstance(x, list | tuple):
        return any(map(is_complex, x))
    if isinstance(x, type):
        return issubclass(x, complex | np.complexfloating)
    if isinstance(x, str):
        return x in ("complex64", "complex128")
    return x.kind == "c" if isinstance(x, np.dtype) else isinstance(x, complex)


def real_array(x: Any) -> NDArray[Any]:
    """A constant in one of the trace's three dtypes."""
    array = np.asarray(x)
    if array.dtype.kind == "c":
        raise refusals.not_real()
    if array.dtype.kind not in "biuf" or isinstance(x, np.ma.MaskedArray):
        called = "; call it on an array first" if callable(x) else ""
        raise TypeError(f"expected an array or a number, not {x!r:.80}{called}")
    check_size(array.shape)
    if array.dtype == np.uint64 and array.max(initial=0) >= 2**63:
        raise ValueError("a traced integer must be less than 2**63")
    with np.errstate(over="ignore"):
        return array.astype(as_dtype(array.dtype), order="C", copy=False)


def as_operand(x: Any) -> Operand:
    """An array, or else a Python number."""
    if isinstance(x, Array):
        current().require_real(x)
        primitive, inputs, *_ = current().producer(x)  # which fails if it escaped another trace
        return present(inputs)[0] if isinstance(primitive, Narrow) else x
    if isinstance(x, Size):
        return size_as_number(x)
    if isinstance(x, np.generic | np.ndarray) and x.ndim == 0 and x.dtype.kind in "biuf":
        x = x.item()
    if isinstance(x, int | float):
        return x if isinstance(x, float) or -(2**63) <= x < 2**63 else _as_float(x)
    if holds_traced(x):
        return OPERATIONS["stack"](x)  # type: ignore[no-any-return]
    return constant(real_array(x))


def _as_float(number: int) -> float:
    if abs(number) > 2**1023:
        raise ValueError("an integer is too large for a float")
    return float(number)


def as_array(x: Any) -> Array:
    x = as_operand(x)
    return x if isinstance(x, Array) else cast(x, common_dtype(x))


def as_arrays(given: Any) -> list[Array]:
    """In one dtype."""
    if isinstance(given, Array):
        given = OPERATIONS["unstack"](given)
    if not isinstance(given, list | tuple) or not given:
        raise ValueError(f"expected a list of one or more arrays, not {given!r:.80}")
    arrays = [*map(as_array, given)]
    dtype = common_dtype(*arrays)
    return [cast(x, dtype) for x in arrays]


def as_floats(x: Any) -> Array:
    array = as_array(x)
    return array if array.dtype.kind == "f" else cast(array, current().dtype)


def as_dtype(given: Any) -> np.dtype[Any]:
    """Every float is the trace's, and every integer has 64 bits."""
    kind = np.dtype(given).kind
    if kind == "c":
        raise TypeError("a traced array cannot be made complex here; use x.astype(complex)")
    if kind not in "biuf":
        raise TypeError(f"a traced array holds floats, integers or booleans, not {np.dtype(given)}")
    return current().dtype if kind == "f" else BOOL if kind == "b" else INT64


def requested_dtype(given: Any) -> np.dtype[Any]:
    """A `dtype` argument, if traced arrays can do as that dtype does."""
    dtype: np.dtype[Any] = np.dtype(given)
    as_dtype(dtype)  # which refuses what is no real number
    if dtype == np.float16:
        raise TypeError("a traced array cannot round to float16; use float, which is the network's")
    if dtype == np.uint64:
        raise TypeError("a traced array cannot hold every uint64; use np.int64 or np.uint32")
    return dtype


def as_int(given: Any, name: str, least: int = -MOST_ELEMENTS, most: int = MOST_ELEMENTS) -> int:
    if not hasattr(type(given), "__index__"):
        raise TypeError(f"{name} must be an integer, not {given!r:.80}")
    number: int = given.__index__()
    if not least <= number <= most:
        largest = "2**40" if most == MOST_ELEMENTS else most
        bound = f"at least {least}" if number < least else f"at most {largest}"
        raise ValueError(f"{name} must be {bound}")
    return number


def as_flag(given: Any, name: str) -> bool:
    if not isinstance(given, int | np.bool_):
        raise TypeError(f"{name} must be True or False, not {given!r:.80}")
    return bool(given)


def listed(given: Any) -> list[Any]:
    """Several items, or one."""
    is_many = isinstance(given, list | tuple | range) or (
        isinstance(given, np.ndarray) and given.ndim
    )
    if is_many and len(given) > MOST_PIECES:
        raise ValueError(f"expected at most {MOST_PIECES} items, not {len(given)}")
    return list(given) if is_many else [given]


def as_axis(given: Any, x: Array, added: int = 0) -> int:
    """An axis of x, or of an array with `added` more."""
    if isinstance(given, Array):
        raise TypeError(
            "got an array where an axis goes; put arrays in one list, as in np.stack([a, b]), and"
            " use np.maximum(a, b) or np.minimum(a, b) to compare two"
        )
    axis, count = as_int(given, "an axis"), x.ndim + added
    if not -count <= axis < count:
        hint = ", which is one sample with no batch axis" if x.type.batch else ""
        raise ShapeError(f"axis {axis} is out of range for an array of shape {x.shape}{hint}")
    return axis % count


def as_axes(given: Any, x: Array, added: int = 0) -> list[int]:
    """None is all of them."""
    axes = [as_axis(each, x, added) for each in listed(range(x.ndim) if given is None else given)]
    if len(set(axes)) < len(axes):
        raise ValueError(f"an axis is repeated in {given!r:.80}")
    return axes


def as_size(given: Any, least: int = 0) -> Extent:
    if not isinstance(given, Size):
        return as_int(given, "a size", least)
    current().require_known(given)
    return given


def as_shape(given: Any, least: int = 0) -> tuple[Extent, ...]:
    check_size(shape := tuple(as_size(size, least) for size in listed(given)))
    return shape


def shapes_of(arrays: Iterable[Array]) -> str:
    return " and ".join(dict.fromkeys(str(x.shape) for x in arrays))
