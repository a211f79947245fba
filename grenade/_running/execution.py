"""Runs plans on weights: the pure calls, without the classes that offer them."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from grenade._base import runtime
from grenade._base.arrays import aligned_copy, as_numbers, plain
from grenade._base.errors import ShapeError
from grenade._base.naming import gathered, listed, tagged, untagged
from grenade._base.ragged import as_ragged
from grenade._base.statistics import Calls, Statistics
from grenade._base.tensors import Layout, Rows, Tensors
from grenade._losses.criterion import Criterion
from grenade._losses.native import DIFFERENCE, NativeLoss
from grenade._losses.objective import Objective
from grenade._losses.recordings import Recordings
from grenade._losses.targets import check_loss, losses_in, read_targets
from grenade._losses.traced import UsersFunction
from grenade._model.spec import ModelSpec
from grenade._plan import Compiled, Plan, Ports
from grenade._running import programs
from grenade._running.batch import Batch, Form, State, read_batch
from grenade._running.columns import check_columns
from grenade._running.masks import unmasked
from grenade._running.objectives import read_for_objective
from grenade._running.programs import Goal
from grenade._running.samples import Arrays, Data
from grenade._running.trimming import as_arrays, as_lists
from grenade._running.weights import PORTS, Weights

_NO_ARRAYS = Layout(())

_Made = TypeVar("_Made")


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

    __slots__ = ("_final_state", "_memory", "_route", "_weights")

    def __init__(self, weights: Weights, route: Route, memory: Any) -> None:
        self._weights, self._route, self._memory = weights, route, memory
        self._final_state: Any = None  # where the route is shared, and so cannot hold it

    @property
    def state(self) -> Tensors:
        """The recurrent state after each sequence's last real step."""
        return self._batch.state_in(self._weights.spec, "final_state")

    @property
    def _batch(self) -> Batch:
        batch, state = self._route.batch, self._final_state
        return (
            batch if state is None else replace(batch, ports=batch.ports | {"final_state": state})
        )

    @property
    def _passes(self) -> programs.Passes:
        return self._route.passes

    @property
    def _ports(self) -> Ports:
        """Those that a backward pass reads."""
        return self._weights.ports | {"tape": self._memory} | self._batch.ports

    def __reduce__(self) -> tuple[Any, ...]:
        passes = self._passes
        recipe = self._batch, passes.training, _fingerprint(passes)
        return _restored_tape, (self._weights, self._memory, *recipe)


def _fingerprint(passes: programs.Passes) -> str:
    import hashlib

    listing = f"{runtime.kernels.name}\n{passes.forward}\n{passes.backward}"
    return hashlib.sha256(listing.encode()).hexdigest()


def _restored_tape(
    weights: Weights, memory: Any, batch: Batch, training: bool, fingerprint: str
) -> Tape:
    passes = _passes(weights.spec, batch, training)
    if fingerprint != _fingerprint(passes):
        raise ValueError(
            "a tape is the engine's own memory, and this one is from another version of grenade or"
            " another instruction set: call run_forwards again"
        )
    return Tape(weights, Route(batch, passes), None if memory is None else aligned_copy(memory))


def _passes(spec: ModelSpec, batch: Batch, training: bool) -> programs.Passes:
    return spec.cached((batch.form, training), programs.Passes, batch.form, training)


def _forward_call(spec: ModelSpec) -> Compiled:
    state = ["final_state"] if spec.state.size else []
    return Compiled(("x", *PORTS), ("y", "tape", *state))


def run_forwards(weights: Weights, x: Data, training: bool) -> tuple[Tape, Any]:
    """`forwards` with no options, by a shortcut if x is just like an earlier input."""
    spec = weights.spec
    call = spec.cached((training, runtime.kernels), _forward_call)
    if found := call.shortcut(x, weights.parameters, weights.buffers, weights.counters):
        tape = Tape(weights, found[-1], found[1])
        tape._final_state = found[2] if spec.state.size else None
        return tape, found[0]
    return forwards(weights, read_batch(spec, x, None, None), training, call)


