"""The loop over epochs."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from grenade._callbacks import Callback, conclude
from grenade._examples import Arguments, Examples
from grenade._history import History
from grenade._progress import Progress, is_watched
from grenade._scoring import Mean, Scorer
from grenade._sources import Source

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
    for callback in callbacks:
        if isinstance(callback, type) or not callable(callback):
            raise TypeError(f"fit: a callback is a function f(trainer, history), not {callback!r}")
    names = ("loss", "validation_loss", "validation_score") if validation else ("loss",)
    history = History({name: [] for name in names})
    if not epochs:
        return history
    count = -(-training.count // batch_size) if isinstance(training, Examples) else training.count
    bar = Progress(epochs, count) if progress or (progress is None and is_watched()) else None
    try:
        for epoch in range(epochs):
            if bar:
                bar.start_epoch(epoch)
            figures = [_train(trainer, _batches(trainer, training, batch_size, shuffle), bar)]
            figures += _validate(trainer, validation) if validation else ()
            for name, figure in zip(names, figures, strict=True):
                history[name].append(figure)
            if bar:
                bar.end_epoch(history)
            answers = [callback(trainer, history) for callback in callbacks]
            if any(answer is True or answer is np.True_ for answer in answers):
                break
        conclude(callbacks, trainer, history)
    finally:
        if bar:
            bar.close()
    return history


def _batches(trainer: "Trainer", source: Source, size: int, shuffle: bool) -> Iterable[Arguments]:
    if not isinstance(source, Examples):
        return source
    order = np.arange(source.count)
    if shuffle:
        # The seed and the step count are all that a saved trainer needs to shuffle alike.
        np.random.default_rng([trainer._seed, trainer.steps]).shuffle(order)
    return source.batches(size, order)


def _train(trainer: "Trainer", batches: Iterable[Arguments], bar: Progress | None) -> float:
    loss, step = Mean(), trainer.step
    for batch in batches:
        loss.add(step(**batch), trainer._stepper.result.item(1))
        if bar:
            bar.advance(loss.value)
    return loss.value


def _validate(trainer: "Trainer", source: Source) -> tuple[float, float]:
    stepper = trainer._stepper
    scorer = Scorer(stepper, trainer._lock)
    if isinstance(source, Examples):
        scorer.add(source)
    else:
        for batch in source:
            scorer.add(Examples(stepper, **batch))
    return scorer.loss.value, scorer.score
