"""Runs ONNX's nodes on traced arrays."""

import contextlib
import inspect
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import onnx

from grenade._base.errors import FreeSizeError
from grenade.interop._importing.graph import ForeignNode, Source, Values, interpret
from grenade.interop._onnx.file import OWN_DOMAIN, ModelFile
from grenade.interop._onnx.operators import arithmetic, movement
from grenade.interop._onnx.operators.values import OPERATORS, boxed, is_small, traced

_ON_SHAPES = arithmetic.ON_SHAPES | movement.ON_SHAPES
_Kinds = onnx.AttributeProto
_DOUBLE = onnx.TensorProto.DOUBLE
_MOST_NESTING = 8


def reads(node: onnx.NodeProto, depth: int = 0) -> list[str]:
    """Its inputs, and those of any graphs inside it."""
    if depth > _MOST_NESTING:
        raise ValueError(f"its graphs nest more than {_MOST_NESTING} deep")
    names = [*node.input]
    for graph in (attribute.g for attribute in node.attribute):
        names += (name for inner in graph.node for name in reads(inner, depth + 1))
        names += (output.name for output in graph.output)
    return [name for name in names if name]


def needed(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """The nodes that lead to its outputs. Each value must be defined once."""
    names, kept = {each.name for each in graph.output}, []
    for node in reversed(graph.node):
        if names.intersection(node.output):
            kept.append(node)
            names.update(reads(node))
    defined = {each.name for each in (*graph.input, *graph.initializer)}
    for name in (name for node in kept for name in node.output if name):
        if name in defined:
            raise ValueError(f"the value {name!r:.80} is defined twice")
        defined.add(name)
    return kept[::-1]


def foreign_node(file: ModelFile, node: onnx.NodeProto) -> ForeignNode:
    name, kind = str(node.name or next(filter(None, node.output), "")), str(node.op_type)
    # Exporters name a node by its path, as in "/layer1/conv1/Conv".
    ends = [place for place, letter in enumerate(name[:200]) if letter == "/" and place]
    is_cast = kind == "Cast" and any(
        each.name == "to" and each.i == _DOUBLE for each in node.attribute
    )
    return ForeignNode(
        f"node {name!r:.80} ({kind:.80})",
        (*(Source(name[:end], "Graph") for end in ends), Source(name[:200], kind)),
        tuple(reads(node)),
        tuple(filter(None, node.output)),
        lambda values, keys: Call(file, node, values, keys).named_results(),
        measures=kind in ("Shape", "Size"),
        is_random=kind == "Dropout",
        is_double=is_cast,
    )


class Call:
    """One node on its values. It is the `context` of an operator that asks for one."""

    def __init__(
        self, file: ModelFile, node: onnx.NodeProto, values: Values, keys: Mapping[str, str]
    ) -> None:
        self.file, self.node, self.values, self.keys = file, node, values, keys
        self.opset = file.opset

    def run(self, graph: onnx.GraphProto, inputs: Iterable[Any]) -> list[Any]:
        """The outputs of a graph inside the node."""
        values = {name: self.values[name] for name in reads(self.node) if name in self.values}
        values |= {each.name: self.file.array(each) for each in graph.initializer}
        values |= {each.name: x for each, x in zip(graph.input, inputs, strict=True)}
        interpret([foreign_node(self.file, node) for node in needed(graph)], values, {})
        return [values[each.name] for each in graph.output]

    def named_results(self) -> list[Any]:
        """For as many of its outputs as have names, and are supported."""
        return [y for name, y in zip(self.node.output, self._results(), strict=False) if name]

    def _results(self) -> list[Any]:
        node, values = self.node, self.values
        kind = node.op_type if node.domain in OWN_DOMAIN else f"{node.domain}.{node.op_type}"
        if (operator := OPERATORS.get(kind)) is None:
            domain = f" in the domain {node.domain!r:.80}" if kind != node.op_type else ""
            raise ValueError(f"the operator is not supported{domain}")
        if missing := [name for name in node.input if name and name not in values]:
            raise ValueError(f"no earlier node gives its input {missing[0]!r:.80}")
        inputs = [values[name] if name else None for name in node.input]
        attributes = {each.name: self._attribute(each) for each in node.attribute}
        signature = inspect.signature(operator)
        if unknown := attributes.keys() - (signature.parameters.keys() - {"context"}):
            raise ValueError(f"its attribute {min(unknown)!r:.80} is not supported")
        attributes |= {"context": self} if "context" in signature.parameters else {}
        signature.bind(*inputs, **attributes)
        found = None
        if kind in movement.OF_SHAPES or (kind in _ON_SHAPES and all(map(is_small, inputs))):
            with contextlib.suppress(*() if kind in movement.OF_SHAPES else [FreeSizeError]):
                found = operator(*inputs, **attributes)
        if found is None:
            data = len(inputs) if kind in arithmetic.ON_DATA else 1
            inputs[:data] = [x if x is None else traced(x) for x in inputs[:data]]
            found = operator(*inputs, **attributes)
        return [*map(boxed, found if isinstance(found, list) else [found])]

    def _attribute(self, attribute: onnx.AttributeProto) -> Any:
        if attribute.type == _Kinds.TENSOR:
            return self.file.array(attribute.t)
        if attribute.type == _Kinds.FLOAT:  # the decimal that was rounded to give it
            return float(str(np.float32(attribute.f)))
        value = onnx.helper.get_attribute_value(attribute)
        if attribute.type == _Kinds.STRINGS:
            return [each.decode() for each in value]
        return value.decode() if attribute.type == _Kinds.STRING else value
