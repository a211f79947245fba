"""Timing two builds of grenade against each other, with this checkout's cases for both."""

import sys
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from bench.case import GRENADE
from bench.gate import Comparison, judge, looks_slower
from bench.harness import Entry, Job, result_of, time_entries
from bench.process import Worker, environment


def _alternate(
    jobs: Sequence[Job], builds: tuple[Path, Path], threads: int, rounds: int
) -> list[Comparison]:
    base, new = (Worker(GRENADE, environment(threads, build=build)) for build in builds)
    pairs = [[Entry(job.case.forms[0], worker) for worker in (base, new)] for job in jobs]
    for round_number in range(rounds):
        print(f"round {round_number + 1} of {rounds}", file=sys.stderr)
        # New processes for each round: within one, luck in memory layout would pass for a change.
        with closing(base), closing(new):
            for job, pair in zip(jobs, pairs, strict=True):
                time_entries(job, pair[::-1] if round_number % 2 else pair, 1, threads)
    return [
        judge(*(result_of(job, [entry]) for entry in pair))
        for job, pair in zip(jobs, pairs, strict=True)
    ]


def compare_builds(
    jobs: Sequence[Job], builds: tuple[Path, Path], threads: int, rounds: int
) -> list[Comparison]:
    """Cases that look slower are timed afresh, for twice the rounds, and judged on that.

    Among many cases one will be unlucky, and a few noisy rounds can hide a real slowdown.
    """
    comparisons = _alternate(jobs, builds, threads, rounds)
    suspects = [i for i, each in enumerate(comparisons) if looks_slower(each.base, each.new)]
    if suspects:
        print(f"timing again the cases that look slower: {len(suspects)}", file=sys.stderr)
        again = _alternate([jobs[index] for index in suspects], builds, threads, 2 * rounds)
        for index, comparison in zip(suspects, again, strict=True):
            comparisons[index] = comparison
    return comparisons
