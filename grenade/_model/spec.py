"""ModelSpec: the shapes and layouts that follow from a description and its input shape."""

import bisect
import functools
from collections.abc import Hashable, Iterable, Mapping
from types import MappingProxyType
from typing import Any

from grenade._base.caching import Caching, cached_property
from grenade._base.errors import ShapeError
from grenade._base.naming import listed, tagged, untagged
from grenade._base.shapes import Inputs, Shape, as_inputs, has_time, sizes_of
from grenade._base.sizes import (
    Extent,
    Size,
    evaluate,
    exact_size,
    symbol,
    symbols_in,
    volume,
)
from grenade._base.tensors import Entry, Layout
from grenade._base.types import FloatType
from grenade._model import matrices
from grenade._model.binding import Binding
from grenade._model.matrices import Matrices
from grenade._model.run import Run
from grenade._model.shape_inference import Unplaced, infer_shapes, traced_inputs
from grenade._model.tree import Description, as_output
from grenade._optim.rule import Rules
from grenade._plan import PlanOptions
from grenade._program import Array, Equation, Trace
from grenade._program.packing import MatrixUse, matrix_uses
from grenade._program.primitives.callbacks import PythonCall
from grenade._program.primitives.normalization import NormalizeBatch
from grenade._program.primitives.padding import masked
from grenade._program.primitives.sequences import SlideLengths
from grenade._program.primitives.sources import Load, store
from grenade._program.provenance import reads_exactly
from grenade._program.streaming import Obstacle, Streamed, streamed
from grenade._program.timing import has_steps
from grenade._program.trace import flattened, present
from grenade._program.types import sizes

_OUTGROWS_STATE = "it needs more of the earlier steps than the state holds"


