"""The programs of a network, as plans: predicting, the two pure passes, gradients and updates."""

from collections.abc import Collection, Iterable
from itertools import takewhile
from typing import Any, TypeAlias

from grenade._base.caching import cached_property
from grenade._base.errors import ShapeError
from grenade._base.naming import tagged, untagged
from grenade._base.sizes import BATCH, symbol
from grenade._base.statistics import Calls, size_of
from grenade._base.types import INT64
from grenade._losses.criterion import Criterion, store_loss
from grenade._losses.reports import Reports
from grenade._model.run import Run
from grenade._model.shape_inference import input_type
from grenade._model.spec import ModelSpec
from grenade._optim.rule import Method, Rules
from grenade._plan import Graph, Instruction, Plan, optimize, regime_for
from grenade._plan.allocation import tape_slots
from grenade._plan.fusion import merge_neighbours
from grenade._plan.pruning import prune
from grenade._program import Array, Trace, Type, current, emit, gradients
from grenade._program.primitives.elementwise import cast
from grenade._program.primitives.movement import zeros
from grenade._program.primitives.padding import lengths_of, masked
from grenade._program.primitives.sources import Copy, Load, Place, literal, load, store
from grenade._program.primitives.tables import FromBags, touched_rows
from grenade._program.streaming import streamed
from grenade._running.batch import Form
from grenade._running.mistakes import require_learning
from grenade._running.objectives import Aim
from grenade._running.updating import Updating, emit_tracking

Goal: TypeAlias = Criterion | Aim
"""All that a plan depends on in what is to be made smaller."""


def _inputs(spec: ModelSpec, form: Form) -> dict[str, Array]:
    """By tag, as the caller gave them, but in the network's dtype."""
    inputs = {}
    for (tag, shape), dtype in zip(spec.inputs.items(), form.dtypes, strict=True):
        type = input_type(shape, spec.dtype, tag, has_lengths=tag in form.padded)
        if dtype is not None:
            inputs[tag] = cast(load("x" + tag, type.with_dtype(dtype)), spec.dtype)
            continue
        entries = symbol("entries" + tag)
        inputs[tag] = FromBags(type)(
            load(f"x{tag}:offsets", Type((BATCH + 1,), INT64)),
            load(f"x{tag}:indices", Type((entries,), INT64)),
            load(f"x{tag}:values", Type((entries,), spec.dtype)),
        )
    return inputs


def forward(spec: ModelSpec, form: Form, run: Run) -> Any:
    inputs = {tag: masked(x) for tag, x in _inputs(spec, form).items()}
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
    """Returns the calls that they are from."""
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


def _instructions(spec: ModelSpec, trace: Trace, form: Form) -> list[Instruction]:
    return optimize(_emitted(spec, trace).instructions, form.regime)


def planned(spec: ModelSpec, trace: Trace, form: Form) -> Plan:
    return Plan(_instructions(spec, trace, form))


def prediction(spec: ModelSpec, form: Form, with_state: bool) -> Plan:
    with Trace(spec.dtype) as trace:
        run = spec.new_run(training=False, has_state=form.has_state)
        store_outputs(forward(spec, form, run))
        if with_state:
            _store_state(run)
    return planned(spec, trace, form)


def inference_trace(spec: ModelSpec, form: Form) -> tuple[Trace, Run]:
    """It stores the outputs, and no state."""
    with Trace(spec.dtype) as trace:
        run = spec.new_run(training=False, has_state=form.has_state)
        store_outputs(forward(spec, form, run))
    return trace, run


def stream_call(spec: ModelSpec, form: Form) -> Plan:
    graph = Graph(spec.dtype, fast=spec.precision == "fast")
    emit(streamed(inference_trace(spec, form)[0]).equations, graph, rereads=True)
    return Plan(optimize(graph.instructions, form.regime))


def fresh_state(spec: ModelSpec) -> Plan:
    """Puts in "final_state" each array of state that does not start as zeros."""
    with Trace(spec.dtype) as trace:
        form = Form(regime_for(1, spec.dtype), (spec.dtype,) * len(spec.inputs))
        forward(spec, form, run := spec.new_run(training=False))
        trace.equations = [each for each in trace.equations if not each.primitive.is_essential]
        for key, array in run.fresh_state.items():
            store(run.place("final_state", key, "state"), array)
    plan = planned(spec, trace, form)
    if not plan.ports <= {"parameters", "buffers", "final_state"} or plan.sizes - {"batch"}:
        raise ShapeError(
            "the network has no initial state: a scan's first state depends on the input",
            fix="run the first steps without state=, and go on from tape.state",
        )
    return plan


