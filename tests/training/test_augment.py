import pickle

import numpy as np
import pytest

import grenade as g

RNG = np.random.default_rng(0)
X, Y, LABELS = RNG.normal(size=(24, 4)), RNG.normal(size=(24, 3)), RNG.integers(3, size=24)
IMAGES, MASKS = RNG.normal(size=(24, 1, 4, 5)), RNG.integers(3, size=(24, 4, 5))
SEQUENCES, LENGTHS = RNG.normal(size=(24, 6, 4)), RNG.integers(1, 7, size=24)
MOVES = [g.RandomFlip(), g.RandomShift(1)]
SQUARED = g.MeanSquaredError()


def network(shape, *layers):
    return g.Network(shape, *layers, seed=0, dtype=np.float64)


DENSE = network(4, g.FullyConnected(4, 3))
SEGMENTER = network((1, 4, 5), g.Convolution(1, 3, 1))
OVER_TIME = network(("time", 4), g.FullyConnected(4, 3))


def trainer_of(net, loss=SQUARED, augment=None, **options):
    return g.Trainer(net, g.SGD(0.1), loss, augment=augment, **options)


def assert_as_on(net, loss, augment, data, varied, **options):
    """Training on augmented data is training on the `varied` data."""
    ours, plain = trainer_of(net, loss, augment), trainer_of(net, loss)
    assert ours.evaluate(*data, **options) == pytest.approx(
        plain.evaluate(*data, **options), nan_ok=True
    )
    for _ in range(2):
        assert ours.step(*data, **options) == pytest.approx(plain.step(*varied, **options))
    ours.fit(*data, epochs=2, batch_size=7, **options)
    plain.fit(*varied, epochs=2, batch_size=7, **options)
    assert (ours.network.parameters - plain.network.parameters).norm() < 1e-10


def noisy(x, y):
    return x + 0.1 * g.random_normal(x.shape), y


@g.loss
def squared(output, target):
    return np.mean((output - target) ** 2)


@g.objective
def whole_batch(net, x, y):
    return np.mean((net(x) - y) ** 2)


@pytest.mark.parametrize("loss", [SQUARED, squared, whole_batch])
def test_a_function_changes_each_sample_in_training_only(loss):
    def turned(x, y):
        return x[::-1], y * x[0]

    assert_as_on(DENSE, loss, turned, (X, Y), (X[:, ::-1], Y * X[:, :1]))


def test_labels_weights_and_one_sample():
    def rolled(x, label):
        x[0] = 0
        return x, (label + 1) % 3

    varied, loss = (X * [0, 1, 1, 1], (LABELS + 1) % 3), g.CrossEntropy()
    assert_as_on(DENSE, loss, rolled, (X, LABELS), varied, sample_weight=RNG.uniform(size=24))
    expected = trainer_of(DENSE, loss).step(varied[0][0], varied[1][0])
    assert trainer_of(DENSE, loss, rolled).step(X[0], LABELS[0]) == pytest.approx(expected)


def test_a_target_has_the_shape_that_it_was_given():
    net, y = network(4, g.FullyConnected(4, 1)), Y[:, 0]
    assert_as_on(net, SQUARED, lambda x, y: (x, y + x[0]), (X, y), (X, y + X[:, 0]))
    trainer = trainer_of(net, SQUARED, lambda x, y: (x, y + y.ndim))
    for given in y, y, y[:, None], y:
        expected = trainer.evaluate(X, y + given.ndim - 1)["loss"]
        assert trainer.step(X, given) == pytest.approx(expected)
    assert_as_on(net, squared, lambda x, y: (x, y / 2), (X, LABELS), (X, LABELS / 2))


def test_dicts():
    net = network({"a": 4, "b": 3}, Heads())
    loss, data = {"u": SQUARED, "v": g.CrossEntropy()}, ({"a": X, "b": Y}, {"u": Y, "v": LABELS})

    def varied(x, y):
        return {"a": -x["a"], "b": x["b"]}, {"u": y["u"] * 2, "v": 2 - y["v"]}

    assert_as_on(net, loss, varied, data, varied(*data))


