"""Runs one batch both ways, and a step on a copy of the weights."""

import contextlib
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from grenade._base.errors import DivergenceError
from grenade._base.shapes import is_image
from grenade._base.types import Floats
from grenade._model.tree import Node
from grenade._running import execution, probing
from grenade._running.masks import Arguments
from grenade._training.stepper import Stepper


@dataclass
class Measured:
    """Of one layer, over all its calls."""

    node: Node
    inputs: list[Floats] = field(default_factory=list)
    outputs: list[Floats] = field(default_factory=list)
    """These two are (observations, units)."""
    spoils_gradient: bool = False
    """Whether the gradient is finite at its output, and not at its input."""
    weights: float | None = None
    gradient: float | None = None
    change: float | None = None
    """These three are norms, over its own parameters."""


@dataclass
class Measurements:
    loss: float
    layers: dict[Node, Measured]
    """In the order in which they finish, so that a part comes before its module."""
    root: Node
    takes_indices: bool


def measure(stepper: Stepper, given: Arguments) -> Measurements:
    weights, spec = stepper.weights, stepper.weights.spec
    batch, goal = stepper.read(**given)
    if not batch.size:
        raise ValueError("an inspection needs at least one sample, and x has none")
    plan, calls = execution.compiled(spec, probing.both_passes, batch.form, goal)
    plan.run(ports := weights.ports | batch.ports)
    layers: dict[Node, Measured] = {}
    for call in calls:
        own = layers.setdefault(call.node, Measured(call.node))
        own.inputs += [_by_unit(probe, ports) for probe in call.inputs]
        own.outputs += [_by_unit(probe, ports) for probe in call.outputs.values()]
        is_sound, stays_sound = (
            all(np.isfinite(probe.whole(ports)).all() for probe in probes)
            for probes in (call.output_gradients, call.input_gradients)
        )
        own.spoils_gradient |= is_sound and not stays_sound
    before, after = spec.parameters, _stepped(stepper, given)
    gradients = execution.loss_gradients(weights, batch, goal)
    for node in spec.nodes:
        own = layers.setdefault(node, Measured(node))
        keys = [node.key(name) for name, d in node.declarations.items() if d.role == "parameter"]
        arrays = [before.view(weights.parameters, key) for key in keys]
        own.weights = _norm(arrays) if keys else None
        if keys and not node.frozen:
            own.gradient = _norm(gradients[key] for key in keys)
            if after is not None:
                own.change = _norm(
                    before.view(after, k) - a for k, a in zip(keys, arrays, strict=True)
                )
    return Measurements(ports["loss"].item(0), layers, spec.root, spec.takes_indices)


def _stepped(stepper: Stepper, given: Arguments) -> Floats | None:
    """The parameters after a step, unless that diverges."""
    copy = Stepper(stepper.weights, stepper.setup._replace(average=None), None)
    with contextlib.suppress(DivergenceError):
        copy.step(**given)
        return copy.weights.parameters
    return None


def _by_unit(probe: probing.Probe, ports: Mapping[str, Any]) -> Floats:
    """A unit is an image's channel, or else a place on the last axis."""
    x: Any = probe.real(ports)  # type: ignore[arg-type]
    if all(isinstance(size, int) for size in probe.shape) and is_image(probe.shape):  # type: ignore[arg-type]
        x = x.swapaxes(-3, -1)
    has_units = probe.shape and isinstance(probe.shape[-1], int) and x.size
    x = x.reshape(-1, x.shape[-1] if has_units else 1)
    return x.data[~np.ma.getmaskarray(x).any(1)]  # type: ignore[no-any-return]


def _norm(arrays: Iterable[Floats]) -> float:
    return math.hypot(*(float(np.linalg.norm(np.ravel(a).astype(float))) for a in arrays))
