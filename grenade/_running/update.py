"""The update: the instructions that check gradients and apply them, and `apply_update`.

The instructions change arrays in place, which no program does, so they are written straight into
the plan.
"""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

import numpy as np

from grenade._base import runtime
from grenade._base.arrays import plain
from grenade._base.counters import STEPS, new_draws
from grenade._base.errors import ShapeError
from grenade._base.sizes import Extent, symbol
from grenade._base.statistics import Calls, Statistics, Tracked, size_of
from grenade._base.tensors import Layout, Rows, Tensors
from grenade._base.types import FLOAT64, INT64, Floats
from grenade._model.spec import ModelSpec
from grenade._optim.optimizer import Optimizer
from grenade._optim.rule import MOST_SLOTS, NO_AVERAGE, SETTINGS, Rules, UpdateSpec
from grenade._plan import Compiled, Graph, Plan, Ports, Value, make_plan, plan_options_for
from grenade._plan.fusion import merge_neighbours
from grenade._running.packing import NOT_PACKED
from grenade._running.rules import SLOT, layouts_by_port, remembered_rules, trained_by
from grenade._running.traced_update import SCALE, Made, TracedUpdate
from grenade._running.weights import PORTS, Weights, lazy_tables

_RECORD = 2 + MOST_SLOTS  # as in cpp/kernels/training/update_bounds.cpp


def new_bounds(spec: ModelSpec, rules: Rules) -> Floats:
    """For the port "bounds", where checked steps keep what they know of the weights' magnitudes.

    It holds only while nothing else changes the weights or the optimizer's state.
    """
    count = len(_stretches(spec, _by_kernels(spec, rules)))
    return np.zeros(_RECORD * count, spec.dtype)


def _by_kernels(spec: ModelSpec, rules: Rules) -> dict[str, int]:
    trained = trained_by(spec, rules).items()
    return {key: number for key, number in trained if not rules.each[number].recorded}


def _stretches(spec: ModelSpec, trained: dict[str, int]) -> list[list[str]]:
    """Runs of parameters that lie side by side and share a rule. A lazy table is one by itself."""
    lazy = lazy_tables(spec)
    runs = groupby(spec.parameters.entries, lambda key: (trained.get(key), key in lazy and key))
    return [list(keys) for (rule, _), keys in runs if rule is not None]


