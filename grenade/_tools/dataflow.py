"""A network's data flow: which call of a layer reads which, found by tracing it in inference."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias

from grenade._base.naming import name_in, tagged
from grenade._base.shapes import Shape, spelled
from grenade._model.shape_inference import traced_inputs
from grenade._model.spec import ModelSpec
from grenade._model.tree import Node
from grenade._program import Array, Primitive, Trace
from grenade._program.loops.body import Body
from grenade._program.loops.iteration import Iteration, _StackSlice, _Variable
from grenade._program.loops.scan import Scan
from grenade._program.primitives.elementwise import Cast, Elementwise
from grenade._program.primitives.movement import Broadcast, Transpose
from grenade._program.primitives.sources import Fresh, known_value
from grenade._program.primitives.views import View
from grenade._program.trace import present
from grenade._program.trees import tree_leaves, tree_map

# These only relabel or lay out one array, so an edge passes straight through them.
_UNSEEN = View, Broadcast, Transpose, Cast, Fresh, _StackSlice

# What users call the primitives that are named for how they work.
_LABELS = {
    "BatchMatMul": "matmul",
    "DropElements": "dropout",
    "MatMul": "matmul",
    "SoftmaxRows": "softmax",
    "StridedSlice": "slice",
}


@dataclass(eq=False)
class Vertex:
    """An input, an output, a call of a layer that has no parts, or what is computed between."""

    kind: Literal["input", "output", "layer", "operations", "state"]
    names: list[str] = field(default_factory=list)
    sources: dict["Vertex", None] = field(default_factory=dict)
    """The vertices whose results it reads, as an ordered set."""
    shapes: dict[str, Shape] = field(default_factory=dict)
    node: Node | None = None


@dataclass(eq=False)
class Group:
    """A call of a layer that has parts or, with no node, the step of a scan."""

    node: Node | None
    members: list["Member"] = field(default_factory=list)
    """In the order in which they run."""
    shapes: dict[str, Shape] = field(default_factory=dict)


Member: TypeAlias = Vertex | Group


class Dataflow(NamedTuple):
    inputs: list[Vertex]
    network: Group
    outputs: list[Vertex]
    calls: Counter[Node]


def dataflow(spec: ModelSpec) -> Dataflow:
    with _Follower(spec) as trace:
        x = traced_inputs(spec.inputs, spec.dtype, padded=())
        inputs = []
        for tag, array in tagged(x).items():
            inputs.append(Vertex("input", [name_in(tag)], shapes=_shapes(array)))
            trace.sources[array] = inputs[-1]
        y = spec.apply(spec.new_run(training=False), x)
    outputs = [
        Vertex("output", [name_in(tag)], trace.sources_of(array), _shapes(array))
        for tag, array in tagged(y).items()
    ]
    (network,) = trace.top.members
    assert isinstance(network, Group)
    everything = Group(None, [*inputs, network, *outputs])
    _drop_unused(everything, trace.abandoned_steps(), set())
    _merge_operations(everything)
    calls = Counter(each.node for each in walk(network) if each.node)
    return Dataflow(inputs, network, outputs, calls)


def walk(member: Member) -> Iterator[Member]:
    """The member and all inside it, in the order in which they run."""
    waiting = [member]
    while waiting:
        yield (member := waiting.pop())
        if isinstance(member, Group):
            waiting += reversed(member.members)


class _Follower(Trace):
    """A trace that notes the vertex behind each array. Weights and constants have none."""

    is_to_be_run = False

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec.dtype)
        self.top = Group(None)
        self.sources: dict[Array, Vertex] = {}
        self._root, self._nodes = spec.root, set(spec.nodes)
        self._calls: list[tuple[Member, Iteration | None]] = [(self.top, None)]
        """The calls under way, each with the scan in whose step it began."""
        self._steps: dict[Iteration, Group] = {}
        self._open_states: dict[Array, Iteration] = {}
        """The states of the scans that have begun and not ended."""

    def enter_layer(self, node: Node, arguments: Any) -> Any:
        if node not in self._nodes:  # made on the spot, so its work is that of the caller
            return arguments
        call: Member = Group(node)
        may_call_parts = node.children or any(map(callable, tree_leaves(arguments)))
        if not may_call_parts and node is not self._root:
            call = Vertex("layer", sources=self.sources_of(arguments), node=node)
        if isinstance(caller := self._container(self.iteration), Group):
            caller.members.append(call)
        self._calls.append((call, self.iteration))
        return tree_map(self._distinct, arguments)

    def leave_layer(self, node: Node, y: Any) -> Any:
        if node not in self._nodes:
            return y
        y = tree_map(self._distinct, y)
        call, _ = self._calls.pop()
        call.shapes = _shapes(y)
        if isinstance(call, Vertex):
            self.sources.update(dict.fromkeys(_arrays(y), call))
        return y

    def record(self, primitive: Primitive, inputs: tuple[Array | None, ...]) -> tuple[Any, ...]:
        outputs = super().record(primitive, inputs)
        sources, container = self.sources_of(inputs), self._container(self.iteration)
        if isinstance(container, Vertex):
            container.sources.update({each: None for each in sources if each is not container})
            self._attribute(outputs, container if sources else None)
        elif isinstance(primitive, _UNSEEN):
            self._attribute(outputs, next(iter(sources), None))
        elif isinstance(primitive, _Variable):
            (state,) = outputs
            self.sources[state] = Vertex("state", ["state"], shapes=_shapes(state))
            self._open_states[state] = primitive.iteration
        elif isinstance(primitive, Scan) and self._is_followed(primitive.body):
            self._close_step(primitive.body, inputs, outputs)
        elif sources:
            vertex = Vertex("operations", [_name_of(primitive)], sources)
            vertex.shapes = _shapes(next(iter(present(outputs)), None))
            container.members.append(vertex)
            self._attribute(outputs, vertex)
        return outputs

    def sources_of(self, arrays: Any) -> dict[Vertex, None]:
        return {self.sources[x]: None for x in _arrays(arrays) if x in self.sources}

    def abandoned_steps(self) -> set[Group]:
        """A scan traces its step again if the state turns out wider, and forgets the first try."""
        return {
            self._steps[iteration]
            for iteration in self._open_states.values()
            if iteration in self._steps
        }

    def _attribute(self, arrays: Any, source: Vertex | None) -> None:
        if source is not None:
            self.sources.update(dict.fromkeys(_arrays(arrays), source))

    def _distinct(self, x: Any) -> Any:
        """x as a new array, since a layer may return its input, or repeat another's equations."""
        if not isinstance(x, Array):
            return x
        if known_value(x) is None and x.dtype.kind != "c":
            return Fresh()(x)
        twin = Array(x.type)  # which must still be known, for code that needs its value
        self._producers[twin] = self.producer(x)
        self._attribute(twin, self.sources.get(x))
        return twin

    def _container(self, iteration: Iteration | None) -> Member:
        """The innermost call or step. All that happens inside a vertex is that vertex."""
        call, turn_of_call = self._calls[-1]
        if iteration is None or iteration is turn_of_call or isinstance(call, Vertex):
            return call
        if iteration not in self._steps:
            outer = self._container(iteration._outer)
            assert isinstance(outer, Group)
            self._steps[iteration] = Group(
                None, [self.sources[state] for state in iteration._states]
            )
            outer.members.append(self._steps[iteration])
        return self._steps[iteration]

    def _is_followed(self, body: Body) -> bool:
        """A scan that a gradient makes has no step of the user's, and is one operation."""
        return all(self._open_states[state] in self._steps for state in body.states)

    def _close_step(
        self, body: Body, inputs: tuple[Array | None, ...], outputs: tuple[Any, ...]
    ) -> None:
        for state, first, after, last in zip(
            body.states, inputs, body.nexts, outputs, strict=False
        ):
            step = self._steps[self._open_states.pop(state)]
            self.sources[state].sources.update(self.sources_of(first))
            vertex = Vertex("state", ["next state"], self.sources_of(after), _shapes(after))
            step.members.append(vertex)
            self._attribute(last, vertex)
        for each, stack in zip(body.stacked, outputs[len(body.states) :], strict=True):
            self._attribute(stack, self.sources.get(each))


