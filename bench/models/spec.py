"""A neutral description of a network, its first weights and its data. Layouts are PyTorch's."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import prod
from typing import Literal

import numpy as np

from bench.case import Array, Evidence, random_array

Shape = tuple[int, ...]

RATE = 1e-3
MOMENTUM = 0.9


@dataclass(frozen=True)
class Dense:
    inputs: int
    outputs: int


@dataclass(frozen=True)
class Conv:
    channels: int
    filters: int
    kernel: int
    stride: int = 1
    padding: int = 0
    dilation: int = 1
    groups: int = 1


@dataclass(frozen=True)
class Deconv:
    channels: int
    filters: int
    kernel: int
    stride: int = 1


@dataclass(frozen=True)
class Conv1D:
    """Over (steps, channels)."""

    channels: int
    filters: int
    kernel: int
    stride: int = 1


@dataclass(frozen=True)
class MaxPool:
    kernel: int
    stride: int


@dataclass(frozen=True)
class GlobalAverage:
    pass


@dataclass(frozen=True)
class Activation:
    name: Literal["relu", "tanh", "sigmoid", "gelu"]


@dataclass(frozen=True)
class Reshape:
    shape: Shape


@dataclass(frozen=True)
class Norm:
    kind: Literal["batch", "layer"]
    features: int


@dataclass(frozen=True)
class Recurrent:
    cell: Literal["LSTM", "GRU"]
    inputs: int
    outputs: int


@dataclass(frozen=True)
class LastStep:
    pass


@dataclass(frozen=True)
class Transformer:
    """A block with its norms first, and Gelu."""

    width: int
    heads: int
    hidden: int
    causal: bool = False


@dataclass(frozen=True)
class Residual:
    layers: tuple["Layer", ...]


Layer = (
    Dense | Conv | Deconv | Conv1D | MaxPool | GlobalAverage
    | Activation | Reshape | Norm | Recurrent | LastStep | Transformer | Residual
)  # fmt: skip


def leaves(layers: Sequence[Layer]) -> Iterator[Layer]:
    """Every layer that holds no others, from input to output."""
    for layer in layers:
        yield from leaves(layer.layers) if isinstance(layer, Residual) else [layer]


def output_shape(layer: Layer, shape: Shape) -> Shape:
    match layer:
        case Dense(_, outputs) | Recurrent(_, _, outputs):
            return (*shape[:-1], outputs)
        case Conv(_, filters, kernel, stride, padding, dilation):
            span = dilation * (kernel - 1) + 1
            return (filters, *((side + 2 * padding - span) // stride + 1 for side in shape[1:]))
        case Deconv(_, filters, kernel, stride):
            return (filters, *((side - 1) * stride + kernel for side in shape[1:]))
        case Conv1D(_, filters, kernel, stride):
            return ((shape[0] - kernel) // stride + 1, filters)
        case MaxPool(kernel, stride):
            return (shape[0], *((side - kernel) // stride + 1 for side in shape[1:]))
        case GlobalAverage():
            return shape[:1]
        case LastStep():
            return shape[1:]
        case Reshape():
            return layer.shape
    return shape


def parameter_shapes(layer: Layer) -> list[Shape]:
    match layer:
        case Dense(inputs, outputs):
            return [(outputs, inputs), (outputs,)]
        case Conv(channels, filters, kernel, groups=groups):
            return [(filters, channels // groups, kernel, kernel), (filters,)]
        case Deconv(channels, filters, kernel):
            return [(channels, filters, kernel, kernel), (filters,)]
        case Conv1D(channels, filters, kernel):
            return [(filters, channels, kernel), (filters,)]
        case Norm(_, features):
            return [(features,), (features,)]
        case Recurrent(cell, inputs, outputs):
            gates = outputs * (4 if cell == "LSTM" else 3)
            return [(gates, inputs), (gates, outputs), (gates,), (gates,)]
        case Transformer(width, _, hidden):
            sizes = (width, 3 * width), (width, width), (width, hidden), (hidden, width)
            parts: list[Layer] = [*(Dense(*pair) for pair in sizes), *[Norm("layer", width)] * 2]
            return [shape for part in parts for shape in parameter_shapes(part)]
    return []


_GAINS: dict[type, tuple[int, ...]] = {Norm: (0,), Transformer: (8, 10)}
"""Which of a layer's parameters start near 1."""


