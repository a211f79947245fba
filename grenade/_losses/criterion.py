"""Criterion: whatever was given as `loss=`, checked once and put in one form."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from numpy.typing import NDArray

from grenade._base.caching import cached_property
from grenade._base.errors import ShapeError
from grenade._base.naming import listed, name_in, tagged, untagged
from grenade._base.publishing import is_ours
from grenade._base.sizes import BATCH
from grenade._base.types import FLOAT64
from grenade._losses.augmentation import Augmentation
from grenade._losses.base import BuiltInLoss
from grenade._losses.called import CalledLoss
from grenade._losses.loss import Loss, unscaled
from grenade._losses.objective import Objective
from grenade._losses.primitives import ScaleGradient
from grenade._losses.recordings import Recordings, UsersFunction
from grenade._losses.reports import Reports
from grenade._losses.targets import Output, TargetSpec, read_target
from grenade._plan import Ports
from grenade._program import Array, Type
from grenade._program.primitives.elementwise import cast
from grenade._program.primitives.sources import Load, Place, literal


class Term(NamedTuple):
    """One loss: of the output with this `tag`, or with none, of the whole output."""

    tag: str
    loss: Loss
    factor: float


@dataclass(frozen=True)
class Criterion:
    """A sum of terms, or an objective. With neither, a plan only gives the network's outputs."""

    terms: tuple[Term, ...] = ()
    objective: Objective | None = None
    recordings: Recordings | None = None
    """What its traced functions did, if it has any."""
    has_shares: bool = False
    """Whether each term is multiplied by its entry in the port "shares"."""
    has_scales: bool = False
    """Whether the gradient of each term is multiplied by its entry in the port "scales"."""
    augmentation: Augmentation | None = None
    """What is done to the samples first, in training."""

    @cached_property
    def key(self) -> Hashable:
        """The loss as a key for plans, apart from its recordings."""
        terms = tuple((term.tag, term.loss._key, term.factor) for term in self.terms)
        augmentation = self.augmentation and self.augmentation._key
        return terms, self.objective, self.has_shares, self.has_scales, augmentation

    @cached_property
    def with_scales(self) -> "Criterion":
        return replace(self, has_scales=True)

    @cached_property
    def has_class_weights(self) -> bool:
        return any(term.loss._label_weights for term in self.terms)

    @property
    def is_built_in(self) -> bool:
        kinds = (type(term.loss) for term in self.terms)
        return not self.objective and all(issubclass(k, BuiltInLoss) and is_ours(k) for k in kinds)

    @cached_property
    def is_by_output(self) -> bool:
        """Whether it was given as a dict."""
        return any(term.tag for term in self.terms)

    @property
    def needs_y(self) -> bool:
        return not (self.objective and self.objective._does_without_y)

    def current(self) -> "Criterion":
        """Itself or, if a value that its functions capture has changed, one with no recordings."""
        if self.recordings and (current := self.recordings.current()) is not self.recordings:
            return replace(self, recordings=current)
        return self

    def loss_for(self, tag: str) -> Loss | None:
        """The loss that reads the target with that tag."""
        return next((term.loss for term in self.terms if term.tag in (tag, "")), None)

    def read(
        self,
        targets: dict[str, NDArray[Any]],
        weights: dict[str, NDArray[Any]],
        outputs: dict[str, Output],
        ports: Ports,
    ) -> tuple[TargetSpec, ...]:
        """Has each term put its targets and weights in ports. All three dicts are by tag."""
        if not self.terms:
            return ()
        losses = {term.tag: term.loss for term in self.terms}
        if self.is_by_output and not losses.keys() <= targets.keys() <= outputs.keys():
            raise ShapeError(f"y is {listed(targets)}, and the loss is {listed(losses)}")
        if weights and not weights.keys() <= {"", *losses}:
            raise ShapeError(f"the weights are {listed(weights)}, and the loss is {listed(losses)}")
        if not self.is_by_output:
            spec = TargetSpec(weights="weights" if weights else "")
            spec = losses[""]._read(targets, weights.get(""), outputs, spec, ports)
            return (self._with_arrays(spec, outputs, ports),)
        specs = []
        for tag, loss in losses.items():
            own = tag if tag in weights else ""
            spec = TargetSpec("target" + tag, "weights" + own if own in weights else "")
            try:
                target, output = {"": targets[tag]}, {"": outputs[tag]}
                spec = loss._read(target, weights.get(own), output, spec, ports)
                specs.append(self._with_arrays(spec, output, ports))
            except (TypeError, ValueError) as error:
                error.add_note(f"This is about the output {name_in(tag)}.")
                raise
        return tuple(specs)

    def _with_arrays(
        self, spec: TargetSpec, outputs: dict[str, Output], ports: Ports
    ) -> TargetSpec:
        """An augmentation sees a target in the shape that it was given."""
        if spec.arrays or not self.augmentation:
            return spec
        target = read_target(spec.port, "", ports[spec.port], outputs, ports)
        return spec._replace(arrays=(("", target),))

    def joined_to(self, y: Any, specs: Sequence[TargetSpec]) -> tuple["Criterion", dict[str, Any]]:
        """Each loss as it is once joined to any final activation, and what it then sees, by tag."""
        outputs, terms = tagged(y), []
        for term, spec in zip(self.terms, specs, strict=True):
            if term.tag in outputs:
                loss, outputs[term.tag] = term.loss._joined_to(outputs[term.tag], spec.class_axis)
                term = term._replace(loss=loss)
            terms.append(term)
        return replace(self, terms=tuple(terms)), outputs

    def trace(
        self, outputs: dict[str, Array], specs: Sequence[TargetSpec], reports: Reports
    ) -> tuple[Array, Array]:
        """The sum of the terms, and its total weight."""
        if not self.terms:
            return literal(0), literal(0)
        if not self.is_by_output:
            return self._trace_term(0, untagged(outputs), specs[0])
        parts: list[Any] = []
        for index, term in enumerate(self.terms):
            mean, total = self._trace_term(index, outputs[term.tag], specs[index])
            reports.means[name_of(term.tag)] = mean, total
            parts.append(mean * self._entry("shares", index) if self.has_shares else mean)
        return sum(parts[1:], parts[0]), literal(BATCH)

    def _trace_term(self, index: int, y: Any, spec: TargetSpec) -> tuple[Array, Array]:
        term = self.terms[index]
        mean, total = term.loss._trace(y, spec)
        if term.factor != 1:
            mean = mean * term.factor
        if self.has_scales:
            mean = ScaleGradient()(mean, cast(self._entry("scales", index), mean.dtype))
        return mean, total

    def _entry(self, port: str, index: int) -> Array:
        return Load(Place(port, len(self.terms), index), Type((), FLOAT64))()


