"""Refuses a setting that is assigned to an object which will never read it."""

import sys
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

from grenade._base.keywords import meant_by

_Value = TypeVar("_Value")


class Overridable(Generic[_Value]):
    """A property that gives way where a program keeps an attribute of its own under that name."""

    def __init__(self, read: Callable[[Any], _Value]) -> None:
        self._read, self.__doc__ = read, read.__doc__

    def __get__(self, owner: object, kind: type | None = None) -> _Value:
        return self if owner is None else self._read(owner)  # type: ignore[return-value]

    if TYPE_CHECKING:

        def __set__(self, owner: object, value: object) -> None: ...


class GuardedSettings:
    """Any attribute may be added, but one that is named like a setting is refused."""

    _advice: ClassVar[Mapping[str, str]]
    """What to do instead, by the name of the setting."""

    if not TYPE_CHECKING:  # a type checker would take it as leave to assign anything

        def __setattr__(self, name, value):
            is_new = not (name.startswith("_") or hasattr(type(self), name) or hasattr(self, name))
            if is_new and (setting := meant_by(name, self._advice, likeness=0.85)):
                # A subclass's own methods know what they are doing.
                caller = sys._getframe(1)
                first = caller.f_code.co_varnames[:1]
                if not (first == ("self",) and caller.f_locals.get("self") is self):
                    owner = type(self).__name__
                    problem = f"{owner} never reads the attribute {name!r}"
                    raise AttributeError(f"{problem}: {self._advice[setting]}")
            super().__setattr__(name, value)
