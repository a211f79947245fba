"""Losses as users call them: on real arrays, or on traced ones."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, overload

import numpy as np

from grenade._base import runtime
from grenade._base.arrays import as_numbers, plain
from grenade._base.counters import FROM_SEED_0, new_draws, next_counters
from grenade._base.errors import ShapeError
from grenade._base.naming import gathered, tagged, untagged
from grenade._base.sizes import BATCH
from grenade._base.types import FLOAT32, FLOAT64, ArrayLike, Float, Floats, FloatType
from grenade._losses.criterion import Criterion, store_loss
from grenade._losses.native import NativeLoss, Outputs
from grenade._losses.recordings import Recordings
from grenade._losses.reports import Reports
from grenade._losses.targets import Scalable, check_loss, read_targets
from grenade._losses.traced import SampleLoss
from grenade._plan import Compiled, Graph, Plan, Ports
from grenade._program import Array, Trace, Type, current, emit
from grenade._program.gradient import gradients_of
from grenade._program.numpy.arguments import operation
from grenade._program.operators import apply
from grenade._program.primitives.sources import load, store
from grenade._program.provenance import squashing_of
from grenade._program.scripts import Inner, Step
from grenade._program.trees import as_array, is_traced, leaves

_BUILT_IN: dict[str, type["Loss"]] = {}


class _Callable(Scalable):
    @overload
    def __call__(self, output: Array, target: Any, weight: Any = None) -> Array: ...
    @overload
    def __call__(
        self, output: ArrayLike, target: ArrayLike, weight: ArrayLike | None = None
    ) -> "tuple[float, Float[Floats, '*shape']]": ...
    @overload
    def __call__(self, output: Any, target: Any, weight: Any = None) -> Any: ...
    def __call__(self, output: Any, target: Any, weight: Any = None) -> Any:
        """The loss, and its gradient with respect to `output`. In traced code, the loss alone.

        `weight` has the shape of one or more of the output's leading axes. What has a weight of
        zero is not looked at.
        """
        is_plain = type(output) is np.ndarray and type(target) is np.ndarray and weight is None
        if is_plain or not is_traced((output, target, weight)):
            return self._on_real_arrays(output, target, weight)
        if isinstance(output, Array) and isinstance(target, Array) and current().recorder:
            self._check_traced_call(output, target)
        return apply(
            "loss", self._as_step() if current().recorder else self, output, target, weight
        )

    def _on_real_arrays(self, output: Any, target: Any, weight: Any) -> tuple[float, Any]:
        raise NotImplementedError

    def _check_traced_call(self, y: Array, target: Array) -> None:
        pass

    def _as_step(self) -> Any:
        """What makes it again in a script."""
        raise NotImplementedError

    def _on_traced(self, y: Any, target: Any, weights: Array | None) -> Array:
        raise NotImplementedError


@operation("loss")
def _in_trace(loss: Any, output: Any, target: Any, weight: Any) -> Array:
    if not isinstance(loss, _Callable):
        raise TypeError(f"expected a loss, not {loss!r:.80}")
    floats = functools.partial(as_array, dtype=current().dtype)
    y = untagged({tag: floats(each) for tag, each in tagged(output).items()})
    target = untagged({tag: as_array(each) for tag, each in tagged(target).items()})
    return loss._on_traced(y, target, None if weight is None else floats(weight))


class Loss(NativeLoss, _Callable):
    """The base of the built-in losses. Any function of the same form is a loss too."""

    def __init_subclass__(cls) -> None:
        if cls.__module__.startswith("grenade."):
            _BUILT_IN[cls.__name__] = cls

    def _as_step(self) -> Any:
        if _BUILT_IN.get(name := type(self).__name__) is not type(self):
            return self
        settings = [field.name for field in dataclasses.fields(self) if field.init]  # type: ignore[arg-type]
        return Step("built_in_loss", (name,), {key: getattr(self, key) for key in settings})

    def _on_real_arrays(self, output: Any, target: Any, weight: Any) -> tuple[float, Any]:
        compiled = _compiled(self, runtime.kernels)
        if weight is None and (found := compiled.shortcut(output, target)):
            return found[1].item(0), found[0]
        return _evaluate(self, compiled, output, target, weight, {}, None)

    def _on_traced(self, y: Array, target: Array, weights: Array | None) -> Array:
        loss, seen = self, y
        if (squashing := squashing_of(y)) is not None:
            loss, seen = self._after(squashing, y, self._traced_class_axis(y, target))
        return loss._formula(seen, target, weights)


@operation("built_in_loss")
def _built_in(name: Any, /, **settings: Any) -> Loss:
    if name not in _BUILT_IN:
        raise ValueError(f"it uses a loss {name!r:.80}, which this grenade lacks; is it newer?")
    return _BUILT_IN[name](**settings)


class TracedLoss(_Callable, SampleLoss):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._recordings: Recordings | None = None
        self._draws = new_draws()

    def _on_real_arrays(self, output: Any, target: Any, weight: Any) -> tuple[float, Any]:
        recordings = self._recordings.current() if self._recordings else Recordings([self])
        self._recordings, compiled = recordings, _compiled(recordings, runtime.kernels)
        counters = next_counters(self._draws, FROM_SEED_0, training=False)
        if weight is None and (found := compiled.shortcut(output, target, counters)):
            return found[1].item(0), found[0]
        return _evaluate(self, compiled, output, target, weight, {"counters": counters}, recordings)

    def _as_step(self) -> Step:
        return Step("traced_loss", (Inner(self._run, self.__name__),), {})

    def __repr__(self) -> str:
        return f"loss({self.__name__})"

    def _on_traced(self, y: Any, target: Any, weights: Any) -> Any:
        if any(each.ndim > 1 for each in leaves(y)) and not current().scope.batch:
            return self._of_batch(y, target, weights)[0]
        value: Any = self._of_one(y, target)
        return value if weights is None else np.where(weights > 0, value, 0.0)


@operation("traced_loss")
def loss(function: Callable[[Any, Any], Any]) -> TracedLoss:
    """Makes a loss of `f(output, target)`, which gives one number for one sample, in NumPy.

    Where the output is a sequence, f sees each real step as a sample. The library takes the
    weighted mean and the gradient. The target has any shape, or is a dict.
    """
    return TracedLoss(function)


def _evaluate(
    loss: _Callable,
    compiled: Compiled,
    output: Any,
    target: Any,
    weight: Any,
    ports: Ports,
    recordings: Recordings | None,
) -> tuple[float, Any]:
    arrays = {tag: as_numbers(y, f"the output{tag}") for tag, y in tagged(output).items()}
    first = max(arrays.values(), key=np.ndim)
    dtype = FLOAT32 if first.dtype.kind == "f" and first.itemsize <= 4 else FLOAT64
    batch, outputs = first.shape[: first.ndim > 1], {}
    ports["batch"] = len(first) if batch else 1
    for tag, y in arrays.items():
        if y.shape[: len(batch)] != batch:
            raise ShapeError(f"the output{tag} has shape {y.shape}, in a batch of {batch[0]}")
        outputs[tag] = Outputs(batch, y.shape[len(batch) :], dtype, is_spatial=y.ndim > 3)
        ports["y" + tag], ports["dy" + tag] = plain(y, dtype), np.empty(y.shape, dtype)
    if "" not in outputs and isinstance(loss, Loss):
        check_loss(loss, outputs)
    criterion = read_targets(loss, target, weight, outputs, ports)._replace(recordings=recordings)
    if not first.size:
        return 0.0, gathered(ports, "dy")
    shapes = tuple((tag, each.sample) for tag, each in outputs.items())
    compiled.run(_plan_for(criterion, shapes, dtype, runtime.kernels), ports)
    return float(ports["loss"][0]), gathered(ports, "dy")


@functools.lru_cache(maxsize=64)
def _compiled(loss: Loss | Recordings, isa: object) -> Compiled:
    return Compiled(("y", "target", "counters"), ("dy", "loss"))


@functools.lru_cache(maxsize=64)
def _plan_for(criterion: Criterion, shapes: Any, dtype: FloatType, isa: object) -> Plan:
    with Trace(dtype) as trace:
        outputs = {tag: load("y" + tag, Type(shape, dtype, (BATCH,))) for tag, shape in shapes}
        mean, total = criterion.trace(outputs, Reports())
        store_loss(mean, total, Reports())
        for tag, dy in zip(outputs, gradients_of(mean, [*outputs.values()]), strict=True):
            store("dy" + tag, dy)
    if criterion.recordings:
        criterion.recordings.note_captures()
    emit(trace.equations, graph := Graph(dtype))
    return Plan(graph.instructions)
