"""Every network here is refused, and the plugin has to see through names to tell."""

from typing import Final

import sizes
from sizes import IMAGE, PIXELS, Config

import grenade as g

HIDDEN: Final = 2 * sizes.SIDE + 4
Dense = g.FullyConnected
stem = g.Sequential(g.FullyConnected(4, 8), g.Relu())


def final_constants() -> None:
    g.Network(
        IMAGE,
        g.Convolution(IMAGE[0], 1, 3, padding=sizes.PADDING),
        g.Reshape(*IMAGE[0] * (PIXELS,)),
        g.FullyConnected(PIXELS, HIDDEN),
        g.FullyConnected(HIDDEN, sizes.CLASSES),
        g.FullyConnected(Config.HIDDEN, 1),  # E: expects 32 features, gets 10
    )


def arithmetic() -> None:
    g.Network(
        (2**4 - 1) // 2 % 4 + -(1 << 2) * ~0,
        Dense(8 >> 1 | 1, 1),  # E: expects 5 features, gets 7
    )


def local_names() -> None:
    rows, columns = 2, 3
    size = rows * columns
    layer: g.Layer = g.FullyConnected(size + 1, 2)
    again = layer
    g.Network(
        size,
        again,  # E: layer 0 (FullyConnected) expects 7 features, gets 6
    )


def a_named_block() -> None:
    g.Network(
        4,
        stem,
        g.FullyConnected(4, 1),  # E: layer 1 (FullyConnected) expects 4 features, gets 8
    )


def inside_a_named_block() -> None:
    head = g.Sequential(
        g.Relu(),
        g.FullyConnected(5, 1),  # E: expects 5 features, gets 8, in the network on line 57
    )
    g.Network(4, stem, head)


def a_named_network() -> None:
    encoder = g.Network(4, g.FullyConnected(4, 2), seed=0)
    g.Network(4, encoder, g.LayerNorm(4))  # E: layer 1 (LayerNorm) expects 4 features, gets 2


def repeated() -> None:
    block = g.FullyConnected(4, 5)
    g.Network(4, *[block] * 3)  # E: layer 1 (FullyConnected) expects 4 features, gets 5


def a_list_that_is_only_unpacked() -> None:
    members = [
        g.FullyConnected(4, 5),
        g.FullyConnected(6, 1),  # E: layer 1 (FullyConnected) expects 6 features, gets 5
    ]
    g.Network(4, *members)


def in_a_closure_and_a_loop() -> None:
    width = 3

    def build() -> None:
        for seed in range(2):
            g.Network(width, g.BatchNorm(4), seed=seed)  # E: expects 4 features, gets 3

    build()


def before_an_unknown_layer(tail: tuple[g.Layer, ...] = ()) -> None:
    g.Network(3, g.BatchNorm(4), *tail)  # E: layer 0 (BatchNorm) expects 4 features, gets 3


def past_settings_that_decide_no_shape(rate: float = 0.5, bias: bool = True) -> None:
    g.Network(
        3,
        g.FullyConnected(3, 5, bias=bias, init=lambda shape, rng: rng.normal(size=shape)),
        g.Dropout(rate),
        g.LayerNorm(3),  # E: layer 2 (LayerNorm) expects 3 features, gets 5
    )


def with_only_its_outputs_unknown(classes: int = 10) -> None:
    g.Network(3, g.FullyConnected(4, classes))  # E: expects 4 features, gets 3


if __name__ == "__main__":
    plain = 6
    g.Network(plain, g.BatchNorm(4))  # E: expects 4 features, gets 6
