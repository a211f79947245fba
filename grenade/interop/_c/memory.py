"""Where a C program keeps its arrays: in constants, or in scratch memory that is used again."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

C_TYPES = {
    "float64": "double",
    "int64": "int64_t",
    "float32": "float",
    "int8": "int8_t",
    "bool": "uint8_t",
}
POOLS = {"float64": "doubles", "int64": "integers", "float32": "scratch", "bool": "flags"}


@dataclass(eq=False)
class CBuffer:
    name: str
    """In C. A constant gets its own when it is first read."""
    dtype: np.dtype[Any]
    start: int = 0
    size: int = 0
    contents: NDArray[Any] | None = None
    """The elements of a constant, flat."""
    key: str = ""
    """The key of the parameter that a constant comes from."""
    is_state: bool = False


class CTensor(NamedTuple):
    buffer: CBuffer
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0
    iterations: tuple[tuple[str, int], ...] = ()
    """The counter of each loop that moves it, with its stride."""

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.buffer.dtype

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_dense(self) -> bool:
        pairs = zip(self.shape, self.strides, dense_strides(self.shape), strict=True)
        return not self.size or all(size == 1 or own == dense for size, own, dense in pairs)

    @property
    def contents(self) -> NDArray[Any] | None:
        if (flat := self.buffer.contents) is None or self.iterations:
            return None
        if not self.size:
            return np.empty(self.shape, flat.dtype)
        return as_strided(
            flat[self.offset :], self.shape, [n * flat.itemsize for n in self.strides]
        )

    def reshaped(self, *shape: int) -> "CTensor":
        """The same elements in another shape, for a dense tensor."""
        return self._replace(shape=shape, strides=dense_strides(shape))

    def cut(self, axis: int, start: int, count: int) -> "CTensor":
        shape = (*self.shape[:axis], count, *self.shape[axis + 1 :])
        return self._replace(shape=shape, offset=self.offset + start * self.strides[axis])

    def in_iteration(self, counter: str) -> "CTensor":
        """One place along its first axis."""
        iterations = (*self.iterations, (counter, self.strides[0]))
        return self._replace(shape=self.shape[1:], strides=self.strides[1:], iterations=iterations)

    def place(self, indices: Sequence[str]) -> str:
        text = ""
        moved = zip(indices, self.strides, self.shape, strict=True)
        for index, stride in (*self.iterations, *((i, n) for i, n, size in moved if size != 1)):
            if stride and index != "0":
                term = index if index.isidentifier() or stride == 1 else f"({index})"
                term = term if abs(stride) == 1 else f"{abs(stride)} * {term}"
                text += f" {'+' if stride > 0 else '-'} {term}"
        start = self.buffer.start + self.offset
        return text[3:] if text.startswith(" +") and not start else f"{start}{text}"


def dense_strides(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def whole(buffer: CBuffer, shape: tuple[int, ...]) -> CTensor:
    return CTensor(buffer, shape, dense_strides(shape))


def constant(array: Any, key: str = "") -> CTensor:
    array = np.asarray(array)
    return whole(CBuffer("", array.dtype, contents=array.ravel(), key=key), array.shape)


class Scratch:
    """Each new array takes the first gap that fits it."""

    def __init__(self) -> None:
        self.sizes: Counter[str] = Counter()
        """The size of each pool, by its dtype's name."""
        self.in_use: list[CBuffer] = []

    def new(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> CTensor:
        start, size = 0, math.prod(shape)
        for other in sorted(self.in_use, key=lambda each: each.start):
            if other.dtype == dtype and other.start < start + size:
                start = max(start, other.start + other.size)
        self.in_use.append(buffer := CBuffer(f"s->{POOLS[dtype.name]}", dtype, start, size))
        self.sizes[dtype.name] = max(self.sizes[dtype.name], start + size, 1)
        return whole(buffer, shape)
