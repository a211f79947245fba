"""`scan` on real arrays, outside any trace: a plain loop."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from grenade._program.loops.arguments import alike, as_pair, count_iterations, filled, named


def scan_now(step: Callable[..., Any], state: Any, xs: Any, length: object) -> tuple[Any, Any]:
    sequences, first = _arrays(xs, "xs"), _arrays(state, "state")
    iterations = count_iterations(sequences, length)
    assert isinstance(iterations, int)

    def take(states: list[Any], slices: list[Any]) -> tuple[list[Any], Any]:
        # A number stays Python's until the step changes it, so that it does not widen float32.
        after, y = as_pair(step(filled(state, map(_own, states)), filled(xs, map(_own, slices))))
        alike(first, _arrays(after, "state"), "state")
        return [*map(named(after, "state").get, first)], y

    leaves = named(state, "state").items()
    states = [x if isinstance(x, int | float | complex) else first[name] for name, x in leaves]
    if iterations == 0:  # a step on zeros finds the shapes of the ys
        with np.errstate(all="ignore"):
            _, y = take(states, [np.zeros(x.shape[1:], x.dtype) for x in sequences.values()])
        stacks = [np.empty((0, *each.shape), each.dtype) for each in _arrays(y, "y").values()]
        return filled(state, states), filled(y, stacks)
    rows: list[list[Any]] = []
    for iteration in range(iterations):
        states, y = take(states, [x[iteration] for x in sequences.values()])
        arrays = {name: array.copy() for name, array in _arrays(y, "y").items()}
        if not rows:
            tree, shapes = y, arrays
        rows.append(alike(shapes, arrays, "y"))
    lasts = filled(state, map(_own, states))
    return lasts, filled(tree, map(np.stack, zip(*rows, strict=True)))


def _own(x: Any) -> Any:
    """A copy that can be written to, as a traced step has."""
    return x.copy() if isinstance(x, np.ndarray) else x


def _arrays(tree: Any, name: str) -> dict[str, NDArray[Any]]:
    found = {key: np.asarray(leaf) for key, leaf in named(tree, name).items()}
    for key, array in found.items():
        if array.dtype.kind not in "biufc":
            raise TypeError(f"scan: {key} must hold numbers, not {array.dtype}")
    return found
