"""The loop over epochs."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any, Protocol

import numpy as np

from grenade._base.errors import DivergenceError
from grenade._base.tensors import Tensors
from grenade._base.types import Integers
from grenade._running.masks import Arguments
from grenade._training.conventions import Conventions
from grenade._training.distributed.team import Team
from grenade._training.divergence import blame_data
from grenade._training.examples import Examples
from grenade._training.history import History
from grenade._training.hooks import Callbacks
from grenade._training.progress import Progress, is_watched
from grenade._training.scoring import Mean, Tally
from grenade._training.sources import Source, Stream
from grenade._training.stepper import Stepper


class Trainee(Protocol):
    """What the loop needs of a `Trainer`, whose stepper a callback may replace at any time."""

    _team: Team
    _seed: int
    _stepper: Stepper
    _conventions: Conventions

    @property
    def _lock(self) -> AbstractContextManager[Any]: ...
    @property
    def steps(self) -> int: ...
    @property
    def state(self) -> Tensors | None: ...
    def step(self, x: Any, y: Any) -> float: ...


def run_epochs(
    trainer: Trainee,
    training: Source,
    validation: Source | None,
    epochs: int,
    batch_size: int,
    shuffle: bool,
    callbacks: Callbacks,
    progress: bool | None,
) -> History:
    team = trainer._team
    names = ("loss", "validation_loss", "validation_score") if validation else ("loss",)
    history = History({name: [] for name in names})
    if epochs:
        callbacks.check(history)
    team.require_same(
        "the start of fit", length_of_x=training.count, batch_size=batch_size, shuffle=shuffle
    )
    if not epochs:
        return history
    count = -(-training.count // batch_size) if isinstance(training, Examples) else training.count
    is_shown = team.rank == 0 and (is_watched() if progress is None else progress)
    bar = Progress(epochs, count) if is_shown else None
    try:
        for epoch in range(epochs):
            if bar:
                bar.start_epoch(epoch)
            if isinstance(training, Examples):
                figures = [_train_on_examples(trainer, training, batch_size, shuffle, bar)]
            else:
                figures = [_train_on_stream(trainer, training, bar)]
            figures += _validate(trainer, validation) if validation else ()
            for name, figure in zip(names, figures, strict=True):
                history[name].append(figure)
            if bar:
                bar.show(dict(zip(names, figures, strict=True)))
            if any(team.gather("the end of an epoch", callbacks.stop_after_epoch(history))):
                break
        callbacks.conclude(history)
    finally:
        if bar:
            bar.close()
    team.gather("the end of fit", None)  # by which time any checkpoint is on the disk
    return history


def _train_on_examples(
    trainer: Trainee, examples: Examples, size: int, shuffle: bool, bar: Progress | None
) -> float:
    order = np.arange(examples.count)
    if shuffle:
        # The seed and the step count are all that a saved trainer needs to shuffle alike.
        np.random.default_rng([trainer._seed, trainer.steps]).shuffle(order)
    loss, step = Mean(), trainer.step
    for number, batch in enumerate(_own_batches(trainer._team, examples, order, size)):
        try:
            loss.add(step(**batch), trainer._stepper.result.item(1))
        except DivergenceError as error:
            blame_data(error, trainer._stepper, examples.given, order[number * size :][:size])
            raise
        if bar:
            bar.advance(loss.value)
    return loss.value


def _own_batches(team: Team, examples: Examples, order: Integers, size: int) -> Iterator[Arguments]:
    """This rank's part of each batch."""
    whole = len(order) - len(order) % size
    for table in order[:whole].reshape(-1, size), order[None, whole:]:
        if table.size:
            yield from examples.batches(table[:, team.share(table.shape[1])])


def _train_on_stream(trainer: Trainee, stream: Stream, bar: Progress | None) -> float:
    loss, step = Mean(), trainer.step
    for number, batch in enumerate(stream):
        own = batch if trainer._team.size == 1 else _shard(trainer, batch)
        try:
            loss.add(step(**own), trainer._stepper.result.item(1))
        except DivergenceError as error:
            blame_data(error, trainer._stepper, batch)
            error.add_note(f"This is about batch {number} of the epoch, counting from 0.")
            raise
        trainer._conventions.learn_padding(batch["x"], batch.get("lengths"))
        if bar:
            bar.advance(loss.value)
    return loss.value


def _shard(trainer: Trainee, batch: Arguments) -> Arguments:
    kept, own = {}, trainer.state
    if own is not None and getattr(batch.get("state"), "_flat", None) is own._flat:
        kept["state"] = batch.pop("state")  # `trainer.state` is of this rank's shard already
    examples = Examples(trainer._stepper, **batch)
    return examples[trainer._team.share(examples.count)] | kept


def _validate(trainer: Trainee, source: Source) -> tuple[float, float]:
    stepper, team, own = trainer._stepper, trainer._team, Tally()
    parts = [source] if isinstance(source, Examples) else (Examples(stepper, **b) for b in source)
    for examples in parts:
        # A stream of training batches has only now shown whether it is padded.
        trainer._conventions.check_validation_lengths(examples.given)
        own.add(stepper, trainer._lock, examples, team.share(examples.count))
    tally, *others = team.gather("validation", own)
    for other in others:
        tally.merge(other)
    return tally.loss.value, tally.score
