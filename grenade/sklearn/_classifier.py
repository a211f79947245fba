from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, Self

import numpy as np
from jaxtyping import Float, Shaped
from numpy.typing import NDArray
from scipy.sparse import issparse
from scipy.special import log_expit, log_softmax
from sklearn.base import ClassifierMixin
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets, is_multilabel, unique_labels
from sklearn.utils.validation import column_or_1d, validate_data

from grenade._base.types import ArrayLike, ArrayOf, DTypeLike, Floats
from grenade._batch.reading import Data
from grenade._losses import BinaryCrossEntropy, CrossEntropy
from grenade._losses.loss import LossFunction
from grenade._optim.optimizer import Optimizer
from grenade.layers import Sigmoid, Softmax
from grenade.sklearn._architecture import Activation, Layers
from grenade.sklearn._estimator import Estimator, RandomState, Task, refuse_masked, weighted
from grenade.sklearn._losses import chosen_loss

_LEAST_PRECISE_PROBABILITY = 1e-30  # well clear of float32's underflow


class GrenadeClassifier(ClassifierMixin, Estimator):  # type: ignore[misc]
    """A network for classification, in the manner of `MLPClassifier` with its default solver.

    X is (samples, features). y is one label for each sample, or a matrix of 0 and 1 where a sample
    may have several.

    Args:
        hidden_layer_sizes: The width of each hidden layer.
        activation: That of the hidden layers, by name or as a layer.
        alpha: The strength of the L2 penalty on the weights.
        batch_size: The samples in each step. "auto" is 200, or all of them if they are fewer.
        learning_rate_init: Adam's rate.
        max_iter: The most epochs.
        shuffle: Whether each epoch takes the samples in a new order.
        random_state: Decides the first weights, the order and the held-out samples.
        tol: The least improvement that counts.
        verbose: Whether to print each epoch's loss.
        warm_start: Whether `fit` goes on from the last call's network.
        early_stopping: Whether to hold samples out, and stop when their score stops improving.
        validation_fraction: The share that is held out for that.
        n_iter_no_change: How many epochs without improvement it allows.
        dropout: The share of each hidden layer's outputs that training drops.
        layers: Any hidden layers, or a function from the number of features to them, in place of
            `hidden_layer_sizes` and `activation`. The output layer is added. With them, a sample
            may have several axes, and the function gets its shape.
        loss: A loss of the probabilities and the one-hot targets. None is "log_loss".
        optimizer: Any of grenade's, in place of Adam with `learning_rate_init` and `alpha`.
        dtype: float32 or float64. "auto" is float32, except for data of at most 10,000 values that
            is not float32 itself.
        scoring: What `early_stopping` watches, as in `GridSearchCV`. None is `score`, but accuracy
            stops too soon on unbalanced classes: use "roc_auc" or "neg_log_loss" there.
        class_weight: A weight for each label, or "balanced" to give all classes the same total.

    Attributes:
        network_: The trained `Network`, from features to probabilities.
        classes_: The labels, in the order of `predict_proba`'s columns.
        loss_curve_: Each epoch's mean loss, without the penalty. `loss_` is the last.
        n_iter_: How many epochs the last call took.
        validation_scores_: With `early_stopping`, each epoch's score on the held-out samples.
            `best_validation_score_` is that of the network that was kept.

    Examples:
        >>> x = np.random.default_rng(0).normal(size=(200, 2))
        >>> y = np.where(x[:, 0] > 0, "right", "left")
        >>> model = g.sklearn.GrenadeClassifier(8, learning_rate_init=0.1, random_state=0).fit(x, y)
        >>> model.predict([[2, 0], [-2, 0]]).tolist()
        ['right', 'left']
    """

    def __init__(
        self,
        hidden_layer_sizes: int | Sequence[int] = (100,),
        activation: Activation = "relu",
        *,
        alpha: float = 1e-4,
        batch_size: int | Literal["auto"] = "auto",
        learning_rate_init: float = 1e-3,
        max_iter: int = 200,
        shuffle: bool = True,
        random_state: RandomState = None,
        tol: float = 1e-4,
        verbose: bool = False,
        warm_start: bool = False,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: float = 10,
        dropout: float = 0.0,
        layers: Layers | None = None,
        loss: LossFunction | str | None = None,
        optimizer: Optimizer | None = None,
        dtype: DTypeLike = "auto",
        scoring: str | Callable[..., float] | None = None,
        class_weight: Mapping[Any, float] | Literal["balanced"] | None = None,
    ) -> None:
        super().__init__(
            hidden_layer_sizes,
            activation,
            alpha=alpha,
            batch_size=batch_size,
            learning_rate_init=learning_rate_init,
            max_iter=max_iter,
            shuffle=shuffle,
            random_state=random_state,
            tol=tol,
            verbose=verbose,
            warm_start=warm_start,
            early_stopping=early_stopping,
            validation_fraction=validation_fraction,
            n_iter_no_change=n_iter_no_change,
            dropout=dropout,
            layers=layers,
            loss=loss,
            optimizer=optimizer,
            dtype=dtype,
            scoring=scoring,
        )
        self.class_weight = class_weight

    def partial_fit(
        self,
        X: Data,
        y: ArrayLike,
        classes: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Trains for one epoch, going on from any earlier call. The first needs all `classes`."""
        is_first = self._begin_part(X=X, y=y, classes=classes, sample_weight=sample_weight)
        if self.class_weight == "balanced":
            raise ValueError('partial_fit sees too little for class_weight="balanced": pass a dict')
        if classes is None:
            if is_first:
                raise ValueError("classes must be passed on the first call to partial_fit")
        elif not is_first and not np.array_equal(unique_labels(classes), self.classes_):
            raise ValueError(f"classes={classes!r} is not the same as before: {self.classes_!r}")
        task = self._task(X, y, sample_weight, is_first, classes if is_first else self.classes_)
        return self._one_epoch(task, is_first)

    def predict(self, X: Data) -> Shaped[ArrayOf[Any], "samples ..."]:
        """Each sample's likeliest label, or its row of 0 and 1 if `y` was such a matrix."""
        probabilities = self._outputs(X)
        if self._is_multilabel:
            return (probabilities > 0.5).astype(self._indicator_type)
        return self.classes_[np.ravel(probabilities.argmax(axis=1))]

    def predict_proba(self, X: Data) -> Float[Floats, "samples classes"]:
        """The probability of each of `classes_`, for X of (samples, features)."""
        return self._outputs(X)

    def predict_log_proba(self, X: Data) -> Float[Floats, "samples classes"]:
        """The logarithm of `predict_proba`, which is finite even where that rounds to 0."""
        x = self._inputs(X)
        probabilities = self.network_.predict(x)
        if probabilities.min() > _LEAST_PRECISE_PROBABILITY:
            return np.log(probabilities)
        logits = self.network_[:-1].predict(x)
        logs: Floats = log_expit(logits) if self._is_multilabel else log_softmax(logits, axis=1)
        return logs

    def score(self, X: Data, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The share of the samples for which `predict` gives `y`."""
        refuse_masked(y=y, sample_weight=sample_weight)
        return float(super().score(X, y, sample_weight))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _task(
        self,
        X: Data,
        y: ArrayLike,
        sample_weight: ArrayLike | None,
        is_first: bool,
        classes: ArrayLike | None = None,
    ) -> Task:
        x, labels = validate_data(self, X, y, multi_output=True, reset=is_first, **self._forms_of_x)
        labels = labels.toarray() if issparse(labels) else labels
        check_classification_targets(labels)
        several = is_multilabel(labels)
        labels = labels if several else column_or_1d(labels, warn=True)
        if is_first:
            self.classes_: NDArray[Any] = unique_labels(labels if classes is None else classes)
            self._is_multilabel, self._indicator_type = several, labels.dtype
        if self._is_multilabel != several or (several and labels.shape[1] != len(self.classes_)):
            raise ValueError(f"y of shape {labels.shape} does not suit the classes {self.classes_}")
        if classes is None and not several and len(gone := np.setdiff1d(self.classes_, labels)):
            raise ValueError(
                f"warm_start needs the same classes as before, {self.classes_}, and y lacks {gone}:"
                " use partial_fit to train on some of them"
            )
        if several:
            return weighted(self._multilabel_task(x, labels), sample_weight)
        return self._weighted_by_class(weighted(self._one_label_task(x, labels), sample_weight))

    def _multilabel_task(self, x: Any, indicators: NDArray[Any]) -> Task:
        if self.class_weight is not None:
            raise ValueError(
                "class_weight needs one label for each sample; with several,"
                " pass loss=BinaryCrossEntropy(pos_weight=...)"
            )
        loss = chosen_loss(self.loss, {"log_loss": BinaryCrossEntropy()})
        return Task(x, indicators > 0, None, len(self.classes_), loss, (Sigmoid(),))

    def _one_label_task(self, x: Any, labels: NDArray[Any]) -> Task:
        if len(unknown := np.setdiff1d(labels, self.classes_)):
            raise ValueError(f"y has the labels {unknown}, which are not among {self.classes_}")
        codes, count = np.searchsorted(self.classes_, labels), len(self.classes_)
        loss = chosen_loss(self.loss, {"log_loss": CrossEntropy()})
        target = codes
        if not isinstance(loss, CrossEntropy):
            target = (codes[:, None] == np.arange(count)).astype(np.float32)
        return Task(x, target, None, count, loss, (Softmax(),), codes)

    def _weighted_by_class(self, task: Task) -> Task:
        if self.class_weight is None or task.strata is None:
            return task
        if self.class_weight == "balanced":
            totals = np.bincount(task.strata, task.weight)
            return weighted(task, totals.sum() / np.count_nonzero(totals) / totals[task.strata])
        weights = compute_class_weight(self.class_weight, classes=self.classes_, y=self.classes_)
        if not (np.isfinite(weights) & (weights >= 0)).all():
            raise ValueError(f"class_weight must be finite and not negative: {self.class_weight}")
        return weighted(task, weights[task.strata])

    def _targets(self, task: Task) -> NDArray[Any]:
        return task.target.astype(int) if task.strata is None else self.classes_[task.strata]

    def _score_outputs(self, outputs: Floats, task: Task) -> float:
        if self._is_multilabel:
            right = ((outputs > 0.5) == task.target).all(axis=1)
        else:
            right = outputs.argmax(axis=1) == task.strata
        return float(np.average(right, weights=task.weight))
