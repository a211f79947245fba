"""The losses that scikit-learn knows by name."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.special import xlogy

from grenade._base.types import ArrayLike

AnyLoss: TypeAlias = Callable[..., tuple[float, ArrayLike]]


def chosen_loss(given: AnyLoss | str | None, named: Mapping[str, AnyLoss]) -> AnyLoss:
    """The first of those that are named is the default."""
    if given is None:
        return next(iter(named.values()))
    if isinstance(given, str) and given in named:
        return named[given]
    if isinstance(given, type):
        raise TypeError(f"loss must be a loss; did you mean {given.__name__}()?")
    if isinstance(given, str) or not callable(given):
        raise ValueError(f"loss must be a loss or one of {list(named)}, not {given!r}")
    return given


def poisson(
    output: NDArray[Any], target: NDArray[Any], weight: NDArray[Any] | None = None
) -> tuple[float, NDArray[Any]]:
    """Half the mean Poisson deviance, for outputs that are the logarithms of the means."""
    weight = np.ones(len(output)) if weight is None else weight
    shares = weight[:, None] / (weight.sum() * output.shape[1])
    with np.errstate(over="ignore", invalid="ignore"):  # the trainer reports a divergence
        excess = np.exp(output) - target
        deviance = xlogy(target, target) - target * output + excess
        return float((shares * deviance).sum()), shares * excess
