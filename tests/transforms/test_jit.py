from types import SimpleNamespace

import numpy as np
import pytest

import grenade as g
from grenade._transforms import compiling

RNG = np.random.default_rng(0)


@pytest.fixture
def plans(monkeypatch):
    made, make = [], compiling.make_plan
    monkeypatch.setattr(compiling, "make_plan", lambda *given: made.append(1) or make(*given))
    return made


def test_results_keep_their_containers_and_dtypes():
    @g.jit
    def f(x, counts, *, extra):
        found = {"twice": 2 * x, "best": x.argmax(), "big": x > 1, "more": counts + 1}
        return found, [extra["scale"] * x.sum(), None, "text", x.shape[0], np.ones(2, np.float32)]

    x, counts = np.float32([1, 3, 2]), np.uint8([1, 255])
    for _ in range(2):
        found, rest = f(x, counts, extra={"scale": 0.5})
        expected = {"twice": 2 * x, "best": np.int64(1), "big": x > 1, "more": counts + 1}
        for key, array in expected.items():
            np.testing.assert_array_equal(found[key], array, strict=True)
        assert rest[:4] == [3, None, "text", 3]
        assert rest[0].dtype == np.float32
        rest[4] += 1
        assert rest[4].tolist() == [2, 2]


def test_floats_take_the_widest_dtype_of_the_arrays():
    add, single = g.jit(np.add), np.ones(2, np.float32)
    assert add(single, 0.1).dtype == add(0.1, single).dtype == np.float32
    assert add(single, np.ones(2)).dtype == add(0.1, 0.2).dtype == np.float64
    assert add(1, 2) == 3
    assert add(1, 2).dtype == np.int64


def test_none_strings_and_booleans_are_fixed_and_numbers_are_not():
    calls = []

    @g.jit
    def f(x, factor, mode, negate=False, bias=None):
        calls.append(mode)
        y = getattr(np, mode)(x) * factor + (0 if bias is None else bias)
        return -y if negate else y

    x = np.arange(3.0)
    assert f(x, 2.0, "sum") == 6
    traced = len(calls)
    assert f(x, 3.0, "sum") == 9
    assert f(x, 2.0, "max", True) == -4
    assert f(x, 2.0, "max", bias=1.0) == 5
    assert calls.count("sum") <= 2 * traced


class Counter:
    """It hides its count from what looks for captured values."""

    def __init__(self):
        self.append = [].append

    def __len__(self):
        return len(self.append.__self__)


def test_one_trace_serves_every_size():
    calls = Counter()

    @g.jit
    def f(a, b):
        calls.append(1)
        return np.tanh(a @ b).mean(axis=0)

    counts = []
    for rows, depth, columns in (4, 3, 5), (1, 7, 2), (100, 9, 33):
        a, b = RNG.normal(size=(rows, depth)), RNG.normal(size=(depth, columns))
        np.testing.assert_allclose(f(a, b), np.tanh(a @ b).mean(axis=0))
        counts.append(len(calls))
    assert len({*counts}) == 1


LOOKING = [
    lambda x: x if x.shape[0] == 1 else -x,
    lambda x: x if x.shape[1] != 3 else -x,
    lambda x: x * (x.shape in [(2, 3), (1, 1)]),
    lambda x: x if x.shape[0] - 1 else -x,
    lambda x: x / len(x),
    lambda x: x * {3: 2}.get(x.shape[1], 5),
    lambda x: np.squeeze(x),
    lambda x: x[:2, :2],
    lambda x: x[2:],
    lambda x: x[:, 2:],
    lambda x: x[-2:],
    lambda x: np.diff(x, 2, axis=0),
    lambda x: x + np.ones((4, 1))[: x.shape[0]],
    lambda x: np.stack([row.sum() for row in x]),
]


@pytest.mark.parametrize("f", LOOKING)
def test_a_function_that_looks_at_a_size_gets_the_number(f):
    jitted = g.jit(f)
    for shape in (2, 3), (1, 3), (4, 1), (1, 1), (3, 3):
        x = RNG.normal(size=shape)
        np.testing.assert_allclose(jitted(x), f(x), strict=True)


def test_the_caller_s_arrays_are_never_written():
    @g.jit
    def f(x):
        x[0] = 5
        return x

    x = np.zeros(3)
    assert f(x).tolist() == f(x).tolist() == [5, 0, 0]
    assert g.jit(lambda x: f(x) + x)(x).tolist() == [5, 0, 0]
    assert not x.any()


def test_it_follows_what_it_captures():
    settings = {"scale": 2.0}
    f = g.jit(lambda x: x * settings["scale"])
    assert f(np.ones(1)) == f(np.ones(1)) == 2
    settings["scale"] = 3.0
    assert f(np.ones(1)) == 3


def test_as_a_method():
    class Scaler:
        scale = 2.0

        @g.jit
        def scaled(self, x):
            return x * self.scale

    scaler = Scaler()
    assert scaler.scaled(3.0) == 6
    scaler.scale = 3.0
    assert scaler.scaled(3.0) == 9


