"""The ONNX nodes for each operation of a lowered program."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from grenade._base.sizes import Extent, Size, volume
from grenade._base.types import BOOL, FLOAT32, INT64
from grenade._base.window import Window
from grenade._lowering.lower import ExportedOp
from grenade.interop._onnx import functions
from grenade.interop._onnx.export_recurrent import write_recurrent
from grenade.interop._onnx.functions import where
from grenade.interop._onnx.writer import OnnxValue, Sizes, Writer
from grenade.layers._layer import Layer

_KEEP_BOOLEANS = ("reshape", "expand", "transpose", "slice", "detach", "cast", "map")


class ProgramWriter:
    """Booleans stay booleans until an operation needs them as the floats 0 and 1."""

    def __init__(self, writer: Writer, net: Layer, ports: dict[str, OnnxValue]) -> None:
        """`ports` has the inputs, and gets the outputs."""
        self._writer, self._ports, self._dtype = writer, ports, net.dtype
        self._nodes = {node.place: node for node in net._ready.spec.nodes}
        self._weights = {
            key: OnnxValue(writer, array.shape, net.dtype, key, np.asarray(array))
            for key, array in {**net.parameters, **net.buffers}.items()
        }
        self._values: dict[int, OnnxValue] = {}
        self._guarded: dict[OnnxValue, tuple[OnnxValue, Extent]] = {}
        """For checked indices: a cheaper form that a Gather from so many rows checks itself."""

    def write(self, ops: Sequence[ExportedOp]) -> None:
        for op in ops:
            node = self._nodes.get(op.place)
            self._writer.layer = node.position if node else ""
            inputs: list[Any] = [None if n is None else self._values[n] for n in op.inputs]
            if op.rule not in _KEEP_BOOLEANS:
                inputs = [x and self._numeric(x) for x in inputs]
            try:
                results = self._results(op, inputs)
            except NotImplementedError as error:
                raise ValueError(f"{op.place} cannot be written as ONNX: it uses {error}") from None
            self._values.update(zip(op.outputs, results, strict=True))

    def _numeric(self, x: OnnxValue) -> OnnxValue:
        return x.cast(self._dtype) if x.dtype == BOOL else x

    def _results(self, op: ExportedOp, inputs: list[Any]) -> list[OnnxValue]:
        if op.rule == "scan":
            return self._scan(inputs, op.shape[0], **op.settings)
        if op.rule == "recurrent":
            return write_recurrent(*inputs, **op.settings)
        dtype = self._dtype if op.dtype == "float" else np.dtype(op.dtype)
        return [self._result(op, dtype, *inputs) if inputs else self._source(op, dtype)]

    def _source(self, op: ExportedOp, dtype: np.dtype[Any]) -> OnnxValue:
        writer, settings = self._writer, op.settings
        match op.rule:
            case "input":
                return self._ports[settings["port"]]
            case "weight":
                return self._weights[settings["key"]]
            case "constant":
                return writer.constant(settings["array"], dtype)
            case "number" if isinstance(settings["value"], Size):
                return writer.scalar(settings["value"]).cast(dtype)
            case "number":
                return writer.constant(settings["value"], dtype)
            case "count":
                return writer.arange(op.shape[0])
            case "draw":
                operator = "RandomNormalLike" if settings["normal"] else "RandomUniformLike"
                return writer.emit(operator, writer.full(op.shape, 0, dtype))
        raise NotImplementedError(op.rule)

    def _result(self, op: ExportedOp, dtype: np.dtype[Any], x: OnnxValue, *rest: Any) -> OnnxValue:
        writer, settings, shape = self._writer, op.settings, op.shape
        match op.rule:
            case "output":
                return self._ports.setdefault(settings["port"], x)
            case "detach":
                return x
            case "cast":
                return functions.convert(x, dtype)
            case "map" if settings["function"] == "divide" and (mean := _mean(x, *rest)):
                return mean
            case "map":
                return functions.apply([x, *rest], self._dtype, **settings)
            case "reshape":
                return writer.reshape(x, shape)
            case "expand":
                return writer.expand(x, shape)
            case "transpose":
                return writer.transpose(x, *settings["order"])
            case "slice":
                return writer.slice(x, count=shape[settings["axis"]], **settings)
            case "concatenate":
                return writer.concatenate([x, *rest], **settings)
            case "mask":
                return _mask(x, *rest)
            case "reverse":
                return _reverse(x, *rest, **settings)
            case "slide_lengths":
                return _slide_lengths(x, **settings)
            case "reduce":
                return _reduce(x, shape, **settings)
            case "argsort":
                outputs = (shape, x.dtype), (shape, INT64)
                return writer.emit_many("TopK", [x, writer.sizes(shape[-1])], outputs, largest=0)[1]
            case "softmax":
                return writer.emit("Softmax", x, axis=-1)
            case "linear":
                matrix, bias = rest
                matrix = writer.swap(matrix, 0, 1) if settings["transposed"] else matrix
                y = writer.emit("MatMul", x, matrix, shape=shape)
                return y + bias if bias else y
            case "matmul":
                pairs = zip((x, *rest), settings["transposes"], strict=True)
                a, b = (writer.swap(each, -2, -1) if swaps else each for each, swaps in pairs)
                return writer.emit("MatMul", a, b, shape=shape)
            case "indices":
                return self._indices(x, **settings)
            case "require_indices":
                writer.checks.append(checked := self._indices(x, **settings))
                return checked
            case "gather":
                guarded, rows = self._guarded.get(rest[0], (None, None))
                indices = guarded if rows == x.shape[0] else rest[0]
                return writer.emit("Gather", x, indices, shape=shape)
            case "scatter":
                zeros, places = (
                    writer.full(shape, 0, dtype),
                    writer.reshape(rest[0], (x.shape[0], 1)),
                )
                return writer.emit("ScatterND", zeros, places, x, reduction="add")
            case "idle_dropout" if x.dtype.kind == "f":
                return writer.emit("Dropout", x, writer.constant(settings["rate"], dtype))
            case "idle_dropout":
                return x
            case "layer_norm":
                weight, bias = rest[0] or _filled(x, -1, 1), rest[1]
                return writer.emit("LayerNormalization", x, weight, bias, epsilon=settings["eps"])
            case "batch_norm":
                return _batch_norm(x, *rest, momentum=self._momentum(op), **settings)
            case "convolve":
                return _convolve(x, *rest, shape=shape, **settings)
            case "convolve_transposed":
                return _convolve_transposed(x, *rest, shape=shape, **settings)
            case "max_pool":
                return _pool(_max_pool, x, shape, **settings)
            case "average_pool":
                return _pool(_average_pool, x, shape, **settings)
        raise NotImplementedError(op.rule)

    def _momentum(self, op: ExportedOp) -> float:
        """A program in inference mode does not say, and a file that is trained again needs it."""
        node = self._nodes.get(op.place)
        return float(vars(node.layer).get("momentum", 0.1) if node else 0.1)

    def _indices(self, x: OnnxValue, *, rows: Extent) -> OnnxValue:
        """The only check in ONNX is Gather's, which lets negative indices wrap."""
        writer, indices = self._writer, x.cast(INT64)
        is_wrong = indices < 0
        if x.dtype.kind == "f":
            is_wrong |= ~indices.cast(x.dtype).equals(x)
        limit = writer.scalar(rows)
        row = (is_wrong | (indices >= limit)).cast(INT64)
        checked = indices + writer.emit("Gather", writer.constant([0]), row, shape=x.shape)
        self._guarded[checked] = where(is_wrong, limit, indices), rows
        return checked

    def _scan(self, inputs: list[OnnxValue], iterations: Extent, **body: Any) -> list[OnnxValue]:
        writer, count, layer = self._writer, body["states"], self._writer.layer
        if len(inputs) == count:  # ONNX needs something to scan
            inputs = [*inputs, writer.arange(iterations)]
        variables = [OnnxValue(writer, x.shape, x.dtype) for x in inputs[:count]]
        variables += [OnnxValue(writer, x.shape[1:], x.dtype) for x in inputs[count:]]
        self._values.update(zip(body["variables"], variables, strict=False))

        def write_step() -> list[OnnxValue]:
            self.write(body["steps"])
            return [self._numeric(self._values[number]) for number in body["results"]]

        step, writer.layer = writer.subgraph(variables, write_step), layer
        outputs = [(y.shape, y.dtype) for y in step.outputs[:count]]
        outputs += [((iterations, *y.shape), y.dtype) for y in step.outputs[count:]]
        attributes: dict[str, Any] = {"num_scan_inputs": len(inputs) - count}
        for side, values in ("input", inputs), ("output", outputs):
            if body["backwards"] and len(values) > count:
                attributes[f"scan_{side}_directions"] = [1] * (len(values) - count)
        return writer.emit_many("Scan", inputs, outputs, body=step, **attributes)


