"""Trains a new head on the frozen trunk of a pretrained ResNet-18, on MNIST or Fashion-MNIST."""

import argparse
import tempfile
from pathlib import Path

import mnist_data
import numpy as np
from jaxtyping import Float32

import grenade as g
from grenade.interop import from_onnx

Photographs = Float32[np.ndarray, "count 3 side side"]

# The statistics of ImageNet, whose pictures the trunk learned from.
MEAN = np.array([0.485, 0.456, 0.406], np.float32).reshape(3, 1, 1)
DEVIATION = np.array([0.229, 0.224, 0.225], np.float32).reshape(3, 1, 1)


def as_photographs(images: mnist_data.Images, zoom: int) -> Photographs:
    photographs: Photographs = (images - MEAN) / DEVIATION
    return photographs.repeat(zoom, axis=2).repeat(zoom, axis=3)


def read_model(path: Path | None, side: int) -> g.Network:
    with tempfile.TemporaryDirectory() as folder:
        if path is None:
            import resnet18  # Only this needs PyTorch and a download.

            resnet18.export(path := Path(folder, "resnet18.onnx"))
        try:
            return from_onnx(path, shape=(3, side, side))
        except (OSError, ValueError) as error:
            raise SystemExit(error) from None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help=mnist_data.HELP)
    parser.add_argument(
        "--model",
        type=Path,
        help="an ONNX classifier of colour pictures, in place of the one that resnet18.py makes",
    )
    parser.add_argument("--examples", type=int, default=2000, help="to train on, and to test on")
    parser.add_argument("--zoom", type=int, default=3, help="how much to enlarge the pictures")
    parser.add_argument("--epochs", type=int, default=3)
    arguments = parser.parse_args()
    train, test = (
        (as_photographs(images[: arguments.examples], arguments.zoom), labels[: arguments.examples])
        for images, labels in mnist_data.load(arguments.data)
    )

    trunk = read_model(arguments.model, side=28 * arguments.zoom)[:-1]
    head = g.FullyConnected(int(trunk.shapes[-1][0]), 10)
    net = g.Network(trunk.shapes[0], g.Frozen(trunk), head, seed=0)

    trainer = g.Trainer(net, g.Adam(1e-2), g.CrossEntropy())
    trainer.fit(*train, epochs=arguments.epochs)
    print(f"test accuracy: {trainer.score(*test):.2%}")


if __name__ == "__main__":
    main()
