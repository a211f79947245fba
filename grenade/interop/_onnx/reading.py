"""An ONNX model as a network."""

import os
import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx

import grenade as g
from grenade._base.shapes import MOST_AXES, Shape, as_inputs, as_shape, has_time, show
from grenade._base.types import FLOAT32, FLOAT64
from grenade._model.parameter import with_role
from grenade.interop._importing.formulas import kind_of
from grenade.interop._importing.graph import (
    FAILURES,
    ForeignGraph,
    ForeignInput,
    ForeignModel,
    ForeignNode,
    Source,
    Weight,
    is_causal_table,
)
from grenade.interop._importing.segments import Naming, Segments, source_of
from grenade.interop._onnx.evaluating import foreign_node, needed, reads
from grenade.interop._onnx.file import ModelFile, element_type
from grenade.interop._onnx.gates import GATES
from grenade.interop._onnx.operators import recurrent

# Floats at these inputs are settings, and not weights.
_SETTINGS = {
    **{"Resize": (1, 2), "Upsample": (1,), "Clip": (1, 2), "Pad": (2,), "Range": (0, 1, 2)},
    **{"Pow": (1,), "OneHot": (0, 1, 2), "Dropout": (1,), "Cast": (0,)},
}
_WHOLE = Source("", "Graph")

Uses = Mapping[str, set[tuple[str, int]]]
"""For each value, the operators that read it, and as which of their inputs."""


def read(path: str | os.PathLike[str], shape: Any) -> g.Network:
    try:
        with np.errstate(all="ignore"):
            segments = Segments(_model(ModelFile(Path(path)), shape))
            sources = (source_of(piece.spine, _WHOLE) for (piece,) in segments.pieces)
            return segments.network([Naming(source, _key) for source in sources])
    except FAILURES as error:
        raise ValueError(f"{os.fspath(path)}: {error}") from None


def _key(name: str) -> str:
    return re.sub(r"^[_./]+", "", str(name)[:200]) or "weight"


def _model(file: ModelFile, shape: Any) -> ForeignModel:
    initializers = {each.name: each for each in file.graph.initializer}
    declared = [each for each in file.graph.input if each.name not in initializers]
    if not declared or not file.graph.output:
        raise ValueError("the model has no input, or no output")
    inputs, input_names = _inputs(declared, shape)
    outputs = {f"[{each.name}]": each.name for each in file.graph.output}
    outputs = outputs if len(outputs) > 1 else {"": file.graph.output[0].name}

    nodes = needed(file.graph)
    wanted = (*(name for node in nodes for name in reads(node)), *outputs.values())
    arrays = {name: file.array(initializers[name]) for name in wanted if name in initializers}
    nodes = _without_copies(file, nodes, arrays)
    nodes = [recurrent.with_our_weights(file, node, arrays) for node in nodes]
    weights = _weights(nodes, arrays)
    batch = max(0, *(each.type.tensor_type.shape.dim[0].dim_value for each in declared))
    file.reserve(batch)
    graph = ForeignGraph(
        [_node(file, node, arrays, batch) for node in nodes],
        input_names,
        outputs,
        {name: name for name in weights},
        {name: array for name, array in arrays.items() if name not in weights},
        {},
    )
    graph.activations.update((n.writes[0], [n.sources[-1]]) for n in graph.nodes)

    taken = [element_type(each.type.tensor_type.elem_type) for each in declared]
    has_doubles = FLOAT64 in (*taken, *(array.dtype for array in arrays.values()))
    dtype = FLOAT64 if has_doubles and FLOAT32 not in taken else FLOAT32
    return ForeignModel("Graph", inputs, (graph,), weights, dtype, batch or None)


def _node(
    file: ModelFile, node: onnx.NodeProto, arrays: Mapping[str, Any], batch: int
) -> ForeignNode:
    is_bias = node.op_type == "Add" and any(name in arrays for name in node.input)
    squeezes_all = node.op_type == "Squeeze" and len(node.input) == 1 and not node.attribute
    return foreign_node(file, node)._replace(
        joins=is_bias or node.op_type == "Identity",
        reshapes=squeezes_all or (node.op_type == "Reshape" and batch > 1),
    )


