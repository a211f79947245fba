"""Trainers that a release stopped half way, and what they went on to do there.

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


def other_values(trainer):
    network = g.Network(("time", 2), g.Convolution1D(2, 3, 3, stride=2), g.LSTM(3, 2), seed=0)
    return {
        "shapes": network.shapes,
        "part": network[1],
        "description": g.Sequential(g.Sigmoid(), g.Reshape(2, -1), g.Pad(1, 1, 1, 1)),
        "gradients": network.back_propagate(np.ones((5, 2)), np.ones((2, 2))),
        "state": network.initial_state(2),
        "sparse": g.Sparse([1, 2], [3.0, 4.0]),
        "errors": [g.ShapeError("no fit"), g.RangeError("far"), g.DivergenceError("NaN")],
        "history": go_on("images", trainer),
        "classes": [g.Layer, g.Loss, g.Optimizer, g.Tape, g.descend_vector, g.set_threads],
        "callbacks": [g.EarlyStopping(2), g.Checkpoint("run.safetensors")],
    }


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    for make in images, tokens:
        name, trainer = make.__name__, make()
        go_on(name, trainer)
        trainer.save(folder / f"{name}.safetensors")
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(trainer))
        go_on(name, trainer)
        g.save(trainer.network, folder / f"{name}-later.safetensors")
    (folder / "values.pickle").write_bytes(pickle.dumps(other_values(images())))
