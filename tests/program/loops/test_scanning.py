"""What `scan` takes and refuses, traced and on real arrays."""

from collections import namedtuple

import numpy as np
import pytest

import grenade as g
from grenade._plan import Plan
from grenade._plan.instructions import Loop
from tests.engine import not_on_windows, run_python
from tests.program.harness import Batch, Program, value

Pair = namedtuple("Pair", "total largest")
X = np.array([[1.0, 2.0], [5.0, 1.0], [3.0, 4.0]])


@pytest.fixture(params=["traced", "real"])
def run(request):
    return value if request.param == "traced" else lambda function, x: function(x)


def test_trees_come_back_as_they_went_in(run):
    def function(x):
        def step(state, given):
            assert given["nothing"] is None
            after = Pair(state.total + given["x"][0], np.maximum(state.largest, given["x"][1]))
            return after, {"sum": [after.total * given["n"]], "none": None}

        last, ys = g.scan(step, Pair(0, -np.inf), {"x": x, "n": np.arange(3), "nothing": None})
        assert ys["none"] is None
        return np.append(ys["sum"][0], last.largest)

    assert run(function, X).tolist() == [0, 6, 18, 4]


def test_integers_and_booleans_stay_exact(run):
    def function(x):
        def step(state, e):
            count, seen = state
            return (count + 1, seen | (e[0] > 4)), seen

        (count, _), seen = g.scan(step, (2**60, False), x)
        assert seen.dtype == bool
        return count + seen

    assert run(function, X).tolist() == [2**60 + 3, 2**60 + 3, 2**60 + 4]


def test_a_real_loop_keeps_float32_and_copies_each_y():
    def step(total, x):
        total += x
        return total, total

    last, ys = g.scan(step, 0.0, np.ones(3, np.float32))
    assert (last.dtype, ys.dtype, ys.tolist()) == (np.float32, np.float32, [1, 2, 3])
    assert g.scan(step, np.zeros(1), np.ones((3, 1)))[1].tolist() == [[1], [2], [3]]


def test_a_state_that_all_samples_share_becomes_each_ones_own():
    def function(x):
        return g.scan(lambda c, _: ((c[1], c[1] + x), None), (0.0, 1.0), None, length=3)[0][0]

    assert value(function, Batch([1.0, 2.0])).tolist() == [3, 5]


def keep(state, x):
    return state, x


