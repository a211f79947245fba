"""Operators on each element, or along one axis: activations, arithmetic, products and norms."""

import math
from collections.abc import Callable

import numpy as np

import grenade as g
from grenade._base.shapes import feature_axis
from grenade._base.types import Floats
from grenade.interop._onnx.conventions import PLAIN_ACTIVATIONS, exact_softplus_threshold
from grenade.interop._onnx.load.assembly import MOST_BRANCHES, LayerVertex
from grenade.interop._onnx.load.sizes import fixed, product
from grenade.interop._onnx.load.step import NodeReader, Operator, as_written
from grenade.interop._onnx.load.tensor import Tensor

_EXACT_EPS = 2**-10  # Added to a variance of 1 - eps, it gives exactly 1.
_IN_TRAINING = "it is in training mode (training_mode=1); export the model for inference"


def _elementwise(make: Callable[[NodeReader], g.Layer]) -> Operator:
    def operator(step: NodeReader) -> Tensor:
        x = step.reals()
        return x.becomes(x.vertex.then(make(step)))

    return operator


def _gelu(step: NodeReader) -> g.Layer:
    is_exact = step.choice("approximate", "none", "none", "tanh") == "none"
    return g.Gelu(approximate="none" if is_exact else "tanh")


def _dropout(step: NodeReader) -> g.Layer:
    step.setting("seed", 0)
    rate = as_written(step.constant(1).item()) if step.has(1) else step.setting("ratio", 0.5)
    if step.has(2) and step.constant(2).item() and rate:
        raise ValueError(_IN_TRAINING)
    return g.Dropout(rate)


def _along_last(x: Tensor, layer: g.Layer, first: int) -> Tensor:
    """The layer on all the axes from `first` on, taken as one."""
    x = x.innermost(*range(first, len(x.shape)))
    return x.becomes(x.along_last(layer, fixed(product(x.shape[first:]))))


def _softmax(step: NodeReader) -> Tensor:
    x = step.reals()
    if step.file.opset < 13:
        return _along_last(x, g.Softmax(), x.axis(step.setting("axis", 1)))
    axis = x.axis(step.setting("axis", -1))
    x = x.innermost(axis)
    return x.becomes(x.along_last(g.Softmax(), fixed(x.shape[axis])))


def _layer_norm(step: NodeReader) -> Tensor:
    x, weight, bias = step.reals(), step.weights(1), step.optional_weights(2)
    first = x.axis(step.setting("axis", -1))
    step.choice("stash_type", 1, 1, 11)
    if any(array is not None and array.shape != x.shape[first:] for array in (weight, bias)):
        raise ValueError(f"its scale and bias must have the shape of the last axes of {x}")
    layer = g.LayerNorm(weight.size, eps=step.setting("epsilon", 1e-5), bias=bias is not None)
    arrays = {"weight": weight.ravel(), "bias": None if bias is None else bias.ravel()}
    return _along_last(x, step.weighted(layer, (weight.size,), **arrays), first)


def _per_feature(x: Tensor, axis: int, layer: g.Layer) -> Tensor:
    count, inside = fixed(x.shape[axis]), x.inside(axis)
    if math.prod(inside) == 1 and (len(inside) != 2 or x.steps_around((count,))):
        return x.becomes(x.vertex.viewed((*x.steps_around((count,)), count)).then(layer))
    plane = inside if len(inside) == 2 else (1, math.prod(inside))
    return x.becomes(x.fed(layer, (count, *plane)))


def _batch_norm(step: NodeReader) -> Tensor:
    x = step.reals()
    # Before opset 14, it is the outputs for the statistics that ask for training.
    if step.flag("training_mode") or any(step.node.output[1:]):
        raise ValueError(_IN_TRAINING)
    step.choice("spatial", 1)
    names = "weight", "bias", "running_mean", "running_var"
    arrays = {name: step.weights(index, 1) for index, name in enumerate(names, start=1)}
    momentum = round(1 - step.setting("momentum", 0.9), 7)
    count = fixed(x.shape[x.axis(1)])
    layer = g.BatchNorm(count, eps=step.setting("epsilon", 1e-5), momentum=momentum)
    return _per_feature(x, 1, step.weighted(layer, (count,), **arrays))


def _dense(step: NodeReader, x: Tensor, weight: Floats, bias: Floats | None) -> Tensor:
    (outputs, inputs), last = weight.shape, x.axis(-1)
    if x.shape[last] != inputs:
        raise ValueError(f"its weights take {inputs} features, and it gets {x}")
    layer = g.FullyConnected(inputs, outputs, bias=bias is not None)
    x = x.innermost(last)
    vertex = x.along_last(step.weighted(layer, (inputs,), weight=weight, bias=bias), inputs)
    return x.becomes(vertex, {last: outputs})


