"""Pooling over steps, where the table of layers and the random networks do not reach."""

import itertools
from pathlib import Path

import numpy as np
import pytest

import grenade as g
from tests.checks import noise
from tests.engine import assert_close

SLIDING = [
    g.Pooling1D(3, stride=2, padding=1),
    g.Pooling1D(2, ceil_mode=True),
    g.Pooling1D(2, stride=1, padding=1, dilation=2),
    g.AveragePooling1D(3, stride=2, padding=1),
    g.AveragePooling1D(4, stride=1, padding=2, count_include_pad=False),
]
GLOBAL = [g.GlobalAveragePooling1D(), g.GlobalMaxPooling1D()]
every_pool = pytest.mark.parametrize("pool", SLIDING + GLOBAL, ids=repr)


@every_pool
@pytest.mark.parametrize("copies", [1, 4])  # enough to be interleaved
def test_a_padded_sequence_gives_what_it_would_alone(pool, copies, isa):
    network, lengths = g.Network(("time", 3), pool), np.tile([7, 1, 4, 2], copies)
    x = noise((len(lengths), 7, 3)) - 5  # so that a zero from the padding would be the maximum
    x[np.arange(7) >= lengths[:, None]] = np.nan
    tape, y = network.run_forwards(x, lengths=lengths)
    dy = noise(y.shape, 1)
    dx = network.run_backwards(tape, dy)[1]
    for row, length in enumerate(lengths):
        tape, alone = network.run_forwards(x[row, :length])
        np.testing.assert_allclose(y[row, : len(alone)], alone, rtol=1e-6)
        assert_close(dx[row, :length], network.run_backwards(tape, dy[row, : len(alone)])[1])
        assert not y[row, len(alone) :].any()
        assert not dx[row, length:].any()


@every_pool
def test_an_empty_sequence_gives_zeros(pool):
    network = g.Network(("time", 2), pool)
    tape, y = network.run_forwards(np.full((4, 2), -np.inf), lengths=0)
    assert not y.any()
    assert not network.run_backwards(tape, np.ones(y.shape))[1].any()


@pytest.mark.parametrize("pool", [g.Pooling1D(4), g.GlobalMaxPooling1D()], ids=repr)
def test_the_first_of_tied_maxima_takes_the_gradient(pool):
    network = g.Network((4, 2), pool)
    tape, y = network.run_forwards([[0, 1], [3, 1], [3, np.nan], [3, 2]])
    np.testing.assert_array_equal(y.ravel(), [3, np.nan])
    assert network.run_backwards(tape, np.ones(y.shape))[1].T.tolist() == [
        [0, 1, 0, 0],
        [0, 0, 1, 0],
    ]


@every_pool
def test_none_steps_by_state(pool):
    network = g.Network(("time", 1), pool)
    with pytest.raises(g.ShapeError, match=r"layer 0 .* cannot run a step at a time"):
        network.run_recurrent(network.initial_state(), [1])


@every_pool
@pytest.mark.parametrize("lengths", [None, [3]])
def test_pooled_probabilities_are_not_squashed_again(pool, lengths):
    network, x = g.Network(("time", 2), g.Sigmoid(), pool), noise((1, 5, 2))
    p = network(x[0, : lengths[0] if lengths else None])
    target = np.ones(network(x).shape)
    loss = network.back_propagate(x, target, g.BinaryCrossEntropy(), lengths=lengths).loss
    assert loss == pytest.approx(-np.log(p).mean(), rel=1e-5)


def test_shape_rules_chain_without_forgetting_a_stride():
    halved = g.Pooling1D(2).output_shape(("time", 3))
    assert g.Tanh().output_shape(halved)[0].size == halved[0].size


def test_every_small_window_is_pytorch_s():
    torch = pytest.importorskip("torch")
    settings = itertools.product([1, 2, 3], [1, 2, 3], [0, 1], [1, 3], [False, True])
    for kernel, stride, padding, dilation, ceil_mode in settings:
        if 2 * padding > kernel:
            continue
        window = {"stride": stride, "padding": padding, "dilation": dilation}
        network = g.Network(("time", 2), g.Pooling1D(kernel, ceil_mode=ceil_mode, **window))
        module = torch.nn.MaxPool1d(kernel, ceil_mode=ceil_mode, **window)
        for steps in range(network._ready.spec.fewest_steps[""], 10):
            x = noise((steps, 2))
            np.testing.assert_array_equal(network(x), module(torch.tensor(x.T)).T)


def test_the_kept_file_still_means_the_same():
    network = g.load(Path(__file__).parents[1] / "data" / "version-1-pooling-1d.safetensors")
    # The maxima are 4, 4 and 9, and the means of neighbours 4, 4, 6.5 and 9.
    assert network([[1], [4], [2], [0], [9]]).tolist() == [5.875, 9]
