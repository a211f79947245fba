"""Traces one iteration of a loop in the midst of a program, and then cuts it out."""

import itertools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from grenade._base.caching import cached_property
from grenade._base.sizes import Extent, factored
from grenade._base.types import BOOL, INT64
from grenade._program.loops.body import Body, has_padding, stack_type
from grenade._program.primitives.elementwise import Elementwise
from grenade._program.primitives.movement import Broadcast, broadcast_to
from grenade._program.primitives.products import MatMul
from grenade._program.primitives.sources import Constant, CountUp, Literal, counters
from grenade._program.primitives.updates import UpdateSlice
from grenade._program.primitives.views import View, view, with_axes
from grenade._program.trace import Array, Equation, Primitive, current, present
from grenade._program.types import Type

# Each iteration steps the seed by Knuth's generator, with its own number in the increment.
_SEED_FACTOR = np.array([1, 1, 6364136223846793005, 1])
_SEED_INCREMENT = np.array([0, 0, 1442695040888963407, 0])
# A smaller matrix stays in the cache, where a product costs no more in the loop than before it.
_LEAST_HOISTED_ELEMENTS = 2**14
_MOST_DEPTH = 8


class _Variable(Primitive):
    """An array that is another in each iteration."""

    iteration: "Iteration"
    number: int
    result: Type

    def type(self, *inputs: Array) -> Type:
        return self.result


class _StackSlice(_Variable):
    """One slice of a stack, in whose place `exact` may put the caller's own integers."""

    only_moves = True

    def type(self, *inputs: Array) -> Type:
        return self.result.with_dtype(inputs[0].dtype)


