import copy
import io
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import grenade as g

RNG = np.random.default_rng(0)
X, Y = RNG.integers(0, 4, (23, 4)).astype(np.float32), RNG.normal(size=(23, 3))
LABELS, WEIGHTS = RNG.integers(3, size=23), RNG.uniform(size=23)
SEQUENCES, LENGTHS = RNG.normal(size=(23, 5, 3)), RNG.integers(6, size=23)


def dense(loss=None, rate=0.01, **options):
    network = g.Network(4, g.FullyConnected(4, 8), g.Tanh(), g.FullyConnected(8, 3), seed=0)
    return g.Trainer(network, g.Adam(rate), loss or g.MeanSquaredError(), **options)


def recurrent(rate=0.01):
    return g.Trainer(g.RecurrentNetwork(3, g.GRU(3, 3), seed=0), g.Adam(rate), g.Huber())


def embedded():
    network = g.Network(4, g.Embedding(4, 2), g.Flatten(), g.FullyConnected(8, 3), seed=0)
    return g.Trainer(network, g.Adam(0.01), g.CrossEntropy())


def slices(size, **arrays):
    return [{k: v[i : i + size] for k, v in arrays.items()} for i in range(0, 23, size)]


def visits(trainer_seed=None, **options):
    """The samples that each step of `fit` sees, for two calls."""
    seen = []

    def loss(output, target):
        seen.append(target)
        return 0.0, np.zeros_like(output)

    trainer = dense(loss, seed=trainer_seed)
    for _ in range(2):
        trainer.fit(X, np.arange(23), batch_size=5, **options)
    return [batch.tolist() for batch in seen]


@pytest.mark.parametrize("size", [1, 5, 23, 100])
@pytest.mark.parametrize(
    ("make", "data"),
    [
        (dense, {"x": X, "y": Y}),
        (dense, {"x": X, "y": Y, "sample_weight": np.full(len(X), 4.0)}),
        (lambda: dense(g.CrossEntropy()), {"x": X, "y": LABELS.astype(float)}),
        (lambda: dense(g.CrossEntropy()), {"x": X, "y": np.eye(3, dtype=int)[LABELS]}),
        (dense, {"x": scipy.sparse.csr_array(X), "y": Y}),
        (embedded, {"x": X.astype(np.uint8), "y": LABELS}),
        (embedded, {"x": X, "y": LABELS.astype(np.uint64)}),
        (recurrent, {"x": SEQUENCES, "y": -SEQUENCES, "lengths": LENGTHS}),
    ],
)
def test_fit_takes_the_steps_that_a_loop_would(make, data, size, monkeypatch):
    monkeypatch.setattr("grenade._batch.dataset._GATHERED_BYTES", 300)  # so that buffers are reused
    fitted, streamed, looped = make(), make(), make()
    history = fitted.fit(**data, epochs=2, batch_size=size, shuffle=False)
    assert streamed.fit(slices(size, **data), epochs=2) == history
    for batch in slices(size, **data) * 2:
        looped.step(**batch)
    assert fitted.network.parameters == streamed.network.parameters == looped.network.parameters


def test_any_form_of_array_trains_alike(tmp_path):
    np.save(tmp_path / "x.npy", X)
    forms = [X.astype(kind) for kind in ("u1", ">f4", "f8")]
    forms += [np.asfortranarray(X), np.repeat(X, 2, 1)[:, ::2], X.tolist(), pd.DataFrame(X)]
    forms += [np.load(tmp_path / "x.npy", mmap_mode="r")]
    expected = dense(g.CrossEntropy()).fit(X, LABELS, batch_size=5)
    labels = pd.Series(LABELS, index=np.arange(23)[::-1])
    for x in forms:
        assert dense(g.CrossEntropy()).fit(x, labels, batch_size=5) == expected


def test_a_subclass_s_own_step_sees_every_batch():
    class Counting(g.Trainer):
        def step(self, x, y):
            sizes.append(len(x))
            return super().step(x, y)

    sizes, plain = [], dense()
    own = Counting(plain.network, plain.optimizer, plain.loss)
    assert own.fit(X, Y, batch_size=10) == plain.fit(X, Y, batch_size=10)
    own.fit([(X[:2], Y[:2])])
    assert sizes == [10, 10, 3, 2]


def test_a_callback_may_put_in_a_network_of_another_dtype():
    trainer, wide = dense(), dense()
    net = trainer.network
    wide.network = g.Network(net.shapes[0], *net, seed=0, dtype=np.float64)

    def replace(trainer, history):
        trainer.network = wide.network

    found = trainer.fit(X, Y, epochs=2, shuffle=False, validation=(X, Y), callbacks=[replace])
    expected = copy.deepcopy(wide).fit(X, Y, shuffle=False, validation=(X, Y))
    assert {name: values[1:] for name, values in found.items()} == expected


