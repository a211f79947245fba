"""Runs the equations of one sample on many at once, which is what `vmap` does.

A mapped array gets one more axis, at the front of its batch, and most primitives take any batch.
One that does not, and has no rule here, runs in a loop over the samples.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from grenade._base.sizes import Extent, volume
from grenade._program.loops.body import stack_type
from grenade._program.loops.carrying import cut_out
from grenade._program.loops.iteration import Iteration, require_shallow
from grenade._program.loops.scan import Scan
from grenade._program.primitives.custom import CustomGradient, Subprogram
from grenade._program.primitives.elementwise import Cast, Elementwise, where
from grenade._program.primitives.linalg.systems import Solve
from grenade._program.primitives.movement import (
    Broadcast,
    StridedSlice,
    Transpose,
    broadcast_to,
    in_one_batch,
    transpose,
)
from grenade._program.primitives.products import BatchMatMul, MatMul, OuterSum
from grenade._program.primitives.randomness import Draw, DropElements
from grenade._program.primitives.tables import CheckIndices, Gather, Scatter, among_all
from grenade._program.primitives.views import View, unviewed, view
from grenade._program.primitives.windows import Convolve
from grenade._program.simplify import dce
from grenade._program.trace import Array, Equation, Primitive, current, present
from grenade._program.types import Type, sizes


def subprogram(function: Callable[..., Sequence[Array]], types: Iterable[Type]) -> Subprogram:
    """What a function does with arrays of those types. All else that it does stays in the trace."""
    iteration = Iteration(1)
    arguments = tuple(map(iteration.state, types))
    results = tuple(function(*arguments))
    equations = tuple(iteration.cut())
    own = {*arguments, *(y for equation in equations for y in equation.outputs)}
    read = present([*(x for equation in equations for x in equation.inputs), *results])
    captured = tuple(dict.fromkeys(x for x in read if x not in own))
    return Subprogram(arguments, captured, equations, results)


def vectorized(
    function: Callable[..., Sequence[Array]],
    count: Extent,
    stacks: Sequence[tuple[Array, Type]],
) -> list[Array]:
    """The stack of each result, for the stack and the type of each argument."""
    trace, iteration = current(), require_shallow(Iteration(count))
    iteration.is_real = trace.iteration and trace.iteration.is_real
    arguments = [iteration.slice(stack, type) for stack, type in stacks]
    with trace.setting(iteration=iteration):  # in which each sample draws apart
        results = function(*arguments)
    mapper = _Mapper(count)
    equations = dce(cut_out(iteration, "vmap or jacobian"), results)
    for x, stack in iteration.slices.items():
        mapper.learn(x, stack)
    mapper.run(equations)
    return [view(mapper.mapped(y), stack_type(count, y.type)) for y in results]


def _swapped(x: Array, first: Extent, second: Extent, rest: Extent) -> Array:
    """With its first two axes exchanged. One loop's stacks so pass to the next with no copy."""
    stack = Type((first, second, rest), x.dtype)
    primitive, inputs, *_ = current().producer(source := unviewed(x))
    if primitive.identity == (Transpose, (1, 0, 2)) and source.type == stack:
        return present(inputs)[0]
    return transpose(view(x, stack), 1, 0, 2)


