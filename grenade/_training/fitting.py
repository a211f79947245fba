"""The loop over epochs."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import numpy as np

from grenade._training.callbacks import Callback, check_callbacks, conclude
from grenade._training.examples import Arguments, Examples
from grenade._training.history import History
from grenade._training.progress import Progress, is_watched
from grenade._training.scoring import Mean, Tally
from grenade._training.sources import Source

if TYPE_CHECKING:
    from grenade._trainer import Trainer


def run_epochs(
    trainer: "Trainer",
    training: Source,
    validation: Source | None,
    epochs: int,
    batch_size: int,
    shuffle: bool,
    callbacks: list[Callback],
    progress: bool | None,
) -> History:
    check_callbacks(callbacks)
    team = trainer._team
    team.require_same(
        "the start of fit", length_of_x=training.count, batch_size=batch_size, shuffle=shuffle
    )
    names = ("loss", "validation_loss", "validation_score") if validation else ("loss",)
    history = History({name: [] for name in names})
    if not epochs:
        return history
    count = -(-training.count // batch_size) if isinstance(training, Examples) else training.count
    is_shown = team.rank == 0 and (is_watched() if progress is None else progress)
    bar = Progress(epochs, count) if is_shown else None
    try:
        for epoch in range(epochs):
            if bar:
                bar.start_epoch(epoch)
            figures = [_train(trainer, _batches(trainer, training, batch_size, shuffle), bar)]
            figures += _validate(trainer, validation) if validation else ()
            for name, figure in zip(names, figures, strict=True):
                history[name].append(figure)
            if bar:
                bar.show(dict(zip(names, figures, strict=True)))
            answers = [callback(trainer, history) for callback in callbacks]
            stops = any(answer is True or answer is np.True_ for answer in answers)
            if any(team.gather("the end of an epoch", stops)):
                break
        conclude(callbacks, trainer, history)
    finally:
        if bar:
            bar.close()
    team.gather("the end of fit", None)  # by which time any checkpoint is on the disk
    return history


def _batches(trainer: "Trainer", source: Source, size: int, shuffle: bool) -> Iterator[Arguments]:
    """This rank's part of each batch of an epoch."""
    team = trainer._team
    if not isinstance(source, Examples):
        yield from source if team.size == 1 else (_shard(trainer, batch) for batch in source)
        return
    order = np.arange(source.count)
    if shuffle:
        # The seed and the step count are all that a saved trainer needs to shuffle alike.
        np.random.default_rng([trainer._seed, trainer.steps]).shuffle(order)
    whole = len(order) - len(order) % size
    for table in order[:whole].reshape(-1, size), order[None, whole:]:
        if table.size:
            yield from source.batches(table[:, team.share(table.shape[1])])


def _shard(trainer: "Trainer", batch: Arguments) -> Arguments:
    kept, own = {}, trainer.state
    if own is not None and getattr(batch.get("state"), "_flat", None) is own._flat:
        kept["state"] = batch.pop("state")  # `trainer.state` is of this rank's shard already
    examples = Examples(trainer._stepper, **batch)
    return examples[trainer._team.share(examples.count)] | kept


def _train(trainer: "Trainer", batches: Iterable[Arguments], bar: Progress | None) -> float:
    loss, step = Mean(), trainer.step
    for batch in batches:
        loss.add(step(**batch), trainer._stepper.result.item(1))
        if bar:
            bar.advance(loss.value)
    return loss.value


def _validate(trainer: "Trainer", source: Source) -> tuple[float, float]:
    stepper, team, own = trainer._stepper, trainer._team, Tally()
    parts = [source] if isinstance(source, Examples) else (Examples(stepper, **b) for b in source)
    for examples in parts:
        own.add(stepper, trainer._lock, examples, team.share(examples.count))
    tally, *others = team.gather("validation", own)
    for other in others:
        tally.merge(other)
    return tally.loss.value, tally.score
