import numpy as np
import pytest

import grenade as g


class Scale(g.CustomLayer):
    """y = gain x, with a backward pass that `spoil` may get wrong."""

    def __init__(self, spoil=lambda dgain, dx, dy: (dgain, dx)):
        self.spoil = spoil

    def output_shape(self, shape):
        return shape

    def initial_parameters(self, shape, rng):
        return {"gain": np.ones(shape[-1])}

    def forward(self, parameters, x, context):
        return x, x * parameters["gain"]

    def backward(self, parameters, saved, dy):
        dgain = (saved * dy).reshape(-1, dy.shape[-1]).sum(0)
        dgain, dx = self.spoil(dgain, dy * parameters["gain"], dy)
        return {"gain": dgain}, dx


class Log(g.CustomLayer):
    def output_shape(self, shape):
        return shape

    def forward(self, parameters, x, context):
        return x, np.where(x > 0, np.log(abs(x)), np.nan)

    def backward(self, parameters, saved, dy):
        return {}, dy / saved


def last_is_off(dgain, dx, dy):
    return np.append(dgain[:-1], dgain[-1] + 0.1), dx


@pytest.mark.parametrize(
    ("layer", "shape", "options"),
    [
        (Scale(), 4, {}),
        (Scale(), 300, {}),
        (Scale(), ("time", 2), {"lengths": [6, 0, 2]}),
        (Log(), 2, {"x": [0.01, 1000]}),
        (g.Relu(), 3, {"x": [0, 1, -1]}),
        (g.Sequential(g.Convolution(1, 2, 2), g.Relu(), g.Pooling(2)), (5, 5), {}),
        (g.Sequential(g.BatchNorm(3), g.Dropout(0.5)), 3, {}),
        (g.BatchNorm(3), 3, {"training": False}),
        (g.Frozen(g.FullyConnected(3, 2)), 3, {}),
        (g.Network(("time",), g.Embedding(3, 2, padding_index=0), g.GRU(2, 2)), ("time",), {}),
    ],
)
def test_right_gradients_pass(layer, shape, options):
    assert g.check_gradients(layer, shape, **options) is None


@pytest.mark.parametrize(
    ("spoil", "size", "message"),
    [
        (lambda dgain, dx, dy: (-dgain, dx), 4, r"'gain' is .* at \[0\], but finite differences"),
        (lambda dgain, dx, dy: (dgain, -dx), 4, r"the input is .* at \[0, 0\]"),
        (lambda dgain, dx, dy: (dgain, dy), 4, "the input"),  # right only while the gain is 1
        (lambda dgain, dx, dy: (dgain * 1.001, dx), 4, "'gain'"),
        (lambda dgain, dx, dy: (dgain, dx[::-1]), 4, "the input"),
        (lambda dgain, dx, dy: (dgain * np.nan, dx), 4, "'gain' is not finite"),
        (last_is_off, 4, r"'gain' is .* at \[3\]"),
        (last_is_off, 5000, "'gain' is .* along a random direction"),
    ],
)
def test_a_wrong_gradient_is_named(spoil, size, message):
    with pytest.raises(AssertionError, match=f"^Scale: the gradient of {message}"):
        g.check_gradients(Scale(spoil), size)


def test_in_a_network_the_culprit_is_named_and_not_the_layers_that_it_misleads():
    wrong = Scale(lambda dgain, dx, dy: (dgain, 2 * dx))
    net = g.Network(3, g.FullyConnected(3, 4), g.Sequential(g.Tanh(), wrong), g.Logit(), Log())
    with pytest.raises(AssertionError, match=r"^layer 1.1 \(Scale\): the gradient of the input"):
        g.check_gradients(net, 3)


def test_a_layer_that_random_inputs_do_not_suit_is_told_to_pass_some():
    with pytest.raises(ValueError, match="pass inputs that suit it as x="):
        g.check_gradients(Log(), 5)


def test_several_inputs_and_outputs_are_all_checked():
    shapes = {"a": ("time", 2), "b": 2}
    g.check_gradients(g.Lambda(lambda a, b: {"each": a * b, "total": np.sum(a**2)}), shapes)
    with pytest.raises(AssertionError, match=r"the gradient of the input\[b\]"):
        g.check_gradients(g.Lambda(lambda a, b: {"a": a, "b": b * g.stop_gradient(b)}), shapes)
