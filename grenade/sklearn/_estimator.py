"""What the classifier and the regressor share."""

import math
import warnings
from collections.abc import Callable, Sequence
from numbers import Integral, Real
from typing import Any, Literal, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import train_test_split
from sklearn.utils import check_array, check_random_state, check_scalar
from sklearn.utils.validation import check_is_fitted, validate_data

from grenade._layer import Layer
from grenade._network import Network
from grenade._optimizer import Optimizer
from grenade._optimizers import Adam
from grenade._running.batch import Data
from grenade._running.native_loss import LossFunction
from grenade._trainer import Trainer
from grenade._types import Floats
from grenade.sklearn._architecture import (
    Activation,
    Layers,
    choose_dtype,
    perceptron,
    with_output_layer,
)
from grenade.sklearn._stopping import Convergence

RandomState: TypeAlias = int | np.random.RandomState | None

_AUTOMATIC_BATCH = 200


class Task(NamedTuple):
    """Checked data, and what a kind of estimator makes of it."""

    x: Any
    target: NDArray[Any]
    weight: Floats | None
    outputs: int
    loss: LossFunction
    last_layers: tuple[Layer, ...] = ()
    strata: NDArray[Any] | None = None
    """Each sample's class, as a number, if it has just one."""

    def rows(self, chosen: NDArray[Any]) -> "Task":
        weight, strata = (None if a is None else a[chosen] for a in (self.weight, self.strata))
        return self._replace(
            x=self.x[chosen], target=self.target[chosen], weight=weight, strata=strata
        )


