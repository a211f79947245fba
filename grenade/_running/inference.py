"""Inference: in chunks for large inputs, and by a native shortcut for small ones seen before."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from grenade._base import runtime
from grenade._base.arrays import aligned_zeros
from grenade._base.naming import gathered
from grenade._base.shapes import resolve
from grenade._base.tensors import Tensors
from grenade._base.types import Floats
from grenade._plan import Compiled
from grenade._running import programs
from grenade._running.batch import Batch, State, as_batch, read_state
from grenade._running.samples import Arrays, Data, read_samples
from grenade._running.signature import Signature
from grenade._running.weights import Weights

# As many samples are taken at a time as keep the widest layer within this many elements.
_CHUNK_ELEMENTS = 2**20


def infer(
    weights: Weights[Any],
    batch: Batch,
    outputs: dict[str, Floats] | None = None,
    *,
    with_state: bool = False,
    call: Compiled | None = None,
) -> Any:
    """The output, which goes into any `outputs`, by port."""
    signature, key = weights.blueprint, ("predict", batch.form, with_state)
    plan = signature.cached(key, programs.prediction, *key[1:])
    batch.ports.update(weights.ports, **(outputs or batch.new_outputs(signature)))
    y = gathered(batch.ports, "y")
    call.run(plan, batch.ports, batch.bounds) if call else plan.run(batch.ports)
    return y


def _call(signature: Signature) -> Compiled:
    return Compiled(("x", "parameters", "buffers", "counters", "lengths"), ("y",))


def initial_state(weights: Weights[Any], batch: int | None) -> Tensors:
    signature = weights.blueprint
    layout = signature.state_layout(batch)
    flat = aligned_zeros(layout.size, signature.dtype)
    if signature.computes_first_state:
        plan = signature.cached(("fresh state", runtime.kernels), programs.fresh_state)
        plan.run({**weights.ports, "batch": 1 if batch is None else batch, "final_state": flat})
    return Tensors(layout, flat)


def chunk_size(signature: Signature, sizes: Mapping[str, int]) -> int:
    """How many samples inference takes at a time."""
    size = _CHUNK_ELEMENTS // signature.widest(sizes)
    return min(size - size % 32, 1024) or min(max(8 * size, 1), 32)


def predict(weights: Weights[Any], x: Data, lengths: Arrays | None, state: State | None) -> Any:
    signature, call = weights.blueprint, None
    if state is None:
        call = signature.cached(runtime.kernels, _call)
        if found := call.shortcut(
            x, weights.parameters, weights.buffers, weights.counters, lengths
        ):
            return found[0]
    samples = read_samples(signature, x, lengths)
    count = samples.count
    if count == 1 or count <= (chunk := chunk_size(signature, samples.sizes)):
        return infer(weights, as_batch(signature, samples, state), call=call)
    if state is not None:
        state = Tensors(signature.state_layout(count), read_state(signature, state, count))
    outputs = {
        "y" + tag: np.empty((count, *resolve(shape, samples.sizes)), signature.dtype)
        for tag, shape in signature.outputs.items()
    }
    for start in range(0, count, chunk):
        rows = slice(start, start + chunk)
        own_state = None if state is None else {name: state[name][rows] for name in state}
        batch, own = as_batch(signature, samples[rows], own_state), weights.starting_at(start)
        infer(own, batch, {port: y[rows] for port, y in outputs.items()})
    return gathered(outputs, "y")
