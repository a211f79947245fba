"""The instructions that check a step's gradients and then apply them.

They change arrays in place, which no program does, so they are written straight into the plan.
"""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

import numpy as np

from grenade._base.statistics import Calls, Tracked, size_of
from grenade._base.tensors import Layout
from grenade._base.types import FLOAT64, INT64, Floats
from grenade._optim.rule import MOST_SLOTS, SETTINGS, Rule
from grenade._plan import Graph, Value
from grenade._running.signature import Signature

_RECORD = 2 + MOST_SLOTS  # as in cpp/kernels/training/update_bounds.cpp


def new_bounds(signature: Signature) -> Floats:
    """For the port "bounds", where checked steps keep what they know of the weights' magnitudes.

    It holds only while nothing else changes the weights or the optimizer's state.
    """
    return np.zeros(_RECORD * len(_stretches(signature)), signature.dtype)


def _stretches(signature: Signature) -> list[list[str]]:
    """Runs of trained parameters that lie side by side. A lazy table is a run of its own."""
    runs = groupby(
        signature.parameters.entries,
        lambda key: (key in signature.frozen, _is_lazy(signature, key) and key),
    )
    return [list(keys) for (is_frozen, _), keys in runs if not is_frozen]


def _is_lazy(signature: Signature, key: str) -> bool:
    return signature.tables.get(key) == "lazy"


class Updating:
    """It reads the ports "gradients", "statistics" and "loss"."""

    def __init__(self, graph: Graph, signature: Signature, rule: Rule, calls: Calls) -> None:
        """`calls` are those whose statistics it has."""
        self.graph, self.signature, self.rule, self.calls = graph, signature, rule, calls
        self.counters = graph.port("counters", 4, INT64)
        self.scale: Value | None = None
        graph.phase = "update"

    def emit_step(self, clip_norm: float | None) -> None:
        """In place. It refuses a step that is not finite, or that would leave anything so."""
        graph = self.graph
        squares = self._check_gradients()
        for _, statistics in self._each_tracked():
            graph.emit("check_statistics", essential=True, **statistics)
        if clip_norm is not None:
            self.scale = graph.buffer(1, FLOAT64)
            graph.emit("clip", squares=squares, scale=self.scale, most_norm=clip_norm)
        self._check_updates(squares)
        graph.emit("commit", essential=True)
        self._update("")

    def emit_copy(self) -> None:
        """Each result goes to a port named as its source, after "new:"."""
        graph, signature = self.graph, self.signature
        for key in signature.parameters.entries:
            if _is_lazy(signature, key) or key in signature.frozen:
                for source, target in zip(
                    self._arrays(key), self._arrays(key, "new:"), strict=True
                ):
                    if source and target:
                        graph.copy(source, target)
        if self.calls and (size := signature.buffers.size):
            graph.copy(graph.port("buffers", size), graph.port("new:buffers", size))
        graph.copy(self.counters, graph.port("new:counters", 4, INT64))
        self._update("new:")

    def _update(self, new: str) -> None:
        for key in self.signature.parameters.entries:
            arrays = self._arrays(key) + self._arrays(key, new)
            self._emit_for_gradient("update", key, arrays=arrays)
        for tracked, statistics in self._each_tracked():
            mean, variance = (
                self._array(new + "buffers", self.signature.buffers, key)
                for key in (tracked.mean, tracked.variance)
            )
            running = {"mean": mean, "variance": variance, "momentum": tracked.momentum}
            self.graph.emit("track_statistics", **running, **statistics)
        self.graph.emit("advance", counters=self.graph.port(new + "counters", 4, INT64))

    def _check_gradients(self) -> Value:
        """Returns the sum of their squares."""
        graph, layout = self.graph, self.signature.gradients
        check = {"squares": (squares := graph.buffer(1, FLOAT64)), "essential": True}
        graph.emit("check_loss", loss=graph.port("loss", 2, FLOAT64), **check)
        for key, entry in layout.entries.items():
            if key in self.signature.tables:
                (touched, sums), size = self._rows(key), entry.stored_shape[1]
                graph.emit("check_gradient", gradient=sums, touched=touched, count=size, **check)
            elif entry.offset is not None:
                gradient = self._array("gradients", layout, key)
                graph.emit("check_gradient", gradient=gradient, count=entry.size, **check)
        return squares

    def _check_updates(self, squares: Value) -> None:
        """Bounds each stretch's update, and rehearses it if the bound leaves a doubt."""
        entries, stretches = self.signature.parameters.entries, _stretches(self.signature)
        bounds = self.graph.port("bounds", _RECORD * len(stretches))
        for index, keys in enumerate(stretches):
            touched, (rows, size) = None, (1, sum(entries[key].size for key in keys))
            if _is_lazy(self.signature, keys[0]):
                touched, (rows, size) = self._rows(keys[0])[0], entries[keys[0]].stored_shape
            check = {"doubt": self.graph.buffer(1, INT64), "essential": True}
            self.graph.emit(
                "bound_update",
                optimizer=self._optimizer,
                arrays=self._arrays(keys[0]),
                squares=squares,
                touched=touched,
                record=bounds.shifted(_RECORD * index),
                rows=rows,
                size=size,
                **check,
            )
            for key in keys:
                self._emit_for_gradient("check_update", key, arrays=self._arrays(key), **check)

    def _emit_for_gradient(self, operation: str, key: str, **arguments: Any) -> None:
        """Emits the form of `operation` that suits how the parameter's gradient is kept."""
        signature, entry = self.signature, self.signature.parameters.entries[key]
        arguments["optimizer"] = self._optimizer
        if key in signature.tables:
            (touched, sums), (rows, size) = self._rows(key), entry.stored_shape
            sizes = {"rows": rows, "size": size, "lazy": _is_lazy(signature, key)}
            self.graph.emit(f"{operation}_rows", touched=touched, sums=sums, **sizes, **arguments)
        elif key not in signature.frozen:
            gradient = self._array("gradients", signature.gradients, key)
            self.graph.emit(operation, gradient=gradient, count=entry.size, **arguments)

    @property
    def _optimizer(self) -> tuple[object, ...]:
        settings = self.graph.port("settings", SETTINGS, FLOAT64)
        return self.rule.name, settings, self.counters, self.scale

    def _array(self, port: str, layout: Layout, key: str) -> Value:
        entry = layout.entries[key]
        return Value(
            self.graph.port(port, layout.size).buffer, (entry.size,), (), entry.offset or 0
        )

    def _arrays(self, key: str, prefix: str = "") -> tuple[Value | None, ...]:
        """A parameter and its slots."""
        ports = ["parameters", *self.rule.slots, *[None] * (MOST_SLOTS - len(self.rule.slots))]
        layout = self.signature.parameters
        return tuple(self._array(prefix + port, layout, key) if port else None for port in ports)

    def _rows(self, key: str) -> tuple[Value, Value]:
        """A table's gradient. Its true size is known only from the first of these."""
        touched = self.graph.port(f"gradients:touched:{key}", 1, INT64)
        return touched, self.graph.port(f"gradients:sums:{key}", 0)

    def _each_tracked(self) -> Iterator[tuple[Tracked, dict[str, Any]]]:
        """With the arguments that say where its batch's statistics are."""
        statistics = self.graph.port("statistics", size_of(self.calls), FLOAT64)
        for tracked in self.calls:
            self.graph.place = tracked.place
            yield tracked, {"statistics": statistics, "features": tracked.features}
            statistics = statistics.shifted(size_of((tracked,)))
        self.graph.place = ""