def _is_callers(x: Array) -> bool:
    return isinstance(current().producer(x).primitive, Load)


class Passes:
    """A forward plan that leaves a tape, and the backward plans that read it."""

    def __init__(self, spec: ModelSpec, form: Form, training: bool) -> None:
        self.training, self._to_inputs = training, ["dx" + tag for tag in spec.inputs]
        with Trace(spec.dtype) as trace:
            run = spec.new_run(training=training, has_state=form.has_state)
            inputs = _inputs(spec, form)
            dtypes = dict(zip(inputs, form.dtypes, strict=True))
            # The tape must not depend on the caller's arrays, which may change.
            own = {
                tag: Copy()(x) if _is_callers(x) and tag not in form.padded else masked(x)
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
        instructions = _instructions(spec, trace, form)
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
    spec: ModelSpec, form: Form, goal: Goal, *, training: bool
) -> tuple[Run, Array, Goal, dict[str, Array]]:
    """Stores it. Also gives the goal as it is once joined to the network, and what it then saw."""
    run = spec.new_run(training=training, has_state=form.has_state)
    outputs: dict[str, Array] = {}
    current().scope.training = training
    if goal.recordings:
        current().repertoires = goal.recordings.repertoires
    with Reports().collecting() as reports:
        if isinstance(goal, Aim):
            loss = goal.trace(spec.bound(run.from_state(None)), reports)
            store_loss(loss, literal(goal.samples), reports, goal.samples)
        else:
            goal, outputs = goal.joined_to(forward(spec, form, run))
            for term in goal.terms if training else ():
                spec.check_target_stays_put(term.tag)
            loss, total = goal.trace(outputs, reports)
            store_loss(loss, total, reports)
    return run, loss, goal, outputs


def record_loss(spec: ModelSpec, form: Form, goal: Goal, training: bool = True) -> Goal:
    """Fills the goal's `recordings`, and makes no plan."""
    with Trace(spec.dtype):
        trace_loss(spec, form, goal, training=training)
    return goal


def evaluation(spec: ModelSpec, form: Form, goal: Goal) -> tuple[Plan, Goal]:
    """The loss in inference mode, and the goal as it is once joined to the network.

    What the loss was given goes to "y", and "y:lengths".
    """
    with Trace(spec.dtype) as trace:
        *_, goal, outputs = trace_loss(spec, form, goal, training=False)
        for tag, y in outputs.items():
            store("y" + tag, masked(y))
            if y.ndim and (lengths := lengths_of(y.type.axes[0])) is not None:
                store(f"y{tag}:lengths", lengths)
    return planned(spec, trace, form), goal


def _through_loss(
    spec: ModelSpec, form: Form, goal: Goal, held: Collection[str] = ()
) -> tuple[Trace, Calls]:
    with Trace(spec.dtype) as trace:
        run, loss, *_ = trace_loss(spec, form, goal, training=True)
        _store_state(run)
        calls = store_statistics(run)
        if goal.recordings:
            require_learning(spec, loss, map(repr, goal.recordings.repertoires))
        differentiate(spec, run, [(loss, literal(1, loss.dtype))], held=held)
    return trace, calls


def loss_gradients(spec: ModelSpec, form: Form, goal: Goal) -> tuple[Plan, Calls]:
    trace, calls = _through_loss(spec, form, goal)
    return planned(spec, trace, form), calls


def training_step(spec: ModelSpec, form: Form, goal: Goal, method: Method) -> Plan:
    """Prepares everything in scratch memory, checks it, and only then writes to the weights."""
    trace, calls = _through_loss(spec, form, goal, spec.untrained_by(method.rules))
    graph = _emitted(spec, trace, unseen=("gradients", "statistics"))
    Updating(graph, spec, method, calls).emit_step()
    return Plan(optimize(graph.instructions, form.regime))


def step_from_gradients(spec: ModelSpec, method: Method, calls: Calls) -> Plan:
    """The rest of `training_step` after `loss_gradients`, between which ranks add theirs up."""
    Updating(graph := Graph(spec.dtype), spec, method, calls).emit_step()
    return Plan(merge_neighbours(graph.instructions))


def tracking(spec: ModelSpec, calls: Calls) -> Plan:
    """The part of an update that moves the running statistics, in place."""
    emit_tracking(graph := Graph(spec.dtype), spec, calls, "buffers")
    return Plan(graph.instructions)


def update(spec: ModelSpec, rules: Rules, calls: Calls) -> Plan:
    """Applies gradients that already exist, unchecked and into new arrays."""
    Updating(graph := Graph(spec.dtype), spec, Method(rules), calls).emit_copy()
    return Plan(merge_neighbours(graph.instructions))
