"""Numbers that a step works out for the history, beside its loss."""

import contextlib
import functools
import itertools
from collections import defaultdict
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

import numpy as np

from grenade._base.errors import ShapeError
from grenade._base.types import FLOAT64, ArrayLike, Floats
from grenade._losses.averaging import Mean, weighted_mean
from grenade._program import Array
from grenade._program.numpy.arguments import on_complex, operation
from grenade._program.operators import apply
from grenade._program.primitives.elementwise import cast
from grenade._program.primitives.sources import Place, literal, store
from grenade._program.primitives.views import with_axes, with_batch
from grenade._program.trace import current, is_tracing
from grenade._program.trees import as_array

_MOST_REPORTS = 256
_SIZE = 1 + 2 * _MOST_REPORTS

_collected: ContextVar["Reports | None"] = ContextVar("reports", default=None)

# A fast path does not say which plan it ran, so each plan writes the number of its names.
_NAMES: dict[int, tuple[str, ...]] = {0: ()}
_NUMBERS = itertools.count(1)


def report(name: str, number: ArrayLike) -> None:
    """In an objective, loss or module: adds a number's mean to the history, and not to the loss.

    Args:
        name: Its key in the history.
        number: One traced number.

    Examples:
        >>> @g.loss
        ... def squared(output, target):
        ...     g.report("bias", np.mean(output - target))
        ...     return np.mean((output - target) ** 2)
        >>> trainer = g.Trainer(g.Network(2, g.FullyConnected(2, 2)), g.SGD(0.1), squared)
        >>> list(trainer.fit(np.eye(2), np.eye(2)))
        ['loss', 'bias']
    """
    if is_tracing():
        apply("report", name, number)
    else:
        _check_name(name)


def _check_name(name: object) -> None:
    if not isinstance(name, str):
        raise TypeError(f"report takes a name and then a number; the name is {name!r:.80}")
    if name.partition("/")[0] in ("loss", "score") or name.startswith("validation_"):
        raise ValueError(
            f"report: the history uses the name {name!r:.80} itself, so choose another"
        )


@operation("report")
def _report(name: Any, number: Any) -> None:
    _check_name(name)
    if current().iteration:
        raise TypeError("report cannot be in the step of a scan: return the number as y instead")
    if (reports := _collected.get()) is not None:
        reports.numbers[name].append(one_number(number, f"the report {name!r:.80}"))


@on_complex("one_number")  # which refuses it, and says where it was made
@operation("one_number")
def one_number(given: Any, what: str) -> Array:
    if not isinstance(given, Array | float | int | np.ndarray | np.number):
        is_missing = ": is its return statement missing?" if given is None else ""
        raise TypeError(f"{what} must be one number, not {given!r:.80}{is_missing}")
    number = as_array(given)
    if any(size != 1 for size in number.shape):
        problem = f"{what} must be one number, and has shape {number.shape}"
        raise ShapeError(problem, fix="np.mean or np.sum makes it one")
    return with_axes(number if number.dtype.kind == "f" else number + 0.0)


class Reports:
    """The numbers that one program reports."""

    def __init__(self) -> None:
        self.numbers: defaultdict[str, list[Array]] = defaultdict(list)
        self.means: dict[str, tuple[Array, Array]] = {}
        """Each with the total weight of which it is the mean."""

    @contextlib.contextmanager
    def collecting(self) -> Iterator["Reports"]:
        token = _collected.set(self)
        try:
            yield self
        finally:
            _collected.reset(token)

    def store(self, samples: Array) -> None:
        """Into the port "reports". Numbers that have no batch weigh as much as the `samples`."""
        means = dict(self.means)
        for name, numbers in self.numbers.items():
            mean: Any = sum(numbers[1:], numbers[0]) / len(numbers)
            has_batch = bool(mean.type.batch)
            means[name] = weighted_mean(with_batch(mean, 0), None) if has_batch else (mean, samples)
        if len(means) > _MOST_REPORTS:
            raise ValueError(f"a step reports {len(means):,} numbers; the limit is {_MOST_REPORTS}")
        if means:
            figures = [literal(_number_of(tuple(means))), *(x for xs in means.values() for x in xs)]
            for offset, figure in enumerate(figures):
                store(Place("reports", _SIZE, offset), cast(figure, FLOAT64))


def store_loss(mean: Array, total_weight: Array) -> None:
    for offset, figure in enumerate((mean, total_weight)):
        store(Place("loss", 2, offset), cast(figure, FLOAT64))


@functools.cache
def _number_of(names: tuple[str, ...]) -> int:
    _NAMES[number := next(_NUMBERS)] = names
    return number


def new_port() -> Floats:
    return np.zeros(_SIZE)


def taken_from(port: Floats) -> dict[str, tuple[float, float]]:
    """The mean and weight of each, which are then gone from the port."""
    names, port[0] = _NAMES[int(port.item(0))], 0
    figures = port[1 : 1 + 2 * len(names)].tolist()
    return dict(zip(names, zip(figures[::2], figures[1::2], strict=True), strict=True))


def merge(parts: list[Floats], port: Floats) -> None:
    """Fills the port with the means over some parts of a batch, which report the same names."""
    if not (parts and parts[0].item(0)):
        return
    table = np.array(parts)
    means, weights = table[:, 1::2], table[:, 2::2]
    port[0], port[2::2] = table[0, 0], weights.sum(0)
    with np.errstate(all="ignore"):
        port[1::2] = np.where(weights > 0, means * (weights / port[2::2]), 0).sum(0)


class ReportedMeans:
    """The parts of the loss, and whatever else is reported, over many batches."""

    def __init__(self) -> None:
        self._means: defaultdict[str, Mean] = defaultdict(Mean)

    def take(self, port: Floats) -> None:
        for name, figures in taken_from(port).items():
            self._means[name].add(*figures)

    def take_each(self, ports: Floats) -> None:
        """From a row for each of some steps."""
        for plan in dict.fromkeys(ports[:, 0].tolist()):
            own = ports[:, : 1 + 2 * len(names := _NAMES[int(plan)])][ports[:, 0] == plan]
            for number, name in enumerate(names):
                self._means[name].add_each(own[:, 1 + 2 * number :][:, :2])

    def merge(self, other: "ReportedMeans") -> None:
        for name, mean in other._means.items():
            self._means[name].add(mean.value, mean.weight)

    def beside(self, loss: float) -> dict[str, float]:
        """The figures by their names in the history. A loss that has parts is their sum."""
        figures = {name: mean.value for name, mean in self._means.items()}
        parts = [value for name, value in figures.items() if name.startswith("loss/")]
        return {"loss": sum(parts) if parts else loss} | figures
