"""Layers that slide a window over (batch, channels, rows, columns)."""

import functools
import itertools

import numpy as np

import grenade as g
from tests.oracle.walk import rule


def pair(value):
    return np.array(np.broadcast_to(value, 2))


def margins(padding, span):
    """The padding before and after, for the rows and the columns."""
    if not isinstance(padding, str):
        return pair(padding), pair(padding)
    total = (span - 1) * (padding != "valid")
    before = total if padding == "causal" else total // 2
    return before, total - before


class Windows:
    """Copies every window out of an image, as (batch, channels, taps, rows', columns')."""

    def __init__(self, size, kernel, stride, dilation, padding, *, ceil_mode=False, outputs=None):
        self.size, kernel, stride, dilation = map(pair, (size, kernel, stride, dilation))
        span = (kernel - 1) * dilation + 1
        self.before, after = margins(padding, span)
        room = self.size + self.before + after - span
        self.outputs = room // stride + 1 if outputs is None else pair(outputs)
        if ceil_mode:
            self.outputs += (room % stride > 0) & (self.outputs * stride < self.size + self.before)
        self.padded = np.maximum(self.size + self.before, (self.outputs - 1) * stride + span)
        self.inside = (..., *map(slice, self.before, self.before + self.size))
        starts = (dilation * tap for tap in itertools.product(*map(range, kernel)))
        self.taps = [(..., *map(slice, at, at + self.outputs * stride, stride)) for at in starts]

    def unfold(self, x, fill=0.0):
        padded = np.full((*x.shape[:2], *self.padded), fill)
        padded[self.inside] = x
        return np.stack([padded[tap] for tap in self.taps], axis=2)

    def fold(self, windows):
        """The transpose of `unfold`."""
        padded = np.zeros((*windows.shape[:2], *self.padded))
        for index, tap in enumerate(self.taps):
            padded[tap] += windows[:, :, index]
        return padded[self.inside]


def on_images(function):
    """Two axes are one channel, and rows are not steps."""

    @functools.wraps(function)
    def wrapper(layer, at, x):
        at.lengths = None
        y, backward = function(layer, at, x if x.ndim == 4 else x[:, None])
        return y, lambda dy: backward(dy).reshape(x.shape)

    return wrapper


