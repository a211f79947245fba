"""Loss: the protocol that every loss of an output and a target follows, and calling one."""

import functools
import math
import numbers
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias, overload

import numpy as np
from numpy.typing import NDArray

from grenade._base import runtime
from grenade._base.arrays import as_numbers, plain
from grenade._base.errors import ShapeError
from grenade._base.naming import gathered, listed, tagged, untagged
from grenade._base.shapes import Shape
from grenade._base.sizes import BATCH
from grenade._base.types import FLOAT32, FLOAT64, ArrayLike, Float, Floats, FloatType, named
from grenade._losses.recordings import Recordings
from grenade._losses.reports import store_loss
from grenade._losses.score import Score
from grenade._losses.targets import Output, TargetSpec
from grenade._plan import Compiled, Graph, Plan, Ports
from grenade._program import Array, Trace, Type, current, emit
from grenade._program import public_array as public
from grenade._program.gradient import gradients_of
from grenade._program.numpy.arguments import operation
from grenade._program.operators import apply
from grenade._program.primitives.sources import load, store
from grenade._program.trees import as_array, is_traced, tree_map

LossFunction: TypeAlias = Callable[..., Any]
"""One of ours, or `loss(output, target, weight=None) -> (value, gradient)`."""
if TYPE_CHECKING:
    Losses: TypeAlias = LossFunction | Mapping[str, LossFunction]
else:
    Losses = named("Losses")


class Loss:
    """The base of the losses. Any function of the same form is a loss too.

    `loss(output, target, weight=None)` gives the weighted mean and its gradient by the output. In
    traced code it gives the mean alone. `0.5 * loss` is a loss too.

    Examples:
        >>> value, gradient = (0.5 * g.MeanSquaredError())([1.0, 2.0], [1.0, 0.0])
        >>> value, gradient.tolist()
        (1.0, [0.0, 1.0])
    """

    __array_ufunc__ = None  # so that a NumPy scalar on the left defers to __rmul__

    # What a kind of loss defines. The first two methods have no default.

    _takes_dicts: ClassVar[bool] = False
    """Whether its output may be a dict of arrays."""
    _classifies: ClassVar[bool] = False
    """Whether its targets are classes."""

    def _read(
        self,
        targets: dict[str, NDArray[Any]],
        weights: NDArray[Any] | None,
        outputs: dict[str, Output],
        spec: TargetSpec,
        ports: Ports,
    ) -> TargetSpec:
        """Checks a call's targets and weights, and puts them in the ports that `spec` names.

        Both dicts are by tag. Returns `spec`, filled in.
        """
        raise NotImplementedError

    def _trace(self, y: Any, spec: TargetSpec) -> tuple[Array, Array]:
        """The weighted mean over a batch of outputs, and the total weight."""
        raise NotImplementedError

    def _joined_to(self, y: Any, class_axis: int) -> tuple["Loss", Any]:
        """The loss to use and what to give it, where it can do the work of a final activation."""
        return self, y

    def _score(self, score: Score, output: Floats, target: NDArray[Any], weights: Floats) -> None:
        """Adds a batch to the score. `output` is what the joined loss saw, classes last."""
        score.add(output, target, weights)

    def _estimate(self, output: Floats) -> Floats:
        """What is compared with the target, for a score or a metric."""
        return output

    def _takes_labels(self, target: Any, output: Shape) -> bool:
        """Whether it reads such a batch of targets as class labels."""
        return False

    def _ignores(self, target: NDArray[Any]) -> NDArray[np.bool_] | None:
        """A mask of the targets that count for nothing, whatever their weight."""
        return None

    @property
    def _label_weights(self) -> Any:
        """The weight of each class, if it has such."""
        return None

    def _target_dtype(self, given: np.dtype[Any], floats: FloatType) -> np.dtype[Any]:
        """The dtype in which targets other than labels need no converting."""
        return given

    @property
    def _key(self) -> Hashable:
        """Equal for losses that can share a plan."""
        return self

    # A loss that users can call in traced code also defines these.

    def _as_recorded(self, y: Any, target: Any) -> Any:
        """What makes it again in a recording of that call."""
        return self

    def _in_traced_code(self, y: Any, target: Any, weights: Array | None) -> Array:
        """The weighted mean over the axes in view."""
        raise NotImplementedError

    # What all kinds share.

    @overload
    def __call__(self, output: Array, target: object, weight: object = None) -> public.Array: ...
    @overload
    def __call__(self, output: object, target: Array, weight: object = None) -> public.Array: ...
    @overload
    def __call__(
        self, output: ArrayLike, target: ArrayLike, weight: ArrayLike | None = None
    ) -> "tuple[float, Float[Floats, '*shape']]": ...
    @overload
    def __call__(self, output: object, target: object, weight: object = None) -> public.Array: ...
    def __call__(
        self, output: object, target: object, weight: object = None
    ) -> tuple[float, Floats] | public.Array:
        """The loss, and its gradient with respect to `output`. In traced code, the loss alone.

        `weight` has the shape of one or more of the output's leading axes. What has a weight of
        zero is not looked at.
        """
        is_plain = type(output) is np.ndarray and type(target) is np.ndarray and weight is None
        if is_plain or not is_traced((output, target, weight)):
            return self._on_real_arrays(output, target, weight)
        callee = self._as_recorded(output, target) if current().recorder else self
        return apply("loss", callee, output, target, weight)

    def __mul__(self, factor: float) -> "Loss":
        if not isinstance(factor, numbers.Real):
            return NotImplemented
        own, loss = unscaled(self)
        return Scaled(own * float(factor), loss)

    __rmul__ = __mul__

    def _on_real_arrays(self, output: Any, target: Any, weight: Any) -> tuple[float, Any]:
        call = call_for(self, runtime.kernels)
        if weight is None and (found := call.fast_path(output, target)):
            return found[1].item(0), found[0]
        return evaluate(self, None, output, target, weight, {})

    def _require_fits(self, outputs: Mapping[str, object]) -> None:
        if "" not in outputs and not self._takes_dicts:
            raise ShapeError(
                f"the output is {listed(outputs)}, and the loss takes one array",
                fix="pass a dict of losses by those names, or one function marked @g.loss",
            )


