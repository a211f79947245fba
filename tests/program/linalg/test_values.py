"""`np.linalg` against NumPy's results, and its two derivatives against differences."""

import itertools

import numpy as np
import pytest
import scipy.linalg

import grenade as g
from tests.program.harness import Batch, derivatives, value
from tests.program.test_functions import check

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def definite(x):
    return x @ x.mT + np.eye(x.shape[-1])


def projector(basis):
    """Which is the same for any basis of a space."""
    return basis @ basis.mT


def regular(x):
    return x + 2 * x.shape[-1] ** 0.5 * np.eye(x.shape[-1])


def joined(parts):
    return np.concatenate([np.ravel(x) for x in parts])


NAMES = {name: getattr(np.linalg, name) for name in np.linalg.__all__}
NAMES |= {f.__name__: f for f in (definite, projector, regular, joined, g.solve_triangular)}
NAMES |= {"np": np, "inf": np.inf}
SHAPES = {"a": (4, 4), "s": (2, 3, 3), "o": (1, 1), "v": (4,), "u": (3,), "b": (4, 2), "e": (0, 0)}
SHAPES |= {"t": (5, 3), "w": (3, 5), "y": (5,), "x": (5,), "c": (2, 1, 3, 2), "r": (2, 4, 3)}
SHAPES |= {"M": (20, 20), "m": (20, 18), "L": (70, 70), "l": (70,), "H": (261, 261)}

CASES = """
solve(a, v) ; solve(a, b) ; solve(s, u) ; solve(s, c) ; solve(s[0], c) ; solve(o, o) ; solve(e, e)
solve(regular(L), l) ; solve(regular(M), m) ; inv(a) ; inv(s) ; inv(e) ; inv(regular(L))
solve_triangular(regular(a), v) ; solve_triangular(regular(s), c, lower=True)
solve_triangular(regular(M), m) ; solve_triangular(regular(L), l, lower=True)
cholesky(definite(a)) ; cholesky(regular(regular(s))) ; cholesky(regular(regular(s)), upper=True)
cholesky(definite(M)) ; cholesky(definite(H)) ; cholesky(e) ; det(a) ; det(s) ; det(o) ; det(e)
det(regular(M) / 9) ; det(regular(L) / 17) ; joined(slogdet(s)) ; slogdet(a).logabsdet
joined(slogdet(L)) ; joined(eigh(a)) ; joined(eigh(s, "U")) ; eigh(a).eigenvectors ; eigvalsh(s)
eigvalsh(a, UPLO="U") ; joined(eigh(e)) ; joined(svd(a)) ; joined(svd(r, full_matrices=False))
joined(svd(w, False)) ; svd(t).Vh ; svd(w).S ; svd(r).U ; svd(r.mT).Vh ; projector(svd(t).U[:, 3:])
svd(r, compute_uv=False) ; svdvals(w) ; joined(svd(s, hermitian=True)) ; svdvals(t[:0])
joined(qr(a)) ; joined(qr(r)) ; joined(qr(w)) ; qr(t, "r") ; qr(t).Q ; joined(qr(r, "complete"))
projector(qr(t, "complete").Q[:, 3:]) ; pinv(a) ; pinv(r) ; pinv(w) ; pinv(t, 0.7) ; pinv(t[:0])
pinv(w, rtol=0.7) ; pinv(r, [0.0, 0.9]) ; pinv(s, hermitian=True) ; pinv(t[:, :2] @ b.T, 1e-9)
lstsq(t, y)[0] ; lstsq(w, c[0, 0])[0] ; lstsq(t, y, 0.7)[0] ; joined(lstsq(a, b, rcond=-1))
lstsq(t, y)[3] ; matrix_rank(r) ; matrix_rank(b @ b.T, 1e-9) ; matrix_rank(s, hermitian=True)
matrix_rank(r, rtol=0.5) ; matrix_rank(v) ; matrix_rank(v * 0) ; cond(r) ; cond(a, -2) ; cond(s, 1)
cond(a, "fro") ; cond(a, -inf) ; cond(a, "nuc") ; matrix_power(s, 0) ; matrix_power(a, 1)
matrix_power(s, 6) ; matrix_power(regular(a), -3) ; matrix_power((a * 3).astype(int), 3)
norm(t, 1) ; norm(t, -1) ; norm(t, 2) ; norm(t, -2) ; norm(t, inf) ; norm(t, -inf) ; norm(t, "fro")
norm(t, "nuc") ; norm(r, 1, (2, 0)) ; norm(r, 2, (2, 0), True) ; norm(r, inf, (0, 1), True)
norm(r)
norm(v, 0) ; norm(r, -1.5, 1) ; matrix_norm(r) ; matrix_norm(r, ord="nuc", keepdims=True)
vector_norm(r, ord=1) ; vector_norm(r, axis=(0, 2), ord=inf) ; vector_norm(t, ord=3, keepdims=True)
multi_dot([t, w, t, u]) ; multi_dot([y, t, w, y]) ; multi_dot([t, w]) ; multi_dot([v, a, b])
tensorsolve(a.reshape(4, 2, 2), v) ; tensorsolve(a.reshape(2, 2, 4), v, axes=(0, 1))
tensorinv(a.reshape(2, 2, 4)) ; tensorinv(a.reshape(4, 2, 2), 1) ; diagonal(r, offset=-1)
trace(r, offset=1) ; tensordot(t, w, axes=1) ; np.polyfit(x, y, 2) ; np.polyfit(x, t, 1, w=y)
np.polyfit(x, y, 0) ; joined(np.polyfit(x, t, 2, cov=True)) ; np.polyfit(x, t, 1, cov="unscaled")[1]
np.polyfit(x, y, 2, full=True)[3] ; np.polyfit(u, u * u, 4)
"""


