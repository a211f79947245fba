"""The loss and the scores of a network in inference mode, on any amount of data."""

from collections import defaultdict
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from grenade._base.errors import ShapeError
from grenade._base.naming import listed, tagged, untagged
from grenade._losses import reports
from grenade._losses.criterion import Criterion, Term, name_of
from grenade._losses.native import NativeLoss
from grenade._losses.objective import Objective
from grenade._running import execution
from grenade._running.batch import Batch, read_batch
from grenade._running.masks import Arguments
from grenade._training.examples import Examples
from grenade._training.means import Mean, Reported
from grenade._training.scoring import Score, importance
from grenade._training.stepper import Stepper


class Tally:
    """Adds them up, with one forward pass for both unless the loss is an objective."""

    def __init__(self) -> None:
        self._loss, self._reported = Mean(), Reported()
        self._scores: defaultdict[str, Score] = defaultdict(Score)
        self._why_no_score = ""

    @property
    def figures(self) -> dict[str, float]:
        """By their names in the history, less "validation_"."""
        scores = {name_of(tag, "score"): score.value for tag, score in self._scores.items()}
        return self._reported.beside(self._loss.value) | scores

    def required_scores(self) -> Any:
        """A number, or a dict of them for the outputs that have targets."""
        if self._why_no_score:
            raise ShapeError(self._why_no_score)
        return untagged(
            {t: score.required() for t, score in (self._scores or {"": Score()}).items()}
        )

    def merge(self, other: "Tally") -> None:
        self._loss.add(other._loss.value, other._loss.weight)
        self._reported.merged([other._reported])
        for tag, score in other._scores.items():
            self._scores[tag].merge(score)

    def add(
        self, stepper: Stepper, lock: AbstractContextManager[Any], examples: Examples, rows: slice
    ) -> None:
        """`lock` keeps the weights still."""
        if isinstance(stepper.loss, Objective) and rows.start < rows.stop:
            with lock:  # it sees the whole batch
                self._evaluate(stepper, examples[rows])
        self.add_scores(stepper, lock, examples, rows)

    def add_scores(
        self, stepper: Stepper, lock: AbstractContextManager[Any], examples: Examples, rows: slice
    ) -> None:
        try:
            if "y" not in examples[:1] or not examples.is_aligned:
                raise ShapeError("there must be a y, with an entry for each sample")
            chunks = examples.chunks(rows)
        except ShapeError as error:  # only an objective takes such data
            self._why_no_score = f"a score compares the network's output on x with y: {error}"
            return
        for chunk in chunks:
            with lock:
                self._add_batch(stepper, examples[chunk])

    def _add_batch(self, stepper: Stepper, given: Arguments) -> None:
        if not isinstance(stepper.loss, Objective):
            return self._score(stepper, *self._evaluate(stepper, given), given)
        batch = read_batch(stepper.weights.spec, given["x"], given.get("lengths"), None)
        execution.evaluate(stepper.weights, batch, Criterion(()))
        self._score(stepper, batch, Criterion(()), given)

    def _evaluate(self, stepper: Stepper, given: Arguments) -> tuple[Batch, Any]:
        batch, goal = stepper.read(**given)
        port = batch.ports["reports"] = reports.new_port()
        goal = execution.evaluate(stepper.weights, batch, goal)
        self._loss.add(*batch.ports["loss"].tolist())
        self._reported.take(port)
        return batch, goal

    def _score(
        self, stepper: Stepper, batch: Batch, criterion: Criterion, given: Arguments
    ) -> None:
        outputs, targets = stepper.weights.spec.outputs, tagged(given["y"])
        terms, weights = (
            {term.tag: term for term in criterion.terms},
            tagged(given.get("sample_weight")),
        )
        if outputs.keys().isdisjoint(targets):
            self._why_no_score = (
                f"a score compares an output with the target of its name, but the output is"
                f" {listed(outputs)} and y is {listed(targets)}"
            )
        for tag in (tag for tag in outputs if tag in targets):
            y, term = targets[tag], terms.get(tag, Term(None))
            sample = outputs[tag] or (1,)
            output = batch.ports["y" + tag].reshape(batch.shape_of(sample))
            if (axis := term.class_axis) != -1:
                y = y if term.has_labels else np.moveaxis(y, axis, -1)
                output = np.moveaxis(output, axis, -1)
            output = term.loss._estimate(output) if isinstance(term.loss, NativeLoss) else output
            lengths = batch.ports.get(f"y{tag}:lengths")
            each = importance(output, weights.get(tag, weights.get("")), lengths)
            with np.errstate(all="ignore"):  # padding may hold anything
                self._scores[tag].compare(term.loss, output, y, each, sample)
