"""Writes give NumPy's result through every name and view of an array, or are refused."""

import contextlib
import copy
import functools
import operator

import numpy as np
import pytest
from hypothesis import given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st

import grenade as g
from grenade._plan import make_plan, optimize
from grenade._plan.chains import outline
from grenade._plan.instructions import Loop
from grenade._program.operators import OPERATIONS
from grenade._program.trees import tree_leaves
from grenade._transforms import compiling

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
def test_a_change_through_a_view_is_seen_under_every_way_of_tracing(f):
    x, expected = X.copy(), f(X.copy())
    np.testing.assert_allclose(traced(f)(x), expected)
    assert g.value_and_grad(lambda x: (f(x) ** 2).sum())(x)[0] == pytest.approx((expected**2).sum())
    np.testing.assert_allclose(g.jvp(f, x, x)[0], expected)
    np.testing.assert_array_equal(x, X)


def laplacian(u):
    lap = np.zeros_like(u)
    lap[1:-1] = u[2:] - 2 * u[1:-1] + u[:-2]
    u += 0.1 * lap
    u[0], u[-1] = u[1], 0
    return u


def overlapping(x):
    x[1:] += x[:-1]
    x[:, ::-1] = x * 2
    x[:, [0, 3]] = x[:, [3, 0]]
    return x


def under_masks(x):
    x[x > 9] = -1
    x[x[:, 0] > 1.5, 1:] = x[0, 1:] ** 2
    x[:, x[0] > 2] = x[:, :1]
    x[x[:, 1] > 4, 0] = 7
    x[x.sum() > 0] = x * 2
    return x


def at_traced_places(x):
    x[x[:, 0].argmax()] = x[0] * 3
    x[0, np.argsort(-x[1])[:2]] = x[1, :2]
    row = x[x[:, 0].argmin()]
    row *= 2
    return x


def the_last_of_equals_wins(x):
    x[:, [1, 1, 2, 1]] = x * x
    x[0, np.zeros(4, int, like=x)] = x[1]
    return x


def by_functions(x):
    np.multiply(x, x, out=x)
    np.sum(x, axis=0, out=x[0])
    np.add.at(x, (slice(None), [0, 0, 3]), x[:, 1:])
    np.subtract.at(x[1], [2, 2], 1.5)
    np.copyto(x, 3, where=x > 400)
    np.putmask(x, x < 5, -x)
    np.put_along_axis(x, x.argmax(1)[:, None], 0.5, axis=1)
    x[0].put([1, 2], x[1, :2])
    x[1, :2].fill(x[0, 0])
    x.sort()
    return x


def of_new_arrays(x):
    y = np.ones(x.shape, like=x)
    y[:, 0] = np.arange(x.shape[0], like=x)
    y[:, 1:] = np.eye(3, k=1, like=x)[0] + np.full(3, x[0, 0], like=x) + np.tri(3, like=x)[1]
    y[0, :2] += np.array([x[0, 1], 2], like=x) * np.arange(1, 2, 0.5, like=x)
    np.asarray(y, like=x)[1] += np.ones(4, like=x)
    np.array(y, like=x)[1] += 1
    return y * x


def of_integers(x):
    counts = np.zeros(4, np.uint8, like=x)
    counts[0], counts[1] = 2.9, x[0, 1] + 0.5
    counts[2:] += 200
    counts[3:] += 100
    np.add.at(counts, [0, 0], 1)
    return x * counts


def of_arrays_with_no_axes(x):
    element, total = x[0, 0, ...], np.zeros((), like=x)
    kept = total
    element += 1
    total += element
    return x * kept


def safely_divided(x):
    y = np.divide(1, x - 3, out=np.zeros_like(x), where=x > 4.5)
    return y + np.add(x[0], 1, out=x)


def of_objects(x):
    a, b = x[0, :2]
    return np.array([b, -a, 1, a * b]) * 2 + x + np.zeros_like(np.array([a]))


