"""Layers over (batch, steps, features).

A cell takes its two products, a of the input and b of the state, and the states. It returns the
output, the next states, and a function from their gradients to those of a, b and the states.
"""

import numpy as np

import grenade as g
from tests.oracle.features import sigmoid
from tests.oracle.images import Windows, convolve, margins
from tests.oracle.walk import rule


def lstm(layer, at, a, b, hidden, cell):
    i, f, n, o = np.split(a + b, 4, -1)
    i, f, n, o = sigmoid(i), sigmoid(f), np.tanh(n), sigmoid(o)
    new = f * cell + i * n
    squashed = np.tanh(new)

    def backward(dy, dhidden, dcell):
        dy = dy + dhidden
        dnew = dcell + dy * o * (1 - squashed**2)
        di, df, dn = dnew * n * i * (1 - i), dnew * cell * f * (1 - f), dnew * i * (1 - n**2)
        dsum = np.hstack([di, df, dn, dy * squashed * o * (1 - o)])
        return dsum, dsum, (0, dnew * f)

    return o * squashed, (o * squashed, new), backward


def peephole(layer, at, a, b, cell):
    f, i, o = np.split(sigmoid(a[:, : b.shape[1]] + b), 3, -1)
    n = np.tanh(a[:, b.shape[1] :])
    new = f * cell + i * n

    def backward(dy, dcell):
        dnew = dcell + dy * o
        db = np.hstack([dnew * cell * f * (1 - f), dnew * n * i * (1 - i), dy * new * o * (1 - o)])
        return np.hstack([db, dnew * i * (1 - n**2)]), db, (dnew * f,)

    return o * new, (new,), backward


def gru(layer, at, a, b, hidden):
    (ar, az, an), (br, bz, bn) = np.split(a, 3, -1), np.split(b, 3, -1)
    r, z = sigmoid(ar + br), sigmoid(az + bz)
    n = np.tanh(an + r * bn)
    y = z * hidden + (1 - z) * n

    def backward(dy, dhidden):
        dy = dy + dhidden
        dn = dy * (1 - z) * (1 - n**2)
        dr, dz = dn * bn * r * (1 - r), dy * (hidden - n) * z * (1 - z)
        return np.hstack([dr, dz, dn]), np.hstack([dr, dz, dn * r]), (dy * z,)

    return y, (y,), backward


def basic(layer, at, a, b, hidden):
    y, slope = a + b, 1
    if layer.activation == "relu":
        at.near_kink(y)
        y, slope = np.maximum(y, 0), y > 0
    elif layer.activation == "tanh":
        y, slope = np.tanh(y), 1 - np.tanh(y) ** 2
    return y, (y,), lambda dy, dhidden: ((dy + dhidden) * slope, (dy + dhidden) * slope, (0,))


CELLS = {
    g.LSTM: (lstm, ("hidden", "cell")),
    g.PeepholeLSTM: (peephole, ("cell",)),
    g.GRU: (gru, ("hidden",)),
    g.BasicRecurrent: (basic, ("hidden",)),
}


@rule(*CELLS)
def recurrence(layer, at, x):
    (cell, names), (batch, steps, _) = CELLS[type(layer)], x.shape
    lengths = np.full((batch, 1), steps) if at.lengths is None else at.lengths[:, None]
    states = np.array([at.first_state(name, (batch, layer.outputs)) for name in names])
    y, tape = np.zeros((batch, steps, layer.outputs)), []
    for t in range(steps):
        a = x[:, t] @ at["weight_ih"].T + at.get("bias_ih", 0)
        b = states[0] @ at["weight_hh"].T + at.get("bias_hh", 0)
        y[:, t], after, undo = cell(layer, at, a, b, *states)
        tape.append((t, states[0], undo))
        states = np.where(t < lengths, after, states)
    for name, state in zip(names, states, strict=True):
        at.record("state", name, state)

    def backward(dy):
        dx, dstates = np.zeros_like(x), np.zeros_like(states)
        sums = dict.fromkeys(["weight_ih", "bias_ih", "weight_hh", "bias_hh"], 0)
        for t, carried, undo in reversed(tape):  # through padding, every gradient is still zero
            da, db, (dcarried, *others) = undo(dy[:, t], *dstates)
            dx[:, t], dstates = da @ at["weight_ih"], (dcarried + db @ at["weight_hh"], *others)
            terms = da.T @ x[:, t], da.sum(0), db.T @ carried, db.sum(0)
            sums = {name: sums[name] + term for name, term in zip(sums, terms, strict=True)}
        for name, total in sums.items():
            at.learn(name, total)
        for name, gradient in zip(names, dstates, strict=True):
            at.record("state_gradient", name, gradient)
        return dx

    return y, backward


