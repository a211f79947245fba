"""The programs of a network, as plans: predicting, the two pure passes, gradients and a step."""

from collections.abc import Callable, Collection, Hashable, Iterable
from dataclasses import replace
from itertools import takewhile
from typing import Any, TypeAlias, TypeVar

from grenade._base.caching import Caching, cached_property
from grenade._base.errors import ShapeError
from grenade._base.naming import tagged, untagged
from grenade._base.sizes import BATCH, symbol
from grenade._base.statistics import Calls, size_of
from grenade._base.types import FLOAT64, INT64
from grenade._batch.feed import BatchSpec
from grenade._losses.augmentation import Augmentation
from grenade._losses.criterion import Criterion
from grenade._losses.mistakes import require_learning
from grenade._losses.reports import Reports, store_loss
from grenade._model.run import Run
from grenade._model.shape_inference import input_type
from grenade._model.spec import ModelSpec
from grenade._optim.rule import UpdateSpec
from grenade._plan import Graph, Plan, make_plan, optimize, plan_options_for
from grenade._plan.allocation import tape_slots
from grenade._plan.compiled import SPARSE_PARTS
from grenade._plan.pruning import prune
from grenade._program import Array, Trace, Type, current, emit, gradients
from grenade._program.primitives.elementwise import cast
from grenade._program.primitives.movement import zeros
from grenade._program.primitives.padding import lengths_of, masked
from grenade._program.primitives.sources import Copy, Load, Place, literal, load, store
from grenade._program.primitives.tables import FromBags, touched_rows
from grenade._program.streaming import streamed
from grenade._running.augmenting import augmented_arguments, augmented_forward
from grenade._running.update import UpdateEmitter

_Made = TypeVar("_Made")
Finish: TypeAlias = Callable[[Array, Reports], Array]
"""Gives what takes the place of an objective's result, and may change its reports."""

SHARED_PLANS = Caching()


def _inputs(spec: ModelSpec, batch: BatchSpec, *, copies_bags: bool = False) -> dict[str, Array]:
    """The inputs by tag, in the network's dtype."""
    return {tag: cast(x, spec.dtype) for tag, x in _as_given(spec, batch, copies_bags).items()}


def _as_given(spec: ModelSpec, batch: BatchSpec, copies_bags: bool = False) -> dict[str, Array]:
    inputs = {}
    for (tag, shape), dtype in zip(spec.inputs.items(), batch.dtypes, strict=True):
        type = input_type(shape, spec.dtype, tag, has_lengths=tag in batch.padded)
        if dtype is not None:
            inputs[tag] = load("x" + tag, type.with_dtype(dtype))
            continue
        entries = symbol("entries" + tag)
        types = Type((BATCH + 1,), INT64), Type((entries,), INT64), Type((entries,), spec.dtype)
        bags = [load(f"x{tag}{part}", each) for part, each in zip(SPARSE_PARTS, types, strict=True)]
        inputs[tag] = FromBags(type)(*(map(Copy(), bags) if copies_bags else bags))
    return inputs


def forward(spec: ModelSpec, batch: BatchSpec, run: Run) -> Any:
    inputs = {tag: masked(x) for tag, x in _inputs(spec, batch).items()}
    return spec.apply(run, untagged(inputs))


def store_outputs(y: Any) -> dict[str, Array]:
    outputs = {tag: masked(each) for tag, each in tagged(y).items()}
    for tag, each in outputs.items():
        store("y" + tag, each)
    return outputs


def _store_state(run: Run) -> None:
    for key, array in run.final_state.items():
        store(run.place("final_state", key, "state"), array)


def store_statistics(run: Run) -> Calls:
    """Returns the calls of layers that the statistics are from."""
    calls, offset = tuple(tracked for tracked, _ in run.statistics), 0
    for tracked, array in run.statistics:
        store(Place("statistics", size_of(calls), offset), array)
        offset += size_of((tracked,))
    return calls


def differentiate(
    spec: ModelSpec,
    run: Run,
    seeds: Iterable[tuple[Array, Array]],
    *others: Array,
    held: Collection[str] = (),
) -> list[Array | None]:
    """Stores the gradients of the parameters, and returns those of the `others`."""
    layout, fixed = spec.gradients, spec.frozen.union(held)
    entries = {key: entry for key, entry in layout.entries.items() if key not in fixed}
    sources = [run.weight("parameters", key, entry.stored_shape) for key, entry in entries.items()]
    found = gradients(seeds, [*sources, *others])
    for (key, entry), source, gradient in zip(entries.items(), sources, found, strict=False):
        gradient = zeros(source.type) if gradient is None else gradient
        if entry.offset is not None:
            store(Place("gradients", layout.size, entry.offset), gradient)
        else:
            touched, sums = touched_rows(gradient)
            store(f"gradients:touched:{key}", touched)
            store(f"gradients:sums:{key}", sums)
    return found[len(sources) :]


