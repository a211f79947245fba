"""Operations that are linear in complex arguments, and so are their real selves on the parts."""

import functools
import inspect
import itertools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from grenade._base.types import BOOL
from grenade._program import refusals
from grenade._program.numpy.arguments import as_int, is_complex, on_complex
from grenade._program.numpy.building import full_like
from grenade._program.numpy.complex_numbers.parts import (
    dtype_of_parts,
    joined,
    parts,
    require_real,
    split,
)
from grenade._program.operators import OPERATIONS
from grenade._program.trace import Array

# The positions of the arguments that hold the numbers. The result is the same of each part.
LINEAR: dict[str, Sequence[int]] = {
    **dict.fromkeys(
        """
        positive negative copy constant stop_gradient round around
        getitem take take_along_axis diagonal diag tril triu
        reshape ravel squeeze expand_dims atleast_1d atleast_2d atleast_3d broadcast_to
        transpose swapaxes moveaxis matrix_transpose linalg.matrix_transpose
        flip flipud fliplr roll repeat tile fft.fftshift fft.ifftshift
        concatenate stack hstack vstack dstack column_stack
        split array_split hsplit vsplit unstack
        sum mean average cumsum trace segment_sum
        """.split(),  # noqa: SIM905
        (0,),
    ),
    **dict.fromkeys(["append", "add.outer", "subtract.outer"], (0, 1)),
    **dict.fromkeys(["setitem", "add.at", "subtract.at"], (0, 2)),
    **dict.fromkeys(["array", "asarray", "asanyarray", "ascontiguousarray"], (0,)),
    **dict.fromkeys(["copyto", "fill_diagonal"], (0, 1)),
    "full": (1,),
    "where": (1, 2),
    "select": (1, 2),
    "diff": (0, 3, 4),
    "pad": (0, 3),
}
INTO_FIRST = {"pad", "setitem", "add.at", "subtract.at", "copyto", "fill_diagonal"}
"""Those of them whose result has the dtype of the first argument."""

# Products, which are linear in each argument, with the position of any that is conjugated.
MULTILINEAR: dict[str, int | None] = {
    **dict.fromkeys(["matmul", "linalg.matmul", "dot", "inner", "tensordot", "einsum", "kron"]),
    **dict.fromkeys(["outer", "linalg.outer", "multiply.outer", "cross", "linalg.cross"]),
    **dict.fromkeys(["vdot", "vecdot", "linalg.vecdot"], 0),
    "convolve": None,
    "correlate": 1,
}
_MOST_COMPLEX_FACTORS = 6  # each of which doubles the number of real products


def _bound(name: str, args: Any, kwargs: Any) -> inspect.BoundArguments:
    bound = inspect.signature(OPERATIONS[name]).bind(*args, **kwargs)
    bound.apply_defaults()
    return bound


def on_parts(name: str, /, *args: Any, **kwargs: Any) -> Any:
    """An operation of `LINEAR`."""
    bound = _bound(name, args, kwargs)
    given, keys = bound.arguments, [*bound.arguments]
    if given.get("dtype") is not None:
        given["dtype"] = dtype_of_parts(given["dtype"], name)
    elif name in INTO_FIRST and not is_complex(given[keys[0]]):
        raise refusals.made_real(name)
    pairs = {keys[position]: split(given[keys[position]]) for position in LINEAR[name]}
    require_real(name, [value for key, value in given.items() if key not in pairs])
    results = []
    for side in range(2):
        given.update({key: pair[side] for key, pair in pairs.items()})
        results.append(OPERATIONS[name](*bound.args, **bound.kwargs))
    real, imag = results
    return joined(real, imag) if isinstance(real, Array) else type(real)(map(joined, real, imag))


def _multilinear(name: str, /, *args: Any, **kwargs: Any) -> Any:
    """A sum with a term for each choice of a part of every complex factor."""
    bound = _bound(name, args, kwargs)
    require_real(name, *bound.kwargs.values())
    choices = [[*enumerate(parts(x))] if is_complex(x) else [(0, x)] for x in bound.args]
    count = sum(len(each) == 2 for each in choices)
    as_int(count, "the number of complex operands", 0, _MOST_COMPLEX_FACTORS)
    conjugated, sums = MULTILINEAR[name], dict[int, Any]()
    for chosen in itertools.product(*choices):
        power = sum(-side if i == conjugated else side for i, (side, _) in enumerate(chosen))
        term = OPERATIONS[name](*(x for _, x in chosen), **bound.kwargs)
        is_negative, side = divmod(power % 4, 2)  # of i to that power
        if side in sums:
            sums[side] = (operator.sub if is_negative else operator.add)(sums[side], term)
        else:
            sums[side] = -term if is_negative else term
    return joined(sums[0], sums[1])


def _of_real_part(name: str, z: Any, /, *args: Any, **kwargs: Any) -> Any:
    require_real(name, *args, *kwargs.values())
    return OPERATIONS[name](parts(z)[0], *args, **kwargs)


for _name in LINEAR:
    on_complex(_name)(functools.partial(on_parts, _name))
for _name in MULTILINEAR:
    on_complex(_name)(functools.partial(_multilinear, _name))
for _name in ("shape", "ndim", "size", "positions"):
    on_complex(_name)(functools.partial(_of_real_part, _name))


@on_complex("astype")
def _astype(x: Any, dtype: Any, *, copy: bool = True) -> Any:
    if np.dtype(dtype) == BOOL:
        return OPERATIONS["not_equal"](x, 0)
    dtype_of_parts(dtype, "astype")
    return joined(*parts(x))


@on_complex("full_like")
def _full_like(a: Any, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> Any:
    like = parts(a)[0]
    if dtype is None:
        dtype = complex if is_complex(a) else float
    if np.dtype(dtype).kind != "c" and not is_complex(fill_value):
        return full_like(like, fill_value, dtype, shape=shape)
    dtype_of_parts(dtype, "full_like")
    return joined(*(full_like(like, value, shape=shape) for value in parts(fill_value)))


@on_complex("zeros_like", "empty_like")
def _zeros_like(a: Any, dtype: Any = None, *, shape: Any = None) -> Any:
    return _full_like(a, 0, dtype, shape=shape)


@on_complex("ones_like")
def _ones_like(a: Any, dtype: Any = None, *, shape: Any = None) -> Any:
    return _full_like(a, 1, dtype, shape=shape)


def _made_complex(name: str, /, *args: Any, **kwargs: Any) -> Any:
    """A new array of real numbers, with a complex dtype."""
    bound = _bound(name, args, kwargs)
    bound.arguments["dtype"] = dtype_of_parts(bound.arguments["dtype"], name)
    require_real(name, *bound.arguments.values())
    return joined(OPERATIONS[name](*bound.args, **bound.kwargs), 0.0)


for _name in ("zeros", "empty", "ones", "eye", "identity"):
    on_complex(_name)(functools.partial(_made_complex, _name))
