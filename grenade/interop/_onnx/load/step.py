"""One node, with checked access to its inputs and attributes. What is left unread is refused."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np
import onnx
from numpy.typing import NDArray

from grenade._base.shapes import Shape
from grenade._base.types import Floats, FloatType
from grenade.interop._layers import holding
from grenade.interop._onnx.load.file import ModelFile
from grenade.interop._onnx.load.sizes import MOST_RANK, Size, fixed
from grenade.interop._onnx.load.tensor import Tensor
from grenade.layers._layer import Layer

_Setting = TypeVar("_Setting")
_Kinds = onnx.AttributeProto


@dataclass(frozen=True)
class Refusal:
    """Stands for a value that cannot be had."""

    reason: str


class Zeros:
    """Zeros whose shape depends on the batch: of use only as a recurrent layer's first state."""


Value: TypeAlias = Tensor | NDArray[Any] | Zeros | Refusal
"""An array of objects holds sizes, of which some are free."""
Operator: TypeAlias = Callable[["NodeReader"], Value | list[Value]]


def as_written(number: float) -> float:
    """The shortest decimal that rounds to this float32: 1e-05, not 9.999999747378752e-06."""
    return float(str(np.float32(number)))


class NodeReader:
    def __init__(
        self, node: onnx.NodeProto, values: Mapping[str, Value], file: ModelFile, dtype: FloatType
    ) -> None:
        self.node, self.values, self.file, self.dtype = node, values, file, dtype
        self._attributes = {attribute.name: attribute for attribute in node.attribute}
        self._unread = {index for index, name in enumerate(node.input) if name}

    @property
    def subject(self) -> str:
        name = self.node.name or next(iter(self.node.output), "")
        return f"node {name!r:.80} ({self.node.op_type!s:.80})"

    def refusal(self, reason: str) -> Refusal:
        return Refusal(f"{self.subject}: {reason}")

    def require_all_read(self) -> None:
        for name in self._attributes:
            raise ValueError(f"its attribute {name!r:.80} is not supported")
        if self._unread:
            raise ValueError(f"its input {min(self._unread)} is not supported")

    def given(self) -> list[Value]:
        for name in self.node.input:
            if name and name not in self.values:
                raise ValueError(f"no earlier node gives its input {name!r:.80}")
        return [self.values[name] for name in self.node.input if name]

    def has(self, index: int) -> bool:
        return index < len(self.node.input) and bool(self.node.input[index])

    def value(self, index: int) -> Value:
        if not self.has(index):
            raise ValueError(f"its input {index} is missing")
        self._unread.discard(index)
        return self.values[self.node.input[index]]

    def tensor(self, index: int = 0) -> Tensor:
        if not isinstance(found := self.value(index), Tensor):
            raise ValueError(f"its input {index} must come from the model's input")
        return found

    def reals(self, index: int = 0) -> Tensor:
        if (found := self.tensor(index)).is_integer:
            raise ValueError("arithmetic on integers is not supported")
        return found

    def constant(self, index: int) -> NDArray[Any]:
        if not isinstance(found := self.value(index), np.ndarray):
            raise ValueError(f"its input {index} must be a constant")
        return found

    def weights(self, index: int, rank: int | None = None) -> Floats:
        array = self.constant(index)
        if array.dtype != self.dtype or rank not in (None, array.ndim):
            wanted = f"{self.dtype}" + ("" if rank is None else f" with {rank} axes")
            raise ValueError(f"its input {index} must be {wanted}, not {array.dtype} {array.shape}")
        return array

    def optional_weights(self, index: int, rank: int | None = None) -> Floats | None:
        return self.weights(index, rank) if self.has(index) else None

    def sizes(self, index: int) -> list[Size]:
        array = self.constant(index)
        if array.dtype.kind not in "iO" or array.ndim > 1 or array.size > 2 * MOST_RANK:
            raise ValueError(f"its input {index} must be a short list of integers")
        return list(array.ravel().tolist())

    def integers(self, name: str, index: int | None = None) -> list[int]:
        """An attribute, or the input that it became in later opsets. Empty if it is absent."""
        if index is not None and self.has(index):
            return [fixed(size) for size in self.sizes(index)]
        found = list(self.attribute(name, _Kinds.INTS) or [])
        if len(found) > 2 * MOST_RANK:
            raise ValueError(f"its attribute {name!r} must be a short list")
        return found

    def attribute(self, name: str, kind: int) -> Any:
        if (found := self._attributes.pop(name, None)) is None:
            return None
        if found.type != kind:
            raise ValueError(f"its attribute {name!r} has the wrong type")
        return onnx.helper.get_attribute_value(found)

    def setting(self, name: str, default: _Setting) -> _Setting:
        """An attribute that is an int, a float or a str, like its default."""
        kinds = {int: _Kinds.INT, float: _Kinds.FLOAT, str: _Kinds.STRING}
        found = self.attribute(name, kinds[type(default)])
        found = found.decode(errors="replace") if isinstance(found, bytes) else found
        found = as_written(found) if isinstance(found, float) else found
        return default if found is None else cast(_Setting, found)

    def choice(self, name: str, default: _Setting, *supported: _Setting) -> _Setting:
        """A setting that must be one of those `supported`; if none is listed, its default."""
        if (found := self.setting(name, default)) not in (supported or [default]):
            raise ValueError(f"{name}={found!r:.80} is not supported")
        return found

    def flag(self, name: str, *, default: bool = False) -> bool:
        return bool(self.choice(name, int(default), 0, 1))

    def weighted(self, layer: Layer, shape: Shape, **arrays: object) -> Layer:
        layer.output_shape(shape)
        declared = layer._declare(shape).values()
        self.file.reserve(sum(math.prod(entry.shape) for entry in declared))
        return holding(layer, shape, self.dtype, arrays)
