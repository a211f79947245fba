"""A contender's process: it builds forms and times them, one request at a time."""

import gc
import os
import pickle
import re
import resource
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from time import perf_counter
from typing import Any

from bench.case import Evidence, Timed


class Server:
    """Its public methods are the requests. Times are seconds."""

    def __init__(self) -> None:
        self._prepared: dict[str, Timed] = {}
        self._first_result: object = None

    def prepare(self, key: str, build: Callable[[], Timed]) -> float:
        """Build a form, and time its first call: the one that plans or compiles."""
        timed = self._prepared[key] = build()
        start = perf_counter()
        self._first_result = timed.run()
        return perf_counter() - start

    def evidence(self, key: str) -> tuple[Evidence, float]:
        """The evidence of the form just prepared, and its steps in a run."""
        result, self._first_result = self._first_result, None
        return self._prepared[key].evidence(result), self._prepared[key].steps

    def measure(
        self, key: str, warmup: int | None, runs: int | None, seconds: float
    ) -> list[float]:
        """The time of each run. A count that is None gives way to `seconds`."""
        run = self._prepared[key].run
        _time_runs(run, warmup, seconds / 3)
        return _time_runs(run, runs, seconds)

    def barriers(self, key: str) -> float:
        """How many jobs grenade's threads share in one step of a warm form."""
        from grenade._base.runtime import native

        before, timed = native.barrier_count(), self._prepared[key]
        runs = len(_time_runs(timed.run, None, 0.05))
        return (native.barrier_count() - before) / runs / timed.steps

    def release(self) -> None:
        self._prepared.clear()
        gc.collect(1)

    def peak_memory(self) -> int:
        """In bytes."""
        if sys.platform == "linux":  # where ru_maxrss starts from the parent's
            status = Path("/proc/self/status").read_text()
            return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", status)[0])
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss

    def runtime(self) -> dict[str, Any]:
        import grenade

        return dict(grenade.runtime_info())


def _time_runs(run: Callable[[], object], count: int | None, seconds: float) -> list[float]:
    times: list[float] = []
    deadline = perf_counter() + seconds
    while (not times or perf_counter() < deadline) if count is None else len(times) < count:
        start = perf_counter()
        run()
        times.append(perf_counter() - start)
    return times


def serve(contender: str) -> None:
    requests, replies = os.fdopen(0, "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a library prints must stay out of the replies
    if contender == "torch":
        import torch

        torch.set_flush_denormal(True)  # as XLA does; threads started later inherit it
    server = Server()
    while requests.peek(1):
        reply: tuple[Any, str | None]
        try:
            request, arguments = pickle.load(requests)
            reply = getattr(server, request)(*arguments), None
        except Exception as error:
            traceback.print_exc()
            reply = None, f"{type(error).__name__}: {error}".splitlines()[0]
        pickle.dump(reply, replies)
        replies.flush()


if __name__ == "__main__":
    serve(sys.argv[1])
