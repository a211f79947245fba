"""The networks that are measured."""

from itertools import pairwise
from typing import Literal, TypeAlias

from bench.models.spec import (
    Activation,
    Conv,
    Conv1D,
    Deconv,
    Dense,
    GlobalAverage,
    LastStep,
    Layer,
    MaxPool,
    Norm,
    Recurrent,
    Reshape,
    Residual,
    Transformer,
    Workload,
)

RELU, TANH = Activation("relu"), Activation("tanh")
SIGMOID, GELU = Activation("sigmoid"), Activation("gelu")
POOL, AVERAGE, LAST = MaxPool(2, 2), GlobalAverage(), LastStep()


def _mlp(*widths: int, activation: Activation = RELU) -> tuple[Layer, ...]:
    return tuple(layer for pair in pairwise(widths) for layer in (Dense(*pair), activation))[:-1]


def _padded(channels: int, filters: int, *, stride: int = 1, groups: int = 1) -> Conv:
    return Conv(channels, filters, 3, stride=stride, padding=1, groups=groups)


def _normalized(convolution: Conv) -> tuple[Layer, ...]:
    return convolution, Norm("batch", convolution.filters), RELU


def _head(features: int, classes: int = 10) -> tuple[Layer, ...]:
    return Reshape((features,)), Dense(features, classes)


def _residual(channels: int) -> Residual:
    convolution = _padded(channels, channels)
    return Residual((*_normalized(convolution), convolution, Norm("batch", channels)))


def stacked_lstm(steps: int) -> Workload:
    """The network of Grenade's own recurrent benchmark."""
    layers = Recurrent("LSTM", 40, 512), Recurrent("LSTM", 512, 40)
    return Workload("lstm-1", (steps, 40), layers, 1, loss="mse")


# fmt: off
_LENET = (
    Conv(1, 10, 5), POOL, RELU, Conv(10, 16, 5), POOL, RELU,
    Reshape((256,)), Dense(256, 80), SIGMOID, Dense(80, 10),
)
_VGG = (
    _padded(3, 32), RELU, _padded(32, 32), RELU, POOL,
    _padded(32, 64), RELU, _padded(64, 64), RELU, POOL, *_head(4096),
)
_GENERATOR = (
    Dense(80, 256), RELU, Reshape((16, 4, 4)),
    Deconv(16, 10, 5, stride=2), RELU, Deconv(10, 1, 8, stride=2), SIGMOID,
)
_CHAR = Recurrent("LSTM", 65, 128), Recurrent("LSTM", 128, 128), Dense(128, 65)
Layers: TypeAlias = tuple[Layer, ...]
_GPT: Layers = Dense(65, 128), *[Transformer(128, 4, 512, causal=True)] * 4, Dense(128, 65)
_ENCODER: Layers = Dense(8, 32), *[Transformer(32, 4, 64)] * 2, Dense(32, 10)
_LONG_ENCODER: Layers = Dense(8, 64), *[Transformer(64, 4, 256)] * 2, Dense(64, 10)

# Each with the speed-up over the fastest peer that the project aims for.
TARGETS = {
    Workload("circles", (2,), _mlp(2, 40, 10, 1, activation=TANH), 32, loss="mse"): 3.0,
    Workload("mlp-1", (784,), _mlp(784, 256, 128, 10), 1): 2.5,
    Workload("mlp-128", (784,), _mlp(784, 256, 128, 10), 128, "adam"): 1.6,
    Workload("wide", (1024,), _mlp(1024, 1024, 1024, 10), 512): 1.2,
    Workload("lenet-1", (1, 28, 28), _LENET, 1): 6.0,
    Workload("lenet-64", (1, 28, 28), _LENET, 64): 6.0,
    Workload("vgg", (3, 32, 32), _VGG, 64): 1.6,
    Workload("generator", (80,), _GENERATOR, 64, loss="mse"): 6.0,
    stacked_lstm(50): 1.7,
    Workload("char", (50, 65), _CHAR, 32, "adam", one_hot_inputs=True): 1.6,
    Workload("gpt", (64, 65), _GPT, 12, "adam", one_hot_inputs=True): 1.6,
    Workload("encoder", (16, 8), _ENCODER, 256, "adam"): 1.6,
    Workload("long-encoder", (1000, 8), _LONG_ENCODER, 2, "adam"): 1.6,
}
WORKLOADS = {workload.name: workload for workload in TARGETS}
LSTM_STEP = Workload("lstm-32", (1, 8), (Recurrent("LSTM", 8, 32),), 1, loss="mse")

_NARROW_CELLS: list[tuple[Literal["LSTM", "GRU"], int, int]] = [
    ("LSTM", 30, 8), ("LSTM", 64, 32), ("LSTM", 100, 64), ("GRU", 45, 16), ("GRU", 100, 50),
]

