"""Builds an ONNX graph, and keeps it short.

A node that would change nothing, or that repeats another, is never added. At the end, nodes that
nothing reads are dropped, and a weight that is only rearranged is stored that way.
"""

import functools
import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike, NDArray
from onnx import helper, numpy_helper

from grenade._base.sizes import Derived, Extent, Size, evaluate, is_never_negative, volume
from grenade._base.types import BOOL, INT64

Sizes: TypeAlias = tuple[Extent, ...]
Operand: TypeAlias = "OnnxValue | float"
Pads: TypeAlias = Mapping[int, tuple[int, int]]
"""The zeros before and after, by axis."""

_RESHAPES = ("Reshape", "Flatten", "Squeeze", "Unsqueeze")
_ACTIVATIONS = ("Relu", "LeakyRelu", "Elu", "Gelu", "Softplus", "Sigmoid", "Tanh")
_PREDICATES = ("Less", "LessOrEqual", "Equal", "Greater", "GreaterOrEqual", "IsNaN")
_END = np.iinfo(np.int64).max


def _binary(
    operator: str, *, swapped: bool = False
) -> Callable[["OnnxValue", Operand], "OnnxValue"]:
    return lambda a, b: a.writer.map(operator, *((b, a) if swapped else (a, b)))


@dataclass(eq=False, repr=False)
class OnnxValue:
    """An input, a constant, a weight or a node's output. Python's operators add nodes."""

    writer: "Writer"
    shape: Sizes
    dtype: np.dtype[Any]
    name: str = ""
    """An input's name or a weight's key. The others are named last."""
    array: NDArray[Any] | None = None
    node: "OnnxNode | None" = None

    __add__, __radd__ = _binary("Add"), _binary("Add")
    __mul__, __rmul__ = _binary("Mul"), _binary("Mul")
    __sub__, __rsub__ = _binary("Sub"), _binary("Sub", swapped=True)
    __truediv__, __rtruediv__ = _binary("Div"), _binary("Div", swapped=True)
    __lt__, __gt__, equals = _binary("Less"), _binary("Greater"), _binary("Equal")
    __le__, __ge__ = _binary("LessOrEqual"), _binary("GreaterOrEqual")
    __and__, __or__, __xor__ = _binary("And"), _binary("Or"), _binary("Xor")

    def __invert__(self) -> "OnnxValue":
        return self.map("Not")

    def __abs__(self) -> "OnnxValue":
        return self.map("Abs")

    def map(self, operator: str, *others: Operand, **attributes: Any) -> "OnnxValue":
        return self.writer.map(operator, self, *others, **attributes)

    def cast(self, dtype: DTypeLike) -> "OnnxValue":
        if self.dtype == dtype:
            return self
        if self.constant is not None:
            return self.writer.constant(self.constant, dtype)
        if (source := self.made_by("Cast")) and source.operand.dtype == BOOL:
            return source.operand.cast(dtype)
        to = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return self.writer.emit("Cast", self, dtype=dtype, to=to)

    def made_by(self, *operators: str) -> "OnnxNode | None":
        return self.node if self.node and self.node.operator in operators else None

    @property
    def unreshaped(self) -> "OnnxValue":
        return node.operand if (node := self.made_by(*_RESHAPES)) else self

    @property
    def constant(self) -> NDArray[Any] | None:
        """Its contents, if they are known and it is no weight."""
        return None if self.name else self.array


class Subgraph(NamedTuple):
    inputs: Sequence[OnnxValue]
    nodes: list["OnnxNode"]
    outputs: Sequence[OnnxValue]


@dataclass(eq=False, repr=False)
class OnnxNode:
    operator: str
    inputs: tuple[OnnxValue | None, ...]
    attributes: dict[str, Any]
    layer: str
    outputs: list[OnnxValue] = field(default_factory=list)

    @property
    def operand(self) -> OnnxValue:
        assert self.inputs[0] is not None
        return self.inputs[0]

    @property
    def body(self) -> Subgraph | None:
        return self.attributes.get("body")


