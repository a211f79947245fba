"""g.attention, against the same mathematics written out in PyTorch."""

import itertools
import random

import numpy as np
import pytest

import grenade as g
from grenade._base.sizes import TIME, evaluate
from grenade._base.types import INT64
from grenade._plan import Graph, Plan
from grenade._program import Trace, Type, emit
from grenade._program.attending import attend
from grenade._program.primitives.attention import AttendCached, Pattern, Remember
from grenade._program.primitives.rotary import RotaryTable, Rotate
from grenade._program.primitives.sources import load, store
from tests import checks
from tests.engine import DTYPES, assert_close, bits
from tests.networks import Case

torch = pytest.importorskip("torch")


def written_out(q, k, v, *, causal=False, window=None, mask=None, bias=None, scale=None):
    """One sample, in PyTorch."""
    k, v = (x.repeat_interleave(q.shape[1] // k.shape[1], 1) for x in (k, v))
    scores = torch.einsum("qhd,khd->hqk", q, k) * (q.shape[2] ** -0.5 if scale is None else scale)
    behind = torch.arange(len(q))[:, None] - torch.arange(len(k))
    seen = (behind.abs() < (window or 10**9)) & ((behind >= 0) | (not causal))
    seen = seen if mask is None else seen & mask
    scores = scores if bias is None else scores + bias
    return torch.einsum("hqk,khd->qhd", scores.masked_fill(~seen, -1e300).softmax(-1) * seen, v)


class Drawn(g.Module):
    """Its input is cut into q, k, v and any mask or bias that each sample has of its own."""

    def __init__(self, seed):
        rng = random.Random(seed)
        queries, keys = (rng.choice([1, 2, 7, 16, 33, 70, 131]) for _ in range(2))
        self.options = {"scale": rng.choice([None, 0.3, -1])}
        if rng.random() < 0.5:
            keys = queries
            self.options |= {"causal": rng.random() < 0.6, "window": rng.choice([None, 1, 5, 40])}
        key_heads, size = rng.randint(1, 3), rng.choice([1, 3, 8, 20])
        heads, value_size = key_heads * rng.randint(1, 2), rng.choice([size, 5, 16])
        self.shapes = {
            "q": (queries, heads, size),
            "k": (keys, key_heads, size),
            "v": (keys, key_heads, value_size),
        }
        self.shared = {}
        for name in "mask", "bias":
            shape = tuple(n if rng.random() < 0.7 else 1 for n in (heads, queries, keys))
            shape = shape[rng.choice([0, 0, 1, 2]) :]
            if (kind := rng.choice(["none", "own", "shared"])) == "own":
                self.shapes[name] = shape
            elif kind == "shared":
                self.shared[name] = g.Parameter(shape, init=checks.noise(shape, seed))

    @property
    def ends(self):
        return [0, *itertools.accumulate(int(np.prod(shape)) for shape in self.shapes.values())]

    def cut(self, x, shared):
        pairs = zip(self.shapes.items(), itertools.pairwise(self.ends), strict=True)
        arrays = {name: x[a:b].reshape(shape) for (name, shape), (a, b) in pairs} | shared
        return arrays | self.options | ({"mask": arrays["mask"] > -0.5} if "mask" in arrays else {})

    def forward(self, x):
        return g.attention(**self.cut(x, self.shared))


def drawn_case(seed, dtype):
    module = Drawn(seed)
    network = g.Network(module.ends[-1], module, dtype=dtype)
    return module, Case(network, checks.noise((seed % 3 * 4 + 1, module.ends[-1]), seed))


@pytest.mark.parametrize("seed", range(40))
def test_outputs_and_gradients(seed, isa):
    module, (network, x, *_) = drawn_case(seed, DTYPES[seed % 4 > 0])
    given = torch.tensor(x, dtype=torch.float64, requires_grad=True)
    shared = {
        key.split(".")[-1]: torch.tensor(array, dtype=torch.float64, requires_grad=True)
        for key, array in network.parameters.items()
    }
    expected = torch.stack([written_out(**module.cut(sample, shared)) for sample in given])
    dy = checks.noise(expected.shape, 1)
    expected.backward(torch.tensor(dy).double())

    tape, y = network.run_forwards(x)
    found, dx = network.run_backwards(tape, dy)
    assert_close(y, expected.detach())
    assert bits(network(x)) == bits(y)
    assert_close(dx, given.grad)
    if "bias" in shared:
        assert_close(found["0.shared.bias"], shared["bias"].grad, scale=np.abs(dy).sum() / 10)


@pytest.mark.parametrize("seed", range(12))
def test_threads_change_no_bits(seed, threads):
    case, results = drawn_case(seed, "float32")[1], []
    for count in 1, 2, 5:
        threads(count)
        results.append(checks.all_bits(case))
    assert results[0] == results[1] == results[2]


@pytest.mark.parametrize("seed", range(12))
def test_second_derivatives(seed):
    module, (network, x, *_) = drawn_case(seed, "float64")
    x, way = x[0].astype(float), checks.noise(x.shape[1], 1).astype(float)
    shared = {key.split(".")[-1]: array for key, array in network.parameters.items()}
    in_torch = {name: torch.tensor(array) for name, array in shared.items()}
    slope = g.grad(lambda x: np.sum(g.attention(**module.cut(x, shared)) ** 2))
    _, expected = torch.autograd.functional.vhp(
        lambda x: written_out(**module.cut(x, in_torch)).square().sum(),
        *map(torch.tensor, (x, way)),
    )
    assert_close(g.grad(lambda x: slope(x) @ way)(x), expected, 1e-11)


def mean_of_seen(values, **options):
    """With queries and keys of zero."""

    def forward(v):
        zeros = np.zeros_like(v[:, None, None])
        return g.attention(zeros, zeros, v[:, None, None], **options)[:, 0, 0]

    network = g.Network(len(values), g.Lambda(forward))
    tape, y = network.run_forwards(np.array(values, np.float32))
    return y.tolist(), network.run_backwards(tape, np.ones_like(y))[1].tolist()


def test_a_window_counts_the_current_step():
    assert mean_of_seen([1, 2, 3, 4], causal=True, window=2)[0] == [1, 1.5, 2.5, 3.5]
    assert mean_of_seen([1, 2, 3, 7], window=2)[0] == pytest.approx([1.5, 2, 4, 5])


def test_a_query_that_sees_no_key_gives_zeros(isa):
    expected = [2, 0], [0.5, 0.5]
    assert mean_of_seen([1, 3], mask=np.array([[True, True], [False, False]])) == expected
    assert mean_of_seen([1, 3], bias=np.array([[0], [-np.inf]])) == expected


def test_whole_blocks_of_hidden_keys_do_no_harm(isa):
    behind = np.arange(600)[:, None] - np.arange(600)
    for options in {"causal": True, "window": 10}, {"mask": (behind >= 0) & (behind < 10)}:
        y, dv = mean_of_seen(range(600), **options)
        assert np.isfinite([y, dv]).all()
        assert y[-1] == pytest.approx(594.5)


@pytest.mark.parametrize("bias", [1e30, -1e9, np.finfo(np.float32).min])
def test_a_huge_bias_on_every_key_changes_nothing(bias):
    assert mean_of_seen([1, 3], bias=np.full(2, bias)) == ([2, 2], [1, 1])


def operations_of(forward, shape):
    network = g.Network(shape, g.Tanh(), g.Lambda(forward))
    passes = network.run_forwards(np.zeros((2, 5, *shape[1:])))[0]._passes
    steps = passes.forward.instructions + passes.backward.instructions
    return [step.operation for step in steps if "Lambda" in step.place]


@pytest.mark.parametrize(
    "cut",
    [
        lambda x: [part.reshape(-1, 2, 4) for part in np.split(x, 3, axis=-1)],
        lambda x: [x.reshape(-1, 3, 2, 4)[:, i] for i in range(3)],
        lambda x: np.split(x.reshape(-1, 6, 4), [4, 5], axis=1),
    ],
)
def test_parts_of_one_projection_are_not_copied(cut):
    found = operations_of(lambda x: g.attention(*cut(x)), ("time", 24))
    assert found == ["attend", "attend_backward"]


def test_parts_in_another_order_are_still_right():
    def forward(x, attention=g.attention):
        return attention(x[:, 1:2], x[:, :1], x[:, 2:]) + attention(x[:, :1], x[:, 1:2], x[:, 1:2])

    x = checks.noise((5, 3, 4))
    expected = forward(torch.tensor(x).double(), written_out)
    assert_close(g.Network((5, 3, 4), g.Lambda(forward), dtype="float64")(x), expected)


def test_memory_is_linear_in_the_length():
    network = g.Network(("time", 8), g.TransformerBlock(8, 2, causal=True, dropout=0.1))
    passes = network.run_forwards(np.zeros((1, 5, 8)))[0]._passes
    steps = passes.forward.instructions + passes.backward.instructions
    for buffer in {value.buffer for step in steps for value in step.writes}:
        short, long = (evaluate(buffer.count, {"batch": 1, "time": n}) for n in (512, 5120))
        assert long <= 10 * short


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: g.attention(x[:, 0], x, x), g.ShapeError, r"q as \(steps, heads, size\)"),
        (lambda x: g.attention(x, x[..., :2], x), g.ShapeError, "q and k of one size"),
        (lambda x: g.attention(x, x, x[:4]), g.ShapeError, "a value for each key"),
        (lambda x: g.attention(x, x[:, :2], x[:, :2]), g.ShapeError, "cannot share 2 heads"),
        (lambda x: g.attention(x, x[:, :0], x[:, :0]), g.ShapeError, "some fixed number of heads"),
        (lambda x: g.attention(x[:4], x, x, causal=True), g.ShapeError, "one axis of steps"),
        (lambda x: g.attention(x[:4], x, x, window=2), g.ShapeError, "one axis of steps"),
        (lambda x: g.attention(x, x, x, bias=np.ones((5, 4))), g.ShapeError, r"\(3, 5, 5\)"),
        (lambda x: g.attention(x, x, x, mask=np.ones(5)), TypeError, "mask must be booleans"),
        (lambda x: g.attention(x, x, x, bias=np.ones(5, bool)), TypeError, "booleans as mask"),
        (lambda x: g.attention(x, x, x, window=0), ValueError, "window must be at least 1"),
        (lambda x: g.attention(x, x, x, window=1.5), TypeError, "window must be an integer"),
        (lambda x: g.attention(x, x, x, causal="yes"), TypeError, "True or False"),
        (lambda x: g.attention(x, x, x, scale=np.nan), ValueError, "finite number"),
        (lambda x: g.attention(x, x, x, scale="1"), ValueError, "finite number"),
        (lambda x: g.attention(x, x, x, scale=x), ValueError, "one number"),
        (lambda x: g.attention(x, x, None), TypeError, "an array or a number"),
    ],
)
def test_mistakes_are_named(call, error, message):
    with pytest.raises(error, match=message):
        g.Network((5, 3, 4), g.Lambda(call))


