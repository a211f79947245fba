"""Threads, processes and memory."""

import ctypes.util
import os
import platform
import shutil
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import grenade as g
from grenade._base import runtime, system
from tests.checks import noise
from tests.engine import ISAS, bits, is_sanitized, is_windows, needs_fork, on_linux, run_python

FC = g.FullyConnected


@pytest.mark.parametrize(
    ("own", "omp", "quota", "expected"),
    [
        ("", "", np.inf, 6),
        ("", "", 2.5, 2),
        ("", "", 0.5, 1),
        ("", "3,2", np.inf, 3),
        ("", "64", np.inf, 6),
        ("9", "1", 2, 9),
    ],
)
def test_default_threads_with_six_cores(monkeypatch, own, omp, quota, expected):
    monkeypatch.setattr(system, "usable_cores", lambda: min(6, quota))
    monkeypatch.setenv("GRENADE_NUM_THREADS", own)
    monkeypatch.setenv("OMP_NUM_THREADS", omp)
    assert runtime.default_threads() == expected


def test_bad_settings(monkeypatch):
    monkeypatch.setenv("GRENADE_NUM_THREADS", "many")
    with pytest.warns(UserWarning, match="GRENADE_NUM_THREADS=many"):
        assert runtime.default_threads() >= 1
    with pytest.raises(ValueError, match="from 1"):
        g.set_threads(0)
    with pytest.raises(ValueError, match=ISAS[0]):
        runtime.instruction_set("mmx")


def test_the_environment_chooses_threads_and_instruction_set():
    source = "import grenade as g; info = g.runtime_info(); print(info['isa'], info['threads'])"
    assert run_python(source, GRENADE_ISA="baseline", GRENADE_NUM_THREADS="3") == "baseline 3"


@pytest.mark.skipif(not shutil.which("qemu-x86_64"), reason="needs qemu-user")
@pytest.mark.skipif(platform.machine() != "x86_64" or is_sanitized, reason="emulates this Python")
@pytest.mark.parametrize(
    ("processor", "has_avx2"),
    [("Haswell", True), ("Haswell,-f16c", False), ("Haswell,-fma", False)],
)
def test_kernels_are_used_only_if_the_processor_has_all_their_flags(processor, has_avx2):
    # The engine alone, as NumPy takes long to import under emulation.
    source = "import _native; print(*(kernels.name for kernels in _native.instruction_sets()))"
    source = f"import sys; sys.path.append({str(Path(g.__file__).parent)!r}); {source}"
    command = ["qemu-x86_64", "-cpu", processor, sys.executable, "-I", "-c", source]
    names = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    assert ("avx2" in names) == has_avx2


def wide_network():
    return g.Network(256, FC(256, 512), g.Relu(), g.Dropout(0.1), FC(512, 256), seed=0)


def test_eight_threads_predict_while_another_trains(threads):
    threads(3)
    x = noise((64, 256))
    batches = [x[0], x[:1], x[:3], x[:16], x[:16], x[:33], x, x]
    expected, shared = [bits(wide_network()(batch)) for batch in batches], wide_network()
    trainer, alone = (g.Trainer(shared, g.Adam(1e-3), g.Huber()) for _ in range(2))
    start = threading.Barrier(9)

    def predict(batch):
        start.wait()
        assert all(np.isfinite(trainer.predict(batch)).all() for _ in range(3))
        return [bits(shared(batch)) for _ in range(30)]

    with ThreadPoolExecutor(8) as pool:
        results = pool.map(predict, batches)
        start.wait()
        losses = [trainer.step(x, x) for _ in range(20)]
    assert list(results) == [[answer] * 30 for answer in expected]
    assert losses == [alone.step(x, x) for _ in range(20)]


