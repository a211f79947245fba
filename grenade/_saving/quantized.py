"""The matrices of a quantized network in a file: int8 under their own keys, and their scales."""

from collections.abc import Iterator

import numpy as np

from grenade._base.quantization import MOST_DEPTH, Quantized
from grenade._base.types import FLOAT32
from grenade._model.spec import ModelSpec
from grenade._running.packing import Packed
from grenade._running.quantizing import int8_matrices, packed_int8
from grenade._running.weights import Weights
from grenade._saving.container import Arrays
from grenade._saving.values import field

_SCALES = "scales/"


def describe(spec: ModelSpec) -> dict[str, int]:
    """For each matrix, the axis along which it has a scale for each place."""
    return {key: 0 if transposed else 1 for key, transposed in spec.in_int8.items()}


def arrays_of(weights: Weights) -> Arrays:
    arrays: Arrays = {}
    for key, (values, scales) in int8_matrices(weights).items():
        arrays |= {key: values if weights.spec.in_int8[key] else values.T, _SCALES + key: scales}
    return arrays


def read_in_int8(description: object) -> dict[str, bool]:
    axes = field(description, "quantized", dict, {})
    if any(axis not in (0, 1) for axis in axes.values()):
        raise ValueError(f"its description has quantized = {axes!r:.80}")
    return {key: axis == 0 for key, axis in axes.items()}


def take_packed(arrays: Arrays, spec: ModelSpec) -> Packed:
    """Moves them out of `arrays`. Their memory is allocated only once they are known to fill it."""
    for key, transposed in spec.in_int8.items():
        entry = spec.parameters.entries.get(key)
        if entry is None or len(entry.shape) != 2 or entry.transposed:
            raise ValueError(f"its description quantizes {key!r:.80}, which is no such matrix")
        outputs, depth = entry.shape if transposed else entry.shape[::-1]
        values, scales = arrays.get(key), arrays.get(_SCALES + key)
        if values is None or values.shape != entry.shape or values.dtype != np.int8:
            raise ValueError(f"{key!r} must be int8 {entry.shape}")
        if depth > MOST_DEPTH or not values.size or values.min() < -127:
            raise ValueError(f"{key!r} must have 1 to {MOST_DEPTH:,} inputs, from -127 to 127")
        if scales is None or (scales.shape, scales.dtype) != ((outputs,), FLOAT32):
            raise ValueError(f"{_SCALES + key!r} must be float32 {(outputs,)}")
        if not np.isfinite(scales).all():
            raise ValueError(f"{_SCALES + key!r} must be finite")

    def taken() -> Iterator[tuple[str, Quantized]]:
        for key, transposed in spec.in_int8.items():
            values = arrays.pop(key)
            yield key, Quantized(values if transposed else values.T, arrays.pop(_SCALES + key))

    return packed_int8(spec, taken())
