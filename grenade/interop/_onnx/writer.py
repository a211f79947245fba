"""Collects the nodes and constants of an ONNX graph."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from grenade._base.shapes import Shape, show
from grenade._base.types import ArrayLike, Floats
from grenade._model.tree import Node
from grenade.layers._layer import Layer


def batch_of(name: str, element_type: int, shape: Shape) -> onnx.ValueInfoProto:
    sizes = [axis if isinstance(axis, int) else show((axis,))[1:-2] for axis in shape]
    return helper.make_tensor_value_info(name, element_type, ["batch", *sizes])


class Writer:
    """Values are known by their names. Between layers, each has the batch as its first axis."""

    def __init__(self, net: Layer) -> None:
        self.dtype = net.dtype
        self.element_type: int = helper.np_dtype_to_tensor_dtype(net.dtype)
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self._numbers = itertools.count()
        self._arrays = {**net.parameters, **net.buffers}

    def emit(self, operator: str, *inputs: str, result: int = 0, **attributes: Any) -> str:
        """Adds a node, and returns the name of its output number `result`."""
        name = f"{operator}_{next(self._numbers)}"
        outputs = [f"{name}:{index}" for index in range(result + 1)]
        given = list(inputs)
        while given and not given[-1]:
            given.pop()
        self.nodes.append(helper.make_node(operator, given, outputs, name, **attributes))
        return outputs[-1]

    def array(self, node: Node, name: str) -> Floats:
        return self._arrays[node.key(name)]

    def weights(self, node: Node, name: str, default: ArrayLike | None = None) -> str:
        """A layer's array under its own key. If it has none: the default, or an absent input."""
        array = self._arrays.get(node.key(name), default)
        return "" if array is None else self.floats(array, node.key(name))

    def floats(self, values: ArrayLike, name: str = "") -> str:
        return self._constant(np.asarray(values, self.dtype), name)

    def integers(self, values: int | Sequence[int]) -> str:
        return self._constant(np.asarray(values, np.int64), "")

    def _constant(self, array: np.ndarray, name: str) -> str:
        name = name or f"constant_{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(array, name))
        return name

    def reshape(self, x: str, sizes: Sequence[int | str]) -> str:
        """A size of 0, or "time", keeps the axis that is in that place."""
        return self.emit("Reshape", x, self.integers([0 if s == "time" else int(s) for s in sizes]))

    def transpose(self, x: str, *order: int) -> str:
        return self.emit("Transpose", x, perm=order)

    def pad(self, image: str, pads: list[int]) -> str:
        """Zeros above, to the left, below and to the right."""
        # With no axes, ONNX Runtime 1.22 to 1.31 fold this into a MaxPool, which pads with -inf.
        return self.emit("Pad", image, self.integers(pads), "", self.integers([2, 3]))

    def cut(self, x: str, axes: list[int], starts: list[int], stops: list[int]) -> str:
        return self.emit("Slice", x, *map(self.integers, (starts, stops, axes)))
