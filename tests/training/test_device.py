"""Training through PyTorch takes the engine's steps. CUDA is tested where there is one."""

import os
import signal

import numpy as np
import pytest

import grenade as g
from tests.interop.samples import random_program
from tests.networks import random_case

torch = pytest.importorskip("torch")
from torch.utils._python_dispatch import TorchDispatchMode  # noqa: E402
from torch.utils._pytree import tree_leaves  # noqa: E402

COUNT = int(os.environ.get("GRENADE_NETWORKS", "150")) // 3
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
RNG = np.random.default_rng(0)
X, Y, LABELS = RNG.normal(size=(22, 4)), RNG.normal(size=(22, 3)), RNG.integers(3, size=22)
TOKENS = RNG.integers(40, size=(22, 2))


@pytest.fixture(params=["torch:cpu", pytest.param("cuda", marks=needs_cuda)])
def device(request):
    return request.param


def network(shape, *layers):
    return g.Network(shape, *layers, seed=0, dtype=np.float64)


def dense(*middle):
    return network(4, g.FullyConnected(4, 5), *middle, g.Tanh(), g.FullyConnected(5, 3))


def with_table(**settings):
    return network((2,), g.Embedding(40, 3, **settings), g.Flatten(), g.FullyConnected(6, 3))


def assert_close(found, expected):
    assert found.keys() == expected.keys()
    for key in expected:
        np.testing.assert_allclose(found[key], expected[key], 1e-6, 1e-8, err_msg=key)


def assert_alike(found, expected):
    assert found.steps == expected.steps
    assert_close({**found.parameters, **found.buffers}, {**expected.parameters, **expected.buffers})


def both(device, net, optimizer=None, loss=None, **settings):
    arguments = net, optimizer or g.SGD(0.01, momentum=0.5), loss or g.MeanSquaredError()
    return g.Trainer(*arguments, **settings, device=device), g.Trainer(*arguments, **settings)


def assert_same_steps(trainers, *data, **options):
    """Three, so that on CUDA one is run, one is captured and one is replayed."""
    ours, engine = trainers
    for _ in range(3):
        assert ours.step(*data, **options) == pytest.approx(engine.step(*data, **options), 1e-7)
    assert_alike(ours.network, engine.network)
    assert_close(ours.state or {}, engine.state or {})


def assert_same_fit(trainers, *data, callbacks=list, **options):
    options = {"epochs": 3, "batch_size": 8} | options
    assert_close(*(each.fit(*data, callbacks=callbacks(), **options) for each in trainers))
    assert_alike(*(each.network for each in trainers))


def targets_for(net, x, **options):
    return np.random.default_rng(1).normal(size=net.predict(x, **options).shape)


def certain_case(seed):
    cases = (random_case(seed + 1000 * n, dtype=np.float64) for n in range(99))
    return next(case for case in cases if not case.network._ready.spec.is_random)


@pytest.mark.parametrize("seed", range(COUNT))
def test_random_networks(seed, device):
    case = certain_case(seed)
    y = targets_for(case.network, case.x, **case.options)
    assert_same_steps(both(device, case.network, clip_norm=5.0), case.x, y, **case.options)


@pytest.mark.parametrize("seed", range(COUNT))
def test_random_programs(seed, device):
    program, x = random_program(seed)
    net = network(x.shape[1:], Scaled(x.shape[1:]), *program)
    assert_same_steps(both(device, net, clip_norm=1.0), x, targets_for(net, x))


class Scaled(g.Module):
    def __init__(self, shape):
        self.scale = g.Parameter(shape, init=np.ones(shape))

    def forward(self, x):
        return x * self.scale


class _Watching(TorchDispatchMode):
    """Notes the operators that compute with a tensor on the CPU, or that read one's value."""

    def __init__(self):
        super().__init__()
        self.strays = []

    def __torch_dispatch__(self, operator, types, arguments=(), named=None):
        result = operator(*arguments, **named or {})
        tensors = [x for x in tree_leaves([arguments, named, result]) if torch.is_tensor(x)]
        if not all(x.is_meta for x in tensors):
            self.strays.append(operator)
        return result


@pytest.mark.parametrize("seed", range(COUNT))
def test_no_tensor_is_left_on_the_cpu(seed):
    case = random_case(seed)
    trainer = g.Trainer(case.network, g.Adam(0.1), g.MeanSquaredError(), average=0.9, device="meta")
    trainer.step(case.x, targets_for(case.network, case.x, **case.options), **case.options)
    (sized,) = trainer._step._sized.values()
    with _Watching() as watching, torch.no_grad():
        trainer._step._work(sized)
    assert watching.strays == []


