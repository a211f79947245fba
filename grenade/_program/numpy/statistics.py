"""Medians and quantiles, covariances, and counts."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from grenade._base.errors import ShapeError
from grenade._base.sizes import volume
from grenade._base.types import INT64
from grenade._program.numpy.arguments import (
    as_array,
    as_flag,
    as_floats,
    as_int,
    holds_traced,
    operation,
    real_array,
)
from grenade._program.numpy.building import diagonal, full_like
from grenade._program.numpy.elementwise import clip, computed, where
from grenade._program.numpy.indexing import take, take_along_axis
from grenade._program.numpy.joining import concatenate
from grenade._program.numpy.missing import count_of_numbers
from grenade._program.numpy.ordering import sort
from grenade._program.numpy.reductions import finished, mean, reduced_axes, require_floats, sum
from grenade._program.numpy.requirements import require
from grenade._program.numpy.shapes import at_least, expand_dims, moveaxis, reshape, squeeze
from grenade._program.numpy.steps import fixed_size, real_steps
from grenade._program.operators import OPERATIONS
from grenade._program.primitives.elementwise import cast
from grenade._program.primitives.sources import constant
from grenade._program.trace import Array, current


def _sorted_rows(x: Array, axes: list[int], what: str) -> Array:
    """Those axes as one, which is last and in order."""
    count = volume(fixed_size(x, axis, what) for axis in axes)
    x = moveaxis(x, axes, range(-len(axes), 0))
    return sort(reshape(x, (*x.shape[: x.ndim - len(axes)], count)))


def _at(rows: Array, places: Any) -> Array:
    """The same places in every row, or else some for each."""
    if np.ndim(places) <= 1:
        return take(rows, places if isinstance(places, Array) else np.atleast_1d(places), -1)
    return take_along_axis(rows, places, -1)


def _counts(rows: Array, *, skips_nan: bool) -> Any:
    """How many of each row are ranked. A row of NaN has one, which is then its result."""
    if skips_nan and rows.dtype.kind == "f":
        return computed("maximum", count_of_numbers(rows, -1, True), 1)
    return rows.shape[-1]


def _spoilt_by_nan(y: Array, rows: Array) -> Array:
    return where(computed("isnan", rows[..., -1:]), math.nan, y) if rows.dtype.kind == "f" else y


def _median(name: str, *, skips_nan: bool) -> None:
    def meaning(
        a: Any, axis: Any = None, *, overwrite_input: Any = False, keepdims: Any = False
    ) -> Array:
        axes = reduced_axes(x := as_floats(a), axis)
        rows = _sorted_rows(x, axes, f"np.{name}")
        if skips_nan and rows.shape[-1]:
            count = _counts(rows, skips_nan=True)
            low, high = _at(rows, (count - 1) // 2), _at(rows, count // 2)
            y = where(count % 2, low, (low + high) / 2)
        else:
            count = rows.shape[-1]
            y = mean(rows[..., (count - 1) // 2 : count // 2 + 1], -1, keepdims=True)
            y = _spoilt_by_nan(y, rows) if count else y
        return finished(expand_dims(squeeze(y, -1), axes), axes, keepdims)

    operation(name)(meaning)


_median("median", skips_nan=False)
_median("nanmedian", skips_nan=True)


def _between(alpha: float, beta: float) -> Callable[[Any, Any], Any]:
    """One of Hyndman and Fan's continuous definitions."""
    return lambda n, q: n * q + (alpha + q * (1 - alpha - beta)) - 1


# The place of a quantile among n numbers in order. These work on NumPy's arrays and traced ones.
_WHOLE_PLACES: dict[str, Callable[[Any, Any], Any]] = {
    "lower": lambda n, q: np.floor((n - 1) * q),
    "higher": lambda n, q: np.ceil((n - 1) * q),
    "nearest": lambda n, q: np.rint((n - 1) * q),
    "inverted_cdf": lambda n, q: np.ceil(n * q - 1),
    "closest_observation": lambda n, q: np.rint(n * q) - 1,
}
_PLACES: dict[str, Callable[[Any, Any], Any]] = {
    "linear": lambda n, q: (n - 1) * q,
    "midpoint": lambda n, q: (np.floor((n - 1) * q) + np.ceil((n - 1) * q)) / 2,
    "averaged_inverted_cdf": lambda n, q: n * q - 1,
    "interpolated_inverted_cdf": _between(0, 1),
    "hazen": _between(0.5, 0.5),
    "weibull": _between(0, 0),
    "median_unbiased": _between(1 / 3, 1 / 3),
    "normal_unbiased": _between(3 / 8, 3 / 8),
    **_WHOLE_PLACES,
}


def _quantiles_of(rows: Array, count: Any, q: Any, method: str) -> Array:
    def at(whole: Any) -> Array:
        return _at(rows, np.minimum(np.maximum(whole.astype(int), 0), count - 1))

    place = _PLACES[method](count, q)
    if method in _WHOLE_PLACES:
        return at(place)
    below = np.floor(place)
    share = place - below
    if method == "averaged_inverted_cdf":
        share = np.where(share == 0, 0.5, 1.0)
    low, high, weight = at(below), at(below + 1), cast(as_array(share), current().dtype)
    # From the nearer end, as NumPy does, so that each end comes out exactly.
    return where(weight >= 0.5, high - (high - low) * (1 - weight), low + (high - low) * weight)