class Writer:
    def __init__(self) -> None:
        self.layer = ""
        """The position of the layer that new nodes are named after."""
        self.symbols: dict[str, tuple[OnnxValue, int]] = {}
        """For each free size, a value and the axis of it that has that size."""
        self.checks: list[OnnxValue] = []
        """Values that nothing reads, but whose nodes stop a run on bad input."""
        self._scopes: list[dict[Hashable, OnnxNode]] = [{}]
        self._constants: dict[Hashable, OnnxValue] = {}

    def constant(self, contents: ArrayLike, dtype: DTypeLike = INT64) -> OnnxValue:
        with np.errstate(over="ignore"):
            array = np.asarray(contents).astype(dtype)
        value = OnnxValue(self, array.shape, array.dtype, array=array)
        return self._constants.setdefault((array.shape, array.dtype, array.tobytes()), value)

    def emit_many(
        self,
        operator: str,
        inputs: Iterable[OnnxValue | None],
        outputs: Iterable[tuple[Sequence[Extent], DTypeLike]],
        **attributes: Any,
    ) -> list[OnnxValue]:
        """Adds a node whose outputs have those shapes and dtypes."""
        node = OnnxNode(operator, tuple(inputs), attributes, self.layer)
        node.outputs = [OnnxValue(self, (*shape,), np.dtype(t), node=node) for shape, t in outputs]
        is_unique = operator.startswith(("Random", "Identity")) or node.body is not None
        key = node if is_unique else (operator, node.inputs, repr(attributes))
        scope = next((scope for scope in self._scopes if key in scope), self._scopes[-1])
        return scope.setdefault(key, node).outputs

    def emit(
        self,
        operator: str,
        x: OnnxValue,
        *others: OnnxValue | None,
        shape: Sequence[Extent] | None = None,
        dtype: DTypeLike | None = None,
        **attributes: Any,
    ) -> OnnxValue:
        """Adds a node with one output, which is like x unless a `shape` or `dtype` is given."""
        output = x.shape if shape is None else shape, x.dtype if dtype is None else dtype
        return self.emit_many(operator, (x, *others), [output], **attributes)[0]

    def map(self, operator: str, *operands: Operand, **attributes: Any) -> OnnxValue:
        """An elementwise node. Numbers take the dtype of the last value."""
        dtype = [x.dtype for x in operands if isinstance(x, OnnxValue)][-1]
        values = [x if isinstance(x, OnnxValue) else self.constant(x, dtype) for x in operands]
        columns = itertools.zip_longest(*(x.shape[::-1] for x in values), fillvalue=1)
        shape = [next((size for size in column if size != 1), 1) for column in columns][::-1]
        dtype = BOOL if operator in _PREDICATES else dtype
        return self.emit(operator, *values, shape=shape, dtype=dtype, **attributes)

    def subgraph(
        self, inputs: Sequence[OnnxValue], write: Callable[[], Iterable[OnnxValue]]
    ) -> Subgraph:
        """The nodes that `write` adds, with the values that it returns as the outputs."""
        self._scopes.append({})
        outputs = self._as_outputs(write())
        return Subgraph(inputs, [*self._scopes.pop().values()], outputs)

    def _as_outputs(self, values: Iterable[OnnxValue]) -> list[OnnxValue]:
        """Each output of a graph must come from a node of that graph, and be listed once."""
        nodes, outputs = {*self._scopes[-1].values()}, list[OnnxValue]()
        for y in values:
            outputs.append(y if y.node in nodes and y not in outputs else self.emit("Identity", y))
        return outputs

    # Sizes

    def sizes(self, *sizes: Extent) -> OnnxValue:
        """A vector of sizes, which may be free."""
        if not any(isinstance(size, Size) for size in sizes):
            return self.constant([int(size) for size in sizes])
        return self.concatenate([self._size(size) for size in sizes], 0)

    def scalar(self, size: Extent) -> OnnxValue:
        return self.reshape(self.sizes(size), ())

    def arange(self, count: Extent) -> OnnxValue:
        limits = self.constant(0), self.scalar(count), self.constant(1)
        return self.emit("Range", *limits, shape=[count])

    def _size(self, size: Extent) -> OnnxValue:
        if isinstance(size, int):
            return self.constant([size])
        terms = []
        for factors, coefficient in size.terms:
            values = [*map(self._factor, factors)]
            if coefficient != 1 or not factors:
                values.append(self.constant([coefficient]))
            terms.append(functools.reduce(OnnxValue.__mul__, values))
        return functools.reduce(OnnxValue.__add__, terms)

    def _factor(self, factor: str | Derived) -> OnnxValue:
        if isinstance(factor, str):
            x, axis = self.symbols[factor]
            return self.emit("Shape", x, shape=[1], dtype=INT64, start=axis, end=axis + 1)
        left, right = self._size(factor.left), self._size(factor.right)
        if factor.rule != "/":
            return left.map("Min" if factor.rule == "<" else "Max", right)
        # Div rounds towards zero.
        return (left if is_never_negative(factor.left) else left - left.map("Mod", right)) / right

    # Moving elements

    def full(self, shape: Sequence[Extent], number: float, dtype: DTypeLike) -> OnnxValue:
        return self.expand(self.constant(number, dtype), shape)

    def expand(self, x: OnnxValue, shape: Sequence[Extent]) -> OnnxValue:
        if x.shape == tuple(shape):
            return x
        return self.emit("Expand", x, self.sizes(*shape), shape=shape)

    def reshape(self, x: OnnxValue, shape: Sequence[Extent]) -> OnnxValue:
        shape = tuple(shape)
        x = x if x.shape == shape else x.unreshaped
        if x.shape == shape:
            return x
        if (
            activation := x.made_by(*_ACTIVATIONS)
        ) and activation.operand.unreshaped.shape == shape:
            return self._reapplied(activation, activation.operand.unreshaped)
        if x.constant is not None and not any(isinstance(size, Size) for size in shape):
            return self.constant(x.constant.reshape([*map(int, shape)]), x.dtype)
        if len(x.shape) > len(shape) == 2 and shape == (x.shape[0], volume(x.shape[1:])):
            return self.emit("Flatten", x, shape=shape)
        if axes := _added_ones(x.shape, shape):
            return self.emit("Unsqueeze", x, self.constant(axes), shape=shape)
        if axes := _added_ones(shape, x.shape):
            return self.emit("Squeeze", x, self.constant(axes), shape=shape)
        if (target := _fixed_target(x.shape, shape)) is not None:
            return self.emit("Reshape", x, self.constant(target), shape=shape)
        return self.emit("Reshape", x, self.sizes(*shape), shape=shape, allowzero=1)

    def transpose(self, x: OnnxValue, *order: int) -> OnnxValue:
        if source := x.made_by("Transpose"):
            x, order = source.operand, tuple(source.attributes["perm"][axis] for axis in order)
        unpadded, pads = self.unpadded(x)
        if pads:  # so that a convolution after it can take the pads
            moved = {order.index(axis): widths for axis, widths in pads.items()}
            return self.pad(self.transpose(unpadded, *order), moved)
        if list(order) == sorted(order):
            return x
        if (activation := x.made_by(*_ACTIVATIONS)) and activation.operand.made_by("Transpose"):
            return self._reapplied(activation, self.transpose(activation.operand, *order))
        return self.emit("Transpose", x, shape=[x.shape[axis] for axis in order], perm=order)

    def _reapplied(self, activation: OnnxNode, x: OnnxValue) -> OnnxValue:
        """Moving an activation lets the reshapes or transposes on its two sides cancel."""
        layer, self.layer = self.layer, activation.layer
        y, self.layer = x.map(activation.operator, **activation.attributes), layer
        return y

    def swap(self, x: OnnxValue, first: int, second: int) -> OnnxValue:
        order = [*range(len(x.shape))]
        order[first], order[second] = order[second], order[first]
        return self.transpose(x, *order)

    def slice(
        self, x: OnnxValue, axis: int, start: Extent, count: Extent, stride: Extent
    ) -> OnnxValue:
        size, shape = x.shape[axis], (*x.shape[:axis], count, *x.shape[axis + 1 :])
        stop = _difference(start, count * -stride)
        if (start, count, stride) == (0, size, 1):
            return x
        if isinstance(stride, int) and stride > 0:
            stop = _END if count == (_difference(size, start) + stride - 1) // stride else stop
        elif isinstance(stride, int) and stride < 0 and isinstance(stop, int) and count != 0:
            stop = stop if stop >= 0 else -_END
        else:
            places = self.arange(count) * self.sizes(stride) + self.sizes(start)
            return self.emit("Gather", x, places, shape=shape, axis=axis)
        bounds = _counted_back(start, size), _counted_back(stop, size), axis, stride
        return self.emit("Slice", x, *map(self.sizes, bounds), shape=shape)

    def concatenate(self, parts: Sequence[OnnxValue], axis: int) -> OnnxValue:
        first, last = parts[0], parts[-1]
        if len(parts) == 1:
            return first
        if len(parts) == 2 and (before := _count_of_zeros(first, axis)):
            return self.pad(last, {axis: (before, 0)})
        if len(parts) == 2 and (after := _count_of_zeros(last, axis)):
            return self.pad(first, {axis: (0, after)})
        shape = [*first.shape]
        shape[axis] = sum(x.shape[axis] for x in parts)
        return self.emit("Concat", *parts, shape=shape, axis=axis)

    def pad(self, x: OnnxValue, pads: Pads) -> OnnxValue:
        x, earlier = self.unpadded(x)
        widths = np.zeros((len(x.shape), 2), int)
        for axis, pair in (*earlier.items(), *pads.items()):
            widths[axis] += pair
        if not (axes := np.flatnonzero(widths.any(1))).size:
            return x
        shape = [size + int(pair.sum()) for size, pair in zip(x.shape, widths, strict=True)]
        # With no axes, ONNX Runtime 1.22 to 1.31 fold this into a MaxPool, which pads with -inf.
        inputs = self.constant(widths[axes].T.ravel()), None, self.constant(axes)
        return self.emit("Pad", x, *inputs, shape=shape)

    def unpadded(self, x: OnnxValue) -> tuple[OnnxValue, Pads]:
        """The value that `pad` made x of, and its pads; or else x, with none."""
        node = x.made_by("Pad")
        if not node or not node.inputs[1] or node.inputs[1].constant is None:
            return x, {}
        widths, axes = (_contents(node.inputs[index]).tolist() for index in (1, 3))
        return node.operand, {axis: (*widths[n :: len(axes)],) for n, axis in enumerate(axes)}

    # The finished graph

    def graph(
        self, name: str, inputs: Sequence[OnnxValue], outputs: Mapping[str, OnnxValue]
    ) -> onnx.GraphProto:
        """An input that has an array is optional, with that as its default."""
        results = self._as_outputs(outputs.values())
        nodes = _live([*self._scopes[0].values()], {*results, *self.checks})
        _fold_weights(main := Subgraph(inputs, nodes, results))
        names = {x: x.name for x in inputs} | dict(zip(results, outputs, strict=True))
        return _Serializer(names).main_graph(name, main)


