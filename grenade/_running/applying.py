"""Applies gradients to weights, giving new ones."""

from typing import Any

from grenade._base import runtime
from grenade._base.arrays import plain
from grenade._base.counters import STEPS, new_draws
from grenade._base.errors import ShapeError
from grenade._base.statistics import Calls, Statistics, size_of
from grenade._base.tensors import Rows, Tensors
from grenade._model.spec import ModelSpec
from grenade._optim.optimizer import Optimizer
from grenade._optim.rule import Rules
from grenade._plan import Compiled, Ports
from grenade._running import programs
from grenade._running.weights import PORTS, Weights


def update_ports(weights: Weights, optimizer: Optimizer) -> Ports:
    """The ports that an update reads, apart from the gradients."""
    settings = optimizer._fixed_settings
    if optimizer._is_scheduled:
        settings = optimizer._settings_at(weights.counters.item(STEPS))
    return {**weights.ports, "settings": settings, **weights.slots}


def add_gradient_ports(spec: ModelSpec, gradients: Any, ports: Ports) -> Calls:
    """Takes any mapping with the parameters' names and shapes.

    Returns the calls whose statistics came with it.
    """
    layout, dtype = spec.gradients, spec.dtype
    is_ours = type(gradients) is Tensors and gradients._layout.matches(layout)
    if is_ours and gradients._rows.keys() == spec.tables.keys():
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
        rows = {key: Rows.of(*dense.touched_rows(key)) for key in spec.tables}
    for key, (touched, sums) in rows.items():
        ports[f"gradients:touched:{key}"] = touched
        ports[f"gradients:sums:{key}"] = plain(sums, dtype)
    statistics = getattr(gradients, "_statistics", None)
    if statistics is not None and _fit(statistics, spec):
        ports["statistics"] = statistics.values
        return statistics.calls or spec.statistics
    is_rebuilt = not isinstance(gradients, Tensors) or gradients._layout is spec.parameters
    if spec.statistics and is_rebuilt:
        raise ValueError(
            "these gradients have lost their batch's statistics, so BatchNorm's running ones would"
            " never move: change gradients by arithmetic, or as"
            " gradients.from_vector(f(gradients.to_vector()))"
        )
    return ()


def _fit(statistics: Statistics, spec: ModelSpec) -> bool:
    if statistics.calls is None:
        return statistics.values.size == size_of(spec.statistics)
    shapes = {key: entry.shape for key, entry in spec.buffers.entries.items()}
    return all(
        shapes.get(key) == (tracked.features,)
        for tracked in statistics.calls
        for key in (tracked.mean, tracked.variance)
    )


def with_statistics_of(weights: Weights, parameters: object) -> Weights:
    """Parameters that were computed from gradients bring their batch's statistics along."""
    spec, statistics = weights.spec, getattr(parameters, "_statistics", None)
    if statistics is None or not _fit(statistics, spec):
        return weights
    calls = statistics.calls or spec.statistics
    plan = spec.cached(("tracking", calls, runtime.kernels), programs.tracking, calls)
    plan.run(ports := {"buffers": weights.buffers.copy(), "statistics": statistics.values})
    return weights._replace(buffers=ports["buffers"])


def _call(spec: ModelSpec, rules: Rules) -> Compiled:
    slots = rules.slots
    outputs = ["new:" + name for name in ("parameters", "counters", *slots)]
    return Compiled(("gradients", *PORTS, "settings", *slots), outputs)


def updated(weights: Weights, optimizer: Optimizer, gradients: Any) -> Weights:
    if not isinstance(optimizer, Optimizer):
        raise TypeError(f"expected an optimizer, such as Adam(1e-3), not {optimizer!r:.80}")
    if optimizer._is_scheduled and weights.schedule is not optimizer._schedule:
        weights.check_schedule(optimizer)  # it is not the very optimizer of the last update
    weights = weights.ready_for(optimizer)
    spec, rules = weights.spec, optimizer._rules
    ports = update_ports(weights, optimizer)
    call = spec.cached((rules, runtime.kernels), _call, rules)
    is_plain = type(gradients) is Tensors and gradients._layout is spec.gradients
    is_plain = is_plain and gradients._statistics is None
    if is_plain and (found := call.shortcut(gradients._flat, *ports.values())):
        parameters, counters, *new_slots = found
        slots = dict(zip(weights.slots, new_slots, strict=True))
        buffers = weights.buffers
    else:
        key = rules, add_gradient_ports(spec, gradients, ports)
        call.run(spec.cached((key, runtime.kernels), programs.update, *key), ports)
        parameters, buffers, counters = (
            ports[f"new:{port}" if f"new:{port}" in ports else port] for port in PORTS
        )
        slots = {name: ports.get("new:" + name, old) for name, old in weights.slots.items()}
    state = weights.optimizer, optimizer._schedule, slots, weights.untrained
    return Weights(spec, parameters, buffers, counters, new_draws(), weights.columns, *state)
