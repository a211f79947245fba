"""Integers and booleans stay exact, and a dtype that is asked for is heeded or refused."""

# ruff: noqa: E501

import itertools

import numpy as np
import pytest

import grenade as g
from tests.program.harness import Batch, value
from tests.program.ranges import UFUNCS

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

NARROW = [np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32]
LARGE = np.array([0, 1, -1, 3, -7, 100, 255, 2**24 + 1, -123456789, 2**53 + 1, 2**63 - 1, -(2**63)])

# Of two integer matrices a and b, each of shape (3, 4).
CASES = """
a.sum(0) ; a.prod(1) ; a.cumsum(1) ; a.cumprod(0) ; a.max(0) ; a.min() ; np.ptp(a, 1) ; a.argmax(1)
np.sort(a) ; a.argsort(kind="stable") ; np.nansum(a) ; np.count_nonzero(a) ; a.any(0) ; np.trace(a)
a @ b.T ; np.dot(a, b[0]) ; np.outer(a, b) ; np.einsum("ij,ij->i", a, b) ; np.tensordot(a, b)
np.inner(a, b) ; np.vdot(a, b) ; np.vecdot(a, b) ; np.cross(a[:, :3], b[:, :3]) ; np.diff(a)
np.add.outer(a, b) ; np.maximum.outer(a, b) ; np.clip(a, b, b[0]) ; np.where(a > b, a, b) ; a.T
np.select([a > b], [a], b) ; np.concatenate([a, b]) ; np.append(a, b) ; np.stack([a, b]) ; a[1:, ::2]
np.pad(a, 1, constant_values=100) ; np.pad(a, 1, "edge") ; np.roll(a, 1) ; np.tile(a, 2) ; np.tril(a)
a.repeat(2) ; np.diag(a[0]) ; np.split(a, 2, 1)[1] ; np.take(a, [5, 0]) ; a[[2, 0]] ; np.nan_to_num(a)
np.take_along_axis(a, b.argsort(), 1) ; np.zeros_like(a) ; np.full_like(a, 100) ; np.round(a, 1)
divmod(a, b)[1] ; np.isclose(a, b, 0, 0.5) ; np.broadcast_to(a[0], (2, 4)) ; g.stop_gradient(a)
np.meshgrid(a[0], b[0])[1] ; np.broadcast_arrays(a[0], b)[0]
g.segment_sum(a, [1, 0, 1], 2) ; a > 16777216.5 ; a * np.int16(300) ; a + [1, 2, 3, 4] ; a + (b > 0)
g.scan(lambda h, x: (h * h + x, h + x), a[0], b)[1] ; g.scan(lambda h, x: (h * h + x, None), a[0], b)[0]
g.scan(lambda h, x: (h.astype(int) * 99 + x, None), a[0], b)[0]
"""


def split(table):
    return [case.strip() for line in table.strip().splitlines() for case in line.split(";")]