@rule(g.Convolution1D)
def convolution(layer, at, x):
    span, stride, padding = (layer.kernel - 1) * layer.dilation + 1, layer.stride, layer.padding
    lengths = at.lengths
    if lengths is not None:
        outputs = (lengths + sum(margins(padding, np.array([1, span])))[1] - span) // stride + 1
        at.lengths = np.where(lengths > 0, outputs.clip(min=0), 0)
    lead = span - 1 if padding == "causal" and stride == 1 else 0
    if lead:
        history = at.first_state("history", (len(x), lead, layer.channels))
        ends = np.full(len(x), x.shape[1]) if lengths is None else lengths
        x, padding = np.concatenate([history, x], 1), 0
        latest = [sample[end : end + lead] for sample, end in zip(x, ends, strict=True)]
        at.record("state", "history", np.array(latest))
    padding = padding if isinstance(padding, str) else (0, padding)
    windows = Windows((1, x.shape[1]), (1, layer.kernel), stride, layer.dilation, padding)
    y, undo = convolve(at, x.mT[:, :, None], windows, layer.groups)

    def backward(dy):
        dx = undo(dy.mT[:, :, None])[:, :, 0].mT
        if lead:
            at.record("state_gradient", "history", dx[:, :lead])
        return dx[:, lead:]

    return y[:, :, 0].mT, backward


def pool_each_alone(at, x, windows_of, pool):
    """`windows_of(steps)` lists the steps that each window reads, some of them beyond the ends.

    `pool(window, count)` gives each step's share in the output, of `count` steps with those beyond.
    """
    lengths = np.full(len(x), x.shape[1]) if at.lengths is None else at.lengths
    each = [windows_of(length) if length else [] for length in lengths]
    shares = np.zeros((len(x), len(windows_of(x.shape[1])), *x.shape[1:]))
    for sample, (length, windows) in enumerate(zip(lengths, each, strict=True)):
        for output, window in enumerate(windows):
            steps = [step for step in window if 0 <= step < length]
            shares[sample, output, steps] = pool(x[sample, steps], len(window))
    if at.lengths is not None:
        at.lengths = np.array([*map(len, each)], int)
    return (shares * x[:, None]).sum(2), lambda dy: (shares * dy[:, :, None]).sum(1)


def sliding(layer, dilation=1, ceil_mode=False):
    stride, span = layer.stride or layer.kernel, (layer.kernel - 1) * dilation + 1

    def windows_of(steps):
        last = steps + layer.padding - span
        if ceil_mode:
            last = min(last + stride - 1, steps - 1)
        starts = range(-layer.padding, last + 1, stride)
        return [range(start, start + span, dilation) for start in starts]

    return windows_of


def first_maximum(at, window):
    at.near_kink(window - window.max(0))
    return np.arange(len(window))[:, None] == window.argmax(0)


@rule(g.Pooling1D)
def maximum(layer, at, x):
    windows_of = sliding(layer, layer.dilation, layer.ceil_mode)
    return pool_each_alone(at, x, windows_of, lambda window, _: first_maximum(at, window))


@rule(g.AveragePooling1D)
def average(layer, at, x):
    def share(window, count):
        return 1 / (count if layer.count_include_pad else len(window))

    return pool_each_alone(at, x, sliding(layer), share)


@rule(g.GlobalAveragePooling1D, g.GlobalMaxPooling1D)
def summary(layer, at, x):
    def share(window, count):
        return first_maximum(at, window) if type(layer) is g.GlobalMaxPooling1D else 1 / count

    y, backward = pool_each_alone(at, x, lambda steps: [range(steps)], share)
    at.lengths, at.timed = None, False
    return y[:, 0], lambda dy: backward(dy[:, None])
