"""Fast paths, tapes and memory: what lies between a call and its plan."""

import copy
import gc
import pickle
import pydoc
import weakref

import numpy as np
import pytest

import grenade as g
from grenade._base import runtime
from tests.checks import noise
from tests.engine import ISAS, bits, using_isa
from tests.networks import random_case

FC = g.FullyConnected


def watched(*layers, shape=("time", 3), loss=None):
    """A trainer, and a list that grows with each step that takes the long way."""
    trainer = g.Trainer(g.Network(shape, *layers, seed=0), g.Adam(0.01), loss or g.Huber())
    slow, step = [], trainer._step._slow_path
    trainer._step._slow_path = lambda *batch: slow.append(1) or step(*batch)
    return trainer, slow


def test_weights_lengths_and_state_take_the_fast_path():
    (fast, slow_steps), (slow, _) = watched(g.LSTM(3, 2)), watched(g.LSTM(3, 2))
    for trainer in fast, slow:
        state = trainer.network.initial_state(4)
        for step in range(6):
            x, y = noise((4, 5, 3), step), noise((4, 5, 2), step)
            lengths, weights = np.array([step, 5, 2, 0], np.int32), np.arange(4.0) + step
            x = x if trainer is fast else x.tolist()
            trainer.step(x, y, sample_weight=weights, lengths=lengths, state=state)
            state = trainer.state
    assert len(slow_steps) == 1
    assert bits(fast.state, fast.network.parameters) == bits(slow.state, slow.network.parameters)


def test_a_fast_path_accepts_nothing_that_the_long_way_refuses():
    trainer, _ = watched(g.GRU(3, 2))
    x, y = noise((2, 4, 3)), noise((2, 4, 2))
    good = {"sample_weight": np.ones(2), "lengths": np.array([4, 1])}
    trainer.step(x, y, **good)
    before = bits(trainer.state, trainer.network.parameters)
    for name, values in [("lengths", [5, 1]), ("lengths", [-1, 1]), ("lengths", [1.5, 1])] + [
        ("sample_weight", [weight, 1]) for weight in (-1, np.nan, np.inf)
    ]:
        with pytest.raises(ValueError, match=r"length|weights"):
            trainer.step(x, y, **good | {name: np.array(values)})
    with pytest.raises(ValueError, match="masked"):
        trainer.step(np.ma.masked_greater(x, 0), y, **good)
    with pytest.raises(g.DivergenceError, match="x has NaN at row 0"):
        trainer.step(x * np.float32("nan"), y, **good)
    assert bits(trainer.state, trainer.network.parameters) == before


def bags(*counts, seed=0, columns=9):
    """Sparse samples with so many entries each, and the same as an array."""
    rng = np.random.default_rng(seed)
    indices = [rng.choice(columns, count, replace=False) for count in counts]
    values = [rng.normal(size=count) for count in counts]
    dense = np.zeros((len(counts), columns))
    for row, own in enumerate(indices):
        dense[row, own] = values[row]
    return g.Sparse(indices, values), dense


@pytest.mark.parametrize("layer", [g.SparseLinear, FC])
def test_sparse_samples_with_fewer_entries_take_the_fast_path(layer):
    (sparse, slow_steps), (dense, _) = (watched(layer(9, 2), shape=9) for _ in range(2))
    for seed, counts in enumerate([(4, 3, 2), (1, 0, 2), (3, 3, 3), (0, 0, 0), (9, 9, 9)]):
        (x, array), y = bags(*counts, seed=seed), noise((3, 2), seed)
        assert sparse.step(x, y) == pytest.approx(dense.step(array, y), rel=1e-5)
    assert len(slow_steps) == 2
    np.testing.assert_allclose(sparse.network(array), dense.network(array), rtol=1e-5)


def test_scipy_matrices_of_any_density_leave_few_fast_paths():
    scipy_sparse = pytest.importorskip("scipy.sparse")
    network = g.Network(9, g.SparseLinear(9, 2), seed=0)
    for count in range(10):
        _, array = bags(*[count] * 3, seed=count)
        found = network.predict(scipy_sparse.csr_matrix(array))
        np.testing.assert_allclose(found, array @ network[0].weight.T + network[0].bias, atol=1e-5)
    assert len(network._ready.spec._cache[runtime.kernels]._seen) == 5


