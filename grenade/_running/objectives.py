"""An objective together with the form of its data."""

from typing import Any, NamedTuple

from grenade._base.errors import ShapeError
from grenade._base.naming import grouped, listed, tagged
from grenade._base.shapes import has_time
from grenade._losses.objective import Objective
from grenade._losses.reports import Reports
from grenade._model.spec import ModelSpec
from grenade._plan import Ports, regime_for
from grenade._program import Array
from grenade._program.arguments import Argument, read_argument
from grenade._program.primitives.sources import literal
from grenade._running.batch import Batch, Form
from grenade._running.free_sizes import with_free_sizes
from grenade._running.masks import unmasked
from grenade._running.mistakes import refuse_crossed_batches
from grenade._running.samples import checked_lengths, require_windows_fit


class Aim(NamedTuple):
    objective: Objective
    arguments: Any
    """`Alternatives` as they are read, and one of the two while they are traced."""
    recordings: Any = None

    @property
    def samples(self) -> Any:
        return _count(self.arguments)

    def trace(self, net: Any, reports: Reports) -> Array:
        given = grouped({argument.port: argument.traced() for argument in self.arguments})
        terms = self.objective._terms(self.objective._call(net, *given.values()))
        batches = (argument.shape[0] for argument in self.arguments if argument.shape)
        refuse_crossed_batches(repr(self.objective), batches)
        if net._binding.run.training:
            self._check_targets_stay_put(net._binding.run.owner)
        if "loss" not in terms:
            reports.means.update({name: (x, literal(self.samples)) for name, x in terms.items()})
        first, *others = terms.values()
        return sum(others, first)

    def _check_targets_stay_put(self, spec: ModelSpec) -> None:
        images = {each.shape[-2:] for each in self.arguments if each.port.startswith("target")}
        for tag, shape in spec.outputs.items():
            if shape[-2:] in images:
                spec.check_target_stays_put(tag)


def _count(arguments: Any) -> Any:
    """What a step weighs, in an epoch or among ranks: the length of its first array."""
    return next((argument.shape[0] for argument in arguments if argument.shape), 1)


def read_for_objective(
    spec: ModelSpec, objective: Objective, x: Any, y: Any, lengths: Any
) -> tuple[Batch, Aim]:
    objective._check_y(y)
    ports: Ports = {}
    bounds: dict[str, tuple[float, float]] = {}
    x = unmasked(spec, None, {"x": x, "lengths": lengths}, "x")
    inputs, targets = _read("x", "x", x, ports), {} if y is None else _read("target", "y", y, ports)
    for tag, given in () if lengths is None else tagged(lengths).items():
        if tag not in inputs:
            raise ShapeError(f"lengths is {listed(tagged(lengths))}, and x is {listed(inputs)}")
        if len(shape := inputs[tag].shape) < 2:
            raise ShapeError(f"lengths are for a batch of sequences; x{tag} has shape {shape}")
        samples, steps = ports["x" + tag].shape[:2]
        port = "lengths" + tag
        ports[port], bounds[port] = checked_lengths(given, samples, steps, tag), (0, steps)
        if len(shape) == len(spec.inputs.get(tag, ())) + 1:
            bounds[port] = require_windows_fit(spec, tag, ports[port]), steps
        inputs[tag] = inputs[tag]._replace(lengths=port)
    if any(map(has_time, spec.outputs.values())):  # a target for each step is padded alike
        for tag, target in targets.items():
            alike = {each.lengths for each in inputs.values() if each.shape[:2] == target.shape[:2]}
            if len(alike) == 1 and len(target.shape) > 1:
                targets[tag] = target._replace(lengths=alike.pop())
    arguments = (*inputs.values(), *targets.values())
    form, size = Form(regime_for(_count(arguments), spec.dtype)), _count(arguments)
    aim = Aim(objective, with_free_sizes(arguments, ports, spec))
    return Batch(ports, form, size, {}, bounds=bounds), aim


def _read(port: str, name: str, given: Any, ports: Ports) -> dict[str, Argument]:
    if not (arrays := tagged(given)):
        raise ValueError(f"{name} is an empty dict")
    return {tag: read_argument(port + tag, x, ports, name + tag) for tag, x in arrays.items()}
