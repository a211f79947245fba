"""Complex arithmetic, functions of each element, and the reductions that are not linear.

A real operand has an imaginary part of +0, as in NumPy, since the sign of a zero says on which side
of a branch cut a result is.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from grenade._program import refusals
from grenade._program.numpy.arguments import (
    as_array,
    as_axes,
    as_axis,
    as_flag,
    as_operand,
    is_complex,
    listed,
    on_complex,
    operation,
)
from grenade._program.numpy.building import full_like
from grenade._program.numpy.complex_numbers.parts import dtype_of_parts, joined, parts, require_real
from grenade._program.numpy.steps import fixed_size
from grenade._program.operators import OPERATIONS
from grenade._program.primitives.elementwise import stop_gradient
from grenade._program.primitives.sources import literal_value

_MOST_MULTIPLIED = 99  # NumPy too takes whole powers up to this by multiplying


@on_complex("real")
def _real(val: Any) -> Any:
    return parts(val)[0]


@on_complex("imag")
@operation("imag")
def _imag(val: Any) -> Any:
    return parts(val)[1] if is_complex(val) else full_like(val, 0)


@on_complex("with_part")
@operation("with_part")
def _with_part(z: Any, name: Any, new: Any) -> Any:
    """What a write to z.real or z.imag leaves."""
    require_real("real", new)
    return joined(new, parts(z)[1]) if name == "real" else joined(parts(z)[0], new)


@on_complex("angle")
@operation("angle")
def _angle(z: Any, deg: Any = False) -> Any:
    a, b = parts(z)
    angle = np.arctan2(b, a)
    angle = np.where((a == 0) & (b == 0), stop_gradient(angle), angle)  # flat at 0, as abs is
    return np.rad2deg(angle) if as_flag(deg, "deg") else angle


@on_complex("iscomplexobj")
@operation("iscomplexobj")
def _iscomplexobj(x: Any) -> bool:
    return is_complex(x)


@on_complex("isrealobj")
@operation("isrealobj")
def _isrealobj(x: Any) -> bool:
    return not is_complex(x)


def _absolute(a: Any, b: Any) -> Any:
    return np.where((a == 0) & (b == 0), 0, np.hypot(a, b))


def _scaled(factor: Any, x: Any) -> Any:
    """A zero stays one where the factor has overflowed."""
    return np.where((x == 0) & np.isinf(factor), 1, factor) * x


def _multiply(a: Any, b: Any, c: Any, d: Any) -> Any:
    def times(x: Any, y: Any) -> Any:
        return stop_gradient(x * y) if 0 in (literal_value(x), literal_value(y)) else x * y

    return joined(times(a, c) - times(b, d), times(a, d) + times(b, c))


def _divide(a: Any, b: Any, c: Any, d: Any) -> Any:
    """Smith's method, which squares nothing."""
    is_wide = abs(c) >= abs(d)
    large, small = np.where(is_wide, c, d), np.where(is_wide, d, c)
    is_zero = large == 0
    ratio = np.where(is_zero, 0, small / large)
    divisor = np.where(is_zero, 0, large + small * ratio)
    along, across = np.where(is_wide, 1, ratio), np.where(is_wide, ratio, 1)
    return joined((a * along + b * across) / divisor, (b * along - a * across) / divisor)


def _sign(a: Any, b: Any) -> Any:
    size = _absolute(a, b)
    return joined(*(np.where(size == 0, 0, x / size) for x in (a, b)))


def _sqrt(a: Any, b: Any) -> Any:
    """The larger part comes first, as nothing cancels in it."""
    is_right, side = a >= 0, stop_gradient(np.copysign(1.0, b))
    large = np.sqrt(0.5 * np.where(is_right, a, -a) + 0.5 * np.hypot(a, b))
    small = 0.5 * b / np.where(large == 0, 1, large)
    return joined(np.where(is_right, large, side * small), np.where(is_right, small, side * large))


def _exp(a: Any, b: Any) -> Any:
    size = np.exp(a)
    return joined(size * np.cos(b), _scaled(size, np.sin(b)))


