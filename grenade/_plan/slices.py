"""Has each thread take slices of the batch through a whole run of instructions.

A kernel that shares out its own work ends in a barrier, and the next may want its results on
another core. A slice stays in one core's cache from the first layer, through the loss, and back.
Each has its own part of every sum over the samples, such as a weight's gradient, and the parts are
added up afterwards. The shapes alone decide how many slices there are, so the bits do not depend on
the threads. With only one, the kernels share out their own work.
"""

import functools
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from typing import Any, NamedTuple, TypeAlias

from grenade._base.sizes import Extent, Size, lesser, rounded_up, slice_count, symbol, symbols_in
from grenade._plan.cutting import Cut, cut, cycles_per_sample, per_sample, row_count
from grenade._plan.facts import AttentionWords
from grenade._plan.fusion import stretches
from grenade._plan.instructions import (
    OWN_SAMPLES,
    Buffer,
    Callback,
    Cursor,
    Instruction,
    Loop,
    Value,
)

# Sharing out a region takes as long as moving this many elements between cores.
_LEAST_SHARED = 8192
_CACHE_LINE = 16  # elements, at most
_LOOK_UPS = "look_up", "look_up_int8"  # which read little of their tables


class _Step(NamedTuple):
    instruction: Instruction
    samples: Size | None
    """What it is cut along. None if it runs whole."""
    cut: Cut | None


def sliced(instructions: list[Instruction]) -> list[Instruction]:
    users = Counter(v.buffer for step in instructions for v in step.reads + step.writes)
    result: list[Instruction] = []
    for phase, group in groupby(instructions, lambda step: step.phase):
        steps = list(group)
        result += steps if phase.startswith("update") else _in_regions(steps, users)
    return result


def _in_regions(instructions: list[Instruction], users: Counter[Buffer]) -> list[Instruction]:
    stages = _staged([*map(_with_cut, instructions)])
    if not any(map(_is_worth_slicing, stages)):
        return instructions
    result: list[Instruction] = []
    for steps in stages:
        if _is_worth_slicing(steps):
            result += _Region(steps, users).instructions()
        else:
            result += (step.instruction for step in steps)
    return result


def _is_worth_slicing(steps: list[_Step]) -> bool:
    return len(steps) > 1 and steps[0].samples is not None


def _with_cut(step: Instruction) -> _Step:
    samples = None if step.essential else _batch_in(row_count(step))
    found = cut(step, samples) if samples else None
    return _Step(step, samples if found else None, found)


@functools.lru_cache(maxsize=1024)
def _batch_in(rows: Extent | None) -> Size | None:
    """The size of a batch that divides the rows. An objective's arrays may have several."""
    names = sorted(name for name in symbols_in(rows or 0) if name.startswith("batch"))
    return next((batch for batch in map(symbol, names) if per_sample(rows, batch)), None)


_Levels: TypeAlias = defaultdict[Buffer, dict[Size | None, int]]
"""For each buffer: the latest level at which it was used, by the size that it was cut along."""


def _staged(steps: list[_Step]) -> list[list[_Step]]:
    """Runs of steps that are all whole or all cut alike, each step as early as it can be.

    Whole steps have even levels, and the others odd ones. Two steps that use one buffer share an
    odd level only if both cut it alike.
    """
    written: _Levels = defaultdict(dict)
    read: _Levels = defaultdict(dict)
    stages: defaultdict[tuple[int, Size | None], list[_Step]] = defaultdict(list)
    floor = 0
    for step in steps:
        instruction, samples, own = step
        in_rows, summed = (own.in_rows, own.summed) if own else ([], [])
        reads, writes = (
            [(value, samples if value in in_rows else None) for value in values]
            for values in (instruction.reads, instruction.writes)
        )
        # A sum goes to memory of its own, which no earlier step has used.
        changed = [(value, along) for value, along in writes if value not in summed]
        after = *_levels_after(written, reads + changed), *_levels_after(read, changed)
        level = max((floor, *after))
        level += level % 2 != (samples is not None)
        for levels, uses in (read, reads), (written, writes):
            for value, along in uses:
                levels[value.buffer][along] = max(levels[value.buffer].get(along, 0), level)
        if instruction.essential or isinstance(instruction.operation, Callback):
            floor = level  # what follows may count on a check, or on an effect
        stages[level, samples].append(step)
    return [stages[key] for key in sorted(stages, key=lambda key: key[0])]


def _levels_after(levels: _Levels, uses: list[tuple[Value, Size | None]]) -> Iterator[int]:
    for value, along in uses:
        for theirs, level in levels[value.buffer].items():
            yield level if along is not None and along == theirs else level + level % 2


