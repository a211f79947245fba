"""Each call draws new numbers unless it has a seed, and a run of calls repeats."""

import copy
import pickle
import random
from functools import cache

import numpy as np
import pytest
import scipy.stats

import grenade as g

X = np.ones((4, 50), np.float32)
RNG = np.random.default_rng(0)


def jittered(x):
    return x + g.random_normal(x.shape)


def noisy(seed=0):
    return g.Network(
        50, g.Lambda(jittered), g.FullyConnected(50, 50), g.Lambda(jittered), seed=seed
    )


def dropping():
    return g.Network(50, g.Dropout(0.5), g.FullyConnected(50, 50), seed=0)


slope = g.value_and_grad(lambda net, x: np.sum(net(x) ** 2))
squares = g.objective(lambda net, x, y: np.mean((net(x) - y) ** 2))
CALLS = {
    "call": lambda net, **seed: net(X, **seed),
    "part": lambda net, **seed: net[0](X, **seed),
    "slice": lambda net, **seed: net[1:](X, **seed),
    "activations": lambda net, **seed: net.activations(X, **seed)["2"],
    "run_forwards": lambda net, **seed: net.run_forwards(X, **seed)[1],
    "inference": lambda net, **seed: net.run_forwards(X, training=False, **seed)[1],
    "run_sequence": lambda net, **seed: net.run_sequence(X, **seed)[1],
    "back_propagate": lambda net, **seed: net.back_propagate(X, X, g.Huber(), **seed).loss,
    "objective": lambda net, **seed: net.back_propagate(X, X, squares, **seed).loss,
    "train": lambda net, **seed: net.train(g.SGD(0.1), X, X, **seed).parameters.to_vector(),
    "grad": lambda net, **seed: slope(net, X, **seed)[0],
    "with_parameters": lambda net, **seed: net.with_parameters(net.parameters)(X, **seed),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_calls_draw_afresh_and_a_run_of_them_repeats(call):
    net, twin = noisy(), noisy()
    first = [call(net) for _ in range(4)]
    assert len({np.asarray(each).tobytes() for each in first}) == 4
    for expected in first:
        seeded = call(twin, seed=7)  # which does not count
        np.testing.assert_array_equal(call(twin), expected)
        np.testing.assert_array_equal(call(net, seed=7), seeded)
    assert not np.array_equal(call(net, seed=8), seeded)


def test_a_random_walk_spreads_as_the_root_of_its_steps():
    net, z = g.Network(1, g.Lambda(lambda x: x + g.random_normal(1)), seed=0), np.zeros((2000, 1))
    for _ in range(100):
        z = net(z)
    assert z.std() == pytest.approx(10, rel=0.05)


def test_descent_by_arithmetic_drops_other_elements_each_time():
    net, masks = dropping(), set()
    for _ in range(5):
        gradients = net.back_propagate(X[0], X[0], g.Huber())
        masks.add(gradients["1.weight"].any(0).tobytes())
        net = net.with_parameters(net.parameters - 0.01 * gradients)
    assert len(masks) == 5


def test_the_first_call_after_an_update_draws_what_a_trainer_would():
    net = noisy()
    trainer = g.Trainer(net, g.SGD(0.01), g.Huber())
    for _ in range(3):
        net(X), trainer.predict(X), trainer.network.run_forwards(X)
        gradients = net.back_propagate(X, X, g.Huber())
        assert trainer.step(X, X) == pytest.approx(gradients.loss, rel=1e-5)
        net = net.apply_update(g.SGD(0.01), gradients)


def test_a_trainer_predicts_afresh_and_validates_alike():
    trainer = g.Trainer(noisy(), g.SGD(0.01), g.Huber(), average=0.5)
    metrics = {"first": lambda y, output: output[0, 0]}
    before = trainer.evaluate(X, X, metrics=metrics)
    calls = [trainer.predict, lambda x: trainer.network(x), lambda x: trainer.averaged(x)] * 2
    assert len({call(X).tobytes() for call in calls}) == 6
    assert trainer.evaluate(X, X, metrics=metrics) == before
    np.testing.assert_array_equal(trainer.predict(X, seed=1), trainer.network(X, seed=1))


def test_the_count_is_not_saved_compared_or_hashed(tmp_path):
    net = noisy()
    first = net(X)
    g.save(net, tmp_path / "net")
    assert (net, hash(net)) == (noisy(), hash(noisy()))
    for twin in g.load(tmp_path / "net"), pickle.loads(pickle.dumps(net)), copy.deepcopy(net):
        np.testing.assert_array_equal(twin(X), first)


def test_a_module_that_draws_only_in_inference():
    net = g.Network(50, g.Lambda(lambda x: x if g.training() else jittered(x)))
    assert not np.array_equal(net(X), net(X))


def test_a_loss_that_draws_for_a_network_that_does_not():
    net = g.Network(50, g.FullyConnected(50, 50))
    loss = g.loss(lambda output, target: np.mean(jittered(output) * target))
    assert len({net.back_propagate(X, X, loss).loss for _ in range(3)}) == 3
    assert len({loss(X, X)[0] for _ in range(3)}) == 3


def test_a_transformation_with_no_network_counts_from_seed_0():
    def weighed(x):
        return np.sum(x * g.random_normal(x.shape))

    one, other = g.grad(weighed), g.grad(weighed)
    first, second, third = (one(X) for _ in range(3))
    assert len({first.tobytes(), second.tobytes(), third.tobytes()}) == 3
    np.testing.assert_array_equal([other(X, seed=0), other(X), other(X)], [first, first, second])
    assert g.jvp(weighed, X, X) != g.jvp(weighed, X, X)
    assert g.jvp(weighed, X, X, seed=3) == g.jvp(weighed, X, X, seed=3)


def test_networks_in_one_function_draw_apart():
    one, other = (g.Network(50, g.Lambda(jittered), seed=0) for _ in range(2))
    assert g.value_and_grad(lambda x, a, b: np.std(a(x) - b(x)))(X, one, other)[0] > 1
    assert g.value_and_grad(lambda x: np.std(one(x) - one(x)))(X)[0] > 1


def test_a_jacobian_is_that_of_one_draw():
    net = g.Network(3, g.Lambda(lambda x: x * g.random_normal()))
    x = np.ones((2, 3))
    np.testing.assert_array_equal(net.jacobian(x, seed=4), net(x, seed=4)[:, :, None] * np.eye(3))


def test_a_seed_in_traced_code_is_refused():
    with pytest.raises(TypeError, match="pass seed= to that"):
        g.grad(lambda net, x: net(x, seed=1).sum())(noisy(), X)


def helper():
    return np.random.default_rng().normal(size=2)


def in_a_scan(x):
    return g.scan(lambda h, _: (h + helper(), None), x, None, length=3)[0]


FOREIGN_NOISE = {
    "a helper": lambda x: x + helper(),
    "a scan": in_a_scan,
    "a gradient": lambda x: g.grad(lambda x: np.sum(x * helper()))(x),
    "the global generator": lambda x: x + np.random.randn(2),  # noqa: NPY002
    "a named generator": lambda x: x + RNG.normal(size=2),
    "a rare branch": lambda x: x if RNG.random() < 0.999999 else -x,
    "Python's": lambda x: x if random.random() < 0.999999 else -x,
    "another file's": lambda x: x * scipy.stats.bernoulli.rvs(0.999999, size=2),
    "a coin": lambda x: x * np.random.default_rng().integers(2),
    "a permutation": lambda x: x[np.random.default_rng().permutation(2)],
}


@pytest.mark.parametrize("f", FOREIGN_NOISE.values(), ids=FOREIGN_NOISE)
def test_random_numbers_that_would_be_constants_are_refused(f):
    net, x = g.Network(2, g.FullyConnected(2, 2)), np.ones(2)
    for call in [
        lambda: g.Network(2, g.Lambda(f)),
        lambda: g.grad(lambda x: f(x).sum())(x),
        lambda: g.jvp(f, x, x),
        lambda: net.back_propagate(x, x, g.loss(lambda y, t: f(y).sum())),
        lambda: net.back_propagate(x, None, g.objective(lambda net, x: f(net(x)).sum())),
    ]:
        with pytest.raises(TypeError, match=r"use g.random_normal\(shape\)"):
            call()


def test_random_constants_are_not():
    @cache
    def table():
        return RNG.normal(size=2)

    net = g.Network(2, g.Lambda(lambda x: x + table() + np.random.default_rng(1).normal(size=2)))
    expected = table() + np.random.default_rng(1).normal(size=2)
    np.testing.assert_allclose(net(np.zeros(2)), expected, rtol=1e-5)
