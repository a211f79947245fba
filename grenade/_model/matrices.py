"""Where a network's matrices lie in the port "packed": as copies in floats, or else in int8."""

import math
from collections.abc import Iterable, Mapping
from itertools import accumulate, pairwise
from typing import TypeAlias

from grenade._base.quantization import packed_bytes
from grenade._base.tensors import Layout
from grenade._base.types import FloatType
from grenade._program.packing import MatrixUse
from grenade._program.primitives.packed import PackedMatrix

Matrices: TypeAlias = Mapping[str, PackedMatrix]
"""By the parameter's key."""

_WIDEST_VECTOR, _CACHE_LINE = 16, 64
# Smaller matrices go by other methods, which read them where they are.
_LEAST_OUTPUTS, _LEAST_DEPTH, _LEAST_FILTERS = 16, 13, 32


def parameter_uses(uses: Iterable[MatrixUse], parameters: Layout) -> list[tuple[str, MatrixUse]]:
    """Those of shape inference, in which each array has a port of its own, with their keys."""
    keyed = ((use.port.removeprefix("parameters:"), use) for use in uses)
    entries = parameters.entries
    return [(key, use) for key, use in keyed if key in entries and not entries[key].transposed]


def orientations(uses: Iterable[tuple[str, MatrixUse]]) -> dict[str, bool]:
    """Whether each matrix has a row for each output, in its first use."""
    found: dict[str, bool] = {}
    for key, use in uses:
        found.setdefault(key, use.transposed)
    return found


def in_floats(transposed: Mapping[str, bool], parameters: Layout, dtype: FloatType) -> Matrices:
    shapes = _outputs_and_depths(transposed, parameters)
    sizes = {
        key: (outputs + -outputs % _WIDEST_VECTOR) * depth * dtype.itemsize
        for key, (outputs, depth) in shapes.items()
        if _is_worth_packing(outputs, depth, parameters.entries[key].shape)
    }
    states = len(sizes) + -len(sizes) % _CACHE_LINE  # a byte for each, before them all
    placed = _end_to_end(sizes, shapes, transposed, states)
    return {
        key: matrix._replace(taps=_taps(parameters.entries[key].shape), state=number)
        for number, (key, matrix) in enumerate(placed.items())
    }


def _is_worth_packing(outputs: int, depth: int, shape: tuple[int, ...]) -> bool:
    if _taps(shape):  # a convolution has other ways to fill its lanes
        return outputs >= _LEAST_FILTERS and -outputs % _WIDEST_VECTOR <= outputs // 4 and depth > 0
    return outputs >= _LEAST_OUTPUTS and depth >= _LEAST_DEPTH


def _taps(shape: tuple[int, ...]) -> int:
    return math.prod(shape[2:]) if len(shape) > 2 else 0


def in_int8(transposed: Mapping[str, bool], parameters: Layout) -> Matrices:
    shapes = _outputs_and_depths(transposed, parameters)
    sizes = {key: packed_bytes(*shape) for key, shape in shapes.items()}
    return _end_to_end(sizes, shapes, transposed)


def _outputs_and_depths(
    transposed: Mapping[str, bool], parameters: Layout
) -> dict[str, tuple[int, int]]:
    shapes = {key: parameters.entries[key].shape for key in transposed}
    matrices = {key: (rows, math.prod(rest)) for key, (rows, *rest) in shapes.items()}
    return {key: (a, b) if transposed[key] else (b, a) for key, (a, b) in matrices.items()}


def _end_to_end(
    sizes: Mapping[str, int],
    shapes: Mapping[str, tuple[int, int]],
    transposed: Mapping[str, bool],
    start: int = 0,
) -> Matrices:
    edges = [*accumulate(sizes.values(), initial=start)]
    return {
        key: PackedMatrix(*shapes[key], transposed[key], *span, edges[-1])
        for key, span in zip(sizes, pairwise(edges), strict=True)
    }