# Awkward on purpose: kernels that suit only the networks above show up here.
SHAPES = (
    Workload("mlp-odd", (123,), _mlp(123, 257, 67, 11), 37),
    Workload("mlp-batch-3", (500,), _mlp(500, 300, 100, 7), 3, "adam"),
    Workload("mlp-deep", (33,), _mlp(*[33] * 12, 5, activation=TANH), 17),
    Workload("mlp-tall", (13,), _mlp(13, 50, 50, 1), 4099, "adam", "mse"),
    Workload("mlp-many-classes", (96,), _mlp(96, 200, 5003), 50),
    Workload("mlp-no-zeros", (700,), _mlp(700, 1100, 900, 30, activation=TANH), 300),
    Workload("mlp-batchnorm", (100,), (
        Dense(100, 300), Norm("batch", 300), RELU, Dense(300, 150), Norm("batch", 150), RELU,
        Dense(150, 10),
    ), 100),
    Workload("mlp-residual", (24, 96), (
        Residual((Norm("layer", 96), *_mlp(96, 384, 96, activation=GELU))), Dense(96, 20),
    ), 16, "adam"),
    Workload("lenet-7", (1, 28, 28), _LENET, 7),
    Workload("conv-odd", (3, 29, 29), (
        Conv(3, 13, 3), RELU, MaxPool(3, 2), Conv(13, 27, 4), RELU, POOL, *_head(675),
    ), 33),
    Workload("conv-strided", (4, 84, 84), (
        Conv(4, 32, 8, stride=4), RELU, Conv(32, 64, 4, stride=2), RELU, Conv(64, 64, 3), RELU,
        Reshape((3136,)), *_mlp(3136, 512, 6),
    ), 32, "adam", "mse"),
    Workload("conv-non-square", (1, 40, 101), (
        _padded(1, 24), RELU, POOL, _padded(24, 48, stride=2), RELU, AVERAGE, Dense(48, 12),
    ), 20),
    Workload("conv-one-image", (3, 120, 160), (
        _padded(3, 16), RELU, Conv(16, 16, 3, padding=2, dilation=2), RELU, _padded(16, 3),
    ), 1, loss="mse"),
    Workload("conv-depthwise", (3, 32, 32), (
        _padded(3, 32), RELU, _padded(32, 32, groups=32), RELU, Conv(32, 64, 1), RELU,
        _padded(64, 64, stride=2, groups=64), RELU, Conv(64, 96, 1), RELU, AVERAGE, Dense(96, 10),
    ), 24),
    Workload("conv-pointwise", (128, 14, 14), (
        Conv(128, 256, 1), RELU, Conv(256, 128, 1), RELU, AVERAGE, Dense(128, 10),
    ), 16),
    Workload("conv-many-channels", (192, 7, 7), (
        _padded(192, 256), RELU, _padded(256, 256, groups=4), RELU, AVERAGE, Dense(256, 10),
    ), 8),
    Workload("resnet", (1, 28, 28), (
        *_normalized(_padded(1, 16)), _residual(16), RELU,
        *_normalized(_padded(16, 32, stride=2)), _residual(32), RELU, AVERAGE, Dense(32, 10),
    ), 32),
    Workload("autoencoder", (3, 31, 47), (
        Conv(3, 20, 3, stride=2), RELU, Conv(20, 40, 3, stride=2), RELU,
        Deconv(40, 20, 3, stride=2), RELU, Deconv(20, 3, 3, stride=2), SIGMOID,
    ), 19, loss="mse"),
    Workload("conv1d", (187, 9), (
        Conv1D(9, 48, 7), RELU, Conv1D(48, 48, 5, stride=2), RELU, *_head(89 * 48, 6),
    ), 30),
    Workload("conv1d-wide", (60, 128), (
        Conv1D(128, 200, 3), RELU, Conv1D(200, 200, 3), RELU, Dense(200, 9),
    ), 24, "adam"),
    Workload("gru", (35, 50), (Recurrent("GRU", 50, 150), Dense(150, 50)), 20, "adam"),
    Workload("gru-1", (200, 3), (Recurrent("GRU", 3, 48), LAST, Dense(48, 1)), 1, loss="mse"),
    Workload("lstm-odd", (23, 17), (
        Recurrent("LSTM", 17, 75), Recurrent("LSTM", 75, 33), LAST, Dense(33, 5),
    ), 11),
    Workload("lstm-wide", (20, 200), (Recurrent("LSTM", 200, 400), LAST, Dense(400, 10)), 64),
    Workload("transformer-odd", (45, 19), (
        Dense(19, 60), Transformer(60, 3, 150, causal=True), Transformer(60, 5, 77), Dense(60, 23),
    ), 13, "adam"),
    *(
        Workload(f"dense-{width}{name}-b{batch}", (inputs,),
                 _mlp(inputs, *[width] * depth, 5, activation=activation), batch, "adam")
        for inputs, width, depth, batch in [
            (11, 30, 2, 8), (20, 64, 2, 32), (37, 51, 3, 100), (16, 77, 2, 17),
            (50, 100, 2, 200), (24, 130, 3, 64), (9, 96, 2, 256),
        ]
        for name, activation in [("", RELU), ("-tanh", TANH)]
    ),
    *(
        Workload(f"{cell.lower()}-{units}-b{batch}", (30, 12),
                 (Recurrent(cell, 12, units), LAST, Dense(units, 4)), batch, "adam")
        for cell, units, batch in _NARROW_CELLS
    ),
    Workload("conv-strided-odd", (5, 37, 41), (
        Conv(5, 18, 5, stride=2), RELU, Conv(18, 30, 3, stride=3), RELU, *_head(30 * 5 * 6),
    ), 21),
    Workload("deconv-odd", (22, 7, 9), (
        Deconv(22, 14, 4, stride=2), RELU, Deconv(14, 3, 5, stride=2), SIGMOID,
    ), 13, loss="mse"),
)
# fmt: on
