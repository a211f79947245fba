"""`while_loop`: a scan that leaves out the iterations which no sample needs."""

import functools
import os
import sys
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from grenade._base.errors import RangeError, ShapeError
from grenade._base.types import BOOL, INT64
from grenade._program.loops.arguments import MOST_ITERATIONS
from grenade._program.loops.carrying import Carry, cut_out
from grenade._program.loops.eager import next_state, own_copy
from grenade._program.loops.iteration import Iteration, require_shallow
from grenade._program.loops.scan import Scan
from grenade._program.numpy.arguments import as_array, as_int, on_complex, operation
from grenade._program.operators import ACTIVE_TRACE, apply
from grenade._program.primitives.elementwise import cast
from grenade._program.primitives.movement import broadcast_to
from grenade._program.primitives.views import with_axes
from grenade._program.recording import Inner
from grenade._program.trace import Array, current
from grenade._program.types import Type

Carried = TypeVar("Carried")


def while_loop(
    condition: Callable[[Any], object],
    body: Callable[[Any], Carried],
    state: object,
    *,
    max_steps: int,
) -> Carried:
    """Runs `state = body(state)` for as long as `condition(state)` holds, and returns the state.

    It costs the steps that it takes, and has a gradient. Each sample stops on its own. Outside
    traced code it is a Python loop.

    Args:
        condition: Takes the state, and gives one boolean.
        body: Takes the state, and gives the next in the same shapes.
        state: An array, or a tuple or dict of them.
        max_steps: A condition that still holds after this many is a `RangeError`.

    Examples:
        >>> def halved(x):
        ...     return g.while_loop(lambda y: y > 1, lambda y: y / 2, x, max_steps=9)
        >>> g.vmap(halved)(np.array([3.0, 16.0])).tolist()
        [0.75, 1.0]
    """
    if not callable(condition) or not callable(body):
        raise TypeError("while_loop takes two functions of the state, and then the state")
    max_steps, frame = as_int(max_steps, "max_steps", 0, MOST_ITERATIONS), sys._getframe(1)
    line = f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}"
    if ACTIVE_TRACE.get() is not None:
        return apply("while_loop", Inner(condition), Inner(body), state, max_steps, line)  # type: ignore[no-any-return]
    for step in range(max_steps + 1):
        holds = np.asarray(condition(own_copy(state)))
        _require_one_truth(holds.shape, holds.dtype)
        if not holds:
            return own_copy(state)  # type: ignore[no-any-return]
        if step < max_steps:
            state = next_state(state, body(own_copy(state)), "while_loop")
    raise RangeError(f"while_loop at {line}: its condition still holds after {max_steps=}")


def _require_one_truth(shape: tuple[Any, ...], dtype: np.dtype[Any]) -> None:
    if dtype != BOOL or any(size != 1 for size in shape):
        raise ShapeError(
            f"the condition of a while_loop must give one boolean, not {dtype} of shape {shape}",
            fix="np.any or np.all makes one of many, and under g.vmap each sample stops on its own",
        )


def _truth(given: Any) -> Array:
    holds = as_array(given)
    _require_one_truth(holds.shape, holds.dtype)
    return with_axes(holds)


@on_complex("while_loop")
@operation("while_loop")
def _traced(condition: Any, body: Any, state: Any, max_steps: Any, line: Any) -> Any:
    trace, count = current(), as_int(max_steps, "max_steps", 0, MOST_ITERATIONS)
    carry = Carry("while_loop", state, trace.scope.batch)
    while True:
        starts = _truth(condition(carry.first))
        carry.spread_over(starts)
        each = Type((), BOOL, carry.batch)
        for mask in trace.iteration.masks_for(each) if trace.iteration else ():
            starts = starts & mask
        iteration = require_shallow(Iteration(count))
        iteration.total = trace.iteration.total if trace.iteration else 1  # few of them may run
        iteration.is_real = iteration.state(each)
        limit = iteration.limit = iteration.state(each.with_dtype(INT64))
        with trace.setting(iteration=iteration):
            is_settled = carry.settles(body(carry.inside(iteration)))
            if is_settled and carry.spread_over(goes_on := _truth(condition(carry.next))):
                break
        iteration.cut()

    starts, goes_on = broadcast_to(starts, each), broadcast_to(goes_on, each)
    firsts = [starts, cast(starts, INT64), *carry.firsts.values()]
    nexts = [goes_on, limit + cast(goes_on, INT64), *carry.nexts]
    equations = cut_out(iteration, "the body of a while_loop")
    with trace.setting(
        place=", ".join(filter(None, [trace.place, f"while_loop at {line!s:.200}"]))
    ):
        iteration.close(functools.partial(Scan, count), equations, firsts, nexts, [])
    return carry.last(iteration)
