"""The operators that step along the gradient, or along its sign."""

from grenade._base.types import ArrayLike
from grenade.updates._operator import Halves, Operator, Singles, Tensor

SGD = Operator("mxnet_sgd")
SGD_MOM = Operator("mxnet_sgd", ("mom",), ("momentum",))
MP_SGD = SGD._replace(mixed=True)
MP_SGD_MOM = SGD_MOM._replace(mixed=True)
_SIGNSGD = Operator("signsgd")
_SIGNUM = Operator("signum", ("mom",), ("momentum", "wd_lh"))


def sgd_update(
    weight: Tensor,
    grad: ArrayLike,
    *,
    lr: float,
    wd: float = 0.0,
    rescale_grad: float = 1.0,
    clip_gradient: float = -1.0,
    lazy_update: bool = True,
) -> Tensor:
    """w ← w - lr (A + wd w).

    Args:
        weight: The weights, of any shape, which are changed in place and returned.
        grad: Their gradient.
        lr: The learning rate.
        wd: The strength of the weight decay.
        rescale_grad: What the gradient is multiplied by.
        clip_gradient: The limit on each element of the gradient. A negative one sets none.
        lazy_update: Has no effect, since a dense gradient has every row.

    Examples:
        >>> weight, grad = np.ones(2), np.full(2, 0.5)
        >>> _ = g.updates.sgd_update(weight, grad, lr=0.5)
        >>> print(weight.round(2))
        [0.75 0.75]
    """
    SGD.apply((weight, grad), (lr, 0, 0, 0, 0, wd, clip_gradient), rescale_grad)
    return weight


def sgd_mom_update(
    weight: Tensor,
    grad: ArrayLike,
    mom: Tensor,
    *,
    lr: float,
    momentum: float = 0.0,
    wd: float = 0.0,
    rescale_grad: float = 1.0,
    clip_gradient: float = -1.0,
    lazy_update: bool = True,
) -> Tensor:
    """mom ← momentum mom - lr (A + wd w); w ← w + mom.

    Args:
        weight: The weights, of any shape, which are changed in place and returned.
        grad: Their gradient.
        mom: The momentum, in their shape. It starts at zero.
        lr: The learning rate.
        momentum: The share of `mom` that carries on.
        wd: The strength of the weight decay.
        rescale_grad: What the gradient is multiplied by.
        clip_gradient: The limit on each element of the gradient. A negative one sets none.
        lazy_update: Has no effect, since a dense gradient has every row.

    Examples:
        >>> weight, grad = np.ones(2), np.full(2, 0.5)
        >>> mom = np.zeros(2)
        >>> _ = g.updates.sgd_mom_update(weight, grad, mom, lr=0.5)
        >>> print(weight.round(2))
        [0.75 0.75]
    """
    SGD_MOM.apply((weight, grad, mom), (lr, momentum, 0, 0, 0, wd, clip_gradient), rescale_grad)
    return weight


def mp_sgd_update(
    weight: Halves,
    grad: ArrayLike,
    weight32: Singles,
    *,
    lr: float,
    wd: float = 0.0,
    rescale_grad: float = 1.0,
    clip_gradient: float = -1.0,
    lazy_update: bool = True,
) -> Halves:
    """`sgd_update` on `weight32`, which is then rounded into `weight`.

    Args:
        weight: The weights, of any shape, which are changed in place and returned.
        grad: Their gradient.
        weight32: The float32 master copy of the float16 weights.
        lr: The learning rate.
        wd: The strength of the weight decay.
        rescale_grad: What the gradient is multiplied by.
        clip_gradient: The limit on each element of the gradient. A negative one sets none.
        lazy_update: Has no effect, since a dense gradient has every row.

    Examples:
        >>> weight, grad = np.ones(2, np.float16), np.full(2, 0.5, np.float16)
        >>> weight32 = weight.astype(np.float32)
        >>> _ = g.updates.mp_sgd_update(weight, grad, weight32, lr=0.5)
        >>> print(weight.round(2))
        [0.75 0.75]
    """
    MP_SGD.apply((weight, grad, weight32), (lr, 0, 0, 0, 0, wd, clip_gradient), rescale_grad)
    return weight


