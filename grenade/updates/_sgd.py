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
    """w ← w - lr (A + wd w)."""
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
    """mom ← momentum mom - lr (A + wd w); w ← w + mom."""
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
    """`sgd_update` on `weight32`, which is then rounded into `weight`."""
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
    """`sgd_mom_update` on `weight32`, which is then rounded into `weight`."""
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
    """w ← w - lr (sign(grad) + wd w). As in MXNet, the gradient is neither scaled nor clipped."""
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
    """mom ← momentum mom - (1 - momentum) (A + wd w); w ← (1 - lr wd_lh) w + lr sign(mom)."""
    _SIGNUM.apply((weight, grad, mom), (lr, momentum, wd_lh, 0, 0, wd, clip_gradient), rescale_grad)
    return weight
