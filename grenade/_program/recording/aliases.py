"""Which of NumPy's results share memory with an argument, and how they lie in it."""

import copy
import enum
import itertools
import operator
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from grenade._base.sizes import Extent, Size
from grenade._program.operators import apply
from grenade._program.trace import Array
from grenade._program.trees import tree_map


class Strides(enum.IntEnum):
    """What is sure of how NumPy would hold an array. It decides whether a reshape copies."""

    UNKNOWN = 0
    IN_ORDER = 1
    """Its strides fall from axis to axis, so whatever is computed from it is contiguous."""
    CONTIGUOUS = 2


class Indexed(NamedTuple):
    key: Any

    def of(self, base: Any) -> Any:
        return base[self.key]

    def written(self, base: Any, new: Any) -> Any:
        base[self.key] = new
        return base

    def layout(self, base: Strides) -> Strides:
        given = self.key if isinstance(self.key, tuple) else (self.key,)
        items = [*itertools.dropwhile(_is_integer, (each for each in given if each is not None))]
        if items and isinstance(items[0], slice) and items[0].step is None:
            items = items[1:]
        is_one_run = all(each is ... or _is_everything(each) for each in items)
        return base if is_one_run else min(base, Strides.IN_ORDER)


class Reshaped(NamedTuple):
    shape: tuple[Extent, ...]

    def of(self, base: Any) -> Any:
        return base.reshape(self.shape)

    def written(self, base: Any, new: Any) -> Any:
        return new.reshape(base.shape)

    def layout(self, base: Strides) -> Strides:
        return base


class Turned(NamedTuple):
    """The axes in another order, and then some of them reversed."""

    order: tuple[int, ...]
    flips: tuple[slice, ...]

    def of(self, base: Any) -> Any:
        return base.transpose(self.order)[(*self.flips, ...)]

    def written(self, base: Any, new: Any) -> Any:
        return new[(*self.flips, ...)].transpose([*map(self.order.index, range(len(self.order)))])

    def layout(self, base: Strides) -> Strides:
        is_in_order = self.order == tuple(sorted(self.order))
        return min(base, Strides.IN_ORDER) if is_in_order else Strides.UNKNOWN


class Part(NamedTuple):
    """The "real" or the "imag" of a complex array."""

    name: str

    def of(self, base: Any) -> Any:
        return apply(self.name, base)

    def written(self, base: Any, new: Any) -> Any:
        return apply("with_part", base, self.name, new)

    def layout(self, base: Strides) -> Strides:
        return min(base, Strides.IN_ORDER)


class Unwritable(NamedTuple):
    name: str
    arguments: Sequence[Any]
    keywords: Mapping[str, Any]

    def of(self, base: Any) -> Any:
        return apply(self.name, base, *self.arguments, **self.keywords)

    def written(self, base: Any, new: Any) -> Any:
        raise ValueError(f"what np.{self.name} gives is read-only, as in NumPy; write to a copy")

    def layout(self, base: Strides) -> Strides:
        return Strides.UNKNOWN


View: TypeAlias = Indexed | Reshaped | Turned | Part | Unwritable
Sharing: TypeAlias = tuple[Any, View | None]
"""An argument, and the view of it. With none, NumPy may give a view or a copy."""

_TURNING = {
    *("transpose", "swapaxes", "moveaxis", "rollaxis", "matrix_transpose"),
    *("linalg.matrix_transpose", "flip", "fliplr", "flipud", "rot90"),
}
_SPLITTING = {"split", "array_split", "hsplit", "vsplit", "dsplit"}
_ADDING_OR_DROPPING_ONES = {"squeeze", "expand_dims", "atleast_1d", "atleast_2d", "atleast_3d"}
_READ_ONLY = {
    *("broadcast_to", "diagonal", "linalg.diagonal", "diag", "imag"),
    "lib.stride_tricks.sliding_window_view",
}
_CONVERTING = {"astype", "array", "asarray", "asanyarray", "ascontiguousarray"}

