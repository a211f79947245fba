"""Random series-parallel networks of all the built-in layers, with data to run them on.

`random_case(seed)` makes one, and `cases()` is the same as a Hypothesis strategy.
"""

import math
import random
from typing import NamedTuple

import numpy as np
from hypothesis import strategies

import grenade as g
from grenade._base.shapes import (
    feature_axis,
    fixed_size,
    has_time,
    is_image,
    same_shape,
    with_features,
)
from grenade._model.tree import Node

BATCH_SIZES = [1, 1, 2, 3, 4, 5, 7, 8, 9, 13, 16, 17, 24, 33]
_MOST_ELEMENTS = 600
_TOKENS = 7


class Case(NamedTuple):
    network: g.Network
    x: np.ndarray
    """A batch. Its padding holds NaN, or indices out of range."""
    lengths: np.ndarray | None = None
    state: dict | None = None
    has_indices: bool = False

    @property
    def options(self):
        return {"lengths": self.lengths, "state": self.state}

    @property
    def seeded(self):
        """The options with which every call draws what the network's first would."""
        return self.options | {"seed": self.network._seed}


class _Drawer(random.Random):
    """Each public method draws a layer that is likely to fit `shape`."""

    without = ()
    """The kinds of layer to leave out."""
    has_volumes = False

    def _size(self):
        return self.choice([1, 2, 2, 3, 3, 4, 5, 6, 8, 9, 17])

    def _pair(self, low, high):
        first, second = self.randint(low, high), self.randint(low, high)
        return self.choice([first, (first, second)])

    def _some(self, **options):
        """About a third of the options, so that defaults are drawn too."""
        return {name: value for name, value in options.items() if self.random() < 0.35}

    def _weighted(self, **options):
        init = self.choice(["glorot", "he", "orthogonal", "grenade"])
        return self._some(bias=False, **options) | ({"init": init} if self.random() < 0.1 else {})

    def _divisor(self, count):
        return self.choice([n for n in range(1, count + 1) if count % n == 0])

    def _filters(self, channels):
        groups = self.choice([1, *(n for n in range(1, channels + 1) if channels % n == 0)])
        return groups * (self._size() if groups == 1 else self.randint(1, 3)), groups

    def activation(self, shape, depth):
        return self.choice(
            [
                *(kind() for kind in (g.Relu, g.Tanh, g.Logit, g.Sinusoid, g.Silu, g.Softmax)),
                g.LeakyRelu(**self._some(negative_slope=self.choice([0.3, -0.5]))),
                g.Elu(**self._some(alpha=0.7)),
                g.Gelu(**self._some(approximate="tanh")),
                g.Softplus(**self._some(beta=2.5, threshold=1.5)),
                g.PRelu(self.choice([1, shape[feature_axis(shape)]]), **self._some(init=-0.4)),
                g.LogSoftmax(),
            ]
        )

    def dense(self, shape, depth):
        kind = g.SparseLinear if self.random() < 0.2 else g.FullyConnected
        return kind(shape[-1], self._size(), **self._weighted())

    def regularizer(self, shape, depth):
        features = shape[feature_axis(shape)]
        return self.choice(
            [
                g.Dropout(self.choice([0, 0.2, 0.5, 0.5])),
                g.BatchNorm(features, **self._some(eps=0.1, momentum=0.4, affine=False)),
                g.LayerNorm(shape[-1], **self._some(eps=0.1, elementwise_affine=False, bias=False)),
                g.RMSNorm(shape[-1], **self._some(eps=0.1, elementwise_affine=False)),
                g.GroupNorm(self._divisor(features), features, **self._some(eps=0.1, affine=False)),
            ]
        )

    def attention(self, shape, depth):
        width = shape[-1]
        heads = self._divisor(width)
        options = self._some(causal=True, window=self.randint(1, 4), dropout=0.3, bias=False)
        options |= self._some(key_heads=self._divisor(heads), rotary=width // heads % 2 == 0)
        if options.get("rotary") and options.get("causal"):
            options["rotary_base"] = 50.0
        more = self._some(hidden=self._size(), norm_first=False, activation=g.Tanh())
        count = max(self.randint(40, 44), 0 if has_time(shape) else shape[0])
        return self.choice(
            [
                g.MultiHeadAttention(width, heads, **options),
                g.TransformerBlock(width, heads, **options, **more),
                g.PositionEmbedding(count, width, **self._some(init="glorot")),
            ]
        )

    def reshaping(self, shape, depth):
        size, features = fixed_size(shape), shape[feature_axis(shape)]
        axes = ["time"] if has_time(shape) else []
        for _ in range(self.choice([0, 1, 2, 2])):
            axes.append(self.choice([n for n in range(1, size + 1) if size % n == 0]))
            size //= axes[-1]
        start = self.randrange(features)
        stop = self.choice([None, self.randint(start + 1, features)])
        reshape = g.Reshape(*axes, self.choice([size, -1]))
        cut = g.Slice(self.choice([start, start - features]), stop)
        return self.choice([reshape, reshape, cut, cut, g.Flatten(), g.Trivial()])

    def convolution(self, shape, depth):
        channels = shape[0] if len(shape) == 3 else 1
        filters, groups = self._filters(channels)
        padding = self.choice([self._pair(0, 2), self._pair(1, 3), "same", "valid"])
        options = self._weighted(
            stride=self._pair(1, 3), padding=padding, dilation=self._pair(1, 2)
        )
        kind = self.choice([g.Convolution, g.Convolution, g.Deconvolution])
        if kind is g.Deconvolution:
            options |= self._some(output_padding=self._pair(0, 1))
        return kind(channels, filters, self._pair(1, 4), groups=groups, **options)

    def convolution_3d(self, shape, depth):
        """An image becomes a volume, and then an image again."""

        def triple(low, high):
            return self.choice(
                [self.randint(low, high), tuple(self.randint(low, high) for _ in "drc")]
            )

        channels, rows, columns = shape
        planes, (filters, groups) = self._divisor(rows), self._filters(channels)
        padding = self.choice([triple(0, 2), "same", "valid"])
        options = self._weighted(stride=triple(1, 2), padding=padding, dilation=triple(1, 2))
        layer = g.Convolution3D(channels, filters, triple(1, 3), groups=groups, **options)
        volume = channels, planes, rows // planes, columns
        after = layer.output_shape(volume)
        return g.Sequential(g.Reshape(*volume), layer, g.Reshape(filters, -1, after[-1]))

    def pooling(self, shape, depth):
        kernel, options = self._pair(1, 3), self._some(stride=self._pair(1, 3), padding=1)
        if self.random() < 0.15:
            return g.GlobalAveragePooling()
        if self.random() < 0.4:
            return g.AveragePooling(kernel, **options, **self._some(count_include_pad=False))
        return g.Pooling(kernel, **options, **self._some(dilation=2, ceil_mode=True))

    def border(self, shape, depth):
        if self.random() < 0.4:
            return g.Upsample(self._pair(1, 3), **self._some(mode="bilinear"))
        return self.choice([g.Pad, g.Crop])(*(self.randint(0, 2) for _ in range(4)))

    def inception(self, shape, depth):
        kind, count = self.choice([(g.Inception, 3), (g.InceptionMini, 2)])
        filters = (self.randint(1, 3) for _ in range(count))
        return kind(shape[0] if len(shape) == 3 else 1, *filters, **self._some(bias=False))

    def cell(self, shape, depth):
        kind = self.choice([g.LSTM, g.PeepholeLSTM, g.GRU, g.BasicRecurrent])
        activation = self.choice(["tanh", "relu", None])
        options = {"activation": activation} if kind is g.BasicRecurrent else {}
        return kind(shape[-1], self._size(), **options, **self._weighted())

    def convolution_1d(self, shape, depth):
        filters, groups = self._filters(shape[-1])
        padding = self.choice([0, 1, 2, "same", "valid", "causal", "causal"])
        options = self._weighted(stride=2, dilation=2) | {"padding": padding, "groups": groups}
        return g.Convolution1D(shape[-1], filters, self.randint(1, 3), **options)

    def pooling_1d(self, shape, depth):
        kernel, options = self.randint(1, 3), self._some(stride=self.randint(1, 3), padding=1)
        if self.random() < 0.3:
            return self.choice([g.GlobalAveragePooling1D, g.GlobalMaxPooling1D])()
        if self.random() < 0.4:
            return g.AveragePooling1D(kernel, **options, **self._some(count_include_pad=False))
        # With both, a window may straddle a short sequence, and its maximum is then -inf.
        options |= {} if "padding" in options else self._some(dilation=2)
        return g.Pooling1D(kernel, **options, **self._some(ceil_mode=True))

    def bidirectional(self, shape, depth):
        cell = self.cell(shape, depth)
        more = g.Sequential(cell, self.regularizer(cell.output_shape(shape), depth))
        return g.Bidirectional(self.choice([cell, cell, more]), **self._some(last=True))

    def last_step(self, shape, depth):
        return g.LastStep()

    def each_step(self, shape, depth):
        return g.EachStep(self.block(shape[1:], depth))

    def block(self, shape, depth):
        layers = self.series(shape, depth + 1, self.randint(1, 3))
        if self.random() < 0.15:
            return g.Network(shape, *layers, seed=self.randrange(99), dtype="float64")
        return layers[0] if len(layers) == 1 else g.Sequential(*layers)

    def frozen(self, shape, depth):
        return g.Frozen(self.block(shape, depth))

    def residual(self, shape, depth):
        return g.Residual(self._branch(shape, depth, shape, exactly=True))

    def branches(self, shape, depth):
        first, kind = self.block(shape, depth), self.choice([g.Concat, g.Merge])
        wanted = first.output_shape(shape)
        count, exactly = self.choice([0, 1, 1, 1, 2]), kind is g.Merge
        return kind(first, *(self._branch(shape, depth, wanted, exactly) for _ in range(count)))

    def _branch(self, shape, depth, wanted, exactly):
        """A block whose output differs from `wanted` at most in its features."""
        for _ in range(4):
            block = self.block(shape, depth)
            found, axis = block.output_shape(shape), feature_axis(wanted)
            if same_shape(with_features(found, 1), with_features(wanted, 1)):
                if not exactly or found == wanted:
                    return block
                sizes = found[axis], wanted[axis]
                resize = g.Convolution(*sizes, 1) if is_image(found) else g.FullyConnected(*sizes)
                return g.Sequential(block, resize)
        raise ValueError("no branch fits")

    def _makers(self, shape, depth):
        makers = 2 * [self.activation, self.regularizer] + [self.dense, self.reshaping]
        if len(shape) == 1:
            makers += 2 * [self.dense]
        if is_image(shape) or (len(shape) == 2 and not has_time(shape) and self.random() < 0.3):
            makers += 3 * [self.convolution, self.pooling] + [self.border, self.inception]
        if is_image(shape) and self.has_volumes:
            makers += 6 * [self.convolution_3d]
        if len(shape) == 2:
            makers += (
                3 * [self.cell] + 2 * [self.convolution_1d, self.pooling_1d] + [self.bidirectional]
            )
            makers += 3 * [self.attention]
        if len(shape) > 1:
            makers += [self.last_step] + (depth < 2) * (1 if len(shape) < 4 else 6) * [
                self.each_step
            ]
        return makers + (depth < 2) * [self.block, self.frozen, self.residual, *2 * [self.branches]]

    def series(self, shape, depth, count):
        layers = []
        while len(layers) < count:
            try:
                layer = self.choice(self._makers(shape, depth))(shape, depth)
                after = layer.output_shape(shape)
            except ValueError:
                continue
            is_mistake = isinstance(layer, g.LastStep) and _ends_both_ways(layers)
            is_wanted = not any(isinstance(n.layer, self.without) for n in Node(layer).walk())
            if fixed_size(after) <= _MOST_ELEMENTS and is_wanted and not is_mistake:
                layers.append(layer)
                shape = after
        return layers

    def embedding(self, shape):
        options = self._some(
            padding_index=self.randrange(_TOKENS),
            max_norm=1.2,
            scale_by_frequency=True,
            sparse=True,
        )
        table = g.Embedding(_TOKENS, self._size(), **options, **self._some(init="glorot"))
        return g.EachStep(table) if len(shape) > 1 and self.random() < 0.5 else table

    def input_shape(self):
        """The shape of a sample, and whether it holds indices."""
        image = self.randint(1, 4), self.randint(3, 9), self.randint(3, 9)
        steps, features = self.choice(["time", "time", self.randint(1, 6)]), self._size()
        if self.random() < 0.15:
            return self.choice([(steps,), (steps,), (steps, 2)]), True
        sequence, frames = (steps, features), (steps, image[0], 4, 5)
        shapes = [(features,), image, image, image, image[1:], sequence, sequence, sequence, frames]
        return self.choice(shapes), False


def randomized(network, rng):
    """With every parameter and buffer moved, so that no zero or one hides a mistake."""
    arrays = {**network.parameters, **network.buffers}
    return network.with_parameters(
        {name: array + rng.uniform(-0.1, 0.1, array.shape) for name, array in arrays.items()}
    )


def _ends_both_ways(layers):
    while layers and isinstance(last := layers[-1], g.Sequential | g.Frozen | g.Residual):
        layers = last._members
    return bool(layers) and isinstance(layers[-1], g.Bidirectional)


def random_case(seed, *, dtype=np.float32, batch=None, without=()):
    drawer, rng = _Drawer(seed), np.random.default_rng(seed)
    drawer.without, drawer.has_volumes = without, seed % 4 == 3
    shape, has_indices = drawer.input_shape()
    layers = [drawer.embedding(shape)] if has_indices else []
    layers += drawer.series(g.Sequential(*layers).output_shape(shape), 0, drawer.randint(1, 5))
    if has_time(shape) and drawer.random() < 0.3:
        network = g.RecurrentNetwork(shape[1:], *layers, seed=seed, dtype=dtype)
    else:
        network = g.Network(shape, *layers, seed=seed, dtype=dtype)
    batch, fewest = (
        batch or drawer.choice(BATCH_SIZES),
        network._ready.spec.fewest_steps.get("", 1),
    )
    steps = max(fewest, 1) + drawer.randint(0, 5) if has_time(shape) else shape[0]
    size = (batch, steps, *shape[1:])
    x = rng.integers(_TOKENS, size=size) if has_indices else rng.normal(size=size).astype(dtype)
    x = x.astype(dtype) if drawer.random() < 0.3 else x
    lengths = state = None
    if (len(shape) > 1 or has_indices) and drawer.random() < (0.1 if is_image(shape) else 0.5):
        lengths = rng.integers(steps + 1, size=batch)
        shortest = network._ready.spec.shortest_length("")
        lengths[lengths > 0] = lengths[lengths > 0].clip(shortest)
        x[np.arange(steps) >= lengths[:, None]] = math.nan if x.dtype.kind == "f" else -1
    takes_state = not network._ready.spec._why_no_state
    if drawer.random() < 0.5 and takes_state and (zeros := network.initial_state(batch)):
        state = {name: rng.normal(size=array.shape).astype(dtype) for name, array in zeros.items()}
    return Case(randomized(network, rng), x, lengths, state, has_indices)


def cases(*, dtypes=(np.float32, np.float64)):
    seeds = strategies.integers(0, 2**32 - 1)
    return strategies.builds(random_case, seeds, dtype=strategies.sampled_from(dtypes))
