"""Each function fails whatever its arguments are. A comment gives the error."""

import argparse

import grenade as g


def hidden_layers(inputs=3, classes=2):
    g.Network(
        inputs,
        g.FullyConnected(inputs, 64),
        g.BatchNorm(32),  # E: layer 1 (BatchNorm) expects 32 features, gets 64
        g.FullyConnected(32, classes),
    )


def formulas(width: int = 4):
    g.Network(
        3,
        g.FullyConnected(3, 2 * width),
        g.Relu(),
        g.FullyConnected(width, 1),  # E: expects width features, gets 2 * width
    )


def off_by_one(width=4):
    g.Network(width, g.LayerNorm(width + 1))  # E: expects width + 1 features, gets width


def images_of_any_size(shape=(1, 9, 9), channels=1, stride=1):
    g.Network(
        shape,
        g.Convolution(channels, 8, 3, stride=stride),
        g.Pooling(2),
        g.Convolution(16, 8, 1),  # E: layer 2 (Convolution) expects 16 channels, gets 8
    )


def pixels_with_unknown_channels(channels: int = 1, classes: int = 2):
    g.Network(
        (channels, 8, 8),
        g.Convolution(channels, 4, 3),
        g.Flatten(),
        g.FullyConnected(256, classes),  # E: expects 256 features, gets 144
    )


def sequences(words="abc"):
    g.Network(
        ("time",),
        g.Embedding(len(words), 32),
        g.Bidirectional(g.LSTM(32, 16)),
        g.GRU(16, len(words)),  # E: layer 2 (GRU) expects 16 features, gets 32
    )


def steps_of_any_size(features=2):
    g.RecurrentNetwork(features, g.GRU(features, 8), g.GRU(9, 1))  # E: expects 9 features, gets 8


def after_an_unknown_layer(make=g.Relu):
    g.Network(
        3,
        make(),
        g.FullyConnected(3, 64),
        g.Tanh(),
        g.FullyConnected(32, 1),  # E: layer 3 (FullyConnected) expects 32 features, gets 64
    )


def after_any_number_of_layers(depth=2, drops=True):
    layers = [g.FullyConnected(3, 8)]
    for _ in range(depth):
        layers.append(g.FullyConnected(8, 8))
    if drops:
        layers.append(g.Dropout(0.1))
    layers += [g.FullyConnected(8, 4), g.FullyConnected(5, 1)]  # E: FullyConnected expects 5
    g.Network(3, *layers)


def inside_a_block_beside_an_unknown_layer(make=g.Relu):
    g.Network(
        3,
        g.Concat(
            make(),
            g.Sequential(g.FullyConnected(3, 4), g.LayerNorm(5)),  # E: layer 0.1.1 (LayerNorm)
        ),
    )


def a_blocks_own_rule(width: int = 3):
    g.Network(
        width,
        g.Residual(g.FullyConnected(width, width + 1)),  # E: (width,), gets (width + 1,)
    )


def branches_that_add_up(width: int = 3):
    g.Network(
        width,
        g.Concat(g.Trivial(), g.FullyConnected(width, 2)),
        g.FullyConnected(width, 1),  # E: expects width features, gets width + 2
    )


def settings_of_every_type(rate=0.1, bias=True, padding=1, init=None):
    g.Network(
        (1, 8, 8),
        g.Convolution(1, 4, 3, padding=padding, bias=bias, init=init),
        g.Dropout(rate),
        g.BatchNorm(5),  # E: layer 2 (BatchNorm) expects 5 features, gets 4
    )


def any_rotary_base(base=500_000):
    block = g.TransformerBlock(8, 2, rotary=True, rotary_base=base)
    g.Network(("time", 8), block, g.FullyConnected(7, 2))  # E: expects 7 features, gets 8


def a_reshape_fixes_what_was_unknown(make=g.Relu):
    g.Network(12, make(), g.Reshape(3, 4), g.Flatten(), g.BatchNorm(13))  # E: gets 12


def the_size_that_is_wrong_and_not_the_axes(make=g.Relu):
    g.Network(
        ("time", 128),
        make(),
        g.BatchNorm(128),
        g.Convolution1D(129, 32, 3),  # E: expects 129 channels, gets 128
    )


def through_pooling_over_steps(make=g.Relu):
    g.Network(
        ("time", 129),
        make(),
        g.Convolution1D(129, 48, 3),
        g.GlobalAveragePooling1D(),
        g.FullyConnected(32, 4),  # E: expects 32 features, gets 48
    )


def settings_from_the_command_line(parse=argparse.Namespace):
    args = parse(w=4)
    g.Network(
        3,
        g.FullyConnected(3, 2 * args.w),
        g.FullyConnected(args.w, 1),  # E: expects args.w features, gets 2 * args.w
    )


def volumes(make=g.Relu):
    first = g.Convolution3D(2, 6, 3)
    g.Network((2, 5, 5, 5), make(), first, g.Convolution3D(5, 2, 1))  # E: 5 channels, gets 6


def through_maxima_of_windows(make=g.Relu):
    layers = make(), g.Convolution1D(2, 6, 3), g.Pooling1D(2)
    g.Network((9, 2), *layers, g.FullyConnected(5, 1))  # E: expects 5 features, gets 6


def through_means_of_windows(make=g.Relu):
    layers = make(), g.Convolution1D(2, 6, 3), g.AveragePooling1D(2)
    g.Network((9, 2), *layers, g.FullyConnected(5, 1))  # E: expects 5 features, gets 6


def through_maxima_of_all_steps(make=g.Relu):
    layers = make(), g.Convolution1D(2, 6, 3), g.GlobalMaxPooling1D()
    g.Network((9, 2), *layers, g.FullyConnected(5, 1))  # E: expects 5 features, gets 6


def through_last_steps(make=g.Relu):
    layers = make(), g.Convolution1D(2, 6, 3), g.LastStep()
    g.Network((9, 2), *layers, g.FullyConnected(5, 1))  # E: expects 5 features, gets 6


def through_learned_slopes(make=g.Relu):
    layers = make(), g.Convolution1D(2, 6, 3), g.PRelu()
    g.Network((9, 2), *layers, g.FullyConnected(5, 1))  # E: expects 5 features, gets 6


def through_groups(make=g.Relu):
    layers = make(), g.Convolution1D(2, 6, 3), g.GroupNorm(2, 6)
    g.Network((9, 2), *layers, g.FullyConnected(5, 1))  # E: expects 5 features, gets 6


def through_attention(make=g.Relu):
    layers = make(), g.Convolution1D(2, 6, 3), g.TransformerBlock(6, 2)
    g.Network((9, 2), *layers, g.FullyConnected(5, 1))  # E: expects 5 features, gets 6


def through_positions(make=g.Relu):
    layers = make(), g.Convolution1D(2, 6, 3), g.PositionEmbedding(9, 6)
    g.Network((9, 2), *layers, g.FullyConnected(5, 1))  # E: expects 5 features, gets 6


def through_both_ways(make=g.Relu):
    layers = make(), g.Convolution1D(2, 6, 3), g.Bidirectional(g.GRU(6, 3))
    g.Network((9, 2), *layers, g.FullyConnected(5, 1))  # E: expects 5 features, gets 6


def through_larger_images(make=g.Relu):
    layers = make(), g.Convolution(2, 6, 3), g.Upsample(2)
    g.Network((2, 9, 9), *layers, g.Convolution(5, 1, 1))  # E: expects 5 channels, gets 6
