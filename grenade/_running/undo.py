"""Takes a trainer's arrays back to an earlier step, in place.

What every step rewrites is copied. Of a lazy table, the steps themselves keep each row before they
first change it: see cpp/kernels/training/undo.cpp.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from grenade._base.counters import STEPS
from grenade._optim.rule import Rules
from grenade._plan import Ports
from grenade._running.rules import SLOT, trained_by
from grenade._running.weights import Average, Weights, lazy_tables

_HEADER = 2


def changing_arrays(
    weights: Weights, rules: Rules, average: Average | None
) -> dict[str, dict[str, NDArray[Any]]]:
    """Views of all that an update of each parameter writes, by its key and then by port."""
    spec, layouts = weights.spec, {slot: weights.layout_of(slot) for slot in weights.slots}
    found: dict[str, dict[str, NDArray[Any]]] = {}
    for key, number in trained_by(spec, rules).items():
        flats = {"parameters": (spec.parameters, weights.parameters)}
        for slot in rules.each[number].slots_of(key):
            flats[SLOT + slot] = layouts[slot], weights.slots[slot]
        if average:
            flats["average:parameters"] = spec.parameters, average.parameters
        is_turned = spec.parameters.entries[key].transposed
        found[key] = {
            port: layout.view(flat, key).T if is_turned else layout.view(flat, key)
            for port, (layout, flat) in flats.items()
        }
        if average and key in average.steps:
            found[key]["average:steps"] = average.steps[key]
    return found


class RowLog:
    """The rows of one lazy table that have changed since `clear`, as they were."""

    def __init__(self, key: str, tables: dict[str, NDArray[Any]], *, is_on: bool) -> None:
        rows = len(tables["parameters"]) if is_on else 0
        self._tables = tables
        # The system gives them memory only as they fill.
        self._kept = {port: np.empty((rows, *a.shape[1:]), a.dtype) for port, a in tables.items()}
        self._log = np.zeros(_HEADER + rows, np.int64)
        self._is_logged = np.zeros(-(-rows // 64), np.int64)
        self._log[0] = 0 if is_on else -1
        arrays = self._kept | {"log": self._log, "rows": self._is_logged}
        self.ports: Ports = {f"undo:{name}:{key}": array for name, array in arrays.items()}

    @property
    def _rows(self) -> NDArray[np.int64]:
        return self._log[_HEADER : _HEADER + self._log[0]]

    def clear(self) -> None:
        self._is_logged[self._rows // 64] = 0
        self._log[:_HEADER] = 0

    def undo(self) -> None:
        for port, table in self._tables.items():
            table[self._rows] = self._kept[port][: len(self._rows)]


def row_logs(
    weights: Weights, rules: Rules, average: Average | None, *, is_on: bool
) -> dict[str, RowLog]:
    if not (lazy := lazy_tables(weights.spec)):
        return {}
    arrays = changing_arrays(weights, rules, average)
    return {key: RowLog(key, arrays[key], is_on=is_on) for key in lazy if key in arrays}


class Bookmark:
    """A step to go back to. Any table that has none of the `logs` is copied whole."""

    def __init__(
        self, weights: Weights, rules: Rules, average: Average | None, logs: dict[str, RowLog]
    ) -> None:
        self.weights, self.average, self.steps = weights, average, weights.counters.item(STEPS)
        by_key = changing_arrays(weights, rules, average)
        arrays = [a for key, own in by_key.items() if key not in logs for a in own.values()]
        arrays += weights.buffers, weights.counters, *([average.buffers] if average else [])
        self.logs, self._copies = logs, [(array, array.copy("K")) for array in arrays]

    def move(self) -> None:
        """Moves it on to the present step."""
        self.steps = self.weights.counters.item(STEPS)
        for array, copy in self._copies:
            copy[...] = array
        for log in self.logs.values():
            log.clear()

    def go_back(self) -> None:
        try:
            self._restore()
        except BaseException:  # Ctrl-C must not leave half of one step and half of another
            self._restore()
            raise

    def _restore(self) -> None:
        for array, copy in self._copies:
            array[...] = copy
        for log in self.logs.values():
            log.undo()
