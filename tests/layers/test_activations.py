"""The vector exp, tanh, sin and erf over their whole range, in vector bodies and in tails."""

import numpy as np
import pytest

import grenade as g
from tests.engine import DTYPES
from tests.oracle.features import ACTIVATIONS, softmax

LAYERS = [kind() for kind in ACTIVATIONS] + [
    g.Gelu(approximate="tanh"),
    g.Softplus(beta=0.3, threshold=50),
    g.Elu(alpha=2),
]
each_layer = pytest.mark.parametrize("layer", LAYERS, ids=repr)
pytestmark = [pytest.mark.usefixtures("isa"), pytest.mark.parametrize("dtype", DTYPES)]


def value_and_slope(layer, x, dtype):
    ready = layer.initialized(len(x), dtype=dtype)
    tape, y = ready.run_forwards(x)
    return y, ready.run_backwards(tape, np.ones_like(y))[1]


def both_signs(x, dtype):
    return np.concatenate([x, -x]).astype(dtype)


@each_layer
def test_is_accurate_everywhere(layer, dtype):
    x = both_signs(np.r_[np.geomspace(1e-30, 1e30, 1500), np.linspace(0, 120, 3001)], dtype)
    value, slope = ACTIVATIONS[type(layer)](layer, x.astype(float))
    (y, dx), ulp = value_and_slope(layer, x, dtype), np.finfo(dtype).eps
    np.testing.assert_allclose(y, value, rtol=8 * ulp, atol=8 * ulp)
    # As in PyTorch, Silu's and Gelu's slopes multiply the rounding error of 1 - σ by x or more.
    is_gated = isinstance(layer, g.Silu | g.Gelu)
    np.testing.assert_allclose(dx, slope, rtol=0, atol=(64 if is_gated else 8) * ulp)


@pytest.mark.parametrize(
    "layer", [g.Tanh(), g.Logit(), g.Elu(), g.Silu(), g.Softplus(), g.Sinusoid()], ids=repr
)
def test_small_results_keep_their_digits(layer, dtype):
    x = both_signs(np.geomspace(1e-25, 3 if isinstance(layer, g.Sinusoid) else 80, 2001), dtype)
    expected, _ = ACTIVATIONS[type(layer)](layer, x.astype(float))
    rtol = (8 + np.abs(x)) * np.finfo(dtype).eps
    assert (np.abs(value_and_slope(layer, x, dtype)[0] - expected) <= rtol * np.abs(expected)).all()


@each_layer
def test_nan_propagates_and_spares_its_neighbours(layer, dtype):
    x = np.where(np.arange(37) % 3 == 0, np.nan, np.linspace(-3, 3, 37))
    assert (np.isnan(value_and_slope(layer, x, dtype)[0]) == np.isnan(x)).all()


@each_layer
def test_the_largest_numbers_do_not_overflow_inside(layer, dtype):
    x = both_signs(np.full(9, np.finfo(dtype).max), dtype)
    assert np.isfinite(value_and_slope(layer, x, dtype)).all()


@pytest.mark.parametrize(
    ("layer", "limits"),
    [
        (g.Tanh(), [-1, 1]),
        (g.Logit(), [0, 1]),
        (g.Relu(), [0, np.inf]),
        (g.Elu(), [-1, np.inf]),
        (g.Softplus(), [0, np.inf]),
        (g.Sinusoid(), [np.nan, np.nan]),
    ],
    ids=repr,
)
def test_infinities_give_the_limits(layer, limits, dtype):
    np.testing.assert_array_equal(value_and_slope(layer, [-np.inf, np.inf], dtype)[0], limits)


@pytest.mark.parametrize("classes", [1, 2, 7, 8, 33])
def test_softmax_of_widely_spread_scores(classes, dtype):
    x = np.random.default_rng(0).normal(size=(50, classes)) * np.geomspace(1e-3, 1e4, 50)[:, None]
    x = x.astype(dtype)
    y = g.Network(classes, g.Softmax(), dtype=dtype)(x)
    limits = np.finfo(dtype)
    np.testing.assert_allclose(y, softmax(x.astype(float)), 100 * limits.eps, 100 * limits.tiny)
