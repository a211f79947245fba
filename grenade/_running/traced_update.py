"""The part of an update that rules in NumPy work out: new weights and state, in scratch memory.

`update.py` checks those, and puts them in place with the kernels' rule "assign".
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from grenade._base.counters import UPDATES
from grenade._base.sizes import Extent, alias
from grenade._base.types import FLOAT64, INT64
from grenade._model.spec import ModelSpec
from grenade._optim.recorded import RecordedRule, touched_part
from grenade._optim.rule import SETTINGS, Rules
from grenade._plan import Graph, Value
from grenade._plan.fusion import stretches
from grenade._plan.graph import SCRATCH
from grenade._program import Array, Trace, Type, emit
from grenade._program.primitives.elementwise import cast, where
from grenade._program.primitives.padding import masked
from grenade._program.primitives.sources import CountUp, Load, Place, load, store
from grenade._program.primitives.tables import Gather, spread_rows
from grenade._program.primitives.views import view
from grenade._program.scope import Scope
from grenade._running.rules import SLOT, layouts_by_port, place_of, trained_by, turned

SCALE = SCRATCH + "scale"
"""The port of the factor that clips the gradients."""


class Made(NamedTuple):
    """The new values of one port: of some parameters side by side, or of a table's touched rows."""

    port: str
    key: str
    """The first of those parameters."""
    values: Value


class _UpdateScope(Scope):
    def new_number(self) -> int:
        return 2 * super().new_number()  # so that it draws apart from the loss


class TracedUpdate:
    def __init__(
        self, graph: Graph, spec: ModelSpec, rules: Rules, most_rows: Callable[[str], Extent]
    ) -> None:
        """`most_rows(key)` is how many rows of a table's gradient its ports have room for."""
        self.graph, self.spec, self.rules, self.most_rows = graph, spec, rules, most_rows
        self.trained = {
            key: n for key, n in trained_by(spec, rules).items() if rules.each[n].recorded
        }
        self.layouts = layouts_by_port(spec, rules)
        self.made: list[Made] = []
        self._places: dict[tuple[str, str], Place] = {}
        for port in self.layouts:
            self._make_room(port)

    def emit(self, *, clips: bool) -> list[Made]:
        with Trace(self.spec.dtype) as trace:
            trace.scope = _UpdateScope()
            for key in self.trained:
                # A phase keeps a parameter's chains to itself, for `merge_neighbours` to join.
                trace.phase, trace.place = f"update of {key}", f"the update of {key!r}"
                self._trace(key, clips)
        self.graph.fast = False  # `precision` is about the network's own products
        emit(trace.equations, self.graph, rereads=True)
        self.graph.phase = "update"
        return self.made

    def _is_lazy(self, key: str) -> bool:
        return self.spec.tables.get(key) == "lazy"

    def _make_room(self, port: str) -> None:
        """Small neighbours share one buffer, so that one call checks or assigns them all."""
        layout, dense = self.layouts[port], dict[Value, str]()
        whole = self.graph.port(port, layout.size)
        for key in self.trained:
            own = "parameters", *(SLOT + slot for slot in self._rule_of(key).state_types[key])
            if port not in own or not (entry := layout.entries[key]).size:
                continue
            if self._is_lazy(key):
                self._add_buffer(port, {key: self.most_rows(key) * entry.stored_shape[1]})
            else:
                dense[Value(whole.buffer, (entry.size,), (), entry.offset or 0)] = key
        for run in stretches([*dense]):
            self._add_buffer(port, {dense[value]: value.count for value in run})

    def _add_buffer(self, port: str, sizes: Mapping[str, Extent]) -> None:
        first, total = next(iter(sizes)), sum(sizes.values())
        name = f"{SCRATCH}{port}:{first}"
        offset: Extent = 0
        for key, size in sizes.items():
            self._places[port, key] = Place(name, total, offset)
            offset += size
        self.made.append(Made(port, first, self.graph.port(name, total)))

    def _trace(self, key: str, clips: bool) -> None:
        rule, dtype = self._rule_of(key), self.spec.dtype
        gradient = self._gradient(key)
        if clips:
            gradient = gradient * cast(load(SCALE, Type((), FLOAT64)), dtype)
        types = rule.state_types[key].items()
        state = {slot: cast(self._read(SLOT + slot, key), each.dtype) for slot, each in types}
        settings = Place("settings", SETTINGS * len(self.rules.each), SETTINGS * self.trained[key])
        rate = cast(Load(settings, Type((), FLOAT64))(), dtype)
        step = Load(Place("counters", 4, UPDATES), Type((), INT64))()
        weight, state = rule.update(key, self._read("parameters", key), gradient, state, rate, step)
        results = {"parameters": weight} | {SLOT + slot: x for slot, x in state.items()}
        for port, x in results.items():
            if place := self._places.get((port, key)):
                store(place, turned(cast(x, dtype), self.layouts[port].entries[key]))

    def _rule_of(self, key: str) -> RecordedRule:
        recorded = self.rules.each[self.trained[key]].recorded
        assert recorded is not None
        return recorded

    def _read(self, port: str, key: str) -> Array:
        """A parameter or its part of a slot, as `update` sees it."""
        layout = self.layouts[port]
        entry = layout.entries[key]
        stored = Load(place_of(port, layout, key), Type(entry.stored_shape, self.spec.dtype))()
        if self._is_lazy(key):
            most, name = self.most_rows(key), f"gradients:touched:{key}"
            rows = Load(Place(name, most + 1, 1), Type((most,), INT64))()
            is_touched = CountUp(most)() < self._count(key, ())
            stored = self._as_touched(key, Gather()(stored, where(is_touched, rows, -1)))
        return turned(stored, entry)

    def _gradient(self, key: str) -> Array:
        layout, dtype = self.spec.gradients, self.spec.dtype
        entry = layout.entries[key]
        if key not in self.spec.tables:
            stored = Load(place_of("gradients", layout, key), Type(entry.stored_shape, dtype))()
            return turned(stored, entry)
        most, (rows, size) = self.most_rows(key), entry.stored_shape
        sums = load(f"gradients:sums:{key}", Type((most, size), dtype))
        if self._is_lazy(key):
            return turned(masked(self._as_touched(key, sums)), entry)
        touched = load(f"gradients:touched:{key}", Type((most + 1,), INT64))
        return turned(spread_rows(touched, sums, rows), entry)

    def _count(self, key: str, batch: tuple[int, ...]) -> Array:
        place = Place(f"gradients:touched:{key}", self.most_rows(key) + 1)
        return Load(place, Type((), INT64, batch))()

    def _as_touched(self, key: str, rows: Array) -> Array:
        most = alias(f"the touched rows of {key}", self.most_rows(key))
        return view(rows, touched_part(rows.type, 0, most, self._count(key, (1,))))