def test_it_follows_the_functions_that_it_is_given_or_calls():
    settings = {"scale": 2.0}

    @g.custom_gradient
    def scaled(x):
        return x * settings["scale"], lambda dy: (dy * settings["scale"],)

    slope, applied = g.grad(scaled), g.jit(lambda f, x: f(x))

    def plain(x):
        return x * settings["scale"]

    for scale in 2.0, 3.0:
        settings["scale"] = scale
        assert slope(1.0) == applied(plain, 1.0) == scale


def test_what_it_cannot_take_or_give():
    with pytest.raises(TypeError, match="not a SimpleNamespace; a NamedTuple"):
        g.jit(lambda x: SimpleNamespace(a=x))(1.0)
    with pytest.raises(TypeError, match="not a SimpleNamespace; a NamedTuple"):
        g.jit(lambda x: x.a)(SimpleNamespace(a=1.0))
    with pytest.raises(TypeError, match="keeps seed="):
        g.grad(lambda x, seed=1.0: x * seed)(1.0, seed=5)


def test_random_numbers_are_fresh_unless_seeded():
    def f(x):
        return x + g.random_normal(x.shape)

    first, second, x = g.jit(f), g.jit(f), np.zeros(4)
    draws = [first(x) for _ in range(3)]
    assert len({each.tobytes() for each in draws}) == 3
    np.testing.assert_array_equal([second(x) for _ in range(3)], draws)
    np.testing.assert_array_equal(first(x, seed=7), second(x, seed=7))
    np.testing.assert_array_equal(first(x, seed=0), draws[0])


def test_the_same_function_compiles_nothing_again(plans):
    table = np.array([1.0, 2.0, 3.125])

    def f(x):
        return np.sum(np.sin(x) * table)

    x = np.ones(3)
    g.grad(f)(x), g.jvp(f, x, x)
    plans.clear()
    np.testing.assert_allclose(g.grad(f)(x), np.cos(x) * table)
    assert g.jvp(f, x, x)[1] == pytest.approx(np.cos(x) @ table)
    assert not plans
    table[0] = 7
    np.testing.assert_allclose(g.grad(f)(x), np.cos(x) * table)


def test_has_aux():
    def f(x, y):
        return np.sum(x * y), {"best": x.argmax(), "name": "f"}

    x, y = np.array([1.0, 3.0]), np.array([2.0, 4.0])
    gradient, aux = g.grad(f, has_aux=True)(x, y)
    assert (gradient.tolist(), aux) == ([2, 4], {"best": 1, "name": "f"})
    (value, aux), gradient = g.value_and_grad(f, has_aux=True)(x, y)
    assert (value, aux["best"], gradient.tolist()) == (14, 1, [2, 4])
    with pytest.raises(TypeError, match=r"must return \(number, aux\)"):
        g.grad(np.sum, has_aux=True)(x)


def test_vjp_draws_once_for_both_halves():
    x = np.ones(5)
    for call in [lambda f: f, g.jit]:

        def both(x):
            y, pullback = g.vjp(lambda x: x * g.random_normal(5), x)
            y *= 2
            return y, pullback(np.full(5, 2.0))

        np.testing.assert_array_equal(*call(both)(x))


def test_a_custom_gradient_in_a_module_saves(tmp_path):
    @g.custom_gradient
    def rounded(x, scale):
        return np.round(x * scale), lambda dy: (dy * scale, None)

    class Rounds(g.Module):
        def __init__(self):
            self.dense = g.FullyConnected(3, 2)

        def forward(self, x):
            return rounded(self.dense(x), 4.0)

    assert rounded(np.array([0.3]), 4.0) == 1
    net, x = g.Network(3, Rounds(), dtype=np.float64), RNG.normal(size=(5, 3))
    g.save(net, tmp_path / "net")
    for each in net, g.load(tmp_path / "net"):
        gradients = g.grad(lambda net, x: net(x).sum())(each, x)
        np.testing.assert_allclose(gradients["0.dense.weight"], [4 * x.sum(0)] * 2)


def test_mistakes_in_a_custom_gradient():
    def slope(function):
        return g.grad(lambda x: g.custom_gradient(lambda a: function(a, x))(x).sum())(np.ones(3))

    assert slope(lambda a, x: (a * g.stop_gradient(x), lambda dy: (3 * dy,))).tolist() == [3] * 3
    with pytest.raises(TypeError, match="not one of its arguments"):
        slope(lambda a, x: (a * x, lambda dy: (dy,)))
    with pytest.raises(TypeError, match=r"must return \(y, pullback\)"):
        slope(lambda a, x: a)
    with pytest.raises(TypeError, match="must return a tuple"):
        slope(lambda a, x: (a, lambda dy: dy))
    with pytest.raises(g.ShapeError, match=r"shape \(\) for an array of \(3,\)"):
        slope(lambda a, x: (a, lambda dy: (dy.sum(),)))
