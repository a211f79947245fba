"""`scan`, as users call it."""

import re
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np

from grenade._base.errors import ShapeError
from grenade._base.sizes import Extent, Size
from grenade._base.types import BOOL
from grenade._program.loops.arguments import (
    MOST_ITERATIONS,
    alike,
    as_pair,
    count_iterations,
    filled,
    named,
)
from grenade._program.loops.complex_state import scan_of_parts
from grenade._program.loops.eager import scan_now
from grenade._program.loops.iteration import Iteration
from grenade._program.loops.scan import Scan
from grenade._program.numpy.arguments import as_array, as_size, on_complex, operation
from grenade._program.numpy.narrow import is_narrow, marked, nominal_dtype
from grenade._program.numpy.steps import in_step, keep_batch_first, type_for
from grenade._program.operators import ACTIVE_TRACE, apply
from grenade._program.primitives.callbacks import PythonCall
from grenade._program.primitives.elementwise import cast, common_dtype
from grenade._program.primitives.movement import broadcast_to, move_axis
from grenade._program.primitives.normalization import NormalizeBatch
from grenade._program.primitives.padding import unpadded
from grenade._program.primitives.sources import CountUp
from grenade._program.primitives.views import view, with_axes, with_batch
from grenade._program.recording import Inner
from grenade._program.trace import Array, Equation, current
from grenade._program.types import Axis, Padded, Type, broadcast, sizes

_MOST_DEPTH = 8


def scan(
    step: Callable[[Any, Any], tuple[Any, Any]], state: Any, xs: Any, *, length: Any = None
) -> tuple[Any, Any]:
    """Runs `state, y = step(state, x)` for each x along the first axis of `xs`, as a native loop.

    Returns the last state and the stacked ys. Each of `state`, `xs` and `y` may be None, or a tuple
    or dict of arrays. With no `xs`, `length` says how many steps there are.

    Over a "time" axis it stops at each sequence's last real step, and its state is the layer's.
    Outside traced code it is an ordinary Python loop.
    """
    if not callable(step):
        raise TypeError(f"scan takes a function step(state, x) first, not {step!r:.80}")
    if ACTIVE_TRACE.get() is None:
        return scan_now(step, state, xs, length)
    return apply("scan", Inner(step), state, xs, length)  # type: ignore[no-any-return]


@on_complex("scan")
@operation("scan")
def _traced(step: Any, state: Any, xs: Any, length: Any) -> tuple[Any, Any]:
    return scan_of_parts(_of_real_arrays, step, state, xs, length)


def _of_real_arrays(step: Any, state: Any, xs: Any, length: Any) -> tuple[Any, Any]:
    sequences, firsts = _arrays(xs, "xs"), _arrays(state, "state")
    iterations = count_iterations(sequences, length)
    sequences = dict(zip(sequences, in_step([*sequences.values()], 0), strict=True))
    steps = _axis(sequences, iterations)
    # The step is traced again only if its state turns out wider: of floats, or for each sample.
    batches = [x.type.with_axes() for x in (*sequences.values(), *firsts.values())]
    batch = broadcast([Type((), BOOL, _samples(steps)), *batches], BOOL).batch
    types = {name: x.type._replace(batch=batch) for name, x in firsts.items()}
    dtypes = _dtypes(state)
    while True:
        iteration = _iteration(steps, [*batches, *types.values()])
        states = {name: iteration.state(type) for name, type in types.items()}
        slices = [iteration.slice(_time_first(x), x.type.with_axis(0)) for x in sequences.values()]
        with current().setting(iteration=iteration):
            given = _filled(state, states.values(), dtypes), _filled(xs, slices, _dtypes(xs))
            after, y = as_pair(step(*given))
        nexts, ys = alike(states, _arrays(after, "state"), "state"), [*_arrays(y, "y").values()]
        wider = {name: _wider(states[name], x) for name, x in zip(states, nexts, strict=True)}
        next_dtypes, y_dtypes = _dtypes(after), _dtypes(y)
        promoted = {name: np.result_type(dtypes[name], next_dtypes[name]) for name in dtypes}
        is_widened = any(is_narrow(own) and own != promoted[name] for name, own in dtypes.items())
        if wider == types and not is_widened:
            break
        iteration.cut()
        types, dtypes = wider, promoted

    nexts = [_as_type(x, type) for x, type in zip(nexts, types.values(), strict=True)]
    equations = _checked(iteration.cut())
    firsts = {name: _as_type(x, types[name]) for name, x in firsts.items()}
    is_time = any(x.type.batch for x in sequences.values()) and current().scope.is_time(steps)
    carried = _carried(firsts) if is_time else None
    starts = [cast(first, types[name].dtype) for name, (first, _) in (carried or {}).items()]
    iteration.close(
        partial(Scan, iteration.iterations), equations, starts or [*firsts.values()], nexts, ys
    )
    lasts = [*map(iteration.last, states.values())]
    for (_, keep), last in zip((carried or {}).values(), lasts, strict=False):
        keep(cast(last, current().dtype))
    stacks = (_as_sequence(iteration.stack(x), x.type, steps) for x in ys)
    return _filled(state, lasts, dtypes), _filled(y, stacks, y_dtypes)


