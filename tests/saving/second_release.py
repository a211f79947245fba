"""What the release that wrote format 2 saved, and what each thing went on to do there.

Run under that release, `write(FOLDER)` writes them.
"""

import pickle
import tempfile
import warnings
from pathlib import Path

import numpy as np

import grenade as g

FC = g.FullyConnected
RNG = np.random.default_rng(0)
X = RNG.normal(size=(40, 3))
LABELS, WEIGHTS = (X[:, 0] > 0).astype(int), RNG.uniform(0.5, 2, 40)
SEQUENCES = RNG.normal(size=(6, 5, 3))


class Noisy(g.Module):
    def __init__(self):
        self.inner = FC(4, 4)

    def forward(self, x):
        x += 0.1 * g.random_normal(4)
        return np.tanh(self.inner(x))


class Gated(g.Module):
    def __init__(self):
        self.inner, self.gain = FC(4, 4), g.Parameter(4, init=0.5)

    def forward(self, x):
        return x + self.gain * np.tanh(self.inner(x))


def absolute(output, target):
    return np.mean(np.abs(output - target))


@g.objective
def smooth(net, x, y):
    return {"fit": np.mean((net(x)[:, 0] - y) ** 2), "size": 0.01 * np.mean(net(x) ** 2)}


def frozen_trunk():
    net = g.Network(3, g.Frozen(FC(3, 4)), Noisy(), g.Dropout(0.2), FC(4, 1), seed=1)
    return g.Trainer(net, g.Adam(g.CosineDecay(0.01, 20)), smooth, average=0.9)


def go_on(trainer):
    trainer.fit(X, X[:, 1], epochs=2, batch_size=16)


def last_step_of_both_directions():
    """Later releases refuse to build it."""
    layers = g.Bidirectional(g.GRU(3, 2)), g.Dropout(0.1), g.LastStep()
    return g.Network(("time", 3), *layers, seed=2)


def narrowed(x):
    """Later releases refuse to trace it."""
    return x.astype(np.float16) + np.sum(abs(x).astype("uint64"), dtype=np.uint64)


def estimators():
    from grenade.sklearn import GrenadeClassifier, GrenadeRegressor

    settings = {"alpha": 0, "batch_size": 8, "random_state": 0}
    frozen = {"layers": [g.Frozen(FC(3, 4)), g.Tanh()]}
    with tempfile.TemporaryDirectory() as folder:
        g.save(g.Network(4, g.Lambda(lambda x: x[::-1] + x), seed=0), Path(folder) / "lambda")
        codeless = g.load(Path(folder) / "lambda")[0]
    block = [g.Reshape(2, 2), g.TransformerBlock(2, 1), g.Flatten()]
    modules = {
        "layers": [FC(3, 4), g.Lambda(np.sin), Gated(), codeless, *block],
        "loss": 0.5 * g.loss(absolute),
        "optimizer": g.ByParameter(g.Adam(0.01), {"*.bias": g.SGD(0.1)}),
    }
    return {
        "classifier": (GrenadeClassifier((4,), **settings), LABELS, {"classes": [0, 1]}),
        "regressor": (GrenadeRegressor(**frozen, **settings), X[:, 1], {}),
        "modules": (GrenadeRegressor(**modules, batch_size=8, random_state=0), X[:, 1], {}),
    }


def outputs_of(estimator):
    return getattr(estimator, "predict_proba", estimator.predict)(X)


def torch_module():
    """That release read it as a graph, and its member `stack` as layers."""
    import torch
    from torch import nn

    class Source(nn.Module):
        def __init__(self):
            super().__init__()
            self.stack = nn.Sequential(nn.Conv1d(5, 4, 2), nn.BatchNorm1d(4), nn.MaxPool1d(2))
            self.lstm, self.head = nn.LSTM(1, 2, batch_first=True), nn.Linear(2, 2)

        def forward(self, x):
            return self.head(self.lstm(self.stack(x))[0]).mean(1)

    torch.manual_seed(0)
    return Source()


def before_and_after_a_step(net):
    stepped = net.train(g.SGD(0.5), SEQUENCES, np.ones_like(net(SEQUENCES)))
    return np.stack([net(SEQUENCES), stepped(SEQUENCES)])


def write_imports(folder):
    from grenade.interop import from_onnx, from_torch, to_onnx

    module = torch_module()
    nets = {"module": from_torch(module, (5, 3)), "layers": from_torch(module.stack, (5, 3))}
    with tempfile.TemporaryDirectory() as scratch:
        to_onnx(nets["module"], Path(scratch) / "model.onnx")
        nets["onnx"] = from_onnx(Path(scratch) / "model.onnx")
    for name, net in nets.items():
        g.save(net, folder / f"imported-{name}.safetensors")
    np.savez(folder / "imported.npz", **{k: before_and_after_a_step(v) for k, v in nets.items()})


def write(folder):
    import pandas as pd

    warnings.simplefilter("ignore")
    write_imports(folder)
    expected = {}

    go_on(trainer := frozen_trunk())
    trainer.save(folder / "frozen-trunk.safetensors")
    go_on(trainer)
    expected["frozen-trunk"] = trainer.network.parameters.to_vector()

    g.save(net := last_step_of_both_directions(), folder / "last-step.safetensors")
    expected["last-step"] = net(SEQUENCES)

    g.save(net := g.Network(3, g.Lambda(narrowed), seed=0), folder / "narrowed.safetensors")
    expected["narrowed"] = net(X)

    trainer = g.Trainer(g.Network(3, FC(3, 1), seed=3), g.SGD(0.1), g.Huber())
    trainer.fit(pd.DataFrame(X, columns=["a", "b", "c"]), X[:, 1])
    trainer.save(folder / "columns.safetensors")

    for name, (estimator, y, options) in estimators().items():
        estimator.partial_fit(X, y, sample_weight=WEIGHTS, **options)
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(estimator))
        expected[name] = outputs_of(estimator)
        estimator.partial_fit(X, y, sample_weight=3 * WEIGHTS)
        expected[f"{name}-later"] = outputs_of(estimator)
    np.savez(folder / "expected.npz", **expected)
