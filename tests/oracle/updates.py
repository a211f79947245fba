"""MXNet's update rules: from a weight, gradient and states to the new weight and states."""

import numpy as np


def clip(x, limit):
    return x if limit < 0 else np.clip(x, -limit, limit)


def sgd(w, g, *, lr, wd=0, rescale_grad=1, clip_gradient=-1):
    return [(1 - lr * wd) * w - lr * clip(rescale_grad * g, clip_gradient)]


def sgd_mom(w, g, m, *, lr, momentum=0, wd=0, rescale_grad=1, clip_gradient=-1):
    m = momentum * m - lr * wd * w - lr * clip(rescale_grad * g, clip_gradient)
    return w + m, m


def signsgd(w, g, *, lr, wd=0, rescale_grad=1, clip_gradient=-1):
    return [(1 - lr * wd) * w - lr * np.sign(g)]


def signum(w, g, m, *, lr, momentum=0, wd=0, wd_lh=0, rescale_grad=1, clip_gradient=-1):
    m = momentum * m - (1 - momentum) * (wd * w + clip(rescale_grad * g, clip_gradient))
    return (1 - lr * wd_lh) * w + lr * np.sign(m), m


def adam(w, g, m, v, *, lr, beta1, beta2, epsilon, wd, rescale_grad, clip_gradient):
    g = clip(rescale_grad * g + wd * w, clip_gradient)
    m, v = beta1 * m + (1 - beta1) * g, beta2 * v + (1 - beta2) * g**2
    return w - lr * m / (np.sqrt(v) + epsilon), m, v


def rmsprop(w, g, n, *, lr, gamma1, epsilon, wd, rescale_grad, clip_gradient, clip_weights):
    g = clip(rescale_grad * g + wd * w, clip_gradient)
    n = gamma1 * n + (1 - gamma1) * g**2
    return clip(w - lr * g / np.sqrt(n + epsilon), clip_weights), n


def rmspropalex(w, g, n, mean, delta, *, lr, gamma1, gamma2, epsilon, wd, rescale_grad, **clips):
    g = clip(rescale_grad * g + wd * w, clips["clip_gradient"])
    n, mean = gamma1 * n + (1 - gamma1) * g**2, gamma1 * mean + (1 - gamma1) * g
    delta = gamma2 * delta - lr * g / np.sqrt(n - mean**2 + epsilon)
    return clip(w + delta, clips["clip_weights"]), n, mean, delta


def ftml(w, g, d, v, z, *, lr, t, beta1, beta2, epsilon, wd=0, rescale_grad=1, clip_grad=-1):
    g = clip(rescale_grad * g + wd * w, clip_grad)
    v = beta2 * v + (1 - beta2) * g**2
    new_d = (1 - beta1**t) / lr * (np.sqrt(v / (1 - beta2**t)) + epsilon)
    z = beta1 * z + (1 - beta1) * g - (new_d - beta1 * d) * w
    return -z / new_d, new_d, v, z


def ftrl(w, g, z, n, *, lr, lamda1, beta, wd=0, rescale_grad=1, clip_gradient=-1):
    g = clip(rescale_grad * g, clip_gradient)
    z = z + g - (np.sqrt(n + g**2) - np.sqrt(n)) * w / lr
    n = n + g**2
    return (np.sign(z) * lamda1 - z) / ((beta + np.sqrt(n)) / lr + wd) * (abs(z) > lamda1), z, n
