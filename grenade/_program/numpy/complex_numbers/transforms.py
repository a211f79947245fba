"""Discrete Fourier transforms, an axis at a time: by a matrix if that is small, or else by NumPy.

A matrix has rows only for the inputs that are not known to be zero, and columns only for the
outputs that are wanted. So a few modes of a long signal cost little, in either direction.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from grenade._program.numpy.complex_numbers.blocks import without_zeros
from grenade._program.numpy.complex_numbers.parts import joined
from grenade._program.numpy.joining import concatenate, pad, stack
from grenade._program.numpy.slicing import sliced
from grenade._program.primitives.complex_numbers import Complex
from grenade._program.primitives.fourier import LargeFFT, multiplicities
from grenade._program.primitives.movement import broadcast_to, move_axis, zeros
from grenade._program.primitives.products import BatchMatMul, MatMul
from grenade._program.primitives.sources import constant
from grenade._program.primitives.views import with_axes
from grenade._program.trace import Array, current

# NumPy's FFT, with the copies to and from it, takes as long as this many multiplications for each
# real number of the signal: about 128 over many rows on one thread, and 384 over a few.
_FFT_COST = 192
_LARGEST_MATRIX = 2**22
_MOST_REPEATED = 2  # the size of the copies of a matrix, over that of the arrays that they multiply
_ELEMENTS_PER_OPERATION = 256  # of the tables that are made here, as the work of tracing is counted


class Transform(NamedTuple):
    """`scale` times the plain sums of fft, ifft, rfft or irfft, of n points along an axis."""

    function: str
    axis: int
    n: int
    scale: float
    wanted: range
    """The places of the result that are computed."""

    @property
    def inputs(self) -> int:
        """How many places it reads."""
        return self.n // 2 + 1 if self.function == "irfft" else self.n

    @property
    def sides(self) -> int:
        """How many parts its result has."""
        return 1 if self.function == "irfft" else 2

    def is_product(self, places: int, parts: int) -> bool:
        """Whether a matrix is faster, for an input of so many places and parts."""
        size = places * parts * len(self.wanted) * self.sides
        numbers = self.n * (2 if self.function in ("fft", "ifft") else 1)
        return size <= min(_FFT_COST * numbers, _LARGEST_MATRIX)


class Spectrum(Complex):
    """A complex array that knows what it is a transform of."""

    signal: tuple[Array, ...]
    transforms: tuple[Transform, ...]

    @property
    def identity(self) -> tuple[Any, ...]:
        return (Spectrum,)  # as its inputs follow from its settings


def transformed(signal: Sequence[Array], transforms: Sequence[Transform]) -> Array:
    """`signal` is a real array, or the two parts of a complex one. Its axes have fixed sizes."""
    whole, axes = [*signal], [each.axis for each in transforms]
    current().work += sum(int(whole[0].shape[axis]) for axis in axes) // _ELEMENTS_PER_OPERATION
    parts, places = without_zeros(whole, axes)
    counts = {axis: len(kept) for axis, kept in places.items()}
    if not all(t.is_product(counts[t.axis], 2) for t in transforms):
        parts, places = whole, {}
    for transform in transforms:
        parts = _along_one_axis(parts, transform, places.pop(transform.axis, None))
    if len(parts) == 1:
        return parts[0]
    spectrum: Array = joined(*parts, mark=Spectrum(tuple(signal), tuple(transforms)))
    return spectrum


def _along_one_axis(
    parts: list[Array], transform: Transform, places: NDArray[Any] | None
) -> list[Array]:
    """`places` says where each of theirs is in the signal, if not just where it seems."""
    axis = transform.axis
    if places is None:
        places = np.arange(int(parts[0].shape[axis]))
    places = places[places < transform.inputs]
    parts = [sliced(x, axis, slice(len(places))) for x in parts]
    if transform.is_product(len(places), len(parts)):
        return _by_matrix(parts, transform, places)
    results = _by_numpy([move_axis(x, axis, -1) for x in parts], transform)
    return [move_axis(y, -1, axis) for y in results]


def _by_matrix(parts: list[Array], transform: Transform, places: NDArray[Any]) -> list[Array]:
    trace, axis, count = current(), transform.axis, len(transform.wanted)
    if not len(places) or not count:
        return [zeros(parts[0].type.with_axis(axis, count))] * transform.sides
    contents = _matrix(transform._replace(axis=0), tuple(places.tolist()), len(parts), trace.dtype)
    trace.work += contents.size // _ELEMENTS_PER_OPERATION
    y = _product(concatenate(parts, axis), constant(contents), axis)
    return [sliced(y, axis, slice(i * count, (i + 1) * count)) for i in range(transform.sides)]


def _product(x: Array, matrix: Array, axis: int) -> Array:
    """x @ matrix along any axis. Where many elements follow it, x need not be transposed."""
    before, after = x.type.axes[:axis], x.type.axes[axis + 1 :]
    rows, columns = map(int, matrix.shape)
    inner = math.prod(size if isinstance(size, int) else 0 for size in after)
    if inner < 2 or rows * columns > _MOST_REPEATED * (rows + columns) * inner:
        return move_axis(MatMul(False)(move_axis(x, axis, -1), matrix, None), -1, axis)
    matrices = broadcast_to(matrix, x.type.with_axes(*before, rows, columns))
    y = BatchMatMul(True, False)(matrices, with_axes(x, *before, rows, inner))
    return with_axes(y, *before, columns, *after)


@functools.lru_cache(maxsize=8)
def _matrix(
    transform: Transform, places: tuple[int, ...], parts: int, dtype: np.dtype[Any]
) -> NDArray[Any]:
    """From the parts of the input, end to end, to those of the output."""
    function, _, n, scale, wanted = transform
    turns = np.outer(places, wanted) % n
    # Exact zeros keep the modes real that should be.
    cos = np.where(np.isin(4 * turns, (n, 3 * n)), 0, np.cos(2 * np.pi / n * turns))
    sin = np.where(2 * turns % n == 0, 0, np.sin(2 * np.pi / n * turns))
    if function == "irfft":
        counts = multiplicities(np.array(places), n)[:, None]
        blocks = [[counts * cos], [counts * -sin]]
    else:
        sin = sin if function == "ifft" else -sin
        blocks = [[cos, sin], [-sin, cos]]
    return np.asarray(scale * np.block(blocks[:parts]) + 0.0, dtype)  # with no -0


def _by_numpy(rows: list[Array], transform: Transform) -> list[Array]:
    function, _, n, scale, wanted = transform
    leading = rows[0].type.axes[:-1]
    widths = [(0, 0)] * len(leading) + [(0, transform.inputs - int(rows[0].shape[-1]))]
    x, *others = (pad(each, widths) for each in rows)
    if function != "rfft":
        pairs = stack([x, *(others or [zeros(x.type)])], -1)
        x = with_axes(pairs, *leading, 2 * transform.inputs)
    y, factor = LargeFFT(function, n)(x), scale * math.sqrt(n)
    sides = transform.sides
    ends = (slice(sides * wanted.start + i, sides * wanted.stop, sides) for i in range(sides))
    return [sliced(y, len(leading), each) * factor for each in ends]
