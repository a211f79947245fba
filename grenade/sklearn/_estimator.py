"""What the classifier and the regressor share."""

import copy
import fnmatch
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import get_scorer
from sklearn.utils import check_array, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from grenade._base.types import ArrayLike, DTypeLike, Floats
from grenade._base.warnings import warn
from grenade._batch.reading import Data
from grenade._losses import MeanSquaredError
from grenade._losses.loss import LossFunction
from grenade._network import Network
from grenade._optim.by_parameter import ByParameter
from grenade._optim.optimizer import Optimizer
from grenade._optim.optimizers import Adam
from grenade._saving.pickles import upgrade_layers
from grenade._training.trainer import Trainer
from grenade.layers._layer import Layer
from grenade.sklearn._architecture import (
    Activation,
    Layers,
    choose_dtype,
    perceptron,
    with_output_layer,
)
from grenade.sklearn._settings import architecture, check_settings, refuse_changes
from grenade.sklearn._stopping import Convergence, split
from grenade.sklearn._weighting import MeanWeight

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
    _built_from: Mapping[str, object]
    _mean_weight: MeanWeight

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
        self.scoring = scoring

    def fit(self, X: Data, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Trains on X of (samples, features) until it converges, or for `max_iter` epochs."""
        check_settings(self)
        refuse_masked(X=X, y=y, sample_weight=sample_weight)
        is_first = not (self.warm_start and self.__sklearn_is_fitted__())
        if is_first and self.__sklearn_is_fitted__():
            del self.network_  # if this fit fails, it will not suit the new data
        rng = check_random_state(self.random_state)
        task = self._task(X, y, sample_weight, is_first)
        network, held = self._network_for(task, rng, is_first), None
        if self.early_stopping:
            parts = split(len(task.target), self.validation_fraction, task.strata, rng)
            task, held = map(task.rows, parts)
        convergence = Convergence(self.tol, self.n_iter_no_change)
        self._record(self._train(network, task, MeanWeight(), convergence, held), is_first)
        self.validation_scores_ = convergence.scores if held else None
        self.best_validation_score_ = max(convergence.scores) if held else None
        if not convergence.reached:
            message = f"{type(self).__name__} has not converged in max_iter={self.max_iter} epochs"
            warn(message, ConvergenceWarning)
        return self

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Migrates what earlier releases pickled."""
        lacking: dict[str, Any] = {"scoring": None}
        if "network_" in state:
            lacking |= {"_built_from": {}, "_mean_weight": MeanWeight()}
        state = lacking | state
        upgrade_layers([state.get("layers"), state.get("activation"), state.get("_built_from")])
        # Some earlier releases kept the optimizer's state in a copy without the last layer.
        logits = state.pop("_logits", None)
        if logits and logits[0] is state.get("network_"):
            network, trained = logits
            weights = trained._ready._replace(spec=network._ready.spec)
            state["network_"] = network._holding(weights)
        super().__setstate__(state)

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

    def _targets(self, task: Task) -> NDArray[Any]:
        """As the caller gave them."""
        raise NotImplementedError

    def _validation_score(self, network: Network, held: Task) -> float:
        if self.scoring is None:
            return self._score_outputs(network(held.x), held)
        candidate: Any = copy.copy(self)
        candidate.network_ = network
        vars(candidate).pop("feature_names_in_", None)  # the held rows are an array by now
        weights = {} if held.weight is None else {"sample_weight": held.weight}
        return float(get_scorer(self.scoring)(candidate, held.x, self._targets(held), **weights))

    @property
    def _forms_of_x(self) -> dict[str, Any]:
        return {"accept_sparse": "csr", "allow_nd": self.layers is not None}

    def _inputs(self, X: Data) -> Any:
        check_is_fitted(self)
        refuse_masked(X=X)
        return validate_data(self, X, reset=False, **self._forms_of_x)

    def _outputs(self, X: Data) -> Floats:
        x = self._inputs(X)
        return self.network_.predict(x)

    def _begin_part(self, **data: object) -> bool:
        """Checks a call of `partial_fit`, and says whether this is the first training."""
        check_settings(self)
        refuse_masked(**data)
        if self.early_stopping:
            raise ValueError("partial_fit holds nothing out, so it needs early_stopping=False")
        return not self.__sklearn_is_fitted__()

    def _one_epoch(self, task: Task, is_first: bool) -> Self:
        network = self._network_for(task, check_random_state(self.random_state), is_first)
        earlier = MeanWeight() if is_first else self._mean_weight
        self._record(self._train(network, task, earlier), is_first)
        return self

    def _new_network(self, task: Task, rng: np.random.RandomState) -> Network:
        features = task.x.shape[1] if task.x.ndim == 2 else task.x.shape[1:]
        if self.layers is None:
            settings = self.hidden_layer_sizes, self.activation, self.dropout
            layers = perceptron(task.x, task.outputs, *settings)
        elif self.dropout:
            raise ValueError("with layers=, put Dropout among them instead of passing dropout=")
        else:
            layers = with_output_layer(self.layers, features, task.outputs)
        seed, dtype = rng.randint(2**31 - 1), choose_dtype(self.dtype, task.x)
        return Network(features, *layers, *task.last_layers, seed=seed, dtype=dtype)

    def _network_for(self, task: Task, rng: np.random.RandomState, is_first: bool) -> Network:
        if not is_first:
            refuse_changes(self._built_from, self)
            return self.network_
        self._built_from = architecture(self)
        return self._new_network(task, rng)

    def _train(
        self,
        network: Network,
        task: Task,
        earlier: MeanWeight,
        convergence: Convergence | None = None,
        held: Task | None = None,
    ) -> list[float]:
        """Trains to `convergence`, or else for one epoch. Returns each epoch's loss."""
        x, samples = task.x, len(task.target)
        size = min(_AUTOMATIC_BATCH if self.batch_size == "auto" else self.batch_size, samples)
        epochs = self.max_iter if convergence else 1
        weight = task.weight
        if weight is None and earlier.value not in (0, 1):
            weight = np.ones(samples)
        mean = earlier.including(samples if weight is None else float(weight.sum()), samples)
        # scikit-learn divides the penalty, like the loss, by the total weight of a batch.
        decay = self.alpha / size / (1 if task.weight is None else mean.value)
        if isinstance(task.loss, MeanSquaredError):  # its own is half the sum over the targets
            decay *= 2 / task.outputs
        optimizer = self.optimizer
        if optimizer is None:
            optimizer = _adam(network, self.learning_rate_init, decay)
            if convergence:
                convergence.penalty = _penalty(network, decay)
        if epochs > 1 and x.dtype.kind == "f" and not network._ready.spec.takes_indices:
            x = x.astype(network.dtype, copy=False)  # once, and not in every epoch
        trainer = Trainer(network, optimizer, task.loss)
        trainer._pools_weights = True
        trainer._step.weights_seen = {"": (earlier.value * earlier.samples, earlier.samples)}
        before = trainer._step.weights_seen
        if convergence and held:
            convergence.validate = lambda trained: self._validation_score(trained, held)
        history = trainer.fit(
            x,
            task.target,
            epochs=epochs,
            batch_size=size,
            shuffle=bool(self.shuffle),
            sample_weight=weight,
            callbacks=[convergence] if convergence else [],
            progress=bool(self.verbose),
        )
        if trainer._step.weights_seen is not before:  # these include any class weights of the loss
            mean = MeanWeight().including(*trainer._step.weights_seen[""])
        self.network_ = (convergence and convergence.best_network) or trainer.network
        self._mean_weight = mean
        return history["loss"]

    def _record(self, losses: list[float], is_first: bool) -> None:
        self.loss_curve_ = ([] if is_first else self.loss_curve_) + losses
        self.loss_, self.n_iter_ = losses[-1], len(losses)


def _biases(network: Network) -> dict[str, list[str]]:
    """The keys that the penalty spares, as scikit-learn's does, by a pattern that fits them."""
    keys = {
        pattern: fnmatch.filter(network.parameters, pattern) for pattern in ("*.bias", "*.bias_*")
    }
    return {pattern: fitting for pattern, fitting in keys.items() if fitting}


def _adam(network: Network, rate: float, decay: float) -> Optimizer:
    if not (decay and (biases := _biases(network))):
        return Adam(rate, weight_decay=decay)
    return ByParameter(Adam(rate, weight_decay=decay), dict.fromkeys(biases, Adam(rate)))


def _penalty(network: Network, decay: float) -> Callable[[Trainer], float]:
    """The term of the loss whose gradient that weight decay is."""
    layout = network._ready.spec.parameters
    spared = network._ready.spec.frozen.union(*_biases(network).values())
    entries = (entry for key, entry in layout.entries.items() if key not in spared)
    spans = [slice(entry.offset, (entry.offset or 0) + entry.size) for entry in entries]

    def penalty(trainer: Trainer) -> float:
        flat = trainer._step.weights.parameters
        return decay / 2 * sum(float(np.square(flat[span]).sum()) for span in spans)

    return penalty


def refuse_masked(**arguments: object) -> None:
    """Converting a masked array would bring back whatever lies under the mask."""
    for name, given in arguments.items():
        parts = given if isinstance(given, list | tuple) else [given]
        if any(isinstance(part, np.ma.MaskedArray) and np.ma.is_masked(part) for part in parts):
            raise ValueError(
                f"{name} has masked values: leave out their rows, or use .filled(value)"
            )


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
