"""A padded batch is its sequences, each on its own."""

import numpy as np
import pytest

import grenade as g
from tests import checks
from tests.checks import noise
from tests.engine import assert_close, bits
from tests.networks import Case

FC, LENGTHS = g.FullyConnected, np.array([2, 7, 5, 3, 7, 4, 6, 2, 3])
NETWORKS = [
    [g.LSTM(4, 3)],
    [g.PeepholeLSTM(4, 3), g.LayerNorm(3), g.GRU(3, 2), g.LastStep()],
    [g.Bidirectional(g.LSTM(4, 3)), g.Bidirectional(g.BasicRecurrent(6, 2), last=True)],
    [FC(4, 4), g.Convolution1D(4, 3, 3, padding="same"), g.Softmax(), g.GRU(3, 2)],
    [g.Logit(), g.Convolution1D(4, 3, 2, stride=2), g.LSTM(3, 2), g.LastStep()],
    [g.Residual(g.Convolution1D(4, 4, 3, padding="causal")), g.SparseLinear(4, 2)],
    [g.EachStep(g.Sequential(g.Reshape(2, 2), g.Convolution(1, 3, 2), g.Flatten())), g.GRU(3, 2)],
]


@pytest.mark.parametrize("layers", NETWORKS, ids=lambda layers: f"{layers!r:.60}")
@pytest.mark.parametrize("filler", [np.nan, np.inf, 1e30])
def test_padding_affects_nothing(layers, filler, isa):
    network, x = g.Network(("time", 4), *layers, seed=0), noise((9, 7, 4))
    x[np.arange(7) >= LENGTHS[:, None]] = filler
    tape, y = network.run_forwards(x, lengths=LENGTHS)
    gradients, dx = network.run_backwards(tape, np.where(y == 0, filler, y))
    total = 0
    for sample, length in enumerate(LENGTHS):
        own_tape, alone = network.run_forwards(x[sample, :length])
        own_gradients, own_dx = network.run_backwards(own_tape, alone)
        total += own_gradients
        for padded, real in [(y[sample], alone), (dx[sample], own_dx)]:
            assert_close(padded[: len(real)], real)
            assert not padded[len(real) :].any()
        assert_close({name: array[sample] for name, array in tape.state.items()}, own_tape.state)
    assert_close(gradients, total)


@pytest.mark.parametrize(
    ("shape", "layers"),
    [
        (("time", 3), [FC(3, 3), g.BatchNorm(3)]),
        (("time", 2, 3), [FC(3, 3), g.BatchNorm(3)]),
        (("time", 2, 3), [g.EachStep(g.EachStep(g.Sequential(FC(3, 3), g.BatchNorm(3))))]),
        (("time", 1, 4, 4), [g.EachStep(g.Sequential(g.Convolution(1, 2, 2), g.BatchNorm(2)))]),
        ((7, 2, 3), [FC(3, 3), g.LayerNorm(3), g.Softmax(), g.LastStep()]),
        ((7, 2, 3), [g.Concat(g.Logit(), FC(3, 3))]),
        ((7, 3), [FC(3, 3), g.Flatten(), FC(21, 2)]),
    ],
)
def test_statistics_and_fixed_shapes_heed_lengths(shape, layers):
    network, x = g.Network(shape, *layers, seed=0, dtype="float64"), noise((9, 7, *shape[1:]))
    x[np.arange(7) >= LENGTHS[:, None]] = np.nan
    assert checks.check_against_oracle(Case(network, x, LENGTHS))


def test_padded_tokens_and_labels_may_hold_anything():
    table = g.EachStep(g.EachStep(g.Embedding(5, 3, scale_by_frequency=True)))
    network = g.Network(("time", 2, 1), table, g.Reshape("time", 6), g.GRU(6, 5), seed=0)
    results = []
    for filler in (0, -1, 2**40, np.nan):
        x, labels = np.ones((2, 3, 2, 1), type(filler)), np.ones((2, 3), type(filler))
        x[1, 1:] = labels[1, 1:] = filler
        gradients = network.back_propagate(x, labels, g.CrossEntropy(), lengths=[3, 1])
        results.append(bits(gradients, gradients.loss))
    assert results[1:] == results[:-1]


def test_an_empty_sequence_keeps_its_state():
    network = g.Network(("time", 4), g.LSTM(4, 3), g.LastStep())
    state = {name: noise((2, 3)) for name in network.initial_state(2)}
    tape, y = network.run_forwards(noise((2, 5, 4)), lengths=[0, 5], state=state)
    assert not y[0].any()
    assert all((tape.state[name][0] == state[name][0]).all() for name in state)


@pytest.mark.parametrize(
    ("lengths", "message"),
    [([1], "one for each"), ([1, 4], "of 4"), ([-1, 1], "of -1"), ([1.5, 1], "whole")],
)
def test_bad_lengths(lengths, message):
    with pytest.raises(ValueError, match=message):
        g.Network(("time", 2), g.GRU(2, 2))(np.ones((2, 3, 2)), lengths=lengths)


@pytest.mark.parametrize(
    ("kind", "name"), [(g.LSTM, "LSTM"), (g.GRU, "GRU"), (g.BasicRecurrent, "RNN")]
)
def test_pytorchs_packed_sequences(kind, name):
    torch = pytest.importorskip("torch")
    rnn = torch.nn.utils.rnn
    module = getattr(torch.nn, name)(4, 3, bidirectional=True, batch_first=True).double()
    named = {
        f"0.{int('reverse' in k)}.{k.split('_l0')[0]}": p for k, p in module.named_parameters()
    }
    x, dy = noise((9, 7, 4)).astype(float), noise((9, 7, 6), 1)
    given = torch.tensor(x, requires_grad=True)
    packed, final = module(rnn.pack_padded_sequence(given, LENGTHS, True, enforce_sorted=False))
    expected = rnn.pad_packed_sequence(packed, batch_first=True)[0]
    expected.backward(torch.tensor(dy).double())

    whole, last = (
        g.Network(("time", 4), g.Bidirectional(kind(4, 3), last=last), dtype="float64")
        for last in (False, True)
    )
    tape, y = whole.with_parameters(named).run_forwards(x, lengths=LENGTHS)
    gradients, dx = whole.run_backwards(tape, dy)
    assert_close(y, expected.detach())
    assert_close(dx, given.grad)
    assert_close(gradients, {key: parameter.grad.numpy() for key, parameter in named.items()})
    hidden = (final[0] if kind is g.LSTM else final).detach().numpy()
    assert_close(last.with_parameters(named)(x, lengths=LENGTHS), np.hstack(hidden))
