"""Scans and their first two derivatives, against loops in PyTorch."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import grenade as g
from grenade._program.trees import tree_leaves, tree_map
from tests.program.harness import Batch, derivatives, value

torch = pytest.importorskip("torch")


def torch_scan(step, state, xs, length=None):
    ys = []
    for turn in range(len(tree_leaves(xs)[0]) if length is None else length):
        state, y = step(state, None if xs is None else tree_map(lambda x, t=turn: x[t], xs))
        ys.append(y)
    if ys[0] is None:
        return state, None
    stacks = iter([torch.stack(each) for each in zip(*map(tree_leaves, ys), strict=True)])
    return state, tree_map(lambda _: next(stacks), ys[0])


OURS = SimpleNamespace(
    scan=g.scan, tanh=np.tanh, sin=np.sin, zeros=np.zeros, split=np.split, join=np.concatenate
)
THEIRS = SimpleNamespace(
    scan=torch_scan,
    tanh=torch.tanh,
    sin=torch.sin,
    zeros=lambda size: torch.zeros(size, dtype=torch.float64),
    split=torch.chunk,
    join=torch.cat,
)


def gated(m, xs, w, u, b):
    def step(h, x):
        (p, q), (r, s) = m.split(x @ w + b, 2), m.split(u @ h, 2)
        h = (1 - m.sin(p + r)) * h + m.tanh(q * s + q)
        return h, h

    last, ys = m.scan(step, m.zeros(3), xs)
    return ys * last


def several_states(m, xs, a, first):
    def step(state, x):
        after = {"b": state["a"], "a": m.tanh(state["b"] * a + x[0]), "n": state["n"] + 1}
        return after, (state["a"] * state["n"], x[1], a)

    last, (p, q, r) = m.scan(step, {"a": first, "b": a, "n": 0}, (xs, xs * xs))
    return p * q + r * last["b"]


def state_as_y(m, xs, a):
    last, (before, after) = m.scan(lambda c, x: (d := m.sin(a * c + x), (c, d)), xs[0], xs)
    return before * after + last


def state_replaced(m, xs, a):
    (p, q, r), ys = m.scan(lambda c, x: ((x, a, c[0]), c[0] * c[1] * c[2]), (a, xs[1], a), xs)
    return ys + p * q * r


def runge_kutta(m, x, w, v):
    def step(y, _):
        first = m.tanh(y @ w) @ v
        second = m.tanh((y + 0.1 * first) @ w) @ v
        return y + 0.1 * (first + second), None

    return m.scan(step, x, None, length=5)[0]


def nested(m, xs, w, a):
    def outer(h, x):
        h, ys = m.scan(lambda c, e: (m.tanh(c @ w + e * h), c * a), h + x[0], x)
        return h, ys.sum(0)

    return m.scan(outer, m.zeros(2), xs)[1]


def attending(m, xs, keys):
    def step(h, x):
        h = m.tanh(m.sin(keys @ (h + x)) @ keys)
        return h, (h * x).sum()

    return m.scan(step, keys[0], xs)[1]


def matrix_state(m, xs, w):
    power, _ = m.scan(lambda p, _: (m.tanh(p @ w), None), w, None, length=3)
    return m.scan(lambda s, x: (0.5 * s + x[:, None] * (x @ power), x @ s), 0 * w, xs)[1]


def joined(m, xs, w):
    return m.scan(lambda h, x: (m.tanh(m.join([h, x]) @ w), h[1:]), m.zeros(3), xs)[1]


CASES = {  # with the shapes of the arguments, of which the first `own` are each sample's own
    "gated": (gated, 1, [(4, 2), (2, 6), (6, 3), (6,)]),
    "a deep input": (gated, 1, [(3, 3000), (3000, 6), (6, 3), (6,)]),
    "several states": (several_states, 1, [(5, 3), (3,), (3,)]),
    "state as y": (state_as_y, 1, [(4,), ()]),
    "state replaced": (state_replaced, 1, [(4, 2), (2,)]),
    "runge kutta": (runge_kutta, 1, [(2,), (2, 20), (20, 2)]),
    "nested": (nested, 1, [(3, 4, 2), (2, 2), ()]),
    "attending": (attending, 2, [(3, 2), (5, 2)]),
    "matrix state": (matrix_state, 1, [(4, 3), (3, 3)]),
    "joined": (joined, 1, [(4, 2), (5, 3)]),
}


def check(function, arrays, own, lengths=None):
    """With `lengths`, the first argument and the result are padded sequences."""
    rng = np.random.default_rng(1)
    tensors = [torch.tensor(array, requires_grad=True) for array in arrays]
    if not own:
        y = function(THEIRS, *tensors)
    else:
        samples = []
        for i in range(len(arrays[0])):
            first, *others = [x[i] for x in tensors[:own]] + tensors[own:]
            sample = function(THEIRS, first[: None if lengths is None else lengths[i]], *others)
            missing = 0 if lengths is None else len(first) - lengths[i]
            samples.append(torch.cat([sample, sample.new_zeros(missing, *sample.shape[1:])]))
        y = torch.stack(samples)
    dy, directions = rng.normal(size=y.shape), [rng.normal(size=x.shape) for x in arrays]

    def gradients(total):
        options = {"create_graph": True, "materialize_grads": True}
        return torch.autograd.grad(total, tensors, **options)

    first = gradients((y * torch.tensor(dy)).sum())
    total = sum((dx * torch.tensor(v)).sum() for dx, v in zip(first, directions, strict=True))
    second = gradients(total + 0 * y.sum())

    def ours(*traced):
        return function(OURS, *traced)

    arguments = [Batch(x) for x in arrays[:own]] + arrays[own:]
    if lengths is not None:
        is_real = np.arange(arrays[0].shape[1]) < np.array(lengths)[:, None]
        arguments[0] = Batch(np.where(is_real.T, arrays[0].T, np.nan).T, lengths)
    found = [value(ours, *arguments), *derivatives(ours, arguments, dy)]
    found += derivatives(ours, arguments, dy, directions)
    for actual, expected in zip(found, [y, *first, *second], strict=True):
        np.testing.assert_allclose(actual, expected.detach(), rtol=1e-9, atol=1e-10)


def drawn(shapes, own, batch):
    rng = np.random.default_rng(0)
    shapes = [(batch, *shape) if i < own else shape for i, shape in enumerate(shapes)]
    return [np.array(rng.normal(size=shape) / max([4, *shape[-2:]]) ** 0.5) for shape in shapes]


@pytest.mark.parametrize("batch", [None, 1, 19])
@pytest.mark.parametrize("case", CASES)
def test_it_equals_a_loop(case, batch):
    function, own, shapes = CASES[case]
    own = own if batch else 0
    check(function, drawn(shapes, own, batch), own)


def normalizing(m, xs, w, a):
    """Its step is NaN on the zeros that padding becomes."""

    def step(h, x):
        h = m.tanh((h + x / (x * x).sum()) @ w) * a
        return h, h * x

    return m.scan(step, a, xs)[1]


def normalizing_twice(m, xs, w, a):
    def step(h, x):
        h, _ = m.scan(lambda c, _: (m.tanh((c + x / (x * x).sum()) @ w), None), h, None, length=2)
        return h, h

    return m.scan(step, a, xs)[1]


RAGGED = {name: CASES[name] for name in ("gated", "a deep input", "several states", "nested")}
RAGGED |= {"attending": CASES["attending"], "NaN": (normalizing, 1, [(4, 2), (2, 2), (2,)])}
RAGGED["NaN, nested"] = normalizing_twice, *RAGGED["NaN"][1:]


@pytest.mark.parametrize("case", RAGGED)
def test_padding_affects_nothing(case):
    function, own, shapes = RAGGED[case]
    check(function, drawn(shapes, own, 4), own, lengths=[2, 3, 1, 2])


STEPS = [
    lambda m, a, b, w: a + b,
    lambda m, a, b, w: m.sin(a * b),
    lambda m, a, b, w: m.tanh(a @ w),
    lambda m, a, b, w: 1 - a,
    lambda m, a, b, w: m.tanh(a * b.sum()),
    lambda m, a, b, w: m.join([m.split(a, 2)[1], m.split(b, 2)[0]]),
    lambda m, a, b, w: m.scan(lambda c, e: (m.sin(c + e), None), a, w * b)[0],
]
PLACES = st.integers(0, 30)


@given(
    st.lists(st.tuples(st.sampled_from(STEPS), PLACES, PLACES), max_size=6),
    st.lists(PLACES, min_size=1, max_size=3),
    PLACES,
    st.sampled_from([None, [3, 1, 2]]),
)
def test_random_steps(operations, nexts, output, lengths):
    def function(m, xs, own, w, shared):
        def step(state, x):
            values = [shared, own, x, *state]
            for operation, a, b in operations:
                values.append(operation(m, values[a % len(values)], values[b % len(values)], w))
            *after, y = (values[-1 - place % len(values)] for place in [*nexts, output])
            return after, y

        last, ys = m.scan(step, [shared, own, m.zeros(2)][: len(nexts)], xs)
        return m.sin(ys + last[0] * last[-1] + xs)

    check(function, drawn([(3, 2), (2,), (2, 2), (2,)], 2, 3), 2, lengths)


def test_a_constant_first_state_does_not_cut_off_a_captured_weight():
    def last(a):
        return g.scan(lambda c, x: (a * c + x, c), 0.0, np.array([1.0, 2.0, 3.0]))[0]

    assert last(0.5) == 4.25
    assert g.value_and_grad(last)(0.5) == (4.25, 3)
    assert g.grad(g.grad(last))(0.5) == 2
    assert g.jvp(last, 0.5, 1.0) == (4.25, 3)


def test_derivatives_go_to_any_order():
    function = lambda a: g.scan(lambda c, _: (c * a, None), 1.0, None, length=5)[0]  # noqa: E731
    for expected in 5 * 2**4, 20 * 2**3, 60 * 2**2, 120 * 2:
        function = g.grad(function)
        assert function(2.0) == expected


def test_a_step_may_take_gradients():
    rng = np.random.default_rng(0)
    w, start = rng.normal(size=(3, 4)), rng.normal(size=(5, 3))

    def ours(w, start):
        force = g.grad(lambda x: np.tanh(x @ w).sum())
        return np.square(
            g.scan(lambda x, _: (x - 0.1 * force(x), x), start, None, length=4)[1]
        ).sum()

    weights, x, total = (
        torch.tensor(w, requires_grad=True),
        torch.tensor(start, requires_grad=True),
        0,
    )
    for _ in range(4):
        total = total + x.square().sum()
        x = x - 0.1 * torch.autograd.grad(torch.tanh(x @ weights).sum(), x, create_graph=True)[0]
    np.testing.assert_allclose(
        g.grad(ours)(w, start), torch.autograd.grad(total, weights)[0], rtol=1e-10
    )


def test_no_steps_leave_the_state_and_pass_its_gradient():
    def function(first, w, xs):
        last, ys = g.scan(lambda h, x: (np.tanh(h @ w + x), h), first, xs)
        assert ys.shape == (0, 2)
        return last + ys.sum(0)

    arguments = np.array([1.0, 2.0]), np.ones((2, 2)), np.ones((0, 2))
    assert value(function, *arguments).tolist() == function(*arguments).tolist() == [1, 2]
    dfirst, dw, _ = derivatives(function, arguments, np.array([3.0, 4.0]))
    assert dfirst.tolist() == [3, 4]
    assert not dw.any()
