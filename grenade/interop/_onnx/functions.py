"""Each elementwise function in ONNX's operators, with NumPy's meaning."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from grenade._base.types import BOOL, FLOAT32
from grenade.interop._onnx.writer import OnnxValue, Operand

_SAME = {
    **{"add": "Add", "subtract": "Sub", "multiply": "Mul", "divide": "Div", "power": "Pow"},
    **{"negative": "Neg", "absolute": "Abs", "maximum": "Max", "minimum": "Min", "rint": "Round"},
    **{"expit": "Sigmoid", "sine": "Sin", "gelu": "Gelu", "ramp": "Relu"},
    **{f"arc{name}": f"A{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{name: name.title() for name in ("sqrt", "exp", "log", "sin", "cos", "tan", "sinh", "cosh")},
    **{name: name.title() for name in ("tanh", "erf", "sign", "floor", "ceil", "relu", "sigmoid")},
    **{f"bitwise_{name}": f"Bitwise{name.title()}" for name in ("and", "or", "xor")},
    **{"less": "Less", "less_equal": "LessOrEqual", "equal": "Equal"},
    **{"greater": "Greater", "greater_equal": "GreaterOrEqual"},
}


def where(condition: OnnxValue, a: Operand, b: Operand) -> OnnxValue:
    """At least one of the two must be a value, whose dtype a number takes."""
    return condition.map("Where", a, b)


def convert(x: OnnxValue, dtype: np.dtype[Any]) -> OnnxValue:
    """Floats beyond the integers' range give its ends, and NaN gives 0. Cast leaves both open."""
    if x.dtype.kind != "f" or dtype.kind == "f":
        return x.cast(dtype)
    limits = np.iinfo(dtype)
    within = where(x.map("IsNaN"), 0, x.map("Max", limits.min)).cast(dtype)
    return where(x >= limits.max, limits.max, within)


def _log1p(x: OnnxValue) -> OnnxValue:
    """The quotient makes up for the rounding of 1 + x."""
    near = 1 + x
    return where(near.equals(1) | near.equals(math.inf), x, near.map("Log") * (x / (near - 1)))


def _expm1(x: OnnxValue) -> OnnxValue:
    half = (x * 0.5).map("Tanh")
    return where(abs(x) < 0.5, 2 * half / (1 - half), x.map("Exp") - 1)


def _logarithm(x: OnnxValue, base: int) -> OnnxValue:
    """Exact at the powers of the base."""
    y = x.map("Log") / math.log(base)
    whole = y.map("Round")
    return where(x.writer.map("Pow", base, whole).equals(x), whole, y)


def _cbrt(x: OnnxValue) -> OnnxValue:
    """A step of Newton's makes up for the rounding of a third. Whole roots are exact."""
    rough = x.map("Sign") * abs(x).map("Pow", 1 / 3)
    whole, refined = rough.map("Round"), rough - (rough - x / (rough * rough)) / 3
    return where((whole * whole * whole).equals(x), whole, refined)


def _may_trap(b: OnnxValue) -> bool:
    """Dividing integers by 0 stops a run, and dividing the least of them by -1 overflows."""
    return b.constant is None or bool(np.isin(b.constant, (0, -1)).any())


def _traps(b: OnnxValue) -> OnnxValue:
    return b.equals(0) | b.equals(-1)


def _rounds_down(rest: OnnxValue, b: OnnxValue) -> OnnxValue:
    """Whether a quotient that was rounded towards zero, and left this rest, is one too high."""
    return ~rest.equals(0) & ((rest < 0) ^ (b < 0))


def _remainder(a: OnnxValue, b: OnnxValue) -> OnnxValue:
    if a.dtype.kind != "f":
        return a.map("Mod", where(_traps(b), 1, b) if _may_trap(b) else b)
    rest = a.map("Mod", b, fmod=1)
    return where(_rounds_down(rest, b), rest + b, rest)


def _floor_divide(a: OnnxValue, b: OnnxValue) -> OnnxValue:
    if a.dtype.kind == "f":
        rest = a.map("Mod", b, fmod=1)
        y = ((a - rest) / b).map("Round") - _rounds_down(rest, b).cast(a.dtype)
        return where(b.equals(0), a / b, y) if _may_trap(b) else y
    divisor = where(_traps(b), 1, b) if _may_trap(b) else b
    truncated = a / divisor
    is_floor = (truncated * divisor + a.map("Mod", divisor)).equals(a)
    y = where(is_floor, truncated, truncated - 1)
    return where(_traps(b), a * b, y) if _may_trap(b) else y


def _is_negative(x: OnnxValue) -> OnnxValue:
    """True of -0 too."""
    return (x < 0) | (1 / x < 0)


def _arctan2(a: OnnxValue, b: OnnxValue) -> OnnxValue:
    is_diagonal = abs(a).equals(abs(b))  # where two infinities have no quotient
    slope = where(is_diagonal, a.map("Sign") * b.map("Sign"), a / b)
    half_turn = where(_is_negative(a), -math.pi, a.writer.constant(math.pi, a.dtype))
    angle = slope.map("Atan")
    return where(_is_negative(b), angle + half_turn, angle)


