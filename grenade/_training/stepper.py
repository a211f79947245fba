"""The in-place training step, on a private copy of a network's weights."""

import numpy as np
from numpy.typing import ArrayLike

from grenade._base.runtime import native
from grenade._base.tensors import Tensors
from grenade._losses.criterion import Objective
from grenade._losses.native import LossFunction
from grenade._optim.optimizer import Optimizer
from grenade._plan import Plan
from grenade._plan.shortcuts import Shortcut, never
from grenade._running import applying, execution, programs
from grenade._running.batch import Batch, Data, State, read_batch
from grenade._running.updating import new_bounds
from grenade._running.weights import SEED, STEPS, Weights


class Stepper:
    """Each step is one native call, which either commits whole or changes nothing.

    It is not safe to share between threads; `Trainer` sees to that.
    """

    def __init__(
        self,
        weights: Weights,
        optimizer: Optimizer,
        loss: LossFunction,
        clip_norm: float | None,
        seed: int,
    ) -> None:
        self.weights = weights.copy().ready_for(*optimizer._state)
        self.weights.counters[SEED] = seed
        self.optimizer, self.loss, self.clip_norm = optimizer, loss, clip_norm
        self.result = np.zeros(2)
        """The last loss, and the total weight of which it is the mean."""
        self.repeat: Shortcut = never
        """`step`, if x and y are plain arrays just like the last. Otherwise it returns None."""
        self._settings = optimizer._fixed_settings.copy()
        self._bounds = new_bounds(weights.blueprint)
        self._states: dict[int, Batch] = {}

    @property
    def steps(self) -> int:
        return int(self.weights.counters.item(STEPS))

    @property
    def state(self) -> Tensors | None:
        """The recurrent state after the last whole step."""
        batch = self._states.get(self.steps)
        return batch.state_in(self.weights.blueprint, "final_state") if batch else None

    def read(
        self,
        x: Data,
        y: ArrayLike,
        sample_weight: ArrayLike | None,
        lengths: ArrayLike | None,
        state: State | None,
    ) -> tuple[Batch, Objective]:
        blueprint = self.weights.blueprint
        batch = read_batch(blueprint, x, lengths, state)
        return batch, execution.read_objective(blueprint, batch, self.loss, y, sample_weight)

    def plan_for(self, batch: Batch, objective: Objective) -> Plan:
        """The step's plan. The batch gains the rest of the ports that it runs on."""
        key = batch.form, objective, self.optimizer._rule, self.clip_norm
        batch.ports.update(applying.update_ports(self.weights, self.optimizer), loss=self.result)
        batch.ports["bounds"] = self._bounds
        return self.weights.blueprint.cached(key, programs.training_step, *key)

    def step(
        self,
        x: Data,
        y: ArrayLike,
        sample_weight: ArrayLike | None,
        lengths: ArrayLike | None,
        state: State | None,
    ) -> float:
        """Returns the loss."""
        batch, objective = self.read(x, y, sample_weight, lengths, state)
        if not batch.size:
            raise ValueError("a step needs at least one sample, and x has none")
        plan = self.plan_for(batch, objective)
        if self.weights.blueprint.state.size:
            self.expect_state(batch)
        plan.run(batch.ports, batch.size, batch.steps, batch.entries)
        if sample_weight is None and lengths is None and "final_state" not in plan.ports:
            self._prepare_repeat(plan, batch, x, y)
        for callers in ("x", "x:exact", "target"):
            batch.ports.pop(callers, None)
        return float(self.result[0])

    def expect_state(self, batch: Batch) -> None:
        """Files the batch under the coming count, so that its state is committed with the step."""
        steps = self.steps
        self._states = {steps + 1: batch} | {n: b for n, b in self._states.items() if n == steps}

    def _prepare_repeat(self, plan: Plan, batch: Batch, x: object, y: object) -> None:
        ports = batch.ports
        inputs = execution.input_port(plan), "target"
        needs_both = plan.ports.issuperset(("x", "x:exact"))
        if needs_both or ports.get(inputs[0]) is not x or ports.get("target") is not y:
            return

        own = {name: ports[name] for name in plan.ports} | {"settings": self._settings}
        run = native.shortcut(plan.native, own, *batch.sizes, inputs, ())
        if not callable(self.optimizer.rate):
            self.repeat = run
            return
        settings, rate_at, counters = self._settings, self.optimizer._rate_at, self.weights.counters

        def run_on_schedule(x: object, y: object) -> object:
            settings[0] = rate_at(counters.item(STEPS))
            return run(x, y)

        self.repeat = run_on_schedule
