"""Each function against NumPy's result, and its derivatives against differences."""

import itertools

import numpy as np
import pytest
from scipy import special

import grenade as g
from tests.program.harness import Batch, derivatives, value

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

NAMES = {"np": np, "special": special, "g": g, "C": np.arange(12.0).reshape(3, 4) / 7}
SHAPES = {"s": (), "v": (4,), "u": (3,), "a": (3, 4), "b": (3, 4), "m": (4, 5), "q": (4, 4)}
SHAPES |= {"t": (2, 3, 4), "r": (2, 4, 5), "o": (3, 1), "e": (0, 4)}
INDICES = {"i": (5,), "j": (3, 2), "k": (), "n": (3,)}  # from 0 to 2

UNARY = """abs fabs sign square exp exp2 expm1 sin cos tan arctan sinh cosh tanh arcsinh floor ceil
trunc rint round fix negative positive reciprocal isnan isinf isfinite cbrt sinc deg2rad degrees
logical_not copy nan_to_num zeros_like ones_like ravel transpose flip flipud fliplr tril triu
diagonal trace diag diff atleast_3d cumsum count_nonzero average matrix_transpose"""
BINARY = """add subtract multiply divide remainder floor_divide maximum minimum fmax fmin logaddexp
logaddexp2 arctan2 hypot copysign heaviside less less_equal greater greater_equal equal not_equal
logical_and logical_or logical_xor isclose inner outer vecdot append"""
REDUCTIONS = "sum mean prod max min var std ptp nansum nanmean any all"

