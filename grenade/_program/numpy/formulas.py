"""NumPy's and SciPy's ufuncs of floats that are written in the others."""

import math
from collections.abc import Callable
from typing import Any

from grenade._base.types import FLOAT64
from grenade._program.numpy.arguments import as_floats, operation
from grenade._program.numpy.elementwise import computed, where, with_zero_padding
from grenade._program.primitives.elementwise import cast, polygamma, stop_gradient
from grenade._program.trace import Array

_LN2 = math.log(2)

# The coefficients of 1/x, 1/x³, ... in Stirling's series, and where they give a float64's digits.
_STIRLING = 1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188
_STIRLING_FROM = 20


def _hypot(a: Array, b: Array) -> Array:
    """Scaled, so that the squares do not overflow. The result does not depend on the scale."""
    largest = stop_gradient(computed("maximum", abs(a), abs(b)))
    # Two sizes of scale are enough, and powers of two change no digit.
    extreme = 2.0**600 if largest.dtype == FLOAT64 else 2.0**80
    is_huge, is_tiny = largest > math.sqrt(extreme), largest < 1 / math.sqrt(extreme)
    scale = where(is_huge, 1 / extreme, where(is_tiny, extreme, 1.0))
    y = computed("sqrt", computed("square", a * scale) + computed("square", b * scale)) / scale
    return where(computed("isinf", a) | computed("isinf", b), math.inf, y)


def _logaddexp2(a: Array, b: Array) -> Array:
    """The larger is taken off first, so that its digits need not pass through another base."""
    larger = stop_gradient(computed("maximum", a, b))
    shift = where(computed("isfinite", larger), larger, 0)
    powers = 2.0 ** (a - shift), 2.0 ** (b - shift)
    # The larger is 1, which is taken off before the smaller can be lost in it.
    rest = where(a > b, (powers[0] - 1) + powers[1], (powers[1] - 1) + powers[0])
    return shift + where(rest > 0.5, computed("log2", 1 + rest), computed("log1p", rest) / _LN2)


def _sinc(x: Array) -> Array:
    """Near zero it is Taylor's series, as the quotient's derivative would lose its digits."""
    angle = math.pi * x
    square, series = angle * angle, as_floats(1)
    for order in range(15, 1, -2):
        series = 1 - series * square / (order * (order - 1))
    return where(abs(angle) < 0.5, series, computed("sin", angle) / angle)


def _logit(x: Array) -> Array:
    """Near a half the odds round to 1, so what they lose is put back. That has no slope."""
    odds = x / (1 - x)
    lost = ((2 * x - 1) / (1 - x) - (odds - 1)) / odds
    return computed("log", odds) + stop_gradient(where(abs(x - 0.5) < 0.25, lost, 0))


def _xlogy(a: Array, b: Array) -> Array:
    return where((a == 0) & ((b <= 0) | (b == math.inf)), 0, a * computed("log", b))


def _stirling_rest(x: Array) -> Array:
    """gammaln(x) - ((x - ½) ln x - x + ½ ln 2π)"""
    inverse: Array = 1 / x
    total: Any = _STIRLING[-1]
    for coefficient in reversed(_STIRLING[:-1]):
        total = total * inverse * inverse + coefficient
    return inverse * as_floats(total)


def _is_pole(x: Array) -> Array:
    return (x <= 0) & computed("equal", computed("floor", x), x)


def _betaln(first: Array, second: Array) -> Array:
    """The three terms nearly cancel, so they are worked in float64."""
    a, b = cast(first, FLOAT64), cast(second, FLOAT64)
    small, large = where(a < b, a, b), where(a < b, b, a)
    # Where the poles of two terms cancel, B(small, large) = ±B(1 - small - large, large).
    are_whole = (computed("floor", small) == small) & (computed("floor", large) == large)
    small = where(are_whole & (large > 0) & (small + large <= 0), 1 - small - large, small)
    small, large = where(small < large, small, large), where(small < large, large, small)
    total = small + large
    # gammaln(large) - gammaln(total), in which Stirling's series lets the large terms cancel first.
    near = computed("gammaln", large) - computed("gammaln", total)
    ratio = small / large
    growth = where(abs(ratio) < 1e-100, small, large * computed("log1p", ratio))  # or it underflows
    far = (small - growth) + 0.5 * computed("log1p", ratio) - small * computed("log", total)
    far = far + (_stirling_rest(large) - _stirling_rest(total))
    is_far = (large > _STIRLING_FROM) & (total > _STIRLING_FROM)
    y = computed("gammaln", small) + where(is_far, far, near)
    is_pole = _is_pole(small) | _is_pole(large)
    y = where((large == math.inf) & (abs(small) < math.inf), -small * math.inf, y)
    return cast(where(is_pole, math.inf, y), first.dtype)


_FORMULAS: dict[str, Callable[..., Any]] = {
    "fabs": lambda x: abs(x),
    "float_power": lambda a, b: a**b,
    "exp2": lambda x: 2.0**x,
    "logaddexp2": _logaddexp2,
    "hypot": _hypot,
    "sinc": _sinc,
    "heaviside": lambda x, at_zero: where(x == 0, at_zero, 0.5 + 0.5 * computed("sign", x)),
    "copysign": lambda a, b: where((b < 0) | (1 / b < 0), -abs(a), abs(a)),
    **dict.fromkeys(["deg2rad", "radians"], lambda x: x * (math.pi / 180)),
    **dict.fromkeys(["rad2deg", "degrees"], lambda x: x * (180 / math.pi)),
    # SciPy's
    "logit": _logit,
    "log_expit": lambda x: -computed("logaddexp", -x, 0),
    "xlogy": _xlogy,
    "betaln": _betaln,
    "psi": lambda x: with_zero_padding(polygamma(0, x)),
}


def _formula(name: str, formula: Callable[..., Any]) -> None:
    def unary(x: Any, /) -> Any:
        return formula(as_floats(x))

    def binary(x1: Any, x2: Any, /) -> Any:
        return formula(as_floats(x1), as_floats(x2))

    operation(name)(unary if formula.__code__.co_argcount == 1 else binary)


for _name, _function in _FORMULAS.items():
    _formula(_name, _function)
