"""Converting frames and masked arrays must not lose what they mean."""

import functools
import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import grenade as g

pytestmark = pytest.mark.filterwarnings("error")

X = np.random.default_rng(0).normal(size=(40, 3)).round(3)
FRAME, TARGETS = pd.DataFrame(X, columns=list("abc")), pd.DataFrame(-X, columns=list("uvw"))
SWAPPED = FRAME[["b", "a", "c"]]
NETWORK = g.Network(3, g.FullyConnected(3, 3), seed=0)


def fresh(loss=None):
    return g.Trainer(NETWORK, g.SGD(0.1), loss or g.MeanSquaredError())


USES = {
    "predict": lambda trainer, x: trainer.predict(x),
    "score": lambda trainer, x: trainer.score(x, TARGETS),
    "step": lambda trainer, x: trainer.step(x, TARGETS),
    "fit": lambda trainer, x: trainer.fit(x, TARGETS),
    "batches": lambda trainer, x: trainer.fit([(x, TARGETS)]),
    "validation": lambda trainer, x: trainer.fit(FRAME, TARGETS, validation=(x, TARGETS)),
    "validation batches": lambda trainer, x: trainer.fit(X, X, validation=iter([(x, TARGETS)])),
}


@pytest.mark.parametrize("first", ["fit", "step", "batches"])
@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_columns_are_held_to_those_of_training(first, use):
    trainer = fresh()
    USES[first](trainer, FRAME)
    with pytest.raises(ValueError, match=r"\['b', 'a', 'c'\] where training had \['a', 'b', 'c'\]"):
        use(trainer, SWAPPED)
    for same in FRAME, X, pd.DataFrame(X):
        use(trainer, same)
    for names in "abd", "bcd", "ABC":
        with pytest.raises(ValueError, match=r"where training had.*rename them or pass arrays"):
            use(trainer, FRAME.set_axis([*names], axis=1))


def test_a_network_keeps_the_columns_that_it_was_trained_on(tmp_path):
    trainer = fresh()
    USES["fit"](trainer, FRAME)
    trainer.save(tmp_path / "run")
    g.save(net := trainer.network, tmp_path / "net")
    others = g.load(tmp_path / "run"), g.load(tmp_path / "net"), pickle.loads(pickle.dumps(net))
    for each in net, net[:], net.train(g.SGD(0.1), X, net(X)), *others:
        for call in [
            each.predict,
            each.run_forwards,
            each.activations,
            each.jacobian,
            functools.partial(each.back_propagate, target=net(X)),
            functools.partial(g.grad(lambda net, x: net(x).sum()), each),
            g.Trainer(each, g.SGD(0.1), g.Huber()).predict,
        ]:
            call(FRAME)
            with pytest.raises(ValueError, match="put them in that order"):
                call(SWAPPED)


def test_swapped_targets_numbered_columns_and_single_rows():
    trainer = fresh()
    with pytest.raises(ValueError, match=r"validation data's y has the columns \['w', 'v', 'u'\]"):
        trainer.fit(FRAME, TARGETS, validation=(FRAME, TARGETS[["w", "v", "u"]]))
    with pytest.raises(ValueError, match="put them in that order"):
        fresh().fit(pd.DataFrame(X), X, validation=(pd.DataFrame(X)[[1, 0, 2]], X))
    with pytest.raises(ValueError, match="put them in that order"):
        trainer.predict(SWAPPED.iloc[0])
    assert np.array_equal(trainer.predict(FRAME.iloc[0]), trainer.predict(X[0]))


def test_the_columns_are_saved(tmp_path):
    trainer = fresh()
    trainer.fit(FRAME, X, callbacks=[g.Checkpoint(tmp_path / "run")])
    for copy in g.Trainer.load(tmp_path / "run"), pickle.loads(pickle.dumps(trainer)):
        with pytest.raises(ValueError, match="where training had"):
            copy.predict(SWAPPED)


@pytest.mark.parametrize(
    "x",
    [
        FRAME.map(lambda number: Decimal(str(number))),
        pd.Series(list(X)),
        pd.DataFrame({"vector": X.tolist()}),
        pd.DataFrame({"number": X[:, 0], "vector": list(X[:, 1:])}),
    ],
)
def test_decimals_and_columns_of_vectors_are_numbers(x):
    assert np.array_equal(NETWORK(x), NETWORK(X))
    assert fresh().fit(x, x) == fresh().fit(X, X)


