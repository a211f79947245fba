"""A moving average of weights, which training steps keep in place."""

from typing import Any, NamedTuple, Self

import numpy as np

from grenade._base.arrays import aligned_copy
from grenade._base.counters import STEPS
from grenade._base.types import Floats, Integers
from grenade._plan import Ports, operations
from grenade._running.signature import Signature
from grenade._running.weights import Kind, Weights


def lazy_tables(signature: Signature) -> dict[str, tuple[int, ...]]:
    """Their rows and the size of each, by key."""
    tables, entries = signature.tables, signature.parameters.entries
    return {key: entries[key].stored_shape for key in tables if tables[key] == "lazy"}


class Average(NamedTuple):
    parameters: Floats
    buffers: Floats
    steps: dict[str, Integers]
    """For each row of each lazy table: the step that its average has reached. The others have left
    its weights alone, and are made up for when it is next touched."""

    @classmethod
    def starting_at(cls, weights: Weights[Any]) -> Self:
        tables, now = lazy_tables(weights.blueprint), weights.counters[STEPS]
        steps = {key: np.full(rows, now) for key, (rows, _) in tables.items()}
        return cls(aligned_copy(weights.parameters), weights.buffers.copy(), steps)

    @property
    def ports(self) -> Ports:
        steps = {f"average:steps:{key}": each for key, each in self.steps.items()}
        return {"average:parameters": self.parameters, "average:buffers": self.buffers} | steps

    def copy(self) -> Self:
        steps = {key: each.copy() for key, each in self.steps.items()}
        return type(self)(aligned_copy(self.parameters), self.buffers.copy(), steps)

    def in_place_of(self, weights: Weights[Kind], decay: float) -> Weights[Kind]:
        """Those weights' average, in new arrays and with no optimizer state."""
        signature, own, now = weights.blueprint, self.copy(), weights.counters.item(STEPS)
        for key, shape in lazy_tables(signature).items():
            start = signature.parameters.entries[key].offset
            arrays = weights.parameters[start:], own.parameters[start:], own.steps[key]
            operations.call("catch_up_average", signature.dtype, *arrays, decay, *shape, now)
        return weights.without_optimizer()._replace(parameters=own.parameters, buffers=own.buffers)