def test_it_is_for_traced_code():
    with pytest.raises(TypeError, match="traced code"):
        g.attention(*np.zeros((3, 5, 2, 4)))


def cached_attention(pattern, batch, capacity, dtype):
    """A function that takes the next steps of q, k and v side by side, and rotates q and k."""
    samples, cached = (batch,), (pattern.key_heads, capacity, pattern.size + pattern.value_size)
    with Trace(dtype := np.dtype(dtype)) as trace:
        x = load("x", Type((TIME, sum(pattern.widths)), dtype, samples))
        past = load("cache", Type(cached, dtype, samples)), load("position", Type((), INT64))
        x = Rotate(pattern.heads + pattern.key_heads)(x, RotaryTable(TIME, pattern.size)(past[1]))
        store("y", AttendCached(pattern)(x, None, None, *past))
        Remember(pattern).outputs(x, None, None, *past)
    emit(trace.equations, graph := Graph(dtype))
    plan, cache = Plan(graph.instructions), np.full((batch, *cached), np.nan, dtype)

    def feed(x, position):
        ports = {"x": np.array(x, dtype), "time": x.shape[1], "cache": cache}
        plan.run(ports := ports | {"position": np.array([position])})
        return ports["y"].reshape(batch, x.shape[1], -1)

    return feed


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("window", "capacity"), [(None, 250), (1, 0), (2, 1), (7, 6), (40, 50)])
@pytest.mark.parametrize("size", [6, 16])
def test_a_cache_gives_what_the_whole_sequence_does(window, capacity, size, dtype, isa):
    def whole(x):
        q, k, v = np.split(x.reshape(-1, 8, size), [4, 6], axis=1)
        return attend(q, k, v, causal=True, window=window, rotary_base=1e4).reshape(-1, 4 * size)

    class Whole(g.Layer):
        _kind_name = "Whole"  # as a built-in layer, which may call primitives

        def forward(self, x):
            return whole(x)

    x, cuts = checks.noise((3, 250, 8 * size)), [0, 1, 2, 4, 7, 8, 45, 46, 47, 180, 181, 250]
    feed = cached_attention(Pattern(4, 2, size, size, size**-0.5, True, window), 3, capacity, dtype)
    found = [feed(x[:, start:stop], start) for start, stop in itertools.pairwise(cuts)]
    expected = g.Network(x.shape[1:], Whole(), dtype="float64")(x)
    assert_close(np.concatenate(found, 1), expected)


def test_a_cache_that_has_lost_steps_is_refused():
    feed = cached_attention(Pattern(1, 1, 2, 2, 1.0, True), 1, 4, "float32")
    with pytest.raises(g.RangeError, match="holds only 4 steps"):
        feed(np.zeros((1, 1, 6)), 5)


def test_rotary_angles_do_not_drift(isa):
    feed, x = (
        cached_attention(Pattern(1, 1, 8, 8, 1.0, True, 4), 1, 3, "float32"),
        checks.noise((1, 9, 24)),
    )
    first = feed(x, 0)[:, 3:]
    for position in 200_000, 10**9:
        assert_close(feed(x, position)[:, 3:], first, 1e-5)
