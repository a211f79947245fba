import numpy as np
import pytest
import scipy.sparse

import grenade as g

RNG = np.random.default_rng(0)
X, Y, LABELS = RNG.normal(size=(23, 4)), RNG.normal(size=(23, 3)), RNG.integers(3, size=23)
SEQUENCES, TOKENS = RNG.normal(size=(23, 6, 3)), RNG.integers(30, size=(23, 6))
LENGTHS, WEIGHTS = RNG.integers(7, size=23), RNG.uniform(size=23) * (np.arange(23) > 4)
DENSE = g.FullyConnected(4, 8), g.Tanh(), g.Dropout(0.3), g.FullyConnected(8, 3)
SQUARED = g.MeanSquaredError()


def trainer_of(shape=4, layers=DENSE, loss=SQUARED, optimizer=None, **options):
    net = g.Network(shape, *layers, seed=0, dtype=np.float64)
    return g.Trainer(net, optimizer or g.SGD(0.1), loss, **options)


def assert_same_in_parts(data, fitting=None, **settings):
    """Batches of 11, 11 and 1, so the parts are uneven, and at last too many."""
    whole, in_parts = trainer_of(**settings), trainer_of(**settings)
    fitting = {"epochs": 2, "batch_size": 11, **(fitting or {})}
    expected, found = whole.fit(*data, **fitting), in_parts.fit(*data, accumulate=4, **fitting)
    assert list(found) == list(expected)
    for name in expected:
        np.testing.assert_allclose(found[name], expected[name], rtol=1e-10)
    assert in_parts.steps == whole.steps
    assert (in_parts.network.parameters - whole.network.parameters).norm() < 1e-10
    return whole, in_parts


def test_dropout_clipping_averaging_and_schedules():
    optimizer = g.AdamW(g.CosineDecay(0.05, 9))
    whole, in_parts = assert_same_in_parts((X, Y), optimizer=optimizer, clip_norm=0.2, average=0.9)
    assert (in_parts.averaged.parameters - whole.averaged.parameters).norm() < 1e-10


@g.loss
def traced(output, target):
    g.report("noise", noise := g.random_normal())
    return np.sum((output - target + noise) ** 2)


def with_own_gradient(output, target, weight=None):
    return SQUARED(output, target, weight)


@pytest.mark.parametrize("weights", [None, WEIGHTS])
@pytest.mark.parametrize(
    ("loss", "y"),
    [
        (SQUARED, Y),
        (g.CrossEntropy(weight=[1, 9, 2], label_smoothing=0.1), LABELS),
        (g.CrossEntropy(weight=[1, 9, 0]), LABELS),
        (g.CrossEntropy(weight=[1, 9, 2]), np.eye(3)[LABELS]),
        (g.CrossEntropy(ignore_index=1), LABELS),
        (g.BinaryCrossEntropy(pos_weight=3), Y > 0),
        (0.3 * g.Quantile([0.1, 0.5, 0.9]), Y[:, 0]),
        (traced, Y),
        (with_own_gradient, Y),
    ],
)
def test_losses_and_weights(loss, y, weights):
    assert_same_in_parts((X, y), {"sample_weight": weights, "shuffle": False}, loss=loss)


def test_each_of_several_losses_has_its_own_weights():
    layers = *DENSE, g.Lambda(lambda h: {"kind": h, "value": 2 * h})
    loss = {"kind": g.CrossEntropy(weight=[1, 9, 0]), "value": 0.5 * g.Huber()}
    fitting = {"sample_weight": {"value": WEIGHTS}, "shuffle": False}
    assert_same_in_parts((X, {"kind": LABELS, "value": Y}), fitting, layers=layers, loss=loss)


def test_sequences_and_their_state():
    layers = g.recurrent.LSTM(3, 3), g.TransformerBlock(3, 1, dropout=0.2), g.recurrent.GRU(3, 3)
    settings = {"shape": ("time", 3), "layers": layers}
    whole, in_parts = assert_same_in_parts(
        (SEQUENCES, -SEQUENCES), {"lengths": LENGTHS, "batch_size": 12}, **settings
    )
    assert (whole.state - in_parts.state).norm() < 1e-10
    ragged = [x[: n + 1] for x, n in zip(SEQUENCES, LENGTHS, strict=True)]
    assert_same_in_parts((ragged, ragged), **settings)


