"""Reads a model and its arrays, trusting no size or path that the file states."""

import math
import stat
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

OWN_DOMAIN = "", "ai.onnx"

_OLDEST_OPSET = 7  # The first with NumPy's broadcasting.
_NEWEST_OPSET = 29  # A later one may give any operator another meaning.
_LARGEST_FILE = 2**31
_MOST_NODES = 100_000
_MOST_AXES = 16
_FREE_ELEMENTS = 2**22
_ELEMENTS_PER_BYTE = 4

_TYPES: dict[int, tuple[str, str]] = {
    onnx.TensorProto.FLOAT: ("<f4", "float_data"),
    onnx.TensorProto.DOUBLE: ("<f8", "double_data"),
    onnx.TensorProto.INT32: ("<i4", "int32_data"),
    onnx.TensorProto.INT64: ("<i8", "int64_data"),
    onnx.TensorProto.BOOL: ("?", "int32_data"),
}


def element_type(code: int) -> np.dtype[Any]:
    if code not in _TYPES:
        known = code in onnx.TensorProto.DataType.values()
        name = onnx.TensorProto.DataType.Name(code) if known else code
        raise ValueError(f"elements of type {name} are not supported")
    return np.dtype(_TYPES[code][0])


def _size_of_file(path: Path) -> int:
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        raise ValueError(f"{path.name} is not a regular file")
    return status.st_size


class ModelFile:
    """The graph, and an allowance of memory in proportion to the files that it came from."""

    def __init__(self, path: Path) -> None:
        if (size := _size_of_file(path)) >= _LARGEST_FILE:
            raise ValueError("it is larger than the 2 GiB that an ONNX file can hold")
        try:
            model = onnx.ModelProto.FromString(path.read_bytes())
        except (DecodeError, UnicodeDecodeError):
            raise ValueError("it is not an ONNX model, or it is damaged") from None
        versions = [entry.version for entry in model.opset_import if entry.domain in OWN_DOMAIN]
        if not versions or not model.HasField("graph"):
            raise ValueError("it is not an ONNX model: it has no graph of ONNX's operators")
        self.graph, self.opset = model.graph, versions[0]
        if len(set(versions)) > 1:
            raise ValueError(f"it declares several opsets, {versions!r:.80}")
        if not _OLDEST_OPSET <= self.opset <= _NEWEST_OPSET:
            known = f"{_OLDEST_OPSET} to {_NEWEST_OPSET}"
            raise ValueError(f"its opset is {self.opset}, and only those from {known} are read")
        if len(self.graph.node) + len(self.graph.initializer) > _MOST_NODES:
            raise ValueError(f"it has more than {_MOST_NODES:,} nodes and arrays")
        self._directory = path.absolute().parent.resolve()
        self._allowance = _FREE_ELEMENTS + _ELEMENTS_PER_BYTE * size
        self._data_files: set[Path] = set()

    def reserve(self, elements: int) -> None:
        """To be called before making an array."""
        if elements > self._allowance:
            raise ValueError(f"{elements:,} more values are out of proportion to the model's size")
        self._allowance -= elements

    def array(self, tensor: onnx.TensorProto) -> NDArray[Any]:
        try:
            dtype, shape = element_type(tensor.data_type), tuple(tensor.dims)
            if len(shape) > _MOST_AXES or min(shape, default=0) < 0:
                raise ValueError(f"{shape!r:.80} is not a shape")
            count = math.prod(shape)
            if tensor.data_location == tensor.EXTERNAL:
                values = np.frombuffer(self._external(tensor, count, dtype.itemsize), dtype)
            elif tensor.HasField("raw_data"):
                values = np.frombuffer(tensor.raw_data, dtype)
            else:
                values = np.array(getattr(tensor, _TYPES[tensor.data_type][1]), dtype)
            if values.size != count:
                raise ValueError(f"it holds {values.size} values for a shape of {shape}")
            return values.reshape(shape)
        except ValueError as error:
            raise ValueError(f"the array {tensor.name!r:.80}: {error}") from None

    def _external(self, tensor: onnx.TensorProto, count: int, itemsize: int) -> bytes:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location, length = str(entries.get("location", "")), count * itemsize
        subject = f"its data file {location!r:.80}"
        try:
            path = (self._directory / location).resolve()
            if Path(location).is_absolute() or not path.is_relative_to(self._directory):
                raise ValueError(f"{subject} must be a relative path inside the model's directory")
            size, offset = _size_of_file(path), int(entries.get("offset", 0))
            if not 0 <= offset <= size - length or int(entries.get("length", length)) != length:
                raise ValueError(f"{subject} does not hold its {length:,} bytes at {offset}")
            if path not in self._data_files:
                self._data_files.add(path)
                self._allowance += _ELEMENTS_PER_BYTE * size
            self.reserve(count)
            with path.open("rb") as file:
                file.seek(offset)
                return file.read(length)
        except (OSError, RuntimeError) as error:  # RuntimeError is for a loop of links.
            raise ValueError(f"{subject} cannot be read: {error!s:.200}") from None