def _expm1(a: Any, b: Any) -> Any:
    return joined(np.expm1(a) * np.cos(b) - 2 * np.sin(b / 2) ** 2, _scaled(np.exp(a), np.sin(b)))


def _log(a: Any, b: Any, unit: float = 1.0) -> Any:
    """Near 1, the absolute value would round away the digits of its logarithm."""
    excess = (a - 1) * (a + 1) + b * b
    size = np.where(abs(excess) < 0.5, 0.5 * np.log1p(excess), np.log(np.hypot(a, b)))
    return joined(size / unit, np.arctan2(b, a) / unit)


def _sinh(a: Any, b: Any) -> Any:
    return joined(np.sinh(a) * np.cos(b), _scaled(np.cosh(a), np.sin(b)))


def _cosh(a: Any, b: Any) -> Any:
    return joined(np.cosh(a) * np.cos(b), _scaled(np.sinh(a), np.sin(b)))


def _tanh(a: Any, b: Any) -> Any:
    """sinh z / cosh z with both over cosh² a, so that nothing overflows or cancels."""
    tanh, sech = np.tanh(a), 1 / np.cosh(a)
    cosine, sine = np.cos(b) * sech, np.sin(b) * sech
    divisor = tanh * tanh + cosine * cosine
    return joined(tanh / divisor, sine * cosine / divisor)


