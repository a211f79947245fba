"""The engine's table of operations, and a way to call one outside any plan."""

import functools
from typing import Any, NamedTuple

import numpy as np

from grenade._base import runtime


class Formal(NamedTuple):
    """One argument. It has a kind for each of its words: see cpp/runtime/operation.hpp."""

    kinds: str
    optional: bool


@functools.cache
def _table() -> dict[str, dict[str, Formal]]:
    return {
        operation: {
            name.rstrip("?"): Formal(kind, name.endswith("?"))
            for name, kind in zip(names.split(), kinds, strict=True)
        }
        for operation, (names, kinds) in runtime.native.operations().items()
    }


def formals(operation: str) -> dict[str, Formal]:
    return _table()[operation]


NO_ACTIVATION = ("none", 0.0, 0.0)
NO_EPILOGUE = (*NO_ACTIVATION, None, None, None)
"""The last operands of a plain "matmul"."""

# The passes fill these in.
_DEFAULTS = {"lanes": 1, "activation": NO_ACTIVATION}


def complete(operation: str, arguments: dict[str, Any]) -> dict[str, Any]:
    """The arguments in the kernel's order, with None for each optional one that is left out."""
    expected = formals(operation)
    if unknown := arguments.keys() - expected.keys():
        raise TypeError(f"{operation} takes no {unknown}")
    given = _DEFAULTS | arguments
    return {
        name: given.get(name) if formal.optional else given[name]
        for name, formal in expected.items()
    }


def words(operation: str, arguments: dict[str, Any]) -> list[tuple[str, Any]]:
    """The kind and value of each word of a complete set of arguments."""
    found: list[tuple[str, Any]] = []
    for name, (kinds, _) in formals(operation).items():
        value = arguments[name]
        if kinds == "*":  # any number of words, which bring their own kinds
            found += value
        else:
            found += zip(kinds, value if len(kinds) > 1 else (value,), strict=True)
    return found


def call(operation: str, dtype: np.dtype[Any], *operands: object) -> None:
    """Runs a kernel at once on contiguous arrays, which the caller must have checked."""
    runtime.native.call(runtime.kernels, operation, dtype, *operands)
