"""PyTorch's core operators on traced arrays, with their own arguments.

Each result is then given the kind of number that PyTorch's has.
"""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

import grenade as g
from grenade._base.sizes import Size, lesser
from grenade._program.operators import apply
from grenade.interop._importing import formulas
from grenade.interop._importing.formulas import along, count_up, filled
from grenade.interop._torch.layer_operators import LAYERS

_NARROW = {float: np.dtype(np.float32), int: np.dtype(np.int32)}

_IGNORED = {"dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking", "implicit"}
KEPT_WHOLE = {
    *("linear", "layer_norm", "group_norm", "scaled_dot_product_attention", "silu", "softplus"),
    *("dropout", "detach", "matmul", "tril", "triu", "pad", "roll", "instance_norm"),
    *("upsample_nearest1d", "upsample_nearest2d", "upsample_linear1d", "upsample_bilinear2d"),
    *("upsample_nearest3d", "upsample_trilinear3d"),
    *("max_pool1d", "avg_pool1d", "adaptive_avg_pool1d", "adaptive_max_pool1d"),
}
"""The operators that are not decomposed, as we have them whole."""
OF_SHAPES = {"sym_size", "sym_numel", "full_like", "randn_like", "rand_like"}
RANDOM = {"randn", "rand", "randn_like", "rand_like", "bernoulli", "dropout", "native_dropout"}
_CAST_FIRST = {"sum", "prod", "cumsum", "cumprod"}
"""The operators whose `dtype` is that of the elements which they join."""
_COPIES = "clone", "alias", "_to_copy", "lift_fresh_copy", "end_member"
KEEP_CONSTANTS = {*_COPIES, "detach", "index", "index_put"}
"""The operators that get constants as NumPy's arrays."""


def name_of(target: Any) -> str:
    return str(getattr(target, "_opname", None) or getattr(target, "__name__", target))


def kind_of(dtype: torch.dtype) -> type:
    if dtype.is_complex or dtype in (torch.uint8, torch.int8, torch.int16):
        raise ValueError(f"{dtype} is not supported")
    return float if dtype.is_floating_point else bool if dtype == torch.bool else int


def evaluate(
    name: str, arguments: Sequence[Any], named: Mapping[str, Any], dtype: torch.dtype | None
) -> Any:
    """`dtype` is that of PyTorch's result, if that is one tensor."""
    if name not in OPERATORS:
        raise ValueError("there is no rule for it")
    if name in _CAST_FIRST and named.get("dtype"):
        arguments = _with_dtype(arguments[0], named["dtype"], is_cast=True), *arguments[1:]
    y = OPERATORS[name](*arguments, **{key: named[key] for key in named.keys() - _IGNORED})
    return y if dtype is None else _with_dtype(y, dtype, is_cast=name in ("_to_copy", "copy"))


def _with_dtype(y: Any, dtype: torch.dtype, *, is_cast: bool) -> Any:
    kind = kind_of(dtype)
    if is_cast and dtype in (torch.float32, torch.int32):
        return formulas.converted(g.constant(y) if isinstance(y, np.ndarray) else y, _NARROW[kind])
    return y if y.dtype.kind == np.dtype(kind).kind else y.astype(kind)


def _axes(x: Any, dim: Any) -> Any:
    if dim is None or dim == [] or not x.ndim:
        return None
    return dim if isinstance(dim, int) else tuple(dim)


def _reduction(function: Any) -> Any:
    return lambda x, dim=None, keepdim=False: function(x, axis=_axes(x, dim), keepdims=keepdim)


def _any(x: Any, dim: Any = None, keepdim: bool = False) -> Any:
    """Unlike the other reductions, it takes an empty list for no axes."""
    return x != 0 if dim == [] else np.any(x, _axes(x, dim), keepdims=keepdim)


def _variance(x: Any, dim: Any = None, correction: Any = None, keepdim: bool = False) -> Any:
    axes, correction = _axes(x, dim), 1 if correction is None else correction
    if correction % 1 == 0:
        return np.var(x, axes, ddof=int(correction), keepdims=keepdim)
    count = np.sum(np.ones_like(x), axes, keepdims=keepdim)
    return np.var(x, axes, keepdims=keepdim) * count / np.maximum(count - correction, 0)


