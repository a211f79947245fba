from unittest import mock

import numpy as np
import pytest

import grenade as g
from tests.engine import assert_close
from tests.optim.test_own_rules import (
    MSE,
    SCHEDULE,
    assert_trains_as_by_hand,
    dense,
    everything,
    table,
)

MUON_SETTINGS = [
    {},
    {"nesterov": False, "momentum": 0.7, "weight_decay": 0.0},
    {"adjust_lr_fn": "match_rms_adamw", "ns_steps": 3, "ns_coefficients": (1.5, -0.5, 0.0)},
]


def images(dtype=np.float64):
    layers = g.Convolution(2, 3, 2), g.Tanh(), g.Flatten(), g.FullyConnected(12, 1)
    rng = np.random.default_rng(0)
    data = rng.standard_normal((12, 2, 3, 3)), rng.standard_normal((12, 1))
    return g.Network((2, 3, 3), *layers, seed=0, dtype=dtype), *data


def random_gradients(network, count):
    rng = np.random.default_rng(1)
    return [
        {key: rng.standard_normal(weight.shape) for key, weight in network.parameters.items()}
        for _ in range(count)
    ]


@pytest.mark.parametrize("settings", MUON_SETTINGS, ids=str)
@pytest.mark.parametrize("model", [dense, images])
@pytest.mark.parametrize(("rounds", "tolerance"), [(False, 1e-9), (True, 0.01)])
def test_muon_follows_pytorch(settings, model, rounds, tolerance, monkeypatch):
    torch = pytest.importorskip("torch")
    if not rounds:
        monkeypatch.setattr(torch.Tensor, "bfloat16", torch.Tensor.clone)
    network, ours = model()[0], g.Muon(SCHEDULE, **settings)
    weights = {
        key: torch.tensor(w.reshape(len(w), -1) if w.ndim > 1 else w)
        for key, w in network.parameters.items()
    }
    matrices, vectors = ([w for w in weights.values() if w.ndim == n] for n in (2, 1))
    theirs = (
        torch.optim.Muon(matrices, **settings),
        torch.optim.AdamW(vectors, weight_decay=ours.weight_decay),
    )
    for step, gradients in enumerate(random_gradients(network, 4)):
        network = network.apply_update(ours, gradients)
        for key, weight in weights.items():
            weight.grad = torch.tensor(gradients[key]).reshape(weight.shape)
        for each in theirs:
            each.param_groups[0]["lr"] = SCHEDULE(step)
            each.step()
    for key, weight in network.parameters.items():
        np.testing.assert_allclose(weight.ravel(), weights[key].ravel(), 0, tolerance)


def soap_by_hand(weight, gradients, every, weight_decay, max_side):
    """Algorithms 3 and 4, with bias corrections, sorted bases and our scaling at a refresh."""
    mean, square = np.zeros_like(weight), np.zeros_like(weight)
    statistics, bases = ([f(size) for size in weight.shape] for f in (lambda n: 0.0, np.eye))
    for step, gradient in enumerate(gradients):
        for axis, a in enumerate([gradient, gradient.T]):
            statistics[axis] = own = 0.99 * statistics[axis] + 0.01 * a @ a.T
            if len(a) > max_side or step % every:
                continue
            basis = bases[axis] if step else np.linalg.eigh(own)[1]
            order = np.argsort(-np.diag(basis.T @ own @ basis))
            bases[axis] = np.linalg.qr(own @ basis[:, order])[0]
            square = square.take(order, axis)
        left, right = bases
        mean = 0.95 * mean + 0.05 * gradient
        square = 0.99 * square + 0.01 * (left.T @ gradient @ right) ** 2
        turned = left.T @ mean @ right / (1 - 0.95 ** (step + 1))
        turned /= np.sqrt(square / (1 - 0.99 ** (step + 1))) + 1e-8
        weight = weight - SCHEDULE(step) * (left @ turned @ right.T + weight_decay * weight)
    return weight


@pytest.mark.parametrize(
    ("shape", "max_side"),
    [((5, 5), 1024), ((4, 2, 2), 1024), ((3, 7), 6), ((7, 3), 6), ((3, 3), 0)],
)
def test_soap_follows_the_paper(shape, max_side):
    class Holder(g.Module):
        def __init__(self):
            self.weight = g.Parameter(shape, init="he")

        def forward(self, x):
            return x * self.weight.sum()

    network = g.Network(1, Holder(), seed=0, dtype=np.float64)
    settings = {"every": 3, "weight_decay": 0.1, "max_side": max_side}
    gradients = random_gradients(network, 8)
    first, *matrices = (
        a["0.weight"].reshape(shape[0], -1) for a in (network.parameters, *gradients)
    )
    for each in gradients:
        network = network.apply_update(g.SOAP(SCHEDULE, **settings), each)
    expected = soap_by_hand(first, matrices, **settings)
    np.testing.assert_allclose(network[0].weight, expected.reshape(shape), atol=1e-6)


