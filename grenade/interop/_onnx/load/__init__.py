"""An ONNX model as a network of ordinary layers, if it is one.

Nodes are taken in order. Each gives either a constant or a `Tensor`, which is a view of some
layer's output. The layers that lead to the model's output are then nested into blocks.
"""

import onnx

from grenade._base.shapes import MOST_AXES, Shape, as_shape, show
from grenade._base.types import FLOAT32, FLOAT64, FloatType
from grenade._network import Network
from grenade.interop._onnx.load import (
    constants,
    formulas,
    movement,
    pointwise,
    recurrent,
    windows,
)
from grenade.interop._onnx.load.assembly import LayerVertex, layers_up_to
from grenade.interop._onnx.load.file import OWN_DOMAIN, ModelFile
from grenade.interop._onnx.load.sizes import BATCH, Size, size_of
from grenade.interop._onnx.load.step import NodeReader, Operator, Refusal, Value
from grenade.interop._onnx.load.tensor import Tensor

_OPERATORS: dict[str, Operator] = (
    movement.OPERATORS | pointwise.OPERATORS | recurrent.OPERATORS | windows.OPERATORS
)
_FLOATS: dict[int, FloatType] = {onnx.TensorProto.FLOAT: FLOAT32, onnx.TensorProto.DOUBLE: FLOAT64}
_INTEGERS = onnx.TensorProto.INT32, onnx.TensorProto.INT64


def as_layers(file: ModelFile, shape: Shape | None) -> Network:
    values = {given.name: _initializer(file, given) for given in file.graph.initializer}
    inputs = [given for given in file.graph.input if given.name not in values]
    if len(inputs) != 1 or len(file.graph.output) != 1:
        found = f"{len(inputs)} and {len(file.graph.output)}"
        raise ValueError(f"a network has one input and one output, and the model has {found}")
    output = file.graph.output[0]
    if (dtype := _FLOATS.get(output.type.tensor_type.elem_type)) is None:
        raise ValueError("the output must be float32 or float64")
    x = values[inputs[0].name] = _input(inputs[0], shape, dtype)
    producers: dict[str, onnx.NodeProto] = {}
    for node in file.graph.node:
        results = _evaluate(NodeReader(node, values, file, dtype), producers)
        for index, name in enumerate(node.output):
            if name in values:
                raise ValueError(f"the value {name!r:.80} is defined twice")
            if name:
                values[name], producers[name] = results[min(index, len(results) - 1)], node
    y = values.get(output.name)
    if isinstance(y, Refusal):
        raise ValueError(y.reason)
    if not isinstance(y, Tensor):
        raise ValueError("the input does not reach the output")
    return Network(x.vertex.shape, *layers_up_to(_output(y)), dtype=dtype)


def _initializer(file: ModelFile, tensor: onnx.TensorProto) -> Value:
    try:
        return file.array(tensor)
    except ValueError as error:  # It matters only if the output depends on it.
        return Refusal(str(error))


def _input(declared: onnx.ValueInfoProto, given: Shape | None, dtype: FloatType) -> Tensor:
    kind = declared.type.tensor_type
    if kind.elem_type not in _INTEGERS and _FLOATS.get(kind.elem_type) is not dtype:
        raise ValueError(f"the input must be {dtype}, like the output, or else int32 or int64")
    if not 1 < len(kind.shape.dim) <= 1 + MOST_AXES:
        raise ValueError(f"the input must declare a batch axis and 1 to {MOST_AXES} more")
    batch, *sizes = (max(axis.dim_value, 0) for axis in kind.shape.dim)
    if given is None and 0 in sizes[1:]:
        free = sizes.index(0, 1) + 1
        raise ValueError(f"axis {free} of the input is free: use from_onnx(path, shape=...)")
    shape = given or as_shape([size or "time" for size in sizes])
    if len(shape) != len(sizes) or any(a and a != b for a, b in zip(sizes, shape, strict=True)):
        wanted = f"({', '.join(str(size or 'any') for size in sizes)})"
        raise ValueError(f"the model takes samples of shape {wanted}, not {show(shape)}")
    samples: Size = batch or BATCH
    whole = (samples, *map(size_of, shape))
    is_integer = kind.elem_type in _INTEGERS
    return Tensor(LayerVertex.start(shape), samples, whole, tuple(range(len(whole))), is_integer)


def _evaluate(step: NodeReader, producers: dict[str, onnx.NodeProto]) -> list[Value]:
    """The node's outputs, then a refusal for any more. A refusal matters only if it is needed."""
    try:
        if step.node.domain not in OWN_DOMAIN:
            raise ValueError(f"operators of the domain {step.node.domain!r:.80} are not supported")
        if (whole := formulas.ending_in(step, producers)) is not None:
            return [whole]
        if refused := [value for value in step.given() if isinstance(value, Refusal)]:
            return [refused[0]]
        is_dynamic = any(isinstance(value, Tensor) for value in step.given())
        operator = (_OPERATORS if is_dynamic else constants.OPERATORS).get(step.node.op_type)
        if operator is None:
            known = step.node.op_type in _OPERATORS
            raise ValueError(f"the operator is not supported{' on constants' if known else ''}")
        results = operator(step)
        step.require_all_read()
    except (ValueError, TypeError, IndexError, OverflowError) as error:  # NumPy's among them
        return [step.refusal(str(error))]
    results = results if isinstance(results, list) else [results]
    return [*results, step.refusal(f"its output {len(results)} is not supported")]


def _output(y: Tensor) -> LayerVertex:
    if len(y.shape) < 2 or y.shape[0] != y.batch or not y.is_ordered(range(len(y.shape))):
        raise ValueError(
            f"the output {y} must be the batch and at least one more axis, with none transposed"
        )
    return y.vertex.viewed(y.as_shape(y.shape[1:]))
