"""Factorizations with orthogonal factors. LAPACK makes them, so their signs are NumPy's.

The vectors of two equal values have no derivative. A gradient that reaches them is not finite, and
`times` keeps that from one which does not.
"""

import functools
import math
import operator
from collections.abc import Container
from typing import Any

import numpy as np

from grenade._plan import Graph, Value
from grenade._program.primitives.elementwise import times, where
from grenade._program.primitives.linalg.matrices import (
    MatrixPrimitive,
    as_columns,
    as_rows,
    emit_lapack,
    folded,
    lower_half,
    mask_of,
    product,
    transposed,
)
from grenade._program.primitives.linalg.systems import Solve
from grenade._program.primitives.movement import Concatenate, StridedSlice, zeros
from grenade._program.primitives.reductions import Extreme
from grenade._program.trace import Array, Equation, Primitive, present
from grenade._program.types import Axes, Type


def _columns(x: Array, start: int, stop: int) -> Array:
    return (
        x if (start, stop) == (0, x.shape[-1]) else StridedSlice(x.ndim - 1, start, stop - start)(x)
    )


def _sides(a: Array) -> tuple[int, int]:
    return int(a.shape[-2]), int(a.shape[-1])


def _or_zeros(dx: Array | None, x: Array) -> Array:
    return zeros(x.type) if dx is None else dx


def _over_pairs(x: Array, divisors: Array) -> Array:
    """x / divisors, with zeros on the diagonal."""
    return times(x, 1 / where(mask_of("diagonal", x.shape[-1]), math.inf, divisors))


def _thin(basis: Array, dbasis: Array, count: int) -> tuple[Array, Array]:
    """The first columns of a basis, and their gradient.

    The rest are any that complete it, so a function that a turn among them would change has none.
    """
    first, dfirst = _columns(basis, 0, count), _columns(dbasis, 0, count)
    if (total := int(basis.shape[-1])) == count:
        return first, dfirst
    rest, drest = _columns(basis, count, total), _columns(dbasis, count, total)
    turn = product(rest, drest, transpose="a")
    largest = Extreme(turn.ndim - 2, turn.ndim, "max")
    noise = largest(abs(drest)) * float(np.finfo(basis.dtype).eps) ** 0.5
    dfirst = where(largest(abs(turn - transposed(turn))) > noise, math.nan, dfirst)
    return first, dfirst - product(rest, product(drest, first, transpose="a"))


class _Spectrum(MatrixPrimitive):
    """Gives values and then vectors, which are left out if nothing needs them."""

    def narrowed(self, equation: Equation, needed: Container[Array | None]) -> Equation:
        values, *vectors = equation.outputs
        if any(each in needed for each in present(vectors)):
            return equation
        return equation._replace(outputs=(values, *(None for _ in vectors)))


class Eigh(_Spectrum):
    """Of the symmetric matrix that has a's lower or upper triangle."""

    upper: bool

    def type(self, a: Array) -> tuple[Type, ...]:
        return a.type.with_axis(-1), a.type

    def gradient(self, dy: Any, y: tuple[Array, Array], a: Array) -> list[Array]:
        (dvalues, dvectors), (values, vectors) = dy, y
        left = [] if dvalues is None else [vectors * as_rows(dvalues)]
        if dvectors is not None:
            turns = product(vectors, dvectors, transpose="a")
            left.append(product(vectors, _over_pairs(turns, as_rows(values) - as_columns(values))))
        da = folded(product(functools.reduce(operator.add, left), vectors, transpose="b"))
        return [transposed(da) if self.upper else da]

    def emit(self, graph: Graph, y: tuple[Value | None, ...], a: Value) -> None:
        function = np.linalg.eigh if y[1] else np.linalg.eigvalsh
        triangle = "U" if self.upper else "L"
        emit_lapack(graph, functools.partial(function, UPLO=triangle), [*filter(None, y)], a)