class Heads(g.Module):
    def __init__(self):
        self.dense = g.FullyConnected(4, 3)

    def forward(self, x):
        return {"u": self.dense(x["a"]), "v": self.dense(x["a"]) + x["b"]}


@pytest.mark.parametrize("loss", [SQUARED, squared, whole_batch])
def test_only_the_real_steps_are_seen(loss):
    is_real = (np.arange(6) < LENGTHS[:, None])[..., None]
    x = np.where(is_real, SEQUENCES, np.nan)
    centred = x - np.nanmean(x, 1, keepdims=True)
    turned = np.array([np.r_[a[:n][::-1], a[n:]] for a, n in zip(x, LENGTHS, strict=True)])

    def varied(x, y):
        return x - x.mean(0), y[::-1]

    data = (x, x[..., :3]), (centred, turned[..., :3])
    assert_as_on(OVER_TIME, loss, varied, *data, lengths=LENGTHS)


def test_indices_stay_exact():
    net = g.Network(("time",), g.Embedding(9, 3, sparse=True), seed=0)
    tokens, y = RNG.integers(9, size=(24, 6)), SEQUENCES[..., :3]

    def hidden(x, y):
        assert x.dtype == np.int64
        return np.where(x > 5, 0, x), y

    varied = np.where(tokens > 5, 0, tokens), y
    assert_as_on(net, SQUARED, hidden, (tokens, y), varied, lengths=LENGTHS)


def test_an_objective_without_targets():
    @g.objective
    def small(net, x):
        return np.mean(net(x) ** 2)

    assert_as_on(
        DENSE,
        small,
        lambda x, y: (x / 2, y),
        (LABELS[:, None] + [0, 1, 2, 3],),
        (LABELS[:, None] / 2 + [0, 0.5, 1, 1.5],),
    )


def test_each_sample_and_step_draws_anew_from_the_seed():
    def drawn(x, y):
        g.report("mean", u := g.random_uniform())
        g.report("square", u * u)
        return x, y

    def draws(seed):
        x, y = np.zeros((4000, 4)), np.zeros((4000, 3))
        return trainer_of(DENSE, SQUARED, drawn, seed=seed).fit(x, y, epochs=3, batch_size=4000)

    assert draws(1) == draws(1) != draws(2)
    assert len({*draws(1)["mean"]}) == 3
    np.testing.assert_allclose(draws(1)["square"], 1 / 3, atol=0.02)


def test_it_draws_apart_from_the_loss():
    @g.loss
    def gap(output, target):
        return np.sum(output) * 0 + (target[0] - g.random_uniform()) ** 2

    assert trainer_of(DENSE, gap, lambda x, y: (x, y * 0 + g.random_uniform())).step(X, Y) > 0.05


def test_a_captured_value_may_change():
    settings = {"scale": 1.0}
    trainer = trainer_of(DENSE, SQUARED, lambda x, y: (x * settings["scale"], y))
    trainer.step(X, Y)
    settings["scale"] = 0.0
    expected = trainer.evaluate(0 * X, Y)["loss"]
    assert trainer.step(X, Y) == pytest.approx(expected)


def scaled(shape, *layers):
    """A network whose output is its input, times one weight that starts at 1."""
    net = network(shape, g.Convolution(1, 1, 1), *layers)
    return net.with_parameters({"0.weight": np.ones((1, 1, 1, 1)), "0.bias": [0]})


@pytest.mark.parametrize("loss", [SQUARED, squared, whole_batch])
@pytest.mark.parametrize("moves", [MOVES, MOVES[:1], MOVES[1:]])
def test_images_and_targets_move_alike(loss, moves):
    assert trainer_of(scaled((1, 4, 5)), loss, moves).step(IMAGES, IMAGES) == 0
    left = scaled((1, 4, 5), g.Lambda(lambda x: x[0, 1:3, 1].sum(keepdims=True)))
    assert trainer_of(left, loss, moves).step(IMAGES, left(IMAGES)) > 0.1


