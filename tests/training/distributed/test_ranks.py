import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import grenade as g

SCENARIOS = Path(__file__).with_name("scenarios.py")

UNCAUGHT = """
import numpy as np, grenade as g
from mpi4py import MPI
network = g.Network(2, g.FullyConnected(2, 2))
trainer = g.Trainer(network, g.SGD(0.1), g.CrossEntropy(), communicator=MPI.COMM_WORLD)
trainer.fit(np.ones((4, 2)), [0, 1, 0, 5], shuffle=False)
"""


def find_mpiexec():
    pytest.importorskip("mpi4py")
    search = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    if not (launcher := shutil.which("mpiexec", path=search)):
        pytest.skip("there is no mpiexec")
    return launcher


def mpiexec(ranks, *arguments):
    variables = {"GRENADE_NUM_THREADS": "1", "PYTHONPATH": str(Path(g.__file__).parents[1])}
    # MPIEXEC_TIMEOUT makes the launcher end ranks that wait for each other for ever.
    variables |= {"OPENBLAS_NUM_THREADS": "1", "MPIEXEC_TIMEOUT": "200"}
    command = [find_mpiexec(), "-n", str(ranks), sys.executable, *map(str, arguments)]
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)


@pytest.mark.parametrize("ranks", [2, 3])
def test_scenarios(tmp_path, ranks):
    done = mpiexec(ranks, SCENARIOS, tmp_path)
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    assert report["ranks"] == ranks
    assert len(report["passed"]) == SCENARIOS.read_text().count("def scenario_")


def test_an_uncaught_error_ends_the_job_with_its_cause():
    done = mpiexec(2, "-c", UNCAUGHT)
    assert done.returncode == 1
    assert done.stderr.count("label 5 is out of range") == 2


def test_a_missing_mpi4py_gives_the_command_that_installs_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    with pytest.raises(ImportError, match="pip install mpi4py"):
        g.Trainer(g.Network(2), g.SGD(0.1), g.Huber(), communicator=object())


def test_the_benchmark_prints_its_table():
    find_mpiexec()
    command = [sys.executable, "-m", "bench.ranks", "--only", "circles", "--rounds", "1"]
    table = subprocess.check_output(command, cwd=SCENARIOS.parents[3], text=True)
    name, parameters, *figures = table.splitlines()[-1].strip("| ").replace(",", "").split(" | ")
    assert (name, parameters, len(figures)) == ("circles", "541", 4)
