"""PyTorch's core operators on traced arrays, with their own arguments.

Each result is then given the kind of number that PyTorch's has.
"""

import functools
import itertools
import math
import operator
from collections.abc import Callable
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

IGNORED = {"dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking", "implicit"}
KEPT_WHOLE = {
    *("linear", "layer_norm", "group_norm", "scaled_dot_product_attention", "silu", "softplus"),
    *("dropout", "detach", "matmul", "tril", "triu", "pad", "roll", "instance_norm"),
    *("upsample_nearest1d", "upsample_nearest2d", "upsample_linear1d", "upsample_bilinear2d"),
    *("max_pool1d", "avg_pool1d", "adaptive_avg_pool1d", "adaptive_max_pool1d"),
}
"""The operators that are not decomposed, as we have them whole."""
OF_SHAPES = {"sym_size", "sym_numel", "full_like", "randn_like", "rand_like"}
RANDOM = {"randn", "rand", "randn_like", "rand_like", "dropout", "native_dropout"}
_COPIES = "clone", "alias", "_to_copy", "lift_fresh_copy", "end_member"
KEEP_CONSTANTS = {*_COPIES, "detach", "index"}
"""The operators that get constants as NumPy's arrays."""


def name_of(target: Any) -> str:
    return str(getattr(target, "_opname", None) or getattr(target, "__name__", target))


def kind_of(dtype: torch.dtype) -> type:
    if dtype.is_complex or dtype in (torch.uint8, torch.int8, torch.int16):
        raise ValueError(f"{dtype} is not supported")
    return float if dtype.is_floating_point else bool if dtype == torch.bool else int


def with_dtype(y: Any, dtype: torch.dtype, *, is_cast: bool) -> Any:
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


def _has_integers(x: Any) -> bool:
    return isinstance(x, g.Array) and x.dtype.kind != "f"


def _clamp(x: Any, min: Any = None, max: Any = None) -> Any:
    return np.clip(x, min, max)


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
        along(x, dim, slice(*ends))
        for ends in itertools.pairwise(itertools.accumulate(sizes, initial=0))
    ]


def _slice_scatter(
    x: Any, part: Any, dim: int = 0, start: Any = None, end: Any = None, step: int = 1
) -> Any:
    if step != 1:
        raise ValueError("assigning with a step is not supported")
    is_whole = end in (None, x.shape[dim]) or (isinstance(end, int) and end >= 2**62)
    tail = [] if is_whole else [along(x, dim, slice(end, None))]
    head = [along(x, dim, slice(start))] if start else []
    return np.concatenate([*head, part.astype(x.dtype), *tail], dim)


def _select_scatter(x: Any, part: Any, dim: int, index: int) -> Any:
    return _slice_scatter(x, np.expand_dims(part, dim), dim, index, index + 1 or None)


def _index(x: Any, indices: list[Any]) -> Any:
    x, items, axis = g.constant(x) if isinstance(x, np.ndarray) else x, [], 0
    for index in indices:
        if isinstance(index, g.Array) and index.dtype == bool:
            raise ValueError("a mask that is computed would decide the shape; use torch.where")
        items.append(slice(None) if index is None else formulas.wrapped(index, x, axis))
        axis += index.ndim if index is not None and index.dtype == bool else 1
    return x[tuple(items)]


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


_NUMPYS = (
    "abs ceil floor trunc sign exp expm1 log log1p log2 log10 sqrt sin cos tan sinh cosh tanh round"
    " reciprocal isnan isinf maximum minimum remainder where logical_and logical_or logical_xor"
    " logical_not bitwise_and bitwise_or bitwise_xor matmul tril triu flip cumsum diagonal"
)
_PYTHONS = "mul neg pow eq ne lt le gt ge getitem floordiv truediv mod"

OPERATORS: dict[str, Callable[..., Any]] = {
    **LAYERS,
    **{name: getattr(np, name) for name in _NUMPYS.split()},
    **{name: getattr(operator, name) for name in _PYTHONS.split()},
    **{
        f"a{name}": getattr(np, f"arc{name}")
        for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")
    },
    **{
        name: _reduction(getattr(np, name))
        for name in ("sum", "mean", "prod", "amax", "amin", "any", "argmax", "argmin")
    },
    **dict.fromkeys(_COPIES, _same),
    "detach": lambda x: x if isinstance(x, np.ndarray) else g.stop_gradient(x),
    **dict.fromkeys(("view", "_unsafe_view"), lambda x, sizes: x.reshape(sizes)),
    **dict.fromkeys(("mm", "bmm"), np.matmul),
    "add": lambda a, b, alpha=1: a + (b if alpha == 1 else alpha * b),
    "sub": lambda a, b, alpha=1: a - (b if alpha == 1 else alpha * b),
    "div": _divide,
    "fmod": formulas.truncated_remainder,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "erf": lambda x: apply("erf", x),
    "lgamma": lambda x: apply("gammaln", x),
    "bitwise_not": np.invert,
    "clamp": _clamp,
    "max": _extreme("max"),
    "min": _extreme("min"),
    "var": lambda x, dim=None, correction=None, keepdim=False: np.var(
        x,
        _axes(x, dim),
        ddof=1 if correction is None else int(correction) if correction % 1 == 0 else correction,
        keepdims=keepdim,
    ),
    "linalg_vector_norm": lambda x, order=2, dim=None, keepdim=False: np.linalg.vector_norm(
        x, axis=_axes(x, dim), keepdims=keepdim, ord=order
    ),
    "sort": _sorted,
    "topk": _top,
    "sym_size": lambda x, dim: x.shape[dim],
    "sym_numel": lambda x: x.size,
    "sym_min": lesser,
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
    "index_select": lambda x, dim, indices: np.take(x, indices, dim),
    "gather": lambda x, dim, indices, sparse_grad=False: formulas.gathered(x, indices, dim),
    "scatter": functools.partial(_scatter, adds=False),
    "scatter_add": functools.partial(_scatter, adds=True),
    "roll": lambda x, shifts, dims=(): np.roll(x, tuple(shifts), tuple(dims) or None),
    "arange": _arange,
    "scalar_tensor": lambda value: filled((), _number(value)),
    "full": lambda sizes, value: filled(sizes, _number(value)),
    "full_like": lambda x, value: filled(x.shape, _number(value)),
    "randn": g.random_normal,
    "rand": g.random_uniform,
    "randn_like": lambda x: g.random_normal(x.shape),
    "rand_like": lambda x: g.random_uniform(x.shape),
}
