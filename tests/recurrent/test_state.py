"""Streaming, truncated backpropagation, and learning the initial state."""

import numpy as np
import pytest

import grenade as g
from tests import oracle
from tests.checks import noise
from tests.engine import assert_close

FC = g.FullyConnected
STREAMING = [
    [g.LSTM(4, 5), g.Dropout(0.5), g.BatchNorm(5), g.GRU(5, 3), FC(3, 2)],
    [g.Concat(g.PeepholeLSTM(4, 2), g.Sequential(g.BasicRecurrent(4, 3), g.LayerNorm(3)))],
    [g.Residual(g.Convolution1D(4, 4, 3, padding="causal", dilation=2)), g.Convolution1D(4, 2, 1)],
    [g.EachStep(g.Sequential(g.Reshape(2, 2), g.Bidirectional(g.GRU(2, 1), last=True)))],
    [g.Frozen(g.RecurrentNetwork(4, g.LSTM(4, 3), seed=0))],
]
each_network = pytest.mark.parametrize("layers", STREAMING, ids=lambda layers: f"{layers!r:.50}")


@each_network
@pytest.mark.parametrize("steps", ["time", 7])
@pytest.mark.parametrize("batch", [None, 3])
def test_a_step_at_a_time_is_the_whole_sequence(layers, steps, batch):
    network = g.Network((steps, 4), *layers, seed=0)
    x, state, outputs = noise((batch, 7, 4) if batch else (7, 4)), network.initial_state(batch), []
    for step in np.moveaxis(x, -2, 0):
        state, y = network.run_recurrent(state, step)
        outputs.append(y)
    tape, whole = network.run_forwards(x, training=False)
    assert_close(np.stack(outputs, -2), whole)
    assert_close(state, tape.state)


def test_a_classifier_of_tokens_streams_its_verdict_so_far():
    network = g.RecurrentNetwork((), g.Embedding(5, 3), g.GRU(3, 4), g.LastStep(), FC(4, 2))
    tokens, state = [3, 0, 4, 4], network.initial_state()
    for seen, token in enumerate(tokens, start=1):
        state, y = network.run_recurrent(state, token)
        assert_close(y, network(tokens[:seen]))


@each_network
def test_state_carries_from_one_piece_to_the_next(layers):
    network, x = g.Network(("time", 4), *layers, seed=0), noise((3, 9, 4))
    tape, _ = network.run_forwards(x[:, :4], training=False)
    assert_close(network(x[:, 4:], state=tape.state), network(x)[:, 4:])


@pytest.mark.parametrize(
    ("shape", "layers", "message"),
    [
        (("time", 4), [g.Bidirectional(g.GRU(4, 2))], r"layer 0 \(Bidirectional\)"),
        (("time", 4), [g.Tanh(), g.Convolution1D(4, 2, 3)], "layer 1 .*causal"),
        ((7, 4), [g.GRU(4, 2), g.Flatten()], "cannot run a step at a time"),
        ((7, 4), [g.Pooling(2)], "cannot run a step at a time"),
        ((4,), [FC(4, 2)], "cannot run a step at a time"),
        ((4,), [g.Tanh()], "cannot run a step at a time"),
    ],
)
def test_what_cannot_stream_says_so(shape, layers, message):
    network = g.Network(shape, *layers)
    with pytest.raises(g.ShapeError, match=message):
        network.run_recurrent(network.initial_state(), np.ones(4))


def test_a_state_that_does_not_fit_is_refused():
    network = g.Network(("time", 4), g.LSTM(4, 3))
    with pytest.raises(g.ShapeError, match=r"initial_state\(2\)"):
        network(np.ones((2, 5, 4)), state=network.initial_state(3))
    with pytest.raises(g.ShapeError, match=r"'0\.cell' is missing"):
        network(np.ones((5, 4)), state={"0.hidden": np.ones(3)})


def test_truncated_backpropagation_through_time():
    network, optimizer = g.Network(("time", 4), g.LSTM(4, 3), seed=0), g.Adam(0.1)
    trainer, state, states = g.Trainer(network, optimizer, g.Huber()), None, []
    for x, y in zip(noise((4, 2, 5, 4)), noise((4, 2, 5, 3)), strict=True):
        trainer.step(x, y, state=trainer.state)
        after = network.run_forwards(x, state=state)[0].state
        network, state = network.train(optimizer, x, y, g.Huber(), state=state), after
        states.append((trainer.state, state))
    assert_close(trainer.network.parameters, network.parameters)
    for found, expected in states:
        assert_close(found, expected)


@pytest.mark.parametrize("layers", [*STREAMING[1:3], [g.LSTM(4, 5), g.GRU(5, 2)], [FC(4, 2)]])
def test_train_recurrent(layers):
    network = g.RecurrentNetwork(4, *layers, seed=0, dtype="float64")
    state = {name: noise(zeros.shape) for name, zeros in network.initial_state().items()}
    x, targets = noise((6, 4)), noise((6, network.shapes[-1][1]), 1)
    has_target = np.array([0, 1, 0, 0, 1, 1], bool)
    examples = [(x[t], targets[t] if has_target[t] else None) for t in range(6)]
    trained, learned = network.train_recurrent(g.LearningParameters(0.1, 0.9, 0.5), state, examples)

    batched = {name: array[None] for name, array in state.items()}
    expected = oracle.run(
        network, x[None], lambda r: (r.output - targets) * has_target[:, None], state=batched
    )
    weights = network.parameters
    assert_close(
        trained.parameters, {k: 0.95 * weights[k] - 0.1 * expected.gradients[k] for k in weights}
    )
    slopes = expected.state_gradient
    assert_close(learned, {k: 0.95 * state[k].astype(float) - 0.1 * slopes[k][0] for k in state})
    assert (type(trained), trained.steps) == (g.RecurrentNetwork, 1)


def test_a_hundred_thousand_steps():
    network, x = g.Network(("time", 2), g.LSTM(2, 4), seed=0), noise((100_000, 2))
    tape, y = network.run_forwards(x)
    gradients, dx = network.run_backwards(tape, np.ones_like(y))
    # The cell forgets, so the end of the sequence is like a short one.
    short = oracle.run(network, x[None, -200:], np.ones((1, 200, 4)))
    assert_close(y[-50:], short.output[0, -50:])
    assert_close(dx[-50:], short.input_gradient[0, -50:])
    assert np.isfinite(gradients.norm())
