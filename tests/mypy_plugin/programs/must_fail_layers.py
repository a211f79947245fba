"""Every network here is refused. A comment gives the error on the line where it must land."""

import numpy as np

import grenade as g
from grenade import FullyConnected, Network
from grenade import Relu as Rectifier


def lenet_without_its_second_pooling() -> None:
    g.Network(
        (1, 28, 28),
        g.Convolution(1, 10, 5),
        g.Pooling(2),
        g.Relu(),
        g.Flatten(),
        g.FullyConnected(256, 80),  # E: layer 4 (FullyConnected) expects 256 features, gets 1440
        g.FullyConnected(7, 10),
        seed=0,
        dtype=np.float64,
    )


def keywords() -> None:
    g.Network(
        [1, 8, 8],
        g.Convolution(channels=1, filters=2, kernel=(3, 1), stride=2, padding=1, bias=False),
        g.Flatten(),
        g.FullyConnected(outputs=1, inputs=32),  # E: expects 32 features, gets 40
    )


def other_spellings() -> None:
    Network(
        3,
        Rectifier(),
        g.Sigmoid(),
        g.layers.Tanh(),
        FullyConnected(4, 2),  # E: layer 3 (FullyConnected) expects 4 features, gets 3
    )


def nested_blocks() -> None:
    g.Network(
        4,
        g.Relu(),
        g.Frozen(
            g.Concat(
                g.Trivial(),
                g.Sequential(
                    g.FullyConnected(4, 5),
                    g.FullyConnected(6, 7),  # E: layer 1.1.1 (FullyConnected) expects 6 features
                ),
            )
        ),
    )


def a_block_at_fault_itself() -> None:
    g.Network(
        4,
        g.Residual(  # E: layer 0 (Residual) expects its block to keep the shape (4,), gets (5,)
            block=g.FullyConnected(4, 5),
        ),
    )


def a_part_that_its_block_made() -> None:
    g.Network(
        (3, 8, 8),
        g.Inception(4, 1, 1, 1),  # E: layer 0.0 (Convolution) expects 4 channels, gets 3
    )


def a_window_too_large() -> None:
    g.Network((1, 2, 2), g.Pooling(3))  # E: expects an image that holds its 3x3 window


def recurrent() -> None:
    g.RecurrentNetwork(
        (),
        g.LookupTable(100, 8),
        g.Bidirectional(
            g.LSTM(9, 4),  # E: layer 1.0 (LSTM) expects 9 features, gets 8
        ),
    )


def neighbours_that_make_no_sense() -> None:
    g.RecurrentNetwork(
        3,
        g.Bidirectional(g.GRU(3, 4)),
        g.LastStep(),  # E: layer 1 (LastStep) follows Bidirectional
    )


def an_inner_network_is_reported_once() -> None:
    g.Network(
        3,
        g.Network(
            3,
            g.FullyConnected(4, 4),  # E: layer 0 (FullyConnected) expects 4 features, gets 3
        ),
    )


def an_inner_network_for_another_shape() -> None:
    g.Network(
        3,
        g.Network(4, g.Relu()),  # E: layer 0 (Network) expects (4,), gets (3,)
    )


def a_batch_axis_in_the_shape() -> None:
    g.Network((-1, 784), g.Relu())  # E: a shape is made of sizes of at least 1


def a_layer_that_refuses_on_its_own() -> None:
    g.Reshape(0, 3)  # E: a shape is made of sizes of at least 1


def no_memory_would_hold_the_weights() -> None:
    g.Network(
        2**23,
        g.Network(2**23, g.FullyConnected(2**23, 2**23)),
        g.BatchNorm(5),  # E: expects 5 features, gets 8388608
    )
