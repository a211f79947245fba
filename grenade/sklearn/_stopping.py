"""When an estimator has converged."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.model_selection import train_test_split

from grenade._network import Network
from grenade._training.history import History
from grenade._training.trainer import Trainer


def split(
    count: int, share: float, classes: NDArray[Any] | None, rng: np.random.RandomState
) -> list[NDArray[Any]]:
    """The rows to train on and those to hold out: class by class, where there are enough."""
    held = math.ceil(share * count)
    if held < 2:
        raise ValueError("early_stopping holds out under 2 samples: raise validation_fraction")
    if classes is not None:
        sizes = np.unique_counts(classes).counts
        if sizes.min() < 2 or min(held, count - held) < len(sizes):
            if held == count:
                raise ValueError("early_stopping holds out every sample: lower validation_fraction")
            order = rng.permutation(count)
            is_spare = np.ones(count, bool)  # one of each class is trained on, if there is room
            is_spare[np.unique(classes[order], return_index=True)[1]] = False
            return np.split(order[np.argsort(is_spare, kind="stable")], [count - held])
    return list(
        train_test_split(np.arange(count), test_size=share, random_state=rng, stratify=classes)
    )


@dataclass
class Convergence:
    """scikit-learn's rule: stop after more than `patience` epochs in a row gain less than `tol`.

    It watches `validate`'s score and keeps the best network, or with no `validate` the loss and
    any `penalty`, without which it would stop while the penalty was still being paid off.
    """

    tol: float
    patience: float
    validate: Callable[[Network], float] | None = None
    penalty: Callable[[Trainer], float] = lambda trainer: 0.0
    scores: list[float] = field(default_factory=list)
    best_network: Network | None = None
    _best: float = -math.inf
    _idle_epochs: int = 0

    @property
    def reached(self) -> bool:
        return self._idle_epochs > self.patience

    def __call__(self, trainer: Trainer, history: History) -> bool:
        if self.validate:
            score = self.validate(trainer.network)
        else:
            score = -history["loss"][-1] - self.penalty(trainer)
        self.scores.append(score)
        self._idle_epochs = 0 if score >= self._best + self.tol else self._idle_epochs + 1
        if score > self._best:
            self._best = score
            self.best_network = trainer.network if self.validate else None
        return self.reached
