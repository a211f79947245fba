"""How a built-in loss reads its targets, and says which primitives it is made of."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self, TypeAlias

from numpy.typing import NDArray

from grenade._base.arrays import plain
from grenade._base.errors import ShapeError
from grenade._base.sizes import Size
from grenade._base.types import Floats, FloatType
from grenade._program import Array, Type
from grenade._program.primitives.losses import Penalty
from grenade._program.primitives.padding import masked
from grenade._program.provenance import Squashing

LossFunction: TypeAlias = Callable[..., Any]
"""One of ours, or `loss(output, target, weight=None) -> (value, gradient)`."""
if TYPE_CHECKING:
    Losses: TypeAlias = LossFunction | Mapping[str, LossFunction]
else:
    Losses = object  # `check_loss` says more than an annotation could


class Outputs(NamedTuple):
    """What targets must fit in one call."""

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
    weight_axes: int = 0

    @property
    def shape(self) -> tuple[int, ...]:
        return self.batch + self.sample

    def with_last(self, axis: int) -> tuple[int, ...]:
        """Their shape with an axis, counted from the end, moved there."""
        shape = self.shape
        return shape if axis == -1 else (*shape[:axis], *shape[axis + 1 :], shape[axis])


class NativeLoss:
    """A loss that runs inside a plan. It is an immutable value."""

    _averages_steps: ClassVar[bool] = True

    def _after(self, squashing: Squashing, y: Array, axis: int) -> tuple[Self, Array]:
        """For an output y of probabilities: the loss to use, and what to give it."""
        return self, y

    def _class_axis(self, target: NDArray[Any], outputs: Outputs) -> int:
        """Which axis, counted from the end, `_trace` is to find last."""
        return -1

    def _traced_class_axis(self, y: Array, target: Array) -> int:
        """The same in traced code."""
        return -1

    def _check_traced_call(self, y: Array, target: Array) -> None:
        """Refuses what a user's code cannot have meant. Saved scripts are not asked again."""

    def _read(self, target: NDArray[Any], outputs: Outputs, axis: int) -> NDArray[Any]:
        """The target as the engine takes it: floats, or integer labels."""
        shape = outputs.shape
        if target.shape != shape and (*target.shape, 1) != shape:
            are_labels = target.shape == shape[:-1] and target.dtype.kind in "iu"
            raise ShapeError(
                f"the target has shape {target.shape}; the output has {shape}",
                fix="for class labels, use CrossEntropy or one_hot" if are_labels else "",
            )
        return plain(target, outputs.dtype)

    def _target_type(self, y: Type) -> Type:
        """Of a target of floats."""
        return y

    def _estimate(self, output: Floats) -> Floats:
        """What a score compares with the target."""
        return output

    def _trace(self, y: Array, target: Array, weights: Array | None) -> Any:
        """The outputs of one of the primitives in `losses`."""
        raise NotImplementedError

    def _formula(self, y: Any, target: Any, weights: Array | None) -> Array:
        """The same in NumPy, for traced code: it has every derivative, by the target too."""
        raise NotImplementedError


class Difference(NativeLoss):
    """Grenade's only loss: half the squared error of each sample, whose gradient is y - target."""

    _averages_steps = False

    def _trace(self, y: Array, target: Array, weights: Array | None) -> Any:
        return Penalty("squared", 0.5, sums_samples=True).outputs(
            masked(y), masked(target), weights, None
        )


DIFFERENCE = Difference()
