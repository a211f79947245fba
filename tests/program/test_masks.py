"""Masks that are proved causal stream, and no mask's values change by being looked into."""

import random

import numpy as np
import pytest

import grenade as g
from grenade._base.sizes import TIME
from grenade._base.types import FLOAT64
from grenade._program import Trace, Type
from grenade._program.index_formulas import formula_of
from grenade._program.masks import MaskTerms
from grenade._program.primitives.attention import UNLIMITED
from grenade._program.primitives.sources import CountUp, load
from grenade._program.primitives.views import with_axes

HEADS, SIZE, ROWS = 2, 3, 12
SHAPE = "time", 3 * HEADS, SIZE
LOWEST = np.finfo(np.float64).min
TRIANGLE = np.tri(ROWS)
NEARLY_TRIANGLE = TRIANGLE + np.eye(ROWS, k=ROWS - 4) * (np.arange(ROWS) == ROWS - 4)

X = np.random.default_rng(0).normal(size=(9, *SHAPE[1:]))
X[:, 0, 0] = [-1, -1, 1, 1, -1, 1, -1, 1, 1]  # which keys are kept: the first queries see none


def causal(at):
    return at[None] <= at[:, None]


def filled(at, value):
    return np.full_like(at[:, None] + at, value, type(value))


def constant_for(at, value):
    return value if isinstance(at, np.ndarray) else g.constant(value)


def corner(table, at):
    return constant_for(at, table)[: at.shape[0], : at.shape[0]]


def counted(at):
    """1, 2, 3, ..., as importers write it."""
    return np.cumsum(np.broadcast_to(constant_for(at, 1), at.shape))


def gaps(at):
    return np.diff(np.concatenate([at[:1] - 1, at]))


