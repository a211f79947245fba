"""Sums over every iteration of a loop, which is what the gradient of a captured weight is."""

import functools
import operator
from collections.abc import Callable, Iterator, Sequence

from grenade._program.loops.iteration import Iteration
from grenade._program.primitives.elementwise import Elementwise
from grenade._program.primitives.movement import zeros
from grenade._program.primitives.reductions import Sum, summed
from grenade._program.primitives.tables import rows_behind
from grenade._program.primitives.views import unviewed, view
from grenade._program.trace import Array, current, present


class Totals:
    """A sum over samples is left until after the loop, where it is one large sum over stacks.

    That is faster, and keeps samples apart in the loop. Anything else is added up as state.
    """

    def __init__(self, iteration: Iteration) -> None:
        self._iteration = iteration
        self.firsts: list[Array] = []
        self.nexts: list[Array] = []
        """The first and next values of the states that it adds to the iteration."""
        self.kept: list[Array] = []

    def of(self, x: Array) -> Callable[[], Array]:
        """A function that gives the total, once the loop has been recorded."""
        later, now = [], []
        for term in _terms(x):
            if self._iteration.limit is None and (found := _sum_over_samples(term)):
                self.kept += found[0]
                later.append((*found, current().producer(term).place))
            else:
                now.append(view(term, x.type))
        state = self._iteration.state(x.type) if now else None
        if state is not None:
            self.firsts.append(zeros(x.type))
            self.nexts.append(functools.reduce(operator.add, now, state))

        def total() -> Array:
            parts = [] if state is None else [self._iteration.last(state)]
            for operands, function, place in later:
                with current().setting(place=place):
                    parts.append(view(function(*map(self._iteration.stack, operands)), x.type))
            return functools.reduce(operator.add, parts)

        return total


def _terms(x: Array) -> Iterator[Array]:
    """Arrays of as many elements, which add up to it."""
    waiting, seen = [x], set[Array]()
    while waiting:
        primitive, inputs, *_ = current().producer(term := unviewed(waiting.pop()))
        is_sum = primitive.identity == (Elementwise, "add", ()) and term not in seen
        if is_sum and all(each.type.elements == x.type.elements for each in present(inputs)):
            waiting += present(inputs)[::-1]
            seen.add(term)
        else:
            yield term


def _sum_over_samples(term: Array) -> tuple[Sequence[Array], Callable[..., Array]] | None:
    """Some arrays, and the function of their stacks that is the total of the term."""
    primitive, inputs, *_ = current().producer(term)
    if primitive.sums_rows:
        return present(inputs), primitive
    if isinstance(primitive, Sum) and primitive.start == 0 and not term.type.batch:
        chosen = [axis <= primitive.stop for axis in range(term.ndim + 1)]
        return present(inputs), lambda stack: summed(stack, chosen)
    return rows_behind(term)