def test_sparse_samples_are_checked_on_the_fast_path():
    network = g.Network(9, g.SparseLinear(9, 2), seed=0)
    for call in network.predict, lambda x: network.run_forwards(x)[1]:
        assert call(g.Sparse([[1, 8]], [[1.0, 2.0]])).shape == (1, 2)
        assert call(g.Sparse([1, 8], [1.0, 2.0])).shape == (2,)
        for index in -1, 9:
            with pytest.raises(g.RangeError, match=f"index {index} is out of range"):
                call(g.Sparse([[1, index]], [[1.0, 2.0]]))


def test_a_tape_keeps_its_own_sparse_samples():
    network = g.Network({"a": 9, "b": 2}, Both(), seed=0)
    given = [(bags(3, 2, seed=seed), noise((2, 2), seed)) for seed in range(3)]
    tapes = [network.run_forwards({"a": x, "b": b})[0] for (x, _), b in given]
    for tape, ((_, array), b) in zip(tapes, given, strict=True):
        expected, _ = network.run_forwards({"a": array, "b": b})
        found, wanted = (network.run_backwards(each, b)[0] for each in (tape, expected))
        np.testing.assert_allclose(found.to_vector(), wanted.to_vector(), rtol=1e-5)


class Both(g.Module):
    def __init__(self):
        self.words = g.SparseLinear(9, 2)

    def forward(self, x):
        return self.words(x["a"]) * x["b"]


def test_alternating_batches_keep_their_fast_paths():
    trainer, slow_steps = watched(FC(3, 2), shape=3, loss=g.CrossEntropy(weight=[1, 2]))
    for size in [8, 7] * 5:
        trainer.step(noise((size, 3)), np.zeros(size, np.int64))
    assert len(slow_steps) == 2


@pytest.mark.parametrize("seed", range(12))
def test_tapes_pickle(seed):
    network, x, *_ = case = random_case(seed)
    for _ in range(2):  # the second may come by a fast path
        tape, y = network.run_forwards(x, **case.options)
        expected = bits(tape.state, *network.run_backwards(tape, y))
        for twin in pickle.loads(pickle.dumps(tape)), copy.deepcopy(tape):
            assert bits(twin.state, *network.run_backwards(twin, y)) == expected


@pytest.mark.skipif(len(ISAS) < 2, reason="needs two instruction sets")
def test_a_tape_from_another_engine_is_refused():
    data = pickle.dumps(g.Network(2, FC(2, 2)).run_forwards(np.ones(2))[0])
    with using_isa(ISAS[-1]), pytest.raises(ValueError, match="call run_forwards again"):
        pickle.loads(data)


def test_no_cycle_holds_weights():
    gc.disable()
    try:
        network = g.Network(("time", 3), g.LSTM(3, 2), g.Residual(FC(2, 2)))
        trainer = g.Trainer(network, g.Adam(g.StepDecay(0.1, 2)), g.Huber())
        x = noise((4, 5, 3))
        trainer.fit(x, network(x), epochs=2, validation=(x, network(x)))
        tape, y = network.run_forwards(x)
        network.run_recurrent(network.initial_state(), x[0, 0]), network[1].block
        arrays = network._ready.parameters, trainer._step.weights.parameters, tape._memory, y
        watchers = [*map(weakref.ref, arrays)]
        del network, trainer, tape, y, arrays
        assert [watcher() is None for watcher in watchers] == [True] * 4
    finally:
        gc.enable()


@pytest.mark.parametrize(
    ("shape", "given", "hint"),
    [
        ((72, 3), (100, 3, 72), "swapaxes"),
        (("time", 3), (100, 3, 72), "swapaxes"),
        ((2, 3, 4), (9, 4, 3, 2), "another order"),
        ((72, 3), (100, 216), r"reshape\(-1, 72, 3\)"),
        ((3, 8, 8), (10, 64, 3), r"\(10, 64, 3\)$"),
    ],
)
def test_a_hint_never_scrambles_the_data(shape, given, hint):
    with pytest.raises(g.ShapeError, match=hint):
        g.Network(shape, g.Tanh())(np.zeros(given))


