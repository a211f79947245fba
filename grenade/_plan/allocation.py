"""Gives each buffer a slot of memory, which another buffer takes over once it is dead."""

from collections import defaultdict
from dataclasses import dataclass

from grenade._base.sizes import Size
from grenade._plan.instructions import Buffer, Instruction

# These read each element before they write it, so an output may take the place of an input.
_IN_PLACE = frozenset({"activate", "activate_backward", "add", "dropout"})
# Only the latest free slots are searched, which keeps planning linear in a network's depth.
_CANDIDATES = 16


@dataclass(eq=False)
class Slot:
    bytes: Size


def _bytes(buffer: Buffer) -> Size:
    return Size(buffer.dtype.itemsize, ()) * buffer.count


def own_buffers(step: Instruction) -> list[Buffer]:
    """Those that the plan has to provide, each once."""
    return [*dict.fromkeys(v.buffer for v in step.reads + step.writes if not v.buffer.port)]


def tape_slots(forward: list[Instruction], backward: list[Instruction]) -> dict[Buffer, Slot]:
    """A slot each for the buffers that the forward pass leaves to the backward pass."""
    wanted = {buffer for step in backward for buffer in own_buffers(step)}
    written = (buffer for step in forward for buffer in own_buffers(step))
    return {buffer: Slot(_bytes(buffer)) for buffer in written if buffer in wanted}


def scratch_slots(instructions: list[Instruction], tape: dict[Buffer, Slot]) -> dict[Buffer, Slot]:
    """Slots for the rest. Buffers share one only if their sizes grow alike with batch and steps."""
    used = [[b for b in own_buffers(step) if b not in tape] for step in instructions]
    last_use = {buffer: index for index, buffers in enumerate(used) for buffer in buffers}
    slots: dict[Buffer, Slot] = {}
    free: defaultdict[object, list[Slot]] = defaultdict(list)

    def release(buffers: list[Buffer]) -> None:
        for buffer in buffers:
            free[slots[buffer].bytes.symbols].append(slots[buffer])

    for index, (step, buffers) in enumerate(zip(instructions, used, strict=True)):
        dying = [buffer for buffer in buffers if last_use[buffer] == index]
        early = [buffer for buffer in dying if buffer in slots and step.operation in _IN_PLACE]
        release(early)
        for buffer in buffers:
            if buffer not in slots:
                slots[buffer] = _take(free[_bytes(buffer).symbols], _bytes(buffer))
        release([buffer for buffer in dying if buffer not in early])
    return slots


def _take(free: list[Slot], size: Size) -> Slot:
    """The closest fit, grown if need be; of equals the latest freed, which may still be cached."""
    if not free:
        return Slot(size)
    recent = range(len(free) - 1, max(len(free) - _CANDIDATES, 0) - 1, -1)
    slot = free.pop(min(recent, key=lambda i: abs(free[i].bytes.coefficient - size.coefficient)))
    if slot.bytes.coefficient < size.coefficient:
        slot.bytes = size
    return slot
