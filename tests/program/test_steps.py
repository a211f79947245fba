"""A padded sequence gives what it would alone, whatever its padding holds."""

# ruff: noqa: E501

import numpy as np
import pytest

import grenade as g
from tests.program.harness import Batch, derivatives, value

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

LENGTHS = [6, 3, 4]
NAMES = {"np": np, "g": g, "TABLE": np.arange(24.0).reshape(8, 3)}

# Of x, a sequence of shape (steps, 3), and a matrix w that all share.
OF_A_SAMPLE = """
x * 2 + w[0] ; np.log(abs(x)) @ w ; (1 / x) @ w ; np.sqrt(x * x) @ w ; x ** -2.0 @ w ; (w[0] / x) @ w
np.where(x == 0, np.inf, x) @ w ; np.where(x == 0, np.log(w[0] * 0), x) @ w ; np.exp(9 / x**2 % 1) @ w
x.sum(0) ; x.mean(0) ; x.mean() ; x.prod(0) ; x.max(0) ; (x - 9).max() ; (x + 9).min(0) ; x.var(0)
x.std(0, ddof=1) ; x.T.mean(1) ; x.argmax(0) ; (x + 9).argmin() ; (x != 0).all(0) ; (x == 0).any()
x.cumsum(0) ; np.linalg.norm(x + 1, axis=0) ; np.ones_like(x).sum(0) ; (x + 1).sum(1) ; x.max(1)
g.softmax(x, 0) ; g.softmax(x) @ w ; g.log_softmax(x - 999, 0) @ w ; g.logsumexp(x, 0) ; g.logsumexp(x)
g.softmax(x @ x.T) @ x ; g.softmax(np.where(np.tril(np.ones_like(x @ x.T)), x @ x.T, -np.inf)) @ x
(x + 1).T @ (x + 1) ; np.diagonal(x @ x.T) ; np.trace((x + 1) @ x.T) ; np.einsum("ti,ij,tj", x + 1, w, x)
np.einsum("ti,ij->tij", x, w) ; np.einsum("tij,ij->ti", x[:, None] * w, w) ; w @ x.T ; (x[:, None] - x).mean(1)
x[-1] ; x[0] ; x[2] ; x[-2] ; x[-1, 1] ; x.T[:, -1] ; x.T[:, 0] ; x[[0, -1]] ; x[np.array([[1], [-2]])]
x[1:] ; x[:-1] ; x[::2] ; x[1:-1:2] ; x[::-1] ; x[::-2] ; x[:2] ; x[-2:] ; x[-1:] ; x[-3:-1] ; x[2::-1]
x[1:] - x[:-1] ; np.diff(x, 2, 0).mean(0) ; x + np.concatenate([w[:1], x[:-1]]) ; np.flip(x.T, 1)
np.concatenate([w, x]).mean(0) ; np.concatenate([x[:1], x[:-1]]) * x ; np.concatenate([x, x @ w], 1)
np.pad(x + 1, ((1, 2), (0, 0))) ; np.pad(x, ((2, 0), (1, 1)), constant_values=2) ; np.diff(x, 1, 0, 0)
np.stack([x, x * x]).mean(1) ; x[:, 0] ; x[:, [2, 0]] ; x.reshape(-1, 1, 3) ; np.tile(x, 2) ; np.roll(x, 1, 1)
x[x[:, 0].argmax()] ; x[g.positions(x) // 2] ; x[g.positions(x), x.argmax(1)] ; w[x.argmax(1)] * x
np.take_along_axis(x, x.argmax(1)[:, None], 1) ; np.take_along_axis(x, x.argmax(0)[None], 0)
np.sort(x, 0) ; np.sort(x) ; g.segment_sum(x + 1, x.argmax(1), 3) ; g.one_hot(x.argmax(1), 3).sum(0) @ w
g.positions(x) * x[:, 0] ; x + g.constant(TABLE)[g.positions(x)] ; x * g.constant(TABLE)[: x.shape[0]]
x.sum(0) / x.shape[0] ; x / np.sqrt(x.shape[0]) ; x * x.size ** -0.5 ; x * ((x.shape[0] + 1) // 2)
np.broadcast_to(w[0], x.shape).sum(0) ; np.repeat(w[:1], x.shape[0], 0).sum(0) ; x[x.shape[0] - 1]
x[: x.shape[0] - 1] ; np.average(x, 0, x * x) ; np.mean(x, 0, where=x > -9) ; np.triu(x + 1).sum(0)
"""

