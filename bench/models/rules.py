"""A workload's steps under each optimizer, among them one that is written as a user would."""

from typing import Any

import numpy as np

import grenade as g
from bench.case import Timed, no_evidence
from bench.models import spec, with_grenade

_RATE = 1e-5  # so low that no step diverges, however many are timed
_SOAP_PERIOD = g.SOAP(_RATE).every


class Lion(g.Optimizer):
    decay: float = 0.99

    def init(self, weight: Any) -> dict[str, Any]:
        return {"mean": np.zeros_like(weight)}

    def update(self, weight: Any, gradient: Any, state: Any, rate: Any, step: Any) -> Any:
        direction = np.sign(0.9 * state["mean"] + 0.1 * gradient)
        mean = self.decay * state["mean"] + (1 - self.decay) * gradient
        return weight - rate * direction, {"mean": mean}


def train(workload: spec.Workload, rule: str) -> Timed:
    """Every run has as many refreshes of SOAP's bases as any other."""
    optimizer = (Lion if rule == "Lion" else getattr(g, rule))(_RATE)
    loss = g.MeanSquaredError() if workload.loss == "mse" else g.CrossEntropy()
    trainer = g.Trainer(with_grenade.network(workload), optimizer, loss)
    steps = -(-workload.steps_in_a_run() // _SOAP_PERIOD) * _SOAP_PERIOD
    batches = list(zip(*workload.batches(steps), strict=True))

    def run() -> None:
        for x, y in batches:
            trainer.step(x, y)

    return Timed(run, steps, no_evidence)