def test_a_loader_with_state():
    settings = {"shape": ("time", 3), "layers": [g.recurrent.GRU(3, 3)]}
    state = dict.fromkeys(trainer_of(**settings).network.initial_state(23), Y)
    batches = [{"x": SEQUENCES, "y": SEQUENCES, "state": state}, (SEQUENCES[0],) * 2]
    assert_same_in_parts((batches,), **settings)


@pytest.mark.parametrize("sparse", [False, True])
def test_tables(sparse):
    layers = g.Embedding(30, 3, sparse=sparse), g.Tanh()
    settings = {"shape": ("time",), "layers": layers, "optimizer": g.Adam(0.1), "clip_norm": 0.1}
    fitting = {"lengths": LENGTHS, "sample_weight": WEIGHTS}
    assert_same_in_parts((TOKENS, SEQUENCES), fitting, **settings)


def test_sparse_inputs():
    x = scipy.sparse.csr_array(X * (X > 0.5))
    assert_same_in_parts((x, Y), layers=[g.SparseLinear(4, 3)], optimizer=g.Adam(0.1))


def test_augmentation():
    assert_same_in_parts((X, Y), augment=lambda x, y: (x + g.random_normal(4), y))


def with_reports(net, x, y):
    errors = (net(x) - y[:, None]) ** 2
    g.report("total", errors.sum())
    return {"fit": errors.mean(), "decay": 0.1 * np.sum(net[0].weight ** 2)}


def with_slopes(net, x, y):
    slope = g.grad(lambda x: net(x).sum())
    curvature = g.grad(lambda x: slope(x)[:, 0].mean())
    return np.mean((slope(x)[:, 0] + curvature(x)[:, 1] - y) ** 2)


@pytest.mark.parametrize(
    "function",
    [
        lambda net, x, y: np.mean((net(x)[:, 0] - y) ** 2),
        lambda net, x, y: 0.01 * np.sum(net(x).reshape(-1) ** 2),
        lambda net, x, y: np.sum(net(x) ** 2 / x.shape[0]),
        lambda net, x, y: np.sum(net(x)[:, 0] ** 2 * (y > 0)) / (1 + np.sum(y > 0)),
        lambda net, x, y: np.sqrt(np.mean(net(x) ** 2, axis=0)).sum(),
        lambda net, x, y: g.CrossEntropy(weight=[1, 2, 3])(net(x), y),
        lambda net, x, y: -np.mean(g.log_softmax(net(x)) * g.one_hot(y, 3)),
        lambda net, x, y: g.loss(lambda out, label: -g.log_softmax(out)[label])(net(x), y),
        lambda net, x, y: np.mean((net(x + g.random_normal(x.shape)) @ np.ones((3, 4)) - x) ** 2),
        lambda net, x, y: traced(net(x), x[:, 1:]),
        with_reports,
        with_slopes,
    ],
)
def test_objectives_of_sums_over_samples(function):
    assert_same_in_parts((X, LABELS), loss=g.objective(function))


def test_an_objective_of_moved_images():
    loss, images = g.objective(lambda net, x, y: np.mean((net(x) - y) ** 2)), SEQUENCES[:, None]
    settings = {"shape": (1, 6, 3), "layers": [g.Convolution(1, 1, 1)], "loss": loss}
    assert_same_in_parts((images, -images), augment=[g.RandomShift(1), g.RandomFlip()], **settings)
    settings = {
        "shape": (1, 6, 3),
        "layers": [g.RandomShift(1), g.Flatten(), g.FullyConnected(18, 3)],
    }
    assert_same_in_parts((images, Y), loss=loss, **settings)


def test_smoothed_labels_of_no_weight_are_refused():
    trainer = trainer_of(loss=g.CrossEntropy(weight=[1, 9, 0], label_smoothing=0.1))
    with pytest.raises(ValueError, match="a class of weight 0"):
        trainer.fit(X, LABELS, accumulate=2)


