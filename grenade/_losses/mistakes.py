"""Mistakes in a traced loss that NumPy allows, and that would train the wrong thing or nothing."""

import itertools
from collections.abc import Iterable

from grenade._base.errors import ShapeError
from grenade._base.sizes import Extent
from grenade._program import Array, current
from grenade._program.primitives.elementwise import Cast, Elementwise
from grenade._program.primitives.sources import Load, StopGradient
from grenade._program.trace import present


def _reached_by_parameters(variables: Iterable[Array] | None = None) -> set[Array]:
    """The arrays so far that a gradient could flow through, back to the network's parameters."""
    reached = set(variables or ())
    for primitive, inputs, outputs, *_ in current().equations:
        is_source = isinstance(primitive, Load) and primitive.place.port == "parameters"
        is_source &= variables is None
        if is_source or not (isinstance(primitive, StopGradient) or reached.isdisjoint(inputs)):
            reached.update(y for y in present(outputs) if y.dtype.kind == "f")
    return reached


def require_learning(
    loss: Array, functions: Iterable[str], variables: Iterable[Array] | None = None
) -> None:
    """Refuses a loss that no gradient could flow back from, to a network that has parameters."""
    if loss not in _reached_by_parameters(variables):
        raise ValueError(
            f"{' and '.join(functions)} has no gradient by the network that it is given,"
            " so nothing would be learned: compute it from its first argument, not from a captured"
            " network, and not only through argmax, comparisons or stop_gradient"
        )


def refuse_crossed_batches(what: str, batches: Iterable[Extent]) -> None:
    """Refuses a column of shape (n, 1) that meets a vector of shape (n,), unless pairs are meant.

    `batches` are the lengths of the function's arrays.
    """
    reached, vectors = _reached_by_parameters(), {(n,) for n in batches if n != 1}
    crossed: dict[Array, set[Array]] = {}
    """For each array of every pair so far: the results of the crossings that it comes from."""
    suspects: dict[Array, bool] = {}
    """The result of each crossing, with whether one side of it is mere data."""
    for primitive, inputs, outputs, _, place, *_ in current().equations:
        operands = present(inputs)
        origins = set[Array]().union(*(crossed.get(x, ()) for x in operands))
        if place or (y := next(iter(present(outputs)), None)) is None:
            continue
        if not isinstance(primitive, Elementwise | Cast):
            # Work on the rows or columns of two sets of outputs is that of a contrastive loss.
            meant = [each for each in origins if y.size != 1 and not suspects.get(each, True)]
        elif any(x.shape == y.shape and x not in crossed for x in operands):
            meant = [*origins]  # it meets a true matrix, such as a product or a mask
        else:
            meant = []
            if sides := _crossing(operands, vectors, reached):
                suspects[y] = not reached.issuperset(sides)
                origins.add(y)
            if origins:
                crossed[y] = origins
        for each in meant:
            suspects.pop(each, None)
    if suspects:
        raise ShapeError(
            f"{what} joins an array of shape (n, 1) with one of shape (n,), which NumPy broadcasts"
            " to (n, n)",
            fix="did you mean net(x)[:, 0], or y[:, 0]? For every pair, make a row: y[None, :]",
        )


def _crossing(
    operands: list[Array], vectors: set[tuple[Extent]], reached: set[Array]
) -> tuple[Array, ...]:
    """A vector and a column among them that are not the same numbers, if either is learned."""
    for vector, column in itertools.permutations(operands, 2):
        are_crossed = vector.shape in vectors and column.shape == (*vector.shape, 1)
        is_learned = vector in reached or column in reached
        if are_crossed and is_learned and _source(vector) is not _source(column):
            return vector, column
    return ()


def _source(x: Array) -> Array:
    """The array that x only selects from or rearranges."""
    while (equation := current().producer(x)).primitive.only_moves and len(equation.inputs) == 1:
        x = present(equation.inputs)[0]
    return x