# Of a batch x that the code sees, as an objective does, and the same for each sample.
OF_A_BATCH = """
np.log(abs(x)) @ w = np.log(abs(x)) @ w ; x.mean(1) = x.mean(0) ; (x + 9).min((1, 2)) = (x + 9).min()
x[:, -1] = x[-1] ; x[:, 0] = x[0] ; x[:, -2] = x[-2] ; x[:, 1:] - x[:, :-1] = x[1:] - x[:-1]
x[:, ::-1] = x[::-1] ; x[:, -2:] = x[-2:] ; x[:, [1, -1]] = x[[1, -1]] ; x[..., [2, 0]] = x[:, [2, 0]]
g.softmax(x @ x.mT) @ x = g.softmax(x @ x.T) @ x ; g.log_softmax(x, 1) = g.log_softmax(x, 0)
np.take_along_axis(x, x.argmax(2)[..., None], 2) = x.max(1)[:, None] ; w[x.argmax(2)] = w[x.argmax(1)]
g.positions(x) * x[..., 0] = g.positions(x) * x[:, 0] ; np.sort(x, 1) = np.sort(x, 0)
np.broadcast_to(w[0], x.shape).sum(1) = np.broadcast_to(w[0], x.shape).sum(0) ; x.var(1) = x.var(0)
"""


def split(table):
    return [case.strip() for line in table.strip().splitlines() for case in line.split(";")]


def as_function(case):
    return lambda x, w: eval(case, NAMES | {"x": x, "w": w})


def ragged(lengths=LENGTHS):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(len(lengths), 7, 3))
    x[np.arange(7) >= np.array(lengths)[:, None]] = np.nan
    return x, rng.normal(size=(3, 3))


def corner(array, shape):
    return array[(*map(slice, shape), ...)]


def check(function, of_a_sample, is_shown):
    (x, w), rng = ragged(), np.random.default_rng(1)
    arguments = [Batch(x, LENGTHS, is_shown=is_shown), w]
    y = value(function, *arguments)
    alone = [[x[i, :length], w] for i, length in enumerate(LENGTHS)]
    shapes = [np.shape(of_a_sample(*each)) for each in alone]
    for ours, own, shape in zip(y, alone, shapes, strict=True):
        expected = np.zeros_like(ours)
        corner(expected, shape)[...] = of_a_sample(*own)
        np.testing.assert_allclose(ours, expected, rtol=1e-10, atol=1e-12)
        unpadded = Batch(own[0][None], is_shown=is_shown, has_time=True)
        np.testing.assert_allclose(value(function, unpadded, w)[0], corner(ours, shape), atol=1e-12)
    if y.dtype.kind != "f":
        return
    dy, vx, vw = (rng.normal(size=each.shape) for each in (y, x, w))
    for is_second in (False, True):
        dx, dw = derivatives(function, arguments, dy, [vx, vw] if is_second else None)
        for i, (length, shape) in enumerate(zip(LENGTHS, shapes, strict=True)):
            directions = [vx[i, :length], vw] if is_second else None
            own = derivatives(of_a_sample, alone[i], corner(dy[i], shape), directions)
            np.testing.assert_allclose(dx[i, :length], own[0], rtol=1e-8, atol=1e-10)
            dw -= own[1]
        np.testing.assert_allclose(dw, 0, atol=1e-7)


