"""Metrics that are named as scikit-learn's scorers. It is imported only for such a name."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from grenade._base.arrays import are_indices
from grenade._base.blame import blame
from grenade._base.errors import ShapeError
from grenade._base.keywords import meant_by
from grenade._base.naming import listed, name_in, tagged
from grenade._base.shapes import feature_axis
from grenade._base.types import Floats
from grenade._losses import BinaryCrossEntropy, CrossEntropy
from grenade._losses.base import BuiltInLoss
from grenade._losses.criterion import Criterion
from grenade._losses.loss import Loss
from grenade._model.shape_inference import traced_inputs
from grenade._model.spec import ModelSpec
from grenade._program import Trace
from grenade._program.functions import softmax
from grenade._program.provenance import final_activation_of

_AVERAGES = "", "_macro", "_micro", "_samples", "_weighted"
_OF_EVERY_CLASS = {
    *("neg_log_loss", "d2_log_loss_score", "neg_brier_score", "d2_brier_score", "top_k_accuracy"),
}
"""These learn the classes from the targets, and so fail if one is absent."""
_OF_CLASSES = {
    *_OF_EVERY_CLASS,
    *("accuracy", "balanced_accuracy", "average_precision", "matthews_corrcoef"),
    *("roc_auc", "roc_auc_ovo", "roc_auc_ovo_weighted", "roc_auc_ovr", "roc_auc_ovr_weighted"),
    *(name + how for name in ("f1", "precision", "recall", "jaccard") for how in _AVERAGES),
    *("positive_likelihood_ratio", "neg_negative_likelihood_ratio"),
    *("rand_score", "adjusted_rand_score", "fowlkes_mallows_score", "v_measure_score"),
    *("mutual_info_score", "adjusted_mutual_info_score", "normalized_mutual_info_score"),
    *("completeness_score", "homogeneity_score"),
}
_OF_VALUES = {
    *("r2", "explained_variance", "d2_absolute_error_score"),
    *("neg_max_error", "neg_median_absolute_error"),
    *("neg_mean_absolute_error", "neg_mean_absolute_percentage_error"),
    *("neg_mean_squared_error", "neg_mean_squared_log_error"),
    *("neg_root_mean_squared_error", "neg_root_mean_squared_log_error"),
    *("neg_mean_gamma_deviance", "neg_mean_poisson_deviance"),
}
SCORERS = _OF_CLASSES | _OF_VALUES
"""They all rise."""


class Scorer(NamedTuple):
    name: str
    tag: str
    """That of the output which it judges."""


def read_scorer(text: str, spec: ModelSpec, criterion: Criterion) -> Scorer:
    """From a name such as "f1" or, for one of several outputs, "f1/label"."""
    name, has_output, output = text.partition("/")
    if name not in SCORERS:
        meant = f"neg_{name}" if f"neg_{name}" in SCORERS else meant_by(name, sorted(SCORERS))
        hint = f"did you mean {meant!r}?" if meant else "see sklearn.metrics.get_scorer_names()"
        raise ValueError(f"metrics: scikit-learn has no scorer {name!r:.80}; {hint}")
    _scorer_named(name)
    if has_output:
        if f"[{output}]" not in spec.outputs:
            raise ValueError(f"metrics has {text!r:.80}, and the output is {listed(spec.outputs)}")
        return Scorer(name, f"[{output}]")
    tag, *others = [term.tag for term in criterion.terms if term.tag] or spec.outputs
    if others:
        raise ValueError(
            f"metrics: the output is {listed(spec.outputs)}, so name the one to judge, as in"
            f" '{name}/{name_in(tag)}'"
        )
    return Scorer(name, tag)


def _scorer_named(name: str) -> Any:
    try:
        from sklearn.metrics import get_scorer
    except ImportError as error:
        problem = f"the metric {name!r} needs scikit-learn: pip install scikit-learn"
        raise ImportError(problem) from error
    return get_scorer(name)


def _final_activations(spec: ModelSpec) -> dict[str, tuple[str | None, int | None]]:
    """For each output: any final softmax or sigmoid, and the axis of the former."""
    with Trace(spec.dtype):
        y = spec.apply(spec.new_run(training=False), traced_inputs(spec.inputs, spec.dtype, ()))
        found = {tag: final_activation_of(each) for tag, each in tagged(y).items()}
    return {
        tag: (each.function, each.axis) if each else (None, None) for tag, each in found.items()
    }


class Answers:
    """One output beside its targets and weights, with a row for each place that has any weight."""

    def __init__(self, spec: ModelSpec, tag: str, loss: Loss) -> None:
        """`loss` is as it has been joined to the network."""
        shape = spec.outputs[tag] or (1,)
        self._has_features = not isinstance(shape[feature_axis(shape)], str)
        self._axis = -1 if isinstance(loss, CrossEntropy) else feature_axis(shape) - len(shape)
        """That of the classes or features, where the targets have it too."""
        self._batches: list[tuple[Floats, NDArray[Any], Floats]] = []
        self._link: str | None
        """The function that gives probabilities, "softmax" or "sigmoid", if that is known."""
        if isinstance(loss, CrossEntropy | BinaryCrossEntropy):
            self._link = "softmax" if isinstance(loss, CrossEntropy) else "sigmoid"
            self._are_logits = loss.from_logits
        else:
            self._link, axis = spec.cached("final activations", _final_activations)[tag]
            self._are_logits, self._axis = self._link is None, axis or self._axis
        self._regression = type(loss).__name__ if isinstance(loss, BuiltInLoss) else ""
        """The name of a built-in loss, whose outputs are not classes unless they have a link."""

    def add(self, loss: Loss, output: Floats, y: NDArray[Any], weights: Floats) -> None:
        """A batch, as `Loss._score` takes it."""
        output = loss._estimate(output)
        weights, axis = weights[..., : output.shape[-1]], -1
        if output.shape in (y.shape, (*y.shape, 1)):
            y = y.reshape(output.shape)
            if self._has_features:
                axis = self._axis
            else:  # a number for each step
                output, y, weights = output[..., None], y[..., None], weights[..., None]
        elif y.shape == output.shape[:-1]:
            y, is_ignored = y[..., None], loss._ignores(y)
            weights = weights if is_ignored is None else weights * ~is_ignored[..., None]
        else:
            raise ShapeError(
                f"a scorer needs targets shaped like the output's {output.shape[1:]}, or class"
                f" labels; each has shape {y.shape[1:]}",
                fix="pass a function, as metrics={name: f}",
            )
        output, y, weights = (np.moveaxis(each, axis, -1) for each in (output, y, weights))
        counts = weights.any(-1)
        self._batches.append((output[counts].astype(np.float64), y[counts], weights[counts]))

    def merge(self, other: "Answers") -> None:
        self._batches += other._batches

    def figure(self, name: str) -> float:
        output, y, weights = map(np.concatenate, zip(*self._batches, strict=True))
        if not len(y) or np.isnan(output).any():
            return math.nan
        has_labels = y.shape != output.shape
        is_by_row = (weights == weights[:, :1]).all()
        if name in _OF_VALUES and not has_labels:
            values = self._probabilities(output, self._link) if self._link else output
            if is_by_row:
                return _scored(name, _Fitted(_squeezed(values)), _squeezed(y), weights[:, 0])
            figures = [
                _scored(name, _Fitted(column[own > 0]), target[own > 0], own[own > 0])
                for column, target, own in zip(values.T, y.T, weights.T, strict=True)
                if own.any()
            ]
            return float(np.mean(figures))
        if not is_by_row:
            raise ValueError(f"the metric {name!r} weighs whole rows, but each label has a weight")
        return self._of_classes(name, output, y, weights[:, 0])

    def _of_classes(self, name: str, output: Floats, y: NDArray[Any], weights: Floats) -> float:
        if self._regression and not self._link:
            raise ValueError(
                f"the metric {name!r} is for classes, and {self._regression} predicts values: train"
                " with an entropy, end the network in Sigmoid() or Softmax(), or pass a function"
            )
        width, has_labels = output.shape[1], y.shape != output.shape
        if (wrong := y[~(are_indices(y, width) if has_labels else np.abs(y) <= 1)]).size:
            raise ValueError(
                f"the metric {name!r} reads the targets as classes of {width} outputs, and one is"
                f" {wrong[0]}: pass a function, as metrics={{name: f}}"
            )
        is_one_hot = width > 1 and (has_labels or np.allclose(y.sum(1), 1))
        link = self._link or ("softmax" if is_one_hot else "sigmoid")
        chances = self._probabilities(output, link)
        if has_labels or link == "softmax":
            # Rounded to float32, they may not add up to 1 as closely as scikit-learn asks.
            chances = chances / np.maximum(chances.sum(1, keepdims=True), np.finfo(float).tiny)
            y, predicted = y[:, 0].astype(int) if has_labels else y.argmax(1), output.argmax(1)
            # Far from the boundary probabilities round to 0 or 1, and logits keep their order.
            margins = output[:, 1] - output[:, 0] if width == 2 else None
        else:
            y, predicted = (_squeezed(each > 0.5).astype(int) for each in (y, chances))
            margins = _squeezed(output)
            chances = np.hstack([1 - chances, chances]) if width == 1 else chances
        classes = np.arange(chances.shape[1])
        if name in _OF_EVERY_CLASS and y.ndim == 1 and len(absent := np.setdiff1d(classes, y)):
            rows = np.r_[: len(y), np.zeros_like(absent)]  # each is then there, with no weight
            y, weights = np.r_[y, absent], np.r_[weights, np.zeros(len(absent))]
            predicted, chances, margins = predicted[rows], chances[rows], None
        return _scored(name, _Fitted(predicted, chances, margins), y, weights)

    def _probabilities(self, output: Floats, link: str) -> Floats:
        if not self._are_logits:
            return output
        found: Floats = softmax(output) if link == "softmax" else np.exp(-np.logaddexp(0, -output))
        return found


def figure_of(scorer: Scorer, answers: Mapping[str, Answers]) -> float:
    if scorer.tag not in answers:
        raise ShapeError(
            f"the metric {scorer.name!r} compares the network's output{scorer.tag} on x with"
            f" y{scorer.tag}, which this data does not allow"
        )
    return answers[scorer.tag].figure(scorer.name)


class _Fitted:
    """What a scorer takes for an estimator. Its answers are ready, whatever it is asked about."""

    def __init__(
        self, predicted: NDArray[Any], chances: Floats | None = None, margins: Floats | None = None
    ) -> None:
        self._is_classifier = chances is not None
        self.predict = _giving(predicted, "predict")
        if chances is not None:
            # scikit-learn marks several labels by a pair of classes for each.
            width = chances.shape[1]
            self.classes_ = np.arange(width) if predicted.ndim == 1 else [np.arange(2)] * width
            self.predict_proba = _giving(chances, "predict_proba")
        if margins is not None:
            self.decision_function = _giving(margins, "decision_function")

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import Tags, TargetTags

        return Tags("classifier" if self._is_classifier else "regressor", TargetTags(required=True))


def _giving(answer: NDArray[Any], method: str) -> Any:
    def respond(x: object) -> NDArray[Any]:
        return answer

    respond.__name__ = method  # by which a scorer tells what it has been given
    return respond


def _scored(name: str, fitted: _Fitted, y: NDArray[Any], weights: Floats) -> float:
    options = {} if (weights == 1).all() else {"sample_weight": weights}
    try:
        return float(_scorer_named(name)(fitted, None, y, **options))
    except (TypeError, ValueError) as error:
        line = f"The metric {name!r} failed on targets of shape {y.shape}"
        line += ", with sample weights." if options else "."
        several = "roc_auc_ovr" if name == "roc_auc" else f"{name}_macro"
        if several in SCORERS:
            line += f" For more than two classes or labels, name {several!r}."
        blame(error, line)
        raise


def _squeezed(columns: NDArray[Any]) -> NDArray[Any]:
    return columns[:, 0] if columns.shape[1] == 1 else columns
