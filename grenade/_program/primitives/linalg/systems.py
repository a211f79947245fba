"""Linear systems, Cholesky factors and determinants: small ones in lanes, large ones by LAPACK."""

from typing import Any

import numpy as np

from grenade._plan import Graph, Value
from grenade._program.primitives.elementwise import times, where
from grenade._program.primitives.linalg.matrices import (
    LARGEST_IN_LANES,
    MatrixPrimitive,
    as_columns,
    emit_lapack,
    folded,
    is_within,
    lower_half,
    mask_of,
    matrix_count,
    product,
    transposed,
)
from grenade._program.primitives.movement import Concatenate, Diagonal, Spread, StridedSlice
from grenade._program.primitives.products import OuterSum
from grenade._program.primitives.reductions import Sum
from grenade._program.primitives.views import view, with_axes
from grenade._program.trace import Array
from grenade._program.types import Type

# Beyond this many rows or columns, a triangular system fills vectors by itself.
_LARGEST_TRIANGLE_IN_LANES = 16
_LARGEST_BY_ROWS = 16  # beyond which the fourth power of the side costs too much
_MOST_HALVINGS = 3


class Solve(MatrixPrimitive):
    """a⁻¹ b, for stacks that are alike, or for one matrix and a stack of single columns."""

    part: str = "whole"
    """Or the triangle of a that is read: "lower" or "upper"."""
    transposes: bool = False
    spares_zeros: bool = False
    """Whether a b of zeros gives zeros even if a is singular. Gradients need that, as a loop keeps
    zeros in the place of the matrices of its padding."""

    def type(self, a: Array, b: Array) -> Type:
        return b.type

    def gradient(self, dy: Array, x: Array, a: Array, b: Array) -> list[Any]:
        db = self.but(transposes=not self.transposes, spares_zeros=True)(a, dy)

        def da() -> Array:
            left, right = (x, -db) if self.transposes else (-db, x)
            if len(a.type.all_axes) < len(b.type.all_axes):
                whole = OuterSum()(*(with_axes(v, *v.type.axes[:-1]) for v in (left, right)))
            else:
                whole = product(left, right, transpose="b")
            is_whole = self.part == "whole"
            return whole if is_whole else where(mask_of(self.part, a.shape[-1]), whole, 0)

        return [da, db]

    def emit(self, graph: Graph, x: Value, a: Value, b: Value) -> None:
        side, columns = b.shape[-2:]
        is_triangular = self.part != "whole"
        if not (is_triangular or is_within(side, LARGEST_IN_LANES)):
            return emit_lapack(graph, self._by_lapack, [x], a, b)
        is_small = all(is_within(size, _LARGEST_TRIANGLE_IN_LANES) for size in (side, columns))
        graph.emit(
            "solve_triangular" if is_triangular and not is_small else "solve",
            a=a,
            b=b,
            x=x,
            count=matrix_count(b),
            side=side,
            columns=columns,
            part=self.part,
            transposed=self.transposes,
            shared=len(a.batch + a.shape) < len(b.batch + b.shape),
            spares_zeros=self.spares_zeros,
        )

    def _by_lapack(self, a: Any, b: Any) -> Any:
        if not b.size or (self.spares_zeros and not b.any()):
            return b
        a = a.mT if self.transposes else a
        if a.ndim < b.ndim:
            return np.linalg.solve(a, b.reshape(-1, len(a)).T).T
        if self.spares_zeros:
            a = np.where(b.any((-2, -1), keepdims=True), a, np.eye(a.shape[-1], dtype=a.dtype))
        return np.linalg.solve(a, b)


class Cholesky(MatrixPrimitive):
    """The lower factor, from a's lower triangle."""

    def type(self, a: Array) -> Type:
        return a.type

    def gradient(self, dy: Array, y: Array, a: Array) -> list[Array]:
        return [_through_factor(y, dy, _MOST_HALVINGS)]

    def emit(self, graph: Graph, y: Value, a: Value) -> None:
        if not is_within(a.columns, LARGEST_IN_LANES):
            return emit_lapack(graph, np.linalg.cholesky, [y], a)
        graph.emit("cholesky", a=a, y=y, count=matrix_count(a), side=a.columns)


