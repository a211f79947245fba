"""Layers that work on each element, or on each vector of features."""

import functools
import math

import numpy as np

import grenade as g
from tests.oracle.walk import real_steps, rule


def sigmoid(x):
    return np.exp(-np.logaddexp(0, -x))


def softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def _gelu(layer, x):
    if layer.approximate == "tanh":
        root = math.sqrt(8 / math.pi)
        share = sigmoid(root * (x + 0.044715 * x**3))
        density = share * (1 - share) * root * (1 + 3 * 0.044715 * x**2)
    else:
        share = np.vectorize(math.erfc, otypes=[float])(-x / math.sqrt(2)) / 2
        density = np.exp(-x * x / 2) / math.sqrt(2 * math.pi)
    return x * share, share + x * density


def _softplus(layer, x):
    scaled = layer.beta * x
    curve = np.logaddexp(0, scaled) / layer.beta, sigmoid(scaled)
    return np.where(scaled > layer.threshold, (x, np.ones_like(x)), curve)


def _rectifier(x, value, slope):
    return np.where(x > 0, x, value), np.where(x > 0, 1, slope)


ACTIVATIONS = {  # each gives the value and the slope
    g.Relu: lambda _, x: _rectifier(x, 0, 0),
    g.LeakyRelu: lambda layer, x: _rectifier(x, layer.negative_slope * x, layer.negative_slope),
    g.Elu: lambda layer, x: _rectifier(
        x, layer.alpha * np.expm1(x.clip(max=0)), layer.alpha * np.exp(x.clip(max=0))
    ),
    g.Tanh: lambda _, x: (np.tanh(x), 1 - np.tanh(x) ** 2),
    g.Logit: lambda _, x: (sigmoid(x), sigmoid(x) * sigmoid(-x)),
    g.Sinusoid: lambda _, x: (np.sin(x), np.cos(x)),
    g.Silu: lambda _, x: (x * sigmoid(x), sigmoid(x) * (1 + x * sigmoid(-x))),
    g.Gelu: _gelu,
    g.Softplus: _softplus,
}


@rule(*ACTIVATIONS)
def activation(layer, at, x):
    if isinstance(layer, g.Relu | g.LeakyRelu | g.Elu):
        at.near_kink(x)
    if isinstance(layer, g.Softplus):
        at.near_kink(layer.beta * x - layer.threshold)
    y, slope = ACTIVATIONS[type(layer)](layer, x)
    return y, lambda dy: dy * slope


def _along_last_axis(at, x):
    at.lengths = at.lengths if x.ndim > 2 else None


def _rows(x):
    return x.reshape(-1, x.shape[-1])


@rule(g.Softmax)
def normalized_exponential(layer, at, x):
    _along_last_axis(at, x)
    y = softmax(x)
    return y, lambda dy: y * (dy - (y * dy).sum(-1, keepdims=True))


@rule(g.LogSoftmax)
def log_softmax(layer, at, x):
    _along_last_axis(at, x)
    y = x - np.logaddexp.reduce(x, -1, keepdims=True)
    return y, lambda dy: dy - np.exp(y) * dy.sum(-1, keepdims=True)


def _with_features_last(function):
    @functools.wraps(function)
    def wrapper(layer, at, x):
        axis = at.feature_axis(x)
        at.lengths = None if axis == 1 else at.lengths
        y, backward = function(layer, at, np.moveaxis(x, axis, -1))
        return np.moveaxis(y, -1, axis), lambda dy: np.moveaxis(
            backward(np.moveaxis(dy, axis, -1)), -1, axis
        )

    return wrapper


def _learned_rectifier(layer, at, x):
    def backward(dy):
        at.learn("weight", (dy * x.clip(max=0)).reshape(-1, layer.features).sum(0))
        return dy * slope

    at.near_kink(x)
    y, slope = _rectifier(x, at["weight"] * x, at["weight"])
    return y, backward


@rule(g.PRelu)
def learned_rectifier(layer, at, x):
    function = _with_features_last(_learned_rectifier) if layer.features > 1 else _learned_rectifier
    return function(layer, at, x)


@rule(g.FullyConnected, g.SparseLinear)
def linear(layer, at, x):
    _along_last_axis(at, x)

    def backward(dy):
        at.learn("weight", _rows(dy).T @ _rows(x))
        at.learn("bias", _rows(dy).sum(0))
        return dy @ at["weight"]

    return x @ at["weight"].T + at.get("bias", 0), backward


@rule(g.Embedding)
def embedding(layer, at, x):
    indices = x.astype(int)
    y = at["weight"][indices]
    if layer.max_norm:
        norms = np.linalg.norm(y, axis=-1, keepdims=True)
        y = np.where(norms > layer.max_norm, y * layer.max_norm / (norms + 1e-7), y)
    counted = real_steps(x, at.lengths) & (indices != layer.padding_index)
    if at.real is not None:
        counted = counted & at.real.reshape(-1, *[1] * (x.ndim - 1))
    if layer.max_norm or layer.scale_by_frequency or layer.padding_index is not None:
        at.result.is_derivative = False

    def backward(dy):
        gradient = np.zeros_like(at["weight"])
        np.add.at(gradient, indices[counted], dy[counted])
        uses = np.bincount(indices[counted], minlength=layer.count).clip(min=1)
        at.learn("weight", gradient / uses[:, None] if layer.scale_by_frequency else gradient)
        return np.zeros_like(x)

    return y, backward


