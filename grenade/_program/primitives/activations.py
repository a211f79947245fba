"""The activations and the softmax. Their first derivatives are kernels of their own."""

import math
from collections.abc import Callable
from typing import Any

from grenade._plan import Graph, Value
from grenade._program.primitives.elementwise import Elementwise, Formula, where
from grenade._program.primitives.reductions import summed
from grenade._program.primitives.slopes import f
from grenade._program.trace import Array, Primitive, current
from grenade._program.types import Axes, Type

_SLOPE_FROM_OUTPUT = ("relu", "tanh", "sigmoid")

_EXPANSIONS: dict[str, Callable[[Any, float, float], Any]] = {
    "relu": lambda x, *_: where(x <= 0, 0, x),
    "tanh": lambda x, *_: Elementwise("tanh")(x),
    "sigmoid": lambda x, *_: Elementwise("expit")(x),
    "sine": lambda x, *_: f.sin(x),
    "silu": lambda x, *_: x * Elementwise("expit")(x),
    "leaky_relu": lambda x, slope, _: where(x > 0, x, x * slope),
    "elu": lambda x, alpha, _: where(x > 0, x, f.expm1(x) * alpha),
    "gelu": lambda x, *_: x * (0.5 + 0.5 * f.erf(x * math.sqrt(0.5))),
    "gelu_tanh": lambda x, *_: (
        x * Elementwise("expit")(x * math.sqrt(8 / math.pi) * (1 + 0.044715 * x * x))
    ),
    "softplus": lambda x, beta, most: where(x * beta > most, x, f.logaddexp(x * beta, 0) / beta),
}


class Activate(Elementwise):
    """Its formulas are in cpp/kernels/elementwise/activation.cpp."""

    def gradient(self, dy: Array, y: Array, *operands: Array) -> list[Any]:
        saved = y if self.settings[0] in _SLOPE_FROM_OUTPUT else operands[0]
        return [Elementwise("activate_backward", self.settings)(saved, dy)]

    def expansion(self, x: Array) -> Array:
        name, first, second = self.settings
        return _EXPANSIONS[name](x, first, second)  # type: ignore[no-any-return]


def activate(x: Array, name: str, first: float = 0.0, second: float = 0.0) -> Array:
    formula: Formula = name, first, second
    return Activate("activate", formula)(x)


class _AlongRows(Primitive):
    def type(self, x: Array, *others: Array) -> Type:
        return x.type

    def mixed_axes(self, x: Array, *others: Array) -> Axes:
        return x.type.axes[-1:]


class Softmax(_AlongRows):
    """Along the last axis."""

    def gradient(self, dy: Array, y: Array, x: Array) -> list[Array]:
        if not current().expands:
            return [_SoftmaxBackward()(y, dy)]
        return [y * (dy - summed(dy * y, [False] * (y.ndim - 1) + [True]))]

    def emit(self, graph: Graph, y: Value, x: Value) -> None:
        graph.emit("softmax", x=x, y=y, rows=x.rows, columns=x.columns)


class _SoftmaxBackward(_AlongRows):
    def emit(self, graph: Graph, dx: Value, y: Value, dy: Value) -> None:
        graph.emit("softmax_backward", y=y, dy=dy, dx=dx, rows=y.rows, columns=y.columns)
