"""The IDX format of MNIST and its relatives."""

import math
import os
import struct
import sys
from dataclasses import dataclass

import numpy as np
from jaxtyping import Real

from grenade.data._files import MEBIBYTE, ByteReader, open_source

_ELEMENT_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: "i2", 0x0C: "i4", 0x0D: "f4", 0x0E: "f8"}
_MAX_AXES = 64  # NumPy's limit
_GZIP_ALLOWANCE = 256 * MEBIBYTE


def read_idx(path: str | os.PathLike[str]) -> Real[np.ndarray, "..."]:
    """Read an IDX file, gzipped or not, whatever its name.

    The array has the file's shape, such as `(60000, 28, 28)`, and its element type (uint8, int8,
    int16, int32, float32 or float64) in native byte order.

    Raises `ValueError` if the file is not IDX, or holds more or less than its header declares.

    Args:
        path: A file in the format of MNIST.

    Examples:
        >>> from pathlib import Path
        >>> _ = Path("labels").write_bytes(bytes([0, 0, 8, 1, 0, 0, 0, 3, 7, 2, 1]))
        >>> g.data.read_idx("labels").tolist()
        [7, 2, 1]
    """
    with open_source(path, allowance=_GZIP_ALLOWANCE) as source:
        header = _read_header(source)
        source.check_expansion(header.size + header.body_size)
        if source.size is not None:
            header.check_body_size(source.size - header.size)
        array = _read_body(source, header)
    return array.byteswap(inplace=True) if sys.byteorder == "little" else array


@dataclass(frozen=True)
class _Header:
    dtype: np.dtype
    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        return 4 + 4 * len(self.shape)

    @property
    def body_size(self) -> int:
        return self.dtype.itemsize * math.prod(self.shape)

    def check_body_size(self, found: int) -> None:
        declared = f"the header declares {self.dtype} {self.shape}, or {self.body_size:,} bytes"
        if found < self.body_size:
            raise ValueError(f"it is truncated: {declared}, but only {found:,} follow")
        if found > self.body_size:
            raise ValueError(f"it has trailing bytes: {declared}, but more follow")


def _read_header(source: ByteReader) -> _Header:
    magic = source.read(4)
    if not magic:
        raise ValueError("it is empty")
    if len(magic) < 4 or magic[:2] != b"\0\0":
        raise ValueError(f"it is not an IDX file: it starts with {magic!r}")
    code, axes = magic[2:]
    if code not in _ELEMENT_TYPES:
        raise ValueError(f"it is not an IDX file: 0x{code:02X} is no element type")
    if axes > _MAX_AXES:
        raise ValueError(f"it declares {axes} axes, past the limit of {_MAX_AXES}")
    lengths = source.read(4 * axes)
    if len(lengths) < 4 * axes:
        raise ValueError("it is truncated inside its header")
    header = _Header(np.dtype(_ELEMENT_TYPES[code]), struct.unpack(f">{axes}I", lengths))
    if header.dtype.itemsize * math.prod(filter(None, header.shape)) > sys.maxsize:
        raise ValueError(f"it declares the shape {header.shape}, which no array can have")
    return header


def _read_body(source: ByteReader, header: _Header) -> Real[np.ndarray, "..."]:
    """The elements, still big-endian. The array grows as they arrive, since a header can lie."""
    array = np.empty(0, header.dtype)
    filled = 0
    while chunk := source.read(min(MEBIBYTE, header.body_size - filled)):
        end = filled + len(chunk)
        if end > array.nbytes:
            array.resize(min(2 * end, header.body_size) // array.itemsize + 1, refcheck=False)
        array.view(np.uint8)[filled:end] = np.frombuffer(chunk, np.uint8)
        filled = end
    header.check_body_size(filled + len(source.read(1)))
    array.resize(header.shape, refcheck=False)
    return array
