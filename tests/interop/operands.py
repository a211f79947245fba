"""Random operands and settings for one operator, and the comparison of its results."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

FLOATS, INTEGERS = ("float32", "float64"), ("int64", "int32")
NUMBERS = FLOATS + INTEGERS
ANY = (*NUMBERS, "bool")

TIES = 0.0, -0.0, 0.5, -0.5, 1.0, -1.0, 1.5, 2.5, -2.5, 3.0, -3.0
INFINITIES = *TIES, np.inf, -np.inf
EDGES = *INFINITIES, np.nan, 100.0, -100.0
# The largest are beyond float32, and no sum of them overflows.
_LARGE = {"int64": (123456789, -(2**24 + 1), 2**31 + 1), "int32": (123456789, -(2**24 + 1))}


def for_some_seeds(test):
    """There are hundreds of operators, so each gets a part of the profile's examples."""
    fewer = settings(max_examples=settings().max_examples // 4, phases=["generate"])
    return fewer(given(seed=st.integers(0, 2**32))(test))


class Draw:
    """The choices of one example. Its arrays have one dtype, unless they ask for another."""

    def __init__(self, seed, dtypes, *, has_batch=False):
        self.rng = np.random.default_rng(seed)
        self.dtype = self.one(*dtypes)
        self.first_axis = int(has_batch)
        """The first that an operator may work along."""
        self._inputs = []

    def one(self, *options):
        return options[self.rng.integers(len(options))]

    def flag(self):
        return self.one(False, True)

    def maybe(self, value):
        return self.one(value, value, None)

    def number(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def numbers(self, low, high, count):
        return self.rng.integers(low, high + 1, count).tolist()

    def factor(self):
        return self.one(0.25, 1.0, 2.0, -0.5, 0.0)

    def axis(self, rank=3):
        return self.axes(rank)[0]

    def axes(self, rank=3):
        """Some, in any order, counted from either end."""
        order = self.rng.permutation(range(self.first_axis, rank)).tolist()
        return [axis - self.one(0, rank) for axis in order[: self.number(1, len(order))]]

    def indices(self, size, *shape, wraps=True):
        return self.rng.integers(-size * wraps, size, shape)

    def array(self, *shape, dtype=None, edges=TIES, large=False):
        """Most have edge values among ordinary ones."""
        dtype = np.dtype(dtype or self.dtype)
        if dtype.kind == "f":
            values = self.rng.normal(size=shape)
        else:
            values = (
                self.rng.integers(-4, 5, shape) if dtype.kind == "i" else self.indices(1, *shape)
            )
            edges = _LARGE.get(dtype.name, ()) if large else ()
        if edges and self.number(0, 2):
            edges = self.one(edges, [each for each in edges if np.isfinite(each)])
            is_edge = self.rng.random(shape) < self.one(0.2, 0.6)
            values = np.where(is_edge, self.rng.choice(edges, shape), values)
        return np.asarray(values).astype(dtype)

    def input(self, array):
        """Marks an array as one that the network is given. Any other is a constant."""
        self._inputs.append(array)
        return array

    def is_input(self, array):
        return any(array is each for each in self._inputs)

    def x(self, *shape, dtype=None, edges=EDGES, large=True):
        return self.input(self.array(*shape or (2, 3, 4), dtype=dtype, edges=edges, large=large))

    def tame(self, *shape, dtype=None):
        """An input that is finite and small."""
        return self.x(*shape, dtype=dtype, edges=TIES, large=False)

    def other(self, **options):
        """An input or a constant that broadcasts against `x()`."""
        options = {"edges": EDGES, "large": True} | options
        if self.flag():
            return self.x(*self.one((2, 3, 4), (2, 1, 4)), **options)
        return self.array(*self.one((), (4,), (3, 1)), **options)

    def divisor(self):
        """Runtimes stop at an integer zero."""
        array = self.other()
        array[(array == 0) & (array.dtype.kind == "i")] = 3
        return array


def assert_same(found, expected, dtype):
    """Integers exactly, and floats to the precision of that dtype."""
    assert found.shape == expected.shape
    if expected.dtype.kind != "f":
        np.testing.assert_array_equal(found.astype(float), expected.astype(float))
    else:
        tolerance = 1e-9 if dtype == "float64" == expected.dtype else 1e-4
        np.testing.assert_allclose(found, expected, tolerance, tolerance)
