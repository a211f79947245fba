"""`Trainer.fit`: its data, its checks, and the loop over epochs."""

import contextlib
import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from grenade._base.errors import DivergenceError
from grenade._base.tensors import Tensors
from grenade._base.types import Floats, Integers
from grenade._batch.batch import Batch
from grenade._batch.dataset import MOST_GATHERED, Dataset, Gathered
from grenade._batch.loader import Arguments, Loader, as_arguments
from grenade._batch.reading import read_state
from grenade._batch.weighting import Weighting
from grenade._losses.criterion import name_of
from grenade._training.checks import blame_data, require_mixed_classes, require_two_samples
from grenade._training.evaluate import evaluate
from grenade._training.history import History
from grenade._training.hooks import CallbackList
from grenade._training.metrics import ReadMetrics
from grenade._training.progress import Progress, is_watched
from grenade._training.repeated import StepLog
from grenade._training.step import TrainStep
from grenade._training.tally import Tally

_VALIDATION = "the validation data's "
_MOST_ORDERED = 2**17  # rows, of all the epochs that are shuffled ahead


def read_training(step: TrainStep, arguments: Arguments, epochs: int) -> Dataset | Loader:
    x, needs_y = arguments["x"], step.criterion.needs_y
    is_data = hasattr(x, "shape") or isinstance(x, Mapping) or not isinstance(x, Iterable)
    if arguments["y"] is not None or (is_data and not needs_y):
        data = _dataset(step, step.read(**arguments), "x")
        data.require_aligned("pass a list of batches, or call step, where they may differ")
        step.padding.clear()
        step.note_training_data(data.whole)
        return data
    if is_data:
        raise TypeError(f"fit needs y, unless x is an iterable of batches; x is {type(x).__name__}")
    for name in ("sample_weight", "lengths"):
        if arguments[name] is not None:
            raise TypeError(f"fit: x is an iterable of batches, so give {name} in each, as a dict")
    step.padding.clear()
    return Loader(x, "x", epochs, needs_y)


def read_validation(step: TrainStep, given: object, epochs: int) -> Dataset | Loader:
    needs_y = step.criterion.needs_y
    is_list_of_arrays = needs_y and isinstance(given, list) and given and hasattr(given[0], "shape")
    is_one = isinstance(given, tuple | Mapping) or is_list_of_arrays or hasattr(given, "shape")
    if isinstance(given, Iterable) and not is_one:
        return Loader(given, "validation", epochs, needs_y)
    with _about_validation():
        arguments = as_arguments(given, "validation", needs_y)
        return _dataset(step, step.read(**arguments, whose=_VALIDATION), "validation")


def hold_out(step: TrainStep, data: Dataset | Loader, fraction: float) -> tuple[Dataset, Dataset]:
    """Splits off the last rows, so that windows of a series do not leak into the first."""
    if not isinstance(data, Dataset):
        raise TypeError("fit: a fraction of batches cannot be held out: pass validation=(x, y)")
    if not 0 < fraction < 1:
        raise ValueError(f"fit: validation must be a fraction between 0 and 1, not {fraction}")
    kept = int(data.count * (1 - fraction) + 1e-9)
    if not 0 < kept < data.count:
        raise ValueError(f"fit: validation={fraction} of {data.count} samples leaves a part empty")
    require_mixed_classes(step.criterion, data.whole, kept, fraction)
    return data.part(slice(kept)), data.part(slice(kept, None))


def _dataset(step: TrainStep, batch: Batch, what: str) -> Dataset:
    data = Dataset(batch, step.criterion)
    if not data.count:
        raise ValueError(f"fit: {what} has no samples")
    return data


@contextlib.contextmanager
def _about_validation() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        error.add_note("This is about the validation data.")
        raise


class _Epochs(NamedTuple):
    """The batches of the next few epochs."""

    rows: Integers
    bounds: Integers
    """Where each batch starts among the `rows`, and where the last ends."""
    scales: Floats | None
    """A row for each batch: see `Weighting`."""


