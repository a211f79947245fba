"""Runs the real shape rules on sizes that are unknown, once for each way that they could go.

A `Guess` passes for an int. When a rule compares one and the answer does not follow from earlier
ones, the run takes one answer, and a later run takes the other. So if every run fails, the layer
fails whatever the sizes are. A rule that needs the number itself ends the run in `CannotKnow`.
"""

import itertools
import math
import operator
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn, TypeVar

from grenade._base.errors import ShapeError
from grenade._base.sizes import Extent, Size, factored, symbol
from grenade._checker.values import shown
from grenade._program import Trace, Type
from grenade._program.primitives.sources import literal

_Result = TypeVar("_Result")

_TYPICAL_SIZE = 64
_LEAST_LIMIT = 2**24 - 2**16
"""A rule compares a size with so large a number only to refuse what is larger."""
_MOST_RUNS = 300
_SOME_SCALE = 0.125
"""For one over a size, or over its root, which no shape depends on."""
_COUNTS_ELEMENTS = vars(Type)["elements"].fget.__code__


class CannotKnow(BaseException):
    """Only running the program would tell. No library's `except Exception` may stop it."""


@dataclass
class _Bounds:
    low: float = -math.inf
    high: float = math.inf
    excluded: set[int] = field(default_factory=set)


class Choices:
    """One run. It makes the choices in `choices`, and after those the likeliest."""

    def __init__(self, choices: list[int]) -> None:
        self.choices, self.counts = choices, list[int]()
        self.has_guessed = self.has_leaked = False
        self.adopted: dict[int, Any] = {}
        self._bounds: dict[Extent, _Bounds] = {}

    def choose(self, options: Sequence[_Result]) -> _Result:
        if len(self.counts) == len(self.choices):
            self.choices.append(0)
        self.counts.append(len(options))
        return options[self.choices[len(self.counts) - 1]]

    def guess(self, size: Extent | None = None) -> Any:
        self.has_guessed = True
        size = symbol(f"?#{len(self._bounds)}#0") if size is None else size
        if isinstance(size, int):
            return size
        self._split(size)
        return Guess(self, size)

    def axis(self, size: Extent | None = None) -> Any:
        """A guess that is at least 1."""
        found = self.guess(size)
        return self.between(found.size, 1, math.inf) if type(found) is Guess else found

    def between(self, size: Size, low: int, high: float) -> Any:
        factor, bounds, constant = self._split(size)
        if factor > 0:
            bounds.low = max(bounds.low, -((constant - low) // factor))
            bounds.high = min(bounds.high, high if (factor, constant) == (1, 0) else math.inf)
        return self.guess(size)

    def _split(self, size: Size) -> tuple[int, _Bounds, int]:
        """As factor × rest + constant, with what is known of the rest."""
        constant = dict(size.terms).get((), 0)
        factor, rest = factored(size - constant)
        sign = 1 if isinstance(rest, Size) and rest.terms[0][1] > 0 else -1
        return sign * factor, self._bounds.setdefault(sign * rest, _Bounds()), constant

    def settled(self, size: Extent) -> Extent:
        if isinstance(size, int):
            return size
        factor, bounds, constant = self._split(size)
        return factor * int(bounds.low) + constant if bounds.low == bounds.high else size

    def is_zero(self, size: Extent) -> bool:
        if isinstance(size := self.settled(size), int):
            return size == 0
        factor, bounds, constant = self._split(size)
        root, remainder = divmod(-constant, factor)
        if remainder or root in bounds.excluded or not bounds.low <= root <= bounds.high:
            return False
        if self.choose([True, False]):
            bounds.low = bounds.high = root
            return True
        bounds.excluded.add(root)
        return False

    def is_negative(self, size: Extent) -> bool:
        if isinstance(size := self.settled(size), int):
            return size < 0
        factor, bounds, constant = self._split(size)
        if factor < 0:
            return not self.is_negative(-size - 1)
        most = (-1 - constant) // factor
        if not bounds.low <= most < bounds.high:
            return most >= bounds.high
        is_likely = most >= _TYPICAL_SIZE
        if most >= _LEAST_LIMIT or self.choose([is_likely, not is_likely]):
            bounds.high = most
            return True
        bounds.low = most + 1
        return False

    def leak(self) -> NoReturn:
        self.has_leaked = True
        raise CannotKnow

    def trusting(self, action: Callable[[], _Result]) -> _Result:
        """Compiled code may swallow a `CannotKnow` and go on with a wrong idea."""
        try:
            return action()
        finally:
            if self.has_leaked:
                self.has_leaked = False
                raise CannotKnow


def _arithmetic(
    function: Callable[[Choices, Extent, Extent], Any], *, is_reflected: bool = False
) -> Any:
    def method(self: "Guess", other: Any) -> Any:
        if isinstance(other, Size) or not isinstance(other, int):
            is_array = hasattr(other, "shape")
            return NotImplemented if is_array else self.path.leak()
        sizes = [*map(self.path.settled, (self.size, getattr(other, "size", other)))]
        return function(self.path, *(sizes[::-1] if is_reflected else sizes))

    return method


def _exact(function: Callable[[Any, Any], Extent]) -> Any:
    return lambda path, left, right: path.guess(function(left, right))


def _divided(path: Choices, left: Extent, right: Extent) -> Any:
    if isinstance(right, int) and (isinstance(left, int) or factored(left)[0] % right == 0):
        return path.guess(left // right)
    return path.guess(symbol(f"?({left}) // ({right})"))


def _remainder(path: Choices, left: Extent, right: Extent) -> Any:
    if isinstance(right, int) and (isinstance(left, int) or factored(left)[0] % right == 0):
        return left % right if isinstance(left, int) else 0
    found = symbol(f"?({left}) % ({right})")
    return (
        path.between(found, 0, right - 1)
        if isinstance(right, int) and right > 0
        else path.guess(found)
    )


class Guess:
    """An unknown size. It is no subclass of int, whose number compiled code would just read."""

    def __init__(self, path: Choices, size: Size) -> None:
        self.path, self.size = path, size

    __class__ = property(lambda self: int)

    __add__ = __radd__ = _arithmetic(_exact(operator.add))
    __mul__ = __rmul__ = _arithmetic(_exact(operator.mul))
    __sub__ = _arithmetic(_exact(operator.sub))
    __rsub__ = _arithmetic(_exact(operator.sub), is_reflected=True)
    __floordiv__, __rfloordiv__ = _arithmetic(_divided), _arithmetic(_divided, is_reflected=True)
    __mod__, __rmod__ = _arithmetic(_remainder), _arithmetic(_remainder, is_reflected=True)
    __lt__ = _arithmetic(lambda path, left, right: path.is_negative(left - right))
    __le__ = _arithmetic(lambda path, left, right: path.is_negative(left - right - 1))
    __gt__ = _arithmetic(lambda path, left, right: path.is_negative(right - left))
    __ge__ = _arithmetic(lambda path, left, right: path.is_negative(right - left - 1))
    _equals = _arithmetic(lambda path, left, right: path.is_zero(left - right))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, int | float) and bool(self._equals(other))

    def __bool__(self) -> bool:
        return self != 0

    def __neg__(self) -> Any:
        return self * -1

    def __abs__(self) -> Any:
        return -self if self < 0 else self

    def __pow__(self, exponent: float) -> float:
        return _SOME_SCALE if exponent == -0.5 else self.path.leak()

    def __rtruediv__(self, other: object) -> float:
        return _SOME_SCALE if type(other) in (int, float) else self.path.leak()

    def __index__(self) -> int:
        size = self.path.settled(self.size)
        return size if isinstance(size, int) else self.path.leak()

    def __float__(self) -> float:
        """No shape depends on a float in the program, such as the count that a mean divides by."""
        is_constant = sys._getframe(1).f_code is literal.__code__
        return float(_TYPICAL_SIZE if is_constant else operator.index(self))

    def __hash__(self) -> int:
        """A set would hold equal sizes apart. But no harm comes of a cache that misses."""
        callers = (frame.f_code for frame, _ in traceback.walk_stack(sys._getframe(1)))
        nearest = [*itertools.islice(callers, 6)]
        if nearest[0] is Trace.record.__code__:
            return hash(self.size)
        return id(self) if _COUNTS_ELEMENTS in nearest else hash(operator.index(self))

    def __format__(self, specification: str) -> str:
        return repr(self)

    def __repr__(self) -> str:
        text = shown(self.path.settled(self.size))
        return "?" if "?" in text else text


def explore(action: Callable[[Choices], _Result]) -> Iterator[_Result | ShapeError]:
    """What each run gives or raises. Those in which a layer refuses its settings are left out."""
    choices: list[int] = []
    for count in range(_MOST_RUNS):
        path = Choices(choices)
        try:
            yield path.trusting(lambda: action(path))  # noqa: B023
        except ShapeError as error:
            yield error
        except (ValueError, TypeError, ArithmeticError, LookupError) as error:
            # Unless a choice led to it, what was refused may be the guess itself.
            if count == 0 or not isinstance(error, ValueError):
                raise CannotKnow from None
        while choices and choices[-1] + 1 == path.counts[len(choices) - 1]:
            choices.pop()
        if not choices:
            return
        choices[-1] += 1
    raise CannotKnow
