"""The plans that a blueprint lowers to: predicting, the two pure passes, gradients and updates."""

from dataclasses import replace
from functools import cached_property

from grenade._base.shapes import Shape
from grenade._base.sizes import volume
from grenade._base.types import FLOAT64, INT64
from grenade._losses.criterion import Objective
from grenade._model.blueprint import Blueprint
from grenade._plan import BATCH, ENTRIES, Plan, Value, optimize
from grenade._plan.allocation import tape_slots
from grenade._plan.fusion import merge_neighbours
from grenade._plan.pruning import prune
from grenade._running.batch import Form
from grenade._running.lowering import Bags, Lowered, Lowering
from grenade._running.updating import Rule, emit_checks, emit_update


def _samples(graph: Lowering, port: str, shape: Shape) -> Value:
    return Value(graph.port(port, BATCH * volume(shape)).buffer, shape, BATCH)


def _input(graph: Lowering, form: Form, *, copied: bool) -> Value:
    shape = graph.blueprint.input_shape
    x = _samples(graph, "x", shape)
    if form.kind == "sparse":
        bags = Bags(
            graph.port("x:offsets", BATCH + 1, INT64),
            graph.port("x:indices", ENTRIES, INT64),
            graph.port("x:values", ENTRIES),
        )
        x = graph.like(x)  # pruned, unless some layer needs it dense
        graph.emit("from_bags", **bags._asdict(), x=x, bags=BATCH, columns=x.size)
        graph.sparse_input = x, bags
    elif form.has_lengths:
        x = graph.masked(x, graph.port("lengths", BATCH, INT64))
    elif copied:
        x = graph.copy(x)
    if form.kind in ("integers", "reals"):
        exact = graph.port("x:exact", x.count, INT64 if form.kind == "integers" else FLOAT64)
        x = replace(x, exact=Value(exact.buffer, shape, BATCH))
    return x


def _forward(graph: Lowering, form: Form, *, copied: bool = False) -> Lowered:
    graph.has_state = form.has_state
    return graph.lower(graph.blueprint.root, _input(graph, form, copied=copied))


def _deliver(graph: Lowering, value: Value, port: str) -> None:
    """Copies a value to a port, with zeros for its padding."""
    target = _samples(graph, port, value.shape)
    graph.move_steps("mask_steps", value, target) if value.lengths else graph.copy(value, target)


def prediction(blueprint: Blueprint, form: Form, with_state: bool) -> Plan:
    graph = Lowering(blueprint, training=False, kept=False)
    graph.wants_state = with_state
    _deliver(graph, _forward(graph, form)[0], "y")
    return Plan(optimize(graph.instructions, form.regime))


class Passes:
    """A forward plan that leaves a tape, and the backward plans that read it."""

    def __init__(self, blueprint: Blueprint, form: Form, training: bool) -> None:
        graph = Lowering(blueprint, training=training, kept=True)
        graph.wants_state = graph.wants_state_gradient = True
        y, backward = _forward(graph, form, copied=True)
        _deliver(graph, y, "y")
        graph.phase = "backward"
        dx = backward(graph.masked(_samples(graph, "dy", y.shape), y.lengths))
        if form.kind != "sparse":
            _deliver(graph, dx, "dx")
        instructions = optimize(graph.instructions, form.regime)
        forward = [step for step in instructions if step.phase == "forward"]
        self._backward = instructions[len(forward) :]
        self._tape = tape_slots(forward, self._backward)
        self.forward = Plan(forward, self._tape)

    def _without(self, *unwanted: str) -> Plan:
        return Plan(prune(self._backward, unwanted), self._tape)

    @cached_property
    def backward(self) -> Plan:
        return self._without("state_gradient")

    @cached_property
    def backward_to_input(self) -> Plan:
        return self._without("state_gradient", "gradients")

    @cached_property
    def backward_to_state(self) -> Plan:
        return self._without("dx")


def _through_loss(graph: Lowering, form: Form, objective: Objective, *, back: bool = True) -> None:
    graph.skipped, objective = objective.joined_to(graph.blueprint)
    y, backward = _forward(graph, form)
    if not back:
        _deliver(graph, y, "y")
        if y.lengths:
            graph.copy(y.lengths, graph.port("y:lengths", BATCH, INT64))
    graph.phase = "loss"
    dy = objective.lower(graph, y)
    graph.phase = "backward"
    if back:
        backward(dy)


def evaluation(blueprint: Blueprint, form: Form, objective: Objective) -> Plan:
    """The loss in inference mode. What the loss was given goes to "y", and "y:lengths"."""
    graph = Lowering(blueprint, training=False, kept=False)
    _through_loss(graph, form, objective, back=False)
    return Plan(optimize(graph.instructions, form.regime))


def gradients(blueprint: Blueprint, form: Form, objective: Objective) -> Plan:
    graph = Lowering(blueprint, training=True, kept=True)
    graph.wants_state = True
    _through_loss(graph, form, objective)
    return Plan(optimize(graph.instructions, form.regime))


def training_step(
    blueprint: Blueprint, form: Form, objective: Objective, rule: Rule, clip_norm: float | None
) -> Plan:
    """Prepares everything in scratch memory, checks it, and only then writes to the weights."""
    graph = Lowering(blueprint, training=True, kept=False)
    graph.wants_state = True
    _through_loss(graph, form, objective)
    graph.phase = "update"
    scale = emit_checks(graph, rule, clip_norm)
    emit_update(graph, rule, scale, in_place=True, tracks=True)
    return Plan(optimize(graph.instructions, form.regime))


def update(
    blueprint: Blueprint, rule: Rule, tracks: bool, guarded: bool, clip_norm: float | None = None
) -> Plan:
    """Applies gradients that already exist: into new arrays, or if `guarded` as a step would."""
    graph = Lowering(blueprint, training=True, kept=True)
    for key in blueprint.tables:
        # Their true sizes are known only from `touched` itself.
        touched = graph.port(f"gradients:touched:{key}", 1, INT64)
        graph.rows[key] = touched, graph.port(f"gradients:sums:{key}", 0)
    scale = emit_checks(graph, rule, clip_norm) if guarded else None
    emit_update(graph, rule, scale, in_place=guarded, tracks=tracks)
    return Plan(merge_neighbours(graph.instructions))
