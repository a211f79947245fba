"""Users' own figures, each a function of all the targets and all the outputs."""

import numbers
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np

from grenade._base.naming import flattened, grouped, tagged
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

    def add(self, stepper: Stepper, batch: Arguments) -> None:
        if batch.get("y") is None:
            raise TypeError("a metric compares the outputs with y, and there is none")
        blueprint, lengths = stepper.weights.blueprint, batch.get("lengths")
        outputs = inference.predict(stepper.weights, batch["x"], lengths, batch.get("state"))
        given = {} if lengths is None else tagged(lengths)
        for name, array in flattened({"y": batch["y"], "o": outputs}).items():
            tag = name[1:] if name[1:] in blueprint.outputs else next(iter(blueprint.outputs))
            own, steps = output_lengths(blueprint, tag, given), tagged(outputs)[tag].shape[1:2]
            if own is not None and array.shape[1:2] == steps:
                array = array[np.arange(steps[0]) < own[:, None]]
            elif blueprint.has_steps(tag) and array.shape[1:2] == steps:
                array = array.reshape(-1, *array.shape[2:])
            self._parts[name].append(array)

    def figures(self, metrics: Metrics, others: Iterable["Predictions"]) -> dict[str, float]:
        """Of these and then the others."""
        for other in others:
            for name, parts in other._parts.items():
                self._parts[name] += parts
        whole = {name: np.concatenate(parts) for name, parts in self._parts.items()}
        for array in whole.values():
            array.flags.writeable = False  # the next metric sees them too
        y, outputs = (grouped(whole)[name] for name in "yo")
        return {name: _as_figure(name, metric(y, outputs)) for name, metric in metrics.items()}


def _as_figure(name: str, value: Any) -> float:
    if getattr(value, "shape", None) in ((), (1,)):
        value = value.item()
    if not isinstance(value, numbers.Real):
        raise TypeError(f"the metric {name!r} must return one number, not {value!r:.80}")
    return float(value)
