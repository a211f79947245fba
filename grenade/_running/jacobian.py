"""The Jacobian, as backward passes over copies of each sample."""

import math

import numpy as np

from grenade._base.shapes import resolve
from grenade._base.sparse import Sparse
from grenade._base.types import ArrayLike, Floats
from grenade._running import execution
from grenade._running.batch import as_batch
from grenade._running.samples import Samples, read_samples
from grenade._running.trimming import chunk_size
from grenade._running.weights import Weights


def jacobian(weights: Weights, x: ArrayLike, lengths: ArrayLike | None) -> Floats:
    spec = weights.spec
    input_shape, samples = spec.input_shape, read_samples(spec, x, lengths)
    if isinstance(samples.arrays[""], Sparse):
        raise TypeError("jacobian needs a dense input")
    count = samples.count
    input_shape, output_shape = (
        resolve(shape, samples.sizes) for shape in (input_shape, spec.output_shape)
    )
    outputs, chunk = math.prod(output_shape), chunk_size(spec, samples.sizes)
    shape = (*(() if samples.single else (count,)), *output_shape, *input_shape)
    if spec.is_random_in_inference:
        return _of_one_draw(weights, samples, outputs).reshape(shape)
    # Row i is the gradient of output i % outputs of sample i // outputs.
    rows = np.empty((count * outputs, *input_shape), spec.dtype)
    for start in range(0, len(rows), chunk):
        sample, output = np.divmod(np.arange(start, min(start + chunk, len(rows))), outputs)
        batch = as_batch(spec, samples[sample], None)
        tape, y = execution.forwards(weights, batch, False)
        y.fill(0)
        y.reshape(len(y), outputs)[np.arange(len(y)), output] = 1
        _, dx = execution.backwards(tape, tape._passes.backward_to_input, y)
        rows[start : start + chunk] = dx
    return rows.reshape(shape)


def _of_one_draw(weights: Weights, samples: Samples, outputs: int) -> Floats:
    """Copies of a sample would each draw other numbers, so here one tape serves every output."""
    tape, y = execution.forwards(weights, as_batch(weights.spec, samples[:], None), False)
    rows = []
    for output in range(outputs):
        y.fill(0)
        y.reshape(len(y), outputs)[:, output] = 1
        rows.append(execution.backwards(tape, tape._passes.backward_to_input, y)[1])
    return np.stack(rows, axis=1)
