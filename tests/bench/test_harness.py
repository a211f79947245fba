import os
import sys
from contextlib import closing
from functools import partial

import numpy as np
import pytest

from bench import harness
from bench.case import Case, Form, Suite, Timed
from bench.process import Worker, environment

SUITE = Suite("toy", "", list, rounds=2, warmup=1, runs=6)


def calling(function, *arguments):
    return partial(Timed, partial(function, *arguments))


def run(*cases):
    jobs = [harness.Job(SUITE, Case("toy", forms), "float32") for forms in cases]
    return list(harness.run(jobs, threads=1))


class FakeWorker:
    """Answers at once with the time that it was told each form takes."""

    def __init__(self, log, **seconds):
        self.log, self.seconds = log, seconds

    def call(self, request, key, *arguments):
        if request == "measure":
            self.log.append(key)
        return {"prepare": 100, "evidence": ({}, 4), "measure": [self.seconds[key]] * 3}[request]

    def release(self):
        pass


def test_rounds_alternate_and_only_a_contenders_hopeless_forms_drop_out():
    log = []
    ours, theirs = FakeWorker(log, a=1), FakeWorker(log, b=8, c=12, d=40)
    entries = [harness.Entry(Form("", None, key), w) for w in (ours, theirs) for key in w.seconds]
    harness.time_entries(harness.Job(SUITE, Case("toy", []), "float32"), entries, rounds=3)
    assert "".join(log) == "abcd" + "dcba" + "abc"
    timing = entries[1].timing()
    assert (timing.runs, timing.p50, timing.fastest_by_round) == (9, 2, [2, 2, 2])
    assert timing.creation == [92]


def test_medians_are_from_the_placement_of_the_cores_that_every_contender_met(monkeypatch):
    barriers = iter([1e-7] * 2 + [5e-7] * 5)  # they move during the second turn
    monkeypatch.setattr(harness, "barrier_seconds", lambda: next(barriers))
    entries = [harness.Entry(Form("", None, "a"), FakeWorker([], a=4)) for _ in range(2)]
    job = harness.Job(SUITE, Case("toy", []), "float32")
    harness.time_entries(job, entries, rounds=3, threads=2)
    assert [entry.placements for entry in entries] == [["near", "far", "far"], [None, "far", "far"]]
    entries[0].rounds[0] = [1] * 99
    result = harness.result_of(job, entries)
    assert (result.placement, result.timings[0].p50) == ("far", 1)


def test_faults_are_reported_and_the_run_goes_on():
    ones = Form("grenade", calling(np.ones, 3))
    crashed, raised, missing, disagreeing, agreeing = run(
        [Form("numpy", calling(os._exit, 7))],
        [Form("numpy", calling(int, "x"))],
        [ones, Form("numpy", calling(np.ones, 3), needs=("no_such_package",))],
        [ones, Form("numpy", calling(np.zeros, 3))],
        [ones, Form("numpy", calling(np.ones, 3))],
    )
    assert crashed.faults() == ["toy toy (float32): numpy failed: the process ended with status 7"]
    assert "ValueError: invalid literal" in raised.faults()[0]
    assert missing.timings[1].missing == "no_such_package"
    assert (missing.faults(), missing.speedup) == ([], None)
    assert "numpy and grenade disagree on values" in disagreeing.faults()[0]
    assert agreeing.faults() == []
    assert [timing.runs for timing in agreeing.timings] == [6, 6]


def test_agreement_is_relative_and_nan_agrees_with_nothing():
    assert harness.agree([1e-6, 0], [1.001e-6, 1e-10], 0.01)
    assert not harness.agree([1e-6, 0], [1.1e-6, 0], 0.01)
    assert not harness.agree([1, 1], [1], 0.01)
    assert not harness.agree([1], [np.nan], 0.01)


def test_only_workers_lose_the_openblas_overrides(monkeypatch):
    monkeypatch.setenv("OPENBLAS_CORETYPE", "Haswell")
    monkeypatch.setenv("OPENBLAS_L2_SIZE", "512")
    variables = environment(3)
    assert not {"OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"} & variables.keys()
    assert variables["GRENADE_NUM_THREADS"] == variables["OMP_NUM_THREADS"] == "3"
    assert os.environ["OPENBLAS_CORETYPE"] == "Haswell"


@pytest.mark.skipif(sys.platform != "linux", reason="needs waitid")
def test_an_idle_worker_is_stopped():
    with closing(Worker("numpy", environment(1))) as worker:
        assert worker.call("peak_memory") > 2**20
        event = os.waitid(os.P_PID, worker._process.pid, os.WSTOPPED)
    assert event.si_code == os.CLD_STOPPED