@pytest.mark.parametrize("axis", [0, -1])
def test_class_masks_and_their_weights_move_too(axis):
    def logits(x):
        return -50 * np.moveaxis((x - np.arange(3)[:, None, None]) ** 2, 0, axis)

    net, x = scaled((1, 4, 5), g.Lambda(logits)), MASKS[:, None]
    trainer = trainer_of(net, g.CrossEntropy(axis=axis), MOVES)
    assert trainer.step(x, MASKS) < 1e-9
    assert trainer.step(x, np.moveaxis(np.eye(3)[MASKS], -1, axis or 1)) < 1e-9
    is_right = RNG.uniform(size=MASKS.shape) < 0.5
    assert trainer.step(x, np.where(is_right, MASKS, 2 - MASKS), sample_weight=is_right) < 1e-9
    assert trainer.step(x, np.where(is_right, MASKS, -100)) < 1e-9
    assert trainer.step(x, 2 - MASKS) > 1


def test_masks_of_booleans_and_a_dict_of_inputs():
    @g.loss
    def wrong(output, target):
        return np.sum((output["mask"] - target["mask"]) ** 2) + 0 * target["kind"]

    net = network({"image": (1, 4, 5), "depth": (4, 5), "size": 3}, Joined())
    x = {"image": MASKS[:, None] == 1, "depth": MASKS == 2, "size": Y}
    assert trainer_of(net, wrong, MOVES).step(x, {"mask": MASKS > 0, "kind": LABELS}) == 0


class Joined(g.Module):
    def __init__(self):
        self.dense = g.FullyConnected(3, 1)

    def forward(self, x):
        return {"mask": x["image"][0] + x["depth"] + 0 * self.dense(x["size"])}


def test_labels_of_whole_images_stay():
    net = network((1, 4, 5), g.Convolution(1, 3, 1), g.GlobalAveragePooling(), g.Flatten())
    assert_as_on(net, g.CrossEntropy(), MOVES[:1], (IMAGES, LABELS), (IMAGES, LABELS))


@pytest.mark.parametrize(
    "layers", [[g.Pooling(2)], [g.Flatten()], [g.Flatten(), g.FullyConnected(20, 20)]]
)
def test_a_target_whose_pixels_cannot_follow_is_refused(layers):
    net = network((1, 4, 5), g.Convolution(1, 1, 1), *layers)
    with pytest.raises(g.ShapeError, match=r"cannot move those of y.*augment=f"):
        trainer_of(net, SQUARED, MOVES).step(IMAGES, net(IMAGES))


def test_so_is_an_objectives_larger_target():
    net = network((1, 4, 5), g.Deconvolution(1, 1, 2, stride=2))
    with pytest.raises(g.ShapeError, match="cannot move those of y"):
        trainer_of(net, whole_batch, MOVES).step(IMAGES, net(IMAGES))


CASES = [
    (DENSE, SQUARED, noisy, (X, Y)),
    (DENSE, g.CrossEntropy(), noisy, (X, LABELS)),
    (DENSE, whole_batch, noisy, (X, Y)),
    (OVER_TIME, squared, noisy, ([*SEQUENCES], SEQUENCES[..., :3])),
    (SEGMENTER, g.CrossEntropy(axis=0), MOVES, (IMAGES, MASKS)),
]


@pytest.mark.parametrize(("net", "loss", "augment", "data"), CASES)
def test_it_resumes_exactly_without_its_code(tmp_path, net, loss, augment, data):
    trainer, path = trainer_of(net, loss, augment), tmp_path / "trainer"
    trainer.fit(*data, batch_size=8, callbacks=[g.Checkpoint(path)])
    g.Trainer.load(path).save(path)
    others = [g.Trainer.load(path), pickle.loads(pickle.dumps(trainer))]
    others.append(pickle.loads(pickle.dumps(others[0])))
    without = g.Trainer.load(path, augment=[])
    for each in trainer, without, *others:
        each.fit(*data, batch_size=5, epochs=2)
    assert all(each.network.parameters == trainer.network.parameters for each in others)
    assert without.network.parameters != trainer.network.parameters


