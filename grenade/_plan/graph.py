"""Records instructions, with shorthand for the operations that many layers share."""

from dataclasses import replace
from typing import Any

import numpy as np

from grenade._base.shapes import Shape, feature_axis
from grenade._base.sizes import Extent, extent, volume
from grenade._base.types import FloatType
from grenade._plan.instructions import Buffer, Callback, Instruction, Value
from grenade._plan.operations import complete


class Graph:
    def __init__(self, dtype: FloatType, *, fast: bool = False) -> None:
        self.dtype, self.fast = dtype, fast
        self.instructions: list[Instruction] = []
        self.place = ""  # for messages and profiles
        self.phase = "forward"
        self._ports: dict[str, Buffer] = {}

    def emit(self, operation: str | Callback, **arguments: Any) -> None:
        """Appends an instruction. Beside its own arguments, each takes `dtype` and `essential`."""
        dtype, essential = arguments.pop("dtype", self.dtype), arguments.pop("essential", False)
        if isinstance(operation, str):
            arguments = complete(operation, arguments)
        self.instructions.append(
            Instruction(operation, arguments, dtype, self.place, self.phase, essential=essential)
        )

    def buffer(self, count: Extent, dtype: np.dtype[Any] | None = None) -> Value:
        return Value(Buffer(count, self.dtype if dtype is None else dtype))

    def port(self, name: str, count: Extent, dtype: np.dtype[Any] | None = None) -> Value:
        if name not in self._ports:
            self._ports[name] = Buffer(count, self.dtype if dtype is None else dtype, name)
        return Value(self._ports[name])

    def like(
        self, x: Value, shape: Shape | None = None, dtype: np.dtype[Any] | None = None
    ) -> Value:
        """A new value with x's batch and lengths, and its shape unless another is given."""
        shape = shape or x.shape
        memory = self.buffer(x.samples * volume(shape), dtype).buffer
        return Value(memory, shape, x.batch, lengths=x.lengths)

    def zeros(self, like: Value, shape: Shape | None = None) -> Value:
        y = self.like(like, shape)
        self.emit("zero", y=y, count=y.count)
        return y

    def copy(self, x: Value, y: Value | None = None) -> Value:
        y = y or self.like(x)
        self.emit("copy", x=x, y=y, count=x.count, dtype=x.buffer.dtype)
        return y

    def add(self, a: Value, b: Value) -> Value:
        y = self.like(a if a.lengths else b)
        self.emit("add", a=a, b=b, y=y, batch=y.batch, size=y.size)
        return y

    def product(
        self, x: Value, matrix: Value, *, transposed: bool, bias: Value | None = None
    ) -> Value:
        """x @ matrix + bias along the last axis, or with the matrix transposed."""
        y = self.like(x, (*x.shape[:-1], matrix.shape[0 if transposed else 1]))
        self._multiply(x, matrix, y, bias, (x.rows, y.columns, x.columns), (False, transposed))
        return y

    def sum_of_outer_products(self, a: Value, b: Value, total: Value) -> None:
        """total = aᵀ b, over every row of both."""
        self._multiply(a, b, total, None, (a.columns, b.columns, a.rows), (True, False))

    def _multiply(
        self,
        a: Value,
        b: Value,
        c: Value,
        bias: Value | None,
        sizes: tuple[Extent, Extent, Extent],
        transposed: tuple[bool, bool],
    ) -> None:
        rows, columns, depth = sizes
        self.emit(
            "matmul",
            a=a,
            b=b,
            bias=bias,
            c=c,
            rows=rows,
            columns=columns,
            depth=depth,
            transpose_a=transposed[0],
            transpose_b=transposed[1],
            fast=self.fast,
        )

    def sum_rows(self, x: Value, total: Value | None, factor: Value | None = None) -> None:
        if total:
            self.emit("sum_rows", x=x, factor=factor, total=total, rows=x.rows, columns=x.columns)

    def transpose(self, x: Value) -> Value:
        rows, columns = x.shape
        y = self.like(x, (columns, rows))
        self.emit("transpose", x=x, y=y, batch=x.batch, rows=extent(rows), columns=extent(columns))
        return y

    def reframe(
        self, x: Value, y: Value, top: Extent, left: Extent, *, keep: bool = False
    ) -> Value:
        """Places x's last two axes in y's, cutting off what overhangs. Zeros fill the rest, unless
        it is to `keep` what it holds."""
        return self._place(x, y, len(x.shape) - 1, volume(x.shape[:-2]), top, left, keep)

    def shift_features(self, x: Value, y: Value, start: int, *, keep: bool = False) -> Value:
        """The same along the feature axis: feature i of x becomes feature start + i of y."""
        axis = feature_axis(x.shape)
        return self._place(x, y, axis, None, 0, start * volume(x.shape[axis + 1 :]), keep)

    def _place(
        self,
        x: Value,
        y: Value,
        axis: int,
        planes: Extent | None,
        top: Extent,
        left: Extent,
        keep: bool,
    ) -> Value:
        rows = slice(0 if planes is None else axis - 1, axis)
        self.emit(
            "reframe",
            dtype=x.buffer.dtype,
            x=x,
            y=y,
            batch=x.batch,
            planes=planes or 1,
            rows=volume(x.shape[rows]),
            columns=volume(x.shape[axis:]),
            out_rows=volume(y.shape[rows]),
            out_columns=volume(y.shape[axis:]),
            top=top,
            left=left,
            keep=keep,
        )
        return y

    def move_steps(self, operation: str, x: Value, y: Value, **more: Extent) -> Value:
        """One of the operations that rearrange the real steps of x."""
        sizes = {"batch": x.batch, "steps": x.steps, "size": x.step_size} | more
        self.emit(operation, x=x, lengths=x.lengths, y=y, dtype=x.buffer.dtype, **sizes)
        if not x.exact or y.buffer.port:
            return y
        source = replace(x, buffer=x.exact.buffer, exact=None)
        twin = self.like(y, dtype=source.buffer.dtype)
        return replace(y, exact=self.move_steps(operation, source, twin, **more))

    def masked(self, x: Value, lengths: Value | None) -> Value:
        """x with zeros in the steps that `lengths` makes padding."""
        x = replace(x, lengths=lengths)
        if not lengths:
            return x
        return self.move_steps("mask_steps", x, self.like(x))
