"""Layers made of layers, and those that only move elements."""

import numpy as np

import grenade as g
from tests.oracle.walk import apply, masked, real_steps, rule


@rule(g.Network, g.RecurrentNetwork, g.Sequential)
def series(layer, at, x):
    backwards = []
    for index, part in enumerate(layer._members):
        x, step = apply(part, inner := at.inside(index), x)
        at.follow(inner)
        backwards.append(step)

    def backward(dy):
        for step in reversed(backwards):
            dy = step(dy)
        return dy

    return x, backward


def _branches(layer, at, x):
    places = [at.inside(index) for index in range(len(layer._members))]
    pairs = [apply(part, place, x) for part, place in zip(layer._members, places, strict=True)]
    at.follow(next((place for place in places if place.lengths is not None), places[0]))
    return zip(*pairs, strict=True)


@rule(g.Concat, g.Inception, g.InceptionMini)
def concat(layer, at, x):
    outputs, backwards = _branches(layer, at, x)
    axis = at.feature_axis(outputs[0])
    at.lengths = None if axis == 1 else at.lengths
    cuts = np.cumsum([y.shape[axis] for y in outputs])[:-1]

    def backward(dy):
        return sum(f(part) for f, part in zip(backwards, np.split(dy, cuts, axis), strict=True))

    return np.concatenate(outputs, axis), backward


@rule(g.Merge)
def merge(layer, at, x):
    outputs, backwards = _branches(layer, at, x)
    return sum(outputs), lambda dy: sum(backward(dy) for backward in backwards)


@rule(g.Residual)
def residual(layer, at, x):
    y, backward = apply(layer._members[0], at.inside(), x)
    return x + y, lambda dy: dy + backward(dy)


@rule(g.Frozen)
def frozen(layer, at, x):
    y, backward = apply(layer._members[0], inner := at.inside(training=False, frozen=True), x)
    at.follow(inner)
    return y, backward


@rule(g.EachStep)
def each_step(layer, at, x):
    real = np.ones(x.shape[:2], bool) & real_steps(np.empty(x.shape[:2]), at.lengths)
    real = real if at.real is None else real & at.real[:, None]
    inner = at.inside(timed=False, lengths=None, folded=True, real=real.ravel())
    y, backward = apply(layer._members[0], inner, x.reshape(-1, *x.shape[2:]))
    unfolded = y.reshape(*x.shape[:2], *y.shape[1:])
    return unfolded, lambda dy: backward(dy.reshape(y.shape)).reshape(x.shape)


@rule(g.LastStep)
def last_step(layer, at, x):
    lengths = np.full(len(x), x.shape[1]) if at.lengths is None else at.lengths
    at.lengths, at.timed = None, False
    chosen = np.arange(x.shape[1]) == lengths[:, None] - 1
    chosen = chosen.reshape(chosen.shape + (1,) * (x.ndim - 2))
    return np.where(chosen, x, 0).sum(1), lambda dy: np.where(chosen, dy[:, None], 0)


@rule(g.Bidirectional)
def bidirectional(layer, at, x):
    lengths = at.lengths

    def reverse(array):
        turned = masked(array, lengths)
        for sample, length in enumerate([x.shape[1]] * len(x) if lengths is None else lengths):
            turned[sample, :length] = array[sample, :length][::-1]
        return turned

    ahead, undo_ahead = apply(layer._members[0], at.inside(0), x)
    behind, undo_behind = apply(layer._members[1], at.inside(1), reverse(x))
    both = np.concatenate([ahead, behind if layer.last else reverse(behind)], -1)
    y, spread = last_step(None, at, both) if layer.last else (both, lambda dy: dy)

    def backward(dy):
        first, second = np.split(spread(dy), 2, -1)
        return undo_ahead(first) + reverse(undo_behind(second if layer.last else reverse(second)))

    return y, backward


@rule(g.Trivial, g.Flatten, g.Reshape)
def view(layer, at, x):
    shape = {g.Trivial: x.shape[1:], g.Flatten: (-1,)}.get(type(layer)) or layer.shape
    y = x.reshape(len(x), *(x.shape[1] if axis == "time" else axis for axis in shape))
    at.lengths = at.lengths if y.shape[1] == x.shape[1] else None
    return y, lambda dy: dy.reshape(x.shape)


@rule(g.Slice)
def cut(layer, at, x):
    axis = at.feature_axis(x)
    at.lengths = None if axis == 1 else at.lengths
    chosen = (slice(None),) * axis + (slice(layer.start, layer.stop),)

    def backward(dy):
        dx = np.zeros_like(x)
        dx[chosen] = dy
        return dx

    return x[chosen], backward
