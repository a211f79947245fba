"""Enforces annotations on the calls that are made rarely, such as constructors."""

import functools
import inspect
import math
import re
import types
import typing
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, ParamSpec, TypeVar, dataclass_transform

import numpy as np

from grenade._base.keywords import meant_by

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")
_Class = TypeVar("_Class", bound=type[Any])

LARGEST_SIZE = 2**48


def checked(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Checks each argument against its annotation with beartype, jaxtyping's arrays included.

    NumPy scalars arrive as Python's, and lists as tuples where a tuple is wanted. An int passes
    for a float; a bool passes only for a bool. `jaxtyped` is not used because it imports JAX
    wherever that is installed, which takes longer than the whole of grenade's start.
    """
    signature = functools.cache(lambda: inspect.signature(function))

    @functools.wraps(function)
    def wrapper(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        owner = type(args[0]).__name__ if function.__name__ == "__init__" else function.__name__
        try:
            call = signature().bind(*args, **kwargs)
        except TypeError as error:
            problem = _unknown_keyword(signature(), kwargs) or _with_keywords(signature(), error)
            raise TypeError(f"{owner}: {problem}") from None
        for name, value in call.arguments.items():
            parameter = signature().parameters[name]
            check = functools.partial(_accept, f"{owner}: {name}", parameter.annotation)
            if parameter.kind is parameter.VAR_POSITIONAL:
                call.arguments[name] = tuple(map(check, value))
            elif parameter.annotation is not parameter.empty:
                call.arguments[name] = check(value)
        return function(*call.args, **call.kwargs)

    return wrapper


def _unknown_keyword(signature: inspect.Signature, given: Iterable[str]) -> str | None:
    known = [name for name in signature.parameters if name not in ("self", "cls")]
    for name in given:
        if name not in known:
            meant = meant_by(name, known)
            hint = f"did you mean {meant}=?" if meant else f"it takes {', '.join(known) or 'none'}"
            return f"got an unexpected keyword argument {name!r}; {hint}"
    return None


def _with_keywords(signature: inspect.Signature, error: TypeError) -> str:
    """PyTorch takes a stride by position, and we do not."""
    keywords = [name for name, it in signature.parameters.items() if it.kind is it.KEYWORD_ONLY]
    if "too many positional" not in str(error) or not keywords:
        return str(error)
    return f"{error}; give these by name: {', '.join(f'{name}=' for name in keywords)}"


@dataclass_transform(field_specifiers=(field,), frozen_default=True)
def value_class(cls: _Class) -> _Class:
    """Makes a frozen dataclass with a checked constructor."""
    dataclass(frozen=True)(cls)
    cls.__init__ = checked(cls.__init__)
    return cls


def _plain(value: object, wants_tuple: bool) -> object:
    if isinstance(value, np.number | np.bool_ | np.str_):
        return value.item()
    if wants_tuple and isinstance(value, tuple | list):
        return tuple(_plain(item, False) for item in value)
    return value


def _options(hint: Any) -> tuple[Any, ...]:
    is_union = typing.get_origin(hint) in (typing.Union, types.UnionType)
    return typing.get_args(hint) if is_union else (hint,)


def _accept(what: str, hint: Any, value: object) -> object:
    options = _options(hint)
    if isinstance(hint, str):  # in a user's module that puts off its annotations
        return value
    if any(isinstance(option, typing.NewType) for option in options):
        return value  # converting it is the real test, and gives a better message
    value = _plain(value, any(typing.get_origin(option) is tuple for option in options))
    if type(value) is int and float in options and int not in options:
        value = float(value)
    if type(value) is bool and bool not in options and object not in options:
        fits = False
    else:
        fits = any(_obviously_fits(value, option) for option in options) or _bears(value, hint)
    if not fits:
        raise TypeError(f"{what} must be {_readable(hint)}, not {value!r:.80}")
    return value


def _readable(hint: Any) -> str:
    """An annotation without the modules of its names, most of which are private."""
    if typing.get_origin(hint) is Callable:
        return "callable"
    return re.sub(r"(\w+\.)+(?=[A-Za-z_])", "", inspect.formatannotation(hint))


def _obviously_fits(value: object, hint: Any) -> bool:
    """The common cases, which spare a correct program the import of beartype."""
    origin, parts = typing.get_origin(hint), typing.get_args(hint)
    if origin is typing.Literal:
        return isinstance(value, str) and value in parts
    if origin is Callable:
        return callable(value)
    if origin is tuple:
        return type(value) is tuple and tuple(map(type, value)) == parts
    return isinstance(hint, type) and hint is not Any and isinstance(value, hint)


def _bears(value: object, hint: Any) -> bool:
    from beartype import BeartypeConf
    from beartype.door import is_bearable

    return is_bearable(value, hint, conf=BeartypeConf(is_pep484_tower=True))


def require_sizes(owner: object, *, least: int = 1, most: int = LARGEST_SIZE, **sizes: Any) -> None:
    """Each size, or each of a pair of them, is a whole number from `least` to `most`."""
    for name, given in sizes.items():
        for size in given if isinstance(given, tuple) else (given,):
            if type(size) is bool or not isinstance(size, int) or not least <= size <= most:
                bound = f"at most {most}" if size > most else f"a whole number, at least {least}"
                raise ValueError(f"{type(owner).__name__}: {name} must be {bound}, not {given}")


def require_between(owner: object, low: float, high: float, **values: float) -> None:
    """Each value is finite and from `low` to `high`, both included."""
    for name, value in values.items():
        if not (math.isfinite(value) and low <= value <= high):
            bounds = f" from {low} to {high}" if high < math.inf else f", at least {low}"
            bounds = bounds if low > -math.inf else ""
            raise ValueError(
                f"{type(owner).__name__}: {name} must be a finite number{bounds}, not {value}"
            )


def require_positive(owner: object, **values: float) -> None:
    for name, value in values.items():
        if not 0 < value < math.inf:
            raise ValueError(f"{type(owner).__name__}: {name} must be above 0, not {value}")