# Beside the ufuncs, these keep the order of their arguments' strides.
_KEEPING_ORDER = {
    *("copy", "astype", "array", "asarray", "where", "clip", "concatenate", "stack", "dot"),
    *("zeros_like", "ones_like", "full_like", "empty_like", "sum", "mean", "max", "min", "cumsum"),
    *("outer", "roll", "tile", "repeat", "pad", "diff", "constant"),
}
_ALWAYS_CONTIGUOUS = {
    *("zeros", "ones", "full", "empty", "eye", "identity", "tri", "ravel", "ascontiguousarray"),
    *(
        "call",
        "run_sequence",
        "scan",
        "while_loop",
        "vmap",
        "random_normal",
        "random_uniform",
        "one_hot",
        "segment_sum",
    ),
}
# A result with no axes is a scalar, but from these it is an array, which can be changed.
_GIVING_ARRAYS = {
    *("zeros", "ones", "full", "empty", "zeros_like", "ones_like", "full_like", "empty_like"),
    *("array", "asarray", "asanyarray", "where", "select", "tensordot", "broadcast_to", "copy"),
    *("piecewise", "broadcast_arrays"),
}
_KEEPING_SCALARS = {*_TURNING, "reshape", "squeeze", "astype", "real", "imag"} - {"flip"}


def _is_integer(item: Any) -> bool:
    return isinstance(item, int | np.integer | Size) or getattr(item, "_is_scalar", False)


def _is_everything(item: Any) -> bool:
    return isinstance(item, slice) and item == slice(None)


def gives_scalar(name: str, arguments: Sequence[Any]) -> bool:
    """Whether a result with no axes is immutable."""
    if name == "getitem":
        index = arguments[1] if isinstance(arguments[1], tuple) else arguments[1:]
        return not any(each is ... for each in index)
    if name in _KEEPING_SCALARS and arguments:
        return bool(getattr(arguments[0], "_is_scalar", True))
    return name not in _GIVING_ARRAYS


def new_layout(name: str, operands: Sequence[Any]) -> Strides:
    """That of a result of several axes which has memory of its own."""
    keeps_order = name in _KEEPING_ORDER or isinstance(getattr(np, name, None), np.ufunc)
    if name in _ALWAYS_CONTIGUOUS or (keeps_order and all(map(_is_in_order, operands))):
        return Strides.CONTIGUOUS
    return Strides.UNKNOWN


def _is_in_order(operand: Any) -> bool:
    if isinstance(operand, np.ndarray):
        return operand.ndim < 2 or operand.flags.c_contiguous
    return getattr(operand, "_layout", Strides.IN_ORDER) >= Strides.IN_ORDER


def shared_by(
    name: str, arguments: Sequence[Any], keywords: Mapping[str, Any], results: Sequence[Array]
) -> Sequence[Sharing]:
    """For each result, the argument whose memory it has. Empty if they have their own."""
    if name == "broadcast_arrays":
        pairs = zip(arguments, results, strict=True)
        return [(x, _broadcast(x, y)) for x, y in pairs]
    if not results:
        return []
    if not arguments:  # the array was given by name
        x = next((each for each in keywords.values() if isinstance(each, Array)), None)
        keywords = {key: each for key, each in keywords.items() if each is not x}
        arguments = [x]
    if name == "einsum":
        x = arguments[-1] if isinstance(arguments[0], str) else arguments[0]
        return [(x, None)] if _only_rearranges(arguments) else []
    x, *rest = arguments
    if isinstance(x, np.ndarray) and x.dtype != object and name in _CONVERTING - {"astype"}:
        return [] if keywords.get("copy", name == "array") else [(x, None)]
    if not isinstance(x, Array):
        return []
    return [(x, view) for view in _views(name, x, rest, keywords, results)]


