"""The network that an estimator's settings describe."""

import math
from collections.abc import Callable, Sequence
from numbers import Integral
from typing import Any, Literal, TypeAlias

import numpy as np
from scipy.sparse import issparse
from sklearn.utils import check_scalar

from grenade import layers
from grenade._base.arrays import as_float_type
from grenade._base.shapes import fixed_size
from grenade._base.types import FLOAT32, FLOAT64, FloatType
from grenade.layers._layer import Layer

Activation: TypeAlias = Literal["identity", "logistic", "tanh", "relu"] | Layer
Layers: TypeAlias = Layer | Sequence[Layer] | Callable[[Any], Sequence[Layer]]

_ACTIVATIONS = {
    "identity": layers.Trivial,
    "logistic": layers.Sigmoid,
    "tanh": layers.Tanh,
    "relu": layers.Relu,
}
_MOST_VALUES_IN_FLOAT64 = 10_000
_MOST_DENSITY_FOR_SPARSE_LAYER = 0.05


def choose_dtype(setting: object, x: Any) -> FloatType:
    """Under "auto", float32, unless the data is wider than that and too small to gain by it."""
    if not (isinstance(setting, str) and setting == "auto"):
        return as_float_type(setting)
    is_small = math.prod(x.shape) <= _MOST_VALUES_IN_FLOAT64
    return FLOAT64 if is_small and x.dtype != FLOAT32 else FLOAT32


def activation_layer(activation: Activation) -> Layer:
    if isinstance(activation, Layer):
        return activation
    if not isinstance(activation, str) or activation not in _ACTIVATIONS:
        raise ValueError(
            f"activation must be a layer or one of {list(_ACTIVATIONS)}, not {activation!r}"
        )
    return _ACTIVATIONS[activation]()


def layer_sizes(given: int | Sequence[int]) -> tuple[int, ...]:
    sizes = tuple(np.atleast_1d(given).tolist())
    for size in sizes:
        check_scalar(size, "hidden_layer_sizes", Integral, min_val=1)
    return sizes


def perceptron(
    x: Any, outputs: int, sizes: int | Sequence[int], activation: Activation, dropout: float
) -> list[Layer]:
    """Hidden layers of those sizes, and then the output layer."""
    activation = activation_layer(activation)
    between = [activation, layers.Dropout(dropout)] if dropout else [activation]
    rows, inputs = x.shape
    is_sparse = issparse(x) and x.nnz < _MOST_DENSITY_FOR_SPARSE_LAYER * rows * inputs
    linear = layers.SparseLinear if is_sparse else layers.FullyConnected
    built: list[Layer] = []
    for size in layer_sizes(sizes):
        built += linear(inputs, size, init="glorot"), *between
        linear, inputs = layers.FullyConnected, size
    return [*built, linear(inputs, outputs, init="glorot")]


def with_output_layer(given: Layers, features: Any, outputs: int) -> list[Layer]:
    """A user's own hidden layers, and then the output layer."""
    if isinstance(given, Layer):
        given = [given]
    hidden = list(given(features) if callable(given) else given)
    shape = layers.Sequential(*hidden).output_shape(features)
    flatten = [layers.Flatten()] if len(shape) > 1 else []
    return [*hidden, *flatten, layers.FullyConnected(fixed_size(shape), outputs, init="glorot")]
