"""Questions about how an array was made."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Literal, NamedTuple

from grenade._base.errors import ShapeError
from grenade._base.sizes import volume
from grenade._base.types import BOOL, FLOAT32, INT64
from grenade._program.primitives.activations import SoftmaxRows
from grenade._program.primitives.elementwise import Cast, Elementwise, where
from grenade._program.primitives.movement import Transpose
from grenade._program.primitives.padding import Mask, leading_lengths
from grenade._program.primitives.randomness import DropElements
from grenade._program.primitives.sources import Load
from grenade._program.primitives.summaries import InRangeOf
from grenade._program.primitives.tables import CheckIndices
from grenade._program.primitives.views import View
from grenade._program.trace import Array, Equation, current, present
from grenade._program.types import sizes


def _elements_of(equation: Equation) -> list[Array]:
    """The inputs that its output is made of, as against lengths and the like."""
    dtype = equation.outputs[0].dtype  # type: ignore[union-attr]
    inputs = equation.inputs[1:] if isinstance(equation.primitive, InRangeOf) else equation.inputs
    return [x for x in inputs if x is not None and x.dtype == dtype]


def ancestry(x: Array, passes: Callable[[Equation], bool]) -> Iterator[tuple[Equation, bool]]:
    """The equations behind x, as far back as they `pass`, each after its own sources and with
    whether it passes."""
    trace, seen = current(), set[Array]()
    waiting = [(x, False)]
    while waiting:
        array, is_opened = waiting.pop()
        equation = trace.producer(array)
        if is_opened:
            yield equation, True
        elif array not in seen:
            seen.add(array)
            if passes(equation):
                waiting += [(array, True), *((each, False) for each in _elements_of(equation))]
            else:
                yield equation, False


def _replayed(steps: list[tuple[Equation, bool]]) -> Array:
    """The last array of an ancestry, had each equation that ends it given its own input."""
    twins: dict[Array | None, Array | None] = {}
    for (primitive, inputs, outputs, *_), passes in steps:
        y = twins[outputs[0]] = (
            primitive(*(twins.get(x, x) for x in inputs)) if passes else inputs[0]
        )
    assert y is not None
    return y


def _selection(x: Array) -> list[tuple[Equation, bool]]:
    return list(ancestry(x, lambda e: e.primitive.only_moves or isinstance(e.primitive, Mask)))


def _is_selected_input(x: Array) -> bool:
    """Whether it holds nothing but elements of the caller's arrays."""
    return all(passes or isinstance(e.primitive, Load) for e, passes in _selection(x))


def exact(x: Array) -> Array:
    """x as the caller gave it, if it has only been moved since it was rounded to floats."""
    steps = _selection(x) if x.dtype.kind == "f" else []
    ends = [equation for equation, passes in steps if not passes]
    if not all(isinstance(end.primitive, Cast) for end in ends):
        return x
    dtypes = {source.dtype for end in ends for source in present(end.inputs)}
    return _replayed(steps) if len(dtypes) == 1 and BOOL not in dtypes else x


def reads_exactly(equation: Equation) -> bool:
    """Whether it makes integers of what may be the caller's values."""
    primitive, inputs, *_ = equation
    is_cast = isinstance(primitive, Cast) and primitive.dtype == INT64
    return (is_cast or isinstance(primitive, CheckIndices)) and present(inputs)[0].dtype.kind == "f"


def as_indices(x: Array, check: CheckIndices, counts: Array | None = None) -> Array:
    """x as indices that have passed the check, wherever they are not padding."""
    source, rows = exact(x), check.rows
    is_too_many = source.dtype == FLOAT32 and isinstance(rows, int) and rows > 2**24
    if is_too_many and not current().infers_shapes and not _is_selected_input(source):
        raise ShapeError(
            "gets indices computed in float32, which is exact only up to 2**24",
            fix="pass them through layers that only select, or use dtype=np.float64",
        )
    lengths, iteration = leading_lengths(x), current().iteration
    if iteration and iteration.has_padding(x.type):
        steps = volume(sizes(x.type.all_axes[1:2]))
        lengths = where(iteration.is_real, steps if lengths is None else lengths, 0)
    for mask in iteration.masks_for(x.type) if iteration else ():
        if mask is not iteration.is_real or not mask.type.batch:
            source = where(mask, source, 0)
    return check(source, lengths, counts)