def test_cells_that_are_no_numbers_are_named():
    with pytest.raises(g.ShapeError, match="ragged"):
        NETWORK(pd.DataFrame({"vector": [[1, 2, 3], [1, 2]]}))
    with pytest.raises(TypeError, match="not 'two', at row 1, column 'b'"):
        NETWORK(pd.DataFrame({"a": [1, 1], "b": [2, "two"], "c": [3, 3]}))


def holding(value):
    x = X.copy()
    x[37, 1] = value
    return x


@pytest.mark.parametrize(
    "train",
    [
        lambda x, y: fresh().step(x, y),
        lambda x, y: fresh().fit(x, y, batch_size=3),
        lambda x, y: fresh().fit([(X, X), (x, y)]),
    ],
    ids=["step", "fit", "batches"],
)
@pytest.mark.parametrize(
    ("x", "y", "cause"),
    [
        (holding(np.nan), X, "x has NaN at row 37, column 1"),
        (X, holding(-np.inf), "y has -inf at row 37, column 1"),
        (pd.DataFrame(holding(np.nan), columns=list("abc")), X, "x has NaN at row 37, column 'b'"),
        (pd.DataFrame({"v": list(holding(np.nan)[:, :2]), "n": 1}), X, "row 37, column 'v'"),
        (scipy.sparse.csr_array(holding(np.nan)), X, "x has NaN at row 37, column 1"),
    ],
)
def test_divergence_names_the_number_at_fault(train, x, y, cause):
    with pytest.raises(g.DivergenceError, match=cause) as caught:
        train(x, y)
    assert str(caught.value).count("row") == 1


def test_padding_is_not_blamed():
    trainer = g.Trainer(g.RecurrentNetwork(3, g.GRU(3, 3)), g.SGD(0.1), g.Huber())
    x = np.ones((2, 4, 3))
    x[0, 2:] = x[1, 3, 2] = np.nan
    with pytest.raises(g.DivergenceError, match=r"x has NaN at row 1, element \(3, 2\)"):
        trainer.fit(x, x, lengths=[2, 4])


@pytest.mark.parametrize(
    "use",
    [
        NETWORK,
        NETWORK.run_forwards,
        lambda masked: NETWORK(list(masked)),
        lambda masked: NETWORK.back_propagate(X, masked),
        lambda masked: g.Huber()(X, masked),
        lambda masked: fresh().step(X, masked),
        lambda masked: fresh().predict(masked),
        lambda masked: fresh().score(X, masked),
        lambda masked: fresh().fit(X, masked),
        lambda masked: fresh().fit(X, X, validation=(masked, X)),
        lambda masked: fresh().fit(X, X, sample_weight=abs(masked)),
    ],
)
def test_masked_values_are_refused(use):
    use(np.ma.masked_array(X))
    with pytest.raises(ValueError, match="has masked values"):
        use(np.ma.masked_equal(holding(1e4), 1e4))


def test_a_mask_may_hide_what_does_not_count():
    y = np.ma.masked_equal(holding(1e4), 1e4)
    assert fresh().fit(X, y, sample_weight=~y.mask) == fresh().fit(X, X, sample_weight=~y.mask)
    labels = np.ma.masked_equal([0, -100] * 20, -100)
    assert fresh(g.CrossEntropy()).step(X, labels) == fresh(g.CrossEntropy()).step(X, labels.data)
    trainer = g.Trainer(g.RecurrentNetwork(3, g.GRU(3, 3)), g.SGD(0), g.Huber())
    x = np.ma.masked_array(X.reshape(2, 20, 3))
    x[0, 5:] = np.ma.masked
    for call in trainer.step, trainer.fit, trainer.score:
        assert call(x, x, lengths=[5, 20]) == call(x.data, x.data, lengths=[5, 20])


@pytest.mark.parametrize(("known", "given"), [([0, 1, 2], [1, 2, 3]), ([10, 20, 30], [30, 20, 10])])
def test_numbers_are_names_too(known, given):
    trainer = fresh()
    USES["fit"](trainer, pd.DataFrame(X, columns=known))
    frame = pd.DataFrame(X, columns=given)
    for x in [frame, frame.iloc[0]] if known[0] else [frame]:
        with pytest.raises(ValueError, match="where training had"):
            trainer.predict(x)


def test_a_slice_forgets_the_targets_of_the_layers_that_it_lacks():
    net = g.Network(3, g.FullyConnected(3, 3), g.FullyConnected(3, 1))
    (trainer := g.Trainer(net, g.SGD(0.1), g.Huber())).fit(FRAME, FRAME[["a"]])
    assert g.Trainer(trainer.network[:-1], g.SGD(0.1), g.Huber()).fit(FRAME, FRAME)["loss"]
