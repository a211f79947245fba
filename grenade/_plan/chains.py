"""Writes the code of the "chain" operation: element-wise steps, fused into one pass over memory.

cpp/kernels/chain/code.hpp reads what is written here.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from grenade._base.sizes import Extent, volume

MOST_AXES = 16
MOST_STEPS = 128
MOST_OPERANDS = 64
"""Inputs, numbers included, and outputs together."""

Words: TypeAlias = list[tuple[str, Any]]


class Strided(NamedTuple):
    """An array of float32, float64 or int64, seen with the chain's shape.

    An output may be the very array that an input is, but must not overlap one in any other way.
    """

    memory: Any
    """The word that addresses its first element."""
    dtype: np.dtype[Any]
    strides: tuple[Extent, ...]
    """In elements. They may be zero or negative."""


class ChainOp(NamedTuple):
    """One function, of values that are numbered: the inputs first, then one for each step."""

    function: str
    operands: tuple[int, ...]
    settings: tuple[Any, ...] = ()


QUICK = frozenset(
    "positive negative add subtract multiply square times absolute minimum maximum where less "  # noqa: SIM905
    "less_equal greater greater_equal equal not_equal logical_and logical_or logical_not "
    "share".split()
)
# Two steps that run as one: by the first's function, the second's, and which operand joins them.
_PAIRS = {
    ("multiply", "add"): ("a * b + c", "a * b + c"),
    ("multiply", "subtract"): ("a * b - c", "c - a * b"),
    ("multiply", "multiply"): ("a * b * c", "a * b * c"),
    ("multiply", "times"): (None, "times(c, a * b)"),
    ("add", "add"): ("a + b + c", "a + b + c"),
    ("add", "multiply"): ("(a + b) * c", "(a + b) * c"),
    ("subtract", "multiply"): ("(a - b) * c", "(a - b) * c"),
    ("subtract", "times"): (None, "times(c, a - b)"),
    ("share", "times"): (None, "times(c, share(a, b))"),
    ("times", "add"): ("times(a, b) + c", "times(a, b) + c"),
}
# A test and the `where` that it steers, with the order in which it takes their operands.
_CHOICES = {
    "less": ("a < b ? c : d", (0, 1, 2, 3)),
    "less_equal": ("a <= b ? c : d", (0, 1, 2, 3)),
    "greater": ("a < b ? c : d", (1, 0, 2, 3)),
    "greater_equal": ("a <= b ? c : d", (1, 0, 2, 3)),
    "equal": ("a == b ? c : d", (0, 1, 2, 3)),
    "not_equal": ("a == b ? c : d", (0, 1, 3, 2)),
    "isnan": ("a == b ? c : d", (0, 0, 2, 1)),
}
_NEED_BLOCKS = frozenset({"activate", "activate_backward"})  # these cannot read a constant


def chain_code(
    dtype: np.dtype[Any],
    sizes: Sequence[Extent],
    inputs: Sequence[Strided | float | Extent],
    steps: Sequence[ChainOp],
    outputs: Sequence[tuple[int, Strided]],
) -> Words:
    """The `code` that runs `steps` in `dtype` and stores each (value, array) of `outputs`."""
    if (
        len(sizes) > MOST_AXES
        or len(steps) > MOST_STEPS
        or len(inputs) + len(outputs) > MOST_OPERANDS
    ):
        raise ValueError(
            f"a chain has at most {MOST_AXES} axes, {MOST_STEPS} steps and {MOST_OPERANDS} operands"
        )
    arrays = {
        value: given
        for value, given in enumerate(inputs)
        if isinstance(given, Strided) and not _is_constant(given, sizes)
    }
    constants = [value for value in range(len(inputs)) if value not in arrays]
    kept = [value for value, _ in outputs]
    computed = dict(enumerate(steps, len(inputs)))
    if np.dtype(dtype).kind == "f":
        computed = _paired(computed, kept)
    allocator = _Allocator(constants, list(arrays), computed, kept)
    placed = [("r", allocator.registers[value], array) for value, array in arrays.items()]
    placed += [("w", allocator.in_block(value), array) for value, array in outputs]
    axes = _merged_axes(sizes, [array for *_, array in placed])

    cycles = 2 * len(placed) + sum(1 if step.function in QUICK else 10 for step in steps)
    counts = len(axes), allocator.count, len(constants), len(arrays), len(outputs)
    code: Words = [("n", np.dtype(dtype).name)]
    code += _integers(cycles, *counts, len(allocator.steps), *(axis.size for axis in axes))
    for value in constants:
        code += _constant_words(inputs[value])
    for number, (kind, register, array) in enumerate(placed):
        code += [("n", np.dtype(array.dtype).name), (kind, array.memory)]
        code += _integers(register, *(axis.strides[number] for axis in axes))
    for result, step in allocator.steps:
        code += _step_words(result, step)
    return code


class Outline(NamedTuple):
    """What some code does along its first axis."""

    size: Extent
    strides: list[tuple[Any, Extent]]
    """Each array that it reads or writes, with its stride."""
    cycles: Extent
    """The cycles for one vector, times all its elements."""


_HEADER = 8


def outline(code: Words) -> Outline:
    _, cycles, rank, _, constants, *_ = (word for _, word in code[:_HEADER])
    sizes = [size for _, size in code[_HEADER : _HEADER + rank]]
    # Each constant has three words. Then an array's register and strides follow its address.
    arrays = _HEADER + rank + 3 * constants
    strides = [
        (word, code[at + 2][1] if at > arrays else 0)
        for at, (kind, word) in enumerate(code)
        if kind in "rw"
    ]
    return Outline(sizes[0], strides, cycles * volume(sizes))


def flat_operands(code: Words) -> list[Any] | None:
    """The memory of each constant, or None, and of each array, if all are in one plain row."""
    kind, _, rank, _, constants, inputs, outputs, _ = (word for _, word in code[:_HEADER])
    start = _HEADER + rank + 3 * constants
    arrays = [code[at : at + 4] for at in range(start, start + 4 * (inputs + outputs), 4)]
    if rank != 1 or any((words[0][1], words[3][1]) != (kind, 1) for words in arrays):
        return None
    numbers = (code[at + 1] for at in range(_HEADER + rank, start, 3))
    return [word if role == "r" else None for role, word in numbers] + [w[1][1] for w in arrays]


def with_first_size(code: Words, size: Extent) -> Words:
    return [*code[:_HEADER], ("i", size), *code[_HEADER + 1 :]]


def end_to_end(first: Words, second: Words) -> Words | None:
    """One code for both, if the second does the same to the elements that follow the first's."""
    operands, size = flat_operands(first), outline(first).size
    if operands is None or len(first) != len(second):
        return None
    arrays = operands[first[4][1] :]  # after the constants
    for at, ((kind, ours), (their_kind, theirs)) in enumerate(zip(first, second, strict=True)):
        if kind == their_kind and kind in "rw":
            is_array = any(ours is each for each in arrays)
            is_alike = ours.shifted(size if is_array else 0).address == theirs.address
        else:  # `repr` tells 0.0 from -0.0
            is_alike = at == _HEADER or (kind, repr(ours)) == (their_kind, repr(theirs))
        if not is_alike:
            return None
    return with_first_size(first, size + outline(second).size)