OTHERS = """
a + 1 ; 2 - a ; -a * 3 ; 1 / a ; a / o ; a % 0.7 ; a // 0.7 ; 2 ** a ; abs(a) ** b ; a ** 3 ; +a
divmod(a, 0.7)[1] ; C * a ; a - C ; a * [1, 2, 3, 4] ; a * np.float32(2) ; a + [s, s, 1, s]
np.sqrt(abs(a)) ; np.log(abs(a)) ; np.log1p(abs(a)) ; np.log2(abs(a)) ; np.log10(abs(a))
np.arcsin(np.tanh(a)) ; np.arccos(np.tanh(a)) ; np.arctanh(np.tanh(a)) ; np.arccosh(2 + a * a)
special.erf(a) ; special.expit(a) ; special.gammaln(1 + abs(a)) ; special.digamma(1 + abs(a))
special.logit(special.expit(a)) ; special.log_expit(a) ; special.xlogy(a, 1 + abs(v))
special.betaln(1 + abs(a), 2 + abs(v)) ; np.float_power(abs(a), 1.5) ; np.round(a, 1)
np.round(a * 100, -1) ; np.clip(a, -0.5, 0.5) ; a.clip(v, None) ; np.clip(a, min=-1, max=v)
np.where(a > 0, a, v) ; np.where(a > 0, 1, 0) ; np.select([a > 1, a > 0], [a, v], -1)
(a > 0) & (v > 0) ; (a > 0) | ~(v > 0) ; (a > 0) ^ True ; (a > 0) + (v > 0) ; (a > 0) * (v > 0)
(a > 0) * a ; (a * 3).astype(int) ; (a > 0).astype(float) ; a.astype(bool) ; np.maximum(a, 0)
(a * 3).astype(int) / 2 ; i * 2**40 + 1 ; i // 2 ; (i - 1) % 2 ; i ** 2 ; -i ; i / 2 ; np.floor(i)
i.sum() ; i.mean() ; i.max() ; i.prod() ; i.cumsum() ; (a > 0).sum(0) ; (a > 0).max(1) ; j.T @ j
(a > 0) @ (v > 0) ; np.concatenate([i, v]) ; j.T ; j[::-1] ; np.exp(i) ; i[i] ; (a > 0)[n]
np.argmax(a) ; a.argmin(0) ; np.argmax(t, 1, keepdims=True) ; a.cumsum(0) ; t.cumsum(-2) ; s.sum()
a.var(0, ddof=1) ; np.std(t, (0, 2), ddof=1) ; np.average(a, 1, v) ; np.average(a, weights=b * b)
np.sum(a, where=v > 0) ; np.mean(t, (0, 2), where=C > 0.1) ; e.sum(0) ; e.prod(0) ; e.max(1)
np.linalg.norm(a) ; np.linalg.norm(a, axis=1, keepdims=True) ; np.linalg.norm(v, 1)
np.linalg.norm(a, np.inf, 0) ; np.linalg.norm(v, 3) ; np.linalg.vector_norm(t, axis=(0, 2))
a @ m ; a @ b.T ; a.T @ b ; a @ v ; u @ a ; v @ v ; t @ m ; a @ r ; t @ r ; t @ v ; v @ r ; a @ C.T
C @ v ; t[:1] @ r ; t[:, None] @ r ; e @ m ; e.T @ e ; o @ o.T ; o.T @ o ; t.mT @ t ; m.T @ t.mT
np.tanh(a @ m + m[0]) ; np.dot(t, r) ; a.dot(s) ; np.dot(t, v) ; np.vdot(a, b) ; np.cross(u, a.T)
np.tensordot(t, a) ; np.tensordot(t, r, ([0, 2], [0, 1])) ; np.tensordot(u, v, 0)
np.subtract.outer(u, v) ; np.einsum("ij,jk", a, m) ; np.einsum("ij,kj->ki", a, b)
np.einsum("ii", q) ; np.einsum("ii->i", q) ; np.einsum("bij,bjk->kbi", t, r)
np.einsum("ijk->j", t)
np.einsum("...j,j...->...", a, q[:, :3]) ; np.einsum("i,ij,j", u, a, v)
np.einsum("ij,ij->i", a, b)
np.einsum("ij,ij->j", a, o) ; np.einsum("hd,hde->he", a[:2], r) ; np.einsum("ij,kl->il", a, m)
np.einsum("bij,bkj->bik", t, t) ; np.einsum(",i", s, v) ; np.einsum("ji", a)
a.reshape(2, -1) ; np.reshape(t, (4, 6)) ; e.reshape(2, 0, 2) ; a.flatten() ; t.T ; s.reshape(1, 1)
t.transpose(1, 0, 2) ; t.transpose((2, 0, 1)) ; t.swapaxes(0, 2) ; np.moveaxis(t, 0, -1)
np.moveaxis(t, (0, 1), (2, 0)) ; o.squeeze() ; np.squeeze(o, 1) ; np.expand_dims(a, (0, -1))
np.broadcast_to(o, (2, 3, 4)) ; np.broadcast_arrays(o, v)[1] ; np.meshgrid(u, v)[0]
np.atleast_2d(s)
np.concatenate([a, b, C]) ; np.concatenate((a, o), -1) ; np.concatenate([a, e])
np.stack([s, 1, s])
np.stack([a, b], 1) ; np.stack([a, b], -1) ; np.hstack([u, v, s]) ; np.vstack([a, v])
np.stack(a, 1)
np.dstack([a, b]) ; np.column_stack([u, a]) ; np.split(a, 2, 1)[1] ; np.split(t, [1, 3], -1)[1]
np.array_split(m, 3, 1)[2] ; np.hsplit(a, 2)[0] ; np.vsplit(a, 3)[2] ; sum(row for row in a)
np.flip(t, 1) ; np.roll(a, 1) ; np.roll(t, (1, -2), (0, 2)) ; np.roll(e, 1, 0) ; np.diff(a, 2, 0)
np.diff(v, prepend=0, append=s) ; np.pad(a, 1) ; np.pad(a, ((0, 2), (1, 0)), constant_values=3)
np.pad(a, 2, "edge") ; np.pad(a, (1, 5), mode="reflect") ; np.pad(v, 3, "wrap") ; a.repeat(2)
np.repeat(a, 2, 0) ; np.repeat(a, [1, 0, 2], 0) ; np.repeat(o, 3, 1) ; np.repeat(a, 0, 1)
np.tile(a, 2) ; np.tile(v, (2, 1, 3)) ; np.tril(t, 1) ; np.triu(v, -1) ; np.diagonal(t, 1, 2, 1)
np.diagonal(a, -1) ; np.diagonal(a, 9) ; np.diag(v) ; np.diag(v, 1) ; np.diag(v, -2)
np.full_like(a, 2.5) ; np.full_like(a, v) ; np.zeros_like(a, int) ; np.ones_like(a, shape=(2,))
a[1] ; a[-1, -2] ; a[:, 1:3] ; a[::2, ::-1] ; v[3:0:-2] ; v[5:] ; v[-9:2] ; t[..., 0]
t[None, 1, ..., None]
a[n] ; a[:, i] ; a[n, n] ; a[k] ; a[k, 1] ; a[j] ; t[:, j, 1] ; t[0, :, i] ; t[[0, -1], :, [1, 2]]
t[:, n[:, None], j] ; a[[2, 0, -1]] ; a[[]] ; a[C > 1] ; a[:, [True, False, True, True]] ; e[:, i]
t[1, ..., i] ; t[:, k, None, i] ; a[np.arange(3), n] ; v[k + np.arange(2)] ; g.constant(C)[n] * s
np.take(a, i) ; a.take(j, 1) ; np.take(a, -1, 0) ; np.take_along_axis(a, j, 1) ; a[np.argmax(u)]
np.take_along_axis(a[:1], j, 1) ; np.take_along_axis(a, j[:1], -1) ; np.take_along_axis(a, i, None)
np.sort(a) ; np.sort(t, None) ; a.argsort(0) ; np.sort(i) ; np.median(t, 1) ; np.sort(a > 0)
np.median(a, keepdims=True) ; np.median(s) ; m.cumprod(1) ; np.cumprod(a) ; np.cumprod(i + 1)
g.logsumexp(a) ; g.logsumexp(t, (0, 2), keepdims=True) ; g.log_softmax(a) ; g.log_softmax(a, 0)
g.softmax(a) ; g.softmax(t, 1) ; g.softmax(t, None) ; g.one_hot(j, 4) * v ; g.logsumexp(e, 1)
g.segment_sum(a, n, 4) ; g.segment_sum(u, [0, 0, 1], 2) ; g.segment_sum(a[:, :2], j, 3)
g.segment_sum(i, i, 3) ; g.positions(a) * u ; a * len(a) / np.size(a) * np.ndim(a)
"""

