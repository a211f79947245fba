"""A network's program, as the exporters take it."""

from collections.abc import Callable, Iterable
from typing import Any

from grenade._base.types import INT64
from grenade._model.blueprint import Blueprint
from grenade._plan import regime_for
from grenade._program import Trace
from grenade._program.primitives.sources import Load
from grenade._program.primitives.tables import CheckIndices
from grenade._program.simplify import live
from grenade._running import programs
from grenade._running.batch import Form
from grenade._running.run import Run
from grenade.interop import _basic
from grenade.layers import CustomLayer


def tags_with_lengths(blueprint: Blueprint) -> tuple[str, ...]:
    """Those of the inputs that can have them."""

    def can(tag: str) -> bool:
        try:
            return blueprint.takes_lengths(tag) and bool(blueprint.inference(padded=[tag]))
        except (TypeError, ValueError):
            return False

    return tuple(filter(can, blueprint.inputs))


def only_indexes(blueprint: Blueprint, tag: str) -> bool:
    """Whether an input is used as indices, and in no other way."""
    dtypes = [INT64 if each == tag else blueprint.dtype for each in blueprint.inputs]
    integers = set()
    for own, inputs, outputs, *_ in live(
        traced(blueprint, "ONNX", None, dtypes=dtypes)[0].equations
    ):
        if isinstance(own, Load) and own.place.port == "x" + tag:
            integers.add(outputs[0])
        elif integers.intersection(inputs) and not isinstance(own, CheckIndices):
            if not own.only_moves:
                return False
            integers.add(outputs[0])
    return blueprint.takes_indices


def traced(
    blueprint: Blueprint,
    format: str,
    substitute: Callable[..., Any] | None = _basic.substitute,
    *,
    training: bool = False,
    padded: Iterable[str] = (),
    dtypes: Iterable[Any] = (),
) -> tuple[Trace, Run]:
    """From the ports "x" and "lengths" to "y"."""
    for node in blueprint.nodes:
        if isinstance(node.layer, CustomLayer):
            raise ValueError(
                f"{node.place} cannot be written as {format}: a CustomLayer is Python, so write it"
                " as a Module"
            )
    dtypes = tuple(dtypes) or (blueprint.dtype,) * len(blueprint.inputs)
    form = Form(regime_for(1, blueprint.dtype), dtypes, tuple(padded))
    with Trace(blueprint.dtype) as trace:
        trace.substitute = substitute
        run = blueprint.new_run(training=training)
        programs.store_outputs(programs.forward(blueprint, form, run))
    return trace, run
