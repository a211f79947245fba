"""A network as an ONNX model: its inputs and outputs, and what its program keeps whole."""

import os
from typing import Any

import numpy as np
import onnx
from onnx import helper

import grenade as g
from grenade._base.naming import name_in
from grenade._base.shapes import sizes_of
from grenade._base.sizes import BATCH, symbol
from grenade._base.types import INT64
from grenade._lowering.decompose import always, decomposing
from grenade._lowering.lower import Lowering, NativeOp
from grenade._model.spec import ModelSpec
from grenade._model.tree import Node
from grenade._program import Array, Trace, Type
from grenade._program.primitives.normalization import NormalizeBatch, NormalizeRows
from grenade._program.primitives.padding import Mask
from grenade._program.primitives.sequences import Reverse
from grenade._program.primitives.windows import Convolve, PoolAverage, PoolMaximum
from grenade._program.types import Axes
from grenade._saving.atomic import replacing
from grenade.interop._onnx.export_recurrent import FUSIONS
from grenade.interop._onnx.program import ProgramWriter
from grenade.interop._onnx.writer import OnnxValue, Writer
from grenade.interop._program import (
    only_indexes,
    output_sizes,
    steps_to_pad_to,
    tags_with_lengths,
    traced,
)

_OPSET = 20
_LARGEST_MODEL = 2**31 - 2**24  # Protobuf's limit, less room for the nodes.

_decompose = decomposing(
    whole={
        Convolve: always,
        # ONNX Runtime refuses pads as wide as the kernel, which a dilated window may have.
        PoolMaximum: lambda own, x: all(max(w.before, w.after) < w.taps for w in own.windows),
        PoolAverage: always,
        NormalizeBatch: lambda own, x, weight, bias, mean, *_: mean is not None,
        # ONNX Runtime 1.22 refuses a single feature.
        NormalizeRows: lambda own, x, *_: own.centres and x.shape[-1] != 1,
        Mask: always,
        Reverse: always,
    },
    fusions=FUSIONS,
)


class _IdleDropout(NativeOp):
    """A Dropout in inference mode. It changes nothing, but drops again if the file is trained."""

    rate: float

    rule = "idle_dropout"
    only_moves = True

    def type(self, x: Array) -> Type:
        return x.type

    def mixed_axes(self, x: Array) -> Axes:
        return ()


class _TraceWithDropout(Trace):
    def leave_layer(self, node: Node, y: Any) -> Any:
        if type(node.layer) is not g.Dropout or node.frozen or self.decomposes:
            return y
        has_ratio = 0 < np.float32(rate := node.layer.rate) < 1  # ONNX has no ratio of 1
        return _IdleDropout(rate)(y) if has_ratio else y


def write(net: g.Layer, path: str | os.PathLike[str], *, lengths: bool) -> None:
    if (size := net._ready.parameters.nbytes + net._ready.buffers.nbytes) > _LARGEST_MODEL:
        raise ValueError(f"an ONNX file holds under 2 GiB, and the weights take {size:,} bytes")
    model = helper.make_model_gen_version(
        _graph(net, _inputs_with_lengths(net._ready.spec, asked=lengths)),
        opset_imports=[helper.make_opsetid("", _OPSET)],
        producer_name="grenade",
        producer_version=g.__version__,
    )
    with replacing(path) as file:
        file.write(model.SerializeToString())


def _inputs_with_lengths(spec: ModelSpec, *, asked: bool) -> list[str]:
    """Their tags. Unasked, only a time axis has any, in a network with a module or attention."""
    kinds = g.Module | g.MultiHeadAttention | g.TransformerBlock
    if not asked and not any(isinstance(node.layer, kinds) for node in spec.nodes):
        return []
    return [tag for tag in tags_with_lengths(spec) if asked or tag in spec.fewest_steps]


def _graph(net: g.Layer, padded: list[str]) -> onnx.GraphProto:
    spec, writer = net._ready.spec, Writer()
    dtypes = [INT64 if only_indexes(spec, tag) else spec.dtype for tag in spec.inputs]
    trace, _ = traced(
        spec, "ONNX", _decompose, padded=padded, dtypes=dtypes, trace_type=_TraceWithDropout
    )
    lowering = Lowering(spec, "ONNX")
    lowering.lower(trace.equations)

    ports: dict[str, OnnxValue] = {}
    for (tag, shape), dtype in zip(spec.inputs.items(), dtypes, strict=True):
        x = OnnxValue(writer, (BATCH, *sizes_of(shape)), dtype, name_in(tag) or "input")
        ports["x" + tag], writer.symbols["time" + tag] = x, (x, 1)
        writer.symbols.setdefault("batch", (x, 0))
    inputs, given_symbols = [*ports.values()], dict(writer.symbols)
    for tag in padded:
        name = f"{name_in(tag)}_lengths" if tag else "lengths"
        inputs.append(OnnxValue(writer, (symbol(name),), INT64, name, array=np.zeros(0, INT64)))
        ports["lengths" + tag] = _given_or_full(inputs[-1], ports["x" + tag])
    short = steps_to_pad_to(spec)
    for tag, fewest in short.items():
        ports["x" + tag] = _padded_to(fewest, ports["x" + tag])
        writer.symbols["time" + tag] = ports["x" + tag], 1

    ProgramWriter(writer, net, ports).write(lowering.steps)

    writer.layer, writer.symbols, outputs = "", given_symbols, {}
    for tag in spec.outputs:
        y, name = ports["y" + tag], name_in(tag) or "output"
        for axis, size in enumerate(output_sizes(spec, tag) if short else (), 1):
            if not isinstance(size, int):
                y = writer.emit("Slice", y, writer.sizes(0), writer.sizes(size), writer.sizes(axis))
        outputs[f"{name}_output" if any(x.name == name for x in inputs) else name] = y
    return writer.graph(type(net).__name__, inputs, outputs)


def _given_or_full(lengths: OnnxValue, x: OnnxValue) -> OnnxValue:
    """The optional input is empty by default, and the full lengths follow it."""
    writer = x.writer
    both = writer.concatenate([lengths, writer.expand(writer.sizes(x.shape[1]), [BATCH])], 0)
    return writer.emit("Slice", both, writer.sizes(0), writer.sizes(BATCH), shape=[BATCH])


def _padded_to(steps: int, x: OnnxValue) -> OnnxValue:
    writer, axes = x.writer, x.writer.constant([1])
    missing = (steps - writer.sizes(x.shape[1])).map("Max", 0)
    return writer.emit("Pad", x, writer.concatenate([writer.sizes(0), missing], 0), None, axes)