@pytest.mark.parametrize("shape", [X.shape, ("time", 4)])
@pytest.mark.parametrize(
    "f",
    [
        laplacian,
        overlapping,
        under_masks,
        at_traced_places,
        the_last_of_equals_wins,
        by_functions,
        of_new_arrays,
        of_integers,
        of_arrays_with_no_axes,
        safely_divided,
        of_objects,
    ],
)
def test_writes(f, shape, tmp_path):
    net = traced(f, shape)
    batch = np.stack([X, X[::-1] * 1.1, X[:, ::-1] + 0.3])
    expected = [f(x.copy()) for x in batch]
    np.testing.assert_allclose(net(batch), expected)
    g.save(net, tmp_path / "net")
    np.testing.assert_allclose(g.load(tmp_path / "net")(batch), expected)
    dy, step = np.random.default_rng(0).normal(size=(2, *X.shape))
    x = X + step / 99

    def slope(function):
        return (function(x + 1e-6 * step) - function(x - 1e-6 * step)) / 2e-6

    gradient = g.grad(lambda x: np.sum(f(x) ** 2 * dy))
    expected_slope = slope(lambda x: np.sum(f(x) ** 2 * dy))
    assert np.sum(gradient(x) * step) == pytest.approx(expected_slope, rel=1e-5)
    np.testing.assert_allclose(g.jvp(gradient, x, step)[1], slope(gradient), rtol=1e-4, atol=1e-3)
    if shape[0] == "time":
        padded = np.concatenate([batch, np.full((3, 2, 4), np.nan)], axis=1)
        padded[1, 3] = 0.7
        found = net(padded, lengths=[3, 4, 3])
        for y, x, length in zip(found, padded, [3, 4, 3], strict=True):
            np.testing.assert_allclose(y[:length], f(x[:length].copy()))


@pytest.mark.parametrize("shape", [(3, 3), (5, 2), (2, 4), (2, 2, 2)])
@pytest.mark.parametrize("wrap", [False, True])
def test_fill_diagonal(shape, wrap):
    def f(x):
        np.fill_diagonal(x.T.T, x.ravel()[1:3] * 2, wrap)
        return x

    x = np.random.default_rng(0).normal(size=shape)
    np.testing.assert_array_equal(traced(f, shape)(x), f(x.copy()))


def test_a_reshape_that_numpy_might_copy_is_refused_only_if_the_other_is_read():
    def f(x, reads):
        flat = x.T.reshape(-1)
        flat[0] = 0
        return x if reads else flat

    np.testing.assert_array_equal(traced(lambda x: f(x, False))(X), f(X.copy(), False))
    with pytest.raises(TypeError, match=r"in place \(at .*test_in_place.py:\d+: flat\[0\] = 0"):
        traced(lambda x: f(x, True))


@pytest.mark.parametrize("view", [np.diagonal, lambda x: np.broadcast_to(x, (2, 3, 4))[0]])
def test_what_numpy_makes_read_only_is_so(view):
    with pytest.raises(ValueError, match="read-only"):
        traced(lambda x: operator.iadd(view(x), 1))


def test_parts_steps_and_transformed_functions_have_their_own_copies():
    def spoil(x, other=None):
        x[0] = 0
        if other is not None:
            other[1] = 0
        return x

    def f(x):
        g.Lambda(spoil)(x)
        g.grad(lambda a, b: spoil(a, b).sum())(x, x)
        g.scan(lambda h, row: (spoil(h, row), None), x[0], x)
        return x

    np.testing.assert_array_equal(traced(f)(X), X)
    x = X.copy()
    g.scan(lambda h, row: (spoil(h, row), None), x[0], x)
    np.testing.assert_array_equal(x, X)


def test_a_view_that_a_loop_captures_shows_the_writes_before_it():
    def f(x):
        row = x[0]
        x *= 2
        _, ys = g.scan(lambda h, each: (h, each + row), None, x)
        return ys + row

    np.testing.assert_allclose(traced(f)(X), f(X.copy()))


def test_numpy_s_errors_about_an_array_of_objects_name_like():
    with pytest.raises(TypeError) as caught:
        traced(lambda x: np.sin(np.array([x[0, 0], x[0, 1]])))
    assert "like=" in "".join(caught.value.__notes__)
    with pytest.raises(TypeError, match="like="):
        traced(lambda x: np.array([x[0, 0] > 0, x[0, 1] > 0]).sum())


def test_what_a_numpy_array_shares_cannot_be_changed():
    def held(x):
        chosen = np.where(x[0, 0] > 0, 1.0, x[0, 1])
        both = np.array([chosen, 2.0])
        chosen *= 3
        return both

    for f in held, lambda x: operator.iadd(np.asarray(np.ones(4), like=x), x[0]):
        with pytest.raises(TypeError, match="as a NumPy array holds it"):
            traced(f)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", [float, int])
