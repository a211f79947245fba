"""Operators on each element, reductions and products."""

import functools
import math
from typing import Any

import numpy as np

import grenade as g
from grenade._program.operators import apply
from grenade.interop._importing import formulas
from grenade.interop._importing.formulas import along, sigmoid
from grenade.interop._onnx.file import element_type
from grenade.interop._onnx.operators import sizes
from grenade.interop._onnx.operators.values import OPERATORS, fixed, is_whole, operator, traced


def _unary(function: Any) -> Any:
    return lambda x, /: function(x)


def _binary(function: Any) -> Any:
    return lambda a, b, /: function(a, b)


def _divide(a: Any, b: Any) -> Any:
    """Integers round towards zero."""
    if not (is_whole(a) and is_whole(b)):
        return a / b
    return sizes.with_rule(sizes.truncated_quotient, formulas.truncated_quotient)(a, b)


def _like(x: Any, y: Any) -> Any:
    """y, rounded towards zero if x holds integers."""
    return y.astype(int) if x.dtype.kind == "i" else y


def _power(a: Any, b: Any) -> Any:
    if not is_whole(a):
        return a ** (b.item() if isinstance(b, np.ndarray) and not b.ndim else b * 1.0)
    return formulas.integer_power(a, traced(b)) if is_whole(b) else (a ** traced(b)).astype(int)


_BINARY = {
    **{"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": _divide},
    "Equal": sizes.with_rule(sizes.equal, np.equal),
    **{"Less": np.less, "LessOrEqual": np.less_equal, "Greater": np.greater},
    **{"GreaterOrEqual": np.greater_equal, "And": np.logical_and, "Or": np.logical_or},
    **{"Xor": np.logical_xor, "MatMul": np.matmul},
}
_UNARY: dict[str, Any] = {
    **{name: getattr(np, name.lower()) for name in ("Ceil", "Floor", "Sign", "Reciprocal")},
    "Abs": sizes.with_rule(sizes.absolute, np.abs),
    **{
        name: getattr(np, name.lower())
        for name in ("Exp", "Log", "Sqrt", "Tanh", "IsNaN", "Log1p", "Expm1")
    },
    **{name: getattr(np, name.lower()) for name in ("Sin", "Cos", "Tan", "Sinh", "Cosh")},
    **{
        f"A{name}": getattr(np, f"arc{name}")
        for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")
    },
    **{"Neg": np.negative, "Not": np.logical_not, "Round": np.rint, "Sigmoid": sigmoid},
    "Erf": lambda x: apply("erf", x),
    "Relu": lambda x: np.maximum(x, 0) if is_whole(x) else g.Relu()(x),
    "Softplus": lambda x: np.logaddexp(x, 0),
    "Softsign": lambda x: x / (1 + abs(x)),
    "Mish": lambda x: x * np.tanh(np.logaddexp(x, 0)),
    "HardSwish": lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
}
OPERATORS |= {name: _binary(function) for name, function in _BINARY.items()}
OPERATORS |= {name: _unary(function) for name, function in _UNARY.items()}
OPERATORS |= {
    "Pow": _binary(_power),
    "PRelu": lambda x, slope, /: np.where(x > 0, x, slope * x),
    "LeakyRelu": lambda x, /, alpha=0.01: g.LeakyRelu(negative_slope=alpha)(x),
    "Elu": lambda x, /, alpha=1.0: g.Elu(alpha=alpha)(x),
    "Celu": lambda x, /, alpha=1.0: np.where(x > 0, x, alpha * np.expm1(x / alpha)),
    "Selu": lambda x, /, alpha=1.67326319, gamma=1.05070102: gamma * g.Elu(alpha=alpha)(x),
    "Gelu": lambda x, /, approximate="none": g.Gelu(approximate=approximate)(x),
    "Swish": lambda x, /, alpha=1.0: x * sigmoid(alpha * x),
    "HardSigmoid": lambda x, /, alpha=0.2, beta=0.5: np.clip(alpha * x + beta, 0, 1),
    "ThresholdedRelu": lambda x, /, alpha=1.0: np.where(x > alpha, x, 0),
    "Shrink": lambda x, /, bias=0.0, lambd=0.5: _like(
        x, np.where(x < -lambd, x + bias, np.where(x > lambd, x - bias, 0))
    ),
    "IsInf": lambda x, /, detect_negative=1, detect_positive=1: (
        np.isinf(x) & np.where(x > 0, bool(detect_positive), bool(detect_negative))
    ),
    "Where": lambda chosen, a, b, /: np.where(chosen, a, b),
    "Sum": lambda *parts: functools.reduce(np.add, parts),
    "Mean": lambda *parts: functools.reduce(np.add, parts) / len(parts),
    "Max": lambda *parts: functools.reduce(np.maximum, parts),
    "Min": lambda *parts: functools.reduce(np.minimum, parts),
    "Einsum": lambda *parts, equation: np.einsum(equation.replace(" ", ""), *parts),
}

ON_SHAPES = {*_BINARY, "Where", "Mod", "Neg", "Not", "Abs", "Max", "Min", "Cast", "CastLike"}
ON_SHAPES |= {"ReduceProd", "Floor", "Ceil"}
"""The operators that are computed at once, if all their inputs are small constants."""
ON_DATA = {*_BINARY, "Where", "Mod", "Sum", "Mean", "Max", "Min", "Einsum", "Concat"}
"""Otherwise all the inputs of these are traced, and only the first of any other operator."""