@pytest.mark.parametrize("steps", ["time", 6])
def test_a_sequence_shorter_than_its_windows_is_refused(steps):
    layers = g.Convolution1D(3, 3, 2), g.Convolution1D(3, 2, 2), g.LastStep()
    trainer, _ = watched(*layers, shape=(steps, 3))
    x, y = noise((2, 6, 3)), noise((2, 2))
    trainer.step(x, y, lengths=np.array([6, 3]))
    squares = g.objective(lambda net, x, y: np.mean((net(x) - y) ** 2))
    for call in [
        lambda: trainer.step(x, y, lengths=np.array([6, 2])),
        lambda: trainer.fit(x, y, lengths=[6, 2], batch_size=1, shuffle=False),
        lambda: trainer.predict(x, lengths=[6, 2]),
        lambda: trainer.predict([x[0], x[1, :2]]),
        lambda: trainer.network.back_propagate(x, y, squares, lengths=[6, 2]),
    ]:
        with pytest.raises(g.ShapeError, match="needs 3 or more steps; sequence 1 of x has 2"):
            call()
    assert trainer.steps == 1
    assert not trainer.predict(x, lengths=[6, 0])[1].any()


def test_unsigned_padding_may_hold_anything():
    network = g.Network(("time",), g.Embedding(4, 4), seed=0)
    tokens = np.array([[1, 2, 2**64 - 1]], np.uint64)
    found = network.back_propagate(tokens, tokens, g.CrossEntropy(), lengths=[2])
    assert found == network.back_propagate([[1, 2]], [[1, 2]], g.CrossEntropy())
    g.Trainer(network, g.SGD(0.1), g.CrossEntropy()).fit(tokens, tokens, lengths=[2])
    with pytest.raises(g.RangeError):
        network(tokens, lengths=[3])


def test_a_mask_over_padding_hides_nothing():
    network, x = g.Network(("time", 1), FC(1, 1)), np.ma.masked_invalid([[[1.0], [np.nan]]])
    assert bits(network(x, lengths=[1])) == bits(network(x.filled(0), lengths=[1]))
    assert np.isfinite(network.back_propagate(x, x, lengths=[1]).loss)
    with pytest.raises(ValueError, match="masked"):
        network(x, lengths=[2])


def test_gradients_rebuilt_as_a_dict_are_refused():
    network = g.Network(2, g.BatchNorm(2))
    gradients = network.back_propagate(noise((4, 2)), noise((4, 2), 1))
    with pytest.raises(ValueError, match="from_vector"):
        network.apply_update(g.SGD(0.1), {name: d.clip(-1, 1) for name, d in gradients.items()})
    with pytest.raises(ValueError, match="from_vector"):
        network.apply_update(g.SGD(0.1), network.parameters.from_vector(gradients.to_vector()))
    clipped = gradients.from_vector(gradients.to_vector().clip(-1, 1))
    assert network.apply_update(g.SGD(0.1), clipped).buffers["0.running_mean"].any()


def test_a_step_by_arithmetic_moves_the_running_statistics():
    network = g.Network(2, g.BatchNorm(2))
    gradients = network.back_propagate(noise((4, 2)), noise((4, 2), 1))
    by_hand = network.with_parameters(network.parameters - 0.1 * gradients)
    assert by_hand.buffers == network.apply_update(g.SGD(0.1), gradients).buffers != network.buffers
    assert by_hand.with_parameters(by_hand.parameters * 2).buffers == by_hand.buffers


def test_an_impossible_network_says_how_large_it_is():
    with pytest.raises(MemoryError, match=r"1,208,925,.* parameters"):
        g.Network(2**40, FC(2**40, 2**40))


def test_help_names_array_types_briefly():
    text = pydoc.render_doc(g.Network.run_forwards) + pydoc.render_doc(g.Network.apply_update)
    assert "ArrayLike" in text
    assert "_SupportsArray" not in text
