"""Workloads in JAX, in the layouts that Flax uses: images channels last, weights inputs first."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from bench.case import Array, Evidence, Timed, no_evidence, probe
from bench.models import spec

_State = dict[str, Any]

_ACTIVATIONS: dict[str, Any] = {
    "relu": jax.nn.relu,
    "tanh": jnp.tanh,
    "sigmoid": jax.nn.sigmoid,
    "gelu": partial(jax.nn.gelu, approximate=False),
}
_IMAGES = ("NHWC", "HWIO", "NHWC")


def _weights(workload: spec.Workload) -> list[Array]:
    weights, converted = iter(workload.weights()), []
    for layer in spec.leaves(workload.layers):
        for _ in spec.parameter_shapes(layer):
            weight = next(weights)
            if weight.ndim == 4 and isinstance(layer, spec.Deconv):
                weight = weight.transpose(2, 3, 0, 1)[::-1, ::-1]
            else:
                weight = weight.transpose(2, 3, 1, 0) if weight.ndim == 4 else weight.T
            converted.append(np.ascontiguousarray(weight))
    return converted


def _batches(workload: spec.Workload, steps: int) -> list[Array]:
    config: Any = jax.config
    config.update("jax_enable_x64", workload.dtype == "float64")
    return [
        np.ascontiguousarray(np.moveaxis(array, 2, -1)) if array.ndim == 5 else array
        for array in workload.batches(steps)
    ]


def _recur(cell: str, x: Any, weights: Iterator[Any]) -> Any:
    weight_ih, weight_hh, bias_ih, bias_hh = (next(weights) for _ in range(4))

    def lstm(carry: Any, from_input: Any) -> Any:
        hidden, memory = carry
        i, f, g, o = jnp.split(from_input + hidden @ weight_hh, 4, axis=-1)
        memory = jax.nn.sigmoid(f) * memory + jax.nn.sigmoid(i) * jnp.tanh(g)
        hidden = jax.nn.sigmoid(o) * jnp.tanh(memory)
        return (hidden, memory), hidden

    def gru(hidden: Any, from_input: Any) -> Any:
        input_r, input_z, input_n = jnp.split(from_input, 3, axis=-1)
        r, z, n = jnp.split(hidden @ weight_hh + bias_hh, 3, axis=-1)
        keep = jax.nn.sigmoid(input_z + z)
        hidden = keep * hidden + (1 - keep) * jnp.tanh(input_n + jax.nn.sigmoid(input_r + r) * n)
        return hidden, hidden

    zeros = jnp.zeros((len(x), len(weight_hh)), x.dtype)
    products = x.swapaxes(0, 1) @ weight_ih  # of all steps at once, outside the loop
    if cell == "LSTM":
        return lax.scan(lstm, (zeros, zeros), products + (bias_ih + bias_hh))[1].swapaxes(0, 1)
    return lax.scan(gru, zeros, products + bias_ih)[1].swapaxes(0, 1)


def _transform(layer: spec.Transformer, x: Any, weights: Iterator[Any]) -> Any:
    project, join, up, down, norm1, norm2 = ((next(weights), next(weights)) for _ in range(6))

    def dense(x: Any, pair: tuple[Any, Any]) -> Any:
        return (x.reshape(-1, x.shape[-1]) @ pair[0] + pair[1]).reshape(*x.shape[:-1], -1)

    def norm(x: Any, pair: tuple[Any, Any]) -> Any:
        return jax.nn.standardize(x, epsilon=1e-5) * pair[0] + pair[1]

    # With the heads first, this is faster than `jax.nn.dot_product_attention`.
    projected = dense(norm(x, norm1), project).reshape(*x.shape[:2], 3, layer.heads, -1)
    q, k, v = projected.transpose(2, 0, 3, 1, 4)
    scores = q * q.shape[-1] ** -0.5 @ k.mT
    if layer.causal:
        scores = jnp.where(jnp.tri(x.shape[1], dtype=bool), scores, -jnp.inf)
    x = x + dense((jax.nn.softmax(scores) @ v).swapaxes(1, 2).reshape(x.shape), join)
    return x + dense(_ACTIVATIONS["gelu"](dense(norm(x, norm2), up)), down)


def _apply(layer: spec.Layer, x: Any, weights: Iterator[Any], reshape_pool: bool) -> Any:
    match layer:
        case spec.Dense():
            return x @ next(weights) + next(weights)
        case spec.Conv(_, _, _, stride, padding, dilation, groups):
            strides, pads, gaps = [stride] * 2, [(padding, padding)] * 2, [dilation] * 2
            y = lax.conv_general_dilated(
                x, next(weights), strides, pads, None, gaps, _IMAGES, groups
            )
            return y + next(weights)
        case spec.Deconv(stride=stride):
            return lax.conv_transpose(x, next(weights), [stride] * 2, "VALID") + next(weights)
        case spec.Conv1D(stride=stride):
            y = lax.conv_general_dilated(
                x, next(weights), [stride], "VALID", dimension_numbers=("NWC", "WIO", "NWC")
            )
            return y + next(weights)
        case spec.MaxPool(kernel, stride) if reshape_pool and kernel == stride:
            rows, columns = (side // kernel for side in x.shape[1:3])
            x = x[:, : rows * kernel, : columns * kernel]
            return x.reshape(len(x), rows, kernel, columns, kernel, -1).max((2, 4))
        case spec.MaxPool(kernel, stride):
            window, steps = (1, kernel, kernel, 1), (1, stride, stride, 1)
            return lax.reduce_window(x, -jnp.inf, lax.max, window, steps, "VALID")
        case spec.GlobalAverage():
            return x.mean((1, 2))
        case spec.Activation(name):
            return _ACTIVATIONS[name](x)
        case spec.Reshape(shape):
            y = (jnp.moveaxis(x, -1, 1) if x.ndim == 4 else x).reshape(-1, *shape)
            return jnp.moveaxis(y, 1, -1) if y.ndim == 4 else y
        case spec.Norm(kind):  # JAX is spared the running statistics
            axes = (-1,) if kind == "layer" else tuple(range(x.ndim - 1))
            return jax.nn.standardize(x, axes, epsilon=1e-5) * next(weights) + next(weights)
        case spec.Recurrent(cell):
            return _recur(cell, x, weights)
        case spec.LastStep():
            return x[:, -1]
        case spec.Transformer():
            return _transform(layer, x, weights)
        case spec.Residual(layers):
            return x + _forward(layers, x, weights, reshape_pool)


def _forward(
    layers: Sequence[spec.Layer], x: Any, weights: Iterator[Any], reshape_pool: bool = False
) -> Any:
    for layer in layers:
        x = _apply(layer, x, weights, reshape_pool)
    return x


def _loss(workload: spec.Workload, reshape_pool: bool, weights: list[Any], x: Any, y: Any) -> Any:
    output = _forward(workload.layers, x, iter(weights), reshape_pool)
    if workload.loss == "mse":
        return jnp.mean((output - y) ** 2)
    return -jnp.take_along_axis(jax.nn.log_softmax(output), y[..., None], axis=-1).mean()


def _sgd(state: _State, gradients: list[Any]) -> _State:
    mean = jax.tree.map(lambda m, g: spec.MOMENTUM * m + g, state["mean"], gradients)
    weights = jax.tree.map(lambda w, m: w - spec.RATE * m, state["weights"], mean)
    return {"weights": weights, "mean": mean}


def adam(state: _State, gradients: list[Any]) -> _State:
    count = state["count"] + 1
    mean = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, state["mean"], gradients)
    square = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, state["square"], gradients)
    rate, correction = spec.RATE / (1 - 0.9**count), 1 / (1 - 0.999**count)
    weights = jax.tree.map(
        lambda w, m, v: w - rate * m / (jnp.sqrt(v * correction) + 1e-8),
        *(state["weights"], mean, square),
    )
    return {"weights": weights, "mean": mean, "square": square, "count": count}


def train(
    workload: spec.Workload, steps: int, *, scan: bool = False, reshape_pool: bool = False
) -> Timed:
    """Pooling is `lax.reduce_window`, or with `reshape_pool` a reshape and a maximum."""
    data, before = _batches(workload, steps), _weights(workload)
    zeros = [np.zeros_like(weight) for weight in before]
    state: _State = {"weights": before, "mean": zeros}
    if workload.optimizer == "adam":
        state |= {"square": zeros, "count": np.zeros((), workload.dtype)}
    state = jax.device_put(jax.tree.map(np.copy, state))
    update = adam if workload.optimizer == "adam" else _sgd
    differentiate = jax.value_and_grad(partial(_loss, workload, reshape_pool))

    def step(state: _State, batch: Any) -> tuple[_State, Any]:
        loss, gradients = differentiate(state["weights"], *batch)
        return update(state, gradients), loss

    advance = jax.jit(partial(lax.scan, step) if scan else step, donate_argnums=0)
    batches = jax.device_put([data] if scan else list(zip(*data, strict=True)))

    def run() -> Any:
        nonlocal state
        for batch in batches:
            state, losses = advance(state, batch)
        return losses.block_until_ready()

    def evidence(losses: Any) -> Evidence:
        after = [np.array(weight) for weight in state["weights"]]
        return spec.training_evidence(float(np.asarray(losses).flat[-1]), before, after)

    return Timed(run, steps, evidence)


def sweep(workload: spec.Workload, models: int, batches: int, epochs: int) -> Timed:
    """Whole runs of SGD, mapped over the models. They share one order of batches, unshuffled."""
    data = jax.device_put(_batches(workload, batches))
    weights = [jnp.stack([weight] * models) for weight in _weights(workload)]
    differentiate = jax.value_and_grad(partial(_loss, workload, False))

    def step(state: _State, batch: Any) -> tuple[_State, Any]:
        loss, gradients = differentiate(state["weights"], *batch)
        return _sgd(state, gradients), loss

    def fit(weights: list[Any], data: Any) -> Any:
        state = {"weights": weights, "mean": [jnp.zeros_like(weight) for weight in weights]}
        return lax.scan(lambda state, _: lax.scan(step, state, data), state, length=epochs)

    fit_all = jax.jit(jax.vmap(fit, (0, None)))
    return Timed(lambda: fit_all(weights, data)[1].block_until_ready(), evidence=no_evidence)


def predict(workload: spec.Workload, steps: int) -> Timed:
    batches = jax.device_put(list(_batches(workload, steps)[0]))
    weights = jax.device_put(_weights(workload))
    forward = jax.jit(lambda x: _forward(workload.layers, x, iter(weights)))

    def run() -> Any:
        for x in batches:
            output = forward(x).block_until_ready()
        return output

    return Timed(
        run, steps, lambda y: probe(np.moveaxis(np.asarray(y), -1, 1) if y.ndim == 4 else y)
    )
