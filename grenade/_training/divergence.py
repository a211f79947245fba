"""Finds the number in the caller's data that made a loss or gradient not finite."""

import numpy as np

from grenade._base.arrays import as_numbers, describe_place
from grenade._base.errors import DivergenceError
from grenade._base.sparse import Sparse
from grenade._base.types import Integers
from grenade._running.batch import as_samples
from grenade._running.masks import Arguments, without_mask
from grenade._training.stepper import Stepper

_CAUSE = ". The likely cause: "


def blame_data(
    error: DivergenceError, stepper: Stepper, given: Arguments, rows: Integers | None = None
) -> None:
    """Adds the place to the message, instead of any that was found in a part of the same data."""
    if culprit := find_not_finite(stepper, given, rows):
        error.args = (str(error).partition(_CAUSE)[0] + _CAUSE + culprit,)


def find_not_finite(stepper: Stepper, given: Arguments, rows: Integers | None = None) -> str | None:
    """Describes the first such number that counts, among those `rows` of x and y or all."""
    blueprint = stepper.weights.blueprint
    largest = np.float64(np.finfo(blueprint.dtype).max)
    batch: Arguments = {
        name: as_numbers(without_mask(given[name]), name)
        for name in ("y", "sample_weight", "lengths")
        if given.get(name) is not None
    }
    batch["x"], single = as_samples(blueprint, without_mask(given["x"]))
    rows = None if single or rows is None else np.sort(rows)
    if rows is not None:
        batch = {name: column[rows] for name, column in batch.items()}
    for name in "x", "y":
        array = batch[name]
        values = array._values if isinstance(array, Sparse) else array
        is_wrong = ~(np.abs(values) <= largest)
        if not isinstance(array, Sparse):
            is_wrong &= stepper.counted(batch, name)
        if not is_wrong.any():
            continue
        place = list(np.unravel_index(is_wrong.argmax(), is_wrong.shape))
        value = values[tuple(place)]
        if isinstance(array, Sparse):
            row = np.searchsorted(array._offsets, place[0], "right") - 1
            place = [row, array._indices[place[0]]][single:]
        if rows is not None:
            place[0] = rows[place[0]]
        if single and len(place) < 2:
            place = [np.intp(0), *place]
        shown = f"{value:g}, too large for {blueprint.dtype}," if np.isfinite(value) else value
        shown = "NaN" if np.isnan(value) else shown
        return f"{name} has {shown} at {describe_place(given[name], place)}"
    return None