def _forward_flops(layer: Layer, shape: Shape) -> int:
    """Of one sample, counting matrix products alone."""
    weights = sum(prod(weight) for weight in parameter_shapes(layer) if len(weight) > 1)
    output = output_shape(layer, shape)
    match layer:
        case Conv():
            return 2 * weights * prod(output[1:])
        case Deconv():
            return 2 * weights * prod(shape[1:])
        case Transformer(width, causal=causal):
            return 2 * shape[0] * (weights + width * (shape[0] + 1 if causal else 2 * shape[0]))
    return 2 * weights * prod(output[:-1])


@dataclass(frozen=True)
class Workload:
    """A network with everything that decides its training step."""

    name: str
    shape: Shape
    layers: tuple[Layer, ...]
    batch: int
    optimizer: Literal["sgd", "adam"] = "sgd"
    loss: Literal["cross-entropy", "mse"] = "cross-entropy"
    one_hot_inputs: bool = False
    dtype: str = "float32"

    def has(self, *kinds: type) -> bool:
        return any(isinstance(layer, kinds) for layer in leaves(self.layers))

    def shapes(self) -> list[Shape]:
        """The input of each leaf, and then the network's output."""
        shapes = [self.shape]
        for layer in leaves(self.layers):
            shapes.append(output_shape(layer, shapes[-1]))
        return shapes

    def forward_flops(self) -> int:
        return self.batch * sum(map(_forward_flops, leaves(self.layers), self.shapes()))

    def training_flops(self) -> int:
        """Three products for each forward one, less the gradient of the data."""
        first = next(leaves(self.layers))
        unneeded = _forward_flops(first, self.shape)
        if isinstance(first, Recurrent):
            unneeded = unneeded * first.inputs // (first.inputs + first.outputs)
        return 3 * self.forward_flops() - self.batch * unneeded

    def weight_count(self) -> int:
        return sum(prod(shape) for each in leaves(self.layers) for shape in parameter_shapes(each))

    def steps_in_a_run(self) -> int:
        """Enough to spread the cost of starting a `lax.scan` thin, without making a run long."""
        time_steps = self.shape[0] if self.has(Recurrent) else 0
        cost = self.training_flops() + 10**6 * time_steps  # each time step has its overhead
        return min(max(10**9 // cost, 2), 200)

    def weights(self) -> list[Array]:
        """The first parameters, from input to output."""
        weights: list[Array] = []
        for layer in leaves(self.layers):
            for index, shape in enumerate(parameter_shapes(layer)):
                values = random_array(shape, self.dtype, seed=len(weights))
                values *= (3 / prod(shape[1:])) ** 0.5 if len(shape) > 1 else 0.1
                is_gain = index in _GAINS.get(type(layer), ())
                weights.append(values + 1 if is_gain else values)
        return weights

    def batches(self, count: int) -> tuple[Array, Array]:
        """Inputs and targets, each with the leading axes (count, batch)."""
        rng = np.random.default_rng(0)
        leading, output = (count, self.batch), self.shapes()[-1]
        if self.one_hot_inputs:
            tokens = rng.integers(self.shape[-1], size=leading + self.shape[:-1])
            inputs = np.eye(self.shape[-1], dtype=self.dtype)[tokens]
        else:
            inputs = random_array(leading + self.shape, self.dtype, seed=1000)
        if self.loss == "mse":
            return inputs, rng.random(leading + output).astype(self.dtype)
        return inputs, rng.integers(output[-1], size=leading + output[:-1])


def training_evidence(loss: float, before: Sequence[Array], after: Sequence[Array]) -> Evidence:
    """The last loss of a run, and how far the run moved each parameter, whatever its layout."""
    moves = [float(np.linalg.norm(new - old)) for old, new in zip(before, after, strict=True)]
    return {"loss": [loss], "parameter changes": moves}