def _emitted(spec: ModelSpec, trace: Trace, unseen: tuple[str, ...] = ()) -> Graph:
    graph = Graph(spec.dtype, fast=spec.precision == "fast", unseen=unseen)
    emit(trace.equations, graph)
    return graph


def planned(spec: ModelSpec, trace: Trace, batch: BatchSpec) -> Plan:
    return make_plan(_emitted(spec, trace).instructions, batch.plan_options)


def prediction(spec: ModelSpec, batch: BatchSpec, with_state: bool) -> Plan:
    with Trace(spec.dtype) as trace:
        run = spec.new_run(training=False, has_state=batch.has_state)
        run.packable = spec.packable_for(batch.plan_options)
        store_outputs(forward(spec, batch, run))
        if with_state:
            _store_state(run)
    return planned(spec, trace, batch)


def stream_call(spec: ModelSpec, batch: BatchSpec) -> Plan:
    with Trace(spec.dtype) as trace:
        store_outputs(forward(spec, batch, spec.new_run(training=False)))
    graph = Graph(spec.dtype, fast=spec.precision == "fast")
    emit(streamed(trace).equations, graph, rereads=True)
    return Plan(optimize(graph.instructions, batch.plan_options))


def fresh_state(spec: ModelSpec) -> Plan:
    """Puts in "final_state" each array of state that does not start as zeros."""
    with Trace(spec.dtype) as trace:
        batch = BatchSpec(plan_options_for(1, spec.dtype), (spec.dtype,) * len(spec.inputs))
        forward(spec, batch, run := spec.new_run(training=False))
        trace.equations = [each for each in trace.equations if not each.primitive.is_essential]
        for key, array in run.fresh_state.items():
            store(run.place("final_state", key, "state"), array)
    plan = planned(spec, trace, batch)
    if plan.ports - {"parameters", "buffers", "packed", "final_state"} or plan.sizes - {"batch"}:
        raise ShapeError(
            "the network has no initial state: a scan's first state depends on the input",
            fix="run the first steps without state=, and go on from tape.state",
        )
    return plan


def _is_callers(x: Array) -> bool:
    return isinstance(current().producer(x).primitive, Load)


class Passes:
    """A forward plan that leaves a tape, and the backward plans that read it."""

    def __init__(self, spec: ModelSpec, batch: BatchSpec, training: bool) -> None:
        self.training, self._to_inputs = training, ["dx" + tag for tag in spec.inputs]
        with Trace(spec.dtype) as trace:
            run = spec.new_run(training=training, has_state=batch.has_state)
            # The tape must not depend on the caller's arrays, which may change.
            inputs = _inputs(spec, batch, copies_bags=True)
            dtypes = dict(zip(inputs, batch.dtypes, strict=True))
            own = {
                tag: Copy()(x) if _is_callers(x) and tag not in batch.padded else masked(x)
                for tag, x in inputs.items()
            }
            outputs = store_outputs(spec.apply(run, untagged(own)))
            _store_state(run)
            store_statistics(run)
            trace.phase, first = "backward", run.first_state
            seeds = [(y, load("dy" + tag, y.type)) for tag, y in outputs.items()]
            found = differentiate(spec, run, seeds, *inputs.values(), *first.values())
            for (tag, x), dx in zip(inputs.items(), found, strict=False):
                if dtypes[tag] is not None:
                    store("dx" + tag, zeros(x.type) if dx is None else dx)
            dfirst = found[len(inputs) :]
            for (key, state), gradient in zip(first.items(), dfirst, strict=True):
                gradient = zeros(state.type) if gradient is None else gradient
                store(run.place("state_gradient", key, "state"), gradient)
        instructions = optimize(_emitted(spec, trace).instructions, batch.plan_options)
        forward = list(takewhile(lambda step: step.phase == "forward", instructions))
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
        return self._without(*self._to_inputs)


def trace_loss(
    spec: ModelSpec,
    batch: BatchSpec,
    criterion: Criterion,
    *,
    training: bool,
    finish: Finish | None = None,
) -> tuple[Run, Array, Criterion, dict[str, Array]]:
    """Stores the loss. Also gives the criterion as joined to the network, and what it then saw."""
    run = spec.new_run(training=training, has_state=batch.has_state)
    outputs: dict[str, Array] = {}
    augmentation = criterion.augmentation if training else None
    current().scope.training = training
    if criterion.recordings:
        current().recording_caches = criterion.recordings.recording_caches
    with Reports().collecting() as reports:
        if criterion.objective:
            net = spec.bound(run.from_state(None))
            arrays = {each.port: each.traced() for each in batch.arrays}
            arrays = augmented_arguments(augmentation, arrays) if augmentation else arrays
            loss, samples = criterion.objective._trace(net, arrays, reports)
            loss, total = finish(loss, reports) if finish else loss, literal(samples)
            images = {each.shape[-2:] for each in batch.arrays if each.port.startswith("target")}
            compared = [tag for tag, shape in spec.outputs.items() if shape[-2:] in images]
        else:
            if augmentation:
                y, targets = augmented_forward(spec, batch, criterion, run, _as_given(spec, batch))
            else:
                y, targets = forward(spec, batch, run), batch.targets
            criterion, outputs = criterion.joined_to(y, targets)
            (loss, total), samples = criterion.trace(outputs, targets, reports), BATCH
            compared = [term.tag for term in criterion.terms]
        for tag in compared if training else ():
            spec.check_target_stays_put(tag)
        store_loss(loss, total)
        reports.store(literal(samples, FLOAT64))
    return run, loss, criterion, outputs


