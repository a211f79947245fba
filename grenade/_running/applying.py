"""Applies gradients to weights, giving new ones."""

from typing import Any

from grenade._base import runtime
from grenade._base.arrays import plain
from grenade._base.errors import ShapeError
from grenade._base.tensors import Rows, Tensors
from grenade._model.blueprint import Blueprint
from grenade._optim.optimizer import Optimizer
from grenade._plan import Ports
from grenade._plan.shortcuts import shortcut_for
from grenade._running import programs
from grenade._running.weights import STEPS, Weights


def update_ports(weights: Weights, optimizer: Optimizer) -> Ports:
    """The ports that an update reads, apart from the gradients."""
    ports = {
        "parameters": weights.parameters,
        "buffers": weights.buffers,
        "counters": weights.counters,
        "settings": optimizer._settings_at(weights.counters.item(STEPS))
        if callable(optimizer.rate)
        else optimizer._fixed_settings,
    }
    ports.update(weights.slots)
    return ports


def add_gradient_ports(blueprint: Blueprint, gradients: Any, ports: Ports) -> None:
    """Takes any mapping with the parameters' names and shapes."""
    layout, dtype = blueprint.gradients, blueprint.dtype
    is_ours = type(gradients) is Tensors and gradients._layout.matches(layout)
    if is_ours and gradients._rows.keys() == blueprint.tables.keys():
        ports["gradients"], rows = plain(gradients._flat, dtype), gradients._rows
    else:
        if not hasattr(gradients, "keys"):
            raise TypeError(
                f"gradients must be a mapping of arrays, not {type(gradients).__name__}"
            )
        if problems := layout.problems(gradients):
            raise ShapeError(f"the gradients do not fit the parameters: {'; '.join(problems)}")
        dense = Tensors(layout.complete, layout.complete.gather(gradients, dtype))
        ports["gradients"] = layout.gather(dense, dtype)
        rows = {key: Rows.of(*dense.touched_rows(key)) for key in blueprint.tables}
    for key, (touched, sums) in rows.items():
        ports[f"gradients:touched:{key}"] = touched
        ports[f"gradients:sums:{key}"] = plain(sums, dtype)
    statistics = getattr(gradients, "_statistics", None)
    if statistics is not None and statistics.size == blueprint.statistics_size:
        ports["statistics"] = statistics


def updated(weights: Weights, optimizer: Optimizer, gradients: Any) -> Weights:
    if not isinstance(optimizer, Optimizer):
        raise TypeError(f"expected an optimizer, such as Adam(1e-3), not {optimizer!r:.80}")
    weights = weights.ready_for(*optimizer._state)
    blueprint, rule = weights.blueprint, optimizer._rule
    ports = update_ports(weights, optimizer)
    is_plain = type(gradients) is Tensors and gradients._layout is blueprint.gradients
    shortcut = blueprint.shortcuts.get((rule, runtime.kernels))
    if shortcut and is_plain and (found := shortcut(gradients._flat, *ports.values())):
        parameters, counters, *new_slots = found
        state = dict(zip(weights.slots, new_slots, strict=True))
        return Weights(blueprint, parameters, weights.buffers, counters, weights.optimizer, state)
    inputs = "gradients", *ports
    add_gradient_ports(blueprint, gradients, ports)
    tracks = "statistics" in ports
    key = rule, tracks, runtime.kernels
    plan = blueprint.cached(key, programs.update, rule, tracks, False)
    plan.run(ports, 0, 0, 0)
    if shortcut is None and not blueprint.statistics:
        outputs = ["new:" + name for name in ("parameters", "counters", *weights.slots)]
        shortcut = shortcut_for(plan, ports, (0, 0), inputs, outputs)
        blueprint.shortcuts.keep((rule, runtime.kernels), shortcut)
    slots = weights.slots.copy()
    for name in slots if blueprint.parameters.size else ():
        slots[name] = ports["new:" + name]
    return Weights(
        blueprint,
        ports.get("new:parameters", weights.parameters),
        ports.get("new:buffers", weights.buffers),
        ports["new:counters"],
        weights.optimizer,
        slots,
    )
