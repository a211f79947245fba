"""Learns which points lie inside two circles, through the pure API: no network is ever changed."""

import argparse

import numpy as np
from jaxtyping import Bool, Float

import grenade as g

CENTRES = np.array([[0.33, 0.33], [-0.33, -0.33]])
RADIUS = 0.33
SHADES = np.array(list(" .-=#"))


def is_inside(points: Float[np.ndarray, "*count 2"]) -> Bool[np.ndarray, "*count 1"]:
    distances = np.linalg.norm(points[..., None, :] - CENTRES, axis=-1)
    return np.asarray(distances.min(axis=-1, keepdims=True) < RADIUS)


def picture(net: g.Network) -> str:
    """What the network answers across the square, from " " for outside to "#" for inside."""
    across, down = np.meshgrid(np.linspace(-1, 1, 61), np.linspace(1, -1, 25))
    answers = net(np.column_stack([across.ravel(), down.ravel()])).reshape(across.shape)
    return "\n".join("".join(row) for row in SHADES[np.digitize(answers, [0.2, 0.4, 0.6, 0.8])])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--examples", type=int, default=100_000)
    arguments = parser.parse_args()
    rng = np.random.default_rng(0)

    net = g.Network(
        2,
        g.FullyConnected(2, 40), g.Tanh(),
        g.FullyConnected(40, 10), g.Relu(),
        g.FullyConnected(10, 1), g.Sigmoid(),
        seed=0,
    )  # fmt: skip
    rule = g.LearningParameters(0.01, 0.9, 0.0005)

    for point in rng.uniform(-1, 1, (arguments.examples, 2)):
        tape, output = net.run_forwards(point)
        gradients, _ = net.run_gradient(tape, output - is_inside(point))
        net = net.apply_update(rule, gradients)

    print(picture(net))
    unseen = rng.uniform(-1, 1, (10_000, 2))
    print(f"accuracy: {np.mean((net(unseen) > 0.5) == is_inside(unseen)):.2%}")


if __name__ == "__main__":
    main()
