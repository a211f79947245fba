"""Trains, saves and reloads a traced model, with an installed grenade and what it requires."""

import sysconfig
import tempfile
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

import grenade as g

package = Path(g.__file__).resolve().parent
assert package.parent == Path(sysconfig.get_path("platlib")).resolve(), f"imported from {package}"
assert (package / "py.typed").exists()
assert (package / "_native.pyi").exists()
assert metadata.version("grenade") == g.__version__


class Gated(g.Module):
    def __init__(self, width: int) -> None:
        self.gate = g.FullyConnected(width, width)

    def forward(self, x: g.Array) -> Any:
        return x * (1 + np.tanh(self.gate(x)))


# Which half of the picture is brighter?
images = np.random.default_rng(0).normal(size=(2000, 1, 6, 6))
labels = (images[:, 0, :3].sum(axis=(1, 2)) > images[:, 0, 3:].sum(axis=(1, 2))).astype(int)
net = g.Network(
    (1, 6, 6),
    g.Convolution(1, 8, 3), g.Relu(), g.Flatten(),
    g.FullyConnected(128, 16), Gated(16), g.FullyConnected(16, 2),
    seed=0,
)  # fmt: skip
trainer = g.Trainer(net, g.Adam(1e-2), g.CrossEntropy())
trainer.fit(images[:1500], labels[:1500], epochs=10, progress=False)
accuracy = trainer.score(images[1500:], labels[1500:])
assert accuracy > 0.9, accuracy

with tempfile.TemporaryDirectory() as folder:
    path = Path(folder, "net.safetensors")
    g.save(trainer.network, path)
    assert np.array_equal(g.load(path).predict(images), trainer.predict(images))

print(f"trained to {accuracy:.1%} on {g.runtime_info()['isa']}")
