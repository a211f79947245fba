"""Arrays in tuples, lists and dicts, as traced code passes them about."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from grenade._program.operators import OPERATIONS
from grenade._program.primitives.elementwise import cast
from grenade._program.trace import Array


def mapped(function: Callable[[Any], Any], tree: Any) -> Any:
    """The same containers, around what the function makes of everything else."""
    if isinstance(tree, Mapping):
        return {key: mapped(function, item) for key, item in tree.items()}
    if isinstance(tree, tuple | list):
        items = [mapped(function, item) for item in tree]
        return getattr(type(tree), "_make", type(tree))(items)
    return function(tree)


def leaves(tree: Any) -> list[Any]:
    found: list[Any] = []
    mapped(found.append, tree)
    return found


def is_traced(tree: Any) -> bool:
    """Whether it is a traced array, or a dict or tuple with one. A list is data of the caller's."""
    if isinstance(tree, Mapping | tuple):
        return any(map(is_traced, tree.values() if isinstance(tree, Mapping) else tree))
    return isinstance(tree, Array)


def as_array(x: Any, dtype: np.dtype[Any] | None = None) -> Array:
    """x itself, or a constant."""
    array: Array = x if isinstance(x, Array) else OPERATIONS["constant"](x)
    return array if dtype is None else cast(array, dtype)
