"""Turns instructions into the engine's program: registers for sizes, and places for buffers."""

import functools
import struct
from typing import Any

import numpy as np

from grenade._base import runtime
from grenade._base.sizes import Alias, Derived, Extent, Factors, symbol
from grenade._plan.allocation import Slot, scratch_slots
from grenade._plan.instructions import (
    FIRST_SAMPLE,
    OWN_SAMPLES,
    Buffer,
    Callback,
    Instruction,
    Loop,
    Value,
)
from grenade._plan.listing import describe

_ZERO, _SCRATCH, _FIRST_PORT = 0, 1, 2  # an operand's base


class Plan:
    """Instructions that are ready to run. Printing a plan lists them."""

    def __init__(
        self, instructions: list[Instruction], tape: dict[Buffer, Slot] | None = None
    ) -> None:
        self.instructions = instructions
        listing = _Assembler(instructions, tape or {}).listing
        self.ports = frozenset(name for name, *_, contents in listing["ports"] if contents is None)
        self.sizes = frozenset(given for given in listing["given"] if isinstance(given, str))
        self.native = runtime.native.Plan(runtime.kernels, listing)
        self.callbacks = [each for step in instructions for each in step.callbacks]
        self.run = self.native.run

    def __str__(self) -> str:
        return describe(self.instructions)


class _Registers:
    """The size arithmetic of one plan. Each result is computed once."""

    def __init__(self) -> None:
        self.given: list[str | int] = []
        """The first registers: each a number, or the name of a size that every run is handed."""
        self.derivations: list[tuple[str, int, int]] = []
        self._numbers: dict[object, int] = {}

    def of(self, size: Extent) -> int:
        if isinstance(size, int):
            if not -(2**63) <= size < 2**63:
                raise MemoryError(f"no memory holds an array of {size:,} elements")
            return self._given(int(size))
        if size not in self._numbers:
            terms = (self._term(*term) for term in size.terms)
            self._numbers[size] = functools.reduce(functools.partial(self.derive, "+"), terms)
        return self._numbers[size]

    def derive(self, rule: str, left: int, right: int) -> int:
        """Derived registers are numbered -1, -2, ... until the given ones have been counted."""
        if rule == "+" and right == self._given(0):
            return left
        if (rule, left, right) not in self._numbers:
            self.derivations.append((rule, left, right))
            self._numbers[rule, left, right] = -len(self.derivations)
        return self._numbers[rule, left, right]

    def final(self, register: int) -> int:
        return register if register >= 0 else len(self.given) - register - 1

    def _term(self, factors: Factors, coefficient: int) -> int:
        registers = [*map(self._factor, factors)]
        if coefficient != 1 or not factors:
            registers.append(self.of(coefficient))
        return functools.reduce(functools.partial(self.derive, "*"), registers)

    def _factor(self, factor: str | Derived) -> int:
        if isinstance(factor, Derived):
            return self.derive(factor.rule, self.of(factor.left), self.of(factor.right))
        return self.of(factor.formula) if isinstance(factor, Alias) else self._given(factor)

    def _given(self, value: str | int) -> int:
        if value not in self._numbers:
            self._numbers[value] = len(self.given)
            self.given.append(value)
        return self._numbers[value]


