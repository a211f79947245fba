"""Made-up samples, for the tools that run a layer without the user's data."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from grenade._base.shapes import resolve
from grenade._model.blueprint import Blueprint
from grenade.layers import Embedding


def random_input(
    blueprint: Blueprint, samples: int, steps: int, rng: "np.random.Generator"
) -> NDArray[Any]:
    """Standard normal numbers or, if any are indices, rows that every table has and learns."""
    shape = samples, *resolve(blueprint.input_shape, steps)
    tables = [node.layer for node in blueprint.nodes if isinstance(node.layer, Embedding)]
    if not tables:
        return rng.standard_normal(shape).astype(blueprint.dtype)
    count = min(table.count for table in tables)
    indices = rng.integers(count, size=shape)
    for padding in {table.padding_index for table in tables} - {None}:
        indices = np.where(indices == padding, (indices + 1) % count, indices)
    return indices