def _mask(x: OnnxValue, lengths: OnnxValue) -> OnnxValue:
    writer, (count, steps, *rest) = x.writer, x.shape
    is_real = writer.arange(steps) < writer.reshape(lengths, (count, 1))
    return where(writer.reshape(is_real, (count, steps, *[1] * len(rest))), x, 0)


def _reverse(x: OnnxValue, lengths: OnnxValue | None, *, axis: int) -> OnnxValue:
    if lengths is None:
        return x.writer.slice(x, axis, x.shape[axis] - 1, x.shape[axis], -1)
    return x.writer.emit("ReverseSequence", x, lengths, batch_axis=0, time_axis=1)


def _slide_lengths(lengths: OnnxValue, *, offset: int, stride: int, is_window: bool) -> OnnxValue:
    slid = (lengths + offset).map("Max", 0) if offset < 0 else lengths + offset
    slid = slid if stride == 1 else slid / stride
    return where(lengths > 0, slid, 0) if is_window and offset > 0 else slid


def _reduce(x: OnnxValue, shape: Sizes, *, function: str, axis: int, reverse: bool) -> OnnxValue:
    writer = x.writer

    def reduced(function: str, values: OnnxValue) -> OnnxValue:
        if function.startswith("arg"):
            return writer.emit(
                f"Arg{function[3:].title()}", values, shape=shape, dtype=INT64, axis=axis
            )
        return writer.emit(f"Reduce{function.title()}", values, writer.sizes(axis), shape=shape)

    if function == "cumulate":
        return writer.emit("CumSum", x, writer.constant(axis), reverse=int(reverse))
    if function in ("sum", "prod") or x.dtype.kind != "f":
        return reduced(function, x)
    # A NaN must win, and runtimes skip it. A sum of magnitudes is NaN only if a term is.
    total = reduced("l1", x)
    is_place = function.startswith("arg")
    first_nan = reduced("argmax", x.map("IsNaN").cast(x.dtype)) if is_place else total
    return where(total.map("IsNaN"), first_nan, reduced(function, x))