class Lion(g.Optimizer):
    def init(self, weight):
        return {"mean": np.zeros_like(weight), "last": np.zeros_like(weight)}

    def update(self, weight, gradient, state, rate, step):
        change = np.tanh(state["mean"] + gradient) + np.mean(gradient**2) + 0.1 * state["last"]
        return weight - rate * change, {"mean": 0.9 * state["mean"] + gradient, "last": weight}


OPTIMIZERS = [
    g.SGD(0.1),
    g.SGD(g.CosineDecay(0.1, 20), momentum=0.9, dampening=0.1, weight_decay=0.1),
    g.LearningParameters(0.1, 0.9, 0.01),
    g.Adam(0.01, amsgrad=True),
    g.AdamW(lambda step: 0.01 / (1 + step)),
    g.RMSProp(0.01, momentum=0.5, centered=True),
    g.SignSGD(0.01),
    g.Signum(0.01),
    g.FTML(0.01),
    g.FTRL(0.1),
    Lion(0.01),
    g.ByParameter(g.Adam(0.01), {"*.bias": g.SGD(0.1), "2.weight": None}),
]


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("optimizer", OPTIMIZERS, ids=lambda each: type(each).__name__)
def test_every_optimizer_with_a_table_and_an_average(optimizer, sparse, device):
    trainers = both(device, with_table(sparse=sparse), optimizer, average=0.8, clip_norm=0.5)
    assert_same_fit(trainers, TOKENS, Y)
    assert_alike(*(each.averaged for each in trainers))


@pytest.mark.parametrize("optimizer", [g.Muon(0.01), g.SOAP(0.01, every=2)], ids=["Muon", "SOAP"])
def test_matrix_rules(optimizer, device):
    trainers = both(device, network(3, g.FullyConnected(3, 3)), optimizer)
    for each in trainers:  # SOAP's first step is of rounding errors, which Adam scales up
        each.fit(X[:, :3], Y, batch_size=11)
        each.network = trainers[0].network
    assert_same_fit(trainers, X[:, :3], Y, batch_size=11)


@pytest.mark.parametrize(
    ("loss", "y"),
    [
        (g.CrossEntropy(), LABELS),
        (g.CrossEntropy(), np.where(LABELS == 1, -100, LABELS)),
        (g.CrossEntropy(label_smoothing=0.1), np.eye(3)[LABELS]),
        (g.CrossEntropy(weight=[1, 2, 3]), LABELS),
        (g.BinaryCrossEntropy(), Y > 0),
        (g.MeanAbsoluteError(), Y),
        (g.loss(lambda output, target: np.mean(np.cosh(output - target))), Y),
    ],
)
@pytest.mark.parametrize("weights", [None, np.arange(22.0) % 3])
def test_losses(loss, y, weights, device):
    assert_same_fit(both(device, dense(), loss=loss), X, y, sample_weight=weights)


def _writes(x):
    y = x.copy()
    y[1:3] = y[:2] ** 2
    y[np.argmax(x)] = 1.0
    return y


def _halves(x):
    return g.while_loop(lambda y: np.sum(y * y) > 0.1, lambda y: y * 0.5, x, max_steps=30)


def _matrices(x):
    a = np.outer(x, np.sin(x + np.arange(5))) + np.diag(np.arange(3.0, 8))
    square, factor = a @ a.T, np.linalg.cholesky(a @ a.T)
    values = np.linalg.eigvalsh(square) / 50 + np.linalg.svd(a)[1] + np.linalg.qr(a)[1][0] ** 2
    scalars = np.linalg.det(a) / 1000 + np.linalg.slogdet(a)[1]
    return (np.linalg.solve(a, x) + factor[-1] + values + scalars + np.linalg.pinv(a)[0]) / 50


def _spectrum(x):
    return np.fft.irfft(np.fft.rfft(np.tile(x, 500)) * np.linspace(0, 1, 1251))[:5]


@g.custom_gradient
def _rounded(x):
    return np.round(x), lambda dy: (2 * dy,)


@pytest.mark.parametrize("function", [_writes, _halves, _matrices, _spectrum, _rounded])
def test_users_code(function, device):
    assert_same_steps(both(device, dense(g.Lambda(function))), X, Y)


