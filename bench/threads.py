"""How grenade's steps scale with the number of threads, and how many barriers each has."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing

from bench.case import GRENADE
from bench.harness import Entry, Job, result_of, time_entries
from bench.process import Worker, environment
from bench.report import Row, duration

COUNTS = 1, 2, 4, 8, 16


def scaling(jobs: Sequence[Job], most_threads: int) -> Iterator[Row]:
    """A row for each job. The barriers are those on the most threads."""
    counts = [count for count in COUNTS if count <= most_threads]
    with ExitStack() as stack:
        workers = [stack.enter_context(closing(Worker(GRENADE, environment(n)))) for n in counts]
        for job in (job for job in jobs if not job.case.from_process_start):
            form = job.case.forms[0]
            entries = [Entry(form, worker) for worker in workers]
            time_entries(job, entries, job.suite.rounds, counts[-1])
            result = result_of(job, entries)
            if faults := result.faults():
                raise ValueError(faults[0])
            one, *more = (timing.p50 or 0 for timing in result.timings)
            entries[-1].prepare()
            yield {
                "case": f"{job.suite.name} {job.case.name}",
                "cores": result.placement or "",
                "1 thread": duration(one),
                **{str(n): f"{one / time:.2f}×" for n, time in zip(counts[1:], more, strict=True)},
                "barriers": f"{workers[-1].call('barriers', form.name):.0f}",
            }