@pytest.mark.parametrize(("net", "loss", "augment", "data"), CASES[:2] + CASES[3:])
def test_it_can_be_saved_before_any_step(tmp_path, net, loss, augment, data):
    trainer = trainer_of(net, loss, augment)
    trainer.save(tmp_path / "trainer")
    assert g.Trainer.load(tmp_path / "trainer").step(*data) == trainer.step(*data)


def test_a_function_that_was_never_traced_must_be_handed_over(tmp_path):
    def by_name(x, y):
        return x, {"value": y["value"] + 1}

    trainer_of(DENSE, SQUARED, by_name).save(tmp_path / "trainer")
    with pytest.raises(ValueError, match=r"by_name.*pass augment= to Trainer.load"):
        g.Trainer.load(tmp_path / "trainer")
    loaded = g.Trainer.load(tmp_path / "trainer", augment=noisy)
    assert loaded.step(X, Y) == trainer_of(DENSE, SQUARED, noisy).step(X, Y)


def test_inspections_searches_and_other_networks_keep_it():
    ours, plain = trainer_of(DENSE, SQUARED, lambda x, y: (-x, y)), trainer_of(DENSE)
    assert ours.find_rate(X, Y).losses == pytest.approx(plain.find_rate(-X, Y).losses)
    assert str(ours.inspect(X, Y)) == str(plain.inspect(-X, Y))
    ours.network = plain.network = network(4, g.FullyConnected(4, 3), g.Tanh())
    assert ours.step(X, Y) == pytest.approx(plain.step(-X, Y))


@pytest.mark.parametrize(
    ("augment", "message"),
    [
        (g.RandomFlip(), r"did you mean \[RandomFlip\(\)\]"),
        ([g.Dropout(0.1)], "this list has Dropout"),
        ("flip", "augment is a function"),
        (lambda x: x, r"called as f\(x, y\)"),
        (lambda x, y: x, r"must return the pair \(x, y\)"),
        (lambda x, y: (x[1:], y), r"gets x of shape \(4,\), and returns \(3,\)"),
        (lambda x, y: (x, None), "gets one array as y, and returns None"),
        (lambda x, y: (x, y * 1.0), "from labels to floats"),
        (lambda x, y: (x + RNG.normal(), y), "random"),
        (lambda x, y: (x if g.random_uniform() < 0.5 else -x, y), r"at .*test_augment.py"),
        (MOVES, "needs images"),
    ],
)
def test_mistakes(augment, message):
    with pytest.raises((TypeError, ValueError), match=message):
        trainer_of(DENSE, g.CrossEntropy(), augment).step(X, LABELS)


def test_a_divergence_names_it():
    with pytest.raises(g.DivergenceError, match="what augment=<lambda> makes of them"):
        trainer_of(DENSE, SQUARED, lambda x, y: (np.log(x), y)).step(X, Y)


def test_what_it_cannot_work_with():
    def turned(x, y):
        return x[::-1], y[::-1]

    y, by_step = SEQUENCES[..., :3], {"sample_weight": np.ones((24, 6))}
    with pytest.raises(TypeError, match="brings its own gradient"):
        trainer_of(DENSE, lambda output, target: (0, output), noisy)
    with pytest.raises(ValueError, match="changes y, but not its sample_weight"):
        trainer_of(OVER_TIME, SQUARED, turned).step(SEQUENCES, y, **by_step)
    assert trainer_of(OVER_TIME, SQUARED, noisy).step(SEQUENCES, y, **by_step) > 0
    shorter = network(("time", 4), g.FullyConnected(4, 3), g.Lambda(lambda x: x[1:]))
    with pytest.raises(g.ShapeError, match="padded steps are not those of an input"):
        trainer_of(shorter, SQUARED, turned).step(SEQUENCES, y[:, 1:], lengths=LENGTHS)
    assert trainer_of(shorter, SQUARED, noisy).step(SEQUENCES, y[:, 1:], lengths=LENGTHS) > 0
    assert_as_on(shorter, SQUARED, turned, (SEQUENCES, y[:, 1:]), (SEQUENCES[:, ::-1], y[:, :0:-1]))
    with pytest.raises(g.ShapeError, match="differ in their number of samples"):
        trainer_of(DENSE, whole_batch, noisy).step(X, Y[:1])
