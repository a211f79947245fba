"""Inception and residual blocks with batch normalization, on MNIST or Fashion-MNIST."""

import argparse
import math
from pathlib import Path

import mnist_data

import grenade as g

BATCH_SIZE = 128


def convolution(channels: int, filters: int) -> g.Layer:
    # The normalization that follows has a bias of its own.
    return g.Convolution(channels, filters, 3, padding="same", bias=False)


def activation(channels: int) -> g.Layer:
    return g.Sequential(g.BatchNorm(channels), g.Relu())


def residual(channels: int) -> g.Layer:
    half = [convolution(channels, channels), activation(channels)]
    return g.Residual(g.Sequential(*half * 2))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help=mnist_data.HELP)
    parser.add_argument("--epochs", type=int, default=8)
    arguments = parser.parse_args()
    (images, labels), test = mnist_data.load(arguments.data)

    net = g.Network(
        (1, 28, 28),
        g.InceptionMini(1, 16, 8, bias=False), g.Pooling(2), activation(24),
        convolution(24, 48), g.Pooling(2), activation(48),
        residual(48),
        g.Flatten(), g.Dropout(0.3), g.FullyConnected(48 * 7 * 7, 10),
        seed=0,
    )  # fmt: skip
    print(net.summary())

    steps = arguments.epochs * math.ceil(len(images) / BATCH_SIZE)
    rate = g.CosineDecay(6e-3, steps, warmup=steps // 5)
    trainer = g.Trainer(net, g.AdamW(rate, weight_decay=0.1), g.CrossEntropy())
    trainer.fit(images, labels, epochs=arguments.epochs, batch_size=BATCH_SIZE, validation=test)
    print(f"test accuracy: {trainer.score(*test):.2%}")


if __name__ == "__main__":
    main()
