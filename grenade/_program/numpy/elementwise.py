"""Functions of each element: NumPy's and SciPy's ufuncs, `where`, `clip` and `astype`."""

import math
from typing import Any

import numpy as np

from grenade._base.types import BOOL, FLOAT64, INT64
from grenade._program.numpy.arguments import (
    as_array,
    as_dtype,
    as_flag,
    as_floats,
    as_int,
    as_operand,
    listed,
    on_complex,
    operation,
    requested_dtype,
)
from grenade._program.numpy.gathering import passing
from grenade._program.numpy.narrow import nominal_dtype, wrapped
from grenade._program.numpy.steps import any_padded, in_step, keep_batch_first
from grenade._program.operators import OPERATIONS
from grenade._program.primitives import elementwise as primitive
from grenade._program.primitives.activations import activate
from grenade._program.primitives.derivatives import (
    BITWISE,
    DERIVATIVES,
    LOGIC,
    ONLY_IN_DERIVATIVES,
    TESTS,
)
from grenade._program.primitives.elementwise import Operand, cast, common_dtype
from grenade._program.primitives.padding import is_real, padded_alike
from grenade._program.primitives.sources import known_value
from grenade._program.primitives.tables import CheckIndices
from grenade._program.provenance import exact
from grenade._program.trace import Array, current
from grenade._program.types import Padded

# From padding as small as a real step, these make nothing that is not finite.
_TAME = frozenset(
    {"negative", "add", "subtract", "multiply", "square", "absolute", "maximum", "minimum"}
    | {"sin", "cos", "tanh", "expit", "erf", "arctan", "logaddexp", "where"}
    | {"erfc", "ndtr", "i0e", "i1e", "j0", "j1"}
    | {"sign", "floor", "ceil", "trunc", "rint"}
)
_ON_BOOLEANS = {
    **dict.fromkeys(["add", "maximum"], "logical_or"),
    **dict.fromkeys(["multiply", "minimum"], "logical_and"),
}
_ROUNDINGS = "floor", "ceil", "trunc", "rint"


def _is_ramp(arrays: list[Array], operands: list[Operand]) -> bool:
    """Whether they are floats and a zero: an activation, with `Relu`'s layouts and fusions."""
    has_zero = any(isinstance(x, int | float) and x == 0 for x in operands)
    return has_zero and len(arrays) == 1 and arrays[0].dtype == current().dtype


def _mixes_integers_and_floats(operands: list[Operand]) -> bool:
    has_integers = any(isinstance(x, Array) and x.dtype == INT64 for x in operands)
    return has_integers and common_dtype(*operands).kind == "f"


def computed(function: str, *given: Any) -> Array:
    operands = [*map(as_operand, given)]
    if function in TESTS and _mixes_integers_and_floats(operands):
        operands = [cast(x, FLOAT64) for x in operands]  # as NumPy compares them
    arrays = [x for x in operands if isinstance(x, Array)]
    is_padded = any(any_padded(x.type.all_axes) for x in arrays)
    if is_padded:
        alike = iter(padded_alike(*in_step(arrays)))
        operands = [next(alike) if isinstance(x, Array) else x for x in operands]
    if function == "where":
        y = primitive.where(*operands)
    elif function == "maximum" and _is_ramp(arrays, operands):
        y = activate(arrays[0], "ramp")
    else:
        y = primitive.elementwise(function, *operands)
    if not is_padded:
        return y
    for x in arrays:
        keep_batch_first(x, "broadcasting", unless=x.ndim == len(y.type.all_axes))
    is_finite = y.dtype.kind != "f" or _keeps_padding_finite(function, operands)
    return y if is_finite else with_zero_padding(y)


def with_zero_padding(y: Array) -> Array:
    for position, axis in enumerate(y.type.all_axes):
        if isinstance(axis, Padded):
            y = primitive.where(is_real(y, position), y, 0)
    return y


def _keeps_padding_finite(function: str, operands: list[Operand]) -> bool:
    values = [known_value(x) if isinstance(x, Array) else x for x in operands]
    if not all(value is None or np.isfinite(value).all() for value in values):
        return False
    if function == "where":  # which can pick for padding what no real step sees
        pairs = zip(values[1:], operands[1:], strict=True)
        return all(v is not None or any_padded(as_array(x).type.all_axes) for v, x in pairs)
    last = values[-1] if isinstance(values[-1], int | float) else math.nan
    if function == "divide":
        return abs(last) > 1e-6
    return last in (1, 2, 3) if function == "power" else function in _TAME


