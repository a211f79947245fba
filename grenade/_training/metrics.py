"""What is given as `metrics=`, and users' own: functions of all the targets and all the outputs."""

import numbers
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from grenade._base.blame import blame
from grenade._base.naming import tagged, untagged
from grenade._base.shapes import has_time
from grenade._batch.batch import Batch, output_lengths
from grenade._losses.criterion import Criterion
from grenade._program.trees import tree_map
from grenade._running import inference
from grenade._training.scorers import SCORERS, Scorer, read_scorer
from grenade._training.step import TrainStep

Metric: TypeAlias = Callable[[Any, Any], object]
Metrics: TypeAlias = Mapping[str, Metric | str] | Sequence[str]
"""Functions or the names of scorers, by their names in the history; or just the latter."""
ReadMetrics: TypeAlias = Mapping[str, Metric | Scorer]
Mode: TypeAlias = Literal["min", "max"]


def mode_for(name: str, callback: str) -> Mode:
    """Whether the figure with that name in the history should rise or fall."""
    figure = name.removeprefix("validation_").removeprefix("val_")
    if figure.partition("/")[0] == "loss":
        return "min"
    if figure.partition("/")[0] in ("score", *SCORERS):
        return "max"
    raise ValueError(
        f"{callback} cannot tell whether {name!r} should rise or fall:"
        ' pass mode="min" or mode="max"'
    )


def read_metrics(step: TrainStep, given: Metrics | None) -> ReadMetrics:
    if isinstance(given, str):
        raise TypeError(f"metrics is a list of names: did you mean [{given!r:.80}]?")
    pairs = given.items() if isinstance(given, Mapping) else ((name, name) for name in given or ())
    metrics: dict[str, Metric | Scorer] = {}
    for name, metric in pairs:
        if not isinstance(name, str) or not (callable(metric) or isinstance(metric, str)):
            raise TypeError(
                "metrics lists names of scorers, or maps names to functions f(targets, outputs),"
                f" not {name!r:.80} to {metric!r:.80}"
            )
        if name.partition("/")[0] in ("loss", "score"):
            raise ValueError(f"the history has a {name!r} already: give that metric another name")
        if isinstance(metric, str):
            metrics[name] = read_scorer(metric, step.weights.spec, step.criterion)
        else:
            metrics[name] = metric
    return metrics


class Predictions:
    """Gathers what `predict` gives, beside the targets. Of sequences it keeps the real steps."""

    def __init__(self) -> None:
        # Each is by tag, with an array for each batch.
        self._targets: defaultdict[str, list[Any]] = defaultdict(list)
        self._outputs: defaultdict[str, list[Any]] = defaultdict(list)
        self._counted: defaultdict[str, list[Any]] = defaultdict(list)
        self._class_axes: dict[str, int] = {}

    @property
    def _parts(self) -> tuple[defaultdict[str, list[Any]], ...]:
        return self._targets, self._outputs, self._counted

    def add(self, step: TrainStep, batch: Batch) -> None:
        spec, criterion = step.weights.spec, step.criterion
        if criterion.terms:
            terms = zip(criterion.terms, step.feed(batch).spec.targets, strict=True)
            self._class_axes = {term.tag: target.class_axis for term, target in terms}
        outputs = tagged(inference.predict_batch(step.weights, batch))
        counted = {tag: _counted(criterion, batch, tag) for tag in batch.y}
        for parts, arrays in zip(self._parts, (batch.y, outputs, counted), strict=True):
            for tag, array in arrays.items():
                output = tag if tag in outputs else next(iter(outputs))
                real, steps = (
                    output_lengths(spec, output, batch.lengths),
                    outputs[output].shape[1:2],
                )
                if real is not None and array.shape[1:2] == steps:
                    array = array[np.arange(steps[0]) < real[:, None]]
                elif spec.has_steps(output) and array.shape[1:2] == steps:
                    array = array.reshape(-1, *array.shape[2:])
                parts[tag].append(array)

    def merge(self, other: "Predictions") -> None:
        for ours, theirs in zip(self._parts, other._parts, strict=True):
            for tag, arrays in theirs.items():
                ours[tag] += arrays
        self._class_axes |= other._class_axes

    def figures(self, metrics: Mapping[str, Metric]) -> dict[str, float]:
        targets, outputs, counted = (
            {tag: np.concatenate(arrays) for tag, arrays in parts.items()} for parts in self._parts
        )
        for tag, counts in counted.items():
            for arrays in () if counts.all() else (targets, outputs):
                for own in arrays.keys() & {tag} if tag else [*arrays]:
                    arrays[own] = _selected(arrays[own], counts, self._class_axes.get(tag, -1))
        for array in *targets.values(), *outputs.values():
            array.flags.writeable = False  # the next metric sees them too
        given = untagged(targets), untagged(outputs)
        return {name: _figure(name, metric, *given) for name, metric in metrics.items()}


def _selected(array: NDArray[Any], counts: NDArray[np.bool_], class_axis: int) -> NDArray[Any]:
    """What counts, end to end, with any classes along the last axis."""
    if array.ndim > max(counts.ndim, -class_axis):
        array = np.moveaxis(array, class_axis, -1)
    return array[counts] if array.shape[: counts.ndim] == counts.shape else array


def _counted(criterion: Criterion, batch: Batch, tag: str) -> Any:
    """For the leading axes of a target: whether it has any weight, and is no ignored label."""
    y, weights, loss = batch.y[tag], batch.weights_for(tag), criterion.loss_for(tag)
    shape = batch.model.outputs.get(tag, ())
    if loss and loss._takes_labels(y, shape):
        return batch.counted_targets(tag, criterion)
    if weights is None:
        weights = np.ones(len(y))
    if weights.ndim == 1 and has_time(shape) and y.ndim > 1:
        weights = np.broadcast_to(weights[:, None], y.shape[:2])
    return weights != 0


def _figure(name: str, metric: Callable[[Any, Any], Any], y: Any, outputs: Any) -> float:
    try:
        value = metric(y, outputs)
    except Exception as error:
        shown = [tree_map(lambda a: f"{a.dtype} {a.shape}", each) for each in (y, outputs)]
        line = (
            f"The metric {name!r} failed. It was given the targets, {shown[0]}, and the network's"
            f" outputs, {shown[1]}. For a metric of predicted labels, pass"
            " lambda y, outputs: f(y, outputs.argmax(-1))."
        )
        blame(error, line)
        raise
    if getattr(value, "shape", None) in ((), (1,)):
        value = value.item()
    if not isinstance(value, numbers.Real):
        raise TypeError(f"the metric {name!r} must return one number, not {value!r:.80}")
    return float(value)