class Estimator(BaseEstimator):  # type: ignore[misc]
    """Trains a network by scikit-learn's conventions. `network_` holds all that it has learned."""

    network_: Network
    loss_curve_: list[float]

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
        loss: LossFunction | None = None,
        optimizer: Optimizer | None = None,
        dtype: DTypeLike = "auto",
    ) -> None:
        self.hidden_layer_sizes = hidden_layer_sizes
        self.activation = activation
        self.alpha = alpha
        self.batch_size = batch_size
        self.learning_rate_init = learning_rate_init
        self.max_iter = max_iter
        self.shuffle = shuffle
        self.random_state = random_state
        self.tol = tol
        self.verbose = verbose
        self.warm_start = warm_start
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.dropout = dropout
        self.layers = layers
        self.loss = loss
        self.optimizer = optimizer
        self.dtype = dtype

    def fit(self, X: Data, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Trains on X of (samples, features) until it converges, or for `max_iter` epochs."""
        self._check_settings()
        is_first = not (self.warm_start and self.__sklearn_is_fitted__())
        if is_first and self.__sklearn_is_fitted__():
            del self.network_  # if this fit fails, it will not suit the new data
        rng = check_random_state(self.random_state)
        task = self._task(X, y, sample_weight, is_first)
        network = self._new_network(task, rng) if is_first else self.network_
        validate = None
        if self.early_stopping:
            task, validate = self._hold_out(task, rng)
        convergence = Convergence(self.tol, self.n_iter_no_change, validate)
        self._train(network, task, self.max_iter, is_first, convergence)
        if convergence.best_network is not None:
            self.network_ = convergence.best_network
        self.validation_scores_ = convergence.scores if validate else None
        self.best_validation_score_ = max(convergence.scores) if validate else None
        if not convergence.reached:
            message = f"{type(self).__name__} has not converged in max_iter={self.max_iter} epochs"
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "network_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _task(self, X: Data, y: ArrayLike, sample_weight: ArrayLike | None, is_first: bool) -> Task:
        raise NotImplementedError

    def _score_outputs(self, outputs: Floats, task: Task) -> float:
        raise NotImplementedError

    def _outputs(self, X: Data) -> Floats:
        check_is_fitted(self)
        return self.network_.predict(validate_data(self, X, accept_sparse="csr", reset=False))

    def _begin_part(self) -> bool:
        """Checks the settings for `partial_fit`, and says whether this is the first training."""
        self._check_settings()
        if self.early_stopping:
            raise ValueError("partial_fit holds nothing out, so it needs early_stopping=False")
        return not self.__sklearn_is_fitted__()

    def _one_epoch(self, task: Task, is_first: bool) -> Self:
        rng = check_random_state(self.random_state)
        self._train(self._new_network(task, rng) if is_first else self.network_, task, 1, is_first)
        return self

    def _check_settings(self) -> None:
        check_scalar(self.max_iter, "max_iter", Integral, min_val=1)
        if self.batch_size != "auto":
            check_scalar(self.batch_size, "batch_size", Integral, min_val=1)
        for name, low, high, ends in (
            ("alpha", 0, math.inf, "left"),
            ("learning_rate_init", 0, math.inf, "neither"),
            ("tol", 0, math.inf, "left"),
            ("validation_fraction", 0, 1, "left"),
            ("n_iter_no_change", 1, math.inf, "both"),
            ("dropout", 0, 1, "left"),
        ):
            value = getattr(self, name)
            check_scalar(value, name, Real, min_val=low, max_val=high, include_boundaries=ends)

    def _new_network(self, task: Task, rng: np.random.RandomState) -> Network:
        features = task.x.shape[1]
        if self.layers is None:
            settings = self.hidden_layer_sizes, self.activation, self.dropout
            layers = perceptron(task.x, task.outputs, *settings)
        elif self.dropout:
            raise ValueError("with layers=, put Dropout among them instead of passing dropout=")
        else:
            layers = with_output_layer(self.layers, features, task.outputs)
        seed, dtype = rng.randint(2**31 - 1), choose_dtype(self.dtype, task.x)
        return Network(features, *layers, *task.last_layers, seed=seed, dtype=dtype)

    def _hold_out(
        self, task: Task, rng: np.random.RandomState
    ) -> tuple[Task, Callable[[Trainer], float]]:
        """The rows to train on, and a function that scores a trainer on the others."""
        rows, share = np.arange(len(task.target)), self.validation_fraction
        parts = train_test_split(rows, test_size=share, random_state=rng, stratify=task.strata)
        kept, held = map(task.rows, parts)
        if len(held.target) < 2:
            raise ValueError("early_stopping holds out under 2 samples: raise validation_fraction")
        return kept, lambda trainer: self._score_outputs(trainer.predict(held.x), held)

    def _train(
        self, network: Network, task: Task, epochs: int, is_first: bool, *callbacks: Convergence
    ) -> None:
        x, samples = task.x, len(task.target)
        size = min(_AUTOMATIC_BATCH if self.batch_size == "auto" else self.batch_size, samples)
        # scikit-learn divides the penalty, like the loss, by the total weight of a batch.
        decay = self.alpha / size / (1 if task.weight is None else task.weight.mean())
        optimizer = self.optimizer or Adam(self.learning_rate_init, weight_decay=decay)
        if epochs > 1 and x.dtype.kind == "f" and not network._ready.blueprint.takes_indices:
            x = x.astype(network.dtype, copy=False)  # once, and not in every epoch
        trainer = Trainer(network, optimizer, task.loss)
        history = trainer.fit(
            x,
            task.target,
            epochs=epochs,
            batch_size=size,
            shuffle=bool(self.shuffle),
            sample_weight=task.weight,
            callbacks=callbacks,
            progress=bool(self.verbose),
        )
        self.network_ = trainer.network
        self.loss_curve_ = ([] if is_first else self.loss_curve_) + history["loss"]
        self.loss_, self.n_iter_ = self.loss_curve_[-1], len(history["loss"])


def weighted(task: Task, given: ArrayLike | None) -> Task:
    """The task with `given` multiplied into its weights, and without the rows that weigh 0."""
    weight = task.weight
    if given is not None:
        given = np.full(len(task.target), given) if np.isscalar(given) else given
        own = check_array(given, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
        if own.shape != (len(task.target),):
            raise ValueError(f"sample_weight has shape {own.shape}, not {(len(task.target),)}")
        weight = own if weight is None else own * weight
    if weight is None:
        return task
    if weight.min() < 0 or not weight.any():
        raise ValueError("sample weights must not be negative, and the weights cannot all be zero")
    task = task._replace(weight=weight)
    return task if weight.all() else task.rows(np.flatnonzero(weight))
