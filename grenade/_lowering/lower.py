"""A program as operations on whole arrays, as PyTorch and ONNX think of them.

The batch is an axis like any other, and booleans are the floats 0 and 1.
"""

from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, NamedTuple

from grenade._base.sizes import Extent, volume
from grenade._base.types import BOOL
from grenade._model.spec import ModelSpec
from grenade._program import Array, Equation, Primitive
from grenade._program.loops.body import has_padding
from grenade._program.loops.scan import Scan
from grenade._program.primitives import movement, randomness, reductions, sources, tables
from grenade._program.primitives.activations import SoftmaxRows
from grenade._program.primitives.elementwise import Cast, Elementwise
from grenade._program.primitives.normalization import NormalizeBatch, NormalizeRows
from grenade._program.primitives.padding import Mask
from grenade._program.primitives.products import BatchMatMul, MatMul
from grenade._program.primitives.sequences import Reverse, SlideLengths
from grenade._program.primitives.views import View
from grenade._program.primitives.windows import Convolve, PoolAverage, PoolMaximum
from grenade._program.simplify import dce
from grenade._program.trace import present
from grenade._program.types import Type, sizes

Sizes = tuple[Extent, ...]


class ExportedOp(NamedTuple):
    """Values are known by their numbers."""

    rule: str
    inputs: tuple[int | None, ...]
    outputs: tuple[int, ...]
    shape: Sizes
    dtype: str
    """The shape and dtype are of the first output. The dtype is "float" for the network's own."""
    settings: dict[str, Any]
    place: str


class NativeOp(Primitive):
    """An operator that only one format has. It is lowered as it is, with its settings."""

    rule: ClassVar[str]


def _shape(x: Array) -> Sizes:
    return sizes(x.type.all_axes)