class SVD(_Spectrum):
    """Gives s, u and vh, in that order."""

    full_matrices: bool

    def type(self, a: Array) -> tuple[Type, ...]:
        (rows, columns), stack = _sides(a), a.type.axes[:-2]
        count = min(rows, columns)
        left, right = (rows, columns) if self.full_matrices else (count, count)
        return tuple(
            a.type.with_axes(*stack, *own) for own in ([count], (rows, left), (right, columns))
        )

    def gradient(self, dy: Any, y: tuple[Array, Array, Array], a: Array) -> list[Array]:
        (ds, du, dvh), (s, u, vh) = dy, y
        count, v = int(s.shape[-1]), transposed(vh)
        if du is None and dvh is None:
            scaled = _columns(u, 0, count) * as_rows(ds)
            return [product(scaled, _columns(v, 0, count), transpose="b")]
        u, du = _thin(u, _or_zeros(du, u), count)
        v, dv = _thin(v, transposed(_or_zeros(dvh, vh)), count)
        left, right = product(u, du, transpose="a"), product(v, dv, transpose="a")
        together = _over_pairs(left + right, as_rows(s) - as_columns(s))
        apart = _over_pairs(left - right, as_rows(s) + as_columns(s))
        middle = (together + apart + transposed(together - apart)) / 2
        if ds is not None:
            middle = middle + where(mask_of("diagonal", count), as_rows(ds), 0)
        # The vectors of the longer side can also leave the space that they span.
        if a.shape[-2] > count:
            outside = times(du - product(u, left), 1 / as_rows(s))
            return [product(product(u, middle) + outside, v, transpose="b")]
        turned = product(v, middle, transpose="b")
        if a.shape[-1] > count:
            turned = turned + times(dv - product(v, right), 1 / as_rows(s))
        return [product(u, turned, transpose="b")]

    def emit(self, graph: Graph, y: tuple[Value | None, ...], a: Value) -> None:
        function = functools.partial(self._by_lapack, has_vectors=y[1] is not None)
        emit_lapack(graph, function, [*filter(None, y)], a)

    def _by_lapack(self, a: Any, *, has_vectors: bool) -> Any:
        if np.isinf(a).any():  # from which LAPACK may never return, nor could Ctrl-C stop it
            is_infinite = np.isinf(a).any((-2, -1))
            a[is_infinite] = 0
            for each in (results := self._by_lapack(a, has_vectors=has_vectors)):
                each[is_infinite] = np.nan
            return results
        if not has_vectors:
            return (np.linalg.svdvals(a),)
        u, s, vh = np.linalg.svd(a, self.full_matrices)
        return s, u, vh


class QR(MatrixPrimitive):
    complete: bool

    def type(self, a: Array) -> tuple[Type, ...]:
        rows, columns = _sides(a)
        inner = rows if self.complete else min(rows, columns)
        return a.type.with_axis(-1, inner), a.type.with_axis(-2, inner)

    def gradient(self, dy: Any, y: tuple[Array, Array], a: Array) -> list[Array]:
        (q, r), (rows, columns) = y, _sides(a)
        count = min(rows, columns)
        q, dq = _thin(q, _or_zeros(dy[0], q), count)
        r, dr = (StridedSlice(a.ndim - 2, 0, count)(x) for x in (r, _or_zeros(dy[1], r)))
        if columns <= rows:
            return [self._of_tall(q, dq, r, dr)]
        # A wide matrix is a square one that decides q, and more columns that are only turned by it.
        rest, drest = _columns(a, count, columns), _columns(dr, count, columns)
        dq = dq + product(rest, drest, transpose="b")
        dsquare = self._of_tall(q, dq, _columns(r, 0, count), _columns(dr, 0, count))
        return [Concatenate(a.ndim - 1)(dsquare, product(q, drest))]

    @staticmethod
    def _of_tall(q: Array, dq: Array, r: Array, dr: Array) -> Array:
        half = lower_half(product(r, dr, transpose="b") - product(dq, q, transpose="a"))
        scaled = dq + product(q, half + transposed(half))
        return transposed(Solve("upper", spares_zeros=True)(r, transposed(scaled)))

    def emit(self, graph: Graph, y: tuple[Value, ...], a: Value) -> None:
        mode = "complete" if self.complete else "reduced"
        emit_lapack(graph, functools.partial(np.linalg.qr, mode=mode), y, a)


class PseudoInverse(Primitive):
    """Gives p, which is v diag(reciprocals) uᵀ, a gradient that equal singular values do not harm.

    a is not wide. The singular values that have been dropped have `reciprocals` of zero.
    """

    def type(self, a: Array, p: Array, *factors: Array) -> Type:
        return p.type

    def mixed_axes(self, a: Array, p: Array, *factors: Array) -> Axes:
        return ()

    def gradient(self, dy: Array, y: Array, a: Array, p: Array, *factors: Array) -> list[Array]:
        # Golub and Pereyra's formula, which takes the dropped values for zeros.
        dt, inner = transposed(dy), product(y, dy, transpose="b")
        within = inner - product(inner, product(y, a))
        da = product(dt - product(a, inner), product(y, y, transpose="b"))
        da = da + product(y, within, transpose="a")
        da = da - product(y, product(dy, y, transpose="b"), transpose="a")
        return [da + self._of_dropped(dt, *factors)]

    @staticmethod
    def _of_dropped(dt: Array, u: Array, s: Array, v: Array, reciprocals: Array) -> Array:
        """What each pair of a kept and a dropped value adds, by their ratio."""
        ratios = as_columns(reciprocals) * as_rows(where(reciprocals, 0, s))
        across = ratios * as_columns(reciprocals) ** 2 / (1 - ratios**2)
        along, turned = across * ratios, product(u, product(dt, v), transpose="a")
        middle = (along + transposed(along)) * turned
        middle = middle + (across + transposed(across)) * transposed(turned)
        return product(product(u, middle), v, transpose="b")

    def emit(self, graph: Graph, y: Value, a: Value, p: Value, *factors: Value) -> Value:
        return p
