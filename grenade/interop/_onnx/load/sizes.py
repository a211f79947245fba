"""Sizes that depend on the batch or on time, as far as a model's Reshape needs them."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeAlias

from grenade._base.checking import LARGEST_SIZE
from grenade._base.shapes import Axis, show

MOST_RANK = 16


@dataclass(frozen=True)
class Free:
    """A whole number times the batch, a length of time, or both."""

    factor: int
    names: frozenset[str]

    def __str__(self) -> str:
        return " x ".join([*sorted(self.names), *([str(self.factor)] if self.factor != 1 else [])])


Size: TypeAlias = int | Free

BATCH = Free(1, frozenset({"batch"}))


def size_of(axis: Axis) -> Size:
    return axis if isinstance(axis, int) else Free(1, frozenset({show((axis,))[1:-2]}))


def factors(size: Size) -> tuple[int, frozenset[str]]:
    return (size.factor, size.names) if isinstance(size, Free) else (size, frozenset())


def product(sizes: Iterable[Size]) -> Size:
    total, all_names = 1, frozenset[str]()
    for factor, names in map(factors, sizes):
        if names & all_names or abs(total * factor) > LARGEST_SIZE**2:
            raise ValueError("a product of sizes is larger than any tensor")
        total, all_names = total * factor, all_names | names
    return Free(total, all_names) if all_names else total


def quotient(whole: Size, part: Size) -> Size | None:
    """None unless it is exact."""
    (above, names), (below, cancelled) = factors(whole), factors(part)
    if below < 1 or above % below or not cancelled <= names:
        return None
    return Free(above // below, names - cancelled) if names - cancelled else above // below


def fixed(size: Size) -> int:
    if isinstance(size, Free):
        raise ValueError(f"it needs a fixed size where it gets {size}")
    return size


def shown(sizes: Iterable[Size]) -> str:
    return f"({', '.join(map(str, sizes))})"
