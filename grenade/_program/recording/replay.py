"""A recording, and how it is replayed."""

import hashlib
from collections.abc import Callable, Hashable, Mapping
from types import EllipsisType, NoneType
from typing import Any

import numpy as np

from grenade._base.errors import ShapeError
from grenade._base.sizes import Extent, Size, substituted
from grenade._program.operators import apply
from grenade._program.trace import current
from grenade._program.trees import tree_leaves, tree_map

MOST_WORK = 1_000_000
PLAIN = (
    *(NoneType, EllipsisType, int, float, complex, str, range, Size),
    *(np.number, np.bool_, np.dtype),
)


class Reference:
    """Stands for an input of the recording, or for a result of an earlier step."""

    def __init__(self, number: int) -> None:
        self.number = number


class RecordedCall:
    """A call of one of the `OPERATIONS`. As an argument of another, it stands for its result."""

    first = 0
    """The number of its first result. Those in a tuple or dict follow in order."""

    def __init__(self, name: str, arguments: tuple[Any, ...], keywords: Mapping[str, Any]) -> None:
        self.name, self.arguments, self.keywords = name, arguments, keywords


class Recording:
    """As an argument it stands for a function, which may use the values around it."""

    def __init__(
        self, first: int = 0, steps: tuple[RecordedCall, ...] = (), result: Any = None
    ) -> None:
        """`first` is the number of its first input."""
        self.first, self.steps, self.result = first, steps, result
        self.flaw = ""
        """What its function did that no recording can say, if anything."""


class Inner:
    """Marks a function that an operation is to trace, such as the step of a scan."""

    def __init__(self, function: Callable[..., Any], name: str = "function") -> None:
        self.function, self.__name__ = function, name

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        return self.function(*arguments, **named)


def rebuilt(function: Callable[[Any], Any], tree: Any) -> Any:
    """As `tree_map`, and it looks inside slices too."""

    def visit(leaf: Any) -> Any:
        if type(leaf) is slice:
            return slice(*map(function, (leaf.start, leaf.stop, leaf.step)))
        return function(leaf)

    return tree_map(visit, tree)


def fingerprint(item: Any, of_recording: Callable[[Recording], Hashable] | None = None) -> Hashable:
    """Equal for parts of recordings that are. What no recording can say counts only by its type."""

    def of(each: Any) -> Hashable:
        return fingerprint(each, of_recording)

    match item:
        case Reference():
            return item.number
        case RecordedCall():
            return RecordedCall, item.name, of(item.arguments), of(item.keywords)
        case Recording():
            return of_recording(item) if of_recording else of((item.first, item.steps, item.result))
        case tuple() | list():
            return type(item).__name__, *map(of, item)
        case Mapping():
            return dict, *((key, of(value)) for key, value in item.items())
        case slice():
            return slice, of((item.start, item.stop, item.step))
        case np.ndarray():
            return item.shape, item.dtype, hashlib.sha256(item.tobytes()).digest()
    return repr(item) if isinstance(item, (*PLAIN, type)) else type(item).__qualname__


class Replayer:
    def __init__(self, sizes: Mapping[Size, Extent] | None = None) -> None:
        """`sizes` says what has become of the free sizes that the recording was recorded with."""
        self._values: dict[int, Any] = {}
        self._sizes = sizes

    def replay(self, recording: Recording, inputs: Any) -> Any:
        self._keep(recording.first, inputs)
        for step in recording.steps:
            self._keep(step.first, self._taken(step))
        return self.resolved(recording.result)

    def resolved(self, tree: Any) -> Any:
        return rebuilt(self._meaning, tree)

    def _keep(self, first: int, tree: Any) -> None:
        self._values.update(enumerate(tree_leaves(tree), first))

    def _taken(self, step: RecordedCall) -> Any:
        trace = current()
        trace.work += 1
        if trace.work > MOST_WORK:
            raise ValueError(
                f"tracing it takes more than {MOST_WORK:,} operations: write a long loop with"
                " g.scan, which traces its step once"
            )
        return apply(step.name, *self.resolved(step.arguments), **self.resolved(step.keywords))

    def _meaning(self, leaf: Any) -> Any:
        match leaf:
            case Reference(number=number):
                if number not in self._values:
                    raise ValueError(f"its recording uses the value {number} before making it")
                return self._values[number]
            case RecordedCall():
                return self._taken(leaf)
            case Recording():
                return self._function(leaf)
            case Size():
                return self._size(leaf)
        return leaf

    def _function(self, recording: Recording) -> Inner:
        return Inner(lambda *arguments, **named: self.replay(recording, (arguments, named)))

    def _size(self, size: Size) -> Extent:
        if self._sizes is None:
            current().require_known(size)
            return size
        if (found := substituted(size, self._sizes)) is None:
            raise ShapeError(f"was saved with the size {size}, which its inputs here do not tell")
        return found
