"""`fit` takes many steps in one native call, to the same bits as one at a time."""

import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import grenade as g
from grenade._running import programs
from grenade._training import repeated
from tests.checks import noise, step_plan
from tests.engine import bits

FC = g.FullyConnected
X, Y, LABELS = noise((70, 3)), noise((70, 2), 1), np.arange(70) % 2


class OneAtATime(g.Trainer):
    def step(self, *arguments, **options):
        return super().step(*arguments, **options)


def dense(*more, seed=0):
    return g.Network(3, FC(3, 8), g.Tanh(), *more, FC(8, 2), seed=seed)


def with_report(net, x, y):
    g.report("size", np.mean(abs(net(x))))
    return np.mean((net(x) - y) ** 2)


CASES = {
    "plain": lambda: (dense(), g.Adam(0.01), g.Huber(), {"x": X, "y": Y}),
    "other dtypes and strides": lambda: (
        dense(g.Dropout(0.2), g.BatchNorm(8)),
        g.SGD(0.1, momentum=0.9),
        g.CrossEntropy(),
        {"x": np.asfortranarray(X, float), "y": LABELS.astype(np.uint8)},
    ),
    "schedules": lambda: (
        dense(),
        g.ByParameter(
            g.Adam(g.CosineDecay(0.1, 40, warmup=3)), {"*.bias": g.SGD(g.StepDecay(1, 7))}
        ),
        g.Huber(),
        {"x": X, "y": Y},
    ),
    "weights": lambda: (
        dense(),
        g.Adam(0.01),
        g.CrossEntropy(weight=[1, 3]),
        {"x": X, "y": LABELS, "sample_weight": np.arange(70) % 5},
    ),
    "state": lambda: (
        g.Network((5, 3), g.GRU(3, 2), g.LastStep(), seed=0),
        g.Adam(0.01),
        g.Huber(),
        {"x": noise((70, 5, 3)), "y": Y},
    ),
    "reports": lambda: (dense(), g.Adam(0.01), g.objective(with_report), {"x": X, "y": Y}),
    "dicts": lambda: (
        g.Network(
            {"a": 3},
            g.Lambda(lambda x: x["a"]),
            FC(3, 2),
            g.Lambda(lambda y: {"p": y, "q": -y}),
            seed=0,
        ),
        g.Adam(0.01),
        {"p": g.Huber(), "q": g.CrossEntropy()},
        {"x": {"a": X}, "y": {"p": Y, "q": LABELS}},
    ),
}


@pytest.fixture
def native_calls(monkeypatch):
    calls, run = [], repeated.RepeatedSteps.run
    monkeypatch.setattr(repeated.RepeatedSteps, "run", lambda *given: calls.append(run(*given)))
    return calls


@pytest.mark.parametrize("seconds", [0, 100], ids=["a step in each call", "all in one call"])
@pytest.mark.parametrize("name", CASES)
def test_the_results_are_those_of_single_steps(name, seconds, native_calls, monkeypatch):
    monkeypatch.setattr(repeated, "_SECONDS", seconds)
    found = []
    for kind in OneAtATime, g.Trainer:
        *arguments, data = CASES[name]()
        trainer = kind(*arguments, average=0.9)
        history = trainer.fit(**data, epochs=5, batch_size=16)
        arrays = trainer.network.parameters, trainer.averaged.parameters, trainer.state or 0
        found.append((history, trainer.steps, bits(*arrays)))
    assert found[0] == found[1]
    assert len(native_calls) == (1 if seconds else 25)


def test_a_callback_s_changes_hold_from_the_next_epoch():
    def change(trainer, history):
        trainer.rate_scale /= 2
        if len(history["loss"]) == 2:
            trainer.network, trainer.clip_norm = dense(seed=1), 0.1

    trainers = [kind(dense(), g.Adam(0.1), g.Huber()) for kind in (OneAtATime, g.Trainer)]
    histories = [trainer.fit(X, Y, epochs=4, callbacks=[change]) for trainer in trainers]
    assert histories[0] == histories[1]


def test_a_step_that_is_replaced_on_the_trainer_sees_every_batch():
    trainer, sizes = g.Trainer(dense(), g.Adam(0.1), g.Huber()), []
    step = trainer.step
    trainer.step = lambda x, y: sizes.append(len(x)) or step(x, y)
    trainer.fit(X, Y, epochs=2)
    assert sizes == [32, 32, 6] * 2


def test_a_schedule_of_your_own_is_asked_only_when_its_step_has_come():
    seen = []

    def schedule(step):
        seen.append((step, trainer.steps))
        return 0.1

    trainer = g.Trainer(dense(), g.SGD(schedule), g.Huber())
    trainer.fit(X, Y, epochs=3)
    assert all(step == steps for step, steps in seen)


def test_divergence_keeps_the_epochs_before_it():
    found = []
    for kind in OneAtATime, g.Trainer:
        trainer = kind(g.Network(3, FC(3, 2), seed=0), g.SGD(9), g.MeanSquaredError())
        with pytest.raises(g.DivergenceError) as caught:
            trainer.fit(X, Y, epochs=99)
        found.append((str(caught.value), trainer.history, bits(trainer.network.parameters)))
        assert len(trainer.history["loss"]) == trainer.steps // 3 > 1
    assert found[0] == found[1]


def test_an_interrupt_leaves_the_history_with_the_trainer(monkeypatch):
    run = repeated.RepeatedSteps.run

    def interrupted(*arguments):
        run(*arguments)
        signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(repeated.RepeatedSteps, "run", interrupted)
    trainer = g.Trainer(dense(), g.Adam(0.01), g.Huber())
    with pytest.raises(KeyboardInterrupt):
        trainer.fit(X, Y, epochs=10**6)
    assert 0 <= trainer.steps - 3 * len(trainer.history["loss"]) <= 3
    assert trainer.steps


def test_fits_in_threads_are_those_in_turn():
    def fit(seed):
        trainer = g.Trainer(dense(seed=seed), g.Adam(0.01), g.Huber())
        return trainer.fit(X, Y, epochs=30), bits(trainer.network.parameters)

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(fit, range(8))) == list(map(fit, range(8)))


def test_networks_share_a_plan_only_if_they_are_built_alike():
    def plan(network, loss=None):
        return step_plan(g.Trainer(network, g.Adam(0.01), loss or g.Huber()), X, Y)

    first = plan(dense(g.Dropout(0.1)))
    assert plan(dense(g.Dropout(0.1), seed=1)) is first
    assert plan(dense(g.Dropout(0.2))) is not first
    assert plan(dense(g.Dropout(0.1)), g.Huber(delta=2)) is not first
    programs.SHARED_PLANS._cache.clear()
    plan(dense(g.Lambda(np.sin)))
    assert not programs.SHARED_PLANS._cache
