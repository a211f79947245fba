"""Checks a call's targets and weights against its loss and outputs, and puts them in ports."""

import math
import numbers
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from grenade._base.arrays import as_numbers, plain
from grenade._base.errors import ShapeError
from grenade._base.naming import listed, name_in, tagged
from grenade._base.types import INT64, ArrayLike, FloatType
from grenade._losses.called import prepare_call
from grenade._losses.criterion import Criterion, Term
from grenade._losses.native import NativeLoss, Outputs
from grenade._losses.objective import Objective
from grenade._losses.traced import SampleLoss
from grenade._plan import Ports
from grenade._program.arguments import Argument, read_argument
from grenade._program.trees import mapped


class Scalable:
    """A loss that a number can weigh: `0.3 * loss`."""

    __array_ufunc__ = None  # so that a NumPy scalar on the left defers to __rmul__

    def __mul__(self, factor: float) -> "Scaled":
        if not isinstance(factor, numbers.Real):
            return NotImplemented
        own, loss = unscaled(self)
        return Scaled(own * float(factor), loss)

    __rmul__ = __mul__


@dataclass(frozen=True)
class Scaled(Scalable):
    factor: float
    loss: Any

    def __post_init__(self) -> None:
        if not math.isfinite(self.factor):
            raise ValueError(f"a loss is weighed by a finite number, not by {self.factor}")

    def __repr__(self) -> str:
        return f"{self.factor} * {self.loss!r}"

    def __call__(self, output: Any, target: Any, weight: Any = None) -> Any:
        return mapped(lambda x: x * self.factor, self.loss(output, target, weight))


class Weighed(NamedTuple):
    factor: float
    loss: Any


def unscaled(loss: object) -> Weighed:
    return Weighed(loss.factor, loss.loss) if type(loss) is Scaled else Weighed(1.0, loss)


def check_loss(loss: object, outputs: Mapping[str, object]) -> None:
    """That it is one, for outputs with these tags."""
    if isinstance(loss, Mapping) and not loss:
        raise ValueError("the dict of losses is empty")
    for tag, each in tagged(loss).items():
        if isinstance(each, type):
            raise TypeError(f"loss must be a loss; did you mean {each.__name__}()?")
        if not callable(each):
            raise TypeError(
                f"loss must be callable, not {each!r:.80}: a loss is a function of (output, target,"
                " weight), such as MeanSquaredError()"
            )
        _refuse_overrides(unscaled(each).loss)
        if tag and isinstance(each, Objective):
            raise TypeError(f"{each!r} is the whole loss: have it return a dict of its own")
        if tag and tag not in outputs:
            raise ShapeError(f"there is a loss for {name_in(tag)}; the output is {listed(outputs)}")
        if tag not in outputs and not isinstance(unscaled(each).loss, SampleLoss | Objective):
            raise ShapeError(
                f"the output is {listed(outputs)}, and the loss takes one array",
                fix="pass a dict of losses by those names, or one function marked @g.loss",
            )


def _refuse_overrides(loss: object) -> None:
    """A built-in loss runs as a kernel, which no method of a subclass can change."""
    if not isinstance(loss, NativeLoss):
        return
    for name in "__call__", "forward":
        method = getattr(type(loss), name, None)
        if method and not method.__module__.startswith("grenade."):
            raise TypeError(
                f"{type(loss).__name__}.{name} would never run, as a built-in loss is a kernel:"
                " write a function marked @g.loss, which may call the built-in one"
            )


def losses_in(loss: object) -> list[Any]:
    """Each of a dict, or the only one, without any factor."""
    return [unscaled(each).loss for each in tagged(loss).values()]


