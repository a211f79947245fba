"""The loop over epochs."""

import math
from collections.abc import Iterator

import numpy as np

from grenade._base.errors import DivergenceError
from grenade._base.naming import tagged
from grenade._base.types import Floats, Integers
from grenade._losses.criterion import name_of
from grenade._losses.objective import Objective
from grenade._losses.targets import unscaled
from grenade._losses.traced import UsersFunction
from grenade._running.masks import Arguments
from grenade._training.distributed.team import Team
from grenade._training.divergence import blame_data
from grenade._training.evaluation import validate
from grenade._training.examples import Examples
from grenade._training.history import History
from grenade._training.hooks import Callbacks
from grenade._training.means import Mean, Reported
from grenade._training.metrics import Metrics
from grenade._training.progress import Progress, is_watched
from grenade._training.sources import Source, Stream
from grenade._training.stepper import Stepper
from grenade._training.stepping import Stepping
from grenade._training.weighing import Weighing, has_class_weights


def run_epochs(
    trainer: Stepping,
    training: Source,
    validation: Source | None,
    metrics: Metrics,
    epochs: int,
    batch_size: int,
    shuffle: bool,
    callbacks: Callbacks,
    progress: bool | None,
) -> History:
    team = trainer._team
    history, is_complete = _expected_history(trainer._stepper, validates=validation is not None)
    history.update({f"validation_{name}": [] for name in metrics})
    # A fault must not cost an epoch. But reading a loader once more may itself cost much.
    if epochs and validation and validation.can_repeat:  # noqa: SIM102
        if validation.is_in_memory or metrics or callbacks:
            validate(trainer, validation, metrics)
    if epochs:
        trainer.optimizer._check_not_spent(trainer.steps)
    weighing = None
    if epochs and isinstance(training, Examples):
        if training.count > 1:  # one row alone is a last batch
            _require_two_samples(trainer, min(batch_size, training.count))
        weighing = _weighing(trainer, training, is_pooled=trainer._pools_weights)
        if weighing and trainer._pools_weights:
            trainer._weights_seen = weighing.seen
    if epochs:
        callbacks.check(list(history) if is_complete else None)
    recorded = list(history)
    team.require_same(
        "the start of fit", length_of_x=training.count, batch_size=batch_size, shuffle=shuffle
    )
    trainer._latest_history = history
    if not epochs:
        return history
    count = -(-training.count // batch_size) if isinstance(training, Examples) else training.count
    is_shown = team.rank == 0 and (is_watched() if progress is None else progress)
    bar = Progress(epochs, count) if is_shown else None
    try:
        for epoch in range(epochs):
            if bar:
                bar.start_epoch(epoch)
            figures = _Epoch(trainer, bar).train(training, batch_size, shuffle, weighing)
            held_out = validate(trainer, validation, metrics) if validation else {}
            figures |= {f"validation_{name}": figure for name, figure in held_out.items()}
            recorded += (name for name in figures if name not in recorded)
            for name in recorded:
                history.setdefault(name, [math.nan] * epoch).append(figures.get(name, math.nan))
            if bar:
                bar.show(figures)
            if any(team.gather("the callbacks", callbacks.stop_after_epoch(history))):
                break
        callbacks.conclude(history)
    finally:
        callbacks.release()
        if bar:
            bar.close()
    team.gather("the end of fit", None)  # by which time any checkpoint is on the disk
    return history


def _require_two_samples(trainer: Stepping, batch_size: int) -> None:
    place, ranks = trainer._stepper.weights.spec.needs_two_samples, trainer._team.size
    if place and batch_size <= ranks:
        raise ValueError(
            f"fit: {place} would get one sample at a time, which it turns into a constant, so no"
            f" earlier layer would learn: use batches of {2 * ranks} or more, or LayerNorm"
        )


def _weighing(trainer: Stepping, examples: Examples, *, is_pooled: bool) -> Weighing | None:
    stepper = trainer._stepper
    if examples.given["sample_weight"] is None and not has_class_weights(stepper.loss):
        return None
    stepper.read(**examples[:1])  # which refuses targets and weights of the wrong shape
    batches = (examples[rows] for rows in examples.chunks(slice(0, examples.count)))
    earlier = trainer._weights_seen if is_pooled else {}
    return Weighing(stepper.weights.spec, stepper.loss, batches, earlier)


def _expected_history(stepper: Stepper, *, validates: bool) -> tuple[History, bool]:
    """With no figures yet, and whether it has all its names. Traced code may report more."""
    losses = tagged(stepper.loss)
    is_traced = any(isinstance(unscaled(each).loss, UsersFunction) for each in losses.values())
    names = ["loss", *(name_of(tag) for tag in losses if tag), *stepper.weights.spec.reports]
    if validates:
        is_scored = losses.keys() <= stepper.weights.spec.outputs.keys()
        is_scored = is_scored and not isinstance(stepper.loss, Objective)
        scores = [name_of(tag, "score") for tag in losses if is_scored]
        names += [f"validation_{name}" for name in (*names, *scores)]
    return History({name: [] for name in names}), not is_traced


class _Epoch:
    def __init__(self, trainer: Stepping, bar: Progress | None) -> None:
        self._trainer, self._bar = trainer, bar
        self._loss, self._reported = Mean(), Reported()
        trainer._stepper.reports[0] = 0

    def train(
        self, source: Source, batch_size: int, shuffle: bool, weighing: Weighing | None
    ) -> dict[str, float]:
        if isinstance(source, Examples):
            self._on_examples(source, batch_size, shuffle, weighing)
        else:
            self._on_stream(source)
        first, *others = self._trainer._team.gather("the end of an epoch", self._reported)
        return first.merged(others).beside(self._loss.value)

    def _step(self, batch: Arguments, scales: Floats | None) -> None:
        stepper = self._trainer._stepper
        if scales is None:
            loss = self._trainer.step(**batch)
        else:
            stepper.scales[:] = scales
            try:
                loss = self._trainer.step(**batch)
            finally:
                stepper.scales.fill(1)
        self._loss.add(loss, stepper.result.item(1))
        if stepper.reports.item(0):
            self._reported.take(stepper.reports)
        if self._bar:
            self._bar.advance(self._loss.value)

    def _on_examples(
        self, examples: Examples, size: int, shuffle: bool, weighing: Weighing | None
    ) -> None:
        trainer, order = self._trainer, np.arange(examples.count)
        if shuffle:
            # The seed and the step count are all that a saved trainer needs to shuffle alike.
            np.random.default_rng([trainer._stepper.setup.seed, trainer.steps]).shuffle(order)
        scales = weighing.scales(order, size) if weighing else None
        for number, batch in enumerate(_own_batches(trainer._team, examples, order, size)):
            try:
                self._step(batch, None if scales is None else scales[number])
            except DivergenceError as error:
                blame_data(error, trainer._stepper, examples.given, order[number * size :][:size])
                raise

    def _on_stream(self, stream: Stream) -> None:
        trainer, largest = self._trainer, 0
        is_weighted = has_class_weights(trainer._stepper.loss)
        needs_two_samples = trainer._stepper.weights.spec.needs_two_samples
        for number, batch in enumerate(stream):
            weighing = scales = None
            if needs_two_samples and largest <= trainer._team.size:
                largest = max(largest, _examples_in(trainer, batch).count)
                if number:  # one may be the odd rows left over
                    _require_two_samples(trainer, largest)
            if batch.get("sample_weight") is not None:
                stream.has_weights = True
            elif stream.has_weights:
                batch["sample_weight"] = np.ones(_examples_in(trainer, batch).count)
            if is_weighted or batch.get("sample_weight") is not None:
                examples = _examples_in(trainer, batch)
                if examples.count and (weighing := _weighing(trainer, examples, is_pooled=True)):
                    scales = weighing.scales(np.arange(examples.count), examples.count)[0]
            try:
                self._step(batch if trainer._team.size == 1 else _shard(trainer, batch), scales)
            except DivergenceError as error:
                blame_data(error, trainer._stepper, batch)
                error.add_note(f"This is about batch {number} of the epoch, counting from 0.")
                raise
            if weighing:
                trainer._weights_seen = weighing.seen
            trainer._padding.learn(batch["x"], batch.get("lengths"))


def _examples_in(trainer: Stepping, batch: Arguments) -> Examples:
    """Any state may be that of one rank's shard, and is left out."""
    return Examples(trainer._stepper, **{name: batch[name] for name in batch.keys() - {"state"}})


def _own_batches(team: Team, examples: Examples, order: Integers, size: int) -> Iterator[Arguments]:
    """This rank's part of each batch."""
    whole = len(order) - len(order) % size
    for table in order[:whole].reshape(-1, size), order[None, whole:]:
        if table.size:
            yield from examples.batches(table[:, team.share(table.shape[1])])


def _shard(trainer: Stepping, batch: Arguments) -> Arguments:
    kept, own = {}, trainer.state
    if own is not None and getattr(batch.get("state"), "_flat", None) is own._flat:
        kept["state"] = batch.pop("state")  # `trainer.state` is of this rank's shard already
    examples = Examples(trainer._stepper, **batch)
    examples.require_aligned("hand each rank its own shard, through step")
    return examples[trainer._team.share(examples.count)] | kept
