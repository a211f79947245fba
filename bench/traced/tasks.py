"""The sizes, first weights and data that the contenders share."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from bench.case import Array

Batch = dict[str, Array]

DIFFUSION_STEPS = 40
ODE_STEPS, MESSAGE_ROUNDS, TEMPERATURE, CLIP = 20, 3, 0.1, 0.2
FOURIER_LAYERS = 4


@dataclass(frozen=True)
class Task:
    name: str
    stacks: Mapping[str, tuple[int, ...]]
    """The widths of each stack of dense layers, by name."""
    draw: Callable[[np.random.Generator], Batch]
    steps: int = 20
    target: float = 1.2
    """The speed-up wanted over JAX."""
    spectra: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    """The shape of each array of complex weights, by name."""

    def weights(self) -> dict[str, list[tuple[Array, Array]]]:
        """Each layer's (inputs, outputs) matrix and its bias, or a spectrum's two parts."""
        rng = np.random.default_rng(0)
        stacks = {
            name: [(_normal(rng, a, b) / a**0.5, _normal(rng, b) / 10) for a, b in pairwise(widths)]
            for name, widths in self.stacks.items()
        }
        return stacks | {
            name: [(_normal(rng, *shape) / shape[0], _normal(rng, *shape) / shape[0])]
            for name, shape in self.spectra.items()
        }

    def batches(self, count: int) -> list[Batch]:
        rng = np.random.default_rng(1)
        return [self.draw(rng) for _ in range(count)]


def flat(weights: Mapping[str, Any]) -> list[Any]:
    return [array for name in sorted(weights) for layer in weights[name] for array in layer]


def _normal(rng: np.random.Generator, *shape: int) -> Array:
    return rng.standard_normal(shape, np.float32)


def _points(rng: np.random.Generator) -> Batch:
    return {
        "inside": _normal(rng, 512, 2),
        "source": _normal(rng, 512),
        "edge": _normal(rng, 128, 2),
    }


def poisson_points(rng: np.random.Generator, count: int = 256) -> Batch:
    """For "physics", a problem that has a solution: sin(πx) sin(2πy), on a square."""
    inside, edge = (rng.uniform(-1, 1, (n, 2)).astype(np.float32) for n in (count, count // 4))
    edge[np.arange(len(edge)), rng.integers(2, size=len(edge))] = rng.choice([-1, 1], len(edge))
    source = -5 * np.pi**2 * np.sin(np.pi * inside[:, 0]) * np.sin(2 * np.pi * inside[:, 1])
    return {"inside": inside, "source": source, "edge": edge}


def _pictures(rng: np.random.Generator) -> Batch:
    # The noise is data, so that the contenders' results can be compared.
    return {"pixels": rng.random((64, 784), np.float32), "noise": _normal(rng, 64, 16)}


def _experience(rng: np.random.Generator) -> Batch:
    numbers = {name: _normal(rng, 128) for name in ("advantage", "returns")}
    taken = {"action": rng.integers(4, size=128), "before": _normal(rng, 128) / 10 - 1.4}
    return {"seen": _normal(rng, 128, 8), **taken, **numbers}


def _trajectories(rng: np.random.Generator) -> Batch:
    return {"start": _normal(rng, 64, 4), "path": _normal(rng, 64, ODE_STEPS, 4)}


def _pairs(rng: np.random.Generator) -> Batch:
    return {"query": _normal(rng, 256, 64), "item": _normal(rng, 256, 96)}


def _graph(rng: np.random.Generator) -> Batch:
    senders, receivers = rng.integers(500, size=(2, 2000))
    nodes = {"nodes": _normal(rng, 500, 32), "target": _normal(rng, 500, 1)}
    return {**nodes, "senders": senders, "receivers": receivers}


def _series(rng: np.random.Generator) -> Batch:
    return {"series": _normal(rng, 32, 50, 16), "target": _normal(rng, 32, 50, 4)}


def _readings(rng: np.random.Generator) -> Batch:
    return {"readings": _normal(rng, 256, 50, 3)}


def _plates(rng: np.random.Generator) -> Batch:
    return {name: _normal(rng, 8, 64, 64) for name in ("start", "material", "end")}


def _survey(rng: np.random.Generator) -> Batch:
    return {"places": _normal(rng, 400, 4), "heights": _normal(rng, 400)}


def _fields(grid: tuple[int, ...], rng: np.random.Generator) -> Batch:
    return {"field": _normal(rng, 20, *grid, 1 + len(grid)), "target": _normal(rng, 20, *grid, 1)}


def _operator(name: str, grid: tuple[int, ...], width: int, modes: int, steps: int) -> Task:
    """A Fourier neural operator, with the widths, modes and batch of its authors' examples."""
    layers, corners = range(FOURIER_LAYERS), ("low", "high")[: len(grid)]
    stacks = {"lift": (1 + len(grid), width), "read": (width, 128, 1)}
    shape = width, width, *[modes] * len(grid)
    return Task(
        name,
        stacks | {f"mix{i}": (width, width) for i in layers},
        partial(_fields, grid),
        steps,
        2,
        {f"{corner}{i}": shape for corner in corners for i in layers},
    )


_MESSAGES = {f"{kind}{i}": (64, 32, 32) for kind in ("send", "take") for i in range(MESSAGE_ROUNDS)}

TASKS = {
    task.name: task
    for task in (
        Task("physics", {"field": (2, 48, 48, 48, 1)}, _points),
        Task("autoencoder", {"encode": (784, 256, 32), "decode": (16, 256, 784)}, _pictures),
        Task("ppo", {"actor": (8, 64, 64, 4), "critic": (8, 64, 64, 1)}, _experience, steps=100),
        Task("ode", {"slope": (4, 64, 4)}, _trajectories),
        Task("towers", {"query": (64, 128, 32), "item": (96, 128, 32)}, _pairs),
        Task("messages", {**_MESSAGES, "read": (32, 1)}, _graph),
        Task("cell", {"given": (16, 192), "kept": (64, 192), "read": (64, 4)}, _series),
        Task("diffusion", {"conduct": (1, 1)}, _plates, steps=5, target=2),
        Task("kalman", {"move": (6, 6), "blur": (3, 3)}, _readings, steps=5, target=3),
        Task("gaussian_process", {"warp": (4, 4)}, _survey, steps=5, target=1),
        _operator("fourier_1d", (1024,), width=64, modes=16, steps=4),
        _operator("fourier_2d", (64, 64), width=32, modes=12, steps=2),
    )
}
