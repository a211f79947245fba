"""A batch that is cut into slices gives what it does whole, on any number of threads."""

import numpy as np
import pytest

import grenade as g
from grenade._base import runtime
from grenade._plan import slices
from grenade._plan.instructions import Loop
from grenade._running import programs
from tests import checks
from tests.checks import kernels_in, noise, step_plan
from tests.engine import assert_close, bits
from tests.networks import random_case

FC = g.FullyConnected


@pytest.fixture
def cut_into(monkeypatch):
    """Sets how many slices the plans that are made from now on have, whatever they are worth."""

    def set_count(count):
        programs.SHARED_PLANS._cache.clear()
        monkeypatch.setattr(slices, "slice_count", lambda *_: count)

    return set_count


def regions(plan):
    return [step.operation for step in plan.instructions if isinstance(step.operation, Loop)]


def trained(make, *, steps=2):
    """The losses, and the weights after them."""
    network, loss, data = make()
    trainer = g.Trainer(network, g.SGD(0.1), loss)
    return [trainer.step(**data) for _ in range(steps)], trainer.network.parameters


def dense(batch=11):
    layers = FC(5, 33), g.Relu(), g.Dropout(0.3), g.LayerNorm(33), FC(33, 4)
    labels = np.where(np.arange(batch) % 5, np.arange(batch) % 4, -100)
    data = {"x": noise((batch, 5)), "y": labels, "sample_weight": np.arange(batch) % 3}
    loss = g.CrossEntropy(weight=[1, 2, 3, 4], label_smoothing=0.1)
    return g.Network(5, *layers, seed=0, dtype=float), loss, data


def transformer(batch=11):
    layers = g.Embedding(9, 8), g.TransformerBlock(8, 2, causal=True, dropout=0.2), FC(8, 3)
    tokens = np.random.default_rng(0).integers(9, size=(batch, 6))
    data = {"x": tokens, "y": noise((batch, 6, 3)), "lengths": np.arange(batch) % 7}
    return g.Network(("time",), *layers, seed=0, dtype=float), g.Huber(), data


class Biased(g.Module):
    def __init__(self):
        self.bias, self.own = g.Parameter((2, 4, 4), init="glorot"), FC(6, 4)

    def forward(self, x):
        heads = x.reshape(4, 2, 3)
        y = g.attention(heads, heads, heads, bias=self.bias, mask=x[:, :4] > -1)
        return g.attention(y, y, y, bias=self.own(x)).reshape(4, 6)


def attention_with_biases(batch=11):
    network = g.Network((4, 6), FC(6, 6), Biased(), seed=0, dtype=float)
    return network, g.Huber(), {"x": noise((batch, 4, 6)), "y": noise((batch, 4, 6), 1)}


def objective_that_mixes_samples(batch=11):
    def loss(net, data):
        a, b = net(data["a"]), net(data["b"]) + g.random_normal((3,))
        a = (a - a.mean(0)) / a.std(0)
        summed = g.segment_sum(b, data["owner"], a.shape[0])
        gate = g.Sigmoid()(b.T @ b) + np.tanh(g.stop_gradient(b.T @ (b + 1)))
        return (
            np.mean((a @ gate) ** 2) / 9
            + np.mean(g.logsumexp(a @ a.T, 1))
            + np.mean(np.square(summed - a))
        )

    owners = np.arange(2 * batch + 1) % batch
    data = {"a": noise((batch, 5)), "b": noise((2 * batch + 1, 5), 1), "owner": owners}
    network = g.Network(5, FC(5, 7), g.Gelu(), FC(7, 3), seed=0, dtype=float)
    return network, g.objective(loss), {"x": data}


MODELS = dense, transformer, attention_with_biases, objective_that_mixes_samples


@pytest.mark.parametrize("make", MODELS)
@pytest.mark.parametrize("count", [2, 3, 11])
def test_slices_give_what_the_whole_batch_does(make, count, cut_into):
    cut_into(1)
    expected_losses, expected = trained(make)
    cut_into(count)
    losses, found = trained(make)
    assert losses == pytest.approx(expected_losses, rel=1e-12)
    assert_close(found, expected)


@pytest.mark.parametrize("first", range(0, 100, 25))
def test_random_networks_in_slices(first, cut_into):
    cut_into(3)
    for seed in range(first, first + 25):
        case = random_case(seed, batch=7)
        checks.check_against_oracle(case, training=False)
        checks.check_step(case, g.SGD(0.1), seed)


@pytest.mark.parametrize("make", MODELS)
def test_the_bits_are_the_same_on_any_number_of_threads(make, threads):
    found = set()
    for count in 1, 2, 3, 7, 24:  # with more threads than slices, each slice has a team
        threads(count)
        losses, parameters = trained(lambda: make(1500 if make is dense else 400))
        found.add(tuple(bits(losses, parameters)))
    assert len(found) == 1


@pytest.mark.parametrize("function", [np.tanh, g.Sigmoid(), g.Gelu()])
def test_a_function_of_a_sum_over_samples_is_of_the_whole_sum(function):
    network, x = g.Network(6, FC(6, 12), g.Tanh(), FC(12, 3), seed=0), noise((4000, 6)) / 10
    loss = g.objective(lambda net, x: np.sum(function(net(x).T @ net(x))))
    products = network(x).T.astype(float) @ network(x)
    expected = g.Network((3, 3), g.Lambda(lambda x: function(x)))(products).sum()
    assert g.Trainer(network, g.SGD(0.1), loss).evaluate(x)["loss"] == pytest.approx(expected, 1e-4)


def test_a_dense_step_is_one_region_and_few_barriers(threads):
    threads(2)
    layers = FC(20, 40), g.Tanh(), FC(40, 40), g.Relu(), FC(40, 3)
    trainer = g.Trainer(g.Network(20, *layers, seed=0), g.Adam(0.01), g.CrossEntropy())
    x, y = noise((8000, 20)), np.arange(8000) % 3
    plan = step_plan(trainer, x, y)
    (region,) = regions(plan)
    assert kernels_in(region.body).count("matmul") == kernels_in(plan.instructions).count("matmul")
    before = runtime.native.barrier_count()
    trainer.step(x, y)
    assert 1 <= runtime.native.barrier_count() - before <= 4


def test_a_layer_that_mixes_samples_ends_a_region():
    layers = FC(4, 8), g.Gelu(), g.BatchNorm(8), FC(8, 8), g.Tanh(), FC(8, 2)
    trainer = g.Trainer(g.Network(4, *layers, seed=0), g.SGD(0.1), g.Huber())
    found = regions(step_plan(trainer, noise((9, 4)), noise((9, 2))))
    assert found
    assert not any("batch_norm" in kernels_in(region.body) for region in found)


def test_a_fault_in_the_last_slice_leaves_the_step_untaken(threads):
    threads(4)
    network = g.Network(3, FC(3, 30), g.Tanh(), FC(30, 1), seed=0)
    trainer = g.Trainer(network, g.Adam(0.1), g.BinaryCrossEntropy())
    x, y = noise((5000, 3)), np.zeros((5000, 1), np.float32)
    trainer.step(x, y)
    before, y[-1] = bits(trainer.network.parameters), 2
    with pytest.raises(ValueError, match="must be from 0 to 1, not 2"):
        trainer.step(x, y)
    assert (trainer.steps, bits(trainer.network.parameters)) == (1, before)
