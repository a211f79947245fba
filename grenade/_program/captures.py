"""The values that a user's function captures: the globals and closure cells that it names.

They are constants of its trace. So a change in one calls for another trace, and a generator of
random numbers among them must not be drawn from.
"""

import contextlib
import functools
import inspect
import numbers
import pickle
import random
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any, TypeAlias

import numpy as np

from grenade._program import refusals
from grenade._program.scripts import Rerun
from grenade._program.trace import current

Reader: TypeAlias = Callable[[], Any]
"""Gives what a variable or an attribute holds now."""

_ABSENT = object()
_PLAIN = numbers.Number, np.generic, str


class Captures:
    """What some functions capture now, with one level of its items and attributes.

    The functions that they name in their own module count as parts of them.
    """

    def __init__(self, functions: Iterable[object]) -> None:
        self.names: set[str] = set()
        """Of the globals and attributes that their code mentions."""
        self.values: list[Any] = []
        self._identical: list[tuple[Reader, Any]] = []
        self._equal: list[tuple[Reader, Any]] = []
        self._followed: dict[int, object] = {}
        for function in functions:
            self._follow(function, None)

    def __bool__(self) -> bool:
        """Whether there is anything to watch."""
        return bool(self._identical or self._equal)

    def have_changed(self) -> bool:
        try:
            for read, before in self._identical:
                if read() is not before:
                    return True
            for read, before in self._equal:
                if read() != before:
                    return True
        except Exception:  # it is gone, or an array has taken the place of another
            return True
        return False

    def _follow(self, function: Any, home: Mapping[str, Any] | None) -> None:
        """`home` is the globals of the function that names it."""
        function = _unwrapped(function)
        if id(function) in self._followed:
            return
        self._followed[id(function)] = function
        if isinstance(function, functools.partial):
            self._follow(function.func, home)
            given, names = [*function.args, *function.keywords.values()], self.names
        elif isinstance(plain := _code_behind(function), FunctionType):
            is_foreign = home is not None and plain.__globals__ is not home
            if is_foreign or str(plain.__globals__.get("__name__")).startswith("grenade."):
                return
            names, home = {*_names_in(plain.__code__)}, plain.__globals__
            self.names |= names
            given = [*(plain.__defaults__ or ()), *(plain.__kwdefaults__ or {}).values()]
            given += self._variables(plain, names)
            owner = (
                function
                if plain is type(function).__call__
                else getattr(function, "__self__", None)
            )
            if owner is not None:
                given += self._attributes(owner, names)
        else:
            return
        for value in given:
            self._look_into(value, names, home)

    def _variables(self, function: FunctionType, names: set[str]) -> list[Any]:
        scope = function.__globals__
        readers = [functools.partial(scope.get, name) for name in names & scope.keys()]
        readers += (functools.partial(_contents, cell) for cell in function.__closure__ or ())
        values = [read() for read in readers]
        watched = zip(readers, values, strict=True)
        self._identical += (pair for pair in watched if not isinstance(pair[1], ModuleType))
        return values

    def _look_into(self, value: Any, names: set[str], home: Mapping[str, Any] | None) -> None:
        if isinstance(value, dict | list | set):
            self._equal.append((lambda: value, value.copy()))
            inner = [*value.values()] if isinstance(value, dict) else []
        elif isinstance(value, (*_PLAIN, np.ndarray)):
            inner = []
        else:
            inner = self._attributes(value, names)
        self.values += value, *inner
        for each in value, *inner:
            if callable(each):
                self._follow(each, home)

    def _attributes(self, owner: Any, names: set[str]) -> list[Any]:
        if isinstance(owner, ModuleType):  # asking for a name that it lacks may import or warn
            names = {name for name in names & vars(owner).keys() if _is_data(vars(owner)[name])}
        values = []
        for name in names:
            read = functools.partial(getattr, owner, name)
            with contextlib.suppress(Exception):
                values.append(value := read())
                if read() is value:
                    self._identical.append((read, value))
                elif isinstance(value, _PLAIN) and read() == value:  # a property
                    self._equal.append((read, value))
        return values


def _unwrapped(function: Any) -> Any:
    """The user's function inside a traced loss, an objective or a transformation."""
    while inner := inspect.getattr_static(function, "_users_function", None):
        function = inner
    return function


def _code_behind(function: Any) -> Any:
    """The plain function that a method or a callable object runs."""
    if inspect.ismethod(function):
        return function.__func__
    return function if isinstance(function, FunctionType) else type(function).__call__


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


def _contents(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # it is not filled yet
        return _ABSENT


def _is_data(value: object) -> bool:
    return not (callable(value) or isinstance(value, ModuleType))


@contextlib.contextmanager
def watching_generators(function: Callable[..., Any]) -> Iterator[None]:
    """Refuses a function that draws from a generator, even if it happens to draw the same twice.

    Only its second run counts, since the first may fill a cache or seed the generator.
    """
    recorder, captures = current().recorder, Captures([function])
    generators = _generators_among(captures)
    if not isinstance(recorder, Rerun):
        if recorder is not None and not captures.names.isdisjoint(("random", "default_rng")):
            recorder.names_random = True
        generators = []
    before = [*map(pickle.dumps, generators)]
    yield
    if before != [*map(pickle.dumps, generators)]:
        raise refusals.not_repeatable()


def _generators_among(captures: Captures) -> list[Any]:
    kinds: tuple[type, ...] = (random.Random,)
    functions: list[Any] = [random.random]
    if "numpy.random" in sys.modules:
        kinds += np.random.Generator, np.random.RandomState
        functions.append(np.random.random)
    named = captures.values + (functions if "random" in captures.names else [])
    owners = [
        value.__self__ for value in named if inspect.isroutine(value) and hasattr(value, "__self__")
    ]
    return [
        each
        for each in named + owners
        if isinstance(each, kinds) and not isinstance(each, random.SystemRandom)
    ]
