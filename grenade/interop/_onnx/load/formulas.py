"""Layers that exporters spell out as several nodes."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import TypeAlias

import numpy as np
import onnx

import grenade as g
from grenade.interop._onnx.conventions import exact_softplus_threshold
from grenade.interop._onnx.load.movement import embedded
from grenade.interop._onnx.load.step import NodeReader, as_written
from grenade.interop._onnx.load.tensor import Tensor

_Pattern: TypeAlias = "str | float | tuple[_Pattern, ...]"
"""An operator with its inputs; a number; the tensor "x"; the "table"; or a number's name."""
_Found: TypeAlias = dict[str, str | float]

_ONE_PLUS_ERF = ("Add", ("Erf", ("Div", "x", math.sqrt(2))), 1.0)
_CUBIC = ("Add", "x", ("Mul", 0.044715, ("Mul", "x", ("Mul", "x", "x"))))
_ONE_PLUS_TANH = ("Add", ("Tanh", ("Mul", math.sqrt(2 / math.pi), _CUBIC)), 1.0)
_SCALED = ("Mul", "x", "beta")
_SOFTPLUS = ("Div", ("Softplus", _SCALED), "beta")
_FORMULAS: list[tuple[Callable[..., g.Layer], _Pattern]] = [
    (g.Silu, ("Mul", "x", ("Sigmoid", "x"))),
    (g.Gelu, ("Mul", ("Mul", "x", _ONE_PLUS_ERF), 0.5)),
    (g.Gelu, ("Mul", ("Mul", "x", 0.5), _ONE_PLUS_ERF)),
    (g.Gelu, ("Mul", "x", ("Mul", _ONE_PLUS_ERF, 0.5))),
    (partial(g.Gelu, approximate="tanh"), ("Mul", ("Mul", "x", _ONE_PLUS_TANH), 0.5)),
    (g.Softplus, _SOFTPLUS),
    (g.Softplus, ("Where", ("Greater", _SCALED, "threshold"), "x", _SOFTPLUS)),
    (g.Softplus, ("Where", ("Greater", "x", "threshold"), "x", ("Softplus", "x"))),
    (g.Embedding, ("Gather", "table", ("Cast", "x"))),
]
_HARMLESS = {("Cast", "to", onnx.TensorProto.INT64), ("Gather", "axis", 0)}


def ending_in(step: NodeReader, producers: Mapping[str, onnx.NodeProto]) -> Tensor | None:
    """The output of the layer whose formula this node completes, if there is one."""
    for kind, pattern in _FORMULAS:
        if (found := _Matcher(step, producers).node(step.node, pattern, {})) is None:
            continue
        x = step.values[str(found.pop("x"))]
        assert isinstance(x, Tensor)
        if kind is g.Embedding:
            return embedded(step, step.weights(0, 2), x)
        if kind is g.Softplus:
            found.setdefault("threshold", exact_softplus_threshold(step.dtype))
        return x.becomes(x.vertex.then(kind(**found)))
    return None


def _is_number(array: np.ndarray) -> bool:
    return array.dtype.kind == "f" and array.shape in ((), (1,))


class _Matcher:
    """Each method returns what has been `found` with the pattern's names added, or else None."""

    def __init__(self, step: NodeReader, producers: Mapping[str, onnx.NodeProto]) -> None:
        self._values, self._producers = step.values, producers

    def node(self, node: onnx.NodeProto, pattern: _Pattern, found: _Found) -> _Found | None:
        assert isinstance(pattern, tuple)
        operator, *parts = pattern
        if (node.op_type, node.domain, len(node.input)) != (operator, "", len(parts)):
            return None
        if any((operator, given.name, given.i) not in _HARMLESS for given in node.attribute):
            return None
        for order in (parts, parts[::-1]) if operator in ("Add", "Mul") else (parts,):
            result: _Found | None = found
            for name, part in zip(node.input, order, strict=True):
                result = None if result is None else self._value(name, part, result)
            if result is not None:
                return result
        return None

    def _value(self, name: str, pattern: _Pattern, found: _Found) -> _Found | None:
        value = self._values.get(name)
        if isinstance(pattern, tuple):
            node = self._producers.get(name)
            return self.node(node, pattern, found) if node and node.output[0] == name else None
        meaning: str | float = name
        if pattern in ("x", "table"):
            if not isinstance(value, Tensor if pattern == "x" else np.ndarray):
                return None
        elif isinstance(value, np.ndarray) and _is_number(value):
            meaning = as_written(value.item()) if value.itemsize == 4 else value.item()
        else:
            return None
        if isinstance(pattern, str):
            return found | {pattern: meaning} if found.get(pattern, meaning) == meaning else None
        return found if np.float32(meaning) == np.float32(pattern) else None
