"""Holds the package to its jaxtyping annotations in every call that a test makes.

jaxtyping's import hook would check before each call, and so replace the package's own errors, which
the tests are about. This checks afterwards: whatever a call accepted and returned must be what its
annotations say. Functions that name no array are left alone, so tracing keeps its speed.
"""

import functools
import inspect
import sys
import typing

import numpy as np
from beartype.door import is_bearable
from jaxtyping import AbstractArray, jaxtyped

from grenade import Array


def _names_an_array(hint):
    is_array = isinstance(hint, type) and issubclass(hint, AbstractArray)
    return is_array or any(map(_names_an_array, typing.get_args(hint)))


def _as_plain(result):
    """A traced array stands for a real one, and a dict of inputs or outputs for each of its own."""
    if isinstance(result, Array):
        shape = [min(n, 2**15) if type(n) is int else 1 for n in result.shape]
        return np.broadcast_to(np.empty((), result.dtype), shape)
    if type(result) is dict:
        return _as_plain(next(iter(result.values())))
    return tuple(map(_as_plain, result)) if type(result) is tuple else result


def _forms(value):
    """A list of sequences stands for the array that padding would make of it."""
    items = value if type(value) is tuple else (value,)
    padded = tuple(it[0] if type(it) is list and it else it for it in items)
    return value, padded if type(value) is tuple else padded[0]


def _hints(function):
    for name, hint in function.__annotations__.items():
        is_quoted = isinstance(hint, str) and "Float[" in hint
        yield name, eval(hint, inspect.unwrap(function).__globals__) if is_quoted else hint


@functools.cache
def _enforced(function):
    hints = {name: hint for name, hint in _hints(function) if _names_an_array(hint)}
    if not hints:
        return function
    signature = inspect.signature(function)

    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        result = function(*args, **kwargs)
        given = signature.bind(*args, **kwargs).arguments
        arrays = {name: value for name, value in given.items() if isinstance(value, np.ndarray)}
        with jaxtyped("context"):
            for name, value in (arrays | {"return": _as_plain(result)}).items():
                if name in hints and not any(is_bearable(v, hints[name]) for v in _forms(value)):
                    found = f"{value.dtype}{value.shape}" if hasattr(value, "dtype") else value
                    problem = f"{function.__qualname__}: {name} is {found}, not {hints[name]}"
                    raise AssertionError(problem)
        return result

    return wrapper


def enforce(package):
    """Wraps the functions, methods and properties of the package's loaded modules."""

    def is_ours(value):
        return str(getattr(value, "__module__", "")).partition(".")[0] == package

    modules = [module for name, module in sys.modules.items() if name.partition(".")[0] == package]
    values = (value for module in modules for value in vars(module).values())
    classes = {value for value in values if isinstance(value, type) and is_ours(value)}
    for owner in (*modules, *classes):
        for name, value in list(vars(owner).items()):
            if inspect.isfunction(value) and is_ours(value) and _enforced(value) is not value:
                setattr(owner, name, _enforced(value))
            elif isinstance(value, property) and inspect.isfunction(value.fget):
                setattr(owner, name, value.getter(_enforced(value.fget)))