def test_an_objective_of_padded_sequences():
    loss = g.objective(lambda net, x, y: np.mean((net(x) - y) ** 2))
    settings = {"shape": ("time", 3), "layers": [g.recurrent.GRU(3, 3)], "loss": loss}
    assert_same_in_parts((SEQUENCES, -SEQUENCES), {"lengths": LENGTHS + (LENGTHS == 0)}, **settings)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda net, x: np.mean(net(x) @ net(x).T), "mixes the samples"),
        (lambda net, x: np.var(net(x), axis=0).sum(), "mixes the samples"),
        (lambda net, x: np.mean(net(x - x.mean(0))), "mixes the samples"),
        (lambda net, x: np.max(net(x)), "mixes the samples"),
        (lambda net, x: np.mean(net(x) * net(x[::-1])), "mixes the samples"),
        (lambda net, x: np.mean(net(x)[1:]), "mixes the samples"),
        (lambda net, x: net(x)[0, 0], "mixes the samples"),
        (lambda net, x: np.mean(np.cumsum(net(x), 0)), "mixes the samples"),
        (lambda net, x: np.mean(g.softmax(net(x), axis=0) ** 2), "mixes the samples"),
        (lambda net, x: np.mean(net(x).reshape(3, -1).sum(0) ** 2), "mixes the samples"),
        (lambda net, x: np.mean(net(x)[:, 0] * np.arange(len(x))), r"not len\(x\)"),
        (lambda net, x: np.mean(net(x)[:, 0] * g.positions(x)), "mixes the samples"),
        (lambda net, x: np.mean(net(x) * g.random_normal(3)), "numbers that the samples share"),
    ],
)
def test_objectives_that_mix_samples_are_refused(function, message):
    trainer = trainer_of(loss=g.objective(function))
    with pytest.raises(ValueError, match=f"accumulate=2 would change the gradient.*{message}"):
        trainer.fit(X, accumulate=2)
    trainer.fit(X)
    assert trainer.steps == 1


def test_layers_that_mix_samples_are_refused():
    with pytest.raises(ValueError, match=r"layer 0 \(BatchNorm\) normalizes by the whole batch"):
        trainer_of(layers=(g.BatchNorm(4), *DENSE)).fit(X, Y, accumulate=2)
    assert_same_in_parts((X, Y), layers=(g.Frozen(g.BatchNorm(4)), *DENSE))
    trainer = trainer_of(6, [g.Embedding(30, 3, scale_by_frequency=True)])
    with pytest.raises(ValueError, match="scale_by_frequency"):
        trainer.fit(TOKENS, SEQUENCES, accumulate=2)


def test_an_objectives_arrays_must_be_of_one_length():
    loss = g.objective(lambda net, x, y: np.mean(net(x)) * np.mean(y))
    with pytest.raises(g.ShapeError, match="cuts up all the arrays alike"):
        trainer_of(loss=loss).fit([(X, Y[:5])], accumulate=2)


def test_the_network_sees_only_a_part_at_a_time():
    sizes = []

    def counted(output, target):
        sizes.append(len(output))
        return SQUARED(output, target)

    trainer = trainer_of(loss=counted)
    trainer.step(X, Y)
    trainer.fit([(X, Y)], accumulate=4)
    trainer.step(X, Y)
    assert sizes == [23, 5, 6, 6, 6, 23]


def test_a_step_that_diverges_in_its_last_part_changes_nothing():
    trainer, x = trainer_of(), X.copy()
    before, x[22, 1] = trainer.network.parameters, np.nan
    with pytest.raises(g.DivergenceError, match="row 22"):
        trainer.fit(x, Y, accumulate=4, shuffle=False)
    assert (trainer.steps, trainer.network.parameters) == (0, before)


def test_callbacks_may_go_back_save_or_replace_the_network(tmp_path):
    def widen(trainer, history):
        if len(history["loss"]) == 1:
            trainer.network = g.Network(4, g.FullyConnected(4, 3), seed=1, dtype=np.float64)

    assert_same_in_parts((X, Y), {"callbacks": [widen, g.EarlyStopping(3)], "epochs": 4})
    trainer = trainer_of(loss=g.objective(with_reports))
    trainer.fit(X, LABELS, accumulate=3, callbacks=[g.Checkpoint(tmp_path / "latest")])
    loaded = g.Trainer.load(tmp_path / "latest")
    assert loaded.fit(X, LABELS, accumulate=3) == trainer.fit(X, LABELS, accumulate=3)
    assert loaded.network.parameters == trainer.network.parameters


def test_the_count_must_be_positive():
    with pytest.raises(ValueError, match="accumulate"):
        trainer_of().fit(X, Y, accumulate=0)