def forwards(
    weights: Weights, batch: Batch, training: bool, call: Compiled | None = None
) -> tuple[Tape, Any]:
    spec, passes = weights.spec, _passes(weights.spec, batch, training)
    outputs = batch.new_outputs(spec)
    ports = weights.ports | batch.ports | outputs
    if call:
        shared = Route(replace(batch, ports=dict(batch.sizes)), passes, _backward_call())
        call.run(passes.forward, ports, tag=shared)
    else:
        passes.forward.run(ports)
    callers = {*("x" + tag for tag in spec.inputs), *outputs, "tape", *PORTS}
    kept = replace(batch, ports={name: ports[name] for name in ports.keys() - callers})
    y = gathered(outputs, "y")
    y = untagged(as_lists(spec, y, batch.listed)) if batch.listed else y
    return Tape(weights, Route(kept, passes), ports.get("tape")), y


def run_backwards(tape: Tape, output_gradient: Arrays) -> tuple[Tensors, Any]:
    call, weights = tape._route.backward, tape._weights
    arrays = tape._memory, weights.parameters, weights.buffers, weights.counters
    if call and (found := call.shortcut(output_gradient, *arrays)):
        return Tensors(weights.spec.gradients, found[0]), found[1]
    ports, dx = backwards(tape, tape._passes.backward, output_gradient, call)
    return gradients_in(weights.spec, ports), dx


def backwards(
    tape: Tape, plan: Plan, output_gradient: Arrays, call: Compiled | None = None
) -> tuple[Ports, Any]:
    """The ports after a backward plan has run, and the input's gradient."""
    spec, batch = tape._weights.spec, tape._route.batch
    ports, given = tape._ports, tagged(output_gradient)
    if given.keys() != spec.outputs.keys():
        problem = f"the output gradient is {listed(given)}"
        raise ShapeError(f"{problem}; the output was {listed(spec.outputs)}")
    for tag, shape in spec.outputs.items():
        what, expected = f"the output gradient{tag}", batch.shape_of(shape)
        ragged = as_ragged(given[tag], what) if batch.listed else None
        dy = as_numbers(given[tag], what) if ragged is None else ragged.padded(expected[1])
        if dy.shape != expected:
            raise ShapeError(f"{what} has shape {dy.shape}; the output had {expected}")
        ports["dy" + tag] = plain(dy, spec.dtype)
    for (tag, shape), dtype in zip(spec.inputs.items(), batch.form.dtypes, strict=True):
        sample = (0,) if dtype is None else shape
        ports["dx" + tag] = np.empty(batch.shape_of(sample), spec.dtype)
    dx = gathered(ports, "dx")
    call.run(plan, ports) if call else plan.run(ports)
    if batch.listed:
        arrays = tagged(dx)
        cut = {
            t: [x[:n] for x, n in zip(arrays[t], ns, strict=True)] for t, ns in batch.listed.items()
        }
        return ports, untagged(arrays | cut)
    return ports, dx


def gradients_in(
    spec: ModelSpec,
    ports: Ports,
    loss: float | None = None,
    calls: Calls | None = None,
) -> Tensors:
    flat = ports["gradients"] if spec.gradients.size else np.empty(0, spec.dtype)
    rows = {
        key: Rows(ports[f"gradients:touched:{key}"], ports[f"gradients:sums:{key}"])
        for key in spec.tables
    }
    calls = None if calls == spec.statistics else calls
    statistics = Statistics(ports["statistics"], calls) if "statistics" in ports else None
    return Tensors(spec.gradients, flat, rows, statistics, loss)


def no_gradients(spec: ModelSpec) -> Tensors:
    return Tensors(_NO_ARRAYS, np.empty(0, spec.dtype))


