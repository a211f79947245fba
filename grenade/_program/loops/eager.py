"""Loops on real arrays, outside any trace."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from grenade._program.loops.arguments import alike, as_pair, count_iterations, same_names
from grenade._program.recording import Followable
from grenade._program.trees import filled, named, tree_map


def scan_now(
    step: Callable[..., Any], state: Any, xs: Any, length: object, *, reverse: bool
) -> tuple[Any, Any]:
    sequences = _arrays(xs, "xs")
    iterations = count_iterations(sequences, length)
    assert isinstance(iterations, int)

    def take(state: Any, slices: list[Any]) -> tuple[Any, Any]:
        after, y = as_pair(step(own_copy(state), own_copy(filled(xs, slices))))
        return next_state(state, after, "scan"), y

    if iterations == 0:  # a step on zeros finds the shapes of the ys
        with np.errstate(all="ignore"):
            _, y = take(state, [np.zeros(x.shape[1:], x.dtype) for x in sequences.values()])
        stacks = [np.empty((0, *each.shape), each.dtype) for each in _arrays(y, "y").values()]
        return own_copy(state), filled(y, stacks)
    rows: list[list[Any]] = []
    order = slice(None, None, -1 if reverse else 1)
    for iteration in range(iterations)[order]:
        state, y = take(state, [x[iteration] for x in sequences.values()])
        arrays = own_copy(_arrays(y, "y"))
        if not rows:
            tree, shapes = y, arrays
        rows.append(alike(shapes, arrays, "y", "scan"))
    return own_copy(state), filled(tree, map(np.stack, zip(*rows[order], strict=True)))


def own_copy(tree: Any) -> Any:
    """A step gets copies, as a traced one does. A number stays Python's, and widens no float32."""

    def copied(leaf: Any) -> Any:
        is_immutable = leaf is None or isinstance(
            leaf, int | float | complex | np.generic | Followable
        )
        return leaf if is_immutable else np.array(leaf, order="C")

    return tree_map(copied, tree)


def next_state(before: Any, after: Any, loop: str) -> Any:
    """What a step returned, in the containers of the state before it."""
    old, new = named(before, "state"), named(after, "state")
    same_names(old, new, "state", loop)
    alike(_arrays(before, "state"), _arrays(after, "state"), "state", loop)
    return filled(before, map(new.get, old))


def _arrays(tree: Any, name: str) -> dict[str, NDArray[Any]]:
    leaves = named(tree, name).items()
    found = {key: np.asarray(leaf) for key, leaf in leaves if not isinstance(leaf, Followable)}
    for key, array in found.items():
        if array.dtype.kind not in "biufc":
            raise TypeError(f"scan: {key} must hold numbers, not {array.dtype}")
    return found
