"""Which parameters a program reads as matrices, and the rewrite that reads them packed."""

from collections.abc import Iterator
from typing import Literal, NamedTuple, TypeAlias

from grenade._base.sizes import BATCH, volume
from grenade._program.primitives.packed import (
    Dequantize,
    Int8Gather,
    Int8MatMul,
    LoadPackable,
    PackedConvolve,
    PackedMatMul,
)
from grenade._program.primitives.padding import lengths_of
from grenade._program.primitives.products import MatMul
from grenade._program.primitives.sources import Load
from grenade._program.primitives.tables import Gather, LookUp
from grenade._program.primitives.windows import Convolve
from grenade._program.trace import Array, Equation, Primitive, present
from grenade._program.types import sizes

_MOST_GAP = 4
_Sources: TypeAlias = dict[Array | None, LoadPackable | Dequantize]


class MatrixUse(NamedTuple):
    port: str
    kind: Literal["product", "look-up", "convolution"]
    transposed: bool = True
    """Whether the matrix has a row for each output or index."""
    has_one_row: bool = False
    """Whether it meets just one vector of each sample."""


def matrix_uses(equations: list[Equation]) -> Iterator[MatrixUse]:
    """Each use of the whole of a port as a matrix, outside any loop."""
    ports = {e.outputs[0]: e.primitive.place.port for e in equations if type(e.primitive) is Load}
    for equation in equations:
        primitive, inputs, *_ = equation
        if isinstance(primitive, MatMul) and inputs[1] in ports:
            rows = volume(sizes(present(inputs)[0].type.all_axes[:-1]))
            yield MatrixUse(ports[inputs[1]], "product", primitive.transposed, rows in (1, BATCH))
        elif _is_plain_look_up(primitive) and inputs[0] in ports:
            yield MatrixUse(ports[inputs[0]], "look-up")
        elif _is_plain_convolution(equation) and inputs[2] in ports:
            yield MatrixUse(ports[inputs[2]], "convolution")


def _is_plain_convolution(equation: Equation) -> bool:
    """Of one image for each sample. Its windows are staged whole, so must not be mostly gaps."""
    own = equation.primitive
    return (
        isinstance(own, Convolve)
        and (own.wanted, own.groups) == ("narrow", 1)
        and present(equation.inputs)[0].type.batch == (BATCH,)
        and all(w.dilation <= _MOST_GAP and w.stride <= _MOST_GAP * w.taps for w in own.windows)
    )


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
    computed = {y for equation in equations for y in equation.outputs}
    return [_rewritten(equation, sources, computed) or equation for equation in equations]


def _rewritten(
    equation: Equation, sources: _Sources, computed: set[Array | None]
) -> Equation | None:
    primitive, inputs, *_ = equation

    def becomes(other: Primitive, *operands: Array | None) -> Equation:
        return equation._replace(primitive=other, inputs=operands)

    if isinstance(primitive, MatMul) and (source := sources.get(inputs[1])):
        x, matrix, bias = inputs
        lengths = _lengths_of_rows(present(inputs)[0])
        lengths = lengths if lengths in computed else None
        if source.matrix.transposed != primitive.transposed:
            return None
        if isinstance(source, Dequantize):
            return becomes(Int8MatMul(source.matrix), x, bias, lengths)
        return becomes(PackedMatMul(source.matrix), x, matrix, bias, lengths)
    if _is_plain_look_up(primitive) and isinstance(table := sources.get(inputs[0]), Dequantize):
        return becomes(Int8Gather(table.matrix), inputs[1]) if table.matrix.transposed else None
    if isinstance(primitive, Convolve) and (source := sources.get(inputs[2])):
        x, _, weights, bias = inputs
        packed = PackedConvolve(source.matrix, primitive.windows)
        return becomes(packed, x, weights, bias) if _is_plain_convolution(equation) else None
    return None


def _lengths_of_rows(x: Array) -> Array | None:
    """Those of the second of all its axes, if each place along the first has one."""
    axes = x.type.all_axes[:-1]
    lengths = lengths_of(axes[1]) if len(axes) > 1 else None
    return lengths if lengths is not None and lengths.type.elements == sizes(axes)[0] else None
