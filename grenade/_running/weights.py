"""All the arrays of an initialized layer, each kind in one flat vector."""

from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from grenade._base.arrays import aligned_copy, as_numbers
from grenade._base.counters import (
    FIRST_SAMPLE,
    STEPS,
    UPDATES,
    Draws,
    counters_from,
    new_draws,
    next_counters,
)
from grenade._base.errors import ShapeError
from grenade._base.tensors import Layout
from grenade._base.types import Floats, Integers
from grenade._batch.columns import Columns, check_columns
from grenade._model.binding import warn_of_unknown
from grenade._model.spec import ModelSpec
from grenade._model.tree import Node
from grenade._optim.optimizer import Optimizer
from grenade._optim.rule import Rules
from grenade._plan import Ports, operations
from grenade._running.packing import NOT_PACKED, Packed
from grenade._running.rules import SLOT, Shapes, first_state, slot_layout, slot_shapes

PORTS = "parameters", "buffers", "counters"


class Weights(NamedTuple):
    """Nothing writes to these arrays, except a Trainer to its own copy."""

    spec: ModelSpec
    parameters: Floats
    buffers: Floats
    counters: Integers
    draws: Draws
    """Neither saved nor compared. An update starts another."""
    columns: Columns = MappingProxyType({})
    optimizer: str = ""
    """The name of the class of optimizer whose state is in `slots`."""
    schedule: str | None = ""
    """The name of that optimizer's schedule, if any. None where an older file does not say."""
    slots: Mapping[str, Floats] = MappingProxyType({})
    untrained: frozenset[str] = frozenset()
    """The parameters that the slots leave out."""
    packed: Packed = NOT_PACKED
    """Only inference reads it."""
    shapes: Mapping[str, Shapes] = MappingProxyType({})
    """For the slots of rules in NumPy, which need not be shaped as the parameters."""

    def layout_of(self, slot: str) -> Layout:
        return slot_layout(self.spec, self.shapes.get(slot), self.untrained)

    @property
    def slot_ports(self) -> Ports:
        return {SLOT + name: slot for name, slot in self.slots.items()}

    @property
    def ports(self) -> Ports:
        return {"parameters": self.parameters, "buffers": self.buffers, "counters": self.counters}

    @property
    def inference_ports(self) -> Ports:
        return self.ports | self.packed.ports

    def for_call(self, x: object, training: bool, seed: int | None) -> Self:
        """The weights for a user's call on x, with the counters that it is to draw from."""
        if self.columns and type(x) is not np.ndarray:
            check_columns(self.columns, x)
        if seed is not None:
            return self._replace(counters=counters_from(seed))
        if self.spec.is_random if training else self.spec.is_random_in_inference:
            return self.drawing_afresh(training)
        return self

    def drawing_afresh(self, training: bool) -> Self:
        return self._replace(counters=next_counters(self.draws, self.counters, training))

    def part(self, index: int) -> Self:
        """Views of the arrays of one part of a block."""
        spec, node = self.spec.part(index), self.spec.root.children[index]
        untrained = frozenset(k for k in spec.parameters.entries if node.key(k) in self.untrained)
        shapes = {
            name: {k: own[node.key(k)] for k in spec.parameters.entries if node.key(k) in own}
            for name, own in self.shapes.items()
        }
        spans = {
            name: _span(node, self.layout_of(name), slot_layout(spec, shapes.get(name), untrained))
            for name in self.slots
        }
        return self._replace(
            spec=spec,
            parameters=self.parameters[_span(node, self.spec.parameters, spec.parameters)],
            buffers=self.buffers[_span(node, self.spec.buffers, spec.buffers)],
            columns={},
            slots={name: slot[spans[name]] for name, slot in self.slots.items()},
            untrained=untrained,
            shapes=shapes,
        )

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
        arrays = self.parameters, self.buffers, self.counters
        state = self.optimizer, dict(self.slots), self.untrained, self.schedule
        int8 = self.packed.memory if self.spec.in_int8 else None
        return _restored, (self.spec, *arrays, *state, dict(self.columns), int8, dict(self.shapes))

    def equals(self, other: Self) -> bool:
        """Whether they would give the same results, in training too."""

        def arrays(weights: Self) -> tuple[Floats | Integers, ...]:
            return weights.parameters, weights.buffers, weights.counters, *weights.slots.values()

        return (
            self.spec.settings == other.spec.settings
            and (self.optimizer, *self.slots) == (other.optimizer, *other.slots)
            and self.shapes == other.shapes
            and all(map(np.array_equal, arrays(self), arrays(other)))
            and (not self.spec.in_int8 or np.array_equal(self.packed.memory, other.packed.memory))
        )

    def ready_for(self, optimizer: Optimizer, rules: Rules) -> Self:
        """With just the slots of its `rules`. Another class of optimizer starts from `init`."""
        name, untrained = optimizer._state_name, self.spec.untrained_by(rules)
        shapes = slot_shapes(self.spec, rules) if optimizer._is_traced else {}
        wanted = name, rules.slots, untrained, shapes
        if wanted == (self.optimizer, tuple(self.slots), self.untrained, self.shapes):
            return self
        ready = self._replace(
            counters=self.counters.copy(),
            optimizer=name,
            slots=first_state(self.spec, rules, self.parameters),
            untrained=untrained,
            shapes=shapes,
        )
        if name != self.optimizer:
            ready.counters[UPDATES] = 0
            return ready
        for slot in ready.slots.keys() & self.slots.keys():
            old, new = self.layout_of(slot), ready.layout_of(slot)
            for key, entry in new.entries.items():
                before = old.entries[key]
                if None not in (entry.offset, before.offset) and entry.shape == before.shape:
                    new.view(ready.slots[slot], key)[...] = old.view(self.slots[slot], key)
        return ready

    def without_optimizer(self) -> Self:
        counters = self.counters.copy()
        counters[UPDATES] = 0
        return self._replace(
            counters=counters, optimizer="", slots={}, untrained=frozenset(), shapes={}
        )

    def check_schedule(self, optimizer: Optimizer) -> None:
        """Refuses a schedule that is new to weights which have been trained already."""
        if self.schedule is None:
            is_same = self.optimizer == optimizer._state_name
        else:
            is_same = self.schedule == optimizer._schedule
        optimizer._check_start(self.counters.item(STEPS), is_new=not is_same)

    def replaced(self, arrays: Mapping[str, object], *, strict: bool) -> Self:
        """With copies of those arrays, among which `strict` needs every parameter."""
        parameters, buffers = self.spec.parameters, self.spec.buffers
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
        dtype = self.spec.dtype
        return self._replace(
            parameters=parameters.gather(given, dtype), buffers=buffers.gather(tracked, dtype)
        )