def _variance_and_mean(
    x: Any, dim: Any = None, correction: Any = None, keepdim: bool = False
) -> Any:
    return _variance(x, dim, correction, keepdim), np.mean(x, _axes(x, dim), keepdims=keepdim)


def _norm(x: Any, order: float = 2, dim: Any = None, keepdim: bool = False) -> Any:
    axes = _axes(x, dim)
    if order == 2:
        return np.linalg.vector_norm(x, axis=axes, keepdims=keepdim)
    if order == 0:
        return np.sum(x != 0, axes, keepdims=keepdim)
    if math.isinf(order):
        return (np.max if order > 0 else np.min)(abs(x), axes, keepdims=keepdim)
    return _flat_at_zero(np.sum(_flat_at_zero(abs(x), order), axes, keepdims=keepdim), 1 / order)


def _flat_at_zero(x: Any, exponent: float) -> Any:
    """A power whose gradient is zero at zero, where it may have none."""
    return np.where(x == 0, 0 if exponent > 0 else np.inf, np.where(x == 0, 1, x) ** exponent)


def _extreme(name: str) -> Any:
    def find(x: Any, dim: Any = None, keepdim: bool = False) -> Any:
        if not isinstance(dim, int):
            return getattr(np, name)(x) if dim is None else getattr(np, f"{name}imum")(x, dim)
        places = getattr(np, f"arg{name}")(x, dim, keepdims=True)
        found = np.take_along_axis(x, places, dim), places
        return found if keepdim else [each.squeeze(dim) for each in found]

    return find


def _sorted(x: Any, dim: int = -1, descending: bool = False, stable: bool = False) -> Any:
    places = formulas.descending_order(x, dim) if descending else np.argsort(x, dim)
    return np.take_along_axis(x, places, dim), places


def _top(x: Any, k: int, dim: int = -1, largest: bool = True, _: bool = True) -> Any:
    return [along(each, dim, slice(k)) for each in _sorted(x, dim, largest)]


def _divide(a: Any, b: Any, rounding_mode: str | None = None) -> Any:
    if rounding_mode != "trunc":
        return a // b if rounding_mode else a / b
    is_whole = all(isinstance(it, int | Size) or _has_integers(it) for it in (a, b))
    return formulas.truncated_quotient(a, b) if is_whole else np.trunc(a / b)


def _power(a: Any, b: Any) -> Any:
    is_whole = _has_integers(b) and (isinstance(a, int) or _has_integers(a))
    return formulas.integer_power(a, b) if is_whole else a**b


def _angle(y: Any, x: Any) -> Any:
    """At the origin its gradient is zero."""
    is_origin = (x == 0) & (y == 0)
    elsewhere = np.arctan2(y, np.where(is_origin, 1, x))
    return np.where(is_origin, g.stop_gradient(np.arctan2(y, x)), elsewhere)


def _has_integers(x: Any) -> bool:
    return isinstance(x, g.Array) and x.dtype.kind != "f"


def _clamp(x: Any, min: Any = None, max: Any = None) -> Any:
    return np.clip(x, min, max)


def _result(results: Sequence[Any], number: int) -> Any:
    if number >= len(results):
        raise ValueError("only the first result of the operation before it is supported")
    return results[number]


def _expand(x: Any, sizes: list[Any]) -> Any:
    own = (*[1] * (len(sizes) - x.ndim), *x.shape)
    return np.broadcast_to(
        x, [old if new == -1 else new for new, old in zip(sizes, own, strict=True)]
    )


def _squeeze(x: Any, dim: Any = None) -> Any:
    return x.squeeze(tuple(n for n in np.ravel(dim).tolist() if x.ndim and x.shape[n] == 1))


