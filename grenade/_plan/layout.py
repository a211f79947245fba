"""Chooses which values hold their samples interleaved, and converts between the two layouts.

Interleaved, one vector is the same element of several samples, so windowed operations fill every
lane whatever their channels, stride or width. Cheap operations follow their inputs, so that a run
of image layers is converted only at its ends.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby

from grenade._base.sizes import BATCH, Extent, rounded_up
from grenade._plan.instructions import Buffer, Instruction, Value
from grenade._plan.operations import formals

# Interleaved convolutions copy their padding, so it must be of a sensible size.
_MOST_PADDING = 4096


def interleave(instructions: list[Instruction], lanes: int, *, many: bool) -> list[Instruction]:
    """Without `many` samples, only steps that are treated as samples are interleaved."""
    chooser = _Chooser(lanes, many)
    for _, phase in groupby(instructions, lambda step: step.phase):
        for instruction in phase:
            chooser.add(instruction)
        chooser.restore_ports()
    return chooser.instructions


def _samples(step: Instruction) -> Iterator[tuple[str, Value, bool]]:
    """The arrays that follow a call's layout, and whether it reads each. Lengths never do."""
    for name, formal in formals(str(step.operation)).items():
        if isinstance(value := step.arguments[name], Value) and value.batch and name != "lengths":
            yield name, value, formal.kinds == "r"


class _Chooser:
    def __init__(self, lanes: int, many: bool) -> None:
        self.lanes, self.many = lanes, many
        self.instructions: list[Instruction] = []
        self.twins: dict[tuple[object, Extent], Value] = {}  # by address and samples
        self.born_interleaved: dict[object, Value] = {}  # by address
        self.unrestored: dict[Buffer, list[Value]] = {}
        self.results: list[tuple[Value, Instruction]] = []

    def add(self, step: Instruction) -> None:
        if not self._prefers_lanes(step):
            for value in step.reads:
                self._restore(value, step)
            self.instructions.append(step)
            return
        changes: dict[str, object] = {"lanes": self.lanes}
        for name, value, is_read in _samples(step):
            changes[name] = self._twin(value, step, is_read=is_read)
        self.instructions.append(step.with_arguments(**changes))

    def restore_ports(self) -> None:
        """The caller gets samples one after another."""
        while self.results:
            self._restore(*self.results.pop())

    def _prefers_lanes(self, step: Instruction) -> bool:
        given = step.arguments
        if "lanes" not in given:
            return False
        samples_in = [value for _, value, is_read in _samples(step) if is_read]
        if not samples_in or any(value.samples != given["batch"] for value in samples_in):
            return False
        if window := given.get("window"):
            is_sensible = (2 * window.top + 1) * (2 * window.left + 1) <= _MOST_PADDING
            return is_sensible and (self.many or given["batch"] != BATCH)
        # An instruction that adds to what its output holds has to use the layout that is there.
        deciding = step.writes if given.get("keep") else samples_in
        return any(
            (born := self.born_interleaved.get(value.address)) and born.samples == given["batch"]
            for value in deciding
        )

    def _twin(self, value: Value, step: Instruction, *, is_read: bool) -> Value:
        key = value.address, value.samples
        if key not in self.twins:
            count = rounded_up(value.samples, self.lanes) * value.size
            twin = self.twins[key] = replace(
                value, buffer=Buffer(count, value.buffer.dtype), offset=0
            )
            if is_read:
                self._restore(value, step)
                self._convert("to_lanes", value, twin, step)
            else:
                self.born_interleaved[value.address] = value
                self.unrestored.setdefault(value.buffer, []).append(value)
                if value.buffer.port:
                    self.results.append((value, step))
        return self.twins[key]

    def _restore(self, value: Value, step: Instruction) -> None:
        """By its buffer, since a chain reads a slice from the middle of an array."""
        for born in self.unrestored.pop(value.buffer, ()):
            self._convert("from_lanes", self.twins[born.address, born.samples], born, step)

    def _convert(self, operation: str, x: Value, y: Value, step: Instruction) -> None:
        self.instructions.append(step.become(operation, x=x, y=y, batch=x.samples, size=x.size))