def check(function, arguments, dtype):
    """The arguments are cast in the traced code. The result's square shows its dtype."""

    def of_wide(*given):
        y = function(*(x.astype(dtype) for x in given))
        y = y[1] if isinstance(y, tuple) else y
        return y if y.dtype.kind == "f" else np.stack([y.astype(int), (y * y - y // 2).astype(int)])

    try:
        expected = of_wide(*arguments)
    except TypeError:  # NumPy has no such function of that dtype
        return
    if expected.dtype.kind == "i":
        np.testing.assert_array_equal(value(of_wide, *arguments, dtype=np.float32), expected)


@pytest.mark.parametrize("dtype", [np.int64, bool, *NARROW])
@pytest.mark.parametrize(
    "name", [name for name in UFUNCS if not name.startswith(("bitwise", "invert"))]
)
def test_ufuncs(name, dtype):
    function = UFUNCS[name]
    arguments = [*np.array([*itertools.product(LARGE, repeat=function.nin)]).T]
    if function is np.power:
        arguments[1] %= 67
    if function is np.reciprocal:  # of zero, which NumPy leaves to the processor
        arguments = [LARGE[LARGE.astype(dtype) != 0]]
    check(function, arguments, dtype)


@pytest.mark.parametrize("dtype", [np.int64, bool, *NARROW])
@pytest.mark.parametrize("case", split(CASES))
def test_other_operations(case, dtype):
    if np.dtype(dtype).kind == "u" and ("sum" in case or "prod" in case or "trace" in case):
        dtype = np.int16  # NumPy makes uint64 of these, and we make int64
    a, b = LARGE.reshape(3, 4), np.random.default_rng(0).permutation(LARGE).reshape(3, 4)
    if "isclose" in case:
        a, b = a % 2**40, a % 2**40 + np.arange(4) % 2
    check(lambda a, b: eval(case, {"np": np, "g": g, "a": a, "b": b}), [a, b], dtype)


@pytest.mark.parametrize("places", [-1, -2, -9, -18, -19])
def test_rounding_integers_is_exact(places):
    numbers = [123456789, -123456789, 5, 15, -25, 250, 2**62 + 1, 0]
    found = value(lambda x: np.round(x, places), np.array(numbers), dtype=np.float32)
    assert found.tolist() == [round(number, places) for number in numbers]


@pytest.mark.parametrize("dtype", [bool, int, *NARROW])
@pytest.mark.parametrize("name", ["sum", "prod", "mean", "cumsum", "cumprod", "ones_like"])
def test_a_dtype_argument(name, dtype):
    def function(x):
        y = getattr(np, name)(x, dtype=dtype)
        return y + y

    x = np.array([1.5, 120.9, 100, 2, 101])
    assert value(function, x).tolist() == function(x).tolist()


@pytest.mark.parametrize("dtype", [np.float16, np.uint64, "f2"])
@pytest.mark.parametrize("name", ["astype", "sum", "mean", "prod", "cumsum", "zeros_like"])
def test_a_dtype_that_cannot_be_heeded_is_refused(name, dtype):
    def function(x):
        return x.astype(dtype) if name == "astype" else getattr(np, name)(x, dtype=dtype)

    with pytest.raises(TypeError, match=np.dtype(dtype).name):
        g.Network(2, g.Lambda(function))


def test_a_narrow_dtype_is_saved_and_streams(tmp_path):
    network = g.Network(("time", 1), g.Lambda(lambda x: x.astype(np.uint8) + 250))
    g.save(network, tmp_path / "saved")
    assert g.load(tmp_path / "saved")([[300]]).tolist() == [[38]]
    assert network.stream().step([300]).tolist() == [38]


def test_floats_fill_integers_with_all_their_digits():
    def function(x):
        return np.pad(np.full_like(x, 123456789.0), (0, 1), constant_values=987654321.0)

    assert value(function, np.array([0]), dtype=np.float32).tolist() == [123456789, 987654321]


def test_a_negative_power_of_an_integer_is_refused():
    network = g.Network(("time", 1), g.Lambda(lambda x: 2 ** (x.astype(int) - 1)))
    assert network([[[4], [0]]], lengths=[1]).tolist() == [[[8], [0]]]
    with pytest.raises(ValueError, match=r"negative power -1; use floats"):
        network([[4], [0]])
    with pytest.raises(ValueError, match=r"negative power -2; use floats"):
        g.Network(1, g.Lambda(lambda x: x.astype(int) ** -2))


def test_too_few_steps_for_ddof_give_what_numpy_does():
    x = Batch(np.arange(6.0).reshape(3, 2), [1, 2, 0])
    np.testing.assert_array_equal(value(lambda x: x.var(ddof=1), x), [np.nan, 0.5, 0])


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: np.sort(x, kind="best"), "kind"),
        (lambda x: np.pad(x, 1, "edge", constant_values=2), "constant_values"),
        (lambda x: np.broadcast_to(x[0], 2**41), r"at most 2\*\*40"),
        (lambda x: np.broadcast_to(x, (2**40, 2)), r"at most 2\*\*40"),
    ],
)
def test_an_argument_that_cannot_be_heeded_is_refused(function, message):
    with pytest.raises(ValueError, match=message):
        g.Network(2, g.Lambda(function))
