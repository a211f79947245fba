"""The training step on a device, where the weights stay until something else asks for them."""

import contextlib
import signal
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, NoReturn
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from grenade._base.counters import STEPS, UPDATES
from grenade._base.errors import DivergenceError
from grenade._base.sparse import Sparse
from grenade._base.statistics import Calls
from grenade._base.types import INT64, Floats, Integers
from grenade._batch.batch import Batch
from grenade._batch.dataset import Dataset
from grenade._batch.feed import BatchSpec, Feed
from grenade._losses.called import CalledLoss
from grenade._losses.criterion import Criterion
from grenade._lowering.torch_program import DeviceProgram, SizedProgram
from grenade._model.spec import ModelSpec
from grenade._optim.rule import UpdateSpec
from grenade._plan import plan_options_for
from grenade._plan.compiled import SPARSE_PARTS
from grenade._program import Trace
from grenade._running import programs
from grenade._running.rules import rules_on
from grenade._running.undo import Bookmark, RowLog
from grenade._running.weights import Average, Weights
from grenade._training.device.graphs import Device, Replay
from grenade._training.device.update import DeviceUpdate, commit
from grenade._training.mpi import ProcessGroup
from grenade._training.repeated import StepLog, columns_by_port
from grenade._training.step import Settings, TrainStep
from grenade.layers import CustomLayer

_MOST_SHAPES = 128
_MOST_QUEUED = 1024  # steps between two waits


class _Queued(NamedTuple):
    """A step whose figures have not been read."""

    sized: "_Sized"
    figures: Tensor


@dataclass
class _Sized:
    """A step on one shape of batch, and the tensors that it reads and writes each time."""

    feed: Feed
    """Of its first batch, without the arrays."""
    program: SizedProgram
    calls: Calls
    inputs: dict[str, Tensor]
    state: Tensor | None
    replay: Replay
    updates: dict[int, SizedProgram] = field(default_factory=dict)


def _lowered(
    spec: ModelSpec, batch: BatchSpec, criterion: Criterion, held: frozenset[str], device: str
) -> tuple[DeviceProgram, Calls]:
    trace, calls = programs.through_loss(spec, batch, criterion, held)
    return DeviceProgram(spec, trace, device), calls


