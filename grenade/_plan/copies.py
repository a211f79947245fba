"""Drops a copy, such as the one that a write begins with, if nothing reads the original again."""

from dataclasses import replace

from grenade._plan.instructions import Buffer, Cursor, Instruction, Loop, Value


def with_copies_elided(instructions: list[Instruction]) -> list[Instruction]:
    """The array is then made where its copy would have gone."""
    if not any(step.operation == "copy" for step in instructions):
        return instructions
    first: dict[Buffer, int] = {}
    last: dict[Buffer, int] = {}
    for index, step in enumerate(instructions):
        for value in step.reads + step.writes:
            first.setdefault(value.buffer, index)
            last[value.buffer] = index
    moved: dict[Buffer, Buffer] = {}
    kept = []
    for index, step in reversed([*enumerate(instructions)]):
        if step.operation == "copy" and step.phase != "update":  # which must wait for the commit
            x, y = step.arguments["x"].buffer, step.arguments["y"].buffer
            is_dead = not x.port and last[x] == index and instructions[first[x]].phase == step.phase
            if is_dead and first[y] == index and _is_whole(step):
                moved[x] = moved.get(y, y)
                continue
        kept.append(step.renamed(moved))
    return kept[::-1]


def _is_whole(copy: Instruction) -> bool:
    count = copy.arguments["count"]
    return all(v.offset == 0 and v.buffer.count == count for v in copy.reads + copy.writes)


def with_states_in_place(step: Instruction, loop: Loop) -> tuple[Loop, list[Instruction]]:
    """A state that the body only writes a part of stays in one slice, where it would alternate.

    With the loop come the instructions that leave each such state where the loop would have.
    """
    body, cursors, after = loop.body, dict(loop.cursors), []
    for copy in (each for each in loop.body if each.operation == "copy"):
        old, new = copy.arguments["x"].buffer, copy.arguments["y"].buffer
        if not (_is_whole(copy) and _are_one_state(cursors.get(old), cursors.get(new))):
            continue
        index = body.index(copy)
        if _uses(body[index + 1 :], old) or _uses(body[:index], new):
            continue
        memory, size = cursors[old].stack, old.count
        body = body[:index] + body[index + 1 :]
        cursors[old] = cursors[new] = Cursor(memory)
        odd = loop.iterations - loop.iterations // 2 * 2
        settle = copy.become("copy", x=memory, y=memory.shifted(size), count=odd * size)
        after.append(replace(settle, phase=step.phase))
    return replace(loop, body=body, cursors=cursors), after


def _are_one_state(old: Cursor | None, new: Cursor | None) -> bool:
    return old is not None and new is not None and old.alternates and old.stack is new.stack


def _uses(steps: list[Instruction], buffer: Buffer) -> bool:
    values: list[Value] = [value for step in steps for value in step.reads + step.writes]
    return any(value.buffer is buffer for value in values)