MISTAKES = {
    r"state \(\) becomes \(2,\).*np.zeros\(\(2,\)\)": lambda x: g.scan(
        lambda c, e: (c + e, c), 0.0, x
    ),
    r"state\['h'\] becomes state\['c'\]": lambda x: g.scan(
        lambda c, e: ({"c": e}, e), {"h": x[0]}, x
    ),
    r"state\[0\], state\[1\] becomes state$": lambda x: g.scan(
        lambda c, e: (e, e), (x[0], x[0]), x
    ),
    "state becomes nothing": lambda x: g.scan(lambda c, e: (None, e), x[0], x),
    r"must return \(state, y\)": lambda x: g.scan(lambda c, e: c + e, x[0], x),
    r"xs\[0\] has 3, xs\[1\] 2": lambda x: g.scan(keep, 0, (x, x.T)),
    "xs has 3, length 4": lambda x: g.scan(keep, 0, x, length=4),
    "first axis of xs, which has none": lambda x: g.scan(keep, 0, x[0, 0]),
    "needs length=": lambda x: g.scan(keep, x, None),
    "length must be a whole number": lambda x: g.scan(keep, x, None, length=2.0),
    "not True": lambda x: g.scan(keep, x, None, length=True),
    "steps, not -1": lambda x: g.scan(keep, x, None, length=-1),
    "steps, not 1,000,000,000,000": lambda x: g.scan(keep, x, None, length=10**12),
    "report cannot be in the step": lambda x: g.grad(
        lambda y: g.scan(lambda c, e: (c, g.report("e", e[0])), 0, y)[0]
    )(x),
    "takes a function": lambda x: g.scan(x, x, x),
    "number": lambda x: g.scan(keep, "zero", x),
    "a list of numbers.*np.array": lambda x: g.scan(keep, x, [1, 2, 3]),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_named(run, message):
    with pytest.raises((TypeError, ValueError), match=message):
        run(MISTAKES[message], X)


@pytest.mark.parametrize("use", [lambda kept: kept + 1, lambda kept: kept])
def test_an_array_cannot_escape_its_step(use):
    def function(x):
        kept = []
        g.scan(lambda c, e: (kept.append(c * e) or c, None), x[0], x)
        return use(kept[0])

    with pytest.raises(TypeError, match="as y from a scan's step"):
        g.Network((3, 2), g.Lambda(function))


class Negate(g.CustomLayer):
    def output_shape(self, shape):
        return shape

    def forward(self, x):
        return None, -x

    def backward(self, tape, dy):
        return {}, -dy


class Iterated(g.Module):
    def __init__(self, part):
        self.part = part

    def forward(self, x):
        return g.scan(lambda y, _: (self.part(y), None), x, None, length=2)[0]


@pytest.mark.parametrize(
    ("part", "name"), [(g.BatchNorm(2), "BatchNorm"), (Negate(), "CustomLayer")]
)
def test_what_cannot_be_in_a_step_is_named(part, name):
    with pytest.raises(g.ShapeError, match=rf"{name}.* in the step of a scan: layer 0\.part"):
        g.Network(2, Iterated(part))


@pytest.mark.parametrize("batch", [1, 16])
@pytest.mark.parametrize(
    ("shape", "part"),
    [
        ((2,), g.Sequential(g.Frozen(g.BatchNorm(2)), g.FullyConnected(2, 2), g.Softmax())),
        ((2, 4, 4), g.Sequential(g.Convolution(2, 2, 3, padding="same"), g.Relu())),
    ],
)
def test_layers_in_a_step_learn_as_they_do_unrolled(shape, part, batch):
    class Unrolled(Iterated):
        def forward(self, x):
            return self.part(self.part(x))

    x, target = np.random.default_rng(0).normal(size=(2, batch, *shape))
    looped, unrolled = (
        g.Network(shape, kind(part), seed=0, dtype=np.float64).train(g.SGD(1), x, target)
        for kind in (Iterated, Unrolled)
    )
    np.testing.assert_allclose(looped(x), unrolled(x), rtol=1e-10, atol=1e-12)


def test_an_objective_scans_over_calls_of_its_network():
    def error(loop):
        def objective(net, x, y):
            def step(state, _):
                t, h = state
                return (t + 0.25, h + 0.25 * np.cos(t) * net(h)), h

            (_, last), path = loop(step, (0.0, x), None, length=4)
            return np.mean((last - y) ** 2) + np.mean(path)

        return objective

    def unrolled(step, state, _, length):
        ys = []
        for _ in range(length):
            state, y = step(state, None)
            ys.append(y)
        return state, np.stack(ys)

    layers = g.FullyConnected(2, 8), g.Tanh(), g.FullyConnected(8, 2)
    net, (x, y) = (
        g.Network(2, *layers, seed=0, dtype=np.float64),
        np.random.default_rng(0).normal(size=(2, 9, 2)),
    )
    looped, expected = (g.Trainer(net, g.SGD(1), g.objective(error(f))) for f in (g.scan, unrolled))
    assert looped.step(x, y) == pytest.approx(expected.step(x, y), rel=1e-12)
    np.testing.assert_allclose(looped.network(x), expected.network(x), rtol=1e-10)


def test_scans_nest_only_so_deep():
    def nest(depth, x):
        return (
            g.scan(lambda c, _: (nest(depth - 1, c), None), x, None, length=2)[0]
            if depth
            else x + 1
        )

    assert value(lambda x: nest(8, x), 0.0) == 256
    with pytest.raises(ValueError, match="nest at most 8 deep"):
        value(lambda x: nest(9, x), 0.0)


def test_a_long_line_of_states_is_followed_to_its_end():
    def delayed(x):
        return g.scan(lambda c, e: ((e, *(each + 1 for each in c[:-1])), None), (0.0,) * 300, x)[0][
            -1
        ]

    assert value(delayed, np.arange(305.0)) == 304


def test_weights_are_packed_before_a_loop_whose_samples_threads_share():
    program = Program()
    with program.trace:
        xs, w = program.load(Batch(np.ones((4, 5, 3)))), program.load(np.ones((3, 3)))
        program.store(g.scan(lambda h, x: (np.sin(h @ w + x), h), np.zeros(3), xs)[0])
    plan = Plan(program.instructions())
    (loop,) = [step.operation for step in plan.instructions if isinstance(step.operation, Loop)]
    assert [step.operation for step in loop.body] == ["matmul_repeated", "chain"]
    assert "\nloop iterations=5 samples=batch" in str(plan)
    assert "\n  matmul_repeated" in str(plan)


@not_on_windows("getrusage")
def test_inference_keeps_no_stack_that_nothing_reads():
    source = """
    import resource, numpy as np, grenade as g
    last = g.Lambda(lambda x: g.scan(lambda c, _: (c + 1, c), x, None, length=100_000)[0])
    network, x = g.Network(2000, last), np.zeros(2000)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(network(x)[0], resource.getrusage(resource.RUSAGE_SELF).ru_maxrss < 2 * before)
    """
    assert run_python(source) == "100000.0 True"