class DeviceStep(TrainStep):
    """The arrays in `weights` and `average` are brought up to date when those are read."""

    def __init__(
        self,
        weights: Weights,
        settings: Settings,
        average: Average | None,
        group: ProcessGroup,
        device: str,
    ) -> None:
        self._device, self._is_ahead = Device(device), False
        self._queue: list[_Queued] = []
        super().__init__(weights, settings, average, group)

    # The weights, here and there.

    @property
    def device(self) -> str:
        return self._device.name

    def _fetch(self) -> None:
        with self.lock:
            if self._is_ahead:
                for port, array in self._arrays().items():
                    self._device.read(self._held[port], array)
                self._is_ahead = False

    def _arrays(self) -> dict[str, Any]:
        weights, average = self._weights, self._average
        return weights.ports | weights.slot_ports | (average.ports if average else {})

    def _send(self) -> None:
        arrays = self._arrays()
        self._has_infinities = not all(np.isfinite(each).all() for each in arrays.values())
        arrays |= {"settings": self._rates.port, "scales": self.scales}
        with torch.inference_mode(False):
            self._held = {port: self._device.tensor(array) for port, array in arrays.items()}
            self._figures = self._device.tensor(np.zeros(3 + len(self.reports)))
            """Whether a step has failed since the last wait; then "loss" and "reports"."""
        self._sent = {port: arrays[port].copy() for port in ("settings", "scales")}
        self._is_ahead = False
        self._forget_fast_paths()

    def _start(self, given: Weights, earlier: Average | None, criterion: Criterion) -> None:
        self._rehearse(given.spec, criterion)
        with self.lock:
            super()._start(given, earlier, criterion)
            self._send()

    def _rehearse(self, spec: ModelSpec, criterion: Criterion) -> None:
        """Refuses what cannot run on the device, as far as that is known without any data."""
        refusal = f"cannot run on device={self.device!r}, as it is Python"
        for node in spec.nodes:
            if isinstance(node.layer, CustomLayer):
                raise ValueError(f"{node.place} {refusal}: write this CustomLayer as a Module")
        if any(isinstance(term.loss, CalledLoss) for term in criterion.terms):
            raise ValueError(f"the loss {refusal}: write it as a function marked @g.loss")
        with Trace(spec.dtype) as trace:
            batch = BatchSpec(plan_options_for(1, spec.dtype), (spec.dtype,) * len(spec.inputs))
            programs.store_outputs(programs.forward(spec, batch, spec.new_run(training=True)))
        DeviceProgram(spec, trace, self.device)
        optimizer = self.settings.optimizer
        if optimizer._is_traced:
            DeviceUpdate(spec, optimizer, UpdateSpec(rules_on(spec, optimizer)), self.device)

    def _forget_fast_paths(self) -> None:
        super()._forget_fast_paths()
        self._sized: dict[Hashable, _Sized] = {}
        self._updater: DeviceUpdate | None = None
        self._resident = WeakKeyDictionary[Dataset, dict[str, Tensor]]()

    def _log_rows(self, *, is_on: bool) -> dict[str, RowLog]:
        """A bookmark copies its tables whole."""
        return {}

    def bookmark(self, earlier: Bookmark | None = None) -> Bookmark:
        with self.lock:
            self._fetch()
            return super().bookmark(earlier)

    def go_back(self, bookmark: Bookmark) -> bool:
        with self.lock:
            self._fetch()
            has_changed = True
            try:
                has_changed = super().go_back(bookmark)
            finally:
                if has_changed:
                    self._send()
            return has_changed

    def set_parts(self, count: int) -> None:
        if count != 1:
            raise ValueError(f"fit: accumulate= cannot be used with device={self.device!r}")

    # Taking steps.

    def _slow_path(self, batch: Batch) -> float:
        feed, criterion = self._feed_for_step(batch)
        with self._settling(log := StepLog()):
            self._enqueue(self._filled(feed, criterion))
        if not log:
            self._explain(feed, criterion)
        self.result[:] = log[0][0][0]
        return self.result.item(0)

    def take_many(self, *_: Any) -> int:
        return 0

    def take_ahead(
        self,
        data: Dataset,
        rows: Integers,
        bounds: Integers,
        scales: Floats | None,
        log: StepLog,
        is_late: Callable[[], bool],
    ) -> int:
        def steps() -> int:
            before, own = self.steps, bounds[: _MOST_QUEUED + 1]
            try:
                with self._settling(log) as interrupts:
                    for number, sized in enumerate(self._each_filled(data, rows, own)):
                        self.scales[:] = 1 if scales is None else scales[number]
                        self._enqueue(sized)
                        if interrupts or is_late():
                            break
            finally:
                self.scales.fill(1)
            return self.steps - before

        if not self.settings.optimizer._has_built_in_rates:  # a user's may read the trainer
            return 0
        return self._in_turn(steps)  # type: ignore[no-any-return]

    def _each_filled(self, data: Dataset, rows: Integers, bounds: Integers) -> Iterator[_Sized]:
        """The step for each batch in turn, with that batch in its inputs."""
        self._refresh_criterion()
        spans = [*map(slice, bounds[:-1].tolist(), bounds[1:].tolist())]
        if data not in self._resident:
            self._resident[data] = self._columns_of(data)
        if not (columns := self._resident[data]):
            yield from (self._filled(*self._feed_for_step(data[rows[each]])) for each in spans)
            return
        order = self._device.tensor(rows[: bounds[-1]].astype(INT64))
        by_size: dict[int, _Sized] = {}
        for span in spans:
            if (size := span.stop - span.start) not in by_size:
                feed, criterion = self._feed_for_step(data[:size])
                by_size[size] = self._filled(_without_spare_entries(feed), criterion, columns)
            chosen = order[span]
            for port, target in by_size[size].inputs.items():
                if port in columns:
                    torch.index_select(columns[port], 0, chosen, out=target.view(size, -1))
            yield by_size[size]

    def _columns_of(self, data: Dataset) -> dict[str, Tensor]:
        """Its ports on the device, with a row for each sample, if they fit and can be cut so."""
        whole, columns = data.whole, dict[str, Any]()
        given = columns_by_port(whole).values()
        if whole.lengths or whole.state is not None or not data.is_aligned:
            return {}
        if not all(type(each) is np.ndarray or _is_regular(each) for each in given):
            return {}
        if data.count <= (samples := 2):  # too few to tell which ports have a row for each
            return {}
        few = _without_spare_entries(self.feed(data[:samples])).ports
        few = {port: each for port, each in few.items() if isinstance(each, np.ndarray)}
        if not self._device.has_room_for(
            sum(a.nbytes for a in few.values()) * data.count // samples
        ):
            return {}
        every = _without_spare_entries(self.feed(whole)).ports
        for port, array in few.items():
            if array.size and every[port].size * samples == array.size * data.count:
                columns[port] = every[port].reshape(data.count, -1)
            elif not port.endswith(SPARSE_PARTS[0]):  # which follow from the batch's size
                return {}
        return {port: self._device.tensor(array) for port, array in columns.items()}

    def _filled(self, feed: Feed, criterion: Criterion, skipped: Iterable[str] = ()) -> _Sized:
        """The step for that shape of batch, with the batch in its inputs."""
        spec, device = self.spec, self._device
        held = spec.untrained_by(self.rules)
        program, calls = programs.compiled(_lowered, spec, feed.spec, criterion, held, self.device)
        self._note_spec(feed)
        if self._updater is None:
            self._updater = DeviceUpdate(spec, self.settings.optimizer, self._method, self.device)
        sizes = {name: each for name, each in feed.ports.items() if isinstance(each, int)}
        arrays = {port: feed.ports[port] for port in feed.ports if port in program.ports}
        key = program, feed.single, *sizes.items(), *(each.shape for each in arrays.values())
        if (sized := self._sized.pop(key, None)) is None:
            with torch.inference_mode(False):
                inputs = {port: device.tensor(array) for port, array in arrays.items()}
                room = self._held["parameters"].new_zeros(feed.count * spec.state.size)
            sized = _Sized(
                Feed({}, feed.spec, feed.sizes, feed.single),
                SizedProgram(program, device.place, sizes),
                calls,
                inputs,
                room if self._keeps_state else None,
                Replay(device, may_wait=program.waits or self._updater.waits),
            )
        else:
            for port in arrays.keys() - skipped:
                device.write(sized.inputs[port], arrays[port])
        self._sized[key] = sized
        if len(self._sized) > _MOST_SHAPES:
            del self._sized[next(iter(self._sized))]
        return sized

    def _enqueue(self, sized: _Sized) -> None:
        self._rates.set_for(self.steps + len(self._queue))
        for port, now in ("settings", self._rates.port), ("scales", self.scales):
            if now.tobytes() != self._sent[port].tobytes():
                self._device.write(self._held[port], now)
                self._sent[port] = now.copy()
        self._is_ahead = True
        sized.replay.run(partial(self._work, sized))
        self._queue.append(_Queued(sized, self._figures.clone()))

    def _work(self, sized: _Sized) -> None:
        """One whole step. After one that has failed, none changes anything until the next wait."""
        assert self._updater is not None
        figures, faults = self._figures, [self._figures[0] != 0]
        stored = sized.program(self._held | sized.inputs, faults)
        state, reports = (_in_order(stored, port) for port in ("final_state", "reports"))
        state = [each.flatten().clone() for each in state]
        numbers = torch.stack([x.reshape(()) for x in (*_in_order(stored, "loss"), *reports)])
        arguments = self._held, stored, sized.calls, faults, sized.updates
        is_sound = self._updater.apply(*arguments, has_infinities=self._has_infinities)
        if sized.state is not None:
            commit(is_sound, torch.cat(state), sized.state)
        figures[:1].copy_(~is_sound)
        figures[1 : 1 + len(numbers)].copy_(numbers)
        if not reports:
            figures[3:4].zero_()

    @contextlib.contextmanager
    def _settling(self, log: StepLog) -> Iterator[list[object]]:
        """At the end it waits for the steps that were enqueued, and logs those that were taken."""
        with _holding_interrupts() as interrupts, self._device.current():
            try:
                yield interrupts
            finally:
                self._settle(log)

    def _settle(self, log: StepLog) -> None:
        queue, self._queue = self._queue, []
        if not queue:
            return
        table = np.zeros((len(queue), len(self._figures)))
        self._device.read(torch.stack([each.figures for each in queue]), table)
        if (taken := int(np.sum(table[:, 0] == 0))) < len(queue):
            self._figures.zero_()
        if not taken:
            return
        self._weights.counters[[STEPS, UPDATES]] += taken
        log.append((table[:taken, 1:3], table[:taken, 3:]))
        self.reports[:] = table[taken - 1, 3:]
        if (last := queue[taken - 1].sized).state is not None:
            last.feed.ports["final_state"] = flat = np.zeros(len(last.state), self.spec.dtype)
            self._device.read(last.state, flat)
            self._states.clear()
            self.resume_state(last.feed.state_in(self.spec, "final_state"))

    def _explain(self, feed: Feed, criterion: Criterion) -> NoReturn:
        """The device says only that a step has failed. The engine says why, on a copy."""
        copy = TrainStep(self.weights, self.settings._replace(average=None))
        copy.scales[:] = self.scales
        copy._rates.set_for(self.steps)
        copy._make_room_for_state(feed)
        copy._run_fused(feed, criterion)
        raise DivergenceError(
            f"on device={self.device!r} the loss, a gradient or an updated weight is not finite, so"
            " the step was not taken: look for NaN in the data, or lower the rate"
        )


