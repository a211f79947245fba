"""Libraries that are written to the array API standard trace."""

import os
import subprocess
import sys

import numpy as np
import pytest
from einops import array_api as einops
from scipy import special

import grenade as g

X = np.array([[1.0, 3, -10, 2], [2, 5, 7, 3], [4, 6, 8, 9]])

FUNCTIONS = [
    special.logsumexp,
    lambda x: special.logsumexp(x, axis=1),
    lambda x: special.logsumexp(x, axis=0, b=np.abs(x) + 1, keepdims=True),
    special.softmax,
    lambda x: special.softmax(x, axis=-1),
    lambda x: special.log_softmax(x, axis=-1),
    lambda x: einops.rearrange(x, "a (b c) -> c (b a)", b=2),
    lambda x: einops.rearrange([x, x**2], "n a b -> a (n b)"),
    lambda x: einops.reduce(x, "a (b c) -> b a", "mean", b=2),
    lambda x: einops.repeat(x, "a b -> b a c", c=2),
]


@pytest.mark.parametrize("f", FUNCTIONS)
def test_value_and_derivatives(f):
    np.testing.assert_allclose(g.Network(X.shape, g.Lambda(f), dtype=np.float64)(X), f(X))

    def total(x):
        return np.sum(np.sin(f(x)))

    step, gradient = np.cos(X + np.arange(4)), g.grad(total)
    ahead, behind = X + 1e-6 * step, X - 1e-6 * step
    slope = (total(ahead) - total(behind)) / 2e-6
    assert np.sum(gradient(X) * step) == pytest.approx(slope, abs=1e-7)
    bend = (gradient(ahead) - gradient(behind)) / 2e-6
    np.testing.assert_allclose(g.jvp(gradient, X, step)[1], bend, atol=1e-6)


def test_the_namespace_makes_arrays_that_can_be_written_to():
    def f(x):
        xp = x.__array_namespace__()
        y = xp.zeros(x.shape, dtype=x.dtype, device=x.device)
        y[1:] = xp.sin(xp.asarray(x))[:-1] + xp.arange(4)
        return y

    np.testing.assert_allclose(g.Network(X.shape, g.Lambda(f), dtype=np.float64)(X), f(X))


def test_without_scipy_s_setting_the_error_names_ours():
    code = "import grenade as g, scipy.special as s; g.Network(3, g.Lambda(s.logsumexp))"
    others = {name: value for name, value in os.environ.items() if name != "SCIPY_ARRAY_API"}
    done = subprocess.run([sys.executable, "-c", code], env=others, capture_output=True, text=True)
    assert "g.logsumexp" in done.stderr.partition("TypeError: ")[2]
