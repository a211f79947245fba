"""The programs of a network, as plans: predicting, the two pure passes, gradients and updates."""

from functools import cached_property
from itertools import takewhile

from grenade._base.errors import ShapeError
from grenade._base.sizes import BATCH, symbol
from grenade._base.types import INT64
from grenade._losses.criterion import Criterion
from grenade._optim.rule import Rule
from grenade._plan import Graph, Instruction, Plan, optimize, regime_for
from grenade._plan.allocation import tape_slots
from grenade._plan.fusion import merge_neighbours
from grenade._plan.pruning import prune
from grenade._program import Array, Trace, Type, emit, gradients
from grenade._program.primitives.elementwise import cast
from grenade._program.primitives.movement import zeros
from grenade._program.primitives.padding import leading_lengths, masked
from grenade._program.primitives.sources import Copy, Place, literal, load, store
from grenade._program.primitives.tables import FromBags, touched_rows
from grenade._running.batch import Form
from grenade._running.run import Run
from grenade._running.signature import Signature, input_type
from grenade._running.updating import Updating

_ENTRIES = symbol("entries")


def _input(signature: Signature, form: Form) -> Array:
    """As the caller gave it, but in the network's dtype."""
    type = input_type(signature.input_shape, signature.dtype, has_lengths=form.has_lengths)
    if form.dtype is not None:
        return cast(load("x", type.with_dtype(form.dtype)), signature.dtype)
    return FromBags(type)(
        load("x:offsets", Type((BATCH + 1,), INT64)),
        load("x:indices", Type((_ENTRIES,), INT64)),
        load("x:values", Type((_ENTRIES,), signature.dtype)),
    )


def _forward(signature: Signature, form: Form, *, training: bool) -> tuple[Run, Array]:
    run = signature.new_run(training=training, has_state=form.has_state)
    return run, signature.apply(run, masked(_input(signature, form)))


def _store_state(run: Run) -> None:
    for key, array in run.final_state.items():
        store(run.place("final_state", key, "state"), array)


def _store_statistics(signature: Signature, run: Run) -> None:
    offset = 0
    for tracked, array in run.statistics:
        store(Place("statistics", signature.statistics_size, offset), array)
        offset += 3 * tracked.features


def _differentiate(
    signature: Signature, run: Run, y: Array, dy: Array, *others: Array
) -> list[Array | None]:
    """Stores the gradients of the parameters, and returns those of the `others`."""
    layout = signature.gradients
    entries = {key: e for key, e in layout.entries.items() if key not in signature.frozen}
    sources = [run.weight("parameters", key, entry.stored_shape) for key, entry in entries.items()]
    found = gradients([(y, dy)], [*sources, *others])
    for (key, entry), source, gradient in zip(entries.items(), sources, found, strict=False):
        gradient = zeros(source.type) if gradient is None else gradient
        if entry.offset is not None:
            store(Place("gradients", layout.size, entry.offset), gradient)
        else:
            touched, sums = touched_rows(gradient)
            store(f"gradients:touched:{key}", touched)
            store(f"gradients:sums:{key}", sums)
    return found[len(sources) :]


def _emitted(signature: Signature, trace: Trace, unseen: tuple[str, ...] = ()) -> Graph:
    graph = Graph(signature.dtype, fast=signature.precision == "fast", unseen=unseen)
    emit(trace.equations, graph)
    return graph


def _instructions(signature: Signature, trace: Trace, form: Form) -> list[Instruction]:
    return optimize(_emitted(signature, trace).instructions, form.regime)


def prediction(signature: Signature, form: Form, with_state: bool) -> Plan:
    with Trace(signature.dtype) as trace:
        run, y = _forward(signature, form, training=False)
        store("y", masked(y))
        if with_state:
            _store_state(run)
    return Plan(_instructions(signature, trace, form))


