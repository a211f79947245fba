"""How a layer says which arrays it has, before any of them exists."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from grenade._base.types import ArrayLike

Draw: TypeAlias = Callable[[tuple[int, ...], "np.random.Generator"], ArrayLike]


def zeros(shape: tuple[int, ...], rng: "np.random.Generator") -> ArrayLike:
    return np.zeros(shape)


def ones(shape: tuple[int, ...], rng: "np.random.Generator") -> ArrayLike:
    return np.ones(shape)


@dataclass(frozen=True)
class Declaration:
    """A parameter is learned, and a buffer is tracked."""

    shape: tuple[int, ...]
    draw: Draw = zeros
    role: Literal["parameter", "buffer"] = "parameter"
    table: Literal["eager", "lazy"] | None = None
    """A table's gradient holds touched rows only. A lazy update leaves the other rows alone."""
    transposed: bool = False
    """The rows of this table are the columns of the array that users see."""
    frozen: bool = False
