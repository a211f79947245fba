"""`solve_triangular`, which NumPy lacks, for traced arrays and real ones."""

import math

import numpy as np

from grenade._base.errors import ShapeError
from grenade._base.types import ArrayLike
from grenade._plan.operations import call
from grenade._program.numpy.arguments import as_flag, holds_traced
from grenade._program.operators import apply
from grenade._program.public_array import Array


def solve_triangular(a: ArrayLike, b: ArrayLike, *, lower: bool = False) -> Array:
    """The x for which a @ x is b, where a is triangular.

    Stacks broadcast, as in `np.linalg.solve`. A zero on the diagonal is a `np.linalg.LinAlgError`.

    Args:
        a: Square matrices, as (..., n, n). Only one triangle is read.
        b: One vector (n,), or matrices (..., n, columns).
        lower: Whether to read the lower triangle, and not the upper.

    Examples:
        >>> g.solve_triangular([[2, 0], [1, 1]], [4, 5], lower=True).tolist()
        [2.0, 3.0]
    """
    if holds_traced((a, b)):
        return apply("solve_triangular", a, b, lower)
    a, b = np.asarray(a), np.asarray(b)
    if a.dtype.kind not in "biuf" or b.dtype.kind not in "biuf":
        raise TypeError(f"solve_triangular takes real numbers, not {a.dtype} and {b.dtype}")
    if a.ndim < 2 or a.shape[-2] != a.shape[-1]:
        raise np.linalg.LinAlgError(
            f"solve_triangular needs square matrices, not the shape {a.shape}"
        )
    if b.ndim == 0 or b.shape[max(b.ndim - 2, 0)] != a.shape[-1]:
        raise ShapeError(
            f"solve_triangular needs a b with as many rows as a, not the shapes {a.shape} and"
            f" {b.shape}"
        )
    if b.ndim == 1:
        return solve_triangular(a, b[:, None], lower=lower)[..., 0]
    dtype = np.dtype(np.float32 if a.dtype == b.dtype == np.float32 else np.float64)
    stack, is_shared = np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.ndim == 2
    a = np.require(a if is_shared else np.broadcast_to(a, stack + a.shape[-2:]), dtype, ["C", "A"])
    b = np.require(np.broadcast_to(b, stack + b.shape[-2:]), dtype, ["C", "A"])
    x, part = np.empty(b.shape, dtype), "lower" if as_flag(lower, "lower") else "upper"
    sizes = math.prod(stack), *b.shape[-2:]
    call("solve_triangular", dtype, a, b, x, *sizes, part, False, is_shared, False)
    return x