PRELUDE = """
    import multiprocessing, os, threading, warnings
    import numpy as np, grenade as g
    warnings.simplefilter("ignore", DeprecationWarning)  # about forking with threads
    g.set_threads(3)
    network = g.Network(256, g.FullyConnected(256, 512), g.FullyConnected(512, 256), seed=0)
    x = np.random.default_rng(0).standard_normal((128, 256), np.float32)

    def step():
        trainer = g.Trainer(network, g.Adam(0.1), g.Huber())
        return trainer.step(x, x), trainer.step(x, x)

    def forever():
        while True:
            step()
"""


@needs_fork
@pytest.mark.skipif(is_sanitized, reason="a child can inherit the sanitizer's allocator locked")
def test_a_child_forked_while_the_pool_is_busy_gets_the_same_answer():
    source = """
    expected = step()
    threading.Thread(target=forever, daemon=True).start()
    for _ in range(10):
        if not (child := os.fork()):
            os._exit(step() != expected)
        print(os.waitpid(child, 0)[1], end="")
    """
    assert run_python(PRELUDE + source) == "0" * 10


@pytest.mark.parametrize("method", [pytest.param("fork", marks=needs_fork), "spawn"])
def test_workers_take_networks(method):
    source = f"""
    expected = network(x)
    with multiprocessing.get_context({method!r}).Pool(1) as pool:
        print(np.array_equal(pool.apply(network.predict, [x]), expected))
    """
    assert run_python(PRELUDE + source) == "True"


def test_exit_with_a_live_pool_and_daemon_threads_in_the_engine():
    source = """
    class Slow(g.CustomLayer):
        def output_shape(self, shape): return shape
        def forward(self, parameters, x, context): return None, np.sort(x)

    def call_back():
        custom = g.Network(256, Slow())
        while True:
            custom(x)

    for target in (forever, forever, call_back, call_back):
        threading.Thread(target=target, daemon=True).start()
    print(len([step() for _ in range(5)]))
    """
    assert run_python(PRELUDE + source) == "5"


@on_linux
def test_an_idle_pool_sleeps(threads):
    def states():
        paths = (
            f"/proc/self/task/{task}/stat" for task in set(os.listdir("/proc/self/task")) - old
        )
        return [Path(path).read_text().rsplit(")")[-1].split()[0] for path in paths]

    old = set(os.listdir("/proc/self/task"))
    threads(12)
    wide_network()(noise((512, 256)))
    for _ in range(1000):
        if set(states()) == {"S"}:
            break
        time.sleep(0.01)
    assert [set(states()) for _ in range(20)] == [{"S"}] * 20


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="x86's constants")
def test_the_callers_floating_point_mode_is_left_alone(threads):
    threads(2)
    library, upward = ("ucrtbase", 0x200) if is_windows else (ctypes.util.find_library("m"), 0x800)
    libm, tiny = ctypes.CDLL(library), np.float32(1e-40)
    network, x, seen = wide_network(), noise((64, 256)), []

    def mode():
        return tiny * np.float32(1) != 0, np.float32(1) + np.float32(1e-20) > 1

    def loss(output, target):
        seen.append(mode())
        raise KeyError

    expected = network(x)
    libm.fesetround(upward)
    try:
        found = network(x)
        seen.append(mode())
        with pytest.raises(KeyError):
            network.back_propagate(x, x, loss)
        seen.append(mode())
    finally:
        libm.fesetround(0)
    assert seen == [(True, True)] * 3
    assert bits(found) == bits(expected)


def test_numpys_global_random_state_is_left_alone():
    before = str(np.random.get_state())  # noqa: NPY002
    network = g.Network(3, FC(3, 3), g.Dropout(0.5))
    g.Trainer(network, g.SGD(0.1), g.Huber()).fit(np.ones((9, 3)), np.ones((9, 3)))
    assert str(np.random.get_state()) == before  # noqa: NPY002


