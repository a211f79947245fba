"""A loss that the user writes for one sample, in NumPy."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from grenade._base import runtime
from grenade._base.counters import FROM_SEED_0, new_draws, next_counters
from grenade._base.errors import ShapeError
from grenade._base.naming import tagged, untagged
from grenade._base.sizes import Size
from grenade._base.types import ArrayLike, FloatType
from grenade._losses.averaging import leading, weighted_mean
from grenade._losses.loss import Loss, call_for, evaluate
from grenade._losses.recordings import Recordings, UsersFunction
from grenade._losses.reports import one_number
from grenade._losses.targets import Output, TargetSpec, read_target
from grenade._plan import Ports
from grenade._program import Array, Padded, current
from grenade._program.arguments import argument_dtype
from grenade._program.numpy.arguments import operation
from grenade._program.primitives.movement import broadcast_to
from grenade._program.primitives.views import view, with_batch
from grenade._program.recording import Inner, RecordedCall
from grenade._program.scope import Scope
from grenade._program.trees import tree_leaves
from grenade._program.types import Axes, Type, sizes


@operation("traced_loss")
def loss(function: Callable[[Any, Any], ArrayLike]) -> Loss:
    """Makes a loss of `f(output, target)`, which gives one number for one sample, in NumPy.

    Where the output has a "time" axis, f sees each real step as a sample, so a loss across steps
    must be an `objective`. The library takes the weighted mean and the gradient. The target has any
    shape, or is a dict.

    Args:
        function: Sees no batch axis, and is traced as a module's `forward` is.

    Examples:
        >>> @g.loss
        ... def worst(output: g.Array, target: g.Array) -> g.Array:
        ...     return np.max(np.abs(output - target))
        >>> worst([[1.0, 5.0], [2.0, 3.0]], np.zeros((2, 2)))[0]
        4.0
    """
    return TracedLoss(function)


class TracedLoss(Loss, UsersFunction):
    _takes_dicts = True

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        if not self._accepts(2):
            raise TypeError(
                f"a loss takes (output, target), and {self.__name__} cannot: for a function of"
                " (net, x, y), use g.objective"
            )
        self._recordings: Recordings | None = None
        self._draws = new_draws()

    def __repr__(self) -> str:
        return f"loss({self.__name__})"

    def _read(
        self,
        targets: dict[str, NDArray[Any]],
        weights: NDArray[Any] | None,
        outputs: dict[str, Output],
        spec: TargetSpec,
        ports: Ports,
    ) -> TargetSpec:
        if weights is not None:
            spec = spec.with_weights(weights, next(iter(outputs.values())), ports)
        arrays = {tag: read_target(spec.port, tag, y, outputs, ports) for tag, y in targets.items()}
        return spec._replace(arrays=tuple(arrays.items()))

    def _trace(self, y: Any, spec: TargetSpec) -> tuple[Array, Array]:
        outputs: dict[str, Array] = tagged(y)
        first, targets = next(iter(outputs.values())), {}
        for tag, target in spec.arrays:
            axes: Axes = target.shape
            for output in [outputs[tag]] if tag in outputs else outputs.values():
                if axes and output.shape[:1] == sizes(axes[:1]):  # and so padded alike
                    axes = output.type.axes[0], *axes[1:]
            if (found := dict(spec.augmented).get(target.port)) is None:
                targets[tag] = target.traced_as(axes, first.type.batch)
            else:
                targets[tag] = view(found, Type(axes, found.dtype, first.type.batch))
        weights = spec.traced_weights(first)
        return self._of_batch(
            _with_batch(outputs, 0),
            _with_batch(targets, 0),
            None if weights is None else with_batch(weights, 0),
        )

    def _target_dtype(self, given: np.dtype[Any], floats: FloatType) -> np.dtype[Any]:
        return argument_dtype(given)

    def _as_recorded(self, y: Any, target: Any) -> RecordedCall:
        return RecordedCall("traced_loss", (Inner(self._run, self.__name__),), {})

    def _in_traced_code(self, y: Any, target: Any, weights: Any) -> Any:
        if any(each.ndim > 1 for each in tree_leaves(y)) and not current().scope.batch:
            return self._of_batch(y, target, weights)[0]
        value: Any = self._of_one(y, target)
        return value if weights is None else np.where(weights > 0, value, 0.0)

    def _on_real_arrays(self, output: Any, target: Any, weight: Any) -> tuple[float, Any]:
        recordings = self._recordings.current() if self._recordings else Recordings([self])
        self._recordings, call = recordings, call_for(recordings, runtime.kernels)
        counters = next_counters(self._draws, FROM_SEED_0, training=False)
        if weight is None and (found := call.fast_path(output, target, counters)):
            return found[1].item(0), found[0]
        return evaluate(self, recordings, output, target, weight, {"counters": counters})

    def _of_one(self, output: Any, target: Any) -> Array:
        return one_number(self._call(output, target), f"the result of the loss {self.__name__}")

    def _of_batch(self, output: Any, target: Any, weights: Array | None) -> tuple[Array, Array]:
        """The mean and total weight, for arrays whose first axis is the batch."""
        outputs: dict[str, Any] = tagged(output)
        targets: dict[str, Any] = tagged(target)
        batch = _batch_of(outputs)
        if weights is not None and weights.ndim > len(batch):
            raise ShapeError(
                f"the loss {self.__name__} gives one number for each of {sizes(batch)}, but the"
                f" weights have shape {weights.shape}"
            )
        for tag, x in targets.items():
            targets[tag] = _per_place(x, batch, f"the target{tag}")
            if weights is not None:  # it may hold anything where it counts for nothing
                targets[tag] = np.where(leading(weights, targets[tag]) > 0, targets[tag], False)
        scope, outer = Scope(), current().scope
        vars(scope).update(vars(outer), batch=batch)
        with current().setting(scope=scope):
            each = self._of_one(_with_batch(outputs, len(batch)), _with_batch(targets, len(batch)))
        each = broadcast_to(each, Type((), each.dtype, batch))
        return weighted_mean(with_batch(each, 0), weights)


def _batch_of(outputs: dict[str, Array]) -> Axes:
    """The samples and, if the outputs are sequences of the same steps, those too."""
    first, *others = (y.type.axes[:2] for y in outputs.values())
    has_steps = isinstance(first[-1], Padded | Size) and all(axes == first for axes in others)
    return first if has_steps else first[:1]


def _per_place(x: Array, batch: Axes, what: str) -> Array:
    """x with the batch as its first axes. One number for a sequence holds at each of its steps."""
    if x.shape == sizes(batch[:1]) and len(batch) == 2:
        return broadcast_to(view(x, x.type.with_axes(batch[0], 1)), x.type.with_axes(*batch))
    if x.shape[: len(batch)] != sizes(batch):
        places = "sample" if len(batch) == 1 else "step of each sample"
        raise ShapeError(
            f"{what} has shape {x.shape}, and must begin with {sizes(batch)}: an entry for each"
            f" {places}"
        )
    return view(x, x.type.with_axes(*batch, *x.type.axes[len(batch) :]))


def _with_batch(arrays: dict[str, Array], count: int) -> Any:
    return untagged({tag: with_batch(x, count) for tag, x in arrays.items()})
