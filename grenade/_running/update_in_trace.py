"""`apply_update` in traced code, which runs the optimizer's two methods as it would any NumPy."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

from grenade._base.counters import STEPS, UPDATES
from grenade._base.errors import ShapeError
from grenade._base.statistics import Tracked, pooled_rows
from grenade._base.tensors import Layout, Tensors
from grenade._base.types import INT64
from grenade._model.binding import Binding
from grenade._model.operations import binding_of
from grenade._model.spec import ModelSpec
from grenade._optim.optimizer import Optimizer
from grenade._program import Array, Type, current
from grenade._program.numpy.arguments import operation
from grenade._program.operators import apply
from grenade._program.primitives.elementwise import cast, where
from grenade._program.primitives.movement import zeros
from grenade._program.primitives.sources import Load, constant, load
from grenade._program.recording import call_users
from grenade._program.simplify import dce
from grenade._program.trees import as_array, tree_map
from grenade._running.rules import SLOT, place_of, slot_layout, trained_by, turned
from grenade._running.weights import Weights

Slots: TypeAlias = dict[str, dict[str, Array]]
"""By the slot's name, and then by the parameter's key."""

COUNTERS = "own counters"
"""The port of a network's counters. Those that random numbers follow may be others."""


class StateOutline(NamedTuple):
    """All but the arrays of a network's optimizer state, as a key for programs."""

    optimizer: str = ""
    schedule: str | None = ""
    slots: tuple[str, ...] = ()
    untrained: frozenset[str] = frozenset()
    shapes: tuple[tuple[str, tuple[tuple[str, Any], ...]], ...] = ()

    @classmethod
    def of(cls, weights: Weights) -> Self:
        shapes = tuple((slot, (*own.items(),)) for slot, own in weights.shapes.items())
        return cls(
            weights.optimizer, weights.schedule, (*weights.slots,), weights.untrained, shapes
        )

    @property
    def own_shapes(self) -> dict[str, dict[str, Any]]:
        """As `Weights.shapes`."""
        return {slot: dict(pairs) for slot, pairs in self.shapes}

    def layouts(self, spec: ModelSpec) -> dict[str, Layout]:
        shapes = self.own_shapes
        return {slot: slot_layout(spec, shapes.get(slot), self.untrained) for slot in self.slots}


class TracedState(NamedTuple):
    outline: StateOutline
    counters: Array
    slots: Slots
    is_blank: bool = False
    """Whether the slots only hold a place until the first update, as in the state of a loop."""

    def blank_like(self, other: Self) -> Self:
        """For a loop whose step brings another optimizer."""
        slots = tree_map(lambda x: zeros(x.type._replace(batch=())), other.slots)
        return type(self)(other.outline, _restarted(self.counters), slots, is_blank=True)


def state_of(binding: Binding) -> TracedState:
    run, spec, dtype = binding.run, binding.run.owner, current().dtype
    if isinstance(run.updating, TracedState):
        return run.updating
    if isinstance(weights := run.source, Weights):
        slots = {
            name: Tensors(weights.layout_of(name), flat) for name, flat in weights.slots.items()
        }
        constants = tree_map(lambda x: as_array(x, dtype), slots)
        return TracedState(StateOutline.of(weights), constant(weights.counters), constants)
    if run.updating is None:  # an objective's network, whose state is the trainer's
        return TracedState(StateOutline(), zeros(Type((4,), INT64)), {})

    def loaded(slot: str, layout: Layout, key: str) -> Array:
        entry, place = layout.entries[key], place_of(run.prefix + SLOT + slot, layout, key)
        return cast(turned(Load(place, Type(entry.stored_shape, spec.dtype))(), entry), dtype)

    found = {
        slot: {
            k: loaded(slot, layout, k) for k, e in layout.entries.items() if e.offset is not None
        }
        for slot, layout in run.updating.layouts(spec).items()
    }
    return TracedState(run.updating, load(run.prefix + COUNTERS, Type((4,), INT64)), found)


def _restarted(counters: Any) -> Any:
    return counters * (np.arange(4) != UPDATES)


def updated(layer: Any, optimizer: Optimizer, gradients: Mapping[str, Any]) -> Any:
    if not isinstance(optimizer, Optimizer):
        raise TypeError(f"expected an optimizer, such as Adam(1e-3), not {optimizer!r:.80}")
    run, weights = _whole(layer._traced_anyway()).run, apply("parameters", layer)
    if optimizer._is_scheduled and run.source is not None:
        current().scheduled.append((run.source, optimizer))
    spec = run.owner
    if problems := spec.parameters.problems(gradients):
        raise ShapeError(f"the gradients do not fit: {'; '.join(problems)}")
    numbers = trained_by(spec, optimizer._rules)
    rules = {
        key: optimizer._members[numbers[key]] for key in sorted(numbers, key=numbers.__getitem__)
    }
    firsts = {key: call_users(rule.init, weights[key].copy()) for key, rule in rules.items()}
    states, counters = apply("optimizer_state", layer, optimizer._state_name, firsts)
    after = {}
    for key, rule in rules.items():
        old = weights[key], states[key]
        rate = getattr(rule.rate, "_traced", rule.rate)
        rate = call_users(rate, counters[STEPS]) if callable(rate) else rate
        given = tree_map(lambda x: apply("copy", x), (old[0], gradients[key], old[1]))
        after[key] = call_users(rule.update, *given, rate, counters[UPDATES])
        if spec.tables.get(key) == "lazy":
            after[key] = _where_touched(gradients[key], spec, key, after[key], old)
    own = [slot for key, rule in rules.items() if rule._is_traced for slot in states[key]]
    names = optimizer._state_name, optimizer._schedule, [*dict.fromkeys(own)]
    return apply("apply_update", layer, after, dict(gradients), counters, *names)