@pytest.mark.skipif(is_sanitized, reason="the sanitizer reports such requests")
def test_running_out_of_memory_is_a_memory_error():
    with pytest.raises(MemoryError):
        g.Network(2**24, FC(2**24, 2**24))
    vast = g.Pad(2**23, 2**23, 0, 0), g.Tanh(), g.GlobalAveragePooling()
    trainer = g.Trainer(g.Network((1, 1), *vast), g.SGD(0.1), g.Huber())
    for batch in (4, 2**20):  # the second's bytes do not fit in 64 bits
        with pytest.raises(MemoryError, match="iB for the intermediate results"):
            trainer.step(np.ones((batch, 1, 1)), np.ones((batch, 1, 1, 1)))
    assert g.Network(1, g.Relu())([2]) == 2


@pytest.mark.skipif(is_sanitized, reason="the sanitizer reports such requests")
def test_a_lack_of_memory_says_how_much_and_what_for():
    with pytest.raises(MemoryError, match="1 PiB for an array of weights"):
        g.Network(2**24, FC(2**24, 2**24))
    vast = g.Network((1, 1), g.Pad(2**23, 2**23, 0, 0), g.Tanh(), g.GlobalAveragePooling())
    with pytest.raises(MemoryError, match="TiB for the intermediate results"):
        vast([[1]])


@on_linux
@pytest.mark.skipif(is_sanitized, reason="the sanitizer needs address space of its own")
def test_a_worker_that_has_room_only_for_its_stack_is_done_without():
    source = """
    import os, resource, numpy as np, grenade as g
    g.set_threads(1)
    network, x = g.Network(999, g.FullyConnected(999, 8), seed=0), np.ones((512, 999), np.float32)
    expected = network(x).tobytes()
    stack = resource.getrlimit(resource.RLIMIT_STACK)[0]
    stack = 2**21 if stack == resource.RLIM_INFINITY else stack
    endings = set()
    for spare in range(0, 100 * 1024, 4096):
        if not (child := os.fork()):
            g.set_threads(2)
            with open("/proc/self/statm") as file:
                used = int(file.read().split()[0]) * os.sysconf("SC_PAGE_SIZE")
            resource.setrlimit(resource.RLIMIT_AS, (used + stack + spare,) * 2)
            try:
                # Many times, as the caller takes back what the worker is slow to start on.
                os._exit(any(network(x).tobytes() != expected for _ in range(50)))
            except MemoryError:
                os._exit(0)
        endings.add(os.waitpid(child, 0)[1])
    print(endings)
    """
    # A child would otherwise reuse the stack of one of BLAS's threads.
    assert run_python(source, OPENBLAS_NUM_THREADS="1") == "{0}"


@on_linux
@pytest.mark.skipif(is_sanitized, reason="the sanitizer holds freed memory back")
def test_memory_stays_flat():
    """GRENADE_STEPS=1000000 makes every loop that much longer."""
    source = """
    import gc, os, numpy as np, grenade as g
    steps, ones = int(os.environ.get("GRENADE_STEPS", 20_000)), np.ones((300, 300, 2), np.float32)
    network = g.Network(("time", 2), g.GRU(2, 2), g.BatchNorm(2))
    trainer = g.Trainer(network, g.Adam(1e-3), g.Huber())
    dense = g.Trainer(g.Network(2, g.FullyConnected(2, 2)), g.Adam(1e-3), g.Huber())

    def resident():
        gc.collect()
        with open("/proc/self/statm") as file:
            return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    def work(steps):
        for _ in range(steps):
            dense.step(ones[0, :4], ones[0, :4])
        for i in range(steps // 20):
            x = ones[: 1 + i % 67, : 1 + i % 31]
            trainer.step(x, x, lengths=np.ones(len(x), int))
            network.train(g.Adam(1e-3), x, x).run_backwards(*network.run_forwards(x))
            network(x), dense.predict(ones.reshape(-1, 2)[: 1 + i % 5000])
            if i % 10 == 0:
                g.Network(2, g.FullyConnected(2, 1000 + i % 999), g.LayerNorm(1000 + i % 999))(x[0])

    trainer.step(ones, ones, lengths=np.ones(300, int))
    work(10_000)
    before = resident()
    work(steps)
    print(resident() - before)
    """
    assert int(run_python(source, timeout=3600)) < 4 * 2**20
