import numpy as np
import pytest

import grenade as g
from tests.engine import DTYPES, assert_close, bits


@pytest.mark.parametrize("dtype", DTYPES)
def test_follows_grenades_rule_and_changes_no_argument(dtype, isa):
    for size in range(35):
        arrays = np.random.default_rng(size).standard_normal((3, size)).astype(dtype)
        before, (w, gradient, last) = bits(arrays), np.float64(arrays)
        weights, momentum = g.descend_vector(0.1, 0.9, 0.3, *arrays)
        assert weights.dtype == momentum.dtype == dtype
        assert_close(momentum, 0.9 * last - 0.1 * gradient)
        assert_close(weights, w + 0.9 * last - 0.1 * gradient - 0.03 * w)
        assert bits(arrays) == before


def test_gives_the_bits_of_a_layers_update_in_any_layout():
    layer, settings = g.FullyConnected(7, 5, bias=False).initialized(7, seed=0), (0.1, 0.9, 0.3)
    weights, momentum = np.asfortranarray(layer.weight), np.zeros((5, 7))
    for gradient in np.random.default_rng(0).standard_normal((3, 5, 7)):
        layer = layer.apply_update(g.LearningParameters(*settings), {"weight": gradient})
        weights, momentum = g.descend_matrix(*settings, weights, gradient.tolist(), momentum)
    assert bits(weights, momentum) == bits(layer.weight, layer.momentum["weight"])


@pytest.mark.parametrize(
    ("function", "shapes", "message"),
    [
        (g.descend_vector, [3, 2, 3], r"gradient has shape \(2,\), but weights has \(3,\)"),
        (g.descend_vector, [3, 3, ()], "last_update has shape"),
        (g.descend_vector, [(2, 2)] * 3, "weights must be a vector"),
        (g.descend_matrix, [4] * 3, "weights must be a matrix"),
        (g.descend_matrix, [(2, 3), (3, 2), (2, 3)], "gradient has shape"),
    ],
)
def test_misshapen_arrays_are_refused(function, shapes, message):
    with pytest.raises(g.ShapeError, match=message):
        function(0.1, 0.9, 0, *map(np.ones, shapes))


def test_grenades_spellings_name_the_same_functions():
    net = g.Network(2, g.FullyConnected(2, 1), seed=0)
    assert (g.descendVector, g.descendMatrix) == (g.descend_vector, g.descend_matrix)
    tape, y = net.runForwards([1, 2])
    gradients, _ = net.runGradient(tape, y)
    assert bits(y) == bits(net([1, 2]))
    assert gradients == net.runBackwards(tape, y)[0] == net.run_gradient(tape, y)[0]
    stepped = net.applyUpdate(g.SGD(0.1), gradients)
    assert stepped.parameters == net.apply_update(g.SGD(0.1), gradients).parameters