def _gammaln(x: OnnxValue) -> OnnxValue:
    """Stirling's series from eight further on, and Euler's reflection below zero."""
    z, logarithms = where(x < 0, 1 - x, x), x.writer.constant(0, x.dtype)
    for _ in range(8):
        z, logarithms = z + 1, z.map("Log") + logarithms
    series = (1 / 12 - (1 / 360 - (1 / 1260 - 1 / 1680 / (z * z)) / (z * z)) / (z * z)) / z
    y = (z - 0.5) * z.map("Log") - z + math.log(math.tau) / 2 + series - logarithms
    fraction = x - x.map("Round")
    y = where(x < 0, (math.pi / abs((fraction * math.pi).map("Sin"))).map("Log") - y, y)
    return where((fraction.equals(0) & (x < 0)) | abs(x).equals(math.inf), math.inf, y)


def _logaddexp(a: OnnxValue, b: OnnxValue) -> OnnxValue:
    gap = where(a.equals(b), 0, 0 - abs(a - b))
    return a.map("Max", b) + _log1p(gap.map("Exp"))


def _softplus(x: OnnxValue, beta: float, threshold: float) -> OnnxValue:
    """ONNX's has no threshold, but beyond a high one ln(1 + e^x) rounds to x."""
    if beta == 1 and threshold >= (20 if x.dtype == FLOAT32 else 40):
        return x.map("Softplus")
    return where(x * beta > threshold, x, (x * beta).map("Softplus") / beta)


def _shifted(a: OnnxValue, count: OnnxValue, direction: str) -> OnnxValue:
    """ONNX shifts only without a sign, and leaves open what a count past 63 gives."""
    within = count.map("BitwiseAnd", 63)
    y = a.cast(np.uint64).map("BitShift", within.cast(np.uint64), direction=direction)
    return where(within.equals(count), y.cast(a.dtype), 0)


def _right_shift(a: OnnxValue, count: OnnxValue) -> OnnxValue:
    sign = 0 - (a < 0).cast(a.dtype)
    return _shifted(a.map("BitwiseXor", sign), count, "RIGHT").map("BitwiseXor", sign)


_FORMULAS: dict[str, Callable[..., OnnxValue]] = {
    "square": lambda x: x * x,
    "trunc": lambda x: where(x < 0, x.map("Ceil"), x.map("Floor")),
    "cbrt": _cbrt,
    "log2": lambda x: _logarithm(x, 2),
    "log10": lambda x: _logarithm(x, 10),
    "log1p": _log1p,
    "expm1": _expm1,
    "remainder": _remainder,
    "floor_divide": _floor_divide,
    "arctan2": _arctan2,
    "gammaln": _gammaln,
    "logaddexp": _logaddexp,
    "entr": lambda x: where(x < 0, -math.inf, where(x.equals(0), 0, (0 - x) * x.map("Log"))),
    "signbit": _is_negative,
    "left_shift": lambda a, count: _shifted(a, count, "LEFT"),
    "right_shift": _right_shift,
    "where": lambda condition, a, b: where(condition.cast(BOOL), a, b),
    "times": lambda a, b: where(a.equals(0), 0, a * b),
    "share": lambda a, b: where(a > b, 1, a.equals(b).cast(a.dtype) * 0.5),
    "silu": lambda x: x * x.map("Sigmoid"),
    "not_equal": lambda a, b: ~a.equals(b),
    "isnan": lambda x: ~x.equals(x),
    "isinf": lambda x: x.equals(x) & ~(x - x).equals(0),
    "isfinite": lambda x: (x - x).equals(0),
    "logical_and": lambda a, b: a.cast(BOOL) & b.cast(BOOL),
    "logical_or": lambda a, b: a.cast(BOOL) | b.cast(BOOL),
    "logical_xor": lambda a, b: a.cast(BOOL) ^ b.cast(BOOL),
    "logical_not": lambda x: ~x.cast(BOOL),
    "gelu_tanh": lambda x: x.map("Gelu", approximate="tanh"),
}
_WITH_SETTINGS: dict[str, Callable[..., OnnxValue]] = {
    "leaky_relu": lambda x, slope, _: x.map("LeakyRelu", alpha=float(slope)),
    "elu": lambda x, alpha, _: x.map("Elu", alpha=float(alpha)),
    "softplus": _softplus,
}


def apply(
    operands: Sequence[OnnxValue],
    floats: np.dtype[Any],
    *,
    function: str,
    settings: Sequence[float],
) -> OnnxValue:
    """Booleans count as `floats`. A cast back to booleans undoes that, and leaves no node."""
    x, *others = (each.cast(floats) if each.dtype == BOOL else each for each in operands)
    if function in _SAME:
        return x.map(_SAME[function], *others)
    if function in _WITH_SETTINGS:
        return _WITH_SETTINGS[function](x, *settings)
    if function not in _FORMULAS:
        raise NotImplementedError(function)
    return _FORMULAS[function](x, *others)