def test_every_function_shares_memory_as_numpy_s_does(kind):
    def spoiled(function, rest, x):
        x = x.astype(kind)
        for y in tree_leaves(function(x, *rest)):
            if getattr(y, "ndim", 0):
                y[...] = 0
        return x * 1.0

    square, compared = X[:, :3].copy(), 0
    for name in OPERATIONS:
        function = functools.reduce(lambda at, part: getattr(at, part, None), name.split("."), np)
        for rest in (), (0,), (1,), (0, 1), ((3, 3),):
            try:
                expected = spoiled(function, rest, square.copy())
                if np.array_equal(expected, square):
                    continue
                found = traced(functools.partial(spoiled, function, rest), square.shape)(square)
            except (TypeError, ValueError, IndexError, AttributeError, ArithmeticError):
                continue
            np.testing.assert_array_equal(found, expected, f"{name}{rest}")
            compared += 1
    assert compared > 25


def test_an_input_that_nothing_reads_has_a_gradient_of_zeros():
    net = traced(lambda x: np.zeros_like(x) + 1)
    tape, y = net.run_forwards(X)
    assert str(tape._passes.backward)
    assert not net.run_backwards(tape, y)[1].any()


def test_a_layer_and_a_scan_take_an_array_of_objects():
    def f(x):
        def step(y, _):
            return y + 0.1 * np.array([y[1], -y[0]]), np.array([y[0], y[0] * y[1]])

        return g.scan(step, np.array([x[0, 0], x[0, 1]]), None, length=3)[1]

    np.testing.assert_allclose(traced(f)(X), f(X))
    squashed = traced(lambda x: g.Tanh()(np.array([x[0, 0], x[0, 1]])))
    np.testing.assert_allclose(squashed(X), np.tanh(X[0, :2]))


def rows_in_turn(x):
    for i in range(1, len(x)):
        x[i] += np.tanh(x[i - 1] * x[i])
    return x


def rows_of_a_state(x):
    def step(state, scale):
        state[0] += np.tanh(state[1] * scale)
        state[1, ::2] = state[0, 1::2]
        state[state[2].argmax()] = 0.5
        return state, None

    return g.scan(step, x, x[:, 0])[0]


def whole_passes(steps, size):
    """The instructions that go over a whole array."""
    for step in steps:
        if isinstance(step.operation, Loop):
            yield from [*whole_passes(step.operation.body, size)] * step.operation.iterations
        elif step.operation == "chain":
            code = step.arguments["code"]
            if outline(code).cycles >= size * code[1][1]:
                yield step
        elif step.operation != "put_own" and any(each.count >= size for each in step.writes):
            yield step


@pytest.mark.parametrize("f", [rows_in_turn, rows_of_a_state])
@pytest.mark.parametrize("count", [40, 41])
def test_a_write_in_a_loop_does_not_copy_the_array(f, count, monkeypatch):
    x, plans = np.random.default_rng(0).normal(size=(count, 30)), []
    monkeypatch.setattr(compiling, "make_plan", lambda *a: plans.append(a) or make_plan(*a))
    value, gradient = g.value_and_grad(lambda x: np.sum(f(x) ** 2) * x.shape[0].__index__())(x)
    assert value == pytest.approx(np.sum(f(x.copy()) ** 2) * count)
    step = np.cos(x) * 1e-6
    slope = (np.sum(f(x + step) ** 2) - np.sum(f(x - step) ** 2)) / 2 * count
    assert np.sum(gradient * step) == pytest.approx(slope, rel=1e-5)
    assert len([*whole_passes(optimize(*plans[-1]), x.size)]) < 15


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


