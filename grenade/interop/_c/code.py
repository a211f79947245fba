"""The text of a C function as it is written: its loops, and the constants that it reads."""

import contextlib
import itertools
import re
import textwrap
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from grenade._base.sizes import Extent, evaluate
from grenade._program import Array
from grenade._program.types import sizes
from grenade.interop._c.memory import C_TYPES, CBuffer, CTensor, Scratch, constant

_NUMBERS_IN_A_LINE = 6


def comment(text: str) -> str:
    """Nothing in the text can end it, nor begin a trigraph or continue a line."""
    return f"/* {re.sub(r'[^-A-Za-z0-9_ .,:;()]', '_', text)} */"


def literals(array: NDArray[Any]) -> list[str]:
    """With the fewest digits that keep every bit."""
    if array.dtype.kind != "f":
        texts = map(str, array.ravel().astype(np.int64).tolist())
        return [text.replace(str(-(2**63)), "INT64_MIN") for text in texts]
    suffix, named = (
        ("f" if array.itemsize == 4 else ""),
        {"inf": "INFINITY", "-inf": "-INFINITY", "nan": "NAN"},
    )
    with np.printoptions(legacy=False):
        return [named.get(text) or text + suffix for text in array.ravel().astype(str).tolist()]


class CodeWriter:
    def __init__(self, known: dict[str, int], *, quantizes: bool) -> None:
        """`known` has the value of each free size."""
        self.known, self.quantizes = known, quantizes
        self.scratch = Scratch()
        self.lines: list[str] = []
        self.declarations: list[str] = []
        self.helpers: dict[str, None] = {}
        self.constant_bytes = 0
        self._names: dict[tuple[Any, bytes], str] = {}
        self._depth, self._counters = 1, 0

    def size(self, size: Extent) -> int:
        return evaluate(size, self.known)

    def shape_of(self, x: Array) -> tuple[int, ...]:
        return tuple(map(self.size, sizes(x.type.all_axes)))

    def new(self, x: Array) -> CTensor:
        return self.scratch.new(self.shape_of(x), x.dtype)

    def line(self, text: str) -> None:
        self.lines.append(textwrap.indent(text, "    " * self._depth))

    @contextlib.contextmanager
    def block(self, head: str = "") -> Iterator[None]:
        self.line(f"{head} {{".lstrip())
        self._depth += 1
        yield
        self._depth -= 1
        self.line("}")

    @contextlib.contextmanager
    def loops(self, *counts: int | str, scoped: bool = False) -> Iterator[list[str]]:
        """Nested, with a counter for each. If `scoped`, there are braces even with no loop."""
        first, names = self._counters, []
        with contextlib.ExitStack() as stack:
            for count in counts:
                if count == 1:
                    names.append("0")
                    continue
                letter, lap = "ijkmnpqruv"[self._counters % 10], self._counters // 10
                names.append(name := f"{letter}{lap or ''}")
                self._counters += 1
                stack.enter_context(self.block(f"for (int {name} = 0; {name} < {count}; ++{name})"))
            if scoped and self._counters == first:
                stack.enter_context(self.block())
            yield names
        self._counters = first

    @contextlib.contextmanager
    def each(self, *tensors: CTensor, scoped: bool = False) -> Iterator[list[str]]:
        """Goes over tensors of one shape in as few loops as will do, and gives their elements."""
        shape, columns = [1], [(0,) * len(tensors)]
        for size, *strides in zip(tensors[0].shape, *(x.strides for x in tensors), strict=True):
            if size != 1 and columns[-1] == tuple(size * stride for stride in strides):
                shape[-1], columns[-1] = shape[-1] * size, tuple(strides)
            elif size != 1:
                shape, columns = [*shape, size], [*columns, tuple(strides)]
        rows = zip(tensors, zip(*columns, strict=True), strict=True)
        merged = [x._replace(shape=tuple(shape), strides=strides) for x, strides in rows]
        with self.loops(*shape, scoped=scoped) as indices:
            yield [self.at(x, *indices) for x in merged]

    def at(self, x: CTensor, *indices: str) -> str:
        """One element, to be read or written."""
        if (contents := x.contents) is not None:
            moves = (n and size > 1 for n, size in zip(x.strides, x.shape, strict=True))
            if x.size and not any(moves):
                (text,) = literals(np.asarray(contents[(0,) * contents.ndim]))
                return f"({text})" if text[0] == "-" else text
        return f"{x.buffer.name or self._declared(x.buffer)}[{x.place(indices)}]"

    def _declared(self, buffer: CBuffer) -> str:
        assert buffer.contents is not None
        flat = buffer.contents if buffer.contents.size else np.zeros(1, buffer.dtype)
        if (identity := (flat.dtype, flat.tobytes())) not in self._names:
            name = self._names[identity] = f"w{len(self._names)}"
            count = _NUMBERS_IN_A_LINE * (3 if flat.itemsize == 1 else 1)
            numbers = iter(literals(flat))
            rows = iter(lambda: ", ".join(itertools.islice(numbers, count)), "")
            head = f"static const {C_TYPES[flat.dtype.name]} {name}[{flat.size}] = {{"
            head += f" {comment(buffer.key)}" if buffer.key else ""
            self.declarations.append("\n    ".join([head, *(f"{row}," for row in rows)]) + "\n};")
            self.constant_bytes += flat.nbytes
        buffer.name = self._names[identity]
        return buffer.name

    def copy(self, target: CTensor, source: CTensor) -> None:
        if target.size:
            with self.each(target, source) as (to, value):
                self.line(f"{to} = {value};")

    def dense(self, x: CTensor) -> CTensor:
        if x.is_dense:
            return x
        if x.contents is not None and x.size <= x.buffer.contents.size:  # type: ignore[union-attr]
            return constant(x.contents, x.buffer.key)
        return self.copied(x)

    def copied(self, x: CTensor) -> CTensor:
        self.copy(target := self.scratch.new(x.shape, x.dtype), x)
        return target

    def reshaped(self, x: CTensor, *shape: int) -> CTensor:
        strides = [n for n, size in zip(x.strides, x.shape, strict=True) if size != 1]
        if [size for size in x.shape if size != 1] == [size for size in shape if size != 1]:
            own = tuple(0 if size == 1 else strides.pop(0) for size in shape)
            return x._replace(shape=shape, strides=own)
        return self.dense(x).reshaped(*shape)

    def spread(self, x: CTensor, aligned: Sequence[Any], shape: tuple[int, ...]) -> CTensor:
        """Broadcast to the shape, from the axes that `Type.aligned` gives."""
        x = self.reshaped(x, *map(self.size, sizes(aligned)))
        strides = (n * (size != 1) for n, size in zip(x.strides, x.shape, strict=True))
        return x._replace(shape=shape, strides=tuple(strides))
