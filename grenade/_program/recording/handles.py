"""The arrays that a user's function holds while it is recorded."""

import sys
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np

from grenade._base.blame import line_at
from grenade._base.errors import ShapeError
from grenade._program.operators import apply
from grenade._program.recording.aliases import Alias, Storage
from grenade._program.recording.replay import RecordedCall, Reference
from grenade._program.trace import Array, current


class Origin(NamedTuple):
    """How a recording comes by something that its function holds."""

    recorder: Any
    source: Reference | RecordedCall

    def then(self, name: str, *arguments: Any) -> "Origin":
        """The origin of an operation's result. Nothing is written down unless that is used."""
        return self._replace(source=RecordedCall(name, (self.source, *arguments), {}))


def _in_place(name: str) -> Callable[[Any, Any], Any]:
    def operator(self: "Handle", other: Any) -> Any:
        result = apply(name, self, other)
        if not self.ndim:  # NumPy's scalars are immutable
            return result
        if result.shape != self.shape or not np.can_cast(result.dtype, self.dtype, "same_kind"):
            raise ShapeError(
                f"cannot change an array of {self.dtype} {self.shape} in place into one of"
                f" {result.dtype} {result.shape}",
                fix="make a new array, as in `y = y + x` for `y += x`",
            )
        caller = sys._getframe(1)
        self.alias.write(current().recorder.running, line_at(caller, caller.f_lineno))
        self.type, self.origin = result.type, result.origin
        return self

    return operator


class Handle(Array):
    """Stands for a value of a recording. After `y += x`, every name of y stands for the sum."""

    __slots__ = ("alias", "origin")

    def __init__(self, x: Array, origin: Origin, owner: object = None) -> None:
        """Only the recording `owner` may change it."""
        self.type, self.origin = x.type, origin
        self.alias = Alias(Storage(x.shape, owner), x.shape)

    __iadd__, __isub__ = _in_place("add"), _in_place("subtract")
    __imul__, __itruediv__ = _in_place("multiply"), _in_place("divide")
    __ifloordiv__, __imod__ = _in_place("floor_divide"), _in_place("remainder")
    __ipow__, __imatmul__ = _in_place("power"), _in_place("matmul")
    __iand__, __ior__ = _in_place("bitwise_and"), _in_place("bitwise_or")
    __ixor__ = _in_place("bitwise_xor")

    def __deepcopy__(self, memo: object = None) -> Self:
        return self.copy()

    __copy__ = __deepcopy__
