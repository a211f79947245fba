"""Complex numbers, as pairs of real arrays.

An operation that has a complex argument goes to its meaning in `ON_COMPLEX`, or is refused. So the
real meanings, the gradient and the engine never see one.
"""

from grenade._program.numpy.complex_numbers import fourier, functions, linear  # noqa: F401