CASES = [
    *(f"np.{name}(a)" for name in UNARY.split()),
    *(f"np.{name}(a, v)" for name in BINARY.split()),
    *(
        f"np.{name}(t{rest})"
        for name in REDUCTIONS.split()
        for rest in ("", ", 1", ", (0, 2), keepdims=True")
    ),
    *(case.strip() for line in OTHERS.strip().splitlines() for case in line.split(";")),
]


def as_function(case):
    code = compile(case, "<case>", "eval")
    names = [name for name in code.co_names if name in SHAPES or name in INDICES]
    return names, lambda *given: eval(code, NAMES | dict(zip(names, given, strict=True)))


def drawn(name, rng, batch):
    if name in INDICES:
        return rng.integers(0, 3, batch + INDICES[name])
    return np.asarray(rng.normal(size=batch + SHAPES[name]))


def differenced(function, arrays, directions, step=1e-6):
    def moved(way):
        pairs = iter(directions)
        return [x + way * step * next(pairs) if x.dtype.kind == "f" else x for x in arrays]

    pairs = zip(function(moved(1)), function(moved(-1)), strict=True)
    return [(after - before) / (2 * step) for after, before in pairs]


@pytest.mark.parametrize("case", CASES)
def test_against_numpy(case):
    if np.__version__.startswith("2.0.") and case in ("np.clip(a, min=-1, max=v)", "np.floor(i)"):
        pytest.skip("NumPy does this from 2.1 on")
    names, function = as_function(case)
    rng = np.random.default_rng(0)
    for batched in itertools.product([False, True], repeat=len(names)):
        arrays = [drawn(name, rng, (2,) * each) for name, each in zip(names, batched, strict=True)]
        check(function, arrays, batched, rng)


def check(function, arrays, batched, rng):
    def given(arrays):
        return [Batch(x) if each else x for x, each in zip(arrays, batched, strict=True)]

    def reference(arrays):
        pairs = [*zip(arrays, batched, strict=True)]
        samples = [function(*(x[i] if each else x for x, each in pairs)) for i in range(2)]
        return np.array(samples if any(batched) else samples[0])

    found, expected = value(function, *given(arrays)), reference(arrays)
    assert (found.shape, found.dtype.kind) == (expected.shape, expected.dtype.kind)
    np.testing.assert_allclose(found, expected, rtol=1e-11, atol=1e-13)
    directions = [rng.normal(size=x.shape) for x in arrays if x.dtype.kind == "f"]
    if found.dtype.kind != "f" or not directions:
        return
    dy = rng.normal(size=found.shape)

    def first(arrays):
        return derivatives(function, given(arrays), dy)

    (slope,) = differenced(lambda arrays: [np.sum(reference(arrays) * dy)], arrays, directions)
    along = sum(np.sum(dx * v) for dx, v in zip(first(arrays), directions, strict=True))
    assert along == pytest.approx(slope, rel=1e-5, abs=1e-7)
    second = derivatives(function, given(arrays), dy, directions)
    for ours, theirs in zip(second, differenced(first, arrays, directions), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_whole_numbers_are_summed_by_segment(dtype):
    counts = g.Lambda(
        lambda x: g.segment_sum(x.astype(int), [2, 0, 2], 3) + g.segment_sum(x > 1, [0, 1, 1], 3)
    )
    assert g.Network(3, counts, dtype=dtype)([1, 2, 4]).tolist() == [2, 2, 5]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    "columns", [[2], [3, 0], [1, 1, 0], [0, 3, 2, 1, 3, 3, 0], [*range(4)] * 4]
)
def test_the_same_columns_of_many_short_rows(isa, dtype, columns):
    x = np.random.default_rng(0).normal(size=(20003, 4)).astype(dtype)
    net = g.Network(4, g.Lambda(lambda row: row[columns]), dtype=dtype)
    assert np.array_equal(net.predict(x), x[:, columns])


@pytest.mark.parametrize(("shape", "axis"), [((2,), 0), ((11, 4), 1), ((3, 37), 1), ((9, 70), 0)])
def test_running_products_with_zeros(isa, shape, axis):
    rng = np.random.default_rng(0)
    x = rng.uniform(0.5, 1.5, (2, *shape)) * (rng.random((2, *shape)) > 0.15)
    check(lambda x: np.cumprod(x, axis), [x], [True], rng)
