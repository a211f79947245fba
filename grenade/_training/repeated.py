"""Many steps in one native call, which holds neither the GIL nor any Python between them."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from grenade._base.runtime import native
from grenade._base.types import Floats
from grenade._batch.batch import Batch
from grenade._batch.dataset import MOST_GATHERED
from grenade._plan import Plan, Ports

# Short enough for a progress bar, for Ctrl-C, and for another thread that wants the trainer.
_SECONDS = 0.01

StepLog: TypeAlias = list[tuple[Floats, Floats | None]]
"""For each run of steps: the ports "loss" and "reports", with a row for each step."""


def columns_by_port(batch: Batch) -> dict[str, NDArray[Any]]:
    parts = {"x": batch.x, "target": batch.y, "weights": batch.weights, "lengths": batch.lengths}
    return {name + tag: each for name, part in parts.items() for tag, each in part.items()}


def can_repeat(plan: Plan, fed: Ports, batch: Batch) -> bool:
    """Whether feeding the batch changed nothing, so that others like it need not be fed."""
    columns = columns_by_port(batch)
    arrays = {name: port for name, port in fed.items() if isinstance(port, np.ndarray)}
    return not plan.callbacks and all(
        name in columns
        and port.size
        and (port.shape, port.dtype) == (columns[name].shape, columns[name].dtype)
        for name, port in arrays.items()
        if name in plan.ports
    )


class RepeatedSteps:
    """Steps on the batches that lie end to end in `whole`. Each table has a row for each batch."""

    def __init__(self, whole: Batch, ports: Ports) -> None:
        rows = min(whole.count, MOST_GATHERED)
        self.settings, self.scales, self.losses = (
            np.tile(ports[name], (rows, 1)) for name in ("settings", "scales", "loss")
        )
        self.reports: Floats | None = None
        self.states: dict[int, Floats] = {}
        """After the latest whole step on each size of batch."""
        self.sizes: set[int] = set()
        """Of the batches that it has been made ready for."""
        self.is_possible = True
        self.expected = rows
        """How many steps the next run may get through."""
        self._columns, self._repeater = columns_by_port(whole), native.Repeater()

    def add(self, size: int, plan: Plan, ports: Ports) -> None:
        columns = {name: each for name, each in self._columns.items() if name in plan.ports}
        inputs, outputs = {"settings": self.settings, "scales": self.scales}, {"loss": self.losses}
        if "reports" in plan.ports:
            if self.reports is None:
                self.reports = np.zeros((len(self.losses), len(ports["reports"])))
            outputs["reports"] = self.reports
        if "final_state" in ports:
            outputs["final_state"] = self.states[size] = ports["final_state"].copy()
        inputs = {name: table for name, table in inputs.items() if name in plan.ports}
        self._repeater.add(size, plan.native, ports, columns, inputs, outputs)

    def run(self, bounds: list[int], first: int) -> None:
        self._repeater.run(bounds, first, _SECONDS)

    def figures(self, rows: slice) -> tuple[Floats, Floats | None]:
        return self.losses[rows], None if self.reports is None else self.reports[rows]
