"""Matrices in int8, with a scale for each row, and the layout in which the engine reads them."""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from grenade._base.types import Floats

_GROUP, _QUAD = 16, 4
MOST_DEPTH = 2**16
"""A longer sum of products could overflow 32 bits."""


class Quantized(NamedTuple):
    """Each row of the matrix is about its scale times its values, which are from -127 to 127."""

    values: NDArray[np.int8]
    scales: NDArray[np.float32]

    @classmethod
    def of(cls, rows: Floats) -> Self | None:
        """None if they cannot be held, or if their scales would be as large as they are."""
        with np.errstate(over="ignore"):
            largest = np.maximum(rows.max(1, initial=0), -rows.min(1, initial=0))
            scales = largest.astype(np.float32) / np.float32(127)
        if rows.shape[1] < 2 or not np.isfinite(scales).all():
            return None
        steps = rows / np.where(scales > 0, scales, 1)[:, None]
        return cls(np.rint(steps, out=steps).clip(-127, 127, out=steps).astype(np.int8), scales)

    def pack(self, memory: NDArray[np.uint8]) -> None:
        outputs, depth = self.values.shape
        groups = memory.view(_group(depth))
        rows, columns = _GROUP * len(groups), _QUAD * groups["quads"].shape[1]
        values = np.zeros((rows, columns), np.int8)
        values[:outputs, :depth] = self.values
        groups["scales"] = np.pad(self.scales, (0, rows - outputs)).reshape(-1, _GROUP)
        groups["sums"] = values.sum(1, dtype=np.int32).reshape(-1, _GROUP)
        groups["quads"] = values.view(np.int32).reshape(len(groups), _GROUP, -1).swapaxes(1, 2)

    @classmethod
    def unpacked(cls, memory: NDArray[np.uint8], outputs: int, depth: int) -> Self:
        groups = memory.view(_group(depth))
        quads = np.ascontiguousarray(groups["quads"].swapaxes(1, 2))
        values = quads.view(np.int8).reshape(_GROUP * len(groups), -1)
        return cls(values[:outputs, :depth], groups["scales"].ravel()[:outputs])


def packed_bytes(outputs: int, depth: int) -> int:
    return -(-outputs // _GROUP) * _group(depth).itemsize


def _group(depth: int) -> np.dtype[Any]:
    """A `Group` of cpp/kernels/matmul/quantized.cpp. A quad is four values of one output."""
    quads = -(-depth // _QUAD), _GROUP
    return np.dtype([("scales", "f4", _GROUP), ("sums", "i4", _GROUP), ("quads", "i4", quads)])