def _without_copies(
    file: ModelFile, nodes: list[onnx.NodeProto], arrays: dict[str, Any]
) -> list[onnx.NodeProto]:
    """PyTorch's exporter writes a weight that happens to equal another as an Identity of that."""
    kept = []
    for node in nodes:
        is_plain = node.op_type == "Identity" and not node.domain and not node.attribute
        if is_plain and len(node.input) == len(node.output) == 1 and node.input[0] in arrays:
            arrays[node.output[0]] = arrays[node.input[0]]
            file.reserve(arrays[node.input[0]].size)
        else:
            kept.append(node)
    return kept


def _weights(nodes: list[onnx.NodeProto], arrays: Mapping[str, Any]) -> dict[str, Weight]:
    uses: Uses = defaultdict(set)
    for node in nodes:
        is_along_rows = not any(each.name == "axis" and each.i for each in node.attribute)
        kind = "" if node.op_type == "Gather" and not is_along_rows else node.op_type
        for number, name in enumerate(node.input):
            uses[name].add((kind, number))
        for name in reads(node)[len([*filter(None, node.input)]) :]:
            uses[name].add(("", 0))
    roles = {name: _role(array, uses[name]) for name, array in arrays.items()}
    return {
        name: Weight(with_role(g.Parameter(arrays[name].shape), role), arrays[name])
        for name, role in roles.items()
        if role
    }


def _role(array: Any, uses: set[tuple[str, int]]) -> str | None:
    """None for a constant."""
    if array.dtype.kind != "f" or not (array.ndim and array.size and uses):
        return None
    if any(number in _SETTINGS.get(kind, ()) for kind, number in uses):
        return None
    if any(kind in GATES and number > 4 for kind, number in uses) and not array.any():
        return None  # the zeros that a recurrence starts from
    if not any(kind in ("MatMul", "Gemm", "Conv") for kind, _ in uses) and is_causal_table(array):
        return None
    if any(kind == "BatchNormalization" and number > 2 for kind, number in uses):
        return "buffer"
    return "table" if uses == {("Gather", 0)} and array.ndim == 2 else "learned"


def _inputs(
    declared: list[onnx.ValueInfoProto], shape: Any
) -> tuple[dict[str, ForeignInput], dict[str, str]]:
    """Each input, and its name in the graph, by tag."""
    names = {each.name: _identifier(each.name) for each in declared}
    if len(set(names.values())) < len(declared):
        raise ValueError("two of its inputs have one name")
    tags = {name: f"[{own}]" if len(names) > 1 else "" for name, own in names.items()}
    given, inputs, clocks = _by_tag(shape, names, tags), {}, dict[str, str]()
    for each in declared:
        tag, tensor = tags[each.name], each.type.tensor_type
        own = _sample_shape(each, given.get(tag))
        first = clocks.setdefault(tensor.shape.dim[1].dim_param, tag) if has_time(own) else tag
        kind = kind_of(element_type(tensor.elem_type))
        inputs[tag] = ForeignInput(own, kind, None if first == tag else first)
    return inputs, {tag: name for name, tag in tags.items()}


def _identifier(name: str) -> str:
    if str(name).isidentifier():
        return name
    return re.sub(r"\W|^(?=\d)|^$", "_", str(name), flags=re.ASCII)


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
    if not 0 < len(axes) <= 1 + MOST_AXES:
        raise ValueError(f"{what} must declare a batch axis and at most {MOST_AXES} more")
    sizes = [max(axis.dim_value, 0) for axis in axes[1:]]
    is_empty = any(axis.HasField("dim_value") and not axis.dim_value for axis in axes[1:])
    if given is None and is_empty:
        raise ValueError(f"{what} declares an empty axis: use from_onnx(path, shape=...)")
    if given is None and 0 in sizes[1:]:
        free = sizes.index(0, 1) + 1
        raise ValueError(f"axis {free} of the input is free: use from_onnx(path, shape=...)")
    shape = given or (as_shape([size or "time" for size in sizes]) if sizes else ())
    if len(shape) != len(sizes) or any(a and a != b for a, b in zip(sizes, shape, strict=True)):
        wanted = f"({', '.join(str(size or 'any') for size in sizes)})"
        raise ValueError(f"the model takes samples of shape {wanted}, not {show(shape)}")
    return shape
