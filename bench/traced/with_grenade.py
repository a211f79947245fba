"""The tasks in grenade: one module holds the stacks, and an objective does the rest."""

from itertools import pairwise
from typing import Any

import numpy as np

import grenade as g
from bench.case import Evidence, Timed
from bench.models import spec, with_grenade
from bench.traced.tasks import (
    CLIP,
    DIFFUSION_STEPS,
    FOURIER_LAYERS,
    MESSAGE_ROUNDS,
    ODE_STEPS,
    TEMPERATURE,
    Task,
    flat,
)


class Stack(g.Module):
    def __init__(self, widths: tuple[int, ...]) -> None:
        self.layers = [g.FullyConnected(*pair) for pair in pairwise(widths)]

    def forward(self, x: Any, activation: Any = np.tanh) -> Any:
        for layer in self.layers[:-1]:
            x = activation(layer(x))
        return self.layers[-1](x)


class Spectrum(g.Module):
    def __init__(self, shape: tuple[int, ...]) -> None:
        self.real, self.imag = g.Parameter(shape), g.Parameter(shape)


class Stacks(g.Module):
    def __init__(self, task: Task) -> None:
        parts: dict[str, g.Module] = {name: Stack(widths) for name, widths in task.stacks.items()}
        parts |= {name: Spectrum(shape) for name, shape in task.spectra.items()}
        self.stacks = dict(sorted(parts.items()))

    def forward(self, x: Any) -> Any:
        return x


def relu(x: Any) -> Any:
    return np.maximum(x, 0)


def physics(f: Any, batch: Any) -> Any:
    def slope(points: Any) -> Any:
        return g.grad(lambda p: f["field"](p).sum())(points)

    inside = batch["inside"]
    bends = (g.jvp(slope, inside, np.zeros_like(inside) + axis)[1] @ axis for axis in np.eye(2))
    return np.mean((sum(bends) - batch["source"]) ** 2) + np.mean(f["field"](batch["edge"]) ** 2)


def autoencoder(f: Any, batch: Any) -> Any:
    mean, log_variance = np.split(f["encode"](batch["pixels"], relu), 2, axis=1)
    logits = f["decode"](mean + np.exp(log_variance / 2) * batch["noise"], relu)
    divergence = np.sum(mean**2 + np.exp(log_variance) - log_variance - 1, axis=1) / 2
    return 784 * g.BinaryCrossEntropy()(logits, batch["pixels"]) + np.mean(divergence)


def ppo(f: Any, batch: Any) -> Any:
    logs, advantage = g.log_softmax(f["actor"](batch["seen"])), batch["advantage"]
    advantage = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
    ratio = np.exp(np.take_along_axis(logs, batch["action"][:, None], 1)[:, 0] - batch["before"])
    gain = np.minimum(ratio * advantage, np.clip(ratio, 1 - CLIP, 1 + CLIP) * advantage)
    errors = (f["critic"](batch["seen"])[:, 0] - batch["returns"]) ** 2
    return np.mean(0.5 * errors - gain + 0.01 * np.sum(np.exp(logs) * logs, axis=1))


def ode(f: Any, batch: Any) -> Any:
    slope, h = f["slope"], 1 / ODE_STEPS

    def step(y: Any, _: None) -> tuple[Any, Any]:
        k1 = slope(y)
        k2 = slope(y + h / 2 * k1)
        k3 = slope(y + h / 2 * k2)
        y = y + h / 6 * (k1 + 2 * k2 + 2 * k3 + slope(y + h * k3))
        return y, y

    _, path = g.scan(step, batch["start"], None, length=ODE_STEPS)
    return np.mean((path.swapaxes(0, 1) - batch["path"]) ** 2)


def towers(f: Any, batch: Any) -> Any:
    query, item = (f[name](batch[name], relu) for name in ("query", "item"))
    query, item = (x / np.linalg.norm(x, axis=1, keepdims=True) for x in (query, item))
    scores = query @ item.T / TEMPERATURE
    both = (g.logsumexp(scores, 0) + g.logsumexp(scores, 1)) / 2
    return np.mean(both - np.diagonal(scores))


def messages(f: Any, batch: Any) -> Any:
    nodes, senders, receivers = batch["nodes"], batch["senders"], batch["receivers"]
    for i in range(MESSAGE_ROUNDS):
        sent = f[f"send{i}"](np.concatenate([nodes[senders], nodes[receivers]], axis=1), relu)
        taken = g.segment_sum(sent, receivers, nodes.shape[0])
        nodes = nodes + f[f"take{i}"](np.concatenate([nodes, taken], axis=1), relu)
    return np.mean((f["read"](nodes) - batch["target"]) ** 2)


def cell(f: Any, batch: Any) -> Any:
    def step(h: Any, x: Any) -> tuple[Any, Any]:
        given, kept = np.split(f["given"](x), 3, axis=1), np.split(f["kept"](h), 3, axis=1)
        reset, update = (g.Sigmoid()(given[i] + kept[i]) for i in range(2))
        h = h + update * (np.tanh(given[2] + reset * kept[2]) - h)
        return h, h

    series = batch["series"].swapaxes(0, 1)
    _, states = g.scan(step, np.zeros((series.shape[1], 64)), series)
    return np.mean((f["read"](states).swapaxes(0, 1) - batch["target"]) ** 2)


def diffusion(f: Any, batch: Any) -> Any:
    """Finite differences on plates, each with a cold edge, and an insulated one."""
    rate = g.Sigmoid()(f["conduct"](batch["material"][:, 1:-1, 1:-1, None]))[..., 0] / 5

    def step(u: Any, _: None) -> tuple[Any, None]:
        around = u[:, 2:, 1:-1] + u[:, :-2, 1:-1] + u[:, 1:-1, 2:] + u[:, 1:-1, :-2]
        u[:, 1:-1, 1:-1] += rate * (around - 4 * u[:, 1:-1, 1:-1])
        u[:, 0], u[:, -1] = 0, u[:, -2]
        return u, None

    end, _ = g.scan(step, batch["start"], None, length=DIFFUSION_STEPS)
    return np.mean((end - batch["end"]) ** 2)


