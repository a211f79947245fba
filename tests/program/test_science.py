"""Searching, statistics, calculus, convolutions and the ufuncs' methods, against NumPy."""

import itertools

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from scipy import special

import grenade as g
from grenade._program.operators import OPERATIONS
from grenade._program.trees import tree_leaves
from tests.program.harness import Batch, Program, value
from tests.program.ranges import UFUNCS
from tests.program.test_functions import INDICES, NAMES, SHAPES, check

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

SHAPES = SHAPES | {"w": (19,), "x": (45,), "y": (40,)}
NAMES = NAMES | {"UFUNCS": UFUNCS, "windows": sliding_window_view, "K": np.linspace(-2, 2, 40) ** 3}

CASES = """
np.cumulative_sum(a, axis=1, include_initial=True) ; np.cumulative_sum(i) ; np.cumulative_prod(s)
np.cumulative_prod(a, axis=0, include_initial=True) ; np.cumulative_sum(v > 0, dtype=float)
np.signbit(a) ; np.signbit(i - 1) ; np.nextafter(a, v) ; np.fmod(a, v) ; np.fmod(i - 3, n[0] - 4)
np.cov(e, a) ; np.fmod(a, -(2**63))
np.modf(a * 3)[0] ; i & 1 ; 5 | i ; i ^ k ; ~i ; i << k ; -99 >> i ; (v > 0) << k ; (v > 0) & k
np.isposinf(a) ; np.var(a, 0, float, correction=0.5) ; np.std(a, correction=1) ; np.vecdot(a, o, axis=0)
np.matvec(t, v) ; np.vecmat(u, t) ; np.reshape(a, 12, copy=True) ; np.astype(a, float, device="cpu")
np.linspace(s, 2, 5) ; np.linspace(o, v, 3, False, axis=1) ; np.linspace(s, v, 1) ; np.linspace(0, s, 0)
np.linspace(k, 9, 4, dtype=int) ; np.linspace(s, v, 4, retstep=True)[1] ; np.logspace(s, 1, 3, base=2)
np.logspace(0, u, 2, base=abs(s), axis=-1) ; np.geomspace(abs(s), abs(v), 4) ; np.geomspace(-1, -abs(s), 3, False)
np.searchsorted(np.sort(v), a) ; np.searchsorted(np.sort(x), a, "right") ; np.searchsorted(K, s)
np.searchsorted(w, a, sorter=np.argsort(w)) ; np.sort(i).searchsorted(j) ; np.searchsorted(e[:, 0], v)
np.digitize(a, K) ; np.digitize(a, K[::-1], True) ; np.digitize(a, -np.sort(v)) ; np.digitize(j, np.sort(i), True)
np.isin(j, n) ; np.isin(i, [0, 2], invert=True) ; np.isin(np.round(a, 1), np.round(x, 1)) ; np.isin(a, [])
np.interp(a, K, y) ; np.interp(a, np.sort(v), v * v, -1, s) ; np.interp(s, np.sort(w), w)
np.interp(a, [0], u[:1], 5) ; np.interp(a * 9, w, w * w, period=2) ; np.interp(i, [0, 0.5, 3], u)
np.convolve(v, u) ; np.convolve(u, v, "same") ; np.convolve(x, [1, -2, 1], "valid") ; np.convolve(s, v)
np.convolve(x, w) ; np.convolve(w, x, "same") ; np.convolve(x, K, "valid") ; np.convolve(i, n)
np.correlate(x, w) ; np.correlate(v, w, "same") ; np.correlate(u, v, "full") ; np.correlate(y, x, "same")
np.correlate(v > 0, u > 0, "full") ; np.convolve((x * 9).astype(int), (w * 9).astype(int))
windows(v, 2) ; windows(t, (2, 3), (1, 2)) ; windows(a, (3, 1)) ; windows(x, 20) ; windows(a, 0, 0)
np.gradient(v) ; np.gradient(a, 0.5)[1] ; np.gradient(a, s, np.sort(v))[1] ; np.gradient(i, edge_order=2)
np.gradient(t, np.exp(v).cumsum(), axis=2, edge_order=2) ; np.gradient(a, [0, 1, 3], axis=0) ; np.gradient(u, [0, 2, 4])
np.trapezoid(a) ; np.trapezoid(a, u, axis=0) ; np.trapezoid(t, a) ; np.trapezoid(i, dx=s) ; np.trapezoid(e, axis=0)
np.unwrap(a * 9) ; np.unwrap(a * 9, 4, 0, period=5) ; np.unwrap(i * 5, period=4) ; np.unwrap(i * 4, period=5)
np.polyval(u, a) ; np.polyval([1, 0, -2], a) ; np.polyval(a, v) ; np.polyval(n, i) ; np.polyval([], a)
np.vander(v) ; np.vander(i, 3, True) ; np.vander(u, 0) ; np.ediff1d(a, s, [1, 2]) ; np.ediff1d(i)
np.quantile(a, 0.3) ; np.quantile(t, [[0, 0.6], [0.9, 1]], (0, 2), keepdims=True) ; np.quantile(i, 1)
np.quantile(a, special.expit(u), 1) ; np.percentile(i, [10, 75]) ; np.percentile(a, 40, 0, keepdims=True)
np.nanquantile(a, special.expit(s), 0) ; np.nanpercentile(t, [5, 50], 1) ; np.nanmedian(a, 1) ; np.median(t, (0, 2))
np.cov(a) ; np.cov(v) ; np.cov(a, v, bias=True) ; np.cov(a, rowvar=False, ddof=0) ; np.cov(a, o, False)
np.cov(a, fweights=[1, 2, 0, 3], aweights=abs(v)) ; np.cov(a, aweights=v * v) ; np.corrcoef(a)[0, 1:] ; np.corrcoef(u, o.T)[0, 1]
np.nanmax(a, 0) ; np.nanmin(t, (0, 2), keepdims=True) ; np.nanvar(a, 1, ddof=1) ; np.nanstd(a) ; np.nanvar(i)
np.nanprod(a, 0) ; np.nancumsum(a) ; np.nancumprod(a, 1) ; np.nanargmax(a, 1) ; np.nanargmin(a) ; np.nanmax(i)
np.allclose(a, b, atol=3) ; np.array_equal(n, n[::-1]) ; np.array_equal(a, v) ; np.array_equal(a, a, True)
np.kron(a, o) ; np.kron(u, t) ; np.kron(s, v) ; np.block([[a, o], [v, s]]) ; np.block([u, 1, v]) ; np.block([[[s]]])
np.rot90(a) ; np.rot90(t, 2, (0, 2)) ; np.rot90(t, -1, (2, 1)) ; np.rot90(a, 4) ; np.rollaxis(t, 2) ; np.rollaxis(t, 0, -1)
np.insert(a, 1, u, 1) ; np.insert(a, [1], o, 1) ; np.insert(a, [3, -1, 0], u) ; np.insert(i, -1, v * 3)
np.insert(t, slice(0, 3, 2), s, 1) ; np.insert(v, [], s) ; np.insert(a, 1, b.T, 1) ; np.insert(a, (1, 1), v, 0)
np.delete(a, 1, 1) ; np.delete(a, [0, -1, 5]) ; np.delete(t, slice(1, None), 2) ; np.delete(v, []) ; np.delete(u, [True, False, True])
np.resize(a, (5, 3)) ; np.resize(e, 2) ; np.diagflat(o, 1) ; np.dsplit(t, 2)[1] ; np.bincount(i, minlength=4) ; np.bincount(n, u, 3)
np.partition(a, 2)[:, 2] ; np.partition(a, (1, -1), None)[[1, -1]] ; np.argpartition(a, 1, 0)[1]
np.piecewise(a, [a < 0, a > 1], [np.sin, lambda z: s * z * z, 0.5]) ; np.piecewise(v, v > 0, [np.log])
np.piecewise(i, [i > 0, i > 1], [lambda z, p: z / p, 7.5], 0.4) ; np.piecewise(s, [s > 0, s < 1], [1, np.exp])
np.apply_along_axis(np.convolve, 1, t, v, mode="same") ; np.apply_along_axis(lambda z: z @ z * s, 0, a)
np.apply_along_axis(np.diag, 1, t) ; np.apply_along_axis(lambda z: [z[0], z.max()], 0, v) ; np.apply_along_axis(np.argmax, -1, a)
np.add.reduce(t, (0, 2), initial=2) ; np.maximum.reduce(a, 1, initial=0, where=v > 0) ; np.multiply.reduce(e)
np.subtract.reduce(x) ; np.divide.accumulate(1 + w * w) ; np.logaddexp.accumulate(a, 1) ; np.hypot.reduce(t, None)
np.arctan2.reduce(a, 1, keepdims=True, initial=1) ; np.minimum.accumulate(w) ; UFUNCS["xlogy"].outer(u, v * v)
np.add.accumulate(i, dtype=float) ; np.divmod.outer(u, v)[1] ; np.bitwise_and.reduce(j, where=j > 0) ; np.subtract.accumulate(e)
"""  # noqa: E501


