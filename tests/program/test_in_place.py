"""`+=` and its kin give NumPy's result, or are refused."""

import copy
import operator

import numpy as np
import pytest
from hypothesis import given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st

import grenade as g

X = np.array([[1.0, 3, 10, 20], [2, 5, 7, 30], [4, 6, 8, 9]])


def traced(f, shape=X.shape):
    return g.Network(shape, g.Lambda(f), dtype=np.float64)


def accumulated(x):
    y = x * 2
    y += x
    y **= 2
    y /= 3
    return y


def by_a_helper(x):
    def shift(v, a):
        v += a

    shift(x, x[0].copy())
    return x


def by_another_name(x):
    y = kept = x + 1
    y *= x
    return kept


def halves_apart(x):
    halves = np.split(x, 2, axis=-1)
    for half in halves:
        half -= half.mean()
    return np.concatenate(halves, axis=-1)


def of_copies(x):
    for each in x.copy(), copy.copy(x), copy.deepcopy(x), x[:, [0, 1]], x.astype(float), +x:
        each += 1
    row = x[0].flatten()
    row += 1
    return x


def of_scalars(x):
    first = total = x[0, 0]
    total += 1
    return x * first + total


def of_masks(x):
    mask = kept = x > 2
    mask &= x < 10
    return x * kept


def of_a_scan_s_own_state(x):
    def step(h, row):
        h += row
        return h, h * 2

    return (
        x[0] + g.scan(step, np.zeros(4), x)[1] if isinstance(x, g.Array) else x[0] + 2 * x.cumsum(0)
    )


@pytest.mark.parametrize("shape", [X.shape, ("time", 4)])
@pytest.mark.parametrize(
    "f",
    [
        accumulated,
        by_a_helper,
        by_another_name,
        halves_apart,
        of_copies,
        of_scalars,
        of_masks,
        of_a_scan_s_own_state,
    ],
)
def test_these_give_numpy_s_result(f, shape):
    x = X.copy()
    np.testing.assert_allclose(traced(f, shape)(x), f(X.copy()))
    np.testing.assert_array_equal(x, X)
    g.check_gradients(g.Lambda(f), shape)


def halves(x):
    for half in np.split(x, 2, axis=-1):
        half -= half.mean()
    return x


def rows(x):
    for row in x:
        row += 1
    return x


def a_view_made_before(x):
    view = x.T
    x += 1
    return view.T


@pytest.mark.parametrize("f", [halves, rows, a_view_made_before])
def test_a_change_through_a_view_is_refused_at_its_line(f):
    net = g.Network(X.shape, g.FullyConnected(4, 4))
    for call in [
        lambda: traced(f),
        lambda: g.grad(lambda x: f(x).sum())(X),
        lambda: g.jvp(f, X, X),
        lambda: g.loss(lambda y, t: f(y).sum())(X[None], X[None]),
        lambda: net.back_propagate(X, None, g.objective(lambda net, x: f(net(x)).sum())),
    ]:
        with pytest.raises(
            TypeError, match=r"changed in place \(at .*test_in_place.py:\d+: \w+ .= "
        ):
            call()


def test_a_parameter_and_what_a_loop_captures_cannot_be_changed():
    class Positions(g.Module):
        def __init__(self):
            self.table = g.Parameter((9, 4))

        def forward(self, x):
            y = self.table[:3]
            y += x
            return y

    def summed(x):
        total = x[0] * 0

        def step(state, row):
            nonlocal total
            total += row
            return state, row

        return g.scan(step, None, x)[1] + total

    with pytest.raises(TypeError, match="a parameter cannot be changed in place"):
        g.Network(X.shape, Positions())
    with pytest.raises(TypeError, match="from outside this function cannot be changed"):
        traced(summed)


@pytest.mark.parametrize("first", [lambda x: x[0] * 1, lambda x: x.astype(int)])
def test_a_change_of_shape_or_kind_is_refused_as_in_numpy(first):
    with pytest.raises(g.ShapeError, match="in place into one of"):
        traced(lambda x: operator.iadd(first(x), x))


VIEWS = [
    lambda a: a[1:],
    lambda a: a[:1],
    lambda a: a[::-1],
    lambda a: a[..., ::2],
    lambda a: a[..., 1:],
    lambda a: a[-1][None],
    lambda a: a.T,
    lambda a: a.ravel()[None],
    lambda a: np.flip(a, 1),
    lambda a: np.array_split(a, 2, axis=1)[0],
    lambda a: np.atleast_2d(a),
    lambda a: np.einsum("ij->ji", a),
    lambda a: np.diagonal(a)[None] * 1,
    lambda a: a[[0]],
    lambda a: a * 2,
]


@hypothesis_settings(max_examples=300)
@given(
    st.lists(st.tuples(st.integers(0, 9), st.integers(-5, len(VIEWS) - 1)), max_size=8),
    st.integers(0, 9),
    st.sampled_from([X.shape, ("time", 4)]),
)
def test_no_program_of_views_and_writes_differs_from_numpy(program, last, shape):
    def f(x):
        arrays = [x]
        for which, what in program:
            array = arrays[which % len(arrays)]
            if what < 0:
                array += what
            else:
                arrays.append(VIEWS[what](array))
        return arrays[last % len(arrays)].sum()

    try:
        expected, found = f(X.copy()), traced(f, shape)(X)
    except (TypeError, ValueError, IndexError):
        return
    assert found == expected
