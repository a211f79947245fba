"""The passes, in order, and the regimes that steer them."""

from dataclasses import replace
from typing import NamedTuple

from grenade._base import runtime
from grenade._base.types import FloatType
from grenade._plan.fusion import fuse_activations, fuse_updates, merge_neighbours, reverse_updates
from grenade._plan.instructions import Instruction, Loop
from grenade._plan.layout import interleave
from grenade._plan.loops import prepared
from grenade._plan.pruning import prune

_LEAST_SHARE_OF_LANES = 0.55


class Regime(NamedTuple):
    """All that a plan needs to know about the size of its batch and about the processor."""

    isa: str
    lanes: int
    one: bool
    many: bool


def regime_for(batch: int, dtype: FloatType) -> Regime:
    kernels = runtime.kernels
    lanes = kernels.vector_bytes // dtype.itemsize
    many = batch > _LEAST_SHARE_OF_LANES * (batch + -batch % lanes)
    return Regime(kernels.name, lanes, batch == 1, many)


def optimize(instructions: list[Instruction], regime: Regime) -> list[Instruction]:
    instructions = [each for step in prune(instructions) for each in _looped(step, regime)]
    instructions = fuse_activations(instructions)
    # Clipping needs every gradient before any update.
    if regime.one and not any(step.operation == "clip" for step in instructions):
        instructions = fuse_updates(instructions)
    instructions = reverse_updates(merge_neighbours(instructions))
    return interleave(instructions, regime.lanes, many=regime.many)


def _looped(step: Instruction, regime: Regime) -> list[Instruction]:
    if not isinstance(loop := step.operation, Loop):
        return [step]
    return prepared(step, replace(loop, body=optimize(loop.body, regime)))
