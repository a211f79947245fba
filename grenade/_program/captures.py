"""Notices traced code that draws from NumPy's generators: it would draw once, not each step."""

import contextlib
import inspect
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from grenade._base.warnings import warn


@contextlib.contextmanager
def watching_generators(function: Callable[..., Any], what: str) -> Iterator[None]:
    generators = _generators_of(function) if "numpy.random" in sys.modules else []
    before = [*map(_position, generators)]
    yield
    if before != [*map(_position, generators)]:
        warn(
            f"{what} draws NumPy's random numbers while it is traced, so they are constants and not"
            " new at each step: use g.random_normal(shape) or g.random_uniform(shape)"
        )


def _generators_of(function: Any) -> list[Any]:
    """Those that it names itself."""
    plain = getattr(function, "__func__", function)
    if not inspect.isfunction(plain):
        return []
    names = plain.__code__.co_names
    named = [*map(plain.__globals__.get, names)]
    named += map(getattr(getattr(function, "__self__", None), "__dict__", {}).get, names)
    for cell in plain.__closure__ or ():
        with contextlib.suppress(ValueError):  # it is not filled yet
            named.append(cell.cell_contents)
    own = [each.bit_generator for each in named if isinstance(each, np.random.Generator)]
    return own + [np.random.get_bit_generator()] * ("random" in names)  # type: ignore[attr-defined, unused-ignore]


def _position(generator: Any) -> str:
    return repr(generator.state)
