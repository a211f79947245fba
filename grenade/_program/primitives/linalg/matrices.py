"""What the primitives on matrices share: masks, products, and calls of NumPy's LAPACK."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np

from grenade._base.blas import in_turn, on_one_thread
from grenade._base.sizes import Extent, volume
from grenade._plan import Graph, Ports, Value
from grenade._program.primitives.callbacks import emit_call
from grenade._program.primitives.elementwise import cast, elementwise, where
from grenade._program.primitives.movement import move_axis
from grenade._program.primitives.products import BatchMatMul
from grenade._program.primitives.sources import CountUp, constant
from grenade._program.primitives.views import with_axes
from grenade._program.trace import Array, Primitive, current
from grenade._program.types import Axes

LARGEST_IN_LANES = 64
"""The side of the largest matrix that the engine factors. LAPACK has the rest."""

_LARGE_BLOCK = 2**24
_SIDES_ON_ONE_THREAD = range(
    32, 1025
)  # smaller ones start no threads, and larger ones gain by them
_TESTS = {"lower": "greater_equal", "upper": "less_equal", "diagonal": "equal"}


class MatrixPrimitive(Primitive):
    """Keeps the matrices of a stack apart."""

    shared_inputs = ()

    def mixed_axes(self, *matrices: Array) -> Axes:
        return tuple(axis for x in matrices for axis in x.type.axes[-2:])


def is_within(size: Extent, most: int) -> bool:
    return isinstance(size, int) and size <= most


def matrix_count(x: Value) -> Extent:
    return volume(x.batch + x.shape[:-2])


def mask_of(part: str, side: Extent) -> Array:
    """True in the "lower" or "upper" triangle of a square, or on its "diagonal"."""
    if is_within(side, LARGEST_IN_LANES):
        return constant(getattr(np, _TESTS[part]).outer(*[np.arange(int(side))] * 2))
    places = cast(CountUp(side)(), current().dtype)
    return elementwise(_TESTS[part], as_columns(places), places)


def identity(side: Extent) -> Array:
    return cast(mask_of("diagonal", side), current().dtype)


def as_columns(x: Array) -> Array:
    return with_axes(x, *x.type.axes, 1)


def as_rows(x: Array) -> Array:
    return with_axes(x, *x.type.axes[:-1], 1, x.type.axes[-1])


def transposed(x: Array) -> Array:
    return move_axis(x, -1, -2)


def product(a: Array, b: Array, *, transpose: str = "") -> Array:
    """Of two stacks that are alike. `transpose` may be "a" or "b"."""
    return BatchMatMul(transpose == "a", transpose == "b")(a, b)


def lower_half(x: Array) -> Array:
    """The lower triangle, with its diagonal halved."""
    side = x.shape[-1]
    return where(mask_of("lower", side), x * where(mask_of("diagonal", side), 0.5, 1.0), 0)


def folded(dx: Array) -> Array:
    """The gradient of a lower triangle, from that of the symmetric matrix which it stands for."""
    return lower_half(dx + transposed(dx))


def emit_lapack(
    graph: Graph, function: Callable[..., Any], y: Sequence[Value], *inputs: Value
) -> None:
    """`function` takes real arrays, and gives one or a tuple of them."""
    place = f"{graph.place}: " if graph.place else ""
    dtypes = [each.dtype for each in y]
    # Until glibc has freed a larger block, it gives NumPy's temporaries back to the system after
    # each call, and faulting them in again takes longer than factoring them.
    np.empty(_LARGE_BLOCK, np.uint8)

    def lapack(ports: Ports, *arrays: Any) -> list[Any]:
        is_limited = max(arrays[0].shape[-2:]) in _SIDES_ON_ONE_THREAD
        threads = on_one_thread() if is_limited else nullcontext()
        try:
            with np.errstate(all="ignore"), in_turn, threads:
                found = function(*arrays)
        except np.linalg.LinAlgError as error:
            raise np.linalg.LinAlgError(f"{place}{error}") from None
        results = found if isinstance(found, tuple) else (found,)
        return [*map(np.ascontiguousarray, results, dtypes)]

    emit_call(graph, lapack, y, inputs, essential=False, is_pure=True)
