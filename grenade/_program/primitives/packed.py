"""Inference on matrices in the port "packed", which holds them as products read them.

It is the only home of int8 matrices. For floats it has room for copies, once `HAS_ROOM` is 1.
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

HAS_ROOM = symbol("has_room")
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
    state: int = 0
    """Where the byte is that says whether a copy in floats has been made."""

    @property
    def shape(self) -> tuple[int, int]:
        return (self.outputs, self.depth) if self.transposed else (self.depth, self.outputs)

    def room_words(self, graph: Graph) -> tuple[Value, Value, Extent]:
        """A `Room` of cpp/kernels/matmul/packed.hpp."""
        port = graph.port("packed", HAS_ROOM * self.port_size, BYTES)
        return Value(port.buffer, (1,), (), self.state), self._within(port), HAS_ROOM

    def int8_words(self, graph: Graph) -> tuple[Value, int, int]:
        """An `Int8Matrix` of cpp/kernels/matmul/quantized.cpp."""
        return self._within(graph.port("packed", self.port_size, BYTES)), self.outputs, self.depth

    def _within(self, port: Value) -> Value:
        return Value(port.buffer, (self.end - self.start,), (), self.start)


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
        given = {"a": x, "b": b, "room": own.room_words(graph), "bias": bias, "c": y}
        shape = {"columns": own.outputs, "depth": own.depth, **_real_rows(x, lengths)}
        options = {"transpose_b": own.transposed, "fast": graph.fast}
        graph.emit("matmul_packed", **given, **shape, **options)


class PackedConvolve(Primitive):
    """A convolution proper, in one group, by a parameter that may be packed."""

    matrix: PackedMatrix
    windows: Windows

    def emit(self, graph: Graph, y: Value, x: Value, weights: Value, bias: Any) -> None:
        shape = {"batch": x.samples, "channels": x.shape[0], "filters": y.shape[0]}
        window = ImageWindow.between(self.windows, x.shape, y.shape)
        given = {"x": x, "weights": weights, "bias": bias, "y": y, "window": window}
        graph.emit("convolve_packed", **given, room=self.matrix.room_words(graph), **shape)


class Int8MatMul(Primitive):
    """`MatMul` by a parameter in int8. It passes over the padding of x."""

    matrix: PackedMatrix

    def emit(self, graph: Graph, y: Value, x: Value, bias: Any, lengths: Any) -> None:
        given = {"matrix": self.matrix.int8_words(graph), **_real_rows(x, lengths)}
        graph.emit("matmul_int8", a=x, bias=bias, c=y, widens=False, **given)


class Int8Gather(Primitive):
    matrix: PackedMatrix

    def emit(self, graph: Graph, y: Value, indices: Value) -> None:
        words = self.matrix.int8_words(graph)
        graph.emit("look_up_int8", matrix=words, indices=indices, y=y, entries=indices.count)
