"""In `fit`, weights count across batches."""

import numpy as np
import pytest

import grenade as g
from tests.engine import assert_close

RNG = np.random.default_rng(0)
X, Y, LABELS = RNG.normal(size=(24, 3)), RNG.normal(size=(24, 3)), RNG.integers(3, size=24)
WEIGHTS = RNG.exponential(size=24) * (np.arange(24) != 5)
SEQUENCES, LENGTHS = RNG.normal(size=(24, 5, 3)), RNG.integers(1, 6, size=24)
TAGS = np.where(RNG.random((24, 5)) < 0.2, -100, RNG.integers(3, size=(24, 5)))
RATE = 1e-7


def called(output, target, weight):
    return g.MeanSquaredError()(output, target, weight)


def dense(shape=3, *more):
    return g.Network(shape, g.FullyConnected(3, 3), *more, seed=0, dtype=np.float64)


def slope_of(trainer, *data, **options):
    """The sum of an epoch's gradients."""
    before = trainer.network.parameters
    trainer.fit(*data, **options)
    return (before - trainer.network.parameters) / RATE


@pytest.mark.parametrize("size", [1, 4])
@pytest.mark.parametrize(
    ("net", "loss", "y", "weights"),
    [
        (dense(), g.MeanSquaredError(), Y, WEIGHTS),
        (dense(), 0.5 * g.loss(lambda y, t: np.sum(np.abs(y - t))), Y, WEIGHTS),
        (dense(), called, Y, WEIGHTS),
        (dense(), g.Huber(), Y, RNG.random((24, 3))),
        (dense(), g.CrossEntropy(weight=[1, 9, 0.5]), LABELS, None),
        (dense(), g.CrossEntropy(weight=[1, 9, 0.5]), LABELS, WEIGHTS),
        (dense(), g.CrossEntropy(weight=[1, 9, 0.5]), np.eye(3)[LABELS], WEIGHTS),
        (
            dense(3, g.Lambda(lambda x: {"a": x, "b": -x})),
            {"a": g.Huber(), "b": g.CrossEntropy(weight=[1, 9, 2])},
            {"a": Y, "b": LABELS},
            {"a": WEIGHTS},
        ),
    ],
)
def test_the_batches_of_an_epoch_add_up_to_the_whole_gradient(net, loss, y, weights, size):
    whole = net.back_propagate(X, y, loss, sample_weight=weights)
    trainer = g.Trainer(net, g.SGD(RATE), loss)
    found = slope_of(trainer, X, y, batch_size=size, sample_weight=weights)
    assert_close(found * (size / 24), whole, 1e-4)
    assert trainer.history["loss"] == pytest.approx([whole.loss], rel=1e-4)


@pytest.mark.parametrize("y", [SEQUENCES, TAGS])
def test_equal_weights_change_nothing_whatever_the_lengths(y):
    loss = g.Huber() if y is SEQUENCES else g.CrossEntropy()
    plain, weighted = (g.Trainer(dense(("time", 3)), g.SGD(0.1), loss) for _ in range(2))
    plain.fit(SEQUENCES, y, lengths=LENGTHS, batch_size=2)
    weighted.fit(SEQUENCES, y, lengths=LENGTHS, batch_size=2, sample_weight=np.full(24, 3.0))
    assert_close(weighted.network.parameters, plain.network.parameters, 1e-12)


@pytest.mark.parametrize("by_class", [False, True])
@pytest.mark.parametrize("is_iterable", [False, True])
def test_rare_positives_of_great_weight_balance_the_rest(by_class, is_iterable):
    y = np.arange(4000) % 100 == 50
    data = {"x": np.zeros((4000, 1)), "y": y}
    data |= {} if by_class else {"sample_weight": np.where(y, 99, 1)}
    loss = g.CrossEntropy(weight=[1, 99]) if by_class else g.MeanSquaredError()
    layers = [g.FullyConnected(1, 2), g.Softmax()] if by_class else [g.FullyConnected(1, 1)]
    trainer = g.Trainer(g.Network(1, *layers, seed=0), g.SGD(g.CosineDecay(0.05, 1250)), loss)
    batches = [{k: a[start : start + 32] for k, a in data.items()} for start in range(0, 4000, 32)]
    trainer.fit(**{"x": batches} if is_iterable else data, epochs=10)
    assert trainer.predict([0])[-1] == pytest.approx(0.5, abs=0.02)


def test_a_step_keeps_its_weighted_mean():
    trainer = g.Trainer(dense(), g.SGD(0.1), g.Huber())
    trainer.fit(X, Y, batch_size=4, sample_weight=WEIGHTS)
    expected = trainer.network.train(g.SGD(0.1), X[:4], Y[:4], g.Huber(), sample_weight=WEIGHTS[:4])
    trainer.step(X[:4], Y[:4], sample_weight=WEIGHTS[:4])
    assert_close(trainer.network.parameters, expected.parameters, 1e-12)


def test_the_running_mean_of_an_iterable_is_saved(tmp_path):
    batches = [{"x": X[[i]], "y": Y[[i]], "sample_weight": WEIGHTS[[i]]} for i in range(24)]
    trainer = g.Trainer(dense(), g.SGD(0.1), g.Huber())
    trainer.fit(batches[:12])
    trainer.save(tmp_path / "run")
    resumed, afresh = (
        g.Trainer.load(tmp_path / "run"),
        g.Trainer(trainer.network, g.SGD(0.1), g.Huber()),
    )
    for each in trainer, resumed, afresh:
        each.fit(batches[12:])
    assert trainer.network.parameters == resumed.network.parameters != afresh.network.parameters


def test_class_weights_in_a_loss_of_one_sample_are_refused():
    loss = g.loss(lambda output, label: g.CrossEntropy(weight=[1, 9, 1])(output, label))
    with pytest.raises(ValueError, match="that weight cancels"):
        dense().back_propagate(X, LABELS, loss)


def test_batches_without_weights_weigh_one_beside_those_with_them():
    y = np.arange(2000) % 100 == 5
    batches = [{"x": np.zeros((10, 1)), "y": each} for each in y.reshape(-1, 10)]
    for batch in batches[::10]:
        batch["sample_weight"] = np.where(batch["y"], 99, 1)
    net, rule = g.Network(1, g.FullyConnected(1, 1), seed=0), g.SGD(g.CosineDecay(0.02, 2000))
    trainer = g.Trainer(net, rule, g.MeanSquaredError())
    trainer.fit(batches, epochs=10)
    assert trainer.predict([0]) == pytest.approx(0.5, abs=0.02)
