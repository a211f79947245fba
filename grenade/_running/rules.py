"""An optimizer's rules on one network: which serves each parameter, and the state that it keeps."""

from collections.abc import Hashable, Mapping
from typing import TypeAlias

from grenade._base import runtime
from grenade._base.arrays import aligned_zeros
from grenade._base.counters import FROM_SEED_0
from grenade._base.tensors import Entry, Layout
from grenade._base.types import Floats
from grenade._model.spec import ModelSpec
from grenade._optim.optimizer import Optimizer
from grenade._optim.recorded import RecordedRule, Updated
from grenade._optim.rule import Rules
from grenade._plan import Graph, Plan, make_plan, plan_options_for
from grenade._program import Array, Trace, Type, emit
from grenade._program.primitives.elementwise import cast
from grenade._program.primitives.movement import transpose
from grenade._program.primitives.sources import Load, Place, store

Shapes: TypeAlias = Mapping[str, tuple[int, ...]]
"""The arrays of one slot, by the keys of the parameters that have one."""

SLOT = "slot:"
"""Begins the name of each slot's port."""


def trained_by(spec: ModelSpec, rules: Rules) -> dict[str, int]:
    """The number of each parameter's rule, for those that are neither frozen nor held."""
    assigned = rules.assigned(spec.parameters.entries).items()
    return {key: rule for key, rule in assigned if rule is not None and key not in spec.frozen}


def rules_on(spec: ModelSpec, optimizer: Optimizer) -> Rules:
    """The optimizer's rules, with those that are written in NumPy recorded afresh."""
    rules = optimizer._rules
    if not optimizer._is_traced:
        return rules
    each, trained = list(rules.each), trained_by(spec, rules)
    for number, member in enumerate(optimizer._members):
        if member._is_traced:
            own = {key: _as_updated(spec, key) for key in trained if trained[key] == number}
            recorded = RecordedRule(member, own, spec.dtype)
            each[number] = each[number]._replace(slots=recorded.slots, recorded=recorded)
    return rules._replace(each=tuple(each))


def remembered_rules(spec: ModelSpec, optimizer: Optimizer) -> Rules:
    """As `rules_on`, and recorded again only when a value that they capture has changed."""
    key: Hashable = "rules", optimizer
    try:
        hash(key)
    except TypeError:  # a setting is an array, so it goes by its id, and the entry keeps it alive
        key = "rules", id(optimizer)
    _, latest = spec.cached(key, lambda _: (optimizer, [rules_on(spec, optimizer)]))
    if latest[0].are_stale():
        latest[0] = rules_on(spec, optimizer)
    return latest[0]


def _as_updated(spec: ModelSpec, key: str) -> Updated:
    entry = spec.parameters.entries[key]
    return Updated(entry.shape, int(entry.transposed) if spec.tables.get(key) == "lazy" else None)


def slot_shapes(spec: ModelSpec, rules: Rules) -> Mapping[str, Shapes]:
    """For the slots that a rule in NumPy has. Any other is shaped as the trained parameters."""
    return spec.cached(("slot shapes", rules), _slot_shapes, rules)


def _slot_shapes(spec: ModelSpec, rules: Rules) -> Mapping[str, Shapes]:
    shapes: dict[str, dict[str, tuple[int, ...]]]
    shapes = {slot: {} for rule in rules.each if rule.recorded for slot in rule.recorded.slots}
    for key, number in trained_by(spec, rules).items():
        rule = rules.each[number]
        for slot in shapes.keys() & rule.slots_of(key):
            own = rule.recorded.state_types[key][slot] if rule.recorded else None
            shapes[slot][key] = (own or spec.parameters.entries[key]).shape  # type: ignore[assignment]
    return shapes


def slot_layout(spec: ModelSpec, shapes: Shapes | None, untrained: frozenset[str]) -> Layout:
    """An array of a parameter's shape lies as that does, even if it is column by column."""
    if shapes is None:
        return spec.parameters_without(untrained)
    entries = spec.parameters.entries
    own = {key: Entry(shape, None) for key, shape in shapes.items() if shape != entries[key].shape}
    return Layout((entries | own).items(), frozenset(entries.keys() - shapes.keys()))


def layouts_by_port(spec: ModelSpec, rules: Rules) -> dict[str, Layout]:
    """Of the parameters, and of each slot."""
    shapes, untrained = slot_shapes(spec, rules), spec.untrained_by(rules)
    slots = {SLOT + slot: slot_layout(spec, shapes.get(slot), untrained) for slot in rules.slots}
    return {"parameters": spec.parameters, **slots}


def place_of(port: str, layout: Layout, key: str) -> Place:
    return Place(port, layout.size, layout.entries[key].offset or 0)


def turned(x: Array, entry: Entry) -> Array:
    """From the way that an array lies to the way that users see it, or back."""
    return transpose(x, 1, 0) if entry.transposed else x


def first_state(spec: ModelSpec, rules: Rules, parameters: Floats) -> dict[str, Floats]:
    """Each slot as it starts: what `init` gives, and zeros for the kernels."""
    _, *layouts = layouts_by_port(spec, rules).items()
    ports = {port: aligned_zeros(layout.size, spec.dtype) for port, layout in layouts}
    if slot_shapes(spec, rules):
        plan = spec.cached(("init", rules, runtime.kernels), _init_plan, rules)
        plan.run({"parameters": parameters, "counters": FROM_SEED_0, **ports})
    return dict(zip(rules.slots, ports.values(), strict=True))


def _init_plan(spec: ModelSpec, rules: Rules) -> Plan:
    layouts = layouts_by_port(spec, rules)
    with Trace(spec.dtype) as trace:
        for key, number in trained_by(spec, rules).items():
            if recorded := rules.each[number].recorded:
                entry, place = (
                    spec.parameters.entries[key],
                    place_of("parameters", spec.parameters, key),
                )
                weight = Load(place, Type(entry.stored_shape, spec.dtype))()
                for slot, array in recorded.init(key, turned(weight, entry)).items():
                    layout = layouts[SLOT + slot]
                    stored = turned(cast(array, spec.dtype), layout.entries[key])
                    store(place_of(SLOT + slot, layout, key), stored)
    emit(trace.equations, graph := Graph(spec.dtype))
    return make_plan(graph.instructions, plan_options_for(1, spec.dtype))
