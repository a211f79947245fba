"""Each elementwise function as a C expression of a, b and c, with NumPy's meaning.

A name that ends in `#` is math.h's, and gets its suffix from the type, as does a number.
"""

import numpy as np

from grenade._program.primitives.elementwise import Elementwise
from grenade.interop._c.code import literals

_FROM_MATH = (
    "sqrt cbrt exp expm1 log log2 log10 log1p sin cos tan sinh cosh tanh erf floor ceil trunc rint"
)
_OPERATORS = {
    **{"add": "+", "subtract": "-", "multiply": "*", "divide": "/"},
    **{"less": "<", "less_equal": "<=", "greater": ">", "greater_equal": ">="},
    **{"equal": "==", "not_equal": "!="},
}
_SIGMOID = "1 / (1 + exp#(-a))"

_FOR_FLOATS = {
    **{name: f"{name}#(a)" for name in _FROM_MATH.split()},
    **{f"arc{name}": f"a{name}#(a)" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{name: f"a {sign} b" for name, sign in _OPERATORS.items()},
    "negative": "-a",
    "absolute": "fabs#(a)",
    "square": "a * a",
    "sign": "a > 0 ? 1 : a < 0 ? -1 : a + 0",
    "power": "pow#(a, b)",
    "arctan2": "atan2#(a, b)",
    "gammaln": "lgamma#(a)",
    "gamma": "tgamma#(a)",
    "erfc": "erfc#(a)",
    "ndtr": "0.5# * erfc#(-0.70710678118654752# * a)",
    "entr": "a < 0 ? -INFINITY : a == 0 ? 0 : -a * log#(a)",
    "nextafter": "nextafter#(a, b)",
    "signbit": "copysign#(1, a) < 0",
    "expit": _SIGMOID,
    "logaddexp": "a == b ? a + log#(2) : (a > b ? a : b) + log1p#(exp#(-fabs#(a - b)))",
    "remainder": "floored_remainder#(a, b)",
    "floor_divide": "floored_quotient#(a, b)",
    "maximum": "a > b || a != a ? a : b",
    "minimum": "a < b || a != a ? a : b",
    "share": "a > b ? 1 : a == b ? 0.5# : 0",
    "times": "a == 0 ? 0 : a * b",
    "where": "a != 0 ? b : c",
    "isnan": "a != a",
    "isinf": "fabs#(a) == INFINITY",
    "isfinite": "fabs#(a) < INFINITY",
    "logical_and": "a != 0 && b != 0",
    "logical_or": "a != 0 || b != 0",
    "logical_xor": "(a != 0) != (b != 0)",
    "logical_not": "a == 0",
}
# Signed overflow is undefined in C, and wraps in NumPy.
_FOR_INTEGERS = _FOR_FLOATS | {
    **{
        name: f"(int64_t)((uint64_t)a {_OPERATORS[name]} (uint64_t)b)"
        for name in ("add", "subtract", "multiply")
    },
    "negative": "(int64_t)(0 - (uint64_t)a)",
    "absolute": "a < 0 ? (int64_t)(0 - (uint64_t)a) : a",
    "square": "(int64_t)((uint64_t)a * (uint64_t)a)",
    "power": "whole_power(a, b)",
    "remainder": "b == 0 || b == -1 ? 0 : a % b + (a % b != 0 && (a < 0) != (b < 0)) * b",
    "floor_divide": "b == 0 ? 0 : b == -1 ? (int64_t)(0 - (uint64_t)a)"
    " : a / b - (a % b != 0 && (a < 0) != (b < 0))",
    "maximum": "a > b ? a : b",
    "minimum": "a < b ? a : b",
    "bitwise_and": "a & b",
    "bitwise_or": "a | b",
    "bitwise_xor": "a ^ b",
    "left_shift": "(uint64_t)b < 64 ? (int64_t)((uint64_t)a << b) : 0",
    "right_shift": "(uint64_t)b > 63 ? -(a < 0) : a < 0 ? ~(~a >> b) : a >> b",
    "isnan": "a * 0",
    "isinf": "a * 0",
    "isfinite": "a * 0 + 1",
}
_ACTIVATIONS = {
    **dict.fromkeys(("relu", "ramp"), "a < 0 ? 0 : a"),
    "tanh": "tanh#(a)",
    "sigmoid": _SIGMOID,
    "sine": "sin#(a)",
    "silu": "a / (1 + exp#(-a))",
    "leaky_relu": "a > 0 ? a : {0} * a",
    "elu": "a > 0 ? a : {0} * expm1#(a)",
    "gelu": "0.5# * a * erfc#(-0.70710678118654752# * a)",
    "gelu_tanh": "a / (1 + exp#(-1.5957691216057307# * a * (1 + 0.044715# * a * a)))",
    "softplus": "{0} * a > {1} ? a : ({0} * a > 30 ? {0} * a : log1p#(exp#({0} * a))) / {0}",
}

HELPERS = {
    "floored_remainder": """static REAL floored_remainder#(REAL a, REAL b) {
    const REAL rest = fmod#(a, b);
    if (rest == 0) return copysign#(0, b);
    return (rest < 0) != (b < 0) ? rest + b : rest;
}""",
    "floored_quotient": """static REAL floored_quotient#(REAL a, REAL b) {
    const REAL rest = fmod#(a, b);
    const REAL quotient = (a - rest) / b - (rest != 0 && (rest < 0) != (b < 0));
    const REAL below = floor#(quotient);
    if (b == 0) return a / b;
    if (quotient == 0) return copysign#(0, a / b);
    return quotient - below > 0.5# ? below + 1 : below;
}""",
    "whole_power": """static int64_t whole_power(int64_t base, int64_t power) {
    uint64_t result = 1, square = (uint64_t)base;
    for (; power > 0; power /= 2, square *= square) {
        if (power % 2) result *= square;
    }
    return (int64_t)result;
}""",
}


def formula(own: Elementwise, dtype: np.dtype[np.generic]) -> str | None:
    if own.function == "activate":
        name, *settings = own.settings
        return _ACTIVATIONS[name].format(*literals(np.array(settings, dtype)))
    return (_FOR_FLOATS if dtype.kind == "f" else _FOR_INTEGERS).get(own.function)


def typed(text: str, dtype: np.dtype[np.generic]) -> str:
    is_double = dtype == np.float64
    return text.replace("#", "" if is_double else "f").replace(
        "REAL", "double" if is_double else "float"
    )
