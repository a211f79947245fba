"""Stores what a transformed function returns, and makes the caller's result of what is stored."""

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from grenade._base.counters import STEPS, new_draws
from grenade._base.sizes import Extent, Size, evaluate
from grenade._base.statistics import Statistics, Tracked
from grenade._base.tensors import Entry, Layout, Rows, Tensors
from grenade._base.types import BOOL
from grenade._model.spec import ModelSpec
from grenade._model.traced_tensors import TracedTensors
from grenade._plan import Ports
from grenade._program import Array, current
from grenade._program.numpy.narrow import nominal_dtype
from grenade._program.primitives.elementwise import cast
from grenade._program.primitives.memory import stored_as
from grenade._program.primitives.movement import Transpose, transpose
from grenade._program.primitives.padding import masked
from grenade._program.primitives.sources import Place, store
from grenade._program.primitives.tables import touched_rows
from grenade._program.recording.replay import PLAIN
from grenade._program.trace import present
from grenade._program.trees import as_array
from grenade._running.packing import NOT_PACKED
from grenade._running.update_in_trace import state_of
from grenade._running.weights import Weights
from grenade.layers._layer import Layer, holding

Build: TypeAlias = Callable[[Sequence[Any]], Any]
"""Makes a result from the outputs in order, which the weights of any networks follow."""


class NetworkGradient(NamedTuple):
    """What a gradient by a whole network carries beside its arrays."""

    spec: ModelSpec
    loss: Array
    statistics: list[tuple[Tracked, Array]]


