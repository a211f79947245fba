"""Trains each recipe on the same folds, and blends the members by their held-out rows."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import softmax

import grenade as g
from grenade.sklearn._tabular import recipes
from grenade.sklearn._tabular.networks import Blend, Inputs, Perceptron
from grenade.sklearn._tabular.reader import InputLayout
from grenade.sklearn._tabular.recipes import Examples, Lesson, MemberRecipe, TrainedMember

_FOLDS, _MOST_HELD = 8, 4000
_LEAST_SHARE = 0.04
_WHOLE_TABLE_VOTES = 2  # such a member has seen more rows than one that held some out
_BLENDING_TIME = 0.1  # the share of a time limit that is kept for what follows the training


class Ensemble(NamedTuple):
    network: g.Network
    held: Examples
    held_outputs: NDArray[Any]
    """What the members that never saw those rows make of them."""


@dataclass
class _Family:
    """The members of one recipe."""

    recipe: MemberRecipe
    module: Perceptron
    template: g.Network
    """Members take its place with weights of their own, and so share its compiled steps."""
    of_folds: list[TrainedMember] = field(default_factory=list)
    of_whole: list[TrainedMember] = field(default_factory=list)
    held_outputs: Any = None
    seconds: float = 0.0


def _effort(rows: int) -> tuple[int, int]:
    """How many folds each recipe is tried on, and how many members then learn from all rows."""
    return (4, 4) if rows < 8000 else (2, 4) if rows < 30_000 else (1, 4)


class EnsembleFit:
    """One fit. `advance` is told each share of the work as it is done."""

    def __init__(
        self,
        rows: Examples,
        layout: InputLayout,
        classes: int | None,
        rng: np.random.Generator,
        deadline: float,
        advance: Callable[[float], object],
    ) -> None:
        self.rows, self.classes, self.rng, self.advance = rows, classes, rng, advance
        now, count = time.monotonic(), len(rows.x)
        self.deadline = now + (deadline - now) * (1 - _BLENDING_TIME)
        numbers, sizes, texts = layout
        self.sample = rows.x[rng.choice(count, min(count, 10_000), replace=False)]
        self.inputs = Inputs(self.sample[:, :numbers], sizes, texts)
        self.columns = numbers + len(sizes)
        self.recipes = recipes.FOR_LABELS if classes else recipes.FOR_VALUES
        folds, self.extras = _effort(count)
        self.folds = self._folds(folds)
        self.held = rows.part(np.concatenate(self.folds))
        self.threads = g.runtime_info()["threads"]

    def run(self) -> Ensemble:
        families: list[_Family] = []
        for recipe in self.recipes:
            if not families or self._time_left() > families[-1].seconds:
                families.append(self._tried(recipe, families))
        shares, sharpness = _weighed([it.held_outputs for it in families], self.held)
        self._reinforce(families, shares)
        held_outputs = np.tensordot(shares, [it.held_outputs for it in families], 1)
        return Ensemble(self._blended(families, shares, sharpness), self.held, held_outputs)

    def _time_left(self) -> float:
        return self.deadline - time.monotonic()

    def _folds(self, wanted: int) -> list[NDArray[Any]]:
        """Disjoint sets of rows to hold out, each with its share of every class."""
        order = self.rng.permutation(len(self.rows.x))
        if len(order) < 4 * _FOLDS:
            return [order[:0]]
        if self.classes:
            order = order[np.argsort(self.rows.y[order], kind="stable")]
        return [order[n :: max(_FOLDS, len(order) // _MOST_HELD)] for n in range(wanted)]

    def _tried(self, recipe: MemberRecipe, earlier: list[_Family]) -> _Family:
        start = time.monotonic()
        emphasis = np.ones(self.columns)
        if recipe.is_focused and earlier and len(self.held.x):
            best = min(earlier, key=lambda family: self.held.error(family.held_outputs))
            emphasis = self._emphasis(best.of_folds[0].network)
        module = Perceptron(
            self.inputs, recipe.form, emphasis, self.classes or self.rows.y.shape[1]
        )
        family = _Family(recipe, module, g.Network(self.rows.x.shape[1], module, seed=0))
        # One step compiles what each thread would otherwise compile for itself.
        batch, steps = recipe.batch_and_steps(len(self.rows.x))
        first = self.rows.part(np.arange(batch) % len(self.rows.x))
        trainer = recipe.trainer(family.template, steps, 0)
        trainer.fit(**first._asdict(), batch_size=batch, progress=False)

        family.of_folds = self._members([(family, held, 1.0) for held in self.folds])
        pairs = zip(family.of_folds, self.folds, strict=True)
        family.held_outputs = np.concatenate(
            [it.network.predict(self.rows.x[n]) for it, n in pairs]
        )
        family.seconds = time.monotonic() - start
        return family

    def _reinforce(self, families: list[_Family], shares: NDArray[Any]) -> None:
        """More members of the best recipes learn from all rows, for as long as suited the folds."""
        cuts = (np.arange(self.extras) + 0.5) / self.extras
        chosen = [families[n] for n in np.searchsorted(shares.cumsum(), cuts)]
        if self._time_left() < sum(it.seconds for it in chosen) / len(self.folds):
            return
        ends = [float(np.median([member.progress for member in it.of_folds])) for it in chosen]
        jobs = [(it, self.folds[0][:0], end) for it, end in zip(chosen, ends, strict=True)]
        for family, member in zip(chosen, self._members(jobs), strict=True):
            family.of_whole.append(member)

    def _members(self, jobs: list[tuple[_Family, NDArray[Any], float]]) -> list[TrainedMember]:
        """A member for each family, rows to hold out, and end of the schedule."""
        seeds, cancel = self.rng.integers(2**31, size=len(jobs)).tolist(), threading.Event()

        def member(number: int) -> TrainedMember:
            family, held, end = jobs[number]
            fresh = g.Network(self.rows.x.shape[1], family.module, seed=seeds[number])
            network = family.template.with_parameters(fresh.parameters)
            taught = np.delete(np.arange(len(self.rows.x)), held)
            turns_left = (len(jobs) - 1 - number) // self.threads + 1
            seconds = max(self._time_left() / turns_left, 1e-3)
            lesson = Lesson(taught, held, seeds[number], seconds, end)
            result = recipes.trained(family.recipe, network, self.rows, lesson, cancel)
            self.advance(1 / (len(self.recipes) * len(self.folds) + self.extras))
            return result

        # Such small steps gain little from a second core, so each core takes a member.
        with ThreadPoolExecutor(self.threads) as pool:
            try:
                return list(pool.map(member, range(len(jobs))))
            finally:
                cancel.set()

    def _emphasis(self, network: g.Network) -> NDArray[Any]:
        """How far the network's answers move when each column is shuffled."""
        x = self.sample[: np.clip(20_000 // self.columns, 8, 500)].copy()

        def answers() -> Any:
            return softmax(network.predict(x), 1) if self.classes else network.predict(x)

        usual, changes = answers(), np.zeros(self.columns)
        for number, column in enumerate(x.T[: self.columns]):
            column[:] = np.roll(column, 1)
            changes[number] = np.mean((answers() - usual) ** 2)
            column[:] = np.roll(column, -1)
        return np.sqrt(changes / changes.mean()) if changes.any() else np.ones(self.columns)

    def _blended(
        self, families: list[_Family], shares: NDArray[Any], sharpness: NDArray[Any]
    ) -> g.Network:
        members, weights, factors = [], [], []
        for family, share, factor in zip(families, shares, sharpness, strict=True):
            if share:
                votes = [1] * len(family.of_folds) + [_WHOLE_TABLE_VOTES] * len(family.of_whole)
                members += [it.network[0] for it in family.of_folds + family.of_whole]
                weights += [share * vote / sum(votes) for vote in votes]
                factors += [factor] * len(votes)
        blend = Blend(members, np.array(weights), np.array(factors) if self.classes else None)
        return g.Network(self.rows.x.shape[1], blend, seed=0)


def _weighed(outputs: list[NDArray[Any]], held: Examples) -> tuple[NDArray[Any], NDArray[Any]]:
    """Each family's share, and the factor on its logits, that make the held-out rows likeliest."""
    stacked, count = np.array(outputs, np.float64), len(held.x)
    if not count:
        return np.full(len(outputs), 1 / len(outputs)), np.ones(len(outputs))

    def cost(logs: NDArray[Any]) -> float:
        log_shares, log_factors = logs.reshape(2, -1)
        shares = softmax(log_shares)
        if held.y.ndim == 1:
            chances = softmax(stacked * np.exp(log_factors)[:, None, None], 2)
            losses = -np.log(shares @ chances[:, np.arange(count), held.y] + 1e-12)
            loss = np.average(losses, weights=held.sample_weight)
        else:
            squares = (np.tensordot(shares, stacked, 1) - held.y) ** 2
            loss = np.log(np.average(squares, 0, held.sample_weight) + 1e-12).mean() / 2
        # Weak priors, for equal shares and for no factor, steady a small table.
        return float(loss + (5 * np.sum(log_factors**2) - np.log(shares).sum() / 2) / count)

    start = np.zeros(2 * len(outputs))
    logs = minimize(cost, start, bounds=[(-4, 4)] * len(start), options={"maxiter": 15}).x
    log_shares, log_factors = logs.reshape(2, -1)
    shares = softmax(log_shares)
    shares[shares < _LEAST_SHARE] = 0
    return shares / shares.sum(), np.exp(log_factors)