def fresh_state(signature: Signature) -> Plan:
    """Puts in "final_state" each array of state that does not start as zeros."""
    with Trace(signature.dtype) as trace:
        form = Form(regime_for(1, signature.dtype), signature.dtype, False, False)
        run, _ = _forward(signature, form, training=False)
        trace.equations = [each for each in trace.equations if not each.primitive.is_essential]
        for key, array in run.fresh_state.items():
            store(run.place("final_state", key, "state"), array)
    plan = Plan(_instructions(signature, trace, form))
    if not plan.ports <= {"parameters", "buffers", "final_state"} or plan.sizes - {"batch"}:
        raise ShapeError(
            "the network has no initial state: a scan's first state depends on the input",
            fix="run the first steps without state=, and go on from tape.state",
        )
    return plan


class Passes:
    """A forward plan that leaves a tape, and the backward plans that read it."""

    def __init__(self, signature: Signature, form: Form, training: bool) -> None:
        self.training = training
        with Trace(signature.dtype) as trace:
            run = signature.new_run(training=training, has_state=form.has_state)
            x = _input(signature, form)
            is_callers = form.dtype == signature.dtype and not form.has_lengths
            y = masked(signature.apply(run, Copy()(x) if is_callers else masked(x)))
            store("y", y)
            _store_state(run)
            _store_statistics(signature, run)
            trace.phase = "backward"
            first = run.first_state
            dx, *dfirst = _differentiate(signature, run, y, load("dy", y.type), x, *first.values())
            if form.dtype is not None:
                store("dx", zeros(x.type) if dx is None else dx)
            for (key, state), gradient in zip(first.items(), dfirst, strict=True):
                gradient = zeros(state.type) if gradient is None else gradient
                store(run.place("state_gradient", key, "state"), gradient)
        instructions = _instructions(signature, trace, form)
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
        return self._without("dx")


def evaluation(signature: Signature, form: Form, criterion: Criterion) -> tuple[Plan, Criterion]:
    """The loss in inference mode, and the criterion as it is once joined to the network.

    What the loss was given goes to "y", and "y:lengths".
    """
    with Trace(signature.dtype) as trace:
        criterion, y = criterion.joined_to(_forward(signature, form, training=False)[1])
        store("y", masked(y))
        if (lengths := leading_lengths(y)) is not None:
            store("y:lengths", lengths)
        criterion.trace(y)
    return Plan(_instructions(signature, trace, form)), criterion


def _through_loss(signature: Signature, form: Form, criterion: Criterion) -> Trace:
    with Trace(signature.dtype) as trace:
        run, y = _forward(signature, form, training=True)
        _store_state(run)
        _store_statistics(signature, run)
        criterion, y = criterion.joined_to(y)
        loss = criterion.trace(y)
        _differentiate(signature, run, loss, literal(1, loss.dtype))
    return trace


def loss_gradients(signature: Signature, form: Form, criterion: Criterion) -> Plan:
    return Plan(_instructions(signature, _through_loss(signature, form, criterion), form))


def training_step(
    signature: Signature, form: Form, criterion: Criterion, rule: Rule, clip_norm: float | None
) -> Plan:
    """Prepares everything in scratch memory, checks it, and only then writes to the weights."""
    trace = _through_loss(signature, form, criterion)
    graph = _emitted(signature, trace, unseen=("gradients", "statistics"))
    Updating(graph, signature, rule).emit_step(clip_norm)
    return Plan(optimize(graph.instructions, form.regime))


def step_from_gradients(signature: Signature, rule: Rule, clip_norm: float | None) -> Plan:
    """The rest of `training_step` after `loss_gradients`, between which ranks add theirs up."""
    Updating(graph := Graph(signature.dtype), signature, rule).emit_step(clip_norm)
    return Plan(merge_neighbours(graph.instructions))


def update(signature: Signature, rule: Rule, tracks: bool) -> Plan:
    """Applies gradients that already exist, unchecked and into new arrays."""
    Updating(graph := Graph(signature.dtype), signature, rule).emit_copy(tracks=tracks)
    return Plan(merge_neighbours(graph.instructions))