@contextlib.contextmanager
def _holding_interrupts() -> Iterator[list[object]]:
    """Ctrl-C waits until the end, lest it split a step. It gives those that are waiting."""
    held: list[object] = []
    is_main = threading.current_thread() is threading.main_thread()
    if not (is_main and callable(signal.getsignal(signal.SIGINT))):
        yield held
        return
    handler = signal.signal(signal.SIGINT, lambda number, _: held.append(number))
    try:
        yield held
    finally:
        signal.signal(signal.SIGINT, handler)
        if held:
            signal.raise_signal(signal.SIGINT)


def _in_order(stored: Mapping[Any, Tensor], port: str) -> list[Tensor]:
    return [stored[place] for place in sorted(place for place in stored if place[0] == port)]


def _is_regular(x: object) -> bool:
    """Whether it is sparse, with as many entries in each sample."""
    return type(x) is Sparse and np.ptp(np.diff(x._offsets)) == 0


def _without_spare_entries(feed: Feed) -> Feed:
    for port in [each for each in feed.ports if each.endswith(SPARSE_PARTS[0])]:
        name, count = port.removesuffix(SPARSE_PARTS[0]), int(feed.ports[port][-1])
        feed.ports["entries" + name[1:]] = count
        for part in SPARSE_PARTS[1:]:
            feed.ports[name + part] = feed.ports[name + part][:count]
    return feed
