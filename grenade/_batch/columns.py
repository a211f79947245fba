"""The names of a frame's columns, which converting it to an array loses."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from grenade._base.arrays import column_names
from grenade._base.naming import tagged

Columns: TypeAlias = Mapping[str, list[str]]
"""The names that training saw, by the array's own name in messages: "x", or "y[price]"."""


def frames_in(x: Any, y: Any = None) -> dict[str, Any]:
    """Whatever may have named columns, by its name in messages."""
    frames = {}
    for name, given in ("x", x), ("y", y):
        if given is not None and type(given) is not np.ndarray:
            frames.update({name + tag: each for tag, each in tagged(given).items()})
    return frames


def with_columns_of(known: Columns, frames: Mapping[str, Any]) -> Columns:
    """Adds the names of those frames. Mere numbering never replaces real names."""
    columns = dict(known)
    for name, given in frames.items():
        names = column_names(given)
        if names and not (name in columns and _are_numbered(names)):
            columns[name] = names
    return columns


def check_columns(known: Columns, x: Any, y: Any = None, whose: str = "") -> None:
    """Refuses a frame whose columns are not those of training. `whose` begins the message."""
    frames = frames_in(x, y) if known else {}
    for name, expected in known.items():
        given = frames.get(name)
        names = column_names(given) or _row_labels(given, expected)
        if not names or names == expected:
            continue
        problem = (
            f"{whose}{name} has the columns {_listed(names, expected)} where training had"
            f" {_listed(expected, names)}"
        )
        shared = set(names) & set(expected)
        if [n for n in names if n in shared] != [n for n in expected if n in shared]:
            raise ValueError(f"{problem}; columns go by position, so put them in that order")
        # Mere numbering says nothing against real names, though it does against other numbers.
        are_digits = all(name.isdigit() for name in (*names, *expected))
        if are_digits or not (_are_numbered(names) or _are_numbered(expected)):
            raise ValueError(f"{problem}; if they mean the same, rename them or pass arrays")


def _row_labels(given: Any, expected: list[str]) -> list[str]:
    """The labels of a pandas series, if it seems to be one row of such a frame."""
    index = getattr(given, "index", None)
    if index is None or not hasattr(index, "dtype") or len(index) != len(expected):
        return []
    labels = [str(label) for label in index]
    if _are_numbered(expected) or _are_numbered(labels):
        return []  # it may as well be a column, with its rows in any order
    return [] if {*labels}.isdisjoint(expected) else labels


def _are_numbered(names: list[str]) -> bool:
    """As pandas and polars number the columns of a frame that was given no names."""
    return all(name in (str(index), f"column_{index}") for index, name in enumerate(names))


def _listed(names: list[str], others: list[str]) -> str:
    """All of a short list, and of a long one the names that differ from the other's."""
    differing = [name for index, name in enumerate(names) if [name] != others[index : index + 1]]
    shown = (names if len(names) <= 8 or not differing else differing)[:8]
    return f"[{', '.join(map(repr, shown))}{', ...' if len(shown) < len(names) else ''}]"
