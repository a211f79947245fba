"""All the arrays of an initialized layer, each kind in one flat vector."""

import secrets
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Generic, NamedTuple, Self, TypeVar

import numpy as np

from grenade._base.arrays import aligned_copy, aligned_zeros, as_numbers
from grenade._base.errors import ShapeError
from grenade._base.types import Floats, Integers
from grenade._base.warnings import warn
from grenade._plan import Ports
from grenade._running.signature import Signature

STEPS, UPDATES, SEED, FIRST_SAMPLE = range(4)  # as in the engine's Counters
PORTS = "parameters", "buffers", "counters"

Kind = TypeVar("Kind", bound=Signature)


class Weights(NamedTuple, Generic[Kind]):
    """Nothing writes to these arrays, except a Trainer to its own copy."""

    blueprint: Kind
    parameters: Floats
    buffers: Floats
    counters: Integers
    optimizer: str
    """The name of the class of optimizer whose state is in `slots`."""
    slots: dict[str, Floats]

    @property
    def ports(self) -> Ports:
        return {"parameters": self.parameters, "buffers": self.buffers, "counters": self.counters}

    def starting_at(self, sample: int) -> Self:
        """For a part of a batch, whose random numbers follow each sample's place in the whole."""
        counters = self.counters.copy()
        counters[FIRST_SAMPLE] = sample
        return self._replace(counters=counters)

    def copy(self) -> Self:
        return self._replace(
            parameters=aligned_copy(self.parameters),
            buffers=self.buffers.copy(),
            counters=self.counters.copy(),
            slots={name: aligned_copy(slot) for name, slot in self.slots.items()},
        )

    def __reduce__(self) -> tuple[Callable[..., object], tuple[object, ...]]:
        return _restored, tuple(self)

    def equals(self, other: Self) -> bool:
        """Whether they would give the same results, in training too."""

        def arrays(weights: Self) -> tuple[Floats | Integers, ...]:
            return weights.parameters, weights.buffers, weights.counters, *weights.slots.values()

        return (
            self.blueprint.settings == other.blueprint.settings
            and (self.optimizer, *self.slots) == (other.optimizer, *other.slots)
            and all(map(np.array_equal, arrays(self), arrays(other)))
        )

    def ready_for(self, optimizer: str, slots: tuple[str, ...]) -> Self:
        """With just these slots. Another class of optimizer starts from nothing."""
        if optimizer == self.optimizer and slots == tuple(self.slots):
            return self
        counters, kept = self.counters.copy(), self.slots
        if optimizer != self.optimizer:
            counters[UPDATES], kept = 0, {}
        size, dtype = self.parameters.size, self.parameters.dtype
        ready = {name: kept[name] if name in kept else aligned_zeros(size, dtype) for name in slots}
        return self._replace(counters=counters, optimizer=optimizer, slots=ready)

    def replaced(self, arrays: Mapping[str, object], *, strict: bool) -> Self:
        """With copies of those arrays, among which `strict` needs every parameter."""
        parameters, buffers = self.blueprint.parameters, self.blueprint.buffers
        given = {name: buffers.view(self.buffers, name) for name in buffers.entries}
        if not strict:
            given |= {name: parameters.view(self.parameters, name) for name in parameters.entries}
        given |= {
            name: as_numbers(array, repr(name))
            for name, array in arrays.items()
            # PyTorch's count of batches has no use here.
            if str(name).replace("num_batches_tracked", "running_mean") not in buffers.entries
            or name in buffers.entries
        }
        if not strict:
            known = [*parameters.entries, *buffers.entries]
            warn_of_unknown(given, known)
            given = {name: given[name] for name in known}
        tracked = {name: given.pop(name) for name in buffers.entries}
        if problems := parameters.problems(given) + buffers.problems(tracked):
            raise ShapeError(f"the parameters do not fit: {'; '.join(problems)}")
        dtype = self.blueprint.dtype
        return self._replace(
            parameters=parameters.gather(given, dtype), buffers=buffers.gather(tracked, dtype)
        )


def warn_of_unknown(given: Iterable[str], known: Iterable[str]) -> None:
    """PyTorch passes over these when it is not strict, but they may be misspelt."""
    if unknown := sorted(map(repr, {*given} - {*known})):
        shown = ", ".join(unknown[:8]) + (", ..." if len(unknown) > 8 else "")
        warn(f"with_parameters has ignored keys that the layer lacks: {shown}")


def _restored(*fields: Any) -> Weights[Any]:
    """Pickle returns arrays wherever they fall, and the kernels want them on cache lines."""
    return Weights(*fields).copy()


def as_seed(seed: object) -> int:
    """The seed as the engine holds it, or a random one for None."""
    if seed is None:
        return secrets.randbits(63)
    if not isinstance(seed, int | np.integer) or isinstance(seed, bool):
        raise TypeError(f"seed must be an int or None, not {seed!r}")
    if seed < 0:
        raise ValueError(f"seed must not be negative, and is {seed}")
    return int(seed) % 2**63
