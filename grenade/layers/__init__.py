"""The layers, one file for each layer or close family. `grenade` itself exports them all."""

from grenade.layers._activations import (
    Elu,
    Gelu,
    LeakyRelu,
    Logit,
    LogSoftmax,
    PRelu,
    Relu,
    Sigmoid,
    Silu,
    Sinusoid,
    Softmax,
    Softplus,
    Tanh,
)
from grenade.layers._attention import MultiHeadAttention, TransformerBlock
from grenade.layers._augmenting import RandomFlip, RandomShift
from grenade.layers._borders import Crop, Pad
from grenade.layers._convolution import Convolution, Convolution3D, Deconvolution
from grenade.layers._custom import Context, CustomLayer
from grenade.layers._dense import FullyConnected
from grenade.layers._dropout import Dropout
from grenade.layers._normalization import BatchNorm, GroupNorm, LayerNorm, RMSNorm
from grenade.layers._parallel import Concat, Inception, InceptionMini, Merge, Residual
from grenade.layers._pooling import AveragePooling, GlobalAveragePooling, Pooling
from grenade.layers._positions import PositionEmbedding
from grenade.layers._reshaping import Flatten, Reshape, Slice, Trivial
from grenade.layers._series import Frozen, Sequential
from grenade.layers._tables import Embedding, LookupTable, SparseLinear
from grenade.layers._upsampling import Upsample

__all__ = [
    "AveragePooling",
    "BatchNorm",
    "Concat",
    "Context",
    "Convolution",
    "Convolution3D",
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
    "GroupNorm",
    "Inception",
    "InceptionMini",
    "LayerNorm",
    "LeakyRelu",
    "LogSoftmax",
    "Logit",
    "LookupTable",
    "Merge",
    "MultiHeadAttention",
    "PRelu",
    "Pad",
    "Pooling",
    "PositionEmbedding",
    "RMSNorm",
    "RandomFlip",
    "RandomShift",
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
    "TransformerBlock",
    "Trivial",
    "Upsample",
]
