import copy
import pickle
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import grenade as g
from tests.saving.samples import LABELS, TOKENS, Scale, assert_same, trained_on_every_layer

X = np.random.default_rng(0).normal(size=(10, 3))
Y = X[::-1, :2]


def small(optimizer, loss):
    return g.Trainer(g.Network(3, g.FullyConnected(3, 2), g.Dropout(0.2), seed=0), optimizer, loss)


def reloaded(trainer, path, **arguments):
    trainer.save(path)
    return g.Trainer.load(path, **arguments)


WAYS = {
    "file": reloaded,
    "pickle": lambda trainer, path: pickle.loads(pickle.dumps(trainer)),
    "deepcopy": lambda trainer, path: copy.deepcopy(trainer),
}


@pytest.mark.parametrize("way", WAYS)
def test_resuming_gives_the_same_bits_as_never_stopping(path, way):
    unbroken = trained_on_every_layer()
    resumed = WAYS[way](unbroken, path)
    assert (resumed.optimizer, resumed.loss) == (unbroken.optimizer, unbroken.loss)
    history = unbroken.fit(TOKENS, LABELS, epochs=3, batch_size=3)
    assert resumed.steps == 4
    assert resumed.fit(TOKENS, LABELS, epochs=3, batch_size=3) == history
    assert_same(resumed.network, unbroken.network)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("batch", [(), (2,)])
def test_the_recurrent_state_is_resumed(path, way, batch):
    x = np.random.default_rng(0).normal(size=(*batch, 4, 2))
    trainer = g.Trainer(g.RecurrentNetwork(2, g.LSTM(2, 2)), g.Adam(0.1), g.Huber())
    assert WAYS[way](trainer, path).state is None
    trainer.step(x, x)
    resumed = WAYS[way](trainer, path)
    assert resumed.state == trainer.state
    assert resumed.step(x, x, state=resumed.state) == trainer.step(x, x, state=trainer.state)
    assert resumed.state == trainer.state


@pytest.mark.parametrize(
    ("optimizer", "loss"),
    [
        (g.LearningParameters(0.1, 0.9, 1e-3), g.MeanSquaredError()),
        (g.SGD(g.StepDecay(0.1, 2), momentum=0.5, dampening=0.3), g.MeanAbsoluteError()),
        (g.Adam(g.ExponentialDecay(0.1, 0.9)), g.Huber(delta=0.2)),
        (g.RMSProp(0.1), g.BinaryCrossEntropy(pos_weight=[2, 3])),
        (g.SignSGD(0.1), g.CrossEntropy()),
        (g.Signum(0.1), g.Huber()),
        (g.FTML(0.1), g.Huber()),
        (g.FTRL(0.1), g.Huber()),
    ],
    ids=lambda value: type(value).__name__,
)
def test_built_in_optimizers_schedules_and_losses_are_saved(path, optimizer, loss):
    trainer, shares = small(optimizer, loss), 1 / (1 + np.exp(Y))  # targets that suit every loss
    trainer.fit(X, shares, batch_size=4)
    resumed = reloaded(trainer, path)
    assert (resumed.optimizer, resumed.loss) == (optimizer, loss)
    assert resumed.fit(X, shares, batch_size=4) == trainer.fit(X, shares, batch_size=4)
    assert_same(resumed.network, trainer.network)


def test_user_code_is_asked_for_by_name(path):
    def squares(output, target, weight=None):
        return np.mean((output - target) ** 2), 2 * (output - target) / output.size

    def slowing(step):
        return 0.1 / (1 + step)

    trainer = g.Trainer(g.Network(3, Scale()), g.Adam(slowing), squares)
    trainer.step(X, X)
    given = {"optimizer": g.Adam(slowing), "loss": squares, "layers": [Scale]}
    for left_out, name in {"optimizer": "slowing", "loss": "squares", "layers": "Scale"}.items():
        with pytest.raises(ValueError, match=f"{name}.*pass {left_out}="):
            reloaded(trainer, path, **{k: v for k, v in given.items() if k != left_out})
    assert reloaded(trainer, path, **given).fit(X, X, epochs=2) == trainer.fit(X, X, epochs=2)