def as_function(case):
    code = compile(case, "<case>", "eval")
    names = [name for name in code.co_names if name in SHAPES]
    return names, lambda *given: eval(code, NAMES | dict(zip(names, given, strict=True)))


each_case = pytest.mark.parametrize(
    "case", [case.strip() for line in CASES.strip().splitlines() for case in line.split(";")]
)


@each_case
def test_against_numpy(case):
    names, function = as_function(case)
    rng = np.random.default_rng(0)
    for batched in itertools.product([False, True], repeat=len(names)):
        shapes = [(2,) * each + SHAPES[name] for name, each in zip(names, batched, strict=True)]
        check(function, [rng.normal(size=shape) for shape in shapes], batched, rng)


@each_case
def test_in_float32(case):
    names, function = as_function(case.replace("1e-9", "1e-5"))
    rng = np.random.default_rng(0)
    arrays = [rng.standard_normal(SHAPES[name], np.float32) for name in names]
    found, expected = value(function, *arrays, dtype=np.float32), function(*arrays)
    np.testing.assert_allclose(found, expected, 0, 1e-4 * np.abs(expected).max(initial=1))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("side", [1, 2, 3, 5, 9, 17, 64])
def test_stacks_that_do_not_fill_their_last_vector(isa, dtype, side):
    rng = np.random.default_rng(0)
    a, b = (rng.normal(size=(19, side, columns)).astype(dtype) for columns in (side, 3))
    tolerance = 1e-5 if dtype == np.float32 else 1e-9
    for function, arrays in [
        (np.linalg.solve, [a, b]),
        (np.linalg.solve, [a[0], b]),
        (np.linalg.cholesky, [definite(a).astype(dtype)]),
        (lambda a: np.stack(np.linalg.slogdet(a)), [a]),
        (np.linalg.det, [a / 4]),
    ]:
        found, expected = value(function, *arrays, dtype=dtype), function(*arrays)
        np.testing.assert_allclose(found, expected, tolerance, tolerance / 100)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("lower", [False, True])
@pytest.mark.parametrize(("side", "columns"), [(3, 1), (5, 40), (17, 1), (33, 7), (150, 131)])
def test_triangular_systems_read_one_triangle(isa, dtype, lower, side, columns):
    rng = np.random.default_rng(0)
    a = regular(regular(rng.normal(size=(2, side, side))))
    a = np.where(np.tri(side, dtype=bool) if lower else np.tri(side, dtype=bool).T, a, np.nan)
    a, b = a.astype(dtype), rng.normal(size=(2, side, columns)).astype(dtype)

    def solved(a, b):
        return g.solve_triangular(a, b, lower=lower)

    for left in a, a[0]:
        pairs = zip(np.broadcast_to(left, a.shape), b, strict=True)
        expected = [
            scipy.linalg.solve_triangular(*x, lower=lower, check_finite=False) for x in pairs
        ]
        for found in solved(left, b), value(solved, left, b, dtype=dtype):
            assert found.dtype == dtype
            np.testing.assert_allclose(found, expected, 0, 20 * np.finfo(dtype).eps)


