"""All that follows from a layer's description and its input shape, worked out once."""

import contextlib
import functools
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

from grenade._base.errors import ShapeError
from grenade._base.shapes import Shape, as_shape, fixed_size, has_time, pace, restarted
from grenade._base.tensors import Entry, Layout
from grenade._base.types import FloatType
from grenade._model.declarations import Declaration
from grenade._plan.shortcuts import Shortcuts

if TYPE_CHECKING:
    from grenade._model.layer import Layer

_Cached = TypeVar("_Cached")
_MOST_CACHED = 128


@dataclass(eq=False)
class Node:
    """One layer in its place. The same description in two places is two nodes."""

    layer: "Layer"
    shape: Shape
    position: str = ""
    frozen: bool = False
    each_step: bool = False
    children: list["Node"] = field(default_factory=list)
    declarations: dict[str, Declaration] = field(default_factory=dict)

    @property
    def place(self) -> str:
        kind = type(self.layer).__name__
        return f"layer {self.position} ({kind})" if self.position else kind

    def key(self, name: str) -> str:
        return f"{self.position}.{name}" if self.position and name else self.position or name

    def walk(self) -> Iterator["Node"]:
        """This node and all below it, in the order of their parameters."""
        yield self
        for child in self.children:
            yield from child.walk()


def grow(node: Node) -> Node:
    """Fills in a node's declarations and descendants. Its shape rule must have passed."""
    layer = node.layer
    node.declarations = layer._declare(node.shape)
    frozen, each_step = node.frozen or layer._freezes, node.each_step or layer._folds_steps
    for key, part, shape in layer._parts(node.shape):
        node.children.append(grow(Node(part, shape, node.key(key), frozen, each_step)))
    return node


class Blueprint:
    """A layer without its weights. Every update of the layer shares it, and so its plans."""

    def __init__(
        self, description: "Layer", shape: Shape, dtype: FloatType, precision: str
    ) -> None:
        self.description, self.dtype, self.precision = description, dtype, precision
        self.input_shape = restarted(shape)
        self.output_shape = as_shape(description._output_shape(self.input_shape))
        self.has_time = has_time(shape)
        self.root = grow(Node(description, self.input_shape))
        self.nodes = list(self.root.walk())
        declared = [
            (node.key(name), declaration, node)
            for node in self.nodes
            for name, declaration in node.declarations.items()
        ]

        def entries(role: str) -> list[tuple[str, Entry]]:
            return [
                (key, Entry(declaration.shape, None, declaration.transposed))
                for key, declaration, node in declared
                if declaration.role == role and not (role == "state" and node.each_step)
            ]

        self.frozen = frozenset(key for key, _, node in declared if node.frozen)
        self.tables = {key: d.table for key, d, node in declared if d.table and not node.frozen}
        self.parameters = Layout(entries("parameter"))
        self.gradients = Layout(entries("parameter"), self.frozen.union(self.tables))
        self.buffers = Layout(entries("buffer"))
        self.state = Layout(entries("state"))
        self.takes_indices = any(node.layer._reads_indices for node in self.nodes)
        self.shortcuts = Shortcuts()
        self._cache: dict[Hashable, Any] = {}

    def __reduce__(self) -> tuple[type["Blueprint"], tuple[object, ...]]:
        description = self.description._portable()
        return Blueprint, (description, self.input_shape, self.dtype, self.precision)

    def cached(self, key: Hashable, make: Callable[..., _Cached], *arguments: Any) -> _Cached:
        """make(self, *arguments), remembered under `key`. Only the latest keys are kept."""
        found: _Cached | None = self._cache.get(key)
        if found is None:
            found = self._cache[key] = make(self, *arguments)
            if len(self._cache) > _MOST_CACHED:
                with contextlib.suppress(KeyError, RuntimeError):  # another thread got there first
                    del self._cache[next(iter(self._cache))]
        return found

    @cached_property
    def structure(self) -> Hashable:
        """Equal for blueprints that compute the same function of their weights."""
        return self.description._structure(), self.input_shape, self.dtype

    @cached_property
    def statistics(self) -> dict[Node, int]:
        """Where each layer that tracks its batches keeps their statistics, in one flat vector."""
        offsets, size = {}, 0
        for node in self.nodes:
            if node.layer._tracked_features and not node.frozen:
                offsets[node] = size
                size += 3 * node.layer._tracked_features
        return offsets

    @cached_property
    def statistics_size(self) -> int:
        return sum(3 * node.layer._tracked_features for node in self.statistics)

    @cached_property
    def _shapes(self) -> list[Shape]:
        return [node.shape for node in self.nodes] + [
            node.layer._output_shape(node.shape) for node in self.nodes if not node.children
        ]

    @cached_property
    def fewest_steps(self) -> int:
        """The shortest input in which every window over time fits."""
        paces = (pace(shape[0]) for shape in self._shapes if isinstance(shape[0], str))
        return max((stride - offset for offset, stride in paces), default=1)

    @cached_property
    def widest(self) -> int:
        """The most elements that any layer holds of one sample, or of one step of it."""
        return max(map(fixed_size, self._shapes))

    @cached_property
    def streaming(self) -> "Blueprint":
        """The same network on sequences of any length, if it can take them a step at a time."""
        for node in self.nodes:
            if not node.each_step and (reason := node.layer._why_not_streaming()):
                raise ShapeError(f"{node.place} cannot run a step at a time: {reason}")
        if self.has_time:
            return self
        if len(self.input_shape) == 1 and not self.takes_indices:
            raise ShapeError("the network cannot run a step at a time: it takes no sequence")
        try:
            shape = ("time", *self.input_shape[1:])
            return Blueprint(self.description._over(shape), shape, self.dtype, self.precision)
        except ShapeError as error:
            raise ShapeError(f"the network cannot run a step at a time: {error}") from None

    def state_layout(self, batch: int | None) -> Layout:
        """Each layer's state for the whole batch, or for one sample with no batch axis."""
        return self.state if batch is None else _batched(self.state, batch)

    def part(self, index: int) -> tuple["Blueprint", slice, slice]:
        """The blueprint of a part on its own, and where its parameters and buffers lie in ours."""
        node = self.root.children[index]
        own = Blueprint(node.layer, node.shape, self.dtype, self.precision)

        def span(ours: Layout, theirs: Layout) -> slice:
            start = ours.entries[node.key(next(iter(theirs.entries)))].offset if theirs.size else 0
            return slice(start, (start or 0) + theirs.size)

        return own, span(self.parameters, own.parameters), span(self.buffers, own.buffers)


@functools.lru_cache(maxsize=32)
def _batched(layout: Layout, batch: int) -> Layout:
    return Layout((name, Entry((batch, *e.shape), None)) for name, e in layout.entries.items())
