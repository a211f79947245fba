"""The layers, one file for each layer or close family. `grenade` itself exports them all."""

from grenade.layers._activations import (
    Elu,
    Gelu,
    LeakyRelu,
    Logit,
    Relu,
    Sigmoid,
    Silu,
    Sinusoid,
    Softmax,
    Softplus,
    Tanh,
)
from grenade.layers._borders import Crop, Pad
from grenade.layers._convolution import Convolution, Deconvolution
from grenade.layers._custom import Context, CustomLayer
from grenade.layers._dense import FullyConnected
from grenade.layers._dropout import Dropout
from grenade.layers._normalization import BatchNorm, LayerNorm
from grenade.layers._parallel import Concat, Inception, InceptionMini, Merge, Residual
from grenade.layers._pooling import AveragePooling, GlobalAveragePooling, Pooling
from grenade.layers._reshaping import Flatten, Reshape, Slice, Trivial
from grenade.layers._series import Frozen, Sequential
from grenade.layers._tables import Embedding, LookupTable, SparseLinear

__all__ = [
    "AveragePooling",
    "BatchNorm",
    "Concat",
    "Context",
    "Convolution",
    "Crop",
    "CustomLayer",
    "Deconvolution",
    "Dropout",
    "Elu",
    "Embedding",
    "Flatten",
    "Frozen",
    "FullyConnected",
    "Gelu",
    "GlobalAveragePooling",
    "Inception",
    "InceptionMini",
    "LayerNorm",
    "LeakyRelu",
    "Logit",
    "LookupTable",
    "Merge",
    "Pad",
    "Pooling",
    "Relu",
    "Reshape",
    "Residual",
    "Sequential",
    "Sigmoid",
    "Silu",
    "Sinusoid",
    "Slice",
    "Softmax",
    "Softplus",
    "SparseLinear",
    "Tanh",
    "Trivial",
]
