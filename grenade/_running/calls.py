"""The pure calls on a network's weights: the two passes, a loss's gradients and the Jacobian."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from grenade._base import runtime
from grenade._base.arrays import aligned_copy, as_numbers, plain
from grenade._base.errors import ShapeError
from grenade._base.naming import gathered, listed, tagged, untagged
from grenade._base.shapes import resolve
from grenade._base.sparse import Sparse
from grenade._base.statistics import Calls, Statistics
from grenade._base.tensors import Layout, Rows, Tensors
from grenade._base.types import ArrayLike, Floats
from grenade._batch.batch import Batch, as_lists, chunk_size
from grenade._batch.columns import check_columns
from grenade._batch.feed import Feed, feed_examples, feed_inputs
from grenade._batch.ragged import as_ragged
from grenade._batch.reading import Arrays, Data, read_examples, read_inputs
from grenade._losses.base import BuiltInLoss
from grenade._losses.criterion import Criterion, as_criterion
from grenade._model.spec import ModelSpec
from grenade._plan import Compiled, Plan, Ports
from grenade._plan.compiled import SPARSE, SPARSE_PARTS
from grenade._running import programs
from grenade._running.weights import PORTS, Weights

_NO_ARRAYS = Layout(())


def _backward_call() -> Compiled:
    return Compiled(("dy", "tape", *PORTS), ("gradients", "dx"))


@dataclass(slots=True)
class Route:
    """The way through both passes for one shape of batch."""

    feed: Feed
    passes: programs.Passes
    backward: Compiled | None = None
    """Only a route that many tapes share has fast paths."""


class Tape:
    """What a forward pass keeps for the backward pass. It can be used any number of times.

    Examples:
        >>> net = g.Network(3, g.FullyConnected(3, 2))
        >>> tape, y = net.run_forwards(np.ones(3))
        >>> gradients, input_gradient = net.run_gradient(tape, np.ones_like(y))
        >>> gradients["0.bias"].tolist()
        [1.0, 1.0]
    """

    __slots__ = ("_final_state", "_memory", "_route", "_weights")

    def __init__(self, weights: Weights, route: Route, memory: Any) -> None:
        self._weights, self._route, self._memory = weights, route, memory
        self._final_state: Any = None  # where the route is shared, and so cannot hold it

    @property
    def state(self) -> Tensors:
        """The recurrent state after each sequence's last real step."""
        return self._feed.state_in(self._weights.spec, "final_state")

    @property
    def _feed(self) -> Feed:
        feed, state = self._route.feed, self._final_state
        return feed if state is None else replace(feed, ports=feed.ports | {"final_state": state})

    @property
    def _passes(self) -> programs.Passes:
        return self._route.passes

    @property
    def _ports(self) -> Ports:
        """The ports that a backward pass reads."""
        return self._weights.ports | {"tape": self._memory} | self._feed.ports

    def __reduce__(self) -> tuple[Any, ...]:
        passes = self._passes
        recipe = self._feed, passes.training, _fingerprint(passes)
        return _restored_tape, (self._weights, self._memory, *recipe)


def _fingerprint(passes: programs.Passes) -> str:
    import hashlib

    listing = f"{runtime.kernels.name}\n{passes.forward}\n{passes.backward}"
    return hashlib.sha256(listing.encode()).hexdigest()


def _restored_tape(
    weights: Weights, memory: Any, feed: Feed, training: bool, fingerprint: str
) -> Tape:
    passes = _passes(weights.spec, feed, training)
    if fingerprint != _fingerprint(passes):
        raise ValueError(
            "a tape is the engine's own memory, and this one is from another version of grenade or"
            " another instruction set: call run_forwards again"
        )
    return Tape(weights, Route(feed, passes), None if memory is None else aligned_copy(memory))


def _passes(spec: ModelSpec, feed: Feed, training: bool) -> programs.Passes:
    return spec.cached((feed.spec, training), programs.Passes, feed.spec, training)