def _arange(start: Any, stop: Any = None, step: Any = 1) -> Any:
    start, stop = (0, start) if stop is None else (start, stop)
    span = stop - start
    return (
        count_up((span + step - 1) // step if isinstance(span, Size) else math.ceil(span / step))
        * step
        + start
    )


def _split(x: Any, sizes: list[Any], dim: int = 0) -> Any:
    return [
        formulas.cut(x, dim, *ends)
        for ends in itertools.pairwise(itertools.accumulate(sizes, initial=0))
    ]


def _slice_scatter(
    x: Any, part: Any, dim: int = 0, start: Any = None, end: Any = None, step: int = 1
) -> Any:
    if part.size == 0:
        return x
    if step != 1:
        sources = np.arange(size := int(x.shape[dim]))
        sources[start:end:step] = size + np.arange(part.shape[dim])
        return np.take(np.concatenate([x, part.astype(x.dtype)], dim), sources, dim)
    is_whole = end in (None, x.shape[dim]) or (isinstance(end, int) and end >= 2**62)
    tail = [] if is_whole else [along(x, dim, slice(end, None))]
    head = [along(x, dim, slice(start))] if start else []
    return np.concatenate([*head, part.astype(x.dtype), *tail], dim)


def _select_scatter(x: Any, part: Any, dim: int, index: int) -> Any:
    return _slice_scatter(x, np.expand_dims(part, dim), dim, index, index + 1 or None)


def _places(x: Any, indices: list[Any]) -> dict[int, Any]:
    """Integers for each axis that is indexed. A constant mask stands for those of its Trues."""
    items: list[Any] = []
    for index in indices:
        if _is_computed_mask(index):
            raise ValueError("a mask that is computed would decide the shape; use torch.where")
        items += np.nonzero(index) if index is not None and index.dtype == bool else [index]
    return {
        axis: formulas.wrapped(index, x, axis)
        for axis, index in enumerate(items)
        if index is not None
    }


def _is_computed_mask(index: Any) -> bool:
    return isinstance(index, g.Array) and index.dtype == bool


def _index(x: Any, indices: list[Any]) -> Any:
    places = _places(x := g.constant(x), indices)
    return x[tuple(places.get(axis, slice(None)) for axis in range(x.ndim))]


def _index_put(x: Any, indices: list[Any], values: Any, accumulate: bool = False) -> Any:
    x, values, (*before, last) = g.constant(x), g.constant(values), indices
    if last is not None and last.dtype == bool and all(each is None for each in before):
        rest = x.ndim - len(before) - last.ndim
        if values.ndim <= rest:  # each place gets the same, so their number does not matter
            return np.where(last[(..., *[None] * rest)], x + values if accumulate else values, x)
    places = _places(x, indices)
    axes, front = [*places], [*range(len(places))]
    arrays = np.broadcast_arrays(*(formulas.wrapped(g.constant(places[n]), x, n) for n in axes))
    # As in NumPy, the shape of the indices comes first unless their axes are adjacent.
    start, rank = axes[0] if axes[-1] - axes[0] < len(axes) else 0, arrays[0].ndim
    shape = [size for axis, size in enumerate(x.shape) if axis not in places]
    shape[start:start] = arrays[0].shape
    updates = np.moveaxis(np.broadcast_to(values, shape), range(start, start + rank), range(rank))
    order = 0 if len(axes) == rank == 1 else None
    y = formulas.scattered(
        np.moveaxis(x, axes, front), arrays, updates, adds=accumulate, order=order
    )
    return np.moveaxis(y, front, axes)


def _unfold(x: Any, dim: int, size: int, step: int) -> Any:
    starts = count_up((x.shape[dim] - size) // step + 1) * step
    return np.moveaxis(np.take(x, starts[:, None] + np.arange(size), dim), dim % x.ndim + 1, -1)


def _scatter(x: Any, dim: int, indices: Any, source: Any, *, adds: bool) -> Any:
    if isinstance(source, g.Array):
        for axis, size in enumerate(indices.shape):
            source = formulas.cut(source, axis, 0, size)
    else:
        source = filled((), source).astype(x.dtype)
    return formulas.scattered_along(x, indices, source, dim, adds=adds)


def _same(x: Any, *_: Any, **__: Any) -> Any:
    return x


def _number(value: Any) -> Any:
    return g.constant(0) + value if isinstance(value, Size) else value


def _comparison(compare: Callable[[Any, Any], Any]) -> Any:
    """A free size is compared when the program runs."""
    return lambda a, b: compare(_number(a), _number(b))


_NUMPYS = (
    "abs ceil floor trunc exp exp2 expm1 log log1p log2 log10 sqrt sin cos tan sinh cosh tanh round"
    " isnan isinf maximum minimum remainder hypot where logical_and logical_or logical_xor"
    " logical_not bitwise_and bitwise_or bitwise_xor matmul tril triu flip cumsum cumprod diagonal"
)
_PYTHONS = "mul neg floordiv truediv mod"

OPERATORS: dict[str, Callable[..., Any]] = {
    **LAYERS,
    **{name: getattr(np, name) for name in _NUMPYS.split()},
    **{name: getattr(operator, name) for name in _PYTHONS.split()},
    **{name: _comparison(getattr(operator, name)) for name in ("eq", "ne", "lt", "le", "gt", "ge")},
    **{
        f"a{name}": getattr(np, f"arc{name}")
        for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")
    },
    **{
        name: _reduction(getattr(np, name))
        for name in ("sum", "mean", "prod", "amax", "amin", "argmax", "argmin")
    },
    **dict.fromkeys(_COPIES, _same),
    "detach": lambda x: x if isinstance(x, np.ndarray) else g.stop_gradient(x),
    **dict.fromkeys(("view", "_unsafe_view"), lambda x, sizes: x.reshape(sizes)),
    **dict.fromkeys(("mm", "bmm"), np.matmul),
    "add": lambda a, b, alpha=1: a + (b if alpha == 1 else alpha * b),
    "sub": lambda a, b, alpha=1: a - (b if alpha == 1 else alpha * b),
    "div": _divide,
    "fmod": formulas.truncated_remainder,
    "pow": _power,
    "atan2": _angle,
    "sign": lambda x: np.where(np.isnan(x), 0, np.sign(x)),
    "reciprocal": lambda x: 1 / x,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "erf": lambda x: apply("erf", x),
    "lgamma": lambda x: apply("gammaln", x),
    "bitwise_not": np.invert,
    "clamp": _clamp,
    "max": _extreme("max"),
    "min": _extreme("min"),
    "any": _any,
    "var": _variance,
    "var_mean": _variance_and_mean,
    "linalg_vector_norm": _norm,
    "_cdist_forward": lambda a, b, order, _: _norm(a[..., None, :] - b[..., None, :, :], order, -1),
    "bucketize": lambda x, edges, out_int32=False, right=False: np.sum(
        ~(x[..., None] < edges if right else x[..., None] <= edges), -1
    ),
    "sort": _sorted,
    "topk": _top,
    "getitem": _result,
    "sym_size": lambda x, dim: x.shape[dim],
    "sym_numel": lambda x: x.size,
    "sym_min": lesser,
    "sym_max": lambda a, b: a + b - lesser(a, b),
    "sym_float": lambda size: _number(size) * 1.0,
    "permute": np.transpose,
    "unsqueeze": np.expand_dims,
    "squeeze": _squeeze,
    "expand": _expand,
    "repeat": np.tile,
    "cat": lambda parts, dim=0: np.concatenate([x for x in parts if x.shape != (0,)], dim),
    "split_with_sizes": _split,
    "select": along,
    "slice": lambda x, dim=0, start=None, end=None, step=1: formulas.cut(x, dim, start, end, step),
    "slice_scatter": _slice_scatter,
    "select_scatter": _select_scatter,
    "copy": lambda x, source, _=False: np.broadcast_to(source, x.shape),
    "index": _index,
    "index_put": _index_put,
    "index_select": lambda x, dim, indices: np.take(x, np.ravel(indices), dim),
    "unfold": _unfold,
    "gather": lambda x, dim, indices, sparse_grad=False: formulas.gathered(x, indices, dim),
    "scatter": functools.partial(_scatter, adds=False),
    "scatter_add": functools.partial(_scatter, adds=True),
    "roll": lambda x, shifts, dims=(): np.roll(x, tuple(shifts), tuple(dims) or None),
    "arange": _arange,
    "scalar_tensor": lambda value: filled((), _number(value)),
    "full": lambda sizes, value: filled(sizes, _number(value)),
    "full_like": lambda x, value: filled(x.shape, _number(value)),
    **dict.fromkeys(("empty", "empty_permuted"), lambda sizes, *_: filled(sizes, 0)),
    "bernoulli": lambda x, p=None: g.random_uniform(x.shape) < (x if p is None else p),
    "randn": g.random_normal,
    "rand": g.random_uniform,
    "randn_like": lambda x: g.random_normal(x.shape),
    "rand_like": lambda x: g.random_uniform(x.shape),
}