def with_pixels_of(images: Mapping[Array, str], equations: Iterable[Equation]) -> dict[Array, str]:
    """The images, and each later array that still has a place for their pixels or patches."""
    found = dict(images)
    for primitive, inputs, outputs, *_ in equations:
        if (x := next((x for x in present(inputs) if x in found), None)) is None:
            continue
        keeps_places = primitive.only_moves or not [*primitive.mixed_axes(*inputs)]
        for y in present(outputs):
            is_grid = sum(size != 1 for size in y.shape) > 1
            if y.type.batch and (is_grid or (keeps_places and y.size == x.size)):
                found[y] = found[x]
    return found


class FinalActivation(NamedTuple):
    """How an array came to hold probabilities."""

    function: Literal["softmax", "sigmoid"]
    logits: Array | None
    """What they are that function of, unless they have been mixed or cut up since."""
    axis: int | None = None
    """Where a softmax's axis is now, counted from the end, if that can be told."""


def final_activation_of(y: Array) -> FinalActivation | None:
    def selects(equation: Equation) -> bool:
        # Dropout is moved onto the logits, since what it makes of probabilities is none.
        return equation.primitive.only_moves or isinstance(equation.primitive, DropElements)

    def keeps_probabilities(equation: Equation) -> bool:
        is_rectifier = _activation(equation) in ("relu", "ramp", "leaky_relu", "elu")
        return selects(equation) or equation.primitive.keeps_range or is_rectifier

    def function(equation: Equation) -> Literal["softmax", "sigmoid"] | None:
        is_softmax = isinstance(equation.primitive, SoftmaxRows)
        return (
            "softmax" if is_softmax else "sigmoid" if _activation(equation) == "sigmoid" else None
        )

    steps = list(ancestry(y, keeps_probabilities))
    functions = {function(equation) for equation, passes in steps if not passes}
    if None in functions:
        return None
    passed = [equation for equation, passes in steps if passes]
    if functions == {"sigmoid"}:
        return FinalActivation("sigmoid", _replayed(steps) if all(map(selects, passed)) else None)
    is_whole = len(functions) == 1 and all(selects(e) and _keeps_rows(e) for e in passed)
    return FinalActivation("softmax", _replayed(steps) if is_whole else None, _softmax_axis(steps))


def _softmax_axis(steps: list[tuple[Equation, bool]]) -> int | None:
    axes: dict[Array | None, int | None] = {}
    for equation, passes in steps:
        primitive, y, axis = equation.primitive, present(equation.outputs)[0], None
        if not passes:
            axes[y] = -1 if isinstance(primitive, SoftmaxRows) else None
            continue
        x, *others = _elements_of(equation)
        if (before := axes[x]) is not None and all(axes[each] == before for each in others):
            if isinstance(primitive, Transpose):
                axis = primitive.order.index(x.ndim + before) - y.ndim
            elif not isinstance(primitive, View) or x.shape[before:] == y.shape[before:]:
                axis = before if -before <= y.ndim else None
        axes[y] = axis
    return axes[y]


def _activation(equation: Equation) -> str | None:
    formula = equation.primitive.formula if isinstance(equation.primitive, Elementwise) else ()
    return formula[0] if formula else None


def _keeps_rows(equation: Equation) -> bool:
    """Whether the last axis comes through whole, and is still the last."""
    primitive, _, (y,), *_ = equation
    assert y is not None
    if isinstance(primitive, Transpose):
        return primitive.order[-1] == y.ndim - 1
    return all(x.shape[-1:] == y.shape[-1:] for x in _elements_of(equation))
