"""`TabularClassifier` and `TabularRegressor`."""

import json
import os
import sys
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_array, check_consistent_length, check_random_state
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
from grenade.sklearn._tabular import features, frames, model
from grenade.sklearn._tabular.reader import Reader, listed

_SECONDS_BEFORE_A_BAR = 3


class _Tabular(BaseEstimator):  # type: ignore[misc]
    network_: g.Network

    def __init__(
        self,
        *,
        categorical: Sequence[str | int] = (),
        random_state: RandomState = None,
        verbose: bool | None = None,
    ) -> None:
        self.categorical = categorical
        self.random_state = random_state
        self.verbose = verbose

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "network_")

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({"categorical": (), **state})
        if encodings := self.__dict__.pop("_encodings", None):
            self._reader = Reader.migrated(encodings, state.get("feature_names_in_"))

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
        refuse_masked(X=X, y=y, sample_weight=sample_weight)
        self.__dict__.pop("network_", None)  # if this fit fails, it will not suit the new columns
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None"
            )
        table, target = self._table(X, reset=True), self._read_target(y)
        check_consistent_length(table, target)
        weights = (
            None
            if sample_weight is None
            else _check_sample_weight(
                sample_weight, target, dtype=np.float64, ensure_non_negative=True
            )
        )
        if weights is not None and not weights.any():
            raise ValueError("the sample weights cannot all be zero")
        kept = slice(None) if weights is None or weights.all() else weights > 0
        is_kept = kept if isinstance(kept, np.ndarray) else None
        self._reader = Reader.fitted(table, self.categorical, is_kept)
        x = self._reader.read(table, is_kept)
        weights = None if weights is None else weights[kept] / weights.max()
        rows = model.Examples(x, self._learn_target(target[kept], weights), weights)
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
            self.network_ = model.train(rows, *self._reader.layout, classes, rng, bar.update)
        return self

    def _table(self, X: Any, *, reset: bool) -> Any:
        if type(X) is dict:  # and not a sparse matrix, one of whose types is a dict too
            raise TypeError("X is a dict: put one row in a list, or make a frame of columns")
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

    def _inputs(self, X: Any) -> NDArray[np.float32]:
        """The rows as `network_` takes them."""
        if not self.__sklearn_is_fitted__():  # scikit-learn's check is slow beside one row
            check_is_fitted(self)
        refuse_masked(X=X)
        return self._reader.read(self._table(X, reset=False))

    def _outputs(self, X: Any) -> Floats:
        inputs = self._inputs(X)
        return self.network_.predict(inputs).astype(np.float64)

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
            "random_state": int(seed)
            if isinstance(seed := self.random_state, int | np.integer)
            else None,
            "arrays": {name: [it.dtype.str, it.tolist()] for name, it in arrays.items()},
        }
        text = json.dumps(description, default=lambda number: number.item())
        g.save(self.network_, path, metadata={self._file_key: text}, optimizer_state=False)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """The fitted estimator in a file from `save`."""
        if cls._file_key not in (metadata := g.read_metadata(path)):
            raise ValueError(f"{os.fspath(path)}: it holds no {cls._file_key}")
        try:
            saved = json.loads(metadata[cls._file_key])
            estimator = cls(random_state=saved["random_state"])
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
        estimator.n_features_in_, estimator.network_ = (
            len(estimator._reader.encodings),
            g.load(path),
        )
        return estimator


_ARRAYS = "classes_", "feature_names_in_", "_target_figures"


class TabularClassifier(ClassifierMixin, _Tabular):  # type: ignore[misc]
    """Classifies the rows of a raw pandas or polars frame, or of an array, with no settings.

    Columns may hold numbers on any scale, strings, categories, booleans, dates, durations and free
    text, and values may be missing. `categorical` names columns of numbers that are identifiers.
    `verbose` shows a bar: by default, for a long fit that someone watches.
    """

    _file_key = "TabularClassifier"

    def _read_target(self, y: Any) -> NDArray[Any]:
        labels = column_or_1d(y, warn=True)
        if labels.dtype == object and {*map(type, labels)} <= {bool, int}:
            labels = np.array(labels.tolist())
        if labels.dtype == object and not all(isinstance(label, str) for label in labels):
            raise ValueError("Unknown label type: y has missing labels, or labels of several types")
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
    """Predicts a number for each row of a raw frame, or of an array. See `TabularClassifier`.

    Its predictions stay within the range of the targets that it was fitted on.
    """

    _file_key = "TabularRegressor"

    def _read_target(self, y: Any) -> NDArray[Any]:
        values = column_or_1d(y, warn=True)
        return check_array(values, dtype=np.float64, ensure_2d=False, input_name="y")  # type: ignore[no-any-return]

    def _learn_target(self, y: NDArray[Any], weights: Any) -> NDArray[Any]:
        unit = np.abs(y).max() or 1
        mean = np.average(y / unit, weights=weights)
        spread = np.sqrt(np.average((y / unit - mean) ** 2, weights=weights)) * (
            not features.is_constant(y)
        )
        self._target_figures = np.array([mean * unit, spread * unit, y.min(), y.max()])
        return ((y / unit - mean) / (spread or 1))[:, None].astype(np.float32)  # type: ignore[no-any-return]

    def predict(self, X: Any) -> Floats:
        """Predictions of shape (samples,)."""
        outputs = self._outputs(X)[:, 0]
        mean, spread, lowest, highest = self._target_figures
        return np.clip(mean + spread * outputs, lowest, highest)  # type: ignore[no-any-return]