@operator("Mod")
def _mod(a: Any, b: Any, /, fmod: int = 0) -> Any:
    if fmod:
        return sizes.with_rule(sizes.truncated_remainder, formulas.truncated_remainder)(a, b)
    return sizes.with_rule(sizes.remainder, np.remainder)(a, b)


@operator("Clip")
def _clip(x: Any, min: Any = None, max: Any = None) -> Any:
    x = x if min is None else np.maximum(x, min)
    return x if max is None else np.minimum(x, max)


def _converted(x: Any, dtype: np.dtype[Any]) -> Any:
    if x.dtype == object:
        return x if dtype.kind == "i" else _converted(traced(x), dtype)
    return x.astype(dtype) if isinstance(x, np.ndarray) else formulas.converted(x, dtype)


@operator("Cast")
def _cast(x: Any, /, to: int, saturate: int = 1) -> Any:
    return _converted(x, element_type(to))


@operator("CastLike")
def _cast_like(x: Any, like: Any, /, saturate: int = 1) -> Any:
    return _converted(x, np.dtype(np.int64) if like.dtype == object else like.dtype)


@operator("Gemm")
def _gemm(
    a: Any,
    b: Any,
    c: Any = None,
    /,
    alpha: float = 1,
    beta: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> Any:
    if not a.ndim or b.ndim != 2:
        raise ValueError(f"it cannot multiply the shapes {a.shape} and {b.shape}")
    y = (a.swapaxes(-1, -2) if transA and a.ndim > 1 else a) @ (b.T if transB else b)
    y = y if alpha == 1 else alpha * y
    return _like(a, y if c is None or beta == 0 else y + (c if beta == 1 else beta * traced(c)))


def _reduction(function: Any, empty: float | None = None) -> Any:
    """`empty` is its result for no elements, where NumPy has none."""

    def reduce(
        x: Any, /, axes: Any = None, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Any:
        chosen = tuple(fixed(axes)) or (() if noop_with_empty_axes else tuple(range(x.ndim)))
        if empty is not None and 0 in x.shape and x.dtype.kind == "f":
            return np.sum(x, chosen, keepdims=bool(keepdims)) + empty
        return _like(x, function(x, axis=chosen, keepdims=bool(keepdims)))

    return reduce


def _mean(x: Any, **where: Any) -> Any:
    if not is_whole(x):
        return np.mean(x, **where)
    return formulas.truncated_quotient(np.sum(x, **where), np.sum(np.ones_like(x), **where))


def _of(inner: Any, outer: Any = lambda y: y) -> Any:
    return lambda x, **where: outer(np.sum(inner(x), **where))


OPERATORS |= {
    "ReduceSum": _reduction(np.sum),
    "ReduceMean": _reduction(_mean),
    "ReduceProd": _reduction(np.prod),
    "ReduceMax": _reduction(np.max, -math.inf),
    "ReduceMin": _reduction(np.min, math.inf),
    "ReduceL1": _reduction(_of(abs)),
    "ReduceL2": _reduction(_of(np.square, np.sqrt)),
    "ReduceSumSquare": _reduction(_of(np.square)),
    "ReduceLogSum": _reduction(_of(np.positive, np.log)),
    "ReduceLogSumExp": _reduction(g.logsumexp, -math.inf),
}


def _place_of(function: Any) -> Any:
    def find(x: Any, /, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Any:
        if not select_last_index:
            return function(x, axis, keepdims=bool(keepdims))
        return x.shape[axis] - 1 - function(np.flip(x, axis), axis, keepdims=bool(keepdims))

    return find


def _along_one_axis(function: Any) -> Any:
    def apply_it(x: Any, /, axis: int | None = None, *, context: Any) -> Any:
        if context.opset >= 13:
            return function(x, -1 if axis is None else axis)
        rows = x.reshape(*x.shape[: 1 if axis is None else axis], -1)  # it merged the rest
        return function(rows, -1).reshape(x.shape)

    return apply_it


def _hardmax(x: Any, axis: int) -> Any:
    return (formulas.counting(x.shape, axis) == np.argmax(x, axis, keepdims=True)) * 1.0


OPERATORS |= {"ArgMax": _place_of(np.argmax), "ArgMin": _place_of(np.argmin)}
OPERATORS |= {
    name: _along_one_axis(function)
    for name, function in {
        "Softmax": g.softmax,
        "LogSoftmax": g.log_softmax,
        "Hardmax": _hardmax,
    }.items()
}


def _running(function: Any, identity: int) -> Any:
    def accumulate(x: Any, axis: Any, /, exclusive: int = 0, reverse: int = 0) -> Any:
        (axis,) = fixed(axis)
        x = np.flip(x, axis) if reverse else x
        if exclusive:
            first = np.full_like(along(x, axis, slice(1)), identity)
            x = np.concatenate([first, along(x, axis, slice(-1))], axis)
        return np.flip(function(x, axis), axis) if reverse else function(x, axis)

    return accumulate


OPERATORS |= {"CumSum": _running(np.cumsum, 0), "CumProd": _running(np.cumprod, 1)}


@operator("TopK")
def _top(x: Any, /, k: Any, axis: int = -1, largest: int = 1, sorted: int = 1) -> Any:
    order = formulas.descending_order if largest else np.argsort
    places = along(order(x, axis), axis, slice(*fixed(k)))
    return [np.take_along_axis(x, places, axis), places]
