"""Runs plans on weights: the pure calls, without the classes that offer them."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from grenade._base import runtime
from grenade._base.arrays import aligned_copy, as_numbers, plain
from grenade._base.errors import ShapeError
from grenade._base.tensors import Layout, Rows, Tensors
from grenade._base.types import ArrayLike, Floats
from grenade._losses.criterion import Criterion, read_targets
from grenade._losses.native import LossFunction
from grenade._plan import Compiled, Plan, Ports
from grenade._running import programs
from grenade._running.batch import Batch, Data, read_batch
from grenade._running.masks import unmasked
from grenade._running.signature import Signature
from grenade._running.weights import PORTS, SEED, Weights, as_seed

_NO_ARRAYS = Layout(())


def _backward_call() -> Compiled:
    return Compiled(("dy", "tape", *PORTS), ("gradients", "dx"))


@dataclass(slots=True)
class Route:
    """The way through both passes for one shape of batch."""

    batch: Batch
    passes: programs.Passes
    backward: Compiled | None = None
    """Only a route that many tapes share has shortcuts."""


class Tape:
    """What a forward pass keeps for the backward pass. It can be used any number of times."""

    __slots__ = ("_memory", "_route", "_weights")

    def __init__(self, weights: Weights[Any], route: Route, memory: Any) -> None:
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
        return self._weights.ports | {"tape": self._memory} | self._route.batch.ports

    def __reduce__(self) -> tuple[Any, ...]:
        passes = self._passes
        recipe = self._route.batch, passes.training, _fingerprint(passes)
        return _restored_tape, (self._weights, self._memory, *recipe)


def _fingerprint(passes: programs.Passes) -> str:
    import hashlib

    listing = f"{runtime.kernels.name}\n{passes.forward}\n{passes.backward}"
    return hashlib.sha256(listing.encode()).hexdigest()


def _restored_tape(
    weights: Weights[Any], memory: Any, batch: Batch, training: bool, fingerprint: str
) -> Tape:
    passes = _passes(weights.blueprint, batch, training)
    if fingerprint != _fingerprint(passes):
        raise ValueError(
            "a tape is the engine's own memory, and this one is from another version of grenade or"
            " another instruction set: call run_forwards again"
        )
    return Tape(weights, Route(batch, passes), None if memory is None else aligned_copy(memory))


def _passes(signature: Signature, batch: Batch, training: bool) -> programs.Passes:
    return signature.cached((batch.form, training), programs.Passes, batch.form, training)


def _forward_call(signature: Signature) -> Compiled:
    return Compiled(("x", *PORTS), ("y", "tape"))


def run_forwards(weights: Weights[Any], x: Data, training: bool) -> tuple[Tape, Floats]:
    """`forwards` with no options, by a shortcut if x is just like an earlier input."""
    signature = weights.blueprint
    call = signature.cached((training, runtime.kernels), _forward_call)
    if found := call.shortcut(x, weights.parameters, weights.buffers, weights.counters):
        y, memory, route = found
        return Tape(weights, route, memory), y
    return forwards(weights, read_batch(signature, x, None, None), training, None, call)


def forwards(
    weights: Weights[Any],
    batch: Batch,
    training: bool,
    seed: int | None,
    call: Compiled | None = None,
) -> tuple[Tape, Floats]:
    signature, passes = weights.blueprint, _passes(weights.blueprint, batch, training)
    if seed is not None:
        counters = batch.ports["counters"] = np.zeros_like(weights.counters)
        counters[SEED] = as_seed(seed)
    y = np.empty(batch.shape_of(signature, signature.output_shape), signature.dtype)
    ports = weights.ports | batch.ports | {"y": y}
    if call:
        shared = Route(replace(batch, ports=batch.sizes), passes, _backward_call())
        call.run(passes.forward, ports, tag=shared)
    else:
        passes.forward.run(ports)
    callers = {"x", "y", "tape", *PORTS} - ({"counters"} & batch.ports.keys())
    kept = replace(batch, ports={name: ports[name] for name in ports.keys() - callers})
    return Tape(weights, Route(kept, passes), ports.get("tape")), y


def run_backwards(tape: Tape, output_gradient: ArrayLike) -> tuple[Tensors, Floats]:
    call, weights = tape._route.backward, tape._weights
    arrays = tape._memory, weights.parameters, weights.buffers, weights.counters
    if call and (found := call.shortcut(output_gradient, *arrays)):
        return Tensors(weights.blueprint.gradients, found[0]), found[1]
    ports, dx = backwards(tape, tape._passes.backward, output_gradient, call)
    return gradients_in(weights.blueprint, ports), dx


def backwards(
    tape: Tape, plan: Plan, output_gradient: ArrayLike, call: Compiled | None = None
) -> tuple[Ports, Floats]:
    """The ports after a backward plan has run, and the input's gradient."""
    signature, batch = tape._weights.blueprint, tape._route.batch
    dy = as_numbers(output_gradient, "the output gradient")
    if dy.shape != (expected := batch.shape_of(signature, signature.output_shape)):
        raise ShapeError(f"the output gradient has shape {dy.shape}; the output had {expected}")
    sample = (0,) if batch.form.dtype is None else signature.input_shape
    dx = np.empty(batch.shape_of(signature, sample), signature.dtype)
    ports = tape._ports | {"dy": plain(dy, signature.dtype), "dx": dx}
    call.run(plan, ports) if call else plan.run(ports)
    return ports, dx


def gradients_in(signature: Signature, ports: Ports, loss: float | None = None) -> Tensors:
    flat = ports["gradients"] if signature.gradients.size else np.empty(0, signature.dtype)
    rows = {
        key: Rows(ports[f"gradients:touched:{key}"], ports[f"gradients:sums:{key}"])
        for key in signature.tables
    }
    return Tensors(signature.gradients, flat, rows, ports.get("statistics"), loss)


def no_gradients(signature: Signature) -> Tensors:
    return Tensors(_NO_ARRAYS, np.empty(0, signature.dtype))


def read_criterion(
    signature: Signature,
    batch: Batch,
    loss: LossFunction,
    target: ArrayLike,
    weight: ArrayLike | None,
) -> Criterion:
    if type(target) is not np.ndarray:
        given = {"y": target, "sample_weight": weight, "lengths": batch.ports.get("lengths")}
        target = unmasked(signature, loss, given, "y")
    return read_targets(loss, target, weight, batch.outputs(signature), batch.ports)


def run(plan: Plan, weights: Weights[Any], batch: Batch) -> None:
    """What the plan writes is left in the batch's ports."""
    batch.ports = weights.ports | batch.ports
    plan.run(batch.ports)


def loss_gradients(weights: Weights[Any], batch: Batch, criterion: Criterion) -> Tensors:
    """Also leaves the loss with its total weight, and the final state, in the batch's ports."""
    signature, key = weights.blueprint, ("gradients", batch.form, criterion)
    run(signature.cached(key, programs.loss_gradients, *key[1:]), weights, batch)
    return gradients_in(signature, batch.ports, batch.ports["loss"].item(0))


def evaluate(weights: Weights[Any], batch: Batch, criterion: Criterion) -> Criterion:
    """Leaves the loss in inference mode in the batch's ports: see `programs.evaluation`."""
    key = "evaluation", batch.form, criterion
    plan, joined = weights.blueprint.cached(key, programs.evaluation, *key[1:])
    run(plan, weights, batch)
    return joined  # type: ignore[no-any-return]
