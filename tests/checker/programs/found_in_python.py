"""Each function fails. A comment gives the error on the line where it must land."""

import dataclasses
import functools
import itertools
import math
from typing import NamedTuple

import helpers
from helpers import Settings, mlp

import grenade as g

HIDDEN = 64
IMAGE = (1, 28, 28)


def _block(channels, filters=8, *, pool=True):
    layers = [
        g.Convolution(channels, filters, 3),  # E: gets 8, in the call on line 28
        g.Relu(),
    ]
    return g.Sequential(*layers, g.Pooling(2)) if pool else g.Sequential(*layers)


def a_helper_is_blamed_with_its_call():
    first = _block(1)
    g.Network(IMAGE, first, _block(9, pool=False))


def defaults_keywords_and_conditionals():
    g.Network(
        IMAGE,
        _block(1),
        _block(filters=2, channels=8, pool=False),
        g.Flatten(),
        g.FullyConnected(50, 1),  # E: layer 3 (FullyConnected) expects 50 features, gets 242
    )


def a_helper_in_another_module():
    g.Network(3, helpers.mlp(4, 8, 2, norm=True))  # E: expects 4 features, gets 3, at helpers.py:15


def _wrong_by_itself():
    return g.Network(3, g.BatchNorm(4))  # E: expects 4 features, gets 3;


def a_mistake_that_needs_no_caller_is_reported_once():
    _wrong_by_itself()


def constants():
    g.Network(HIDDEN, g.BatchNorm(math.prod(IMAGE)))  # E: expects 784 features, gets 64


def loops():
    layers, width = [], 4
    for depth in range(3):
        layers += [g.FullyConnected(width, 2 * width), g.Relu()]
        width *= 2
        if depth == 1:
            break
    while width > 5:
        layers.extend([g.FullyConnected(width, width // 2)])
        width //= 2
    g.Network(4, *layers, g.BatchNorm(5))  # E: layer 6 (BatchNorm) expects 5 features, gets 4


def comprehensions():
    sizes = [4, 8, 16]
    dense = [g.FullyConnected(a, b) for a, b in zip(sizes[:2], (8, 16), strict=True)]
    back = (g.FullyConnected(*pair) for pair in itertools.pairwise(reversed(sizes)))
    norms = {n: g.BatchNorm(size) for n, size in enumerate(sizes, 1) if n != 2}
    g.Network(4, *dense, *back, norms[1], g.LayerNorm(sum(norms)), g.LayerNorm(5))  # E: layer 6


def the_second_round_of_a_loop():
    for size in 4, 5:
        g.Network(4, g.BatchNorm(size))  # E: expects 5 features, gets 4


def what_fails_in_any_round(flag=True):
    for _ in 1, 2:
        if flag:
            g.Network(4, g.BatchNorm(5))  # E: expects 5 features, gets 4


def _dense(*sizes):
    for pair in itertools.pairwise(sizes):
        yield g.FullyConnected(*pair)
    yield from [g.Relu()]


def generators_maps_and_partials():
    wide = functools.partial(g.FullyConnected, outputs=9)
    layers = itertools.chain(_dense(1, 2, 3), map(wide, [3, 9]))
    g.Network(1, *layers, g.BatchNorm(8))  # E: layer 5 (BatchNorm) expects 8 features, gets 9


class _Sizes(NamedTuple):
    inputs: int
    hidden: int = 16

    def doubled(self):
        return self._replace(hidden=2 * self.hidden)


def a_named_tuple():
    sizes = _Sizes(4).doubled()
    inputs, _ = sizes
    g.Network(inputs, mlp(*sizes), g.BatchNorm(_Sizes(4).hidden))  # E: expects 16 features, gets 32


SETTINGS = Settings(3)


def a_frozen_dataclass(log=print):
    settings = dataclasses.replace(SETTINGS, hidden=(5, 6))
    log(settings)
    body = mlp(settings.inputs, *settings.hidden)
    g.Network(3, body, g.BatchNorm(SETTINGS.last))  # E: expects 4 features, gets 6


class _Builder:
    def __init__(self, width):
        self.width, self.layers = width, []

    def dense(self, outputs):
        self.layers.append(g.FullyConnected(self.width, outputs))
        self.width = outputs
        return self


class _Doubler(_Builder):
    def dense(self, outputs):
        return super().dense(2 * outputs)


def a_class_of_ones_own():
    builder = _Doubler(3).dense(4).dense(5)
    g.Network(3, *builder.layers, g.BatchNorm(5))  # E: expects 5 features, gets 10


def _made(spec):
    match spec:
        case _Sizes(inputs, hidden=hidden):
            return g.FullyConnected(inputs, hidden)
        case "relu" | "tanh":
            return getattr(g, {"relu": "Relu", "tanh": "Tanh"}[spec])()
        case [_, features] if isinstance(features, int):
            return g.BatchNorm(features)


def matching():
    layers = map(_made, [_Sizes(3), "tanh", ("norm", 16)])
    g.Network(3, *layers, g.LayerNorm(2))  # E: layer 3 (LayerNorm) expects 2 features, gets 16


def options_in_a_dict():
    options = {"padding": 1, "stride": 1}
    options["stride"] = 2
    g.Network((1, 8, 8), g.Convolution(1, 1, 3, **options), g.Reshape(64))  # E: gets 16


def after_a_long_training_loop(steps=2):
    net = g.Network(2, g.FullyConnected(2, 3))
    for _ in range(steps):
        net = net.train(g.SGD(0.1), [1, 2], [1, 2, 3])
    g.Network(2, net, g.BatchNorm(2))  # E: expects 2 features, gets 3


def parts_of_a_network():
    net = g.Network(2, g.FullyConnected(2, 3), g.Relu(), g.FullyConnected(3, 1))
    g.Network(net.shapes[0], g.Frozen(net[:-1]), net[1], g.BatchNorm(1))  # E: gets 3


def a_layer_on_its_own():
    shape = g.Convolution(1, 2, 3).output_shape((1, 5, 5))
    g.BatchNorm(3).initialized(shape)  # E: BatchNorm expects 3 features, gets 2


def inside_with_and_try():
    try:
        with open(__file__):
            g.Network(3, g.BatchNorm(4))  # E: expects 4 features, gets 3
    except OSError:
        return
    finally:
        print()
