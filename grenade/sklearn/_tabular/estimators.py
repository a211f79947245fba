"""`TabularClassifier` and `TabularRegressor`."""

import json
import math
import os
import sys
import time
from collections.abc import Mapping, Sequence
from functools import cached_property
from numbers import Real
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, TransformerMixin
from sklearn.utils import check_array, check_consistent_length, check_random_state
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import (
    _check_sample_weight,
    check_is_fitted,
    column_or_1d,
    validate_data,
)
from tqdm.auto import tqdm

import grenade as g
from grenade._base.types import ArrayLike, Floats
from grenade._training.progress import is_watched
from grenade.sklearn._estimator import RandomState, refuse_masked
from grenade.sklearn._tabular import columns, features, frames, intervals
from grenade.sklearn._tabular.ensemble import Ensemble, EnsembleFit
from grenade.sklearn._tabular.networks import TargetUnits
from grenade.sklearn._tabular.reader import Reader, listed
from grenade.sklearn._tabular.recipes import Examples

_SECONDS_BEFORE_A_BAR = 3


class _Tabular(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    _blend: g.Network
    """Gives probabilities, or standardized targets."""

    def __init__(
        self,
        *,
        categorical: Sequence[str | int] = (),
        time_limit: float | None = None,
        random_state: RandomState = None,
        verbose: bool | None = None,
    ) -> None:
        self.categorical = categorical
        self.time_limit = time_limit
        self.random_state = random_state
        self.verbose = verbose

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_blend")

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({**type(self)().get_params(), **state})
        if "_blend" not in state and "network_" in state:  # as release 0.1.0 named it
            self._blend = self.__dict__.pop("network_")
        if encodings := self.__dict__.pop("_encodings", None):
            self._reader = Reader.migrated(encodings, state.get("feature_names_in_"))

    @cached_property
    def network_(self) -> g.Network:
        """From the rows that `transform` gives to the predictions, or the probabilities."""
        check_is_fitted(self)
        return self._whole_network()

    @property
    def columns_(self) -> dict[Any, str]:
        """How each column is read: "number", "date", "duration", "category", "text" or "unused"."""
        check_is_fitted(self)
        return self._reader.kinds()

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        bundle: dict[str, str] = super()._repr_mimebundle_(**options)
        if self.__sklearn_is_fitted__() and "text/html" in bundle:
            bundle["text/html"] += self._reader.as_html()
        return bundle

    def _repr_html_(self) -> str | None:
        return self._repr_mimebundle_().get("text/html")

    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Trains on a pandas or polars frame, or an array, of (samples, columns)."""
        deadline = time.monotonic() + self._seconds()
        refuse_masked(X=X, y=y, sample_weight=sample_weight)
        for name in "_blend", "network_":  # if this fit fails, they will not suit the new columns
            self.__dict__.pop(name, None)
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None"
            )
        _refuse_times(y)
        table, target = self._table(X, reset=True), self._read_target(y)
        check_consistent_length(table, target)
        weights = None
        if sample_weight is not None:
            weights = _check_sample_weight(
                sample_weight, target, dtype=np.float64, ensure_non_negative=True
            )
        weights = self._with_class_weights(target, weights)
        if weights is not None and not weights.any():
            raise ValueError("the weights of the samples cannot all be zero")
        kept = slice(None) if weights is None or weights.all() else weights > 0
        is_kept = kept if isinstance(kept, np.ndarray) else None
        self._reader = Reader.fitted(table, self.categorical, is_kept)
        x = self._reader.read(table, is_kept)
        weights = None if weights is None else weights[kept] / weights.max()
        rows = Examples(x, self._learn_target(target[kept], weights), weights)
        rng = np.random.default_rng(check_random_state(self.random_state).randint(2**31 - 1))
        with tqdm(
            total=1.001,
            desc=type(self).__name__,
            bar_format="{l_bar}{bar}| {elapsed}<{remaining}",
            delay=0 if self.verbose else _SECONDS_BEFORE_A_BAR,
            disable=not (is_watched() if self.verbose is None else self.verbose),
            file=sys.stderr,
        ) as bar:
            classes = len(self.classes_) if hasattr(self, "classes_") else None
            ensemble = EnsembleFit(
                rows, self._reader.layout, classes, rng, deadline, bar.update
            ).run()
            bar.update(1 - bar.n)
        self._calibrate(ensemble)
        self._blend = ensemble.network
        return self

    def _seconds(self) -> float:
        limit: Any = self.time_limit
        if limit is None:
            return math.inf
        if isinstance(limit, bool) or not (isinstance(limit, Real) and float(limit) > 0):
            raise ValueError(f"time_limit must be a number of seconds above 0, not {limit!r}")
        return float(limit)

    def _table(self, X: Any, *, reset: bool) -> Any:
        if type(X) is dict:  # and not a sparse matrix, one of whose types is a dict too
            raise TypeError("X is a dict: put one row in a list, or make a frame of columns")
        if type(X).__name__ == "LazyFrame":
            raise TypeError("X is a LazyFrame, which has no rows yet: pass X.collect()")
        if frames.is_records(X):
            if reset or self._reader.names is None:
                labels = np.array(frames.labels_of(X), object)
                if not reset or not labels.size:
                    raise ValueError("dicts need named columns, both in fit and afterwards")
                self.n_features_in_, self.feature_names_in_ = (
                    len(labels),
                    labels.astype(str).astype(object),
                )
            return X
        if not hasattr(X, "columns"):
            is_list = isinstance(X, list | tuple)  # in which numbers may stand beside strings
            X = check_array(
                np.array(X, object) if is_list else X,
                dtype=None,
                ensure_all_finite=False,
                estimator=self,
            )
        elif 0 in X.shape:
            raise ValueError(f"the frame is empty: it has the shape {X.shape}")
        elif not reset and self._reader.names is not None:
            return X  # the reader finds its columns by name
        return validate_data(self, X, skip_check_array=True, reset=reset)

    def transform(self, X: Any) -> NDArray[np.float32]:
        """The rows as `network_` takes them: scaled numbers, then codes of levels and words."""
        if not self.__sklearn_is_fitted__():  # scikit-learn's check is slow beside one row
            check_is_fitted(self)
        refuse_masked(X=X)
        return self._reader.read(self._table(X, reset=False))

    def _outputs(self, X: Any) -> Floats:
        inputs = self.transform(X)
        return self._blend.predict(inputs).astype(np.float64)

    def _whole_network(self) -> g.Network:
        return self._blend

    def _with_class_weights(self, y: NDArray[Any], weights: Any) -> Any:
        return weights

    def _calibrate(self, ensemble: Ensemble) -> None:
        """Learns what it needs from the held-out rows."""

    def _read_target(self, y: Any) -> NDArray[Any]:
        raise NotImplementedError

    def _learn_target(self, y: NDArray[Any], weights: Any) -> NDArray[Any]:
        """Returns it as the networks are to see it."""
        raise NotImplementedError

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the networks and the preprocessing to one safetensors file, which runs no code."""
        check_is_fitted(self)
        arrays = {name: it for name in _ARRAYS if (it := getattr(self, name, None)) is not None}
        description = {
            "columns": self._reader.as_data(),
            "categorical": listed(self.categorical),
            "time_limit": self.time_limit,
            **self._own_data(),
            "random_state": int(seed)
            if isinstance(seed := self.random_state, int | np.integer)
            else None,
            "arrays": {name: [it.dtype.str, it.tolist()] for name, it in arrays.items()},
        }
        text = json.dumps(description, default=lambda number: number.item())
        g.save(self._blend, path, metadata={self._file_key: text}, optimizer_state=False)

    def _own_data(self) -> dict[str, Any]:
        """What a subclass adds to the file."""
        raise NotImplementedError

    def _restore(self, saved: dict[str, Any]) -> None:
        raise NotImplementedError

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """The fitted estimator in a file from `save`."""
        if cls._file_key not in (metadata := g.read_metadata(path)):
            raise ValueError(f"{os.fspath(path)}: it holds no {cls._file_key}")
        try:
            saved = json.loads(metadata[cls._file_key])
            estimator = cls(time_limit=saved.get("time_limit"), random_state=saved["random_state"])
            estimator._restore(saved)
            estimator.categorical = tuple(saved.get("categorical", ()))
            for name in saved["arrays"].keys() & set(_ARRAYS):
                dtype, values = saved["arrays"][name]
                setattr(estimator, name, np.array(values, "U" if "U" in dtype else dtype))
            if "columns" in saved:
                estimator._reader = Reader.from_data(saved["columns"])
            else:
                encodings = [features.Encoding(**each) for each in saved["encodings"]]
                names = getattr(estimator, "feature_names_in_", None)
                estimator._reader = Reader.migrated(encodings, names)
        except (TypeError, ValueError, LookupError, AttributeError) as error:
            raise ValueError(f"{os.fspath(path)}: its preprocessing is damaged: {error}") from None
        estimator.n_features_in_, estimator._blend = len(estimator._reader.encodings), g.load(path)
        return estimator


_ARRAYS = "classes_", "feature_names_in_", "_target_figures"


class TabularClassifier(ClassifierMixin, _Tabular):  # type: ignore[misc]
    """Classifies the rows of a raw pandas or polars frame, or of an array, with no settings.

    X is (samples, columns), and y has a label for each sample. Columns may hold numbers on any
    scale, strings, categories, booleans, dates, durations and free text, and values may be missing.

    Args:
        categorical: The names, or for an array the positions, of columns of numbers that are
            identifiers.
        class_weight: "balanced", or a dict from labels to weights.
        time_limit: The most seconds that `fit` is to take.
        random_state: With no `time_limit`, the same seed gives the same model.
        verbose: Whether to show a bar. None shows one for a long fit that someone watches.

    Examples:
        >>> import pandas as pd
        >>> frame = pd.DataFrame({"bill": range(60), "plan": ["basic", "family"] * 30})
        >>> model = g.sklearn.TabularClassifier(random_state=0).fit(frame, frame.bill > 30)
        >>> model.predict([{"bill": 55, "plan": "basic"}]).tolist()
        [True]
    """

    _file_key = "TabularClassifier"

    def __init__(
        self,
        *,
        categorical: Sequence[str | int] = (),
        class_weight: Mapping[Any, float] | Literal["balanced"] | None = None,
        time_limit: float | None = None,
        random_state: RandomState = None,
        verbose: bool | None = None,
    ) -> None:
        super().__init__(
            categorical=categorical,
            time_limit=time_limit,
            random_state=random_state,
            verbose=verbose,
        )
        self.class_weight = class_weight

    def _with_class_weights(self, y: NDArray[Any], weights: Any) -> Any:
        if self.class_weight is None:
            return weights
        labels, codes = np.unique(y, return_inverse=True)
        weights = np.ones(len(y)) if weights is None else weights
        if isinstance(self.class_weight, Mapping):
            factors = compute_class_weight(dict(self.class_weight), classes=labels, y=y)
        elif self.class_weight == "balanced":
            totals = np.bincount(codes, weights)
            factors = 1 / np.where(totals > 0, totals, 1)
        else:
            raise ValueError(
                f'class_weight must be "balanced" or a dict, not {self.class_weight!r}'
            )
        if not np.all(np.isfinite(factors) & (factors >= 0)):
            raise ValueError(f"class_weight must be finite and not negative: {self.class_weight}")
        return weights * factors[codes]

    def _own_data(self) -> dict[str, Any]:
        weight = self.class_weight  # as pairs, since JSON's keys are all strings
        return {"class_weight": [*weight.items()] if isinstance(weight, Mapping) else weight}

    def _restore(self, saved: dict[str, Any]) -> None:
        weight = saved.get("class_weight")
        self.class_weight = dict(weight) if isinstance(weight, list) else weight

    def _read_target(self, y: Any) -> NDArray[Any]:
        # Left to scikit-learn, NaN in a list would become "nan", and nullable types floats.
        is_loose = isinstance(y, list | tuple) or hasattr(y, "isna")
        labels = column_or_1d(np.asarray(y, object) if is_loose else y, warn=True)
        if labels.dtype == object:
            if any(map(columns.is_missing, labels)):
                raise ValueError("y has missing labels, such as None or NaN: drop those rows")
            if not all(isinstance(label, str) for label in labels):
                labels = _numeric_labels(labels, getattr(y, "dtype", None))
            elif isinstance(y, list | tuple):
                labels = labels.astype(str)
        check_classification_targets(
            check_array(labels, dtype=None, ensure_2d=False, input_name="y")
        )
        return labels  # type: ignore[no-any-return]

    def _learn_target(self, y: NDArray[Any], weights: Any) -> NDArray[Any]:
        self.classes_, codes = np.unique(y, return_inverse=True)
        return codes

    def predict_proba(self, X: Any) -> Floats:
        """The probability of each of `classes_`, for each row."""
        outputs = self._outputs(X)
        return outputs / outputs.sum(1, keepdims=True)  # type: ignore[no-any-return]

    def predict(self, X: Any) -> NDArray[Any]:
        """Each row's likeliest label."""
        places = self._outputs(X).argmax(1)
        return self.classes_[places]  # type: ignore[no-any-return]


class TabularRegressor(RegressorMixin, _Tabular):  # type: ignore[misc]
    """Predicts one number or several for each row of a raw frame. See `TabularClassifier`.

    y is (samples,) or (samples, targets). Its predictions stay within the range of the targets that
    it was fitted on.

    Args:
        categorical: The names, or for an array the positions, of columns of numbers that are
            identifiers.
        time_limit: The most seconds that `fit` is to take.
        random_state: With no `time_limit`, the same seed gives the same model.
        verbose: Whether to show a bar. None shows one for a long fit that someone watches.

    Examples:
        >>> import pandas as pd
        >>> frame = pd.DataFrame({"rooms": [1, 2, 3] * 20, "town": ["Ayr", "Ely"] * 30})
        >>> model = g.sklearn.TabularRegressor(random_state=0).fit(frame, 100 * frame.rooms)
        >>> model.predict([{"rooms": 2, "town": "Ely"}]).round(-2).tolist()
        [200.0]
    """

    _file_key = "TabularRegressor"
    _calibrations: Sequence[intervals.Calibration] = ()

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _read_target(self, y: Any) -> NDArray[Any]:
        values = y if hasattr(y, "shape") else np.asarray(y)
        return check_array(values, dtype=np.float64, ensure_2d=False, input_name="y")  # type: ignore[no-any-return]

    def _learn_target(self, y: NDArray[Any], weights: Any) -> NDArray[Any]:
        figures, targets = zip(
            *(_standardized(column, weights) for column in y.reshape(len(y), -1).T), strict=True
        )
        self._target_figures = np.transpose(figures).reshape(4, *y.shape[1:])
        return np.stack(targets, axis=1, dtype=np.float32)

    def _calibrate(self, ensemble: Ensemble) -> None:
        pairs = zip(ensemble.held_outputs.T, ensemble.held.y.T, strict=True)
        weights = ensemble.held.sample_weight
        self._calibrations = [intervals.calibrated(*pair, weights) for pair in pairs]

    def _own_data(self) -> dict[str, Any]:
        return {"calibrations": self._calibrations}

    def _restore(self, saved: dict[str, Any]) -> None:
        self._calibrations = [intervals.Calibration(*it) for it in saved.get("calibrations", ())]

    def _whole_network(self) -> g.Network:
        return g.Network(
            self._reader.width, self._blend[0], TargetUnits(self._target_figures), seed=0
        )

    def _in_units(self, outputs: Floats) -> Floats:
        """As `TargetUnits` does, but in float64, which a small spread of large targets needs."""
        mean, spread, lowest, highest = self._target_figures
        return np.clip(mean + spread * outputs.reshape(-1, *mean.shape), lowest, highest)  # type: ignore[no-any-return]

    def predict(self, X: Any) -> Floats:
        """Predictions of shape (samples,), or (samples, targets) if `y` had two axes."""
        return self._in_units(self._outputs(X))

    def predict_interval(self, X: Any, coverage: float = 0.9) -> tuple[Floats, Floats]:
        """`(lower, upper)`, between which that share of each target falls, in rows like `fit`'s."""
        if not (isinstance(coverage, Real) and 0 < float(coverage) < 1):
            raise ValueError(f"coverage must be between 0 and 1, such as 0.9, not {coverage!r}")
        outputs = self._outputs(X)
        if not self._calibrations:
            raise ValueError("this model was saved without its held-out errors: fit it again")
        pairs = zip(self._calibrations, outputs.T, strict=True)
        margins = np.transpose([each.margins(column, coverage) for each, column in pairs])
        middle = self._in_units(outputs)
        reach = self._target_figures[1] * margins.reshape(middle.shape)
        return middle - reach, middle + reach


def _refuse_times(y: Any) -> None:
    labels = frames.labels_of(y) if hasattr(y, "columns") else None
    for cells in [y] if labels is None else frames.columns(y, labels, range(len(labels))):
        values = np.asarray(cells)
        types = {*map(type, values.flat)} if values.dtype == object else {values.dtype.type}
        if any(map(columns.is_time, types)):
            raise ValueError(
                "y holds dates or durations: make them numbers, as with "
                "(y - y.min()).dt.total_seconds() for dates or y.dt.total_seconds() for durations, "
                "and drop the rows where y is missing"
            )


def _numeric_labels(labels: NDArray[Any], dtype: Any) -> NDArray[Any]:
    if all(isinstance(label, Real | np.bool_) for label in labels):
        is_plain = isinstance(dtype, np.dtype) and dtype.kind != "O"
        return np.array(labels.tolist(), dtype if is_plain else None)
    types = " and ".join(sorted({type(label).__name__ for label in labels}))
    raise ValueError(
        f"Unknown label type: y holds {types}, and labels must be all strings or all integers. "
        "Convert them, as with y.astype(str)"
    )


def _standardized(y: NDArray[Any], weights: Any) -> tuple[list[float], NDArray[Any]]:
    """One target's mean, spread, lowest and highest, and its values in that spread."""
    unit = np.abs(y).max() or 1
    mean = np.average(y / unit, weights=weights)
    is_varied = not features.is_constant(y)
    spread = np.sqrt(np.average((y / unit - mean) ** 2, weights=weights)) if is_varied else 0
    return [mean * unit, spread * unit, y.min(), y.max()], (y / unit - mean) / (spread or 1)