def _arrays(tree: Any) -> list[Array]:
    return [x for x in tree_leaves(tree) if isinstance(x, Array)]


def _shapes(y: Any) -> dict[str, Shape]:
    """By tag, of one array or of a dict or tuple of them."""
    if isinstance(y, Array):
        return {"": spelled(y.shape)}
    named = y if isinstance(y, dict) else dict(enumerate(_arrays(y)))
    return {f"[{name}]": spelled(x.shape) for name, x in named.items() if isinstance(x, Array)}


def _name_of(primitive: Primitive) -> str:
    if isinstance(primitive, Elementwise):
        return str(primitive.formula[0]) if primitive.formula else primitive.function
    name = type(primitive).__name__
    return _LABELS.get(name) or "_".join(re.findall("[A-Z][a-z]*", name)).lower()


def _drop_unused(group: Group, abandoned: set[Group], read: set[Vertex]) -> None:
    """Drops operations that nothing reads. A layer stays even if its result is thrown away."""
    kept: list[Member] = []
    for member in reversed(group.members):
        if member in abandoned:
            continue
        if isinstance(member, Group):
            _drop_unused(member, abandoned, read)
            is_kept = bool(member.members or member.node)
        elif is_kept := member.kind != "operations" or member in read:
            read.update(member.sources)
        if is_kept:
            kept.append(member)
    group.members = kept[::-1]


def _merge_operations(everything: Group) -> None:
    """Joins neighbouring operations into one vertex, wherever that adds no path."""
    members = [*walk(everything)]
    readers: dict[Vertex, dict[Vertex, None]] = {m: {} for m in members if isinstance(m, Vertex)}
    for vertex in readers:  # the state of a gradient's scan is not among them
        vertex.sources = {source: None for source in vertex.sources if source in readers}
        for source in vertex.sources:
            readers[source][vertex] = None

    def merge(gone: Vertex, kept: Vertex) -> None:
        for reader in readers.pop(gone):
            del reader.sources[gone]
            if reader is not kept:
                reader.sources[kept] = readers[kept][reader] = None
        for source in gone.sources:
            del readers[source][gone]
            if source is not kept:
                kept.sources[source] = readers[source][kept] = None

    for group in (member for member in members if isinstance(member, Group)):
        own = _operations(group.members)
        for vertex in own:  # into an earlier one that already has all that it reads
            for earlier in [source for source in vertex.sources if source in own]:
                keeps_shapes_true = len(readers[earlier]) == 1 or earlier.shapes == vertex.shapes
                if (
                    keeps_shapes_true
                    and vertex.sources.keys() - {earlier} <= earlier.sources.keys()
                ):
                    merge(vertex, earlier)
                    earlier.names += vertex.names
                    earlier.shapes = vertex.shapes
                    break
        for vertex in reversed(own):  # into its only reader
            if len(readers.get(vertex, ())) == 1 and (later := next(iter(readers[vertex]))) in own:
                merge(vertex, later)
                later.names[:0] = vertex.names
        group.members = [m for m in group.members if isinstance(m, Group) or m in readers]


def _operations(members: Iterable[Member]) -> dict[Vertex, None]:
    return {m: None for m in members if isinstance(m, Vertex) and m.kind == "operations"}
