"""Proves what an array holds at every length, if it is made of indices and constants alone.

Integers are followed as affine functions of the index. Comparing them gives a step function of an
affine one, and so does a triangular table. Any other array has no formula.
"""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from grenade._base.sizes import Extent, Size, is_never_negative, volume
from grenade._base.types import INT64
from grenade._program.primitives.derivatives import LOGIC, TESTS
from grenade._program.primitives.elementwise import Cast, Elementwise
from grenade._program.primitives.movement import Broadcast, Concatenate, StridedSlice, Transpose
from grenade._program.primitives.reductions import Cumulate
from grenade._program.primitives.sources import Constant, CountUp, Literal, StopGradient
from grenade._program.primitives.tables import CheckIndices, Gather
from grenade._program.primitives.views import View
from grenade._program.trace import Array, Equation, Primitive, current, present
from grenade._program.types import sizes

_LARGEST_COEFFICIENT = 2**24  # far from where int64 wraps round
_MOST_EDGES, _MOST_CHECKS, _MOST_STACKED = 8, 16, 8

_COMPARISONS = TESTS - {"isnan", "isinf", "isfinite"}
_EXACT_IN_NUMPY = TESTS | LOGIC | {"where", "negative", "add", "subtract", "multiply"}


class Formula(NamedTuple):
    """The element at an index is `slopes · index + offset`, or else a step function of that.

    A step function that `formula_of` gives has no offset, its slopes have no common factor, and the
    first that is not zero is positive. So a causal mask has the same formula however it was made.
    """

    slopes: tuple[int, ...]
    """One for each axis, those of the batch included."""
    offset: Extent = 0
    edges: tuple[int, ...] = ()
    values: NDArray[Any] | None = None
    """Those of a step function: before the first edge, and from each edge on."""
    checks: tuple[Array, ...] = ()
    """The outputs of `CheckIndices` that it takes to have passed, and that may not."""

    @property
    def uniform_value(self) -> Any:
        """The number that every element is, or None."""
        is_uniform = not any(self.slopes) and isinstance(self.offset, int)
        return self.at([0]).item() if is_uniform else None

    def at(self, points: Sequence[int]) -> NDArray[Any]:
        """The elements where `slopes · index` is each of the points."""
        places = np.where(any(self.slopes), points, 0) + int(self.offset)
        if self.values is None:
            return places
        return self.values[np.searchsorted(self.edges, places, side="right")]


def formula_of(x: Array) -> Formula | None:
    """Each array of a trace is looked at once, however often this is called."""
    trace, waiting = current(), [x]
    known: dict[Array, Formula | None] = trace.index_formulas
    while waiting:
        if (y := waiting.pop()) in known:
            continue
        equation = _unstacked(trace.producer(y), y)
        if type(equation.primitive) not in _RULES:
            known[y] = None
        elif missing := [each for each in present(equation.inputs) if each not in known]:
            waiting += [y, *missing]
        else:
            known[y] = _derived(equation, y, [known[each] for each in present(equation.inputs)])
    return known[x]


def _unstacked(equation: Equation, y: Array) -> Equation:
    """A slice that is one part of a concatenation, as of stacked coordinates, is a view of it.

    The other parts stay as inputs, so that their checks are kept.
    """
    if not isinstance(cut := equation.primitive, StridedSlice) or cut.step != 1:
        return equation
    stack, parts, *_ = current().producer(present(equation.inputs)[0])
    if isinstance(stack, Concatenate) and stack.axis == cut.axis and len(parts) <= _MOST_STACKED:
        for start, part in zip(stack.starts(present(parts)), present(parts), strict=False):
            if start == cut.start and part.type == y.type:
                return equation._replace(primitive=View(y.type), inputs=(part, *parts))
    return equation


def _derived(equation: Equation, y: Array, given: list[Formula | None]) -> Formula | None:
    operands = [each for each in given if each is not None]
    if len(operands) < len(given):
        return None
    rule = _RULES[type(equation.primitive)]
    if (found := rule(equation.primitive, y, present(equation.inputs), *operands)) is None:
        return None
    checks = tuple(dict.fromkeys(check for each in (*operands, found) for check in each.checks))
    found = _canonical(found, _shape(y))
    if found is None or len(found.edges) > _MOST_EDGES or len(checks) > _MOST_CHECKS:
        return None
    return found._replace(checks=checks)


def _shape(x: Array) -> tuple[Extent, ...]:
    return sizes(x.type.all_axes)


def _bounds(formula: Formula, shape: Sequence[Extent]) -> tuple[Extent, Extent]:
    """The least and the greatest that its affine part can be."""
    spans = [(slope, size - 1) for slope, size in zip(formula.slopes, shape, strict=True)]
    return (
        sum((slope * last for slope, last in spans if slope < 0), formula.offset),
        sum((slope * last for slope, last in spans if slope > 0), formula.offset),
    )