def _forward_call(spec: ModelSpec) -> Compiled:
    state = ["final_state"] if spec.state.size else []
    return Compiled(("x", *PORTS), ("y", "tape", *state))


def run_forwards(weights: Weights, x: Data, training: bool) -> tuple[Tape, Any]:
    """`forwards` with no options, by a fast path if x is just like an earlier input."""
    spec, key = weights.spec, (training, runtime.kernels)
    call = spec.remembered(key) or spec.cached(key, _forward_call)
    if found := call.fast_path(x, weights.parameters, weights.buffers, weights.counters):
        tape = Tape(weights, found[-1], found[1])
        tape._final_state = found[2] if spec.state.size else None
        return tape, found[0]
    return forwards(weights, feed_inputs(read_inputs(spec, x)), training, call)


def forwards(
    weights: Weights, feed: Feed, training: bool, call: Compiled | None = None
) -> tuple[Tape, Any]:
    spec, passes = weights.spec, _passes(weights.spec, feed, training)
    outputs = feed.new_outputs(spec)
    ports = weights.ports | feed.ports | outputs
    if call:
        sizes = {name: port for name, port in feed.ports.items() if isinstance(port, int)}
        shared = Route(replace(feed, ports=sizes), passes, _backward_call())
        call.run(passes.forward, ports, tag=shared)
    else:
        passes.forward.run(ports)
    inputs = ("x" + tag + part for tag in spec.inputs for part in ("", *SPARSE_PARTS))
    callers = {*inputs, SPARSE, *outputs, "tape", *PORTS}
    kept = replace(feed, ports={name: ports[name] for name in ports.keys() - callers})
    y = gathered(outputs, "y")
    y = untagged(as_lists(spec, tagged(y), feed.listed)) if feed.listed else y
    return Tape(weights, Route(kept, passes), ports.get("tape")), y


def run_backwards(tape: Tape, output_gradient: Arrays) -> tuple[Tensors, Any]:
    call, weights = tape._route.backward, tape._weights
    arrays = tape._memory, weights.parameters, weights.buffers, weights.counters
    if call and (found := call.fast_path(output_gradient, *arrays)):
        return Tensors(weights.spec.gradients, found[0]), found[1]
    ports, dx = backwards(tape, tape._passes.backward, output_gradient, call)
    return gradients_in(weights.spec, ports), dx


