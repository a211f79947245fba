"""Numbers at the edges of every range, and NumPy's or SciPy's function for each operation."""

import inspect
import itertools

import numpy as np
from scipy import special

import grenade as g  # noqa: F401, which fills in the operations
from grenade._program.operators import OPERATIONS
from tests.engine import is_windows


def _reference(name):
    """Under SCIPY_ARRAY_API, SciPy wraps its ufuncs."""
    own = None if name == "i0" else getattr(np, name, None)  # NumPy's is no ufunc
    return own or inspect.unwrap(getattr(special, name, None))


UFUNCS = {
    name: function
    for name in sorted(OPERATIONS)
    if isinstance(function := _reference(name), np.ufunc) and not function.signature
}
"""All that are traced, so that a new one is swept too."""

assert {"add", "betaln", "expit"} <= UFUNCS.keys()

OF_FLOATS = {
    name: function
    for name, function in UFUNCS.items()
    if function.nout == 1 and any(types.startswith("d") for types in function.types)
}


def edges(dtype, *, few=False):
    """There are no subnormal numbers, which the engine takes for zero."""
    info = np.finfo(dtype)
    sizes = [0, 1, 0.5, 2, 3, 2.5, 0.1, 27, 100, 1e-4, 1e-20, 1e8, 1e20, np.inf]
    sizes += [info.max / 8, info.tiny * 8, 1 + info.eps, 1 - info.eps]
    if not few:
        sizes += [info.max, info.tiny, 0.5 + info.eps, 1.5, 88.5, 709.5, np.pi, 2**23 + 1]
        sizes += [*np.geomspace(1e-37, 1e37, 150), *np.linspace(0, 30, 101), *np.linspace(0, 1, 41)]
    return np.array([*sizes, *np.negative(np.array(sizes, float)), np.nan], dtype)


def operands(function, dtype):
    if function.nin == 1:
        x = edges(dtype)
        # SciPy has gammaln(-∞) = -∞, and few digits beside the poles of psi.
        if function.__name__ == "gammaln":
            x = x[x != -np.inf]
        if function.__name__ == "psi":
            x = x[~((x < 0) & (x != x.round()) & np.isclose(x, x.round()))]
        # On Windows its gamma has fourteen digits on large numbers: 99! ends in 432, for 4415.
        if function.__name__ == "gamma" and is_windows and dtype is np.float64:
            x = x[~((abs(x) > 33) & (abs(x) < 172))]
        # Its Bessel functions round their phase. test_special.py has the rest of their range.
        if function.__name__ in ("j0", "j1"):
            x = x[(abs(x) <= 30) | ~np.isfinite(x)]
        return [x]
    a, b = np.array([*itertools.product(edges(dtype, few=True), repeat=2)]).T
    if function.__name__ != "betaln":
        return [a, b]
    # SciPy knows the poles only within an int32, overflows beside ∞, and loses digits at one pair.
    small, large = np.minimum(a, b), np.maximum(a, b)
    is_unknown = (small <= -1e8) | ((small != -1) & np.isclose(small, -1))
    is_unknown |= ((large != -1) & np.isclose(large, -1)) | ((small > 1e305) & (large == np.inf))
    is_unknown |= (small == 100) & (large == 1e8) | np.isnan(small) & ((a <= 0) | (b <= 0))
    return [a[~is_unknown], b[~is_unknown]]


def mismatches(found, expected, arguments, *, rtol, atol):
    """As rows of the arguments, what was found and what was expected."""
    with np.errstate(all="ignore"):
        is_close = np.isclose(found, expected, rtol, atol, equal_nan=True)
    return np.stack([*arguments, found, expected], -1)[~is_close].tolist()


def tolerances(name, dtype):
    """A few units in the last place. Near a root of some, it is the last place of their terms."""
    info = np.finfo(dtype)
    if name in ("erfc", "ndtr", "log_ndtr"):  # SciPy's tails round x²; test_special.py's do not
        return {"rtol": max(8 * info.eps, 3e-13), "atol": info.tiny}
    if name in ("j0", "j1"):
        return {"rtol": 8 * info.eps, "atol": 4 * info.eps}
    has_root = name in ("gammaln", "psi", "betaln", "logaddexp", "logaddexp2")
    rtol = max(8 * info.eps, 1e-12 * has_root)
    return {"rtol": rtol, "atol": 32 * info.eps if has_root else info.tiny}