def _is_constant(array: Strided, sizes: Sequence[Extent]) -> bool:
    return all(stride == 0 or size == 1 for stride, size in zip(array.strides, sizes, strict=True))


def _paired(steps: dict[int, ChainOp], kept: list[int]) -> dict[int, ChainOp]:
    """The steps by their values, with some that are used only once joined to their users."""
    uses = Counter(kept + [value for step in steps.values() for value in step.operands])
    paired: dict[int, ChainOp] = {}
    for result, step in steps.items():
        paired[result] = step
        for place, value in enumerate(step.operands):
            if value not in paired or uses[value] > 1:
                continue
            if joined := _joined(paired[value], step, place):
                paired[result] = joined
                del paired[value]
                break
    return paired


def _joined(first: ChainOp, second: ChainOp, place: int) -> ChainOp | None:
    """One step for both, where the first gives the second's operand at that place."""
    if (second.function, place) == ("where", 0) and first.function in _CHOICES:
        name, order = _CHOICES[first.function]
        operands = first.operands + second.operands[1:]
        return ChainOp(name, tuple(operands[each] for each in order))
    if first.function == "square":
        first = ChainOp("multiply", first.operands * 2)
    names = _PAIRS.get((first.function, second.function))
    if names and (pair := names[place]):
        return ChainOp(pair, (*first.operands, second.operands[1 - place]))
    return None


