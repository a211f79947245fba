"""How a built-in loss reads its targets and says which operations it is made of."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Self, TypeAlias

from numpy.typing import ArrayLike, NDArray

from grenade._base.arrays import plain
from grenade._base.errors import ShapeError
from grenade._base.sizes import volume
from grenade._base.types import FloatType
from grenade._plan import Graph, Ports, Value

LossFunction: TypeAlias = Callable[..., tuple[float, ArrayLike]]
"""`loss(output, target, weight=None) -> (value, gradient)`."""


class Targets(NamedTuple):
    labels: bool
    weights: Value | None
    axes: int
    """How many of a sample's leading axes the weights vary along."""


class NativeLoss:
    """A loss that runs inside a plan. It is an immutable value."""

    _averages_steps: ClassVar[bool] = True

    def _after(self, squashing: str) -> tuple[bool, Self]:
        """Given a last layer "softmax" or "sigmoid": whether to skip it, and the loss to use."""
        return False, self

    def _read(
        self,
        target: NDArray[Any],
        shape: tuple[int, ...],
        weight_axes: int,
        is_padded: bool,
        dtype: FloatType,
        ports: Ports,
    ) -> bool:
        """Puts the target for outputs of `shape` in its port. Returns whether it is labels."""
        if target.shape != shape and (*target.shape, 1) != shape:
            are_labels = target.shape == shape[:-1] and target.dtype.kind in "iu"
            raise ShapeError(
                f"the target has shape {target.shape}; the output has {shape}",
                fix="for class labels, use CrossEntropy or one_hot" if are_labels else "",
            )
        ports["target"] = plain(target, dtype)
        return False

    def _lower(self, graph: Graph, y: Value, targets: Targets, dy: Value, result: Value) -> None:
        raise NotImplementedError


def lower_elementwise(
    graph: Graph, name: str, y: Value, targets: Targets, dy: Value, result: Value, **more: Any
) -> None:
    arguments = {"target": graph.port("target", y.count), "setting": 1.0, "sum_runs": False} | more
    graph.emit(
        "elementwise_loss",
        loss=name,
        output=y,
        weights=targets.weights,
        gradient=dy,
        result=result,
        runs=y.samples * volume(y.shape[: targets.axes]),
        run=volume(y.shape[targets.axes :]),
        classes=y.columns,
        **arguments,
    )


class Difference(NativeLoss):
    """Grenade's only loss: half the squared error of each sample, whose gradient is y - target."""

    _averages_steps = False

    def _lower(self, graph: Graph, y: Value, targets: Targets, dy: Value, result: Value) -> None:
        target = Value(graph.port("target", y.count).buffer, y.shape, y.batch)
        y, target = graph.masked(y, y.lengths), graph.masked(target, y.lengths)
        lower_elementwise(
            graph, "squared", y, targets, dy, result, target=target, setting=0.5, sum_runs=True
        )


DIFFERENCE = Difference()
