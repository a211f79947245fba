"""Drawing from a network's output."""

import math
from typing import SupportsFloat

import numpy as np
from jaxtyping import Float64, Int64, Real

from grenade._base.types import ArrayLike


def sample(
    probabilities: Real[np.ndarray, "*batch classes"] | ArrayLike,
    *,
    temperature: SupportsFloat = 1.0,
    rng: "np.random.Generator | int | np.integer | None" = None,
    from_logits: bool = False,
) -> int | Int64[np.ndarray, "*batch"]:
    """Draw the index `k` with a chance proportional to `probabilities[k] ** (1 / temperature)`.

    One vector `(classes,)` gives an int, and a batch `(..., classes)` an array `(...)`.

    Args:
        probabilities: Weights of 0 or more, which need not sum to 1.
        temperature: Below 1 favours the likely indices. 0 takes the first of the likeliest.
        rng: A generator, which advances, or a seed. By default, fresh entropy.
        from_logits: Draw from `softmax(probabilities / temperature)`; `-inf` rules an index out.

    Examples:
        >>> g.data.sample([0.1, 0.7, 0.2], temperature=0)
        1
        >>> g.data.sample(np.zeros((8, 4)), from_logits=True, rng=0).shape
        (8,)
    """
    temperature = float(temperature)
    if not 0 <= temperature < math.inf:
        raise ValueError(f"temperature must be finite and 0 or more, not {temperature}")
    scores = _check_scores(probabilities, from_logits)
    if temperature == 0:
        drawn = scores.argmax(axis=-1)
    else:
        with np.errstate(divide="ignore", over="ignore", under="ignore"):
            logits = scores if from_logits else np.log(scores)
            weights = np.exp((logits - logits.max(axis=-1, keepdims=True)) / temperature)
        totals = weights.cumsum(axis=-1)
        thresholds = np.random.default_rng(rng).random(totals.shape[:-1]) * totals[..., -1]
        drawn = (totals <= thresholds[..., np.newaxis]).sum(axis=-1)
    return int(drawn) if scores.ndim == 1 else drawn.astype(np.int64)


def _check_scores(values: ArrayLike, from_logits: bool) -> Float64[np.ndarray, "*batch classes"]:
    scores = np.asarray(values)
    if scores.dtype.kind not in "biuf":
        raise TypeError(f"probabilities must be real numbers, not {scores.dtype}")
    if scores.ndim == 0 or scores.shape[-1] == 0:
        raise ValueError(f"probabilities need a last axis of classes, not the shape {scores.shape}")
    scores = scores.astype(np.float64)
    kind, impossible = ("logit", -math.inf) if from_logits else ("probability", 0.0)
    valid = (scores >= impossible) & (scores < math.inf)
    if not valid.all():
        position = np.argwhere(~valid)[0].tolist()
        value = scores[tuple(position)]
        advice = "; for logits, pass from_logits=True" if value < 0 else ""
        raise ValueError(f"the {kind} at {position} is {value}{advice}")
    hopeless = (scores == impossible).all(axis=-1)
    if hopeless.any():
        place = f" in row {np.argwhere(hopeless)[0].tolist()}" if scores.ndim > 1 else ""
        raise ValueError(f"every {kind}{place} is {impossible}, so nothing can be drawn")
    return scores
