"""Every elementwise function, by its name in NumPy and in the engine, with its derivatives.

A derivative is a function of the result and the operands, and each operand has one. A function
with none is flat wherever it is continuous.
"""

import math
from collections.abc import Callable
from typing import Any

FUNCTIONS: dict[str, Callable[..., Any]] = {}
"""Filled in by `elementwise`, which needs these tables first."""


class _ByName:
    def __getattr__(self, name: str) -> Callable[..., Any]:
        return FUNCTIONS[name]


f = _ByName()


def _over_squares(a: Any, b: Any) -> Any:
    """a / (a² + b²), where the squares themselves may overflow."""
    scale = f.stop_gradient(f.maximum(abs(a), abs(b)))
    a, b = a / scale, b / scale
    return a / (a * a + b * b) / scale


DERIVATIVES: dict[str, tuple[Callable[..., Any], ...]] = {
    "negative": (lambda y, x: -1,),
    "add": (lambda y, a, b: 1, lambda y, a, b: 1),
    "subtract": (lambda y, a, b: 1, lambda y, a, b: -1),
    "multiply": (lambda y, a, b: b, lambda y, a, b: a),
    "divide": (lambda y, a, b: 1 / b, lambda y, a, b: y * -(1 / b)),
    # `times` is the product in which zero times anything is zero, as in 0 · 0⁻¹ and 0 · ln 0 here.
    "power": (lambda y, a, b: f.times(b, a ** (b - 1)), lambda y, a, b: f.times(y, f.log(a))),
    "remainder": (lambda y, a, b: 1, lambda y, a, b: -f.floor_divide(a, b)),
    # `share` is 1 where the first is greater, and a half where they tie.
    "maximum": (lambda y, a, b: f.share(a, b), lambda y, a, b: f.share(b, a)),
    "minimum": (lambda y, a, b: f.share(b, a), lambda y, a, b: f.share(a, b)),
    "logaddexp": (lambda y, a, b: f.expit(a - b), lambda y, a, b: f.expit(b - a)),
    "arctan2": (lambda y, a, b: _over_squares(b, a), lambda y, a, b: -_over_squares(a, b)),
    "absolute": (lambda y, x: f.sign(x),),
    "square": (lambda y, x: 2 * x,),
    "sqrt": (lambda y, x: 0.5 / y,),
    "cbrt": (lambda y, x: (1 / 3) / f.square(y),),
    "exp": (lambda y, x: y,),
    "expm1": (lambda y, x: f.exp(x),),
    "log": (lambda y, x: 1 / x,),
    "log2": (lambda y, x: (1 / math.log(2)) / x,),
    "log10": (lambda y, x: (1 / math.log(10)) / x,),
    "log1p": (lambda y, x: 1 / (1 + x),),
    "sin": (lambda y, x: f.cos(x),),
    "cos": (lambda y, x: -f.sin(x),),
    "tan": (lambda y, x: 1 + y * y,),
    "arcsin": (lambda y, x: 1 / f.sqrt((1 - x) * (1 + x)),),
    "arccos": (lambda y, x: -1 / f.sqrt((1 - x) * (1 + x)),),
    "arctan": (lambda y, x: 1 / (1 + x * x),),
    "sinh": (lambda y, x: f.cosh(x),),
    "cosh": (lambda y, x: f.sinh(x),),
    "tanh": (lambda y, x: 1 - f.square(y),),
    "arcsinh": (lambda y, x: 1 / f.where(abs(x) < 1e9, f.sqrt(1 + x * x), abs(x)),),
    "arccosh": (lambda y, x: 1 / f.sqrt(x - 1) / f.sqrt(x + 1),),
    "arctanh": (lambda y, x: 1 / ((1 - x) * (1 + x)),),
    "expit": (lambda y, x: y * (1 - y),),
    "erf": (lambda y, x: f.exp(-x * x) * (2 / math.sqrt(math.pi)),),
    "gammaln": (lambda y, x: f.polygamma(0, x),),
    **dict.fromkeys(["floor_divide", "sign", "floor", "ceil", "trunc", "rint"], ()),
}

TESTS = frozenset(
    {"less", "less_equal", "greater", "greater_equal", "equal", "not_equal"}
    | {"isnan", "isinf", "isfinite"}
)
LOGIC = frozenset({"logical_and", "logical_or", "logical_xor", "logical_not"})
"""The logical functions, which give booleans as the tests do."""

EXACT = frozenset(
    {"negative", "add", "subtract", "multiply", "power", "floor_divide", "remainder", "square"}
    | {"maximum", "minimum", "absolute", "sign", "where"}
)
"""The functions that keep integers as integers. The rest make them floats."""
