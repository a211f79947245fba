"""The array API's namespace for traced arrays: NumPy, except that new arrays are traced too."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from grenade._program.operators import OPERATIONS, apply


def _creating(name: str) -> Callable[..., Any]:
    def create(*args: Any, device: object = None, **kwargs: Any) -> Any:
        return apply(name, *args, **kwargs)

    return create


asarray, arange, eye = map(_creating, ("asarray", "arange", "eye"))
zeros, ones, full, empty = map(_creating, ("zeros", "ones", "full", "empty"))
zeros_like, ones_like = map(_creating, ("zeros_like", "ones_like"))
full_like, empty_like = map(_creating, ("full_like", "empty_like"))


class _Special:
    """Where SciPy looks for its ufuncs."""

    def __getattr__(self, name: str) -> Callable[..., Any]:
        name = "psi" if name == "digamma" else name
        if name not in OPERATIONS:
            raise AttributeError(name)
        return functools.partial(apply, name)


special = _Special()


def __getattr__(name: str) -> Any:
    return getattr(np, name)