def test_a_triangular_system_of_real_arrays_is_checked():
    assert g.solve_triangular([[2, 1], [9, 4]], [4, 8]).tolist() == [1, 2]
    with pytest.raises(np.linalg.LinAlgError, match="Singular"):
        g.solve_triangular([[1, 1], [1, 0]], [1, 1])
    with pytest.raises(np.linalg.LinAlgError, match="square"):
        g.solve_triangular(np.ones((2, 3)), [1, 1])
    with pytest.raises(g.ShapeError, match="as many rows"):
        g.solve_triangular(np.eye(2), [1, 1, 1])
    with pytest.raises(TypeError, match="real numbers"):
        g.solve_triangular(np.eye(2) * 1j, [1, 1])


EDGES = [
    [[0, 1], [1, 0]],
    [[1e-20, 1], [1, 1]],
    [[1, 2], [2, 4]],
    [[1, 2], [3, 6]],
    [[0, 0], [0, 0]],
    [[1, 0], [0, -1]],
    [[np.nan, 0], [0, 1]],
    [[1, 0], [np.nan, 1]],
    [[np.inf, 0], [0, 1]],
    np.diag([1e30, 1e30, 1e-30, 1e-30]),
    np.diag([1e30, 1e30, -1]),
    np.diag([*[1] * 69, 0]),
]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "case",
    [
        *("inv(a)", "solve(a, np.ones(len(a)))", "cholesky(a)", "det(a)", "slogdet(a).logabsdet"),
        *("eigvalsh(a)", "cond(a, 1)", "qr(a).R", "svdvals(a)"),
    ],
)
def test_edges_give_numpys_result_or_its_error(case, dtype):
    _, function = as_function(case)
    for a in (np.array(each, dtype) for each in EDGES):
        try:
            expected = function(a)
        except np.linalg.LinAlgError as error:
            with pytest.raises(np.linalg.LinAlgError, match=str(error)):
                value(function, a, dtype=dtype)
        else:
            found = value(function, a, dtype=dtype)
            np.testing.assert_allclose(found, expected, 1e-6, 1e-12, err_msg=str(a))


def test_a_determinant_does_not_overflow_on_its_way():
    assert value(np.linalg.det, np.diag([1e200, 1e200, 1e-200, 1e-200])) == pytest.approx(1)


@pytest.mark.parametrize("lost", [1, 2, 3])
@pytest.mark.parametrize("side", [3, 5, 70])
def test_the_gradient_of_a_singular_determinant(isa, side, lost):
    rng = np.random.default_rng(0)
    a = rng.normal(size=(side, side)) / side**0.5 + np.eye(side)
    a[:, 1:][:, :lost] = 0

    def cofactor(i, j):
        return (-1) ** (i + j) * np.linalg.det(np.delete(np.delete(a, i, 0), j, 1))

    (found,) = derivatives(np.linalg.det, [a], np.array(1.0))
    expected = [[cofactor(i, j) for j in range(3)] for i in range(side)]
    np.testing.assert_allclose(found[:, :3], expected, 1e-9, 1e-12)
    if side < 70:
        check(np.linalg.det, [a], [False], rng)


@pytest.mark.parametrize(
    "case",
    [
        *("np.exp(eigvalsh(a)).sum()", "np.log(eigh(a)[0]).sum()", "(svd(a).S ** 3).sum()"),
        *("norm(a, 'nuc')", "pinv(a).sum()", "lstsq(a, np.arange(4))[0].sum()"),
    ],
)
def test_gradients_where_values_are_equal(case):
    _, function = as_function(case)
    a, direction = 2 * np.eye(4), np.random.default_rng(0).normal(size=(4, 4))
    (found,) = derivatives(function, [a], np.array(1.0))
    slope = (function(a + 1e-6 * direction) - function(a - 1e-6 * direction)) / 2e-6
    assert np.sum(found * direction) == pytest.approx(slope, abs=1e-6)


def test_a_pseudo_inverse_has_two_derivatives_where_values_are_equal():
    check(np.linalg.pinv, [np.eye(4, 3)], [False], np.random.default_rng(0))


def test_vectors_of_equal_values_have_no_finite_gradient():
    dy = np.arange(9.0).reshape(3, 3)
    for function in lambda a: np.linalg.eigh(a)[1], lambda a: np.linalg.svd(a).U:
        assert not np.isfinite(derivatives(function, [np.eye(3)], dy)[0]).all()


def test_narrow_integers_wrap_in_a_power():
    def function(a):
        return np.linalg.matrix_power(a.astype(np.int8), 5)

    a = np.arange(18).reshape(2, 3, 3)
    assert np.array_equal(value(function, Batch(a)), function(a))