def as_criterion(
    given: object, outputs: Mapping[str, object], augmentation: Augmentation | None = None
) -> Criterion:
    """Checks a loss, a dict of losses or an objective, for a network with outputs of these tags."""
    if isinstance(given, Mapping) and not given:
        raise ValueError("the dict of losses is empty")
    objective = given if isinstance(given, Objective) else None
    losses = {} if objective else tagged(given)
    terms = tuple(_as_term(tag, each, outputs) for tag, each in losses.items())
    if augmentation and any(isinstance(term.loss, CalledLoss) for term in terms):
        raise TypeError(
            f"{augmentation!r} is part of the native step, where a loss that brings its own"
            " gradient does not get its targets: write the loss as a function marked @g.loss"
        )
    parts = objective, *(term.loss for term in terms), augmentation
    functions = [each for each in parts if isinstance(each, UsersFunction)]
    recordings = Recordings(functions) if functions else None
    return Criterion(terms, objective, recordings, augmentation=augmentation)


def _as_term(tag: str, given: object, outputs: Mapping[str, object]) -> Term:
    factor, loss = unscaled(given)
    if isinstance(loss, type):
        raise TypeError(f"loss must be a loss; did you mean {loss.__name__}()?")
    if not callable(loss):
        raise TypeError(
            f"loss must be callable, not {loss!r:.80}: a loss is a function of (output, target,"
            " weight), such as MeanSquaredError()"
        )
    if isinstance(loss, Objective):
        raise TypeError(f"{loss!r} is the whole loss: have it return a dict of its own")
    if isinstance(loss, Loss):
        _refuse_overrides(loss)
    else:
        loss = CalledLoss(loss)
    if not tag:
        loss._require_fits(outputs)
    elif tag not in outputs:
        raise ShapeError(f"there is a loss for {name_in(tag)}; the output is {listed(outputs)}")
    return Term(tag, loss, factor)


def _refuse_overrides(loss: Loss) -> None:
    for name in "__call__", "forward":
        method = getattr(type(loss), name, None)
        if not is_ours(method):
            raise TypeError(
                f"{type(loss).__name__}.{name} would never run in training: write a function"
                " marked @g.loss, which may call a built-in loss"
            )


def name_of(tag: str, figure: str = "loss") -> str:
    """The name in the history of one output's loss or score."""
    return f"{figure}/{name_in(tag)}" if tag else figure
