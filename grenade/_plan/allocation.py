"""Gives each buffer a slot of memory, which another buffer takes over once it is dead."""

from collections import defaultdict
from dataclasses import dataclass

from grenade._base.sizes import Extent, factored
from grenade._plan.instructions import Buffer, Instruction

# Only the latest free slots are searched, which keeps planning linear in a network's depth.
_CANDIDATES = 16


@dataclass(eq=False)
class Slot:
    bytes: Extent


def _bytes(buffer: Buffer) -> Extent:
    return buffer.count * buffer.dtype.itemsize


def _multiple(size: Extent) -> int:
    return factored(size)[0]


def _growth(size: Extent) -> Extent:
    return factored(size)[1]


def own_buffers(step: Instruction) -> list[Buffer]:
    """The buffers of an instruction that the plan has to provide, each once."""
    return [*dict.fromkeys(v.buffer for v in step.reads + step.writes if not v.buffer.port)]


def tape_slots(forward: list[Instruction], backward: list[Instruction]) -> dict[Buffer, Slot]:
    """A slot each for the buffers that the forward pass leaves to the backward pass."""
    wanted = {buffer for step in backward for buffer in own_buffers(step)}
    written = (buffer for step in forward for buffer in own_buffers(step))
    return {buffer: Slot(_bytes(buffer)) for buffer in written if buffer in wanted}


def scratch_slots(instructions: list[Instruction], tape: dict[Buffer, Slot]) -> dict[Buffer, Slot]:
    """Slots for the rest. Buffers share one only if their sizes grow alike."""
    used = [[b for b in own_buffers(step) if b not in tape] for step in instructions]
    last_use = {buffer: index for index, buffers in enumerate(used) for buffer in buffers}
    slots: dict[Buffer, Slot] = {}
    free: defaultdict[object, list[Slot]] = defaultdict(list)

    def release(buffers: list[Buffer]) -> None:
        for buffer in buffers:
            free[_growth(slots[buffer].bytes)].append(slots[buffer])

    for index, (step, buffers) in enumerate(zip(instructions, used, strict=True)):
        dying = [buffer for buffer in buffers if last_use[buffer] == index]
        early = [buffer for buffer in dying if buffer in slots and _may_overwrite(step)]
        release(early)
        for buffer in buffers:
            if buffer not in slots:
                slots[buffer] = _take(free[_growth(_bytes(buffer))], _bytes(buffer))
        release([buffer for buffer in dying if buffer not in early])
    return slots


def _may_overwrite(step: Instruction) -> bool:
    """Whether its output may take the place of an input, element for element."""
    return step.facts.is_in_place and all(v.offset == 0 for v in step.reads + step.writes)


def _take(free: list[Slot], size: Extent) -> Slot:
    """The closest fit, grown if need be; of equals the latest freed, which may still be cached."""
    if not free:
        return Slot(size)
    recent = range(len(free) - 1, max(len(free) - _CANDIDATES, 0) - 1, -1)
    slot = free.pop(min(recent, key=lambda i: abs(_multiple(free[i].bytes) - _multiple(size))))
    if _multiple(slot.bytes) < _multiple(size):
        slot.bytes = size
    return slot
