"""Which parameters a program reads as matrices, and the rewrite that reads them packed."""

from collections.abc import Iterator
from typing import NamedTuple

from grenade._base.sizes import BATCH, volume
from grenade._program.primitives.packed import (
    Dequantize,
    Int8Gather,
    Int8MatMul,
    LoadPackable,
    PackedMatMul,
)
from grenade._program.primitives.padding import lengths_of
from grenade._program.primitives.products import MatMul
from grenade._program.primitives.sources import Load
from grenade._program.primitives.tables import Gather, LookUp
from grenade._program.trace import Array, Equation, Primitive, present
from grenade._program.types import sizes


class MatrixUse(NamedTuple):
    port: str
    transposed: bool
    """Whether the matrix has a row for each output or index."""
    is_product: bool
    has_one_row: bool
    """Whether it meets just one vector of each sample."""


def matrix_uses(equations: list[Equation]) -> Iterator[MatrixUse]:
    """Each product by the whole of a port, and each look-up in one, outside any loop."""
    ports = {e.outputs[0]: e.primitive.place.port for e in equations if type(e.primitive) is Load}
    for primitive, inputs, *_ in equations:
        if isinstance(primitive, MatMul) and inputs[1] in ports:
            rows = volume(sizes(present(inputs)[0].type.all_axes[:-1]))
            yield MatrixUse(ports[inputs[1]], primitive.transposed, True, rows in (1, BATCH))
        elif _is_plain_look_up(primitive) and inputs[0] in ports:
            yield MatrixUse(ports[inputs[0]], True, False, False)


def _is_plain_look_up(primitive: Primitive) -> bool:
    return type(primitive) is Gather or (type(primitive) is LookUp and primitive.max_norm <= 0)


def with_packed_reads(equations: list[Equation]) -> list[Equation]:
    sources = {
        equation.outputs[0]: equation.primitive
        for equation in equations
        if isinstance(equation.primitive, LoadPackable | Dequantize)
    }
    if not sources:
        return equations
    known: set[Array | None] = set()

    def rewritten(equation: Equation) -> Equation:
        primitive, inputs, outputs, *_ = equation
        known.update(outputs)
        if isinstance(primitive, MatMul) and (source := sources.get(inputs[1])):
            if source.matrix.transposed != primitive.transposed:
                return equation
            x, matrix, bias = inputs
            lengths = _lengths_of_rows(present(inputs)[0])
            rest = bias, lengths if lengths in known else None
            if isinstance(source, Dequantize):
                return equation._replace(primitive=Int8MatMul(source.matrix), inputs=(x, *rest))
            packed = PackedMatMul(source.matrix)
            return equation._replace(primitive=packed, inputs=(x, matrix, *rest))
        if _is_plain_look_up(primitive):
            table = sources.get(inputs[0])
            if isinstance(table, Dequantize) and table.matrix.transposed:
                return equation._replace(primitive=Int8Gather(table.matrix), inputs=inputs[1:])
        return equation

    return [*map(rewritten, equations)]


def _lengths_of_rows(x: Array) -> Array | None:
    """Those of the second of all its axes, if each place along the first has one."""
    axes = x.type.all_axes[:-1]
    lengths = lengths_of(axes[1]) if len(axes) > 1 else None
    return lengths if lengths is not None and lengths.type.elements == sizes(axes)[0] else None