def _through_factor(y: Array, dy: Array, halvings: int) -> Array:
    """The gradient of a Cholesky factor's matrix. By blocks, it skips most of the zeros."""
    solve, side = Solve("lower", transposes=True, spares_zeros=True), y.shape[-1]
    if not (halvings and isinstance(side, int) and side > 2 * LARGEST_IN_LANES):
        middle = lower_half(product(y, dy, transpose="a"))
        return folded(solve(y, transposed(solve(y, middle))))
    first, second, axis = range(side // 2), range(side // 2, side), y.ndim - 2

    def blocks(rows: range, columns: range) -> tuple[Array, Array]:
        down, across = (
            StridedSlice(axis + i, each.start, len(each)) for i, each in enumerate((rows, columns))
        )
        return across(down(y)), across(down(dy))

    (top, dtop), (corner, dcorner) = blocks(first, first), blocks(second, first)
    dbottom = _through_factor(*blocks(second, second), halvings - 1)
    turned = solve(top, transposed(dcorner - product(dbottom + transposed(dbottom), corner)))
    dtop = _through_factor(top, dtop - product(turned, corner), halvings - 1)
    below = Concatenate(axis + 1)(transposed(turned), dbottom)
    return Concatenate(axis)(Spread(axis + 1, 0, side)(dtop), below)


class Determinant(MatrixPrimitive):
    """A row for each matrix: of its determinant, or of that one's sign and the log of its size."""

    as_logarithm: bool

    def type(self, a: Array) -> Type:
        return a.type.with_axes(*a.type.axes[:-2], 2 if self.as_logarithm else 1)

    def gradient(self, dy: Array, y: Array, a: Array) -> list[Array]:
        if not self.as_logarithm:
            return [times(as_columns(dy), Cofactors()(a))]
        scale = as_columns(StridedSlice(y.ndim - 1, 1, 1)(dy))
        scaled = view(where(mask_of("diagonal", a.shape[-1]), scale, 0), a.type)
        return [Solve(transposes=True, spares_zeros=True)(a, scaled)]

    def emit(self, graph: Graph, y: Value, a: Value) -> None:
        if not is_within(a.columns, LARGEST_IN_LANES):
            return emit_lapack(graph, self._by_lapack, [y], a)
        sizes = {"count": matrix_count(a), "side": a.columns}
        graph.emit("determinant", a=a, y=y, as_logarithm=self.as_logarithm, **sizes)

    def _by_lapack(self, a: Any) -> Any:
        return np.stack(np.linalg.slogdet(a), -1) if self.as_logarithm else np.linalg.det(a)


class Cofactors(MatrixPrimitive):
    """The gradient of the determinant: det(a) a⁻ᵀ, where a has an inverse."""

    def type(self, a: Array) -> Type:
        return a.type

    def gradient(self, dy: Array, y: Array, a: Array) -> list[Array]:
        side, last = a.shape[-1], a.ndim - 1
        if not is_within(side, _LARGEST_BY_ROWS):
            moved = Solve(spares_zeros=True)(a, dy)
            trace = as_columns(Sum(last - 1, last)(Diagonal()(moved)))
            return [trace * y - product(y, moved, transpose="b")]
        # The determinant is linear in each row. So its derivative along dy is a sum of
        # determinants, each with one row of dy, and this holds for a singular matrix too.
        is_chosen = as_columns(mask_of("diagonal", side))
        each = a.type.with_axis(-2, 1, side)
        terms = self(where(is_chosen, view(dy, each), view(a, each)))
        return [view(Sum(last - 1, last)(where(is_chosen, 0, terms)), a.type)]

    def emit(self, graph: Graph, y: Value, a: Value) -> None:
        if not is_within(a.columns, LARGEST_IN_LANES):
            return emit_lapack(graph, _cofactors, [y], a)
        graph.emit("cofactors", a=a, y=y, count=matrix_count(a), side=a.columns)


def _cofactors(a: Any) -> Any:
    a = a.astype(float)
    determinants = np.linalg.det(a)[..., None, None]
    if determinants.all():
        return determinants * np.linalg.inv(a).mT
    is_finite = np.isfinite(a).all((-2, -1), keepdims=True)
    u, s, vh = np.linalg.svd(np.where(is_finite, a, 0))
    others = np.where(np.eye(s.shape[-1], dtype=bool), 1, s[..., None, :]).prod(-1)
    others *= np.sign(np.linalg.det(u) * np.linalg.det(vh))[..., None]
    return np.where(is_finite, u * others[..., None, :] @ vh, np.nan)
