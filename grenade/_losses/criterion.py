"""A loss together with the form of its targets: all that a plan depends on in them."""

import functools
from typing import Any, NamedTuple

from grenade._base.naming import name_in, tagged, untagged
from grenade._base.sizes import BATCH, Extent
from grenade._base.types import FLOAT64, INT64
from grenade._losses.called import call_loss
from grenade._losses.native import NativeLoss
from grenade._losses.reports import Reports
from grenade._losses.traced import SampleLoss
from grenade._program import Array, Type
from grenade._program.arguments import Argument
from grenade._program.primitives.elementwise import cast
from grenade._program.primitives.losses import CalledLoss, ScaleGradient, WeighSteps
from grenade._program.primitives.movement import move_axis
from grenade._program.primitives.padding import leading_lengths
from grenade._program.primitives.sources import Load, Place, literal, load, store
from grenade._program.primitives.views import with_axes, with_batch
from grenade._program.provenance import squashing_of
from grenade._program.types import Axes, sizes


class Term(NamedTuple):
    """One loss, of the output with this `tag` or else of the whole output."""

    loss: NativeLoss | SampleLoss | None
    """None for a function that gives its own gradient, which each run is handed."""
    tag: str = ""
    factor: float = 1.0
    weights: str = ""
    """Their port, if there are any."""
    weight_axes: int = 0
    """How many leading axes of the output the weights have, the batch included."""
    has_labels: bool = False
    class_axis: int = -1
    targets: tuple[Argument, ...] = ()
    """Those of a traced loss, each with the shape of one sample."""

    def joined_to(self, y: Any) -> tuple["Term", Any]:
        """The term and what it is to see, where it does the work of a final squashing."""
        if not isinstance(self.loss, NativeLoss) or (squashing := squashing_of(y)) is None:
            return self, y
        loss, seen = self.loss._after(squashing, y, self.class_axis)
        return self._replace(loss=loss), seen

    def trace(self, y: Any) -> tuple[Array, Array]:
        """Its value, and the total weight of which that is the mean."""
        if self.loss is None:
            call = functools.update_wrapper(functools.partial(call_loss, self.tag), call_loss)
            mean, total, _ = CalledLoss(call).outputs(y, leading_lengths(y))
        elif isinstance(self.loss, SampleLoss):
            mean, total = self._trace_users(self.loss, tagged(y))
        else:
            y = y if y.ndim else with_axes(y, 1)
            target = load("target" + self.tag, self.loss._target_type(y.type))
            target = move_axis(target, self.class_axis, -1)
            y = move_axis(y, self.class_axis, -1)
            if self.has_labels:
                target = load("target" + self.tag, y.type.with_axis(-1).with_dtype(INT64))
            mean, total, _ = self.loss._trace(y, target, self._weights_of_steps(self.loss, y))
        return mean if self.factor == 1 else mean * self.factor, total

    def _trace_users(self, loss: SampleLoss, outputs: dict[str, Array]) -> tuple[Array, Array]:
        first, targets = next(iter(outputs.values())), {}
        for target in self.targets:
            tag = target.port.removeprefix("target" + self.tag)
            axes: Axes = target.shape
            for y in [outputs[tag]] if tag in outputs else outputs.values():
                if axes and y.shape[:1] == sizes(axes[:1]):  # and so padded alike
                    axes = y.type.axes[0], *axes[1:]
            targets[tag] = target.traced_as(axes, first.type.batch)
        weights = self._given_weights(first)
        output, target = (
            untagged({tag: with_batch(x, 0) for tag, x in arrays.items()})
            for arrays in (outputs, targets)
        )
        return loss._of_batch(output, target, None if weights is None else with_batch(weights, 0))

    def _given_weights(self, y: Array) -> Array | None:
        axes = y.type.axes[: self.weight_axes - 1]
        return load(self.weights, y.type.with_axes(*axes)) if self.weights else None

    def _weights_of_steps(self, loss: NativeLoss, y: Array) -> Array | None:
        weights, lengths = self._given_weights(y), leading_lengths(y)
        if lengths is None or not loss._averages_steps:
            return weights
        axes = y.type.axes[: max(self.weight_axes - 1, 1)]
        return WeighSteps(y.type.with_axes(*axes))(weights, lengths)


class Criterion(NamedTuple):
    """The sum of some terms. With none, a plan only gives the outputs that a score needs."""

    terms: tuple[Term, ...]
    has_shares: bool = False
    """Whether each term is multiplied by its entry in the port "shares"."""
    has_scales: bool = False
    """Whether the gradient of each term is multiplied by its entry in the port "scales"."""
    recordings: Any = None
    """The `Recordings` of its traced losses, if it has any."""

    def joined_to(self, y: Any) -> tuple["Criterion", dict[str, Any]]:
        """With the outputs by tag, each as its loss is to see it."""
        outputs, terms = tagged(y), []
        for term in self.terms:
            if term.tag in outputs:
                term, outputs[term.tag] = term.joined_to(outputs[term.tag])
            terms.append(term)
        return self._replace(terms=tuple(terms)), outputs

    def trace(self, outputs: dict[str, Array], reports: Reports) -> tuple[Array, Array]:
        """The loss, and its total weight."""
        if not self.terms:
            return literal(0), literal(0)
        if not self.terms[0].tag:
            return self._trace_term(0, untagged(outputs))
        parts: list[Any] = []
        for index, term in enumerate(self.terms):
            mean, _ = reports.means[name_of(term.tag)] = self._trace_term(index, outputs[term.tag])
            parts.append(mean * self._entry("shares", index) if self.has_shares else mean)
        return sum(parts[1:], parts[0]), literal(BATCH)

    def _trace_term(self, index: int, y: Any) -> tuple[Array, Array]:
        mean, total = self.terms[index].trace(y)
        if self.has_scales:
            mean = ScaleGradient()(mean, cast(self._entry("scales", index), mean.dtype))
        return mean, total

    def _entry(self, port: str, index: int) -> Array:
        return Load(Place(port, len(self.terms), index), Type((), FLOAT64))()


def name_of(tag: str, figure: str = "loss") -> str:
    """In the history."""
    return f"{figure}/{name_in(tag)}" if tag else figure


def store_loss(mean: Array, total: Array, reports: Reports, samples: Extent = BATCH) -> None:
    for offset, figure in enumerate((mean, total)):
        store(Place("loss", 2, offset), cast(figure, FLOAT64))
    reports.store(literal(samples, FLOAT64))
