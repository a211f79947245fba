"""`scan`, as users call it."""

import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeVar

from grenade._base.sizes import Extent, Size
from grenade._base.types import BOOL
from grenade._program.flattening import flattened
from grenade._program.loops.arguments import MOST_ITERATIONS, as_pair, count_iterations
from grenade._program.loops.carrying import Carry, cut_out
from grenade._program.loops.eager import scan_now
from grenade._program.loops.iteration import Iteration, require_shallow
from grenade._program.loops.scan import Scan
from grenade._program.loops.stacks import as_sequence, as_stack, samples_of
from grenade._program.numpy.arguments import as_flag, as_size, on_complex, operation
from grenade._program.numpy.steps import in_step, keep_batch_first, type_for
from grenade._program.operators import ACTIVE_TRACE, apply
from grenade._program.primitives.elementwise import cast
from grenade._program.primitives.movement import broadcast_to
from grenade._program.primitives.sources import CountUp
from grenade._program.primitives.views import with_axes, with_batch
from grenade._program.recording import Inner
from grenade._program.trace import Array, current
from grenade._program.types import Axis, Padded, Type, sizes

Carried = TypeVar("Carried")
Stacked = TypeVar("Stacked")


def scan(
    step: Callable[[Any, Any], tuple[Carried, Stacked]],
    state: object,
    xs: object = None,
    *,
    length: int | None = None,
    reverse: bool = False,
) -> tuple[Carried, Stacked]:
    """Runs `state, y = step(state, x)` for each x along the first axis of `xs`, as a native loop.

    Each of `state`, `xs` and `y` may be None, or a tuple or dict of arrays. Over a "time" axis it
    stops at each sequence's last real step, and its state is the layer's. Outside traced code it is
    an ordinary Python loop.

    Args:
        step: Takes the state and one x, and returns the next state and one y.
        state: The first state. Its shapes must stay as they are.
        xs: The inputs, as (steps, ...).
        length: The number of steps, if there is no `xs`.
        reverse: Whether to go from the last x to the first. Each y stays beside its x.

    Returns:
        The last state, and the ys stacked as (steps, ...).

    Examples:
        >>> last, each = g.scan(lambda total, x: (total + x, total), 0.0, np.array([1.0, 2.0, 3.0]))
        >>> float(last), each.tolist()
        (6.0, [0.0, 1.0, 3.0])
    """
    if not callable(step):
        raise TypeError(f"scan takes a function step(state, x) first, not {step!r:.80}")
    if ACTIVE_TRACE.get() is None:
        return scan_now(step, state, xs, length, reverse=as_flag(reverse, "reverse"))
    return apply("scan", Inner(step), state, xs, length, reverse)  # type: ignore[no-any-return]


@on_complex("scan")
@operation("scan")
def _traced(step: Any, state: Any, xs: Any, length: Any, reverse: Any = False) -> tuple[Any, Any]:
    backwards, (sequences, as_x) = as_flag(reverse, "reverse"), flattened(xs, "xs")
    iterations = count_iterations(sequences, length)
    sequences = dict(zip(sequences, in_step([*sequences.values()], 0), strict=True))
    steps = _axis(sequences, iterations)
    carry = Carry("scan", state, samples_of(steps))
    carry.spread_over(*sequences.values())
    while True:
        iteration = _iteration(steps, Type((), BOOL, carry.batch))
        before = carry.inside(iteration)
        slices = [iteration.slice(as_stack(x), x.type.with_axis(0)) for x in sequences.values()]
        with current().setting(iteration=iteration):
            after, y = as_pair(step(before, as_x(slices)))
        if carry.settles(after):
            break
        iteration.cut()

    ys, as_y = flattened(y, "y")
    equations, firsts = cut_out(iteration, "the step of a scan"), carry.firsts
    is_time = any(x.type.batch for x in sequences.values()) and current().scope.is_time(steps)
    carried = (_carried(firsts) if is_time and not backwards else None) or {}
    firsts |= {name: cast(first, firsts[name].dtype) for name, (first, _) in carried.items()}
    loop = partial(Scan, iteration.iterations, backwards=backwards)
    iteration.close(loop, equations, [*firsts.values()], carry.nexts, [*ys.values()])
    for (_, keep), variable in zip(carried.values(), carry.variables, strict=False):
        keep(cast(iteration.last(variable), current().dtype))
    stacks = (as_sequence(iteration.stack(x), x.type, steps) for x in ys.values())
    return carry.last(iteration), as_y(stacks)


def _axis(sequences: Mapping[str, Array], iterations: Extent) -> Axis:
    """The axis that it goes along. Where lengths differ, the first's hold."""
    if not sequences:
        return type_for([as_size(iterations)], BOOL).axes[0]
    padded = [x for x in sequences.values() if isinstance(x.type.axes[0], Padded)]
    for x in sequences.values():
        keep_batch_first(x, "a scan along the batch", unless=False)
    return padded[0].type.axes[0] if padded else iterations


def _iteration(steps: Axis, each: Type) -> Iteration:
    (iterations,), outer, real = sizes([steps]), current().iteration, None
    if isinstance(steps, Padded):
        real = with_axes(CountUp(iterations)(), iterations, 1) < with_batch(steps.lengths, 0)
    if outer and outer.has_padding(each):  # then so are all the iterations of this one
        inherited = with_batch(outer.is_real, 0)
        real = inherited if real is None else real & inherited
        real = broadcast_to(real, Type((iterations, *inherited.shape), BOOL))
    iteration = require_shallow(Iteration(iterations, real))
    if iteration.total > MOST_ITERATIONS:
        raise ValueError(f"nested scans take at most {MOST_ITERATIONS:,} steps in all")
    return iteration


def _carried(
    firsts: Mapping[str, Array],
) -> dict[str, tuple[Array, Callable[[Array], None]]] | None:
    """Where each array of the state starts and what keeps it, if it can be the layer's."""
    trace, found = current(), {}
    if any(isinstance(size, Size) for x in firsts.values() for size in x.shape):
        return None
    for name, first in firsts.items():
        # state[0] is "state_0" in the layer's state, and state["hidden"] is "hidden".
        key = re.sub(r"\W+", "_", name.removeprefix("state['")).strip("_")
        if not (pair := trace.scope.carry(key, cast(first, trace.dtype))):
            return None
        found[name] = pair
    return found