def _contents(x: OnnxValue | None) -> NDArray[Any]:
    assert x is not None
    assert x.array is not None
    return x.array


def _count_of_zeros(x: OnnxValue, axis: int) -> int:
    """Its size along an axis, if that is fixed and x is zeros that have been broadcast."""
    number = node.operand.constant if (node := x.made_by("Expand")) else None
    is_zeros = number is not None and not number.any()
    return size if is_zeros and isinstance(size := x.shape[axis], int) else 0


def _difference(first: Extent, second: Extent) -> Extent:
    """A number if it is fixed, which subtraction does not see of quotients such as time // 2."""
    guess = evaluate(first - second, defaultdict(int))
    return guess if second + guess == first else first - second


def _counted_back(place: Extent, size: Extent) -> Extent:
    """A place at a fixed distance from the end of a free axis needs no arithmetic on shapes."""
    offset = _difference(place, size)
    return offset if isinstance(place, Size) and isinstance(offset, int) and offset < 0 else place


def _fixed_target(old: Sizes, new: Sizes) -> list[int] | None:
    """Reshape's target as constants, where 0 keeps an axis and -1 is what remains."""
    free = [axis for axis, size in enumerate(new) if isinstance(size, Size)]
    if 0 in new:
        return None
    if all(old[axis : axis + 1] == new[axis : axis + 1] for axis in free):
        return [size if isinstance(size, int) else 0 for size in new]
    # Beside another free size, -1 would be ambiguous in an empty batch.
    return [size if isinstance(size, int) else -1 for size in new] if len(free) == 1 else None


