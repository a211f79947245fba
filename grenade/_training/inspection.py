"""`Trainer.inspect`: one batch's figures for every layer, and what they point to."""

import contextlib
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from grenade._base.errors import DivergenceError
from grenade._base.shapes import is_image
from grenade._base.types import Floats
from grenade._batch.batch import Batch
from grenade._model.tree import Node
from grenade._plan import Ports
from grenade._running import calls, probing, programs
from grenade._tools.summary import tabulate
from grenade._training.step import TrainStep
from grenade.layers import Sigmoid, Tanh
from grenade.layers._block import brief

_HEADINGS = "", "layer", "mean", "spread", "dead", "saturated", "gradient", "update", ""
_ALIGNMENT = "<<>>>>>><"

_LARGEST_INPUT, _SMALLEST_INPUT = 20.0, 1e-3  # as a column's root mean square
_MOST_DEAD, _MOST_SATURATED = 0.8, 0.5
_LARGEST_UPDATE, _SMALLEST_UPDATE = 0.7, 1e-6
_FAINTEST_WEIGHTS = 0.3  # as a norm, which a layer's default scheme makes 0.5 or more
_WEAKEST_GRADIENT = 1e-3  # against the strongest layer's
_FEWEST_OBSERVATIONS = 8  # with fewer, a healthy unit may be zero in all


@dataclass(frozen=True)
class LayerInspection:
    """One row of an `Inspection`. A figure that does not apply to the layer is None.

    Attributes:
        name: As in `summary`, or "input".
        layer: Its constructor call.
        mean: The mean of its outputs.
        spread: Their standard deviation.
        dead: The share of its units that are zero for every sample.
        saturated: The share of its outputs that lie where a sigmoid or tanh is flat.
        gradient: The norm of the gradient of its own parameters.
        update: The norm of the change that a step would make to those, over their norm.
        problem: What looks wrong, if anything does.

    Examples:
        >>> net = g.Network(2, g.FullyConnected(2, 2), g.Relu())
        >>> trainer = g.Trainer(net, g.SGD(0.1), g.Huber())
        >>> row = trainer.inspect(np.eye(2), np.eye(2))["1"]
        >>> row.layer, row.gradient
        ('Relu()', None)
    """

    name: str
    layer: str
    mean: float | None = None
    spread: float | None = None
    dead: float | None = None
    saturated: float | None = None
    gradient: float | None = None
    update: float | None = None
    problem: str = ""


@dataclass(frozen=True, repr=False)
class Inspection:
    """The result of `Trainer.inspect`. It prints as a table, and its rows are indexed by name.

    Attributes:
        loss: The loss on the batch.
        layers: A row for the input, and for each layer and part.
        advice: The likeliest cause of the problems that are marked, and what to try.

    Examples:
        >>> net = g.Network(2, g.FullyConnected(2, 2), g.Relu())
        >>> trainer = g.Trainer(net, g.SGD(0.1), g.Huber())
        >>> [row.name for row in trainer.inspect(np.eye(2), np.eye(2))]
        ['input', '0', '1']
    """

    loss: float
    layers: tuple[LayerInspection, ...]
    advice: str = ""

    def __iter__(self) -> Iterator[LayerInspection]:
        return iter(self.layers)

    def __getitem__(self, name: str) -> LayerInspection:
        return {row.name: row for row in reversed(self.layers)}[name]

    def __repr__(self) -> str:
        return f"{tabulate([_HEADINGS, *map(_cells, self)], _ALIGNMENT)}\n{self._verdict}"

    def _repr_html_(self) -> str:
        from html import escape

        def line(tag: str, cells: tuple[str, ...], style: str = "") -> str:
            left = ' style="text-align: left; white-space: pre"'
            inner = (
                f"<{tag}{left if side == '<' else ''}>{escape(cell)}</{tag}>"
                for side, cell in zip(_ALIGNMENT, cells, strict=True)
            )
            return f"<tr{style}>{''.join(inner)}</tr>"

        marked = ' style="background: #f553"'
        rows = "".join(line("td", _cells(row), marked if row.problem else "") for row in self)
        table = f"<table>{line('th', _HEADINGS)}{rows}</table><p>{escape(self._verdict)}</p>"
        return f'<div class="tex2jax_ignore">{table}</div>'

    @property
    def _verdict(self) -> str:
        loss = f"{self.loss:.4g}" if math.isfinite(self.loss) else self.loss
        return f"The loss is {loss}. {self.advice or 'Nothing looks wrong.'}"


