"""Reductions, scattering, stacked products and random draws, against NumPy."""

import itertools

import numpy as np
import pytest
from scipy import stats

from grenade._plan.operations import NO_EPILOGUE, call
from tests.engine import DTYPES, assert_close, bits

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

TYPES = [*DTYPES, "int64"]
SHAPES = [
    *itertools.product([0, 1, 19], [0, 1, 2, 3, 4, 5, 8, 17, 130, 300], [0, 1, 3, 16, 70]),
    *[(1, 70_001, 1), (3, 4099, 1), (1, 20_000, 2), (2, 131, 1100), (30_000, 3, 1), (9000, 10, 1)],
]


def numbers(shape, dtype, top=3):
    """Small whole numbers, whose sums are exact in any order."""
    return np.random.default_rng(0).integers(-top, top + 1, shape).astype(dtype)


def unwritten(shape, dtype):
    return np.full(shape, 77, dtype)


def with_some_nan(x):
    if x.dtype.kind == "f":
        x.flat[5::211] = np.nan
    return x


def reduce(function, x, operation="reduce"):
    y = unwritten(x.shape[::2], x.dtype if operation == "reduce" else np.int64)
    call(operation, x.dtype, function, x, y, *x.shape, x.dtype == np.int64)
    return y


def stacks(a, b, transpose_a=False, transpose_b=False):
    c = unwritten((*a.shape[:2], b.shape[2]), a.dtype)
    left = a.transpose(0, 2, 1).copy() if transpose_a else a
    right = b.transpose(0, 2, 1).copy() if transpose_b else b
    call("matmul_stacks", a.dtype, left, right, c, *c.shape, a.shape[2], transpose_a, transpose_b)
    return c


def scatter(x, indices, rows):
    y = unwritten((rows, x.shape[1]), x.dtype)
    call("scatter_rows", x.dtype, x, indices, y, len(x), *y.shape)
    return y


def draw(shape, dtype, normal, seed=1, step=0, layer=0, first_sample=0):
    y = unwritten(shape, dtype)
    call("draw", y.dtype, np.array([step, 0, seed, first_sample]), y, *shape, layer, normal)
    return y


@pytest.mark.parametrize("dtype", TYPES)
def test_reductions(isa, dtype):
    low, high = (-(2**63), 2**63 - 1) if dtype == "int64" else (-np.inf, np.inf)
    for shape in SHAPES:
        x = numbers(shape, dtype, 100)
        np.testing.assert_array_equal(reduce("sum", x), x.sum(1))
        factors = x | 1 if dtype == "int64" else np.copysign(1, x)
        np.testing.assert_array_equal(reduce("prod", factors), factors.prod(1))
        for y in (x - 200, x + 200, with_some_nan(x)):
            np.testing.assert_array_equal(reduce("max", y), y.max(1, initial=low))
            np.testing.assert_array_equal(reduce("min", y), y.min(1, initial=high))


