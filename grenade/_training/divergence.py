"""Finds the number in the caller's data, or the layer, that made a loss or gradient not finite."""

import contextlib
from typing import Any

import numpy as np

from grenade._base.arrays import as_numbers, describe_place
from grenade._base.errors import DivergenceError
from grenade._base.naming import flattened, grouped
from grenade._base.ragged import Ragged, with_steps
from grenade._base.sparse import Sparse, as_sparse
from grenade._base.types import Integers
from grenade._losses.objective import Objective
from grenade._running.masks import Arguments, without_mask
from grenade._running.samples import read_samples
from grenade._running.trimming import with_lists_read
from grenade._training.inspection import measure
from grenade._training.inspection.diagnosis import not_finite
from grenade._training.stepper import Stepper

_CAUSE = ". The likely cause: "


def blame_data(
    error: DivergenceError, stepper: Stepper, given: Arguments, rows: Integers | None = None
) -> None:
    """Adds the place to the message, instead of any that was found in a part of the same data."""
    if culprit := find_not_finite(stepper, given, rows):
        error.args = (str(error).partition(_CAUSE)[0] + _CAUSE + culprit,)


def blame_step(error: DivergenceError, stepper: Stepper, given: Arguments) -> None:
    """Adds the place in the step's data, or else the layer, at which things first went wrong."""
    blame_data(error, stepper, given)
    if _CAUSE not in str(error):
        with contextlib.suppress(Exception), np.errstate(all="ignore"):  # the first error stands
            for node, _, advice in not_finite(measure(stepper, given)):
                if node and node.position:
                    error.args = (f"{error}{_CAUSE}l{advice[1:-1]}",)


def _as_array(given: object, name: str) -> Any:
    sparse = given if isinstance(given, Ragged) else as_sparse(given)
    return as_numbers(without_mask(given), name) if sparse is None else sparse


def find_not_finite(stepper: Stepper, given: Arguments, rows: Integers | None = None) -> str | None:
    """Describes the first such number that counts, among those `rows` of x and y or all."""
    spec = stepper.weights.spec
    largest = np.float64(np.finfo(spec.dtype).max)
    callers = flattened({name: given.get(name) for name in ("x", "y", "sample_weight", "lengths")})
    callers = with_lists_read(spec, stepper.loss, callers)
    arrays = {name: _as_array(x, name) for name, x in callers.items()}
    inputs = grouped(arrays)["x"]
    single = not isinstance(stepper.loss, Objective) and read_samples(spec, inputs).single
    rows = None if single or rows is None else np.sort(rows)
    if rows is not None:
        arrays = {name: column[rows] for name, column in arrays.items()}
    arrays = {name: with_steps(column) for name, column in arrays.items()}
    for name, array in arrays.items():
        if name[0] not in "xy":
            continue
        values = array._values if isinstance(array, Sparse) else array
        is_wrong = ~(np.abs(values) <= largest)
        if not isinstance(array, Sparse):
            is_wrong &= stepper.counted(grouped(arrays), name[0], name[1:])
        if not is_wrong.any():
            continue
        place = list(np.unravel_index(is_wrong.argmax(), is_wrong.shape))
        value = values[tuple(place)]
        if isinstance(array, Sparse):
            row = np.searchsorted(array._offsets, place[0], "right") - 1
            place = [row, array._indices[place[0]]][single:]
        if rows is not None:
            place[0] = rows[place[0]]
        if (single and len(place) < 2) or not place:
            place = [np.intp(0), *place]
        shown = f"{value:g}, too large for {spec.dtype}," if np.isfinite(value) else value
        shown = "NaN" if np.isnan(value) else shown
        return f"{name} has {shown} at {describe_place(callers[name], place)}"
    return None
