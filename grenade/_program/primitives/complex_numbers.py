"""A complex array is a mark on two real ones. No other primitive takes one."""

import numpy as np

from grenade._program.trace import Array, Primitive
from grenade._program.types import Type


class Complex(Primitive):
    """Of two arrays of one type. Only its inputs are ever read, so it is never emitted."""

    def type(self, real: Array, imag: Array) -> Type:
        return real.type.with_dtype(np.result_type(real.dtype, 1j))
