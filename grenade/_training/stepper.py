"""The in-place training step, on a private copy of a network's weights."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from grenade._base.counters import SEED, STEPS, new_draws
from grenade._base.naming import name_in, tagged, tagged_keys
from grenade._base.runtime import native
from grenade._base.tensors import Tensors
from grenade._losses import reports
from grenade._losses.criterion import Criterion
from grenade._losses.native import Losses
from grenade._losses.objective import Objective
from grenade._losses.recordings import Recordings
from grenade._losses.targets import check_loss, losses_in
from grenade._optim.optimizer import Optimizer
from grenade._optim.rule import Method
from grenade._plan import Compiled, Plan, Ports
from grenade._running import execution, masks, programs
from grenade._running.average import Average
from grenade._running.batch import Batch, Form, State
from grenade._running.masks import Arguments
from grenade._running.programs import Goal
from grenade._running.samples import Arrays, Data
from grenade._running.trimming import as_arrays, is_tight
from grenade._running.undo import Bookmark, RowLog, row_logs
from grenade._running.updating import new_bounds
from grenade._running.weights import Weights
from grenade._training.rates import Rates
from grenade._training.weighing import has_class_weights

_CHANGING = "x", "target", "weights", "lengths", "state", "final_state"

_MOST_FORMS = 8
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

    def __init__(self, weights: Weights, setup: Setup, average: Average | None) -> None:
        """`average` is one to go on from."""
        optimizer, loss = setup.optimizer, setup.loss
        check_loss(loss, weights.spec.outputs)
        self.weights = weights.copy().ready_for(optimizer)._replace(schedule=optimizer._schedule)
        self._draws_began = -1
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
        self.scales = np.ones(len(tagged(loss)))
        """What the gradient of each weighted loss is multiplied by: see `Weighing`."""
        self.recordings = Recordings(losses_in(loss))
        self._traced: dict[tuple[Form, Goal], None] = {}
        """The latest steps that have used those."""
        self._bookmark: Bookmark | None = None
        """The one that the rows of lazy tables are being kept for."""
        self._states = _States()
        self._keeps_state = weights.spec.state.size and not isinstance(loss, Objective)
        self._ports: Ports = {
            **self.weights.ports,
            **self.weights.slots,
            **(self.average.ports if self.average else {}),
            "settings": self.rates.settings,
            "bounds": new_bounds(weights.spec, optimizer._rules),
            "loss": self.result,
            "reports": self.reports,
            "scales": self.scales,
        }
        self._log_rows(is_on=False)

    def _forget_shortcuts(self) -> None:
        self._call = Compiled(_CHANGING, fixed=[*self._ports])
        self.repeat: Repeat = self._call.shortcut
        """`step`, if its arguments are plain arrays like an earlier step's. Otherwise None."""

    def _log_rows(self, *, is_on: bool) -> dict[str, RowLog]:
        logs = row_logs(self.weights, self.method.rules, self.average, is_on=is_on)
        for log in logs.values():
            self._ports |= log.ports
        self._forget_shortcuts()
        return logs

    def bookmark(self) -> Bookmark:
        """At the present step. It is to be handed to `drop` in the end."""
        is_first = self._bookmark is None and self.weights.spec.tables
        logs = self._log_rows(is_on=True) if is_first else {}
        bookmark = Bookmark(self.weights, self.method.rules, self.average, logs)
        self._bookmark = bookmark if is_first else self._bookmark
        return bookmark

    def drop(self, bookmark: Bookmark) -> None:
        if bookmark is self._bookmark:
            self._bookmark = None
            self._log_rows(is_on=False)

    def go_back(self, bookmark: Bookmark) -> None:
        self._ports["bounds"].fill(0)
        self._states.clear()
        bookmark.go_back()

    def between_steps(self) -> Weights:
        """The weights for a user's own calls, whose count of draws each step starts again."""
        if self._draws_began != self.steps:
            self.weights, self._draws_began = self.weights._replace(draws=new_draws()), self.steps
        return self.weights

    def current_recordings(self) -> Recordings:
        """New ones, with no shortcuts left, if what the traced losses capture has changed."""
        if (current := self.recordings.current()) is not self.recordings:
            self.recordings = current
            self._forget_shortcuts()
        return current

    def recordings_to_save(self) -> Recordings:
        """They cover the forms of the latest steps, even if they have just been made anew."""
        recordings = self.current_recordings()
        for form, goal in self._traced:
            goal = goal._replace(recordings=recordings)
            execution.compiled(self.weights.spec, programs.record_loss, form, goal)
        recordings.note_captures()
        return recordings

    def take_over_recordings(self, other: "Stepper") -> None:
        if other.weights.spec is self.weights.spec:
            self.recordings, self._traced = other.recordings, other._traced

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
        spec = self.weights.spec
        batch, goal = execution.read_examples(spec, self.loss, x, y, *options, **named)
        if self.recordings.repertoires:
            goal = goal._replace(recordings=self.current_recordings())
        return batch, goal

    def read_step(
        self, x: Data, y: Arrays | None, sample_weight: Arrays | None, *options: Any
    ) -> tuple[Batch, Goal]:
        batch, goal = self.read(x, y, sample_weight, *options)
        if sample_weight is not None or has_class_weights(self.loss):
            assert isinstance(goal, Criterion)
            goal = goal._replace(has_scales=True)
        return batch, goal

    def note_step(self, batch: Batch, goal: Goal) -> None:
        if goal.recordings:
            self._traced[batch.form, goal._replace(recordings=None)] = None
            if len(self._traced) > _MOST_FORMS:
                del self._traced[next(iter(self._traced))]

    def counted(self, batch: Arguments, name: str, tag: str) -> NDArray[np.bool_]:
        return masks.counted(self.weights.spec, self.loss, batch, name, tag)

    def unmasked(self, batch: Arguments, name: str) -> Any:
        return masks.unmasked(self.weights.spec, self.loss, batch, name)

    def plan_for(self, batch: Batch, goal: Goal) -> Plan:
        spec = self.weights.spec
        return execution.compiled(spec, programs.training_step, batch.form, goal, self.method)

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
        batch, goal = self.read_step(x, y, sample_weight, lengths, state)
        if not batch.size:
            raise ValueError("a step needs at least one sample, and x has none")
        plan, ports = self.plan_for(batch, goal), batch.ports
        self._prepare(batch)
        allowed = 0.0, float(np.finfo(self.weights.spec.dtype).max)
        bounds = batch.bounds | dict.fromkeys(["weights", *tagged_keys(ports, "weights")], allowed)
        self._call.run(plan, ports | self._ports, bounds)
        self.note_step(batch, goal)
        repeat = self._trimming(self._on_schedule(self._with_state(self._call.shortcut)))
        self.repeat = self._watching_captures(repeat)
        return float(self.result[0])

    def _prepare(self, batch: Batch) -> None:
        """Sets the coming step's rate, and gives it a place for its final state."""
        spec = self.weights.spec
        self.rates.set_for(self.steps)
        if self._keeps_state:
            final = native.empty(batch.size * spec.state.size, spec.dtype)
            batch.ports["final_state"] = final
            self._states.expect(self.steps, batch.state_in(spec, "final_state"))

    # These do for a shortcut what `read` and `_prepare` do. None may hold the stepper, since a
    # cycle would keep its weights alive.

    def _watching_captures(self, repeat: Repeat) -> Repeat:
        recordings = self.recordings

        def watching(*batch: object) -> float | None:
            return None if recordings.captures.have_changed() else repeat(*batch)

        return watching if recordings.captures else repeat

    def _trimming(self, repeat: Repeat) -> Repeat:
        spec, loss = self.weights.spec, self.loss

        def trimming(x: Any, y: Any, weight: Any, lengths: Any, state: Any) -> float | None:
            if lengths is not None and not is_tight(x, lengths):
                given = {"x": x, "y": y, "sample_weight": weight, "lengths": lengths}
                x, y, weight, lengths = as_arrays(spec, loss, given).values()
            return repeat(x, y, weight, lengths, state)

        return trimming if spec.has_time else repeat

    def _on_schedule(self, repeat: Repeat) -> Repeat:
        set_rates, counters = self.rates.set_for, self.weights.counters

        def on_schedule(*batch: object) -> float | None:
            set_rates(counters.item(STEPS))
            return repeat(*batch)

        return on_schedule if self.optimizer._is_scheduled else repeat

    def _with_state(self, repeat: Repeat) -> Repeat:
        spec, counters, states = self.weights.spec, self.weights.counters, self._states
        tag, shape = next(iter(spec.inputs.items()))

        def with_state(
            x: Any, y: Any, weight: Any = None, lengths: Any = None, state: Any = None
        ) -> float | None:
            first = x.get(name_in(tag)) if type(x) is dict else x
            if type(first) is not np.ndarray:
                return None
            layout = spec.state_layout(len(first) if first.ndim > len(shape) else None)
            if state is not None:
                if type(state) is not Tensors or not state._layout.matches(layout):
                    return None
                state = state._flat
            final = native.empty(layout.size, spec.dtype)
            states.expect(counters.item(STEPS), Tensors(layout, final))
            return repeat(x, y, weight, lengths, state, final)

        return with_state if self._keeps_state else repeat
