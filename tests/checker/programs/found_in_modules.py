"""Each function fails. A comment gives the error on the line where it must land."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

import grenade as g

_unfollowed = eval("lambda x: x")


class _Gated(g.Module):
    def __init__(self, width):
        self.norm = g.LayerNorm(width)
        self.up = g.FullyConnected(width, 2 * width)
        self.gain = g.Parameter((width,), init=1.0)

    def forward(self, x):
        a, b = np.split(self.up(self.norm(x)), 2, axis=-1)  # E: layer 1.norm (LayerNorm) expects 9
        return x + self.gain * np.tanh(a) * b


def through_numpy():
    g.Network(8, _Gated(8), g.FullyConnected(16, 1))  # E: expects 16 features, gets 8


def a_part_that_gets_the_wrong_input():
    g.Network(8, g.Relu(), _Gated(9))


class _Promised(g.Module):
    def __init__(self, width):
        self.width = width

    def forward(self, x: Float[g.Array, "time {self.width}"]) -> Float[g.Array, "time 4"]:
        return _unfollowed(x[:, :4])


def what_a_contract_takes():
    g.Network(("time", 6), _Promised(8))  # E: (time, 6), but its annotation says "time 8"


def what_a_contract_gives():
    g.Network(("time", 8), _Promised(8), g.GRU(8, 1))  # E: expects 8 features, gets 4


def a_contract_after_unknown_sizes(inputs=3):
    g.RecurrentNetwork(inputs, g.GRU(inputs, 6), _Promised(7))  # E: gets x of shape (time, 6)


class _Chain(g.Module):
    def __init__(self, inputs):
        self.first, self.second = g.FullyConnected(inputs, 64), g.FullyConnected(32, 1)

    def forward(self, x):
        h = np.tanh(self.first(_unfollowed(x))) / 2
        return self.second(h)  # E: FullyConnected expects 32 features, gets 64


def a_chain_needs_no_network(build=g.Network):
    build(3, _Chain(3))


class _Liar(g.Module):  # E: _Liar returns shape (steps, 5), but its annotation says "steps 4"
    def __init__(self):
        self.out = g.FullyConnected(3, 5)

    def forward(self, x: Float[g.Array, "steps 3"]) -> Float[g.Array, "steps 4"]:
        return self.out(x)


def a_broken_contract_needs_no_network(build=g.Network):
    build((2, 3), _Liar())


@dataclass
class _Stack(g.Module):
    widths: tuple[int, ...]

    def __post_init__(self):
        self.blocks = [_Gated(width) for width in self.widths]

    def forward(self, x):
        for block in self.blocks:
            x = self.widened(block(x))
        return x

    def widened(self, x):
        return np.concatenate([x, x])


def modules_in_modules():
    g.Network(2, g.Sequential(_Stack((2, 4))), g.BatchNorm(4))  # E: expects 4 features, gets 8


def lambdas():
    g.Network(
        (3, 4),
        g.Lambda(lambda x: x.T.reshape(2, -1)),
        g.Lambda(g.softmax),
        g.Lambda(lambda x: x[:, :2] + x[:, :3]),  # E: cannot broadcast the shapes (2, 2) and (2, 3)
    )


def a_module_of_unknown_width(width: int = 3):
    g.Network(3, _Residual(width), g.FullyConnected(width, 8), g.BatchNorm(9))  # E: expects 9


class _Residual(g.Module):
    def __init__(self, width):
        self.inner = g.Sequential(g.FullyConnected(width, 5), g.FullyConnected(5, width))

    def forward(self, x):
        return x + self.inner(x)


class _Writing(g.Module):
    def forward(self, x):
        y = np.zeros_like(x)
        y[:2] = x[:3]  # E: (3,)
        return y


def a_write_of_another_shape():
    g.Network(4, _Writing())


class _Growing(g.Module):
    def forward(self, x):
        y = x.copy()
        y += x[:, None]  # E: (4, 4)
        return y


def an_update_that_would_grow_an_array():
    g.Network(4, _Growing())


class _Filling(g.Module):
    def forward(self, x):
        y = np.zeros(6, like=x)
        y[:4] = x
        y[1:] += 1
        return y


def after_an_array_that_changes():
    g.Network(4, _Filling(), g.BatchNorm(4))  # E: expects 4 features, gets 6
