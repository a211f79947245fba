"""Held-out data: setting it aside, and taking its figures."""

import numpy as np

from grenade._base.naming import tagged
from grenade._base.warnings import warn
from grenade._losses import BinaryCrossEntropy, CrossEntropy
from grenade._losses.targets import unscaled
from grenade._training.examples import Examples
from grenade._training.metrics import Metrics, Predictions
from grenade._training.screening import screen
from grenade._training.sources import Source
from grenade._training.stepper import Stepper
from grenade._training.stepping import Stepping
from grenade._training.tally import Tally


def hold_out(stepper: Stepper, source: Source, fraction: float) -> tuple[Examples, Examples]:
    """The last rows, so that windows of a series do not leak into the first."""
    if not isinstance(source, Examples):
        raise TypeError("fit: a fraction of batches cannot be held out: pass validation=(x, y)")
    if not 0 < fraction < 1:
        raise ValueError(f"fit: validation must be a fraction between 0 and 1, not {fraction}")
    kept = int(source.count * (1 - fraction) + 1e-9)
    if not 0 < kept < source.count:
        raise ValueError(
            f"fit: validation={fraction} of {source.count} samples leaves a part empty"
        )
    training, held = source.part(slice(kept)), source.part(slice(kept, None))
    screen(stepper, held)
    for tag, loss in tagged(stepper.loss).items():
        seen, tested = (_classes(stepper, unscaled(loss).loss, p, tag) for p in (training, held))
        lacks = [f"lack the classes {sorted(seen - tested)[:8]}"] * bool(seen - tested)
        new = [f"hold the new classes {sorted(tested - seen)[:8]}"] * bool(tested - seen)
        if lacks or new:
            warn(
                f"validation={fraction} holds out the last rows, which {' and '.join(lacks + new)}:"
                " unless the data is a series, shuffle it first"
            )
    return training, held


def _classes(stepper: Stepper, loss: object, examples: Examples, tag: str) -> set[int]:
    """Where each sample has one."""
    y, shape = examples.columns.get("y" + tag), stepper.weights.blueprint.outputs.get(tag, ())
    if not isinstance(y, np.ndarray) or len(shape) != 1:
        return set()
    if isinstance(loss, CrossEntropy):
        labels = y.argmax(1) if y.ndim > 1 else y[y != loss.ignore_index]
        return set(np.unique(labels[np.isfinite(labels)]).astype(int).tolist())
    is_binary = isinstance(loss, BinaryCrossEntropy) and shape == (1,)
    return set(np.unique(y > 0.5).astype(int).tolist()) if is_binary else set()


def evaluate(trainer: Stepping, source: Source, metrics: Metrics) -> dict[str, float]:
    """Each rank takes a share."""
    stepper, team, own, predictions = trainer._stepper, trainer._team, Tally(), Predictions()
    parts = [source] if isinstance(source, Examples) else (Examples(stepper, **b) for b in source)
    for examples in parts:
        # A stream of training batches has only now shown whether it is padded.
        trainer._conventions.check_validation_lengths(examples.given)
        whole = slice(0, 0 if team.rank else examples.count)
        rows = team.share(examples.count) if examples.is_aligned else whole
        own.add(stepper, trainer._lock, examples, rows)
        for chunk in examples.chunks(rows) if metrics else ():
            with trainer._lock:
                predictions.add(stepper, examples[chunk])
    (tally, first), *others = team.gather("validation", (own, predictions))
    for other, _ in others:
        tally.merge(other)
    return tally.figures | (first.figures(metrics, (p for _, p in others)) if metrics else {})