def test_one_sample_is_a_batch_of_one():
    assert dense().fit(X[0], Y[0])["loss"] == [dense().step(X[:1], Y[:1])]


@pytest.mark.parametrize("layout", [lambda x: x, np.asfortranarray, lambda x: x.astype("f4")[::-1]])
def test_the_data_is_never_copied_whole(layout):
    x, y = layout(np.zeros((20_000, 784), np.uint8)), np.zeros(20_000, np.uint8)
    trainer = g.Trainer(g.Network(784, g.FullyConnected(784, 2)), g.SGD(0.1), g.CrossEntropy())
    trainer.fit(x[:9], y[:9], callbacks=[lambda *_: None])
    tracemalloc.start()
    try:
        trainer.fit(x, y, validation=(x, y))
        assert tracemalloc.get_traced_memory()[1] < x.size / 3
    finally:
        tracemalloc.stop()


def test_converted_batches_need_no_python():
    trainer, slow_steps = dense(g.CrossEntropy()), []
    step = trainer._step._slow_path
    trainer._step._slow_path = lambda *batch: slow_steps.append(1) or step(*batch)
    trainer.fit(X.astype(np.uint8), LABELS.astype(np.uint8), batch_size=1, epochs=2)
    assert (trainer.steps, len(slow_steps)) == (46, 0)


def test_each_epoch_sees_each_sample_once_in_an_order_that_the_seed_decides(monkeypatch):
    monkeypatch.setattr(
        "grenade._batch.dataset._GATHERED_BYTES", 1
    )  # a kept target is not overwritten
    seen = visits()
    first, second = np.concatenate(seen).reshape(2, 23).tolist()
    assert [len(batch) for batch in seen] == [5, 5, 5, 5, 3] * 2
    assert sorted(first) == sorted(second) == list(range(23))
    assert first != second
    assert seen == visits(trainer_seed=0) != visits(trainer_seed=1)
    assert np.concatenate(visits(shuffle=False)).tolist() == list(range(23)) * 2


def test_two_calls_equal_one_of_twice_the_epochs():
    once, twice = dense(), dense()
    losses = once.fit(X, Y, epochs=2, batch_size=4)["loss"]
    assert [twice.fit(X, Y, batch_size=4)["loss"][0] for _ in range(2)] == losses
    assert once.fit(X, Y, epochs=0) == {"loss": []}


@pytest.mark.parametrize(
    ("trainer", "data"),
    [
        (dense(rate=0), {"x": X, "y": Y}),
        (dense(rate=0), {"x": X, "y": Y, "sample_weight": WEIGHTS * (LABELS > 0)}),
        (dense(g.CrossEntropy(weight=[1, 5, 2], ignore_index=0), 0), {"x": X, "y": LABELS}),
        (recurrent(rate=0), {"x": SEQUENCES, "y": -SEQUENCES, "lengths": LENGTHS}),
    ],
)
def test_epoch_figures_do_not_depend_on_how_samples_are_batched(trainer, data):
    whole = trainer.step(**data)
    for validation in data, slices(7, **data):
        history = trainer.fit(**data, batch_size=2, validation=validation)
        assert history["loss"] == pytest.approx([whole], rel=1e-5)
        assert history["validation_loss"] == pytest.approx([whole], rel=1e-5)
        assert history["validation_score"] == pytest.approx([trainer.score(**data)], abs=1e-6)


def test_validation_is_in_inference_mode_and_changes_nothing():
    network = g.Network(4, g.BatchNorm(4), g.Dropout(0.5), g.FullyConnected(4, 3), seed=0)
    checked, plain = (g.Trainer(network, g.SGD(0.1), g.Huber()) for _ in range(2))
    history = checked.fit(X[:9], Y[:9], epochs=2, batch_size=4, validation=[X, Y])
    assert history["loss"] == plain.fit(X[:9], Y[:9], epochs=2, batch_size=4)["loss"]
    assert history["validation_loss"][-1] == pytest.approx(g.Huber()(plain.predict(X), Y)[0])


def test_a_generator_may_hand_on_the_recurrent_state():
    def windows(trainer):
        for start in range(5):
            x = SEQUENCES[:, start : start + 1]
            yield {"x": x, "y": -x, "state": trainer.state}

    trainer = recurrent(rate=0)
    loss = trainer.fit(windows(trainer))["loss"]
    assert loss == pytest.approx([trainer.step(SEQUENCES, -SEQUENCES)], rel=1e-5)


def test_a_pytorch_data_loader_is_an_iterable_of_batches():
    torch = pytest.importorskip("torch")
    pairs = torch.utils.data.TensorDataset(torch.tensor(X), torch.tensor(Y))
    loader = torch.utils.data.DataLoader(pairs, batch_size=5)
    expected = dense().fit(X, Y, batch_size=5, shuffle=False, validation=slices(5, x=X, y=Y))
    assert dense().fit(loader, validation=loader) == expected


