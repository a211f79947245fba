"""Where the steps are in each array of a program, and whether an equation keeps them apart.

A clock is the symbol of one input's number of steps, such as "time".
"""

from collections.abc import Iterable
from typing import Any

from grenade._base.sizes import Extent, Size, quotient, symbol, symbols_in, volume
from grenade._program.past import NEEDS_ALL_STEPS, CannotStream
from grenade._program.primitives.views import View
from grenade._program.trace import Array, Equation, present
from grenade._program.types import Type, sizes


def _clocks(extents: Iterable[Any]) -> set[str]:
    names = (name for size in extents if isinstance(size, Size) for name in symbols_in(size))
    return {name for name in names if name.startswith("time")}


def _steps(x: Array) -> list[Extent]:
    return [size for size in sizes(x.type.all_axes) if _clocks([size])]


def _all_steps(equation: Equation) -> list[Extent]:
    return [size for x in present(equation.inputs + equation.outputs) for size in _steps(x)]


def has_steps(x: Array | None) -> bool:
    return x is not None and bool(_steps(x))


def clocks_of(equation: Equation) -> set[str]:
    return _clocks([*_all_steps(equation), *vars(equation.primitive).values()])


def surplus(size: Extent, *, multiples: bool = False) -> int | None:
    """k for `time + k`. With `multiples`, 0 for `n * time`, as a reshape leaves it."""
    for clock in map(symbol, _clocks([size])):
        if isinstance(found := size - clock, int):
            return found
        if multiples and (each := quotient(size, clock)) is not None and not _clocks([each]):
            return 0
        raise CannotStream(NEEDS_ALL_STEPS)
    return None


def held(given: Any) -> Any:
    """A size, a type or a setting as it is in a stream. Where the whole is shorter than the
    sequence, a call still has `time` steps of it, and those before its first are anything."""
    if isinstance(given, Type):
        return Type(held(given.axes), given.dtype, held(given.batch))
    if type(given) is tuple:
        return tuple(map(held, given))
    for clock in map(symbol, _clocks([given])):
        if isinstance(shortfall := clock - given, int) and shortfall > 0:
            return clock
    return given


class Timing:
    def __init__(self) -> None:
        self._runs: dict[Array, Extent] = {}
        """Where a reshape has joined the steps to later axes: how many neighbours each step has."""
        self._makers: dict[Extent, Equation] = {}
        """The first equation to give each number of steps."""

    def note(self, equation: Equation) -> None:
        for size in _all_steps(equation):
            self._makers.setdefault(size, equation)

    def blamed(self, equation: Equation) -> Equation:
        """For an output with the wrong number of steps, that is the equation which changed it."""
        found = () if equation.outputs else _all_steps(equation)
        return next((self._makers[size] for size in found), equation)

    def require_one_axis(self, equation: Equation) -> None:
        arrays = present(equation.inputs + equation.outputs)
        if len(clocks_of(equation)) > 1 or any(len(_steps(x)) > 1 for x in arrays):
            raise CannotStream(NEEDS_ALL_STEPS)

    def require_in_step(self, equation: Equation) -> None:
        if not {*_all_steps(equation)} <= {*map(symbol, clocks_of(equation))}:
            raise CannotStream("it needs one step for each of the input's")

    def require_apart(self, equation: Equation) -> None:
        primitive = equation.primitive
        inputs, outputs = ([*filter(has_steps, present(each))] for each in equation[1:3])
        surpluses = {surplus(size, multiples=True) for size in _all_steps(equation)}
        runs: set[Any] = {self._runs.get(x, 1) for x in inputs} or {1}
        if not outputs or len(surpluses) > 1 or len(runs) > 1:
            raise CannotStream(NEEDS_ALL_STEPS)
        if isinstance(primitive, View):
            runs = {quotient(runs.pop() * _after_steps(*inputs), _after_steps(*outputs))}
        elif _clocks(sizes(primitive.mixed_axes(*equation.inputs))):
            raise CannotStream(NEEDS_ALL_STEPS)
        (run,) = runs
        for y in outputs:
            if run != 1 and (run is None or quotient(*_steps(y), run) is None):  # type: ignore[call-arg]
                raise CannotStream(NEEDS_ALL_STEPS)
            self._runs[y] = run


def _after_steps(x: Array) -> Extent:
    shape = sizes(x.type.all_axes)
    return volume(shape[shape.index(_steps(x)[0]) + 1 :])
