"""A step commits whole or not at all, and a warm one is a single native call."""

import gc
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import numpy as np
import pytest

import grenade as g
from grenade._base.runtime import native
from tests.checks import noise
from tests.engine import assert_close, bits, is_sanitized, is_windows, needs_fork, run_python

FC = g.FullyConnected


def new_trainer(loss=None, optimizer=None, **options):
    layers = (
        FC(100, 100),
        g.Dropout(0.1),
        g.Tanh(),
        g.Concat(g.BatchNorm(100), g.Relu()),
        FC(200, 3),
    )
    network = g.Network(100, *layers, seed=0)
    return g.Trainer(network, optimizer or g.Adam(0.01), loss or g.CrossEntropy(), **options)


def everything(trainer):
    network = trainer.network
    slots = network.optimizer_state.values()
    return bits(network.parameters, network.buffers, *slots, trainer.steps, trainer.state or 0)


@pytest.mark.parametrize("batch", [1, 16])
@pytest.mark.parametrize(
    ("value", "label", "error"),
    [(np.nan, 0, g.DivergenceError), (np.inf, 0, g.DivergenceError), (0, 3, IndexError)],
)
def test_a_failed_step_changes_nothing(batch, value, label, error, isa):
    x, y = noise((batch, 100)), np.zeros(batch, int)
    bad_x, bad_y = x.copy(), y.copy()
    bad_x[-1, -1], bad_y[-1] = value, label
    troubled, calm = new_trainer(), new_trainer()
    for _ in range(3):
        with pytest.raises(error):
            troubled.step(bad_x, bad_y)
        assert troubled.step(x, y) == calm.step(x, y)
    assert everything(troubled) == everything(calm)


@pytest.mark.parametrize("batch", [1, 16])
def test_a_gradient_that_overflows_under_a_finite_loss_is_refused(batch):
    trainer = g.Trainer(g.Network(100, FC(100, 100)), g.SGD(0.1), lambda y, t: (1.0, t))
    before = everything(trainer)
    with pytest.raises(g.DivergenceError, match="gradient"):
        trainer.step(np.full((batch, 100), 1e20), np.full((batch, 100), 1e20))
    assert everything(trainer) == before


def test_a_failed_step_keeps_the_recurrent_state():
    trainer = g.Trainer(g.Network(("time", 2), g.GRU(2, 2)), g.SGD(0.1), g.Huber())
    trainer.step(noise((5, 2)), noise((5, 2)))
    before = everything(trainer)
    with pytest.raises(g.DivergenceError):
        trainer.step(np.full((5, 2), np.nan), noise((5, 2)), state=trainer.state)
    assert everything(trainer) == before


def test_clipping_and_schedules_agree_with_the_pure_calls():
    optimizer, x, y = g.SGD(lambda step: 0.1 / (1 + step)), noise((8, 100)), np.arange(8) % 3
    trainer = new_trainer(optimizer=optimizer, clip_norm=0.5)
    network = trainer.network
    for _ in range(4):
        trainer.step(x, y)
        gradients = network.back_propagate(x, y, g.CrossEntropy())
        assert gradients.norm() > 0.5
        network = network.apply_update(optimizer, gradients * (0.5 / gradients.norm()))
    assert_close(trainer.network.parameters, network.parameters)


def test_snapshots_and_results_are_not_overwritten():
    trainer, x, y = new_trainer(), noise((8, 100)), np.zeros(8, int)
    kept = []
    for _ in range(4):
        trainer.step(x, y)
        results = trainer.network.parameters, trainer.predict(x)
        kept.append((results, bits(*results)))
    assert all(bits(*results) == recorded for results, recorded in kept)
    assert len({recorded[1] for _, recorded in kept}) == 4


def test_a_schedule_cannot_change_the_weights_during_a_step():
    net = g.Network((300,), g.FullyConnected(300, 300), seed=0)
    x, refusals = np.ones((8, 300), "f4"), []

    def interfere(step):
        for change in (lambda: trainer.step(x, x), lambda: setattr(trainer, "network", net)):
            with pytest.raises(RuntimeError, match=r"overlap|middle of a step") as caught:
                change()
            refusals.append(caught)
        return 1e-4

    trainer = g.Trainer(net, g.SGD(interfere), g.MeanSquaredError())
    trainer.step(x, x)
    first = len(refusals)
    trainer.step(x, x)  # by the fast path
    assert len(refusals) > first > 0
    assert trainer.steps == 2


def test_a_loop_of_steps_lets_another_thread_take_snapshots():
    net = g.Network((200,), g.FullyConnected(200, 200), seed=0)
    trainer, x = g.Trainer(net, g.SGD(1e-4), g.MeanSquaredError()), np.ones((64, 200), "f4")
    trainer.step(x, x)
    with ThreadPoolExecutor(1) as pool:
        snapshots = pool.submit(lambda: [trainer.network for _ in range(100)])
        while not snapshots.done():
            trainer.step(x, x)
    replay = g.Trainer(net, g.SGD(1e-4), g.MeanSquaredError())
    wanted = {bits(snapshot.parameters)[0] for snapshot in snapshots.result()}
    while wanted and replay.steps < trainer.steps:
        replay.step(x, x)
        wanted.discard(bits(replay.network.parameters)[0])
    assert not wanted, "a snapshot is not of a whole step"