def _cells(row: LayerInspection) -> tuple[str, ...]:
    figures = row.mean, row.spread, row.dead, row.saturated, row.gradient, row.update
    formats = ".3g", ".3g", ".0%", ".0%", ".1e", ".1e"
    shown = ("" if x is None else format(x, f) for x, f in zip(figures, formats, strict=True))
    indent = "  " * row.name.count(".")
    return row.name, indent + row.layer, *shown, row.problem and f"<- {row.problem}"


@dataclass
class Measured:
    """The figures of one layer, over all its calls."""

    node: Node
    inputs: list[Floats] = field(default_factory=list)
    outputs: list[Floats] = field(default_factory=list)
    """Each input and output is (observations, units)."""
    spoils_gradient: bool = False
    """Whether the gradient is finite at its output, and not at its input."""
    weights: float | None = None
    gradient: float | None = None
    change: float | None = None
    """The weights, gradient and change are norms, over the layer's own parameters."""


@dataclass
class Measurements:
    loss: float
    layers: dict[Node, Measured]
    """In the order in which they finish, so that a part comes before its module."""
    root: Node
    takes_indices: bool


def measure(step: TrainStep, batch: Batch) -> Measurements:
    """Runs one batch both ways, and a step on a copy of the weights."""
    weights, spec, feed = step.weights, step.weights.spec, step.feed(batch)
    if not feed.count:
        raise ValueError("an inspection needs at least one sample, and x has none")
    plan, layer_calls = programs.compiled(probing.both_passes, spec, feed.spec, step.criterion)
    plan.run(ports := weights.ports | feed.ports)
    layers: dict[Node, Measured] = {}
    for call in layer_calls:
        own = layers.setdefault(call.node, Measured(call.node))
        own.inputs += [_by_unit(probe, ports) for probe in call.inputs]
        own.outputs += [_by_unit(probe, ports) for probe in call.outputs.values()]
        is_sound, stays_sound = (
            all(np.isfinite(probe.whole(ports)).all() for probe in probes)
            for probes in (call.output_gradients, call.input_gradients)
        )
        own.spoils_gradient |= is_sound and not stays_sound
    before, after = spec.parameters, _stepped(step, batch)
    gradients = calls.loss_gradients(weights, feed, step.criterion)
    for node in spec.nodes:
        own = layers.setdefault(node, Measured(node))
        keys = [node.key(name) for name, d in node.declarations.items() if d.role == "parameter"]
        arrays = [before.view(weights.parameters, key) for key in keys]
        own.weights = _norm(arrays) if keys else None
        if keys and not node.frozen:
            own.gradient = _norm(gradients[key] for key in keys)
            if after is not None:
                own.change = _norm(
                    before.view(after, k) - a for k, a in zip(keys, arrays, strict=True)
                )
    return Measurements(ports["loss"].item(0), layers, spec.root, spec.takes_indices)


def _stepped(step: TrainStep, batch: Batch) -> Floats | None:
    """The parameters after a step, unless that diverges."""
    copy = TrainStep(step.weights, step.settings._replace(average=None))
    with contextlib.suppress(DivergenceError):
        copy(batch)
        return copy.weights.parameters
    return None


def _by_unit(probe: probing.Probe, ports: Ports) -> Floats:
    """A unit is an image's channel, or else a place on the last axis."""
    x: Any = probe.real(ports)
    if all(isinstance(size, int) for size in probe.shape) and is_image(probe.shape):  # type: ignore[arg-type]
        x = x.swapaxes(-3, -1)
    has_units = probe.shape and isinstance(probe.shape[-1], int) and x.size
    x = x.reshape(-1, x.shape[-1] if has_units else 1)
    return x.data[~np.ma.getmaskarray(x).any(1)]  # type: ignore[no-any-return]