class _Mapper:
    """Knows what has become of each array of some equations. Others stand for themselves."""

    def __init__(self, count: Extent) -> None:
        self.count = count
        self._twins: dict[Array | None, Any] = {}
        self._varying: set[Array | None] = set()

    def type_of(self, x: Array) -> Type:
        return Type(x.shape, x.dtype, (self.count, *sizes(x.type.batch)))

    def learn(self, x: Array, twin: Array, *, varies: bool = True) -> None:
        self._twins[x] = view(twin, self.type_of(x)) if varies else twin
        if varies:
            self._varying.add(x)

    def varies(self, x: Array | None) -> bool:
        return x in self._varying

    def twin(self, x: Array | None) -> Any:
        return self._twins.get(x, x)

    def aligned(self, x: Array) -> Array:
        """Its twin, in a form that broadcasts against mapped arrays."""
        twin: Array = self.twin(x)
        if self.varies(x):
            return twin
        return view(twin, Type(x.shape, x.dtype, x.type.batch and (1, *sizes(x.type.batch))))

    def mapped(self, x: Array) -> Array:
        return broadcast_to(self.aligned(x), self.type_of(x))

    def flat(self, x: Array, *shape: Extent) -> Array:
        """Mapped, with all that a sample has in that shape."""
        return view(self.mapped(x), Type(shape, x.dtype, (self.count,)))

    def run(self, equations: Iterable[Equation]) -> None:
        for equation in equations:
            with current().setting(place=equation.place, decomposes=False):
                self._run(equation)

    def _run(self, equation: Equation) -> None:
        primitive, inputs, outputs, *_ = equation
        if isinstance(primitive, Scan):
            return self._run_loop(primitive, inputs, outputs)
        if varies := any(map(self.varies, inputs)):
            found = self._by_rule(primitive, *inputs, y=next(iter(outputs), None))
            found = self._on_batch(primitive, inputs) if found is None else found
            found = self._one_by_one(primitive, inputs) if found is None else found
        else:
            found = primitive.outputs(*map(self.twin, inputs))
        for y, twin in zip(outputs, [found] if isinstance(found, Array) else found, strict=True):
            if y is not None:
                self.learn(y, twin, varies=varies)

    def _on_batch(self, primitive: Primitive, inputs: Sequence[Array | None]) -> Any:
        shared = primitive.shared_inputs
        if shared is None or any(self.varies(inputs[i]) for i in shared):
            return None
        if isinstance(primitive, Convolve) and primitive.wanted == "weights":
            return None
        own = {i: x for i, x in enumerate(inputs) if x is not None and i not in shared}
        mapped = dict(zip(own, in_one_batch([*map(self.mapped, own.values())]), strict=True))
        return primitive.outputs(*(mapped.get(i, self.twin(x)) for i, x in enumerate(inputs)))

    def _one_by_one(self, primitive: Primitive, inputs: Sequence[Any]) -> list[Array | None]:
        iteration = Iteration(self.count)
        slices = {x: iteration.slice(self.twin(x), x.type) for x in inputs if self.varies(x)}
        outputs = primitive.outputs(*(slices.get(x, self.twin(x)) for x in inputs))
        iteration.close(partial(Scan, self.count), iteration.cut(), [], [], present(outputs))
        return [None if y is None else iteration.stack(y) for y in outputs]

    def _by_rule(self, primitive: Primitive, *inputs: Any, y: Any) -> Any:
        match primitive:
            case Elementwise() | Cast():
                return broadcast_to(primitive(*map(self.aligned, inputs)), self.type_of(y))
            case View():
                return self.twin(inputs[0])
            case Broadcast():
                return broadcast_to(self.twin(inputs[0]), self.type_of(y))
            case Draw():
                return primitive.but(result=self.type_of(y))(self._counters(inputs[0]))
            case DropElements():
                return primitive(self.mapped(inputs[0]), self._counters(inputs[1]))
            case MatMul() if any(map(self.varies, inputs[1:])):
                return self._product(primitive, *inputs)
            case OuterSum():
                a, b = (self._as_matrix(x) for x in inputs)
                return transpose(a, 1, 0) * b if a.shape[0] == 1 else BatchMatMul(True, False)(a, b)
            case Solve() if len(inputs[0].type.all_axes) < len(inputs[1].type.all_axes):
                a, b = self.aligned(inputs[0]), self.mapped(inputs[1])
                stack = b.type.with_axes(*b.shape[:-2], *a.shape)
                return primitive(broadcast_to(a, stack) if self.varies(inputs[0]) else a, b)
            case CheckIndices():
                return self._checked(primitive, *inputs)
            case Gather() if type(primitive) is Gather and self.varies(table := inputs[0]):
                rows = view(self.twin(table), self._stacked_table(table))
                return primitive(rows, self._among_all(inputs[1], table.shape[0]))
            case Scatter():
                places = self._among_all(inputs[1], primitive.rows)
                return Scatter(self.count * primitive.rows)(self._as_matrix(inputs[0]), places)
            case CustomGradient():
                return self._with_mapped_pullback(primitive, inputs)
        return None

    def _counters(self, x: Array) -> Array:
        """The first sample's serve all, as random numbers also follow each sample's place."""
        if not self.varies(x):
            return self.twin(x)  # type: ignore[no-any-return]
        stack = view(self.twin(x), stack_type(self.count, x.type))
        return view(StridedSlice(0, 0, 1)(stack), x.type)

    def _as_matrix(self, x: Array) -> Array:
        return self.flat(x, x.type.with_axis(-1).elements, x.shape[-1])

    def _product(self, own: MatMul, x: Array, matrix: Array, bias: Array | None) -> Array:
        if self.varies(matrix):
            y = BatchMatMul(False, own.transposed)(self._as_matrix(x), self.twin(matrix))
        else:
            y = own(self._as_matrix(x), self.twin(matrix), None)
        return y if bias is None else y + self.aligned(bias)

    def _checked(self, own: CheckIndices, x: Array, lengths: Any, counts: Any) -> Array:
        shape = sizes(x.type.all_axes)
        merged = self.count * volume(shape[:1]), volume(shape[1:2]), volume(shape[2:])

        def joined(each: Array | None, ndim: int) -> Array | None:
            return (
                None if each is None else view(self.mapped(each), Type(merged[:ndim], each.dtype))
            )

        return own(joined(x, 3), joined(lengths, 1), joined(counts, 3))

    def _stacked_table(self, table: Array) -> Type:
        return Type((self.count * table.shape[0], table.shape[1]), table.dtype)

    def _among_all(self, places: Array, rows: Extent) -> Array:
        own = self.flat(places, places.type.elements)
        return where(own < 0, -1, among_all(own, (self.count,), rows))

    def _with_mapped_pullback(self, own: CustomGradient, inputs: Sequence[Array]) -> Any:
        results, arguments, captured, others = own.parted(inputs)

        def pullback(*seeds: Array) -> list[Array]:
            inner = _Mapper(self.count)
            for x, seed in zip(own.pullback.arguments, seeds, strict=True):
                inner.learn(x, seed)
            for x, outer in zip(own.pullback.captured, captured, strict=True):
                inner.learn(x, self.twin(outer), varies=self.varies(outer))
            inner.run(own.pullback.equations)
            return [*map(inner.mapped, own.pullback.results)]

        mapped = subprogram(pullback, map(self.type_of, results))
        given = *map(self.mapped, results), *map(self.aligned, arguments), *mapped.captured
        return own.but(pullback=mapped).outputs(*given, *map(self.twin, others))

    def _run_loop(self, scan: Scan, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        """Its body is mapped, so each iteration takes all the samples."""
        body, steps, varies = scan.body, scan.iterations, any(map(self.varies, inputs))
        given = {
            x: each for x, each in zip(body.variables, inputs, strict=True) if each is not None
        }
        iteration, inner = Iteration(steps), _Mapper(self.count)
        states = [x for x in body.states if x in given]
        for x in states:
            inner.learn(x, iteration.state(self.type_of(x) if varies else x.type), varies=varies)
        for x in filter(given.__contains__, body.slices):
            if self.varies(given[x]) or (varies and x is body.is_real and x.type.batch):
                stack = _swapped(self.mapped(given[x]), self.count, steps, x.type.elements)
                inner.learn(x, iteration.slice(stack, self.type_of(x)))
            else:
                inner.learn(x, iteration.slice(self.twin(given[x]), x.type), varies=False)
        for x in filter(given.__contains__, body.captured):
            inner.learn(x, self.twin(given[x]), varies=self.varies(given[x]))
        iteration.is_real, iteration.limit = inner.twin(body.is_real), inner.twin(body.limit)
        inner.run(body.needed([y is not None for y in outputs])[0])

        def state_of(mapper: _Mapper, x: Array) -> Array:
            return mapper.mapped(x) if varies else mapper.twin(x)

        after: Mapping[Array, Array] = dict(zip(body.states, body.nexts, strict=True))
        firsts = [state_of(self, given[x]) for x in states]
        nexts = [state_of(inner, after[x]) for x in states]
        pairs = zip(body.stacked, outputs[len(body.states) :], strict=True)
        stacked = {x: y for x, y in pairs if y is not None}
        loop = partial(Scan, steps, backwards=scan.backwards)
        iteration.close(loop, iteration.cut(), firsts, nexts, [*map(inner.twin, stacked)])
        for x, y in zip(body.states, outputs, strict=False):
            if y is not None:
                self.learn(y, iteration.last(inner.twin(x)), varies=varies)
        for x, y in stacked.items():
            stack = iteration.stack(inner.twin(x))
            if inner.varies(x):
                stack = _swapped(stack, steps, self.count, x.type.elements)
            self.learn(y, stack, varies=inner.varies(x))
