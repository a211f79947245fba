"""What a layer sees while it says which operations it is made of."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from grenade._base.sizes import lesser
from grenade._base.tensors import Layout
from grenade._base.types import FLOAT64, INT64
from grenade._model.blueprint import Blueprint, Node
from grenade._plan import BATCH, ENTRIES, Extent, Graph, Value

Backward: TypeAlias = Callable[[Value], Value]
"""Takes the output's gradient, emits the backward pass, and returns the input's gradient."""
Lowered: TypeAlias = tuple[Value, Backward]


class Bags(NamedTuple):
    """Sparse samples: sample i has the entries from offsets[i] up to offsets[i + 1]."""

    offsets: Value
    indices: Value
    values: Value


class Lowering(Graph):
    """A graph that knows which layer is speaking, and so where that layer's arrays are."""

    def __init__(self, blueprint: Blueprint, *, training: bool, kept: bool) -> None:
        """Gradients and statistics go to ports if they are `kept`, and otherwise to scratch."""
        super().__init__(blueprint.dtype, fast=blueprint.precision == "fast")
        self.blueprint, self.node = blueprint, blueprint.root
        self.has_state = self.wants_state = self.wants_state_gradient = False
        self.skipped: Node | None = None
        self.sparse_input: tuple[Value, Bags] | None = None
        self.folded: Value | None = None  # the axes of a padded sequence that are now samples
        self.rows: dict[str, tuple[Value, Value]] = {}
        self._training, self._kept = training, kept
        self._numbers = {node: number for number, node in enumerate(blueprint.nodes)}
        self.gradients = self._result("gradients", blueprint.gradients.size, self.dtype)
        self.statistics = self._result("statistics", blueprint.statistics_size, FLOAT64)
        self.counters = self.port("counters", 4, INT64)

    def _result(self, name: str, count: Extent, dtype: np.dtype[Any]) -> Value:
        return self.port(name, count, dtype) if self._kept else self.buffer(count, dtype)

    @property
    def training(self) -> bool:
        return self._training and not self.node.frozen

    @property
    def layer_number(self) -> int:
        return self._numbers[self.node]

    @contextlib.contextmanager
    def at(self, node: Node) -> Iterator[None]:
        outer = self.node, self.place
        self.node, self.place = node, node.place
        yield
        self.node, self.place = outer

    def part(self, index: int, x: Value) -> Lowered:
        """Lowers one part of the current block."""
        return self.lower(self.node.children[index], x)

    def lower(self, node: Node, x: Value) -> Lowered:
        if node is self.skipped:
            return x, lambda dy: dy
        # A layer that would mix steps without knowing it sees zeros for padding, and no lengths.
        hidden = None if node.layer._respects_padding(x.shape) else x.lengths
        with self.at(node):
            seen = replace(self.masked(x, hidden), lengths=None) if hidden else x
            y, backward = node.layer._lower(self, seen)

        def backward_in_place(dy: Value) -> Value:
            with self.at(node):
                dx = backward(replace(dy, shape=y.shape, batch=y.batch, lengths=y.lengths))
                dx = replace(dx, shape=x.shape, batch=x.batch, lengths=x.lengths)
                return self.masked(dx, hidden) if hidden else dx

        return y, backward_in_place

    def view(self, port: str, layout: Layout, key: str) -> Value:
        """One array of a flat vector."""
        return array_in(self.port(port, layout.size), layout, key)

    def parameter(self, name: str) -> tuple[Value, Value]:
        """A parameter of the current layer, and where its gradient is to be written."""
        key, blueprint = self.node.key(name), self.blueprint
        value = self.view("parameters", blueprint.parameters, key)
        if blueprint.gradients.entries[key].offset is None:
            return value, self.like(value)  # nothing reads it, so the work is pruned
        return value, array_in(self.gradients, blueprint.gradients, key)

    def optional(self, name: str) -> tuple[Value, Value] | tuple[None, None]:
        """The same for a parameter that the layer may not have."""
        return self.parameter(name) if name in self.node.declarations else (None, None)

    def table_gradient(self, name: str, entries: Extent) -> tuple[Value, Value]:
        """Where the touched rows of a table, and their gradients, are to be written."""
        key = self.node.key(name)
        rows, size = self.blueprint.parameters.entries[key].stored_shape
        most = lesser(entries, rows)
        if self.node.frozen:
            return self.buffer(most + 1, INT64), self.buffer(most * size)
        touched = self._result(f"gradients:touched:{key}", most + 1, INT64)
        self.rows[key] = touched, self._result(f"gradients:sums:{key}", most * size, self.dtype)
        return self.rows[key]

    def running(self, name: str, port: str = "buffers") -> Value:
        return self.view(port, self.blueprint.buffers, self.node.key(name))

    def batch_statistics(self) -> Value:
        return replace(self.statistics, offset=self.blueprint.statistics[self.node])

    def initial_state(self, name: str, x: Value) -> Value:
        given = self._state("state", name) if self.has_state else None
        return given or self.zeros(replace(x, lengths=None), self.node.declarations[name].shape)

    def final_state(self, name: str) -> Value | None:
        return self._state("final_state", name) if self.wants_state else None

    def state_gradient(self, name: str) -> Value | None:
        return self._state("state_gradient", name) if self.wants_state_gradient else None

    def _state(self, port: str, name: str) -> Value | None:
        layout = self.blueprint.state
        if (entry := layout.entries.get(self.node.key(name))) is None:
            return None
        memory = self.port(port, BATCH * layout.size).buffer
        return Value(memory, entry.shape, BATCH, BATCH * entry.offset if entry.offset else 0)

    def bags(self, x: Value) -> tuple[Bags, Extent]:
        """The entries of x that are not zero, and the most that there can be."""
        if self.sparse_input and self.sparse_input[0].buffer is x.buffer:
            return self.sparse_input[1], ENTRIES
        bags = Bags(
            self.buffer(x.rows + 1, INT64), self.buffer(x.count, INT64), self.buffer(x.count)
        )
        self.emit("to_bags", x=x, **bags._asdict(), bags=x.rows, columns=x.columns)
        return bags, x.count


def array_in(flat: Value, layout: Layout, key: str) -> Value:
    entry = layout.entries[key]
    return Value(flat.buffer, entry.stored_shape or (1,), offset=entry.offset or 0)
