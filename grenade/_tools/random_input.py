"""Made-up samples, for the tools that run a layer without the user's data."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from grenade._base.naming import untagged
from grenade._model.spec import ModelSpec
from grenade.layers import Embedding


def random_input(spec: ModelSpec, samples: int, steps: int, rng: "np.random.Generator") -> Any:
    """An array for each input, with `steps` along any time axis."""
    shapes = {
        tag: [steps if axis == "time" else axis for axis in shape]
        for tag, shape in spec.inputs.items()
    }
    return untagged({tag: _drawn(spec, (samples, *shape), rng) for tag, shape in shapes.items()})


def _drawn(spec: ModelSpec, shape: tuple[Any, ...], rng: "np.random.Generator") -> NDArray[Any]:
    """Standard normal numbers or, if any are indices, rows that every table has and learns."""
    tables = [node.layer for node in spec.nodes if isinstance(node.layer, Embedding)]
    if not tables:
        if spec.takes_indices:  # of arrays that say nothing of their size
            return np.zeros(shape, np.int64)
        return rng.standard_normal(shape).astype(spec.dtype)
    count = min(table.count for table in tables)
    indices = rng.integers(count, size=shape)
    for padding in {table.padding_index for table in tables} - {None}:
        indices = np.where(indices == padding, (indices + 1) % count, indices)
    return indices
