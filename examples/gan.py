"""A generative adversarial network, through the pure API. It writes a picture of its samples.

The generator learns from the gradient that flows back through the discriminator.
The picture needs matplotlib: pip install ".[plot]"
"""

import argparse
from pathlib import Path

import matplotlib.image
import mnist_data
import numpy as np
from mnist import lenet
from mnist_data import Images

import grenade as g

NOISE = 64
BATCH_SIZE = 64
LOSS = g.BinaryCrossEntropy()
OPTIMIZER = g.Adam(1e-3, betas=(0.5, 0.999))


def new_generator() -> g.Network:
    return g.Network(
        NOISE,
        g.FullyConnected(NOISE, 32 * 7 * 7), g.Reshape(32, 7, 7), g.BatchNorm(32), g.Relu(),
        g.Deconvolution(32, 16, 4, stride=2, padding=1), g.BatchNorm(16), g.Relu(),
        g.Deconvolution(16, 1, 4, stride=2, padding=1), g.Sigmoid(),
        seed=1,
    )  # fmt: skip


@g.grad
def to_tell_apart(discriminator: g.Network, real: g.Array, fake: g.Array) -> g.Array:
    return LOSS(discriminator(real), 1.0) + LOSS(discriminator(fake), 0.0)


@g.grad
def to_deceive(generator: g.Network, discriminator: g.Network, noise: g.Array) -> g.Array:
    return LOSS(discriminator(generator(noise)), 1.0)


def play(
    generator: g.Network, discriminator: g.Network, real: Images, rng: np.random.Generator
) -> tuple[g.Network, g.Network]:
    """One round, after which each network is a little better against the other."""
    noise = rng.standard_normal((BATCH_SIZE, NOISE), np.float32)
    _, fake = generator.run_forwards(noise)
    discriminator = discriminator.apply_update(OPTIMIZER, to_tell_apart(discriminator, real, fake))
    gradients = to_deceive(generator, discriminator, noise)
    return generator.apply_update(OPTIMIZER, gradients), discriminator


def save_grid(images: Images, columns: int, path: Path) -> None:
    grid = images.reshape(-1, columns, 28, 28).swapaxes(1, 2).reshape(-1, columns * 28)
    matplotlib.image.imsave(path, grid, cmap="gray", vmin=0, vmax=1)


def main() -> None:
    parser = argparse.ArgumentParser(description="Trains a GAN and draws its samples.")
    parser.add_argument("data", type=Path, help=mnist_data.HELP)
    parser.add_argument("--rounds", type=int, default=5000)
    parser.add_argument("--output", type=Path, default=Path("gan.png"))
    arguments = parser.parse_args()
    (images, _), _ = mnist_data.load(arguments.data)

    rng = np.random.default_rng(0)
    generator, discriminator = new_generator(), lenet(outputs=1)
    shown = rng.normal(size=(8 * 16, NOISE))

    for done in range(1, arguments.rounds + 1):
        real = images[rng.integers(len(images), size=BATCH_SIZE)]
        generator, discriminator = play(generator, discriminator, real, rng)
        if done % 500 == 0 or done == arguments.rounds:
            save_grid(generator(shown), 16, arguments.output)
            print(f"round {done}: wrote {arguments.output}", flush=True)


if __name__ == "__main__":
    main()
