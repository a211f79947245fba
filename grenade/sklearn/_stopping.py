"""When an estimator has converged."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

from grenade._network import Network
from grenade._trainer import Trainer
from grenade._training.history import History


@dataclass
class Convergence:
    """scikit-learn's rule: stop after more than `patience` epochs in a row gain less than `tol`.

    It watches `validate`'s score and keeps the best network, or with no `validate` the loss.
    """

    tol: float
    patience: float
    validate: Callable[[Trainer], float] | None
    scores: list[float] = field(default_factory=list)
    best_network: Network | None = None
    _best: float = -math.inf
    _idle_epochs: int = 0

    @property
    def reached(self) -> bool:
        return self._idle_epochs > self.patience

    def __call__(self, trainer: Trainer, history: History) -> bool:
        score = self.validate(trainer) if self.validate else -history["loss"][-1]
        self.scores.append(score)
        self._idle_epochs = 0 if score >= self._best + self.tol else self._idle_epochs + 1
        if score > self._best:
            self._best = score
            self.best_network = trainer.network if self.validate else None
        return self.reached
