import numpy as np
import pytest

import grenade as g

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(7, 2)), RNG.normal(size=(7, 1))


def network(seed=0, *middle):
    layers = g.FullyConnected(2, 6), *middle, g.Tanh(), g.FullyConnected(6, 1)
    return g.Network(2, *layers, seed=seed, dtype=np.float64)


def slope_along(function, net, step=1e-6):
    """A direction among the parameters, and the function's finite difference along it."""
    direction = net.parameters.from_vector(RNG.normal(size=net.parameters.to_vector().size))
    up, down = (
        function(net.with_parameters(net.parameters + direction * h)) for h in (step, -step)
    )
    return direction.to_vector(), pytest.approx((up - down) / (2 * step), rel=1e-6)


def test_it_nests_to_any_order():
    function, expected = np.sin, [np.cos(0.3), -np.sin(0.3), -np.cos(0.3), np.sin(0.3)]
    for value in expected:
        function = g.grad(function)
        assert function(0.3) == pytest.approx(value, rel=1e-14)


def test_floats_take_the_first_argument_s_dtype():
    slope = g.grad(lambda x, y: np.sum(x * y))
    for x, dtype in (
        (X, np.float64),
        (X.astype("f"), np.float32),
        (np.ones((7, 2), int), np.float64),
    ):
        assert slope(x, X).dtype == dtype
        np.testing.assert_allclose(slope(x, X), X, rtol=1e-6)


def test_it_compiles_once_and_its_other_arguments_are_values():
    seen = []

    @g.value_and_grad
    def scaled(x, more, *, shift):
        seen.append(x.shape)
        return np.sum(more["scale"] * x**2 * more["rows"]) + shift

    for size, scale in (7, 1.0), (7, 2.5), (6, 3.0), (7, 4.0):
        x, rows = X[:size], Y[:size]
        value, gradient = scaled(x, {"scale": scale, "rows": rows}, shift=size)
        assert value == pytest.approx(np.sum(scale * x**2 * rows) + size)
        np.testing.assert_allclose(gradient, 2 * scale * x * rows)
    assert len(seen) == 2  # the second run is to see that it does the same


def test_what_it_captures_is_read_once():
    captured = np.ones(2)
    slope = g.grad(lambda x: np.sum(x * captured))
    first = slope(X[0])
    captured[:] = 5
    np.testing.assert_array_equal([first, slope(X[1])], 1)


def test_the_first_argument_may_hold_several_arrays():
    found = g.grad(lambda p: np.sum(p["w"][0] @ p["w"][1]) + 0 * p["b"])({"w": (X, X.T), "b": 1.0})
    np.testing.assert_allclose(found["w"][0], np.broadcast_to(X.sum(0), X.shape))
    assert found["b"] == 0


def test_an_inner_gradient_is_not_by_the_captured_use_of_the_same_array():
    assert g.grad(lambda x: x * g.grad(lambda y: x + y)(x))(3.0) == 1
    assert g.grad(lambda x: x * g.grad(lambda y: x * y)(x))(3.0) == 6


def test_a_network_s_gradient_is_what_an_update_takes():
    net = network(0, g.BatchNorm(6), g.Dropout(0.2))
    squares = g.value_and_grad(lambda net, x, y: np.mean((net(x) - y) ** 2))
    for _ in range(3):
        value, ours = squares(net, X, Y, seed=net.steps)
        theirs = net.back_propagate(X, Y, g.MeanSquaredError(), seed=net.steps)
        assert value == ours.loss == pytest.approx(theirs.loss)
        expected, net = (net.apply_update(g.SGD(0.1), each) for each in (theirs, ours))
        assert (net.parameters - expected.parameters).norm() < 1e-12
        assert (net.buffers - expected.buffers).norm() < 1e-12


def test_other_networks_are_in_inference_mode_and_pass_gradients_through():
    def judged(maker, judge, x):
        return np.mean(judge(np.concatenate([maker(x), x[:, :1]], axis=1)))

    maker, slope = network(), g.grad(judged)
    for seed in 1, 2:
        judge = network(seed, g.BatchNorm(6), g.Dropout(0.5))
        direction, expected = slope_along(lambda net, judge=judge: judged(net, judge, X), maker)
        assert slope(maker, judge, X).to_vector() @ direction == expected
    captured = g.grad(lambda maker, x: judged(maker, judge, x))
    assert captured(maker, X).to_vector() @ direction == expected


def test_the_gradient_by_an_input_is_the_jacobian_s():
    net = network()
    np.testing.assert_allclose(g.grad(lambda x, net: net(x).sum())(X, net), net.jacobian(X)[:, 0])


def test_an_objective_trains_through_second_derivatives():
    def residual(net, x):
        slope = g.grad(lambda x: net(x).sum())
        return np.mean(g.jvp(slope, x, np.ones_like(x))[1] ** 2)

    def by_hand(net, h=1e-4):
        return np.mean(((net.jacobian(X + h) - net.jacobian(X - h)) / (2 * h)) ** 2)

    net = network()
    gradients = net.back_propagate(X, None, g.objective(residual))
    assert gradients.loss == pytest.approx(by_hand(net), rel=1e-6)
    direction, expected = slope_along(
        lambda n: n.back_propagate(X, None, g.objective(residual)).loss, net
    )
    assert gradients.to_vector() @ direction == expected


def test_inside_a_module_each_sample_has_its_own_gradient():
    class Force(g.Module):
        def __init__(self, energy):
            self.energy = energy
            self.origin = g.Parameter(2, init=0.5)

        def forward(self, x):
            return g.grad(lambda x: self.energy(x)[0])(x) + g.grad(lambda o: o @ x)(self.origin)

    energy = network()
    force = g.Network(2, Force(energy), dtype=np.float64)
    np.testing.assert_allclose(force.predict(X), energy.jacobian(X)[:, 0] + X)
    g.check_gradients(Force(energy), 2)


def test_an_inner_step_on_the_parameters_can_be_differentiated():
    def squares(net, x, y):
        return np.mean((net(x) - y) ** 2)

    def after_a_step(net, x, y):
        slopes = g.grad(squares)(net, x, y)
        adapted = net.with_parameters({k: p - 0.1 * slopes[k] for k, p in net.parameters.items()})
        return squares(adapted, x, -y)

    direction, expected = slope_along(lambda net: after_a_step(net, X, Y), net := network())
    assert g.grad(after_a_step)(net, X, Y).to_vector() @ direction == expected


def test_jvp_gives_the_value_and_its_tangent():
    y, tangent = g.jvp(lambda x: {"sine": np.sin(x), "flat": np.ones(2)}, X, 2 * X)
    np.testing.assert_allclose([y["sine"], tangent["sine"]], [np.sin(X), 2 * X * np.cos(X)])
    assert not tangent["flat"].any()
    with pytest.raises(g.ShapeError, match=r"the tangent has \(7, 1\), and must be shaped like x"):
        g.jvp(np.sin, X, Y)


def test_a_second_derivative_that_does_not_exist_is_refused_by_name():
    net = g.Network(("time", 2), g.LSTM(2, 1))
    penalty = g.grad(lambda net, x: np.sum(g.grad(lambda x: net(x).sum())(x) ** 2))
    with pytest.raises(TypeError, match=r"layer 0 \(LSTM\) has no derivative of this order"):
        penalty(net, X[None])


def test_only_one_number_has_a_gradient():
    with pytest.raises(g.ShapeError, match=r"must be one number, and has shape \(7, 2\)"):
        g.grad(np.sin)(X)