class Iteration:
    """What depends on its states and slices is the body. All else stays outside the loop."""

    def __init__(self, iterations: Extent, real_steps: Array | None = None) -> None:
        """`real_steps` is (iterations, samples): the stack for `Body.is_real`."""
        trace = current()
        self.iterations, self._outer, self._start = (
            iterations,
            trace.iteration,
            len(trace.equations),
        )
        self._numbers = itertools.count()
        self._states: list[Array] = []
        self._stacks: dict[Array, Array] = {}
        self._lasts: dict[Array, Array] = {}
        self._sources: dict[Array, Array] = {}
        self.depth: int = 1 if self._outer is None else self._outer.depth + 1
        self.total: int = factored(iterations)[0] * (self._outer.total if self._outer else 1)
        """The iterations in all those of the loops around this one, as far as they are fixed."""
        self.is_real: Array | None = None
        self.limit: Array | None = None
        """See `Body.limit`. With one, no work is moved out of the loop, as little of it may run."""
        if real_steps is not None:
            self.is_real = self.slice(real_steps, Type((), BOOL, real_steps.shape[1:]))

    def state(self, type: Type) -> Array:
        self._states.append(x := _Variable(self, next(self._numbers), type)())
        return x

    def slice(self, stack: Array, type: Type) -> Array:
        return _StackSlice(self, next(self._numbers), type)(
            view(stack, stack_type(self.iterations, type))
        )

    def has_padding(self, type: Type) -> bool:
        return has_padding(type, self.is_real)

    def masks_for(self, type: Type) -> list[Array]:
        """The `is_real` of this loop and of each around it, where an array has such padding."""
        outer = [] if self._outer is None else self._outer.masks_for(type)
        if self.is_real is None or (self.is_real.type.batch and not self.has_padding(type)):
            return outer
        return [*outer, self.is_real]  # one with no batch gets one from any vmap around it

    @cached_property
    def counters(self) -> Array:
        """What the step's random numbers follow."""
        with current().setting(iteration=None):
            outer = counters() if self._outer is None else self._outer.counters
        numbers = with_axes(CountUp(self.iterations)() + 1, self.iterations, 1)
        stack = outer * Constant(_SEED_FACTOR)() + numbers * Constant(_SEED_INCREMENT)()
        return self.slice(stack, Type((4,), INT64))

    def cut(self) -> list[Equation]:
        """Takes all that varies out of the trace, and returns what is computed."""
        varying: set[Array | None] = set()
        variables, computed = [], []
        for equation in current().equations[self._start :]:
            primitive, inputs, outputs, *_ = equation
            if isinstance(primitive, _Variable) and primitive.iteration is self:
                variables.append(equation)
                self._stacks.update(zip(present(outputs), present(inputs), strict=False))
            elif not varying.isdisjoint(inputs):
                computed.append(equation)
            else:
                continue
            varying.update(present(outputs))
        current().cut(variables + computed, self._start)
        return computed

    def close(
        self,
        loop: Callable[[Body], Primitive],
        equations: list[Equation],
        firsts: list[Array],
        nexts: list[Array],
        kept: list[Array],
    ) -> None:
        """Records a loop of what was cut out. Then it has last states, and stacks of the `kept`."""
        equations, sunk = _leading_to([*nexts, *kept], equations), list[Equation]()
        for equation in equations:
            if isinstance(equation.primitive, View):
                x, y = present(equation.inputs + equation.outputs)
                self._sources[y] = self._sources.get(x, x)
        if self.limit is None:
            equations, sunk = self._without_sunk(self._without_hoisted(equations), nexts)
        body, others = self._body(equations, nexts)
        outputs = loop(body).outputs(*firsts, *others)
        self._lasts = dict(zip(body.states, outputs, strict=False))
        self._stacks.update(zip(body.stacked, outputs[len(body.states) :], strict=True))
        for equation in sunk:
            self._apply_to_stacks(equation)

    def _body(self, equations: list[Equation], nexts: list[Array]) -> tuple[Body, list[Array]]:
        """With it come the loop's inputs after the states."""
        made = [y for e in equations if not isinstance(e.primitive, View) for y in e.outputs]
        own = {*self._states, *self._stacks, *(y for e in equations for y in e.outputs)}
        read = dict.fromkeys(
            present([*(x for e in equations for x in e.inputs), *nexts, self.is_real, self.limit])
        )
        outer = [current().producer(x) for x in read if x not in own]
        literals = [e for e in outer if isinstance(e.primitive, Literal)]
        literals += _fills(equations, own, literals)
        own.update(equation.outputs[0] for equation in literals)
        slices = tuple(x for x in self._stacks if x in read)
        captured = tuple(x for x in read if x not in own)
        stacked = *self._states, *present(made)
        body = Body(
            (*literals, *equations),
            (*self._states,),
            slices,
            captured,
            (*nexts,),
            stacked,
            self.is_real,
            self.limit,
        )
        return body, [*(self._stacks[x] for x in slices), *captured]

    def _without_hoisted(self, equations: list[Equation]) -> list[Equation]:
        """A slice's product with large weights becomes a slice of one product before the loop.

        So does arithmetic on slices of one number, which can then fill vectors.
        """
        varying = {
            *self._states,
            *self._stacks,
            *(y for e in equations for y in present(e.outputs)),
        }
        kept = []
        for equation in equations:
            primitive, inputs, outputs, _, place, _ = equation
            if isinstance(primitive, MatMul):
                (x, matrix, *_), (y,) = present(inputs), present(outputs)
                if self._is_worth_hoisting(x, matrix) and varying.isdisjoint(inputs[1:]):
                    with current().setting(place=place):
                        self._stacks[y] = primitive(self.stack(x), *inputs[1:])
                    continue
            elif self._is_on_numbers(equation) and all(
                x in self._stacks or x not in varying for x in inputs
            ):
                self._apply_to_stacks(equation)
                continue
            kept.append(equation)
        return kept

    def _without_sunk(
        self, equations: list[Equation], nexts: list[Array]
    ) -> tuple[list[Equation], list[Equation]]:
        """Likewise, arithmetic on numbers that no state waits for is left until after the loop."""
        needed, kept, sunk = set[Array | None](nexts), [], []
        for equation in reversed(equations):
            if self._is_on_numbers(equation) and needed.isdisjoint(equation.outputs):
                sunk.append(equation)
            else:
                needed.update(equation.inputs)
                kept.append(equation)
        return kept[::-1], sunk[::-1]

    def _is_on_numbers(self, equation: Equation) -> bool:
        if self.is_real is not None or not isinstance(equation.primitive, Elementwise):
            return False
        (y,) = present(equation.outputs)
        is_alike = all(x.type.batch in ((), y.type.batch) for x in present(equation.inputs))
        return not y.ndim and is_alike and current().is_to_be_run

    def _apply_to_stacks(self, equation: Equation) -> None:
        (y,) = present(equation.outputs)
        stacked = stack_type(self.iterations, y.type)

        def operand(x: Array) -> Array:
            if not x.type.batch and self._sources.get(x, x) not in self._stacks:
                return x
            stack = self.stack(x)
            return with_axes(stack, *stack.shape, *(1,) * (len(stacked.axes) - stack.ndim))

        with current().setting(place=equation.place):
            self._stacks[y] = equation.primitive(*map(operand, present(equation.inputs)))

    def _is_worth_hoisting(self, x: Array, matrix: Array) -> bool:
        size = matrix.type.elements
        is_large = not isinstance(size, int) or size >= _LEAST_HOISTED_ELEMENTS
        return is_large and self._sources.get(x, x) in self._stacks

    @property
    def slices(self) -> Mapping[Array, Array]:
        """Once it has been cut out: the stack of each slice."""
        return self._stacks

    def last(self, state: Array) -> Array:
        return self._lasts[state]

    def stack(self, x: Array) -> Array:
        """The stack of every iteration's value, for an array that was kept."""
        wanted, x = stack_type(self.iterations, x.type), self._sources.get(x, x)
        if x in self._stacks:
            return view(self._stacks[x], wanted)
        once = view(x, Type((1, *wanted.axes[1:]), x.dtype))
        return broadcast_to(once, wanted)


def require_shallow(iteration: Iteration) -> Iteration:
    if iteration.depth > _MOST_DEPTH:
        raise ValueError(f"loops and maps nest at most {_MOST_DEPTH} deep")
    return iteration


def _fills(equations: list[Equation], own: set[Any], known: list[Equation]) -> list[Equation]:
    """What makes the arrays of one number that they write. In a body those take no memory."""
    found: dict[int, Equation] = {}
    for primitive, inputs, *_ in equations:
        if isinstance(primitive, UpdateSlice) and (part := present(inputs)[1]) not in own:
            steps = [current().producer(part)]
            while isinstance(steps[-1].primitive, Broadcast | View):
                steps.append(current().producer(present(steps[-1].inputs)[0]))
            if isinstance(steps[-1].primitive, Literal):
                found |= {id(each): each for each in reversed(steps)}
    return [each for number, each in found.items() if number not in map(id, known)]


def _leading_to(results: list[Array], equations: list[Equation]) -> list[Equation]:
    """Unlike `dce`, this leaves inner loops all the stacks that a gradient may want."""
    needed, kept = set(results), []
    for equation in reversed(equations):
        if not needed.isdisjoint(equation.outputs):
            needed.update(present(equation.inputs))
            kept.append(equation)
    return kept[::-1]