@pytest.mark.parametrize("model", [dense, images])
def test_muon_in_a_step_does_what_it_does_on_real_arrays(model):
    assert_trains_as_by_hand(g.Muon(SCHEDULE), *model())


def test_soap_factors_only_when_a_refresh_is_due():
    network, x, y = dense()
    with mock.patch("numpy.linalg.qr", wraps=np.linalg.qr) as qr:
        trainer, counts = g.Trainer(network, g.SOAP(0.0123, every=3, max_side=5), MSE), []
        for _ in range(7):
            trainer.step(x, y)
            counts.append(qr.call_count)
    assert np.diff(counts).tolist() == [0, 0, 2, 0, 0, 2]


@pytest.mark.parametrize("kind", [g.Muon, g.SOAP])
def test_gradients_of_zero_move_nothing(kind):
    network = first = images(np.float32)[0]
    for _ in range(2):
        network = network.apply_update(kind(0.1, weight_decay=0), network.parameters * 0)
    assert_close(network.parameters, first.parameters)


def test_soap_needs_fewer_steps_than_adam_where_inputs_are_correlated():
    rng = np.random.default_rng(0)
    x = (
        rng.standard_normal((256, 8))
        * np.geomspace(1, 0.01, 8)
        @ np.linalg.qr(rng.random((8, 8)))[0]
    )
    y, network = x @ rng.standard_normal((8, 4)), g.Network(8, g.FullyConnected(8, 4), seed=0)
    adam, soap = (
        g.Trainer(network, kind(g.CosineDecay(0.1, 200)), MSE).fit(x, y, epochs=200, batch_size=256)
        for kind in (g.Adam, g.SOAP)
    )
    assert soap["loss"][-1] < 0.25 * adam["loss"][-1]


def test_soap_takes_statistics_that_overflow_for_a_divergence():
    network = g.Network(5, g.FullyConnected(5, 3), seed=0)
    trainer = g.Trainer(network, g.SOAP(0.01), MSE)
    with pytest.raises(g.DivergenceError):
        trainer.step(np.full(5, 1e15), np.zeros(3))
    assert trainer.network.parameters == network.parameters


class Projected(g.SOAP):
    def update(self, weight, gradient, state, rate, step):
        weight, state = super().update(weight, gradient, state, rate, step)
        return np.clip(weight, -0.4, 0.4), state


@pytest.mark.parametrize(
    "optimizer", [g.Muon(SCHEDULE), g.SOAP(0.1, every=2), Projected(0.1, every=2)]
)
def test_they_resume_exactly(optimizer, tmp_path):
    network, x, y = images(np.float32)
    trainer = g.Trainer(network, optimizer, MSE)
    trainer.fit(x, y, batch_size=4)
    trainer.save(path := tmp_path / "file")
    resumed = g.Trainer.load(path)
    assert (resumed.optimizer == optimizer) == (type(optimizer) is not Projected)
    for each in trainer, resumed:
        each.fit(x, y, batch_size=4)
    assert everything(resumed.network) == everything(trainer.network)


@pytest.mark.parametrize("kind", [g.Muon, g.SOAP])
def test_a_lazy_table_is_sent_to_another_rule(kind):
    network, x, y = table()
    with pytest.raises(g.ShapeError) as caught:
        g.Trainer(network, kind(0.01), MSE)
    assert "g.ByParameter(optimizer, {'0.weight': g.AdamW(1e-3)})" in str(caught.value)
    trainer = g.Trainer(network, g.ByParameter(kind(0.01), {"0.weight": g.AdamW(1e-3)}), MSE)
    losses = trainer.fit(x, y, epochs=20)["loss"]
    assert losses[-1] < losses[0]


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        (g.Muon, {"momentum": 2}),
        (g.Muon, {"ns_steps": 100}),
        (g.Muon, {"adjust_lr_fn": "other"}),
        (g.SOAP, {"every": 0}),
        (g.SOAP, {"betas": (0.9, 1)}),
    ],
)
def test_bad_settings_are_named(kind, settings):
    with pytest.raises(
        (TypeError, ValueError), match=f"{kind.__name__}: {next(iter(settings))} must be"
    ):
        kind(0.1, **settings)