def backwards(
    tape: Tape, plan: Plan, output_gradient: Arrays, call: Compiled | None = None
) -> tuple[Ports, Any]:
    """The ports after a backward plan has run, and the input's gradient."""
    spec, feed = tape._weights.spec, tape._route.feed
    ports, given = tape._ports, tagged(output_gradient)
    if given.keys() != spec.outputs.keys():
        problem = f"the output gradient is {listed(given)}"
        raise ShapeError(f"{problem}; the output was {listed(spec.outputs)}")
    for tag, shape in spec.outputs.items():
        what, expected = f"the output gradient{tag}", feed.shape_of(shape)
        ragged = as_ragged(given[tag], what) if feed.listed else None
        dy = as_numbers(given[tag], what) if ragged is None else ragged.padded(expected[1])
        if dy.shape != expected:
            raise ShapeError(f"{what} has shape {dy.shape}; the output had {expected}")
        ports["dy" + tag] = plain(dy, spec.dtype)
    for (tag, shape), dtype in zip(spec.inputs.items(), feed.spec.dtypes, strict=True):
        sample = (0,) if dtype is None else shape
        ports["dx" + tag] = np.empty(feed.shape_of(sample), spec.dtype)
    dx = gathered(ports, "dx")
    call.run(plan, ports) if call else plan.run(ports)
    if feed.listed:
        arrays = tagged(dx)
        cut = {
            t: [x[:n] for x, n in zip(arrays[t], ns, strict=True)] for t, ns in feed.listed.items()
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


def _gradient_call(spec: ModelSpec) -> Compiled:
    return Compiled(("x", "target", *PORTS), ("gradients", "loss"))


def back_propagate(
    weights: Weights, seed: int | None, loss: Any, x: Data, y: Any, *options: Any
) -> Tensors:
    """The `options` are the rest of `read_examples`' arguments."""
    spec, weights, call = weights.spec, weights.for_call(x, True, seed), None
    if isinstance(loss, BuiltInLoss) and all(option is None for option in options):
        call = spec.cached((loss, runtime.kernels), _gradient_call)  # as such a loss is a value
        if found := call.fast_path(x, y, weights.parameters, weights.buffers, weights.counters):
            return Tensors(spec.gradients, found[0], loss=found[1].item(0))
    criterion = as_criterion(loss, spec.outputs)
    if fresh := criterion.recordings:
        latest = spec.cached(("recordings", *fresh.recording_caches), lambda _: [fresh])
        latest[0] = latest[0].current()
        criterion = replace(criterion, recordings=latest[0])
        if seed is None and not spec.is_random:  # the loss may draw, though no layer does
            weights = weights.drawing_afresh(True)
    check_columns(weights.columns, None, y)
    batch = read_examples(spec, criterion, x, y, *options).trimmed()
    return loss_gradients(weights, feed_examples(batch, criterion), criterion, call)


def loss_gradients(
    weights: Weights, feed: Feed, criterion: Criterion, call: Compiled | None = None
) -> Tensors:
    """The gradients. The loss, its total weight and the final state stay in the feed's ports."""
    plan, calls = programs.compiled(programs.loss_gradients, weights.spec, feed.spec, criterion)
    ports = feed.ports = weights.ports | feed.ports
    call.run(plan, ports) if call else plan.run(ports)
    return gradients_in(weights.spec, ports, ports["loss"].item(0), calls)


def evaluate(weights: Weights, feed: Feed, criterion: Criterion) -> Criterion:
    """Leaves the loss in inference mode in the feed's ports: see `programs.evaluation`."""
    plan, joined = programs.compiled(programs.evaluation, weights.spec, feed.spec, criterion)
    feed.ports = weights.ports | feed.ports
    plan.run(feed.ports)
    return joined


def jacobian(weights: Weights, x: ArrayLike, lengths: ArrayLike | None) -> Floats:
    """Backward passes over copies of each sample, one for each element of the output."""
    spec = weights.spec
    input_shape, batch = spec.input_shape, read_inputs(spec, x, lengths)
    if isinstance(batch.x[""], Sparse):
        raise TypeError("jacobian needs a dense input")
    count = batch.count
    input_shape, output_shape = (
        resolve(shape, batch.sizes) for shape in (input_shape, spec.output_shape)
    )
    outputs, chunk = math.prod(output_shape), chunk_size(spec, batch.sizes)
    shape = (*(() if batch.single else (count,)), *output_shape, *input_shape)
    if spec.is_random_in_inference:
        return _of_one_draw(weights, batch, outputs).reshape(shape)
    # Row i is the gradient of output i % outputs of sample i // outputs.
    rows = np.empty((count * outputs, *input_shape), spec.dtype)
    for start in range(0, len(rows), chunk):
        sample, output = np.divmod(np.arange(start, min(start + chunk, len(rows))), outputs)
        tape, y = forwards(weights, feed_inputs(batch[sample]), False)
        y.fill(0)
        y.reshape(len(y), outputs)[np.arange(len(y)), output] = 1
        _, dx = backwards(tape, tape._passes.backward_to_input, y)
        rows[start : start + chunk] = dx
    return rows.reshape(shape)


def _of_one_draw(weights: Weights, batch: Batch, outputs: int) -> Floats:
    """Copies of a sample would each draw other numbers, so here one tape serves every output."""
    tape, y = forwards(weights, feed_inputs(batch.batched()), False)
    rows = []
    for output in range(outputs):
        y.fill(0)
        y.reshape(len(y), outputs)[:, output] = 1
        rows.append(backwards(tape, tape._passes.backward_to_input, y)[1])
    return np.stack(rows, axis=1)
