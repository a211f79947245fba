"""Any ONNX graph, interpreted on traced arrays. What no ordinary layers match comes here.

A value is a traced array, or else a NumPy array that the graph fixes. Small ones of those, which
is to say shapes, are computed at once, and hold objects where a size is free.
"""

import contextlib
import inspect
import re
from collections.abc import Mapping
from typing import Any

import onnx

import grenade as g
from grenade._base.errors import FreeSizeError
from grenade._base.shapes import MOST_AXES, Shape, as_inputs, as_shape, show
from grenade._base.types import FLOAT32, FLOAT64
from grenade._model.parameter import unlearned
from grenade.interop._importing import ForeignGraph, network_of
from grenade.interop._onnx.graph import arithmetic, classical, layers, movement  # noqa: F401
from grenade.interop._onnx.graph.values import OPERATORS, boxed, is_small, traced
from grenade.interop._onnx.load.file import OWN_DOMAIN, ModelFile, element_type

_ON_SHAPES = arithmetic.ON_SHAPES | movement.ON_SHAPES
_Kinds = onnx.AttributeProto
_MOST_NESTING = 8
# Floats at these inputs are settings, and not weights.
_SETTINGS = {
    **{"Resize": (1, 2), "Upsample": (1,), "Clip": (1, 2), "Pad": (2,), "Range": (0, 1, 2)},
    **{"Pow": (1,), "OneHot": (0, 1, 2), "Dropout": (1,), "Cast": (0,)},
}


def read(file: ModelFile, shape: Any) -> g.Network:
    known = {each.name: each for each in file.graph.initializer}
    declared = [each for each in file.graph.input if each.name not in known]
    if not declared or not file.graph.output:
        raise ValueError("the model has no input, or no output")
    names = {each.name: _identifier(each.name) for each in declared}
    if len(set(names.values())) < len(declared):
        raise ValueError("two of its inputs have one name")
    tags = {name: f"[{own}]" if len(names) > 1 else "" for name, own in names.items()}
    given = _by_tag(shape, names, tags)
    inputs = {tags[each.name]: _sample_shape(each, given.get(tags[each.name])) for each in declared}
    kinds = {each.name: element_type(each.type.tensor_type.elem_type) for each in declared}
    nodes = _needed(file.graph)
    arrays = {
        name: file.array(known[name]) for node in nodes for name in _reads(node) if name in known
    }
    parameters, keys = _parameters(nodes, arrays)
    dtypes = [*kinds.values(), *(array.dtype for array in arrays.values())]
    batch = max(1, *(each.type.tensor_type.shape.dim[0].dim_value for each in declared))

    def run(weights: Mapping[str, Any], batches: dict[str, Any]) -> Any:
        values = arrays | {name: weights[key] for name, key in keys.items()}
        for name, tag in tags.items():
            values[name] = batches[tag].astype({"f": float, "i": int, "b": bool}[kinds[name].kind])
        outputs = _GraphInterpreter(file, keys).run(file.graph, values)
        named = {each.name: traced(y) for each, y in zip(file.graph.output, outputs, strict=True)}
        return named if len(named) > 1 else next(iter(named.values()))

    file.reserve(batch)
    dtype = FLOAT64 if FLOAT64 in dtypes and FLOAT32 not in kinds.values() else FLOAT32
    alike: dict[str, list[str]] = {}
    for each in declared:
        if inputs[tags[each.name]][0] == "time":
            alike.setdefault(each.type.tensor_type.shape.dim[1].dim_param, []).append(
                tags[each.name]
            )
    values = {key: arrays[name] for name, key in keys.items()}
    return network_of(
        ForeignGraph("Graph", run, inputs, parameters, values, dtype, batch, {}, (*alike.values(),))
    )


def _identifier(name: str) -> str:
    return (
        name
        if str(name).isidentifier()
        else re.sub(r"\W|^(?=\d)|^$", "_", str(name), flags=re.ASCII)
    )


def _by_tag(shape: Any, names: dict[str, str], tags: dict[str, str]) -> dict[str, Shape]:
    if shape is None:
        return {}
    if not isinstance(shape, Mapping):
        if len(names) > 1:
            raise ValueError(f"the model has the inputs {[*names.values()]}: shape must be a dict")
        return {"": as_shape(shape)}
    shapes: Any = as_inputs({_identifier(name): each for name, each in shape.items()})
    if unknown := shapes.keys() - names.values():
        raise ValueError(f"the model has the inputs {[*names.values()]}, and no {min(unknown)}")
    return {tags[name]: shapes[own] for name, own in names.items() if own in shapes}


