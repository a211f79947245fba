"""Aliasing: the traced arrays that NumPy would keep in the same memory.

A program's arrays never change, so `y += x` only gives y a new value. In NumPy it would also change
the array that y is a view of, and that array's other views. Reading one of those is refused.
"""

import contextlib
import functools
import math
from collections.abc import Callable, Sequence
from itertools import takewhile
from typing import Any, TypeAlias

import numpy as np

from grenade._base.caching import cached_property
from grenade._base.sizes import Extent
from grenade._base.types import Integers
from grenade._program import refusals
from grenade._program.trace import Array

_RESHAPING = {"reshape", "ravel", "squeeze", "expand_dims", "real", "astype"}
_OF_EACH_ARGUMENT = {"atleast_1d", "atleast_2d", "atleast_3d", "broadcast_arrays"}
_REARRANGING = {
    *("getitem", "unstack", "split", "array_split", "hsplit", "vsplit", "diag", "diagonal"),
    *("transpose", "swapaxes", "moveaxis", "matrix_transpose", "linalg.matrix_transpose"),
    *("flip", "fliplr", "flipud", "broadcast_to", "einsum"),
}
_MOST_TOLD_APART = 2**22  # elements; all the views of a larger array count as overlapping

Shape: TypeAlias = tuple[Extent, ...]
Selection: TypeAlias = Callable[[Integers], Integers]


class Storage:
    """What an array shares with its views."""

    def __init__(self, shape: Shape, owner: object) -> None:
        """Only the recording `owner` may write to it. A parameter has none."""
        self.shape, self.owner = shape, owner
        self.writes: list[str] = []
        """The user's line for each."""

    @cached_property
    def last_write(self) -> Integers:
        """For each element, counting from 1."""
        size = math.prod(_one_step(self.shape))
        return np.zeros(size if size <= _MOST_TOLD_APART else 1, np.int64)


class Alias:
    """One array's part of a `Storage`. All the steps of a free axis count as one."""

    def __init__(self, memory: Storage, shape: Shape, base: "Alias | None" = None) -> None:
        self.memory, self._shape, self._base = memory, shape, base
        self._select: Selection | None = None
        self._seen = len(memory.writes)
        self._elements: Integers | None = None
        self._is_exact = True

    def view(self, shape: Shape, select: Selection | None) -> "Alias":
        """With no `select`, the view may have any of its elements."""
        view = Alias(self.memory, shape, self)
        view._select = select
        return view

    def write(self, writer: object, line: str) -> None:
        memory = self.memory
        if memory.owner is not writer:
            raise refusals.written_to_shared(is_parameter=memory.owner is None)
        memory.writes.append(line)
        self._seen = memory.last_write[self._find_elements()] = len(memory.writes)

    def check_read(self) -> None:
        memory = self.memory
        if self._seen < len(memory.writes):
            latest = memory.last_write[self._find_elements()].max(initial=0)
            if latest > self._seen:
                raise refusals.changed_through_view(memory.writes[latest - 1])
            self._seen = len(memory.writes)

    def _find_elements(self) -> Integers:
        """The number of each element in the storage. Nothing asks until there has been a write."""
        unknown = [self]
        while unknown[-1]._elements is None and (base := unknown[-1]._base):
            unknown.append(base)
        for alias in reversed(unknown):
            if alias._elements is None:
                alias._elements, alias._is_exact = alias._select_elements()
        assert self._elements is not None
        return self._elements

    def _select_elements(self) -> tuple[Integers, bool]:
        """And whether they are just its own, in its shape."""
        shape, base = _one_step(self._shape), self._base
        if base is None:
            numbers = np.arange(self.memory.last_write.size)
            return (
                (numbers.reshape(shape), True)
                if numbers.size == math.prod(shape)
                else (numbers, False)
            )
        among = base._find_elements()
        if self._select and base._is_exact:
            # It fails where its arguments are traced, or where it needs more steps than one.
            with contextlib.suppress(TypeError, ValueError, IndexError, AttributeError):
                if (selected := self._select(among)).shape == shape:
                    return selected, True
        return among, False


def viewed_by(
    name: str, arguments: Sequence[Any], keywords: dict[str, Any], results: Sequence[Array]
) -> list[tuple[Array, Selection | None]]:
    """For each result, the argument that NumPy's would be a view of. Empty if they are new."""
    if name in _OF_EACH_ARGUMENT:
        return [(x, None) for x in arguments]
    if name not in _RESHAPING and name not in _REARRANGING:
        return []
    x = next((each for each in (*arguments, *keywords.values()) if isinstance(each, Array)), None)
    if x is None or not results or _copies(name, x, arguments, keywords, results[0]):
        return []
    if name in _RESHAPING:
        shape = results[0].shape
        keeps_steps = _before_steps(shape) == _before_steps(x.shape) and "order" not in keywords
        return [(x, (lambda among: among.reshape(_one_step(shape))) if keeps_steps else None)]
    parts: list[Any] = []

    def select(index: int, among: Integers) -> Any:
        if not parts:
            given = [among if each is x else each for each in arguments]
            found = _in_numpy(name)(*given, **keywords)
            parts.extend(found if isinstance(found, tuple | list) else [found])
        return parts[index]

    return [(x, functools.partial(select, index)) for index in range(len(results))]


def _copies(name: str, x: Array, arguments: Any, keywords: dict[str, Any], y: Array) -> bool:
    match name:
        case "getitem":
            index = arguments[1] if type(arguments[1]) is tuple else [arguments[1]]
            return any(isinstance(i, list | tuple | range) or getattr(i, "ndim", 0) for i in index)
        case "astype":
            return bool(keywords.get("copy", True)) or y.dtype != x.dtype
        case "diag":
            return x.ndim == 1
        case "einsum":
            return len(arguments) > 2 or y.size != x.size
    return keywords.get("copy") is True


def _in_numpy(name: str) -> Callable[..., Any]:
    if name == "getitem":
        return np.ndarray.__getitem__
    if name == "unstack":
        return lambda x, axis=0: tuple(np.moveaxis(x, axis, 0))
    return getattr(np, name.removeprefix("linalg."))  # type: ignore[no-any-return]


def _one_step(shape: Shape) -> tuple[int, ...]:
    return tuple(size if isinstance(size, int) else 1 for size in shape)


def _before_steps(shape: Shape) -> int:
    """The volume of the axes before the first free one."""
    return math.prod(_one_step(tuple(takewhile(lambda size: isinstance(size, int), shape))))
