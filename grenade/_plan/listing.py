"""Prints instructions, one a line."""

from grenade._plan.instructions import Buffer, Instruction, Loop, Value
from grenade._plan.operations import NO_ACTIVATION


def describe(instructions: list[Instruction]) -> str:
    numbers: dict[Buffer, int] = {}

    def show(argument: object) -> str:
        if isinstance(argument, Value):
            buffer = argument.buffer
            name = buffer.port or f"%{numbers.setdefault(buffer, len(numbers))}"
            return name if argument.offset == 0 else f"{name}+{argument.offset}"
        if isinstance(argument, tuple | list):
            return f"({', '.join(map(show, argument))})"
        return str(argument)

    def lines_of(loop: Loop) -> str:
        ports = (f"{show(Value(b, ()))} in {show(c.stack)}" for b, c in loop.cursors.items())
        kind = f"slices={loop.slices}" if loop.slices else f"iterations={loop.iterations}"
        heading = f"loop {kind} samples={loop.samples}: {', '.join(ports)}"
        return "\n".join([heading, *map(line, loop.body)]).replace("\n", "\n  ")

    def line(step: Instruction) -> str:
        if isinstance(step.operation, Loop):
            return lines_of(step.operation)
        name = step.operation if isinstance(step.operation, str) else step.operation.name
        arguments = (
            f"{key}={show(value)}"
            for key, value in step.arguments.items()
            if value not in (None, NO_ACTIVATION) and value is not False
        )
        return " ".join([name, *arguments]) + (f"  # {step.place}" if step.place else "")

    return "\n".join(map(line, instructions))