def _sample_shape(declared: onnx.ValueInfoProto, given: Shape | None) -> Shape:
    axes, what = declared.type.tensor_type.shape.dim, f"the input {declared.name!r:.80}"
    if not 1 < len(axes) <= 1 + MOST_AXES:
        raise ValueError(f"{what} must declare a batch axis and 1 to {MOST_AXES} more")
    sizes = [max(axis.dim_value, 0) for axis in axes[1:]]
    if given is None and 0 in sizes[1:]:
        free = sizes.index(0, 1) + 1
        raise ValueError(f"axis {free} of the input is free: use from_onnx(path, shape=...)")
    shape = given or as_shape([size or "time" for size in sizes])
    if len(shape) != len(sizes) or any(a and a != b for a, b in zip(sizes, shape, strict=True)):
        wanted = f"({', '.join(str(size or 'any') for size in sizes)})"
        raise ValueError(f"the model takes samples of shape {wanted}, not {show(shape)}")
    return shape


def _reads(node: onnx.NodeProto, depth: int = 0) -> list[str]:
    if depth > _MOST_NESTING:
        raise ValueError(f"its graphs nest more than {_MOST_NESTING} deep")
    inner = (each for attribute in node.attribute for each in attribute.g.node)
    return [*node.input, *(name for each in inner for name in _reads(each, depth + 1))]


def _needed(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    names, kept = {each.name for each in graph.output}, []
    for node in reversed(graph.node):
        if names.intersection(node.output):
            kept.append(node)
            names.update(filter(None, _reads(node)))
    return kept[::-1]


def _parameters(
    nodes: list[onnx.NodeProto], arrays: dict[str, Any]
) -> tuple[dict[str, g.Parameter], dict[str, str]]:
    """By key, with the key of each initializer that becomes one."""
    settings = {
        node.input[n]
        for node in nodes
        for n in _SETTINGS.get(node.op_type, ())
        if n < len(node.input)
    }
    statistics = {
        name for node in nodes if node.op_type == "BatchNormalization" for name in node.input[3:]
    }
    parameters, keys = {}, {}
    for name, array in arrays.items():
        if array.dtype.kind == "f" and array.ndim and array.size and name not in settings:
            key = re.sub(r"^[_.]+", "", str(name)) or "weight"
            while key in parameters or hasattr(g.Module, key) or key == "forward":
                key += "_"
            parameter, keys[name] = g.Parameter(array.shape), key
            parameters[key] = unlearned(parameter, "buffer") if name in statistics else parameter
    return parameters, keys


class _GraphInterpreter:
    def __init__(self, file: ModelFile, keys: Mapping[str, str]) -> None:
        self.file, self.keys, self.opset = file, keys, file.opset

    def run(self, graph: onnx.GraphProto, values: dict[str, Any]) -> list[Any]:
        self.values = values
        for node in _needed(graph):
            self.node = node
            try:
                found = self._results(node, values)
                for number, name in enumerate(node.output):
                    if name in values:
                        raise ValueError(f"the value {name!r:.80} is defined twice")
                    if name and number < len(found):
                        values[name] = found[number]
            except (
                ValueError,
                TypeError,
                LookupError,
                ArithmeticError,
                AttributeError,
                MemoryError,
            ) as error:
                name = node.name or next(iter(node.output), "")
                reason = str(error).partition("\n  at ")[0]
                raise ValueError(f"node {name!r:.80} ({node.op_type!s:.80}): {reason}") from None
        if missing := [each.name for each in graph.output if each.name not in values]:
            raise ValueError(f"no node that is supported gives the output {missing[0]!r:.80}")
        return [values[each.name] for each in graph.output]

    def _results(self, node: onnx.NodeProto, values: dict[str, Any]) -> list[Any]:
        kind = node.op_type if node.domain in OWN_DOMAIN else f"{node.domain}.{node.op_type}"
        if (operator := OPERATORS.get(kind)) is None:
            raise ValueError(
                "the operator is not supported"
                + (f" in the domain {node.domain!r:.80}" if kind != node.op_type else "")
            )
        if missing := [name for name in node.input if name and name not in values]:
            raise ValueError(f"no earlier node gives its input {missing[0]!r:.80}")
        inputs = [values[name] if name else None for name in node.input]
        attributes = {each.name: self._attribute(each) for each in node.attribute}
        signature = inspect.signature(operator)
        if unknown := attributes.keys() - signature.parameters.keys():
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
        value = onnx.helper.get_attribute_value(attribute)
        if attribute.type == _Kinds.STRINGS:
            return [each.decode() for each in value]
        return value.decode() if attribute.type == _Kinds.STRING else value
