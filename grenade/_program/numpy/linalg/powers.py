"""Products of many matrices, and `np.linalg`'s names for the diagonal and the trace."""

import functools
from typing import Any

from grenade._base.sizes import Size
from grenade._program.numpy.arguments import as_array, as_arrays, as_int, operation
from grenade._program.numpy.building import diagonal
from grenade._program.numpy.linalg.operands import MatrixShapeError, require_squares
from grenade._program.numpy.linalg.solving import inv
from grenade._program.numpy.products import matmul
from grenade._program.numpy.reductions import sum
from grenade._program.primitives.elementwise import cast
from grenade._program.primitives.linalg.matrices import mask_of
from grenade._program.primitives.movement import broadcast_to
from grenade._program.trace import Array

_MOST_ORDERED = 32  # finding the best order takes the cube of this
_USUAL_FREE_SIZE = 100


@operation("linalg.diagonal")
def _diagonal(x: Any, /, *, offset: Any = 0) -> Array:
    return diagonal(x, offset, -2, -1)


@operation("linalg.trace")
def _trace(x: Any, /, *, offset: Any = 0, dtype: Any = None) -> Array:
    return sum(diagonal(x, offset, -2, -1), -1, dtype)


@operation("linalg.matrix_power")
def _matrix_power(a: Any, n: Any) -> Array:
    x, power = require_squares(as_array(a), "np.linalg.matrix_power"), as_int(n, "the power")
    if power == 0:
        return broadcast_to(cast(mask_of("diagonal", x.shape[-1]), x.dtype), x.type)
    y = base = inv(x) if power < 0 else x
    for digit in f"{abs(power):b}"[1:]:
        y = matmul(y, y)
        y = matmul(y, base) if digit == "1" else y
    return y


def _in_cheapest_order(factors: list[Array]) -> Array:
    rows = factors[0].shape[0] if factors[0].ndim == 2 else 1
    sides = [rows, *(x.shape[0] for x in factors[1:]), *(factors[-1].shape[1:] or [1])]
    sizes = [_USUAL_FREE_SIZE if isinstance(side, Size) else side for side in sides]

    @functools.cache
    def cheapest(start: int, stop: int) -> tuple[int, int]:
        """The multiplications in a run of the factors, and where it is best split."""
        outer = sizes[start] * sizes[stop]
        ways = (
            (cheapest(start, split)[0] + cheapest(split, stop)[0] + outer * sizes[split], split)
            for split in range(start + 1, stop)
        )
        return min(ways, default=(0, start))

    def multiplied(start: int, stop: int) -> Array:
        if stop == start + 1:
            return factors[start]
        _, split = cheapest(start, stop)
        return matmul(multiplied(start, split), multiplied(split, stop))

    return multiplied(0, len(factors))


@operation("linalg.multi_dot")
def _multi_dot(arrays: Any) -> Array:
    if len(factors := as_arrays(arrays)) < 2:
        raise ValueError("np.linalg.multi_dot needs at least two arrays")
    first, *middle, last = factors
    if not middle:
        return first.dot(last)
    if {first.ndim, last.ndim} - {1, 2} or any(x.ndim != 2 for x in middle):
        raise MatrixShapeError("np.linalg.multi_dot takes matrices, and a vector at either end")
    if len(factors) > _MOST_ORDERED:
        return functools.reduce(matmul, factors)
    return _in_cheapest_order(factors)
