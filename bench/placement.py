"""Whether the cores are near, sharing a cache, or far. A virtual machine's host may move them.

A small step differs by up to 1.75 times between the two, which would hide most changes to the code.
"""

import ctypes
import functools
import os
import tempfile
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Literal, TypeAlias

from bench.ceilings import compiled

Placement: TypeAlias = Literal["near", "far"]
PLACEMENTS: tuple[Placement, ...] = "near", "far"

_LEAST_FAR = 200e-9  # a barrier takes about 75 ns within a cache, and 400 ns between two
_SECONDS = 0.01

# The leader offers each number in turn, as a pool does with jobs, and the follower answers it.
_BARRIERS = """
#include <stdatomic.h>
#include <time.h>

static struct { _Alignas(128) atomic_long number; } offered, answered;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + 1e-9 * time.tv_nsec;
}

static void barrier(long number) {
    offered.number = number;
    while (answered.number != number) {}
}

void follow(void) {
    for (long seen = 0; seen >= 0; answered.number = seen) {
        while (offered.number == seen) {}
        seen = offered.number;
    }
}

double lead(double seconds) {
    long number = 1;
    barrier(number);
    const double start = now();
    while (now() < start + seconds) {
        for (int i = 0; i < 100; ++i) barrier(++number);
    }
    const double each = (now() - start) / (number - 1);
    barrier(-1);
    offered.number = answered.number = 0;
    return each;
}
"""


@functools.cache
def _library() -> Any:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "barriers.c").write_text(_BARRIERS)
        library = compiled(folder, "barriers.c")
    library.lead.argtypes, library.lead.restype = [ctypes.c_double], ctypes.c_double
    return library


def barrier_seconds() -> float | None:
    """The time for a word to pass between the first core and the last, and back.

    None where a thread cannot be kept to a core, or there is only one.
    """
    cores = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
    if len(cores) < 2:
        return None

    def on_core(core: int, function: Any, *arguments: float) -> Any:
        os.sched_setaffinity(0, {core})  # of this thread alone
        return function(*arguments)

    library = _library()
    with ThreadPoolExecutor(2) as threads:
        threads.submit(on_core, cores[-1], library.follow)
        return float(threads.submit(on_core, cores[0], library.lead, _SECONDS).result())


def placement_during(before: float | None, after: float | None) -> Placement | None:
    """Of a turn between two timings of the barrier. None if they differ."""
    if before is None or after is None or (before < _LEAST_FAR) != (after < _LEAST_FAR):
        return None
    return "near" if before < _LEAST_FAR else "far"


def commonest(sides: Iterable[Sequence[Placement | None]], least: int = 1) -> Placement | None:
    """The placement in which the sides can best be compared: each has `least` rounds in it."""
    sides = list(sides)
    fewest = {each: min((side.count(each) for side in sides), default=0) for each in PLACEMENTS}
    best = max(PLACEMENTS, key=fewest.__getitem__)
    return best if fewest[best] >= least else None
