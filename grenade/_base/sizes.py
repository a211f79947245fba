"""Sizes that are known only when a plan runs: multiples of the batch, the steps and so on."""

import math
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from grenade._base.shapes import Axis, Shape, pace


class Derived(NamedTuple):
    """One of the engine's rules, applied to two sizes."""

    rule: str
    left: "Extent"
    right: "Extent"

    def __str__(self) -> str:
        if self.rule == "<":
            return f"min({self.left}, {self.right})"
        return f"({self.left} {self.rule} {self.right})"


@dataclass(frozen=True)
class Size:
    """A product of a number and symbols. The symbols are sorted, so equal products are equal."""

    coefficient: int
    symbols: tuple[str | Derived, ...]

    def __mul__(self, other: "Extent") -> "Size":
        if isinstance(other, int):
            return Size(self.coefficient * other, self.symbols)
        symbols = sorted(self.symbols + other.symbols, key=str)
        return Size(self.coefficient * other.coefficient, tuple(symbols))

    __rmul__ = __mul__

    def __add__(self, other: "Extent") -> "Size":
        return self if other == 0 else _derive("+", self, other)

    __radd__ = __add__

    def __floordiv__(self, divisor: int) -> "Size":
        return self if divisor == 1 else _derive("/", self, divisor)

    def without(self, factor: "Size") -> "Size":
        """This divided by some of its own symbols."""
        return Size(self.coefficient, tuple(s for s in self.symbols if s not in factor.symbols))

    def __str__(self) -> str:
        factors = self.symbols if self.coefficient == 1 else (self.coefficient, *self.symbols)
        return "*".join(map(str, factors))


Extent: TypeAlias = int | Size

RUN_TIME_SIZES = ("batch", "steps", "entries")
BATCH, STEPS, ENTRIES = (Size(1, (name,)) for name in RUN_TIME_SIZES)


def _derive(rule: str, left: Extent, right: Extent) -> Size:
    return Size(1, (Derived(rule, left, right),))


def lesser(left: Extent, right: Extent) -> Size:
    return _derive("<", left, right)


def rounded_up(size: Extent, multiple: int) -> Extent:
    return (size + (multiple - 1)) // multiple * multiple


def extent(axis: Axis) -> Extent:
    if isinstance(axis, int):
        return axis
    offset, stride = pace(axis)
    return (STEPS + offset) // stride


def volume(shape: Shape) -> Extent:
    return math.prod(map(extent, shape))
