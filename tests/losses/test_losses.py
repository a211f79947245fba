import numpy as np
import pytest

import grenade as g
from tests import oracle
from tests.checks import noise
from tests.engine import DTYPES, assert_close

CLASSES = 11
SOME = tuple(np.linspace(0.5, 2, CLASSES))
SMOOTH = {"weight": SOME, "label_smoothing": 0.2}
LOSSES = [  # the loss, its kind of target, and the same with `torch.nn.functional` as f
    (g.MeanSquaredError(), "values", lambda f, y, t: f.mse_loss(y, t)),
    (g.MeanAbsoluteError(), "values", lambda f, y, t: f.l1_loss(y, t)),
    (g.Huber(delta=0.7), "values", lambda f, y, t: f.huber_loss(y, t, delta=0.7)),
    (g.BinaryCrossEntropy(), "shares", lambda f, y, t: f.binary_cross_entropy_with_logits(y, t)),
    (g.BinaryCrossEntropy(pos_weight=SOME), "shares",
     lambda f, y, t: f.binary_cross_entropy_with_logits(y, t, pos_weight=y.new(SOME))),
    (g.BinaryCrossEntropy(from_logits=False), "shares",
     lambda f, y, t: f.binary_cross_entropy(y, t)),
    (g.CrossEntropy(), "labels", lambda f, y, t: f.cross_entropy(y, t)),
    (g.CrossEntropy(), "shares", lambda f, y, t: f.cross_entropy(y, t)),
    (g.CrossEntropy(from_logits=False), "labels", lambda f, y, t: f.nll_loss(y.log(), t)),
    (g.CrossEntropy(ignore_index=2, **SMOOTH), "labels",
     lambda f, y, t: f.cross_entropy(y, t, y.new(SOME), ignore_index=2, label_smoothing=0.2)),
    (g.CrossEntropy(**SMOOTH), "shares",
     lambda f, y, t: f.cross_entropy(y, t, y.new(SOME), label_smoothing=0.2)),
]  # fmt: skip
each_loss = pytest.mark.parametrize(
    ("loss", "kind", "in_torch"), LOSSES, ids=[f"{row[0]!r:.18} {row[1]}" for row in LOSSES]
)


def data_for(loss, kind, leading, dtype="float64"):
    rng, shape = np.random.default_rng(0), (*leading, CLASSES)
    is_free = getattr(loss, "from_logits", True)
    y = 3 * rng.normal(size=shape) if is_free else rng.uniform(0.01, 0.99, shape)
    targets = {
        "values": rng.normal(size=shape).astype(dtype),
        "shares": rng.dirichlet(np.ones(CLASSES), leading).astype(dtype),
        "labels": rng.integers(CLASSES, size=leading),
    }
    return y.astype(dtype), targets[kind]


@each_loss
def test_pytorch(loss, kind, in_torch):
    torch = pytest.importorskip("torch")
    y, target = data_for(loss, kind, (40,))
    given = torch.tensor(y, requires_grad=True)
    expected = in_torch(torch.nn.functional, given, torch.tensor(target))
    expected.backward()
    value, gradient = loss(y, target)
    assert value == pytest.approx(expected.item(), rel=1e-12)
    assert_close(gradient, given.grad)


@each_loss
@pytest.mark.parametrize("dtype", DTYPES)
def test_weighted_means_match_the_oracle(loss, kind, in_torch, dtype, isa):
    for leading, axes in [((), 0), ((5,), 0), ((37,), 1), ((6, 3), 1), ((6, 3), 2), ((3000,), 1)]:
        y, target = data_for(loss, kind, leading, dtype)
        weight = [np.random.default_rng(1).integers(3, size=leading[:axes])] if axes else []
        (value, gradient), expected = (
            loss(y, target, *weight),
            oracle.loss(loss, y, target, *weight),
        )
        assert (type(value), gradient.dtype) == (float, dtype)
        assert_close(np.array(value, dtype), expected[0])
        assert_close(gradient, expected[1], scale=np.abs(expected[1]).max())


@each_loss
def test_what_has_no_weight_is_not_looked_at(loss, kind, in_torch, isa):
    y, target = data_for(loss, kind, (9,))
    expected = loss(y[1:], target[1:])
    y[0], target[0] = np.nan, -7 if kind == "labels" else np.nan
    value, gradient = loss(y, target, np.arange(9) > 0)
    assert value == pytest.approx(expected[0])
    assert_close(gradient, np.vstack([np.zeros(CLASSES), expected[1]]))
    value, gradient = loss(y, target, np.zeros(9))
    assert (value, gradient.any()) == (0, False)


@each_loss
def test_nan_propagates(loss, kind, in_torch, isa):
    y, target = data_for(loss, kind, (9,))
    y[0] = np.nan
    assert np.isnan(loss(y, target)[0])


@each_loss
def test_threads_do_not_change_a_bit(loss, kind, in_torch, threads):
    y, target = data_for(loss, kind, (20_000,), "float32")
    values = set()
    for count in (1, 2, 3, 8):
        threads(count)
        values.add(loss(y, target)[0])
    assert len(values) == 1


