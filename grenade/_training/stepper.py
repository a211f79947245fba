"""The in-place training step, on a private copy of a network's weights."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from grenade._base.naming import name_in, tagged_keys
from grenade._base.runtime import native
from grenade._base.tensors import Tensors
from grenade._losses import reports
from grenade._losses.native import Losses
from grenade._losses.objective import Objective
from grenade._losses.targets import check_loss
from grenade._model.blueprint import Blueprint
from grenade._optim.optimizer import Optimizer
from grenade._optim.rule import Method
from grenade._plan import Compiled, Plan, Ports
from grenade._running import execution, masks, programs
from grenade._running.average import Average
from grenade._running.batch import Batch, State
from grenade._running.masks import Arguments
from grenade._running.programs import Goal
from grenade._running.samples import Arrays, Data
from grenade._running.trimming import as_arrays, is_tight
from grenade._running.updating import new_bounds
from grenade._running.weights import SEED, STEPS, Weights
from grenade._training.rates import Rates

_CHANGING = "x", "target", "weights", "lengths", "state", "final_state"

Repeat = Callable[..., float | None]


class Setup(NamedTuple):
    """What a trainer has been told."""

    optimizer: Optimizer
    loss: Losses
    clip_norm: float | None
    seed: int
    average: float | None = None
    rate_scale: float = 1.0


class _States(dict[int, Tensors]):
    """The recurrent state after each count of steps. A step's is filed before it runs, so that the
    two are committed as one."""

    def expect(self, steps: int, state: Tensors) -> None:
        self.pop(steps - 1, None)
        self[steps + 1] = state


class Stepper:
    """Each step is one native call, which either commits whole or changes nothing.

    It is not safe to share between threads; `Trainer` sees to that.
    """

    def __init__(self, weights: Weights[Blueprint], setup: Setup, average: Average | None) -> None:
        """`average` is one to go on from."""
        optimizer, loss = setup.optimizer, setup.loss
        check_loss(loss, weights.blueprint.outputs)
        self.weights = weights.copy().ready_for(*optimizer._state)
        self.weights.counters[SEED] = setup.seed
        self.setup, self.optimizer, self.loss = setup, optimizer, loss
        self.method = Method(optimizer._rules, setup.clip_norm, setup.average)
        self.rates = Rates(optimizer, setup.rate_scale)
        self.average: Average | None = None
        if setup.average is not None:
            self.average = average.copy() if average else Average.starting_at(weights)
        self.result = np.zeros(2)
        """The last loss, and the total weight of which it is the mean."""
        self.reports = reports.new_port()
        self._states = _States()
        self._keeps_state = weights.blueprint.state.size and not isinstance(loss, Objective)
        self._ports: Ports = {
            **self.weights.ports,
            **self.weights.slots,
            **(self.average.ports if self.average else {}),
            "settings": self.rates.settings,
            "bounds": new_bounds(weights.blueprint, optimizer._rules),
            "loss": self.result,
            "reports": self.reports,
        }
        self._call = Compiled(_CHANGING, fixed=[*self._ports])
        self.repeat: Repeat = self._call.shortcut
        """`step`, if its arguments are plain arrays like an earlier step's. Otherwise None."""

    @property
    def steps(self) -> int:
        return int(self.weights.counters.item(STEPS))

    @property
    def state(self) -> Tensors | None:
        """The recurrent state after the last whole step."""
        return self._states.get(self.steps)

    def read(
        self, x: Data, y: Arrays | None = None, *options: Any, **named: Any
    ) -> tuple[Batch, Goal]:
        """Takes `step`'s arguments."""
        return execution.read_examples(self.weights.blueprint, self.loss, x, y, *options, **named)

    def counted(self, batch: Arguments, name: str, tag: str) -> NDArray[np.bool_]:
        return masks.counted(self.weights.blueprint, self.loss, batch, name, tag)

    def unmasked(self, batch: Arguments, name: str) -> Any:
        return masks.unmasked(self.weights.blueprint, self.loss, batch, name)

    def plan_for(self, batch: Batch, goal: Goal) -> Plan:
        blueprint = self.weights.blueprint
        return execution.compiled(blueprint, programs.training_step, batch, goal, self.method)

    def scale_rates(self, scale: float) -> None:
        if not scale and any(each._divides_by_rate for each in self.optimizer._members):
            raise ValueError("rate_scale cannot be 0, as the optimizer divides by its rate")
        self.setup, self.rates.scale = self.setup._replace(rate_scale=scale), scale
        if not self.optimizer._is_scheduled:  # a shortcut does not set them again
            self.rates.set_for(self.steps)

    def step(
        self,
        x: Data,
        y: Arrays | None = None,
        sample_weight: Arrays | None = None,
        lengths: Arrays | None = None,
        state: State | None = None,
    ) -> float:
        """Returns the loss."""
        batch, goal = self.read(x, y, sample_weight, lengths, state)
        if not batch.size:
            raise ValueError("a step needs at least one sample, and x has none")
        plan, ports = self.plan_for(batch, goal), batch.ports
        self._prepare(batch)
        allowed = 0.0, float(np.finfo(self.weights.blueprint.dtype).max)
        bounds = batch.bounds | dict.fromkeys(["weights", *tagged_keys(ports, "weights")], allowed)
        self._call.run(plan, ports | self._ports, bounds)
        self.repeat = self._trimming(self._on_schedule(self._with_state(self._call.shortcut)))
        return float(self.result[0])

    def _prepare(self, batch: Batch) -> None:
        """Sets the coming step's rate, and gives it a place for its final state."""
        blueprint = self.weights.blueprint
        self.rates.set_for(self.steps)
        if self._keeps_state:
            final = native.empty(batch.size * blueprint.state.size, blueprint.dtype)
            batch.ports["final_state"] = final
            self._states.expect(self.steps, batch.state_in(blueprint, "final_state"))

    # These do for a shortcut what `read` and `_prepare` do. None may hold the stepper, since a
    # cycle would keep its weights alive.

    def _trimming(self, repeat: Repeat) -> Repeat:
        blueprint, loss = self.weights.blueprint, self.loss

        def trimming(x: Any, y: Any, weight: Any, lengths: Any, state: Any) -> float | None:
            if lengths is not None and not is_tight(x, lengths):
                given = {"x": x, "y": y, "sample_weight": weight, "lengths": lengths}
                x, y, weight, lengths = as_arrays(blueprint, loss, given).values()
            return repeat(x, y, weight, lengths, state)

        return trimming if blueprint.has_time else repeat

    def _on_schedule(self, repeat: Repeat) -> Repeat:
        set_rates, counters = self.rates.set_for, self.weights.counters

        def on_schedule(*batch: object) -> float | None:
            set_rates(counters.item(STEPS))
            return repeat(*batch)

        return on_schedule if self.optimizer._is_scheduled else repeat

    def _with_state(self, repeat: Repeat) -> Repeat:
        blueprint, counters, states = self.weights.blueprint, self.weights.counters, self._states
        tag, shape = next(iter(blueprint.inputs.items()))

        def with_state(
            x: Any, y: Any, weight: Any = None, lengths: Any = None, state: Any = None
        ) -> float | None:
            first = x.get(name_in(tag)) if type(x) is dict else x
            if type(first) is not np.ndarray:
                return None
            layout = blueprint.state_layout(len(first) if first.ndim > len(shape) else None)
            if state is not None:
                if type(state) is not Tensors or not state._layout.matches(layout):
                    return None
                state = state._flat
            final = native.empty(layout.size, blueprint.dtype)
            states.expect(counters.item(STEPS), Tensors(layout, final))
            return repeat(x, y, weight, lengths, state, final)

        return with_state if self._keeps_state else repeat