def _mix(key, value):
    key = (key + (value + 1) * 0x9E3779B97F4A7C15) % 2**64
    key = (key ^ key >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    key = (key ^ key >> 27) * 0x94D049BB133111EB % 2**64
    return key ^ key >> 31


def dropout_factors(at, rate, count, *axes):
    """(samples, *axes, count). Survival is a hash of the seed, step, layer and place."""
    key = functools.reduce(_mix, (at.result.seed, at.result.steps, at.number), 0)
    keys = [[functools.reduce(_mix, place, key)] for place in np.ndindex(at.samples, *axes)]
    keys = np.array(keys, np.uint64)
    hashed = np.arange(count, dtype=np.uint32) * 0x9E3779B1 + keys.astype(np.uint32)
    hashed = (hashed ^ hashed >> 16) * 0x85EBCA6B ^ (keys >> 32).astype(np.uint32)
    hashed = (hashed ^ hashed >> 13) * 0xC2B2AE35
    kept = (hashed ^ hashed >> 16) >> 1 >= int(rate * 2**31)
    return kept.reshape(at.samples, *axes, count) / (1 - rate or 1)


@rule(g.Dropout)
def dropout(layer, at, x):
    if not at.training:
        return x, lambda dy: dy
    factor = dropout_factors(at, layer.rate, x.size // at.samples).reshape(x.shape)
    return x * factor, lambda dy: dy * factor


def _standardize(at, x, mean, eps):
    """(x - mean) / deviation and its backward function, for a function that takes means."""
    scale = 1 / np.sqrt(mean((x - mean(x)) ** 2) + eps)
    y = (x - mean(x)) * scale
    at.result.gain *= max(1, (scale * np.sqrt(mean(x * x))).max(initial=1), scale.max(initial=1))
    return y, lambda dy: scale * (dy - mean(dy) - y * mean(dy * y))


def _affine(at, x, undo):
    def backward(dy):
        at.learn("weight", _rows(dy * x).sum(0))
        at.learn("bias", _rows(dy).sum(0))
        return undo(dy * at.get("weight", 1))

    return x * at.get("weight", 1) + at.get("bias", 0), backward


@rule(g.LayerNorm)
def layer_norm(layer, at, x):
    _along_last_axis(at, x)
    return _affine(at, *_standardize(at, x, lambda a: a.mean(-1, keepdims=True), layer.eps))


@rule(g.RMSNorm)
def rms_norm(layer, at, x):
    _along_last_axis(at, x)
    scale = 1 / np.sqrt((x * x).mean(-1, keepdims=True) + (layer.eps or at.result.epsilon))
    y = x * scale
    at.result.gain *= max(1, np.where(real_steps(x, at.lengths), scale, 1).max(initial=1))
    return _affine(at, y, lambda dy: scale * (dy - y * (dy * y).mean(-1, keepdims=True)))


@rule(g.GroupNorm)
@_with_features_last
def group_norm(layer, at, x):
    real = np.ones(x.shape, bool) & real_steps(x, at.lengths)
    split = len(x), -1, layer.groups, layer.features // layer.groups

    def total(array):
        sums = np.where(real, array, 0).reshape(split).sum((1, 3), keepdims=True)
        return np.broadcast_to(sums, x.reshape(split).shape).reshape(x.shape)

    return _affine(at, *_standardize(at, x, lambda a: total(a) / total(1).clip(min=1), layer.eps))


@rule(g.BatchNorm)
@_with_features_last
def batch_norm(layer, at, x):
    real = np.ones(x.shape, bool) & real_steps(x, at.lengths)
    if at.real is not None:
        real &= at.real.reshape(-1, *[1] * (x.ndim - 1))
    count = real[..., 0].sum()

    def mean(array):
        return _rows(np.where(real, array, 0)).sum(0) / max(count, 1)

    if at.training:
        standard, undo = _standardize(at, x, mean, layer.eps)
        batch = {"running_mean": mean(x)} if count else {}
        if count > 1:
            batch["running_var"] = mean((x - mean(x)) ** 2) * count / (count - 1)
        for name, value in batch.items():
            moved = at[name] + vars(layer)["momentum"] * (value - at[name])
            at.result.buffers[at.prefix + name] = moved
    else:
        scale = 1 / np.sqrt(at["running_var"] + layer.eps)
        standard, undo = (x - at["running_mean"]) * scale, lambda dy: dy * scale
    return _affine(at, standard, lambda dy: np.where(real, undo(dy), 0))
