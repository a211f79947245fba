"""Jobs made of transformations. Each is written once, in the names that both libraries have."""

import importlib
from collections.abc import Callable
from itertools import pairwise
from types import SimpleNamespace
from typing import Any

import numpy as np

from bench.case import Array, Timed, probe

Job = tuple[Callable[..., Any], tuple[Any, ...]]
"""A function to compile, and its arguments."""

_MOST_SOLVER_STEPS = 64
_ENVIRONMENTS, _ROLLOUT, _EPOCHS, _MINIBATCHES = 32, 64, 4, 4


def _normal(*shape: int, seed: int = 0) -> Array:
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def _layers(*widths: int) -> dict[str, Array]:
    pairs = [*enumerate(pairwise(widths))]
    weights = {f"w{i}": _normal(a, b, seed=i) / a**0.5 for i, (a, b) in pairs}
    return weights | {f"b{i}": _normal(b, seed=i) / 10 for i, (_, b) in pairs}


def _dense(t: Any, layers: dict[str, Any], x: Any) -> Any:
    for i in range(len(layers) // 2):
        x = (t.np.tanh(x) if i else x) @ layers[f"w{i}"] + layers[f"b{i}"]
    return x


def each_dense(t: Any) -> Job:
    """The gradient of each sample, as differential privacy needs it."""

    def loss(layers: Any, x: Any, label: Any) -> Any:
        return -t.log_softmax(_dense(t, layers, x))[label]

    gradients = t.vmap(t.grad(loss), (None, 0, 0))
    return gradients, (_layers(64, 128, 64, 10), _normal(128, 64), np.arange(128) % 10)


def each_convolutional(t: Any) -> Job:
    shapes = (8, 1, 5, 5), (8,), (16, 8, 3, 3), (16,), (10, 16 * 5 * 5), (10,)
    weights, logits = t.small_convolutional([_normal(*shape) / 8 for shape in shapes])

    def loss(weights: Any, x: Any, label: Any) -> Any:
        return -t.log_softmax(logits(weights, x))[label]

    gradients = t.vmap(t.grad(loss), (None, 0, 0))
    return gradients, (weights, _normal(64, 1, 28, 28), np.arange(64) % 10)


def gauss_newton(t: Any) -> Job:
    """A damped step on Poisson's equation, solved among the points as they are the fewer."""

    def residual(layers: Any, point: Any) -> Any:
        bends = t.hessian(lambda p: _dense(t, layers, p)[0])(point)
        return t.np.trace(bends) - t.np.sin(point[0]) * t.np.sin(point[1])

    def step(layers: Any, points: Any) -> Any:
        errors, rows = t.vmap(t.value_and_grad(residual), (None, 0))(layers, points)
        slopes = t.np.concatenate([rows[key].reshape(len(points), -1) for key in layers], axis=1)
        shares = t.np.linalg.solve(slopes @ slopes.T + np.eye(len(points), dtype="f"), errors)
        return {key: x - t.np.tensordot(shares, rows[key], 1) for key, x in layers.items()}

    return step, (_layers(2, 24, 24, 1), _normal(256, 2))


def adaptive_solver(t: Any) -> Job:
    """The gradient through Bogacki and Shampine's Runge-Kutta pair, with each start's own steps."""

    def solve(layers: Any, start: Any) -> Any:
        def slope(y: Any) -> Any:
            return _dense(t, layers, y)

        def step(state: Any) -> Any:
            time, size, y, k1 = state
            size = t.np.minimum(size, 2 - time)
            k2 = slope(y + size / 2 * k1)
            k3 = slope(y + 3 * size / 4 * k2)
            new = y + size * (2 * k1 + 3 * k2 + 4 * k3) / 9
            k4 = slope(new)
            gap = size * (-5 * k1 + 6 * k2 + 8 * k3 - 9 * k4) / 72
            error = t.stop_gradient(t.np.max(t.np.abs(gap)) / 1e-4)
            growth = t.np.clip(0.9 * (error + 1e-9) ** (-1 / 3), 0.2, 5)
            time, y, k1 = (
                t.np.where(error <= 1, a, b) for a, b in ((time + size, time), (new, y), (k4, k1))
            )
            return time, size * growth, y, k1

        first = np.float32(0), np.float32(0.1), start, slope(start)
        return t.while_loop(lambda s: s[0] < 2, step, first, max_steps=_MOST_SOLVER_STEPS)[2]

    def loss(layers: Any, starts: Any) -> Any:
        return t.np.mean(t.vmap(solve, (None, 0))(layers, starts) ** 2)

    return t.grad(loss), (_layers(4, 32, 4), _normal(64, 4))


def _cartpole(t: Any, state: Any, action: Any) -> tuple[Any, Any]:
    _, speed, angle, spin = state
    sin, cos = t.np.sin(angle), t.np.cos(angle)
    push = (20 * action - 10 + 0.05 * spin**2 * sin) / 1.1
    turn = (9.8 * sin - cos * push) / (2 / 3 - cos**2 / 22)
    state = state + 0.02 * t.np.stack([speed, push - turn * cos / 22, spin, turn])
    return state, (t.np.abs(state[0]) > 2.4) | (t.np.abs(state[2]) > 0.21)


def ppo_round(t: Any) -> Job:
    """Rollouts in a compiled environment, advantages, and epochs of steps with momentum.

    The random numbers are data, so that the contenders' results can be compared.
    """

    def rollout(layers: Any, state: Any, noise: Any) -> Any:
        def act(state: Any, noise: Any) -> Any:
            logit, value = _dense(t, layers, state)
            action = (logit > noise[0]).astype(np.float32)
            after, is_done = _cartpole(t, state, action)
            seen = state, action, -t.np.logaddexp(0, logit * (1 - 2 * action)), value, is_done
            return t.np.where(is_done, noise[1:] / 30, after), seen

        def advantage(later: Any, now: Any) -> Any:
            goes_on = t.np.where(now[1], 0, np.float32(0.99))
            gain = 1 + goes_on * (later[1] + 0.95 * later[0]) - now[0]
            return (gain, now[0]), gain

        state, (states, actions, logs, values, ends) = t.scan(act, state, noise)
        last = np.float32(0), _dense(t, layers, state)[1]
        gains = t.scan(advantage, last, (values, ends), reverse=True)[1]
        return states, actions, logs, gains, gains + values

    def loss(layers: Any, batch: Any) -> Any:
        states, actions, before, gains, returns = batch
        logits, values = _dense(t, layers, states).T
        ratios = t.np.exp(-t.np.logaddexp(0, logits * (1 - 2 * actions)) - before)
        gains = (gains - gains.mean()) / gains.std()
        clipped = t.np.minimum(ratios * gains, t.np.clip(ratios, 0.8, 1.2) * gains)
        return t.np.mean(0.01 * (values - returns) ** 2 - clipped)

    def round(layers: Any, starts: Any, noise: Any, orders: Any) -> Any:
        paths = t.vmap(rollout, (None, 0, 0))(layers, starts, noise)
        data = [x.reshape(_ENVIRONMENTS * _ROLLOUT, *x.shape[2:]) for x in paths]

        def step(state: Any, rows: Any) -> Any:
            gradients = t.grad(loss)(state[0], [x[rows] for x in data])
            means = {key: 0.9 * x + gradients[key] for key, x in state[1].items()}
            return ({key: x - 0.01 * means[key] for key, x in state[0].items()}, means), None

        first = layers, {key: t.np.zeros_like(x) for key, x in layers.items()}
        return t.scan(step, first, orders)[0][0]

    rng = np.random.default_rng(0)
    orders = np.stack([rng.permutation(_ENVIRONMENTS * _ROLLOUT) for _ in range(_EPOCHS)])
    noise = _normal(_ENVIRONMENTS, 4) / 30, _normal(_ENVIRONMENTS, _ROLLOUT, 5)
    return round, (_layers(4, 64, 64, 2), *noise, orders.reshape(_EPOCHS * _MINIBATCHES, -1))


def small_call(t: Any) -> Job:
    tanh = t.np.tanh
    return lambda a, b: tanh(a) * b, (_normal(8), _normal(8, seed=1))


def _evidence(result: Any) -> Any:
    arrays = [result[key] for key in sorted(result)] if isinstance(result, dict) else [result]
    return probe([np.linalg.norm(x) for x in arrays])


def with_grenade(job: str, calls: int) -> Timed:
    import grenade as g

    def small_convolutional(arrays: list[Array]) -> tuple[Any, Any]:
        first, second = g.Convolution(1, 8, 5), g.Convolution(8, 16, 3)
        hidden = first, g.Relu(), g.Pooling(2), second, g.Relu(), g.Pooling(2)
        net = g.Network((1, 28, 28), *hidden, g.Flatten(), g.FullyConnected(400, 10))
        return net.with_parameters(
            dict(zip(net.parameters, arrays, strict=True))
        ), g.Network.__call__

    names = SimpleNamespace(**vars(g) | {"np": np, "small_convolutional": small_convolutional})
    function, arguments = globals()[job](names)
    compiled = g.jit(function)

    def run() -> Any:
        for _ in range(calls):
            result = compiled(*arguments)
        return result

    return Timed(run, calls, _evidence)


def with_jax(job: str, calls: int, *, skipping: bool = False, channels_last: bool = False) -> Timed:
    jax: Any = importlib.import_module("jax")  # much of which has no annotations
    lax, jnp = jax.lax, jax.numpy

    def while_loop(condition: Any, body: Any, state: Any, max_steps: int) -> Any:
        """JAX's own has no gradient. With `skipping`, a step that no sample needs is left out."""

        def masked(state: Any) -> Any:
            return lax.cond(condition(state), body, lambda same: same, state)

        def step(state: Any, _: None) -> Any:
            if not skipping:
                return masked(state), None
            return lax.cond(
                lax.psum(1 * condition(state), "samples"), masked, lambda s: s, state
            ), None

        return lax.scan(step, state, length=max_steps)[0]

    def small_convolutional(arrays: list[Array]) -> tuple[Any, Any]:
        layout = "NHWC" if channels_last else "NCHW"

        def logits(weights: Any, x: Any) -> Any:
            x = jnp.moveaxis(x, 0, -1) if channels_last else x
            for key in "03":
                kernel, bias = weights[f"{key}.weight"], weights[f"{key}.bias"]
                numbers = layout, "OIHW", layout
                (x,) = lax.conv_general_dilated(
                    x[None], kernel, (1, 1), "VALID", None, None, numbers
                )
                x = jax.nn.relu(x + (bias if channels_last else bias[:, None, None]))
                window = (2, 2, 1) if channels_last else (1, 2, 2)
                x = lax.reduce_window(x, -np.inf, lax.max, window, window, "VALID")
            x = jnp.moveaxis(x, -1, 0) if channels_last else x
            return weights["7.weight"] @ x.ravel() + weights["7.bias"]

        keys = [f"{layer}.{name}" for layer in "037" for name in ("weight", "bias")]
        return dict(zip(keys, arrays, strict=True)), logits

    names = SimpleNamespace(
        **{name: getattr(jax, name) for name in ("grad", "value_and_grad", "hessian")},
        vmap=lambda function, axes: jax.vmap(function, axes, axis_name="samples"),
        np=jnp,
        scan=lax.scan,
        while_loop=while_loop,
        stop_gradient=lax.stop_gradient,
        log_softmax=jax.nn.log_softmax,
        small_convolutional=small_convolutional,
    )
    function, arguments = globals()[job](names)
    compiled, arguments = jax.jit(function), jax.device_put(arguments)

    def run() -> Any:
        for _ in range(calls):
            result = compiled(*arguments)
        return jax.block_until_ready(result)

    return Timed(run, calls, _evidence)
