"""The programs for one part of a batch, whose gradient is to be averaged with the other parts'."""

import functools
from typing import NamedTuple

from grenade._base.sizes import BATCH
from grenade._base.statistics import Calls
from grenade._batch.feed import BatchSpec
from grenade._losses.criterion import Criterion
from grenade._losses.primitives import Entropy
from grenade._losses.reports import Reports
from grenade._model.spec import ModelSpec
from grenade._plan import Plan
from grenade._program import Array, Equation, Trace
from grenade._program.primitives.normalization import NormalizeBatch
from grenade._program.primitives.sources import known_value
from grenade._program.primitives.tables import LookUp
from grenade._program.trace import flattened, present
from grenade._running import programs
from grenade._running.batch_sums import for_whole_batch, mixes_samples


class FirstPass(NamedTuple):
    """What must be known of every part before any gradient is taken."""

    plan: Plan | None
    """It reports the weight of each of a dict of losses, or stores an objective's sums."""
    obstacle: str
    """Why the parts would not give the whole batch's gradient, if so."""


def first_pass(spec: ModelSpec, batch: BatchSpec, criterion: Criterion) -> FirstPass:
    """An obstacle is not raised, as an objective would then be traced again with fixed sizes."""
    obstacles: list[str] = []
    frozen = {node.place for node in spec.nodes if node.frozen}

    def store_sums(loss: Array, reports: Reports) -> Array:
        if batch.arrays[0].shape[:1] != (BATCH,):
            obstacles.append(
                f"{criterion.objective!r} needs the sizes of its batch as ints, which hides"
                " whether it mixes them: use np.mean or x.shape[0], and not len(x)"
            )
        elif mixes_samples(loss):
            obstacles.append(
                f"{criterion.objective!r} mixes the samples of a batch, or indexes them: it may"
                " only take sums and means over them. To pick each one's label, use g.one_hot"
            )
        else:
            _of_whole_batch(loss, reports, has_totals=False)
        return loss

    with Trace(spec.dtype) as trace:
        run, *_ = programs.trace_loss(spec, batch, criterion, training=True, finish=store_sums)
        found = [_normalizes(each.place) for each, _ in run.statistics] + obstacles
        found += (_obstacle_in(e) for e in flattened(trace.equations) if e.place not in frozen)
    is_needed = criterion.objective or criterion.is_by_output
    plan = programs.planned(spec, trace, batch) if is_needed else None
    return FirstPass(plan, next(filter(None, found), ""))


def objective_gradients(
    spec: ModelSpec, batch: BatchSpec, criterion: Criterion
) -> tuple[Plan, Calls]:
    """For after the first pass. The loss is that of the whole batch."""
    finish = functools.partial(_of_whole_batch, has_totals=True)
    trace, calls = programs.through_loss(spec, batch, criterion, finish=finish)
    return programs.planned(spec, trace, batch), calls


def _of_whole_batch(loss: Array, reports: Reports, *, has_totals: bool) -> Array:
    """The reports follow, but for any that mix samples."""
    numbers = [x for each in reports.numbers.values() for x in each if not x.type.batch]
    terms = [mean for mean, _ in reports.means.values()]
    results = [loss, *terms, *(x for x in numbers if not mixes_samples(x))]
    whole = dict(zip(results, for_whole_batch(results, has_totals=has_totals), strict=True))
    if has_totals:
        reports.means = {name: (whole[x], weight) for name, (x, weight) in reports.means.items()}
        for each in reports.numbers.values():
            each[:] = (whole.get(x, x) for x in each)
    return whole[loss]


def _normalizes(place: str) -> str:
    return f"{place} normalizes by the whole batch: use LayerNorm or GroupNorm, or freeze it"


def _obstacle_in(equation: Equation) -> str:
    primitive, place = equation.primitive, equation.place or "the loss"
    if isinstance(primitive, NormalizeBatch) and equation.inputs[3] is None:  # no running mean
        return _normalizes(place)
    if isinstance(primitive, LookUp) and primitive.averages:
        return f"{place} has scale_by_frequency, which counts over the whole batch"
    if isinstance(primitive, Entropy) and primitive.smoothing and _has_weightless_label(equation):
        return (
            "label_smoothing gives a loss to a class of weight 0, which a part with no other class"
            " would drop: use ignore_index, or a small weight"
        )
    if primitive.is_random and present(equation.outputs)[0].type.all_axes[:1] != (BATCH,):
        return f"{place} draws random numbers that the samples share: draw them for each sample"
    return ""


def _has_weightless_label(entropy: Equation) -> bool:
    _, target, _, class_weights = entropy.inputs
    has_labels = target is not None and target.dtype.kind == "i"
    return has_labels and class_weights is not None and 0 in known_value(class_weights)
