"""Puts a trainer's augmentation between a step's ports and what reads them."""

from collections.abc import Sequence
from typing import Any

from grenade._base.errors import ShapeError
from grenade._base.naming import tagged, untagged
from grenade._base.shapes import sizes_of
from grenade._base.sizes import BATCH
from grenade._batch.feed import BatchSpec
from grenade._losses.augmentation import Augmentation, Sample
from grenade._losses.criterion import Criterion
from grenade._losses.targets import TargetSpec
from grenade._model.run import Run
from grenade._model.shape_inference import traced_inputs
from grenade._model.spec import ModelSpec
from grenade._program import Array, Padded, Trace
from grenade._program.arguments import Argument
from grenade._program.primitives.elementwise import cast
from grenade._program.primitives.padding import masked
from grenade._program.primitives.views import with_batch
from grenade._program.types import Axes


def augmented_forward(
    spec: ModelSpec, batch: BatchSpec, criterion: Criterion, run: Run, inputs: dict[str, Array]
) -> tuple[Any, Sequence[TargetSpec]]:
    """The network's output on augmented inputs, and the targets that go with it."""
    augmentation, steps = criterion.augmentation, _steps_of_outputs(spec, batch, inputs)
    assert augmentation is not None
    # Indices stay exact. Any other input is seen as the network sees it.
    x = {t: masked(cast(a, spec.dtype) if a.dtype.kind == "f" else a) for t, a in inputs.items()}
    before = Sample(x, {}, {})
    for term, target in zip(criterion.terms, batch.targets, strict=True):
        for own, argument in target.arrays:
            tag = term.tag + own
            output = tag if tag in spec.outputs else next(iter(spec.outputs))
            before.y[tag] = _loaded(argument, steps.get(output))
            if target.weight_axes:
                before.weights[tag] = _loaded(_weights(spec, output, target), steps.get(output))
    after = augmentation.applied(before)
    y = spec.apply(run, untagged({tag: masked(cast(a, spec.dtype)) for tag, a in after.x.items()}))
    augmentation._check_outputs(before, after, tagged(y))
    targets = []
    for term, target in zip(criterion.terms, batch.targets, strict=True):
        changed = {}
        for own, argument in target.arrays:
            if after.y[tag := term.tag + own] is not before.y[tag]:
                _check_change(augmentation, tag, before, after, target, steps)
                changed[argument.port] = after.y[tag]
                if tag in after.weights:
                    changed[target.weights] = after.weights[tag]
        targets.append(target._replace(augmented=tuple(changed.items())))
    return y, targets


def _steps_of_outputs(
    spec: ModelSpec, batch: BatchSpec, inputs: dict[str, Array]
) -> dict[str, Padded | None]:
    """For each padded output: its steps if they are an input's, as no others are known yet."""
    if not batch.padded:
        return {}
    with Trace(spec.dtype):
        trial = traced_inputs(spec.inputs, spec.dtype, batch.padded)
        outputs = tagged(spec.apply(spec.new_run(training=False), trial))
    known: Any = {
        x.type.axes[:1]: inputs[t].type.axes[0] for t, x in tagged(trial).items() if x.ndim
    }
    padded = (tag for tag, y in outputs.items() if y.ndim and isinstance(y.type.axes[0], Padded))
    return {tag: known.get(outputs[tag].type.axes[:1]) for tag in padded}


def _loaded(argument: Argument, steps: Padded | None) -> Array:
    axes: Axes = argument.shape
    if steps and axes[:1] == (steps.size,):
        axes = steps, *axes[1:]
    return argument.traced_as(axes, (BATCH,))


def _weights(spec: ModelSpec, output: str, target: TargetSpec) -> Argument:
    shape = [*sizes_of(spec.outputs[output])]
    shape.append(shape.pop(target.class_axis))
    return Argument(target.weights, tuple(shape[: target.weight_axes]), spec.dtype)


def _check_change(
    augmentation: Augmentation,
    tag: str,
    before: Sample,
    after: Sample,
    target: TargetSpec,
    steps: dict[str, Padded | None],
) -> None:
    changes = f"{augmentation!r} changes y{tag}"
    if target.has_labels and after.y[tag].dtype.kind == "f":
        raise TypeError(f"{changes} from labels to floats: keep them integers, with astype(int)")
    if tag in before.weights and after.weights[tag] is before.weights[tag]:
        raise ValueError(
            f"{changes}, but not its sample_weight, which has a number for each place in it: put"
            " the weights in y, as a dict, and use them in a function marked @g.loss"
        )
    if before.y[tag].ndim and None in ([steps[tag]] if tag in steps else steps.values()):
        raise ShapeError(
            f"{changes}, whose padded steps are not those of an input",
            fix="change it in an iterable of batches",
        )


def augmented_arguments(augmentation: Augmentation, arrays: dict[str, Array]) -> dict[str, Array]:
    """The same for an objective, whose arrays are by port and have the batch in view."""
    if len({x.shape[:1] for x in arrays.values()}) > 1 or not all(x.ndim for x in arrays.values()):
        raise ShapeError(
            f"{augmentation!r} takes one sample at a time, and the objective's arrays differ in"
            " their number of samples",
            fix="draw the random numbers in the objective itself",
        )
    x, y = (
        {p.removeprefix(name): with_batch(a, 1) for p, a in arrays.items() if p.startswith(name)}
        for name in ("x", "target")
    )
    after = augmentation.applied(before := Sample(x, y, {}))
    augmentation._check_outputs(before, after, {})
    parts = {"x": after.x, "target": after.y}
    return {name + t: with_batch(a, 0) for name, part in parts.items() for t, a in part.items()}
