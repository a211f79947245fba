"""Linear systems, inverses, Cholesky factors and determinants.

A square matrix may have a row and a column for each step of a padded sequence.
"""

from typing import Any, NamedTuple

from grenade._base.errors import ShapeError
from grenade._base.sizes import volume
from grenade._program.numpy.arguments import (
    as_axes,
    as_flag,
    as_floats,
    as_int,
    check_size,
    listed,
    operation,
)
from grenade._program.numpy.elementwise import computed
from grenade._program.numpy.linalg.operands import (
    MatrixShapeError,
    as_squares,
    with_identity_padding,
)
from grenade._program.numpy.shapes import moveaxis, ravel, reshape, swapaxes
from grenade._program.numpy.steps import bare, keep_batch_first, lets_padding_in
from grenade._program.primitives.elementwise import stop_gradient
from grenade._program.primitives.linalg.matrices import as_columns, identity, transposed
from grenade._program.primitives.linalg.systems import Cholesky, Determinant, Solve
from grenade._program.primitives.movement import StridedSlice, broadcast_to
from grenade._program.primitives.sources import literal
from grenade._program.primitives.views import view, with_axes
from grenade._program.trace import Array


class SlogdetResult(NamedTuple):
    sign: Array
    logabsdet: Array


def _in_one_stack(a: Array, b: Array) -> list[Array]:
    """Stacks broadcast as the operands of arithmetic do, lengths and all."""
    stacks = [x.type.with_axes(*x.type.axes[:-2], 1, 1) for x in (a, b)]
    if stacks[0] == stacks[1]:
        return [a, b]
    ones = computed("multiply", *(broadcast_to(literal(1), stack) for stack in stacks))
    return [computed("multiply", ones, x) for x in (a, b)]


def _solved(a: Array, b: Array, part: str, what: str) -> Array:
    """b is one vector, or else matrices."""
    if not b.ndim or b.shape[rows := max(b.ndim - 2, 0)] != a.shape[-1]:
        is_vectors = b.ndim > 1 and b.shape[-1] == a.shape[-1]
        raise ShapeError(
            f"{what} needs a b with as many rows as a, not the shapes {a.shape} and {b.shape}",
            fix="for a stack of vectors, give b[..., None]" if is_vectors else "",
        )
    if b.type.axes[rows] != a.type.axes[-1]:
        raise lets_padding_in(f"{what} with a matrix that does not have b's lengths")
    keep_batch_first(b, f"{what} along the batch", unless=rows != 0)
    if b.ndim == 1:
        x = _solved(a, as_columns(b), part, what)
        return with_axes(x, *x.type.axes[:-1])
    if len(a.type.all_axes) == 2:  # which is factored once, for all the columns of all the samples
        columns = transposed(b)
        x = Solve(part)(with_identity_padding(a), as_columns(columns))
        return transposed(view(x, columns.type))
    a, b = _in_one_stack(a, b)
    check_size(a.shape)
    return view(Solve(part)(with_identity_padding(a), bare(b, (b.ndim - 2, b.ndim - 1))), b.type)


@operation("linalg.solve")
def solve(a: Any, b: Any) -> Array:
    what = "np.linalg.solve"
    return _solved(as_squares(a, what), as_floats(b), "whole", what)


@operation("solve_triangular")
def _solve_triangular(a: Any, b: Any, lower: Any = False) -> Array:
    what, part = "solve_triangular", "lower" if as_flag(lower, "lower") else "upper"
    return _solved(as_squares(a, what), as_floats(b), part, what)


@operation("linalg.inv")
def inv(a: Any) -> Array:
    x = as_squares(a, what := "np.linalg.inv")
    return _solved(x, broadcast_to(identity(x.shape[-1]), x.type), "whole", what)


@operation("linalg.tensorsolve")
def _tensorsolve(a: Any, b: Any, axes: Any = None) -> Array:
    x, y = as_floats(a), as_floats(b)
    if axes is not None:
        moved = as_axes(listed(axes), x)
        x = moveaxis(x, moved, range(-len(moved), 0))
    side = volume(shape := x.shape[y.ndim - x.ndim :])
    if x.size != side * side:
        raise MatrixShapeError(f"np.linalg.tensorsolve cannot make a square of the shape {x.shape}")
    return reshape(solve(reshape(x, (side, side)), ravel(y)), shape)


@operation("linalg.tensorinv")
def _tensorinv(a: Any, ind: Any = 2) -> Array:
    x, count = as_floats(a), as_int(ind, "ind", 1)
    first, rest = x.shape[:count], x.shape[count:]
    return reshape(inv(reshape(x, (volume(rest), volume(first)))), rest + first)


@operation("linalg.cholesky")
def _cholesky(a: Any, /, *, upper: Any = False) -> Array:
    x = as_squares(a, "np.linalg.cholesky")
    if as_flag(upper, "upper"):
        return swapaxes(_cholesky(swapaxes(x, -1, -2)), -1, -2)
    return view(Cholesky()(with_identity_padding(x)), x.type)


@operation("linalg.det")
def _det(a: Any) -> Array:
    y = Determinant(as_logarithm=False)(with_identity_padding(as_squares(a, "np.linalg.det")))
    return with_axes(y, *y.type.axes[:-1])


@operation("linalg.slogdet")
def slogdet(a: Any) -> SlogdetResult:
    y = Determinant(as_logarithm=True)(with_identity_padding(as_squares(a, "np.linalg.slogdet")))
    sign, size = (with_axes(StridedSlice(y.ndim - 1, i, 1)(y), *y.type.axes[:-1]) for i in (0, 1))
    return SlogdetResult(stop_gradient(sign), size)
