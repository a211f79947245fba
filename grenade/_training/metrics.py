"""Users' own figures, each a function of all the targets and all the outputs."""

import numbers
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np

from grenade._base.blame import blame
from grenade._base.naming import flattened, grouped, tagged
from grenade._base.shapes import has_time
from grenade._losses import CrossEntropy
from grenade._losses.criterion import Criterion
from grenade._losses.targets import unscaled
from grenade._program.trees import mapped
from grenade._running import inference
from grenade._running.masks import Arguments
from grenade._running.trimming import output_lengths
from grenade._training.stepper import Stepper

Metrics: TypeAlias = Mapping[str, Callable[[Any, Any], object]]


def check_metrics(metrics: Metrics) -> None:
    for name, metric in metrics.items():
        if not isinstance(name, str) or not callable(metric):
            raise TypeError(
                f"metrics maps names to functions f(targets, outputs), not {name!r:.80} to"
                f" {metric!r:.80}"
            )
        if name.partition("/")[0] in ("loss", "score"):
            raise ValueError(f"the history has a {name!r} already: give that metric another name")


class Predictions:
    """Gathers what `predict` gives, beside the targets. Of sequences it keeps the real steps."""

    def __init__(self) -> None:
        self._parts: defaultdict[str, list[Any]] = defaultdict(list)
        """By "y", "o" for outputs or "c" for which targets count, and then the tag."""
        self._class_axes: dict[str, int] = {}

    def add(self, stepper: Stepper, batch: Arguments) -> None:
        if batch.get("y") is None:
            raise TypeError("a metric compares the outputs with y, and there is none")
        if isinstance(goal := stepper.read(**batch)[1], Criterion):
            self._class_axes = {term.tag: term.class_axis for term in goal.terms}
        spec, lengths = stepper.weights.spec, batch.get("lengths")
        outputs = inference.predict(stepper.weights, batch["x"], lengths, batch.get("state"))
        given = {} if lengths is None else tagged(lengths)
        counted = {f"c{tag}": _counted(stepper, batch, tag) for tag in tagged(batch["y"])}
        for name, array in (flattened({"y": batch["y"], "o": outputs}) | counted).items():
            tag = name[1:] if name[1:] in spec.outputs else next(iter(spec.outputs))
            own, steps = output_lengths(spec, tag, given), tagged(outputs)[tag].shape[1:2]
            if own is not None and array.shape[1:2] == steps:
                array = array[np.arange(steps[0]) < own[:, None]]
            elif spec.has_steps(tag) and array.shape[1:2] == steps:
                array = array.reshape(-1, *array.shape[2:])
            self._parts[name].append(array)

    def figures(self, metrics: Metrics, others: Iterable["Predictions"]) -> dict[str, float]:
        """Of these and then the others."""
        for other in others:
            for name, parts in other._parts.items():
                self._parts[name] += parts
            self._class_axes |= other._class_axes
        whole = {name: np.concatenate(parts) for name, parts in self._parts.items()}
        for tag in [name[1:] for name in whole if name[0] == "c"]:
            self._leave_out_what_does_not_count(whole, tag)
        for array in whole.values():
            array.flags.writeable = False  # the next metric sees them too
        y, outputs = (grouped(whole)[name] for name in "yo")
        return {name: _figure(name, metric, y, outputs) for name, metric in metrics.items()}

    def _leave_out_what_does_not_count(self, whole: dict[str, Any], tag: str) -> None:
        """The rest then lie end to end, with any classes along the last axis."""
        counts, axis = whole.pop("c" + tag), self._class_axes.get(tag, -1)
        if counts.all():
            return
        is_alone = [name for name in whole if name[0] == "y"] == ["y"]
        for name in [*whole] if is_alone else {"y" + tag, "o" + tag} & whole.keys():
            array = whole[name]
            if array.ndim > max(counts.ndim, -axis):
                array = np.moveaxis(array, axis, -1)
            whole[name] = array[counts] if array.shape[: counts.ndim] == counts.shape else array


def _counted(stepper: Stepper, batch: Arguments, tag: str) -> Any:
    """For the leading axes of a target: whether it has any weight, and is no ignored label."""
    y, weights, losses = (
        tagged(batch["y"])[tag],
        tagged(batch.get("sample_weight")),
        tagged(stepper.loss),
    )
    loss, weight = unscaled(losses.get(tag)).loss, weights.get(tag, weights.get(""))
    shape = stepper.weights.spec.outputs.get(tag, ())
    if isinstance(loss, CrossEntropy) and y.ndim <= len(shape):
        return stepper.counted(batch | {"lengths": None}, "y", tag)
    if weight is None:
        weight = np.ones(len(y))
    if weight.ndim == 1 and has_time(shape) and y.ndim > 1:
        weight = np.broadcast_to(weight[:, None], y.shape[:2])
    return weight != 0


def _figure(name: str, metric: Callable[[Any, Any], Any], y: Any, outputs: Any) -> float:
    try:
        value = metric(y, outputs)
    except Exception as error:
        shown = [mapped(lambda a: f"{a.dtype} {a.shape}", each) for each in (y, outputs)]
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