def _whole_exponent(exponent: Array) -> Array:
    """NumPy refuses to raise an integer to a negative one."""
    if exponent.dtype == BOOL:
        return exponent
    if (known := known_value(exponent)) is None:
        return passing(exponent, CheckIndices(2**63 - 1, "exponents"))
    if (least := np.min(known, initial=0)) < 0:
        raise ValueError(
            f"an integer cannot be raised to the negative power {least}; use floats, as in"
            f" k ** {float(least)}"
        )
    return exponent


def _ufunc(name: str, function: str) -> None:
    def unary(x: Any, /) -> Array:
        x = as_array(x)
        if x.dtype == BOOL and function == "negative":
            raise TypeError("booleans have no negative; use ~x, or x.astype(float)")
        if function == "signbit":
            x = as_floats(x)
        is_whole = x.dtype.kind != "f" and function in _ROUNDINGS[:3]
        return x if is_whole or (x.dtype, function) == (BOOL, "absolute") else computed(function, x)

    def binary(x1: Any, x2: Any, /) -> Array:
        a, b = as_operand(x1), as_operand(x2)
        if function == "power" and common_dtype(a, b) == INT64:
            b = _whole_exponent(as_array(b))
        if common_dtype(a, b) != BOOL:
            return computed(function, a, b)
        if function == "subtract":
            raise TypeError("booleans cannot be subtracted; use a ^ b, or a.astype(float) - b")
        return computed(_ON_BOOLEANS.get(function, function), a, b)

    is_unary = getattr(getattr(np, function, None), "nin", 1) == 1
    operation(name)(unary if is_unary else binary)


for _name in sorted({*DERIVATIVES, *TESTS, *LOGIC} - ONLY_IN_DERIVATIVES):
    _ufunc(_name, _name)
_ufunc("fix", "trunc")


def _bits(*given: Any) -> list[Operand]:
    operands = [*map(as_operand, given)]
    if common_dtype(*operands).kind == "f":
        raise TypeError(
            "& | ^ ~ << and >> take booleans and integers only; put brackets around comparisons, as"
            " in (x > 0) & (x < 1), and write a power as x ** 2"
        )
    return operands


def _bitwise(name: str) -> None:
    def binary(x1: Any, x2: Any, /) -> Array:
        are_booleans = common_dtype(*(operands := _bits(x1, x2))) == BOOL
        return computed(name.replace("bitwise", "logical") if are_booleans else name, *operands)

    operation(name)(binary)


for _name in sorted(BITWISE):
    _bitwise(_name)


@operation("invert")
def _invert(x: Any, /) -> Array:
    (x,) = _bits(x)
    return computed("logical_not", x) if common_dtype(x) == BOOL else computed("subtract", -1, x)


@operation("where")
def where(condition: Any, x: Any = None, y: Any = None, /) -> Array:
    if x is None or y is None:
        raise TypeError(
            "np.where(condition) gives as many places as the values decide, which cannot be"
            " traced; use np.where(condition, a, b)"
        )
    return computed("where", condition, x, y)


@operation("select")
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Array:
    y = as_array(default)
    for condition, choice in zip(listed(condlist)[::-1], listed(choicelist)[::-1], strict=True):
        y = where(condition, choice, y)
    return y


def _may_be_nan(x: Array) -> bool:
    known = known_value(x)
    return x.dtype.kind == "f" and (known is None or bool(np.isnan(known).any()))


@operation("clip")
def clip(
    a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None
) -> Array:
    x, low, high = as_array(a), min if a_min is None else a_min, max if a_max is None else a_max
    for bound, is_beyond in (low, "less"), (high, "greater"):
        if bound is None:
            continue
        is_replaced = computed(is_beyond, x, bound)
        if _may_be_nan(limit := as_array(bound)):
            is_replaced = is_replaced | computed("isnan", limit)
        x = where(is_replaced, bound, x)
    return x


@operation("astype")
def astype(x: Any, dtype: Any, *, copy: bool = True, device: Any = None) -> Array:
    require_cpu(device)
    x, held_as = as_array(x), as_dtype(dtype := requested_dtype(dtype))
    return wrapped(cast(exact(x) if held_as == INT64 else x, held_as), dtype)


