from typing import Any, Self

from jaxtyping import Float
from numpy.typing import ArrayLike
from scipy.sparse import issparse
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils.validation import validate_data

from grenade._losses import MeanSquaredError
from grenade._running.batch import Data
from grenade._types import Floats
from grenade.sklearn._estimator import Estimator, Task, weighted


class GrenadeRegressor(RegressorMixin, Estimator):  # type: ignore[misc]
    """A network for regression, on one target or several, in the manner of `MLPRegressor`.

    Its arguments and attributes are those of `GrenadeClassifier`, less the ones about classes.
    `loss` defaults to `MeanSquaredError()`, and gets outputs and targets of (samples, targets).
    """

    def partial_fit(self, X: Data, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Trains for one epoch, going on from any earlier call."""
        is_first = self._begin_part()
        return self._one_epoch(self._task(X, y, sample_weight, is_first), is_first)

    def predict(self, X: Data) -> Float[Floats, "samples ..."]:
        """Of shape (samples,), or (samples, targets) if that was the shape of `y`."""
        outputs = self._outputs(X)
        return outputs.reshape(len(outputs), *self._target_shape)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _task(self, X: Data, y: ArrayLike, sample_weight: ArrayLike | None, is_first: bool) -> Task:
        x, target = validate_data(
            self, X, y, accept_sparse="csr", multi_output=True, y_numeric=True, reset=is_first
        )
        target = target.toarray() if issparse(target) else target
        columns = target.reshape(len(target), -1)
        if is_first:
            self._target_shape: tuple[int, ...] = target.shape[1:]
            self.n_outputs_: int = columns.shape[1]
        elif columns.shape[1] != self.n_outputs_:
            raise ValueError(f"y has {columns.shape[1]} targets, but had {self.n_outputs_} before")
        loss = MeanSquaredError() if self.loss is None else self.loss
        return weighted(Task(x, columns, None, self.n_outputs_, loss), sample_weight)

    def _score_outputs(self, outputs: Floats, task: Task) -> float:
        return float(r2_score(task.target, outputs, sample_weight=task.weight))
