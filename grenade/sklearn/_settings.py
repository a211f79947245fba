"""Checks of an estimator's settings: those that are wrong, and those that would do nothing."""

import inspect
import math
from collections.abc import Iterator, Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.metrics import get_scorer
from sklearn.utils import check_scalar

from grenade._base.warnings import warn
from grenade.sklearn._architecture import activation_layer, layer_sizes

_RANGES = (
    ("alpha", 0, math.inf, "left"),
    ("learning_rate_init", 0, math.inf, "neither"),
    ("tol", 0, math.inf, "left"),
    ("validation_fraction", 0, 1, "left"),
    ("n_iter_no_change", 1, math.inf, "both"),
    ("dropout", 0, 1, "left"),
)
_REPLACES = {
    "optimizer": ("learning_rate_init", "alpha"),
    "layers": ("hidden_layer_sizes", "activation"),
}


def check_settings(estimator: Any) -> None:
    check_scalar(estimator.max_iter, "max_iter", Integral, min_val=1)
    if not (isinstance(estimator.batch_size, str) and estimator.batch_size == "auto"):
        check_scalar(estimator.batch_size, "batch_size", Integral, min_val=1)
    for name, low, high, ends in _RANGES:
        value = getattr(estimator, name)
        check_scalar(value, name, Real, min_val=low, max_val=high, include_boundaries=ends)
        if math.isnan(value):  # it is neither under nor over any bound
            raise ValueError(f"{name} must be a number, not nan")
    if (patience := estimator.n_iter_no_change) < math.inf and patience % 1:
        raise ValueError(f"n_iter_no_change must be a whole number or inf, not {patience}")
    for name in ("shuffle", "warm_start", "early_stopping"):
        if not isinstance(flag := getattr(estimator, name), bool | np.bool_):
            raise ValueError(f"{name} must be True or False, not {flag!r}")
    if not isinstance(level := estimator.verbose, int | np.integer | np.bool_) or level < 0:
        raise ValueError(f"verbose must be True, False or a level from 0 up, not {level!r}")
    get_scorer(estimator.scoring)
    for message in _ignored(estimator):
        warn(message)


def _ignored(estimator: Any) -> Iterator[str]:
    given = vars(estimator) | architecture(estimator)
    activation_layer(estimator.activation)
    for winner, names in _REPLACES.items():
        if given[winner] is not None:
            defaults = _defaults(type(estimator))
            for name in names:
                if given[name] != defaults[name]:
                    yield f"{name} is ignored, as {winner}= takes its place: set it there instead"
    if estimator.scoring is not None and not estimator.early_stopping:
        yield "scoring is ignored, as only early_stopping=True takes a score"
    if estimator.dropout and estimator.layers is None and not given["hidden_layer_sizes"]:
        yield "dropout is ignored, as there are no hidden layers: give hidden_layer_sizes"


def _defaults(kind: type) -> dict[str, object]:
    """A subclass's own, and the inherited ones for any arguments that it leaves out."""
    return {
        name: argument.default
        for base in reversed(kind.__mro__)
        for name, argument in inspect.signature(base.__init__).parameters.items()  # type: ignore[misc]
    }


def architecture(estimator: Any) -> dict[str, object]:
    """The settings that are read only when a network is built, in a form that can be compared."""
    layers = estimator.layers
    return {
        "hidden_layer_sizes": layer_sizes(estimator.hidden_layer_sizes),
        "activation": estimator.activation,
        "dropout": estimator.dropout,
        "layers": tuple(layers) if isinstance(layers, list) else layers,
        "dtype": str(estimator.dtype),
    }


def refuse_changes(built: Mapping[str, object], estimator: Any) -> None:
    for name, value in architecture(estimator).items():
        if built.get(name, value) != value:
            raise ValueError(
                f"the new {name} cannot be used, as training goes on from network_:"
                " to start again, call fit with warm_start=False"
            )
