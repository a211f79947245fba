"""Runs plans on weights: the pure calls, without the classes that offer them."""

from collections.abc import Hashable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from grenade._base import runtime
from grenade._base.arrays import as_numbers, plain
from grenade._base.errors import ShapeError
from grenade._base.tensors import Layout, Rows, Tensors
from grenade._base.types import Floats
from grenade._losses.criterion import Objective, read_targets
from grenade._losses.native import LossFunction
from grenade._model.blueprint import Blueprint
from grenade._plan import Plan, Ports
from grenade._plan.shortcuts import Shortcut, never, shortcut_for
from grenade._running import programs
from grenade._running.batch import Batch, Data, read_batch
from grenade._running.weights import SEED, Weights, as_seed

_NO_ARRAYS = Layout(())
_WEIGHTS = ("parameters", "buffers", "counters")


@dataclass(slots=True)
class Route:
    """The way through both passes for one kind of batch, and its shortcuts."""

    batch: Batch
    passes: programs.Passes
    forward: Shortcut = never
    backward: Shortcut | None = None


class Tape:
    """What a forward pass keeps for the backward pass. It can be used any number of times."""

    __slots__ = ("_memory", "_route", "_weights")

    def __init__(self, weights: Weights, route: Route, memory: object) -> None:
        self._weights, self._route, self._memory = weights, route, memory

    @property
    def state(self) -> Tensors:
        """The recurrent state after each sequence's last real step."""
        return self._route.batch.state_in(self._weights.blueprint, "final_state")

    @property
    def _passes(self) -> programs.Passes:
        return self._route.passes

    @property
    def _ports(self) -> Ports:
        """Those that a backward pass reads."""
        own = {name: getattr(self._weights, name) for name in _WEIGHTS}
        return own | {"tape": self._memory} | self._route.batch.ports


def run(plan: Plan, weights: Weights, batch: Batch) -> None:
    ports = batch.ports
    ports["parameters"], ports["buffers"] = weights.parameters, weights.buffers
    ports.setdefault("counters", weights.counters)
    plan.run(ports, batch.size, batch.steps, batch.entries)


def input_port(plan: Plan) -> str:
    """Where a plan reads a dense x."""
    return "x:exact" if "x:exact" in plan.ports else "x"


def run_forwards(weights: Weights, x: Data, training: bool) -> tuple[Tape, Floats]:
    """`forwards` with no options, by a shortcut if x is just like an earlier input."""
    blueprint, key = weights.blueprint, None
    if type(x) is np.ndarray:
        key = x.shape, training, runtime.kernels
        if route := blueprint.shortcuts.get(key):
            if found := route.forward(x, weights.parameters, weights.buffers, weights.counters):
                return Tape(weights, route, found[1]), found[0]
            key = None
    return forwards(weights, read_batch(blueprint, x, None, None), training, None, key)


def forwards(
    weights: Weights, batch: Batch, training: bool, seed: int | None, key: Hashable = None
) -> tuple[Tape, Floats]:
    """Given a `key`, it leaves a route under it for later calls."""
    blueprint, ports = weights.blueprint, batch.ports
    passes = blueprint.cached((batch.form, training), programs.Passes, batch.form, training)
    if seed is not None:
        counters = ports["counters"] = np.zeros_like(weights.counters)
        counters[SEED] = as_seed(seed)
    y = ports["y"] = np.empty(batch.shape_of(blueprint, blueprint.output_shape), blueprint.dtype)
    run(passes.forward, weights, batch)
    if key:
        inputs = input_port(passes.forward), *_WEIGHTS
        shortcut = shortcut_for(passes.forward, ports, batch.sizes, inputs, ("y", "tape"))
        blueprint.shortcuts.keep(key, Route(replace(batch, ports={}), passes, shortcut))
    ports["x"] = ports["x:exact"] = ports["y"] = None  # these are the caller's
    return Tape(weights, Route(batch, passes), ports.get("tape")), y


def run_backwards(tape: Tape, output_gradient: ArrayLike) -> tuple[Tensors, Floats]:
    route, weights = tape._route, tape._weights
    arrays = tape._memory, weights.parameters, weights.buffers, weights.counters
    if route.backward and (found := route.backward(output_gradient, *arrays)):
        return Tensors(weights.blueprint.gradients, found[0]), found[1]
    plan = route.passes.backward
    ports, dx = backwards(tape, plan, output_gradient)
    if route.backward is None and route.forward is not never:
        inputs = "dy", "tape", *_WEIGHTS
        route.backward = shortcut_for(plan, ports, route.batch.sizes, inputs, ("gradients", "dx"))
    return gradients_in(weights.blueprint, ports), dx


def backwards(tape: Tape, plan: Plan, output_gradient: ArrayLike) -> tuple[Ports, Floats]:
    """The ports after a backward plan has run, and the input's gradient."""
    blueprint, batch = tape._weights.blueprint, tape._route.batch
    dy = as_numbers(output_gradient, "the output gradient")
    if dy.shape != (expected := batch.shape_of(blueprint, blueprint.output_shape)):
        raise ShapeError(f"the output gradient has shape {dy.shape}; the output had {expected}")
    sample = (0,) if batch.form.kind == "sparse" else blueprint.input_shape
    dx = np.empty(batch.shape_of(blueprint, sample), blueprint.dtype)
    ports = tape._ports | {"dy": plain(dy, blueprint.dtype), "dx": dx}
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
    plan = blueprint.cached(("gradients", form, objective), programs.gradients, form, objective)
    run(plan, weights, batch)
    return gradients_in(blueprint, batch.ports, batch.ports["loss"].item(0))


def evaluate(weights: Weights, batch: Batch, objective: Objective) -> tuple[float, float]:
    """The loss in inference mode, and the total weight of which it is the mean."""
    form = batch.form
    key = "evaluation", form, objective
    run(weights.blueprint.cached(key, programs.evaluation, form, objective), weights, batch)
    return batch.ports["loss"].item(0), batch.ports["loss"].item(1)
