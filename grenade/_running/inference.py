"""Inference: in chunks for large inputs, and by a native shortcut for small ones seen before."""

from typing import Any

import numpy as np

from grenade._base import runtime
from grenade._base.arrays import aligned_zeros
from grenade._base.shapes import resolve
from grenade._base.tensors import Tensors
from grenade._base.types import ArrayLike, Floats
from grenade._plan import Compiled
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
from grenade._running.signature import Signature
from grenade._running.weights import Weights

# As many samples are taken at a time as keep the widest layer within this many elements.
_CHUNK_ELEMENTS = 2**20


def infer(
    weights: Weights[Any],
    batch: Batch,
    y: Floats | None = None,
    *,
    with_state: bool = False,
    call: Compiled | None = None,
) -> Floats:
    signature, key = weights.blueprint, ("predict", batch.form, with_state)
    if y is None:
        y = np.empty(batch.shape_of(signature, signature.output_shape), signature.dtype)
    plan = signature.cached(key, programs.prediction, *key[1:])
    batch.ports.update(weights.ports, y=y)
    call.run(plan, batch.ports) if call else plan.run(batch.ports)
    return y


def _call(signature: Signature) -> Compiled:
    return Compiled(("x", "parameters", "buffers"), ("y",))


def initial_state(weights: Weights[Any], batch: int | None) -> Tensors:
    signature = weights.blueprint
    layout = signature.state_layout(batch)
    flat = aligned_zeros(layout.size, signature.dtype)
    if signature.computes_first_state:
        plan = signature.cached(("fresh state", runtime.kernels), programs.fresh_state)
        plan.run({**weights.ports, "batch": 1 if batch is None else batch, "final_state": flat})
    return Tensors(layout, flat)


def chunk_size(signature: Signature, steps: int) -> int:
    """How many samples inference takes at a time."""
    size = _CHUNK_ELEMENTS // signature.widest(steps)
    return min(size - size % 32, 1024) or min(max(8 * size, 1), 32)


def predict(
    weights: Weights[Any], x: Data, lengths: ArrayLike | None, state: State | None
) -> Floats:
    signature, call = weights.blueprint, None
    if lengths is None and state is None:
        call = signature.cached(runtime.kernels, _call)
        if found := call.shortcut(x, weights.parameters, weights.buffers):
            y: Floats = found[0]
            return y
    samples, single = as_samples(signature, x, lengths)
    count = 1 if single else len(samples)
    steps = samples.shape[1] if count > 1 and isinstance(samples, np.ndarray) else 1
    if count == 1 or count <= (chunk := chunk_size(signature, steps)):
        return infer(weights, read_batch(signature, samples, lengths, state), call=call)
    if lengths is not None:
        lengths = read_lengths(signature, lengths, count, steps)
    if state is not None:
        state = Tensors(signature.state_layout(count), read_state(signature, state, count))
    y = np.empty((count, *resolve(signature.output_shape, steps)), signature.dtype)
    for start in range(0, count, chunk):
        rows = slice(start, start + chunk)
        own_lengths = None if lengths is None else lengths[rows]
        own_state = None if state is None else {name: state[name][rows] for name in state}
        infer(weights, read_batch(signature, samples[rows], own_lengths, own_state), y[rows])
    return y
