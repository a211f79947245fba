"""Parameters and gradients as traced code has them: a dict, with the arithmetic of `Tensors`."""

import math
import operator
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from grenade._base.errors import ShapeError
from grenade._base.tensors import Tensors, split_vector
from grenade._program import Array
from grenade._program.trees import KeptDict


class TracedTensors(KeptDict):
    __array_ufunc__ = None  # so that an array on the left defers to __rmul__

    def _combined(self, other: Any, function: Callable[[Any, Any], Any]) -> Any:
        if not isinstance(other, Mapping):
            return NotImplemented
        shapes = [{key: np.shape(x) for key, x in each.items()} for each in (self, other)]
        if shapes[0] != shapes[1]:
            raise ShapeError(f"the two sets of arrays differ: {shapes[0]} and {shapes[1]}")
        return TracedTensors({key: function(x, other[key]) for key, x in self.items()})

    def __add__(self, other: Any) -> Any:
        return self._combined(other, operator.add)

    def __radd__(self, other: Any) -> Any:
        """Lets `sum` start from 0."""
        return self if isinstance(other, int) and other == 0 else self + other

    def __sub__(self, other: Any) -> Any:
        return self._combined(other, operator.sub)

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def __mul__(self, factor: Any) -> Any:
        if isinstance(factor, Mapping) or np.ndim(factor):
            return NotImplemented
        return TracedTensors({key: x * factor for key, x in self.items()})

    __rmul__ = __mul__

    def __truediv__(self, divisor: Any) -> Any:
        return self * (1 / divisor)

    def __neg__(self) -> Any:
        return self * -1

    def norm(self) -> Any:
        return np.sqrt(sum(np.sum(x * x) for x in self.values()))

    def to_vector(self) -> Any:
        return np.concatenate([np.ravel(x) for x in self.values()])

    def from_vector(self, vector: Any) -> "TracedTensors":
        ends = np.cumsum([math.prod(x.shape) for x in self.values()]).tolist()
        if np.shape(vector) != (ends[-1],):
            raise ShapeError(f"the vector has shape {np.shape(vector)}, not {(ends[-1],)}")
        parts = zip(self.items(), np.split(vector, ends[:-1]), strict=True)
        return TracedTensors({key: part.reshape(x.shape).copy() for (key, x), part in parts})


@split_vector.register
def _split_traced(vector: Array, like: Tensors) -> TracedTensors:
    return TracedTensors(like).from_vector(vector)
