"""A moving average of weights, which training steps keep in place."""

from typing import NamedTuple, Self

import numpy as np

from grenade._base.arrays import aligned_copy
from grenade._base.counters import STEPS
from grenade._base.types import Floats, Integers
from grenade._model.spec import ModelSpec
from grenade._plan import Ports, operations
from grenade._running.weights import Weights


def lazy_tables(spec: ModelSpec) -> dict[str, tuple[int, ...]]:
    """Their rows and the size of each, by key."""
    tables, entries = spec.tables, spec.parameters.entries
    return {key: entries[key].stored_shape for key in tables if tables[key] == "lazy"}


class Average(NamedTuple):
    parameters: Floats
    buffers: Floats
    steps: dict[str, Integers]
    """For each row of each lazy table: the step that its average has reached. The others have left
    its weights alone, and are made up for when it is next touched."""

    @classmethod
    def starting_at(cls, weights: Weights) -> Self:
        tables, now = lazy_tables(weights.spec), weights.counters[STEPS]
        steps = {key: np.full(rows, now) for key, (rows, _) in tables.items()}
        return cls(aligned_copy(weights.parameters), weights.buffers.copy(), steps)

    @property
    def ports(self) -> Ports:
        steps = {f"average:steps:{key}": each for key, each in self.steps.items()}
        return {"average:parameters": self.parameters, "average:buffers": self.buffers} | steps

    def copy(self) -> Self:
        steps = {key: each.copy() for key, each in self.steps.items()}
        return type(self)(aligned_copy(self.parameters), self.buffers.copy(), steps)

    def in_place_of(self, weights: Weights, decay: float) -> Weights:
        """Those weights' average, in new arrays and with no optimizer state."""
        spec, own, now = weights.spec, self.copy(), weights.counters.item(STEPS)
        for key, shape in lazy_tables(spec).items():
            start = spec.parameters.entries[key].offset
            arrays = weights.parameters[start:], own.parameters[start:], own.steps[key]
            operations.call("catch_up_average", spec.dtype, *arrays, decay, *shape, now)
        return weights.without_optimizer()._replace(parameters=own.parameters, buffers=own.buffers)
