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
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping, MutableSequence
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any, TypeAlias

import numpy as np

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
        """The names of the globals and attributes that the functions' code mentions."""
        self.values: list[Any] = []
        self._identical: list[tuple[Reader, Any]] = []
        self._equal: list[tuple[Reader, Any]] = []
        self._followed: dict[tuple[int, int], object] = {}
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
        plain, owner = _code_and_owner(function := _unwrapped(function))
        if (key := (id(plain), id(owner))) in self._followed:
            return
        self._followed[key] = plain, owner
        if isinstance(function, functools.partial):
            self._follow(function.func, home)
            given, names = [*function.args, *function.keywords.values()], self.names
        elif not isinstance(plain, FunctionType) or _is_ours(plain):
            return
        elif home is None or plain.__globals__ is home:
            names, home = {*_names_in(plain.__code__)}, plain.__globals__
            self.names |= names
            given = [*(plain.__defaults__ or ()), *(plain.__kwdefaults__ or {}).values()]
            given += self._variables(plain, names)
            given += [] if owner is None else self._attributes(owner, names)
        else:
            given, names = [], set()
        if hasattr(plain, "__wrapped__"):  # by a decorator, which may be from anywhere
            self._follow(plain.__wrapped__, None if home is plain.__globals__ else home)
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
        inner: list[Any] = []
        if isinstance(value, dict | list | set):
            self._equal.append((lambda: value, value.copy()))
        elif isinstance(value, MutableMapping | MutableSequence):
            items = functools.partial(dict if isinstance(value, Mapping) else list, value)
            self._equal.append((items, items()))
        elif not isinstance(value, (*_PLAIN, tuple, np.ndarray)):
            inner = self._attributes(value, names)
            if not (callable(value) or isinstance(value, ModuleType)) and hasattr(
                value, "__dict__"
            ):
                # It may be handed on to code that reads other attributes.
                self._equal.append((functools.partial(vars, value), {**vars(value)}))
        if isinstance(value, dict | list | tuple):
            inner = [*(value.values() if isinstance(value, dict) else value)]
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
                if _is_frozen_field(owner, name):
                    continue
                if read() is value:
                    self._identical.append((read, value))
                elif isinstance(value, _PLAIN) and read() == value:  # a property
                    self._equal.append((read, value))
                elif hasattr(type(owner), "_snapshot_number"):  # as a trainer's network is
                    number = functools.partial(getattr, owner, "_snapshot_number")
                    self._equal.append((number, number()))
        return values


def _is_frozen_field(owner: Any, name: str) -> bool:
    fields = getattr(type(owner), "__dataclass_fields__", ())
    return name in fields and name in vars(owner) and owner.__dataclass_params__.frozen


def _unwrapped(function: Any) -> Any:
    """The user's function inside a traced loss, a transformation or a module with no weights."""
    while inspect.getattr_static(function, "_users_function", None) and function._users_function:
        function = function._users_function
    return function


def _code_and_owner(function: Any) -> tuple[Any, Any]:
    """The plain function that a method or a callable object runs, and its `self`."""
    if inspect.ismethod(function):
        return function.__func__, function.__self__
    if isinstance(function, FunctionType):
        return function, None
    return type(function).__call__, function


def _is_ours(function: FunctionType) -> bool:
    return str(function.__globals__.get("__name__")).startswith("grenade.")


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


def states_of_generators(captures: Captures) -> list[object]:
    """The states of the generators among the captured values, and of Python's and NumPy's own."""
    kinds: tuple[type, ...] = (random.Random,)
    states: list[object] = [random.getstate()]
    if "numpy.random" in sys.modules:
        kinds += np.random.Generator, np.random.RandomState
        states.append(pickle.dumps(np.random.get_state(legacy=False)))  # noqa: NPY002
    methods = (value for value in captures.values if inspect.isroutine(value))
    named = [*captures.values, *(getattr(method, "__self__", None) for method in methods)]
    generators = (each for each in named if isinstance(each, kinds))
    return states + [pickle.dumps(g) for g in generators if not isinstance(g, random.SystemRandom)]
