"""Composable, shape-checked neural networks that train fast on CPUs."""

import importlib
from typing import TYPE_CHECKING

from grenade._base import keywords as _keywords
from grenade._base import publishing as _publishing
from grenade._base import runtime as _runtime
from grenade._base.errors import DivergenceError, RangeError, ShapeError
from grenade._base.runtime import runtime_info, set_threads
from grenade._base.sparse import Sparse
from grenade._base.tensors import Tensors
from grenade._losses import (
    BinaryCrossEntropy,
    CrossEntropy,
    GaussianLikelihood,
    Huber,
    Loss,
    MeanAbsoluteError,
    MeanSquaredError,
    PoissonLikelihood,
    Quantile,
)
from grenade._losses.objective import objective
from grenade._losses.reports import report
from grenade._losses.traced import loss
from grenade._model.parameter import Parameter
from grenade._network import Network
from grenade._optim import (
    FTML,
    FTRL,
    SGD,
    SOAP,
    Adam,
    AdamW,
    ByParameter,
    CosineDecay,
    ExponentialDecay,
    LearningParameters,
    Muon,
    Optimizer,
    RMSProp,
    SignSGD,
    Signum,
    StepDecay,
)
from grenade._optim.descend import descend_matrix, descend_vector
from grenade._program.functions import (
    attention,
    constant,
    log_softmax,
    logsumexp,
    one_hot,
    positions,
    random_normal,
    random_uniform,
    segment_sum,
    softmax,
    stop_gradient,
    training,
)
from grenade._program.loops import scan, while_loop
from grenade._program.public_array import Array
from grenade._program.triangular import solve_triangular
from grenade._running.calls import Tape
from grenade._running.stream import Stream
from grenade._saving import load, read_metadata, save
from grenade._tools.benchmark import BenchmarkResult, benchmark
from grenade._tools.gradient_check import check_gradients
from grenade._tools.profile import LayerProfile, Profile
from grenade._training.callbacks import Checkpoint, CSVLogger, EarlyStopping, ReduceOnPlateau
from grenade._training.find_rate import RateSearch
from grenade._training.history import History
from grenade._training.inspection import Inspection, LayerInspection
from grenade._training.trainer import Trainer
from grenade._transforms.compiling import jit
from grenade._transforms.custom import custom_gradient
from grenade._transforms.derivatives import grad, hessian, jacobian, jvp, value_and_grad, vjp
from grenade._transforms.mapping import vmap
from grenade.layers import (
    AveragePooling,
    BatchNorm,
    Concat,
    Context,
    Convolution,
    Convolution3D,
    Crop,
    CustomLayer,
    Deconvolution,
    Dropout,
    Elu,
    Embedding,
    Flatten,
    Frozen,
    FullyConnected,
    Gelu,
    GlobalAveragePooling,
    GroupNorm,
    Inception,
    InceptionMini,
    LayerNorm,
    LeakyRelu,
    Logit,
    LogSoftmax,
    LookupTable,
    Merge,
    MultiHeadAttention,
    Pad,
    Pooling,
    PositionEmbedding,
    PRelu,
    RandomFlip,
    RandomShift,
    Relu,
    Reshape,
    Residual,
    RMSNorm,
    Sequential,
    Sigmoid,
    Silu,
    Sinusoid,
    Slice,
    Softmax,
    Softplus,
    SparseLinear,
    Tanh,
    TransformerBlock,
    Trivial,
    Upsample,
)
from grenade.layers._layer import Layer
from grenade.layers._module import Lambda, Module
from grenade.layers._spellings import descendMatrix, descendVector
from grenade.recurrent import (
    GRU,
    LSTM,
    AveragePooling1D,
    BasicRecurrent,
    Bidirectional,
    Convolution1D,
    EachStep,
    GlobalAveragePooling1D,
    GlobalMaxPooling1D,
    LastStep,
    PeepholeLSTM,
    Pooling1D,
    RecurrentNetwork,
)

__version__ = _runtime.VERSION

