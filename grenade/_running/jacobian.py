"""The Jacobian, as backward passes over copies of each sample."""

import math
from typing import Any

import numpy as np

from grenade._base.shapes import resolve
from grenade._base.types import ArrayLike, Floats
from grenade._running import execution, inference
from grenade._running.batch import as_samples, read_batch, read_lengths
from grenade._running.weights import Weights


def jacobian(weights: Weights[Any], x: ArrayLike, lengths: ArrayLike | None) -> Floats:
    signature = weights.blueprint
    samples, single = as_samples(signature, x, lengths)
    if not isinstance(samples, np.ndarray):
        raise TypeError("jacobian needs a dense input")
    samples = samples[None] if single else samples
    count, steps = samples.shape[:2]
    if lengths is not None:
        lengths = read_lengths(signature, lengths, None if single else count, steps)
    output_shape = resolve(signature.output_shape, steps)
    outputs, chunk = math.prod(output_shape), inference.chunk_size(signature, steps)
    # Row i is the gradient of output i % outputs of sample i // outputs.
    rows = np.empty((count * outputs, *samples.shape[1:]), signature.dtype)
    for start in range(0, len(rows), chunk):
        sample, output = np.divmod(np.arange(start, min(start + chunk, len(rows))), outputs)
        batch = read_batch(
            signature, samples[sample], None if lengths is None else lengths[sample], None
        )
        tape, y = execution.forwards(weights, batch, False, None)
        y.fill(0)
        y.reshape(len(y), outputs)[np.arange(len(y)), output] = 1
        _, dx = execution.backwards(tape, tape._passes.backward_to_input, y)
        rows[start : start + chunk] = dx
    return rows.reshape((*(() if single else (count,)), *output_shape, *samples.shape[1:]))
