"""Derivatives at the points where a careless rule goes wrong."""

import numpy as np
import pytest

import grenade as g


def first(function, x):
    return g.grad(function)(np.array(x, float)).tolist()


def second(function, x):
    return first(g.grad(function), x)


def test_a_smooth_function_is_not_differentiated_through_its_maximum():
    def softplus(x):
        return np.logaddexp(x, 0)

    assert (first(softplus, 0), second(softplus, 0)) == (0.5, 0.25)


def test_the_power_rule_at_zero():
    def polynomial(x):
        return np.sum(x ** np.arange(3))

    assert (first(polynomial, 0), second(polynomial, 0)) == (1, 2)
    assert [first(lambda x, n=n: x**n, 0) for n in range(4)] == [0, 1, 0, 0]
    assert [second(lambda x, n=n: x**n, 0) for n in range(4)] == [0, 0, 2, 0]


def test_both_mixed_derivatives_of_a_power():
    slopes = g.grad(lambda v: v[0] ** v[1])
    assert first(lambda v: slopes(v)[0], [4, 0])[1] == 0.25
    assert first(lambda v: slopes(v)[1], [4, 0])[0] == 0.25


@pytest.mark.parametrize(
    "branch",
    [np.sqrt, np.log, lambda x: np.tanh(np.log(x)), lambda x: 1 / (x + 1), lambda x: x**0.3],
)
def test_the_branch_not_taken_adds_nothing(branch):
    def function(x):
        return np.where(x > 0, branch(x), x)

    assert (first(function, -1), second(function, -1)) == (1, 0)


def test_a_strided_slice_of_one_element():
    assert first(lambda x: x[::2].sum(), [1, 2]) == [1, 0]
    assert first(lambda x: x[::-2].sum(), [1, 2]) == [0, 1]


def test_taking_along_an_axis_that_was_broadcast():
    both = g.value_and_grad(lambda x, i: np.take_along_axis(x, i, 1).sum())
    total, gradient = both(np.array([[1.0, 2, 3]]), np.array([[0], [2], [2]]))
    assert (total, gradient.tolist()) == (7, [[1, 0, 2]])


def test_ties_share_the_gradient():
    assert first(np.max, [3, 1, 3]) == [0.5, 0, 0.5]
    assert first(lambda x: np.minimum(x, 1).sum(), [0, 1, 2]) == [1, 0.5, 0]
    assert first(lambda x: np.maximum(x, x).sum(), [4]) == [1]
    x = [[[1, 1], [9, 9]], [[1, 5], [9, 9]]]
    assert first(lambda x: x.min((0, 2))[0], x) == [[[1 / 3, 1 / 3], [0, 0]], [[1 / 3, 0], [0, 0]]]


def test_clip_passes_the_gradient_at_its_bounds():
    assert first(lambda x: np.clip(x, 0, 1).sum(), [-1, 0, 0.5, 1, 2]) == [0, 1, 1, 1, 0]


def test_a_product_with_zeros():
    assert first(np.prod, [2, 0, 3]) == [0, 6, 0]
    assert first(np.prod, [0, 0, 3]) == [0, 0, 0]
    assert first(lambda x: g.grad(np.prod)(x)[0], [0, 0, 3]) == [0, 3, 0]
    assert first(lambda x: g.grad(np.prod)(x)[0], [2, 0, 3]) == [0, 3, 0]


def test_a_norm_and_a_spread_of_zero_have_no_slope():
    assert first(np.linalg.norm, [0, 0]) == first(np.std, [2, 2]) == [0, 0]


def test_logarithms_of_sums_at_the_extremes():
    total, gradient = g.value_and_grad(g.logsumexp)(np.array([1000, 1000, -np.inf]))
    assert (total, gradient.tolist()) == (pytest.approx(1000 + np.log(2)), [0.5, 0.5, 0])
    assert first(lambda x: g.log_softmax(x)[0], [-1000, 0]) == [1, -1]


def test_an_inner_gradient_is_not_confused_with_an_outer_one():
    assert first(lambda x: x * g.grad(lambda y: x + y)(x), 1) == 1
    assert first(lambda x: g.grad(lambda y: np.sin(x) * np.sin(y))(x), 0.5) == pytest.approx(
        np.cos(1)
    )

    def twice(x):
        return g.grad(lambda y: g.grad(lambda z: y * y * z**3 + x * x * y * z)(y))(x)

    assert first(twice, 2.0) == 36 * 2**2 + 2 * 2
