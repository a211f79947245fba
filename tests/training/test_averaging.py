"""The moving average against the same sums in NumPy, on every path that a step takes."""

import copy

import numpy as np
import pytest
import scipy.sparse

import grenade as g

pytestmark = pytest.mark.filterwarnings("error")

RNG = np.random.default_rng(0)
X, Y, TOKENS = RNG.normal(size=(24, 130)), RNG.normal(size=(24, 3)), RNG.integers(40, size=(24, 2))
BAGS = scipy.sparse.csr_array(X * (X > 1.5))
DENSE = g.FullyConnected(130, 70), g.Tanh(), g.FullyConnected(70, 3)


def table(sparse):
    return g.Embedding(40, 5, sparse=sparse), g.Flatten(), g.FullyConnected(10, 3)


CASES = {
    "dense": (DENSE, X, 6),
    "one sample, whose gradient is never stored": (DENSE, X, 1),
    "statistics": ((g.Frozen(DENSE[0]), g.BatchNorm(70), *DENSE[1:]), X, 6),
    "table": (table(False), TOKENS, 2),
    "lazy table": (table(True), TOKENS, 2),
    "sparse input": ((g.SparseLinear(130, 3),), BAGS, 2),
}
every_case = pytest.mark.parametrize(("layers", "x", "size"), CASES.values(), ids=CASES)


def trainer_of(layers, x, optimizer=None, dtype=np.float64, **options):
    network = g.Network(x.shape[1], *layers, seed=0, dtype=dtype)
    return g.Trainer(network, optimizer or g.Adam(0.05), g.MeanSquaredError(), **options)


def vector(network):
    return np.concatenate([network.parameters.to_vector(), network.buffers.to_vector()])


@every_case
@pytest.mark.parametrize("decay", [0, 0.9])
def test_it_is_the_moving_average_and_changes_no_step(layers, x, size, decay):
    trainer, plain = trainer_of(layers, x, average=decay), trainer_of(layers, x)
    expected = vector(plain.network)
    np.testing.assert_array_equal(vector(trainer.averaged), expected)
    for start in range(0, 24, size):
        batch = x[start : start + size], Y[start : start + size]
        assert trainer.step(*batch) == plain.step(*batch)
        expected = decay * expected + (1 - decay) * vector(plain.network)
        np.testing.assert_allclose(vector(trainer.averaged), expected, atol=1e-13)
    assert trainer.network == plain.network
    assert (trainer.averaged.steps, trainer.averaged.optimizer_state) == (trainer.steps, {})


@every_case
def test_it_resumes_exactly_whoever_looks_at_it(layers, x, size, tmp_path):
    whole, first = (trainer_of(layers, x, dtype=np.float32, average=0.9) for _ in range(2))
    whole.fit(x, Y, epochs=2, batch_size=size)
    first.fit(x, Y, batch_size=size)
    early = first.averaged
    first.clip_norm = None
    first.save(path := tmp_path / "trainer")
    assert g.load(path) == first.network
    for resumed in g.Trainer.load(path), copy.deepcopy(first), first:
        assert resumed.averaged == early
        resumed.fit(x, Y, batch_size=size)
        assert resumed.averaged == whole.averaged != early


def test_it_is_the_same_on_any_number_of_threads():
    x, y, found = RNG.integers(900, size=(600, 2)), RNG.normal(size=(600, 300)), []
    layers = g.Embedding(900, 64, sparse=True), g.Flatten(), g.FullyConnected(128, 300)
    before = g.runtime_info()["threads"]
    try:
        for threads in 1, 3:
            g.set_threads(threads)
            (trainer := trainer_of(layers, x, average=0.9)).fit(x, y, batch_size=200)
            found.append(trainer.averaged)
    finally:
        g.set_threads(before)
    assert found[0] == found[1]


def test_early_stopping_takes_it_back_and_another_network_starts_it_again():
    trainer, seen = trainer_of(table(True), TOKENS, average=0.9), []
    callbacks = [lambda own, _: seen.append(own.averaged), g.EarlyStopping(2, min_delta=99)]
    trainer.fit(TOKENS, Y, epochs=9, batch_size=2, callbacks=callbacks)
    assert trainer.averaged == seen[0] != seen[2]
    trainer.network = trainer.network
    assert trainer.averaged.parameters == trainer.network.parameters


def test_a_refused_step_leaves_it_alone():
    trainer = trainer_of(*CASES["statistics"][:2], average=0.5)
    trainer.step(X, Y)
    before = trainer.averaged
    with pytest.raises(g.DivergenceError):
        trainer.step(X, Y * np.nan)
    assert trainer.averaged == before


def test_an_infinite_bias_stays_infinite():
    network = g.Network(130, g.FullyConnected(130, 3), seed=0)
    network = network.with_parameters({"0.bias": [0, -np.inf, 0]}, strict=False)
    trainer = g.Trainer(network, g.SGD(0.1), g.loss(lambda y, t: y[0] * y[2]), average=0.9)
    trainer.step(X, Y)
    assert trainer.averaged.parameters["0.bias"][1] == -np.inf


@pytest.mark.parametrize("decay", [1, -0.1, np.nan])
def test_a_bad_decay_is_refused(decay):
    with pytest.raises(ValueError, match="at least 0 and below 1"):
        trainer_of(DENSE, X, average=decay)


def test_a_trainer_without_one_says_how_to_get_it():
    with pytest.raises(AttributeError, match=r"average=0\.999"):
        _ = trainer_of(DENSE, X).averaged
