"""The loss, the scores and any metrics of a network in inference mode, on any amount of data."""

import math
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from grenade._base.arrays import with_rank
from grenade._base.errors import ShapeError
from grenade._base.naming import listed, untagged
from grenade._base.types import Floats
from grenade._batch.batch import Batch, real_steps
from grenade._batch.dataset import Dataset
from grenade._batch.feed import Feed, feed_inputs
from grenade._batch.reading import read_examples
from grenade._losses import reports
from grenade._losses.averaging import Mean
from grenade._losses.criterion import Criterion, name_of
from grenade._losses.loss import Loss
from grenade._losses.score import Score
from grenade._losses.targets import TargetSpec
from grenade._running import calls
from grenade._training.checks import find_not_finite
from grenade._training.metrics import Predictions, ReadMetrics
from grenade._training.scorers import Answers, Scorer, figure_of
from grenade._training.step import TrainStep

_NO_LOSS = Criterion()


def evaluate(
    step: TrainStep,
    datasets: Iterable[Dataset],
    metrics: ReadMetrics,
    *,
    is_validation: bool = False,
) -> dict[str, float]:
    """Each rank takes a share. Validation refuses data that makes the loss not finite."""
    scorers = {name: each for name, each in metrics.items() if isinstance(each, Scorer)}
    functions = {name: each for name, each in metrics.items() if not isinstance(each, Scorer)}
    own = MetricAccumulator({scorer.tag for scorer in scorers.values()})
    group, predictions = step.group, Predictions()
    for data in (each.for_model(step.weights.spec) for each in datasets):
        whole = slice(0, 0 if group.rank else data.count)
        rows = group.share(data.count) if data.is_aligned else whole
        own.add(step, data, rows)
        is_spoilt = is_validation and not math.isfinite(own.figures["loss"])
        if is_spoilt and (culprit := find_not_finite(step.criterion, data.whole)):
            problem = f"the validation loss is not finite: its {culprit}"
            raise ValueError(f"{problem}; mend or drop that row")
        if metrics and not data.whole.y:
            raise TypeError("a metric compares the outputs with y, and there is none")
        for batch in _for_network(data, rows).chunks() if functions else ():
            with step.lock:
                predictions.add(step, batch)
    (total, predictions), *others = group.gather("validation", (own, predictions))
    for other, their_predictions in others:
        total.merge(other)
        predictions.merge(their_predictions)
    found = predictions.figures(functions) if functions else {}
    found |= {name: figure_of(scorer, total.answers) for name, scorer in scorers.items()}
    return total.figures | {name: found[name] for name in metrics}


def _for_network(data: Dataset, rows: slice) -> Dataset:
    """The rows as inputs and targets of the network, which an objective's data need not be."""
    if not data.whole.is_for_objective:
        return data if rows == slice(0, data.count) else data.part(rows)
    if not data.whole.y:
        raise ShapeError("there must be a y, with an entry for each sample")
    data.require_aligned()
    return Dataset(read_examples(data.whole.model, _NO_LOSS, *data[rows].arguments), _NO_LOSS)


class MetricAccumulator:
    """Adds up the loss and the scores, with one forward pass for both but for an objective."""

    def __init__(self, judged: Collection[str] = ()) -> None:
        """It also keeps the `answers` of the outputs with those tags, for scorers."""
        self._judged, self.answers = judged, dict[str, Answers]()
        self._loss, self._reported = Mean(), reports.ReportedMeans()
        self._scores: dict[str, Score] = {}
        self._why_no_score = ""

    @property
    def figures(self) -> dict[str, float]:
        """By their names in the history, less "validation_"."""
        scores = {name_of(tag, "score"): score.value for tag, score in self._scores.items()}
        return self._reported.beside(self._loss.value) | scores

    def required_scores(self) -> float | dict[str, float]:
        """A number, or a dict of them for the outputs that have targets."""
        if self._why_no_score:
            raise ShapeError(self._why_no_score)
        scores = self._scores or {"": Score(())}
        return untagged({tag: score.required() for tag, score in scores.items()})  # type: ignore[no-any-return]

    def merge(self, other: "MetricAccumulator") -> None:
        self._loss.add(other._loss.value, other._loss.weight)
        self._reported.merge(other._reported)
        for tag, score in other._scores.items():
            if self._scores.setdefault(tag, score) is not score:
                self._scores[tag].merge(score)
        for tag, answers in other.answers.items():
            if self.answers.setdefault(tag, answers) is not answers:
                self.answers[tag].merge(answers)

    def add(self, step: TrainStep, data: Dataset, rows: slice) -> None:
        if step.criterion.objective and rows.start < rows.stop:
            with step.lock:  # it sees the whole batch
                self._add_loss(step, step.feed(data[rows]))
        self.add_scores(step, data, rows)

    def add_scores(self, step: TrainStep, data: Dataset, rows: slice) -> None:
        try:
            data = _for_network(data, rows)
        except ShapeError as error:
            self._why_no_score = f"a score compares the network's output on x with y: {error}"
            return
        for batch in data.chunks():
            with step.lock:
                self._add_batch(step, batch)

    def _add_loss(self, step: TrainStep, feed: Feed) -> Criterion:
        port = feed.ports["reports"] = reports.new_port()
        joined = calls.evaluate(step.weights, feed, step.criterion)
        self._loss.add(*feed.ports["loss"].tolist())
        self._reported.take(port)
        return joined

    def _add_batch(self, step: TrainStep, batch: Batch) -> None:
        if step.criterion.objective:
            feed = feed_inputs(batch)
            joined = calls.evaluate(step.weights, feed, _NO_LOSS)
        else:
            feed = step.feed(batch)
            joined = self._add_loss(step, feed)
        outputs = batch.model.outputs
        if outputs.keys().isdisjoint(batch.y):
            self._why_no_score = (
                f"a score compares an output with the target of its name, but the output is"
                f" {listed(outputs)} and y is {listed(batch.y)}"
            )
        terms = zip(joined.terms, feed.spec.targets, strict=True)
        losses = {term.tag: (term.loss, target) for term, target in terms}
        for tag in (tag for tag in outputs if tag in batch.y):
            (loss, target), y = losses.get(tag, (Loss(), TargetSpec())), batch.y[tag]
            output = feed.ports["y" + tag].reshape(feed.shape_of(outputs[tag] or (1,)))
            if (axis := target.class_axis) != -1:
                y = y if target.has_labels else np.moveaxis(y, axis, -1)
                output = np.moveaxis(output, axis, -1)
            weights = _weights_of(output, batch.weights_for(tag), feed.ports.get(f"y{tag}:lengths"))
            with np.errstate(all="ignore"):  # padding may hold anything
                loss._score(self._scores.setdefault(tag, Score(outputs[tag])), output, y, weights)
                if tag in self._judged:
                    answers = self.answers.setdefault(tag, Answers(batch.model, tag, loss))
                    answers.add(loss, output, y, weights)


def _weights_of(output: Floats, sample_weight: Any, lengths: Any) -> Floats:
    """The weight of each element of the output, which is zero on padding."""
    weights = np.asarray(1 if sample_weight is None else sample_weight, np.float64)
    is_real = real_steps(lengths, output.shape)
    weights = with_rank(weights, output.ndim) * with_rank(is_real, output.ndim)
    return np.broadcast_to(weights, output.shape)