def _norm(arrays: Iterable[Floats]) -> float:
    return math.hypot(*(float(np.linalg.norm(np.ravel(a).astype(float))) for a in arrays))


class Finding(NamedTuple):
    node: Node | None
    """None for the input."""
    problem: str
    advice: str


def diagnosed(found: Measurements) -> Inspection:
    """Each check marks rows and gives advice. The first to fire is taken for the cause."""
    checks = _input_scale, _update_size, _dead_units, _saturation, _weak_gradients
    with np.errstate(all="ignore"):
        findings = [*not_finite(found)] or [each for check in checks for each in check(found)]
        problems = {each.node: each.problem for each in reversed(findings)}
        inputs = _inputs(found)
        rows = [LayerInspection("input", "", *_moments(inputs), problem=problems.get(None, ""))]
        rows += [
            _row(found.layers[n], problems.get(n, "")) for n in found.root.walk() if n.position
        ]
    return Inspection(found.loss, tuple(rows), findings[0].advice if findings else "")


def _row(own: Measured, problem: str) -> LayerInspection:
    figures = *_moments(own.outputs), _dead(own), _saturated(own), own.gradient, _update(own)
    return LayerInspection(own.node.position, brief(own.node.layer), *figures, problem)


def _inputs(found: Measurements) -> list[Floats]:
    return found.layers[found.root].inputs


def _joined(arrays: list[Floats]) -> Floats:
    return np.concatenate([np.empty(0), *map(np.ravel, arrays)])


def _moments(arrays: list[Floats]) -> tuple[float | None, float | None]:
    return (float(x.mean()), float(x.std())) if (x := _joined(arrays)).size else (None, None)


def _dead(own: Measured) -> float | None:
    units = [~y.any(0) for y in own.outputs if len(y) >= _FEWEST_OBSERVATIONS]
    return float(np.concatenate(units).mean()) if units else None


def _saturated(own: Measured) -> float | None:
    if not isinstance(own.node.layer, Sigmoid | Tanh) or not (y := _joined(own.outputs)).size:
        return None
    return float(np.mean(abs(2 * y - 1 if isinstance(own.node.layer, Sigmoid) else y) > 0.98))


def _update(own: Measured) -> float | None:
    return own.change / own.weights if own.change is not None and own.weights else None


def _first_bad(arrays: list[Floats]) -> str:
    bad = (x := _joined(arrays))[~np.isfinite(x)]
    return "" if not bad.size else "NaN" if np.isnan(bad[0]) else str(bad[0])


def not_finite(found: Measurements) -> Iterator[Finding]:
    """The place where the first such value arises, if there is one."""
    layers = [own for own in found.layers.values() if own.node.position]
    if bad := _first_bad(_inputs(found)):
        yield Finding(None, f"holds {bad}", f"The input holds {bad}.")
    elif own := next((own for own in layers if _first_bad(own.outputs)), None):
        bad = _first_bad(own.outputs)
        while _first_bad(own.inputs) and (maker := _caller(own, layers)):
            own = maker  # whose own code made it, before it called this part
        how = "" if math.isfinite(own.weights or 0) else "has weights that are not finite, and "
        advice = f"{own.node.place} {how}gives the first {bad}"
        yield Finding(own.node, f"the first {bad}", f"L{advice[1:]}.")
    elif not math.isfinite(found.loss):
        advice = "Every output is finite, so look at the targets and at the loss itself."
        yield Finding(found.root, "", advice)
    elif spoilers := [
        own for own in layers if own.spoils_gradient or not math.isfinite(own.gradient or 0)
    ]:
        inner = [own for own in spoilers if not any(_caller(it, [own]) for it in spoilers)]
        node = ([own for own in inner if own.spoils_gradient] or inner)[-1].node
        advice = f"{node.place} gives the first gradient that is not finite, as np.sqrt does at 0"
        yield Finding(node, "the first gradient that is not finite", f"L{advice[1:]}.")


