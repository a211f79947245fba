"""Sizes that are known only at run time: polynomials in named symbols, such as the batch."""

import functools
import math
import operator
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar, NamedTuple, NoReturn, TypeAlias

import numpy as np

from grenade._base.errors import FreeSizeError


class Derived(NamedTuple):
    """What no polynomial can say: the quotient "/" of two sizes, the lesser "<" or the greater ">".

    The engine never meets the last, which is only in the `exact` formula of a `Clamped` size. Only
    the engine works out "#": see `slice_count`.
    """

    rule: str
    left: "Extent"
    right: "Extent"

    def __str__(self) -> str:
        if self.rule != "/":
            function = {"<": "min", ">": "max", "#": "slices"}[self.rule]
            return f"{function}({self.left}, {self.right})"
        is_sum = isinstance(self.left, Size) and len(self.left.terms) > 1
        return f"({self.left}) // {self.right}" if is_sum else f"{self.left} // {self.right}"


Factors: TypeAlias = tuple[str | Derived, ...]

_LONGEST = 512


class Size:
    """A sum of terms, each a product of factors with a coefficient. Equal sums are equal objects.

    Arithmetic that leaves no symbol gives an int, and with floats or arrays, a traced array.
    """

    __slots__ = ("_hash", "_length", "terms")

    apply: ClassVar[Callable[..., Any]]
    """Traces a NumPy function, given its name. The package that knows how fills it in."""
    on_guess: ClassVar[Callable[["Size"], None]] = staticmethod(lambda size: None)
    """Is told when a size is taken not to be some other, and may refuse. It is filled in too."""

    def __init__(self, terms: tuple[tuple[Factors, int], ...]) -> None:
        self.terms, self._hash = terms, hash(terms)
        self._length: int = sum(1 + sum(map(_length, factors)) for factors, _ in terms)
        if self._length > _LONGEST:  # products of sums would grow without bound
            raise ValueError(f"a size is a formula of more than {_LONGEST} symbols and numbers")

    def __reduce__(self) -> tuple[Any, ...]:
        return Size, (self.terms,)  # the hash of a string differs from process to process

    def __hash__(self) -> int:
        Size.on_guess(self)  # as a key of a dict of numbers, it would never be found
        return self._hash

    def __eq__(self, other: object) -> bool:
        is_equal = isinstance(other, Size) and self.terms == other.terms
        if not is_equal and isinstance(other, int | Size):
            Size.on_guess(self)
        return is_equal

    def __bool__(self) -> bool:
        Size.on_guess(self)
        return True

    def __add__(self, other: Any) -> "Extent":
        if not isinstance(other, int | Size):
            return self._as_number("add", other)  # type: ignore[no-any-return]
        return _sum((*self.terms, *_terms(other))) if other != 0 else self

    __radd__ = __add__

    def __mul__(self, other: Any) -> "Extent":
        is_whole = isinstance(other, int | Size)
        return _product(self, other) if is_whole else self._as_number("multiply", other)

    __rmul__ = __mul__

    def __neg__(self) -> "Extent":
        return self * -1

    def __sub__(self, other: Any) -> "Extent":
        return self + -other  # type: ignore[no-any-return]

    def __rsub__(self, other: Any) -> "Extent":
        return -self + other  # type: ignore[no-any-return]

    def __floordiv__(self, divisor: Any) -> "Extent":
        if not isinstance(divisor, int) or divisor < 0:
            exact = quotient(self, divisor) if isinstance(divisor, Size) else None
            return self._as_number("floor_divide", divisor) if exact is None else exact
        if all(coefficient % divisor == 0 for factors, coefficient in self.terms if factors):
            return _sum((factors, coefficient // divisor) for factors, coefficient in self.terms)
        match self.terms:
            case [([Derived("/", left, int(earlier))], 1)]:
                return left // (earlier * divisor)
        return _factor(Derived("/", self, divisor))

    def __mod__(self, divisor: Any) -> "Extent":
        return self - self // divisor * divisor  # type: ignore[no-any-return]

    def __pow__(self, power: Any) -> Any:
        is_whole = isinstance(power, int) and 0 <= power <= 4
        return volume([self] * power) if is_whole else Size.apply("power", self, power)

    def __truediv__(self, other: Any) -> Any:
        return Size.apply("divide", self, other)

    def __rtruediv__(self, other: Any) -> Any:
        return Size.apply("divide", other, self)

    def __rfloordiv__(self, other: Any) -> Any:
        return Size.apply("floor_divide", other, self)

    def __rmod__(self, other: Any) -> Any:
        return Size.apply("remainder", other, self)

    def __rpow__(self, other: Any) -> Any:
        return Size.apply("power", other, self)

    def _as_number(self, name: str, other: Any) -> Any:
        if isinstance(other, np.integer):
            return _WHOLE[name](self, int(other))
        is_sequence = isinstance(other, list | tuple | str)  # which Python repeats
        return NotImplemented if is_sequence else Size.apply(name, self, other)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
        if name in _WHOLE and all(isinstance(x, int | np.integer | Size) for x in inputs):
            return _WHOLE[name](*(x if isinstance(x, Size) else int(x) for x in inputs))
        return Size.apply(name, *inputs, **kwargs)

    def __lt__(self, other: object) -> Any:
        """Only an array can be compared with it, and answers for itself."""
        return self._unknown() if isinstance(other, int | float | Size) else NotImplemented

    __le__ = __gt__ = __ge__ = __lt__

    def _unknown(self, *args: object, **kwargs: object) -> NoReturn:
        raise FreeSizeError(self)

    # NumPy swallows an error from __index__, and then tries __array__.
    __index__ = __int__ = __float__ = __array__ = _unknown

    def __repr__(self) -> str:
        text = ""
        for factors, coefficient in self.terms:
            shown = factors if factors and abs(coefficient) == 1 else (abs(coefficient), *factors)
            text += f" {'-' if coefficient < 0 else '+'} {' * '.join(map(str, shown))}"
        return text[3:] if text[1] == "+" else f"-{text[3:]}"


Extent: TypeAlias = int | Size


class Clamped(Size):
    """A size that comes of a slice, which stops at the end of a short sequence.

    The size of `x[3:]` is `time - 3` to a plan, whose padded arrays are always long enough. So it
    equals that polynomial, and shapes are compared as for long sequences. For one sequence of any
    length it is `exact`: max(time - 3, 0).
    """

    __slots__ = ("exact",)

    def __init__(self, terms: tuple[tuple[Factors, int], ...], exact: Extent) -> None:
        super().__init__(terms)
        self.exact = exact

    def __reduce__(self) -> tuple[Any, ...]:
        return Clamped, (self.terms, self.exact)

    def _on_both(self, function: Callable[[Any, Any], Any], other: Any) -> Extent:
        plain = Size(other.terms) if isinstance(other, Size) else other
        long = function(Size(self.terms), plain)
        return with_exact(long, function(self.exact, exact_size(other)))

    def __add__(self, other: Any) -> Extent:
        is_whole = isinstance(other, int | Size)
        return self._on_both(operator.add, other) if is_whole else super().__add__(other)

    def __mul__(self, other: Any) -> Extent:
        is_whole = isinstance(other, int | Size)
        return self._on_both(operator.mul, other) if is_whole else super().__mul__(other)

    __radd__, __rmul__ = __add__, __mul__

    def __floordiv__(self, divisor: Any) -> Extent:
        if isinstance(divisor, int) and divisor > 0:
            return self._on_both(operator.floordiv, divisor)
        return super().__floordiv__(divisor)


def exact_size(size: Extent) -> Extent:
    """The formula of a size that holds for sequences of any length, however short."""
    return size.exact if isinstance(size, Clamped) else size


def with_exact(size: Extent, exact: Extent) -> Extent:
    if isinstance(size, int):
        return size
    return Size(size.terms) if size == exact else Clamped(size.terms, exact)


def clamped(size: Extent) -> Extent:
    """The size, or 0 wherever that would be negative."""
    if isinstance(size, int):
        return max(size, 0)
    exact = exact_size(size)
    return size if is_never_negative(exact) else with_exact(size, greater(exact, 0))


def is_same_size(first: Extent, second: Extent) -> bool:
    """For short sequences too."""
    return exact_size(first) == exact_size(second)


def is_cut_short(size: Extent) -> bool:
    """Whether some sequence that has steps is too short for its polynomial to hold."""
    one_step: dict[str, int] = defaultdict(lambda: 1)
    return evaluate(size, one_step) != evaluate(exact_size(size), one_step)


_WHOLE: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "floor_divide": operator.floordiv,
}


def _terms(size: Extent) -> tuple[tuple[Factors, int], ...]:
    return size.terms if isinstance(size, Size) else (((), size),)


def _length(part: str | Derived | Extent) -> int:
    if isinstance(part, Derived):
        return _length(part.left) + _length(part.right)
    return part._length if isinstance(part, Size) else 1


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


class Alias(str):
    """The name of a symbol that no run is handed, as it stands for a formula of others."""

    formula: Extent


def alias(name: str, formula: Extent) -> Size:
    """A size of its own for that formula, so that its axes can have lengths of their own."""
    factor = Alias(f"{name} (at most {formula})")
    factor.formula = formula
    return _factor(factor)


BATCH, TIME = symbol("batch"), symbol("time")


def lesser(left: Extent, right: Extent) -> Extent:
    if isinstance(left, int) and isinstance(right, int):
        return min(left, right)
    return _factor(Derived("<", left, right))


def slice_count(samples: Extent, own: Extent, shared: Extent) -> Extent:
    """How many slices the engine cuts samples into, from their `own` elements and `shared` ones."""
    return _factor(Derived("#", samples, _factor(Derived("/", own, shared))))


def greater(size: Extent, least: int) -> Extent:
    if isinstance(size, int):
        return max(size, least)
    offset = dict(size.terms).get((), 0)
    match [term for term in size.terms if term[0]]:
        case [([Derived(">", inner, int(floor))], 1)]:  # so that slices of slices do not nest
            size, least = inner + offset, max(floor + offset, least)
    return _factor(Derived(">", size, least))


def quotient(size: Extent, divisor: Extent) -> Extent | None:
    """What the divisor must be multiplied by to give the size, if that is a size."""
    (top, above), (bottom, below) = _leading(size), _leading(divisor)
    if size == 0 != divisor:
        return 0
    if below == 0 or above % below:
        return None
    found = _sum([(tuple((Counter(top) - Counter(bottom)).elements()), above // below)])
    rest = size - found * divisor
    if rest == 0:
        return found
    # Long division, which ends as each turn leaves fewer factors.
    more = quotient(rest, divisor) if len(_leading(rest)[0]) < len(top) else None
    return None if more is None else found + more


def _leading(size: Extent) -> tuple[Factors, int]:
    return max(_terms(size), key=lambda term: len(term[0]))


def is_never_negative(size: Extent) -> bool:
    """As far as can be seen from its signs."""
    derived = (f for factors, _ in _terms(size) for f in factors if isinstance(f, Derived))
    return all(coefficient >= 0 for _, coefficient in _terms(size)) and all(
        is_never_negative(factor.right) and (factor.rule == ">" or is_never_negative(factor.left))
        for factor in derived
    )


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


_RULES: dict[str, Callable[[int, int], int]] = {
    "/": operator.floordiv,
    "<": lambda a, b: a - (a > b) * (a - b),  # `min` would not take arrays of lengths
    ">": lambda a, b: a + (b > a) * (b - a),
}


def evaluate(size: Extent, known: Mapping[str, int]) -> int:
    """A size, given the value of each symbol."""
    if isinstance(size, int):
        return size
    total = 0
    for factors, term in size.terms:
        for factor in factors:
            if isinstance(factor, Alias):
                term = term * evaluate(factor.formula, known)
            elif isinstance(factor, str):
                term = term * known[factor]
            else:
                left, right = evaluate(factor.left, known), evaluate(factor.right, known)
                term = term * _RULES[factor.rule](left, right)
        total = total + term
    return total


_DERIVATIONS: dict[str, Callable[..., Extent]] = {
    "/": operator.floordiv,
    "<": lesser,
    ">": lambda size, least: greater(exact_size(size), least),
}


def substituted(size: Extent, known: Mapping[Size, Extent]) -> Extent | None:
    """The size with others in the place of some, if that leaves none of its own symbols."""
    if isinstance(size, Clamped) and not any(is_same_size(size, each) for each in known):
        long, exact = substituted(Size(size.terms), known), substituted(size.exact, known)
        if long is None or exact is None:
            return long
        return exact if isinstance(exact, int) else with_exact(long, exact_size(exact))
    if isinstance(size, int) or size in known:
        return size if isinstance(size, int) else known[size]
    total: Extent = 0
    for factors, coefficient in size.terms:
        term: Any = coefficient
        for factor in factors:
            found = known.get(_factor(factor))
            if found is None and isinstance(factor, Derived):
                left, right = substituted(factor.left, known), substituted(factor.right, known)
                if left is not None and right is not None:
                    found = _DERIVATIONS[factor.rule](left, right)
            if found is None:
                return None
            term *= found
        total += term
    return total


def symbols_in(size: Extent) -> set[str]:
    found: set[str] = set()
    for factor in (factor for factors, _ in _terms(size) for factor in factors):
        is_name = isinstance(factor, str)
        found |= {factor} if is_name else symbols_in(factor.left) | symbols_in(factor.right)  # type: ignore[union-attr, arg-type]
    return found
