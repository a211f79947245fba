"""Grenade's update rule on bare arrays."""

import functools

import numpy as np

from grenade._base.arrays import as_floats
from grenade._base.errors import ShapeError
from grenade._base.types import ArrayLike, Float, Floats
from grenade._optim.optimizers import LearningParameters
from grenade._optim.rule import NO_AVERAGE
from grenade._plan.operations import call


def descend_vector(
    rate: float,
    momentum: float,
    regulariser: float,
    weights: ArrayLike,
    gradient: ArrayLike,
    last_update: ArrayLike,
) -> "tuple[Float[Floats, ' size'], Float[Floats, ' size']]":
    """New weights and momentum, from three vectors of one size, which are left as they are.

    m = momentum last_update - rate gradient, and w = weights + m - rate regulariser weights.
    This is the kernel of `LearningParameters`, in the dtype of `weights`.

    Args:
        rate: The learning rate.
        momentum: The share of the last update that carries on.
        regulariser: The strength of the weight decay.
        weights: A vector, (size,).
        gradient: Its gradient, (size,).
        last_update: The momentum from the last call, or zeros, (size,).

    Examples:
        >>> weights, update = g.descend_vector(0.5, 0.9, 0.0, [1.0, 2.0], [2.0, 2.0], [0.0, 0.0])
        >>> weights.tolist(), update.tolist()
        ([0.0, 1.0], [-1.0, -1.0])
    """
    return _descend(1, _settings(rate, momentum, regulariser), weights, gradient, last_update)


def descend_matrix(
    rate: float,
    momentum: float,
    regulariser: float,
    weights: ArrayLike,
    gradient: ArrayLike,
    last_update: ArrayLike,
) -> "tuple[Float[Floats, 'rows columns'], Float[Floats, 'rows columns']]":
    """`descend_vector` for three matrices of one shape.

    Args:
        rate: The learning rate.
        momentum: The share of the last update that carries on.
        regulariser: The strength of the weight decay.
        weights: A matrix, (rows, columns).
        gradient: Its gradient, (rows, columns).
        last_update: The momentum from the last call, or zeros, (rows, columns).

    Examples:
        >>> weights, gradient, update = np.eye(2), np.eye(2), np.zeros((2, 2))
        >>> weights, update = g.descend_matrix(0.5, 0.9, 0.0, weights, gradient, update)
        >>> weights.tolist()
        [[0.5, 0.0], [0.0, 0.5]]
    """
    return _descend(2, _settings(rate, momentum, regulariser), weights, gradient, last_update)


@functools.lru_cache(maxsize=16, typed=True)
def _settings(rate: float, momentum: float, regulariser: float) -> Floats:
    if callable(rate):
        raise TypeError("rate must be a number: bare arrays have no step count for a schedule")
    return LearningParameters(rate, momentum, regulariser)._fixed_settings


def _descend(
    axes: int, settings: Floats, weights: ArrayLike, gradient: ArrayLike, last_update: ArrayLike
) -> tuple[Floats, Floats]:
    w = as_floats(weights, "weights")
    if w.ndim != axes:
        kind = "a vector" if axes == 1 else "a matrix"
        fix = {1: "did you mean descend_vector?", 2: "did you mean descend_matrix?"}.get(w.ndim, "")
        raise ShapeError(f"weights must be {kind}, not an array of shape {w.shape}", fix=fix)
    g, m = as_floats(gradient, "gradient", w.dtype), as_floats(last_update, "last_update", w.dtype)
    for name, array in ("gradient", g), ("last_update", m):
        if array.shape != w.shape:
            raise ShapeError(f"{name} has shape {array.shape}, but weights has {w.shape}")
    new_w, new_m = np.empty(w.shape, w.dtype), np.empty(w.shape, w.dtype)
    optimizer = "descend", settings, None, None
    arrays = w, m, None, None, new_w, new_m, None, None
    call("update", w.dtype, *optimizer, g, *arrays, *NO_AVERAGE, w.size)
    return new_w, new_m
