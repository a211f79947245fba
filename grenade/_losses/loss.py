"""A built-in loss, called on bare arrays."""

import functools

import numpy as np
from jaxtyping import Float

from grenade._base import runtime
from grenade._base.arrays import as_numbers, plain
from grenade._base.sizes import BATCH
from grenade._base.types import FLOAT32, FLOAT64, ArrayLike, Floats, FloatType
from grenade._losses.criterion import Criterion, read_targets
from grenade._losses.native import NativeLoss, Outputs
from grenade._plan import Compiled, Graph, Plan
from grenade._program import Trace, Type, emit
from grenade._program.gradient import gradients_of
from grenade._program.primitives.sources import load, store


class Loss(NativeLoss):
    """The base of the built-in losses. Any function of the same form is a loss too."""

    def __call__(
        self, output: ArrayLike, target: ArrayLike, weight: ArrayLike | None = None
    ) -> tuple[float, Float[Floats, "*shape"]]:
        """The loss, and its gradient with respect to `output`.

        `weight` has the shape of one or more of the output's leading axes. What has a weight of
        zero is not looked at.
        """
        compiled = _compiled(self, runtime.kernels)
        if weight is None and (found := compiled.shortcut(output, target)):
            return found[1].item(0), found[0]
        y = as_numbers(output, "the output")
        dtype = FLOAT32 if y.dtype.kind == "f" and y.itemsize <= 4 else FLOAT64
        batch = y.shape[: y.ndim > 1]
        outputs = Outputs(batch, y.shape[len(batch) :], dtype, is_image=y.ndim == 4)
        gradient = np.empty(y.shape, dtype)
        ports = {"y": plain(y, dtype), "dy": gradient, "batch": len(y) if batch else 1}
        criterion = read_targets(self, target, weight, outputs, ports)
        if not y.size:
            return 0.0, gradient
        compiled.run(_plan_for(criterion, outputs.sample or (1,), dtype, runtime.kernels), ports)
        return float(ports["loss"][0]), gradient  # type: ignore[index]


@functools.lru_cache(maxsize=64)
def _compiled(loss: Loss, isa: object) -> Compiled:
    return Compiled(("y", "target"), ("dy", "loss"))


@functools.lru_cache(maxsize=64)
def _plan_for(criterion: Criterion, shape: tuple[int, ...], dtype: FloatType, isa: object) -> Plan:
    with Trace(dtype) as trace:
        y = load("y", Type(shape, dtype, (BATCH,)))
        store("dy", *gradients_of(criterion.trace(y), [y]))
    emit(trace.equations, graph := Graph(dtype))
    return Plan(graph.instructions)
