"""What differs between operating systems: cores, paths and consoles."""

import ast
import os
from pathlib import Path

import numpy as np
import pytest

import grenade as g
import grenade.interop
from grenade._base import system
from tests.engine import is_windows, on_linux, run_python

V2, V1 = ("/", "", "cgroup2", "rw"), ("/", "cpu", "cgroup", "rw,cpu")


def v1_quota(folder, microseconds):
    return {f"{folder}/cpu.cfs_quota_us": microseconds, f"{folder}/cpu.cfs_period_us": "100"}


@on_linux
@pytest.mark.parametrize(
    ("mounts", "files", "membership", "cores"),
    [
        ([V2], {"cpu.max": "250000 100000"}, "0::/", 2.5),
        ([V2], {"cpu.max": "max 100000"}, "0::/", np.inf),
        ([V2], {"a/cpu.max": "200000 100000", "a/b/cpu.max": "400000 100000"}, "0::/a/b", 2),
        ([V1], v1_quota("cpu", "300"), "2:pids:/\n1:cpu:/x", 3),
        ([V1], v1_quota("cpu", "-1"), "1:cpu:/", np.inf),
        ([], {}, "", np.inf),
        ([V1, V2], v1_quota("cpu/x", "300"), "2:cpuset:/y\n1:cpu:/x\n0::/", 3),
        (
            [("/", "cpu,cpuacct", "cgroup", "rw,cpuacct,cpu")],
            v1_quota("cpu,cpuacct", "200"),
            "4:cpuacct,cpu:/",
            2,
        ),
        ([("/docker/x", *V1[1:])], v1_quota("cpu/job", "150"), "1:cpu:/docker/x/job", 1.5),
        ([("/docker/x", *V2[1:])], {"job/cpu.max": "100 100"}, "0::/docker/x/job", 1),
        ([("/docker/x", *V1[1:])], v1_quota("cpu", "400"), "1:cpu:/", 4),
        ([("/", r"a\040b", *V2[2:])], {"a b/cpu.max": "500 100"}, "0::/", 5),
    ],
)
def test_cgroup_quotas(tmp_path, mounts, files, membership, cores):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    mountinfo = "22 1 8:1 / / rw shared:1 - ext4 /dev/sda1 rw\n" + "".join(
        f"30 22 0:26 {top} {tmp_path}/{folder} rw,nosuid shared:9 - {system} cgroup {options}\n"
        for top, folder, system, options in mounts
    )
    assert system.cgroup_cores(mountinfo, membership) == cores


@on_linux
@pytest.mark.parametrize(("quota", "cores"), [(np.inf, 6), (2.5, 2.5)])
def test_a_quota_caps_the_cores(monkeypatch, quota, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(6)))
    monkeypatch.setattr(system, "_siblings_of", lambda _: "")
    monkeypatch.setattr(system, "cgroup_cores", lambda *_: quota)
    assert system.usable_cores() == cores


@on_linux
@pytest.mark.parametrize(("allowed", "cores"), [(range(8), 4), ([0, 4], 1), ([0, 1, 4], 2)])
def test_two_threads_of_one_core_count_once(monkeypatch, allowed, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(allowed))
    monkeypatch.setattr(system, "_siblings_of", lambda number: f"{number % 4},{number % 4 + 4}\n")
    monkeypatch.setattr(system, "cgroup_cores", lambda *_: np.inf)
    assert system.usable_cores() == cores


@pytest.mark.skipif(not (is_windows or hasattr(os, "sched_setaffinity")), reason="no affinity")
def test_a_process_that_is_held_to_one_core_uses_one_thread():
    source = """
    import ctypes, os
    if os.name == "nt":
        ctypes.windll.kernel32.SetProcessAffinityMask(ctypes.c_void_p(-1), ctypes.c_size_t(1))
    else:
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    import grenade as g
    print(g.runtime_info()["threads"])
    """
    assert run_python(source, GRENADE_NUM_THREADS=None, OMP_NUM_THREADS=None) == "1"


@pytest.mark.parametrize("name", ["größe 模型 \U0001f4a3", "/".join(["long" * 20] * 4)])
def test_files_work_under_any_name(tmp_path, name):
    folder, network = tmp_path / name, g.Network(2, g.FullyConnected(2, 1), seed=0)
    trainer = g.Trainer(network, g.SGD(0.1), g.Huber())
    callbacks = [g.Checkpoint(folder / "état"), g.CSVLogger(folder / "log.csv")]
    trainer.fit(np.ones((4, 2)), np.ones((4, 1)), epochs=2, callbacks=callbacks)
    assert g.Trainer.load(folder / "état").network == trainer.network
    assert len(g.data.read_csv(folder / "log.csv", label="loss")[1]) == 2
    g.interop.save_haskell(network, folder / "weights")
    assert g.interop.load_haskell(trainer.network, folder / "weights") == network


@pytest.mark.parametrize("encoding", ["ascii", "cp437", "cp932", "cp1252"])
def test_a_console_need_not_be_utf_8(encoding):
    source = """
    import sys, numpy as np, grenade as g
    sys.stderr = sys.stdout  # which, unlike stderr, refuses what it cannot encode
    network = g.Network((1, 4, 4), g.Convolution(1, 2, 3), g.Flatten(), g.FullyConnected(8, 2))
    x, y = np.ones((8, 1, 4, 4)), np.arange(8) % 2
    trainer = g.Trainer(network, g.SGD(0.1), g.CrossEntropy())
    print(trainer.fit(x, y, progress=True), trainer, trainer.inspect(x, y))
    print(network, network.summary(), network.profile(8))
    try:
        g.Network((1, 2, 2), g.Convolution(1, 2, 3))
    except g.ShapeError as error:
        print(error)
    """
    assert "3x3 window, gets 2x2" in run_python(source, PYTHONIOENCODING=encoding)


def test_messages_and_reports_are_ascii():
    package = Path(g.__file__).parent
    of_input = "data/_text.py", "sklearn/_tabular/spellings.py", "sklearn/_tabular/units.py"
    not_printed = {"_tools/drawing.py", *of_input}  # the first writes SVG
    for path in {*package.rglob("*.py")} - {package / name for name in not_printed}:
        nodes = [*ast.walk(ast.parse(path.read_bytes()))]
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
        for node in nodes:
            if isinstance(node, ast.Constant) and node not in docstrings:
                assert str(node.value).isascii(), f"{path}:{node.lineno}"