def _fractions(q: Any, whole: int) -> Any:
    """q as a vector from 0 to 1. Constants stay in float64, as their rounding can move a place."""
    if holds_traced(q):
        fractions = as_floats(q).ravel() / whole
        require((fractions >= 0) & (fractions <= 1), "quantiles")
        return fractions
    real_array(q)  # which checks it
    known = np.ravel(q) / np.float64(whole)
    if not ((known >= 0) & (known <= 1)).all():
        raise ValueError(f"q must be from 0 to {whole}")
    return known


def _quantile(name: str, whole: int, *, skips_nan: bool) -> None:
    def meaning(
        a: Any,
        q: Any,
        axis: Any = None,
        *,
        overwrite_input: Any = False,
        method: Any = "linear",
        keepdims: Any = False,
    ) -> Array:
        if not isinstance(method, str) or method not in _PLACES:
            raise ValueError(f"the method must be one of {', '.join(_PLACES)}")
        axes, given = reduced_axes(x := as_array(a), axis), as_array(q)
        rows, fractions = _sorted_rows(x, axes, f"np.{name}"), _fractions(q, whole)
        if rows.shape[-1] == 0 or (skips_nan and 0 in x.shape):  # NumPy then ignores q's shape
            raise ShapeError(f"an empty axis of the shape {x.shape} has no quantiles")
        if (method, whole, given.dtype) == ("linear", 1, INT64):
            method = "lower"  # NumPy then picks an element, in its own dtype
        count = _counts(rows, skips_nan=skips_nan)
        if isinstance(count, Array) and not isinstance(fractions, Array):
            fractions = constant(fractions)
        y = _quantiles_of(rows, count, fractions, method)
        y = y if skips_nan else _spoilt_by_nan(y, rows)
        y = reshape(y, rows.shape[:-1] + given.shape)
        y = moveaxis(y, range(-given.ndim, 0), range(given.ndim))
        axes = [given.ndim + each for each in axes]
        return finished(expand_dims(y, axes), axes, keepdims)

    operation(name)(meaning)


_quantile("quantile", 1, skips_nan=False)
_quantile("percentile", 100, skips_nan=False)
_quantile("nanquantile", 1, skips_nan=True)
_quantile("nanpercentile", 100, skips_nan=True)


def _variables(m: Any, y: Any, rowvar: Any) -> Array:
    """A row for each."""
    parts = [as_floats(each) for each in (m, y) if each is not None]
    if m is None or any(x.ndim > 2 for x in parts):
        raise ShapeError("a covariance is of vectors or matrices", fix="use np.einsum for stacks")
    rows = [at_least(x, 2) for x in parts]
    if not as_flag(rowvar, "rowvar"):
        is_turned = parts[0].ndim != 1, rows[-1].shape[0] != 1
        rows = [x.T if turns else x for x, turns in zip(rows, is_turned, strict=False)]
    return concatenate(rows) if rows[0].shape[0] != 0 else rows[0]  # as NumPy then ignores y


def _weights(given: Any, x: Array, *, are_whole: bool) -> Any:
    if given is None:
        return 1
    if (weights := as_floats(given)).shape != x.shape[1:]:
        raise ShapeError(f"got weights of shape {weights.shape} for {x.shape[1]} observations")
    is_sound = ~(weights < 0)
    require(is_sound & (weights % 1 == 0) if are_whole else is_sound, "weights")
    return weights


@operation("cov")
def _cov(
    m: Any,
    y: Any = None,
    rowvar: Any = True,
    bias: Any = False,
    ddof: Any = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: Any = None,
) -> Array:
    require_floats(dtype)
    x = _variables(m, y, rowvar)
    ddof = int(not as_flag(bias, "bias")) if ddof is None else as_int(ddof, "ddof")
    if fweights is None and aweights is None:
        weighted = centred = x - mean(x, 1, keepdims=True)
        freedom = as_floats(real_steps(x, 1)) - ddof
    else:
        reliabilities = _weights(aweights, x, are_whole=False)
        weights = _weights(fweights, x, are_whole=True) * reliabilities
        centred = x - sum(x * weights, 1, keepdims=True) / sum(weights)
        weighted = centred * weights
        freedom = sum(weights) - ddof * sum(weights * reliabilities) / sum(weights)
    return squeeze(centred @ weighted.T / computed("maximum", freedom, 0))


@operation("corrcoef")
def _corrcoef(x: Any, y: Any = None, rowvar: Any = True, *, dtype: Any = None) -> Array:
    covariances = _cov(x, y, rowvar, dtype=dtype)
    if not covariances.ndim:
        return covariances / covariances
    spreads = computed("sqrt", diagonal(covariances))
    return clip(covariances / spreads[:, None] / spreads, -1, 1)


@operation("bincount")
def _bincount(x: Any, /, weights: Any = None, minlength: Any = 0) -> Any:
    """An index that would make NumPy's result longer than `minlength` stops the run."""
    x, count = as_array(x), as_int(minlength, "minlength", 0)
    if not count:
        raise TypeError(
            "the size of np.bincount's result depends on the values; give minlength=, and keep"
            " every index below it"
        )
    terms = full_like(x, True, bool) if weights is None else as_floats(weights)
    if x.dtype.kind == "f" or x.ndim != 1 or terms.shape != x.shape:
        raise TypeError("np.bincount takes a vector of integers, and any weights in the same shape")
    return OPERATIONS["segment_sum"](terms, cast(x, INT64), count)