def _gemm(step: NodeReader) -> Tensor:
    x, weight, bias = step.reals(), step.weights(1, 2), step.optional_weights(2)
    step.choice("transA", 0)
    if len(x.shape) != 2:
        raise ValueError(f"it needs 2 axes, and gets {x}")
    weight = weight if step.flag("transB") else weight.T
    step.file.reserve(weight.size)
    beta = step.setting("beta", 1.0)
    if bias is not None:
        bias = beta * np.broadcast_to(bias, (1, len(weight)))[0]
    return _dense(step, x, step.setting("alpha", 1.0) * weight, bias)


def _sum(step: NodeReader) -> Tensor:
    if len(step.node.input) > MOST_BRANCHES:
        raise ValueError(f"it has more than {MOST_BRANCHES} inputs")
    first, *others = (step.reals(index) for index in range(len(step.node.input)))
    for other in others:
        if other.shape != first.shape:
            raise ValueError(f"it broadcasts between {first} and {other}, which no layer does")
    shape = first.vertex.shape
    terms = (first.vertex, *(x.ordered(*first.order).vertex.viewed(shape) for x in others))
    total = LayerVertex(shape, g.Merge(g.Trivial()), terms, step.subject)
    return first.becomes(total) if others else first


def _arithmetic(step: NodeReader) -> Tensor:
    name = step.node.op_type
    is_tensor = [isinstance(step.value(index), Tensor) for index in (0, 1)]
    if all(is_tensor) and name == "Add":
        return _sum(step)
    if all(is_tensor) or (name == "Div" and is_tensor[1]):
        raise ValueError("its second input must be a constant")
    x, constant = step.reals(is_tensor.index(True)), step.weights(is_tensor.index(False))
    axis = _varying_axis(x, constant)
    step.file.reserve(constant.size)
    values = constant.ravel()
    if name == "Add" and (biased := _with_bias(step, x, axis, values)):
        return biased
    if name in ("Mul", "Div"):
        return _affine(step, x, axis, values if name == "Mul" else 1 / values, 0)
    if name == "Sub":
        return _affine(step, x, axis, *((1, -values) if is_tensor[0] else (-1, values)))
    return _affine(step, x, axis, 1, values)


def _varying_axis(x: Tensor, constant: Floats) -> int | None:
    shape = (1,) * (len(x.shape) - constant.ndim) + constant.shape
    axes = [axis for axis, size in enumerate(shape) if size != 1]
    if len(shape) > len(x.shape) or len(axes) > 1 or any(shape[a] != x.shape[a] for a in axes):
        raise ValueError(f"its constant {constant.shape} must vary along at most one axis of {x}")
    return axes[0] if axes else None


def _with_bias(step: NodeReader, x: Tensor, axis: int | None, bias: Floats) -> Tensor | None:
    """A MatMul and the Add that follows are one layer."""
    layer = x.vertex.layer
    if not isinstance(layer, g.FullyConnected) or layer.bias is not None:
        return None
    if layer.outputs != bias.size or (axis is not None and math.prod(x.inside(axis)) > 1):
        return None
    biased = g.FullyConnected(layer.inputs, layer.outputs)
    weighted = step.weighted(biased, (layer.inputs,), weight=layer.weight, bias=bias)
    return x.becomes(x.vertex.parents[0].then(weighted))


def _affine(
    step: NodeReader, x: Tensor, axis: int | None, scale: Floats | int, shift: Floats | int
) -> Tensor:
    """scale x + shift, as a frozen BatchNorm whose statistics change nothing."""
    if x.vertex.shape == ("time",):
        x = x.becomes(x.vertex.viewed(("time", 1)))
    features = x.vertex.shape[feature_axis(x.vertex.shape)]
    count = int(features) if axis is None else fixed(x.shape[axis])
    given = {"weight": scale, "bias": shift, "running_var": 1 - _EXACT_EPS}
    arrays = {name: np.broadcast_to(values, count) for name, values in given.items()}
    layer = g.Frozen(step.weighted(g.BatchNorm(count, eps=_EXACT_EPS), (count,), **arrays))
    return x.becomes(x.vertex.then(layer)) if axis is None else _per_feature(x, axis, layer)


_ELEMENTWISE: dict[str, Callable[[NodeReader], g.Layer]] = {
    **dict.fromkeys(PLAIN_ACTIVATIONS, lambda step: PLAIN_ACTIVATIONS[step.node.op_type]()),
    "LeakyRelu": lambda step: g.LeakyRelu(negative_slope=step.setting("alpha", 0.01)),
    "Elu": lambda step: g.Elu(alpha=step.setting("alpha", 1.0)),
    "Softplus": lambda step: g.Softplus(threshold=exact_softplus_threshold(step.dtype)),
    "Gelu": _gelu,
    "Dropout": _dropout,
}

OPERATORS: dict[str, Operator] = {
    **{name: _elementwise(make) for name, make in _ELEMENTWISE.items()},
    **dict.fromkeys(("Add", "Sub", "Mul", "Div"), _arithmetic),
    "Sum": _sum,
    "Softmax": _softmax,
    "LayerNormalization": _layer_norm,
    "BatchNormalization": _batch_norm,
    "Gemm": _gemm,
    "MatMul": lambda step: _dense(step, step.reals(), step.weights(1, 2).T, None),
}
