"""The tasks in JAX. Where two ways of writing one differ in speed, both are timed."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.nn import relu
from jax.scipy.linalg import solve_triangular

from bench.case import Evidence, Timed
from bench.models import spec
from bench.models.with_jax import adam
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


def stack(layers: Any, x: Any, activation: Any = jnp.tanh) -> Any:
    for index, (weight, bias) in enumerate(layers):
        x = (activation(x) if index else x) @ weight + bias
    return x


def physics(f: Any, batch: Any, *, forward_twice: bool = False) -> Any:
    inside = batch["inside"]

    def bend(axis: Any) -> Any:
        along = (jnp.broadcast_to(axis, inside.shape),)
        if forward_twice:
            return jax.jvp(lambda p: jax.jvp(f["field"], (p,), along)[1], (inside,), along)[1][:, 0]
        return jax.jvp(jax.grad(lambda p: f["field"](p).sum()), (inside,), along)[1] @ axis

    bends = sum(map(bend, np.eye(2, dtype=np.float32)))
    return jnp.mean((bends - batch["source"]) ** 2) + jnp.mean(f["field"](batch["edge"]) ** 2)


def autoencoder(f: Any, batch: Any) -> Any:
    mean, log_variance = jnp.split(f["encode"](batch["pixels"], relu), 2, axis=1)
    logits = f["decode"](mean + jnp.exp(log_variance / 2) * batch["noise"], relu)
    divergence = jnp.sum(mean**2 + jnp.exp(log_variance) - log_variance - 1, axis=1) / 2
    return 784 * jnp.mean(jax.nn.softplus(logits) - logits * batch["pixels"]) + jnp.mean(divergence)


def ppo(f: Any, batch: Any) -> Any:
    logs, advantage = jax.nn.log_softmax(f["actor"](batch["seen"])), batch["advantage"]
    advantage = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
    ratio = jnp.exp(jnp.take_along_axis(logs, batch["action"][:, None], 1)[:, 0] - batch["before"])
    gain = jnp.minimum(ratio * advantage, jnp.clip(ratio, 1 - CLIP, 1 + CLIP) * advantage)
    errors = (f["critic"](batch["seen"])[:, 0] - batch["returns"]) ** 2
    return jnp.mean(0.5 * errors - gain + 0.01 * jnp.sum(jnp.exp(logs) * logs, axis=1))


def ode(f: Any, batch: Any) -> Any:
    slope, h = f["slope"], 1 / ODE_STEPS

    def step(y: Any, _: None) -> tuple[Any, Any]:
        k1 = slope(y)
        k2 = slope(y + h / 2 * k1)
        k3 = slope(y + h / 2 * k2)
        y = y + h / 6 * (k1 + 2 * k2 + 2 * k3 + slope(y + h * k3))
        return y, y

    _, path = lax.scan(step, batch["start"], None, length=ODE_STEPS)
    return jnp.mean((path.swapaxes(0, 1) - batch["path"]) ** 2)


def towers(f: Any, batch: Any) -> Any:
    query, item = (f[name](batch[name], relu) for name in ("query", "item"))
    query, item = (x / jnp.linalg.norm(x, axis=1, keepdims=True) for x in (query, item))
    scores = query @ item.T / TEMPERATURE
    both = (jax.nn.logsumexp(scores, 0) + jax.nn.logsumexp(scores, 1)) / 2
    return jnp.mean(both - jnp.diagonal(scores))


def messages(f: Any, batch: Any) -> Any:
    nodes, senders, receivers = batch["nodes"], batch["senders"], batch["receivers"]
    for i in range(MESSAGE_ROUNDS):
        sent = f[f"send{i}"](jnp.concatenate([nodes[senders], nodes[receivers]], axis=1), relu)
        taken = jax.ops.segment_sum(sent, receivers, len(nodes))
        nodes = nodes + f[f"take{i}"](jnp.concatenate([nodes, taken], axis=1), relu)
    return jnp.mean((f["read"](nodes) - batch["target"]) ** 2)


def cell(f: Any, batch: Any, *, hoisted: bool = False) -> Any:
    def step(h: Any, x: Any) -> tuple[Any, Any]:
        given = jnp.split(x if hoisted else f["given"](x), 3, axis=1)
        kept = jnp.split(f["kept"](h), 3, axis=1)
        reset, update = (jax.nn.sigmoid(given[i] + kept[i]) for i in range(2))
        h = h + update * (jnp.tanh(given[2] + reset * kept[2]) - h)
        return h, h

    series = batch["series"].swapaxes(0, 1)
    first = jnp.zeros((series.shape[1], 64), series.dtype)
    _, states = lax.scan(step, first, f["given"](series) if hoisted else series)
    return jnp.mean((f["read"](states).swapaxes(0, 1) - batch["target"]) ** 2)


def diffusion(f: Any, batch: Any, *, padded: bool = False) -> Any:
    rate = jax.nn.sigmoid(f["conduct"](batch["material"][:, 1:-1, 1:-1, None]))[..., 0] / 5

    def step(u: Any, _: None) -> tuple[Any, None]:
        around = u[:, 2:, 1:-1] + u[:, :-2, 1:-1] + u[:, 1:-1, 2:] + u[:, 1:-1, :-2]
        change = rate * (around - 4 * u[:, 1:-1, 1:-1])
        if padded:
            u = u + jnp.pad(change, ((0, 0), (1, 1), (1, 1)))
        else:
            u = u.at[:, 1:-1, 1:-1].add(change)
        return u.at[:, 0].set(0).at[:, -1].set(u[:, -2]), None

    end, _ = lax.scan(step, batch["start"], None, length=DIFFUSION_STEPS)
    return jnp.mean((end - batch["end"]) ** 2)


def kalman(f: Any, batch: Any, *, elementwise: bool = False) -> Any:
    move, readings = f["move"](jnp.eye(6)) / 2, batch["readings"].swapaxes(0, 1)

    def times(a: Any, b: Any) -> Any:
        return jnp.sum(a[..., None] * b[..., None, :, :], axis=-2) if elementwise else a @ b

    def step(state: Any, x: Any) -> tuple[Any, Any]:
        mean, covariance = state[0] @ move.T, move @ state[1] @ move.T + jnp.eye(6) / 10
        error = x[0] - mean[:, :3]
        spread = covariance[:, :3, :3] + x[1][:, None] * jnp.eye(3)
        gain = jnp.linalg.solve(spread, covariance[:, :3]).mT
        distance = jnp.sum(error * jnp.linalg.solve(spread, error[..., None])[..., 0], axis=1)
        mean += times(gain, error[..., None])[..., 0]
        covariance -= times(gain, covariance[:, :3])
        return (mean, covariance), distance + jnp.linalg.slogdet(spread)[1]

    first = jnp.zeros((readings.shape[1], 6)), jnp.tile(jnp.eye(6), (readings.shape[1], 1, 1))
    return jnp.mean(lax.scan(step, first, (readings, jnp.exp(f["blur"](readings))))[1])


def gaussian_process(f: Any, batch: Any) -> Any:
    places = f["warp"](batch["places"])
    halves = jnp.sum(places**2, axis=1) / 2
    kernel = jnp.exp(places @ places.T - halves[:, None] - halves) + jnp.eye(len(places)) / 10
    factor = jnp.linalg.cholesky(kernel, symmetrize_input=False)
    whitened = solve_triangular(factor, batch["heights"], lower=True)
    return jnp.mean(whitened**2 / 2 + jnp.log(jnp.diagonal(factor))) + jnp.mean(places) ** 2


def _operator(f: Any, batch: Any, convolved: Any, channels_first: bool) -> Any:
    x = f["lift"](batch["field"])
    if not channels_first:
        for i in range(FOURIER_LAYERS):
            x = relu(convolved(x, i) + f[f"mix{i}"](x))
        return jnp.mean((f["read"](x, relu) - batch["target"]) ** 2)
    x = jnp.moveaxis(x, -1, 1)
    for i in range(FOURIER_LAYERS):
        ((weight, bias),) = f[f"mix{i}"].args[0]
        mixed = jnp.einsum("bi...,io->bo...", x, weight) + bias.reshape(-1, *[1] * (x.ndim - 2))
        x = relu(convolved(x, i) + mixed)
    return jnp.mean((f["read"](jnp.moveaxis(x, 1, -1), relu) - batch["target"]) ** 2)


def fourier_1d(f: Any, batch: Any, *, channels_first: bool = False) -> Any:
    axis, subscripts = (2, "bix,iox->box") if channels_first else (1, "bxi,iox->bxo")

    def convolved(x: Any, i: int) -> Any:
        modes = lax.slice_in_dim(jnp.fft.rfft(x, axis=axis), 0, f[f"low{i}"].shape[-1], axis=axis)
        return jnp.fft.irfft(jnp.einsum(subscripts, modes, f[f"low{i}"]), x.shape[axis], axis=axis)

    return _operator(f, batch, convolved, channels_first)


def fourier_2d(f: Any, batch: Any, *, channels_first: bool = False) -> Any:
    axes, subscripts = (
        ((2, 3), "bixy,ioxy->boxy") if channels_first else ((1, 2), "bxyi,ioxy->bxyo")
    )

    def convolved(x: Any, i: int) -> Any:
        modes, count = jnp.fft.rfft2(x, axes=axes), f[f"low{i}"].shape[-1]
        mixed = jnp.zeros_like(modes)
        for rows, name in (slice(count), f"low{i}"), (slice(-count, None), f"high{i}"):
            corner = *[slice(None)] * axes[0], rows, slice(count)
            mixed = mixed.at[corner].set(jnp.einsum(subscripts, modes[corner], f[name]))
        return jnp.fft.irfft2(mixed, [x.shape[axis] for axis in axes], axes)

    return _operator(f, batch, convolved, channels_first)


_MODELS = physics, autoencoder, ppo, ode, towers, messages, cell
_SOLVERS = diffusion, kalman, gaussian_process, fourier_1d, fourier_2d
_LOSSES: dict[str, Any] = {f.__name__: f for f in (*_MODELS, *_SOLVERS)}


def train(task: Task, steps: int, *, scan: bool = False, **way: bool) -> Timed:
    def loss_of(weights: Any, batch: Any) -> Any:
        stacks = {name: partial(stack, weights[name]) for name in task.stacks}
        spectra = {name: lax.complex(*weights[name][0]) for name in task.spectra}
        return _LOSSES[task.name](stacks | spectra, batch, **way)

    def step(state: Any, batch: Any) -> tuple[Any, Any]:
        loss, gradients = jax.value_and_grad(loss_of)(state["weights"], batch)
        return adam(state, gradients), loss

    before, data = task.weights(), task.batches(steps)
    moments = {name: jax.tree.map(np.zeros_like, before) for name in ("mean", "square")}
    state = {"weights": jax.tree.map(np.copy, before), "count": np.zeros((), np.float32), **moments}
    state = jax.device_put(state)
    advance = jax.jit(partial(lax.scan, step) if scan else step, donate_argnums=0)
    batches = jax.device_put([jax.tree.map(lambda *xs: np.stack(xs), *data)] if scan else data)

    def run() -> Any:
        nonlocal state
        for batch in batches:
            state, losses = advance(state, batch)
        return losses.block_until_ready()

    def evidence(losses: Any) -> Evidence:
        after = [np.array(weight) for weight in flat(state["weights"])]
        return spec.training_evidence(float(np.asarray(losses).flat[-1]), flat(before), after)

    return Timed(run, steps, evidence)
