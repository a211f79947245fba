"""The caller's arrays as traced code gets them, where no network's input says what they are."""

from typing import Any, NamedTuple

import numpy as np

from grenade._base.arrays import as_integers, as_numbers, plain
from grenade._base.errors import ShapeError
from grenade._base.shapes import MOST_AXES
from grenade._base.sizes import Extent
from grenade._base.types import BOOL, FLOAT32, FLOAT64, INT64
from grenade._plan import Ports
from grenade._plan.compiled import BOOLEANS
from grenade._program.primitives.elementwise import cast
from grenade._program.primitives.padding import masked, padded
from grenade._program.primitives.sources import load
from grenade._program.trace import Array, current
from grenade._program.types import Axes, Type


class Argument(NamedTuple):
    port: str
    shape: tuple[Extent, ...]
    dtype: np.dtype[Any]
    lengths: str = ""
    """The port that says how much of its second axis is real, if any."""

    def traced(self) -> Array:
        """With all its axes in view."""
        if not self.lengths:
            return self.traced_as(self.shape, ())
        samples, steps, *rest = self.shape
        lengths = load(self.lengths, Type((), INT64, (samples,)))
        return self.traced_as((samples, padded(steps, lengths), *rest), ())

    def traced_as(self, axes: Axes, batch: Axes) -> Array:
        """Floats take the trace's dtype. Integers and booleans stay what they are."""
        x = load(self.port, Type(axes, self.dtype, batch))
        return masked(cast(x, current().dtype) if self.dtype.kind == "f" else x)


def read_argument(port: str, given: Any, ports: Ports, what: str) -> Argument:
    """Checks an array, and adds it to `ports`."""
    array = as_numbers(given, what)
    if array.ndim > MOST_AXES + 1:
        raise ShapeError(f"{what} has {array.ndim} axes, and the limit is {MOST_AXES + 1}")
    if array.dtype.kind in "iu":
        ports[port] = as_integers(array, what).reshape(array.shape)
    else:
        ports[port] = plain(array, FLOAT64 if array.itemsize > 4 else FLOAT32).reshape(array.shape)
    if array.dtype == BOOL:
        ports[BOOLEANS] = (*ports.get(BOOLEANS, ()), port)
    return Argument(port, array.shape, BOOL if array.dtype == BOOL else ports[port].dtype)


def argument_dtype(given: np.dtype[Any]) -> np.dtype[Any]:
    """The dtype in which such numbers need no converting. uint64 does, as it must be checked."""
    return INT64 if given.kind in "iu" and np.can_cast(given, INT64) else given
