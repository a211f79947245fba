"""Norms of vectors and matrices, and condition numbers."""

import math
from typing import Any

from grenade._program.numpy.arguments import as_axes, as_floats, as_operand, operation
from grenade._program.numpy.elementwise import computed, where
from grenade._program.numpy.linalg.factorizations import svdvals
from grenade._program.numpy.linalg.operands import MatrixShapeError, as_squares, require_matrices
from grenade._program.numpy.linalg.solving import inv, slogdet
from grenade._program.numpy.reductions import extreme, finished, reduced_axes, root, sum, total
from grenade._program.numpy.shapes import expand_dims, moveaxis
from grenade._program.primitives.linalg.matrices import identity
from grenade._program.primitives.movement import zeros
from grenade._program.trace import Array


def _as_order(given: Any) -> float | str:
    order = given if isinstance(given, str) else as_operand(given)
    if not isinstance(order, int | float | str):
        raise TypeError("ord must be a number, or the name of a matrix's norm")
    return "fro" if order == "f" else order


def _by_sign(order: float, sizes: Array, axes: list[int]) -> Array:
    """The largest or the least. The largest of no sizes is zero."""
    if order > 0 and any(sizes.shape[axis] == 0 for axis in axes):
        return zeros(total(sizes, axes).type)
    return extreme("max" if order > 0 else "min", sizes, axes)


def _of_vectors(x: Array, order: float | str, axes: list[int]) -> Array:
    if isinstance(order, str):
        raise ValueError(f"a vector has no norm of order {order!r:.80}")
    if abs(order) == math.inf:
        return _by_sign(order, abs(x), axes)
    if order in (0, 1):
        return total(abs(x) if order else as_floats(x != 0), axes)
    return root(total(computed("square", x) if order == 2 else abs(x) ** order, axes), 1 / order)


def _of_matrices(x: Array, order: float | str, rows: int, columns: int) -> Array:
    if order == "fro":
        return _of_vectors(x, 2, sorted((rows, columns)))
    if order in ("nuc", 2, -2):
        s = svdvals(moveaxis(x, (rows, columns), (-2, -1)))
        last = [s.ndim - 1]
        y = total(s, last) if isinstance(order, str) else _by_sign(order, s, last)
        return expand_dims(y[..., 0], (rows, columns))
    if isinstance(order, str) or abs(order) not in (1, math.inf):
        raise ValueError(f"a matrix has no norm of order {order!r:.80}")
    added, compared = (rows, columns) if abs(order) == 1 else (columns, rows)
    return _by_sign(order, total(abs(x), reduced_axes(x, added)), [compared])


@operation("linalg.norm")
def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Array:
    axes = reduced_axes(x := as_floats(x), axis)
    if ord is None or len(axes) == 1:
        y = _of_vectors(x, 2 if ord is None else _as_order(ord), axes)
    elif len(axes) == 2:
        y = _of_matrices(x, _as_order(ord), *as_axes(axis, x))
    else:
        raise ValueError(f"a norm is along one axis or two, not {len(axes)}; give an axis")
    return finished(y, axes, keepdims)


@operation("linalg.vector_norm")
def _vector_norm(x: Any, /, *, axis: Any = None, keepdims: Any = False, ord: Any = 2) -> Array:
    axes = reduced_axes(x := as_floats(x), axis)
    return finished(_of_vectors(x, 2 if ord is None else _as_order(ord), axes), axes, keepdims)


@operation("linalg.matrix_norm")
def _matrix_norm(x: Any, /, *, keepdims: Any = False, ord: Any = "fro") -> Array:
    return _norm(x, ord, (-2, -1), keepdims)


@operation("linalg.cond")
def _cond(x: Any, p: Any = None) -> Array:
    a, order = require_matrices(as_floats(x), "np.linalg.cond"), 2 if p is None else _as_order(p)
    if 0 in a.shape[-2:]:
        raise MatrixShapeError("an empty matrix has no condition number")
    if order in (2, -2):
        s = svdvals(a)
        y = s[..., 0] / s[..., -1] if order == 2 else s[..., -1] / s[..., 0]
    else:
        is_singular = slogdet(as_squares(a, "np.linalg.cond")).sign == 0
        regular = where(expand_dims(is_singular, (-2, -1)), identity(a.shape[-1]), a)
        y = _matrix_norm(a, ord=order) * _matrix_norm(inv(regular), ord=order)
        y = where(is_singular, math.nan, y)
    has_nan = sum(computed("isnan", a), (-2, -1)) > 0
    return where(computed("isnan", y) & ~has_nan, math.inf, y)