# Each is a function of the positions and of the kept keys, and gives a mask or else a bias.
CAUSAL = {
    "comparison": lambda at, kept: causal(at),
    "strict": lambda at, kept: at[:, None] + 1 > at,
    "negated": lambda at, kept: ~(at > at[:, None]),
    "scaled": lambda at, kept: -3 * at[:, None] <= 2 - at * 3,
    "transposed": lambda at, kept: (at >= at[:, None]).T,
    "cumsum": lambda at, kept: causal(counted(at)),
    "tril": lambda at, kept: np.tril(filled(at, True)),
    "tril of floats": lambda at, kept: np.tril(filled(at, 1.0)) != 0,
    "tril of integers": lambda at, kept: np.tril(filled(at, 1)) == 1,
    "table": lambda at, kept: corner(TRIANGLE, at) > 0,
    "taken": lambda at, kept: causal(np.take(counted(at), np.where(at < 0, at + at.shape[0], at))),
    "unstacked": lambda at, kept: causal(np.stack([-at, at], 1)[:, 1]),
    "one document": lambda at, kept: (
        causal(at) & ((document := np.cumsum(gaps(at) != 1)) == document[:, None])
    ),
    "window": lambda at, kept: causal(at) & (at[:, None] - at < 3),
    "diagonal": lambda at, kept: at == at[:, None],
    "infinity": lambda at, kept: np.where(causal(at), 0, -np.inf),
    "lowest": lambda at, kept: np.where(causal(at), 0, LOWEST),
    "triu": lambda at, kept: np.triu(filled(at, -np.inf), 1),
    "times lowest": lambda at, kept: (1.0 - causal(at)) * LOWEST,
}
CAUSAL_WITH_REMAINDER = {
    "kept keys": lambda at, kept: causal(at) & kept,
    "neither": lambda at, kept: ~((at > at[:, None]) | ~kept),
    "tril of kept keys": lambda at, kept: np.tril(filled(at, True) & kept),
    "hidden keys": lambda at, kept: np.where(kept & causal(at), 0, -np.inf),
    "sum": lambda at, kept: np.where(causal(at), 0, -np.inf) + np.where(kept, 0.5, -2),
    "slope": lambda at, kept: np.where(at > at[:, None], -np.inf, 0.3 * at),
}
NOT_CAUSAL = {
    "one ahead": lambda at, kept: at <= at[:, None] + 1,
    "reversed": lambda at, kept: at >= at[:, None],
    "flipped": lambda at, kept: causal(at[::-1]),
    "wrong column": lambda at, kept: causal(np.stack([-at, at], 1)[:, 0]),
    "twice as fast": lambda at, kept: at <= 2 * at[:, None],
    "blocks": lambda at, kept: causal(at // 4),
    "prefix": lambda at, kept: causal(at) | (at < 3),
    "far ahead": lambda at, kept: causal(at) | (at - at[:, None] > 6),
    "both sides": lambda at, kept: (at - at[:, None] < 3) & (at[:, None] - at < 3),
    "or kept": lambda at, kept: causal(at) | kept,
    "counted keys": lambda at, kept: causal(np.cumsum(kept)),
    "broken run": lambda at, kept: causal(np.concatenate([at[:1] + 1, at[1:]])),
    "wrapped round": lambda at, kept: causal(at * 2**62),
    "nearly a table": lambda at, kept: corner(NEARLY_TRIANGLE, at) > 0,
    "finite": lambda at, kept: np.where(causal(at), 0, -1e4),
    "large": lambda at, kept: np.where(causal(at), 0, -1e9),
    "lowest, and sees none": lambda at, kept: np.where(causal(at) & kept, 0, LOWEST),
    "lowest, and not itself": lambda at, kept: np.where(at < at[:, None], 0, LOWEST),
    "lowest twice": lambda at, kept: np.where(causal(at), 0, LOWEST) + np.where(kept, 0, LOWEST),
}
TERMS = CAUSAL | CAUSAL_WITH_REMAINDER | NOT_CAUSAL


def adjusted(scores, term):
    return np.where(term, scores, -np.inf) if term.dtype == bool else scores + term


def expected(name, x):
    q, k, v = np.split(x, 3, axis=1)
    with np.errstate(all="ignore"):
        term = TERMS[name](np.arange(len(x)), x[:, 0, 0] > 0)
        scores = adjusted(np.einsum("qhd,khd->hqk", q, k) / SIZE**0.5, term)
        weights = np.exp(scores - scores.max(-1, keepdims=True))
        return np.einsum("hqk,khd->qhd", np.nan_to_num(weights / weights.sum(-1, keepdims=True)), v)


class Attention(g.Module):
    def __init__(self, name):
        self.name = name

    def forward(self, x):
        term = TERMS[self.name](g.positions(x), x[:, 0, 0] > 0)
        return self.attend(*np.split(x, 3, axis=1), term)

    def attend(self, q, k, v, term):
        return g.attention(q, k, v, **{"mask" if term.dtype == bool else "bias": term})


class WrittenOut(Attention):
    def attend(self, q, k, v, term):
        scores = np.einsum("qhd,khd->hqk", q, k) / np.sqrt(SIZE)
        return np.einsum("hqk,khd->qhd", g.softmax(adjusted(scores, term)), v)


class Guarded(Attention):
    def attend(self, q, k, v, term):
        q, k, v = (x.swapaxes(0, 1)[None] for x in (q, k, v))
        weights = g.softmax(adjusted(SIZE**-0.5 * (q @ k.swapaxes(-1, -2)), term))
        return (np.where(np.isnan(weights), 0, weights) @ v).reshape(v.shape[1:]).swapaxes(0, 1)


def network(layer, shape=SHAPE):
    return g.Network(shape, layer, dtype=np.float64)


def streamed(net, x):
    stream = net.stream()
    return np.array([stream.step(x[0]), *stream.feed(x[1:5]), *map(stream.step, x[5:])])


def assert_close(found, wanted):
    np.testing.assert_allclose(found, wanted, atol=1e-12)


@pytest.mark.parametrize("name", TERMS)
def test_whole_sequences_keep_their_values(name):
    net = network(Attention(name))
    assert_close(net(X), expected(name, X))
    assert_close(network(Attention(name), X.shape)(X), expected(name, X))
    long, short = net(np.stack([X, X[::-1]]), lengths=[9, 4])
    assert_close(long, expected(name, X))
    assert_close(short[:4], expected(name, X[::-1][:4]))


@pytest.mark.parametrize("kind", [Attention, Guarded])
@pytest.mark.parametrize("name", CAUSAL | CAUSAL_WITH_REMAINDER)
def test_causal_masks_stream(name, kind):
    assert_close(streamed(network(kind(name)), X), expected(name, X))


@pytest.mark.parametrize("name", CAUSAL)
def test_a_plain_softmax_streams(name):
    assert_close(streamed(network(WrittenOut(name)), X), expected(name, X))


@pytest.mark.parametrize("kind", [Attention, Guarded])
@pytest.mark.parametrize("name", NOT_CAUSAL)
def test_masks_that_may_look_ahead_are_refused(name, kind):
    net = network(kind(name))
    with pytest.raises(g.ShapeError, match="cannot run a step at a time"):
        net.stream()


def test_a_softmax_that_may_give_nan_is_refused():
    net = network(WrittenOut("kept keys"))
    assert np.isnan(net(X)[0]).all()
    with pytest.raises(g.ShapeError, match="cannot run a step at a time"):
        net.stream()


def test_a_softmax_along_the_queries_is_refused():
    class AlongQueries(Attention):
        def attend(self, q, k, v, term):
            scores = adjusted(np.einsum("qhd,khd->hqk", q, k), term)
            return np.einsum("hqk,khd->qhd", g.softmax(scores, 1), v)

    with pytest.raises(g.ShapeError, match="cannot run a step at a time"):
        network(AlongQueries("comparison")).stream()


def test_one_head_after_a_recurrent_layer():
    class OneHead(g.Module):
        def forward(self, x):
            return g.softmax(np.where(causal(g.positions(x)), x @ x.T, LOWEST)) @ x

    net, x = g.Network(("time", SIZE), g.GRU(SIZE, 4), OneHead(), dtype=np.float64), X[:, 1]
    assert_close(streamed(net, x), net(x))


@pytest.mark.parametrize("kind", [Attention, WrittenOut])
def test_a_table_still_limits_the_steps(kind):
    net, x = network(kind("table")), np.ones((ROWS + 1, *SHAPE[1:]))
    (stream := net.stream()).feed(x[:ROWS])
    with pytest.raises(g.RangeError):
        stream.step(x[ROWS])
    with pytest.raises(g.RangeError):
        net(x)


def test_the_rest_of_a_bias_keeps_its_gradient():
    class Fading(g.Module):
        def __init__(self):
            self.slopes = g.Parameter((HEADS, 1, 1), init=0.1)

        def forward(self, x):
            at = g.positions(x)
            bias = np.where(causal(at), self.slopes * at + x[:, 0, 0], -np.inf)
            return g.attention(*np.split(x, 3, axis=1), bias=bias)

    g.check_gradients(Fading(), SHAPE)


def test_a_window_needs_no_memory_that_grows():
    (cache,) = network(Attention("window"))._ready.spec.streamed().caches
    assert cache.window == 3


@pytest.mark.parametrize("seed", range(40))
def test_formulas_agree_with_numpy(seed):
    def drawn(count_up, constant):
        rng = random.Random(seed)

        def line():
            start, step = rng.choice([(0, 1), (2, 1), (1, 2), (11, -1), (11, -2)])
            return count_up(12)[start::step][:5] * rng.choice([1, -1]) + rng.randint(-2, 2)

        table = constant(np.tri(7, 9, rng.randint(-2, 2)) * 3)
        rows = np.take(table, count_up(5) + rng.randint(0, 2), 0)[:, rng.randint(0, 4) :][:, :5]
        comparison = rng.choice([np.less, np.greater_equal, np.equal, np.not_equal])
        difference = (line()[:, None] - line()) * rng.choice([1, 2, -3])
        mask = comparison(difference, rng.randint(-4, 4))
        levels = np.where(mask, 4, -1) * 2 + (difference > rng.randint(-4, 4))
        return difference.T, mask, levels, np.where(~mask, 2.5, -1.0)[::-1], rows.T > 1

    with Trace(FLOAT64):
        formulas = [*map(formula_of, drawn(lambda count: CountUp(count)(), g.constant))]
    for formula, array in zip(formulas, drawn(np.arange, np.asarray), strict=True):
        points = np.tensordot(formula.slopes, np.indices(array.shape), 1)
        np.testing.assert_array_equal(formula.at(points), array)


def test_long_and_branching_programs_take_bounded_work():
    with Trace(FLOAT64) as trace:
        at = CountUp(TIME)()
        for _ in range(3000):
            at = at + 1
        mask = with_axes(causal(at), 1, TIME, TIME)
        assert MaskTerms(mask, None, lowest_hides=False).reach == (UNLIMITED, 0)
        mask = mask & (load("kept", Type((TIME,), FLOAT64)) > 0)
        for _ in range(3000):
            mask = mask & mask
        work = trace.work
        MaskTerms(mask, None, lowest_hides=False)
        assert trace.work - work < 1000
