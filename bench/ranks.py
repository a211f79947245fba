"""Times `fit` on several MPI ranks of this machine against one process: python -m bench.ranks."""

import argparse
import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from time import perf_counter

import numpy as np

from bench.models.catalog import WORKLOADS
from bench.models.spec import Workload
from bench.process import ROOT, environment

# Each with the size of its whole batch.
CASES = {
    "circles": replace(WORKLOADS["circles"], batch=32),  # all overhead
    "mlp-128": WORKLOADS["mlp-128"],
    "lenet-64": WORKLOADS["lenet-64"],
    "lenet-512": replace(WORKLOADS["lenet-64"], batch=512),
    "wide": WORKLOADS["wide"],
    "vgg": WORKLOADS["vgg"],
    "char": WORKLOADS["char"],
}
_SECONDS = 0.3  # for each case in each round


def _seconds_a_step(workload: Workload) -> float:
    """The fastest of several epochs. Every rank calls it."""
    from mpi4py import MPI

    import grenade as g
    from bench.models.with_grenade import network, optimizer_and_loss

    settings = optimizer_and_loss(workload)
    trainer = g.Trainer(network(workload), *settings, communicator=MPI.COMM_WORLD)
    steps = int(np.clip(2e9 // workload.training_flops(), 4, 200))
    x, y = (np.concatenate(list(batches)) for batches in workload.batches(steps))
    times: list[float] = []
    while len(times) < 3 or sum(times[1:]) < _SECONDS:
        start = perf_counter()
        trainer.fit(x, y, batch_size=workload.batch, progress=False)
        times.append(max(MPI.COMM_WORLD.allgather(perf_counter() - start)))
    return min(times) / steps


def _as_rank(names: list[str]) -> None:
    from mpi4py import MPI

    times = [_seconds_a_step(CASES[name]) for name in names]
    if MPI.COMM_WORLD.rank == 0:
        print(json.dumps(times))


def _launch(names: list[str], ranks: int, threads: int) -> list[float]:
    launcher = shutil.which("mpiexec", path=Path(sys.executable).parent) or "mpiexec"
    program = [sys.executable, "-m", "mpi4py", "-m", "bench.ranks", "--as-rank", "--only", *names]
    command = [launcher, "-n", str(ranks), *program]
    times: list[float] = json.loads(
        subprocess.check_output(command, cwd=ROOT, env=environment(threads))
    )
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--as-rank", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    names, count = arguments.only, arguments.ranks
    if arguments.as_rank:
        return _as_rank(names)
    forms = (1, 1), (count, 1), (1, count)
    rounds = [[_launch(names, *form) for form in forms] for _ in range(arguments.rounds)]
    print(f"| µs a step | parameters | 1 rank | {count} ranks | speed-up | {count} threads |")
    print("|---|--:|--:|--:|--:|--:|")
    for name, (alone, shared, threaded) in zip(names, 1e6 * np.min(rounds, 0).T, strict=True):
        size = sum(array.size for array in CASES[name].weights())
        times = f"{alone:,.0f} | {shared:,.0f} | {alone / shared:.2f} | {threaded:,.0f}"
        print(f"| {name} | {size:,} | {times} |")


if __name__ == "__main__":
    main()
