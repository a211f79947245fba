"""Mistakes in training that no shape shows, and the causes of a step that diverges."""

import contextlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from grenade._base.arrays import describe_place
from grenade._base.errors import DivergenceError
from grenade._base.keywords import meant_by
from grenade._base.publishing import is_ours
from grenade._base.shapes import has_time
from grenade._base.sparse import Sparse
from grenade._base.types import Floats, Integers
from grenade._batch.batch import Batch
from grenade._losses.criterion import Criterion, Term
from grenade._training.inspection import measure, not_finite
from grenade._training.step import TrainStep

_CAUSE = ". The likely cause: "


def blame_step(error: DivergenceError, step: TrainStep, batch: Batch) -> None:
    """Adds to the message where things first went wrong: in the data, or else in a layer."""
    blame_data(error, step.criterion, batch)
    if _CAUSE not in str(error):
        with contextlib.suppress(Exception), np.errstate(all="ignore"):  # the first error stands
            for node, _, advice in not_finite(measure(step, batch.trimmed())):
                if node and node.position:
                    error.args = (f"{error}{_CAUSE}l{advice[1:-1]}",)
    if _CAUSE not in str(error) and (augmentation := step.criterion.augmentation):
        error.add_note(f"x and y are finite, but what {augmentation!r} makes of them may not be.")


def blame_data(
    error: DivergenceError, criterion: Criterion, batch: Batch, rows: Integers | None = None
) -> None:
    """Adds the place to the message, instead of any that was found in a part of the same data."""
    if culprit := find_not_finite(criterion, batch, rows):
        error.args = (str(error).partition(_CAUSE)[0] + _CAUSE + culprit,)


def find_not_finite(criterion: Criterion, batch: Batch, rows: Integers | None = None) -> str | None:
    """Describes the first such number that counts, among those `rows` of x and y or all."""
    rows = None if rows is None else np.sort(rows)
    part = (batch if rows is None else batch[rows]).padded()
    largest = np.float64(np.finfo(batch.model.dtype).max)
    for name, columns in ("x", part.x), ("y", part.y):
        for tag, column in columns.items():
            values = column._values if type(column) is Sparse else column
            is_wrong = ~(np.abs(values) <= largest)
            if name == "y":
                is_wrong &= part.counted_targets(tag, criterion)
            elif type(column) is not Sparse:
                is_wrong &= part.counted_inputs(tag)
            if not is_wrong.any():
                continue
            place: list[Any] = [*np.unravel_index(is_wrong.argmax(), is_wrong.shape)]
            value = values[tuple(place)]
            if type(column) is Sparse:
                row = np.searchsorted(column._offsets, place[0], "right") - 1
                place = [row, column._indices[place[0]]]
            elif not place or (part.single and len(place) < 2):
                place = [0, *place]
            if rows is not None:
                place[0] = rows[place[0]]
            where = describe_place(batch.frames.get(name + tag), place)
            return f"{name}{tag} has {_shown(value, batch.model.dtype)} at {where}"
    return None


def _shown(value: Any, dtype: object) -> str:
    if np.isfinite(value):
        return f"{value:g}, too large for {dtype},"
    return "NaN" if np.isnan(value) else str(value)


def require_two_samples(step: TrainStep, batch_size: int) -> None:
    place, ranks = step.spec.needs_two_samples, step.group.size
    if place and batch_size <= ranks:
        raise ValueError(
            f"fit: {place} would get one sample at a time, which it turns into a constant, so no"
            f" earlier layer would learn: use batches of {2 * ranks} or more, or LayerNorm"
        )


def require_mixed_classes(criterion: Criterion, batch: Batch, kept: int, fraction: float) -> None:
    """Refuses to hold out the rows after the first `kept`, if they seem sorted by class."""
    for term in criterion.terms:
        labels = _labels(term, batch)
        if labels is not None and (problem := _sorted_by_class(labels[:kept], labels[kept:])):
            raise ValueError(
                f"fit: validation={fraction} holds out the last rows, and {problem}: shuffle the"
                " rows first or, if they are a series, split it yourself and pass validation=(x, y)"
            )


def _labels(term: Term, batch: Batch) -> Floats | None:
    """The class of each sample, or NaN for none, if the targets are classes."""
    loss, y, shape = term.loss, batch.y.get(term.tag), batch.model.outputs.get(term.tag)
    if not isinstance(y, np.ndarray) or shape is None or len(shape) > 1 or has_time(shape):
        return None
    is_binary = len(np.unique(y[:: max(len(y) // 1000, 1)])) <= 2 and len(np.unique(y)) <= 2
    if y.ndim > 2 or not (loss._classifies or y.dtype.kind in "biu" or is_binary):
        return None
    if y.size > len(y):
        is_one_hot = loss._takes_labels(y[:, 0], shape) or np.allclose(y.sum(1), 1)
        return y.argmax(1).astype(float) if is_one_hot else None
    y = y.reshape(-1)
    if shape not in ((), (1,)):
        is_ignored = loss._ignores(y)
        return np.where(False if is_ignored is None else is_ignored, np.nan, y.astype(float))
    if is_binary:
        return y.astype(float)
    return (y > 0.5).astype(float) if loss._classifies else None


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


def refuse_unread_setting(owner: object, name: str, advice: Mapping[str, str]) -> None:
    """Refuses a new attribute that is named like a setting, as in `trainer.lr = 0.1`.

    `advice` says what to do instead, by the setting. A user's subclass may well read one.
    """
    kind = type(owner)
    if name.startswith("_") or hasattr(kind, name) or not is_ours(kind):
        return
    if setting := meant_by(name, advice, likeness=0.85):
        problem = f"{kind.__name__} never reads the attribute {name!r}"
        raise AttributeError(f"{problem}: {advice[setting]}")
