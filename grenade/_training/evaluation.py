"""Held-out data: setting it aside, and taking its figures."""

import math

import numpy as np

from grenade._base.naming import tagged
from grenade._base.shapes import has_time
from grenade._base.types import Floats
from grenade._losses import BinaryCrossEntropy, CrossEntropy
from grenade._losses.targets import unscaled
from grenade._training.divergence import find_not_finite
from grenade._training.examples import Examples
from grenade._training.metrics import Metrics, Predictions
from grenade._training.sources import Source, about_validation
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
    for tag, loss in tagged(stepper.loss).items():
        labels = _labels(stepper, unscaled(loss).loss, source, tag)
        if labels is not None and (problem := _sorted_by_class(labels[:kept], labels[kept:])):
            raise ValueError(
                f"fit: validation={fraction} holds out the last rows, and {problem}: shuffle the"
                " rows first or, if they are a series, split it yourself and pass validation=(x, y)"
            )
    return source.part(slice(kept)), source.part(slice(kept, None))


def _labels(stepper: Stepper, loss: object, examples: Examples, tag: str) -> Floats | None:
    """The class of each sample, or NaN for none, if the targets are classes."""
    y, shape = examples.columns.get("y" + tag), stepper.weights.spec.outputs.get(tag)
    if not isinstance(y, np.ndarray) or shape is None or len(shape) > 1 or has_time(shape):
        return None
    is_entropy = isinstance(loss, CrossEntropy | BinaryCrossEntropy)
    is_binary = len(np.unique(y[:: max(len(y) // 1000, 1)])) <= 2 and len(np.unique(y)) <= 2
    if y.ndim > 2 or not (is_entropy or y.dtype.kind in "biu" or is_binary):
        return None
    if y.size > len(y):
        is_one_hot = isinstance(loss, CrossEntropy) or np.allclose(y.sum(1), 1)
        return y.argmax(1).astype(float) if is_one_hot else None
    y = y.reshape(-1)
    if shape in ((), (1,)):
        return y.astype(float) if is_binary else (y > 0.5).astype(float) if is_entropy else None
    return np.where(y == getattr(loss, "ignore_index", None), np.nan, y.astype(float))


def _sorted_by_class(trained: Floats, held: Floats) -> str:
    """What is wrong with the split, if anything. A rare class may well be only in the last rows."""
    trained, held = trained[np.isfinite(trained)], held[np.isfinite(held)]
    labels = np.concatenate([trained, held])
    shares = np.unique_counts(labels).counts / max(len(labels), 1)
    changes = np.count_nonzero(np.diff(labels))
    is_grouped = changes == len(shares) - 1 and 2 * len(shares) <= len(labels)
    are_in_runs = changes < len(labels) * (1 - np.sum(shares**2)) / 2  # half of those by chance
    unseen = np.setdiff1d(held, trained).astype(int).tolist()
    if unseen and (are_in_runs or is_grouped or len(np.unique(trained)) == 1):
        return f"only those have the classes {unseen[:8]}, which would never be trained on"
    if are_in_runs and is_grouped:
        return "the rows are sorted by class"
    return ""


def validate(trainer: Stepping, source: Source, metrics: Metrics) -> dict[str, float]:
    """`evaluate` for `fit`, whose callbacks can make nothing of a loss that the data has spoilt."""
    with about_validation():
        return evaluate(trainer, source, metrics, is_validation=True)


def _refuse_what_is_not_finite(stepper: Stepper, examples: Examples) -> None:
    if culprit := find_not_finite(stepper, examples.given):
        raise ValueError(f"the validation loss is not finite: its {culprit}; mend or drop that row")


def evaluate(
    trainer: Stepping, source: Source, metrics: Metrics, *, is_validation: bool = False
) -> dict[str, float]:
    """Each rank takes a share."""
    stepper, team, own, predictions = trainer._stepper, trainer._team, Tally(), Predictions()
    parts = [source] if isinstance(source, Examples) else (Examples(stepper, **b) for b in source)
    for examples in parts:
        if is_validation:
            fix = 'validation={"x": x, "y": y, "lengths": lengths}'
            trainer._padding.require_lengths(examples, "the validation data's ", fix)
        whole = slice(0, 0 if team.rank else examples.count)
        rows = team.share(examples.count) if examples.is_aligned else whole
        own.add(stepper, trainer._lock, examples, rows)
        if is_validation and not math.isfinite(own.figures["loss"]):
            _refuse_what_is_not_finite(stepper, examples)
        for chunk in examples.chunks(rows) if metrics else ():
            with trainer._lock:
                predictions.add(stepper, examples[chunk])
    (tally, first), *others = team.gather("validation", (own, predictions))
    for other, _ in others:
        tally.merge(other)
    return tally.figures | (first.figures(metrics, (p for _, p in others)) if metrics else {})
