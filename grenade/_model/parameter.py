"""A module's own learned array."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self, TypeVar

import numpy as np

from grenade._base.arrays import as_numbers, frozen
from grenade._base.errors import ShapeError
from grenade._base.shapes import as_shape
from grenade._base.types import ArrayLike
from grenade._model import initializers
from grenade._model.declarations import Declaration

if TYPE_CHECKING:  # it is an array wherever a user's code computes with it
    _Base = np.ndarray[tuple[Any, ...], np.dtype[Any]]
else:
    _Base = object

_Parameter = TypeVar("_Parameter", bound="Parameter")
_SCHEMES = "glorot", "he", "orthogonal", "grenade"
_ROLES: dict[str, dict[str, Any]] = {
    "learned": {},
    "frozen": {"frozen": True},
    "buffer": {"role": "buffer"},
    "table": {"table": "eager"},
    "lazy table": {"table": "lazy"},
}


class Parameter(_Base):
    """An array that a `Module` learns. In `forward` it is traced, and in a built module an array.

    Args:
        shape: Its shape, which may be an int, or `()` for one number.
        init: Its first values: a number, an array that broadcasts to `shape`, a function `f(shape,
            rng)`, or one of "glorot", "he", "orthogonal" and "grenade", which count the first axis
            as the outputs.

    Examples:
        >>> class Shift(g.Module):
        ...     def __init__(self):
        ...         self.by = g.Parameter(2, init=[1, 2])
        ...
        ...     def forward(self, x):
        ...         return x + self.by
        >>> g.Network(2, Shift())([10, 10]).tolist()
        [11.0, 12.0]
    """

    _role = "learned"

    def __init__(
        self, shape: int | Sequence[int], *, init: ArrayLike | str | Callable[..., object] = 0.0
    ) -> None:
        if isinstance(shape, np.ndarray):
            raise TypeError("Parameter takes a shape: did you mean Parameter(a.shape, init=a)?")
        checked: Any = () if isinstance(shape, Sequence) and not shape else as_shape(shape)
        if "time" in checked:
            raise ShapeError("a Parameter has a fixed shape, with no time axis")
        if isinstance(init, str) and (init not in _SCHEMES or not checked):
            raise ValueError(
                f"Parameter: an array's schemes are {', '.join(_SCHEMES)}, not {init!r}"
            )
        self._shape: tuple[int, ...] = checked
        self._init: Any = init
        if not isinstance(init, str) and not callable(init):
            self._init = frozen(as_numbers(init, "init").copy())
            if self._init.ndim > len(checked) or any(
                size not in (1, own)
                for size, own in zip(self._init.shape[::-1], checked[::-1], strict=False)
            ):
                raise ShapeError(
                    f"a Parameter of shape {checked} has an init of {self._init.shape}"
                )

    if TYPE_CHECKING:

        def __new__(cls, *arguments: object, **named: object) -> Self: ...

    @property  # type: ignore[misc]
    def shape(self) -> tuple[int, ...]:
        """As it was given."""
        return self._shape

    def __repr__(self) -> str:
        return f"Parameter({self._shape})"

    if not TYPE_CHECKING:

        def __array__(self, *arguments, **options):
            raise TypeError(
                f"{self!r} has no values yet: assign it to an attribute in __init__, with init= for"
                " its first values, and compute with that attribute in forward"
            )

        __add__ = __radd__ = __mul__ = __rmul__ = __truediv__ = __matmul__ = __array__

    @property
    def _declaration(self) -> Declaration:
        return replace(self._drawn, **_ROLES[self._role])

    @property
    def _drawn(self) -> Declaration:
        if isinstance(init := self._init, np.ndarray):
            return Declaration(self._shape, lambda shape, rng: np.broadcast_to(init, shape))
        if callable(init):
            return Declaration(self._shape, init)
        return initializers.weight(init, self._shape)

    def _portable(self) -> Self:
        """Without its `init`, for once it has been drawn."""
        return with_role(type(self)(self._shape), self._role)


def with_role(parameter: _Parameter, role: str) -> _Parameter:
    """Makes it frozen, a buffer or a table, as imported modules have."""
    if role not in _ROLES or ("table" in role and len(parameter.shape) != 2):
        raise ValueError(f"a parameter of shape {parameter.shape} has no role {role!r:.80}")
    parameter._role = role
    return parameter