def lazy_tables(spec: ModelSpec) -> dict[str, tuple[int, ...]]:
    """The count of rows and the size of each, for each table that is updated lazily, by key."""
    tables, entries = spec.tables, spec.parameters.entries
    return {key: entries[key].stored_shape for key in tables if tables[key] == "lazy"}


class Average(NamedTuple):
    """A moving average of weights, which training steps keep in place."""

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
        """The average as weights, in new arrays and with no optimizer state."""
        spec, own, now = weights.spec, self.copy(), weights.counters.item(STEPS)
        for key, shape in lazy_tables(spec).items():
            start = spec.parameters.entries[key].offset
            arrays = weights.parameters[start:], own.parameters[start:], own.steps[key]
            operations.call("catch_up_average", spec.dtype, *arrays, decay, *shape, now)
        return weights.without_optimizer()._replace(parameters=own.parameters, buffers=own.buffers)


def _span(node: Node, whole: Layout, part: Layout) -> slice:
    """Where the arrays of a part lie among those of the block that it is in."""
    for key, entry in part.entries.items():
        if entry.offset is not None:
            start = whole.entries[node.key(key)].offset or 0
            return slice(start, start + part.size)
    return slice(0, 0)


def _restored(
    spec: ModelSpec,
    parameters: Floats,
    buffers: Floats,
    counters: Integers,
    optimizer: str,
    slots: dict[str, Floats],
    untrained: frozenset[str] = frozenset(),
    schedule: str | None = None,
    columns: Columns = MappingProxyType({}),
    int8: NDArray[np.uint8] | None = None,
    shapes: Mapping[str, Shapes] = MappingProxyType({}),
) -> Weights:
    """The estimators that releases pickled name this function, with its first six arguments."""
    weights = Weights(
        spec,
        parameters,
        buffers,
        counters,
        new_draws(),
        columns,
        optimizer,
        schedule,
        slots,
        untrained,
        NOT_PACKED if int8 is None else Packed(aligned_copy(int8)),
        shapes,
    )
    # Pickle returns arrays wherever they fall, and the kernels want them on cache lines.
    return weights.copy()