def _mean(total: OnnxValue, count: OnnxValue) -> OnnxValue | None:
    """The quotient as one node, if it is of a sum by the number of its terms."""
    writer, node = total.writer, total.unreshaped.made_by("ReduceSum")
    if not node or total.dtype.kind != "f":
        return None
    x, shape = node.operand, node.outputs[0].shape
    terms = volume(size for size, left in zip(x.shape, shape, strict=True) if size != left)
    if terms == 0 or count is not writer.scalar(terms).cast(total.dtype):
        return None
    return writer.reshape(writer.emit("ReduceMean", x, node.inputs[1], shape=shape), total.shape)


def _filled(x: OnnxValue, axis: int, number: int) -> OnnxValue:
    """A vector for an operator that needs a weight or a bias where the layer has none."""
    return x.writer.constant(np.full(int(x.shape[axis]), number), x.dtype)


def _batch_norm(
    x: OnnxValue,
    weight: OnnxValue | None,
    bias: OnnxValue | None,
    *statistics: OnnxValue,
    axis: int,
    eps: float,
    momentum: float,
) -> OnnxValue:
    """ONNX has the features next to the batch, and its momentum weighs the old statistics."""
    writer = x.writer
    arrays = weight or _filled(x, axis, 1), bias or _filled(x, axis, 0), *statistics
    attributes: dict[str, Any] = {"epsilon": eps, "momentum": 1 - momentum}
    y = writer.emit("BatchNormalization", writer.swap(x, 1, axis), *arrays, **attributes)
    return writer.swap(y, 1, axis)


