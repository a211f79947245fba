"""A network's program, as the exporters take it."""

from collections.abc import Callable, Iterable
from typing import Any

from grenade._model.blueprint import Blueprint
from grenade._plan import regime_for
from grenade._program import Trace
from grenade._running import programs
from grenade._running.batch import Form
from grenade._running.run import Run
from grenade.interop import _basic
from grenade.layers import CustomLayer


def traced(
    blueprint: Blueprint,
    format: str,
    substitute: Callable[..., Any] = _basic.substitute,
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
