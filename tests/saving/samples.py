"""Networks and user code for the tests of saving."""

import json

import numpy as np
from safetensors import safe_open
from safetensors.numpy import save_file

import grenade as g
from grenade._saving import container


class Scale(g.CustomLayer):
    def __init__(self, factor=1.0, **more):
        self.factor = factor
        vars(self).update(more)

    def output_shape(self, shape):
        return shape

    def initial_parameters(self, shape, rng):
        return {"gain": rng.normal(size=shape)}

    def forward(self, parameters, x, context):
        return x, x * parameters["gain"] * self.factor

    def backward(self, parameters, saved, dy):
        dy = dy * self.factor
        return {"gain": (saved * dy).sum(0)}, dy * parameters["gain"]


def every_layer(**options):
    """Takes five tokens below 6. Most layers have a setting that is not the default."""
    image = g.Network(
        (1, 5, 4),
        g.Pad(1, 0, 1, 1),
        g.Convolution(1, 2, (3, 1), padding="same", dilation=(2, 1), init="he"),
        g.BatchNorm(2, momentum=0.3),
        g.Merge(g.Inception(2, 1, 1, 1, bias=False), g.InceptionMini(2, 2, 1)),
        g.Pooling(2, stride=1),
        g.Deconvolution(3, 2, 2, stride=2, output_padding=1),
        g.Crop(1, 2, 0, 1),
        g.AveragePooling(3, padding=1, count_include_pad=False),
        g.GlobalAveragePooling(),
        g.Flatten(),
        seed=1,
    )
    sequence = g.RecurrentNetwork(
        4,
        g.Convolution1D(4, 3, 2, padding="causal"),
        g.Bidirectional(g.GRU(3, 2)),
        g.LSTM(4, 2, bias=False),
        g.PeepholeLSTM(2, 2),
        g.BasicRecurrent(2, 2, activation=None),
        g.EachStep(g.Residual(g.Sequential(g.FullyConnected(2, 2), g.Tanh()))),
        g.LastStep(),
        seed=2,
    )
    activations = [g.Relu(), g.LeakyRelu(negative_slope=0.2), g.Elu(alpha=0.5), g.Silu()]
    activations += [g.Gelu(approximate="tanh"), g.Softplus(beta=2), g.Logit(), g.Sinusoid()]
    return g.Network(
        5,
        g.Embedding(6, 4, padding_index=0, max_norm=2, sparse=True),
        g.Concat(g.Sequential(g.Reshape(1, 5, -1), image), sequence),
        g.LayerNorm(4, eps=1e-3),
        g.Merge(*activations, g.Trivial()),
        g.Dropout(0.25),
        g.SparseLinear(4, 5),
        g.Slice(1, 5),
        g.Frozen(g.FullyConnected(4, 3, bias=False)),
        g.Softmax(),
        seed=3,
        **options,
    )


TOKENS = np.arange(40).reshape(8, 5) ** 2 % 11 % 6
LABELS = np.arange(8) % 3


def trained_on_every_layer(**options):
    optimizer = g.AdamW(g.CosineDecay(0.05, 20, warmup=2), betas=(0.8, 0.9), amsgrad=True)
    loss = g.CrossEntropy(weight=[1, 2, 0.5], label_smoothing=0.1)
    trainer = g.Trainer(every_layer(**options), optimizer, loss, clip_norm=1.5, seed=4)
    trainer.fit(TOKENS, LABELS, epochs=2, batch_size=4)
    return trainer


def assert_same(a, b):
    assert (type(a), repr(a), a.dtype, a.precision) == (type(b), repr(b), b.dtype, b.precision)
    assert (a.parameters, a.buffers) == (b.parameters, b.buffers)
    assert a.optimizer_state == b.optimizer_state
    assert list(a.optimizer_state) == list(b.optimizer_state)
    assert a._ready.counters.tolist() == b._ready.counters.tolist()


def contents_of(path):
    with safe_open(path, "numpy") as file:
        return file.metadata(), {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118


def rewrite(path, change):
    """Applies change(description, arrays) to a file, and gives it a checksum that matches."""
    metadata, arrays = contents_of(path)
    description = json.loads(metadata["grenade.description"])
    change(description, arrays)
    metadata["grenade.description"] = json.dumps(description)
    metadata["grenade.sha256"] = container.checksum(metadata, arrays)
    save_file(arrays, path, metadata)
