"""The instructions that check a step's gradients and then apply them."""

from dataclasses import replace
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from grenade._base.types import FLOAT64, INT64, Floats
from grenade._model.blueprint import Blueprint
from grenade._plan import Value
from grenade._running.lowering import Lowering, array_in

MOST_SLOTS = 3
SETTINGS = 12
_RECORD = 2 + MOST_SLOTS  # as in cpp/kernels/training/update_bounds.cpp


class Rule(NamedTuple):
    """All that a plan depends on in an optimizer. Its numbers are left for run time."""

    name: str
    slots: tuple[str | None, ...]
    """In the kernel's order, with None for one that is not used."""


def new_bounds(blueprint: Blueprint) -> Floats:
    """For the port "bounds", where checked steps keep what they know of the weights' magnitudes.

    It holds only while nothing else changes the weights or the optimizer's state.
    """
    return np.zeros(_RECORD * len(_stretches(blueprint)), blueprint.dtype)


def _stretches(blueprint: Blueprint) -> list[list[str]]:
    """Runs of trained parameters that lie side by side. A lazy table is a run of its own."""
    runs = groupby(
        blueprint.parameters.entries,
        lambda key: (key in blueprint.frozen, _is_lazy(blueprint, key) and key),
    )
    return [list(keys) for (is_frozen, _), keys in runs if not is_frozen]


def _is_lazy(blueprint: Blueprint, key: str) -> bool:
    return blueprint.tables.get(key) == "lazy"


def _optimizer(graph: Lowering, rule: Rule, scale: Value | None) -> tuple[object, ...]:
    return rule.name, graph.port("settings", SETTINGS, FLOAT64), graph.counters, scale


def _arrays(graph: Lowering, rule: Rule, key: str, prefix: str = "") -> tuple[Value | None, ...]:
    """A parameter and its slots."""
    ports = ["parameters", *rule.slots, *[None] * (MOST_SLOTS - len(rule.slots))]
    layout = graph.blueprint.parameters
    return tuple(graph.view(prefix + port, layout, key) if port else None for port in ports)


def _emit_for_gradient(graph: Lowering, operation: str, key: str, **arguments: Any) -> None:
    """Emits the form of `operation` that suits how the parameter's gradient is kept."""
    blueprint, entry = graph.blueprint, graph.blueprint.parameters.entries[key]
    if key in graph.rows:
        (touched, sums), (rows, size) = graph.rows[key], entry.stored_shape
        sizes = {"rows": rows, "size": size, "lazy": _is_lazy(blueprint, key)}
        graph.emit(f"{operation}_rows", touched=touched, sums=sums, **sizes, **arguments)
    elif key not in blueprint.frozen:
        gradient = array_in(graph.gradients, blueprint.gradients, key)
        graph.emit(operation, gradient=gradient, count=entry.size, **arguments)


def _emit_update_checks(graph: Lowering, rule: Rule, squares: Value, scale: Value | None) -> None:
    """Bounds each stretch's update, and rehearses it if the bound leaves a doubt."""
    blueprint, stretches = graph.blueprint, _stretches(graph.blueprint)
    entries, optimizer = blueprint.parameters.entries, _optimizer(graph, rule, scale)
    bounds = graph.port("bounds", _RECORD * len(stretches))
    for index, keys in enumerate(stretches):
        touched, (rows, size) = None, (1, sum(entries[key].size for key in keys))
        if _is_lazy(blueprint, keys[0]):
            touched, (rows, size) = graph.rows[keys[0]][0], entries[keys[0]].stored_shape
        common = {"optimizer": optimizer, "doubt": graph.buffer(1, INT64), "essential": True}
        graph.emit(
            "bound_update",
            arrays=_arrays(graph, rule, keys[0]),
            squares=squares,
            touched=touched,
            record=replace(bounds, offset=_RECORD * index),
            rows=rows,
            size=size,
            **common,
        )
        for key in keys:
            _emit_for_gradient(
                graph, "check_update", key, arrays=_arrays(graph, rule, key), **common
            )


def emit_checks(graph: Lowering, rule: Rule, clip_norm: float | None) -> Value | None:
    """Refuses a step that is not finite, or that would leave anything so.

    Returns the factor that clips the gradient, if any.
    """
    layout, squares, scale = graph.blueprint.gradients, graph.buffer(1, FLOAT64), None
    graph.emit("check_loss", loss=graph.port("loss", 2, FLOAT64), squares=squares, essential=True)
    for key, entry in layout.entries.items():
        if key in graph.rows:
            (touched, gradient), count = graph.rows[key], entry.stored_shape[1]
        elif entry.offset is not None:
            touched, gradient, count = None, array_in(graph.gradients, layout, key), entry.size
        else:
            continue
        arguments = {"gradient": gradient, "touched": touched, "squares": squares, "count": count}
        graph.emit("check_gradient", essential=True, **arguments)
    for node in graph.blueprint.statistics:
        with graph.at(node):
            given = {
                "statistics": graph.batch_statistics(),
                "features": node.layer._tracked_features,
            }
            graph.emit("check_statistics", essential=True, **given)
    if clip_norm is not None:
        scale = graph.buffer(1, FLOAT64)
        graph.emit("clip", squares=squares, scale=scale, most_norm=clip_norm)
    _emit_update_checks(graph, rule, squares, scale)
    graph.emit("commit", essential=True)
    return scale


def emit_update(
    graph: Lowering, rule: Rule, scale: Value | None, *, in_place: bool, tracks: bool
) -> None:
    """Updates the weights, optimizer state and counts, and the running statistics if it `tracks`.

    Unless `in_place`, each result goes to a port named as its source, after "new:".
    """
    blueprint, new = graph.blueprint, "" if in_place else "new:"
    optimizer = _optimizer(graph, rule, scale)
    for key in blueprint.parameters.entries:
        before, after = _arrays(graph, rule, key), _arrays(graph, rule, key, new)
        if not in_place and (_is_lazy(blueprint, key) or key in blueprint.frozen):
            for source, target in zip(filter(None, before), filter(None, after), strict=True):
                graph.copy(source, target)
        _emit_for_gradient(graph, "update", key, optimizer=optimizer, arrays=(*before, *after))
    if tracks and blueprint.statistics:
        if not in_place:
            size = blueprint.buffers.size
            graph.copy(graph.port("buffers", size), graph.port("new:buffers", size))
        for node in blueprint.statistics:
            with graph.at(node):
                node.layer._track(graph, new + "buffers")
    counters = graph.port(new + "counters", 4, INT64)
    if not in_place:
        graph.copy(graph.counters, counters)
    graph.emit("advance", counters=counters)
