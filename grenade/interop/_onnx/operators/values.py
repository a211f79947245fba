"""The table of operators, and the two kinds of value that they take."""

from collections.abc import Callable
from typing import Any

import numpy as np

import grenade as g
from grenade._base.sizes import Size

OPERATORS: dict[str, Callable[..., Any]] = {}
"""Each takes a node's inputs in order and its attributes by name; and `context`, if it asks."""

SMALL = 32


def operator(*names: str) -> Callable[[Any], Any]:
    def enter(function: Any) -> Any:
        OPERATORS.update(dict.fromkeys(names, function))
        return function

    return enter


def is_small(value: Any) -> bool:
    return value is None or (isinstance(value, np.ndarray) and value.size <= SMALL)


def boxed(value: Any) -> Any:
    """As an array, of objects only if it holds a free size."""
    if isinstance(value, g.Array):
        return value
    if isinstance(value, Size | tuple):
        sizes = value if isinstance(value, tuple) else (value,)
        value = np.fromiter(sizes, object, len(sizes)).reshape(-1 if sizes is value else ())
    array = np.asarray(value)
    is_plain = array.dtype == object and not any(isinstance(each, Size) for each in array.flat)
    return (
        np.array(array.tolist(), None if array.size else np.int64).reshape(array.shape)
        if is_plain
        else array
    )


def traced(value: Any) -> Any:
    if isinstance(value, g.Array):
        return value
    if value.dtype != object:
        return g.constant(value)
    return np.stack([g.constant(0) + each for each in value.flat]).reshape(value.shape)


def fixed(value: Any) -> Any:
    """The numbers of an input that the graph must fix, as a list."""
    if isinstance(value, g.Array):
        raise ValueError("a shape or setting that depends on the input's values is not supported")
    return (
        []
        if value is None
        else list(value)
        if isinstance(value, list)
        else np.ravel(value).tolist()
    )


def is_whole(value: Any) -> bool:
    return value.dtype.kind in "iO"
