"""Traced code, as users annotate it. It has no `Any`, and each ignore marks a mistake."""

from typing import assert_type

import numpy as np
from jaxtyping import Float

import grenade as g
from grenade.typing import Floats

Named = dict[str, g.Array]
X, Y = np.ones((5, 4)), np.ones((5, 1))


class Gated(g.Module):
    def __init__(self, width: int) -> None:
        self.up = g.FullyConnected(width, 2 * width)
        self.gain = g.Parameter((width,), init=1.0)
        self.steps = 2

    def forward(self, x: g.Array) -> g.Array:
        a, b = np.split(self.up(x), 2)
        h = self.gain * 2
        h = np.tanh(h)
        for _ in range(self.steps):
            x = np.exp(-x)
            x = x + h * np.tanh(a) * b
        return np.log(x**2 + 1)


class Pooled(g.Module):
    def __init__(self) -> None:
        self.cell, self.attend = g.LSTM(4, 4), g.MultiHeadAttention(4, 2)

    def forward(self, x: Float[g.Array, "time 4"]) -> Float[g.Array, "4"]:
        state, y = self.cell.run_sequence(x)
        y = self.attend(np.tanh(y), x) + state["hidden"]
        y[:, 0] = g.positions(x)
        return np.max(y.reshape(x.shape[0], -1) + np.zeros(x.shape[1]), axis=0)


class TwoHeads(g.Module):
    def __init__(self) -> None:
        self.gated = Gated(4)

    def forward(self, x: g.Array, scale: float = 1.0) -> Named:
        assert_type(self.gated(x), g.Array)
        return {"all": g.softmax(self.gated(x)) * scale, "first": x[:1]}


class Doubled(g.FullyConnected):
    def forward(self, x: g.Array) -> g.Array:
        return np.add(super().forward(np.sin(x)), self.weight @ x)


class Leaky(g.Module):
    def forward(self, x: g.Array) -> g.Array:
        def step(h: g.Array, x: g.Array) -> tuple[g.Array, Named]:
            return np.tanh(h + x), {"before": h}

        last, each = g.scan(step, np.zeros(4), x)
        assert_type(each, Named)
        return g.while_loop(lambda y: y.max() > 1, lambda y: y / 2, last, max_steps=9)


class Lion(g.Optimizer):
    decay: float = 0.99

    def init(self, weight: g.Array) -> Named:
        return {"mean": np.zeros_like(weight)}

    def update(
        self, weight: g.Array, gradient: g.Array, state: Named, rate: g.Array, step: g.Array
    ) -> tuple[g.Array, Named]:
        mean = self.decay * state["mean"] + (1 - self.decay) * gradient
        return weight - rate * np.sign(mean), {"mean": mean}


@g.loss
def pinball(output: g.Array, target: g.Array) -> g.Array:
    error = target - output
    return np.mean(np.maximum(0.9 * error, -0.1 * error)) + 0.1 * g.Huber()(np.sin(output), target)


@g.objective
def smooth(net: g.Network, x: g.Array, y: g.Array) -> Named:
    g.report("largest", np.abs(x).max())
    slopes = g.grad(lambda x: net(x).sum())(x)
    return {"fit": 0.5 * g.MeanSquaredError()(net(2 * x), y * 2), "slope": np.mean(slopes**2)}


def _error(net: g.Network, x: g.Array, y: g.Array) -> g.Array:
    return np.mean((net(x) - y) ** 2)


@g.jit
def _energy(places: g.Array, *, power: int = 2) -> g.Array:
    return np.sum(places**power)


def _with_parts(x: g.Array) -> tuple[g.Array, Named]:
    return x.sum(), {"twice": 2 * x}


class _Solver:
    @g.jit
    def step(self, x: g.Array) -> tuple[g.Array, g.Array]:
        return x, x


def modules_losses_and_optimizers() -> None:
    net = g.Network(4, Gated(4), Doubled(4, 1), g.Lambda(np.tanh))
    g.Trainer(net, Lion(0.1, decay=0.9), 2 * pinball).step(X, Y)
    g.Trainer(net, g.SGD(0.1), smooth).step(X, Y)
    assert_type(g.Trainer(net, g.SGD(0.1), pinball).score(X, X[:, :1]), float)
    assert_type(TwoHeads().initialized(4)(X), Named)
    assert_type(net.activations(X), dict[str, Floats])
    assert_type(g.Network(("time", 4), g.GRU(4, 4)).stream().step(X[0]), Floats)
    g.Network(("time", 4), g.Concat(Pooled(), Leaky()))


def transformations() -> None:
    net = g.Network(4, g.FullyConnected(4, 1))
    assert_type(_energy(X, power=3), g.Array)
    assert float(_energy(X, seed=1)) == np.asarray(_energy(X)).item()
    assert_type(_Solver().step(X), tuple[g.Array, g.Array])
    assert_type(g.vmap(_with_parts)(X), tuple[g.Array, Named])
    assert_type(g.grad(_error)(net, X, Y), g.Tensors)
    assert_type(g.value_and_grad(_error)(net, X, Y, seed=0)[1], g.Tensors)
    assert_type(g.grad(_with_parts, has_aux=True)(X)[1], Named)
    assert_type(g.jacobian(_error)(net, X, Y), Named)
    assert g.grad(_energy)(X).shape == g.jvp(_with_parts, X, X)[1][1]["twice"].shape
    assert g.vjp(np.sin, X)[1](X).shape == (5, 4)
    slope = g.grad(lambda net, x, y: g.MeanSquaredError()(net(x), y))
    net = net.apply_update(g.SGD(0.1), slope(net, X, Y))
    assert_type(g.vmap(g.grad(_error), (None, 0, 0))(net, X, Y), Named)
    assert_type(g.jit(g.grad(_with_parts, has_aux=True))(X)[1], Named)
    assert_type(g.grad(lambda both: both["a"].sum())({"a": X}), Named)
    assert g.vmap(net)(X).shape == g.jit(net)(X).shape
    both = g.grad(lambda nets: nets["a"](X).sum())({"a": net})
    assert net.apply_update(g.SGD(0.1), both["a"]).steps == 2
    assert _energy.__name__ == "jit(_energy)"


def mistakes(x: g.Array = None, run: bool = False) -> None:
    if run:
        _energy(X, X)  # type: ignore[call-overload]
        _energy(X, power="two")  # type: ignore[call-overload]
        g.grad(_error)(g.Network(4), X)  # type: ignore[call-overload]
        Gated(4)(x, x)  # type: ignore[call-overload]
        print(g.Relu()(x).shpe)  # type: ignore[union-attr]
        Lion(0.1, decay="slow")  # type: ignore[arg-type]