def _dtypes(tree: Any) -> dict[str, np.dtype[Any]]:
    """NumPy's, which may be narrower integers than the arrays are held in."""
    return {name: nominal_dtype(leaf) for name, leaf in named(tree, "").items()}


def _filled(tree: Any, arrays: Iterable[Array], dtypes: Mapping[str, np.dtype[Any]]) -> Any:
    return filled(tree, map(marked, arrays, dtypes.values()))


def _arrays(tree: Any, name: str) -> dict[str, Array]:
    return {key: as_array(leaf) for key, leaf in named(tree, name).items()}


def _wider(state: Array, after: Array) -> Type:
    dtype = state.dtype if state.dtype == after.dtype else common_dtype(state, after)
    return broadcast([state.type, after.type], dtype)


def _as_type(x: Array, type: Type) -> Array:
    return broadcast_to(cast(x, type.dtype), type)


def _axis(sequences: Mapping[str, Array], iterations: Extent) -> Axis:
    """The axis that it goes along. Where lengths differ, the first's hold."""
    if not sequences:
        return type_for([as_size(iterations)], BOOL).axes[0]
    padded = [x for x in sequences.values() if isinstance(x.type.axes[0], Padded)]
    for x in sequences.values():
        keep_batch_first(x, "a scan along the batch", unless=False)
    return padded[0].type.axes[0] if padded else iterations


def _samples(steps: Axis) -> tuple[Extent, ...]:
    """The batch that has a length for each sample, if there is one."""
    return sizes(steps.lengths.type.all_axes) if isinstance(steps, Padded) else ()


def _iteration(steps: Axis, types: list[Type]) -> Iteration:
    (iterations,), outer, real = sizes([steps]), current().iteration, None
    if isinstance(steps, Padded):
        real = with_axes(CountUp(iterations)(), iterations, 1) < with_batch(steps.lengths, 0)
    if outer and any(map(outer.has_padding, types)):  # then so are all the iterations of this one
        inherited = with_batch(outer.is_real, 0)
        real = inherited if real is None else real & inherited
        real = broadcast_to(real, Type((iterations, *inherited.shape), BOOL))
    iteration = Iteration(iterations, real)
    if iteration.depth > _MOST_DEPTH:
        raise ValueError(f"scans nest at most {_MOST_DEPTH} deep")
    if iteration.total > MOST_ITERATIONS:
        raise ValueError(f"nested scans take at most {MOST_ITERATIONS:,} steps in all")
    return iteration


def _time_first(x: Array) -> Array:
    whole = view(unpadded(x, 0), Type(sizes(x.type.all_axes), x.dtype))
    return move_axis(whole, len(x.type.batch), 0)


def _as_sequence(stack: Array, each: Type, steps: Axis) -> Array:
    sequence = view(move_axis(stack, 0, len(each.batch)), each.with_axes(steps, *each.axes))
    return broadcast_to(sequence, sequence.type._replace(batch=each.batch or _samples(steps)))


def _checked(equations: list[Equation]) -> list[Equation]:
    for primitive, _, outputs, _, place, _ in equations:
        if isinstance(primitive, NormalizeBatch) and outputs[2] is not None:
            problem, fix = "a BatchNorm in training", "use LayerNorm, or put it in Frozen"
        elif isinstance(primitive, PythonCall):
            problem, fix = "a CustomLayer", "write it as a Module"
        else:
            continue
        raise ShapeError(f"cannot have {problem} in the step of a scan: {place}", fix=fix)
    return equations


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
