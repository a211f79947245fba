"""Inference: in chunks for large inputs, and by a native shortcut for small ones seen before."""

import numpy as np
from numpy.typing import ArrayLike

from grenade._base import runtime
from grenade._base.shapes import resolve
from grenade._base.tensors import Tensors
from grenade._base.types import Floats
from grenade._model.blueprint import Blueprint
from grenade._plan import Plan
from grenade._plan.shortcuts import never, shortcut_for
from grenade._running import programs
from grenade._running.batch import (
    Batch,
    Data,
    State,
    as_samples,
    read_batch,
    read_lengths,
    read_state,
)
from grenade._running.execution import input_port, run
from grenade._running.weights import Weights

# As many samples are taken at a time as keep the widest layer within this many elements.
_CHUNK_ELEMENTS = 2**20


def _plan_for(blueprint: Blueprint, batch: Batch, with_state: bool) -> Plan:
    form = batch.form
    return blueprint.cached(("predict", form, with_state), programs.prediction, form, with_state)


def infer(
    weights: Weights, batch: Batch, y: Floats | None = None, *, with_state: bool = False
) -> Floats:
    blueprint = weights.blueprint
    if y is None:
        y = np.empty(batch.shape_of(blueprint, blueprint.output_shape), blueprint.dtype)
    batch.ports["y"] = y
    run(_plan_for(blueprint, batch, with_state), weights, batch)
    return y


def chunk_size(blueprint: Blueprint, steps: int) -> int:
    """How many samples inference takes at a time."""
    size = _CHUNK_ELEMENTS // (blueprint.widest * (steps if blueprint.has_time else 1))
    return min(size - size % 32, 1024) or min(max(8 * size, 1), 32)


def predict(weights: Weights, x: Data, lengths: ArrayLike | None, state: State | None) -> Floats:
    blueprint, key = weights.blueprint, None
    if lengths is None and state is None and type(x) is np.ndarray:
        key = x.shape, runtime.kernels
        if found := blueprint.shortcuts.get(key, never)(x, weights.parameters, weights.buffers):
            y: Floats = found[0]
            return y
    samples, single = as_samples(blueprint, x)
    count = 1 if single else len(samples)
    steps = samples.shape[1] if count > 1 and isinstance(samples, np.ndarray) else 1
    if count == 1 or count <= (chunk := chunk_size(blueprint, steps)):
        batch = read_batch(blueprint, samples, lengths, state)
        y = infer(weights, batch)
        if key and key not in blueprint.shortcuts:
            plan = _plan_for(blueprint, batch, False)
            inputs = input_port(plan), "parameters", "buffers"
            blueprint.shortcuts.keep(
                key, shortcut_for(plan, batch.ports, batch.sizes, inputs, ["y"])
            )
        return y
    if lengths is not None:
        lengths = read_lengths(blueprint, lengths, count, steps)
    if state is not None:
        state = Tensors(blueprint.state_layout(count), read_state(blueprint, state, count))
    y = np.empty((count, *resolve(blueprint.output_shape, steps)), blueprint.dtype)
    for start in range(0, count, chunk):
        rows = slice(start, start + chunk)
        own_lengths = None if lengths is None else lengths[rows]
        own_state = None if state is None else {name: state[name][rows] for name in state}
        infer(weights, read_batch(blueprint, samples[rows], own_lengths, own_state), y[rows])
    return y