def read_examples(
    spec: ModelSpec,
    loss: object,
    x: Data,
    y: Arrays | None = None,
    sample_weight: Arrays | None = None,
    lengths: Arrays | None = None,
    state: State | None = None,
) -> tuple[Batch, Goal]:
    if type(y) is not np.ndarray:
        given = {"y": y, "sample_weight": sample_weight, "lengths": lengths}
        y = unmasked(spec, loss, given, "y")
    arguments = {"x": x, "y": y, "sample_weight": sample_weight, "lengths": lengths}
    x, y, sample_weight, lengths = as_arrays(spec, loss, arguments).values()
    if isinstance(loss, Objective):
        if sample_weight is not None or state is not None:
            raise TypeError(
                "an objective takes no sample_weight or state: put them in x or y, as a dict, and"
                " use them in its function"
            )
        return read_for_objective(spec, loss, x, y, lengths)
    batch = read_batch(spec, x, lengths, state)
    return batch, read_targets(loss, y, sample_weight, batch.outputs(spec), batch.ports)


def compiled(
    spec: ModelSpec, make: Callable[..., _Made], form: Form, goal: Goal, *settings: Hashable
) -> _Made:
    """One of `programs`, made once."""
    if isinstance(goal, Criterion):
        made: _Made = spec.cached((make, form, goal, settings), _made, make, form, goal, settings)
        return made

    def made_for(spec: ModelSpec, arguments: Any) -> _Made:
        return _made(spec, make, form, goal._replace(arguments=arguments), settings)

    key = make, form, goal._replace(arguments=None), settings
    return goal.arguments.compiled(spec, key, made_for)  # type: ignore[no-any-return]


def _made(
    spec: ModelSpec, make: Callable[..., _Made], form: Form, goal: Goal, settings: Any
) -> _Made:
    """Traced functions run again for each new `Recordings`. If they do the same, so does a plan."""
    if goal.recordings is None:
        return make(spec, form, goal, *settings)
    programs.record_loss(spec, form, goal, training=make is not programs.evaluation)
    key = make, form, goal._replace(recordings=goal.recordings.fingerprint), settings
    made = spec.cached(key, make, form, goal, *settings)
    goal.recordings.note_captures()
    return made


def _gradient_call(spec: ModelSpec) -> Compiled:
    return Compiled(("x", "target", *PORTS), ("gradients", "loss"))


def back_propagate(
    weights: Weights, seed: int | None, loss: Any, x: Data, y: Any, *options: Any
) -> Tensors:
    """The `options` are the rest of `read_examples`' arguments."""
    spec, weights, call = weights.spec, weights.for_call(x, True, seed), None
    if isinstance(loss, NativeLoss) and all(option is None for option in options):
        call = spec.cached((loss, runtime.kernels), _gradient_call)
        if found := call.shortcut(x, y, weights.parameters, weights.buffers, weights.counters):
            return Tensors(spec.gradients, found[0], loss=found[1].item(0))
    if loss is not DIFFERENCE or "" not in spec.outputs:
        check_loss(loss, spec.outputs)
    check_columns(weights.columns, {"y": y})
    batch, goal = read_examples(spec, loss, x, y, *options)
    if functions := tuple(each for each in losses_in(loss) if isinstance(each, UsersFunction)):
        latest = spec.cached(("recordings", functions), lambda _: [Recordings(functions)])
        latest[0] = recordings = latest[0].current()
        goal = goal._replace(recordings=recordings)
        if seed is None and not spec.is_random:  # the loss may draw, though no layer does
            weights = weights.drawing_afresh(True)
    return loss_gradients(weights, batch, goal, call)


def loss_gradients(
    weights: Weights, batch: Batch, goal: Goal, call: Compiled | None = None
) -> Tensors:
    """Also leaves the loss with its total weight, and the final state, in the batch's ports."""
    plan, calls = compiled(weights.spec, programs.loss_gradients, batch.form, goal)
    ports = batch.ports = weights.ports | batch.ports
    call.run(plan, ports) if call else plan.run(ports)
    return gradients_in(weights.spec, ports, ports["loss"].item(0), calls)


def evaluate(weights: Weights, batch: Batch, goal: Goal) -> Goal:
    """Leaves the loss in inference mode in the batch's ports: see `programs.evaluation`."""
    plan, joined = compiled(weights.spec, programs.evaluation, batch.form, goal)
    batch.ports = weights.ports | batch.ports
    plan.run(batch.ports)
    return joined
