"""Chooses which values hold their samples interleaved, and converts between the two layouts.

Interleaved, one vector is the same element of several samples, so windowed operations fill every
lane whatever their channels, stride or width. Cheap operations follow their inputs, so that a run
of image layers is converted only at its ends.
"""

from dataclasses import replace

from grenade._base.sizes import BATCH, Extent, rounded_up
from grenade._plan.instructions import Buffer, Instruction, Value
from grenade._plan.operations import formals

# Interleaved convolutions copy their padding, so it must be of a sensible size.
_MOST_PADDING = 4096


def interleave(instructions: list[Instruction], lanes: int, *, many: bool) -> list[Instruction]:
    """Without `many` samples, only steps that are treated as samples are interleaved."""
    chooser = _Chooser(lanes, many)
    for instruction in instructions:
        chooser.add(instruction)
    return chooser.instructions


class _Chooser:
    def __init__(self, lanes: int, many: bool) -> None:
        self.lanes, self.many = lanes, many
        self.instructions: list[Instruction] = []
        self.twins: dict[tuple[object, Extent | None], Value] = {}  # by address and batch
        self.born_interleaved: dict[object, Value] = {}  # by address
        self.restored: set[object] = set()

    def add(self, step: Instruction) -> None:
        if not self._prefers_lanes(step):
            for value in step.reads:
                self._restore(value, step)
            self.instructions.append(step)
            return
        changes: dict[str, object] = {"lanes": self.lanes}
        for name, formal in formals(str(step.operation)).items():
            value = step.arguments[name]
            if isinstance(value, Value) and value.batch is not None:
                changes[name] = self._twin(value, step, is_read=formal.kinds == "r")
        self.instructions.append(step.with_arguments(**changes))

    def _prefers_lanes(self, step: Instruction) -> bool:
        given = step.arguments
        samples_in = [value for value in step.reads if value.batch is not None]
        if "lanes" not in given or any(value.batch != given["batch"] for value in samples_in):
            return False
        samples_out = [value for value in step.writes if value.batch is not None]
        if any(value.buffer.port for value in samples_out):
            return False
        if "window" in given:
            top, left = given["window"][5], given["window"][11]
            is_sensible = (2 * top + 1) * (2 * left + 1) <= _MOST_PADDING
            return is_sensible and (self.many or given["batch"] != BATCH)
        # An instruction that adds to what its output holds has to use the layout that is there.
        deciding = samples_out if given.get("keep") else samples_in
        return any(
            (born := self.born_interleaved.get(value.address)) and born.batch == given["batch"]
            for value in deciding
        )

    def _twin(self, value: Value, step: Instruction, *, is_read: bool) -> Value:
        key = value.address, value.batch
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
        return self.twins[key]

    def _restore(self, value: Value, step: Instruction) -> None:
        born = self.born_interleaved.get(value.address)
        if born and value.address not in self.restored:
            self.restored.add(value.address)
            self._convert("from_lanes", self.twins[born.address, born.batch], born, step)

    def _convert(self, operation: str, x: Value, y: Value, step: Instruction) -> None:
        self.instructions.append(step.become(operation, x=x, y=y, batch=x.batch, size=x.size))