@pytest.mark.parametrize("case", split(OF_A_SAMPLE))
def test_a_sample(case):
    check(as_function(case), as_function(case), is_shown=False)


@pytest.mark.parametrize("case", split(OF_A_BATCH))
def test_a_batch_that_the_code_sees(case):
    check(*map(as_function, case.split(" = ")), is_shown=True)


@pytest.mark.parametrize("name", ["sum", "mean", "max", "min", "var", "prod"])
@pytest.mark.parametrize("axis", [None, (0, 1)])
def test_reducing_a_batch_counts_every_real_step_alike(name, axis):
    x, _ = ragged()
    found = value(lambda x: getattr(x + 1, name)(axis), Batch(x, LENGTHS, is_shown=True))
    np.testing.assert_allclose(found, getattr(np, f"nan{name}")(x + 1, axis))


@pytest.mark.parametrize(
    "case",
    split(
        """x.mean(0) ; x.max(0) ; x.var(0) ; x.std(0) ; x[-1] ; x[0] ; x.T[:, -1] ; g.logsumexp(x, 0)
        g.softmax(x, 0).sum(0) ; g.log_softmax(x, 0).sum(0) ; (x - x.max(0)).sum(0)"""
    ),
)
def test_a_sequence_with_no_steps_gives_zeros(case):
    x, w = ragged([0, 2])

    def function(x, w):
        return as_function(case)(x @ w + 1, w) @ w

    y = value(function, Batch(x, [0, 2]), w)
    assert not y[0].any()
    assert np.isfinite(derivatives(function, [Batch(x, [0, 2]), w], np.ones_like(y))[1]).all()


@pytest.mark.parametrize(
    "case",
    split(
        """x.ravel() ; x.reshape(3, -1) ; np.roll(x, 1, 0) ; np.concatenate([x, w]) ; list(x)
        np.concatenate([x, x]) ; np.repeat(x, 2, 0) ; np.tile(x, (2, 1)) ; np.pad(x, 1, "edge")
        np.pad(x, 1, constant_values=1) ; np.split(x, 2) ; x.T.argmax() ; x[-3:4] ; x.cumsum()
        np.broadcast_to(w[0, 0], (2 * x.shape[0],)) ; g.random_normal(x.T.shape)"""
    ),
)
def test_what_would_let_padding_in_is_refused(case):
    x, w = ragged()
    with pytest.raises(g.ShapeError, match="padding"):
        value(as_function(case), Batch(x, LENGTHS), w)


@pytest.mark.parametrize(
    "case",
    split(
        """x[0] ; x[::-1] ; x[1:] ; x[[1, 0]] ; x.T ; x[None] ; x.sum(0) ; x.cumsum(0) ; x[:, None] - x
        np.stack([x, x]) ; np.concatenate([x, x]) ; x.reshape(-1, 3) ; np.einsum("bti,bi->ti", x, x[:, 0])
        np.roll(x, 1, 0) ; x / x.shape[1] ; x[..., 0].mean(1)[None] @ x[..., 0] ; w[:, x.argmax(2)]"""
    ),
)
def test_sequences_are_not_parted_from_their_lengths(case):
    x, w = ragged()
    with pytest.raises(g.ShapeError, match=r"padd"):
        value(as_function(case), Batch(x, LENGTHS, is_shown=True), w)


@pytest.mark.parametrize(
    "case", split("x[3] ; x[-4] ; x[:4] ; x[g.positions(x) + 1] ; w[: x.shape[0]]")
)
def test_a_step_that_a_sequence_lacks_is_out_of_range(case):
    x, w = ragged()
    with pytest.raises(g.RangeError):
        value(as_function(case), Batch(x, LENGTHS), w)


def test_a_slice_of_negative_size_stops_the_run():
    with pytest.raises(ValueError, match="too short"):
        value(lambda x: (x[9:, None] * x[9:]).sum(), Batch(np.ones((2, 4, 3)), has_time=True))