def test_replacing_the_network_from_another_thread_refuses_and_loses_no_step():
    net, x = g.Network(2, FC(2, 2), seed=0), np.ones((3, 2), "f4")
    trainer = g.Trainer(net, g.SGD(0.1), g.MeanSquaredError())
    trainer.step(x, x)
    with ThreadPoolExecutor(1) as pool:
        with trainer._step.lock:
            queued = pool.submit(trainer.step, x, x)
            wait([queued], timeout=0.1)
            trainer.network = net
        queued.result()
        assert trainer.steps == 1

        replacements = pool.submit(lambda: [setattr(trainer, "network", net) for _ in range(200)])
        while not replacements.done():
            trainer.step(x, x)
        replacements.result()


def test_overlapping_steps_raise():
    x, y, errors = noise((2, 100)), np.ones((2, 3)), []

    def intrude():
        with pytest.raises(RuntimeError, match="overlap") as caught:
            trainer.step(x, y)
        errors.append(caught)

    def loss(output, target):
        intrude()
        other = threading.Thread(target=intrude)
        other.start()
        other.join()
        return g.Huber()(output, target)

    trainer = new_trainer(loss)
    trainer.step(x, y)
    assert (len(errors), trainer.steps) == (2, 1)


@pytest.mark.skipif(is_sanitized, reason="that build keeps no workspace, so as to see overruns")
@pytest.mark.parametrize("batch", [1, 64])
def test_a_warm_step_is_one_native_call_and_allocates_nothing(batch, threads):
    threads(1)
    trainer, x, y, calls = new_trainer(), noise((batch, 100)), np.zeros(batch, int), []
    for _ in range(3):
        trainer.step(x, y)
    allocations, another = native.allocation_count(), x.copy()
    sys.setprofile(lambda frame, event, _: calls.append((event, frame.f_code.co_filename)))
    trainer.step(another, y)
    sys.setprofile(None)
    assert trainer.steps == 4
    assert native.allocation_count() == allocations
    in_python = [path for event, path in calls if event == "call" and path.endswith(".py")]
    assert all(Path(path).name == "trainer.py" for path in in_python)


@pytest.fixture
def ctrl_c():
    """Presses Ctrl-C after so many seconds: of CPU time, where the system has such a timer."""
    default = signal.signal(signal.SIGINT, signal.default_int_handler)
    gc.disable()  # Python ignores an interrupt in a collector's callback, and hypothesis has one
    if is_windows:
        yield lambda seconds: threading.Timer(seconds, signal.raise_signal, [signal.SIGINT]).start()
    else:
        before = signal.signal(signal.SIGVTALRM, lambda *_: signal.raise_signal(signal.SIGINT))
        yield lambda seconds: signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)
    signal.signal(signal.SIGINT, default)
    gc.enable()


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize(
    ("shape", "layers", "size"),
    [
        (("time", 1), [g.LSTM(1, 1024), g.LastStep()], (6_000, 1)),
        ((16, 300, 300), [g.Convolution(16, 16, 31), g.GlobalAveragePooling()], (4, 16, 300, 300)),
        (("time", 2048), [FC(2048, 2048), FC(2048, 2048), g.LastStep()], (6_000, 2048)),
    ],
    ids=["recurrence", "convolution", "product"],
)
def test_ctrl_c_stops_a_long_step_inside_the_engine(shape, layers, size, count, threads, ctrl_c):
    threads(count)
    network = g.Network(shape, *layers, seed=0)
    trainer, x = g.Trainer(network, g.SGD(0.1), g.Huber()), np.ones(size, np.float32)
    y = np.ones(size[: len(size) - len(shape)] + network.shapes[-1], np.float32)
    before = everything(trainer)
    ctrl_c(0.1)
    with pytest.raises(KeyboardInterrupt):
        trainer.step(x, y)
    assert everything(trainer) == before
    if shape[0] == "time":
        trainer.step(x[:2], y)
        assert trainer.steps == 1


def test_ctrl_c_at_any_moment_leaves_a_whole_step(ctrl_c):
    x, y, interrupted, calm = noise((8, 100)), np.arange(8) % 3, new_trainer(), new_trainer()

    def train_until_interrupted(seconds):
        ctrl_c(seconds)
        for _ in range(1_000_000):  # so that a lost interrupt fails, and does not hang
            interrupted.step(x, y)

    for attempt in range(20):
        with pytest.raises(KeyboardInterrupt):
            train_until_interrupted(0.001 + attempt / 5000)
    for _ in range(interrupted.steps):
        calm.step(x, y)
    assert calm.steps > 0
    assert everything(interrupted) == everything(calm)


@needs_fork
@pytest.mark.skipif(is_sanitized, reason="a child can inherit the sanitizer's allocator locked")
def test_a_child_forked_during_another_threads_step_is_refused_the_trainer():
    source = """
    import os, signal, threading, warnings
    import grenade as g

    warnings.simplefilter("ignore", DeprecationWarning)  # about forking with threads
    is_inside, has_forked = threading.Event(), threading.Event()

    def waiting(output, target):
        is_inside.set()
        has_forked.wait()
        return 0.0, output

    trainer = g.Trainer(g.Network(1, g.FullyConnected(1, 1)), g.SGD(0.1), waiting)
    stepping = threading.Thread(target=trainer.step, args=[[1], [1]])
    stepping.start()
    is_inside.wait()
    if not (child := os.fork()):
        signal.alarm(60)  # so that a hang leaves no process behind
        try:
            trainer.network
        except RuntimeError as error:
            os._exit("when the process forked" not in str(error))
        os._exit(1)
    has_forked.set()
    stepping.join()
    print(os.waitpid(child, 0)[1], trainer.steps)
    """
    assert run_python(source) == "0 1"
