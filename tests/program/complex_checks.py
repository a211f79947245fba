"""Compares functions that may give complex numbers with NumPy's, and with finite differences."""

import numpy as np

from tests.program.harness import derivatives, value


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def as_reals(function):
    """With a first axis that has the real part, and the imaginary part only if it is complex."""

    def parts(*arrays):
        y = function(*arrays)
        return np.stack([y.real, y.imag] if np.iscomplexobj(y) else [y * 1.0])

    return parts


def check(function, *arrays):
    function = as_reals(function)
    expected = function(*arrays)
    for dtype, tolerance in (np.float64, 1e-13), (np.float32, 1e-5):
        found = value(function, *(x.astype(dtype) for x in arrays), dtype=dtype)
        assert found.shape == expected.shape
        np.testing.assert_allclose(found, expected, 0, tolerance * abs(expected).max(initial=1))


def check_derivatives(function, *arrays):
    """The first along one direction by NumPy's values, and the second by the first."""
    function, step = as_reals(function), 1e-6
    dy = normal(*function(*arrays).shape, seed=2)
    directions = [normal(*x.shape, seed=3 + i) for i, x in enumerate(arrays)]
    ahead, behind = (
        [x + h * v for x, v in zip(arrays, directions, strict=True)] for h in (step, -step)
    )
    slope = sum(map(np.vdot, derivatives(function, arrays, dy), directions))
    expected = np.vdot(function(*ahead) - function(*behind), dy) / (2 * step)
    np.testing.assert_allclose(slope, expected, 1e-6, 1e-6)
    pairs = zip(derivatives(function, ahead, dy), derivatives(function, behind, dy), strict=True)
    for found, (a, b) in zip(derivatives(function, arrays, dy, directions), pairs, strict=True):
        np.testing.assert_allclose(found, (a - b) / (2 * step), 1e-5, 1e-6)