class Lowering:
    def __init__(self, spec: ModelSpec, format: str) -> None:
        self.steps: list[ExportedOp] = []
        self._spec, self._format, self._place, self._count = spec, format, "", 0
        self._numbers: dict[Array | None, Any] = {None: None}
        self._keys = {
            (port, entry.offset): (key, entry)
            for port in ("parameters", "buffers")
            for key, entry in getattr(spec, port).entries.items()
        }

    def lower(self, equations: Sequence[Equation], results: Iterable[Array] = ()) -> list[int]:
        """Adds to `steps`, and returns the numbers of the results."""
        for equation in dce(equations, results := [*results]):
            self._place = equation.place
            self._equation(equation, [self._numbers[x] for x in equation.inputs])
        return [self._numbers[x] for x in results]

    def _equation(self, equation: Equation, inputs: list[Any]) -> None:
        if isinstance(own := equation.primitive, Scan):
            if own.body.limit is not None:
                raise ValueError(f"{self._place} cannot be exported to {self._format}")
            self._scan(own, equation, inputs)
        elif isinstance(own, NativeOp):
            self._native(own, equation, inputs)
        elif isinstance(own, sources.Store):
            self._add("output", inputs, equation.inputs[0], port=own.place.port)
        elif equation.outputs and (y := equation.outputs[0]) is not None:
            self._numbers[y] = self._lowered(own, y, equation.inputs, inputs)

    def _refusal(self, what: str) -> ValueError:
        return ValueError(f"{self._place} cannot be written as {self._format}: it uses {what}")

    def _new(self) -> int:
        self._count += 1
        return self._count

    def _dtype(self, x: Any) -> str:
        return "float" if x.dtype in (BOOL, self._spec.dtype) else str(x.dtype)

    def _add(
        self, rule: str, inputs: Iterable[Any], like: Any, shape: Any = None, **settings: Any
    ) -> int:
        shape, number = _shape(like) if shape is None else tuple(shape), self._new()
        step = ExportedOp(
            rule, (*inputs,), (number,), shape, self._dtype(like), settings, self._place
        )
        self.steps.append(step)
        return number

    def _reshaped(self, x: Array, shape: Iterable[Extent]) -> int:
        number, shape = self._numbers[x], tuple(shape)
        return number if shape == _shape(x) else self._add("reshape", [number], x, shape)

    def _aligned(self, x: Array, target: Type) -> int:
        return self._reshaped(x, sizes(x.type.aligned(target)) if x.type.batch else _shape(x))

    def _lowered(self, own: Any, y: Array, given: Any, inputs: list[Any]) -> int:
        lead = len(y.type.batch)

        def step(rule: str, **settings: Any) -> int:
            return self._add(rule, inputs, y, **settings)

        match own:
            case sources.Load():
                return self._load(own, y)
            case sources.Literal():
                return step("number", value=own.value)
            case sources.Constant():
                return step("constant", array=own.contents)
            case sources.CountUp():
                return step("count")
            case sources.StopGradient():
                return step("detach")
            case View() | sources.Copy():
                return self._reshaped(given[0], _shape(y))
            case Cast():
                return step("cast")
            case Elementwise():
                is_activation = own.function == "activate"
                name, *numbers = own.settings if is_activation else (own.function, *own.settings)
                operands = [self._aligned(x, y.type) for x in given]
                return self._add("map", operands, y, function=name, settings=numbers)
            case movement.Broadcast():
                return self._add("expand", [self._aligned(given[0], y.type)], y)
            case movement.Transpose():
                return step("transpose", order=(*range(lead), *(lead + n for n in own.order)))
            case movement.StridedSlice():
                return step("slice", axis=lead + own.axis, start=own.start, stride=own.step)
            case movement.Concatenate():
                parts = [self._for_all_samples(x, y, own.axis) for x in given]
                return self._add("concatenate", parts, y, axis=lead + own.axis)
            case reductions.Reduction():
                return self._reduction(own, y, given[0], lead)
            case reductions.ArgSort():
                return step("argsort")
            case SoftmaxRows():
                return step("softmax")
            case MatMul():
                return step("linear", transposed=own.transposed)
            case BatchMatMul():
                return step("matmul", transposes=(own.transposes_a, own.transposes_b))
            case tables.CheckIndices():
                rule = "require_indices" if own.is_essential else "indices"
                return self._add(rule, inputs[:1], y, rows=own.rows)
            case tables.Gather():
                return step("gather")
            case tables.Scatter():
                return step("scatter")
            case Mask():
                return step("mask")
            case Reverse():
                return step("reverse", axis=lead)
            case SlideLengths():
                return step(
                    "slide_lengths", offset=own.offset, stride=own.stride, is_window=own.is_window
                )
            case NormalizeRows():
                return step("layer_norm", eps=own.eps)
            case NormalizeBatch():
                settings: dict[str, Any] = {"axis": 1 + own.axis % y.ndim, "eps": own.eps}
                return self._on_samples("batch_norm", given[0], inputs[1:5], y, **settings)
            case Convolve(wanted="narrow" | "wide"):
                return self._convolution(own, y, *given)
            case PoolMaximum():
                return self._on_samples("max_pool", given[0], [], y, windows=own.windows)
            case PoolAverage():
                return self._on_samples("average_pool", given[0], [], y, **vars(own))
            case randomness.DropElements():
                return self._add("dropout", inputs[:1], y, rate=own.rate)
            case randomness.Draw():
                return self._add("draw", [], y, normal=own.normal)
        raise self._refusal(type(own).__name__)

    def _load(self, own: sources.Load, y: Array) -> int:
        port, _, offset = own.place
        if port == "counters":
            return self._add("constant", [], y, array=self._spec.dtype.type(0).repeat(4))
        if (port, offset) not in self._keys:
            return self._add("input", [], y, port=port)
        key, entry = self._keys[port, offset]
        weight = self._add("weight", [], y, entry.shape, key=key)
        return self._add("transpose", [weight], y, order=(1, 0)) if entry.transposed else weight

    def _for_all_samples(self, x: Array, y: Array, axis: int) -> int:
        shape = sizes(y.type.with_axis(axis, x.shape[axis]).all_axes)
        number = self._aligned(x, y.type)
        return number if _shape(x) == shape else self._add("expand", [number], x, shape)

    def _reduction(self, own: Any, y: Array, x: Array, lead: int) -> int:
        """Along one axis."""
        whole, start, stop = _shape(x), lead + own.start, lead + own.stop
        merged = (*whole[:start], volume(whole[start:stop]), *whole[stop:])
        function = ("arg" if isinstance(own, reductions.ArgExtreme) else "") + getattr(
            own, "function", ""
        )
        function = function or type(own).__name__.lower()
        runs = isinstance(own, reductions.Cumulate)
        shape = merged if runs else (*merged[:start], 1, *merged[start + 1 :])
        settings = {"function": function, "axis": start, "reverse": runs and own.reverse}
        number = self._add("reduce", [self._reshaped(x, merged)], y, shape, **settings)
        return number if shape == _shape(y) else self._add("reshape", [number], y)

    def _on_samples(
        self,
        rule: str,
        x: Array,
        others: list[Any],
        y: Array,
        *,
        flat: bool = False,
        **settings: Any,
    ) -> int:
        """For an operator that takes one batch axis. `flat` drops the rows of a one-row image."""

        def shape(of: Array) -> Sizes:
            return volume(sizes(of.type.batch)), *(of.shape[::2] if flat else of.shape)

        number = self._add(rule, [self._reshaped(x, shape(x)), *others], y, shape(y), **settings)
        return number if shape(y) == _shape(y) else self._add("reshape", [number], y)

    def _convolution(
        self, own: Convolve, y: Array, wide: Any, narrow: Any, weight: Array, bias: Array | None
    ) -> int:
        is_transposed, is_1d = own.wanted == "wide", weight.ndim == 3
        x, wide, narrow = (narrow, y, narrow) if is_transposed else (wide, wide, y)
        windows = own.windows[1:] if is_1d else own.windows
        shape = narrow.shape[0], wide.shape[0] // own.groups, *(each.taps for each in windows)
        arrays = [self._reshaped(weight, shape), self._numbers[bias]]
        rule = "convolve_transposed" if is_transposed else "convolve"
        return self._on_samples(rule, x, arrays, y, flat=is_1d, windows=windows, groups=own.groups)

    def _native(self, own: NativeOp, equation: Equation, inputs: list[Any]) -> None:
        results = present(equation.outputs)
        self._numbers.update({y: self._new() for y in results})
        outputs, first = tuple(self._numbers[y] for y in results), results[0]
        described = _shape(first), self._dtype(first), vars(own), self._place
        self.steps.append(ExportedOp(own.rule, (*inputs,), outputs, *described))

    def _to_stack(self, x: Array, number: int, is_real: Array | None) -> int:
        """What an iteration gives for x, even if it is padding."""
        return number

    def _scan(self, own: Scan, equation: Equation, inputs: list[Any]) -> None:
        body, count, place = own.body, len(own.body.states), self._place
        equations, needed = body.needed([y is not None for y in equation.outputs])
        self._numbers.update(zip(body.variables, inputs, strict=True))
        states, slices = ([x for x in group if x in needed] for group in (body.states, body.slices))
        given = [self._numbers[x] for x in (*states, *slices)]
        stacked = {
            x: y
            for x, y in zip(body.stacked, equation.outputs[count:], strict=True)
            if y is not None
        }
        nexts = [after for x, after in zip(body.states, body.nexts, strict=True) if x in needed]
        self._numbers.update({x: self._new() for x in (*states, *slices)})
        outer, self.steps = self.steps, []
        # A body repeats the literals that it reads, which later equations still know as they were.
        made = (y for each in equations for y in each.outputs)
        literals = {y: self._numbers[y] for y in made if y in self._numbers}
        results = self.lower(equations, [*nexts, *stacked])
        for n, x in enumerate(states):
            if body.is_real is not None and has_padding(x.type, body.is_real):
                operands = self._aligned(body.is_real, x.type), results[n], self._numbers[x]
                results[n] = self._add("map", operands, x, function="where", settings=[])
        for n, x in enumerate(stacked, len(states)):
            results[n] = self._to_stack(x, results[n], body.is_real)
        settings = {
            "steps": self.steps,
            "limit": self._numbers[body.limit],
            "variables": [self._numbers[x] for x in (*states, *slices)],
            "results": results,
            "stacked_shapes": [(own.iterations, *_shape(x)) for x in stacked],
            "states": len(states),
            "backwards": own.backwards,
        }
        self._numbers |= literals
        lasts = dict(zip(body.states, equation.outputs, strict=False))
        arrays = [*(lasts[x] for x in states), *stacked.values()]
        self.steps, outputs = outer, [self._new() for _ in arrays]
        self._numbers.update((y, n) for y, n in zip(arrays, outputs, strict=True) if y is not None)
        self.steps.append(
            ExportedOp("scan", (*given,), (*outputs,), (own.iterations,), "", settings, place)
        )