@dataclass
class Fit:
    """One call of `fit`."""

    step: TrainStep
    take: Callable[[Batch | Arguments], float]
    """Takes a step as the trainer does."""
    steps_natively: bool
    """Whether `take` may be passed over, as no subclass needs to see each batch."""
    training: Dataset | Loader
    validation: Dataset | Loader | None
    metrics: ReadMetrics
    callbacks: CallbackList
    batch_size: int
    parts: int
    """How many each batch is taken in."""
    shuffle: bool
    pools_weights: bool
    """Whether weights in arrays count with those of earlier calls, as a loader's always do."""
    deadline: float | None
    """On the monotonic clock."""

    _is_late: bool = False
    _weighting: Weighting | None = None
    _loader_has_weights: bool = False
    """Whether any batch so far has had them. In the others, each sample then weighs 1."""
    _bar: Progress | None = None

    def new_history(self) -> History:
        """With the names that are known already. Traced code may report more."""
        criterion, spec = self.step.criterion, self.step.spec
        tags = [term.tag for term in criterion.terms]
        names = ["loss", *(name_of(tag) for tag in tags if tag), *spec.reports]
        if self.validation is not None:
            scores = [name_of(tag, "score") for tag in tags if tag in spec.outputs]
            names += [f"validation_{name}" for name in (*names, *scores, *self.metrics)]
        return History({name: [] for name in names})

    def check(self, history: History) -> None:
        """Finds what faults it can, so that none costs an epoch."""
        step, training, validation = self.step, self.training, self.validation
        if isinstance(validation, Loader):  # reading one once more may itself cost much
            is_worth_it = validation.is_in_memory or self.metrics or self.callbacks
            validation = validation if validation.can_repeat and is_worth_it else None
        if validation is not None:
            if isinstance(training, Dataset):
                step.feed(training[:1])  # lest a fault of all the data be put down to validation
            self._validate()
        step.settings.optimizer._check_not_spent(step.steps)
        if isinstance(training, Dataset):
            if training.count > 1:  # one row alone is a last batch
                require_two_samples(step, min(self.batch_size, training.count))
            self._weighting = self._weighting_of(training, is_pooled=self.pools_weights)
            if self._weighting and self.pools_weights:
                step.weights_seen = self._weighting.seen
        self.callbacks.check(None if step.criterion.recordings else list(history))

    def run(self, epochs: int, history: History, progress: bool | None) -> None:
        group, training = self.step.group, self.training
        if group.rank == 0 and (is_watched() if progress is None else progress):
            is_cut = isinstance(training, Dataset)
            batches = math.ceil(training.count / self.batch_size) if is_cut else training.count  # type: ignore[operator]
            self._bar = Progress(epochs, batches)
        self._tally = tally = Tally(history, self.step.reports, self._bar)
        try:
            while tally.epochs < epochs:
                self.step.set_parts(self.parts)  # again, as a callback may itself call `fit`
                self.step.reports[0] = 0  # a callback's own steps do not count
                if isinstance(self.training, Dataset):
                    self.training = self.training.for_model(self.step.spec)
                    self._train_on_dataset(self.training, epochs - tally.epochs)
                else:
                    self._train_on_loader(self.training)
                if self._is_late and tally.has_just_ended:
                    break
                figures = tally.figures(group.gather("the end of an epoch", tally.reported))
                figures |= {f"validation_{name}": each for name, each in self._validate().items()}
                tally.end_epoch(figures)
                if any(group.gather("the callbacks", self.callbacks.stop_after_epoch(history))):
                    break
                if self._time_is_up():
                    break
            self.callbacks.conclude(history)
        finally:
            self.step.set_parts(1)
            self.callbacks.release()
            if self._bar:
                self._bar.close()
        group.gather("the end of fit", None)  # by which time any checkpoint is on the disk

    def _time_is_up(self) -> bool:
        """Asked only after a step, so that there is one. The first rank to be late stops all."""
        if self.deadline is not None and not self._is_late:
            is_late = time.monotonic() >= self.deadline
            self._is_late = any(self.step.group.gather("the time", is_late))
        return self._is_late

    def _validate(self) -> dict[str, float]:
        if self.validation is None:
            return {}
        with _about_validation():
            return evaluate(
                self.step, self._held_out(self.validation), self.metrics, is_validation=True
            )

    def _held_out(self, source: Dataset | Loader) -> Iterator[Dataset]:
        step = self.step
        datasets: Iterable[Dataset] = (
            [source]
            if isinstance(source, Dataset)
            else (Dataset(step.read(**each, whose=_VALIDATION), step.criterion) for each in source)
        )
        for data in datasets:
            fix = 'validation={"x": x, "y": y, "lengths": lengths}'
            step.padding.require_lengths(data.whole, _VALIDATION, fix)
            yield data

    def _train_on(self, batch: Batch | Arguments, scales: Floats | None) -> None:
        step = self.step
        if scales is None:
            loss = self.take(batch)
        else:
            step.scales[:] = scales
            try:
                loss = self.take(batch)
            finally:
                step.scales.fill(1)
        self._tally.add_step(loss, step.result.item(1))

    def _train_on_dataset(self, data: Dataset, most_epochs: int) -> None:
        """For an epoch, or for several short ones if nothing is to be done between them.

        All but the last of them are also ended.
        """
        ahead = self._plan_epochs(data, most_epochs)
        number = 0
        while number < len(ahead.bounds) - 1 and (taken := self._train_ahead(data, ahead, number)):
            number += taken
            if self._time_is_up():
                return
        if number == len(ahead.bounds) - 1:
            return
        rows, bounds = self._own_parts(ahead.rows, ahead.bounds)
        left = ([data[rows[start:end]]] for start, end in pairwise(bounds[number:]))
        for batches in left if number else data.batches(rows, bounds):
            first = number
            while number < first + len(batches):
                number += self._train_from(data, ahead, number, batches, number - first)
                if self._time_is_up():
                    return

    def _train_ahead(self, data: Dataset, ahead: _Epochs, first: int) -> int:
        """Returns how many steps a device took. It stops before one that fails."""
        if not self.steps_natively:
            return 0
        scales, log = None if ahead.scales is None else ahead.scales[first:], StepLog()
        try:
            bounds = ahead.bounds[first:]
            return self.step.take_ahead(data, ahead.rows, bounds, scales, log, self._time_is_up)
        finally:
            for losses, reports in log:
                self._tally.add_steps(losses, reports)

    def _plan_epochs(self, data: Dataset, most: int) -> _Epochs:
        step, size = self.step, self.batch_size
        per_epoch = math.ceil(data.count / size)
        epochs = min(most, MOST_GATHERED // per_epoch, _MOST_ORDERED // data.count)
        is_observed = self.validation or self.callbacks or not self.steps_natively
        if is_observed or not epochs or step.group.size > 1:
            epochs = 1
        self._tally.expect(epochs, per_epoch)
        orders = [self._order(data.count, step.steps + n * per_epoch) for n in range(epochs)]
        starts = np.arange(0, data.count, size) + data.count * np.arange(epochs)[:, None]
        scales = None
        if self._weighting:
            scales = np.concatenate([self._weighting.scales(order, size) for order in orders])
        return _Epochs(np.concatenate(orders), np.append(starts, epochs * data.count), scales)

    def _train_from(
        self, data: Dataset, ahead: _Epochs, number: int, batches: Gathered | list[Batch], own: int
    ) -> int:
        """On one batch or more, from that `number`, which is `batches[own]`. Returns how many."""
        scales = None if ahead.scales is None else ahead.scales[number:]
        if taken := self._train_on_many(batches, own, scales):
            return taken
        try:
            self._train_on(batches[own], None if scales is None else scales[0])
        except DivergenceError as error:
            rows = ahead.rows[ahead.bounds[number] : ahead.bounds[number + 1]]
            blame_data(error, self.step.criterion, data.whole, rows)
            raise
        return 1

    def _order(self, count: int, steps: int) -> Integers:
        """The seed and the step count are all that a saved trainer needs to shuffle alike."""
        order = np.arange(count)
        if self.shuffle:
            np.random.default_rng([self.step.settings.seed, steps]).shuffle(order)
        return order

    def _own_parts(self, rows: Integers, bounds: Integers) -> tuple[Integers, Integers]:
        """This rank's part of each batch."""
        if (group := self.step.group).size == 1:
            return rows, bounds
        parts = [rows[start:end][group.share(end - start)] for start, end in pairwise(bounds)]
        return np.concatenate(parts), np.cumsum([0, *map(len, parts)])

    def _train_on_many(
        self, batches: Gathered | list[Batch], first: int, scales: Floats | None
    ) -> int:
        """Returns how many steps that was, which may be none."""
        if not (self.steps_natively and isinstance(batches, Gathered) and len(batches) > 1):
            return 0
        log: StepLog = []
        try:
            return self.step.take_many(batches, first, scales, log)
        finally:
            for losses, reports in log:
                self._tally.add_steps(losses, reports)

    def _train_on_loader(self, loader: Loader) -> None:
        step, largest = self.step, 0
        needs_two_samples = step.spec.needs_two_samples
        for number, arguments in enumerate(loader):
            self._loader_has_weights |= arguments.get("sample_weight") is not None
            counts_samples = needs_two_samples and largest <= step.group.size
            is_plain = not (
                counts_samples
                or self._loader_has_weights
                or step.criterion.has_class_weights
                or step.group.size > 1
                or (arguments.get("lengths") is not None and not step.padding)
            )
            try:
                if is_plain:  # the fast path may spare reading it
                    self._train_on(arguments, None)
                else:
                    data, own_state = self._read_whole(arguments)
                    largest = max(largest, data.count)
                    if counts_samples and number:  # one may be the odd rows left over
                        require_two_samples(step, largest)
                    self._train_on_whole(data, own_state)
            except DivergenceError as error:
                error.add_note(f"This is about batch {number} of the epoch, counting from 0.")
                raise
            if self._time_is_up():
                return

    def _read_whole(self, arguments: Arguments) -> tuple[Dataset, Tensors | None]:
        """A loader's batch, and apart from it any state that is of this rank's part already."""
        step, own = self.step, None
        if step.group.size > 1 and step.state is not None and arguments.get("state") is step.state:
            own = arguments.pop("state")
        data = Dataset(step.read(**arguments), step.criterion)
        if self._loader_has_weights and not data.whole.weights:
            data.whole.weights = {"": np.ones(data.count)}
        if step.group.size > 1:
            data.require_aligned("hand each rank its own shard, through step")
        return data, own

    def _train_on_whole(self, data: Dataset, own_state: Tensors | None) -> None:
        """One step, in which each rank takes its part."""
        step, whole = self.step, data.whole
        weighting = self._weighting_of(data, is_pooled=True) if data.count else None
        scales = weighting.scales(np.arange(data.count), data.count)[0] if weighting else None
        batch = data[step.group.share(data.count)]
        if own_state is not None:
            batch = replace(batch, state=read_state(batch.model, own_state, batch.count))
        try:
            self._train_on(batch, scales)
        except DivergenceError as error:
            blame_data(error, step.criterion, whole)
            raise
        step.note_training_data(whole)
        if weighting:
            step.weights_seen = weighting.seen

    def _weighting_of(self, data: Dataset, *, is_pooled: bool) -> Weighting | None:
        step = self.step
        if not (data.whole.weights or step.criterion.has_class_weights):
            return None
        step.feed(data[:1])  # which refuses targets and weights of the wrong shape
        return Weighting(step.criterion, data.chunks(), step.weights_seen if is_pooled else {})
