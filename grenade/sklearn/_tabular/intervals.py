"""Prediction intervals, from the errors on held-out rows: normalized conformal prediction."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_MOST_BINS, _ROWS_IN_A_BIN, _MOST_SCORES = 8, 100, 1000


class Calibration(NamedTuple):
    """Of one standardized target."""

    centres: list[float]
    errors: list[float]
    """The usual size of an error, for a prediction at each of the centres."""
    scores: list[float]
    """Evenly spaced quantiles of the errors, each divided by its usual size."""

    def margins(self, outputs: NDArray[Any], coverage: float) -> NDArray[Any]:
        count = len(self.scores)
        if not count:
            raise ValueError(
                "intervals are calibrated on held-out rows, and this model was fitted on too few "
                "to hold any out: fit on more rows, such as 100"
            )
        if coverage > count / (count + 1):
            raise ValueError(
                f"a coverage of {coverage} cannot be calibrated on {count} held-out errors, which "
                f"allow {count / (count + 1):.4g} at most: ask for less"
                + (", or fit on more rows" if count < _MOST_SCORES else "")
            )
        score = np.interp(coverage * (count + 1), np.arange(count + 1), [0, *self.scores])
        return np.asarray(score * np.interp(outputs, self.centres, self.errors))


def calibrated(
    outputs: NDArray[Any], targets: NDArray[Any], weights: NDArray[Any] | None
) -> Calibration:
    if not len(outputs):
        return Calibration([], [], [])
    sizes = np.abs(targets - outputs).astype(np.float64)
    bins = np.array_split(np.argsort(outputs), np.clip(len(sizes) // _ROWS_IN_A_BIN, 1, _MOST_BINS))
    centres = [float(np.median(outputs[rows])) for rows in bins]
    errors = [float(sizes[rows].mean()) + 1e-9 for rows in bins]
    count = min(len(sizes), _MOST_SCORES)
    scores = np.quantile(
        sizes / np.interp(outputs, centres, errors),
        np.arange(1, count + 1) / (count + 1),
        weights=weights,
        method="inverted_cdf",
    )
    return Calibration(centres, errors, scores.tolist())