def read_targets(
    loss: object, target: Any, weight: Any, outputs: dict[str, Outputs], ports: Ports
) -> Criterion:
    """`outputs` are by tag."""
    if target is None:
        raise TypeError("y is missing: only an objective does without it")
    if not isinstance(loss, Mapping):
        return Criterion((_read_term(loss, "", target, weight, "weights", outputs, ports),))
    losses, targets, weights = tagged(loss), tagged(target), tagged(weight)
    if not losses.keys() <= targets.keys() <= outputs.keys():
        raise ShapeError(f"y is {listed(targets)}, and the loss is {listed(losses)}")
    if not weights.keys() <= {"", *losses}:
        raise ShapeError(f"the weights are {listed(weights)}, and the loss is {listed(losses)}")
    terms = []
    for tag, each in losses.items():
        own = tag if tag in weights else ""
        given = targets[tag], weights.get(own), "weights" + own, {"": outputs[tag]}
        try:
            terms.append(_read_term(each, tag, *given, ports))
        except (TypeError, ValueError) as error:
            error.add_note(f"This is about the output {name_in(tag)}.")
            raise
    return Criterion(tuple(terms))


def _read_term(
    scaled: object,
    tag: str,
    target: Any,
    weight: Any,
    weights_port: str,
    outputs: dict[str, Outputs],
    ports: Ports,
) -> Term:
    factor, loss = unscaled(scaled)
    output, is_traced = next(iter(outputs.values())), isinstance(loss, SampleLoss)
    if not is_traced:
        if type(target) is dict:
            raise ShapeError(
                "y is a dict, which takes a function marked @g.loss or a dict of losses"
            )
        target = as_numbers(target, "the target")
    axis = loss._class_axis(target, output) if isinstance(loss, NativeLoss) else -1
    single, weights = not output.batch, None
    weighing: tuple[str, int] = "", 0
    if weight is not None:
        weights = _read_weights(weight, output.with_last(axis), single, output.dtype)
        output = output._replace(weight_axes=weights.ndim, is_padded=True)
        ports[weights_port], weighing = weights, (weights_port, weights.ndim + single)
    if is_traced:
        pairs = tagged(target).items()
        found = (_read_any(f"target{tag}", *pair, outputs, ports) for pair in pairs)
        return Term(loss, tag, factor, *weighing, targets=tuple(found))
    if not isinstance(loss, NativeLoss):
        prepare_call(loss, tag, target, weights, output, ports)
        return Term(None, tag, factor)
    output = output._replace(sample=output.sample or (1,))  # as in `Term.trace`
    ports["target" + tag] = read = loss._read(target, output, axis)
    return Term(loss, tag, factor, *weighing, read.dtype == INT64, axis)


def _read_any(
    port: str, tag: str, given: Any, outputs: dict[str, Outputs], ports: Ports
) -> Argument:
    """A traced loss's target. Where its steps are as many as an output's, they are those."""
    target = read_argument(port + tag, given, ports, f"the target{tag}")
    batch = next(iter(outputs.values())).batch
    if target.shape[: len(batch)] != batch:
        raise ShapeError(f"x has {batch[0]} samples, but the target{tag} has shape {target.shape}")
    sample = target.shape[len(batch) :]
    for output in [outputs[tag]] if tag in outputs else outputs.values():
        if output.steps is not None and sample[:1] == output.sample[:1]:
            return target._replace(shape=(output.steps, *sample[1:]))
    return target._replace(shape=sample)


def _read_weights(
    given: ArrayLike, shape: tuple[int, ...], single: bool, dtype: FloatType
) -> NDArray[Any]:
    weights = plain(as_numbers(given, "the weights"), dtype)
    if weights.shape != shape[: max(weights.ndim, not single)]:
        raise ShapeError(
            f"the weights have shape {weights.shape}, which is not how the output's {shape} begins"
        )
    check_weights(weights)
    return weights


def check_weights(weights: NDArray[Any]) -> None:
    wrong = weights[~(weights >= 0) | np.isinf(weights)]
    if wrong.size:
        raise ValueError(f"weights must be finite and not negative; one is {wrong[0]}")
