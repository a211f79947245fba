"""From a complex array to its real and imaginary parts, and back."""

from typing import Any

import numpy as np

from grenade._base.blame import users_line
from grenade._base.types import FLOAT64
from grenade._program import refusals
from grenade._program.numpy.arguments import as_floats, is_complex
from grenade._program.primitives.complex_numbers import Complex
from grenade._program.primitives.elementwise import cast
from grenade._program.primitives.movement import broadcast_to, zeros
from grenade._program.trace import Array, current, present
from grenade._program.types import broadcast


def split(z: Any) -> tuple[Any, Any]:
    """The real and imaginary parts, in the form of z: traced, constant, a list, or None."""
    if z is None:
        return None, None
    if isinstance(z, list | tuple):
        pairs = [*map(split, z)]
        return [real for real, _ in pairs], [imag for _, imag in pairs]
    if isinstance(z, Array) and is_complex(z):
        real, imag = present(current().producer(z).inputs)
        return real, imag
    if isinstance(z, np.ndarray | np.generic | complex | float | int):
        return z.real, z.imag
    x = as_floats(z)
    return x, zeros(x.type)


def parts(z: Any) -> tuple[Any, Any]:
    """The real and imaginary parts as traced floats. A real array's imaginary part is one zero."""
    real, imag = split(z) if is_complex(z) else (z, 0.0)
    return as_floats(real), as_floats(imag)


def joined(real: Any, imag: Any, *, mark: Complex | None = None) -> Any:
    """real + i imag, for parts that broadcast together."""
    trace = current()
    pair = [cast(as_floats(x), trace.dtype) for x in (real, imag)]
    type = broadcast([x.type for x in pair], trace.dtype)
    pair = [broadcast_to(x, type) for x in pair]
    with trace.setting(place=users_line()):  # for the refusal, if it is used as a real array
        return (mark or Complex())(*pair)


def dtype_of_parts(dtype: Any, name: str) -> np.dtype[Any]:
    """For the `dtype` argument of an operation on complex numbers."""
    if np.dtype(dtype).kind != "c":
        raise refusals.made_real(name)
    return FLOAT64


def require_real(name: str, *arguments: Any) -> None:
    if is_complex(arguments):
        raise refusals.on_complex(name, "in that argument")
