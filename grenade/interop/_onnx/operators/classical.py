"""What skl2onnx writes around scikit-learn's linear models and perceptrons: ai.onnx.ml."""

from collections.abc import Callable
from typing import Any

import numpy as np

import grenade as g
from grenade.interop._importing.formulas import sigmoid
from grenade.interop._onnx.operators.values import operator

_TRANSFORMS: dict[str, Callable[[Any], Any]] = {
    "NONE": lambda scores: scores,
    "LOGISTIC": sigmoid,
    "SOFTMAX": g.softmax,
}


@operator("ai.onnx.ml.Scaler")
def _scaled(x: Any, /, offset: list[float], scale: list[float]) -> Any:
    return (x - np.array(offset)) * np.array(scale)


@operator("ai.onnx.ml.Normalizer")
def _normalized(x: Any, /, norm: str) -> Any:
    if norm not in ("L1", "L2"):
        raise ValueError(f"the norm {norm!r:.80} is not supported")
    total = np.sum(np.abs(x) if norm == "L1" else x * x, -1, keepdims=True)
    total = np.where(total == 0, 1, total)
    return x / (total if norm == "L1" else np.sqrt(total))


@operator("ai.onnx.ml.ArrayFeatureExtractor")
def _features(x: Any, indices: Any, /) -> Any:
    y = np.take(x, np.ravel(indices), -1)
    return y[None] if x.ndim == 1 else y


@operator("ai.onnx.ml.LinearRegressor")
def _regressed(x: Any, /, coefficients: list[float], intercepts: Any = 0, targets: int = 1) -> Any:
    return x @ np.reshape(coefficients, (targets, -1)).T + np.array(intercepts)


@operator("ai.onnx.ml.LinearClassifier")
def _classified(
    x: Any,
    /,
    classlabels_ints: list[int],
    coefficients: list[float],
    intercepts: Any = 0,
    multi_class: int = 0,
    post_transform: str = "NONE",
) -> list[Any]:
    if post_transform not in _TRANSFORMS:
        raise ValueError(f"the transform {post_transform!r:.80} is not supported")
    scores = _regressed(x, coefficients, intercepts, len(classlabels_ints))
    labels = np.take(g.constant(np.array(classlabels_ints)), np.argmax(scores, -1))
    return [labels, _TRANSFORMS[post_transform](scores)]


@operator("ai.onnx.ml.ZipMap")
def _by_label(scores: Any, /, classlabels_int64s: Any = (), classlabels_strings: Any = ()) -> Any:
    """Stays an array, with a column for each label in order."""
    return scores
