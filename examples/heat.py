"""Solves the heat equation with a network that is never shown the solution.

∂u/∂t = κ ∂²u/∂x² on 0 ≤ x, t ≤ 1, with cold ends and a known first profile. The loss is how far the
network's own derivatives are from the equation, and its values from the conditions.
"""

import argparse

import numpy as np

import grenade as g

DIFFUSIVITY = 0.05
MODES = {1: 1.0, 3: 0.5}  # the first profile is a sum of sines


def solution(points: g.Array) -> g.Array:
    x, t = points.T
    waves = ((k * np.pi, height) for k, height in MODES.items())
    return sum(height * np.sin(k * x) * np.exp(-DIFFUSIVITY * k**2 * t) for k, height in waves)


@g.objective
def misfit(net: g.Network, points: dict[str, g.Array]) -> dict[str, g.Array]:
    def residual(point: g.Array) -> g.Array:
        slopes, bends = g.grad(lambda p: net(p)[0]), g.hessian(lambda p: net(p)[0])
        return slopes(point)[1] - DIFFUSIVITY * bends(point)[0, 0]

    return {
        "equation": np.mean(g.vmap(residual)(points["inside"]) ** 2),
        "conditions": 10 * np.mean((net(points["edge"])[:, 0] - points["known"]) ** 2),
    }


def random_points(rng: np.random.Generator) -> dict[str, np.ndarray]:
    edge = rng.random((96, 2))
    edge[:24, 0], edge[24:48, 0], edge[48:, 1] = 0, 1, 0  # both ends, and the start
    return {"inside": rng.random((256, 2)), "edge": edge, "known": solution(edge)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=3_000)
    steps, rng = parser.parse_args().steps, np.random.default_rng(0)

    hidden = g.FullyConnected(2, 32), g.Tanh(), g.FullyConnected(32, 32), g.Tanh()
    net = g.Network(2, g.Lambda(lambda p: 4 * p - 2), *hidden, g.FullyConnected(32, 1), seed=0)
    trainer = g.Trainer(net, g.SOAP(g.CosineDecay(1e-2, steps)), misfit)
    trainer.fit({"x": random_points(rng)} for _ in range(steps))

    grid = np.mgrid[0:1:101j, 0:1:101j].reshape(2, -1).T
    error = np.linalg.norm(trainer.predict(grid)[:, 0] - solution(grid))
    print(f"relative error: {error / np.linalg.norm(solution(grid)):.2%}")


if __name__ == "__main__":
    main()
