"""Every ufunc over the whole range of each float, and the reductions, against NumPy and SciPy."""

import numpy as np
import pytest
from scipy import special

import grenade as g
from grenade._program import gradients
from tests.program.harness import Program, value
from tests.program.ranges import OF_FLOATS, edges, mismatches, operands, tolerances

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
each_float = pytest.mark.parametrize("dtype", [np.float32, np.float64])


@each_float
@pytest.mark.parametrize("name", OF_FLOATS)
def test_values(name, dtype, isa):
    function = OF_FLOATS[name]
    arguments = operands(function, dtype)
    found = value(function, *arguments, dtype=dtype)
    exact = arguments if name == "nextafter" else [x.astype(float) for x in arguments]
    expected = function(*exact).astype(found.dtype)
    assert not mismatches(found, expected, arguments, **tolerances(name, dtype))


# Far from zero, a difference spans many of their steps.
STAIRCASES = {"floor", "ceil", "trunc", "rint", "floor_divide", "remainder", "fmod"}


def slopes(function, arguments, dtype):
    program = Program(dtype)
    with program.trace:
        xs = [*map(program.load, arguments)]
        ones = program.load(np.ones_like(arguments[0]))
        for dx in gradients([(function(*xs), ones)], xs):
            program.store(ones * 0 if dx is None else dx)
    return program.run()


def differences(function, arguments, position):
    """Central ones in float64, and where they can be trusted."""
    wide = [x.astype(float) for x in arguments]

    def towards(share):
        x = wide[position]
        moved = x * (1 + share)
        return (function(*wide[:position], moved, *wide[position + 1 :]) - y) / (moved - x)

    y = function(*wide)
    after, before, further = towards(1e-7), towards(-1e-7), towards(3.7e-7)
    slope = (after + before) / 2
    is_smooth = abs(after - before) + abs(further - after) < 1e-4 * abs(slope)
    return slope, is_smooth & (abs(slope * wide[position]) > 1e-4 * abs(y))


@each_float
@pytest.mark.parametrize("name", sorted(OF_FLOATS.keys() - STAIRCASES))
def test_derivatives(name, dtype):
    function, info = OF_FLOATS[name], np.finfo(dtype)
    arguments = operands(function, dtype)
    if (y := function(*arguments)).dtype == bool:
        return
    for position, found in enumerate(slopes(function, arguments, dtype)):
        expected, is_known = differences(function, arguments, position)
        if name in ("gammaln", "psi"):  # or a difference spans many poles
            is_known &= arguments[0] > -1e4
        for each in y, expected:  # which must not overflow or underflow themselves
            is_known &= (abs(each) < info.max / 8) & (abs(each) > info.tiny * 8)
        # These two take theirs from the result, so it is as exact as that is.
        atol = 4 * info.eps * (name in ("tanh", "expit"))
        chosen = [x[is_known] for x in arguments]
        assert not mismatches(found[is_known], expected[is_known], chosen, rtol=1e-3, atol=atol)


@each_float
def test_exact_powers_and_roots_are_exact(dtype, isa):
    def found(function, *arguments):
        return value(function, *(np.asarray(x, dtype) for x in arguments), dtype=dtype).tolist()

    twos, tens, whole = np.arange(-126, 128), np.arange(11), np.arange(-255, 256)
    assert found(np.log2, 2.0**twos) == twos.tolist()
    assert found(np.exp2, twos) == (2.0**twos).tolist()
    assert found(np.log10, 10**tens) == tens.tolist()
    assert found(lambda x: 10**x, tens) == (10**tens).tolist()
    assert found(np.power, whole, whole * 0 + 3) == (whole**3).tolist()
    assert found(np.cbrt, whole**3) == whole.tolist()
    assert found(np.hypot, 3 * whole, 4 * whole) == abs(5 * whole).tolist()
    assert found(np.logaddexp2, twos, twos) == (twos + 1).tolist()


@each_float
@pytest.mark.parametrize(
    ("function", "x", "expected"),
    [
        (lambda x: np.ceil(np.log2(x)), 8192, 13),
        (np.arccosh, 1e20, 46.74484904),
        (lambda x: special.betaln(x, 2), 1e8, -36.8413615),
        (lambda x: special.betaln(x, 100), 1e8, -1482.93391852564),
        (lambda x: special.xlogy(0, x), -1, 0),
        (lambda x: np.clip(1, x, 2), np.nan, np.nan),
        (lambda x: np.clip(x, 0, np.nan), 1, np.nan),
        (g.grad(np.cbrt), -8, 1 / 12),
        (g.grad(np.sinc), 1e-5, -(np.pi**2) / 3e5),
        (g.grad(lambda x: special.xlogy(x, 3)), 0, np.log(3)),
        (g.grad(lambda x: np.where(x > 0, x, x * np.inf)), 1, 1),
    ],
)
def test_known_values(function, x, expected, dtype):
    network = g.Network(1, g.Lambda(lambda x: function(x[0])[None]), dtype=dtype)
    np.testing.assert_allclose(network([x]), [expected], rtol=1e-6)


OF_ROWS = {
    **{
        name: getattr(np, name)
        for name in (
            *("sum", "mean", "prod", "max", "min", "ptp", "var", "std", "argmax", "argmin"),
            *("cumsum", "cumprod", "sort", "median", "nansum", "nanmean", "any", "all", "diff"),
        )
    },
    **{f"norm {p}": lambda x, axis, p=p: np.linalg.norm(x, p, axis) for p in (0, 1, 2, 3, -np.inf)},
    "logsumexp": g.logsumexp,
    "log_softmax": g.log_softmax,
    "softmax": g.softmax,
    "clip": lambda x, axis: np.clip(x[:, 0], x[:, 1], x[::-1, 0]),
    "isclose": lambda x, axis: np.isclose(x[:, 0], x[:, 1]),
    "nan_to_num": lambda x, axis: np.nan_to_num(x),
    **{f"round {n}": lambda x, axis, n=n: np.round(x, n) for n in (-2, 0, 3)},
}


@each_float
@pytest.mark.parametrize("name", OF_ROWS)
def test_reductions(name, dtype):
    few = edges(dtype, few=True)
    rows = np.stack(np.meshgrid(few, few), -1).reshape(-1, 2)

    def function(x):
        return OF_ROWS[name](x, axis=1)

    found = value(function, rows, dtype=dtype)
    expected = special.softmax(rows, 1) if name == "softmax" else function(rows)
    info = np.finfo(dtype)
    # A subnormal square or cube counts as zero.
    atol = info.tiny ** (1 / 3) if name in ("std", "norm 2", "norm 3") else info.tiny
    np.testing.assert_allclose(found, expected, 200 * info.eps, atol + info.eps * ("soft" in name))
