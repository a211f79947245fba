import itertools
import math
import time

import numpy as np
import pytest

import grenade as g

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(20, 3)), RNG.normal(size=(20, 1))
BATCHES = [(X[at : at + 4], Y[at : at + 4]) for at in range(0, 20, 4)]


def new_trainer(rate=0.1):
    net = g.Network(3, g.FullyConnected(3, 1), seed=0)
    return g.Trainer(net, g.SGD(rate), g.MeanSquaredError())


@pytest.fixture
def timed(monkeypatch):
    """A trainer whose every step takes a second. A schedule of its own keeps them apart."""
    trainer = new_trainer(lambda step: 0.1)
    monkeypatch.setattr(time, "monotonic", lambda: 1000.0 + trainer.steps)
    return trainer


@pytest.mark.parametrize("data", [(X, Y), (BATCHES,)])
@pytest.mark.parametrize(("seconds", "steps"), [(0.01, 1), (3, 3), (5, 5), (7.5, 8), (10, 10)])
def test_it_stops_at_a_whole_step_and_records_the_last_epoch(timed, data, seconds, steps):
    history = timed.fit(*data, epochs=10**9, batch_size=4, shuffle=False, max_time=seconds)
    alone = new_trainer()
    losses = [alone.step(*batch) for batch in itertools.islice(itertools.cycle(BATCHES), steps)]
    assert timed.steps == steps
    assert timed.network.parameters == alone.network.parameters
    expected = [np.mean(losses[at : at + 5]) for at in range(0, steps, 5)]
    np.testing.assert_allclose(history["loss"], expected)


def test_validation_and_callbacks_finish_as_usual(timed, tmp_path):
    seen = []
    callbacks = [
        lambda trainer, history: seen.append(trainer.steps),
        g.Checkpoint(tmp_path / "latest"),
        g.CSVLogger(tmp_path / "log.csv"),
    ]
    options = {"batch_size": 4, "validation": (X, Y), "callbacks": callbacks}
    history = timed.fit(X, Y, epochs=9, max_time=7, **options)
    assert seen == [5, 7]
    assert history["validation_loss"][1] == timed.evaluate(X, Y)["loss"]
    assert g.load(tmp_path / "latest").steps == 7
    assert (tmp_path / "log.csv").read_text().splitlines()[-1].startswith("2,7,")


def test_early_stopping_still_goes_back(timed):
    def worsening(trainer, history):
        history.setdefault("cost", []).append(trainer.steps)

    callbacks = [worsening, g.EarlyStopping(9, monitor="cost", mode="min")]
    timed.fit(X, Y, epochs=9, batch_size=4, max_time=12, callbacks=callbacks)
    assert timed.history["cost"] == [5, 10, 12]
    assert timed.steps == 5


def test_time_spent_in_callbacks_counts(monkeypatch):
    trainer, calls = new_trainer(), []
    monkeypatch.setattr(time, "monotonic", lambda: 10.0 * len(calls))
    trainer.fit(X, Y, epochs=9, batch_size=4, max_time=15, callbacks=[lambda *_: calls.append(1)])
    assert trainer.steps == 10


def test_a_generator_loses_no_batch(timed):
    batches = iter(BATCHES)
    timed.fit(batches, max_time=2)
    assert len([*batches]) == 3


def test_native_runs_of_steps_stop_too(monkeypatch):
    trainer = new_trainer()
    monkeypatch.setattr(time, "monotonic", itertools.count().__next__)
    history = trainer.fit(X, Y, epochs=10**9, batch_size=4, max_time=3)
    assert len(history["loss"]) == math.ceil(trainer.steps / 5)
    assert min(history["loss"]) > 0


def test_the_epochs_may_end_first(timed):
    assert len(timed.fit(X, Y, epochs=2, max_time=math.inf)["loss"]) == 2


@pytest.mark.parametrize("seconds", [0, -1, math.nan])
def test_the_time_must_be_positive(seconds):
    with pytest.raises(ValueError, match="max_time must be above 0"):
        new_trainer().fit(X, Y, max_time=seconds)
