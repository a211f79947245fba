"""The gradient of a loop: another loop, over the gradient of each iteration."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from grenade._base.sizes import Extent
from grenade._program.gradient import gradients_through
from grenade._program.loops.body import Body
from grenade._program.loops.iteration import Iteration
from grenade._program.loops.totals import Totals
from grenade._program.primitives.elementwise import Cast, Elementwise, where
from grenade._program.primitives.movement import Broadcast, zeros
from grenade._program.primitives.sources import Copy, Literal
from grenade._program.primitives.views import View
from grenade._program.trace import Array, Equation, Primitive, current, present

_CHEAP = frozenset({"negative", "add", "subtract", "multiply", "square"})


class Reversal:
    """Each array of the body has a twin here, which is computed again or read from its stack."""

    def __init__(
        self, iterations: Extent, body: Body, inputs: Sequence[Array], outputs: Sequence[Array]
    ) -> None:
        given = dict(zip(body.variables, inputs, strict=True))
        self.body = body
        self.iteration = iteration = Iteration(iterations)
        self.stacks = {x: given[x] for x in body.slices}
        self.stacks.update(zip(body.stacked, outputs[len(body.states) :], strict=True))
        self.fixed = {*body.captured, *(e.outputs[0] for e in body.equations if not e.inputs)}
        self.twins = {x: given[x] for x in body.captured}
        self.twins |= {
            x: iteration.slice(self.stacks[x], x.type) for x in body.states + body.slices
        }
        if body.is_real is not None:
            iteration.is_real = self.twins[body.is_real]
        if body.limit is not None:
            iteration.limit = (given | dict(zip(body.states, outputs, strict=False)))[body.limit]
        self.equations = [*map(self._twin, body.equations)]

    def gradients(
        self, dy: Sequence[Array | None], loop: Callable[[Body], Primitive]
    ) -> list[Callable[[], Array] | None]:
        """One for each of the loop's inputs. `loop` runs a body the other way."""
        body, iteration, totals = self.body, self.iteration, Totals(self.iteration)
        dlasts = dict(zip(body.states, dy, strict=False))
        dstates = {x: iteration.state(x.type) for x in body.states if x.dtype.kind == "f"}
        parts = self._of_one_iteration(dstates, dy[len(body.states) :])
        dslices = {x: parts[x] for x in body.slices if x in parts}

        found = {x: totals.of(parts[x]) for x in body.captured if x in parts}
        found |= {x: partial(iteration.stack, part) for x, part in dslices.items()}
        found |= {x: partial(iteration.last, dstate) for x, dstate in dstates.items()}
        firsts = [_or_zeros(dlasts, x) for x in dstates] + totals.firsts
        nexts = [_or_zeros(parts, x) for x in dstates] + totals.nexts
        iteration.close(loop, iteration.cut(), firsts, nexts, [*dslices.values(), *totals.kept])
        return [found.get(x) for x in body.variables]

    def _of_one_iteration(
        self, dstates: Mapping[Array, Array], dstacks: Sequence[Array | None]
    ) -> dict[Array, Array]:
        """The gradients of the body's variables, where they are not zero."""
        body, iteration = self.body, self.iteration
        pairs = zip(body.states, body.nexts, strict=True)
        arriving = [(after, dstates[state]) for state, after in pairs if state in dstates]
        for x, dstack in zip(body.stacked, dstacks, strict=True):
            arriving += [] if dstack is None else [(x, iteration.slice(dstack, x.type))]
        seeds: dict[Array, Array] = {}
        for x, seed in arriving:
            seeds[x] = seeds[x] + seed if x in seeds else seed
        for x, seed in seeds.items():
            if iteration.is_real is not None and iteration.has_padding(x.type):
                seeds[x] = where(iteration.is_real, seed, 0)
        sources = [x for x in body.variables if x.dtype.kind == "f"]
        twins = [(self.twins[x], seed) for x, seed in seeds.items()]
        found = gradients_through(self.equations, twins, [self.twins[x] for x in sources])
        return {x: dx for x, dx in zip(sources, found, strict=True) if dx is not None}

    def _twin(self, equation: Equation) -> Equation:
        primitive, inputs, outputs, _, place, _ = equation
        operands = tuple(None if x is None else self.twins[x] for x in inputs)
        if self._is_recomputed(equation):
            with current().setting(place=place):
                results = current().record(primitive, operands)
        else:
            slices = {y: self.iteration.slice(self.stacks[y], y.type) for y in present(outputs)}
            results = tuple(None if y is None else slices[y] for y in outputs)
        self.twins.update(zip(present(outputs), present(results), strict=True))
        return equation._replace(inputs=operands, outputs=results)

    def _is_recomputed(self, equation: Equation) -> bool:
        """Whether it takes next to no time, and needs no more memory than its own stack would."""
        primitive, inputs, outputs, *_ = equation
        if not isinstance(primitive, Elementwise):
            return isinstance(primitive, Literal | View | Copy | Broadcast | Cast)
        is_cheap = primitive.function in _CHEAP and len({*inputs} - self.fixed) == 1
        return is_cheap or present(outputs)[0].type.elements == 1


def _or_zeros(gradients: Mapping[Array, Array | None], x: Array) -> Array:
    return zeros(x.type) if (found := gradients.get(x)) is None else found