def convolve(at, x, windows, groups, *, transposed=False):
    weight = at["weight"].reshape(groups, len(at["weight"]) // groups, -1)
    batch, pixels = len(x), windows.outputs.prod()

    def grouped(array):
        return array.reshape(batch, groups, -1, pixels)

    def narrow(wide):
        return (weight @ grouped(windows.unfold(wide))).reshape(batch, -1, *windows.outputs)

    def widen(small):
        columns = weight.mT @ grouped(small)
        return windows.fold(columns.reshape(batch, -1, len(windows.taps), *windows.outputs))

    def backward(dy):
        wide, small = (dy, x) if transposed else (x, dy)
        products = grouped(small) @ grouped(windows.unfold(wide)).mT
        at.learn("weight", products.sum(0).reshape(at["weight"].shape))
        at.learn("bias", dy.sum((0, 2, 3)))
        return narrow(dy) if transposed else widen(dy)

    bias = np.reshape(at.get("bias", 0), (-1, 1, 1))
    return (widen(x) if transposed else narrow(x)) + bias, backward


@rule(g.Convolution)
@on_images
def convolution(layer, at, x):
    windows = Windows(x.shape[2:], layer.kernel, layer.stride, layer.dilation, layer.padding)
    return convolve(at, x, windows, layer.groups)


@rule(g.Convolution3D)
def convolution_3d(layer, at, x):
    at.lengths, weight, groups = None, at["weight"], layer.groups
    stride, dilation = (np.broadcast_to(each, 3) for each in (layer.stride, layer.dilation))
    span = (np.array(weight.shape[2:]) - 1) * dilation + 1
    is_named = isinstance(layer.padding, str)
    before, after = (
        margins(layer.padding, span) if is_named else [np.broadcast_to(layer.padding, 3)] * 2
    )
    padded = np.pad(x, [(0, 0), (0, 0), *zip(before, after, strict=True)])
    outputs = (padded.shape[2:] - span) // stride + 1
    starts = [dilation * tap for tap in np.ndindex(weight.shape[2:])]
    taps = [
        (..., *map(slice, start, start + (outputs - 1) * stride + 1, stride)) for start in starts
    ]
    matrices = weight.reshape(groups, len(weight) // groups, -1)
    columns = np.stack([padded[tap] for tap in taps], 2).reshape(len(x), groups, -1, outputs.prod())

    def backward(dy):
        rows, dx = dy.reshape(len(x), groups, -1, outputs.prod()), np.zeros(padded.shape)
        at.learn("weight", (rows @ columns.mT).sum(0).reshape(weight.shape))
        at.learn("bias", dy.sum((0, 2, 3, 4)))
        spread = (matrices.mT @ rows).reshape(*x.shape[:2], len(taps), *outputs)
        for index, tap in enumerate(taps):
            dx[tap] += spread[:, :, index]
        return dx[(..., *map(slice, before, before + x.shape[2:]))]

    bias = np.reshape(at.get("bias", 0), (-1, 1, 1, 1))
    return (matrices @ columns).reshape(len(x), -1, *outputs) + bias, backward


@rule(g.Deconvolution)
@on_images
def deconvolution(layer, at, x):
    span = (pair(layer.kernel) - 1) * layer.dilation + 1
    size = (pair(x.shape[2:]) - 1) * layer.stride + span + layer.output_padding
    size -= sum(margins(layer.padding, span))
    geometry = layer.kernel, layer.stride, layer.dilation, layer.padding
    windows = Windows(size, *geometry, outputs=x.shape[2:])
    return convolve(at, x, windows, layer.groups, transposed=True)


@rule(g.Pooling)
@on_images
def maximum(layer, at, x):
    geometry = layer.kernel, layer.stride or layer.kernel, layer.dilation, layer.padding
    windows = Windows(x.shape[2:], *geometry, ceil_mode=layer.ceil_mode)
    values = windows.unfold(x, -np.inf)
    y = values.max(2)
    at.near_kink(values - y[:, :, None])
    is_first = np.arange(len(windows.taps))[:, None, None] == values.argmax(2, keepdims=True)
    return y, lambda dy: windows.fold(is_first * dy[:, :, None])


@rule(g.AveragePooling)
@on_images
def average(layer, at, x):
    windows = Windows(x.shape[2:], layer.kernel, layer.stride or layer.kernel, 1, layer.padding)
    counted = windows.unfold(np.ones_like(x), float(layer.count_include_pad))
    shares = counted / counted.sum(2, keepdims=True)
    return (windows.unfold(x) * shares).sum(2), lambda dy: windows.fold(shares * dy[:, :, None])


@rule(g.GlobalAveragePooling)
@on_images
def global_average(layer, at, x):
    return x.mean((2, 3), keepdims=True), lambda dy: dy * np.ones_like(x) / x[0, 0].size


@rule(g.Pad, g.Crop)
@on_images
def border(layer, at, x):
    def pad(image):
        return np.pad(image, [(0, 0), (0, 0), (layer.top, layer.bottom), (layer.left, layer.right)])

    def crop(image):
        return image[..., layer.top : -layer.bottom or None, layer.left : -layer.right or None]

    return (pad(x), crop) if isinstance(layer, g.Pad) else (crop(x), pad)


@rule(g.Upsample)
@on_images
def upsample(layer, at, x):
    def matrix(size, factor):
        """Each new pixel from the old ones, along one axis."""
        if layer.mode == "nearest":
            return np.eye(size).repeat(factor, 0)
        centres = ((np.arange(size * factor) + 0.5) / factor - 0.5).clip(0, size - 1)
        return (1 - abs(centres[:, None] - np.arange(size))).clip(min=0)

    down, across = map(matrix, x.shape[2:], pair(layer.factor))
    return down @ x @ across.T, lambda dy: down.T @ dy @ across
