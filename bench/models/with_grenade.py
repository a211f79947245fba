"""Workloads in grenade."""

from typing import Any, Literal

import numpy as np

import grenade as g
from bench.case import Evidence, Timed
from bench.models import spec

_ACTIVATIONS = {"relu": "Relu", "tanh": "Tanh", "sigmoid": "Logit", "gelu": "Gelu"}


def as_layer(layer: spec.Layer) -> Any:
    match layer:
        case spec.Dense(inputs, outputs):
            return g.FullyConnected(inputs, outputs)
        case spec.Conv(channels, filters, kernel, stride, padding, dilation, groups):
            return g.Convolution(
                channels, filters, kernel,
                stride=stride, padding=padding, dilation=dilation, groups=groups,
            )  # fmt: skip
        case spec.Deconv(channels, filters, kernel, stride):
            return g.Deconvolution(channels, filters, kernel, stride=stride)
        case spec.Conv1D(channels, filters, kernel, stride):
            return g.Convolution1D(channels, filters, kernel, stride=stride)
        case spec.MaxPool(kernel, stride):
            return g.Pooling(kernel, stride=stride)
        case spec.GlobalAverage():
            return g.Sequential(g.GlobalAveragePooling(), g.Flatten())
        case spec.Activation(name):
            return getattr(g, _ACTIVATIONS[name])()
        case spec.Reshape(shape):
            return g.Reshape(*shape)
        case spec.Norm(kind, features):
            return g.BatchNorm(features) if kind == "batch" else g.LayerNorm(features)
        case spec.Recurrent(cell, inputs, outputs):
            return getattr(g, cell)(inputs, outputs)
        case spec.LastStep():
            return g.LastStep()
        case spec.Transformer(width, heads, hidden, causal):
            return g.TransformerBlock(width, heads, hidden=hidden, causal=causal)
        case spec.Residual(layers):
            return g.Residual(g.Sequential(*map(as_layer, layers)))


def network(workload: spec.Workload, precision: Literal["strict", "fast"] = "strict") -> g.Network:
    layers = map(as_layer, workload.layers)
    dtype = np.dtype(workload.dtype)
    net = g.Network(workload.shape, *layers, seed=0, dtype=dtype, precision=precision)
    weights = dict(zip(net.parameters, workload.weights(), strict=True))
    return net.with_parameters({**weights, **net.buffers})


def optimizer_and_loss(workload: spec.Workload) -> tuple[Any, Any]:
    sgd = g.SGD(spec.RATE, momentum=spec.MOMENTUM)
    return (
        g.Adam(spec.RATE) if workload.optimizer == "adam" else sgd,
        g.MeanSquaredError() if workload.loss == "mse" else g.CrossEntropy(),
    )


def _evidence(workload: spec.Workload, loss: float, net: g.Network) -> Evidence:
    return spec.training_evidence(loss, workload.weights(), list(net.parameters.values()))


def train(
    workload: spec.Workload,
    steps: int,
    *,
    precision: Literal["strict", "fast"] = "strict",
    **settings: Any,
) -> Timed:
    return train_network(network(workload, precision), workload, steps, **settings)


def train_network(net: g.Network, workload: spec.Workload, steps: int, **settings: Any) -> Timed:
    trainer = g.Trainer(net, *optimizer_and_loss(workload), **settings)
    batches = list(zip(*workload.batches(steps), strict=True))

    def run() -> float:
        for x, y in batches:
            loss = trainer.step(x, y)
        return loss

    return Timed(run, steps, lambda loss: _evidence(workload, loss, trainer.network))


def train_purely(workload: spec.Workload, steps: int) -> Timed:
    net = network(workload)
    optimizer, loss_of = optimizer_and_loss(workload)
    batches = list(zip(*workload.batches(steps), strict=True))

    def run() -> float:
        nonlocal net
        for x, y in batches:
            tape, output = net.run_forwards(x)
            loss, output_gradient = loss_of(output, y)
            gradients, _ = net.run_gradient(tape, output_gradient)
            net = net.apply_update(optimizer, gradients)
        return float(loss)

    return Timed(run, steps, lambda loss: _evidence(workload, loss, net))


def predict(workload: spec.Workload, steps: int) -> Timed:
    net = network(workload)
    batches = [x[0] if workload.batch == 1 else x for x in workload.batches(steps)[0]]

    def run() -> Any:
        for x in batches:
            output = net.predict(x)
        return output

    return Timed(run, steps)
