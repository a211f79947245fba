"""The special functions and their two derivatives, tails included, against 40 digits of each."""

import functools

import numpy as np
import pytest

import grenade as g
from grenade._program import gradients
from tests.program.harness import Program
from tests.program.ranges import UFUNCS, mismatches

mp = pytest.importorskip("mpmath").mp.clone()
mp.dps = 60

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def both_signs(*parts):
    sizes = np.concatenate(parts)
    return np.concatenate([sizes, -sizes])


def quantile(p):
    if p > 0.5:
        return -quantile(1 - p)
    return mp.findroot(lambda y: mp.log(mp.ncdf(y) / p), UFUNCS["ndtri"](float(p)))


def of_ndtri(p):
    y = quantile(p)
    return y, 1 / mp.npdf(y), y / mp.npdf(y) ** 2


def of_erfinv(x):
    y = mp.erfinv(x)
    slope = mp.sqrt(mp.pi) / 2 * mp.exp(y * y)
    return y, slope, 2 * y * slope**2


def of_log_ndtr(x):
    ratio = mp.npdf(x) / mp.ncdf(x)
    return mp.log(mp.ncdf(x)) if x < 0 else mp.log1p(-mp.ncdf(-x)), ratio, -ratio * (x + ratio)


def of_erfc(x):
    slope = -2 / mp.sqrt(mp.pi) * mp.exp(-x * x)
    return mp.erfc(x), slope, -2 * x * slope


def of_gamma(x):
    y = mp.gamma(x)
    return y, y * mp.psi(0, x), y * (mp.psi(0, x) ** 2 + mp.psi(1, x))


def of_bessel(function, sign, order, x):
    """By the recurrence, which for J has a sign of -1."""
    f = [function(abs(order + k), x) * (sign if order + k == -1 else 1) for k in range(-2, 3)]
    return f[2], (f[1] + sign * f[3]) / 2, (f[0] + 2 * sign * f[2] + f[4]) / 4


def of_scaled(order, x):
    y, slope, bend = (each * mp.exp(-abs(x)) for each in of_bessel(mp.besseli, 1, order, x))
    return y, slope - mp.sign(x) * y, bend - 2 * mp.sign(x) * slope + y


SMALL, LARGE = np.geomspace(1e-30, 0.1, 12), np.geomspace(40, 1e10, 16)
LINE = both_signs(SMALL, np.linspace(0.13, 38, 90))
TAILS = np.geomspace(1e-300, 1e-38, 20), np.geomspace(1e-37, 0.4, 40)
NEAR_ONE = 1 - np.geomspace(1e-15, 0.9, 40)
EXACT = {
    "erfc": (of_erfc, LINE),
    "ndtr": (lambda x: (mp.ncdf(x), mp.npdf(x), -x * mp.npdf(x)), LINE),
    "log_ndtr": (of_log_ndtr, [*LINE, *-LARGE]),
    "erfinv": (of_erfinv, both_signs(SMALL, NEAR_ONE)),
    "ndtri": (of_ndtri, np.concatenate([*TAILS, NEAR_ONE, [0.4999, 0.501]])),
    "entr": (lambda x: (-x * mp.log(x), -1 - mp.log(x), -1 / x), [*SMALL, *NEAR_ONE, *LARGE]),
    "gamma": (of_gamma, [*LINE, 100.5, 171.5, -150.5]),
    "i0": (functools.partial(of_bessel, mp.besseli, 1, 0), [*LINE, 88, 700]),
    "i1": (functools.partial(of_bessel, mp.besseli, 1, 1), [*LINE, 88, 700]),
    "i0e": (functools.partial(of_scaled, 0), [*LINE, *both_signs(LARGE)]),
    "i1e": (functools.partial(of_scaled, 1), [*LINE, *both_signs(LARGE)]),
    "j0": (functools.partial(of_bessel, mp.besselj, -1, 0), [*LINE, *LARGE, 1e30]),
    "j1": (functools.partial(of_bessel, mp.besselj, -1, 1), [*LINE, *LARGE, 1e30]),
}


@functools.cache
def table(name, dtype):
    function, points = EXACT[name]
    x = np.array(points, dtype)
    x = x[
        (abs(x) >= np.finfo(dtype).tiny)
        & (abs(x) != 1)
        & ((x > 0) | (x % 1 != 0) | (name != "gamma"))
    ]
    return x, np.array([[*map(float, function(mp.mpf(float(each))))] for each in x]).T


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", EXACT)
def test_value_and_two_derivatives(name, dtype, isa):
    (x, exact), info, program = table(name, dtype), np.finfo(dtype), Program(dtype)
    with program.trace:
        traced, ones = program.load(x), program.load(np.ones_like(x))
        program.store(y := UFUNCS[name](traced))
        for _ in range(2):
            program.store(y := gradients([(y, ones)], [traced])[0])
    # Rounding x² alone costs a tail's derivatives as many units as their logarithm is large.
    for found, expected, units in zip(program.run(), exact, (8, 1500, 3000), strict=True):
        is_held = (abs(expected) < info.max / 1e3) & (abs(expected) > info.tiny * 1e3)
        is_held &= (abs(exact[0]) > info.tiny) | (name != "gamma")  # its slope is a multiple of it
        # Beside a root of J, it is the last place of the wave's height.
        height = np.where(abs(x) > 1, abs(x) ** -0.5, 0) * name.startswith("j")
        tolerances = {"rtol": units * info.eps, "atol": 4 * info.eps * height[is_held]}
        assert is_held.sum() > 20
        assert not mismatches(found[is_held], expected[is_held], [x[is_held]], **tolerances)


@pytest.mark.parametrize("name", ["erfc", "ndtr", "log_ndtr", "erfinv", "i0", "i1", "j0", "j1"])
def test_at_zero(name):
    """Where a quotient in the derivative is 0 / 0."""
    function, found = UFUNCS[name], []
    for _ in range(3):
        found.append(function(np.float64(0)))
        function = g.grad(function)
    np.testing.assert_allclose(found, [*map(float, EXACT[name][0](mp.zero))], 1e-14)
