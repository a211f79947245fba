"""Each elementwise function in ONNX's operators. Booleans are the floats 0 and 1."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

_SAME = {
    **{"add": "Add", "subtract": "Sub", "multiply": "Mul", "divide": "Div", "power": "Pow"},
    **{"negative": "Neg", "absolute": "Abs", "maximum": "Max", "minimum": "Min", "rint": "Round"},
    **{"expit": "Sigmoid", "sine": "Sin", "gelu": "Gelu", "ramp": "Relu"},
    **{f"arc{name}": f"A{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{name: name.title() for name in ("sqrt", "exp", "log", "sin", "cos", "tan", "sinh", "cosh")},
    **{name: name.title() for name in ("tanh", "erf", "sign", "floor", "ceil", "relu", "sigmoid")},
}
_TESTS = {
    **{"less": "Less", "less_equal": "LessOrEqual", "equal": "Equal"},
    **{"greater": "Greater", "greater_equal": "GreaterOrEqual"},
}


def _binary(operator: str, *, swapped: bool = False) -> Any:
    return lambda a, b: a.node(operator, *((b, a) if swapped else (a, b)))


class _Expression:
    """A value of the graph, with Python's operators. Numbers take its dtype."""

    def __init__(self, graph: Any, name: str, dtype: Any) -> None:
        self.graph, self.name, self.dtype = graph, name, dtype

    def node(self, operator: str, *operands: Any, **attributes: Any) -> Any:
        names = (
            x.name if isinstance(x, _Expression) else self.graph.number(x, self.dtype)
            for x in operands or [self]
        )
        return _Expression(self.graph, self.graph.emit(operator, *names, **attributes), self.dtype)

    __add__, __radd__ = _binary("Add"), _binary("Add")
    __mul__, __rmul__ = _binary("Mul"), _binary("Mul")
    __sub__, __rsub__ = _binary("Sub"), _binary("Sub", swapped=True)
    __truediv__, __rtruediv__ = _binary("Div"), _binary("Div", swapped=True)
    __lt__, __gt__, equals = _binary("Less"), _binary("Greater"), _binary("Equal")
    __and__, __or__, __xor__ = _binary("And"), _binary("Or"), _binary("Xor")

    def __invert__(self) -> Any:
        return self.node("Not")

    def __abs__(self) -> Any:
        return self.node("Abs")

    def is_true(self) -> Any:
        return _Expression(self.graph, self.graph.cast(self.name, bool), self.dtype)


def _where(chosen: Any, a: Any, b: Any) -> Any:
    owner = next((x for x in (a, b) if isinstance(x, _Expression)), chosen)
    return owner.node("Where", chosen, a, b)


def _log1p(x: Any) -> Any:
    """The quotient makes up for the rounding of 1 + x."""
    near = 1 + x
    return _where(near.equals(1) | near.equals(math.inf), x, near.node("Log") * (x / (near - 1)))


def _expm1(x: Any) -> Any:
    half = (x * 0.5).node("Tanh")
    return _where(abs(x) < 0.5, 2 * half / (1 - half), x.node("Exp") - 1)


def _logarithm(x: Any, base: int) -> Any:
    """Exact at the powers of the base."""
    y = x.node("Log") / math.log(base)
    whole = y.node("Round")
    return _where(x.node("Pow", base, whole).equals(x), whole, y)


def _cbrt(x: Any) -> Any:
    """A step of Newton's makes up for the rounding of a third. Whole roots are exact."""
    rough = x.node("Sign") * x.node("Pow", abs(x), 1 / 3)
    whole, refined = rough.node("Round"), rough - (rough - x / (rough * rough)) / 3
    return _where((whole * whole * whole).equals(x), whole, refined)


def _remainder(a: Any, b: Any) -> Any:
    if a.dtype.kind != "f":
        return a.node("Mod", a, b)
    rest = a.node("Mod", a, b, fmod=1)
    return _where(~rest.equals(0) & ((rest < 0) ^ (b < 0)), rest + b, rest)


def _floor_divide(a: Any, b: Any) -> Any:
    quotient = (a - _remainder(a, b)) / b
    return quotient.node("Round") if a.dtype.kind == "f" else quotient


def _arctan2(a: Any, b: Any) -> Any:
    angle = _where(a.equals(0), a, (a / b).node("Atan"))
    return _where(b < 0, angle + _where(a < 0, -math.pi, math.pi), angle)


def _gammaln(x: Any) -> Any:
    """Stirling's series from eight further on, and Euler's reflection below zero."""
    z, logarithms = _where(x < 0, 1 - x, x), 0
    for _ in range(8):
        z, logarithms = z + 1, z.node("Log") + logarithms
    series = (1 / 12 - (1 / 360 - (1 / 1260 - 1 / 1680 / (z * z)) / (z * z)) / (z * z)) / z
    y = (z - 0.5) * z.node("Log") - z + math.log(math.tau) / 2 + series - logarithms
    return _where(x < 0, (math.pi / abs((x * math.pi).node("Sin"))).node("Log") - y, y)


def _logaddexp(a: Any, b: Any) -> Any:
    gap = _where(a.equals(b), 0, 0 - abs(a - b))
    return a.node("Max", a, b) + _log1p(gap.node("Exp"))


_FORMULAS: dict[str, Callable[..., Any]] = {
    "square": lambda x: x * x,
    "trunc": lambda x: _where(x < 0, x.node("Ceil"), x.node("Floor")),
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
    "where": lambda chosen, a, b: _where(chosen.is_true(), a, b),
    "times": lambda a, b: _where(a.equals(0), 0, a * b),
    "share": lambda a, b: _where(a > b, 1, _where(a.equals(b), 0.5, 0)),
    "silu": lambda x: x * x.node("Sigmoid"),
    "gelu_tanh": lambda x: x.node("Gelu", approximate="tanh"),
}
_WITH_SETTINGS: dict[str, Callable[..., Any]] = {
    "leaky_relu": lambda x, slope, _: x.node("LeakyRelu", alpha=float(slope)),
    "elu": lambda x, alpha, _: x.node("Elu", alpha=float(alpha)),
    "softplus": lambda x, beta, most: _where(
        x * beta > most, x, (x * beta).node("Softplus") / beta
    ),
}
_CONDITIONS: dict[str, Callable[..., Any]] = {
    **{name: _binary(operator) for name, operator in _TESTS.items()},
    "not_equal": lambda a, b: ~a.equals(b),
    "isnan": lambda x: ~x.equals(x),
    "isinf": lambda x: x.equals(x) & ~(x - x).equals(0),
    "isfinite": lambda x: (x - x).equals(0),
    "logical_and": lambda a, b: a.is_true() & b.is_true(),
    "logical_or": lambda a, b: a.is_true() | b.is_true(),
    "logical_xor": lambda a, b: a.is_true() ^ b.is_true(),
    "logical_not": lambda x: ~x.is_true(),
}


def apply(
    graph: Any, function: str, inputs: Sequence[str], settings: list[Any], dtype: np.dtype[Any]
) -> Any:
    terms = [_Expression(graph, name, dtype) for name in inputs]
    if function in _SAME:
        return graph.emit(_SAME[function], *inputs)
    if function in _CONDITIONS:
        return graph.cast(_CONDITIONS[function](*terms).name, graph.dtype)
    if function in _WITH_SETTINGS:
        return _WITH_SETTINGS[function](*terms, *settings).name
    if function not in _FORMULAS:
        raise NotImplementedError(function)
    return _FORMULAS[function](*terms).name
