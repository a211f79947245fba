"""The training step: gradients, a reduction across any ranks, and the update, in place."""

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias
from weakref import WeakKeyDictionary

import numpy as np

from grenade._base import runtime
from grenade._base.arrays import aligned_copy
from grenade._base.counters import SEED, STEPS, new_draws
from grenade._base.errors import DivergenceError, ShapeError
from grenade._base.naming import name_in
from grenade._base.runtime import native
from grenade._base.tensors import Tensors
from grenade._base.types import Floats, Integers
from grenade._batch.batch import Batch, is_tight
from grenade._batch.columns import check_columns, with_columns_of
from grenade._batch.dataset import Dataset, Gathered
from grenade._batch.feed import BatchSpec, Feed, feed_examples
from grenade._batch.padding import Padding
from grenade._batch.reading import Arrays, Data, State, read_examples
from grenade._batch.weighting import WeightTotals
from grenade._losses import reports
from grenade._losses.augmentation import Augmentation
from grenade._losses.criterion import Criterion, as_criterion
from grenade._losses.loss import Losses
from grenade._losses.recordings import Recordings
from grenade._model.spec import ModelSpec
from grenade._optim.optimizer import Optimizer
from grenade._optim.rule import SETTINGS, Rules, UpdateSpec
from grenade._plan import Compiled, Plan, Ports
from grenade._program.captures import Captures
from grenade._running import programs, update
from grenade._running.rules import rules_on, slot_shapes
from grenade._running.undo import Bookmark, RowLog, row_logs
from grenade._running.weights import Average, Weights
from grenade._training.accumulate import Accumulator, accumulator_for
from grenade._training.mpi import GradientReduction, MPIGroup, ProcessGroup
from grenade._training.repeated import RepeatedSteps, StepLog, can_repeat

StepFunction: TypeAlias = Callable[..., float | None]
"""A step on x, y, sample_weight, lengths and state, if they are plain arrays like an earlier
step's. For any others it does nothing, and gives None."""

_CHANGING = "x", "target", "weights", "lengths", "state", "final_state"
_MOST_SPECS_SAVED = 8


class Settings(NamedTuple):
    """What a trainer has been told."""

    optimizer: Optimizer
    loss: Losses
    clip_norm: float | None
    seed: int
    average: float | None = None
    rate_scale: float = 1.0
    augmentation: Augmentation | None = None


class _Rates:
    """The optimizer's numbers, as a plan reads them."""

    def __init__(self, optimizer: Optimizer, scale: float) -> None:
        self.scale, self.port = scale, optimizer._fixed_settings.copy()
        self._is_scheduled = optimizer._is_scheduled
        members = enumerate(optimizer._members)
        self._sources = [(SETTINGS * number, each._rate_at) for number, each in members]

    def set_for(self, step: int) -> None:
        for place, rate_at in self._sources:
            self.port[place] = rate_at(step) * self.scale

    def tabulate(self, rows: Floats, first_step: int) -> None:
        """Fills each row as the port would be for the next step."""
        steps = range(first_step, first_step + (len(rows) if self._is_scheduled else 1))
        for place, rate_at in self._sources:
            rows[:, place] = [rate_at(step) * self.scale for step in steps]


class _States(dict[int, Tensors]):
    """The recurrent state after each count of steps.

    A step's is filed before it runs, so that the two are committed as one.
    """

    def expect(self, steps: int, state: Tensors) -> None:
        self.pop(steps - 1, None)
        self[steps + 1] = state


