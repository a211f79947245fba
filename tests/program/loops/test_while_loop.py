import numpy as np
import pytest

import grenade as g

X = np.array([[0.5, 9.0], [200.0, 3.0], [1.0, 1.0], [30.0, 0.01]])


def root(x, max_steps=50):
    """By Newton's method, with the count of steps."""

    def body(state):
        return {"y": (state["y"] + x / state["y"]) / 2, "count": state["count"] + 1}

    def goes_on(state):
        return np.abs(state["y"] ** 2 - x).max() > 1e-12

    last = g.while_loop(goes_on, body, {"y": x, "count": 0}, max_steps=max_steps)
    return np.append(last["y"], last["count"])


def test_samples_stop_apart(tmp_path):
    expected = np.stack([*map(root, X)])
    assert len({*expected[:, 2]}) == 4
    net = g.Network(2, g.Lambda(root), dtype=np.float64)
    g.save(net, tmp_path / "net")
    for found in net(X), g.load(tmp_path / "net")(X), g.vmap(root)(X), [*map(g.jit(root), X)]:
        np.testing.assert_allclose(found, expected)


def test_two_derivatives():
    x = X[[0, 1, 3]]
    slope = g.grad(lambda x: root(x)[:2].sum())
    np.testing.assert_allclose(g.vmap(slope)(x), 0.5 * x**-0.5)
    np.testing.assert_allclose(g.vmap(g.grad(lambda x: slope(x).sum()))(x), -0.25 * x**-1.5)
    net = g.Network(2, g.Lambda(root), dtype=np.float64)
    np.testing.assert_allclose(g.grad(lambda x: net(x)[:, :2].sum())(x), 0.5 * x**-0.5)


def test_a_condition_that_still_holds_is_an_error_at_its_line():
    needed = int(root(X[1])[2])
    for call in lambda f: f(X[1]), lambda f: g.jit(f)(X[1]), lambda f: g.vmap(f)(X[:3]):
        call(lambda x: root(x, needed))
        with pytest.raises(g.RangeError, match=rf"test_while_loop.py:\d+.*max_steps={needed - 1}"):
            call(lambda x: root(x, needed - 1))
    with pytest.raises(g.RangeError, match="max_steps=0"):
        g.jit(lambda x: root(x, 0))(X[1])


def test_it_costs_only_the_steps_that_it_takes():
    np.testing.assert_allclose(g.jit(lambda x: root(x, 2**31 - 1))(X[1]), root(X[1]))


class Walks(g.Module):
    """Where a sample has stopped, its index is out of range and its matrix singular."""

    def __init__(self):
        self.dense = g.FullyConnected(2, 2)

    def forward(self, x):
        count = x[0].astype(int)

        def body(state):
            i, h = state
            left = (count - i).astype(float)
            h = np.tanh(self.dense(np.linalg.solve(np.eye(2) * left, h) / left))
            return i + 1, h * g.constant(np.arange(1.0, 4))[i]

        return g.while_loop(lambda state: state[0] < count, body, (0, x), max_steps=9)[1]


def test_a_sample_that_has_stopped_raises_nothing_and_adds_nothing():
    net = g.Network(2, Walks(), dtype=np.float64)
    x = np.array([[3, 0.5], [0, 1.0], [1, -2.0], [3, 0.1]])
    gradient = g.grad(lambda net, x: np.sum(net(x) ** 2))
    expected = sum(gradient(net, each) for each in x)
    over_a_map = g.grad(lambda net, x: np.sum(g.vmap(net)(x) ** 2))
    each = g.vmap(gradient, (None, 0))(net, x)
    for found in gradient(net, x), over_a_map(net, x), {k: v.sum(0) for k, v in each.items()}:
        for key in expected:
            np.testing.assert_allclose(found[key], expected[key])


