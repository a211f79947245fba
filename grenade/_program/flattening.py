"""Any values in containers as plain real arrays, which is all that a loop or a map can carry."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from grenade._base.types import INT64
from grenade._program.numpy.arguments import as_array, is_complex
from grenade._program.numpy.complex_numbers.parts import joined, parts
from grenade._program.numpy.narrow import is_narrow, marked, nominal_dtype
from grenade._program.primitives.elementwise import cast, common_dtype
from grenade._program.recording import Followable
from grenade._program.trace import Array
from grenade._program.trees import filled, named

_Maker: TypeAlias = Callable[[Iterator[Array]], Any]


class Flat(NamedTuple):
    arrays: dict[str, Array]
    """By the code that would pick each out."""
    rebuilt: Callable[[Iterable[Array]], Any]
    """The same containers and kinds of value, made of other arrays."""


def flattened(tree: Any, name: str) -> Flat:
    leaves = [_of_leaf(leaf, key) for key, leaf in named(tree, name).items()]

    def rebuilt(arrays: Iterable[Array]) -> Any:
        remaining = iter(arrays)
        return filled(tree, [make(remaining) for _, make in leaves])

    return Flat({key: x for arrays, _ in leaves for key, x in arrays.items()}, rebuilt)


def _of_leaf(leaf: Any, name: str) -> tuple[dict[str, Array], _Maker]:
    if isinstance(leaf, Followable):
        own, holding = leaf._as_arrays()
        arrays = {f"{name}.{key}": x for key, x in own.items()}
        return arrays, lambda remaining: holding({key: next(remaining) for key in own})
    if is_complex(leaf):
        real, imag = parts(joined(*parts(leaf)))
        arrays = {f"{name}['real']": real, f"{name}['imag']": imag}
        return arrays, lambda remaining: joined(next(remaining), next(remaining))
    dtype = nominal_dtype(leaf)
    return {name: as_array(leaf)}, lambda remaining: marked(next(remaining), dtype)


def promoted(leaf: Any, other: Any) -> Any:
    """The leaf itself if the other is of no wider a kind, and else the same in that kind."""
    if isinstance(leaf, Followable) or isinstance(other, Followable):
        return leaf._promoted(other) if isinstance(leaf, Followable) else leaf
    if is_complex(leaf) or is_complex(other):
        return leaf if is_complex(leaf) else joined(leaf, 0.0)
    x, y = as_array(leaf), as_array(other)
    if x.dtype != y.dtype and (dtype := common_dtype(x, y)) != x.dtype:
        return cast(x, dtype)
    own = nominal_dtype(leaf)
    if y.dtype == INT64 and is_narrow(own):
        wider = np.result_type(own, nominal_dtype(other))
        return leaf if wider == own else marked(x, wider)
    return leaf