def _canonical(formula: Formula, shape: Sequence[Extent]) -> Formula | None:
    slopes = tuple(0 if n == 1 else slope for slope, n in zip(formula.slopes, shape, strict=True))
    offset = formula.offset
    constants = [each for _, each in offset.terms] if isinstance(offset, Size) else [offset]
    if max(map(abs, [*slopes, *constants])) > _LARGEST_COEFFICIENT:
        return None
    if formula.values is None:
        return Formula(slopes, offset)
    if isinstance(offset, Size):
        return None
    if not any(slopes):
        return _uniform(formula.at([0]), len(shape))
    unit = math.gcd(*slopes) * (1 if next(filter(None, slopes)) > 0 else -1)
    slopes = tuple(slope // unit for slope in slopes)
    least, greatest = _bounds(Formula(slopes), shape)
    # Rounding, and the sign of the unit, leave each edge at one of two places.
    places = {(edge - offset) // unit + late for edge in formula.edges for late in (0, 1)}
    edges = [
        edge
        for edge in sorted(places)
        if operator.ne(*formula.at([unit * (edge - 1), unit * edge]))
        and not is_never_negative(least - edge)
        and not is_never_negative(edge - 1 - greatest)
    ]
    values = formula.at([unit * point for point in _one_in_each_step(edges)])
    return Formula(slopes, 0, tuple(edges), values) if edges else _uniform(values, len(shape))


def _one_in_each_step(edges: Sequence[int]) -> list[int]:
    return [edges[0] - 1, *edges] if edges else [0]


def _uniform(value: NDArray[Any], rank: int) -> Formula:
    if value.dtype == INT64 and abs(value.item()) <= _LARGEST_COEFFICIENT:
        return Formula((0,) * rank, value.item())
    return Formula((0,) * rank, values=value)


def _sum(*terms: tuple[int, Formula]) -> Formula:
    """Of the affine parts of some formulas, each times a factor."""
    rows = ([factor * slope for slope in formula.slopes] for factor, formula in terms)
    offset: Extent = sum(factor * formula.offset for factor, formula in terms)
    return Formula(tuple(map(sum, zip(*rows, strict=True))), offset)


def _with_slope(formula: Formula, axis: int, slope: int) -> Formula:
    return formula._replace(slopes=(*formula.slopes[:axis], slope, *formula.slopes[axis + 1 :]))


def _widened(formula: Formula, x: Array, y: Array) -> Formula:
    """For x as it is broadcast to y."""
    hidden, added = len(x.type.batch), len(_shape(y)) - len(_shape(x))
    slopes = *formula.slopes[:hidden], *(0,) * added, *formula.slopes[hidden:]
    return formula._replace(slopes=slopes)


# A rule takes the primitive, its output, its inputs, and then the formula of each input.


def _literal(own: Literal, y: Array, inputs: list[Array]) -> Formula | None:
    if isinstance(own.value, Size):
        return Formula((), own.value) if y.dtype == INT64 else None
    with np.errstate(over="ignore"):
        return Formula((), values=np.array([own.value], y.dtype))


def _constant(own: Constant, y: Array, inputs: list[Array]) -> Formula | None:
    """One number, a progression, or a matrix that is the same along each diagonal."""
    table, flat = own.contents.squeeze(), Formula((0,) * y.ndim)
    axes = [axis for axis, size in enumerate(y.shape) if size != 1]
    if not table.size:
        return None
    if np.all(table == table.flat[0]):
        return flat._replace(values=np.array([table.flat[0]]))
    if table.ndim == 1 and y.dtype == INT64 and np.all((rises := np.diff(table)) == rises[0]):
        return _with_slope(flat, axes[0], int(rises[0]))._replace(offset=int(table[0]))
    if table.ndim != 2 or not np.array_equal(table[1:, 1:], table[:-1, :-1]):
        return None
    diagonals = np.concatenate([table[0, :0:-1], table[:, 0]])  # from the top right corner
    starts = np.flatnonzero(diagonals[1:] != diagonals[:-1]) + 1
    if len(starts) > _MOST_EDGES:
        return None
    slopes = _with_slope(_with_slope(flat, axes[0], 1), axes[1], -1).slopes
    return Formula(slopes, table.shape[1] - 1, tuple(starts.tolist()), diagonals[[0, *starts]])


def _view(own: View, y: Array, inputs: list[Array], x: Formula, *_: Formula) -> Formula | None:
    """Each axis that it varies along must stay whole."""
    old, new = _shape(inputs[0]), _shape(y)
    places = {(volume(new[:axis]), size): axis for axis, size in enumerate(new)}
    found = x._replace(slopes=(0,) * len(new))
    for axis, slope in enumerate(x.slopes):
        if slope:
            if (place := places.get((volume(old[:axis]), old[axis]))) is None:
                return None
            found = _with_slope(found, place, slope)
    return found


def _transpose(own: Transpose, y: Array, inputs: list[Array], x: Formula) -> Formula:
    hidden = len(y.type.batch)
    return x._replace(slopes=(*x.slopes[:hidden], *(x.slopes[hidden + axis] for axis in own.order)))


def _slice(own: StridedSlice, y: Array, inputs: list[Array], x: Formula) -> Formula | None:
    if isinstance(own.step, Size):
        return None
    slope = x.slopes[axis := len(y.type.batch) + own.axis]
    return _with_slope(x, axis, slope * own.step)._replace(offset=x.offset + slope * own.start)


def _concatenate(
    own: Concatenate, y: Array, inputs: list[Array], *parts: Formula
) -> Formula | None:
    """Parts that continue one progression."""
    if any(part.values is not None for part in parts):
        return None
    axis = len(y.type.batch) + own.axis
    slope = max((part.slopes[axis] for part in parts), key=abs)
    whole = _with_slope(parts[0], axis, slope)
    for x, part, start in zip(inputs, parts, own.starts(inputs), strict=False):
        expected = _with_slope(whole, axis, 0 if x.shape[own.axis] == 1 else slope)
        if (part.slopes, part.offset) != (expected.slopes, whole.offset + slope * start):
            return None
    return whole


def _cumulate(own: Cumulate, y: Array, inputs: list[Array], x: Formula) -> Formula | None:
    if x.values is not None or x.uniform_value is None or own.reverse or own.stop != own.start + 1:
        return None
    return _with_slope(x, len(y.type.batch) + own.start, x.uniform_value)


def _check(
    own: CheckIndices, y: Array, inputs: list[Array], x: Formula, *limits: Formula
) -> Formula | None:
    least, greatest = _bounds(x, _shape(y))
    if limits or x.values is not None or not is_never_negative(least):
        return None
    always_passes = is_never_negative(own.rows - 1 - greatest)
    return x if always_passes else x._replace(checks=(y,))


def _gather(
    own: Gather, y: Array, inputs: list[Array], table: Formula, rows: Formula
) -> Formula | None:
    if rows.values is not None or not is_never_negative(_bounds(rows, _shape(inputs[1]))[0]):
        return None
    down, across = table.slopes
    slopes = *(down * slope for slope in rows.slopes), across
    return table._replace(slopes=slopes, offset=table.offset + down * rows.offset)


def _cast(own: Cast, y: Array, inputs: list[Array], x: Formula) -> Formula | None:
    """Floats cannot hold every index, so only steps and single numbers become floats."""
    if inputs[0].dtype.kind == "f":
        return None
    if x.values is not None:
        return x._replace(values=x.values.astype(y.dtype))
    return None if x.uniform_value is None else Formula(x.slopes, values=x.at([0]).astype(y.dtype))


def _elementwise(
    own: Elementwise, y: Array, inputs: list[Array], *given: Formula
) -> Formula | None:
    operands = [_widened(formula, x, y) for formula, x in zip(given, inputs, strict=True)]
    if own.function == "where" and (condition := operands[0].uniform_value) is not None:
        return operands[1 if condition else 2]
    if all(each.values is None for each in operands):
        return _of_affine(own.function, operands)
    varying = [each for each in operands if each.uniform_value is None]
    slopes = (varying or operands)[0].slopes
    are_alike = all(each.values is not None and each.slopes == slopes for each in varying)
    if own.function not in _EXACT_IN_NUMPY or not are_alike:
        return None
    edges = sorted({edge for each in varying for edge in each.edges})
    with np.errstate(all="ignore"):
        values = getattr(np, own.function)(*(x.at(_one_in_each_step(edges)) for x in operands))
    return Formula(slopes, 0, tuple(edges), values.astype(y.dtype))


def _of_affine(function: str, operands: list[Formula]) -> Formula | None:
    match function, operands:
        case "negative", [a]:
            return _sum((-1, a))
        case "add", [a, b]:
            return _sum((1, a), (1, b))
        case "subtract", [a, b]:
            return _sum((1, a), (-1, b))
        case "multiply", [a, b] if a.uniform_value is not None:
            return _sum((a.uniform_value, b))
        case "multiply", [a, b] if b.uniform_value is not None:
            return _sum((b.uniform_value, a))
        case _, [a, b] if function in _COMPARISONS:
            by_sign = getattr(np, function)([-1, 0, 1], 0)
            return _sum((1, a), (-1, b))._replace(edges=(0, 1), values=by_sign)
    return None


_RULES: dict[type[Primitive], Callable[..., Formula | None]] = {
    Literal: _literal,
    Constant: _constant,
    CountUp: lambda own, y, inputs: Formula((1,)),
    StopGradient: lambda own, y, inputs, x: x,
    Broadcast: lambda own, y, inputs, x: _widened(x, inputs[0], y),
    View: _view,
    Transpose: _transpose,
    StridedSlice: _slice,
    Concatenate: _concatenate,
    Cumulate: _cumulate,
    CheckIndices: _check,
    Gather: _gather,
    Cast: _cast,
    Elementwise: _elementwise,
}
