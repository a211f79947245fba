"""Checks what a loop is given and what its step returns, whether they are traced or not."""

import numbers
from collections.abc import Mapping
from typing import Any

from grenade._base.errors import ShapeError
from grenade._base.sizes import Extent, Size

MOST_ITERATIONS = 2**31 - 1


def count_iterations(xs: Mapping[str, Any], length: object) -> Extent:
    counts = {}
    for name, x in xs.items():
        if not x.ndim:
            raise ShapeError(
                f"scan goes along the first axis of {name}, which has none",
                fix="a list of numbers must be made one array, by np.array"
                if name.endswith("]")
                else "",
            )
        counts[name] = x.shape[0]
    if length is not None:
        if isinstance(length, bool) or not isinstance(length, numbers.Integral | Size):
            raise TypeError(f"scan: length must be a whole number or a size, not {length!r:.80}")
        counts["length"] = length if isinstance(length, Size) else int(length)
    if not counts:
        raise TypeError("scan needs length= when there are no xs")
    (first, iterations), *others = counts.items()
    for name, count in others:
        if count != iterations:
            raise ShapeError(
                f"scan needs one number of steps: {first} has {iterations}, {name} {count}"
            )
    if isinstance(iterations, int) and not 0 <= iterations <= MOST_ITERATIONS:
        raise ValueError(f"scan takes from 0 to {MOST_ITERATIONS:,} steps, not {iterations:,}")
    return iterations  # type: ignore[no-any-return]


def as_pair(returned: Any) -> tuple[Any, Any]:
    if not isinstance(returned, tuple | list) or len(returned) != 2:
        raise TypeError(
            f"the step of a scan must return (state, y), where y may be None, not {returned!r:.80}"
        )
    return returned[0], returned[1]


def same_names(before: Mapping[str, Any], after: Mapping[str, Any], what: str, loop: str) -> None:
    if before.keys() != after.keys():
        old, new = (", ".join(each) or "nothing" for each in (before, after))
        raise ShapeError(f"the {what} of a {loop} must keep its structure: {old} becomes {new}")


def alike(before: Mapping[str, Any], after: Mapping[str, Any], what: str, loop: str) -> list[Any]:
    """The arrays of `after` in the order of `before`, whose names and shapes they must have."""
    same_names(before, after, what, loop)
    for name, x in before.items():
        if (shape := after[name].shape) != x.shape:
            raise ShapeError(
                f"the {what} of a {loop} must keep its shape: {name} {x.shape} becomes {shape}",
                fix=f"did you mean to start from np.zeros({shape})?" if what == "state" else "",
            )
    return [after[name] for name in before]