def _caller(own: Measured, layers: list[Measured]) -> Measured | None:
    """The innermost of the layers that it is a part of."""
    path = own.node.position
    return next((each for each in layers if path.startswith(f"{each.node.position}.")), None)


def _input_scale(found: Measurements) -> Iterator[Finding]:
    for x in _inputs(found):
        are_indices = found.takes_indices and (x == np.floor(x)).all()
        sizes = np.sqrt(np.mean(np.square(x, dtype=float), 0)) if len(x) else np.zeros(1)
        largest = 0 if are_indices else sizes.max()
        if largest > _LARGEST_INPUT or 0 < largest < _SMALLEST_INPUT:
            advice = (
                f"The input is unscaled: feature {sizes.argmax()} is about {largest:.2g} in size."
                " Subtract each feature's mean, and divide by its standard deviation."
            )
            yield Finding(None, "unscaled", advice)


def _update_size(found: Measurements) -> Iterator[Finding]:
    updates = {n: u for n, own in found.layers.items() if (u := _update(own)) is not None}
    # Weights that start near zero move far at any rate.
    sizeable = [u for n, u in updates.items() if (found.layers[n].weights or 0) > _FAINTEST_WEIGHTS]
    if max(sizeable, default=0) > _LARGEST_UPDATE:
        advice = (
            f"The rate is too high: one step changes a layer's weights by"
            f" {max(updates.values()):.2g} times their size, where 0.001 to 0.1 is usual. Lower it,"
            " or try find_rate."
        )
        too_large = (node for node, update in updates.items() if update > _LARGEST_UPDATE)
        yield from (Finding(node, "the rate is too high", advice) for node in too_large)
    elif updates and 0 < max(updates.values()) < _SMALLEST_UPDATE:
        advice = (
            "The rate is too low: a step barely changes any weight. Raise it, or try find_rate."
        )
        yield from (Finding(node, "the rate is too low", advice) for node in updates)


def _dead_units(found: Measurements) -> Iterator[Finding]:
    for node, own in found.layers.items():
        arrives_dead = all(x.size and (~x.any(0)).mean() > _MOST_DEAD for x in own.inputs)
        is_activation = node.position and not node.children and not node.declarations
        if is_activation and not arrives_dead and (share := _dead(own) or 0) > _MOST_DEAD:
            advice = (
                f"In {node.place}, {share:.0%} of the units are dead: zero for every sample, and"
                " so given no gradient. Start again at a lower rate, or use LeakyRelu."
            )
            yield Finding(node, "dead", advice)


def _saturation(found: Measurements) -> Iterator[Finding]:
    last = found.root.children[-1:]  # where confidence is the aim
    for node, own in found.layers.items():
        if node not in last and (share := _saturated(own) or 0) > _MOST_SATURATED:
            advice = (
                f"In {node.place}, {share:.0%} of the outputs are saturated, and pass little"
                " gradient. Scale what it is given, or put a LayerNorm before it."
            )
            yield Finding(node, "saturated", advice)


def _weak_gradients(found: Measurements) -> Iterator[Finding]:
    norms = {node: own.gradient for node, own in found.layers.items() if own.gradient is not None}
    strongest = max(norms.values(), default=0)
    weak = [node for node, norm in norms.items() if 0 < norm < _WEAKEST_GRADIENT * strongest]
    if weak and weak[0] is next(iter(norms)):
        saturating = sum(isinstance(node.layer, Sigmoid | Tanh) for node in found.layers)
        through = f" through {saturating} sigmoids or tanhs" if saturating > 1 else ""
        advice = (
            f"The gradient vanishes{through}: that of {weak[0].place} is"
            f" {norms[weak[0]] / strongest:.0e} of the largest. Use Relu, Residual or LayerNorm."
        )
        yield from (Finding(node, "vanishing gradient", advice) for node in weak)
    for node, norm in norms.items():
        if not norm and strongest:
            advice = f"No gradient reaches {node.place}: it is unused, or what follows it is zero."
            yield Finding(node, "no gradient", advice)