class ModelSpec(Caching):
    """A layer without its weights. Every update of a network shares one, and so its plans."""

    inputs: dict[str, Shape]
    outputs: dict[str, Shape]
    """The shapes of both are by tag. A part of a module that cannot run alone has none."""

    def __init__(
        self,
        description: Description,
        shape: Inputs | Unplaced,
        dtype: FloatType,
        precision: str,
        in_int8: Mapping[str, bool] = MappingProxyType({}),
        *,
        is_new: bool = False,
    ) -> None:
        """A network that `is_new` is also refused the mistakes that a saved one may have.

        `in_int8` has the parameters that are quantized, and whether each has a row for each output.
        """
        super().__init__()
        self.description, self.dtype, self.precision = description, dtype, precision
        self.shape: Any = shape
        """As `initialized` takes it."""
        if isinstance(shape, Unplaced):
            found, self.inputs = shape.infer_shapes(description), {}
        else:
            found = infer_shapes(description, shape, dtype, is_new=is_new)
            self.inputs = found.root.inputs
        self.root, run, self.reports = found.root, found.run, found.reports
        self._moved_outputs = found.moved_outputs
        self.outputs, self.nodes = self.root.outputs, list(self.root.walk())
        self._parts: dict[int, ModelSpec] = {}
        declared = [
            (node.key(name), declaration, node)
            for node in self.nodes
            for name, declaration in node.declarations.items()
        ]
        self.parameters, self.buffers = (
            Layout(
                ((k, Entry(d.shape, None, d.transposed)) for k, d, _ in declared if d.role == role),
                frozenset(in_int8),
            )
            for role in ("parameter", "buffer")
        )
        self.in_int8 = dict(in_int8)
        self._matrix_uses = [*matrix_uses(found.inference_equations)]
        self.frozen = frozenset(key for key, d, node in declared if node.frozen or d.frozen)
        self.tables = {key: d.table for key, d, node in declared if d.table and not node.frozen}
        self.state = Layout((key, Entry(x.shape, None)) for key, x in run.final_state.items())  # type: ignore[arg-type]
        self.computes_first_state = bool(run.fresh_state)
        self.statistics = tuple(tracked for tracked, _ in run.statistics)
        self._depends_on_mode = found.depends_on_mode
        self.has_time = any(map(has_time, self.inputs.values()))
        self.gradients = Layout(self.parameters.entries.items(), self.frozen.union(self.tables))
        equations = [*flattened(found.equations)]
        self.takes_indices = any(map(reads_exactly, equations))
        self.calls_python = any(isinstance(e.primitive, PythonCall) for e in equations)
        self.is_random = any(equation.primitive.is_random for equation in equations)
        self.needs_two_samples = next((e.place for e in equations if _normalizes_numbers(e)), "")
        """The place of any BatchNorm that has only one value of each feature from a sample."""
        results = (equation.outputs[0] for equation in equations if equation.outputs)
        types = {y.type for y in results if y is not None and y.type.batch}
        self._shapes = {sizes(each.all_axes[1:]) for each in types}
        self.cuts_steps = any(
            isinstance(primitive, SlideLengths) and not primitive.is_window
            for primitive, *_ in equations
        )

    def __reduce__(self) -> tuple[type["ModelSpec"], tuple[object, ...]]:
        return ModelSpec, self.settings

    @cached_property
    def _parameter_uses(self) -> list[tuple[str, MatrixUse]]:
        return matrices.parameter_uses(self._matrix_uses, self.parameters)

    @property
    def quantizable(self) -> dict[str, bool]:
        """The matrices of products and look-ups, as `in_int8` would list them."""
        uses = self._parameter_uses
        return matrices.orientations((key, use) for key, use in uses if use.kind != "convolution")

    @cached_property
    def quantized(self) -> Matrices:
        return matrices.in_int8(self.in_int8, self.parameters)

    @cached_property
    def packable(self) -> Matrices:
        """The float matrices that inference gains by packing."""
        uses = ((key, use) for key, use in self._parameter_uses if use.kind != "look-up")
        chosen = {} if self.precision == "int8" else matrices.orientations(uses)
        return matrices.in_floats(chosen, self.parameters, self.dtype)

    def packable_for(self, batch: PlanOptions) -> Matrices:
        """One row reads a matrix only once, and many images do better interleaved."""
        keys = {
            key
            for key, use in self._parameter_uses
            if not (batch.many if use.kind == "convolution" else batch.one and use.has_one_row)
        }
        return {key: matrix for key, matrix in self.packable.items() if key in keys}

    def apply(self, run: Run, x: Any) -> Any:
        """Traces the layer."""
        return as_output(self.root, run, x)

    def bound(self, run: Run) -> Any:
        """The network, as an objective gets it."""
        return Binding(self.root, run).layer

    @property
    def settings(self) -> tuple[Description, Any, FloatType, str, dict[str, bool]]:
        """Equal where equal weights would give the same results."""
        return self.description._portable(), self.shape, self.dtype, self.precision, self.in_int8

    @cached_property
    def structure(self) -> Hashable:
        """Equal for specs that compute the same function of their weights."""
        return self.description._structure(), tuple(self.inputs.items()), self.dtype

    @cached_property
    def _with_time(self) -> "ModelSpec":
        if not self.inputs.get("") or (len(self.input_shape) == 1 and not self.takes_indices):
            raise ShapeError("the network cannot run a step at a time: it takes no sequence")
        try:
            shape = ("time", *self.input_shape[1:])
            settings = self.dtype, self.precision, self.in_int8
            return ModelSpec(self.description._over(shape), shape, *settings)
        except ShapeError as error:
            raise ShapeError(f"the network cannot run a step at a time: {error}") from None

    @property
    def over_time(self) -> "ModelSpec":
        """The same network on sequences of any length."""
        return self if self.has_time else self._with_time

    @cached_property
    def _why_no_state(self) -> str | None:
        """What would give each step as if the sequence began with this call, against expectation.

        A layer that looks ahead, or sums the steps up, is understood to see this call's alone.
        """
        try:
            program = self.over_time.cached(("streamed", True), ModelSpec._streamed, True)
        except (TypeError, ValueError, IndexError):  # its code needs a fixed number of steps
            return None
        found = [Obstacle(equation, _OUTGROWS_STATE) for equation in program.remembering]
        found += [each for each in program.obstacles if each.equation.primitive.looks_back]
        return next((str(o) for o in found if any(map(has_steps, o.equation.outputs))), None)

    def check_carries_state(self) -> None:
        """Raises if a call that goes on from an earlier one's state would be wrong."""
        if self._why_no_state:
            raise ShapeError(self._why_no_state, fix="run whole sequences, without state=")

    def check_target_stays_put(self, output: str) -> None:
        """Raises if training moves that output's pixels at random, as no target would follow."""
        for tag, place in self._moved_outputs.items():
            if output in ("", tag):
                raise ValueError(
                    f"{place} moves the pixels of each input, and so those of the output{tag}, but"
                    " not those of its target: take it out of the network, and move x and y"
                    " together with Trainer(..., augment=[...])"
                )

    @property
    def input_shape(self) -> Shape:
        """For what can be done only with one input."""
        return _only(self.inputs, "input")

    @property
    def output_shape(self) -> Shape:
        return _only(self.outputs, "output")

    def new_run(self, *, training: bool, has_state: bool = False) -> Run:
        return Run(self, training=training, has_state=has_state)

    def inference(self, *, padded: Iterable[str] = ()) -> list[Equation]:
        """A trace to ask questions of, in which the inputs with those tags have lengths."""
        with Trace(self.dtype) as trace:
            self.apply(self.new_run(training=False), traced_inputs(self.inputs, self.dtype, padded))
        return trace.equations

    @cached_property
    def is_random_in_inference(self) -> bool:
        if not self.inputs or not (self.is_random or self._depends_on_mode):
            return False
        return any(equation.primitive.is_random for equation in flattened(self.inference()))

    def untrained_by(self, rules: Rules) -> frozenset[str]:
        """The parameters that are frozen, or that the rules hold fixed."""
        if rules.default is not None and not rules.patterns:
            return self.frozen
        return self.cached(("untrained", rules), ModelSpec._untrained_by, rules)

    def _untrained_by(self, rules: Rules) -> frozenset[str]:
        assigned = rules.assigned(self.parameters.entries)
        return self.frozen.union(key for key, rule in assigned.items() if rule is None)

    def parameters_without(self, keys: frozenset[str]) -> Layout:
        if not keys:
            return self.parameters
        return self.cached(keys, lambda _: Layout(self.parameters.entries.items(), keys))

    @cached_property
    def fewest_steps(self) -> dict[str, int]:
        """For each input with a time axis, the shortest in which every window over it fits."""
        free = {size for shape in self._shapes for size in shape}
        return {tag: _least_steps(free, tag) for tag, s in self.inputs.items() if has_time(s)}

    def shortest_length(self, tag: str) -> int:
        """The fewest real steps of an input of which every window over them leaves one."""
        return self.cached(("shortest", tag), ModelSpec._shortest_length, tag)

    def _shortest_length(self, tag: str) -> int:
        lengths: dict[Array | None, Extent] = {}
        windowed: list[Extent] = []
        for primitive, inputs, outputs, *_ in self.inference(padded=[tag]):
            if isinstance(primitive, Load) and primitive.place.port == "lengths" + tag:
                lengths[outputs[0]] = symbol("time" + tag)
            elif isinstance(primitive, SlideLengths) and inputs[0] in lengths:
                lengths[outputs[0]] = primitive.slid(lengths[inputs[0]])
                if primitive.is_window:  # a slice may leave nothing, as in NumPy
                    windowed.append(lengths[outputs[0]])
        return _least_steps(windowed, tag)

    def takes_lengths(self, tag: str) -> bool:
        shape = self.inputs[tag]
        return len(shape) > 1 or has_time(shape) or (len(shape) == 1 and self.takes_indices)

    def has_steps(self, output: str) -> bool:
        return has_time(self.outputs[output])

    def source_of_steps(self, output: str) -> str | None:
        """The tag of the input whose steps an output has, if any."""
        first = tuple(map(exact_size, sizes_of(self.outputs.get(output, ()))[:1]))
        for tag, shape in self.inputs.items():
            if shape and first == (symbol("time" + tag) if has_time(shape) else shape[0],):
                return tag
        return None

    @cached_property
    def _widths(self) -> set[Extent]:
        widths = {volume(shape) for shape in self._shapes}
        fixed = max([1, *(width for width in widths if isinstance(width, int))])
        return {fixed, *(width for width in widths if isinstance(width, Size))}

    def widest(self, known: Mapping[str, int]) -> int:
        """The most elements that any array holds of one sample, given the free sizes."""
        return max(evaluate(width, known) for width in self._widths)

    def state_layout(self, batch: int | None) -> Layout:
        """Each layer's state for the whole batch, or for one sample with no batch axis."""
        return self.state if batch is None else _batched(self.state, batch)

    def streamed(self, *, has_state: bool = False) -> Streamed:
        """The program for a stream, from the ports "x" to "y". Raises if a layer looks ahead."""
        program = self.cached(("streamed", has_state), ModelSpec._streamed, has_state)
        if program.obstacles:
            raise ShapeError(str(program.obstacles[0]))
        return program

    def _streamed(self, has_state: bool) -> Streamed:
        with Trace(self.dtype) as trace:
            run = self.new_run(training=False, has_state=has_state)
            y = self.apply(run, traced_inputs(self.inputs, self.dtype, ()))
            for tag, each in tagged(y).items():
                store("y" + tag, masked(each))
        return streamed(trace, run.first_state.values())

    def check_steps_by_state(self) -> None:
        """Raises unless the state is all that a stream would remember."""
        for equation in self.streamed(has_state=True).remembering:
            problem = str(Obstacle(equation, _OUTGROWS_STATE))
            raise ShapeError(problem, fix="use the network's stream()")

    def part(self, index: int) -> "ModelSpec":
        """The spec of one of its parts."""
        if index not in self._parts:
            node = self.root.children[index]
            try:
                shape = as_inputs(untagged(node.inputs))
                self._parts[index] = ModelSpec(node.layer, shape, self.dtype, self.precision)
            except (TypeError, ValueError, IndexError):  # it takes or gives more than samples
                shapes = Unplaced(tuple(each.inputs for each in node.walk()))
                self._parts[index] = ModelSpec(node.layer, shapes, self.dtype, self.precision)
        return self._parts[index]


def _normalizes_numbers(equation: Equation) -> bool:
    primitive = equation.primitive
    if (
        not isinstance(primitive, NormalizeBatch) or equation.inputs[3] is not None
    ):  # a running mean
        return False
    x = present(equation.inputs)[0]
    return len(x.type.batch) == 1 and x.size == x.shape[primitive.axis]


def _only(shapes: dict[str, Shape], noun: str) -> Shape:
    if "" not in shapes:
        raise TypeError(f"this needs a network with one {noun}, not {listed(shapes)}")
    return shapes[""]


def _least_steps(extents: Iterable[Extent], tag: str) -> int:
    free = {size for size in extents if symbols_in(size) == {"time" + tag}}

    def suffices(steps: int) -> bool:
        return all(evaluate(size, {"time" + tag: steps}) > 0 for size in free)

    return 1 if suffices(1) else bisect.bisect_left(range(2**62), True, key=suffices)


@functools.lru_cache(maxsize=32)
def _batched(layout: Layout, batch: int) -> Layout:
    return Layout((name, Entry((batch, *e.shape), None)) for name, e in layout.entries.items())
