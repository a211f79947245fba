"""The operators that give each weight a step size of its own."""

import numpy as np

from grenade._base.types import ArrayLike
from grenade.updates._operator import Operator, Tensor, require_number

_RMSPROP_SETTINGS = "gamma1", "gamma2", "epsilon", "clip_weights"
_ADAM = Operator("mxnet_adam", ("mean", "var"), ("beta1", "beta2", "epsilon"))
_RMSPROP = Operator("mxnet_rmsprop", ("n",), _RMSPROP_SETTINGS)
_RMSPROPALEX = Operator("mxnet_rmsprop", ("n", "g", "delta"), _RMSPROP_SETTINGS)
_FTML = Operator("ftml", ("d", "v", "z"), ("beta1", "beta2", "epsilon"), clip="clip_grad")
_FTRL = Operator("ftrl", ("z", "n"), ("lamda1", "beta"))


def adam_update(
    weight: Tensor,
    grad: ArrayLike,
    mean: Tensor,
    var: Tensor,
    *,
    lr: float,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-8,
    wd: float = 0.0,
    rescale_grad: float = 1.0,
    clip_gradient: float = -1.0,
    lazy_update: bool = True,
) -> Tensor:
    """Adam without bias correction; for that, pass lr √(1 - beta2ᵗ) / (1 - beta1ᵗ) at update t.

    mean ← beta1 mean + (1 - beta1) B;  var ← beta2 var + (1 - beta2) B²;
    w ← w - lr mean / (√var + epsilon).

    Args:
        weight: The weights, of any shape, which are changed in place and returned.
        grad: Their gradient.
        mean: The running mean of the gradient. Like `var`, it starts at zero.
        var: The running mean of its square.
        lr: The learning rate.
        beta1: The decay rate of the first moment.
        beta2: The decay rate of the second.
        epsilon: Keeps the divisor above zero.
        wd: The strength of the weight decay.
        rescale_grad: What the gradient is multiplied by.
        clip_gradient: The limit on each element of the gradient. A negative one sets none.
        lazy_update: Has no effect, since a dense gradient has every row.

    Examples:
        >>> weight, grad = np.ones(2), np.full(2, 0.5)
        >>> mean, var = np.zeros((2, 2))
        >>> _ = g.updates.adam_update(weight, grad, mean, var, lr=0.5)
        >>> print(weight.round(2))
        [-0.58 -0.58]
    """
    settings = lr, beta1, beta2, epsilon, 0, wd, clip_gradient
    _ADAM.apply((weight, grad, mean, var), settings, rescale_grad)
    return weight


def rmsprop_update(
    weight: Tensor,
    grad: ArrayLike,
    n: Tensor,
    *,
    lr: float,
    gamma1: float = 0.95,
    epsilon: float = 1e-8,
    wd: float = 0.0,
    rescale_grad: float = 1.0,
    clip_gradient: float = -1.0,
    clip_weights: float = -1.0,
) -> Tensor:
    """n ← gamma1 n + (1 - gamma1) B²; w ← w - lr B / √(n + epsilon).

    The new weight is limited to ±`clip_weights`, unless that is negative.

    Args:
        weight: The weights, of any shape, which are changed in place and returned.
        grad: Their gradient.
        n: The accumulated squares of the gradient, which start at zero.
        lr: The learning rate.
        gamma1: The decay rate of the running means.
        epsilon: Keeps the divisor above zero.
        wd: The strength of the weight decay.
        rescale_grad: What the gradient is multiplied by.
        clip_gradient: The limit on each element of the gradient. A negative one sets none.
        clip_weights: The limit on each new weight. A negative one sets none.

    Examples:
        >>> weight, grad = np.ones(2), np.full(2, 0.5)
        >>> n = np.zeros(2)
        >>> _ = g.updates.rmsprop_update(weight, grad, n, lr=0.5)
        >>> print(weight.round(2))
        [-1.24 -1.24]
    """
    settings = lr, gamma1, 0, epsilon, clip_weights, wd, clip_gradient
    _RMSPROP.apply((weight, grad, n), settings, rescale_grad)
    return weight