def test_under_a_map_too():
    def f(matrix, x):
        def body(state):
            return state[0] - 1, np.tanh(matrix @ (state[1] / state[0]))

        return g.while_loop(lambda state: state[0] > 0, body, (x[0], x), max_steps=9)[1].sum()

    matrix, x = X[2:] / 30, np.array([[3, 0.5], [0, 1.0], [1, -2.0]])
    found = g.grad(lambda matrix, x: g.vmap(f, (None, 0))(matrix, x).sum())(matrix, x)
    np.testing.assert_allclose(found, sum(g.grad(f)(matrix, each) for each in x))


def test_in_a_scan_over_ragged_sequences():
    def f(x):
        return g.scan(lambda h, v: (h, root(v * v + h + 1e-3 / (v * v))), x[0] ** 2, x)[1]

    sequences = [X / 20 + 1, X[1:2] / 20]
    net = g.Network(("time", 2), g.Lambda(f), dtype=np.float64)
    for x, y in zip(sequences, net(sequences), strict=True):
        np.testing.assert_allclose(y[:, :2], f(x)[:, :2])


@pytest.mark.parametrize("call", [lambda f: f, g.jit])
@pytest.mark.parametrize(
    ("condition", "body", "message"),
    [
        (lambda x: x > 0, lambda x: x, r"one boolean, not bool of shape \(2,\)"),
        (lambda x: x.sum(), lambda x: x, "one boolean, not float64"),
        (lambda x: x.sum() > 0, lambda x: x[:1], r"while_loop must keep its shape: state \(2,\)"),
        (lambda x: x.sum() > 0, lambda x: (x, x), "while_loop must keep its structure"),
    ],
)
def test_mistakes(call, condition, body, message):
    with pytest.raises(g.ShapeError, match=message):
        call(lambda x: g.while_loop(condition, body, x, max_steps=3))(X[0])


def test_exporters_refuse_it_by_name(tmp_path):
    pytest.importorskip("onnx")
    from grenade import interop

    net = g.Network(2, g.Lambda(root))
    for export in interop.to_onnx, interop.to_c:
        with pytest.raises(ValueError, match="while_loop"):
            export(net, tmp_path / "out.c")


def test_a_scan_in_reverse_heeds_lengths():
    def returns(rewards):
        return g.scan(lambda later, r: (r + later / 2,) * 2, np.zeros(2), rewards, reverse=True)[1]

    np.testing.assert_allclose(returns(X)[-2:], [X[2] + X[3] / 2, X[3]])
    sequences = [X, X[:2]]
    net = g.Network(("time", 2), g.Lambda(returns), dtype=np.float64)
    for x, y in zip(sequences, net(sequences), strict=True):
        np.testing.assert_allclose(y, returns(x))
    g.check_gradients(g.Lambda(returns), ("time", 2))


def test_a_body_may_end_the_loop_with_a_plain_boolean(tmp_path):
    def doubled_if_large(x):
        once = g.while_loop(lambda s: s[0], lambda s: (False, 2 * s[1]), (x[0] > 9, x), max_steps=1)
        return once[1]

    g.save(net := g.Network(2, g.Lambda(doubled_if_large), dtype=np.float64), tmp_path / "net")
    for found in net(X), g.load(tmp_path / "net")(X):
        np.testing.assert_array_equal(found, [*map(doubled_if_large, X)])


def test_a_state_may_be_the_right_side_of_a_product():
    def powers(a):
        state = g.while_loop(
            lambda s: s[0] < 3, lambda s: (s[0] + 1, a @ s[1]), (0, a), max_steps=5
        )
        return state[1]

    a = np.random.default_rng(0).standard_normal((20, 20))
    np.testing.assert_allclose(g.jit(powers)(a), np.linalg.matrix_power(a, 4))


def test_a_matrix_in_the_state():
    def squared(a):
        return g.while_loop(
            lambda s: s[0] < 3, lambda s: (s[0] + 1, s[1] @ s[1]), (0, a), max_steps=9
        )

    assert g.jit(squared)(np.array([[1.0, 1], [0, 1]]))[1].tolist() == [[1, 8], [0, 1]]


def test_its_hessian():
    cubed = g.hessian(lambda x: g.while_loop(lambda s: s < 5, lambda s: s * x, x, max_steps=9))
    assert cubed(2.0) == 12
