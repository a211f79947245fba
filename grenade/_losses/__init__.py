"""Losses, and the checks of their targets."""

from grenade._losses.built_in import (
    BinaryCrossEntropy,
    CrossEntropy,
    Huber,
    MeanAbsoluteError,
    MeanSquaredError,
)
from grenade._losses.distributions import GaussianLikelihood, PoissonLikelihood, Quantile
from grenade._losses.loss import Loss

__all__ = [
    "BinaryCrossEntropy",
    "CrossEntropy",
    "GaussianLikelihood",
    "Huber",
    "Loss",
    "MeanAbsoluteError",
    "MeanSquaredError",
    "PoissonLikelihood",
    "Quantile",
]