def skip_if_numpy_lacks(case):
    newer = "cumulative_", "matvec", "vecmat", "copy=", "device="
    if np.lib.NumpyVersion(np.__version__) < "2.2.0" and any(name in case for name in newer):
        pytest.skip("a later NumPy has this")


@pytest.mark.parametrize(
    "case", [case.strip() for case in CASES.replace("\n", ";")[1:-1].split(";")]
)
def test_values_and_two_derivatives(case):
    skip_if_numpy_lacks(case)
    code = compile(case, "<case>", "eval")
    inner = [name for each in code.co_consts for name in getattr(each, "co_names", ())]
    names = sorted({*code.co_names, *inner} & {*SHAPES, *INDICES})
    rng = np.random.default_rng(0)

    def function(*given):
        return eval(code, NAMES | dict(zip(names, given, strict=True)))

    def drawn(name, batch):
        if name in INDICES:
            return rng.integers(0, 3, batch + INDICES[name])
        return np.asarray(rng.normal(size=batch + SHAPES[name]))

    for batched in itertools.product([False, True], repeat=len(names)):
        arrays = [drawn(name, (2,) * each) for name, each in zip(names, batched, strict=True)]
        check(function, arrays, batched, rng)


def agrees(function, *arrays, dtype=np.float64):
    found, expected = value(function, *arrays, dtype=dtype), np.asarray(function(*arrays))
    assert (found.shape, found.dtype.kind) == (
        expected.shape,
        expected.dtype.kind.replace("u", "i"),
    )
    tolerance = 200 * np.finfo(dtype).eps * (found.dtype.kind == "f")
    np.testing.assert_allclose(found, expected, tolerance, tolerance)


