"""Sequence models that run, but do not do what they seem to."""

import warnings

import numpy as np
import pytest

import grenade as g
from tests.checks import noise
from tests.engine import assert_close

BOTH_WAYS = g.Bidirectional(g.GRU(3, 2))


class Applying(g.CustomLayer):
    def __init__(self, function):
        self.function = function

    def output_shape(self, shape):
        return shape

    def forward(self, parameters, x, context):
        return None, self.function(x)


class Mean(g.CustomLayer):
    def output_shape(self, shape):
        return shape[1:]

    def forward(self, parameters, x, context):
        return None, x.mean(1)


@pytest.mark.parametrize(
    "between",
    [[g.Dropout(0.1)], [g.Trivial()], [g.LayerNorm(4), g.Relu()], [g.Residual(g.Tanh())]],
    ids=repr,
)
def test_the_last_step_of_both_directions_is_refused(between):
    with pytest.raises(g.ShapeError, match=r"\(LastStep\) follows Bidirectional.*last=True"):
        g.Network(("time", 3), BOTH_WAYS, *between, g.LastStep())


def test_a_layer_that_reads_all_the_steps_mends_it():
    with warnings.catch_warnings(action="error"):
        g.Network(("time", 3), BOTH_WAYS, g.Dropout(0.1), g.LSTM(4, 2), g.LastStep())
        g.Network((8, 8), g.Relu(), g.Pooling(2))


@pytest.mark.parametrize("pool", [g.GlobalAveragePooling(), g.Pooling(2), g.AveragePooling(2)])
@pytest.mark.parametrize("before", [g.Convolution1D(8, 4, 3), g.LSTM(8, 4)])
def test_a_sequence_pooled_as_an_image_is_refused(before, pool):
    with pytest.raises(g.ShapeError, match=f"did you mean {type(pool).__name__}1D"):
        g.Network((36, 8), before, g.Relu(), pool)


def test_embedded_tokens_are_a_sequence_too():
    with pytest.raises(g.ShapeError, match="did you mean GlobalAveragePooling1D"):
        g.Network(36, g.Embedding(9, 8), g.GlobalAveragePooling())


@pytest.mark.parametrize("pool", [g.GlobalAveragePooling(), g.Pooling(2), g.AveragePooling(2)])
def test_pooling_over_time_does_not_recommend_each_step(pool):
    with pytest.raises(g.ShapeError, match=f"did you mean {type(pool).__name__}1D") as caught:
        g.Network(("time", 4), pool)
    assert "EachStep" not in str(caught.value)


@pytest.mark.parametrize("steps", ["time", 3])
@pytest.mark.parametrize("function", [lambda x: x.cumsum(1), lambda x: x[:, ::-1]])
def test_a_layer_that_mixes_steps_is_not_streamed(steps, function):
    network = g.Network((steps, 1), Applying(function))
    with pytest.raises(g.ShapeError, match=r"layer 0 \(Applying\) cannot run a step at a time"):
        network.run_recurrent(network.initial_state(), [1])
    with pytest.raises(g.ShapeError, match="mixes steps"):
        network(np.ones((3, 1)), state=network.initial_state())


def test_a_layer_that_keeps_steps_apart_streams():
    network, x = g.Network(("time", 2), g.GRU(2, 2), Applying(np.sin)), noise((3, 2))
    state = network.initial_state()
    for step in x:
        state, y = network.run_recurrent(state, step)
    assert_close(y, network(x)[-1])


def test_a_summary_of_the_steps_takes_state_but_does_not_stream():
    network = g.Network(("time", 2), g.GRU(2, 2), Mean())
    assert network(noise((3, 2)), state=network.initial_state()).shape == (2,)
    with pytest.raises(g.ShapeError, match="mixes steps"):
        network.run_recurrent(network.initial_state(), [1, 1])


def test_a_sigmoid_prints_as_one():
    assert repr(g.Sigmoid()) == "Sigmoid()"
    assert g.Logit is g.Sigmoid


@pytest.mark.parametrize(
    "mixing",
    [g.Convolution1D(4, 4, 3), g.MultiHeadAttention(4, 2), g.Lambda(lambda x: x - x.mean(0))],
)
def test_the_last_step_may_follow_a_layer_that_mixes_the_steps(mixing):
    net = g.Network(("time", 3), BOTH_WAYS, g.Dropout(0.1), mixing, g.LastStep())
    assert net.shapes[-1] == (4,)


def test_a_sequence_may_be_pooled_along_its_steps_alone():
    assert g.Network((36, 8), g.LSTM(8, 4), g.Pooling((2, 1))).shapes[-1][-2:] == (18, 4)