def _window_attributes(windows: Sequence[Window]) -> dict[str, Any]:
    taps, strides, dilations, before, after = zip(*windows, strict=True)
    attributes = {"kernel_shape": taps, "strides": strides, "pads": before + after}
    return attributes | {"dilations": dilations} if max(dilations) > 1 else attributes


def _convolve(
    x: OnnxValue, *arrays: OnnxValue | None, shape: Sizes, windows: Sequence[Window], groups: int
) -> OnnxValue:
    unpadded, pads = x.writer.unpadded(x)
    if pads and min(pads) >= 2:
        x, windows = unpadded, [*windows]
        for axis, (before, after) in pads.items():
            own = windows[axis - 2]
            windows[axis - 2] = own._replace(before=own.before + before, after=own.after + after)
    return x.writer.emit(
        "Conv", x, *arrays, shape=shape, group=groups, **_window_attributes(windows)
    )


def _convolve_transposed(
    x: OnnxValue, *arrays: OnnxValue | None, shape: Sizes, windows: Sequence[Window], groups: int
) -> OnnxValue:
    attributes, output_padding = _window_attributes(windows), []
    for axis, window in enumerate(windows, 2):
        # ONNX Runtime refuses output padding of a whole stride. A zero input adds just that.
        zeros, extra = divmod(int(shape[axis]) - window.inputs(int(x.shape[axis])), window.stride)
        x = x.writer.pad(x, {axis: (0, zeros)})
        output_padding.append(extra)
    attributes.update(group=groups, output_padding=output_padding)
    return x.writer.emit("ConvTranspose", x, *arrays, shape=shape, **attributes)


def _pool(
    pool: Callable[..., OnnxValue],
    x: OnnxValue,
    shape: Sizes,
    *,
    windows: Sequence[Window],
    **more: Any,
) -> OnnxValue:
    """A sequence comes as an image of one channel. In ONNX its features are the channels."""
    writer, (count, channels, steps, features) = x.writer, shape
    if channels != 1 or windows[1] != Window():
        return pool(x, shape, windows, **more)
    signals = writer.swap(writer.reshape(x, (count, *x.shape[2:])), 1, 2)
    y = pool(signals, (count, features, steps), windows[:1], **more)
    return writer.reshape(writer.swap(y, 1, 2), shape)


def _max_pool(x: OnnxValue, shape: Sizes, windows: Sequence[Window]) -> OnnxValue:
    return x.writer.emit("MaxPool", x, shape=shape, **_window_attributes(windows))


def _average_pool(
    x: OnnxValue, shape: Sizes, windows: Sequence[Window], *, counts_padding: bool
) -> OnnxValue:
    if counts_padding and len({each.before for each in windows}) > 1:
        # ONNX Runtime 1.22 miscounts pads that differ between rows and columns.
        x = x.writer.pad(x, {axis: (w.before, w.after) for axis, w in enumerate(windows, 2)})
        windows = [each.padded(0) for each in windows]
    writer, attributes = x.writer, _window_attributes(windows)
    if attributes["kernel_shape"] != x.shape[2:] or any(attributes["pads"]):
        attributes["count_include_pad"] = int(counts_padding)
        return writer.emit("AveragePool", x, shape=shape, **attributes)
    if x.dtype == FLOAT32:  # ONNX Runtime has no other
        return writer.emit("GlobalAveragePool", x, shape=shape)
    return writer.emit("ReduceMean", x, writer.sizes(*range(2, len(shape))), shape=shape)
