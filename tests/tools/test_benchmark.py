import numpy as np
import pytest

import grenade as g
from grenade._tools import benchmark

rng = np.random.default_rng(0)
X = rng.normal(size=(200, 3)).astype(np.float32)
VALUES = X @ [1.0, -2.0, 0.5] + 3
LABELS = (X[:, 0] > X[:, 1]).astype(int)


class Scripted:
    """A model with its own clock: fit number n takes n seconds, and scoring takes an age."""

    now = 0.0

    def __init__(self):
        self.fits = 0

    def fit(self, x, y):
        self.fits += 1
        Scripted.now += self.fits

    def score(self, x, y):
        Scripted.now += 1000
        return self.fits / 10


@pytest.fixture
def scripted(monkeypatch):
    monkeypatch.setattr(benchmark, "perf_counter", lambda: Scripted.now)
    return Scripted()


def test_figures_leave_out_warm_up_and_scoring(scripted):
    result = g.benchmark(scripted, X, LABELS, warmup_cycles=2, cycles=np.int64(3))
    assert result.times == (3, 4, 5)
    assert (result.average_time_per_epoch, result.time_per_epoch_spread) == (4, 1)
    assert (result.time_per_sample, result.time_per_sample_spread) == (4 / 200, 1 / 200)
    assert result.throughput == 50
    assert result.throughput_spread == pytest.approx(13.4715, abs=1e-4)
    assert (result.average_accuracy, result.accuracy_spread) == pytest.approx((0.4, 0.1))
    assert scripted.fits == 0


def test_prints_with_units(scripted):
    assert str(g.benchmark(scripted, X, LABELS, warmup_cycles=2, cycles=3)).splitlines() == [
        "3 cycles of 200 samples (mean +/- standard deviation)",
        "  time per epoch   4.00 +/- 1.00 s",
        "  time per sample  20.00 +/- 5.00 ms",
        "  throughput       50.00 +/- 13.47 samples/s",
        "  accuracy         0.4000 +/- 0.1000",
    ]


def test_one_cycle_has_no_spread(scripted):
    result = g.benchmark(scripted, X.tolist(), LABELS.tolist(), warmup_cycles=0, cycles=1)
    assert (result.samples, result.times, result.throughput_spread) == (200, (1,), 0)


@pytest.mark.parametrize(
    ("widths", "loss", "targets"),
    [
        ([(3, 1)], "MeanSquaredError", VALUES),
        ([(3, 1)], "BinaryCrossEntropy", LABELS),
        ([(3, 8), (8, 2)], "CrossEntropy", LABELS),
    ],
)
def test_a_copy_of_the_trainer_learns_and_the_trainer_is_left_alone(widths, loss, targets):
    def make_trainer():
        layers = [each for sizes in widths for each in (g.FullyConnected(*sizes), g.Tanh())]
        return g.Trainer(g.Network(3, *layers[:-1], seed=0), g.Adam(0.05), getattr(g, loss)())

    trainer, twin = make_trainer(), make_trainer()
    assert g.benchmark(trainer, X, targets, warmup_cycles=20, cycles=3).average_accuracy > 0.95
    assert trainer.fit(X, targets)["loss"] == twin.fit(X, targets)["loss"]


def test_takes_a_scikit_learn_estimator_and_leaves_it_unfitted():
    estimator = pytest.importorskip("sklearn.linear_model").LinearRegression()
    result = g.benchmark(estimator, X, VALUES, warmup_cycles=1, cycles=2)
    assert result.average_accuracy == pytest.approx(1)
    assert not hasattr(estimator, "coef_")


def test_a_network_is_pointed_to_the_trainer():
    with pytest.raises(TypeError, match=r"Network has no fit.*Trainer\("):
        g.benchmark(g.Network(3, g.Relu()), X, LABELS)


@pytest.mark.parametrize(
    ("targets", "keywords", "error", "message"),
    [
        (LABELS, {"cycles": 0}, ValueError, "cycles must be at least 1"),
        (LABELS, {"warmup_cycles": -1}, ValueError, "warmup_cycles must be at least 0"),
        (LABELS, {"cycles": 2.5}, TypeError, "cycles"),
        ([], {}, ValueError, "no samples"),
        (iter(LABELS), {}, TypeError, "one row for each sample"),
    ],
)
def test_bad_arguments_are_named(targets, keywords, error, message):
    with pytest.raises(error, match=message):
        g.benchmark(Scripted(), X, targets, **keywords)
