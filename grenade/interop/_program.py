"""A network's program, as the exporters take it."""

from collections.abc import Iterable
from typing import Any

from grenade._base.shapes import sizes_of
from grenade._base.sizes import Extent, exact_size
from grenade._base.types import INT64
from grenade._batch.feed import BatchSpec
from grenade._lowering.decompose import Substitute
from grenade._model.run import Run
from grenade._model.spec import ModelSpec
from grenade._plan import plan_options_for
from grenade._program import Trace
from grenade._program.primitives.sources import Load
from grenade._program.primitives.tables import CheckIndices
from grenade._program.simplify import dce
from grenade._running import programs
from grenade.layers import CustomLayer


def tags_with_lengths(spec: ModelSpec) -> tuple[str, ...]:
    """The tags of the inputs that can have lengths."""

    def can(tag: str) -> bool:
        try:
            return spec.takes_lengths(tag) and bool(spec.inference(padded=[tag]))
        except (TypeError, ValueError):
            return False

    return tuple(filter(can, spec.inputs))


def steps_to_pad_to(spec: ModelSpec) -> dict[str, int]:
    """By tag. As in `predict`, a batch that a slice would pass the end of is first padded."""
    if not spec.cuts_steps:
        return {}
    return {tag: steps for tag, steps in spec.fewest_steps.items() if steps > 1}


def output_sizes(spec: ModelSpec, tag: str) -> tuple[Extent, ...]:
    """One sample's, for sequences however short. An output is cut to these after such padding."""
    return tuple(map(exact_size, sizes_of(spec.outputs[tag])))


def only_indexes(spec: ModelSpec, tag: str) -> bool:
    """Whether an input is used as indices, and in no other way."""
    dtypes = [INT64 if each == tag else spec.dtype for each in spec.inputs]
    integers = set()
    for own, inputs, outputs, *_ in dce(traced(spec, "ONNX", None, dtypes=dtypes)[0].equations):
        if isinstance(own, Load) and own.place.port == "x" + tag:
            integers.add(outputs[0])
        elif integers.intersection(inputs) and not isinstance(own, CheckIndices):
            if not own.only_moves:
                return False
            integers.add(outputs[0])
    return spec.takes_indices


def traced(
    spec: ModelSpec,
    format: str,
    substitute: Substitute | None,
    *,
    training: bool = False,
    padded: Iterable[str] = (),
    dtypes: Iterable[Any] = (),
    trace_type: type[Trace] = Trace,
) -> tuple[Trace, Run]:
    """From the ports "x" and "lengths" to "y"."""
    for node in spec.nodes:
        if isinstance(node.layer, CustomLayer):
            raise ValueError(
                f"{node.place} cannot be written as {format}: a CustomLayer is Python, so write it"
                " as a Module"
            )
    dtypes = tuple(dtypes) or (spec.dtype,) * len(spec.inputs)
    batch = BatchSpec(plan_options_for(1, spec.dtype), dtypes, tuple(padded))
    with trace_type(spec.dtype) as trace:
        trace.substitute = substitute
        run = spec.new_run(training=training)
        programs.store_outputs(programs.forward(spec, batch, run))
    return trace, run
