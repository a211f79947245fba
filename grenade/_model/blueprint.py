"""All that follows from a layer's description and its input shape, worked out once."""

from collections.abc import Hashable, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from grenade._base.caching import cached_property
from grenade._base.errors import ShapeError
from grenade._base.naming import tagged, untagged
from grenade._base.shapes import Inputs, Shape, as_inputs, has_time
from grenade._base.tensors import Entry, Layout
from grenade._base.types import FLOAT32, FloatType
from grenade._losses.reports import Reports
from grenade._model.binding import Binding
from grenade._model.tree import Description, Node, as_output
from grenade._program import Array, Equation, Trace
from grenade._program.provenance import with_pixels_of
from grenade._running.run import Run
from grenade._running.signature import Signature, traced_inputs
from grenade._running.streaming import why_no_state
from grenade._running.weights import Weights


class Survey(NamedTuple):
    root: Node
    run: Run
    equations: list[Equation]
    reports: tuple[str, ...] = ()
    depends_on_mode: bool = False
    moved_outputs: Mapping[str, str] = MappingProxyType({})
    """For each output whose pixels training moves at random, the place of the layer that does."""


def survey(description: Description, shape: Inputs, dtype: FloatType = FLOAT32) -> Survey:
    """Traces a layer to learn its shapes, or its mistakes. It allocates no weights."""
    root, run = Node(description), Run(None, training=True)
    for number, node in enumerate(root.walk()):
        node.number = number
    with Trace(dtype, is_survey=True) as trace, Reports().collecting() as reports:
        inputs: dict[str, Shape] = tagged(shape)
        padded = [tag for tag, each in inputs.items() if has_time(each)]
        outputs = tagged(as_output(root, run, traced_inputs(inputs, dtype, padded)))
    if trace.depends_on_mode:
        with Trace(dtype, is_survey=True):
            as_output(root, Run(None, training=False), traced_inputs(inputs, dtype, padded))
    moved = _moved_outputs(run.moved_by, trace.equations, outputs) if run.moved_by else {}
    return Survey(root, run, trace.equations, tuple(reports.numbers), trace.depends_on_mode, moved)


def _moved_outputs(
    images: dict[Array, str], equations: list[Equation], outputs: dict[str, Array]
) -> dict[str, str]:
    """Those that keep the pixels all the way, or that come back to their height and width."""
    by_size = {image.shape[-2:]: place for image, place in images.items()}
    by_flow = with_pixels_of(images, equations)
    places = {tag: by_flow.get(y) or by_size.get(y.shape[-2:]) for tag, y in outputs.items()}
    return {tag: place for tag, place in places.items() if place}


class Unplaced(NamedTuple):
    """In place of a shape, for a part that cannot run alone: what each of its nodes was given."""

    inputs: tuple[dict[str, Shape], ...]

    def survey(self, description: Description) -> Survey:
        root = Node(description)
        for node, inputs in zip(root.walk(), self.inputs, strict=True):
            node.inputs = inputs
        return Survey(root, Run(None, training=True), [])