def test_an_optimizer_that_is_handed_over_takes_the_saved_one_s_place(path):
    trainer = small(g.Adam(0.1), g.Huber())
    trainer.step(X, Y)
    slower = reloaded(trainer, path, optimizer=g.Adam(0.01))
    assert slower.optimizer.rate == 0.01
    assert slower.network.optimizer_state == trainer.network.optimizer_state
    assert reloaded(trainer, path, optimizer=g.SGD(0.1)).network.optimizer_state == {}


def test_the_two_kinds_of_file_stand_in_for_each_other(path):
    trainer = small(g.Adam(0.1), g.Huber())
    trainer.step(X, Y)
    trainer.save(path)
    assert_same(g.load(path), trainer.network)
    g.save(trainer.network, path)
    with pytest.raises(ValueError, match="a network, not a trainer"):
        g.Trainer.load(path)
    resumed = g.Trainer.load(path, optimizer=g.Adam(0.1), loss=g.Huber())
    assert resumed.step(X, Y) == trainer.step(X, Y)


TRAINING = """
import os, sys
import numpy as np
import grenade as g

path, epochs = sys.argv[1], int(sys.argv[2])
x = np.random.default_rng(0).normal(size=(40, 300))
if os.path.exists(path):
    trainer = g.Trainer.load(path)
else:
    layers = g.FullyConnected(300, 99), g.BatchNorm(99), g.Dropout(0.3), g.FullyConnected(99, 2)
    optimizer = g.Adam(g.CosineDecay(0.01, 5000, warmup=5))
    trainer = g.Trainer(g.Network(300, *layers, seed=0), optimizer, g.CrossEntropy())
callbacks = [g.Checkpoint(path), lambda *_: print(flush=True)]
trainer.fit(x, x[:, 0] > 0, epochs=epochs - trainer.steps // 3, batch_size=16, callbacks=callbacks)
"""


def test_a_process_killed_at_random_moments_resumes_to_the_same_bits(path):
    def start(file, epochs):
        command = [sys.executable, "-c", TRAINING, str(file), str(epochs)]
        return subprocess.Popen(command, stdout=subprocess.PIPE, cwd=Path(g.__file__).parents[1])

    for pause in np.random.default_rng(0).uniform(0, 0.02, 6):
        with start(path, 10**6) as process:
            assert process.stdout.readline()
            time.sleep(pause)  # most of an epoch is spent saving
            process.kill()
    epochs, unbroken = g.load(path).steps // 3 + 2, path.with_name("unbroken")
    for file in path, unbroken:
        with start(file, epochs) as process:
            process.communicate()
        assert process.returncode == 0
    assert path.read_bytes() == unbroken.read_bytes()
    assert set(path.parent.iterdir()) == {path, unbroken}


@pytest.mark.parametrize("by_rule", [False, True])
def test_what_is_not_trained_has_no_optimizer_state(by_rule, tmp_path):
    trunk = g.FullyConnected(300, 300)
    layers = (
        g.FullyConnected(2, 300),
        trunk if by_rule else g.Frozen(trunk),
        g.FullyConnected(300, 1),
    )
    optimizer = g.ByParameter(g.Adam(0.01), {"1.*": None}) if by_rule else g.Adam(0.01)
    net, x = g.Network(2, *layers, seed=0), np.eye(2)
    trainer = g.Trainer(net, optimizer, g.Huber())
    trainer.step(x, x[0])
    trainer.save(tmp_path / "run")
    assert (tmp_path / "run").stat().st_size < 1.1 * net.parameters.to_vector().nbytes
    assert len(pickle.dumps(trainer)) < 1.1 * net.parameters.to_vector().nbytes
    resumed, pure = g.Trainer.load(tmp_path / "run"), net
    for each in trainer, resumed:
        each.step(x, x[0])
    for _ in range(2):
        pure = pure.train(optimizer, x, x[0], g.Huber())
    assert (stepped := trainer.network) == resumed.network
    assert (pure.momentum - stepped.momentum).norm() < 1e-6
    assert stepped[2].momentum == {k: stepped.momentum[f"2.{k}"] for k in ("weight", "bias")}
    assert stepped[2].momentum.norm() > 0 == stepped[1].momentum.norm()