class TrainStep:
    """Steps a private copy of a network's weights. Each step commits whole or changes nothing."""

    _weights: Weights
    _average: Average | None
    criterion: Criterion
    rules: Rules
    _draws_began: int
    fast_path: StepFunction
    """For arguments that have not been read. It is to be called through `at_once`."""

    def __init__(
        self,
        weights: Weights,
        settings: Settings,
        average: Average | None = None,
        group: ProcessGroup | None = None,
    ) -> None:
        """`average` is one to go on from."""
        self.settings, self.group = settings, group or ProcessGroup()
        self.lock = native.StepLock()
        """Held while the weights are read or written."""
        self.at_once, self._in_turn = self.lock.guard(waits=False), self.lock.guard(waits=True)
        self.result = np.zeros(2)
        """The last loss, and the total weight of which it is the mean."""
        self.reports = reports.new_port()
        self.padding, self._parts = Padding(), 1
        self.weights_seen: WeightTotals = {}
        self._rates = _Rates(settings.optimizer, settings.rate_scale)
        self.criterion = as_criterion(settings.loss, weights.spec.outputs, settings.augmentation)
        self.scales = np.ones(len(self.criterion.terms))
        """What the gradient of each weighted loss is multiplied by: see `Weighting`."""
        self._traced_specs: dict[BatchSpec, None] = {}
        """The specs of the latest steps, which a saved recording of a traced loss must cover."""
        self.group.require_same(
            "a new trainer",
            clip_norm=settings.clip_norm,
            average=settings.average,
            augment=repr(settings.augmentation),
        )
        self._start(weights, average, self.criterion)

    # Taking a step.

    def read(
        self,
        x: Data,
        y: Arrays | None = None,
        sample_weight: Arrays | None = None,
        lengths: Arrays | None = None,
        state: State | None = None,
        *,
        whose: str = "",
    ) -> Batch:
        """`whose` begins a message about the names of columns."""
        weights = self._weights
        if weights.columns:
            check_columns(weights.columns, x, y, whose)
        return read_examples(weights.spec, self.criterion, x, y, sample_weight, lengths, state)

    def __call__(self, batch: Batch) -> float:
        """Takes a step on a trimmed batch. Returns the loss before it."""
        loss: float | None = self.at_once(self._fast_path_for_batches, *batch.arguments)
        return self._in_turn(self._slow_path, batch) if loss is None else loss

    def _slow_path(self, batch: Batch) -> float:
        with self.group.together():
            feed, criterion = self._feed_for_step(batch)
            self._rates.set_for(self.steps)
            self._make_room_for_state(feed)
            if self._keeps_state:
                self._states.expect(self.steps, feed.state_in(self.spec, "final_state"))
            if self._accumulator is None:
                self._run_fused(feed, criterion)
            else:
                self._run_in_parts(self._accumulator, batch, feed, criterion)
        self._note_spec(feed)
        return self.result.item(0)

    def _feed_for_step(self, batch: Batch) -> tuple[Feed, Criterion]:
        feed, criterion = self.feed(batch), self.criterion
        if not feed.count and self._reduction is None:  # under MPI, another rank may have some
            raise ValueError("a step needs at least one sample, and x has none")
        is_weighted = batch.weights or criterion.has_class_weights
        return feed, criterion.with_scales if is_weighted else criterion

    def _note_spec(self, feed: Feed) -> None:
        if self.criterion.recordings:
            self._traced_specs[feed.spec] = None
            if len(self._traced_specs) > _MOST_SPECS_SAVED:
                del self._traced_specs[next(iter(self._traced_specs))]

    def take_many(self, batches: Gathered, first: int, scales: Floats | None, log: StepLog) -> int:
        """Steps on some batches from number `first` on, whose `scales` begin with that one's.

        Returns how many: none if each needs Python. One that diverges is left for a call that says
        why. Their figures go to the `log`, even if they are interrupted.
        """
        if self._accumulator is not None or not self.settings.optimizer._has_built_in_rates:
            return 0
        taken: int = self._in_turn(self._take_many, batches, first, scales, log)
        return taken

    def take_ahead(
        self,
        data: Dataset,
        rows: Integers,
        bounds: Integers,
        scales: Floats | None,
        log: StepLog,
        is_late: Callable[[], bool],
    ) -> int:
        """As `take_many`, for a device: on the `rows` between each two `bounds`, with one wait."""
        return 0

    def _take_many(self, batches: Gathered, first: int, scales: Floats | None, log: StepLog) -> int:
        if (repeated := self._repetition_for(batches)) is None:
            return 0
        before, count = self.steps, min(len(batches) - first, repeated.expected)
        rows, bounds = slice(first, first + count), batches.bounds[first : first + count + 1]
        self._rates.tabulate(repeated.settings[rows], before)
        repeated.scales[rows] = 1 if scales is None else scales[:count]
        try:
            with contextlib.suppress(DivergenceError):
                repeated.run(bounds, first)
        finally:
            if taken := self.steps - before:
                log.append(repeated.figures(slice(first, first + taken)))
                if (size := bounds[taken] - bounds[taken - 1]) in repeated.states:
                    layout = self.spec.state_layout(size)
                    self._states.clear()
                    self.resume_state(Tensors(layout, aligned_copy(repeated.states[size])))
        repeated.expected = max(repeated.expected if taken == count else 1, 2 * taken)
        return taken

    def _repetition_for(self, batches: Gathered) -> RepeatedSteps | None:
        self._refresh_criterion()
        if batches.whole.model is not self.spec:
            return None
        if (repeated := self._repeated.get(batches)) is None:
            repeated = self._repeated[batches] = RepeatedSteps(batches.whole, self._ports)
        for size in batches.sizes - repeated.sizes:
            feed, criterion = self._feed_for_step(batch := batches.of_size(size))
            plan = self.plan_for(feed, criterion)
            self._note_spec(feed)
            if repeated.is_possible and can_repeat(plan, feed.ports, batch):
                self._make_room_for_state(feed)
                repeated.add(size, plan, feed.ports | self._ports)
            else:
                repeated.is_possible = False
            repeated.sizes.add(size)
        return repeated if repeated.is_possible else None

    def feed(self, batch: Batch) -> Feed:
        """The batch in ports, for `criterion`, which this first brings up to date."""
        if batch.model is not self.spec:  # the network has since been replaced
            batch = self.read(*batch.arguments)
        self._refresh_criterion()
        return feed_examples(batch, self.criterion)

    def plan_for(self, feed: Feed, criterion: Criterion) -> Plan:
        spec, method = self.spec, self._method
        return programs.compiled(programs.training_step, spec, feed.spec, criterion, method)

    def _run_fused(self, feed: Feed, criterion: Criterion) -> None:
        """With nothing to reduce, the gradients and the update are one plan."""
        earlier = self._call.fast_path
        self._call.run(self.plan_for(feed, criterion), feed.ports | self._ports, feed.bounds)
        if self._call.fast_path is not earlier:
            self._wrap_fast_path()

    def _run_in_parts(
        self, accumulator: Accumulator, batch: Batch, feed: Feed, criterion: Criterion
    ) -> None:
        gradients = accumulator.gradients(batch, feed, criterion, self._ports)
        if self._reduction is None:
            self.result[:] = feed.ports["loss"]
            self._update(gradients)
        else:
            self._reduction.run(feed, gradients, self._ports, self._update)

    def _update(self, gradients: Tensors) -> None:
        spec, ports = self.spec, dict(self._ports)
        key = self._method, update.add_gradient_ports(spec, gradients, ports)
        spec.cached((key, runtime.kernels), update.checked_update, *key).run(ports)

    @property
    def _method(self) -> UpdateSpec:
        return UpdateSpec(self.rules, self.settings.clip_norm, self.settings.average)

    @property
    def _keeps_state(self) -> bool:
        return bool(self.spec.state.size) and not self.criterion.objective

    def _make_room_for_state(self, feed: Feed) -> None:
        if self._keeps_state:
            spec = self.spec
            feed.ports["final_state"] = native.empty(feed.count * spec.state.size, spec.dtype)

    def _refresh_criterion(self) -> None:
        """Starts new recordings, if a value that a traced loss or rule captures has changed."""
        if self.rules.are_stale():
            self._record_rules_again()
        if (criterion := self.criterion.current()) is not self.criterion:
            self._forget_fast_paths()
            self.criterion = criterion

    def _record_rules_again(self) -> None:
        spec, optimizer = self.spec, self.settings.optimizer
        rules = rules_on(spec, optimizer)
        if (rules.slots, slot_shapes(spec, rules)) != (self.rules.slots, self.weights.shapes):
            raise ShapeError(
                f"a value that {optimizer._state_name} captures has reshaped its state",
                fix="make a new Trainer from trainer.network",
            )
        self._forget_fast_paths()
        self.rules = rules

    def _forget_fast_paths(self) -> None:
        self._call = Compiled(_CHANGING, fixed=[*self._ports])
        self._repeated = WeakKeyDictionary[Gathered, RepeatedSteps]()
        self.fast_path = self._fast_path_for_batches = self._call.fast_path

    def _wrap_fast_path(self) -> None:
        """Has it do what `_slow_path` does around the plan.

        No wrapper may hold `self`, since a cycle would keep the weights alive.
        """
        spec, counters, path = self.spec, self._weights.counters, self._call.fast_path
        if self._keeps_state:
            path = _with_state(path, spec, counters, self._states)
        if self.settings.optimizer._is_scheduled:
            path = _on_schedule(path, self._rates, counters)
        if (recordings := self.criterion.recordings) and recordings.captures:
            path = _unless_stale(path, recordings.captures)
        for rule in self.rules.recorded:
            path = _unless_stale(path, rule.captures) if rule.captures else path
        self._fast_path_for_batches, self.fast_path = (
            path,
            _if_tight(path) if spec.has_time else path,
        )

    # What it holds.

    @property
    def device(self) -> str:
        return "cpu"

    @property
    def spec(self) -> ModelSpec:
        return self._weights.spec

    @property
    def weights(self) -> Weights:
        self._fetch()
        return self._weights

    @property
    def average(self) -> Average | None:
        self._fetch()
        return self._average

    def _fetch(self) -> None:
        """Brings their arrays up to date, if steps are taken elsewhere."""

    @property
    def steps(self) -> int:
        return int(self._weights.counters.item(STEPS))

    @property
    def state(self) -> Tensors | None:
        """The recurrent state after the last whole step."""
        return self._states.get(self.steps)

    def resume_state(self, state: Tensors) -> None:
        self._states[self.steps] = state

    def between_steps(self) -> Weights:
        """The weights for a user's own calls, whose count of draws each step starts again."""
        if self._draws_began != self.steps:
            self._weights, self._draws_began = self.weights._replace(draws=new_draws()), self.steps
        return self.weights

    def snapshot(self) -> Weights:
        return self._with_network_seed(self.between_steps().copy())

    def averaged(self) -> Weights | None:
        if self.average is None or self.settings.average is None:
            return None
        weights = self.average.in_place_of(self.between_steps(), self.settings.average)
        return self._with_network_seed(weights)

    def _with_network_seed(self, copy: Weights) -> Weights:
        copy.counters[SEED] = self._network_seed
        return copy

    def recordings_to_save(self) -> Recordings | None:
        """Recordings that cover the latest steps, even if they have just been made anew."""
        self._refresh_criterion()
        for batch_spec in self._traced_specs:
            programs.compiled(programs.record_loss, self.spec, batch_spec, self.criterion)
        return self.criterion.recordings

    # Changing it, between steps.

    def note_training_data(self, batch: Batch) -> None:
        """Remembers its columns' names and its padding, for later data to be checked against."""
        if batch.frames:
            with self.lock:
                columns = with_columns_of(self._weights.columns, batch.frames)
                self._weights = self._weights._replace(columns=columns)
        self.padding.learn(batch)

    def set_clip_norm(self, clip_norm: float | None) -> None:
        self.group.require_same("a new clip_norm", clip_norm=clip_norm)
        with self.lock:
            self._require_between_steps()
            self._forget_fast_paths()
            self.settings = self.settings._replace(clip_norm=clip_norm)

    def set_parts(self, count: int) -> None:
        """Has each step take its batch in that many parts."""
        if count != self._parts:
            with self.lock:
                self._require_between_steps()
                self._forget_fast_paths()
                self._accumulator = accumulator_for(self.group, self.weights, count)
                self._parts = count

    def set_rate_scale(self, scale: float) -> None:
        optimizer = self.settings.optimizer
        if not scale and any(each._divides_by_rate for each in optimizer._members):
            raise ValueError("rate_scale cannot be 0, as the optimizer divides by its rate")
        with self.lock:
            self._require_between_steps()
            self.settings, self._rates.scale = self.settings._replace(rate_scale=scale), scale
            if not optimizer._is_scheduled:  # the fast path does not set them again
                self._rates.set_for(self.steps)

    def go_on_from(self, weights: Weights, average: Average | None = None) -> None:
        """Takes a copy of other weights. With no `average`, any starts again at them."""
        before, criterion = self.weights, self.criterion
        takes_the_same = weights.spec.inputs == before.spec.inputs
        if takes_the_same and not weights.columns:
            weights = weights._replace(columns=before.columns)
        with self.group.together():
            if weights.spec is not before.spec:
                loss, augmentation = self.settings.loss, self.settings.augmentation
                criterion = as_criterion(loss, weights.spec.outputs, augmentation)
            self._start(weights, average, criterion)
        if weights.spec is not before.spec:
            self._traced_specs = {}
        if not takes_the_same:
            self.padding = Padding()

    def _start(self, given: Weights, earlier: Average | None, criterion: Criterion) -> None:
        optimizer, average, reduction = self.settings.optimizer, None, None
        rules = rules_on(given.spec, optimizer)
        weights = given.copy().ready_for(optimizer, rules)._replace(schedule=optimizer._schedule)
        weights.counters[SEED] = self.settings.seed
        if self.settings.average is not None:
            average = earlier.copy() if earlier else Average.starting_at(given)
        if isinstance(self.group, MPIGroup):
            reduction = GradientReduction(self.group, weights, average, optimizer, rules)
        network_seed = self.group.gather("a network's seed", given.counters.item(SEED))[0]
        accumulator = accumulator_for(self.group, weights, self._parts)
        ports: Ports = {
            **weights.ports,
            **weights.slot_ports,
            **(average.ports if average else {}),
            "settings": self._rates.port,
            "bounds": update.new_bounds(weights.spec, rules),
            "loss": self.result,
            "reports": self.reports,
            "scales": self.scales,
        }
        with self.lock:
            self._require_between_steps()
            self._weights, self._average, self.criterion = weights, average, criterion
            self._ports, self._reduction, self._network_seed = ports, reduction, network_seed
            self.rules, self._accumulator = rules, accumulator
            self._states, self._draws_began = _States(), -1
            self._logged_for: Bookmark | None = None
            """The bookmark that the rows of lazy tables are being kept for."""
            self._log_rows(is_on=False)

    def _require_between_steps(self) -> None:
        if self.lock.is_stepping:
            raise RuntimeError("a trainer cannot be changed in the middle of a step")

    # Going back.

    def bookmark(self, earlier: Bookmark | None = None) -> Bookmark:
        """Marks the present step, instead of an earlier one. It is handed to `drop` in the end."""
        with self.lock:
            if earlier and self._holds(earlier):
                earlier.move()
                return earlier
            keeps_rows = self._logged_for is None and self.spec.tables
            logs = self._log_rows(is_on=True) if keeps_rows else {}
            bookmark = Bookmark(self.weights, self.rules, self.average, logs)
            if keeps_rows:
                self._logged_for = bookmark
            return bookmark

    def drop(self, bookmark: Bookmark) -> None:
        if bookmark is self._logged_for:
            self._logged_for = None
            self._log_rows(is_on=False)

    def go_back(self, bookmark: Bookmark) -> bool:
        """Returns whether that changed anything."""
        with self.lock:
            if self._holds(bookmark) and bookmark.steps == self.steps:
                return False
            self._require_between_steps()
            self._ports["bounds"].fill(0)
            self._states.clear()
            bookmark.go_back()
        if not self._holds(bookmark):  # a callback has since set the network
            self.go_on_from(self._with_network_seed(bookmark.weights.copy()), bookmark.average)
        return True

    def _holds(self, bookmark: Bookmark) -> bool:
        return bookmark.weights.parameters is self._weights.parameters

    def _log_rows(self, *, is_on: bool) -> dict[str, RowLog]:
        logs = row_logs(self.weights, self.rules, self.average, is_on=is_on)
        for log in logs.values():
            self._ports |= log.ports
        self._forget_fast_paths()
        return logs


def _if_tight(path: StepFunction) -> StepFunction:
    """Declines a batch that may have padding to trim."""

    def if_tight(x: Any, y: Any, weight: Any, lengths: Any, state: Any) -> float | None:
        is_ready = lengths is None or is_tight(x, lengths)
        return path(x, y, weight, lengths, state) if is_ready else None

    return if_tight


def _unless_stale(path: StepFunction, captures: Captures) -> StepFunction:
    def unless_stale(*arguments: object) -> float | None:
        return None if captures.have_changed() else path(*arguments)

    return unless_stale


def _on_schedule(path: StepFunction, rates: _Rates, counters: Integers) -> StepFunction:
    def on_schedule(*arguments: object) -> float | None:
        rates.set_for(counters.item(STEPS))
        return path(*arguments)

    return on_schedule


def _with_state(
    path: StepFunction, spec: ModelSpec, counters: Integers, states: _States
) -> StepFunction:
    tag, shape = next(iter(spec.inputs.items()))

    def with_state(x: Any, y: Any, weight: Any, lengths: Any, state: Any) -> float | None:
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
        return path(x, y, weight, lengths, state, final)

    return with_state
