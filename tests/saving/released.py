"""What the first release saved half way through training, and what each went on to do there.

Run under a release, `python tests/saving/released.py FOLDER` writes them. It uses public names.
"""

import pickle
import sys
from pathlib import Path

import numpy as np

import grenade as g

FC = g.FullyConnected


def images():
    block = g.Sequential(g.Convolution(6, 6, 3, padding=1), g.BatchNorm(6), g.Relu())
    layers = g.Inception(1, 2, 2, 2), g.Residual(block), g.Dropout(0.3), g.Pooling(2), g.Flatten()
    network = g.Network((1, 6, 6), *layers, g.Dropout(0.2), FC(54, 3), g.Softmax(), seed=1)
    optimizer = g.AdamW(g.CosineDecay(0.01, 40, warmup=2))
    return g.Trainer(network, optimizer, g.CrossEntropy(weight=[1, 2, 3]), clip_norm=1.0)


def tokens():
    layers = g.Embedding(9, 4, sparse=True), g.Convolution1D(4, 4, 2, padding="causal")
    cells = g.EachStep(g.Dropout(0.2)), g.LSTM(4, 5), g.Bidirectional(g.GRU(5, 3), last=True)
    head = g.Frozen(g.LayerNorm(6)), g.Dropout(0.5), FC(6, 1), g.Logit()
    network = g.RecurrentNetwork((), *layers, *cells, *head, seed=2)
    return g.Trainer(network, g.SGD(0.1, momentum=0.9), g.BinaryCrossEntropy())


def go_on(name, trainer):
    rng = np.random.default_rng(0)
    if name == "images":
        data = {"x": rng.normal(size=(20, 1, 6, 6)), "y": rng.integers(3, size=20)}
    else:
        data = {"x": rng.integers(9, size=(20, 7)), "y": rng.integers(2, size=20)}
        data["lengths"] = rng.integers(1, 8, size=20)
    return trainer.fit(**data, epochs=2, batch_size=8)


def estimator_data():
    x = np.random.default_rng(0).normal(size=(40, 3))
    return x, (x[:, 0] > 0).astype(int)


def estimators():
    from grenade.sklearn import GrenadeClassifier, GrenadeRegressor

    layers = [g.Residual(g.Sequential(FC(3, 3), g.BatchNorm(3), g.Logit())), g.Dropout(0.1)]
    optimizer = g.AdamW(g.StepDecay(0.01, 100))
    return {
        "classifier": GrenadeClassifier((4,), alpha=0, batch_size=8, random_state=0),
        "regressor": GrenadeRegressor(
            layers=layers, optimizer=optimizer, loss=g.Huber(), batch_size=8, random_state=0
        ),
    }


def outputs_of(estimator):
    return getattr(estimator, "predict_proba", estimator.predict)(estimator_data()[0])


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    for make in images, tokens:
        name, trainer = make.__name__, make()
        go_on(name, trainer)
        trainer.save(folder / f"{name}.safetensors")
        go_on(name, trainer)
        g.save(trainer.network, folder / f"{name}-later.safetensors")
    expected = {}
    for name, estimator in estimators().items():
        estimator.set_params(max_iter=3).fit(*estimator_data())
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(estimator))
        expected[name] = outputs_of(estimator)
        expected[f"{name}-later"] = outputs_of(estimator.partial_fit(*estimator_data()))
    np.savez(folder / "expected.npz", **expected)
