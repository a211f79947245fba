"""`reduce`, `accumulate` and `outer`, for every ufunc of two arrays.

They call it as users do, so narrow integers wrap at each step.
"""

import functools
import inspect
import itertools
from typing import Any

import numpy as np

from grenade._base.errors import ShapeError
from grenade._base.types import BOOL
from grenade._program.numpy import elementwise, formulas
from grenade._program.numpy.arguments import as_array, as_axis, operation, requested_dtype
from grenade._program.numpy.elementwise import astype, where
from grenade._program.numpy.narrow import nominal_dtype
from grenade._program.numpy.reductions import finished, reduced_axes, total
from grenade._program.numpy.shapes import expand_dims
from grenade._program.numpy.steps import fixed_size
from grenade._program.operators import OPERATIONS, apply
from grenade._program.scope import Scope
from grenade._program.trace import Array, current

# The operations that do the same, faster and along the steps of a sequence too.
_REDUCTIONS = {
    **{"add": "sum", "multiply": "prod", "maximum": "max", "minimum": "min"},
    **{"fmax": "nanmax", "fmin": "nanmin", "logical_and": "all", "logical_or": "any"},
    "logaddexp": "logsumexp",
}
_ACCUMULATIONS = {"add": "cumsum", "multiply": "cumprod"}
_ASSOCIATIVE = frozenset(
    {*_REDUCTIONS, "logical_xor", "bitwise_and", "bitwise_or", "bitwise_xor", "hypot", "logaddexp2"}
)
_MOST_UNROLLED = 8
_NOT_GIVEN: Any = ...


def _numpys(name: str) -> Any:
    """SciPy's are like arctan2: of floats, with no identity, and not to be reordered."""
    return getattr(np, name, np.arctan2)


def _in_dtype_of(method: Any, a: Any, dtype: Any, **options: Any) -> tuple[Array, np.dtype[Any]]:
    """The array as NumPy would work on it, which a trial on ones finds out, with any mistake."""
    x = as_array(a)
    ones = np.ones(
        [int(size != 0) for size in x.shape], nominal_dtype(a if isinstance(a, Array) else x)
    )
    found = method(ones, dtype=None if dtype is None else requested_dtype(dtype), **options).dtype
    found = current().dtype if found.kind == "f" else np.dtype(int) if found == np.uint64 else found
    return astype(x, found), found


def _in_turn(name: str, total: Array, terms: Array) -> tuple[Array, Array]:
    """Joins each along the first axis to the total. Gives the last total, and them all."""

    def step(total: Array, term: Array) -> tuple[Array, Array]:
        return (total := apply(name, total, term)), total

    if len(terms) == 0:
        return total, terms
    if len(terms) <= _MOST_UNROLLED:
        _, *totals = itertools.accumulate(terms, functools.partial(apply, name), initial=total)
        return totals[-1], apply("stack", totals)
    with current().setting(scope=Scope()):  # the total is no state of a layer's
        return apply("scan", step, total, terms, None)  # type: ignore[no-any-return]


def _axis_first(x: Array, axis: int, what: str) -> Array:
    fixed_size(x, axis, what)
    return apply("moveaxis", x, axis, 0)  # type: ignore[no-any-return]


def _along(x: Array, axis: int, start: int | None, stop: int | None) -> Array:
    return x[(*[slice(None)] * axis, slice(start, stop))]


def _by_halves(name: str, x: Array, axis: int) -> Array:
    while (size := fixed_size(x, axis, f"np.{name}.reduce")) > 1:
        half = size // 2
        pairs = apply(name, _along(x, axis, 0, half), _along(x, axis, half, 2 * half))
        x = apply("concatenate", [pairs, _along(x, axis, -1, None)], axis) if size % 2 else pairs
    return x


def _by_doubling(name: str, x: Array, axis: int) -> Array:
    size = fixed_size(x, axis, f"np.{name}.accumulate")
    for reach in (2**power for power in range(max(size - 1, 0).bit_length())):
        later = apply(name, _along(x, axis, 0, -reach), _along(x, axis, reach, None))
        x = apply("concatenate", [_along(x, axis, 0, reach), later], axis)
    return x


