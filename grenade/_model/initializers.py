"""The schemes that `init=` can pick for a layer's first weights."""

import math
from collections.abc import Callable
from typing import Literal, TypeAlias

import numpy as np

from grenade._model.declarations import Declaration, Draw, zeros

Initializer: TypeAlias = (
    Literal["glorot", "he", "orthogonal", "grenade"] | Callable[..., object] | None
)
"""A scheme's name, a function `f(shape, rng)`, or None for the layer's default."""


def uniform(bound: float) -> Draw:
    return lambda shape, rng: rng.uniform(-bound, bound, shape)


def standard_normal(shape: tuple[int, ...], rng: "np.random.Generator") -> np.ndarray:
    return rng.standard_normal(shape, np.float32)


def _orthogonal(shape: tuple[int, ...], rng: "np.random.Generator") -> np.ndarray:
    rows, columns = shape[0], math.prod(shape[1:])
    q, r = np.linalg.qr(rng.standard_normal((max(rows, columns), min(rows, columns))))
    q *= np.sign(np.diag(r))  # without this, QR's own sign convention would bias the draw
    return (q if rows >= columns else q.T).reshape(shape)


def weight(init: Initializer, shape: tuple[int, ...], default: Draw | None = None) -> Declaration:
    """A weight whose first axis counts as its outputs and second as its inputs, as in PyTorch."""
    fan_in, fan_out = math.prod(shape[1:]), shape[0] * math.prod(shape[2:])
    schemes: dict[object, Draw] = {
        None: default or uniform(fan_in**-0.5),
        "glorot": uniform(math.sqrt(6 / (fan_in + fan_out))),
        "he": lambda shape, rng: rng.normal(0, math.sqrt(2 / fan_in), shape),
        "orthogonal": _orthogonal,
        "grenade": uniform(1),
    }
    return Declaration(shape, init if callable(init) else schemes[init])  # type: ignore[arg-type]


def bias(init: Initializer, size: int, fan_in: int) -> Declaration:
    """Drawn like the default weight, or like Grenade's; zeros under every other scheme."""
    draw = uniform(fan_in**-0.5) if init is None else uniform(1) if init == "grenade" else zeros
    return Declaration((size,), draw)


def weight_and_bias(
    init: Initializer, shape: tuple[int, ...], biases: int | None
) -> dict[str, Declaration]:
    declared = {"weight": weight(init, shape)}
    if biases:
        declared["bias"] = bias(init, biases, math.prod(shape[1:]))
    return declared
