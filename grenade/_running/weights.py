"""All the arrays of an initialized layer, each kind in one flat vector."""

import secrets
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from grenade._base.arrays import aligned_copy, aligned_zeros, as_numbers
from grenade._base.errors import ShapeError
from grenade._base.runtime import native
from grenade._base.types import Floats, Integers
from grenade._model.blueprint import Blueprint, Node

STEPS, UPDATES, SEED, FIRST_SAMPLE = range(4)  # as in the engine's Counters


class Weights(NamedTuple):
    """Nothing writes to these arrays, except a Trainer to its own copy."""

    blueprint: Blueprint
    parameters: Floats
    buffers: Floats
    counters: Integers
    optimizer: str
    """The name of the class of optimizer whose state is in `slots`."""
    slots: dict[str, Floats]

    def copy(self) -> "Weights":
        return self._replace(
            parameters=aligned_copy(self.parameters),
            buffers=self.buffers.copy(),
            counters=self.counters.copy(),
            slots={name: aligned_copy(slot) for name, slot in self.slots.items()},
        )

    def __reduce__(self) -> tuple[Callable[..., "Weights"], tuple[object, ...]]:
        return _restored, tuple(self)

    def equals(self, other: "Weights") -> bool:
        """Whether they would give the same results, in training too."""

        def settings(weights: Weights) -> tuple[object, ...]:
            own = weights.blueprint
            return own.description._portable(), own.input_shape, own.dtype, own.precision

        def arrays(weights: Weights) -> tuple[Floats | Integers, ...]:
            return weights.parameters, weights.buffers, weights.counters, *weights.slots.values()

        return (
            settings(self) == settings(other)
            and (self.optimizer, *self.slots) == (other.optimizer, *other.slots)
            and all(map(np.array_equal, arrays(self), arrays(other)))
        )

    def ready_for(self, optimizer: str, slots: tuple[str, ...]) -> "Weights":
        """With just these slots. Another class of optimizer starts from nothing."""
        if optimizer == self.optimizer and slots == tuple(self.slots):
            return self
        counters, kept = self.counters.copy(), self.slots
        if optimizer != self.optimizer:
            counters[UPDATES], kept = 0, {}
        size, dtype = self.parameters.size, self.parameters.dtype
        ready = {name: kept[name] if name in kept else aligned_zeros(size, dtype) for name in slots}
        return self._replace(counters=counters, optimizer=optimizer, slots=ready)

    def part(self, index: int) -> "Weights":
        """Views of the arrays of one part of a block."""
        blueprint, parameters, buffers = self.blueprint.part(index)
        slots = {name: slot[parameters] for name, slot in self.slots.items()}
        return Weights(
            blueprint,
            self.parameters[parameters],
            self.buffers[buffers],
            self.counters,
            self.optimizer,
            slots,
        )

    def replaced(self, arrays: Mapping[str, object]) -> "Weights":
        """With copies of every parameter, and of those buffers that are given."""
        parameters, buffers = self.blueprint.parameters, self.blueprint.buffers
        given = {name: buffers.view(self.buffers, name) for name in buffers.entries} | {
            name: as_numbers(array, repr(name))
            for name, array in arrays.items()
            # PyTorch's count of batches has no use here.
            if str(name).replace("num_batches_tracked", "running_mean") not in buffers.entries
            or name in buffers.entries
        }
        tracked = {name: given.pop(name) for name in buffers.entries}
        if problems := parameters.problems(given) + buffers.problems(tracked):
            raise ShapeError(f"the parameters do not fit: {'; '.join(problems)}")
        dtype = self.blueprint.dtype
        return self._replace(
            parameters=parameters.gather(given, dtype), buffers=buffers.gather(tracked, dtype)
        )


def _restored(*fields: Any) -> Weights:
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


def initial_weights(blueprint: Blueprint, given: Node, seed: int) -> Weights:
    """Draws weights for each layer of `given`, the blueprint's tree as the user built it, unless
    that layer already has some."""
    layouts = {"parameter": blueprint.parameters, "buffer": blueprint.buffers}
    flat = {role: native.empty(layout.size, blueprint.dtype) for role, layout in layouts.items()}
    rng = np.random.default_rng(seed)

    def fill(node: Node) -> None:
        layer = node.layer
        has_weights = layer._weights is not None
        arrays = (
            {**layer.parameters, **layer.buffers} if has_weights else layer._draw(node.shape, rng)
        )
        for name, given in arrays.items():
            key, array = node.key(name), as_numbers(given, f"the {name} of {node.place}")
            role = "buffer" if key in blueprint.buffers.entries else "parameter"
            target = layouts[role].view(flat[role], key)
            if array.shape != target.shape:
                raise ShapeError(
                    f"{node.place} needs a {name} of shape {target.shape}, and has {array.shape}"
                )
            target[...] = array
        for child in () if has_weights else node.children:
            fill(child)

    fill(given)
    counters = np.array([0, 0, seed, 0], np.int64)
    return Weights(blueprint, flat["parameter"], flat["buffer"], counters, "", {})