def mp_sgd_mom_update(
    weight: Halves,
    grad: ArrayLike,
    mom: Singles,
    weight32: Singles,
    *,
    lr: float,
    momentum: float = 0.0,
    wd: float = 0.0,
    rescale_grad: float = 1.0,
    clip_gradient: float = -1.0,
    lazy_update: bool = True,
) -> Halves:
    """`sgd_mom_update` on `weight32`, which is then rounded into `weight`.

    Args:
        weight: The weights, of any shape, which are changed in place and returned.
        grad: Their gradient.
        mom: The momentum, in their shape. It starts at zero.
        weight32: The float32 master copy of the float16 weights.
        lr: The learning rate.
        momentum: The share of `mom` that carries on.
        wd: The strength of the weight decay.
        rescale_grad: What the gradient is multiplied by.
        clip_gradient: The limit on each element of the gradient. A negative one sets none.
        lazy_update: Has no effect, since a dense gradient has every row.

    Examples:
        >>> weight, grad = np.ones(2, np.float16), np.full(2, 0.5, np.float16)
        >>> mom = np.zeros(2, np.float32)
        >>> weight32 = weight.astype(np.float32)
        >>> _ = g.updates.mp_sgd_mom_update(weight, grad, mom, weight32, lr=0.5)
        >>> print(weight.round(2))
        [0.75 0.75]
    """
    settings = lr, momentum, 0, 0, 0, wd, clip_gradient
    MP_SGD_MOM.apply((weight, grad, mom, weight32), settings, rescale_grad)
    return weight


def signsgd_update(
    weight: Tensor,
    grad: ArrayLike,
    *,
    lr: float,
    wd: float = 0.0,
    rescale_grad: float = 1.0,
    clip_gradient: float = -1.0,
) -> Tensor:
    """w ← w - lr (sign(grad) + wd w). As in MXNet, the gradient is neither scaled nor clipped.

    Args:
        weight: The weights, of any shape, which are changed in place and returned.
        grad: Their gradient.
        lr: The learning rate.
        wd: The strength of the weight decay.
        rescale_grad: Has no effect.
        clip_gradient: Has no effect.

    Examples:
        >>> weight, grad = np.ones(2), np.full(2, 0.5)
        >>> _ = g.updates.signsgd_update(weight, grad, lr=0.5)
        >>> print(weight.round(2))
        [0.5 0.5]
    """
    _SIGNSGD.apply((weight, grad), (lr, 0, 0, 0, 0, wd, clip_gradient), 1.0)
    return weight


def signum_update(
    weight: Tensor,
    grad: ArrayLike,
    mom: Tensor,
    *,
    lr: float,
    momentum: float = 0.0,
    wd: float = 0.0,
    rescale_grad: float = 1.0,
    clip_gradient: float = -1.0,
    wd_lh: float = 0.0,
) -> Tensor:
    """mom ← momentum mom - (1 - momentum) (A + wd w); w ← (1 - lr wd_lh) w + lr sign(mom).

    Args:
        weight: The weights, of any shape, which are changed in place and returned.
        grad: Their gradient.
        mom: The momentum, in their shape. It starts at zero.
        lr: The learning rate.
        momentum: The share of `mom` that carries on.
        wd: The strength of the weight decay.
        rescale_grad: What the gradient is multiplied by.
        clip_gradient: The limit on each element of the gradient. A negative one sets none.
        wd_lh: The strength of a decoupled weight decay.

    Examples:
        >>> weight, grad = np.ones(2), np.full(2, 0.5)
        >>> mom = np.zeros(2)
        >>> _ = g.updates.signum_update(weight, grad, mom, lr=0.5)
        >>> print(weight.round(2))
        [0.5 0.5]
    """
    _SIGNUM.apply((weight, grad, mom), (lr, momentum, wd_lh, 0, 0, wd, clip_gradient), rescale_grad)
    return weight
