"""The one way in for every operation that traced code asks for, by its name in `OPERATIONS`.

The meanings are in `numpy/`. They are written in primitives, whose gradients use Python's operators
and so come back here.
"""

import inspect
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from grenade._program import refusals

OPERATIONS: dict[str, Callable[..., Any]] = {}
"""Saved modules hold these names and their arguments, so each meaning checks all that it gets."""

TAKING_FUNCTIONS: dict[str, Callable[..., Any]] = {}
"""NumPy's functions that take users'. Each marks those to be recorded, and then calls `apply`."""

ACTIVE_TRACE: ContextVar[Any] = ContextVar("trace", default=None)


def apply(name: str, /, *args: Any, **kwargs: Any) -> Any:
    if (trace := ACTIVE_TRACE.get()) is None:
        raise refusals.escaped()
    if (meaning := OPERATIONS.get(name)) is None:
        raise refusals.unsupported(name)
    if trace.recorder is not None:
        return trace.recorder.perform(name, args, kwargs)
    try:
        return meaning(*args, **kwargs)
    except TypeError:
        _check_arguments(name, inspect.signature(meaning), args, kwargs)
        raise


def _check_arguments(name: str, signature: inspect.Signature, args: Any, kwargs: Any) -> None:
    try:
        signature.bind(*args, **kwargs)
    except TypeError as error:
        taken = ", ".join(each for each in signature.parameters if not each.startswith("_"))
        raise TypeError(f"{name}: {error}; on traced arrays it takes {taken}") from None
