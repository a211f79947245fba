"""The passes, in order, and the options that steer them."""

from dataclasses import replace
from typing import NamedTuple

from grenade._base import runtime
from grenade._base.types import FloatType
from grenade._plan.assemble import Plan
from grenade._plan.copies import with_copies_elided
from grenade._plan.fusion import fuse_epilogues, fuse_updates, merge_neighbours, reverse_updates
from grenade._plan.instructions import Instruction, Loop
from grenade._plan.layout import interleave
from grenade._plan.loops import prepared
from grenade._plan.pruning import prune
from grenade._plan.slices import sliced

_LEAST_SHARE_OF_LANES = 0.55


class PlanOptions(NamedTuple):
    """The processor and the rough size of the batch, which steer the passes."""

    isa: str
    lanes: int
    one: bool
    many: bool


def plan_options_for(batch: int, dtype: FloatType) -> PlanOptions:
    kernels = runtime.kernels
    lanes = kernels.vector_bytes // dtype.itemsize
    many = batch > _LEAST_SHARE_OF_LANES * (batch + -batch % lanes)
    return PlanOptions(kernels.name, lanes, batch == 1, many)


def optimize(instructions: list[Instruction], plan_options: PlanOptions) -> list[Instruction]:
    instructions = [each for step in prune(instructions) for each in _looped(step, plan_options)]
    instructions = fuse_epilogues(instructions)
    # Clipping needs every gradient before any update.
    if plan_options.one and not any(step.operation == "clip" for step in instructions):
        instructions = fuse_updates(instructions)
    instructions = reverse_updates(merge_neighbours(instructions))
    instructions = interleave(instructions, plan_options.lanes, many=plan_options.many)
    return with_copies_elided(instructions)


def make_plan(instructions: list[Instruction], plan_options: PlanOptions) -> Plan:
    instructions = optimize(instructions, plan_options)
    return Plan(instructions if plan_options.one else sliced(instructions))


def _looped(step: Instruction, plan_options: PlanOptions) -> list[Instruction]:
    if not isinstance(loop := step.operation, Loop):
        return [step]
    return prepared(step, replace(loop, body=optimize(loop.body, plan_options)))