def test_an_objective_with_a_nested_gradient_and_a_report(device):
    @g.objective
    def physics(net, x):
        slopes = g.vmap(g.grad(lambda point: np.sum(net(point))))(x)
        g.report("steepest", np.max(slopes))
        return np.mean((slopes - x) ** 2)

    assert_same_fit(both(device, dense(), loss=physics), X)


def test_a_cell_and_attention_in_the_step_of_a_scan(device):
    class Rounds(g.Module):
        def __init__(self):
            self.inner = g.Sequential(g.TransformerBlock(4, 2), g.GRU(4, 4))

        def forward(self, x):
            return g.scan(lambda y, gain: (self.inner(y * gain), gain), x, np.ones(3))[0]

    x = RNG.normal(size=(5, 3, 4))
    assert_same_steps(both(device, network((3, 4), Rounds())), x, -x)


def test_several_outputs_with_an_augmentation(device):
    net = dense(g.Lambda(lambda x: x * (np.argmax(x > 0) + 1)))
    net = network(4, *net, g.Lambda(lambda x: {"size": x, "kind": -x}))
    loss = {"size": g.MeanSquaredError(), "kind": 0.5 * g.CrossEntropy()}
    trainers = both(device, net, loss=loss, augment=lambda x, y: (x[::-1], y))
    assert_same_fit(trainers, X, {"size": Y, "kind": LABELS})


@pytest.mark.parametrize("cell", [g.LSTM, g.GRU])
def test_ragged_sequences(cell, device):
    x = [RNG.normal(size=(1 + n % 5, 4)) for n in range(22)]
    net = network(("time", 4), g.TransformerBlock(4, 2, causal=True), cell(4, 3), g.LastStep())
    assert_same_fit(both(device, net), x, Y)


@pytest.mark.parametrize("form", ["sparse", "dense"])
def test_sparse_products(form, device):
    x = g.Sparse(TOKENS, X[:, :2]) if form == "sparse" else np.eye(40)[TOKENS[:, 0]]
    trainers = both(device, network(40, g.SparseLinear(40, 3)))
    assert_same_fit(trainers, x, Y)
    assert_same_steps(trainers, x, Y)


def test_callbacks_metrics_and_batches(device):
    def callbacks():
        return [g.EarlyStopping(patience=2), g.ReduceOnPlateau(patience=1)]

    trainers = both(device, dense(g.BatchNorm(5)), g.SGD(0.3), average=0.5)
    options = {"validation": (X, -Y), "metrics": ["r2"], "epochs": 6}
    assert_same_fit(trainers, X, Y, callbacks=callbacks, **options)
    assert_same_fit(trainers, [(X[:9], Y[:9]), (X[9:], Y[9:])])
    assert_alike(*(each.averaged for each in trainers))


def test_a_run_moves_between_devices(device, tmp_path):
    ours, engine = both(device, with_table(sparse=True), g.Adam(0.01), average=0.9)
    for place in ("cpu", device, device):
        assert_same_fit((ours, engine), TOKENS, Y)
        ours.save(tmp_path / "run")
        ours = g.Trainer.load(tmp_path / "run", device=place)
        assert ours.device == place
    assert_alike(ours.averaged, engine.averaged)


def test_dropout_draws_afresh_and_its_gradient_draws_alike(device):
    net = network(4000, Scaled((4000,)), g.Dropout(0.25))
    trainer, kept = g.Trainer(net, g.SGD(1.0), g.MeanSquaredError(), device=device), []
    for _ in range(4):
        before = trainer.network.parameters["0.scale"]
        loss = trainer.step(np.ones(4000), np.zeros(4000))
        kept.append(trainer.network.parameters["0.scale"] != before)
        assert loss == pytest.approx(np.mean((kept[-1] * before / 0.75) ** 2))
    np.testing.assert_allclose(np.mean(kept, 1), 0.75, atol=0.03)
    np.testing.assert_allclose(np.corrcoef(kept), np.eye(4), atol=0.07)


