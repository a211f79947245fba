"""How a traced loss depends on the samples, for taking a batch in parts.

An objective can be taken so if it is a function of sums over the samples. A first pass adds up each
sum over the parts. In the second, each part sees those totals, and gives its own term's gradient.
"""

from collections.abc import Iterable
from typing import Any

from grenade._base.sizes import BATCH, Size, substituted, symbol, symbols_in, volume
from grenade._base.types import FLOAT64
from grenade._program import Array, Equation, current
from grenade._program.primitives.elementwise import cast
from grenade._program.primitives.reductions import Sum
from grenade._program.primitives.sources import (
    CountUp,
    Literal,
    StopGradient,
    literal,
    load,
    store,
)
from grenade._program.primitives.tables import AmongAll, Gather, Scatter
from grenade._program.primitives.views import View
from grenade._program.trace import present
from grenade._program.types import Axis, sizes

WHOLE_COUNT = "whole_batch"
"""The port that has the number of samples in all the parts."""


def _counts_samples(axis: Axis | float) -> bool:
    return isinstance(axis, Size) and "batch" in symbols_in(axis)


def _sample_axes(x: Array) -> list[int]:
    return [index for index, axis in enumerate(x.type.all_axes) if _counts_samples(axis)]


def _leading_to(results: Iterable[Array]) -> list[Equation]:
    """The equations that they need, each with only the outputs that are needed."""
    needed, found = set(results), []
    for equation in reversed(current().equations):
        if outputs := tuple(y for y in equation.outputs if y in needed):
            # `AmongAll` adds where each sample's own rows start, which tells a sample nothing.
            is_among_all = isinstance(equation.primitive, AmongAll)
            needed.update(present(equation.inputs[:1] if is_among_all else equation.inputs))
            found.append(equation._replace(outputs=outputs))
    return found[::-1]


def _sums_samples(equation: Equation) -> bool:
    primitive, inputs = equation.primitive, equation.inputs
    return type(primitive) is Sum and any(map(_counts_samples, primitive.mixed_axes(*inputs)))  # type: ignore[arg-type]


def _keeps_samples_apart(equation: Equation) -> bool:
    primitive, inputs, outputs = equation.primitive, equation.inputs, present(equation.outputs)
    if any(len(_sample_axes(y)) > 1 for y in outputs):
        return False
    if not any(map(_sample_axes, present(inputs))):
        return not (isinstance(primitive, CountUp) and _sample_axes(outputs[0]))
    if not all(map(_sample_axes, outputs)):
        return False
    if equation.place:  # a layer sees one sample
        return True
    if isinstance(primitive, View):
        x, y = present(inputs)[0], outputs[0]
        before, after = (volume(sizes(a.type.all_axes[: _sample_axes(a)[0]])) for a in (x, y))
        return before == after
    if isinstance(primitive, Gather | Scatter) and _are_own_rows(present(inputs)[1]):
        return True
    return not any(map(_counts_samples, primitive.mixed_axes(*inputs)))


def _are_own_rows(indices: Array) -> bool:
    """Whether each sample's indices are into its own part of a table: see `among_all`."""
    sources = [indices, *present(current().producer(indices).inputs)]
    found = (current().producer(each).primitive for each in sources)
    return any(isinstance(p, AmongAll) and any(map(_counts_samples, p.batch)) for p in found)


def mixes_samples(result: Array) -> bool:
    """Whether it is anything but a function of sums, each with a term for each sample alone."""
    from_sums: set[Array] = set()
    for equation in _leading_to([result]):
        outputs, is_sum = present(equation.outputs), _sums_samples(equation)
        if not (is_sum or _keeps_samples_apart(equation)):
            return True
        if is_sum or not from_sums.isdisjoint(equation.inputs):
            if any(map(_sample_axes, outputs)):
                return True
            from_sums.update(outputs)
    return False


def for_whole_batch(results: list[Array], *, has_totals: bool) -> list[Array]:
    """The results as the whole batch gives them, once the ports "sum:0" and on have the totals.

    Until then, this part's terms go to those ports.
    """
    trace, twins, count = current(), dict[Any, Any](), 0
    for needed in _leading_to(results):
        equation = trace.producer(present(needed.outputs)[0])
        primitive, inputs, outputs = equation.primitive, equation.inputs, equation.outputs
        if isinstance(primitive, Literal) and _counts_samples(primitive.value):
            whole: Any = substituted(primitive.value, {BATCH: symbol(WHOLE_COUNT)})  # type: ignore[arg-type]
            twins[outputs[0]] = literal(whole, primitive.dtype)
        elif any(x in twins for x in inputs):
            with trace.setting(place=equation.place):
                found = primitive.outputs(*(twins.get(x, x) for x in inputs))
            twins |= {old: new for old, new in zip(outputs, found, strict=True) if old is not None}
        if _sums_samples(equation):
            (y,), port, count = present(outputs), f"sum:{count}", count + 1
            own = twins.get(y, y)
            if has_totals:
                twins[y] = _total(port, own)
            else:
                store(port, cast(own, FLOAT64))
    return [twins.get(each, each) for each in results]


def _total(port: str, own: Any) -> Any:
    """The parts' gradients are averaged by their sizes, and this makes up for that."""
    total = cast(load(port, own.type.with_dtype(FLOAT64)), own.dtype)
    if own.dtype.kind != "f":
        return total
    factor: Any = literal(symbol(WHOLE_COUNT), own.dtype)
    return total + (own - StopGradient()(own)) * (factor / literal(BATCH, own.dtype))
