"""Workloads in PyTorch."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from bench.case import Array, Evidence, Timed
from bench.models import spec

_ACTIVATIONS: dict[str, type[nn.Module]] = {
    "relu": nn.ReLU,
    "tanh": nn.Tanh,
    "sigmoid": nn.Sigmoid,
    "gelu": nn.GELU,
}


class _Around(nn.Module):
    """`function(x, *modules)`, for the layers that `torch.nn` has no class for."""

    def __init__(self, function: Callable[..., Any], *modules: nn.Module) -> None:
        super().__init__()
        self.function = function
        self.inner = nn.ModuleList(modules)

    def forward(self, x: Tensor) -> Any:
        return self.function(x, *self.inner)


class _Transformer(nn.Module):
    """Faster than `nn.TransformerEncoderLayer`, which copies q, k and v about."""

    def __init__(self, layer: spec.Transformer) -> None:
        super().__init__()
        self.heads, self.causal, self.fused, width = layer.heads, layer.causal, True, layer.width
        self.project, self.join = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, layer.hidden), nn.Linear(layer.hidden, width)
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)

    def forward(self, x: Tensor) -> Any:
        q, k, v = self._by_head(x)
        if self.fused:
            y = functional.scaled_dot_product_attention(q, k, v, is_causal=self.causal)
        else:
            scores = q * q.shape[-1] ** -0.5 @ k.mT
            if self.causal:
                scores = scores + x.new_full(scores.shape[-2:], -torch.inf).triu(1)
            y = scores.softmax(-1) @ v
        return self._after_attention(x, y)

    def step(self, x: Tensor, keys: Tensor, values: Tensor, position: int) -> Any:
        q, k, v = self._by_head(x)
        seen = position + 1
        keys[:, :, position:seen], values[:, :, position:seen] = k, v
        y = functional.scaled_dot_product_attention(q, keys[:, :, :seen], values[:, :, :seen])
        return self._after_attention(x, y)

    def _by_head(self, x: Tensor) -> Any:
        parts = self.project(self.norm1(x)).chunk(3, -1)
        return [part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in parts]

    def _after_attention(self, x: Tensor, y: Tensor) -> Any:
        x = x + self.join(y.transpose(1, 2).flatten(2))
        return x + self.down(functional.gelu(self.up(self.norm2(x))))


def _module(layer: spec.Layer, rank: int) -> nn.Module:
    match layer:
        case spec.Dense(inputs, outputs):
            return nn.Linear(inputs, outputs)
        case spec.Conv(channels, filters, kernel, stride, padding, dilation, groups):
            return nn.Conv2d(channels, filters, kernel, stride, padding, dilation, groups)
        case spec.Deconv(channels, filters, kernel, stride):
            return nn.ConvTranspose2d(channels, filters, kernel, stride)
        case spec.Conv1D(channels, filters, kernel, stride):
            convolution = nn.Conv1d(channels, filters, kernel, stride)
            return _Around(lambda x, inner: inner(x.mT).mT, convolution)
        case spec.MaxPool(kernel, stride):
            return nn.MaxPool2d(kernel, stride)
        case spec.GlobalAverage():
            return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())
        case spec.Activation(name):
            return _ACTIVATIONS[name]()
        case spec.Reshape(shape):
            return _Around(lambda x: x.reshape(-1, *shape))
        case spec.Norm("layer", features):
            return nn.LayerNorm(features)
        case spec.Norm(_, features):
            return nn.BatchNorm2d(features) if rank == 3 else nn.BatchNorm1d(features)
        case spec.Recurrent(cell, inputs, outputs):
            recurrent = getattr(nn, cell)(inputs, outputs, batch_first=True)
            return _Around(lambda x, inner: inner(x)[0], recurrent)
        case spec.LastStep():
            return _Around(lambda x: x[:, -1])
        case spec.Transformer():
            return _Transformer(layer)
        case spec.Residual(layers):
            block = nn.Sequential(*(_module(inner, rank) for inner in layers))
            return _Around(lambda x, inner: x + inner(x), block)


def network(workload: spec.Workload) -> nn.Module:
    modules, shape = [], workload.shape
    for layer in workload.layers:
        modules.append(_module(layer, len(shape)))
        shape = spec.output_shape(layer, shape)
    model = nn.Sequential(*modules).to(getattr(torch, workload.dtype))
    for parameter, weight in zip(model.parameters(), workload.weights(), strict=True):
        parameter.data.copy_(torch.from_numpy(weight))
    return model


def cached_step(workload: spec.Workload) -> Callable[[Tensor, int], Any]:
    """The output for one step at a position, with keys and values in caches of a fixed size."""
    model, steps, caches = network(workload).eval(), workload.shape[0], []
    for layer in workload.layers:
        is_block = isinstance(layer, spec.Transformer)
        shape = (1, layer.heads, steps, layer.width // layer.heads) if is_block else ()  # type: ignore[union-attr]
        caches.append([torch.zeros(shape, dtype=getattr(torch, workload.dtype)) for _ in "kv"])

    def step(x: Tensor, position: int) -> Any:
        x = x[None, None]
        for module, (keys, values) in zip(model.children(), caches, strict=True):
            is_block = isinstance(module, _Transformer)
            x = module.step(x, keys, values, position) if is_block else module(x)  # type: ignore[operator, unused-ignore]
        return x[0, 0]

    return step


def _tensor(array: Array, channels_last: bool) -> Tensor:
    tensor = torch.from_numpy(array)
    if channels_last and array.ndim == 4:
        return tensor.contiguous(memory_format=torch.channels_last)
    return tensor


def loss_and_optimizer(workload: spec.Workload, model: nn.Module) -> tuple[Any, Any]:
    def loss_of(x: Tensor, y: Tensor) -> Any:
        if workload.loss == "mse":
            return functional.mse_loss(model(x), y)
        return functional.cross_entropy(model(x).flatten(0, -2), y.flatten())

    optimizer = (
        torch.optim.Adam(model.parameters(), spec.RATE, fused=True)
        if workload.optimizer == "adam"
        else torch.optim.SGD(model.parameters(), spec.RATE, spec.MOMENTUM, fused=True)
    )
    return loss_of, optimizer


def train(
    workload: spec.Workload,
    steps: int,
    *,
    channels_last: bool = False,
    compiled: bool = False,
    fused_attention: bool = True,
) -> Timed:
    model = network(workload)
    for module in model.modules():
        if isinstance(module, _Transformer):
            module.fused = fused_attention
    for parameter in model.parameters():
        parameter.data = _tensor(parameter.data.numpy(), channels_last)
    loss_of, optimizer = loss_and_optimizer(workload, model)
    batches = [
        (_tensor(x, channels_last), _tensor(y, channels_last))
        for x, y in zip(*workload.batches(steps), strict=True)
    ]

    forward = loss_of
    if compiled:
        torch.compiler.reset()  # or earlier workloads count towards the limit on recompiling
        forward = torch.compile(loss_of, dynamic=False, fullgraph=True)

    def run() -> float:
        for x, y in batches:
            optimizer.zero_grad()
            loss = forward(x, y)
            loss.backward()
            optimizer.step()
        return float(loss.item())

    def evidence(loss: float) -> Evidence:
        after = [parameter.detach().numpy() for parameter in model.parameters()]
        return spec.training_evidence(loss, workload.weights(), after)

    return Timed(run, steps, evidence)


def predict(workload: spec.Workload, steps: int) -> Timed:
    model = network(workload).eval()
    batches = list(torch.from_numpy(workload.batches(steps)[0]))

    def run() -> Any:
        with torch.inference_mode():
            for x in batches:
                output = model(x)
        return output

    return Timed(run, steps)
