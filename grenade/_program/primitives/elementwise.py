"""Functions of each element on its own, with NumPy's broadcasting."""

import math
from functools import partial
from typing import Any

import numpy as np

from grenade._base.sizes import Extent
from grenade._base.types import BOOL, INT64
from grenade._plan import Graph, Value
from grenade._program.primitives.derivatives import DERIVATIVES, EXACT, FUNCTIONS, LOGIC, TESTS
from grenade._program.primitives.sources import Copy, StopGradient, literal, literal_value
from grenade._program.trace import Array, Primitive, current
from grenade._program.types import Axes, Type, broadcast, sizes

Operand = Array | float | Extent
Formula = tuple[str, float, float]
"""An activation's name in the engine, and its two settings."""

_FOLDED = "negative", "add", "subtract", "multiply", "divide"

AS_ACTIVATIONS = {"tanh": ("tanh", 0.0, 0.0), "expit": ("sigmoid", 0.0, 0.0)}


class Elementwise(Primitive):
    """`fuse` makes these into chains, but for those that are better left to their own kernels."""

    function: str
    settings: tuple[Any, ...] = ()

    @property
    def formula(self) -> tuple[Any, ...]:
        """As an activation, if it is one."""
        return (
            self.settings if self.function == "activate" else AS_ACTIVATIONS.get(self.function, ())
        )

    def type(self, *operands: Array) -> Type:
        is_test = self.function in TESTS or self.function in LOGIC
        return broadcast([x.type for x in operands], BOOL if is_test else operands[-1].dtype)

    def computes_in(self, y: Array, *operands: Array) -> np.dtype[Any]:
        return operands[-1].dtype

    def gradient(self, dy: Array, y: Array, *operands: Array) -> list[Any]:
        if self.function == "where":
            chosen = operands[0]
            return [None, lambda: where(chosen, dy, 0), lambda: where(chosen, 0, dy)]
        if self.function == "times":
            factor, derivative = operands
            return [lambda: times(dy, derivative), lambda: times(factor, dy)]
        if self.function == "polygamma":
            return [times(dy, polygamma(self.settings[0] + 1, *operands))]
        if self.function == "share":
            return []
        if self.function not in DERIVATIVES:
            return super().gradient()  # type: ignore[no-any-return]
        return [lambda f=f: times(dy, f(y, *operands)) for f in DERIVATIVES[self.function]]

    def mixed_axes(self, *operands: Array) -> Axes:
        return ()

    def has_kernel(self, *operands: Any) -> bool:
        first, *others = (x.type for x in operands)
        return (
            self.function in ("add", "activate", "activate_backward", *AS_ACTIVATIONS)
            and first.dtype.kind == "f"
            and all((sizes(t.batch), t.shape) == (sizes(first.batch), first.shape) for t in others)
        )

    def emit(self, graph: Graph, y: Value, *operands: Value) -> None:
        common = {"batch": y.samples, "size": y.size, "dtype": y.dtype}
        if self.function == "add":
            graph.emit("add", a=operands[0], b=operands[1], y=y, **common)
        elif self.function == "activate_backward":
            saved, dy = operands
            graph.emit(self.function, saved=saved, dy=dy, dx=y, activation=self.settings, **common)
        else:
            graph.emit("activate", x=operands[0], y=y, activation=self.formula, **common)


class Cast(Primitive):
    """To floats or integers. A chain converts whatever it reads, so this is one with no step."""

    dtype: np.dtype[Any]

    def type(self, x: Array) -> Type:
        return x.type.with_dtype(self.dtype)

    def computes_in(self, y: Array, x: Array) -> np.dtype[Any]:
        return self.dtype

    def gradient(self, dy: Array, y: Array, x: Array) -> list[Array]:
        return [cast(dy, x.dtype)]

    def mixed_axes(self, x: Array) -> Axes:
        return ()


def cast(x: Operand, dtype: np.dtype[Any]) -> Array:
    if not isinstance(x, Array):
        return literal(x != 0 if dtype == BOOL else x, dtype)
    if x.dtype == dtype:
        return x
    value = literal_value(x)
    fits = isinstance(value, int) or (isinstance(value, float) and abs(value) < 2**63)
    if value is not None and (fits or dtype.kind == "f"):
        return cast(value, dtype)
    return elementwise("not_equal", x, 0) if dtype == BOOL else Cast(dtype)(x)


def common_dtype(*operands: Operand) -> np.dtype[Any]:
    """Booleans give way to integers, and those to floats: the trace's, unless all are another."""
    dtypes = {x.dtype for x in operands if isinstance(x, Array)}
    floats = {dtype for dtype in dtypes if dtype.kind == "f"}
    if floats or any(isinstance(x, float) for x in operands):
        return floats.pop() if len(floats) == 1 else current().dtype
    is_logical = dtypes <= {BOOL} and all(isinstance(x, Array | bool) for x in operands)
    return BOOL if is_logical else INT64


def elementwise(function: str, *operands: Operand) -> Array:
    dtype = BOOL if function in LOGIC else common_dtype(*operands)
    if dtype.kind != "f" and not (function in EXACT or function in TESTS or function in LOGIC):
        dtype = current().dtype
    elif dtype == BOOL and function in EXACT:
        dtype = INT64
    arrays = [cast(x, dtype) for x in operands]
    if isinstance(last := literal_value(arrays[-1]), float):
        values: list[Any] = [*map(literal_value, arrays)]
        if function in _FOLDED and all(isinstance(value, float) for value in values):
            with np.errstate(all="ignore"):
                return literal(float(getattr(np, function)(*map(dtype.type, values))), dtype)
        if function in ("multiply", "divide", "power") and last == 1:
            return arrays[0]
        if function == "power" and last == 2:
            return Elementwise("square")(arrays[0])
    return Elementwise(function)(*arrays)


def where(condition: Operand, a: Operand, b: Operand) -> Array:
    dtype = common_dtype(a, b)
    return Elementwise("where")(cast(condition, BOOL), cast(a, dtype), cast(b, dtype))


def times(dy: Array, derivative: Operand) -> Array:
    """dy × derivative, and zero wherever dy is, so that a branch not taken adds nothing."""
    value = literal_value(derivative) if isinstance(derivative, Array) else derivative
    if value is None or (isinstance(value, float) and not math.isfinite(value)):
        if isinstance(derivative, Array) and derivative.type == dy.type and _is_all_ones(dy):
            return derivative
        is_never_zero = isinstance(factor := literal_value(dy), float) and factor != 0
        return (
            elementwise("multiply", derivative, dy)
            if is_never_zero
            else elementwise("times", dy, derivative)
        )
    return dy if value == 1 else -dy if value == -1 else dy * derivative


def _is_all_ones(x: Array) -> bool:
    """As the gradient of a sum is."""
    primitive, inputs, *_ = current().producer(x)
    if primitive.only_moves and len(inputs) == 1 and inputs[0] is not None:
        return not isinstance(primitive, Copy) and _is_all_ones(inputs[0])
    return literal_value(x) == 1


def polygamma(order: int, x: Array) -> Array:
    return Elementwise("polygamma", (order,))(x)


def stop_gradient(x: Array) -> Array:
    return StopGradient()(x) if x.dtype.kind == "f" else x


FUNCTIONS.update(
    {name: partial(elementwise, name) for name in (*DERIVATIVES, *TESTS, *LOGIC, "share")}
)
FUNCTIONS.update(where=where, times=times, polygamma=polygamma, stop_gradient=stop_gradient)