@pytest.mark.parametrize("from_logits", [True, False])
@pytest.mark.parametrize(
    ("last", "kind"), [(g.Softmax(), g.CrossEntropy), (g.Logit(), g.BinaryCrossEntropy)], ids=repr
)
def test_a_final_squashing_layer_is_joined_to_the_loss(last, kind, from_logits):
    bare = g.Network(3, g.FullyConnected(3, 4), seed=0)
    x, target = 300 * noise((5, 3)), np.eye(4)[[0, 1, 2, 3, 0]]
    expected, loss = bare.back_propagate(x, target, kind()), kind(from_logits=from_logits)
    for network in (g.Network(3, bare[0], last), g.Network(3, g.Sequential(bare[0], last))):
        gradients = network.back_propagate(x, target, loss)
        assert_close(gradients.to_vector(), expected.to_vector())
        assert gradients.loss == expected.loss == g.Trainer(network, g.SGD(1), loss).step(x, target)


def test_with_no_loss_the_difference_is_sent_back_averaged_over_the_batch():
    network, x, target = (
        g.Network(3, g.FullyConnected(3, 2), g.Logit()),
        noise((5, 3)),
        noise((5, 2)),
    )
    tape, y = network.run_forwards(x)
    gradients = network.back_propagate(x, target)
    assert_close(gradients, network.run_gradient(tape, y - target)[0] / 5)
    assert gradients.loss == pytest.approx(((y - target) ** 2).sum() / 10)


def test_a_users_loss_sees_real_steps_only():
    network, seen = g.Network(("time", 3), g.GRU(3, 2), seed=0), []
    x, target = noise((2, 4, 3)), noise((2, 4, 2))
    options = {"lengths": [4, 1], "sample_weight": [1, 3]}

    def squared(output, target, weight=None):
        seen.append((output.shape, list(weight)))
        return g.MeanSquaredError()(output, target, weight)

    found = network.back_propagate(x, target, squared, **options)
    expected = network.back_propagate(x, target, g.MeanSquaredError(), **options)
    assert seen == [((5, 2), [1, 1, 1, 1, 3])]
    assert found.loss == pytest.approx(expected.loss)
    assert_close(found, expected)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: g.CrossEntropy()(np.ones((2, 3)), [0, 3]), IndexError, "3 is out of range"),
        (lambda: g.CrossEntropy()(np.ones((2, 3)), [0, -1]), IndexError, "-1 is out of range"),
        (lambda: g.CrossEntropy()(np.ones((2, 3)), [0, 2**32]), IndexError, "4294967296"),
        (lambda: g.CrossEntropy()(np.ones((2, 3)), [0, 0.5]), ValueError, "whole numbers"),
        (lambda: g.CrossEntropy()(np.ones((2, 3)), [[0], [1]]), g.ShapeError, r"target\[..., 0\]"),
        (lambda: g.CrossEntropy(weight=[1, 2])(np.ones(3), 0), g.ShapeError, "2 values"),
        (lambda: g.CrossEntropy(label_smoothing=2), ValueError, "label_smoothing"),
        (lambda: g.Huber(delta=0), ValueError, "delta"),
        (lambda: g.Huber()(np.ones((2, 3)), np.ones(3)), g.ShapeError, r"\(3,\).*\(2, 3\)"),
        (lambda: g.Huber()(np.ones((2, 3)), [0, 1]), g.ShapeError, "use CrossEntropy"),
        (lambda: g.Huber()(np.ones((2, 3)), np.ones((2, 3)), [1, -1]), ValueError, "negative"),
        (lambda: g.Huber()(np.ones((2, 3)), np.ones((2, 3)), [1, 1, 1]), g.ShapeError, "weights"),
        (lambda: g.BinaryCrossEntropy()([0.5], [2]), ValueError, "0 to 1"),
        (lambda: g.BinaryCrossEntropy(from_logits=False)([2.0], [1]), ValueError, "0 to 1"),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize(
    ("answer", "error"), [(1.0, TypeError), ((np.ones(2), 0), TypeError), ((1, [1]), g.ShapeError)]
)
def test_a_users_loss_with_a_wrong_answer_is_named(answer, error):
    def mine(output, target):
        return answer

    with pytest.raises(error, match="the loss mine"):
        g.Network(2, g.Tanh()).back_propagate(np.ones((3, 2)), np.ones((3, 2)), mine)


def plain_squared(output, target):
    return np.mean((output - target) ** 2), 2 * (output - target) / output.size


def test_a_users_loss_gets_a_flat_target_as_a_column():
    gradients = g.Network(1, g.Trivial()).back_propagate([[0], [4]], [0, 4], plain_squared)
    assert gradients.loss == 0


@pytest.mark.parametrize("shape", [(), (2,), (1, 2)])
def test_a_users_loss_needs_a_target_for_each_sample(shape):
    with pytest.raises(g.ShapeError, match=r"the target has shape .*the output has \(3, 2\)"):
        g.Network(2, g.Tanh()).back_propagate(np.ones((3, 2)), np.ones(shape), plain_squared)


def test_a_users_loss_cannot_alter_the_callers_arrays():
    def in_place(output, target, weight):
        target -= output
        weight /= weight.sum()
        return 0.0, -target

    target, weight = np.ones((3, 2), np.float32), np.ones(3, np.float32)
    g.Network(2, g.Tanh()).back_propagate(np.ones((3, 2)), target, in_place, sample_weight=weight)
    assert (target == 1).all()
    assert (weight == 1).all()


def test_a_class_given_as_the_loss_is_pointed_out():
    with pytest.raises(TypeError, match=r"did you mean Huber\(\)"):
        g.Network(2, g.Tanh()).back_propagate([1, 2], [1, 2], g.Huber)