class _Region:
    """Steps that are all cut alike, as the body of a loop over slices."""

    def __init__(self, steps: list[_Step], users: Counter[Buffer]) -> None:
        self.steps = [(step.instruction, step.cut) for step in steps if step.cut]
        self.samples = steps[0].samples or 1
        whole = [instruction for instruction, _ in self.steps]
        own_users = Counter(v.buffer for step in whole for v in step.reads + step.writes)
        self.private = {b for b, count in own_users.items() if count == users[b] and not b.port}
        """Buffers that nothing outside uses, and so need hold only one slice."""
        self.cycles = cycles_per_sample(whole, self.samples)
        self.slices = self._count_slices()
        self.cursors: dict[Buffer, Cursor] = {}
        self.twins: dict[tuple[Buffer, bool], Buffer] = {}
        self.partials: dict[Value, Value] = {}

    def instructions(self) -> list[Instruction]:
        sums = self._plan_sums()
        body = [each for step, own in self.steps for each in self._in_body(step, own)]
        loop = Loop(1, body, self.cursors, self.samples, cycles=self.cycles, slices=self.slices)
        return [replace(body[0], operation=loop, arguments=loop.arguments, place=""), *sums]

    def _count_slices(self) -> Extent:
        """Slices keep their own results on one core, but weights and sums must cross between cores.

        Kernels that share out large weights do the reverse. So the larger of the two stays put.
        """
        own, shared = dict[Buffer, Extent](), dict[object, Extent]()
        for step, its in self.steps:
            own |= {v.buffer: v.buffer.count for v in step.writes if v in its.in_rows}
            if step.operation not in _LOOK_UPS:
                # A packed copy is read in the place of the weights.
                copies = step.arguments.get("packed"), *step.arguments.get("room", ())
                arrays = [v for v in step.reads + step.writes if not any(v is c for c in copies)]
                shared |= {v.address: v.count for v in arrays if v not in its.in_rows}
        each = sum(per_sample(count, self.samples) or 0 for count in own.values())
        return slice_count(self.samples, each * self.samples, sum(shared.values(), _LEAST_SHARED))

    def _plan_sums(self) -> list[Instruction]:
        """Gives each sum its place in the body, and returns the instructions that finish them."""
        sums = {value: step for step, own in self.steps for value in own.summed}
        finishing = []
        for values in stretches([*sums]):
            first, count = values[0], sum(value.count for value in values)
            pitch = rounded_up(count, _CACHE_LINE)
            rows = lesser(self.slices, 2 * (self.slices - 1))  # a lone slice needs none
            partials = Value(Buffer(rows * pitch, first.dtype), (pitch,), (rows,))
            total = Value(first.buffer, (count,), (), first.offset)
            port = Buffer(count, first.dtype, f"sum{len(self.cursors)}")
            self.cursors[port] = Cursor(total, partials=partials)
            for value in values:
                self.partials[value] = Value(port, value.shape, (), value.offset - first.offset)
            sizes = {"count": count, "slices": self.slices, "pitch": pitch}
            step = sums[first].become("sum_slices", partials=partials, total=total, **sizes)
            finishing.append(replace(step, dtype=first.dtype))
        return finishing

    def _in_body(self, step: Instruction, own: Cut) -> Iterator[Instruction]:
        made = {value.buffer for each in own.before for value in each.writes}

        def inner(word: Any) -> Any:
            if type(word) is Value and word.buffer not in made:
                if word in own.summed:
                    return self.partials[word]
                buffer = self._twin(word.buffer, is_cut=word in own.in_rows)
                return Value(buffer, word.shape, word.batch, word.offset)
            if type(word) is AttentionWords:
                return AttentionWords._make(map(inner, word))
            return type(word)(map(inner, word)) if type(word) in (tuple, list) else word

        for each, changes in *((each, {}) for each in own.before), (step, own.changes):
            arguments = each.arguments | changes
            yield replace(each, arguments={name: inner(word) for name, word in arguments.items()})

    def _twin(self, buffer: Buffer, *, is_cut: bool) -> Buffer:
        """What stands for a buffer in the body: a smaller one, or a port that points into it."""
        if (buffer, is_cut) not in self.twins:
            each = (per_sample(buffer.count, self.samples) or 0) if is_cut else 0
            if is_cut and buffer in self.private:
                twin = Buffer(each * OWN_SAMPLES, buffer.dtype)
            else:
                port = buffer.port or f"array{len(self.cursors)}"
                twin = Buffer(buffer.count, buffer.dtype, port)
                self.cursors[twin] = Cursor(Value(buffer, (buffer.count,)), per_sample=each)
            self.twins[buffer, is_cut] = twin
        return self.twins[buffer, is_cut]
