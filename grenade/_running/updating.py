"""The instructions that check a step's gradients and then apply them."""

from typing import NamedTuple

from grenade._plan import Value
from grenade._running.lowering import Lowering, array_in
from grenade._types import FLOAT64, INT64

MOST_SLOTS = 3
SETTINGS = 12


class Rule(NamedTuple):
    """All that a plan depends on in an optimizer. Its numbers are left for run time."""

    name: str
    slots: tuple[str | None, ...]
    """In the kernel's order, with None for one that is not used."""


def emit_checks(graph: Lowering, clip_norm: float | None) -> Value | None:
    """Refuses a step that is not finite. Returns the factor that clips the gradient, if any."""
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
    if clip_norm is not None:
        scale = graph.buffer(1, FLOAT64)
        graph.emit("clip", squares=squares, scale=scale, most_norm=clip_norm)
    graph.emit("commit", essential=True)
    return scale


def emit_update(
    graph: Lowering, rule: Rule, scale: Value | None, *, in_place: bool, tracks: bool
) -> None:
    """Updates the weights, optimizer state and counts, and the running statistics if it `tracks`.

    Unless `in_place`, each result goes to a port named as its source, after "new:".
    """
    blueprint, new = graph.blueprint, "" if in_place else "new:"
    optimizer = (rule.name, graph.port("settings", SETTINGS, FLOAT64), graph.counters, scale)
    ports = ["parameters", *rule.slots, *[None] * (MOST_SLOTS - len(rule.slots))]
    for key, entry in blueprint.parameters.entries.items():
        before = [graph.view(port, blueprint.parameters, key) if port else None for port in ports]
        after = [graph.view(new + p, blueprint.parameters, key) if p else None for p in ports]
        lazy = blueprint.tables.get(key) == "lazy"
        if not in_place and (lazy or key in blueprint.frozen):
            for source, target in zip(filter(None, before), filter(None, after), strict=True):
                graph.copy(source, target)
        common = {"optimizer": optimizer, "arrays": (*before, *after)}
        if key in graph.rows:
            (touched, sums), (rows, size) = graph.rows[key], entry.stored_shape
            graph.emit(
                "update_rows", touched=touched, sums=sums, rows=rows, size=size, lazy=lazy, **common
            )
        elif key not in blueprint.frozen:
            gradient = array_in(graph.gradients, blueprint.gradients, key)
            graph.emit("update", gradient=gradient, count=entry.size, **common)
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