MAKERS = [
    lambda a: a[1:],
    lambda a: a[:1],
    lambda a: a[::-1],
    lambda a: a[..., ::2],
    lambda a: a[..., 1:],
    lambda a: a[-1],
    lambda a: a[..., 0],
    lambda a: a[None],
    lambda a: a.T,
    lambda a: a.mT,
    lambda a: a.ravel(),
    lambda a: a.reshape(-1),
    lambda a: a.reshape(2, -1),
    lambda a: a.reshape(*a.shape[:-1], -1, 2),
    lambda a: a.flatten(),
    lambda a: np.squeeze(a),
    lambda a: np.flip(a, -1),
    lambda a: np.moveaxis(a, 0, -1),
    lambda a: np.array_split(a, 2, axis=-1)[1],
    lambda a: np.split(a, [2, 1], axis=-1)[2],
    lambda a: list(a)[-1],
    lambda a: np.atleast_2d(a),
    lambda a: np.einsum("ij->ji", a),
    lambda a: np.einsum("i...->...", a),
    lambda a: np.diagonal(a),
    lambda a: np.broadcast_to(a, (2, *a.shape)),
    lambda a: np.real(a),
    lambda a: a.astype(float, copy=False),
    lambda a: np.asarray(a, like=np.zeros_like(a)),
    lambda a: np.diff(a, 0),
    lambda a: a[[0, 0]],
    lambda a: a[..., [1, 0]],
    lambda a: a * 2,
    lambda a: a.copy(),
    lambda a: np.copy(a),
    lambda a: np.zeros_like(a),
    lambda a: np.where(a > 4, a, 1),
    lambda a: np.stack([a, a], axis=-1),
    lambda a: np.concatenate([a, a], axis=-1),
    lambda a: np.roll(a, 1, -1),
    lambda a: np.tile(a, 2),
    lambda a: np.cumsum(a, 0),
    lambda a: np.pad(a, 1),
    lambda a: a @ a.T,
]
WRITES = [
    lambda a, b: operator.iadd(a, 1),
    lambda a, b: operator.imul(a, b),
    lambda a, b: operator.setitem(a, ..., b),
    lambda a, b: operator.setitem(a, 0, b.sum()),
    lambda a, b: operator.setitem(a, (..., -1), 3),
    lambda a, b: operator.setitem(a, slice(1, None), a[:-1]),
    lambda a, b: operator.setitem(a, (..., slice(None, None, -2)), a[..., ::2] + 1),
    lambda a, b: operator.setitem(a, (..., [1, 0, 1]), np.array([5, 6, 7])),
    lambda a, b: operator.setitem(a, a > 5, 2),
    lambda a, b: np.negative(a, out=a),
]
NUMBERS = st.integers(0, 99)
STEPS = st.tuples(NUMBERS, NUMBERS, st.sampled_from(MAKERS) | st.sampled_from(WRITES))


@hypothesis_settings(max_examples=400)
@given(st.lists(STEPS, max_size=10), NUMBERS, st.sampled_from([X.shape, X.shape, ("time", 4)]))
def test_no_program_of_views_and_writes_differs_from_numpy(program, last, shape):
    def run(x, steps):
        arrays = [x]
        for first, second, step in steps:
            a, b = arrays[first % len(arrays)], arrays[second % len(arrays)]
            step(a, b) if step in WRITES else arrays.append(step(a))
        chosen = arrays if last % 2 else [arrays[last // 2 % len(arrays)]]
        return sum(np.sum(np.cos(np.cumsum(np.atleast_1d(a), -1))) for a in chosen)

    valid = []
    for step in program:
        with contextlib.suppress(TypeError, ValueError, IndexError, AttributeError):
            run(X.copy(), [*valid, step])
            valid.append(step)
    try:
        found = traced(lambda x: run(x, valid), shape)(X)
    except (TypeError, ValueError) as error:
        assert shape != X.shape or "may share its memory" in str(error)  # noqa: PT017
        return
    assert found == pytest.approx(run(X.copy(), valid))


@pytest.mark.parametrize("shape", [(1, 5, 4), (40, 33, 35)])
def test_the_gradient_of_a_stencil_in_a_loop(shape):
    def solve(u, rate):
        def step(u, _):
            around = u[:, 2:, 1:-1] + u[:, :-2, 1:-1] + u[:, 1:-1, 2:] + np.sin(u[:, 1:-1, :-2])
            u[:, 1:-1, 1:-1] += rate * (around - 4 * u[:, 1:-1, 1:-1])
            u[:, 0], u[:, -1] = 0, u[:, -2]
            return u, None

        return np.sum(np.cos(g.scan(step, u, None, length=3)[0]))

    u, step = np.random.default_rng(0).normal(size=(2, *shape))
    slope = (solve(u + 1e-6 * step, 0.2) - solve(u - 1e-6 * step, 0.2)) / 2e-6
    assert np.sum(g.grad(solve)(u, 0.2) * step) == pytest.approx(slope, rel=1e-6)