def kalman(f: Any, batch: Any) -> Any:
    """Each reading has a variance of its own, so no two filters share a covariance."""
    move, readings = f["move"](np.eye(6)) / 2, batch["readings"].swapaxes(0, 1)

    def step(state: Any, x: Any) -> tuple[Any, Any]:
        mean, covariance = state[0] @ move.T, move @ state[1] @ move.T + np.eye(6) / 10
        error = x[0] - mean[:, :3]
        spread = covariance[:, :3, :3] + x[1][:, None] * np.eye(3)
        gain = np.linalg.solve(spread, covariance[:, :3]).mT
        distance = np.sum(error * np.linalg.solve(spread, error[..., None])[..., 0], axis=1)
        state = mean + (gain @ error[..., None])[..., 0], covariance - gain @ covariance[:, :3]
        return state, distance + np.linalg.slogdet(spread)[1]

    first = np.zeros((readings.shape[1], 6)), np.tile(np.eye(6), (readings.shape[1], 1, 1))
    return np.mean(g.scan(step, first, (readings, np.exp(f["blur"](readings))))[1])


def gaussian_process(f: Any, batch: Any) -> Any:
    places = f["warp"](batch["places"])
    halves = np.sum(places**2, axis=1) / 2
    kernel = np.exp(places @ places.T - halves[:, None] - halves) + np.eye(len(places)) / 10
    factor = np.linalg.cholesky(kernel)
    whitened = g.solve_triangular(factor, batch["heights"], lower=True)
    return np.mean(whitened**2 / 2 + np.log(np.diagonal(factor))) + np.mean(places) ** 2


def _operator(f: Any, batch: Any, convolved: Any) -> Any:
    x = f["lift"](batch["field"])
    for i in range(FOURIER_LAYERS):
        x = relu(convolved(x, i) + f[f"mix{i}"](x))
    return np.mean((f["read"](x, relu) - batch["target"]) ** 2)


def fourier_1d(f: Any, batch: Any) -> Any:
    def convolved(x: Any, i: int) -> Any:
        weights = f[f"low{i}"].real + 1j * f[f"low{i}"].imag
        modes = np.fft.rfft(x, axis=1)[:, : weights.shape[-1]]
        return np.fft.irfft(np.einsum("bxi,iox->bxo", modes, weights), x.shape[1], axis=1)

    return _operator(f, batch, convolved)


def fourier_2d(f: Any, batch: Any) -> Any:
    def convolved(x: Any, i: int) -> Any:
        low, high = (f[name].real + 1j * f[name].imag for name in (f"low{i}", f"high{i}"))
        modes, count = np.fft.rfft2(x, axes=(1, 2)), low.shape[-1]
        low = np.einsum("bxyi,ioxy->bxyo", modes[:, :count, :count], low)
        high = np.einsum("bxyi,ioxy->bxyo", modes[:, -count:, :count], high)
        between = np.zeros_like(modes[:, count:-count, :count])
        return np.fft.irfft2(np.concatenate([low, between, high], 1), x.shape[1:3], axes=(1, 2))

    return _operator(f, batch, convolved)


def _turned(weight: Any) -> Any:
    """A dense layer's matrix is (outputs, inputs) here."""
    return weight.T if weight.ndim == 2 else weight


_MODELS = physics, autoencoder, ppo, ode, towers, messages, cell
_SOLVERS = diffusion, kalman, gaussian_process, fourier_1d, fourier_2d
_LOSSES: dict[str, Any] = {f.__name__: f for f in (*_MODELS, *_SOLVERS)}


def train(task: Task, steps: int) -> Timed:
    net, before = g.Network(1, Stacks(task)), flat(task.weights())
    net = net.with_parameters(dict(zip(net.parameters, map(_turned, before), strict=True)))
    objective = g.objective(lambda net, batch: _LOSSES[task.name](net[0].stacks, batch))
    trainer, batches = g.Trainer(net, g.Adam(spec.RATE), objective), task.batches(steps)

    def run() -> float:
        for batch in batches:
            loss = trainer.step(batch)
        return loss

    def evidence(loss: float) -> Evidence:
        after = [*map(_turned, trainer.network.parameters.values())]
        return spec.training_evidence(loss, before, after)

    return Timed(run, steps, evidence)


class Dense(g.Module):
    def __init__(self, layer: g.Layer) -> None:
        self.weight, self.bias = (g.Parameter(w.shape, init=w) for w in layer.parameters.values())

    def forward(self, x: Any) -> Any:
        return self.weight @ x + self.bias


class ByHand(g.Module):
    """A network whose dense layers and activations are NumPy, and whose other layers are parts."""

    def __init__(self, net: g.Network) -> None:
        self.stages = [_stage(layer) for layer in net]

    def forward(self, x: Any) -> Any:
        for stage in self.stages:
            x = stage(x)
        return x


def _stage(layer: g.Layer) -> Any:
    if isinstance(layer, g.FullyConnected):
        return Dense(layer)
    functions: dict[type, Any] = {g.Relu: relu, g.Tanh: np.tanh, g.Flatten: np.ravel}
    return functions.get(type(layer), layer)


def train_by_hand(workload: spec.Workload, steps: int) -> Timed:
    net = with_grenade.network(workload)
    by_hand = g.Network(workload.shape, ByHand(net), dtype=net.dtype)
    return with_grenade.train_network(by_hand, workload, steps)
