"""A small convolutional network learns the 8×8 handwritten digits that come with scikit-learn."""

import argparse

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import grenade as g


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=20)
    arguments = parser.parse_args()

    pixels, digits = map(np.asarray, load_digits(return_X_y=True))
    images, test_images, labels, test_labels = train_test_split(
        pixels.reshape(-1, 1, 8, 8) / 16, digits, stratify=digits, random_state=0
    )

    # Change any of these sizes, and Network says which layer no longer fits.
    net = g.Network(
        (1, 8, 8),
        g.Convolution(1, 16, 3, padding="same"), g.Relu(),
        g.Convolution(16, 32, 3, padding="same"), g.Pooling(2), g.Relu(),
        g.Flatten(), g.Dropout(0.3), g.FullyConnected(512, 10),
        seed=0,
    )  # fmt: skip
    print(net.summary())

    trainer = g.Trainer(net, g.Adam(3e-3), g.CrossEntropy())
    held_out = (test_images, test_labels)
    trainer.fit(images, labels, epochs=arguments.epochs, validation=held_out, progress=True)
    print(f"held-out accuracy: {trainer.score(*held_out):.2%} of {len(test_labels)} digits")


if __name__ == "__main__":
    main()
