"""Python's operators on traced arrays. Each finds its meaning by name, in `OPERATIONS`.

The meanings are written in primitives, whose gradients use these operators in turn.
"""

from collections.abc import Callable
from typing import Any, Self, TypeVar

OPERATIONS: dict[str, Callable[..., Any]] = {}

_Array = TypeVar("_Array")


def _operator(name: str, *, reflected: bool = False) -> Callable[[_Array, Any], _Array]:
    def apply(self: _Array, other: Any) -> Any:
        return OPERATIONS[name](other, self) if reflected else OPERATIONS[name](self, other)

    return apply


class Operators:
    __slots__ = ()

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", reflected=True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", reflected=True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", reflected=True)
    __pow__, __rpow__ = _operator("power"), _operator("power", reflected=True)
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")

    def __neg__(self) -> Self:
        return OPERATIONS["negative"](self)  # type: ignore[no-any-return]
