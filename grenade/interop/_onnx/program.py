"""Any network as an ONNX graph, from its program."""

import functools
from collections.abc import Iterable
from typing import Any

import numpy as np
import onnx
from onnx import helper

from grenade._base.naming import name_in
from grenade._base.sizes import Extent, Size
from grenade._base.types import INT64
from grenade.interop._onnx import functions
from grenade.interop._onnx.writer import Writer, batch_of
from grenade.interop._program import only_indexes, tags_with_lengths, traced
from grenade.interop._steps import ExportedOp, Lowering
from grenade.layers._layer import Layer

_REDUCTIONS = {"sum": "ReduceSum", "prod": "ReduceProd", "max": "ReduceMax", "min": "ReduceMin"}


class ProgramWriter(Writer):
    def __init__(self, net: Layer, *, lengths: bool) -> None:
        super().__init__(net)
        spec, self._top = net._ready.spec, self.nodes
        self._values: dict[int | None, str] = {None: ""}
        self._sizes: dict[Any, str] = {}
        self._weights: dict[str, str] = {}
        self._inputs = {tag: name_in(tag) or "input" for tag in spec.inputs}
        self._outputs = {tag: name_in(tag) or "output" for tag in spec.outputs}
        self._outputs |= {
            t: f"{n}_output" for t, n in self._outputs.items() if n in self._inputs.values()
        }
        dtypes = [INT64 if only_indexes(spec, tag) else self.dtype for tag in self._inputs]
        self.inputs = [
            batch_of(name, helper.np_dtype_to_tensor_dtype(dtype), spec.inputs[tag])
            for (tag, name), dtype in zip(self._inputs.items(), dtypes, strict=True)
        ]
        self.outputs = [
            batch_of(name, self.element_type, spec.outputs[tag])
            for tag, name in self._outputs.items()
        ]
        padded = [t for t in tags_with_lengths(spec) if lengths or t in spec.fewest_steps]
        self._lengths = {tag: self._optional_lengths(tag) for tag in padded}
        lowering = Lowering(spec, "ONNX")
        lowering.lower(traced(spec, "ONNX", padded=padded, dtypes=dtypes)[0].equations)
        self._write(lowering.steps)

    def _optional_lengths(self, tag: str) -> str:
        """An input with an initializer is optional. This is empty, and full lengths follow it."""
        name = self._constant(
            np.zeros(0, np.int64), "_".join(filter(None, (name_in(tag), "lengths")))
        )
        self.inputs.append(helper.make_tensor_value_info(name, onnx.TensorProto.INT64, [name]))
        batch = self._symbol("batch")
        whole = self.emit("Expand", self._symbol("time" + tag), batch)
        return self.emit(
            "Slice", self.emit("Concat", name, whole, axis=0), self.integers([0]), batch
        )

    def type_of(self, dtype: str) -> np.dtype[Any]:
        return self.dtype if dtype == "float" else np.dtype(dtype)

    def cast(self, x: str, dtype: Any) -> str:
        return self.emit("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def number(self, value: Any, dtype: Any) -> str:
        with np.errstate(over="ignore"):
            return self._constant(np.asarray(value).astype(dtype), "")

    def _symbol(self, name: str) -> str:
        x = self._inputs[name[4:]] if name != "batch" else next(iter(self._inputs.values()))
        return self.emit("Shape", x, start=int(name != "batch"), end=1 + (name != "batch"))

    def _size(self, size: Extent) -> str:
        """As a vector of one, worked out once and outside any loop."""
        if size not in self._sizes:
            inner, self.nodes = self.nodes, self._top
            terms = size.terms if isinstance(size, Size) else [((), size)]
            products = (
                self._joined(
                    "Mul",
                    [
                        *map(self._factor, factors),
                        *([self.integers([n])] if n != 1 or not factors else []),
                    ],
                )
                for factors, n in terms
            )
            self._sizes[size], self.nodes = self._joined("Add", products), inner
        return self._sizes[size]

    def _joined(self, operator: str, values: Iterable[str]) -> str:
        return functools.reduce(functools.partial(self.emit, operator), values)

    def _factor(self, factor: Any) -> str:
        if isinstance(factor, str):
            return self._symbol(factor)
        left, right = self._size(factor.left), self._size(factor.right)
        if factor.rule == "<":
            return self.emit("Min", left, right)
        return self.emit("Div", self.emit("Sub", left, self.emit("Mod", left, right)), right)

    def _shape(self, sizes: Any) -> str:
        if not any(isinstance(size, Size) for size in sizes):
            return self.integers(sizes)
        return self.emit("Concat", *map(self._size, sizes), axis=0)

    def _scalar(self, size: Extent) -> str:
        return self.emit("Squeeze", self._size(size), self.integers([0]))

    def _count(self, size: Extent) -> str:
        return self.emit("Range", self.integers(0), self._scalar(size), self.integers(1))

    def _swapped(self, x: str, rank: int) -> str:
        return self.transpose(x, *range(rank - 2), rank - 1, rank - 2)

    def _write(self, steps: list[ExportedOp]) -> None:
        for step in steps:
            inputs = [self._values[number] for number in step.inputs]
            try:
                found = (
                    self._scan(step, inputs) if step.rule == "scan" else [self._step(step, *inputs)]
                )
            except NotImplementedError as error:
                raise ValueError(
                    f"{step.place} cannot be written as ONNX: it uses {error}"
                ) from None
            self._values.update(zip(step.outputs, found, strict=True))

    def _step(self, step: ExportedOp, *inputs: str) -> str:
        own, shape, dtype, emit = step.settings, step.shape, self.type_of(step.dtype), self.emit
        x, *rest = inputs or [""]
        match step.rule:
            case "input":
                port = own["port"]
                return self._inputs[port[1:]] if port[0] == "x" else self._lengths[port[7:]]
            case "output":
                name = self._outputs[own["port"][1:]]
                self.nodes.append(helper.make_node("Identity", [x], [name], name))
                return name
            case "weight":
                if (key := own["key"]) not in self._weights:
                    is_taken = key in (*self._inputs.values(), *self._outputs.values())
                    self._weights[key] = self.floats(
                        self._arrays[key], key + (":weight" if is_taken else "")
                    )
                return self._weights[key]
            case "constant":  # as a node, so that a reader does not take it for a parameter
                array = onnx.numpy_helper.from_array(own["array"].astype(dtype))
                return emit("Constant", value=array)
            case "number":
                is_free = isinstance(value := own["value"], Size)
                return (
                    self.cast(self._scalar(value), dtype) if is_free else self.number(value, dtype)
                )
            case "count":
                return self._count(shape[0])
            case "detach":
                return x
            case "cast" | "indices":
                return self.cast(x, dtype)
            case "map":
                kind = self.type_of(own["kind"])
                return functions.apply(self, own["function"], inputs, own["settings"], kind)  # type: ignore[no-any-return]
            case "reshape":
                return emit("Reshape", x, self._shape(shape), allowzero=1)
            case "expand":
                return emit("Expand", x, self._shape(shape))
            case "transpose":
                return self.transpose(x, *own["order"]) if shape else x
            case "slice":
                return self._slice(x, own["axis"], own["start"], shape[own["axis"]], own["stride"])
            case "concatenate":
                return emit("Concat", *inputs, axis=own["axis"])
            case "reduce":
                return self._reduce(x, **own)
            case "argsort":
                return emit("TopK", x, self._size(shape[-1]), largest=0, result=1)
            case "softmax":
                return emit("Softmax", x, axis=-1)
            case "linear":
                y = emit("MatMul", x, self._swapped(rest[0], 2) if own["transposed"] else rest[0])
                return emit("Add", y, rest[1]) if rest[1] else y
            case "matmul":
                pairs = zip(inputs, own["transposes"], strict=True)
                return emit("MatMul", *(self._swapped(a, len(shape)) if t else a for a, t in pairs))
            case "gather":
                return emit("Gather", *inputs)
            case "scatter":
                zeros = emit("Expand", self.number(0, dtype), self._shape(shape))
                places = emit("Unsqueeze", rest[0], self.integers([1]))
                return emit("ScatterND", zeros, places, x, reduction="add")
            case "convolve" | "pool":
                window = {
                    "kernel_shape": own["taps"],
                    "strides": own["strides"],
                    "dilations": own["dilations"],
                }
                if step.rule == "pool":
                    return emit("MaxPool", x, **window)
                return emit("Conv", *inputs, group=own["groups"], **window)
        zeros = emit("Expand", self.number(0, dtype), self._shape(shape))
        return emit("RandomNormalLike" if own["normal"] else "RandomUniformLike", zeros)

    def _slice(self, x: str, axis: int, start: Extent, count: Extent, stride: Extent) -> str:
        if isinstance(stride, int) and stride > 0:
            ends = self._size(start), self._size(start + count * stride)
            return self.emit("Slice", x, *ends, self.integers([axis]), self.integers([stride]))
        places = self.emit("Mul", self._count(count), self._size(stride))
        return self.emit("Gather", x, self.emit("Add", places, self._size(start)), axis=axis)

    def _reduce(self, x: str, *, function: str, axis: int, reverse: bool) -> str:
        if function == "cumulate":
            return self.emit("CumSum", x, self.integers(axis), reverse=int(reverse))
        if function in _REDUCTIONS:
            return self.emit(_REDUCTIONS[function], x, self.integers([axis]))
        return self.emit("ArgMax" if function == "argmax" else "ArgMin", x, axis=axis)

    def _scan(self, step: ExportedOp, inputs: list[str]) -> list[str]:
        body, counter = step.settings, (-step.outputs[0], "int64")  # ONNX needs something to scan
        inputs.append(self._count(step.shape[0]))
        variables, outer = [*body["variables"], counter], self.nodes
        self._values.update({number: f"variable:{number}" for number, _ in variables})
        self.nodes = []
        self._write(body["steps"])
        results = [(self.emit("Identity", self._values[n]), kind) for n, kind in body["results"]]

        def declared(pairs: Any) -> list[onnx.ValueInfoProto]:
            kinds = [helper.np_dtype_to_tensor_dtype(self.type_of(kind)) for _, kind in pairs]
            return [
                helper.make_tensor_value_info(p[0], k, None)
                for p, k in zip(pairs, kinds, strict=True)
            ]

        taken = declared([(self._values[number], kind) for number, kind in variables])
        graph, self.nodes = helper.make_graph(self.nodes, "step", taken, declared(results)), outer
        scanned, stacked = len(inputs) - body["states"], len(results) - body["states"]
        ways = {"scan_input_directions": [int(body["backwards"])] * scanned}
        ways |= {"scan_output_directions": [int(body["backwards"])] * stacked} if stacked else {}
        self.emit(
            "Scan", *inputs, body=graph, num_scan_inputs=scanned, result=len(results) - 1, **ways
        )
        return [*self.nodes[-1].output]