def _circular(hyperbolic: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """-i f(iz), for an odd f."""

    def function(a: Any, b: Any) -> Any:
        real, imag = parts(hyperbolic(-b, a))
        return joined(imag, -real)

    return function


# Of the real and imaginary parts of each operand.
_FORMULAS: dict[str, Callable[..., Any]] = {
    "conjugate": lambda a, b: joined(a, -b),
    "add": lambda a, b, c, d: joined(a + c, b + d),
    "subtract": lambda a, b, c, d: joined(a - c, b - d),
    "multiply": _multiply,
    "divide": _divide,
    "reciprocal": lambda a, b: _divide(1.0, -0.0, a, b),
    "square": lambda a, b: joined(a * a - b * b, 2 * a * b),
    "absolute": _absolute,
    "sign": _sign,
    "sqrt": _sqrt,
    "exp": _exp,
    "exp2": lambda a, b: _exp(a * math.log(2), b * math.log(2)),
    "expm1": _expm1,
    "log": _log,
    "log2": lambda a, b: _log(a, b, math.log(2)),
    "log10": lambda a, b: _log(a, b, math.log(10)),
    "log1p": lambda a, b: _log(1 + a, b),
    "sinh": _sinh,
    "cosh": _cosh,
    "tanh": _tanh,
    "sin": _circular(_sinh),
    "cos": lambda a, b: _cosh(-b, a),
    "tan": _circular(_tanh),
    "isfinite": lambda a, b: np.isfinite(a) & np.isfinite(b),
    "isinf": lambda a, b: np.isinf(a) | np.isinf(b),
    "isnan": lambda a, b: np.isnan(a) | np.isnan(b),
    "equal": lambda a, b, c, d: (a == c) & (b == d),
    "not_equal": lambda a, b, c, d: (a != c) | (b != d),
}


def _formula(name: str, formula: Callable[..., Any]) -> None:
    def unary(x: Any, /) -> Any:
        return formula(*parts(x))

    def binary(x1: Any, x2: Any, /) -> Any:
        return formula(*parts(x1), *parts(x2))

    on_complex(name)(unary if getattr(np, name).nin == 1 else binary)


for _name, _function in _FORMULAS.items():
    _formula(_name, _function)


def _whole_power(z: Any, count: int) -> Any:
    if count < 0:
        return 1 / _whole_power(z, -count)
    if count < 2:
        return z if count else np.ones_like(z)
    square = np.square(_whole_power(z, count // 2))
    return square * z if count % 2 else square


@on_complex("power")
def _power(x1: Any, x2: Any, /) -> Any:
    z, (c, d) = joined(*parts(x1)), parts(x2)
    if isinstance(known := literal_value(c), float) and literal_value(d) == 0:
        if known == 0.5:
            return np.sqrt(z)
        if known.is_integer() and abs(known) <= _MOST_MULTIPLIED:
            return _whole_power(z, int(known))
    w, is_zero = joined(c, d), z == 0
    at_zero = np.where(w == 1, z, np.where(c > 0, 0, np.where(w == 0, 1, math.nan * (1 + 1j))))
    return np.where(is_zero, at_zero, np.exp(w * np.log(np.where(is_zero, 1, z))))


@on_complex("isclose")
def _isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8) -> Any:
    z, w = joined(*parts(a)), joined(*parts(b))
    return ((abs(z - w) <= abs(w) * as_array(rtol) + as_array(atol)) & np.isfinite(w)) | (z == w)


@on_complex("cumprod")
def _cumprod(a: Any, axis: Any = None, dtype: Any = None) -> Any:
    """Each round doubles the number of factors that every place has."""
    dtype_of_parts(complex if dtype is None else dtype, "cumprod")
    z = joined(*parts(a))
    z, axis = (z.ravel(), 0) if axis is None else (z, as_axis(axis, z))
    before = (slice(None),) * axis
    for bit in range(max(fixed_size(z, axis, "np.cumprod") - 1, 0).bit_length()):
        later = z[*before, 2**bit :] * z[*before, : -(2**bit)]
        z = np.concatenate([z[*before, : 2**bit], later], axis)
    return z


@on_complex("prod")
def _prod(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = False) -> Any:
    """Each round multiplies one half by the other."""
    dtype_of_parts(complex if dtype is None else dtype, "prod")
    z = joined(*parts(a))
    for each in (axes := as_axes(axis, z)):
        if fixed_size(z, each, "np.prod of complex numbers") == 0:
            z = z.sum(each, keepdims=True) + 1
        while half := z.shape[each] // 2:
            first, second, odd = np.split(z, [half, 2 * half], each)
            z = np.concatenate([first * second, odd], each)
    return z if as_flag(keepdims, "keepdims") else z.squeeze(tuple(axes))


def _root(x: Any) -> Any:
    """With a slope of zero at zero."""
    return np.where(x == 0, 0, np.sqrt(x))


@on_complex("var")
def _var(a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: Any = False) -> Any:
    require_real("var", axis, ddof, keepdims)
    real, imag = (x.var(axis, ddof=ddof, keepdims=keepdims) for x in parts(a))
    return real + imag


@on_complex("std")
def _std(a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: Any = False) -> Any:
    return _root(_var(a, axis, ddof=ddof, keepdims=keepdims))


def _length(z: Any, axis: Any, keepdims: Any) -> Any:
    """Not by way of `abs`, which has no second derivative at an element that is zero."""
    a, b = parts(z)
    return _root((a * a + b * b).sum(axis, keepdims=keepdims))


@on_complex("linalg.norm")
def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Any:
    require_real("linalg.norm", ord, axis, keepdims)
    ord = ord if isinstance(ord, str | None) else as_operand(ord)
    a, b = parts(x)
    count = a.ndim if axis is None else len(listed(axis))
    if ord is None or (ord, count) in ((2, 1), ("fro", 2)):
        return _length(x, axis, keepdims)
    if count == 2 and ord in (2, -2, "nuc"):  # which the absolute values do not decide
        raise refusals.on_complex("linalg.norm", f"in a matrix with ord={ord!r}")
    return OPERATIONS["linalg.norm"](_absolute(a, b), ord, axis, keepdims)


@on_complex("linalg.vector_norm")
def _vector_norm(x: Any, /, *, axis: Any = None, keepdims: Any = False, ord: Any = 2) -> Any:
    require_real("linalg.vector_norm", ord, axis, keepdims)
    if isinstance(ord, int | float) and ord == 2:
        return _length(x, axis, keepdims)
    return OPERATIONS["linalg.vector_norm"](
        _absolute(*parts(x)), axis=axis, keepdims=keepdims, ord=ord
    )