__all__ = [
    "FTML",
    "FTRL",
    "GRU",
    "LSTM",
    "SGD",
    "SOAP",
    "Adam",
    "AdamW",
    "Array",
    "AveragePooling",
    "AveragePooling1D",
    "BasicRecurrent",
    "BatchNorm",
    "BenchmarkResult",
    "Bidirectional",
    "BinaryCrossEntropy",
    "ByParameter",
    "CSVLogger",
    "Checkpoint",
    "Concat",
    "Context",
    "Convolution",
    "Convolution1D",
    "Convolution3D",
    "CosineDecay",
    "Crop",
    "CrossEntropy",
    "CustomLayer",
    "Deconvolution",
    "DivergenceError",
    "Dropout",
    "EachStep",
    "EarlyStopping",
    "Elu",
    "Embedding",
    "ExponentialDecay",
    "Flatten",
    "Frozen",
    "FullyConnected",
    "GaussianLikelihood",
    "Gelu",
    "GlobalAveragePooling",
    "GlobalAveragePooling1D",
    "GlobalMaxPooling1D",
    "GroupNorm",
    "History",
    "Huber",
    "Inception",
    "InceptionMini",
    "Inspection",
    "Lambda",
    "LastStep",
    "Layer",
    "LayerInspection",
    "LayerNorm",
    "LayerProfile",
    "LeakyRelu",
    "LearningParameters",
    "LogSoftmax",
    "Logit",
    "LookupTable",
    "Loss",
    "MeanAbsoluteError",
    "MeanSquaredError",
    "Merge",
    "Module",
    "MultiHeadAttention",
    "Muon",
    "Network",
    "Optimizer",
    "PRelu",
    "Pad",
    "Parameter",
    "PeepholeLSTM",
    "PoissonLikelihood",
    "Pooling",
    "Pooling1D",
    "PositionEmbedding",
    "Profile",
    "Quantile",
    "RMSNorm",
    "RMSProp",
    "RandomFlip",
    "RandomShift",
    "RangeError",
    "RateSearch",
    "RecurrentNetwork",
    "ReduceOnPlateau",
    "Relu",
    "Reshape",
    "Residual",
    "Sequential",
    "ShapeError",
    "Sigmoid",
    "SignSGD",
    "Signum",
    "Silu",
    "Sinusoid",
    "Slice",
    "Softmax",
    "Softplus",
    "Sparse",
    "SparseLinear",
    "StepDecay",
    "Stream",
    "Tanh",
    "Tape",
    "Tensors",
    "Trainer",
    "TransformerBlock",
    "Trivial",
    "Upsample",
    "attention",
    "benchmark",
    "check_gradients",
    "constant",
    "custom_gradient",
    "descendMatrix",
    "descendVector",
    "descend_matrix",
    "descend_vector",
    "grad",
    "hessian",
    "jacobian",
    "jit",
    "jvp",
    "load",
    "log_softmax",
    "logsumexp",
    "loss",
    "objective",
    "one_hot",
    "positions",
    "random_normal",
    "random_uniform",
    "read_metadata",
    "report",
    "runtime_info",
    "save",
    "scan",
    "segment_sum",
    "set_threads",
    "softmax",
    "solve_triangular",
    "stop_gradient",
    "training",
    "value_and_grad",
    "vjp",
    "vmap",
    "while_loop",
]

_publishing.publish(globals())

# These load on first use, so that importing grenade stays quick.
if TYPE_CHECKING:
    from grenade import data as data
    from grenade import interop as interop
    from grenade import kernels as kernels
    from grenade import sklearn as sklearn
    from grenade import typing as typing
    from grenade import updates as updates
else:

    def __getattr__(name):
        if name in ("data", "interop", "kernels", "sklearn", "typing", "updates"):
            return importlib.import_module(f"grenade.{name}")
        advice = _keywords.advice_on_name(name, __all__)
        # With a name and no object, Python adds no suggestion of its own.
        raise AttributeError(f"module 'grenade' has no attribute {name!r}{advice}", name=name)