@pytest.mark.parametrize(
    ("x", "y", "error"),
    [(0, np.nan, g.DivergenceError), (40, 0, IndexError), (-1, 0, IndexError)],
)
def test_a_step_that_fails_changes_nothing(x, y, error, device):
    trainers = both(device, with_table(sparse=True), g.Adam(0.01), average=0.9)
    tokens, targets = TOKENS.copy(), Y.copy()
    tokens[13, 0], targets[13, 0] = x, y
    messages = []
    for trainer in trainers:
        with pytest.raises(error) as in_fit:
            trainer.fit(tokens, targets, batch_size=4, shuffle=False, epochs=2)
        with pytest.raises(error) as in_step:
            trainer.step(tokens[12:16], targets[12:16])
        messages.append((str(in_fit.value), str(in_step.value)))
        assert trainer.steps == 3
    assert messages[0] == messages[1]
    assert_same_fit(trainers, TOKENS, Y)
    assert_alike(*(each.averaged for each in trainers))


@pytest.mark.parametrize("loss", [g.CrossEntropy(), g.CrossEntropy(label_smoothing=0.1)])
def test_a_label_out_of_range(loss, device):
    with pytest.raises(IndexError, match="label 3 is out of range"):
        both(device, dense(), loss=loss)[0].step(X, LABELS + 1)


def test_an_update_that_overflows_is_not_taken(device):
    trainer = both(device, dense(), g.SGD(1e308))[0]
    with pytest.raises(g.DivergenceError, match="an updated weight"):
        trainer.step(X, 1000 * Y)
    assert_alike(trainer.network, dense())


def test_fit_sends_its_data_once_and_waits_once(device, monkeypatch):
    trainer = both(device, dense())[0]
    own, calls = trainer._step._device, []
    for name in ("read", "write"):
        method = getattr(own, name)
        monkeypatch.setattr(own, name, lambda *given, f=method: calls.append(f) or f(*given))
    trainer.fit(X, Y, batch_size=2, epochs=3)
    assert [each.__name__ for each in calls if each.__name__ == "read"] == ["read"]
    assert len(calls) <= 2  # with the rate


def test_ctrl_c_leaves_a_whole_step(monkeypatch):
    ours, engine = both("torch:cpu", dense())
    where = torch.where

    def interrupted(*arguments, **named):
        if "out" in named:  # a write to the weights
            signal.raise_signal(signal.SIGINT)
        return where(*arguments, **named)

    with monkeypatch.context() as patch:
        patch.setattr(torch, "where", interrupted)
        with pytest.raises(KeyboardInterrupt):
            ours.fit(X, Y, batch_size=4, shuffle=False)
    engine.step(X[:4], Y[:4])
    assert_same_steps((ours, engine), X, Y)


@needs_cuda
def test_a_repeated_shape_is_one_graph():
    trainer = both("cuda", dense())[0]
    trainer.fit(X, Y, batch_size=8, epochs=2)
    assert [each.replay.graph is not None for each in trainer._step._sized.values()] == [True] * 2


def test_what_cannot_run_there_is_refused_by_name():
    class Python(g.CustomLayer):
        def output_shape(self, shape):
            return shape

        def forward(self, x):
            return x, None

        def backward(self, tape, dy):
            return dy, {}

    special = pytest.importorskip("scipy.special")
    with pytest.raises(ValueError, match=r"Python.*cannot run on device='meta'"):
        both("meta", dense(Python()))
    with pytest.raises(ValueError, match=r"Lambda.*cannot run on device='meta': it uses j0"):
        both("meta", dense(g.Lambda(lambda x: special.j0(x))))
    with pytest.raises(ValueError, match="the loss cannot run"):
        both("meta", dense(), loss=lambda output, target, weight: (0.0, output))
    with pytest.raises(ValueError, match="accumulate= cannot"):
        both("meta", dense())[0].fit(X, Y, accumulate=2)
    for absent in ("cuda:99", "abacus"):
        with pytest.raises(ValueError, match=f"cannot use the device '{absent}'"):
            both(absent, dense())


def test_an_infinite_slope_before_a_maximum_and_the_caller_s_autocast():
    root = g.Lambda(lambda h: np.sqrt(np.maximum(h, 0)))
    net = g.Network(4, g.FullyConnected(4, 4), root, seed=0)
    x = np.random.default_rng(0).normal(size=(8, 4))
    ours, theirs = (
        g.Trainer(net, g.SGD(0.1), g.MeanSquaredError(), device=d) for d in ("cpu", "torch:cpu")
    )
    with torch.autocast("cpu"):
        assert theirs.step(x, x) == pytest.approx(ours.step(x, x), rel=1e-5)
    found, expected = (each.network.parameters.to_vector() for each in (theirs, ours))
    np.testing.assert_allclose(found, expected, atol=1e-6)