@dataclass(frozen=True)
class Scaled(Loss):
    """A loss that a number weighs: `0.3 * loss`."""

    factor: float
    loss: Any

    def __post_init__(self) -> None:
        if not math.isfinite(self.factor):
            raise ValueError(f"a loss is weighed by a finite number, not by {self.factor}")

    def __repr__(self) -> str:
        return f"{self.factor} * {self.loss!r}"

    def __call__(self, output: Any, target: Any, weight: Any = None) -> Any:
        return tree_map(lambda x: x * self.factor, self.loss(output, target, weight))


def unscaled(loss: Any) -> tuple[float, Any]:
    return (loss.factor, loss.loss) if type(loss) is Scaled else (1.0, loss)


@operation("loss")
def _in_trace(loss: Any, output: Any, target: Any, weight: Any) -> Array:
    if not isinstance(loss, Loss):
        raise TypeError(f"expected a loss, not {loss!r:.80}")
    floats = functools.partial(as_array, dtype=current().dtype)
    y = untagged({tag: floats(each) for tag, each in tagged(output).items()})
    target = untagged({tag: as_array(each) for tag, each in tagged(target).items()})
    return loss._in_traced_code(y, target, None if weight is None else floats(weight))


def evaluate(
    loss: Loss, recordings: Recordings | None, output: Any, target: Any, weight: Any, ports: Ports
) -> tuple[float, Any]:
    """The loss of real arrays and its gradient, with every check. It leaves a fast path."""
    arrays = {tag: as_numbers(y, f"the output{tag}") for tag, y in tagged(output).items()}
    first = max(arrays.values(), key=np.ndim)
    dtype = FLOAT32 if first.dtype.kind == "f" and first.itemsize <= 4 else FLOAT64
    batch, outputs = first.shape[:1] if first.ndim > 1 else (), {}
    ports["batch"] = len(first) if batch else 1
    for tag, y in arrays.items():
        if y.shape[: len(batch)] != batch:
            raise ShapeError(f"the output{tag} has shape {y.shape}, in a batch of {batch[0]}")
        outputs[tag] = Output(batch, y.shape[len(batch) :], dtype, is_spatial=y.ndim > 3)
        ports["y" + tag], ports["dy" + tag] = plain(y, dtype), np.empty(y.shape, dtype)
    loss._require_fits(outputs)
    targets = {tag: as_numbers(each, f"the target{tag}") for tag, each in tagged(target).items()}
    weights = None if weight is None else as_numbers(weight, "the weights")
    spec = TargetSpec(weights="" if weights is None else "weights")
    spec = loss._read(targets, weights, outputs, spec, ports)
    if not first.size:
        return 0.0, gathered(ports, "dy")
    shapes = tuple((tag, each.sample) for tag, each in outputs.items())
    plan = _plan_for(loss, recordings, spec, shapes, dtype, runtime.kernels)
    call_for(recordings or loss, runtime.kernels).run(plan, ports)
    return float(ports["loss"][0]), gathered(ports, "dy")


@functools.lru_cache(maxsize=64)
def call_for(loss: Loss | Recordings, isa: object) -> Compiled:
    return Compiled(("y", "target", "counters"), ("dy", "loss"))


@functools.lru_cache(maxsize=64)
def _plan_for(
    loss: Loss,
    recordings: Recordings | None,
    spec: TargetSpec,
    shapes: Any,
    dtype: FloatType,
    isa: object,
) -> Plan:
    with Trace(dtype) as trace:
        outputs = {tag: load("y" + tag, Type(shape, dtype, (BATCH,))) for tag, shape in shapes}
        mean, total = loss._trace(untagged(outputs), spec)
        store_loss(mean, total)
        for tag, dy in zip(outputs, gradients_of(mean, [*outputs.values()]), strict=True):
            store("dy" + tag, dy)
    if recordings:
        recordings.note_captures()
    emit(trace.equations, graph := Graph(dtype))
    return Plan(graph.instructions)