class _Axis(NamedTuple):
    size: Extent
    strides: list[Extent]
    """One for each array."""


def _merged_axes(sizes: Sequence[Extent], arrays: list[Strided]) -> list[_Axis]:
    """The fewest axes, but at least one, that visit the same elements in the same order."""
    axes: list[_Axis] = []
    for number, size in enumerate(sizes):
        if size == 1:
            continue
        strides = [array.strides[number] for array in arrays]
        if axes and axes[-1].strides == [0 if step == 0 else step * size for step in strides]:
            axes[-1] = _Axis(axes[-1].size * size, strides)
        else:
            axes.append(_Axis(size, strides))
    return axes or [_Axis(1, [1] * len(arrays))]


class _Allocator:
    """Gives each value a register: the constants, then the arrays, then what the steps share."""

    def __init__(
        self, constants: list[int], arrays: list[int], steps: dict[int, ChainOp], kept: list[int]
    ) -> None:
        self.registers = {value: number for number, value in enumerate(constants + arrays)}
        self.count = len(self.registers)
        self.steps: list[tuple[int, ChainOp]] = []
        """Each with its result's register, and registers for operands."""
        self._constants = len(constants)
        self._spread: dict[int, int] = {}

        last_use = {value: at for at, step in steps.items() for value in step.operands}
        free: list[int] = []
        for at, step in steps.items():
            find = self.in_block if step.function in _NEED_BLOCKS else self.registers.__getitem__
            operands = tuple(map(find, step.operands))
            for value in dict.fromkeys(step.operands):
                if value in steps and last_use[value] == at and value not in kept:
                    free.append(self.registers[value])
            result = self.registers[at] = free.pop() if free else self._new_register()
            self.steps.append((result, step._replace(operands=operands)))

    def in_block(self, value: int) -> int:
        """A register that holds the value for a whole block, as a constant's own does not."""
        register = self.registers[value]
        if register >= self._constants:
            return register
        if value not in self._spread:
            self._spread[value] = self._new_register()
            self.steps.append((self._spread[value], ChainOp("positive", (register,))))
        return self._spread[value]

    def _new_register(self) -> int:
        self.count += 1
        return self.count - 1


def _integers(*values: Extent) -> Words:
    return [("i", value) for value in values]


def _constant_words(given: Strided | float | Extent) -> Words:
    if isinstance(given, Strided):
        return [("n", np.dtype(given.dtype).name), ("r", given.memory), ("i", 0)]
    number: Any = given.item() if isinstance(given, np.generic) else given
    if isinstance(number, float) or (isinstance(number, int) and not -(2**63) <= number < 2**63):
        return [("n", "float64"), ("i", 0), ("f", float(number))]
    return [("n", "int64"), ("i", 0), ("i", int(number) if isinstance(number, int) else number)]


def _step_words(result: int, step: ChainOp) -> Words:
    operands = (*step.operands, 0, 0, 0)[:4]
    name, first, second = (
        step.settings if step.function in _NEED_BLOCKS else ("none", *step.settings, 0, 0)[:3]
    )
    settings = [("n", name), ("f", float(first)), ("f", float(second))]
    return [("n", step.function), *_integers(result, *operands), *settings]
