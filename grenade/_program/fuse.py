"""Joins elementwise equations into chains, each of which passes over memory once."""

from collections import defaultdict
from collections.abc import Hashable
from itertools import groupby
from typing import Any

from grenade._base.sizes import Extent
from grenade._base.types import FloatType
from grenade._plan import Graph, Value
from grenade._plan.chains import MOST_OPERANDS, MOST_STEPS, Step
from grenade._program.primitives.elementwise import Cast, Elementwise
from grenade._program.primitives.memory import Access, Rearrangement, emit_chain, whole
from grenade._program.primitives.movement import Slice
from grenade._program.primitives.products import Product
from grenade._program.primitives.sources import Literal
from grenade._program.trace import Array, Equation, Primitive, present
from grenade._program.types import Type, sizes


class Chain(Primitive):
    """Steps on numbered values: its operands, and then the result of each step."""

    domain: Type
    operands: tuple[Access | float | Extent, ...]
    """How each input is read, with the numbers that need no memory among them."""
    steps: tuple[Step, ...]
    results: tuple[int, ...]

    def emit(self, graph: Graph, ys: tuple[Value, ...], *inputs: Value) -> None:
        values = iter(inputs)
        operands = [(next(values), o) if isinstance(o, Access) else o for o in self.operands]
        results = zip(self.results, ys, strict=True)
        outputs = [(number, y, whole(self.domain)) for number, y in results]
        shape = sizes(self.domain.all_axes)
        emit_chain(graph, self.domain.dtype, shape, operands, self.steps, outputs)


def fuse(equations: list[Equation], dtype: FloatType) -> list[Equation]:
    """What a chain reads in place, such as a slice, is left behind for `live` to drop."""
    return _Fuser(equations, dtype).fused


class _Fuser:
    """A chain stays open to equations of its shape until something else needs one of its values."""

    def __init__(self, equations: list[Equation], dtype: FloatType) -> None:
        self.dtype = dtype
        self.fused: list[Equation] = []
        self.open: dict[Hashable, list[Equation]] = {}
        self.holder: dict[Array | None, Hashable] = {}
        self.producers = {y: equation for equation in equations for y in equation.outputs}
        self.readers: defaultdict[Array | None, list[Equation]] = defaultdict(list)
        for equation in equations:
            for x in equation.inputs:
                self.readers[x].append(equation)
        for _, phase in groupby(equations, lambda equation: equation.phase):
            for equation in phase:
                self._add(equation)
            for kind in [*self.open]:
                self._close(kind)

    def _kind(self, equation: Equation) -> tuple[Any, ...] | None:
        """What equations must share to be in one chain."""
        if not isinstance(equation.primitive, Elementwise | Cast):
            return None
        (y,) = present(equation.outputs)
        dtype = equation.primitive.computes_in(y, *present(equation.inputs))
        return self.dtype if dtype.kind == "b" else dtype, sizes(y.type.all_axes)

    def _add(self, equation: Equation) -> None:
        kind = self._kind(equation)
        for x in equation.inputs:
            if x in self.holder and self.holder[x] != kind:
                self._close(self.holder[x])
        if kind is None or self._stays_alone(equation):
            self.fused.append(equation)
            return
        members = self.open.setdefault(kind, [])
        members.append(equation)
        self.holder[equation.outputs[0]] = kind
        # Each step may read three new operands and keep its result.
        if len(members) == MOST_STEPS or self._operand_count(members) + 4 > MOST_OPERANDS:
            self._close(kind)

    def _stays_alone(self, equation: Equation) -> bool:
        """A kernel of its own can join a product, and can work on interleaved samples."""

        def has_kernel(each: Equation) -> bool:
            primitive = each.primitive
            return isinstance(primitive, Elementwise) and primitive.has_kernel(*each.inputs)

        if not has_kernel(equation) or any(x in self.holder for x in equation.inputs):
            return False
        if any(isinstance(self.producers[x].primitive, Slice) for x in equation.inputs):
            return False  # a chain reads a slice where it lies
        source = self.producers[equation.inputs[0]]
        if len(equation.inputs) == 1 and isinstance(source.primitive, Product):
            return True
        readers = self.readers[equation.outputs[0]]
        return all(has_kernel(reader) or self._kind(reader) is None for reader in readers)

    def _operand_count(self, members: list[Equation]) -> int:
        made = {equation.outputs[0] for equation in members}
        read = {x for equation in members for x in equation.inputs} - made
        return len(read) + len(self._kept(members))

    def _kept(self, members: list[Equation]) -> list[Array]:
        inside = {id(equation) for equation in members}
        made = present(equation.outputs[0] for equation in members)
        return [y for y in made if any(id(reader) not in inside for reader in self.readers[y])]

    def _close(self, kind: Any) -> None:
        members = self.open.pop(kind)
        made = {equation.outputs[0] for equation in members}
        for y in made:
            del self.holder[y]
        kept = self._kept(members)
        domain = kept[0].type.with_dtype(kind[0])
        # Each operand is aligned as the equation that reads it has it.
        read = {
            (x, len(y.type.batch)): self._operand(x, y.type)
            for equation in members
            for y in present(equation.outputs)
            for x in present(equation.inputs)
            if x not in made
        }
        numbers: dict[object, int] = {key: number for number, key in enumerate(read)}
        steps: list[Step] = []
        for primitive, inputs, (y,), *_ in members:
            assert y is not None
            operands = tuple(numbers[x if x in made else (x, len(y.type.batch))] for x in inputs)
            if isinstance(primitive, Elementwise):
                steps.append(Step(primitive.function, operands, primitive.settings))
            numbers[y] = operands[0] if isinstance(primitive, Cast) else len(read) + len(steps) - 1
        accesses = tuple(how for _, how in read.values())
        chain = Chain(domain, accesses, tuple(steps), tuple(numbers[y] for y in kept))
        inputs = tuple(present(source for source, _ in read.values()))
        self.fused.append(
            members[-1]._replace(primitive=chain, inputs=inputs, outputs=(*kept,), is_single=False)
        )

    def _operand(self, x: Array, domain: Type) -> tuple[Array | None, Access | float | Extent]:
        """The array that holds x's elements and where they are in it, or else a number."""
        primitive, inputs, *_ = self.producers[x]
        if isinstance(primitive, Literal):
            return None, primitive.value
        if isinstance(primitive, Rearrangement) and (source := inputs[0]) is not None:
            literal = self.producers[source].primitive
            if isinstance(literal, Literal):
                return None, literal.value
            return source, primitive.access(source.type).spread(x.type, domain)
        return x, whole(x.type).spread(x.type, domain)
