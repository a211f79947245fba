"""Arrays in tuples, lists and dicts, as traced code passes them about."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np

from grenade._base.tensors import Tensors
from grenade._program.operators import OPERATIONS
from grenade._program.primitives.elementwise import cast
from grenade._program.trace import Array, current

Path: TypeAlias = tuple[Any, ...]


class KeptDict(dict[str, Any]):
    """A kind of dict that stays so when its arrays are replaced."""


def tree_map(function: Callable[[Any], Any], tree: Any) -> Any:
    """The same containers, around what the function makes of everything else."""
    if isinstance(tree, Mapping):
        kind = type(tree) if isinstance(tree, KeptDict) else dict
        return kind({key: tree_map(function, item) for key, item in tree.items()})
    if isinstance(tree, tuple | list):
        return sequence_of(type(tree), [tree_map(function, item) for item in tree])
    return function(tree)


def tree_map_with_path(
    function: Callable[[Path, Any], Any],
    tree: Any,
    is_leaf: Callable[[Path, Any], bool] = lambda path, item: False,
    path: Path = (),
) -> Any:
    """As `tree_map`, and the function first gets the keys and indices that lead to each leaf."""
    if not isinstance(tree, Mapping | tuple | list) or is_leaf(path, tree):
        return function(path, tree)
    pairs = tree.items() if isinstance(tree, Mapping) else enumerate(tree)
    items = {key: tree_map_with_path(function, item, is_leaf, (*path, key)) for key, item in pairs}
    return items if isinstance(tree, Mapping) else sequence_of(type(tree), [*items.values()])


def sequence_of(kind: type, items: list[Any]) -> Any:
    """A list, a tuple or a named tuple."""
    return getattr(kind, "_make", kind)(items)


def as_plain(tree: Any) -> Any:
    """With plain dicts, as arrays that have gained axes are no longer a network's."""
    if isinstance(tree, Mapping):
        return {key: as_plain(item) for key, item in tree.items()}
    if isinstance(tree, tuple | list):
        return sequence_of(type(tree), [*map(as_plain, tree)])
    return tree


def tree_leaves(tree: Any) -> list[Any]:
    found: list[Any] = []
    tree_map(found.append, tree)
    return found


def named(tree: Any, name: str) -> dict[str, Any]:
    """The arrays in a tree, by the code that would pick each out. None stands for no array."""
    if isinstance(tree, Mapping | tuple | list):
        items = tree.items() if isinstance(tree, Mapping) else enumerate(tree)
        return {k: x for key, item in items for k, x in named(item, f"{name}[{key!r}]").items()}
    return {} if tree is None else {name: tree}


def filled(tree: Any, arrays: Iterable[Any]) -> Any:
    """The tree with other arrays, in the order of `named`."""
    remaining = iter(arrays)
    return tree_map(lambda leaf: None if leaf is None else next(remaining), tree)


def is_traced(tree: Any) -> bool:
    """Whether it is a traced array, or a dict or tuple with one. A list is data of the caller's."""
    if type(tree) is Tensors:  # viewing its arrays would double the time of a small update
        return False
    if isinstance(tree, Mapping | tuple):
        return any(map(is_traced, tree.values() if isinstance(tree, Mapping) else tree))
    return isinstance(tree, Array) or is_array_of_traced(tree)


def is_array_of_traced(x: Any) -> bool:
    """Whether it is what NumPy makes of a list with traced numbers."""
    is_of_objects = isinstance(x, np.ndarray) and x.dtype == object
    return is_of_objects and any(isinstance(each, Array) for each in x.flat)


def as_array(x: Any, dtype: np.dtype[Any] | None = None) -> Array:
    """x itself, or a constant."""
    array: Array = x if isinstance(x, Array) else OPERATIONS["constant"](x)
    current().require_real(array)
    return array if dtype is None else cast(array, dtype)