def record_loss(
    spec: ModelSpec, batch: BatchSpec, criterion: Criterion, training: bool = True
) -> bool:
    """Fills the criterion's `recordings`, and makes no plan."""
    with Trace(spec.dtype):
        trace_loss(spec, batch, criterion, training=training)
    return True


def evaluation(spec: ModelSpec, batch: BatchSpec, criterion: Criterion) -> tuple[Plan, Criterion]:
    """The loss in inference mode, and the criterion as it is once joined to the network.

    What the loss was given goes to "y", and "y:lengths".
    """
    with Trace(spec.dtype) as trace:
        *_, criterion, outputs = trace_loss(spec, batch, criterion, training=False)
        for tag, y in outputs.items():
            store("y" + tag, masked(y))
            if y.ndim and (lengths := lengths_of(y.type.axes[0])) is not None:
                store(f"y{tag}:lengths", lengths)
    return planned(spec, trace, batch), replace(criterion, recordings=None)


def through_loss(
    spec: ModelSpec,
    batch: BatchSpec,
    criterion: Criterion,
    held: Collection[str] = (),
    *,
    finish: Finish | None = None,
) -> tuple[Trace, Calls]:
    with Trace(spec.dtype) as trace:
        run, loss, *_ = trace_loss(spec, batch, criterion, training=True, finish=finish)
        _store_state(run)
        calls = store_statistics(run)
        functions = criterion.recordings.recording_caches if criterion.recordings else ()
        losses = [repr(each) for each in functions if not isinstance(each, Augmentation)]
        if losses and spec.parameters.size:
            require_learning(loss, losses)
        differentiate(spec, run, [(loss, literal(1, loss.dtype))], held=held)
    return trace, calls


def loss_gradients(spec: ModelSpec, batch: BatchSpec, criterion: Criterion) -> tuple[Plan, Calls]:
    trace, calls = through_loss(spec, batch, criterion)
    return planned(spec, trace, batch), calls


def training_step(
    spec: ModelSpec, batch: BatchSpec, criterion: Criterion, method: UpdateSpec
) -> Plan:
    """Prepares everything in scratch memory, checks it, and only then writes to the weights."""
    trace, calls = through_loss(spec, batch, criterion, spec.untrained_by(method.rules))
    graph = _emitted(spec, trace, unseen=("gradients", "statistics"))
    UpdateEmitter(graph, spec, method, calls).emit_step()
    return make_plan(graph.instructions, batch.plan_options)


def _shared(
    spec: ModelSpec, make: Callable[..., _Made], batch: BatchSpec, criterion: Criterion, *more: Any
) -> _Made:
    """A sweep or an ensemble builds one architecture many times, and needs its plans only once.

    Only built-in layers and losses are shared, as they are values that no code stands behind.
    """
    if not (criterion.is_built_in and all(node.layer._is_built_in for node in spec.nodes)):
        return make(spec, batch, criterion, *more)
    key = spec.structure, spec.precision, make, batch, criterion.key, more
    return SHARED_PLANS.cached(key, lambda _: make(spec, batch, criterion, *more))


def compiled(
    make: Callable[..., _Made],
    spec: ModelSpec,
    batch: BatchSpec,
    criterion: Criterion,
    *more: Hashable,
) -> _Made:
    """`make(spec, batch, criterion, *more)` for one of the programs with a loss, made once."""
    if criterion.recordings is None:
        own_key = make, batch, criterion.key, more
        found: _Made = spec.cached(own_key, _shared, make, batch, criterion, *more)
        return found
    recordings = criterion.recordings

    def made(spec: ModelSpec, arrays: Any) -> _Made:
        # Traced functions run again for each new `Recordings`. If they do the same, so does a plan.
        own = batch._replace(arrays=arrays)
        record_loss(spec, own, criterion, training=make is not evaluation)
        key = make, own, criterion.key, recordings.fingerprint, more
        found = spec.cached(key, make, own, criterion, *more)
        recordings.note_captures()
        return found

    key = make, batch._replace(arrays=None), criterion.key, recordings, more
    if criterion.objective:
        return batch.arrays.compiled(spec, key, made)  # type: ignore[no-any-return]
    return spec.cached(key, made, None)