def rmspropalex_update(
    weight: Tensor,
    grad: ArrayLike,
    n: Tensor,
    g: Tensor,
    delta: Tensor,
    *,
    lr: float,
    gamma1: float = 0.95,
    gamma2: float = 0.9,
    epsilon: float = 1e-8,
    wd: float = 0.0,
    rescale_grad: float = 1.0,
    clip_gradient: float = -1.0,
    clip_weights: float = -1.0,
) -> Tensor:
    """Alex Graves's RMSProp, with `n` and `clip_weights` as in `rmsprop_update`.

    g ← gamma1 g + (1 - gamma1) B;  delta ← gamma2 delta - lr B / √(n - g² + epsilon);
    w ← w + delta.

    Args:
        weight: The weights, of any shape, which are changed in place and returned.
        grad: Their gradient.
        n: The accumulated squares of the gradient, which start at zero.
        g: The running mean of the gradient, which starts at zero.
        delta: The last change of the weights, which starts at zero.
        lr: The learning rate.
        gamma1: The decay rate of the running means.
        gamma2: The share of `delta` that carries on.
        epsilon: Keeps the divisor above zero.
        wd: The strength of the weight decay.
        rescale_grad: What the gradient is multiplied by.
        clip_gradient: The limit on each element of the gradient. A negative one sets none.
        clip_weights: The limit on each new weight. A negative one sets none.

    Examples:
        >>> weight, grad = np.ones(2), np.full(2, 0.5)
        >>> n, mean, delta = np.zeros((3, 2))
        >>> _ = g.updates.rmspropalex_update(weight, grad, n, mean, delta, lr=0.5)
        >>> print(weight.round(2))
        [-1.29 -1.29]
    """
    settings = lr, gamma1, gamma2, epsilon, clip_weights, wd, clip_gradient
    _RMSPROPALEX.apply((weight, grad, n, g, delta), settings, rescale_grad)
    return weight


def ftml_update(
    weight: Tensor,
    grad: ArrayLike,
    d: Tensor,
    v: Tensor,
    z: Tensor,
    *,
    lr: float,
    t: int,
    beta1: float = 0.6,
    beta2: float = 0.999,
    epsilon: float = 1e-8,
    wd: float = 0.0,
    rescale_grad: float = 1.0,
    clip_grad: float = -1.0,
) -> Tensor:
    """Follow the Moving Leader, at update `t`, counted from 1.

    v ← beta2 v + (1 - beta2) B²;  d′ = (1 - beta1ᵗ) (√(v / (1 - beta2ᵗ)) + epsilon) / lr;
    z ← beta1 z + (1 - beta1) B - (d′ - beta1 d) w;  d ← d′;  w ← -z / d.

    Args:
        weight: The weights, of any shape, which are changed in place and returned.
        grad: Their gradient.
        d: A state in the shape of the weights, which starts at zero.
        v: The running mean of the squared gradient, which starts at zero.
        z: The accumulated gradient, which starts at zero.
        lr: The learning rate.
        t: The number of this update.
        beta1: The decay rate of the first moment.
        beta2: The decay rate of the second.
        epsilon: Keeps the divisor above zero.
        wd: The strength of the weight decay.
        rescale_grad: What the gradient is multiplied by.
        clip_grad: The limit on each element of the gradient. A negative one sets none.

    Examples:
        >>> weight, grad = np.ones(2), np.full(2, 0.5)
        >>> d, v, z = np.zeros((3, 2))
        >>> _ = g.updates.ftml_update(weight, grad, d, v, z, lr=0.5, t=1)
        >>> print(weight.round(2))
        [0.5 0.5]
    """
    if not isinstance(t, int | np.integer):
        raise TypeError(f"t must be a whole number, not {t!r:.60}")
    if not 1 <= t < 2**63:
        raise ValueError(f"t counts updates from 1, and cannot be {t}")
    _require_divisor(lr)
    settings = lr, beta1, beta2, epsilon, 0, wd, clip_grad
    _FTML.apply((weight, grad, d, v, z), settings, rescale_grad, t)
    return weight


def ftrl_update(
    weight: Tensor,
    grad: ArrayLike,
    z: Tensor,
    n: Tensor,
    *,
    lr: float,
    lamda1: float = 0.01,
    beta: float = 1.0,
    wd: float = 0.0,
    rescale_grad: float = 1.0,
    clip_gradient: float = -1.0,
) -> Tensor:
    """Follow the Regularized Leader.

    z ← z + A - (√(n + A²) - √n) w / lr;  n ← n + A²;
    w ← (sign(z) lamda1 - z) / ((beta + √n) / lr + wd) where |z| > lamda1, and 0 elsewhere.

    Args:
        weight: The weights, of any shape, which are changed in place and returned.
        grad: Their gradient.
        z: The accumulated gradient, which starts at zero.
        n: The accumulated squares of the gradient, which start at zero.
        lr: The learning rate.
        lamda1: The strength of the L1 penalty.
        beta: Holds back the first steps of each weight.
        wd: The strength of the weight decay.
        rescale_grad: What the gradient is multiplied by.
        clip_gradient: The limit on each element of the gradient. A negative one sets none.

    Examples:
        >>> weight, grad = np.ones(2), np.full(2, 0.5)
        >>> z, n = np.zeros((2, 2))
        >>> _ = g.updates.ftrl_update(weight, grad, z, n, lr=0.5)
        >>> print(weight.round(2))
        [0.16 0.16]
    """
    _require_divisor(lr)
    _FTRL.apply((weight, grad, z, n), (lr, lamda1, beta, 0, 0, wd, clip_gradient), rescale_grad)
    return weight


def _require_divisor(lr: float) -> None:
    require_number("lr", lr)
    if lr == 0:
        raise ValueError("lr cannot be 0: this rule divides by it")