class Once:
    def __init__(self):
        self.batches = iter([(X, Y)])

    def __iter__(self):
        return self.batches


@pytest.mark.parametrize(
    ("arguments", "error", "cause"),
    [
        ({"y": None}, TypeError, "needs y"),
        ({"y": Y[1:]}, g.ShapeError, r"23 samples, but y has shape \(22, 3\)"),
        ({"x": X[:0], "y": Y[:0]}, ValueError, "no samples"),
        ({"x": X.T}, g.ShapeError, r"x\.T"),
        ({"sample_weight": [1]}, g.ShapeError, "sample_weight"),
        ({"sample_weight": np.r_[np.ones(22), -1], "batch_size": 1}, ValueError, "negative"),
        ({"batch_size": 0}, ValueError, "batch_size"),
        ({"epochs": 1.5}, TypeError, "epochs"),
        ({"validation": (X, Y[:, :2])}, g.ShapeError, "validation data"),
        ({"validation": 3}, TypeError, r"validation must be \(x, y\)"),
        ({"validation": 1.5}, ValueError, "a fraction between 0 and 1"),
        ({"validation": {"x": X, "target": Y}}, TypeError, "has x, target"),
        ({"validation": iter([(X, Y)]), "epochs": 2}, ValueError, "only once"),
        ({"callbacks": [g.EarlyStopping]}, TypeError, "callback"),
        ({"callbacks": [lambda history: None]}, TypeError, r"f\(trainer, history\)"),
        ({"x": iter([(X, Y)]), "y": None, "epochs": 2}, ValueError, "only once"),
        ({"x": [], "y": None}, ValueError, "no batches"),
        ({"x": (X, Y), "y": None}, TypeError, "each item of x"),
        ({"x": [(X, Y)], "y": None, "sample_weight": WEIGHTS}, TypeError, "in each"),
    ],
)
def test_bad_arguments_are_refused_before_any_step(arguments, error, cause):
    trainer = dense()
    with pytest.raises(error, match=cause):
        trainer.fit(**{"x": X, "y": Y} | arguments)
    assert trainer.steps == 0


def test_an_iterable_that_does_not_start_again_is_noticed():
    with pytest.raises(ValueError, match="read already"):
        dense().fit(Once(), epochs=2)


def test_divergence_leaves_the_trainer_at_its_last_whole_step():
    trainer, expected = dense(), dense()
    with pytest.raises(g.DivergenceError):
        trainer.fit(
            X, np.where(np.arange(23)[:, None] == 12, np.nan, Y), batch_size=5, shuffle=False
        )
    expected.fit(X[:10], Y[:10], batch_size=5, shuffle=False)
    assert trainer.fit(X, Y) == expected.fit(X, Y)


@pytest.mark.parametrize(
    ("place", "progress", "is_shown"),
    [
        ("pipe", None, False),
        ("pipe", True, True),
        ("terminal", None, True),
        ("terminal", False, False),
        ("notebook", None, True),
    ],
)
def test_the_bar_shows_where_a_person_is_watching(monkeypatch, capsys, place, progress, is_shown):
    stream = io.StringIO()
    stream.isatty = lambda: place == "terminal"
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr("grenade._training.progress.find_spec", lambda name: None)
    if place == "notebook":
        monkeypatch.setitem(sys.modules, "ipykernel", sys)
    history = dense().fit(X, Y, epochs=2, batch_size=8, validation=(X, Y), progress=progress)
    last = stream.getvalue().split("\r")[-1]
    figures = "epoch 2/2", "6/6", f"val_loss={history['validation_loss'][-1]:.4g}"
    assert all(figure in last for figure in figures) if is_shown else not last
    assert not capsys.readouterr().out


def test_history_plots_each_figure(monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "agg")
    history = dense().fit(X, Y, epochs=3, validation=(X, Y))
    lines = [line for axes in history.plot().axes for line in axes.lines]
    assert {line.get_label(): list(line.get_ydata()) for line in lines} == history
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ImportError, match="pip install matplotlib"):
        history.plot()


def test_history_plots_names_as_they_are_typed(monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "agg")
    names = ["$a_b_c$ loss", "_hidden loss", "$x^y^z$", "_hidden"]
    figure = g.History(dict.fromkeys(names, (1.0, 2.0))).plot()
    figure.canvas.draw()
    losses, *others = figure.axes
    texts = [*losses.get_legend().get_texts(), *(axes.yaxis.label for axes in others)]
    assert [text.get_text() for text in texts] == names
    assert not any(text.get_parse_math() for text in texts)
