"""Runs plans on weights: the pure calls, without the classes that offer them."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from grenade import _programs, _runtime
from grenade._arrays import as_numbers, plain
from grenade._batch import Batch
from grenade._blueprint import Blueprint
from grenade._errors import ShapeError
from grenade._loss import LossFunction
from grenade._objective import Objective, read_targets
from grenade._optimizer import Optimizer
from grenade._plan import Plan, Ports
from grenade._tensors import Layout, Rows, Tensors
from grenade._types import Floats
from grenade._weights import SEED, STEPS, Weights, as_seed

_NO_ARRAYS = Layout(())


class Tape:
    """What a forward pass keeps for the backward pass. It can be used any number of times."""

    __slots__ = ("_batch", "_passes", "_weights")

    def __init__(self, weights: Weights, batch: Batch, passes: _programs.Passes) -> None:
        self._weights, self._batch, self._passes = weights, batch, passes

    @property
    def state(self) -> Tensors:
        """The recurrent state after each sequence's last real step."""
        return self._batch.state_in(self._weights.blueprint, "final_state")


def run(plan: Plan, weights: Weights, batch: Batch) -> None:
    ports = batch.ports
    ports["parameters"], ports["buffers"] = weights.parameters, weights.buffers
    ports.setdefault("counters", weights.counters)
    plan.run(ports, batch.size, batch.steps, batch.entries)


def input_ports(plan: Plan) -> list[str]:
    """The forms of x that a plan reads."""
    return [name for name in plan.ports if name == "x" or name.startswith("x:")]


def forwards(
    weights: Weights, batch: Batch, training: bool, seed: int | None
) -> tuple[Tape, Floats]:
    blueprint, ports = weights.blueprint, batch.ports
    passes = blueprint.cached((batch.form, training), _programs.Passes, batch.form, training)
    if seed is not None:
        counters = ports["counters"] = np.zeros_like(weights.counters)
        counters[SEED] = as_seed(seed)
    y = ports["y"] = np.empty(batch.shape_of(blueprint, blueprint.output_shape), blueprint.dtype)
    run(passes.forward, weights, batch)
    ports["x"] = ports["x:exact"] = ports["y"] = None  # these are the caller's
    return Tape(weights, batch, passes), y


def backwards(tape: Tape, plan: Plan, output_gradient: ArrayLike) -> tuple[Ports, Floats]:
    """The ports after a backward plan has run, and the input's gradient."""
    blueprint, batch = tape._weights.blueprint, tape._batch
    dy = as_numbers(output_gradient, "the output gradient")
    if dy.shape != (expected := batch.shape_of(blueprint, blueprint.output_shape)):
        raise ShapeError(f"the output gradient has shape {dy.shape}; the output had {expected}")
    sample = (0,) if batch.form.kind == "sparse" else blueprint.input_shape
    dx = np.empty(batch.shape_of(blueprint, sample), blueprint.dtype)
    ports = {**batch.ports, "dy": plain(dy, blueprint.dtype), "dx": dx}
    plan.run(ports, batch.size, batch.steps, batch.entries)
    return ports, dx


def gradients_in(blueprint: Blueprint, ports: Ports, loss: float | None = None) -> Tensors:
    flat = ports["gradients"] if blueprint.gradients.size else np.empty(0, blueprint.dtype)
    rows = None
    if blueprint.tables:
        rows = {
            key: Rows(ports[f"gradients:touched:{key}"], ports[f"gradients:sums:{key}"])
            for key in blueprint.tables
        }
    return Tensors(blueprint.gradients, flat, rows, ports.get("statistics"), loss)


def no_gradients(blueprint: Blueprint) -> Tensors:
    return Tensors(_NO_ARRAYS, np.empty(0, blueprint.dtype))


def read_objective(
    blueprint: Blueprint,
    batch: Batch,
    loss: LossFunction,
    target: ArrayLike,
    weight: ArrayLike | None,
) -> Objective:
    shape = batch.shape_of(blueprint, blueprint.output_shape)
    return read_targets(loss, target, weight, shape, batch.single, blueprint.dtype, batch.ports)


def loss_gradients(weights: Weights, batch: Batch, objective: Objective) -> Tensors:
    """Also leaves the loss with its total weight, and the final state, in the batch's ports."""
    blueprint, form = weights.blueprint, batch.form
    plan = blueprint.cached(("gradients", form, objective), _programs.gradients, form, objective)
    run(plan, weights, batch)
    return gradients_in(blueprint, batch.ports, batch.ports["loss"].item(0))


def evaluate(weights: Weights, batch: Batch, objective: Objective) -> tuple[float, float]:
    """The loss in inference mode, and the total weight of which it is the mean."""
    form = batch.form
    key = "evaluation", form, objective
    run(weights.blueprint.cached(key, _programs.evaluation, form, objective), weights, batch)
    return batch.ports["loss"].item(0), batch.ports["loss"].item(1)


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


def updated(weights: Weights, optimizer: Optimizer, gradients: object) -> Weights:
    if not isinstance(optimizer, Optimizer):
        raise TypeError(f"expected an optimizer, such as Adam(1e-3), not {optimizer!r:.80}")
    weights = weights.ready_for(*optimizer._state)
    blueprint, ports = weights.blueprint, update_ports(weights, optimizer)
    add_gradient_ports(blueprint, gradients, ports)
    rule, tracks = optimizer._rule, "statistics" in ports
    key = rule, tracks, _runtime.kernels
    blueprint.cached(key, _programs.update, rule, tracks, False).run(ports, 0, 0, 0)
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
