"""A model of PyTorch's or ONNX's as a list of nodes, and its interpretation on traced arrays."""

from collections.abc import Callable, Iterable, Mapping, MutableMapping, Sequence
from typing import Any, NamedTuple

import numpy as np

import grenade as g
from grenade._base.naming import tagged, untagged
from grenade._base.shapes import Inputs, Shape
from grenade._base.sizes import Extent
from grenade._base.types import Floats, FloatType
from grenade._model.run import Run
from grenade._model.shape_inference import input_type
from grenade._model.tree import Node, call
from grenade._program import Array, Equation, Trace, Type, current
from grenade._program.operators import apply
from grenade._program.primitives.sources import load

Values = MutableMapping[str, Any]
FAILURES = ValueError, TypeError, LookupError, ArithmeticError, AttributeError, MemoryError
"""A graph may ask anything of NumPy."""


class Source(NamedTuple):
    """A module or a node, as its own library knows it."""

    name: str
    kind: str


class ForeignNode(NamedTuple):
    place: str
    """For messages."""
    sources: tuple[Source, ...]
    """What it is a part of, outermost first."""
    reads: tuple[str, ...]
    writes: tuple[str, ...]
    evaluate: Callable[[Values, Mapping[str, str]], Sequence[Any]]
    """Its results, from the values and from the key that each weight has in its segment."""
    joins: bool = False
    """Whether it belongs with the node before it."""
    measures: bool = False
    """Whether it reads only shapes."""
    reshapes: bool = False
    """Whether it gives its first input in a shape that may be wrong for a batch of one."""
    is_random: bool = False
    is_double: bool = False


class ForeignGraph(NamedTuple):
    """Values are known by their names."""

    nodes: list[ForeignNode]
    """In order, and only those that the outputs need."""
    inputs: dict[str, str]
    outputs: dict[str, str]
    """Both by tag."""
    weights: dict[str, str]
    """The source's key for each value that is a weight."""
    constants: dict[str, Any]
    activations: dict[str, list[Source]]
    """For some values, the modules or nodes that give them."""

    def dependents(self) -> set[str]:
        """The values that depend on more of the inputs than their shapes."""
        found = set(self.inputs.values())
        for node in self.nodes:
            if not node.measures and not found.isdisjoint(node.reads):
                found.update(node.writes)
        return found


class ForeignInput(NamedTuple):
    shape: Shape
    kind: type
    """float, int or bool."""
    steps_of: str | None = None
    """The tag of an earlier input, if the two have one time axis."""


class Weight(NamedTuple):
    parameter: g.Parameter
    array: Floats
    """It stays out of the parameter, so that only one copy is made."""


def is_causal_table(array: Any) -> bool:
    """Whether it is a mask or bias that hides later steps. As a constant, it lets them stream."""
    table = array.squeeze()
    if table.ndim != 2 or not 1 < len(table) == table.shape[1]:
        return False
    seen, hidden = table[0, :2]
    is_usual = (seen, hidden) in ((1, 0), (0, 1)) or (seen == 0 and hidden < -1e38)
    return is_usual and np.array_equal(table, np.where(np.tri(len(table)), seen, hidden))


class ForeignModel(NamedTuple):
    kind: str
    inputs: dict[str, ForeignInput]
    graphs: tuple[ForeignGraph, ...]
    """That of inference and, if it is another, that of training."""
    weights: dict[str, Weight]
    dtype: FloatType
    batch: int | None = None
    """The size of the batch, if the graphs take only one."""

    @property
    def input_shape(self) -> Inputs:
        shapes: Inputs = untagged({tag: own.shape for tag, own in self.inputs.items()})
        return shapes

    def batches(self, samples: Mapping[str, Any], copies: int) -> dict[str, Any]:
        """What the graphs take, by tag."""
        found: dict[str, Any] = {}
        for tag, own in self.inputs.items():
            x = samples[tag]
            if own.steps_of is not None:
                x = apply("with_steps_of", x, samples[own.steps_of])
            found[tag] = batch_of(x if own.kind is float else x.astype(own.kind), copies)
        return found


def batch_of(x: Any, copies: int) -> Any:
    return x[None] if copies == 1 else np.broadcast_to(x, (copies, *x.shape))


def first_sample(y: Any) -> Any:
    return y.squeeze(0) if y.shape[0] == 1 else y[0]


def interpret(nodes: Iterable[ForeignNode], values: Values, keys: Mapping[str, str]) -> None:
    """Adds each node's results to the values."""
    for node in nodes:
        try:
            with current().setting(place=node.place):
                results = node.evaluate(values, keys)
        except FAILURES as error:
            reason = str(error).partition("\n  at ")[0]
            raise ValueError(f"{node.place}: {reason}") from None
        values.update(zip(node.writes, results, strict=False))


def outputs_of(graph: ForeignGraph, values: Values, batch: Extent) -> dict[str, Any]:
    outputs = {}
    for tag, name in graph.outputs.items():
        if name not in values:
            raise ValueError(f"no node that is supported gives the output {name!r:.80}")
        y = outputs[tag] = (
            values[name] if isinstance(values[name], Array) else g.constant(values[name])
        )
        if y.shape[:1] != (batch,):
            raise ValueError(f"the output{tag} of shape {y.shape} must have the batch first")
    return outputs


def module_of(kind: str, forward: Callable[..., Any], attributes: Mapping[str, Any]) -> g.Module:
    name = kind[:100] if kind.isidentifier() else "Graph"
    module: g.Module = type(name, (g.Module,), {"forward": forward})()
    vars(module).update(attributes)
    return module


class Survey(NamedTuple):
    """A graph, traced whole."""

    values: dict[str, Any]
    inputs: list[Array]
    outputs: list[Array]
    equations: list[Equation]


def survey(model: ForeignModel, graph: ForeignGraph, batch: Extent) -> Survey:
    """On a batch of that many different samples, which is an axis like any other."""
    keys = {name: f"weight {key}" for name, key in graph.weights.items()}
    parameters = {keys[name]: model.weights[key].parameter for name, key in graph.weights.items()}
    values = dict(graph.constants)

    def forward(self: g.Module, batches: Any, /) -> dict[str, Array]:
        values.update({name: vars(self)[key] for name, key in keys.items()})
        for tag, x in tagged(batches).items():
            kind = model.inputs[tag].kind
            values[graph.inputs[tag]] = x if kind is float else x.astype(kind)
        interpret(graph.nodes, values, keys)
        return outputs_of(graph, values, batch)

    with Trace(model.dtype, infers_shapes=True) as trace:
        inputs = {}
        for tag, own in model.inputs.items():
            clock = tag if own.steps_of is None else own.steps_of
            axes = input_type(own.shape, model.dtype, clock, has_lengths=False).axes
            inputs[tag] = load("x" + tag, Type((batch, *axes), model.dtype, (1,)))
        root = Node(module_of(model.kind, forward, parameters))
        outputs = call(root, Run(None, training=graph is not model.graphs[0]), untagged(inputs))
    return Survey(values, [*inputs.values()], [*outputs.values()], trace.equations)