def _reduced(name: str, x: Array, axes: list[int], first: Array | None) -> Any:
    """With ones for those axes."""
    if any(x.shape[axis] == 0 for axis in axes):
        return apply("full_like", total(x != 0, axes), first, nominal_dtype(x))
    if name not in _ASSOCIATIVE and axes:
        terms = _axis_first(x, axes[0], f"np.{name}.reduce")
        y, _ = (
            _in_turn(name, terms[0], terms[1:]) if first is None else _in_turn(name, first, terms)
        )
        return apply("expand_dims", y, axes)
    if name in _REDUCTIONS:
        y = apply(_REDUCTIONS[name], x, axes, keepdims=True)
    else:
        y = functools.reduce(functools.partial(_by_halves, name), axes, x)
    return y if first is None else apply(name, first, y)


def _reduce(name: str) -> None:
    ufunc = _numpys(name)

    def meaning(
        array: Any,
        /,
        axis: Any = 0,
        dtype: Any = None,
        *,
        keepdims: Any = False,
        initial: Any = _NOT_GIVEN,
        where: Any = True,
    ) -> Array:
        axes = reduced_axes(as_array(array), axis)
        options = {} if initial is _NOT_GIVEN else {"initial": None if initial is None else 1}
        x, dtype = _in_dtype_of(ufunc.reduce, array, dtype, axis=tuple(axes), **options)
        first = ufunc.identity if initial is _NOT_GIVEN else initial
        if first is not None and (first := astype(first, dtype)).ndim:
            raise ShapeError(f"initial must be one number, not an array of shape {first.shape}")
        if where is not True:
            x = astype(_chosen(name, x, where, first), dtype)
        is_idle = initial is _NOT_GIVEN and name in _REDUCTIONS and 0 not in x.shape
        y = _reduced(name, x, axes, None if is_idle else first)
        return astype(finished(as_array(y), axes, keepdims), dtype)

    operation(f"{name}.reduce")(meaning)


def _chosen(name: str, x: Array, mask: Any, first: Array | None) -> Array:
    """x with what changes no total in the place of the elements that the mask leaves out."""
    if first is None or name not in _ASSOCIATIVE:
        raise TypeError(
            f"where= needs initial= and a ufunc that can be reordered, in np.{name}.reduce; or use"
            " np.where first"
        )
    identity = _numpys(name).identity
    y = where(mask, x, first if identity is None else astype(identity, x.dtype))
    if y.shape != x.shape or as_array(mask).dtype != BOOL:
        raise ShapeError(f"where= must be booleans that fit an array of shape {x.shape}")
    return y


def _accumulate(name: str) -> None:
    def meaning(array: Any, /, axis: Any = 0, dtype: Any = None) -> Any:
        axis = as_axis(axis, as_array(array))
        x, dtype = _in_dtype_of(_numpys(name).accumulate, array, dtype, axis=axis)
        if name in _ACCUMULATIONS:
            return apply(_ACCUMULATIONS[name], x, axis, dtype)
        if name in _ASSOCIATIVE or x.shape[axis] == 0:
            return _by_doubling(name, x, axis)
        terms = _axis_first(x, axis, f"np.{name}.accumulate")
        totals = apply("concatenate", [terms[:1], _in_turn(name, terms[0], terms[1:])[1]])
        return apply("moveaxis", totals, 0, axis)

    operation(f"{name}.accumulate")(meaning)


def _outer(name: str) -> None:
    def meaning(a: Any, b: Any, /) -> Any:
        a, b = as_array(a), as_array(b)
        return OPERATIONS[name](expand_dims(a, range(a.ndim, a.ndim + b.ndim)), b)

    operation(f"{name}.outer")(meaning)


def _is_binary_ufunc(name: str) -> bool:
    meaning = OPERATIONS[name]
    is_elementwise = inspect.getmodule(meaning) in (elementwise, formulas)
    return is_elementwise and [*inspect.signature(meaning).parameters] == ["x1", "x2"]


for _name in [*filter(_is_binary_ufunc, OPERATIONS)]:
    _outer(_name)
    if _numpys(_name).nout == 1:
        _reduce(_name)
        _accumulate(_name)
