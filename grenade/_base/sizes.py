"""Sizes that are known only at run time: polynomials in named symbols, such as the batch."""

import functools
import math
import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias


class Derived(NamedTuple):
    """What no polynomial can say: the quotient "/" of two sizes, or the lesser "<"."""

    rule: str
    left: "Extent"
    right: "Extent"

    def __str__(self) -> str:
        if self.rule == "<":
            return f"min({self.left}, {self.right})"
        is_sum = isinstance(self.left, Size) and len(self.left.terms) > 1
        return f"({self.left}) // {self.right}" if is_sum else f"{self.left} // {self.right}"


Factors: TypeAlias = tuple[str | Derived, ...]


class Size:
    """A sum of terms, each a product of factors with a coefficient. Equal sums are equal objects.

    Arithmetic that leaves no symbol gives an int.
    """

    __slots__ = ("_hash", "terms")

    def __init__(self, terms: tuple[tuple[Factors, int], ...]) -> None:
        self.terms, self._hash = terms, hash(terms)

    def __reduce__(self) -> tuple[type["Size"], tuple[object]]:
        return Size, (self.terms,)  # the hash of a string differs from process to process

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Size) and self.terms == other.terms

    def __add__(self, other: "Extent") -> "Extent":
        if not isinstance(other, int | Size):
            return NotImplemented
        return _sum((*self.terms, *_terms(other))) if other != 0 else self

    __radd__ = __add__

    def __mul__(self, other: "Extent") -> "Extent":
        return _product(self, other) if isinstance(other, int | Size) else NotImplemented

    __rmul__ = __mul__

    def __neg__(self) -> "Extent":
        return self * -1

    def __sub__(self, other: "Extent") -> "Extent":
        return self + -other if isinstance(other, int | Size) else NotImplemented

    def __rsub__(self, other: "Extent") -> "Extent":
        return -self + other

    def __floordiv__(self, divisor: int) -> "Extent":
        if all(coefficient % divisor == 0 for _, coefficient in self.terms):
            return _sum((factors, coefficient // divisor) for factors, coefficient in self.terms)
        match self.terms:
            case [([Derived("/", left, int(earlier))], 1)]:
                return left // (earlier * divisor)
        return _factor(Derived("/", self, divisor))

    def __repr__(self) -> str:
        text = ""
        for factors, coefficient in self.terms:
            shown = factors if factors and abs(coefficient) == 1 else (abs(coefficient), *factors)
            text += f" {'-' if coefficient < 0 else '+'} {' * '.join(map(str, shown))}"
        return text[3:] if text[1] == "+" else f"-{text[3:]}"


Extent: TypeAlias = int | Size


def _terms(size: Extent) -> tuple[tuple[Factors, int], ...]:
    return size.terms if isinstance(size, Size) else (((), size),)


def _factor(factor: str | Derived) -> Size:
    return Size((((factor,), 1),))


def _sum(terms: Iterable[tuple[Factors, int]]) -> Extent:
    totals: dict[Factors, int] = {}
    for factors, coefficient in terms:
        totals[factors] = totals.get(factors, 0) + coefficient
    constant = totals.pop((), 0)
    kept = [term for term in totals.items() if term[1]]
    match kept:
        case []:
            return constant
        case [([Derived("/", left, int(divisor))], 1)] if constant:
            # Inside the quotient, so that windows which shorten a sequence alike are seen to.
            return (left + constant * divisor) // divisor
        case [_, _, *_]:
            kept.sort(key=lambda term: str(term[0]))
    return Size((*kept, ((), constant)) if constant else tuple(kept))


@functools.lru_cache(maxsize=4096)
def _product(left: Size, right: Extent) -> Extent:
    return _sum(
        (tuple(sorted(ours + theirs, key=str)), first * second)
        for ours, first in left.terms
        for theirs, second in _terms(right)
    )


def symbol(name: str) -> Size:
    """A size that each run is handed under this name."""
    return _factor(name)


BATCH, TIME = symbol("batch"), symbol("time")


def lesser(left: Extent, right: Extent) -> Extent:
    if isinstance(left, int) and isinstance(right, int):
        return min(left, right)
    return _factor(Derived("<", left, right))


def rounded_up(size: Extent, multiple: int) -> Extent:
    return (size + (multiple - 1)) // multiple * multiple


def volume(sizes: Iterable[Extent]) -> Extent:
    product: Any = math.prod(sizes)
    return product  # type: ignore[no-any-return]


@functools.lru_cache(maxsize=4096)
def factored(size: Extent) -> tuple[int, Extent]:
    """The largest whole number that divides it, and the rest: how it grows."""
    if isinstance(size, int):
        return size, 1
    coefficient = math.gcd(*(coefficient for _, coefficient in size.terms))
    return coefficient, size // coefficient


_RULES: dict[str, Callable[[int, int], int]] = {"/": operator.floordiv, "<": min}


def evaluate(size: Extent, known: Mapping[str, int]) -> int:
    """A size, given the value of each symbol."""
    if isinstance(size, int):
        return size
    total = 0
    for factors, term in size.terms:
        for factor in factors:
            if isinstance(factor, str):
                term *= known[factor]
            else:
                left, right = evaluate(factor.left, known), evaluate(factor.right, known)
                term *= _RULES[factor.rule](left, right)
        total += term
    return total


def symbols_in(size: Extent) -> set[str]:
    found: set[str] = set()
    for factor in (factor for factors, _ in _terms(size) for factor in factors):
        is_name = isinstance(factor, str)
        found |= {factor} if is_name else symbols_in(factor.left) | symbols_in(factor.right)  # type: ignore[union-attr, arg-type]
    return found
