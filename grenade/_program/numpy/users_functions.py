"""`piecewise` and `apply_along_axis`. Their functions are recorded, as a scan's step is."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from grenade._base.errors import FreeSizeError, ShapeError
from grenade._base.sizes import Size, symbol, symbols_in, volume
from grenade._program.numpy.arguments import as_array, as_axis, listed, operation
from grenade._program.numpy.building import full_like
from grenade._program.numpy.elementwise import astype, where
from grenade._program.numpy.narrow import marked, nominal_dtype
from grenade._program.numpy.shapes import moveaxis, reshape
from grenade._program.operators import TAKING_FUNCTIONS, apply
from grenade._program.primitives.elementwise import cast
from grenade._program.primitives.movement import Broadcast
from grenade._program.recording import Inner
from grenade._program.trace import Array, Equation, current, present
from grenade._program.types import Type


def _marked(function: Callable[..., Any], args: Any, kwargs: Mapping[str, Any]) -> Inner:
    return Inner(lambda x: function(x, *args, **kwargs))


def _ask_piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **kw: Any) -> Any:
    pieces = [_marked(each, args, kw) if callable(each) else each for each in funclist]
    return apply("piecewise", x, condlist, pieces)


def _ask_along_axis(func1d: Any, axis: Any, arr: Any, *args: Any, **kwargs: Any) -> Any:
    # In NumPy a write to a row would reach the array, and so here the row is read-only.
    inner = Inner(lambda row: func1d(np.broadcast_to(row, row.shape), *args, **kwargs))
    return apply("apply_along_axis", inner, axis, arr)


TAKING_FUNCTIONS.update(piecewise=_ask_piecewise, apply_along_axis=_ask_along_axis)


def _needs_all_chosen() -> TypeError:
    return TypeError(
        "a function in np.piecewise must treat each element on its own, since how many a condition"
        " chooses depends on the values; use np.where, with sums such as np.sum(x, where=condition)"
    )


def _require_elementwise(function: Inner, x: Array, dtype: np.dtype[Any]) -> None:
    """NumPy hands it only the chosen elements, and here it gets them all. A trial on a vector of
    unknown length shows whether that is the same."""
    trace, start = current(), len(current().equations)
    count = symbol(name := f"chosen{start}")

    def has_count(y: Array) -> bool:
        return any(name in symbols_in(size) for size in y.shape)

    def keeps_apart(equation: Equation) -> bool:
        primitive, inputs, outputs, *_ = equation
        if not any(map(has_count, present(inputs))):
            settings = [each for each in vars(primitive).values() if isinstance(each, Size)]
            return not any(name in symbols_in(size) for size in settings)
        is_vector = [y.shape for y in present(outputs)] == [(count,)]
        return is_vector and count not in primitive.mixed_axes(*inputs)

    try:
        chosen = Broadcast(Type((count,), x.dtype, x.type.batch))(cast(1, x.dtype))
        y = as_array(function(marked(chosen, dtype)))
    except FreeSizeError as error:
        raise _needs_all_chosen() from error
    finally:
        trace.axes.pop(count, None)
    trial = trace.equations[start:]
    if y.shape not in ((), (1,), (count,)) or not all(map(keeps_apart, trial)):
        raise _needs_all_chosen()
    trace.cut([each for each in trial if any(map(has_count, present(each.outputs)))], start)


def _conditions(condlist: Any, x: Array) -> list[Array]:
    """NumPy takes one that is not in a list, too."""
    is_list = isinstance(condlist, list | tuple) and len(condlist) > 0
    first = as_array(condlist[0] if is_list else condlist)
    is_one = first.ndim == (0 if is_list else x.ndim) and (x.ndim or not is_list)
    given = [condlist] if is_one else listed(condlist) if is_list else [*first]
    conditions = [astype(each, bool) for each in given]
    if any(each.shape != x.shape for each in conditions):
        raise ShapeError(f"each condition of np.piecewise must have the shape of x, {x.shape}")
    return conditions


@operation("piecewise")
def _piecewise(x: Any, condlist: Any, funclist: Any) -> Array:
    dtype = nominal_dtype(x if isinstance(x, Array) else as_array(x))
    conditions, pieces = _conditions(condlist, x := as_array(x)), listed(funclist)
    if len(pieces) - len(conditions) not in (0, 1):
        count = len(conditions)
        raise ValueError(
            f"for {count} conditions, np.piecewise takes {count} or {count + 1} pieces"
        )

    def value(piece: Any) -> Array:
        if isinstance(piece, Inner):
            _require_elementwise(piece, x, dtype)
            return astype(piece(marked(x, dtype)), dtype)
        if as_array(piece).ndim:
            raise _needs_all_chosen()
        return astype(piece, dtype)

    y = full_like(x, value(pieces[-1]) if pieces[len(conditions) :] else 0)
    for condition, piece in zip(conditions, pieces, strict=False):
        y = where(condition, value(piece), y)
    return reshape(y, x.shape)


@operation("apply_along_axis")
def _apply_along_axis(func1d: Any, axis: Any, arr: Any) -> Array:
    if not isinstance(func1d, Inner):
        raise TypeError(f"np.apply_along_axis takes a function first, not {func1d!r:.80}")
    axis = as_axis(axis, x := as_array(arr))
    *others, size = (x := moveaxis(x, axis, -1)).shape
    if 0 in others:
        raise ShapeError(f"np.apply_along_axis has no row to try in the shape {tuple(others)}")

    def of_one(row: Array) -> Array:
        return y if isinstance(y := func1d(row), Array) else as_array(y)

    rows = marked(reshape(x, (volume(others), size)), nominal_dtype(arr))
    results = apply("vmap", of_one, rows)
    y, added = reshape(results, (*others, *results.shape[1:])), results.ndim - 1
    return marked(moveaxis(y, range(-added, 0), range(axis, axis + added)), nominal_dtype(results))
