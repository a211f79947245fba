"""Finds each optimizer's best rate, and the shortest schedule in which it reaches Adam's loss."""

import itertools
import math
from collections.abc import Callable
from time import perf_counter
from typing import NamedTuple

import numpy as np

import grenade as g
from bench.convergence.tasks import Task

OPTIMIZERS: dict[str, Callable[[g.CosineDecay], g.Optimizer]] = {
    "Adam": g.Adam,
    "Muon": lambda rate: g.Muon(rate, weight_decay=0, adjust_lr_fn="match_rms_adamw"),
    "SOAP": g.SOAP,
}
_RATES = 1e-4, 3e-4, 1e-3, 3e-3, 1e-2, 3e-2, 1e-1, 3e-1
_FIRST_RATE = _RATES.index(3e-3)
_LOOKS = 8  # at the held-out loss, in the second half of each run
# A schedule on rung r has Adam's steps divided by √2 ** r.
_FIRST_RUNG, _LAST_RUNG = 4, 12


class Look(NamedTuple):
    seconds: float
    """Of the steps alone: not of drawing batches, compiling or looking."""
    steps: float
    loss: float


NEVER = Look(math.inf, math.inf, math.inf)


class Runs:
    """One optimizer's runs on a task. Each warms up for 5% of its steps, and decays to 0."""

    def __init__(self, task: Task, name: str, patience: float = math.inf) -> None:
        """A schedule that has failed in more than `patience` seconds is not made longer."""
        self.task, self.optimizer, self.patience = task, OPTIMIZERS[name], patience
        self._looks: dict[tuple[int, float, int], list[Look]] = {}
        self._networks: dict[int, g.Network] = {}

    def best_rate(self, rung: int) -> float:
        """On the first seed. It goes downhill from a usual one."""

        def loss(index: int) -> float:
            return self.best_loss(0, _RATES[index], rung) if 0 <= index < len(_RATES) else math.inf

        index = _FIRST_RATE
        for direction in 1, -1:
            while loss(index + direction) < loss(index):
                index += direction
        return _RATES[index]

    def best_loss(self, seed: int, rate: float, rung: int) -> float:
        return min(look.loss for look in self._run(seed, rate, rung))

    def shortest(self, seed: int, rate: float, goal: float, rung: int) -> int:
        """The rung of the shortest schedule that meets the goal, searching from `rung`."""

        def meets(rung: int) -> bool:
            return self.best_loss(seed, rate, rung) <= goal

        while (
            rung > 0 and not meets(rung) and self._run(seed, rate, rung)[-1].seconds < self.patience
        ):
            rung -= 1
        while rung < _LAST_RUNG and meets(rung) and meets(rung + 1):
            rung += 1
        return rung

    def arrivals(self, rate: float, goals: list[float], rung: int) -> list[Look]:
        """For each seed's goal, the soonest look that meets it."""
        found = []
        for seed, goal in enumerate(goals):
            rung = self.shortest(seed, rate, goal, rung)
            met = (look for look in self._run(seed, rate, rung) if look.loss <= goal)
            found.append(next(met, NEVER))
        return found

    def _run(self, seed: int, rate: float, rung: int) -> list[Look]:
        if (seed, rate, rung) not in self._looks:
            steps = max(round(self.task.steps / 2 ** (rung / 2)), 2 * _LOOKS)
            try:
                self._looks[seed, rate, rung] = self._train(seed, rate, steps)
            except g.DivergenceError:
                self._looks[seed, rate, rung] = [NEVER]
        return self._looks[seed, rate, rung]

    def _train(self, seed: int, rate: float, steps: int) -> list[Look]:
        task, rng = self.task, np.random.default_rng(seed)
        network = self._networks.get(seed) or self._networks.setdefault(seed, task.network(seed))
        schedule = g.CosineDecay(rate, steps, warmup=steps // 20)
        trainer = g.Trainer(network, self.optimizer(schedule), task.loss)
        trainer.step(*task.draw(rng))  # which compiles
        ends = np.linspace(steps // 2, steps, _LOOKS).astype(int).tolist()
        looks, seconds = [], 0.0
        for begin, end in itertools.pairwise([1, *ends]):
            batches = [task.draw(rng) for _ in range(begin, end)]
            start = perf_counter()
            for batch in batches:
                trainer.step(*batch)
            seconds += perf_counter() - start
            looks.append(Look(seconds, end, trainer.evaluate(*task.held_out)["loss"]))
        return looks


class Finish(NamedTuple):
    rate: float
    arrivals: list[Look]
    """One for each seed."""


def race(task: Task, names: list[str], seeds: int) -> tuple[list[float], dict[str, Finish]]:
    """Each seed's goal, and how Adam and the named optimizers did."""
    adam = Runs(task, "Adam")
    rate = adam.best_rate(0)
    goals = [adam.best_loss(seed, rate, 0) for seed in range(seeds)]
    finishes = {"Adam": Finish(rate, adam.arrivals(rate, goals, 0))}
    patience = max(look.seconds for look in finishes["Adam"].arrivals)
    for name in names:
        runs = Runs(task, name, patience)
        rung = runs.shortest(0, runs.best_rate(_FIRST_RUNG), goals[0], _FIRST_RUNG)
        rate = runs.best_rate(max(rung, _FIRST_RUNG))  # a shorter schedule may suit a higher one
        finishes[name] = Finish(rate, runs.arrivals(rate, goals, rung))
    return goals, finishes
