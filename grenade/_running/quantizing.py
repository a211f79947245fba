"""Weights whose matrices are held in int8."""

from collections.abc import Iterable

from grenade._base.counters import new_draws
from grenade._base.quantization import MOST_DEPTH, Quantized
from grenade._base.tensors import Tensors
from grenade._base.types import FLOAT32
from grenade._model.spec import ModelSpec
from grenade._running.packing import Packed, memory_for
from grenade._running.weights import Weights


def quantize(weights: Weights) -> Weights:
    """Each matrix of a product or a look-up is rounded, if int8 can hold it."""
    floats = weights.spec
    parameters = Tensors(floats.parameters, weights.parameters)
    rounded, in_int8 = {}, {}
    for key, transposed in floats.quantizable.items():
        rows = parameters[key] if transposed else parameters[key].T
        if len(rows) and rows.shape[1] <= MOST_DEPTH and (found := Quantized.of(rows)):
            rounded[key], in_int8[key] = found, transposed
    spec = ModelSpec(floats.description, floats.shape, FLOAT32, "int8", in_int8)
    return weights.without_optimizer()._replace(
        spec=spec,
        parameters=spec.parameters.gather(parameters, FLOAT32),
        buffers=spec.buffers.gather(Tensors(floats.buffers, weights.buffers), FLOAT32),
        draws=new_draws(),
        packed=packed_int8(spec, rounded.items()),
    )


def packed_int8(spec: ModelSpec, matrices: Iterable[tuple[str, Quantized]]) -> Packed:
    memory = memory_for(spec.quantized)
    for key, matrix in matrices:
        matrix.pack(memory[spec.quantized[key].start : spec.quantized[key].end])
    return Packed(memory)


def int8_matrices(weights: Weights) -> dict[str, Quantized]:
    memory = weights.packed.memory
    return {
        key: Quantized.unpacked(memory[own.start : own.end], own.outputs, own.depth)
        for key, own in weights.spec.quantized.items()
    }
