"""Drops work whose results nobody reads, such as the input gradient of a first layer."""

from collections.abc import Collection

from grenade._plan.instructions import Buffer, Instruction, Value
from grenade._plan.operations import formals


def prune(instructions: list[Instruction], unwanted: Collection[str] = ()) -> list[Instruction]:
    """Keeps what leads to a port, unless the port's name starts with one of `unwanted`."""
    needed: set[Buffer] = set()
    prefixes = tuple(unwanted)

    def is_needed(value: Value) -> bool:
        port = value.buffer.port
        return value.buffer in needed or (port is not None and not port.startswith(prefixes))

    kept = []
    for instruction in reversed(instructions):
        if not instruction.essential and not any(map(is_needed, instruction.writes)):
            continue
        if isinstance(instruction.operation, str):
            spare = {
                name: None
                for name, formal in formals(instruction.operation).items()
                if formal == ("w", True)
                and (value := instruction.arguments[name])
                and not is_needed(value)
            }
            instruction = instruction.with_arguments(**spare) if spare else instruction
        needed.update(value.buffer for value in instruction.reads)
        kept.append(instruction)
    return kept[::-1]