def require_cpu(device: Any) -> None:
    if not (device is None or (isinstance(device, str) and device == "cpu")):
        raise ValueError(f'the only device is "cpu", not {device!r:.80}')


def _nearest_multiple(x: Array, unit: int) -> Array:
    """Rounds integers to an even unit. A half goes to the even multiple."""
    if unit >= 2**63:
        return x * 0
    count, rest = x // unit, x % unit
    return (count + (rest + count % 2 > unit // 2)) * unit


@operation("round", "around")
def _round(a: Any, decimals: Any = 0) -> Any:
    x, places = as_array(a), as_int(decimals, "decimals", -30, 30)
    if x.dtype.kind != "f":
        return x if places >= 0 else _nearest_multiple(cast(x, INT64), 10**-places)
    if places < 0:
        return computed("rint", x / 10.0**-places) * 10.0**-places
    return computed("rint", x * 10.0**places) / 10.0**places if places else computed("rint", x)


@operation("nan_to_num")
def _nan_to_num(x: Any, *, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    if (x := as_array(x)).dtype.kind != "f":
        return x
    most = float(np.finfo(x.dtype).max)
    y = where(x == math.inf, most if posinf is None else posinf, x)
    y = where(x == -math.inf, -most if neginf is None else neginf, y)
    return where(computed("isnan", x), nan, y)


@operation("isclose")
def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: Any = False) -> Any:
    a, b = as_array(a), as_array(b)
    dtype = FLOAT64 if INT64 in (a.dtype, b.dtype) else current().dtype
    a, b = cast(a, dtype), cast(b, dtype)
    rtol, atol = as_operand(rtol), as_operand(atol)
    is_close = ((abs(a - b) <= abs(b) * rtol + atol) & computed("isfinite", b)) | (a == b)
    return is_close | ((a != a) & (b != b)) if as_flag(equal_nan, "equal_nan") else is_close


@operation("isposinf")
def _isposinf(x: Any) -> Array:
    return computed("equal", x, math.inf)


@operation("isneginf")
def _isneginf(x: Any) -> Array:
    return computed("equal", x, -math.inf)


@operation("fmod")
def _fmod(x1: Any, x2: Any, /) -> Any:
    """The remainder that has the sign of the dividend."""
    a, b = as_array(x1), as_array(x2)
    if common_dtype(a, b).kind == "f":
        sign = where(computed("signbit", as_floats(a)), -1.0, 1.0)
        return computed("remainder", a * sign, abs(as_floats(b))) * sign
    rest = computed("remainder", a, b)
    return where((rest != 0) & ((a < 0) != (b < 0)), rest - b, rest)


@operation("modf")
def _modf(x: Any, /) -> tuple[Array, Array]:
    x = as_floats(x)
    return where(computed("isinf", x), 0 / x, _fmod(x, 1)), computed("trunc", x)


@operation("reciprocal")
def _reciprocal(x: Any, /) -> Array:
    x = as_array(x)
    return 1 / x if x.dtype.kind == "f" else where(abs(x) == 1, cast(x, INT64), 0)


def _ignoring_nan(name: str, extreme: str) -> None:
    def binary(x1: Any, x2: Any, /) -> Any:
        a, b = as_array(x1), as_array(x2)
        if common_dtype(a, b).kind == "f":
            a, b = where(a != a, b, a), where(b != b, a, b)
        return OPERATIONS[extreme](a, b)

    operation(name)(binary)


_ignoring_nan("fmax", "maximum")
_ignoring_nan("fmin", "minimum")


@operation("positive", "copy", "real", "conjugate", "constant")
def _same(a: Any, /) -> Array:
    return as_array(a)


@operation("divmod")
def _divmod(x1: Any, x2: Any, /) -> tuple[Array, Array]:
    return computed("floor_divide", x1, x2), computed("remainder", x1, x2)


@on_complex("result_type")
@operation("result_type")
def _result_type(*given: Any) -> np.dtype[Any]:
    return np.result_type(*(x.dtype if isinstance(x, Array) else x for x in given))


@operation("can_cast")
def _can_cast(from_: Any, to: Any, casting: Any = "safe") -> bool:
    return np.can_cast(nominal_dtype(from_) if isinstance(from_, Array) else from_, to, casting)