def rough(rng, *shape):
    """With ties, NaN and infinities."""
    odds = np.array([9, 9, 9, 9, 9, 1, 1, 2]) / 49
    return rng.choice([-1, 0, 0.5, 1, 2, np.inf, -np.inf, np.nan], shape, p=odds)


ROUGH = {
    "searchsorted": lambda a, b: np.searchsorted(np.sort(a), b),
    "searchsorted right": lambda a, b: np.searchsorted(np.sort(a), b, "right"),
    "digitize": lambda a, b: np.digitize(b, np.sort(np.nan_to_num(a))[::-1]),
    "isin": np.isin,
    "interp": lambda a, b: np.interp(b, np.arange(len(a)) / 2 - 1, a),
    "interp on ties": lambda a, b: np.interp(b, np.sort(np.nan_to_num(a).clip(-3, 3)), a, 8, 9),
    **{f"convolve {m}": lambda a, b, m=m: np.convolve(a, b, m) for m in ("full", "same", "valid")},
    "convolve one bad tap": lambda a, b: np.convolve(np.where(a == 2, np.inf, 1), np.isfinite(b)),
    "gradient": lambda a, b: np.gradient(b, np.arange(len(b))),
    "unwrap": lambda a, b: np.unwrap(b, period=2),
    "polyval": lambda a, b: np.polyval(a[:4], b),
    "allclose": lambda a, b: np.allclose(a, a, equal_nan=True) ^ np.allclose(b, b),
    "array_equal": lambda a, b: np.array_equal(a, a, True) ^ np.array_equal(b, b),
    "partition": lambda a, b: np.partition(b, -2)[-2],
    "modf": lambda a, b: np.stack(np.modf(b)),
    **{
        name: lambda a, b, name=name: getattr(np, name)(b.reshape(-1, 2), axis=1)
        for name in "nanmax nanmin nanvar nanstd nanmedian median nanprod nancumsum".split()  # noqa: SIM905
    },
    "nanvar ddof": lambda a, b: np.nanvar(b.reshape(-1, 2), 1, ddof=1),
    "nanargmin": lambda a, b: np.nanargmin(b),
    "quantile": lambda a, b: np.quantile(b.reshape(-1, 3), [0, 0.25, 0.5, 0.9, 1], 1),
    "nanquantile": lambda a, b: np.nanquantile(b.reshape(-1, 2), [0, 0.25, 0.5, 0.9, 1], 1),
    **{
        f"{f.__name__}.{how}": lambda a, b, f=f, how=how: getattr(f, how)(b.reshape(-1, 3), 1)
        for f in (np.fmax, np.minimum, np.logaddexp, np.hypot, np.logical_xor, np.logaddexp2)
        for how in ("reduce", "accumulate")
    },
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", ROUGH)
def test_ties_infinities_and_nan(name, dtype):
    rng = np.random.default_rng(0)
    for size in 1, 2, 5, 18, 37:
        a, b = rough(rng, size).astype(dtype), rough(rng, 120).astype(dtype)
        agrees(ROUGH[name], a, b, dtype=dtype)


METHODS = """linear lower higher nearest midpoint inverted_cdf averaged_inverted_cdf hazen weibull
closest_observation interpolated_inverted_cdf median_unbiased normal_unbiased"""


@pytest.mark.parametrize("method", METHODS.split())
def test_every_definition_of_a_quantile(method):
    q, rng = np.arange(41) / 40, np.random.default_rng(0)
    for size in 1, 2, 5, 10:
        x = rng.normal(size=(6, size))
        agrees(lambda x: np.quantile(x, q, 1, method=method), x.astype("f4"), dtype=np.float32)
        agrees(lambda x, q: np.percentile(x, q, 1, method=method), x, 100 * q)
        agrees(lambda x: np.quantile(x, q, 1, method=method), (x * 9).astype(int))
        agrees(lambda x: np.nanquantile(x, q, 1, method=method), np.where(x > 0.7, np.nan, x))


@pytest.mark.parametrize("name", sorted(name for name in OPERATIONS if name.endswith(".reduce")))
def test_methods_of_every_ufunc(name):
    ufunc, rng = UFUNCS[name.partition(".")[0]], np.random.default_rng(0)
    calls = [
        lambda x: ufunc.reduce(x, 1),
        lambda x: ufunc.reduce(x[:1], keepdims=True),
        lambda x: ufunc.reduce(x, None, initial=1),
        lambda x: ufunc.reduce(x[:0]),
        lambda x: ufunc.accumulate(x),
        lambda x: ufunc.accumulate(x, 1),
        lambda x: ufunc.outer(x[0], x),
    ]
    compared = 0
    for dtype, call in itertools.product([float, int, np.int8, bool], calls):
        x = rng.uniform(0.2, 2.9, (3, 11)).round(1)
        x = x > 1.5 if dtype is bool else x
        x = x[:, :3] if name == "betaln.reduce" else x  # a long chain of which magnifies rounding

        def function(x, call=call, dtype=dtype):
            return call(x.astype(dtype))

        try:
            expected = function(x)
        except (TypeError, ValueError):
            with pytest.raises((TypeError, ValueError)):
                value(function, x)
            continue
        if expected.dtype.kind != "f" or expected.dtype == float:  # not worked in fewer bits
            agrees(function, x)
            compared += 1
    assert compared


@pytest.mark.parametrize("dtype", [np.int64, np.int8, np.uint8, np.uint32])
def test_bits_of_integers(dtype, isa):
    numbers = np.array([0, 1, -1, 2, 7, 8, 31, 32, 63, 64, 65, -128, 2**63 - 1, -(2**63), 0x5A5A5A])
    a, b = np.meshgrid(numbers, numbers)
    binary = np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.left_shift, np.right_shift, np.fmod
    for f in (
        *binary,
        lambda a, b: ~a,
        lambda a, b: np.kron(a, b[0]),
        lambda a, b: np.convolve(a[0], b[:, 0]),
    ):

        def function(a, b, f=f):
            return f(a.astype(dtype), b.astype(dtype))

        assert np.array_equal(value(function, a, b), function(a, b))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_signs_and_neighbours_bit_for_bit(dtype, isa):
    info = np.finfo(dtype)
    sizes = np.array([0, 1, 1.5, info.tiny, info.max, np.inf], dtype)
    a, b = np.meshgrid(*[np.concatenate([sizes, -sizes])] * 2)
    assert value(np.nextafter, a, b, dtype=dtype).tobytes() == np.nextafter(a, b).tobytes()
    x = np.concatenate([sizes, -sizes, np.array([np.nan, -np.nan], dtype)])
    assert np.array_equal(value(np.signbit, x, dtype=dtype), np.signbit(x))


@pytest.mark.parametrize(
    ("size", "taps"), [(17, 17), (300, 290), (1000, 17), (1000, 850), (600, 121)]
)
def test_every_way_to_convolve(size, taps):
    rng = np.random.default_rng(0)
    x, kernel = rng.integers(-9, 9, size) / 4, rng.integers(-9, 9, taps) / 4
    for mode in "full", "same", "valid":
        agrees(lambda x, kernel, mode=mode: np.correlate(x, kernel, mode), x, kernel)


@pytest.mark.parametrize(
    "function",
    [
        np.searchsorted,
        np.digitize,
        np.isin,
        np.convolve,
        np.correlate,
        lambda a, b: np.interp(a, b, b),
    ],
)
def test_nothing_is_as_large_as_points_times_knots(function):
    program, size = Program(), 10_000
    with program.trace:
        function(program.load(np.zeros(size)), program.load(np.zeros(size)))
    arrays = tree_leaves([equation.outputs for equation in program.trace.equations])
    assert max(y.type.elements for y in arrays if y is not None) < size**2 / 20
    assert len(arrays) < 2000


OF_SEQUENCES = [
    lambda x: np.convolve(x[:, 0], [1, 2, 3]).sum() + np.convolve([1, 2], x[:, 1], "same")[-1],
    lambda x: np.correlate(x[:, 0], x[0], "valid").max(),
    lambda x: np.correlate(x[0], x[:, 0], "full")[0],
    lambda x: sliding_window_view(x, 3, 0).prod(-1).sum(0),
    lambda x: np.interp(x, np.linspace(-2, 2, 30), np.arange(30) ** 2).mean(0),
    lambda x: np.searchsorted(np.sort(x[0]), x).sum(0) + np.digitize(x, np.sort(x[-1])).sum(0),
    lambda x: np.trapezoid(x, x[:, 0], axis=0) + np.unwrap(x * 9, axis=0)[-1],
    lambda x: np.cov(x.T) + np.corrcoef(x, rowvar=False),
    lambda x: np.nanmax(x, 0) + np.nanstd(x, 0) + np.nanargmin(x, 0) + np.nanprod(x, 0),
    lambda x: np.quantile(x, 0.3, 1).mean() + np.gradient(x, axis=1).sum(),
    lambda x: np.add.accumulate(x)[-1] + np.logaddexp.reduce(x) + np.divide.reduce(x, 1).sum(),
    lambda x: np.piecewise(x, [x > 0], [np.log, np.exp]).mean(0) + np.polyval([1, 2], x).sum(0),
    lambda x: np.apply_along_axis(np.sort, 1, x).mean(0) + np.apply_along_axis(np.mean, 0, x),
    lambda x: (
        special.gamma(x).mean(0) + special.ndtri(special.ndtr(x)).sum(0) + np.isin(x, x[0]).sum()
    ),
    lambda x: np.geomspace(1, 1 + abs(x), 3, axis=-1).sum(0) + np.insert(x, 1, 2, 1).sum(0)[1:],
]


@pytest.mark.parametrize("function", OF_SEQUENCES)
def test_padding_stays_out(function):
    x, lengths = np.random.default_rng(0).normal(size=(3, 7, 3)), [7, 4, 3]
    expected = [function(sample[:length]) for sample, length in zip(x, lengths, strict=True)]
    x[np.arange(7) >= np.array(lengths)[:, None]] = np.nan
    np.testing.assert_allclose(value(function, Batch(x, lengths)), expected, 1e-9)


@pytest.mark.parametrize(
    ("function", "problem"),
    [
        (lambda x: np.digitize(x, x), "monotonically"),
        (lambda x: np.quantile(x, x), "from 0 to 1"),
        (lambda x: np.cov(x, aweights=x), "cannot be negative"),
        (lambda x: np.nanargmax(x * np.nan), "all NaN"),
        (lambda x: np.geomspace(x, 1), "cannot include zero"),
        (lambda x: np.bincount(abs(x).astype(int), minlength=2), "index 2 is out of range"),
    ],
)
def test_wrong_values_stop_the_run(function, problem):
    with pytest.raises((ValueError, IndexError), match=problem):
        value(function, np.array([0.0, 2, -1]))


@pytest.mark.parametrize("lengths", [[5, 2], None])
def test_a_sequence_shorter_than_its_kernel_stops_the_run(lengths):
    x = Batch(np.ones((2, 5 if lengths else 2)), lengths, has_time=True)
    with pytest.raises(ValueError, match="fewer steps"):
        value(lambda x: np.convolve(x, [1, 2, 3], "same"), x)


@pytest.mark.parametrize(
    "piece",
    [
        lambda z: z - z.mean(),
        lambda z: z / len(z),
        lambda z: z / z.size,
        lambda z: z[::-1],
        lambda z: z[0],
        lambda z: np.cumsum(z),
        np.ones(4),
    ],
)
def test_a_piece_cannot_look_at_other_elements(piece):
    with pytest.raises(TypeError, match="each element on its own"):
        g.Network(4, g.Lambda(lambda x: np.piecewise(x, [x > 0], [piece])))


class Mixed(g.Module):
    def __init__(self):
        self.knots = g.Parameter(20, init=np.arange(20.0))

    def forward(self, x):
        def step(total, row):
            row = np.piecewise(row, [row > 0], [lambda z: self.knots[1] * np.sqrt(z), np.sin])
            total = total + np.interp(row, np.linspace(-2, 2, 20), self.knots)
            return total, np.quantile(total, special.ndtr(row)) + np.subtract.reduce(self.knots)

        _, y = g.scan(step, np.zeros(3), x)
        return np.apply_along_axis(np.convolve, 1, y, self.knots[:2], mode="same")


def test_users_functions_are_saved_without_their_code(tmp_path):
    net = g.Network(("time", 3), Mixed(), dtype=np.float64)
    x = np.random.default_rng(0).normal(size=(2, 5, 3))
    g.save(net, tmp_path / "net")
    found = g.load(tmp_path / "net").predict(x, lengths=[5, 3])
    plain = type("Plain", (), {"knots": np.arange(20.0)})()
    np.testing.assert_allclose(found[0], Mixed.forward(plain, x[0]))
    np.testing.assert_allclose(found[1, :3], Mixed.forward(plain, x[1, :3]))
    g.check_gradients(Mixed(), ("time", 3))


NARROW = """
np.kron(x, 2) ; np.kron(x, x) ; np.convolve(x, 2) ; np.correlate(x, x, "same") ; np.append(x, 300)
np.append(x, x, 0) ; np.dot(x, 2) ; np.add.outer(x, 100) ; np.multiply.outer(x, x)
np.polyval(x, 2) ; np.polyval(x, x) ; np.polyval([1, 2], x) ; np.vander(x) ; np.ediff1d(x)
np.insert(x, 1, 7.5)
np.block([x, x]) ; np.block([x, 1]) ; np.cumulative_sum(x) ; np.nancumsum(x) ; np.nanmax(x)[None]
np.searchsorted(x, x) ; np.argpartition(x, 1)[1:2] ; np.quantile(x, [0.5], method="lower") ; x << 1
np.piecewise(x, [x > 0], [lambda z: z * 2 // 2]) ; np.apply_along_axis(lambda z: z + z, 0, x)
np.linspace(x, 120, 3, dtype=np.int16) ; np.resize(x, 4) ; np.subtract.accumulate(x) ; np.fmod(x, 7)
"""


@pytest.mark.parametrize("case", NARROW.replace("\n", ";")[1:-1].split(";"))
def test_narrow_integers_come_out_in_numpys_dtype(case):
    skip_if_numpy_lacks(case)

    def function(x):
        y = eval(case.strip(), {"np": np, "x": x.astype(np.int8)})
        return y * y + y  # which wraps if it is narrow

    agrees(function, np.array([-100, 50, 120]))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_conversions_on_both_sides_of_32_bits(dtype, isa):
    sizes = np.repeat([0, 2.5, 2**31 - 128, 2**31 - 0.5, 2**31, 2**31 + 256, 2**53, 2**62], 9)
    x = np.concatenate([sizes, -sizes]).astype(dtype)
    assert np.array_equal(value(lambda x: x.astype(int), x, dtype=dtype), x.astype(int))
    whole = x.astype(int) - 1
    assert np.array_equal(value(lambda x: x.astype(float), whole, dtype=dtype), whole.astype(dtype))