class UpdateEmitter:
    """Writes an update that reads the ports "gradients", "statistics" and "loss"."""

    def __init__(self, graph: Graph, spec: ModelSpec, method: UpdateSpec, calls: Calls) -> None:
        """`calls` are the calls of layers whose statistics are in that port."""
        self.graph, self.spec, self.method, self.calls = graph, spec, method, calls
        self.trained, self.lazy = trained_by(spec, method.rules), lazy_tables(spec)
        self.by_kernels = _by_kernels(spec, method.rules)
        self.layouts = layouts_by_port(spec, method.rules)
        self.counters = graph.port("counters", 4, INT64)
        self.scale: Value | None = None
        graph.phase = "update"

    def emit_step(self) -> None:
        """In place. It refuses a step that is not finite, or that would leave anything so."""
        graph = self.graph
        squares = self._check_gradients()
        for _, statistics in _each_tracked(graph, self.calls):
            graph.emit("check_statistics", essential=True, **statistics)
        if self.method.clip_norm is not None:
            self.scale = graph.port(SCALE, 1, FLOAT64)
            graph.emit("clip", squares=squares, scale=self.scale, most_norm=self.method.clip_norm)
        self._check_updates(squares)
        for each in (made := self._emit_traced()):
            self._check_made(each)
        graph.emit("commit", essential=True)
        for key in self.trained:
            if key in self.lazy:
                self._log_rows(key)
        self._update("", made)

    def emit_copy(self) -> None:
        """Each result goes to a port named as its source, after "new:"."""
        graph = self.graph
        for key in self.spec.parameters.entries:
            is_rewritten = key in self.trained and key not in self.lazy
            rewritten = self._ports_of(key) if is_rewritten else []
            for port, layout in self.layouts.items():
                if port not in rewritten and layout.entries[key].offset is not None:
                    graph.copy(self._stored(port, key), self._stored(port, key, "new:"))
        if self.calls and (size := self.spec.buffers.size):
            graph.copy(graph.port("buffers", size), graph.port("new:buffers", size))
        graph.copy(self.counters, graph.port("new:counters", 4, INT64))
        self._update("new:", self._emit_traced())

    def _emit_traced(self) -> list[Made]:
        if len(self.by_kernels) == len(self.trained):
            return []
        traced = TracedUpdate(self.graph, self.spec, self.method.rules, self._most_rows)
        return traced.emit(clips=self.scale is not None)

    def _check_made(self, made: Made) -> None:
        port, key, values = made
        touched, count = None, values.count
        if key in self.lazy:
            touched, count = self._rows(key)[0], self.lazy[key][1]
        given = {"old": self._stored(port, key), "is_state": port != "parameters"}
        self.graph.emit(
            "check_made", made=values, touched=touched, count=count, essential=True, **given
        )

    def _assign(self, made: Made, new: str) -> None:
        (port, key, values), unused = made, (None,) * MOST_SLOTS
        arguments: dict[str, Any] = {
            "optimizer": (*self._optimizer(key)[:-1], None),  # it has been clipped already
            "arrays": (self._stored(port, key), *unused, self._stored(port, key, new), *unused),
            "average": self._average(key) if port == "parameters" else NO_AVERAGE,
        }
        if key in self.lazy:
            rows, size = self.lazy[key]
            arguments |= {"touched": self._rows(key)[0], "rows": rows, "size": size, "lazy": True}
            self.graph.emit("update_rows", sums=values, **arguments)
        else:
            self.graph.emit("update", gradient=values, count=values.count, **arguments)

    def _update(self, new: str, made: list[Made]) -> None:
        graph = self.graph
        for each in made:
            self._assign(each, new)
        for key in self.by_kernels:
            arrays = self._arrays(key) + self._arrays(key, new)
            self._emit_for_gradient("update", key, arrays=arrays, average=self._average(key))
        _emit_tracking(graph, self.spec, self.calls, new + "buffers")
        if self.method.average is not None and (count := self.spec.buffers.size):
            average = graph.port("average:buffers", count), None, self.method.average
            values = graph.port("buffers", count)
            graph.emit("update_average", values=values, average=average, count=count)
        graph.emit("advance", counters=graph.port(new + "counters", 4, INT64))

    def _log_rows(self, key: str) -> None:
        """Into the ports of `undo.py`, whose sizes are known only to that."""
        graph, (rows, size) = self.graph, self.lazy[key]
        log, is_logged = (graph.port(f"undo:{name}:{key}", 0, INT64) for name in ("log", "rows"))
        tables = {port: self._stored(port, key) for port in filter(None, self._ports_of(key))}
        steps = {}
        if self.method.average is not None:
            port = "average:parameters"
            tables[port] = _array(graph, port, self.spec.parameters, key)
            steps["steps"] = graph.port(f"average:steps:{key}", rows, INT64)
            steps["kept_steps"] = graph.port(f"undo:average:steps:{key}", 0, INT64)
        graph.emit("log_rows", touched=self._rows(key)[0], log=log, is_logged=is_logged, **steps)
        for port, table in tables.items():
            kept = graph.port(f"undo:{port}:{key}", 0)
            graph.emit("keep_rows", log=log, table=table, kept=kept, size=size)

    def _check_gradients(self) -> Value:
        """Returns the sum of their squares."""
        graph, layout = self.graph, self.spec.gradients
        check = {"squares": (squares := graph.buffer(1, FLOAT64)), "essential": True}
        graph.emit("check_loss", loss=graph.port("loss", 2, FLOAT64), **check)
        for key in self.trained:
            entry = layout.entries[key]
            if key in self.spec.tables:
                (touched, sums), size = self._rows(key), entry.stored_shape[1]
                graph.emit("check_gradient", gradient=sums, touched=touched, count=size, **check)
            else:
                gradient = _array(self.graph, "gradients", layout, key)
                graph.emit("check_gradient", gradient=gradient, count=entry.size, **check)
        return squares

    def _check_updates(self, squares: Value) -> None:
        """Bounds each stretch's update, and rehearses it if the bound leaves a doubt."""
        entries = self.spec.parameters.entries
        stretches = _stretches(self.spec, self.by_kernels)
        bounds = self.graph.port("bounds", _RECORD * len(stretches))
        for index, keys in enumerate(stretches):
            touched, (rows, size) = None, (1, sum(entries[key].size for key in keys))
            if keys[0] in self.lazy:
                touched, (rows, size) = self._rows(keys[0])[0], self.lazy[keys[0]]
            check = {"doubt": self.graph.buffer(1, INT64), "essential": True}
            self.graph.emit(
                "bound_update",
                optimizer=self._optimizer(keys[0]),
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
        spec, entry = self.spec, self.spec.parameters.entries[key]
        arguments["optimizer"] = self._optimizer(key)
        if key in spec.tables:
            (touched, sums), (rows, size) = self._rows(key), entry.stored_shape
            sizes = {"rows": rows, "size": size, "lazy": key in self.lazy}
            self.graph.emit(f"{operation}_rows", touched=touched, sums=sums, **sizes, **arguments)
        else:
            gradient = _array(self.graph, "gradients", spec.gradients, key)
            self.graph.emit(operation, gradient=gradient, count=entry.size, **arguments)

    def _optimizer(self, key: str) -> tuple[object, ...]:
        rules, number = self.method.rules.each, self.trained[key]
        settings = self.graph.port("settings", SETTINGS * len(rules), FLOAT64)
        own = Value(settings.buffer, (SETTINGS,), (), SETTINGS * number)
        return rules[number].name, own, self.counters, self.scale

    def _average(self, key: str) -> tuple[object, ...]:
        if self.method.average is None:
            return NO_AVERAGE
        values, steps = (
            _array(self.graph, "average:parameters", self.spec.parameters, key),
            None,
        )
        if key in self.lazy:
            steps = self.graph.port(f"average:steps:{key}", self.lazy[key][0], INT64)
        return values, steps, self.method.average

    def _ports_of(self, key: str) -> list[str | None]:
        """The ports of a parameter and of its slots."""
        rule = self.method.rules.each[self.trained[key]]
        slots = rule.slots_of(key) if rule.recorded else rule.slots
        unused = [None] * (MOST_SLOTS - len(slots))
        return ["parameters", *(slot and SLOT + slot for slot in slots), *unused]

    def _arrays(self, key: str, prefix: str = "") -> tuple[Value | None, ...]:
        ports = self._ports_of(key)
        return tuple(self._stored(port, key, prefix) if port else None for port in ports)

    def _stored(self, port: str, key: str, prefix: str = "") -> Value:
        """A parameter, or its part of a slot."""
        return _array(self.graph, prefix + port, self.layouts[port], key)

    def _rows(self, key: str) -> tuple[Value, Value]:
        """A table's gradient. Its true size is known only from the first of these."""
        most = 0 if key in self.by_kernels else symbol(f"touched:{key}")
        size = self.spec.parameters.entries[key].stored_shape[1]
        touched = self.graph.port(f"gradients:touched:{key}", most + 1, INT64)
        return touched, self.graph.port(f"gradients:sums:{key}", most * size)

    def _most_rows(self, key: str) -> Extent:
        return self._rows(key)[0].buffer.count - 1


def _emit_tracking(graph: Graph, spec: ModelSpec, calls: Calls, port: str) -> None:
    """Moves the running statistics in that port towards those in the port "statistics"."""
    for tracked, statistics in _each_tracked(graph, calls):
        mean, variance = (
            _array(graph, port, spec.buffers, key) for key in (tracked.mean, tracked.variance)
        )
        running = {"mean": mean, "variance": variance, "momentum": tracked.momentum}
        graph.emit("track_statistics", **running, **statistics)


def _array(graph: Graph, port: str, layout: Layout, key: str) -> Value:
    entry = layout.entries[key]
    return Value(graph.port(port, layout.size).buffer, (entry.size,), (), entry.offset or 0)


def _each_tracked(graph: Graph, calls: Calls) -> Iterator[tuple[Tracked, dict[str, Any]]]:
    """With the arguments that say where its batch's statistics are."""
    statistics = graph.port("statistics", size_of(calls), FLOAT64)
    for tracked in calls:
        graph.place = tracked.place
        yield tracked, {"statistics": statistics, "features": tracked.features}
        statistics = statistics.shifted(size_of((tracked,)))
    graph.place = ""


def checked_update(spec: ModelSpec, method: UpdateSpec, calls: Calls) -> Plan:
    """The end of a training step, from gradients that already exist."""
    UpdateEmitter(graph := Graph(spec.dtype), spec, method, calls).emit_step()
    return _planned(graph, method.rules)


def _copying_update(spec: ModelSpec, rules: Rules, calls: Calls) -> Plan:
    """Applies gradients that already exist, unchecked and into new arrays."""
    UpdateEmitter(graph := Graph(spec.dtype), spec, UpdateSpec(rules), calls).emit_copy()
    return _planned(graph, rules)


def _planned(graph: Graph, rules: Rules) -> Plan:
    if rules.recorded:
        return make_plan(graph.instructions, plan_options_for(1, graph.dtype))
    return Plan(merge_neighbours(graph.instructions))


def _tracking(spec: ModelSpec, calls: Calls) -> Plan:
    """The part of an update that moves the running statistics, in place."""
    _emit_tracking(graph := Graph(spec.dtype), spec, calls, "buffers")
    return Plan(graph.instructions)


def add_gradient_ports(spec: ModelSpec, gradients: Any, ports: Ports) -> Calls:
    """Takes any mapping with the parameters' names and shapes.

    Returns the calls whose statistics came with it.
    """
    layout, dtype = spec.gradients, spec.dtype
    is_ours = type(gradients) is Tensors and gradients._layout.matches(layout)
    if is_ours and gradients._rows.keys() == spec.tables.keys():
        ports["gradients"], rows = plain(gradients._flat, dtype), gradients._rows
    else:
        if not hasattr(gradients, "keys"):
            raise TypeError(
                f"gradients must be a mapping of arrays, not {type(gradients).__name__}"
            )
        if problems := layout.problems(gradients):
            raise ShapeError(f"the gradients do not fit the parameters: {'; '.join(problems)}")
        dense = Tensors(layout.complete, layout.complete.gather(gradients, dtype))
        ports["gradients"] = layout.gather(dense, dtype)
        rows = {key: Rows.of(*dense.touched_rows(key)) for key in spec.tables}
    for key, (touched, sums) in rows.items():
        ports[f"gradients:touched:{key}"], ports[f"touched:{key}"] = touched, touched.item(0)
        ports[f"gradients:sums:{key}"] = plain(sums, dtype)
    statistics = getattr(gradients, "_statistics", None)
    if statistics is not None and _fit(statistics, spec):
        ports["statistics"] = statistics.values
        return statistics.calls or spec.statistics
    is_rebuilt = not isinstance(gradients, Tensors) or gradients._layout is spec.parameters
    if spec.statistics and is_rebuilt:
        raise ValueError(
            "these gradients have lost their batch's statistics, so BatchNorm's running ones would"
            " never move: change gradients by arithmetic, or as"
            " gradients.from_vector(f(gradients.to_vector()))"
        )
    return ()


def _fit(statistics: Statistics, spec: ModelSpec) -> bool:
    if statistics.calls is None:
        return statistics.values.size == size_of(spec.statistics)
    shapes = {key: entry.shape for key, entry in spec.buffers.entries.items()}
    return all(
        shapes.get(key) == (tracked.features,)
        for tracked in statistics.calls
        for key in (tracked.mean, tracked.variance)
    )


def with_statistics_of(weights: Weights, parameters: object) -> Weights:
    """Parameters that were computed from gradients bring their batch's statistics along."""
    spec, statistics = weights.spec, getattr(parameters, "_statistics", None)
    if statistics is None or not _fit(statistics, spec):
        return weights
    calls = statistics.calls or spec.statistics
    plan = spec.cached(("tracking", calls, runtime.kernels), _tracking, calls)
    plan.run(ports := {"buffers": weights.buffers.copy(), "statistics": statistics.values})
    return weights._replace(buffers=ports["buffers"])


def _call(spec: ModelSpec, rules: Rules) -> Compiled:
    slots = [SLOT + slot for slot in rules.slots]
    outputs = ["new:" + name for name in ("parameters", "counters", *slots)]
    return Compiled(("gradients", *PORTS, "settings", *slots), outputs)


def updated(weights: Weights, optimizer: Optimizer, gradients: Any) -> Weights:
    if not isinstance(optimizer, Optimizer):
        raise TypeError(f"expected an optimizer, such as Adam(1e-3), not {optimizer!r:.80}")
    if optimizer._is_scheduled and weights.schedule is not optimizer._schedule:
        weights.check_schedule(optimizer)  # it is not the very optimizer of the last update
    spec = weights.spec
    rules = remembered_rules(spec, optimizer) if optimizer._is_traced else optimizer._rules
    weights = weights.ready_for(optimizer, rules)
    settings = optimizer._fixed_settings
    if optimizer._is_scheduled:
        settings = optimizer._settings_at(weights.counters.item(STEPS))
    buffers, slots = weights.buffers, weights.slots
    call = spec.cached((rules, runtime.kernels), _call, rules)
    is_plain = type(gradients) is Tensors and gradients._layout is spec.gradients
    is_plain = is_plain and gradients._statistics is None
    given = weights.parameters, buffers, weights.counters, settings, *slots.values()
    if is_plain and (found := call.fast_path(gradients._flat, *given)):
        parameters, counters, *new_slots = found
        slots = dict(zip(slots, new_slots, strict=True))
    else:
        ports = {**weights.ports, "settings": settings, **weights.slot_ports}
        key = rules, add_gradient_ports(spec, gradients, ports)
        call.run(spec.cached((key, runtime.kernels), _copying_update, *key), ports)
        parameters, buffers, counters = (
            ports[f"new:{port}" if f"new:{port}" in ports else port] for port in PORTS
        )
        slots = {slot: ports.get(f"new:{SLOT}{slot}", old) for slot, old in slots.items()}
    state = (
        weights.optimizer,
        optimizer._schedule,
        slots,
        weights.untrained,
        NOT_PACKED,
        weights.shapes,
    )
    return Weights(spec, parameters, buffers, counters, new_draws(), weights.columns, *state)
