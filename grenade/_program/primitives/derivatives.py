"""Every elementwise function, by its name in NumPy and in the engine, with its derivatives.

A derivative is a function of the result and the operands, and each operand has one. A function
with none is flat wherever it is continuous.
"""

import functools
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


def _polynomial(coefficients: list[float], x: Any) -> Any:
    """The constant one is first."""
    return functools.reduce(lambda total, each: total * x + each, reversed(coefficients))


def _hazard_slope(y: Any, x: Any) -> Any:
    """y (y - x). Far out, that difference is Laplace's fraction, 1 / (x + 2 / (x + 3 / …))."""
    start, depth = (5, 8) if x.dtype.itemsize == 4 else (10, 14)
    denominator = x
    for numerator in range(depth, 1, -1):
        denominator = x + numerator / denominator
    return f.where(x > start, y / denominator, f.times(y, y - x))


def _first_order_slope(zeroth: Any, y: Any, x: Any, sign: int) -> Any:
    """Of I₁, or with a sign of -1 of J₁. Near zero it is a series, as the quotient's own derivative
    would lose its digits."""
    terms = [(k + 0.5) / (math.factorial(k) * math.factorial(k + 1)) for k in range(8)]
    return f.where(abs(x) < 0.5, _polynomial(terms, x * x * (sign / 4)), zeroth - y / x)


def _scaled_bessel_slope(order: int, y: Any, x: Any) -> Any:
    """Far out the two terms cancel, and it is the slope of the asymptotic series."""
    if order == 0:
        near = f.i1e(x) - f.sign(x) * y
    else:
        near = _first_order_slope(f.i0(x), f.i1(x), x, 1) * f.exp(-abs(x)) - f.sign(x) * y
    start, count = (10, 12) if x.dtype.itemsize == 4 else (25, 18)
    terms, term = [], -1 / math.sqrt(2 * math.pi)
    for k in range(count):
        terms.append(term * (k + 0.5))
        term *= ((2 * k + 1) ** 2 - 4 * order**2) / (8 * (k + 1))
    far = _polynomial(terms, 1 / abs(x)) / (abs(x) if order else x) / f.sqrt(abs(x))
    return f.where(abs(x) > start, far, near)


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
    "gamma": (lambda y, x: y * f.polygamma(0, x),),
    "erfc": (lambda y, x: f.exp(-x * x) * (-2 / math.sqrt(math.pi)),),
    "erfinv": (lambda y, x: f.exp(y * y) * (math.sqrt(math.pi) / 2),),
    "ndtr": (lambda y, x: f.exp(-0.5 * x * x) * (1 / math.sqrt(2 * math.pi)),),
    "ndtri": (lambda y, x: f.exp(0.5 * y * y) * math.sqrt(2 * math.pi),),
    "log_ndtr": (lambda y, x: f.normal_hazard(-x),),
    "normal_hazard": (_hazard_slope,),
    "entr": (lambda y, x: -1 - f.log(x),),
    "i0": (lambda y, x: f.i1(x),),
    "i1": (lambda y, x: _first_order_slope(f.i0(x), y, x, 1),),
    "i0e": (functools.partial(_scaled_bessel_slope, 0),),
    "i1e": (functools.partial(_scaled_bessel_slope, 1),),
    "j0": (lambda y, x: -f.j1(x),),
    "j1": (lambda y, x: _first_order_slope(f.j0(x), y, x, -1),),
    "nextafter": (lambda y, a, b: 1,),
    **dict.fromkeys(["floor_divide", "sign", "floor", "ceil", "trunc", "rint"], ()),
}

ONLY_IN_DERIVATIVES = frozenset({"normal_hazard"})
"""The functions that neither NumPy nor SciPy has. This is the normal density over ndtr(-x)."""

TESTS = frozenset(
    {"less", "less_equal", "greater", "greater_equal", "equal", "not_equal"}
    | {"isnan", "isinf", "isfinite", "signbit"}
)
LOGIC = frozenset({"logical_and", "logical_or", "logical_xor", "logical_not"})
"""The logical functions, which give booleans as the tests do."""

BITWISE = frozenset({"bitwise_and", "bitwise_or", "bitwise_xor", "left_shift", "right_shift"})
"""The functions that only integers have."""

EXACT = frozenset(
    {"negative", "add", "subtract", "multiply", "power", "floor_divide", "remainder", "square"}
    | {"maximum", "minimum", "absolute", "sign", "where", *BITWISE}
)
"""The functions that keep integers as integers. The rest make them floats."""
