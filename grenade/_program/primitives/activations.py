"""The activations and the softmax. Their first derivatives are kernels of their own."""

import math
from collections.abc import Callable
from typing import Any

from grenade._plan import Graph, Value
from grenade._program.primitives.derivatives import f
from grenade._program.primitives.elementwise import Elementwise, Formula, times, where
from grenade._program.primitives.reductions import summed
from grenade._program.trace import Array, Primitive, current
from grenade._program.types import Axes, Type

_DERIVATIVE_FROM_OUTPUT = ("relu", "tanh", "sigmoid")


def _silu_derivative(x: Any) -> Any:
    gate = f.expit(x)
    return gate * (1 + x * (1 - gate))


def _gelu_derivative(x: Any) -> Any:
    return 0.5 + 0.5 * f.erf(x * math.sqrt(0.5)) + x * f.exp(-0.5 * x * x) / math.sqrt(2 * math.pi)


def _gelu_tanh_derivative(x: Any) -> Any:
    scaled, bend = x * math.sqrt(8 / math.pi), 0.044715 * x * x
    gate = f.expit(scaled * (1 + bend))
    return gate + f.times(gate * (1 - gate), scaled * (1 + 3 * bend))


# Of the output or the input, and the settings, for a gradient that is to be differentiated.
_DERIVATIVES: dict[str, Callable[[Any, float, float], Any]] = {
    "relu": lambda y, *_: where(y > 0, 1.0, 0.0),
    "ramp": lambda x, *_: f.share(x, 0.0),
    "tanh": lambda y, *_: 1 - f.square(y),
    "sigmoid": lambda y, *_: y * (1 - y),
    "sine": lambda x, *_: f.cos(x),
    "silu": lambda x, *_: _silu_derivative(x),
    "leaky_relu": lambda x, slope, _: where(x > 0, 1.0, slope),
    "elu": lambda x, alpha, _: where(x > 0, 1, f.exp(x) * alpha),
    "gelu": lambda x, *_: _gelu_derivative(x),
    "gelu_tanh": lambda x, *_: _gelu_tanh_derivative(x),
    "softplus": lambda x, beta, most: where(x * beta > most, 1, f.expit(x * beta)),
}


class Activate(Elementwise):
    """An activation, whose formula is in cpp/kernels/elementwise/activation.cpp."""

    def gradient(self, dy: Array, y: Array, *operands: Array) -> list[Any]:
        name, first, second = self.settings
        saved = y if name in _DERIVATIVE_FROM_OUTPUT else operands[0]
        if current().decomposes:
            return [times(dy, _DERIVATIVES[name](saved, first, second))]
        return [Elementwise("activate_backward", self.settings)(saved, dy)]


def activate(x: Array, name: str, first: float = 0.0, second: float = 0.0) -> Array:
    formula: Formula = name, first, second
    return Activate("activate", formula)(x)


class _AlongRows(Primitive):
    shared_inputs = ()

    def type(self, x: Array, *others: Array) -> Type:
        return x.type

    def mixed_axes(self, x: Array, *others: Array) -> Axes:
        return x.type.axes[-1:]


class SoftmaxRows(_AlongRows):
    """Along the last axis."""

    def gradient(self, dy: Array, y: Array, x: Array) -> list[Array]:
        if not current().decomposes:
            return [_SoftmaxBackward()(y, dy)]
        return [y * (dy - summed(dy * y, [False] * (y.ndim - 1) + [True]))]

    def emit(self, graph: Graph, y: Value, x: Value) -> None:
        graph.emit("softmax", x=x, y=y, rows=x.rows, columns=x.columns)


class _SoftmaxBackward(_AlongRows):
    def emit(self, graph: Graph, dx: Value, y: Value, dy: Value) -> None:
        graph.emit("softmax_backward", y=y, dy=dy, dx=dx, rows=y.rows, columns=y.columns)