def _views(
    name: str, x: Any, rest: Sequence[Any], keywords: Mapping[str, Any], results: Sequence[Array]
) -> Iterator[View | None]:
    y = results[0]
    if name == "getitem":
        items = rest[0] if isinstance(rest[0], tuple) else rest
        if all(i is None or i is ... or isinstance(i, slice) or _is_integer(i) for i in items):
            yield Indexed(rest[0])
    elif name == "unstack":
        before = [slice(None)] * (keywords.get("axis", rest[0] if rest else 0) % x.ndim)
        yield from (Indexed((*before, place)) for place in range(len(results)))
    elif name in _SPLITTING:
        yield from _pieces(x, results)
    elif name in _TURNING:
        yield _turned(name, x.ndim, rest, keywords)
    elif name in ("real", "imag") and x.dtype.kind == "c":
        yield Part(name)
    elif name in _ADDING_OR_DROPPING_ONES or name == "real":
        yield Reshaped(y.shape)
    elif name in ("reshape", "ravel") and not keywords.get("copy"):
        is_sure = x._layout == Strides.CONTIGUOUS or (name == "reshape" and _only_splits(x, y))
        yield Reshaped(y.shape) if is_sure else None
    elif name in _READ_ONLY and not (name == "diag" and x.ndim == 1):
        yield Unwritable(name, *tree_map(copy.copy, (rest, keywords)))
    elif name in _CONVERTING:
        yield from _unconverted(name, x, keywords.get("dtype", rest[0] if rest else None), keywords)
    elif _may_do_nothing(name, x, y):
        yield None


def _broadcast(x: Any, y: Array) -> View:
    is_same = getattr(x, "shape", None) == y.shape
    return Reshaped(y.shape) if is_same else Unwritable("broadcast_to", [y.shape], {})


def _only_rearranges(arguments: Sequence[Any]) -> bool:
    """Whether an einsum has one operand, and sums over nothing."""
    subscripts, *operands = arguments
    if not isinstance(subscripts, str):
        return len(operands) <= 2
    given, arrow, wanted = subscripts.replace(" ", "").partition("->")
    return len(operands) == 1 and (not arrow or {*given} <= {*wanted})


def _pieces(x: Array, pieces: Sequence[Array]) -> list[View | None]:
    cut = (axis for y in pieces for axis in range(x.ndim) if y.shape[axis] != x.shape[axis])
    if (axis := next(cut, None)) is None:
        return [Reshaped(x.shape)] * len(pieces)
    ends = [*itertools.accumulate((y.shape[axis] for y in pieces), initial=0)]
    if ends[-1] != x.shape[axis]:  # the places were out of order
        return [None] * len(pieces)
    return [Indexed((*[slice(None)] * axis, slice(*pair))) for pair in itertools.pairwise(ends)]


def _turned(name: str, ndim: int, rest: Sequence[Any], keywords: Mapping[str, Any]) -> Turned:
    """Reads it off the strides of NumPy's own result."""
    probe = np.empty((2,) * ndim, np.int8)
    strides = operator.attrgetter(name)(np)(probe, *rest, **keywords).strides
    order = tuple(probe.strides.index(abs(stride)) for stride in strides)
    return Turned(order, tuple(slice(None, None, -1 if stride < 0 else 1) for stride in strides))


def _only_splits(x: Array, y: Array) -> bool:
    """Whether no two axes are merged, which would take a copy of some layouts."""
    old, new = ({*itertools.accumulate(each.shape, operator.mul, initial=1)} for each in (x, y))
    return old <= new


def _unconverted(name: str, x: Any, dtype: Any, keywords: Mapping[str, Any]) -> list[View | None]:
    copies = keywords.get("copy", name in ("astype", "array"))
    if copies or (dtype is not None and _kind(np.dtype(dtype)) != _kind(x.dtype)):
        return []
    # Every float is held as the network's, and every integer as int64.
    is_same = dtype is None or x.dtype.kind == "b"
    is_kept = name != "ascontiguousarray" or x._layout == Strides.CONTIGUOUS
    return [Reshaped(x.shape) if is_same and is_kept and not keywords.get("ndmin") else None]


def _kind(dtype: np.dtype[Any]) -> str:
    return dtype.kind.replace("u", "i")


def _may_do_nothing(name: str, x: Array, y: Array) -> bool:
    """Some functions hand back their argument when they have no work."""
    if name in ("round", "around"):
        return x.dtype.kind != "f"
    return name in ("diff", "linalg.matrix_power") and x.shape == y.shape
