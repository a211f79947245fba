"""Chains against NumPy and SciPy: each function alone, then random programs on random layouts."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

from grenade._base.sizes import BATCH
from grenade._plan.chains import MOST_OPERANDS, MOST_STEPS, ChainOp, Strided, chain_code
from grenade._plan.operations import call
from tests.engine import DTYPES, ISAS, bits, using_isa

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

TYPES = [*DTYPES, "int64"]
SHARED = """negative add subtract multiply floor_divide remainder less less_equal greater
    greater_equal equal not_equal logical_and logical_or logical_xor logical_not absolute sign
    square floor ceil trunc rint minimum maximum isnan isinf isfinite where times""".split()  # noqa: SIM905
ROUNDED = """power exp expm1 log log1p logaddexp sin cos tan arcsin arccos arctan arctan2 sinh cosh
    tanh arcsinh arccosh arctanh erf expit""".split()  # noqa: SIM905
NOT_UFUNCS = {
    "erf": (special.erf, 1),
    "expit": (special.expit, 1),
    "where": (np.where, 3),
    "times": (lambda dy, slope: np.where(dy == 0, 0, dy * slope), 2),
}


def reference(name):
    """The function, and how many operands it takes."""
    return NOT_UFUNCS.get(name) or (getattr(np, name), getattr(np, name).nin)


def strided(array):
    return Strided(array, array.dtype, tuple(step // array.itemsize for step in array.strides))


def run(dtype, shape, inputs, steps, outputs):
    inputs = [strided(np.broadcast_to(x, shape)) if type(x) is np.ndarray else x for x in inputs]
    code = chain_code(np.dtype(dtype), shape, inputs, steps, [(v, strided(y)) for v, y in outputs])
    call("chain", np.dtype(dtype), code)


def apply(name, *inputs, settings=()):
    y = np.empty_like(next(x for x in inputs if isinstance(x, np.ndarray)))
    step = ChainOp(name, tuple(range(len(inputs))), settings)
    run(y.dtype, y.shape, inputs, [step], [(len(inputs), y)])
    return y


def samples(dtype, operands):
    """Every combination of the awkward values, then ordinary ones, then ones of any size."""
    rng = np.random.default_rng(0)
    if dtype == "int64":
        awkward = [0, 1, -1, 2, -2, 7, -7, 2**53 + 1, 2**63 - 1, -(2**63)]
        rest = rng.integers(-50, 50, (operands, 1000))
    else:
        top = np.finfo(dtype).max
        awkward = np.array([0, 0.5, 1, 1.5, 2, 2.5, 3, np.pi, np.pi / 2, np.log(top) - 0.01, top])
        awkward = [*awkward, *-awkward, np.inf, -np.inf, np.nan]
        spans = [(-3, 3), (-12, 12), (-0.9 * np.log(top), 0.9 * np.log(top))]
        sizes = np.exp(np.hstack([rng.uniform(*span, (operands, 5000)) for span in spans]))
        rest = sizes * rng.choice([-1, 1], sizes.shape)
    grid = np.reshape(np.meshgrid(*[np.array(awkward, dtype)] * operands), (operands, -1))
    return np.ascontiguousarray(np.hstack([grid, rest.astype(dtype)]))


def assert_within(found, expected, ulps, floor=0.0):
    """The engine flushes subnormal numbers, so those count as zero."""
    expected = expected.astype(found.dtype)
    if found.dtype == np.int64:
        return np.testing.assert_array_equal(found, expected)
    limits = np.finfo(found.dtype)
    tolerance = ulps * limits.eps
    np.testing.assert_allclose(found, expected, tolerance, limits.tiny + floor * tolerance)


def assert_same_zeros(found, expected):
    zero = (expected == 0) & (found == 0)
    np.testing.assert_array_equal(np.signbit(found[zero]), np.signbit(expected[zero]))


@pytest.mark.parametrize(
    ("name", "dtype"),
    [(name, dtype) for name in SHARED for dtype in TYPES]
    + [(name, dtype) for name in ("divide", "sqrt") for dtype in DTYPES],
)
def test_exact_functions(isa, name, dtype):
    function, operands = reference(name)
    inputs = samples(dtype, operands)
    whole = dtype == "int64" and name in ("floor", "ceil", "trunc", "rint")
    found, expected = apply(name, *inputs), inputs[0] if whole else function(*inputs)
    assert_within(found, expected, 0)
    if name not in ("minimum", "maximum"):  # NumPy's choice of zero varies with the processor
        assert_same_zeros(found, expected)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", ROUNDED)
def test_rounded_functions(isa, name, dtype):
    function, operands = reference(name)
    inputs = samples(dtype, operands)
    found, expected = apply(name, *inputs), function(*inputs.astype(float))
    assert_within(found, expected, 4, floor=name == "logaddexp")
    assert_same_zeros(found, expected)


@pytest.mark.parametrize("dtype", DTYPES)
def test_sines_are_accurate_beside_their_zeros(isa, dtype):
    x = (np.arange(-5000, 5000) * (np.pi / 2)).astype(dtype)
    assert_within(apply("sin", x), np.sin(x.astype(float)), 4)
    assert_within(apply("cos", x), np.cos(x.astype(float)), 4)
    assert apply("cos", np.zeros(1, dtype)) == 1


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("exponent", [-2, -1, -0.5, 0, 0.5, 1, 1.5, 2, 3, 4, 5])
def test_constant_exponents(isa, dtype, exponent):
    (x,) = samples(dtype, 1)
    expected = np.sqrt(x) if exponent == 0.5 else np.power(x.astype(float), exponent)
    assert_within(apply("power", x, exponent), expected, 4)


def test_integer_powers(isa):
    base, exponent = samples("int64", 2)
    exponent &= 2**63 - 1
    assert_within(apply("power", base, exponent), base**exponent, 0)
    assert apply("power", np.arange(-2, 3), -3).tolist() == [0, -1, 0, 1, 0]


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_gamma_family(isa, dtype):
    x = np.r_[np.geomspace(1e-3, 1e6, 300), np.arange(-9.37, 0, 0.5), 0, -3, np.inf, np.nan]
    x = x.astype(dtype)
    assert_within(apply("gammaln", x), special.gammaln(x.astype(float)), 8, floor=1)
    for order in (0, 1, 2, 3, 6):
        expected = special.polygamma(order, x.astype(float))
        assert_within(apply("polygamma", x, settings=(order,)), expected, 64, floor=order == 0)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", ["relu", "tanh", "elu", "gelu", "silu", "softplus", "sine"])
def test_activations_are_the_layers_own(isa, dtype, name):
    x, dy = samples(dtype, 2)
    settings, y, dx = (name, 0.7, 20.0), np.empty_like(x), np.empty_like(x)
    call("activate", x.dtype, x, y, 1, 1, x.size, *settings)
    call("activate_backward", x.dtype, x, dy, dx, 1, 1, x.size, *settings)
    assert_within(apply("activate", x, settings=settings), y, 0)
    assert_within(apply("activate_backward", x, dy, settings=settings), dx, 0)
    assert not dx[dy == 0].any()
    with_constant = apply("activate_backward", x, 2.0, settings=settings)
    assert_within(with_constant[dy == 2], dx[dy == 2], 0)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("in_integers", [False, True])
def test_floats_become_integers_by_truncating_and_saturating(isa, dtype, in_integers):
    x = np.array([1.9, -1.9, np.nan, np.inf, -np.inf, 2.0**63, -(2.0**63), -1e30], dtype)
    y = np.empty(x.size, np.int64)
    run("int64" if in_integers else dtype, x.shape, [x], [], [(0, y)])
    top = 2**63 - 1
    assert y.tolist() == [1, -1, 0, top, ~top, top, ~top, ~top]


@pytest.mark.parametrize("dtype", DTYPES)
def test_copies_keep_every_bit(isa, dtype):
    signalling = np.array([np.inf], dtype).view(f"u{np.dtype(dtype).itemsize}") + 1
    x = np.tile(np.r_[signalling, signalling // signalling], (20, 10)).view(dtype)
    for view in (x, x.T, x[:, :3], x[:, :1], x[:1], x[:1, :1], x[:1, 1:2], x[::-1, ::-1]):
        y = np.empty((20, 3 if view.shape[1] == 3 else 20), dtype)
        run(dtype, y.shape, [view], [], [(0, y)])
        assert bits(y) == bits(np.broadcast_to(view, y.shape))


def test_an_output_may_be_an_input(isa):
    a, b = np.arange(2000.0), np.ones(2000)
    run(
        "float64",
        a.shape,
        [a, b],
        [ChainOp("add", (0, 1)), ChainOp("add", (0, 2))],
        [(2, a), (3, b)],
    )
    assert bits(a, b) == bits(np.arange(2000.0) + 1, 2 * np.arange(2000.0) + 1)


def test_the_largest_chain_runs_and_a_larger_one_is_refused(isa):
    inputs = list(np.arange((MOST_OPERANDS - 1) * 300.0).reshape(-1, 300))
    first, half = len(inputs), MOST_STEPS // 2
    steps = [ChainOp("negative", (i % first,)) for i in range(half)]
    steps += [ChainOp("add", (first + i, first + half - 1 + i)) for i in range(half)]
    y = np.empty(300)
    run("float64", y.shape, inputs, steps, [(first + MOST_STEPS - 1, y)])
    assert bits(y) == bits(-sum(inputs[i % first] for i in [half - 1, *range(half)]))
    with pytest.raises(ValueError, match="at most"):
        run("float64", y.shape, inputs, [*steps, steps[0]], [(0, y)])


@pytest.mark.parametrize("dtype", DTYPES)
def test_steps_that_run_as_one_give_the_same_bits(isa, dtype):
    a, b, c = np.random.default_rng(0).normal(size=(3, 100)).astype(dtype)
    a[:10], b[5:15], c[::3] = 0, np.inf, 0
    names = ["add", "subtract", "multiply", "times"]
    for first, second, way in itertools.product([*names, "square"], names, [1, -1]):
        function, operands = reference(first)
        steps, y = (
            [ChainOp(first, (0, 1)[:operands]), ChainOp(second, (3, 2)[::way])],
            np.empty_like(a),
        )
        run(dtype, y.shape, [a, b, c], steps, [(4, y)])
        assert_within(y, reference(second)[0](*(function(*(a, b)[:operands]), c)[::way]), 0)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    "test", ["less", "less_equal", "greater", "greater_equal", "equal", "not_equal", "isnan"]
)
def test_a_choice_runs_as_one_with_its_test(isa, dtype, test):
    a, b = np.array([*itertools.product([-1, 0, 2, np.inf, np.nan], repeat=2)], dtype).T.copy()
    c, d, y = np.arange(25, dtype=dtype), -np.arange(1, 26, dtype=dtype), np.empty_like(a)
    function, operands = reference(test)
    steps = [ChainOp(test, (0, 1)[:operands]), ChainOp("where", (4, 2, 3))]
    run(dtype, y.shape, [a, b, c, d], steps, [(5, y)])
    assert np.array_equal(y, np.where(function(*(a, b)[:operands]), c, d))


def test_symbolic_axes_merge():
    dtype = np.dtype("float32")
    x, row = Strided("x", dtype, (BATCH * 3, 3, 1)), Strided("row", dtype, (0, 0, 1))
    code = chain_code(dtype, (5, BATCH, 3), [x, row, BATCH], [ChainOp("add", (0, 1))], [(3, x)])
    assert ("i", BATCH * 5) in code
    assert ("i", BATCH * 3) not in code


def laid_out(rng, shape, dtype):
    """Small whole numbers, which are often dense but may be cropped, spaced, reversed or turned."""
    if rng.random() < 0.4:
        return rng.integers(-4, 5, shape).astype(dtype)
    order = rng.permutation(len(shape)) if rng.random() < 0.3 else np.arange(len(shape))
    steps = rng.choice([1] * max(3, len(shape)) + [2, -1], len(shape))
    room = [shape[axis] * abs(steps[axis]) + (rng.random() * len(shape) < 1) for axis in order]
    whole = rng.integers(-4, 5, room).astype(dtype).transpose(np.argsort(order))
    return whole[(*(slice(None, None, step) for step in steps), ...)][(*map(slice, shape), ...)]


SHAPES = st.one_of(
    st.lists(st.sampled_from([0, 1, 2, 3, 3, 5, 8, 17]), max_size=4),
    st.tuples(st.integers(1, 1500), st.integers(1, 4), st.integers(1, 4)),
    st.tuples(st.integers(1, 3), st.integers(1, 20), st.integers(1, 1200)),
    st.lists(st.integers(1, 2), min_size=16, max_size=16),
).map(tuple)
SAFE = ["add", "subtract", "negative", "minimum", "maximum", "less", "where", "absolute", "sign"]


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("isa_name", ISAS)
@given(shape=SHAPES, names=st.lists(st.sampled_from(SAFE), max_size=14), seed=st.integers(0))
def test_random_chains(dtype, isa_name, shape, names, seed):
    rng = np.random.default_rng(seed)

    def array(shape):
        return laid_out(rng, shape, dtype if rng.random() < 0.7 else rng.choice(TYPES))

    inputs = [array(shape), 3, -2.0]
    inputs += [array([size if rng.random() < 0.5 else 1 for size in shape]) for _ in range(4)]
    values, steps = [np.broadcast_to(x, shape).astype(dtype) for x in inputs], []
    for name in names:
        function, operands = reference(name)
        steps.append(ChainOp(name, tuple(rng.integers(len(values), size=operands).tolist())))
        values.append(function(*(values[i] for i in steps[-1].operands)).astype(dtype))
    kept = [len(values) - 1, *rng.integers(len(values), size=4).tolist()]
    outputs = [(value, array(shape)) for value in kept]
    with using_isa(isa_name):
        run(dtype, shape, inputs, steps, outputs)
    for value, y in outputs:
        np.testing.assert_array_equal(y, values[value])


@pytest.mark.parametrize("dtype", DTYPES)
def test_neither_threads_nor_position_change_a_bit(isa, threads, dtype):
    x = np.random.default_rng(0).uniform(0.1, 9, (30_001, 3)).astype(dtype)
    names = ["log", "sin", "exp", "erf", "log1p", "tanh"]
    steps = [ChainOp("power", (0, 1)), *(ChainOp(name, (2 + i,)) for i, name in enumerate(names))]

    def result(count, x):
        threads(count)
        y = np.empty_like(x)
        run(dtype, x.shape, [x, x[:, :1]], steps, [(len(steps) + 1, y)])
        return y

    assert bits(result(1, x)[7:]) == bits(result(2, x)[7:]) == bits(result(2, x[7:]))


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("rows", [1, 701, 2048])
def test_short_and_strided_rows_move_exactly(isa, dtype, rows):
    views = [
        *(lambda a, n=n: a[:, : 2 * n][:, n:] for n in (1, 2, 3, 5, 9)),
        *(lambda a, n=n: a.reshape(-1)[::n] for n in (-1, 2, 3, -4, 7)),
        lambda a: a[::-1, ::-1],
        lambda a: a.reshape(-1, 3)[:, ::-1],
        lambda a: a.reshape(-1, 3)[:, ::2],
        lambda a: a.reshape(-1, 3, 3).swapaxes(1, 2),
        lambda a: a.reshape(-1, 2, 3)[:, 1],
    ]
    whole = np.arange(rows * 18).astype(dtype).reshape(rows, 18)
    for view in views:
        read = np.empty(view(whole).shape, dtype)
        run(dtype, read.shape, [view(whole)], [], [(0, read)])
        assert np.array_equal(read, view(whole))
        written, expected = np.full_like(whole, -1), np.full_like(whole, -1)
        view(expected)[...] = read
        run(dtype, read.shape, [read], [], [(0, view(written))])
        assert np.array_equal(written, expected)


@pytest.mark.parametrize("length", [2, 3, 7, 13, 1500])
def test_a_gather_writes_only_its_own_output(isa, threads, length):
    column = np.arange(60000 // length, dtype=np.float32)[:, None]
    wide = np.arange(column.size * (length + 1), dtype=np.float32).reshape(column.size, -1)
    for count, view in itertools.product(
        [1, 3], [np.broadcast_to(column, wide[:, 1:].shape), wide[:, 1:]]
    ):
        threads(count)
        memory = np.full(view.size + 32, -1, np.float32)
        run(np.float32, view.shape, [view], [], [(0, memory[:-32].reshape(view.shape))])
        assert np.array_equal(memory, np.append(view, [-1] * 32))


@pytest.mark.parametrize("dtype", DTYPES)
def test_powers_of_two_are_exact_at_whole_numbers(isa, dtype):
    info = np.finfo(dtype)
    whole = np.array([*range(info.minexp, info.maxexp + 1), np.inf, -np.inf, 1e30, -1e30], dtype)
    assert np.array_equal(apply("power", 2.0, whole), np.exp2(whole.astype(float)).astype(dtype))
    x = np.array([*np.linspace(info.minexp, info.maxexp - 1e-3, 9001), np.nan], dtype)
    np.testing.assert_allclose(apply("power", 2.0, x), np.exp2(x.astype(float)), 2 * info.eps)
