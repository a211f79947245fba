"""What a loss's targets must fit in one call, and what a plan needs to know of them."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from grenade._base.arrays import plain
from grenade._base.errors import ShapeError
from grenade._base.sizes import Size
from grenade._base.types import FloatType
from grenade._plan import Ports
from grenade._program import Array, Type
from grenade._program.arguments import Argument, read_argument
from grenade._program.primitives.elementwise import cast
from grenade._program.primitives.sources import load
from grenade._program.primitives.views import view


class Output(NamedTuple):
    """The shape of one output in one call."""

    batch: tuple[int, ...]
    """Empty for one sample that was given alone."""
    sample: tuple[int, ...]
    dtype: FloatType
    is_spatial: bool
    """Whether a sample has three or more fixed axes, of which the first may be the channels."""
    is_padded: bool = False
    """Whether some targets may count for nothing, and so hold anything."""
    steps: Size | None = None
    """The free size that the first axis of a sample has, if any."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.batch + self.sample

    def with_last(self, axis: int) -> tuple[int, ...]:
        """The shape with an axis, counted from the end, moved there."""
        shape = self.shape
        return shape if axis == -1 else (*shape[:axis], *shape[axis + 1 :], shape[axis])


class TargetSpec(NamedTuple):
    """Where a plan finds the targets and weights of one loss, and how they are laid out."""

    port: str = "target"
    weights: str = ""
    """The port of the weights, if there are any."""
    weight_axes: int = 0
    """How many leading axes of a sample the weights have."""
    has_labels: bool = False
    class_axis: int = -1
    arrays: tuple[tuple[str, Argument], ...] = ()
    """For a traced loss or an augmentation: each target's tag, and the shape of one sample."""
    augmented: tuple[tuple[str, Array], ...] = ()
    """While a step is traced: the arrays that stand in for some ports."""

    def load(self, port: str, type: Type) -> Array:
        """What is in one of its ports, or stands in for that."""
        found = dict(self.augmented).get(port)
        return load(port, type) if found is None else view(cast(found, type.dtype), type)

    def with_weights(self, given: NDArray[Any], output: Output, ports: Ports) -> "TargetSpec":
        """Checks the weights, and puts them in their port."""
        weights, shape = plain(given, output.dtype), output.with_last(self.class_axis)
        if weights.shape != shape[: max(weights.ndim, len(output.batch))]:
            raise ShapeError(
                f"the weights have shape {weights.shape}, which is not how the output's {shape}"
                " begins"
            )
        check_weights(weights)
        ports[self.weights] = weights
        return self._replace(weight_axes=weights.ndim - len(output.batch))

    def traced_weights(self, y: Array) -> Array | None:
        axes = y.type.axes[: self.weight_axes]
        return self.load(self.weights, y.type.with_axes(*axes)) if self.weights else None


def read_target(
    port: str, tag: str, given: NDArray[Any], outputs: dict[str, Output], ports: Ports
) -> Argument:
    """Where a target's steps are as many as an output's, they are those."""
    target = read_argument(port + tag, given, ports, f"the target{tag}")
    batch = next(iter(outputs.values())).batch
    if target.shape[: len(batch)] != batch:
        raise ShapeError(f"x has {batch[0]} samples, but the target{tag} has shape {target.shape}")
    sample = target.shape[len(batch) :]
    for output in [outputs[tag]] if tag in outputs else outputs.values():
        if output.steps is not None and sample[:1] == output.sample[:1]:
            return target._replace(shape=(output.steps, *sample[1:]))
    return target._replace(shape=sample)


def check_weights(weights: NDArray[Any]) -> None:
    wrong = weights[~(weights >= 0) | np.isinf(weights)]
    if wrong.size:
        raise ValueError(f"weights must be finite and not negative; one is {wrong[0]}")


def only_target(targets: dict[str, NDArray[Any]]) -> NDArray[Any]:
    if "" not in targets:
        raise ShapeError("y is a dict, which takes a function marked @g.loss or a dict of losses")
    return targets[""]
