"""What a plan is made of: buffers, the values that live in them, and instructions."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from grenade._base.caching import cached_property
from grenade._base.sizes import Extent, symbol, volume
from grenade._plan.facts import Facts, facts_of
from grenade._plan.operations import complete, words

Ports: TypeAlias = dict[str, Any]
"""The arrays and free sizes of one run by name, and whatever else its callbacks need."""


@dataclass(frozen=True, eq=False)
class Buffer:
    """Memory that the plan provides or, if it names a port, that each run is handed."""

    count: Extent
    dtype: np.dtype[Any]
    port: str | None = None
    contents: NDArray[Any] | None = None
    """The elements of a constant, which is a port that the plan fills itself."""


@dataclass(frozen=True, eq=False)
class Value:
    """An array in a buffer: a sample of `shape` for each place along the axes of its `batch`."""

    buffer: Buffer
    shape: tuple[Extent, ...]
    batch: tuple[Extent, ...] = ()
    offset: Extent = 0

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.buffer.dtype

    @property
    def samples(self) -> Extent:
        return volume(self.batch)

    @property
    def size(self) -> Extent:
        """The elements of one sample."""
        return volume(self.shape)

    @property
    def count(self) -> Extent:
        return self.samples * self.size

    @property
    def rows(self) -> Extent:
        """As a matrix whose columns are the last axis."""
        return volume(self.batch + self.shape[:-1])

    @property
    def columns(self) -> Extent:
        return self.shape[-1]

    @property
    def address(self) -> tuple[Buffer, Extent]:
        return self.buffer, self.offset

    def shifted(self, elements: Extent) -> "Value":
        return replace(self, offset=self.offset + elements)


@dataclass(frozen=True)
class Callback:
    """A Python function as an operation. It gets a flat copy of each input, and returns an array
    of the right dtype and size for each output."""

    name: str
    function: Callable[[Ports, list[NDArray[Any]]], list[NDArray[Any]]]
    is_pure: bool = False
    """Whether it only reads sizes from the ports, which a fast path keeps from call to call."""


class Cursor(NamedTuple):
    """Where a port of a loop's body is: another slice of `stack` in each iteration."""

    stack: Value
    first: Extent = 0
    """The number of the slice in the first iteration."""
    direction: int = 0
    alternates: bool = False
    """Whether it goes back to the first slice after the second."""
    per_sample: Extent = 0
    """Elements, if each thread has only its own samples of it."""
    partials: Value | None = None
    """For a sum over the samples: a row for each slice's part of it, if there are several."""


OWN_SAMPLES, FIRST_SAMPLE = symbol("own samples"), symbol("first sample")
"""In the body of a loop: how many of its `samples` a thread or slice has, and where they start."""


class Limits(NamedTuple):
    """How many iterations each sample needs. The body may raise them as it goes."""

    counts: Value
    backwards: bool
    """Whether the iterations that none needs are the first."""


@dataclass(frozen=True, eq=False)
class Loop:
    """An operation that runs another plan, its body, `iterations` times."""

    iterations: Extent
    body: list["Instruction"]
    cursors: dict[Buffer, Cursor]
    samples: Extent = 1
    """Threads share these out, and each runs every iteration on its own."""
    least_share: int = 1
    cycles: Extent = 0
    """The cost of one sample in one iteration."""
    slices: Extent = 0
    """How many parts the samples are cut into, if that may not be left to the threads."""
    limits: Limits | None = None

    @property
    def arguments(self) -> dict[str, list[Value]]:
        """What it reads and writes, for the passes that see it as one instruction."""
        read = (value.buffer for step in self.body for value in step.reads)
        written = (value.buffer for step in self.body for value in step.writes)
        inputs, outputs = (
            [self.cursors[buffer].stack for buffer in dict.fromkeys(buffers) if buffer.port]
            for buffers in (read, written)
        )
        partials = [cursor.partials for cursor in self.cursors.values() if cursor.partials]
        inputs += [self.limits.counts] if self.limits else []
        return {"inputs": inputs, "outputs": outputs + partials}


@dataclass(frozen=True, eq=False)
class Instruction:
    """One call. The arguments of a callback or a loop are "inputs" and "outputs"."""

    operation: str | Callback | Loop
    arguments: dict[str, Any]
    dtype: np.dtype[Any]
    place: str = ""
    phase: str = "forward"
    essential: bool = field(default=False, kw_only=True)
    """Whether it runs even if nothing reads what it writes."""

    @cached_property
    def words(self) -> list[tuple[str, Any]]:
        if isinstance(self.operation, str):
            return words(self.operation, self.arguments)
        inputs, outputs = self.arguments["inputs"], self.arguments["outputs"]
        return [("r", value) for value in inputs] + [("w", value) for value in outputs]

    @cached_property
    def reads(self) -> list[Value]:
        return [value for kind, value in self.words if kind == "r" and value is not None]

    @cached_property
    def writes(self) -> list[Value]:
        return [value for kind, value in self.words if kind == "w" and value is not None]

    @cached_property
    def callbacks(self) -> list[Callback]:
        """The Python that it runs, which only the calling thread can do."""
        if isinstance(self.operation, Loop):
            return [each for step in self.operation.body for each in step.callbacks]
        return [self.operation] if isinstance(self.operation, Callback) else []

    @property
    def facts(self) -> Facts:
        return facts_of(self.operation)

    def with_arguments(self, **changes: Any) -> "Instruction":
        return replace(self, arguments=self.arguments | changes)

    def renamed(self, buffers: Mapping[Buffer, Buffer]) -> "Instruction":
        """With other buffers in the place of some."""

        def moved(word: Any) -> Any:
            if type(word) is Value:
                return replace(word, buffer=buffers.get(word.buffer, word.buffer))
            if isinstance(word, tuple | list):
                return getattr(type(word), "_make", type(word))(map(moved, word))
            return word

        if buffers.keys().isdisjoint(value.buffer for value in self.reads + self.writes):
            return self
        if isinstance(loop := self.operation, Loop):
            cursors = {port: moved(cursor) for port, cursor in loop.cursors.items()}
            loop = replace(loop, cursors=cursors, limits=moved(loop.limits))
            return replace(self, operation=loop, arguments=loop.arguments)
        return replace(self, arguments={name: moved(word) for name, word in self.arguments.items()})

    def become(self, operation: str, /, **arguments: Any) -> "Instruction":
        """Another call, in this one's place."""
        return replace(self, operation=operation, arguments=complete(operation, arguments))
