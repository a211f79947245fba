from typing import Any, Self

import numpy as np
from jaxtyping import Float
from scipy.sparse import issparse
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils.validation import validate_data

from grenade._base.types import ArrayLike, Floats
from grenade._batch.reading import Data
from grenade._losses import Huber, MeanAbsoluteError, MeanSquaredError
from grenade.sklearn._estimator import Estimator, Task, refuse_masked, weighted
from grenade.sklearn._losses import AnyLoss, chosen_loss, poisson

_LOSSES: dict[str, AnyLoss] = {
    "squared_error": MeanSquaredError(),
    "absolute_error": MeanAbsoluteError(),
    "huber": Huber(),
    "poisson": poisson,
}


class GrenadeRegressor(RegressorMixin, Estimator):  # type: ignore[misc]
    """A network for regression, on one target or several, in the manner of `MLPRegressor`.

    X is (samples, features), and y is (samples,) or (samples, targets). Its attributes are those of
    `GrenadeClassifier`, less `classes_`.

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
        loss: "squared_error", "absolute_error", "huber", "poisson", or any loss of outputs and
            targets of (samples, targets). None is the first. Under "poisson", `network_` gives the
            logarithm of `predict`.
        optimizer: Any of grenade's, in place of Adam with `learning_rate_init` and `alpha`.
        dtype: float32 or float64. "auto" is float32, except for data of at most 10,000 values that
            is not float32 itself.
        scoring: What `early_stopping` watches, as in `GridSearchCV`. None is `score`.

    Examples:
        >>> x = np.random.default_rng(0).normal(size=(200, 2))
        >>> model = g.sklearn.GrenadeRegressor(8, learning_rate_init=0.1, random_state=0)
        >>> model.fit(x, x.sum(axis=1)).score(x, x.sum(axis=1)) > 0.9
        True
    """

    _predicts_logarithms = False

    def partial_fit(self, X: Data, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Trains for one epoch, going on from any earlier call."""
        is_first = self._begin_part(X=X, y=y, sample_weight=sample_weight)
        return self._one_epoch(self._task(X, y, sample_weight, is_first), is_first)

    def predict(self, X: Data) -> Float[Floats, "samples ..."]:
        """Predictions of shape (samples,), or (samples, targets) if that was the shape of `y`."""
        outputs = self._means(self._outputs(X))
        return outputs.reshape(len(outputs), *self._target_shape)

    def score(self, X: Data, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The R² of `predict`."""
        refuse_masked(y=y, sample_weight=sample_weight)
        return float(super().score(X, y, sample_weight))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _task(self, X: Data, y: ArrayLike, sample_weight: ArrayLike | None, is_first: bool) -> Task:
        x, target = validate_data(
            self, X, y, multi_output=True, y_numeric=True, reset=is_first, **self._forms_of_x
        )
        target = target.toarray() if issparse(target) else target
        columns = target.reshape(len(target), -1)
        loss = chosen_loss(self.loss, _LOSSES)
        if loss is poisson and columns.min() < 0:
            raise ValueError(f'loss="poisson" needs y of 0 or more, and one is {columns.min()}')
        if is_first:
            self._predicts_logarithms = loss is poisson
            self._target_shape: tuple[int, ...] = target.shape[1:]
            self.n_outputs_: int = columns.shape[1]
        elif columns.shape[1] != self.n_outputs_:
            raise ValueError(f"y has {columns.shape[1]} targets, but had {self.n_outputs_} before")
        elif self._predicts_logarithms != (loss is poisson):
            raise ValueError('to change the loss to or from "poisson", fit with warm_start=False')
        return weighted(Task(x, columns, None, self.n_outputs_, loss), sample_weight)

    def _means(self, outputs: Floats) -> Floats:
        return np.exp(outputs) if self._predicts_logarithms else outputs

    def _targets(self, task: Task) -> Floats:
        return task.target.reshape(len(task.target), *self._target_shape)

    def _score_outputs(self, outputs: Floats, task: Task) -> float:
        return float(r2_score(task.target, self._means(outputs), sample_weight=task.weight))
