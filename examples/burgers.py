"""Solves Burgers' equation, whose sine wave steepens into a shock, from the equation alone.

∂u/∂t + u ∂u/∂x = ν ∂²u/∂x² on -1 ≤ x ≤ 1 and 0 ≤ t ≤ 1, from u = -sin πx, with still ends.
"""

import argparse

import numpy as np

import grenade as g

VISCOSITY, WIDTH = 0.01 / np.pi, 24


def solution(points: g.Array) -> g.Array:
    """Cole and Hopf's integral, by Gauss-Hermite quadrature."""
    (x, t), (nodes, weights) = points.T[..., None], np.polynomial.hermite.hermgauss(150)
    angles = np.pi * (x - np.sqrt(4 * VISCOSITY * t) * nodes)
    shares = g.softmax(np.log(weights) - np.cos(angles) / (2 * np.pi * VISCOSITY))
    return -np.sum(shares * np.sin(angles), axis=-1)


class Wave(g.Module):
    """Whatever its weights, it is odd in x, as the solution is, and meets the conditions."""

    def __init__(self) -> None:
        sizes = 2, WIDTH, WIDTH
        hidden = (layer for size in sizes for layer in (g.FullyConnected(size, WIDTH), g.Tanh()))
        self.field = g.Sequential(*hidden, g.FullyConnected(WIDTH, 1))

    def forward(self, point: g.Array) -> g.Array:
        x, t = point
        right, left = (self.field(np.array([side * x, 2 * t - 1])) for side in (3, -3))
        return t * (1 - x**2) * (right - left) - np.sin(np.pi * x)


@g.objective
def misfit(net: g.Network, points: g.Array) -> g.Array:
    def residual(point: g.Array) -> g.Array:
        slopes = g.value_and_grad(lambda point: net(point)[0])
        (u, (ux, ut)), (_, (uxx, _)) = g.jvp(slopes, point, np.array([1.0, 0.0]))
        return ut + u * ux - VISCOSITY * uxx

    return np.mean(g.vmap(residual)(points) ** 2)


def random_points(rng: np.random.Generator) -> np.ndarray:
    x, t = rng.random((2, 256))
    return np.stack([0.15 * x + 0.85 * x**3, t], axis=1)  # most are near the shock


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=20_000)
    steps, rng = parser.parse_args().steps, np.random.default_rng(0)

    optimizer = g.SOAP(g.CosineDecay(1e-2, steps, warmup=100), every=10)
    trainer = g.Trainer(g.Network(2, Wave(), seed=0), optimizer, misfit)
    trainer.fit({"x": random_points(rng)} for _ in range(steps))

    grid = np.mgrid[-1:1:257j, 0:1:101j].reshape(2, -1).T
    error = np.linalg.norm(trainer.predict(grid)[:, 0] - solution(grid))
    print(f"relative error: {error / np.linalg.norm(solution(grid)):.3%}")


if __name__ == "__main__":
    main()
