"""Programs: equations over typed arrays, which can be differentiated and then become a plan.

    trace → differentiate → simplify → fuse → emit

Nothing here knows layers. `primitives/` holds all that is known of each operation, and `numpy/`
what NumPy's functions mean in primitives.
"""

from grenade._program import numpy as numpy
from grenade._program.emit import emit
from grenade._program.gradient import gradients
from grenade._program.trace import Array, Equation, Primitive, Trace, current
from grenade._program.types import Padded, Type

__all__ = [
    "Array",
    "Equation",
    "Padded",
    "Primitive",
    "Trace",
    "Type",
    "current",
    "emit",
    "gradients",
]
