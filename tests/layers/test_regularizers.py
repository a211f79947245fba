import numpy as np
import pytest

import grenade as g
from tests.checks import noise
from tests.engine import assert_close, bits


@pytest.mark.parametrize("rate", [0.1, 0.5, 0.9])
def test_dropout_drops_its_rate_independently(rate):
    network = g.Network(500, g.Dropout(rate), seed=0)
    y = network.run_forwards(np.ones((400, 500)))[1]
    assert np.unique(y) == pytest.approx([0, 1 / (1 - rate)])
    assert (y == 0).mean() == pytest.approx(rate, abs=0.005)
    other_seed = network.run_forwards(np.ones((400, 500)), seed=1)[1]
    for neighbour in (np.roll(y, 1, 0), np.roll(y, 1, 1), np.roll(y, 8, 1), other_seed):
        assert abs(np.corrcoef(y.ravel(), neighbour.ravel())[0, 1]) < 0.01


def test_dropout_follows_the_seed_the_step_and_the_layer():
    def masks(network, **options):
        return np.split(network.run_forwards(np.ones(64), **options)[1], 2)

    block = g.Concat(*[g.Dropout(0.5)] * 2)
    network = g.Network(64, block, seed=0)
    later = network.apply_update(g.SGD(0), {})
    assert bits(*masks(network)) == bits(*masks(g.Network(64, block, seed=0)))
    assert bits(*masks(network, seed=7)) == bits(*masks(later, seed=7))
    others = [masks(network), masks(later), masks(g.Network(64, block, seed=1))]
    assert len({mask.tobytes() for pair in others for mask in pair}) == 6


def test_dropout_at_its_limits():
    x = noise((3, 9))
    assert not g.Network(9, g.Dropout(1)).run_forwards(x)[1].any()
    assert (g.Network(9, g.Dropout(0)).run_forwards(x)[1] == x).all()
    assert (g.Network(9, g.Dropout(0.9))(x) == x).all()
    with pytest.raises(ValueError, match="rate"):
        g.Dropout(1.5)


def test_padding_does_not_move_the_dropout_mask():
    network = g.Network(("time", 5), g.Dropout(0.5), seed=0)
    short = network.run_forwards(np.ones((3, 2, 5)), seed=1)[1]
    padded = network.run_forwards(np.ones((3, 7, 5)), lengths=[2, 2, 2], seed=1)[1]
    assert (padded[:, :2] == short).all()


@pytest.mark.parametrize("shape", [(3,), (20, 3), (3, 6, 6)])
@pytest.mark.parametrize("after_convolution", [False, True])
def test_batch_norm_is_accurate_far_from_zero(shape, after_convolution, isa):
    lead = [g.Pooling(1)] if after_convolution and len(shape) == 3 else []
    network = g.Network(shape, *lead, g.BatchNorm(3, momentum=1))
    x = 10_000 + noise((400, *shape))
    tape, y = network.run_forwards(x)
    axes = (0, 2, 3) if len(shape) == 3 else tuple(range(len(shape)))
    exact = x.astype(float)
    assert_close(
        y, (exact - exact.mean(axes, keepdims=True)) / exact.std(axes, keepdims=True), 1e-3
    )
    tracked = network.apply_update(g.SGD(0), network.run_backwards(tape, y)[0])[-1].buffers
    assert_close(tracked["running_var"], exact.var(axes, ddof=1), 1e-4)


def test_layer_norm_is_accurate_far_from_zero(isa):
    x = (10_000 + noise((5, 301))).astype(float)
    expected = (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True)
    assert_close(g.Network(301, g.LayerNorm(301))(x), expected, 1e-3)


def test_statistics_advance_only_in_updates_and_pool_when_gradients_add():
    network, x = g.Network(3, g.BatchNorm(3), dtype="float64"), noise((10, 3)) + 5
    whole, first, rest = (network.back_propagate(part, part) for part in (x, x[:3], x[3:]))
    assert network.buffers == {"0.running_mean": np.zeros(3), "0.running_var": np.ones(3)}
    expected = network.apply_update(g.SGD(0), whole).buffers
    assert_close(expected["0.running_mean"], 0.1 * x.astype(float).mean(0))
    for gradients in (first + rest, 0.5 * (first + rest), whole.from_vector(whole.to_vector())):
        assert_close(network.apply_update(g.SGD(0), gradients).buffers, expected)


def test_a_trained_pytorch_model_loads_and_goes_on_alike():
    torch = pytest.importorskip("torch")
    nn, x, labels = torch.nn, noise((12, 2, 6, 6)).astype(float), np.arange(12) % 3
    module = nn.Sequential(
        nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.Tanh(), nn.Flatten(), nn.Linear(64, 3)
    ).double()
    optimizer = torch.optim.SGD(module.parameters(), 0.1)

    def train_in_torch():
        optimizer.zero_grad()
        nn.functional.cross_entropy(module(torch.tensor(x)), torch.tensor(labels)).backward()
        optimizer.step()

    train_in_torch()
    layers = g.Convolution(2, 4, 3), g.BatchNorm(4), g.Tanh(), g.Flatten(), g.FullyConnected(64, 3)
    network = g.Network((2, 6, 6), *layers, dtype="float64").with_parameters(module.state_dict())
    trainer = g.Trainer(network, g.SGD(0.1), g.CrossEntropy())
    for _ in range(3):
        train_in_torch()
        trainer.step(x, labels)
    assert_close(trainer.predict(x), module.eval()(torch.tensor(x)).detach())
