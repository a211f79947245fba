"""`python -m bench convergence`: how soon each optimizer reaches the held-out loss that Adam does.

A peer's Adam is the same mathematics as ours, so its time is our Adam's steps at the speed of the
peer's fastest form.
"""

import argparse
import math
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import median

from bench import harness, machine, registry, report
from bench.case import PEERS, Case
from bench.results import Timing

_TASKS = "surrogate", "physics", "table", "gpt"
_CHALLENGERS = "Muon", "SOAP"
_QUICK_STEPS = 32


def _peers_step(case: Case, threads: int) -> Timing | None:
    suite = replace(registry.SUITES["training"], rounds=3)
    forms = [form for form in case.forms if form.contender in PEERS]
    (result,) = harness.run([harness.Job(suite, replace(case, forms=forms), "float32")], threads)
    return result.fastest(*PEERS)


def _rows(name: str, options: argparse.Namespace) -> Iterator[report.Row]:
    from bench.convergence.race import race
    from bench.convergence.tasks import TASKS

    task = TASKS[name]()
    task = task._replace(steps=_QUICK_STEPS if options.quick else task.steps * options.longer)
    goals, finishes = race(task, options.optimizers, options.seeds)
    times = {
        optimizer: (rate, median(a.steps for a in arrivals), median(a.seconds for a in arrivals))
        for optimizer, (rate, arrivals) in finishes.items()
    }
    rate, steps, adams = times["Adam"]
    has_peers, peers = not (options.no_peers or options.quick), 0.0
    if has_peers and (peer := _peers_step(task.step_case, options.threads)):
        peers = (peer.p50 or 0) * steps
        times = {f"Adam in {peer.label}": (rate, steps, peers)} | times
    for optimizer, (rate, steps, seconds) in times.items():
        arrives, target = seconds < math.inf, task.target if optimizer == "SOAP" else None
        verdict = "met" if target and adams >= target * seconds else "missed"
        yield {
            "task": name,
            "loss": f"{median(goals):.3g}",
            "optimizer": optimizer,
            "rate": f"{rate:g}",
            "steps": f"{steps:,.0f}" if arrives else "",
            "time": report.duration(seconds) if arrives else "later than Adam",
            "than Adam": f"{adams / seconds:.2f}×" if arrives else "",
            "than the peer": f"{peers / seconds:.2f}×" if arrives and peers else "",
            "target": f"{target:g}×, {verdict}" if target else "",
        }


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser("python -m bench convergence", description=__doc__)
    add = parser.add_argument
    add("tasks", nargs="*", metavar="TASK", help=f"of {', '.join(_TASKS)}; default: all")
    add("--optimizers", nargs="+", choices=_CHALLENGERS, default=_CHALLENGERS, help="beside Adam")
    add("--seeds", type=int, choices=range(1, 10), default=3, metavar="N", help="default: 3")
    add("--longer", type=int, default=1, metavar="N", help="give Adam N times its usual steps")
    add("--threads", type=int, default=machine.usable_cores(), help="default: all cores")
    add("--no-peers", action="store_true", help="time grenade alone")
    add("--quick", action="store_true", help="a few steps and no peers: a check, not a figure")
    add("--format", choices=("table", "markdown"), default="table")
    options = parser.parse_intermixed_args(arguments)
    if unknown := [name for name in options.tasks if name not in _TASKS]:
        raise ValueError(f"there is no task {unknown[0]!r}; choose from {', '.join(_TASKS)}")

    import grenade

    grenade.set_threads(options.threads)
    print(report.describe(machine.conditions(options.threads)), end="\n\n", flush=True)
    rows = []
    for name in options.tasks or _TASKS:
        for row in _rows(name, options):
            print(*filter(None, row.values()), sep=", ", file=sys.stderr)
            rows.append(row)
    print(report.table(rows, markdown=options.format == "markdown"))
    return 0
