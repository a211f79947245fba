"""One value for all the real steps of (steps, ...): their mean, or their maximum."""

from typing import Any

import numpy as np

from grenade._base.types import INT64
from grenade._plan import Graph, Value
from grenade._program.past import Past
from grenade._program.primitives.elementwise import elementwise, where
from grenade._program.primitives.padding import along, is_real, lengths_of, unpadded
from grenade._program.primitives.reductions import Reduction, Sum
from grenade._program.primitives.sources import CountUp
from grenade._program.primitives.views import with_axes
from grenade._program.trace import Array, Primitive
from grenade._program.types import Type


class InRangeOf(Primitive):
    """The first input, with a promise that the arithmetic behind it keeps the second's range.

    So a mean of probabilities is still known to be one, though it was made by a sum and a quotient.
    """

    keeps_range = True
    shared_inputs = ()

    def type(self, y: Array, source: Array) -> Type:
        return y.type

    def gradient(self, dy: Array, y: Array, *inputs: Array) -> list[Array]:
        return [dy]

    def streamed(self, past: Past, y: Array, source: Array) -> Array:
        return y

    def emit(self, graph: Graph, y: Value, given: Value, source: Value) -> Value:
        return given


class _FirstMaximum(Reduction):
    """Along one axis. Of tied maxima the first takes the gradient, and a NaN wins."""

    def gradient(self, dy: Array, y: Array, x: Array) -> list[Array]:
        places = along(x, len(x.type.batch) + self.start, CountUp(x.shape[self.start])())
        chosen = _PlaceOfMaximum(self.start, self.stop)(x)
        return [where(elementwise("equal", places, chosen), dy, 0)]

    def streamed(self, past: Past, x: Array) -> Any:
        return self.running(past, x, "maximum")

    def emit(self, graph: Graph, y: Value, x: Value) -> None:
        graph.emit("reduce", function="max", x=x, y=y, **self._extents(x))


class _PlaceOfMaximum(Reduction):
    def type(self, x: Array) -> Type:
        return super().type(x).with_dtype(INT64)

    def emit(self, graph: Graph, y: Value, x: Value) -> None:
        graph.emit("arg_reduce", function="max", x=x, y=y, **self._extents(x))


def lowest_in_padding(x: Array) -> Array:
    """x with real steps of -∞ in the place of its padding."""
    if lengths_of(x.type.axes[0]) is not None:
        x = where(is_real(x, len(x.type.batch)), x, -np.inf)
    return with_axes(x, x.shape[0], *x.type.axes[1:])


def mean_of_steps(x: Array) -> Array:
    """An empty sequence gives zeros."""
    lengths = lengths_of(x.type.axes[0])
    count = x.shape[0] if lengths is None else elementwise("maximum", lengths, 1)
    total = with_axes(Sum(0, 1)(unpadded(x, 0)), *x.type.axes[1:])
    return InRangeOf()(elementwise("divide", total, count), x)


def maximum_of_steps(x: Array) -> Array:
    """An empty sequence gives zeros."""
    lengths = lengths_of(x.type.axes[0])
    y = with_axes(_FirstMaximum(0, 1)(lowest_in_padding(x)), *x.type.axes[1:])
    return InRangeOf()(y if lengths is None else where(lengths > 0, y, 0), x)
