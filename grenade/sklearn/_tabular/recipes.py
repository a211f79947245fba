"""The unlike ways in which a table's members are made, and the training of one member."""

import threading
import time
from collections.abc import Iterator
from fnmatch import filter as matching
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import grenade as g
from grenade.sklearn._tabular.networks import Architecture

_CHECKS = 20  # how often a member is judged by its held-out rows
_MOST_STEPS_AT_A_RATE, _LEAST_STEPS_IN_EPOCH = 32, 12
_WARM_UP = 0.05


class Examples(NamedTuple):
    x: NDArray[np.float32]
    y: NDArray[Any]
    """Labels, or columns of standardized targets."""
    sample_weight: NDArray[Any] | None

    def part(self, chosen: NDArray[Any]) -> "Examples":
        weights = None if self.sample_weight is None else self.sample_weight[chosen]
        return Examples(self.x[chosen], self.y[chosen], weights)

    def error(self, outputs: NDArray[Any]) -> float:
        loss = g.CrossEntropy() if self.y.ndim == 1 else g.MeanSquaredError()
        return float(loss(outputs, self.y, self.sample_weight)[0])


class MemberRecipe(NamedTuple):
    form: Architecture
    rule: g.Optimizer
    """For the matrices of the hidden layers. The rest follows `AdamW`, at the same rate."""
    loss: g.Loss
    epochs: int
    scales_rate: float = 0.08
    is_averaged: bool = False
    is_focused: bool = False
    """Whether it stresses the columns on which the best member before it depends."""

    def batch_and_steps(self, rows: int) -> tuple[int, int]:
        """Large tables take larger batches, and need fewer passes."""
        largest = 128 if rows < 10_000 else 256 if rows < 100_000 else 512
        batch = int(np.clip(rows // _LEAST_STEPS_IN_EPOCH, 16, largest))
        epochs = max(self.epochs * min(20_000 / rows, 1) ** 0.5, 4)
        return batch, round(epochs * max(rows / batch, _LEAST_STEPS_IN_EPOCH))

    def trainer(self, network: g.Network, steps: int, seed: int) -> g.Trainer:
        rate, decay = self.rule.rate, self.rule.weight_decay  # type: ignore[attr-defined]
        rules = {
            "*.scales": _adam(self.scales_rate, 0.03),
            "*.shape_*": _adam(rate, 0.01),
            "*.bias": _adam(rate, 0),
            "*.hidden.*": self.rule,
        }
        used = {keys: rule for keys, rule in rules.items() if matching(network.parameters, keys)}
        average = 1 - 10 / steps if self.is_averaged else None
        optimizer = g.ByParameter(_adam(rate, decay), used)
        return g.Trainer(network, optimizer, self.loss, average=average, seed=seed)


def _adam(rate: Any, decay: float) -> g.Optimizer:
    return g.AdamW(rate, betas=(0.9, 0.95), weight_decay=decay)


def _muon(decay: float) -> g.Optimizer:
    return g.Muon(0.02, weight_decay=decay, momentum=0.9, adjust_lr_fn="match_rms_adamw")


def _soap(decay: float) -> g.Optimizer:
    return g.SOAP(0.01, weight_decay=decay, betas=(0.9, 0.99), max_side=512)


_FINE = Architecture(2, g.Relu(), dropout=0.05, ramps=48, has_skip=True)
_SMOOTH = Architecture(3, g.Silu(), dropout=0.1, ramps=12, waves=4)
_SPARE = Architecture(2, g.Relu(), dropout=0.1, ramps=48, mixtures=2)

FOR_VALUES = (
    MemberRecipe(_FINE, _muon(0.15), g.Huber(delta=0.5), 25),
    MemberRecipe(_SMOOTH, _soap(0.5), g.MeanSquaredError(), 20, is_averaged=True),
    MemberRecipe(_SPARE, _muon(0.5), g.MeanSquaredError(), 20, scales_rate=0.02, is_focused=True),
)
# Labels say less than values do, so their members are held back more.
FOR_LABELS = (
    MemberRecipe(_FINE._replace(dropout=0.2, ramps=32), _muon(1), g.CrossEntropy(), 12, 0.02),
    MemberRecipe(_SMOOTH._replace(dropout=0.2), _soap(1), g.CrossEntropy(), 16, is_averaged=True),
    MemberRecipe(_SPARE, _muon(1), g.CrossEntropy(), 20, scales_rate=0.01, is_focused=True),
)


class Lesson(NamedTuple):
    """What one member is to learn from, and for how long."""

    taught: NDArray[Any]
    held: NDArray[Any]
    """The numbers of the rows that choose its best moment."""
    seed: int
    seconds: float
    end: float = 1.0
    """The share of the schedule at which it stops."""


class TrainedMember(NamedTuple):
    network: g.Network
    progress: float
    """The share of the schedule at which it was kept."""


def trained(
    recipe: MemberRecipe,
    network: g.Network,
    rows: Examples,
    lesson: Lesson,
    cancel: threading.Event,
) -> TrainedMember:
    """The rate follows the steps or the clock, whichever is ahead, so a hurried run anneals too."""
    start, held = time.monotonic(), rows.part(lesson.held)
    batch, steps = recipe.batch_and_steps(len(rows.x))
    stride = min(steps // _CHECKS, _MOST_STEPS_AT_A_RATE)
    trainer = recipe.trainer(network, steps, lesson.seed)
    best, least, progress, checks = None, np.inf, 0.0, 0
    for chosen in _shuffled(lesson.taught, stride * batch, np.random.default_rng(lesson.seed)):
        middle = min(progress + stride / steps / 2, 1)
        trainer.rate_scale = min(middle / _WARM_UP, 1) * max(np.cos(np.pi / 2 * middle) ** 2, 1e-3)
        trainer.fit(
            **rows.part(chosen)._asdict(),
            batch_size=batch,
            shuffle=False,
            max_time=None if np.isinf(lesson.seconds) else lesson.seconds / 4,
            progress=False,
        )
        progress = max(trainer.steps / steps, (time.monotonic() - start) / lesson.seconds)
        is_over = progress >= lesson.end or cancel.is_set()
        if is_over or (len(held.x) and progress * _CHECKS >= checks + 1):
            checks = int(progress * _CHECKS)
            latest = trainer.averaged if recipe.is_averaged else trainer.network
            error = held.error(latest.predict(held.x)) if len(held.x) else 0
            if best is None or error < least:
                best, least = TrainedMember(latest, min(progress, 1)), error
        if is_over:
            break
    assert best is not None
    return best


def _shuffled(rows: NDArray[Any], count: int, rng: np.random.Generator) -> Iterator[NDArray[Any]]:
    """`count` rows at a time, through one epoch after another, so that every batch is full."""
    waiting = rows[:0]
    while True:
        while len(waiting) < count:
            waiting = np.concatenate([waiting, rng.permutation(rows)])
        yield waiting[:count]
        waiting = waiting[count:]
