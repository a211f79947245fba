"""Timing a case: every form in its contender's process, in alternating rounds."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from importlib.util import find_spec
from math import ceil
from time import perf_counter

import numpy as np

from bench.case import CONTENDERS, PEERS, Case, Evidence, Form, Suite
from bench.placement import Placement, barrier_seconds, commonest, placement_during
from bench.process import Worker, WorkerError, environment
from bench.results import CaseResult, Timing

_HOPELESS = 2  # a form this many times slower than its contender's best is timed no further


@dataclass(frozen=True)
class Job:
    """A case, with its suite's settings as the command line left them."""

    suite: Suite
    case: Case
    dtype: str

    @property
    def title(self) -> str:
        return CaseResult(self.suite.name, self.case.name, self.dtype, []).title


@dataclass
class Entry:
    """A form in the course of being timed."""

    form: Form
    worker: Worker
    rounds: list[list[float]] = field(default_factory=list)  # seconds for each run
    placements: list[Placement | None] = field(default_factory=list)  # of each round
    first_calls: list[float] = field(default_factory=list)
    steps: float = 1
    evidence: Evidence = field(default_factory=dict)
    peak_memory: int | None = None
    missing: str | None = None
    error: str | None = None

    @property
    def runnable(self) -> bool:
        return not self.missing and not self.error

    def fastest(self) -> float:
        return min(map(min, self.rounds)) / self.steps

    @contextmanager
    def recording_errors(self) -> Iterator[None]:
        try:
            yield
        except WorkerError as error:
            self.error = str(error)

    def prepare(self) -> None:
        self.first_calls.append(self.worker.call("prepare", self.form.name, self.form.build))
        self.evidence, self.steps = self.worker.call("evidence", self.form.name)

    def time_a_round(self, suite: Suite) -> None:
        runs = None if suite.runs is None else ceil(suite.runs / suite.rounds)
        times = self.worker.call("measure", self.form.name, suite.warmup, runs, suite.seconds)
        self.rounds.append(times)

    def time_a_start(self) -> None:
        variables = self.worker.variables.copy()
        variables.pop("JAX_COMPILATION_CACHE_DIR", None)  # a first start has nothing cached
        with closing(Worker(self.form.contender, variables)) as worker:
            start = perf_counter()
            worker.call("prepare", self.form.name, self.form.build)
            self.rounds.append([perf_counter() - start])
            self.peak_memory = worker.call("peak_memory")

    def timing(self, placement: Placement | None = None) -> Timing:
        """From the rounds in which the cores were placed so, if it has any."""
        timing = Timing(self.form.contender, self.form.name, self.missing, self.error)
        if self.runnable:
            rounds = zip(self.rounds, self.placements, strict=True)
            alike = [times for times, own in rounds if placement and own == placement]
            times = np.concatenate(alike or self.rounds) / self.steps
            timing.placement_by_round = self.placements
            timing.runs, timing.mean = len(times), float(times.mean())
            timing.p50, timing.p90, timing.p99 = np.percentile(times, [50, 90, 99]).tolist()
            timing.fastest_by_round = [min(times) / self.steps for times in self.rounds]
            warm = float(np.median(times)) * self.steps
            timing.creation = [max(first - warm, 0) for first in self.first_calls]
            timing.peak_memory = self.peak_memory
        return timing


def _missing_package(form: Form) -> str | None:
    peer = [form.contender] if form.contender in PEERS else []
    return next((name for name in (*peer, *form.needs) if find_spec(name) is None), None)


def _worth_timing(entry: Entry, entries: Iterable[Entry]) -> bool:
    if not entry.runnable or len(entry.rounds) < 2:  # one round may have been unlucky
        return entry.runnable
    siblings = [each for each in entries if each.worker is entry.worker and each.rounds]
    return entry.fastest() <= _HOPELESS * min(each.fastest() for each in siblings)


def time_entries(job: Job, entries: Sequence[Entry], rounds: int, threads: int = 1) -> None:
    """Prepare the entries, then give them turns; every other round goes in reverse order."""
    time_barrier = barrier_seconds if threads > 1 else lambda: None
    for entry in entries:
        if entry.runnable and not job.case.from_process_start:
            with entry.recording_errors():
                entry.prepare()
    barrier = time_barrier()
    for round_number in range(rounds):
        order = entries[::-1] if round_number % 2 else entries
        for entry in [each for each in order if _worth_timing(each, entries)]:
            with entry.recording_errors():
                if job.case.from_process_start:
                    entry.time_a_start()
                else:
                    entry.time_a_round(job.suite)
                before, barrier = barrier, time_barrier()
                entry.placements.append(placement_during(before, barrier))
    for worker in {entry.worker for entry in entries}:
        worker.release()


def agree(first: Sequence[float], second: Sequence[float], tolerance: float) -> bool:
    """Small elements are held to a tenth of the largest one's error. NaN agrees with nothing."""
    floor = 0.1 * tolerance * np.max(np.abs(first))
    return len(first) == len(second) and np.allclose(second, first, tolerance, floor)


def _disagreements(entries: Sequence[Entry], tolerance: float) -> list[str]:
    witnesses = [entry for entry in entries if entry.runnable and entry.evidence]
    return [
        f"{other.timing().label} and {witnesses[0].timing().label} disagree on {name}: "
        f"{np.array(other.evidence[name][:8])} against {np.array(expected[:8])}"
        for other in witnesses[1:]
        for name, expected in witnesses[0].evidence.items()
        if not agree(expected, other.evidence[name], tolerance)
    ]


def result_of(job: Job, entries: Sequence[Entry]) -> CaseResult:
    case, rounds = job.case, max(len(entry.rounds) for entry in entries)
    placement = commonest(entry.placements for entry in entries if len(entry.rounds) == rounds)
    return CaseResult(
        job.suite.name,
        case.name,
        job.dtype,
        [entry.timing(placement) for entry in entries],
        case.target,
        case.flops,
        case.bytes_moved,
        _disagreements(entries, case.tolerance),
        placement,
    )


def run(jobs: Iterable[Job], threads: int) -> Iterator[CaseResult]:
    with ExitStack() as stack:
        workers = {
            contender: stack.enter_context(closing(Worker(contender, environment(threads))))
            for contender in CONTENDERS
        }
        for job in jobs:
            entries = [
                Entry(form, workers[form.contender], missing=_missing_package(form))
                for form in job.case.forms
            ]
            time_entries(job, entries, job.suite.rounds, threads)
            yield result_of(job, entries)