class Blueprint(Signature):
    """A layer without its weights."""

    def __init__(
        self, description: Description, shape: Inputs | Unplaced, dtype: FloatType, precision: str
    ) -> None:
        self.description, self.dtype, self.precision = description, dtype, precision
        self.shape: Any = shape
        """As `initialized` takes it."""
        if isinstance(shape, Unplaced):
            found, self.inputs = shape.survey(description), {}
        else:
            found = survey(description, shape, dtype)
            self.inputs = found.root.inputs
        self.root, run, self.reports = found.root, found.run, found.reports
        self._moved_outputs = found.moved_outputs
        self.outputs, self.nodes = self.root.outputs, list(self.root.walk())
        self._parts: dict[int, tuple[Blueprint, slice, slice]] = {}
        declared = [
            (node.key(name), declaration, node)
            for node in self.nodes
            for name, declaration in node.declarations.items()
        ]
        self.parameters, self.buffers = (
            Layout(
                (k, Entry(d.shape, None, d.transposed)) for k, d, _ in declared if d.role == role
            )
            for role in ("parameter", "buffer")
        )
        self.frozen = frozenset(key for key, d, node in declared if node.frozen or d.frozen)
        self.tables = {key: d.table for key, d, node in declared if d.table and not node.frozen}
        self.state = Layout((key, Entry(x.shape, None)) for key, x in run.final_state.items())  # type: ignore[arg-type]
        self.computes_first_state = bool(run.fresh_state)
        self.statistics = tuple(tracked for tracked, _ in run.statistics)
        super().__init__(found.equations, found.depends_on_mode)

    def __reduce__(self) -> tuple[type["Blueprint"], tuple[object, ...]]:
        return Blueprint, self.settings

    def apply(self, run: Run, x: Any) -> Any:
        return as_output(self.root, run, x)

    def bound(self, run: Run) -> Any:
        return Binding(self.root, run).layer

    @property
    def settings(self) -> tuple[Description, Any, FloatType, str]:
        return self.description._portable(), self.shape, self.dtype, self.precision

    @cached_property
    def structure(self) -> Hashable:
        """Equal for blueprints that compute the same function of their weights."""
        return self.description._structure(), tuple(self.inputs.items()), self.dtype

    @cached_property
    def _with_time(self) -> "Blueprint":
        if not self.inputs.get("") or (len(self.input_shape) == 1 and not self.takes_indices):
            raise ShapeError("the network cannot run a step at a time: it takes no sequence")
        try:
            shape = ("time", *self.input_shape[1:])
            return Blueprint(self.description._over(shape), shape, self.dtype, self.precision)
        except ShapeError as error:
            raise ShapeError(f"the network cannot run a step at a time: {error}") from None

    @property
    def over_time(self) -> "Blueprint":
        """The same network on sequences of any length."""
        return self if self.has_time else self._with_time

    @cached_property
    def _why_no_state(self) -> str | None:
        try:
            return why_no_state(self.over_time)
        except (TypeError, ValueError, IndexError):  # its code needs a fixed number of steps
            return None

    def check_carries_state(self) -> None:
        if self._why_no_state:
            raise ShapeError(self._why_no_state, fix="run whole sequences, without state=")

    def check_target_stays_put(self, output: str) -> None:
        for tag, place in self._moved_outputs.items():
            if output in ("", tag):
                raise ValueError(
                    f"{place} moves the pixels of each input, and so those of the output{tag}, but"
                    " not those of its target: take it out of the network, and flip or shift x and"
                    " y together in an iterable of batches"
                )

    def part(self, weights: "Weights[Blueprint]", index: int) -> "Weights[Blueprint]":
        """Views of the arrays of one part of a block."""
        if index not in self._parts:
            self._parts[index] = self._part(self.root.children[index])
        own, parameters, buffers = self._parts[index]
        node, untrained, slots = self.root.children[index], weights.untrained, parameters
        if untrained:
            untrained = frozenset(k for k in own.parameters.entries if node.key(k) in untrained)
            slots = _span(node, weights.slot_layout, own.parameters_without(untrained))
        return weights._replace(
            blueprint=own,
            parameters=weights.parameters[parameters],
            buffers=weights.buffers[buffers],
            columns={},
            slots={name: slot[slots] for name, slot in weights.slots.items()},
            untrained=untrained,
        )

    def _part(self, node: Node) -> tuple["Blueprint", slice, slice]:
        """With where its parameters and buffers are."""
        try:
            own = Blueprint(
                node.layer, as_inputs(untagged(node.inputs)), self.dtype, self.precision
            )
        except (TypeError, ValueError, IndexError):  # it was given, or gives, more than samples
            shapes = Unplaced(tuple(each.inputs for each in node.walk()))
            own = Blueprint(node.layer, shapes, self.dtype, self.precision)

        parameters = _span(node, self.parameters, own.parameters)
        return own, parameters, _span(node, self.buffers, own.buffers)


def _span(node: Node, whole: Layout, part: Layout) -> slice:
    """Where the arrays of a part lie among those of the block that it is in."""
    for key, entry in part.entries.items():
        if entry.offset is not None:
            start = whole.entries[node.key(key)].offset or 0
            return slice(start, start + part.size)
    return slice(0, 0)