@pytest.mark.parametrize("inner", [1, 2, 40])
def test_long_sums_stay_accurate(isa, inner):
    x = np.full((1, 4_000_000 // inner, inner), 0.1, np.float32)
    np.testing.assert_allclose(reduce("sum", x), x.sum(1, float), rtol=2e-6)


@pytest.mark.parametrize("dtype", TYPES)
def test_places_of_extremes(isa, dtype):
    for shape in SHAPES:
        for x in (numbers(shape, dtype), with_some_nan(numbers(shape, dtype))):
            for name in ("max", "min"):
                expected = getattr(x, f"arg{name}")(1) if shape[1] else 0
                np.testing.assert_array_equal(reduce(name, x, "arg_reduce"), expected)


@pytest.mark.parametrize("dtype", TYPES)
def test_running_sums(isa, dtype):
    for shape, way in itertools.product(SHAPES, [1, -1]):
        x, y = numbers(shape, dtype), unwritten(shape, dtype)
        call("cumulate", x.dtype, x, y, *shape, way < 0, dtype == "int64")
        np.testing.assert_array_equal(y[:, ::way], x[:, ::way].cumsum(1))


@pytest.mark.parametrize("count", [0, 1, 37])
def test_counting_up(isa, count):
    y = unwritten(count + 1, np.int64)
    call("count_up", y.dtype, y, count)
    assert y.tolist() == [*range(count), 77]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("size", [0, 1, 2, 3, 4, 5, 19, 300])
@pytest.mark.parametrize(("entries", "rows"), [(0, 0), (3, 0), (0, 4), (30, 50), (5000, 9)])
def test_rows_are_looked_up_scattered_and_spread(isa, dtype, size, entries, rows):
    rng = np.random.default_rng(0)
    x, indices = rng.normal(size=(entries, size)).astype(dtype), rng.integers(-1, rows, entries)
    table = np.zeros((rows + 1, size), dtype)
    np.add.at(table, indices, x)
    table[-1] = 0
    assert bits(scatter(x, indices, rows)) == bits(table[:-1])

    found = unwritten(x.shape, dtype)
    call("look_up", x.dtype, table, indices, found, entries, size, 0.0)
    assert bits(found) == bits(table[indices])

    listed, dense = np.unique(indices[indices >= 0]), unwritten((rows, size), dtype)
    call("spread_rows", x.dtype, np.r_[len(listed), listed], table[listed], dense, rows, size)
    assert bits(dense) == bits(table[:-1])


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("count", [0, 1, 21])
def test_stacked_products(isa, dtype, count):
    for rows, columns, depth in itertools.product([0, 1, 2, 3, 4, 8, 17, 70], repeat=3):
        a, b = numbers((count, rows, depth), dtype), numbers((count, depth, columns), dtype, 5)
        expected = a @ b
        for turned in itertools.product([False, True], repeat=2):
            assert np.array_equal(stacks(a, b, *turned), expected), (rows, columns, depth, turned)


@pytest.mark.parametrize("dtype", DTYPES)
def test_products_with_a_size_of_zero(isa, dtype):
    sizes = [size for size in itertools.product([0, 1, 3, 300, 3000], repeat=3) if 0 in size]
    for (rows, columns, depth), *flags in itertools.product(sizes, [0, 1], [0, 1], [0, 1]):
        if rows * columns > 1e6:
            continue
        a, b = np.ones(rows * depth, dtype), np.ones(depth * columns, dtype)
        for bias in (None, numbers(columns, dtype)):
            c = unwritten((rows, columns), dtype)
            call("matmul", c.dtype, a, b, bias, c, rows, columns, depth, *flags, *NO_EPILOGUE)
            assert (c == (0 if bias is None else bias)).all()


@pytest.mark.parametrize("dtype", DTYPES)
def test_movement_with_a_size_of_zero(isa, dtype):
    for batch, rows, columns in itertools.product([0, 3, 5000], repeat=3):
        if batch * rows * columns or rows * columns > 1e6:
            continue
        x, y = np.ones(0, dtype), unwritten(columns + 1, dtype)
        call("transpose", x.dtype, x, y, batch, rows, columns)
        call(
            "reframe",
            x.dtype,
            np.ones(4 * batch, dtype),
            y,
            batch,
            1,
            1,
            2,
            2,
            rows,
            columns,
            0,
            0,
            0,
        )
        assert (y == 77).all()
        call("sum_rows", x.dtype, x, None, y, batch * rows, columns)
        assert y.tolist() == [0] * columns + [77]
        framed = unwritten((batch, 2, 2), dtype)
        call("reframe", x.dtype, x, framed, batch, 1, 1, rows, columns, 2, 2, 1, 1, 0)
        assert not framed.any()


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(1, 100_000), (50_000, 2)])
def test_draws_have_their_distributions(isa, dtype, shape):
    uniform, normal = draw(shape, dtype, False).ravel(), draw(shape, dtype, True).ravel()
    assert 0 <= uniform.min() <= uniform.max() < 1
    assert stats.kstest(uniform, "uniform").pvalue > 1e-3
    assert stats.kstest(normal, "norm").pvalue > 1e-3
    assert abs(stats.kurtosis(normal)) < 0.06
    for lag in (1, 2):
        assert abs(np.corrcoef(normal[lag:], normal[:-lag])[0, 1]) < 0.015


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("normal", [False, True])
def test_a_draw_follows_its_place_and_nothing_else(isa, dtype, normal):
    whole = draw((9, 301), dtype, normal)
    assert bits(draw((4, 3), dtype, normal, first_sample=5)) == bits(whole[5:, :3])
    assert_close(whole, draw(whole.shape, "float64", normal), 1e-4)
    for change in ("seed", "step", "layer"):
        assert (draw(whole.shape, dtype, normal, **{change: 2}) != whole).all()
    assert draw((0, 3), dtype, normal).size == draw((3, 0), dtype, normal).size == 0


@pytest.mark.parametrize("dtype", DTYPES)
def test_threads_change_no_bits(isa, threads, dtype):
    x = np.random.default_rng(0).normal(size=720_000).astype(dtype)
    indices = np.random.default_rng(1).integers(-1, 100, 2400)

    def results(count):
        threads(count)
        shapes = [(1, -1, 1), (1, -1, 3), (1, -1, 1000), (-1, 3, 1), (-1, 20, 1), (5, 300, -1)]
        found = [reduce("sum", x.reshape(shape)) for shape in shapes]
        for rows, depth in [(3, 3), (1, 50), (20, 20), (100, 200), (200, 1200)]:
            found.append(stacks(x.reshape(-1, rows, depth), x.reshape(-1, depth, rows)))
        found += [scatter(x.reshape(2400, -1), indices, 100), draw((999, 101), dtype, True)]
        return bits(*found)

    assert results(1) == results(2)


@pytest.mark.parametrize("dtype", TYPES)
def test_sorts_are_stable_with_nan_last(isa, dtype):
    rng = np.random.default_rng(0)
    for shape in [*itertools.product([0, 1, 37], [*range(19), 33, 100, 257, 1024]), (2, 70_001)]:
        x = numbers(shape, dtype, top=50) * (2**55 + 1 if dtype == "int64" else 0.1)
        if dtype != "int64":
            odd = rng.choice([np.nan, -np.nan, np.inf, -np.inf, -0.0, 0.0, 1e30], shape)
            x = np.where(rng.random(shape) < 0.2, odd, x).astype(dtype)
        y = unwritten(shape, np.int64)
        call("arg_sort", x.dtype, x, y, *shape, dtype == "int64")
        assert np.array_equal(y, np.argsort(x, kind="stable")), shape