def _added_ones(short: Sizes, long: Sizes) -> list[int]:
    """The axes of size 1 that make one shape the other, if there are such."""
    added: list[int] = []
    for axis, size in enumerate(long):
        if short[axis - len(added) :][:1] != (size,):
            added.append(axis)
    is_all = len(short) + len(added) == len(long) and all(long[axis] == 1 for axis in added)
    return added if is_all else []


def _live(nodes: list[OnnxNode], needed: set[OnnxValue | None]) -> list[OnnxNode]:
    """The nodes that lead to the `needed` values, to which it adds all that they read."""
    kept = []
    for node in reversed(nodes):
        if not needed.isdisjoint(node.outputs):
            if body := node.body:
                needed.update(body.outputs)
                body.nodes[:] = _live(body.nodes, needed)
            needed.update(node.inputs)
            kept.append(node)
    return kept[::-1]


def _graphs(graph: Subgraph) -> Iterator[Subgraph]:
    """The graph, and then all those inside it."""
    yield graph
    for node in graph.nodes:
        if node.body:
            yield from _graphs(node.body)


def _fold_weights(main: Subgraph) -> None:
    """Stores weights as their operators take them. One with several readers stays as it is."""
    graphs = [*_graphs(main)]
    readers = Counter(x for graph in graphs for node in graph.nodes for x in node.inputs)
    fixed = {x for graph in graphs for x in (*graph.inputs, *graph.outputs)}

    def fold(node: OnnxNode) -> bool:
        weights = node.inputs if node.operator == "Concat" else node.inputs[:1]
        for x in weights:
            if x is None or x.array is None or not x.name or readers[x] > 1 or x in fixed:
                return False
        y = node.outputs[0]
        if y in fixed or (array := _rearranged(node)) is None:
            return False
        y.array, y.name, y.node = array, "+".join(x.name for x in weights if x), None
        return True

    for graph in graphs:
        graph.nodes[:] = [node for node in graph.nodes if not fold(node)]


