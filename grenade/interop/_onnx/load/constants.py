"""Operators on constants, which exporters use to work out shapes and to rearrange weights."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from grenade.interop._onnx.load import shapes
from grenade.interop._onnx.load.file import element_type
from grenade.interop._onnx.load.sizes import MOST_RANK, Free, fixed, product, quotient
from grenade.interop._onnx.load.step import NodeReader, Operator, Value, Zeros

_Kinds = onnx.AttributeProto


def as_constant(result: Any) -> NDArray[Any]:
    """An array, of objects only if some of them are free sizes."""
    array = np.asarray(result)
    if array.ndim > MOST_RANK or (array.dtype == object and array.size > 2 * MOST_RANK):
        raise ValueError("it gives more axes or sizes than any shape has")
    is_plain = array.dtype == object and not any(isinstance(size, Free) for size in array.flat)
    return array.astype(np.int64) if is_plain else array


def _constant(step: NodeReader) -> Value:
    if (tensor := step.attribute("value", _Kinds.TENSOR)) is not None:
        return step.file.array(tensor)
    for name, kind, dtype in (
        ("value_int", _Kinds.INT, np.int64),
        ("value_ints", _Kinds.INTS, np.int64),
        ("value_float", _Kinds.FLOAT, np.float32),
        ("value_floats", _Kinds.FLOATS, np.float32),
    ):
        if (found := step.attribute(name, kind)) is not None:
            return np.array(found, dtype)
    raise ValueError("only a dense array of numbers is supported")


def _filled(step: NodeReader, values: NDArray[Any], index: int) -> Value:
    sizes = step.sizes(index)
    if any(isinstance(size, Free) for size in sizes):
        step.file.reserve(values.size)
        if values.any():
            raise ValueError("a constant whose shape depends on the input must be zeros")
        return Zeros()
    shape = np.broadcast_shapes(values.shape, tuple(map(fixed, sizes)))
    step.file.reserve(math.prod(shape))
    return as_constant(np.broadcast_to(values, shape))


def _constant_of_shape(step: NodeReader) -> Value:
    given = step.attribute("value", _Kinds.TENSOR)
    value = np.zeros((), np.float32) if given is None else step.file.array(given).reshape(())
    return _filled(step, value, 0)


def _rearranging(rearrange: Callable[[NodeReader, NDArray[Any]], Any]) -> Operator:
    def operator(step: NodeReader) -> Value:
        return as_constant(rearrange(step, step.constant(0)))

    return operator


def _reshape(step: NodeReader, array: NDArray[Any]) -> Any:
    step.file.reserve(0 if array.flags.c_contiguous else array.size)
    sizes = shapes.RESHAPES[step.node.op_type](step, array.shape)
    return array.reshape([fixed(size) for size in sizes])


def _slice(step: NodeReader) -> Value:
    if isinstance(step.value(0), Zeros):
        shapes.slices(step, MOST_RANK)
        return Zeros()
    array = step.constant(0)
    cuts = shapes.slices(step, array.ndim)
    return as_constant(array[tuple(cuts.get(axis, slice(None)) for axis in range(array.ndim))])


def _gather(step: NodeReader, array: NDArray[Any]) -> Any:
    indices, axis = step.constant(1), step.setting("axis", 0)
    step.file.reserve(array.size + indices.size * array.size // max(array.shape[axis], 1))
    if not array.size:
        raise ValueError("its input 0 is empty")
    return np.take(array, indices, axis)


def _cast(step: NodeReader, array: NDArray[Any]) -> Any:
    dtype = element_type(step.setting("to", 0))
    step.setting("saturate", 1)  # It is for 8-bit floats only.
    step.file.reserve(array.size)
    return array if array.dtype == object and dtype.kind == "i" else array.astype(dtype)


def _concat(step: NodeReader) -> Value:
    arrays = [step.constant(index) for index in range(len(step.node.input))]
    step.file.reserve(sum(array.size for array in arrays))
    if len({array.dtype.kind.replace("O", "i") for array in arrays}) != 1:
        raise ValueError("its inputs must be of one type")
    return as_constant(np.concatenate(arrays, step.setting("axis", 0)))


def _divide(above: NDArray[Any], below: NDArray[Any]) -> Any:
    """ONNX's division of integers rounds towards zero."""
    return above / below if above.dtype.kind == "f" else (above - np.fmod(above, below)) // below


def _arithmetic(step: NodeReader) -> Value:
    first, second, name = step.constant(0), step.constant(1), step.node.op_type
    step.file.reserve(math.prod(np.broadcast_shapes(first.shape, second.shape)))
    if name == "Mod":
        step.choice("fmod", 0)
    if object not in (first.dtype, second.dtype):
        return as_constant(_ARITHMETIC[name](first, second))
    if not {first.dtype.kind, second.dtype.kind} <= set("iO"):
        raise ValueError("a free size can only meet integers")
    pairs = np.broadcast_arrays(first.astype(object), second.astype(object))
    results = as_constant(pairs[0]).astype(object)
    for index in np.ndindex(results.shape):
        left, right = (sizes.item(index) for sizes in pairs)
        results[index] = product([left, right]) if name == "Mul" else quotient(left, right)
        if name not in ("Mul", "Div") or results[index] is None:
            raise ValueError("a free size can only be multiplied, or divided exactly")
    return as_constant(results)


_ARITHMETIC: dict[str, Callable[[NDArray[Any], NDArray[Any]], Any]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": _divide,
    "Mod": np.mod,
}

OPERATORS: dict[str, Operator] = {
    "Constant": _constant,
    "ConstantOfShape": _constant_of_shape,
    "Expand": lambda step: _filled(step, step.constant(0), 1),
    "Identity": lambda step: step.value(0),
    "Shape": _rearranging(lambda step, x: np.array(shapes.sizes_asked(step, x.shape), np.int64)),
    "Transpose": _rearranging(lambda step, x: x.transpose(shapes.permutation(step, x.ndim))),
    "Gather": _rearranging(_gather),
    "Cast": _rearranging(_cast),
    "Slice": _slice,
    "Concat": _concat,
    **dict.fromkeys(shapes.RESHAPES, _rearranging(_reshape)),
    **dict.fromkeys(_ARITHMETIC, _arithmetic),
}
