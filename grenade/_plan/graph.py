"""Records instructions, and hands out the memory that they name."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from grenade._base.sizes import Extent
from grenade._base.types import FloatType
from grenade._plan.instructions import Buffer, Callback, Cursor, Instruction, Limits, Loop, Value
from grenade._plan.operations import complete

SCRATCH = "scratch:"
"""Begins the names of ports that no caller ever sees."""


class Graph:
    def __init__(self, dtype: FloatType, *, fast: bool = False, unseen: tuple[str, ...] = ()):
        """Ports whose names begin with one of `unseen` are kept in scratch memory instead."""
        self.dtype, self.fast = dtype, fast
        self.instructions: list[Instruction] = []
        self.place = ""  # for messages and profiles
        self.phase = "forward"
        self._unseen = SCRATCH, *unseen
        self._ports: dict[str, Buffer] = {}

    def emit(self, operation: str | Callback | Loop, **arguments: Any) -> None:
        """Appends an instruction. Beside its own arguments, each takes `dtype` and `essential`."""
        dtype, essential = arguments.pop("dtype", self.dtype), arguments.pop("essential", False)
        if isinstance(operation, str):
            arguments = complete(operation, arguments)
        self.instructions.append(
            Instruction(operation, arguments, dtype, self.place, self.phase, essential=essential)
        )

    def loop(
        self,
        iterations: Extent,
        body: "Graph",
        cursors: Mapping[str, Cursor],
        samples: Extent,
        limits: Limits | None = None,
    ) -> None:
        """Has a cursor for each port of the body. Threads may try to share `samples` out."""
        buffers = (value.buffer for step in body.instructions for value in step.reads + step.writes)
        found = {
            b: cursors[b.port] if b.contents is None else Cursor(Value(b, (b.count,)))
            for b in buffers
            if b.port
        }
        loop = Loop(iterations, body.instructions, found, samples, limits=limits)
        self.emit(loop, **loop.arguments)

    def buffer(self, count: Extent, dtype: np.dtype[Any] | None = None) -> Value:
        return Value(Buffer(count, self.dtype if dtype is None else dtype), (count,))

    def port(self, name: str, count: Extent, dtype: np.dtype[Any] | None = None) -> Value:
        if name not in self._ports:
            port = None if name.startswith(self._unseen) else name
            self._ports[name] = Buffer(count, self.dtype if dtype is None else dtype, port)
        return Value(self._ports[name], (count,))

    def constant(self, contents: NDArray[Any]) -> Value:
        return Value(Buffer(contents.size, contents.dtype, "constant", contents), (contents.size,))

    def copy(self, x: Value, y: Value) -> None:
        self.emit("copy", x=x, y=y, count=x.count, dtype=x.dtype)
