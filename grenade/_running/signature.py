"""What a traced function takes, gives and keeps: all that running it needs to know."""

import bisect
import functools
from collections.abc import Hashable, Iterable, Mapping
from typing import Any, Literal

from grenade._base.caching import Caching, cached_property
from grenade._base.naming import listed, untagged
from grenade._base.shapes import Shape, has_time, sizes_of
from grenade._base.sizes import (
    BATCH,
    TIME,
    Extent,
    Size,
    evaluate,
    exact_size,
    symbol,
    symbols_in,
    volume,
)
from grenade._base.statistics import Calls
from grenade._base.tensors import Entry, Layout
from grenade._base.types import INT64, FloatType
from grenade._optim.rule import Rules
from grenade._program import Array, Equation, Trace, Type
from grenade._program.primitives.normalization import BatchNorm
from grenade._program.primitives.padding import padded
from grenade._program.primitives.sequences import SlideLengths
from grenade._program.primitives.sources import Load, load
from grenade._program.provenance import reads_exactly
from grenade._program.trace import flattened, present
from grenade._program.types import sizes
from grenade._running.run import Run


def input_type(shape: Shape, dtype: FloatType, tag: str, *, has_lengths: bool) -> Type:
    """Each input has steps and lengths of its own."""
    if not shape:
        return Type((), dtype, (BATCH,))
    steps, *rest = sizes_of(shape)
    steps = symbol("time" + tag) if steps == TIME else steps
    lengths = load("lengths" + tag, Type((), INT64, (BATCH,))) if has_lengths else None
    return Type((padded(steps, lengths), *rest), dtype, (BATCH,))


def traced_inputs(inputs: Mapping[str, Shape], dtype: FloatType, padded: Iterable[str]) -> Any:
    """One array or a dict, for a trace that is only looked at."""
    types = {tag: input_type(s, dtype, tag, has_lengths=tag in padded) for tag, s in inputs.items()}
    return untagged({tag: load("x" + tag, type) for tag, type in types.items()})


class Signature(Caching):
    """Every update of a network shares one, and so its plans. A subclass fills it in."""

    dtype: FloatType
    precision: str
    inputs: dict[str, Shape]
    outputs: dict[str, Shape]
    """These two are by tag. A part of a module that cannot run alone has none."""
    parameters: Layout
    buffers: Layout
    state: Layout
    computes_first_state = False
    """Whether some of it starts as other than zeros."""
    frozen: frozenset[str]
    tables: dict[str, Literal["eager", "lazy"]]
    statistics: Calls

    def __init__(self, survey: list[Equation], depends_on_mode: bool) -> None:
        """`survey` is a trace of it in training mode."""
        super().__init__()
        self._depends_on_mode = depends_on_mode
        self.has_time = any(map(has_time, self.inputs.values()))
        self.gradients = Layout(self.parameters.entries.items(), self.frozen.union(self.tables))
        survey = [*flattened(survey)]
        self.takes_indices = any(map(reads_exactly, survey))
        self.is_random = any(equation.primitive.is_random for equation in survey)
        self.needs_two_samples = next((e.place for e in survey if _normalizes_numbers(e)), "")
        """The place of any BatchNorm that has only one value of each feature from a sample."""
        results = (equation.outputs[0] for equation in survey if equation.outputs)
        types = {y.type for y in results if y is not None and y.type.batch}
        self._shapes = {sizes(each.all_axes[1:]) for each in types}
        self.cuts_steps = any(
            isinstance(primitive, SlideLengths) and not primitive.is_window
            for primitive, *_ in survey
        )

    def apply(self, run: Run, x: Any) -> Any:
        """Traces the function."""
        raise NotImplementedError

    def bound(self, run: Run) -> Any:
        """The network, as an objective gets it."""
        raise NotImplementedError

    @property
    def settings(self) -> Hashable:
        """Equal where equal weights would give the same results."""
        raise NotImplementedError

    def check_carries_state(self) -> None:
        """Raises if a call that goes on from an earlier one's state would be wrong."""
        raise NotImplementedError

    def check_target_stays_put(self, output: str) -> None:
        """Raises if training moves that output's pixels at random, as no target would follow."""
        raise NotImplementedError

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
        return self.cached(("untrained", rules), Signature._untrained_by, rules)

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
        return self.cached(("shortest", tag), Signature._shortest_length, tag)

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


def _normalizes_numbers(equation: Equation) -> bool:
    primitive = equation.primitive
    if not isinstance(primitive, BatchNorm) or equation.inputs[3] is not None:  # a running mean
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
