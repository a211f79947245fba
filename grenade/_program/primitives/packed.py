"""Inference on matrices in the port "packed", which holds them as products read them.

It has copies of float parameters, once `IS_PACKED` is 1, or else is the only home of int8 ones.
"""

from typing import Any, NamedTuple

import numpy as np

from grenade._base.sizes import Extent, symbol, volume
from grenade._base.window import ImageWindow
from grenade._plan import Graph, Value
from grenade._program.primitives.memory import Access, emit_strided_copy
from grenade._program.primitives.sources import Load
from grenade._program.primitives.windows import Windows
from grenade._program.trace import Primitive, current
from grenade._program.types import Type

IS_PACKED = symbol("is_packed")
BYTES = np.dtype(np.uint8)


class PackedMatrix(NamedTuple):
    outputs: int
    depth: int
    transposed: bool
    """Whether the parameter has a row for each output, as a layer's weight and a table do."""
    start: int
    end: int
    port_size: int
    """These three are in bytes."""
    taps: int = 0
    """Those of each filter, if the outputs are a convolution's."""

    @property
    def shape(self) -> tuple[int, int]:
        return (self.outputs, self.depth) if self.transposed else (self.depth, self.outputs)

    def memory(self, graph: Graph, is_there: Extent = 1) -> Value:
        port = graph.port("packed", is_there * self.port_size, BYTES)
        return Value(port.buffer, (self.end - self.start,), (), self.start)

    def int8_words(self, graph: Graph) -> tuple[Value, int, int]:
        return self.memory(graph), self.outputs, self.depth


class LoadPackable(Load):
    """A parameter that may also be packed."""

    matrix: PackedMatrix


class Dequantize(Primitive):
    """A parameter that is held in int8. Products and look-ups read it there instead."""

    matrix: PackedMatrix

    def type(self) -> Type:
        return Type(self.matrix.shape, current().dtype)

    def emit(self, graph: Graph, y: Value) -> None:
        own = self.matrix
        rows = y if own.transposed else graph.buffer(y.count)
        graph.emit("look_up_int8", matrix=own.int8_words(graph), y=rows, entries=own.outputs)
        if rows is not y:
            emit_strided_copy(graph, y, (rows, Access((1, own.depth))))


def _real_rows(x: Value, lengths: Value | None) -> dict[str, Any]:
    """The lengths are those of the second of all x's axes."""
    axes = (x.batch + x.shape)[:-1] if lengths else ()
    sizes = {"sample_rows": volume(axes[1:]), "step_rows": volume(axes[2:])}
    return {"rows": x.rows, "lengths": lengths, **sizes}


class PackedMatMul(Primitive):
    """`MatMul` by a parameter that may be packed. It passes over the padding of x."""

    matrix: PackedMatrix

    def emit(self, graph: Graph, y: Value, x: Value, b: Value, bias: Any, lengths: Any) -> None:
        own = self.matrix
        packed = {"packed": own.memory(graph, IS_PACKED), "is_packed": IS_PACKED}
        shape = {"columns": own.outputs, "depth": own.depth, **_real_rows(x, lengths)}
        options = {"transpose_b": own.transposed, "fast": graph.fast}
        graph.emit("matmul_packed", a=x, b=b, bias=bias, c=y, **packed, **shape, **options)


class PackedConvolve(Primitive):
    """A convolution proper, in one group, by a parameter that may be packed."""

    matrix: PackedMatrix
    windows: Windows

    def emit(self, graph: Graph, y: Value, x: Value, weights: Value, bias: Any) -> None:
        packed = {"packed": self.matrix.memory(graph, IS_PACKED), "is_packed": IS_PACKED}
        shape = {"batch": x.samples, "channels": x.shape[0], "filters": y.shape[0]}
        window = ImageWindow.between(self.windows, x.shape, y.shape)
        given = {"x": x, "weights": weights, "bias": bias, "y": y, "window": window}
        graph.emit("convolve_packed", **given, **packed, **shape)


class Int8MatMul(Primitive):
    """The same by a parameter in int8."""

    matrix: PackedMatrix

    def emit(self, graph: Graph, y: Value, x: Value, bias: Any, lengths: Any) -> None:
        given = {"matrix": self.matrix.int8_words(graph), **_real_rows(x, lengths)}
        graph.emit("matmul_int8", a=x, bias=bias, c=y, widens=False, **given)


class Int8Gather(Primitive):
    matrix: PackedMatrix

    def emit(self, graph: Graph, y: Value, indices: Value) -> None:
        words = self.matrix.int8_words(graph)
        graph.emit("look_up_int8", matrix=words, indices=indices, y=y, entries=indices.count)