def _where_touched(gradient: Any, spec: ModelSpec, key: str, new: Any, old: Any) -> Any:
    is_touched = np.any(gradient != 0, 1 - spec.parameters.entries[key].transposed, keepdims=True)
    states = {slot: np.where(is_touched, new[1][slot], x) for slot, x in old[1].items()}
    return np.where(is_touched, new[0], old[0]), states


def _whole(binding: Binding) -> Binding:
    if binding.run.owner is None or binding.node is not binding.run.owner.root:
        raise TypeError("in traced code only a whole network has an optimizer; use with_parameters")
    return binding


def _by_slot(by_key: Any) -> Slots:
    slots: Slots = {}
    if not isinstance(by_key, Mapping) or not all(isinstance(s, Mapping) for s in by_key.values()):
        raise TypeError("an optimizer must give the state of each parameter as a dict of arrays")
    for key, state in by_key.items():
        for slot, x in state.items():
            slots.setdefault(slot, {})[key] = as_array(x)
    return slots


@operation("parameters")
def _parameters(layer: Any) -> dict[str, Array]:
    return binding_of(layer).arrays("parameter")


@operation("with_parameters")
def _with_parameters(layer: Any, parameters: Any, strict: Any) -> Any:
    binding = binding_of(layer).with_parameters(parameters, strict=bool(strict))
    return with_statistics_of(binding, parameters).layer


@operation("update_state")
def _update_state(layer: Any) -> tuple[Slots, Array]:
    state = state_of(_whole(binding_of(layer)))
    return state.slots, state.counters[STEPS]


@operation("optimizer_state")
def _optimizer_state(layer: Any, optimizer: Any, firsts: Any) -> tuple[Any, Array]:
    """Each parameter's state, and the counters. Another class of optimizer starts from `firsts`."""
    state, slots = state_of(_whole(binding_of(layer))), _by_slot(firsts)
    goes_on = state.outline.optimizer == optimizer

    def now(slot: str, key: str) -> Array:
        first, kept = slots[slot][key], state.slots.get(slot, {}).get(key)
        if not goes_on or kept is None or kept.shape != first.shape:
            return first
        kept = cast(kept, first.dtype)
        return where(state.counters[UPDATES] == 0, first, kept) if state.is_blank else kept

    states = {key: {slot: now(slot, key) for slot in own} for key, own in firsts.items()}
    return states, state.counters if goes_on else _restarted(state.counters)


@operation("apply_update")
def _apply_update(
    layer: Any, after: Any, gradients: Any, counters: Any, optimizer: Any, schedule: Any, own: Any
) -> Any:
    """`after` has each trained parameter's weight and state. The `own` slots have any shapes."""
    binding = _whole(binding_of(layer))
    if not isinstance(after, Mapping) or any(len(pair) != 2 for pair in after.values()):
        raise TypeError("an optimizer's update must return (weight, state)")
    slots = _by_slot({key: state for key, (_, state) in after.items()})
    slots = tree_map(lambda x: cast(x, current().dtype), slots)
    shapes = tuple((s, tuple((k, x.shape) for k, x in slots.get(s, {}).items())) for s in own)
    untrained = frozenset(binding.run.owner.parameters.entries.keys() - after.keys())
    outline = StateOutline(str(optimizer), str(schedule), (*slots,), untrained, shapes)
    for slot, layout in outline.layouts(binding.run.owner).items():  # as a network holds them
        held = ((key, entry) for key, entry in layout.entries.items() if entry.offset is not None)
        unused = {key: zeros(Type(entry.shape, current().dtype)) for key, entry in held}
        slots[slot] = unused | slots[slot]
    counters = as_array(counters, INT64) + np.isin(np.arange(4), [STEPS, UPDATES])
    binding = binding.with_parameters({key: w for key, (w, _) in after.items()}, strict=False)
    binding = with_statistics_of(binding, gradients)
    return binding._replace(
        run=binding.run.but(updating=TracedState(outline, counters, slots))
    ).layer


def with_statistics_of(binding: Binding, arrays: Mapping[str, Any]) -> Binding:
    """With its running statistics moved by the batches whose gradients led to those arrays."""
    spec, known = binding.run.owner, current().network_gradients
    if not (spec and spec.statistics and known and binding.node is spec.root):
        return binding
    traced = (x for x in arrays.values() if isinstance(x, Array))
    behind = {y for equation in dce(current().equations, traced) for y in equation.outputs}
    seen = [
        gradient.statistics
        for own, gradient in known.items()
        if gradient.spec is spec and not behind.isdisjoint(own)
    ]
    for call in zip(*seen, strict=False):
        rows = (cast(x, current().dtype).reshape(-1, 3) for _, x in call)
        binding = _tracking(binding, call[0][0], functools.reduce(pooled_rows, rows))
    return binding


def _tracking(binding: Binding, tracked: Tracked, statistics: Array) -> Binding:
    """As the kernel `track_statistics` does."""
    (count, mean, squares), before = statistics.T, binding.changing()
    moved = {}
    for key, least, seen in (tracked.mean, 0, mean), (tracked.variance, 1, squares / (count - 1)):
        moved[key] = where(
            count > least, before[key] + tracked.momentum * (seen - before[key]), before[key]
        )
    return binding.holding(moved)
