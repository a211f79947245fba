"""The base of the built-in losses: immutable values that compare one output with one target."""

import dataclasses
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from grenade._base.arrays import plain
from grenade._base.errors import ShapeError
from grenade._base.publishing import is_ours
from grenade._base.types import INT64, FloatType
from grenade._losses.loss import Loss
from grenade._losses.primitives import LossPrimitive, WeighSteps
from grenade._losses.targets import Output, TargetSpec, only_target
from grenade._plan import Ports
from grenade._program import Array, Type, current
from grenade._program.numpy.arguments import operation
from grenade._program.primitives.movement import move_axis
from grenade._program.primitives.padding import leading_lengths
from grenade._program.primitives.views import with_axes, with_batch
from grenade._program.provenance import FinalActivation, final_activation_of
from grenade._program.recording import RecordedCall

_BY_NAME: dict[str, type["BuiltInLoss"]] = {}


class BuiltInLoss(Loss):
    """A kind defines `_mean`, and those of the methods after it whose defaults do not suit."""

    _averages_steps: ClassVar[bool] = True

    def _mean(self, y: Any, target: Any, weights: Array | None, *, by_kernel: bool) -> Any:
        """The weighted mean over the axes in view, and the total weight. Any classes are last.

        `by_kernel` allows a primitive that has only the first derivative, and that only by y.
        """
        raise NotImplementedError

    def _checked(self, target: NDArray[Any], output: Output, spec: TargetSpec) -> NDArray[Any]:
        """The target as the engine takes it: floats, or integer labels."""
        shape = output.shape
        if target.shape != shape and (*target.shape, 1) != shape:
            are_labels = target.shape == shape[:-1] and target.dtype.kind in "iu"
            raise ShapeError(
                f"the target has shape {target.shape}; the output has {shape}",
                fix="for class labels, use CrossEntropy or one_hot" if are_labels else "",
            )
        return plain(target, output.dtype)

    def _checked_traced(self, y: Array, target: Any) -> tuple[Array, Array]:
        """Both as `_mean` takes them, in traced code. Only a single number may broadcast."""
        if target.ndim and y.shape not in (target.shape, (*target.shape, 1)):
            raise ShapeError(f"the target has shape {target.shape}; the output has {y.shape}")
        return y, target[..., None] if 0 < target.ndim < y.ndim else target

    def _target_type(self, y: Type) -> Type:
        """The type of a target of floats."""
        return y

    def _class_axis(self, target: NDArray[Any], output: Output) -> int:
        """The axis of the classes, counted from the end."""
        return -1

    def _traced_class_axis(self, y: Array, target: Array) -> int:
        return -1

    def _check_traced_call(self, y: Array, target: Array) -> None:
        """Refuses what a user's code cannot have meant. A saved recording is not asked again."""

    def _after(self, activation: FinalActivation, y: Array, axis: int) -> tuple[Self, Array]:
        """For an output y of probabilities: the loss to use, and what to give it."""
        return self, y

    # The protocol of `Loss`, in terms of those.

    def __init_subclass__(cls) -> None:
        if is_ours(cls) and not cls.__name__.startswith("_"):
            _BY_NAME[cls.__name__] = cls

    def _read(
        self,
        targets: dict[str, NDArray[Any]],
        weights: NDArray[Any] | None,
        outputs: dict[str, Output],
        spec: TargetSpec,
        ports: Ports,
    ) -> TargetSpec:
        target, output = only_target(targets), outputs[""]
        if (axis := self._class_axis(target, output)) != -1:
            spec = spec._replace(class_axis=axis)
        if weights is not None:
            spec = spec.with_weights(weights, output, ports)
            output = output._replace(is_padded=True)
        if not output.sample:
            output = output._replace(sample=(1,))
        ports[spec.port] = target = self._checked(target, output, spec)
        return spec._replace(has_labels=True) if target.dtype == INT64 else spec

    def _trace(self, y: Array, spec: TargetSpec) -> tuple[Array, Array]:
        y = y if y.ndim else with_axes(y, 1)
        if spec.has_labels:
            y = move_axis(y, spec.class_axis, -1)
            target = spec.load(spec.port, y.type.with_axis(-1).with_dtype(INT64))
        else:
            target = move_axis(spec.load(spec.port, self._target_type(y.type)), spec.class_axis, -1)
            y = move_axis(y, spec.class_axis, -1)
        weights, lengths = spec.traced_weights(y), leading_lengths(y)
        if lengths is not None and self._averages_steps:
            axes = y.type.axes[: max(spec.weight_axes, 1)]
            weights = WeighSteps(y.type.with_axes(*axes))(weights, lengths)
        weights = None if weights is None else with_batch(weights, 0)
        mean, total = self._mean(with_batch(y, 0), with_batch(target, 0), weights, by_kernel=True)
        return mean, total

    def _joined_to(self, y: Array, class_axis: int) -> tuple[Self, Array]:
        activation = final_activation_of(y)
        return (self, y) if activation is None else self._after(activation, y, class_axis)

    def _target_dtype(self, given: np.dtype[Any], floats: FloatType) -> np.dtype[Any]:
        return floats

    def _as_recorded(self, y: Any, target: Any) -> Any:
        if isinstance(y, Array) and isinstance(target, Array):
            current().has_read_axes = True
            self._check_traced_call(y, target)
        if _BY_NAME.get(name := type(self).__name__) is not type(self):
            return self
        settings = [field.name for field in dataclasses.fields(self) if field.init]  # type: ignore[arg-type]
        return RecordedCall("built_in_loss", (name,), {key: getattr(self, key) for key in settings})

    def _in_traced_code(self, y: Array, target: Array, weights: Array | None) -> Array:
        loss, y = self._joined_to(y, self._traced_class_axis(y, target))
        mean: Array = loss._mean(*loss._checked_traced(y, target), weights, by_kernel=False)[0]
        return mean


def mean_by(primitive: LossPrimitive, *inputs: Array | None, by_kernel: bool) -> Any:
    """The first two outputs of a primitive, or of its decomposition."""
    return (primitive.outputs(*inputs) if by_kernel else primitive.decomposition(*inputs))[:2]


@operation("built_in_loss")
def _built_in(name: Any, /, **settings: Any) -> Loss:
    if name not in _BY_NAME:
        raise ValueError(f"it uses a loss {name!r:.80}, which this grenade lacks; is it newer?")
    return _BY_NAME[name](**settings)