def _rearranged(node: OnnxNode) -> NDArray[Any] | None:
    """The output of a node that reads a weight, if it has each of its elements once."""
    array = _contents(node.operand)
    match node.operator, node.inputs:
        case "Transpose", _:
            return array.transpose(node.attributes["perm"])
        case "Concat", parts:
            return np.concatenate([*map(_contents, parts)], node.attributes["axis"])
        case "Gather", (_, OnnxValue(constant=np.ndarray() as rows)) if not node.attributes:
            return array[rows] if sorted(rows.flat) == [*range(len(array))] else None
    if node.operator in _RESHAPES:
        return array.reshape([*map(int, node.outputs[0].shape)])
    return None


class _Serializer:
    """Names the values and nodes, and makes ONNX's messages of them."""

    def __init__(self, names: dict[OnnxValue, str]) -> None:
        self._names, self._taken = names, Counter(names.values())

    def main_graph(self, name: str, main: Subgraph) -> onnx.GraphProto:
        read = (x for graph in _graphs(main) for node in graph.nodes for x in node.inputs)

        initializers, constants = [], []
        for x in dict.fromkeys((*main.inputs, *read)):
            if x is None or x.array is None:
                continue
            if x not in self._names:
                self._names[x] = self._unique(x.name or "constant")
            tensor = numpy_helper.from_array(x.array, own := self._names[x])
            if not x.name and x.shape and x.dtype.kind == "f":
                # As a node, so that a reader does not take it for a parameter.
                constants.append(helper.make_node("Constant", [], [own], own, value=tensor))
            else:
                initializers.append(tensor)
        return self._graph(name, main, constants, initializers)

    def _unique(self, name: str) -> str:
        while repeats := self._taken[name]:
            self._taken[name] += 1
            name = f"{name}_{repeats}"
        self._taken[name] = 1
        return name

    def _graph(
        self,
        name: str,
        graph: Subgraph,
        constants: Sequence[onnx.NodeProto] = (),
        initializers: Sequence[onnx.TensorProto] = (),
    ) -> onnx.GraphProto:
        self._names |= {x: self._unique(name) for x in graph.inputs if x not in self._names}
        nodes = [*constants, *map(self._node, graph.nodes)]
        inputs, outputs = ([*map(self._declared, each)] for each in (graph.inputs, graph.outputs))
        return helper.make_graph(nodes, name, inputs, outputs, initializers)

    def _declared(self, x: OnnxValue) -> onnx.ValueInfoProto:
        shape = [size if isinstance(size, int) else str(size) for size in x.shape]
        dtype = helper.np_dtype_to_tensor_dtype(x.dtype)
        return helper.make_tensor_value_info(self._names[x], dtype, shape)

    def _node(self, node: OnnxNode) -> onnx.NodeProto:
        name = self._unique(f"{node.layer}/{node.operator}" if node.layer else node.operator)
        for index, y in enumerate(node.outputs):
            if y not in self._names:
                self._names[y] = self._unique(f"{name}:{index}")
        inputs = ["" if x is None else self._names[x] for x in node.inputs]
        while not inputs[-1]:
            inputs.pop()
        body = {"body": self._graph(f"{name}/step", node.body)} if node.body else {}
        outputs = [self._names[y] for y in node.outputs]
        return helper.make_node(node.operator, inputs, outputs, name, **node.attributes | body)
