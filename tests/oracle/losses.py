"""The losses, each a weighted mean."""

import numpy as np

import grenade as g
from tests.oracle.features import sigmoid, softmax


def _elementwise(kind, y, target):
    error = y - target
    match kind:
        case g.MeanSquaredError():
            return error**2, 2 * error
        case g.MeanAbsoluteError():
            return np.abs(error), np.sign(error)
        case g.Huber():
            slope = error.clip(-kind.delta, kind.delta)
            return slope * (error - slope / 2), slope
    yes, no = target * np.array(kind.pos_weight or 1), 1 - target
    if kind.from_logits:
        value = yes * np.logaddexp(0, -y) + no * np.logaddexp(0, y)
        return value, no * sigmoid(y) - yes * sigmoid(-y)
    return -yes * np.log(y) - no * np.log1p(-y), no / (1 - y) - yes / y


def _cross_entropy(kind, y, target):
    """Each row's value and gradient, and how much it counts towards the mean."""
    classes, counts = y.shape[-1], np.ones((*y.shape[:-1], 1))
    class_weights, kept = np.array(kind.weight or 1), 1
    if target.shape != y.shape:
        kept = target[..., None] != kind.ignore_index
        target = target[..., None] == np.arange(classes)
        counts = (kept * target * class_weights).sum(-1, keepdims=True)
    smooth = (1 - kind.label_smoothing) * target + kind.label_smoothing / classes
    wanted = kept * class_weights * smooth
    if not kind.from_logits:
        return -wanted * np.log(y), -wanted / y, counts
    logs = y - np.logaddexp.reduce(y, -1, keepdims=True)
    return -wanted * logs, softmax(y) * wanted.sum(-1, keepdims=True) - wanted, counts


def loss(kind, y, target, weight=1.0):
    """The value and the gradient. `weight` has the shape of some leading axes of y."""
    y, target = np.asarray(y, float), np.asarray(target, float)
    weight = np.reshape(weight, np.shape(weight) + (1,) * (y.ndim - np.ndim(weight)))
    if isinstance(kind, g.CrossEntropy):
        values, slopes, counts = _cross_entropy(kind, y, target)
    else:
        (values, slopes), counts = _elementwise(kind, y, target), np.ones(y.shape)
    total = (weight * counts).sum() or np.inf
    return (weight * values).sum() / total, weight * slopes / total