class _Assembler:
    def __init__(
        self, instructions: list[Instruction], tape: dict[Buffer, Slot], *, is_body: bool = False
    ) -> None:
        self.registers = registers = _Registers()
        if is_body:
            registers.of(OWN_SAMPLES)  # the engine puts these two in the first registers
            registers.of(FIRST_SAMPLE)
        self.places: dict[Buffer, tuple[int, int]] = {}
        written = {value.buffer for step in instructions for value in step.writes}
        touched = dict.fromkeys(v.buffer for step in instructions for v in step.reads + step.writes)
        ports: list[Any] = []
        self.ports = [buffer for buffer in touched if buffer.port]
        for buffer in self.ports:
            self.places[buffer] = _FIRST_PORT + len(ports), registers.of(0)
            count = registers.of(buffer.count)
            ports.append((buffer.port, buffer.dtype, count, buffer in written, buffer.contents))
        if tape:
            size = self._lay_out(tape, _FIRST_PORT + len(ports))
            ports.append(("tape", np.dtype(np.uint8), size, not written.isdisjoint(tape), None))
        scratch_bytes = self._lay_out(scratch_slots(instructions, tape), _SCRATCH)
        steps = [(step, *self._call(step)) for step in instructions]

        final = registers.final
        self.listing: dict[str, Any] = {
            "given": registers.given,
            "derivations": [(rule, final(a), final(b)) for rule, a, b in registers.derivations],
            "scratch_bytes": final(scratch_bytes),
            "ports": [(name, dtype, final(count), *rest) for name, dtype, count, *rest in ports],
            "instructions": [
                (
                    action,
                    step.dtype.itemsize == 8,
                    [(base, final(offset)) for base, offset in operands],
                    f"{step.place}: " if step.place else "",
                )
                for step, action, operands in steps
            ],
        }

    def _lay_out(self, slots: dict[Buffer, Slot], base: int) -> int:
        """Puts the slots end to end. Returns the register that holds their total size."""
        starts: dict[Slot, int] = {}
        end = self.registers.of(0)
        for buffer, slot in slots.items():
            if slot not in starts:
                starts[slot] = end
                end = self.registers.derive("@", end, self.registers.of(slot.bytes))
            self.places[buffer] = base, starts[slot]
        return end

    def _call(self, step: Instruction) -> tuple[object, list[tuple[int, int]]]:
        """What runs, and its operands."""
        if isinstance(step.operation, Loop):
            return self._loop(step.operation)
        operands = []
        for kind, word in step.words:
            if isinstance(word, Value):
                operands.append(self._address(word))
                if isinstance(step.operation, Callback):
                    operands.append(self._number(word.count))
            else:
                operands.append(self._number(_as_integer(kind, word)))
        if isinstance(step.operation, str):
            return step.operation, operands
        dtypes = [value.buffer.dtype for value in step.reads + step.writes]
        return (step.operation.function, dtypes, len(step.reads)), operands

    def _loop(self, loop: Loop) -> tuple[object, list[tuple[int, int]]]:
        """The operands are as cpp/runtime/program.cpp reads them."""
        body = _Assembler(loop.body, {}, is_body=True)
        given = [0, 0, *(symbol(n) if isinstance(n, str) else n for n in body.registers.given[2:])]
        header = loop.iterations, loop.samples, loop.slices, loop.least_share, loop.cycles
        limits, backwards = loop.limits or (None, False)
        operands = [*map(self._number, header)]
        operands.append(self._address(limits) if limits else self._number(0))
        rest = limits.count if limits else 0, int(backwards), len(given), *given
        operands += map(self._number, rest)
        for buffer in body.ports:
            cursor, width = loop.cursors[buffer], buffer.dtype.itemsize
            operands += [
                self._address(cursor.stack.shifted(cursor.first * buffer.count)),
                self._number(cursor.direction * buffer.count * width),
                self._number(1 if cursor.alternates else -1),
                self._number(cursor.per_sample * width),
                self._address(cursor.partials) if cursor.partials else self._number(0),
                self._number(cursor.partials.size * width if cursor.partials else 0),
            ]
        return body.listing, operands

    def _address(self, value: Value) -> tuple[int, int]:
        base, start = self.places[value.buffer]
        offset = self.registers.of(value.offset * value.buffer.dtype.itemsize)
        return base, self.registers.derive("+", start, offset)

    def _number(self, value: Extent) -> tuple[int, int]:
        return _ZERO, self.registers.of(value)


def _as_integer(kind: str, word: Any) -> Extent:
    if kind == "n":
        return runtime.native.name_code(word)
    if kind == "f":
        return int(struct.unpack("q", struct.pack("d", word))[0])
    return 0 if word is None else word