class Outputs:
    def __init__(self, result: Any) -> None:
        self.names: list[str] = []
        self._shapes: dict[str, tuple[tuple[Extent, ...], np.dtype[Any]]] = {}
        self.build = self._stored(result)
        if current().scheduled:
            self.build = functools.partial(_on_schedule, self.build, [*current().scheduled])

    def new_ports(self, sizes: Ports) -> Ports:
        """Those that have a shape. The plan makes the flat ones itself."""
        return {
            name: np.empty([evaluate(size, sizes) for size in shape], dtype)
            for name, (shape, dtype) in self._shapes.items()
        }

    def _stored(self, item: Any) -> Build:
        if isinstance(item, Array | np.ndarray):
            return self._array(item)
        if isinstance(item, Size):
            number = self._array(as_array(item))
            return lambda outputs: int(number(outputs))
        if isinstance(item, Layer) and item._binding:
            return self._network(item)
        if isinstance(item, Mapping):
            return self._mapping(item)
        if isinstance(item, tuple | list):
            make, parts = getattr(type(item), "_make", type(item)), [*map(self._stored, item)]
            return lambda outputs: make([part(outputs) for part in parts])
        if not (isinstance(item, (*PLAIN, Layer)) or callable(item)):
            raise TypeError(
                "a transformed function returns arrays, numbers and networks, in tuples, lists and"
                f" dicts, and not a {type(item).__name__}; a NamedTuple gives them names"
            )
        return lambda outputs: item

    def _new_name(self) -> tuple[str, Build]:
        self.names.append(name := f"result {len(self.names)}")
        return name, operator.itemgetter(len(self.names) - 1)

    def _array(self, given: Any) -> Build:
        (name, output), x = self._new_name(), as_array(given)
        store(name, masked(x))
        self._shapes[name] = x.shape, stored_as(x.dtype)
        dtype = nominal_dtype(given) if x.dtype.kind == "i" else x.dtype
        if dtype == BOOL or dtype != x.dtype:
            return lambda outputs: output(outputs).astype(dtype)[()]
        return output if x.ndim else lambda outputs: output(outputs)[()]

    def _vector(self, arrays: Sequence[Array], dtype: np.dtype[Any]) -> Build:
        """The arrays end to end."""
        size: Extent = sum(x.type.elements for x in arrays)
        offset: Extent = 0
        if size == 0:
            return lambda outputs: np.empty(0, dtype)
        name, output = self._new_name()
        for x in arrays:
            store(Place(name, size, offset), cast(x, dtype))
            offset += x.type.elements
        return output

    def _in_layout(self, layout: Layout, arrays: Mapping[str, Any], dtype: np.dtype[Any]) -> Build:
        entries = (each for each in layout.entries.items() if each[1].offset is not None)
        return self._vector([_as_stored(arrays[key], entry) for key, entry in entries], dtype)

    def _mapping(self, items: Mapping[Any, Any]) -> Build:
        if isinstance(items, TracedTensors) and all(isinstance(x, Array) for x in items.values()):
            if found := current().network_gradients.get((*items.values(),)):
                return self._gradient(items, *found)
            layout = Layout((key, Entry(x.shape, 0)) for key, x in items.items())
            flat = self._in_layout(layout, items, current().dtype)
            return lambda outputs: Tensors(layout, flat(outputs))
        parts = {key: self._stored(item) for key, item in items.items()}
        return lambda outputs: {key: part(outputs) for key, part in parts.items()}

    def _gradient(
        self,
        arrays: Mapping[str, Array],
        spec: ModelSpec,
        loss: Array,
        statistics: list[tuple[Tracked, Array]],
    ) -> Build:
        layout, value = spec.gradients, self._vector([loss], loss.dtype)
        flat, tables = self._in_layout(layout, arrays, spec.dtype), {}
        for key in spec.tables:
            touched, sums = touched_rows(_as_stored(arrays[key], layout.entries[key]))
            tables[key] = self._vector([touched], touched.dtype), self._vector([sums], spec.dtype)
        calls = tuple(tracked for tracked, _ in statistics)
        figures = self._vector([x for _, x in statistics], np.dtype(float))
        unusual = None if calls == spec.statistics else calls

        def build(outputs: Sequence[Any]) -> Tensors:
            rows = {key: Rows(a(outputs), b(outputs)) for key, (a, b) in tables.items()}
            seen = Statistics(figures(outputs), unusual) if calls else None
            return Tensors(layout, flat(outputs), rows, seen, value(outputs).item(0))

        return build

    def _network(self, layer: Layer) -> Build:
        node, run, _ = binding = layer._binding
        spec = run.owner
        if run.source is None or node is not spec.root:
            raise TypeError("a transformed function can return a whole network, but not a part")
        if spec.in_int8:
            raise TypeError("a transformed function cannot return a quantized network")
        if spec.dtype.itemsize > current().dtype.itemsize:
            raise TypeError(
                f"a function that computes in {current().dtype}, as its first network or its"
                f" arrays are, would round the network of {spec.dtype} that it returns"
            )
        parameters = self._in_layout(spec.parameters, binding.arrays("parameter"), spec.dtype)
        buffers = self._in_layout(spec.buffers, binding.arrays("buffer"), spec.dtype)
        source, (outline, counters, arrays, _) = run.source, state_of(binding)
        layouts = outline.layouts(spec).items()
        slots = {slot: self._in_layout(own, arrays[slot], spec.dtype) for slot, own in layouts}
        new_counters = self._vector([counters], counters.dtype)

        def build(outputs: Sequence[Any]) -> Layer:
            before = _weights_of(source, outputs)
            after = before._replace(
                parameters=parameters(outputs),
                buffers=buffers(outputs),
                counters=new_counters(outputs),
                slots={slot: each(outputs) for slot, each in slots.items()},
                optimizer=outline.optimizer,
                schedule=outline.schedule,
                untrained=outline.untrained,
                shapes=outline.own_shapes,
                packed=NOT_PACKED,
            )
            is_updated = after.counters[STEPS] != before.counters[STEPS]
            return holding(after._replace(draws=new_draws()) if is_updated else after)

        return build


def _on_schedule(build: Build, scheduled: list[tuple[Any, Any]], outputs: Sequence[Any]) -> Any:
    """Refuses a schedule that is new to a trained network, as `apply_update` does anywhere."""
    for source, optimizer in scheduled:
        weights = _weights_of(source, outputs)
        if weights.schedule is not optimizer._schedule:
            weights.check_schedule(optimizer)
    return build(outputs)


def _weights_of(source: int | Weights, outputs: Sequence[Any]) -> Weights:
    return outputs[-1][source] if isinstance(source, int) else source


def _as_stored(x: Array, entry: Entry) -> Array:
    if not entry.transposed:
        return x
    primitive, inputs, *_ = current().producer(x)
    return present(inputs)[0] if isinstance(primitive, Transpose) else transpose(x, 1, 0)
