"""What NumPy checks of values, checked when the program runs."""

from typing import Any

from grenade._base.errors import FreeSizeError, ShapeError
from grenade._base.sizes import Size
from grenade._base.types import INT64
from grenade._program.numpy.arguments import as_array
from grenade._program.numpy.elementwise import where
from grenade._program.numpy.gathering import passing
from grenade._program.numpy.steps import keep_batch_first, real_steps
from grenade._program.primitives.elementwise import cast
from grenade._program.primitives.tables import RequireIndices
from grenade._program.trace import Array
from grenade._program.types import Padded


def require(holds: Any, kind: str) -> None:
    """Every element must be true. Each kind has its message in cpp/kernels/sparse/tables.cpp."""
    passing(cast(where(holds, 0, 1), INT64), RequireIndices(1, kind))


def require_length(x: Array, axis: int, least: int, what: str) -> None:
    """An empty sequence passes, as it does everywhere."""
    keep_batch_first(x, f"{what} along the batch", unless=axis != 0)
    size, is_padded = x.shape[axis], isinstance(x.type.axes[axis], Padded)
    if isinstance(size, int) and size < least:
        raise ShapeError(f"{what} needs {least} or more along axis {axis} of the shape {x.shape}")
    if isinstance(size, Size) and not (is_padded or x.type.batch):
        raise FreeSizeError(size, what)
    if least > 1 and (is_padded or isinstance(size, Size)):
        steps = as_array(real_steps(x, axis))
        require((steps >= least) | (steps == 0), "too short")
