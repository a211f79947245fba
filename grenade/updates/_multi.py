"""The operators that update many weights in one call, sharing the threads among them."""

from collections.abc import Sequence, Sized

from jaxtyping import Float

from grenade._base.types import Floats
from grenade.updates._operator import Operator
from grenade.updates._sgd import MP_SGD, MP_SGD_MOM, SGD, SGD_MOM


def multi_sgd_update(
    *data: Float[Floats, "..."],
    lrs: Sequence[float],
    wds: Sequence[float],
    rescale_grad: float = 1.0,
    clip_gradient: float = -1.0,
    num_weights: int | None = None,
) -> list[Float[Floats, "..."]]:
    """`sgd_update` on groups of (weight, grad), one after another in `data`.

    Args:
        *data: The arrays of each group, one after another. Groups may differ in shape, but not in
            dtype.
        lrs: A learning rate for each group.
        wds: A weight decay for each group.
        rescale_grad: What the gradient is multiplied by.
        clip_gradient: The limit on each element of the gradient. A negative one sets none.
        num_weights: The number of groups, as a check.

    Examples:
        >>> weight, grad = np.ones(2), np.full(2, 0.5)
        >>> _ = g.updates.multi_sgd_update(weight, grad, lrs=[0.5], wds=[0])
        >>> print(weight.round(2))
        [0.75 0.75]
    """
    return _apply(SGD, data, lrs, wds, 0.0, rescale_grad, clip_gradient, num_weights)


def multi_sgd_mom_update(
    *data: Float[Floats, "..."],
    lrs: Sequence[float],
    wds: Sequence[float],
    momentum: float = 0.0,
    rescale_grad: float = 1.0,
    clip_gradient: float = -1.0,
    num_weights: int | None = None,
) -> list[Float[Floats, "..."]]:
    """`sgd_mom_update` on groups of (weight, grad, mom), as in `multi_sgd_update`.

    Args:
        *data: The arrays of each group, one after another. Groups may differ in shape, but not in
            dtype.
        lrs: A learning rate for each group.
        wds: A weight decay for each group.
        momentum: The share of `mom` that carries on.
        rescale_grad: What the gradient is multiplied by.
        clip_gradient: The limit on each element of the gradient. A negative one sets none.
        num_weights: The number of groups, as a check.

    Examples:
        >>> weight, grad = np.ones(2), np.full(2, 0.5)
        >>> mom = np.zeros(2)
        >>> _ = g.updates.multi_sgd_mom_update(weight, grad, mom, lrs=[0.5], wds=[0])
        >>> print(weight.round(2))
        [0.75 0.75]
    """
    return _apply(SGD_MOM, data, lrs, wds, momentum, rescale_grad, clip_gradient, num_weights)


def multi_mp_sgd_update(
    *data: Float[Floats, "..."],
    lrs: Sequence[float],
    wds: Sequence[float],
    rescale_grad: float = 1.0,
    clip_gradient: float = -1.0,
    num_weights: int | None = None,
) -> list[Float[Floats, "..."]]:
    """`mp_sgd_update` on groups of (weight, grad, weight32), as in `multi_sgd_update`.

    Args:
        *data: The arrays of each group, one after another. Groups may differ in shape, but not in
            dtype.
        lrs: A learning rate for each group.
        wds: A weight decay for each group.
        rescale_grad: What the gradient is multiplied by.
        clip_gradient: The limit on each element of the gradient. A negative one sets none.
        num_weights: The number of groups, as a check.

    Examples:
        >>> weight, grad = np.ones(2, np.float16), np.full(2, 0.5, np.float16)
        >>> weight32 = weight.astype(np.float32)
        >>> _ = g.updates.multi_mp_sgd_update(weight, grad, weight32, lrs=[0.5], wds=[0])
        >>> print(weight.round(2))
        [0.75 0.75]
    """
    return _apply(MP_SGD, data, lrs, wds, 0.0, rescale_grad, clip_gradient, num_weights)


def multi_mp_sgd_mom_update(
    *data: Float[Floats, "..."],
    lrs: Sequence[float],
    wds: Sequence[float],
    momentum: float = 0.0,
    rescale_grad: float = 1.0,
    clip_gradient: float = -1.0,
    num_weights: int | None = None,
) -> list[Float[Floats, "..."]]:
    """`mp_sgd_mom_update` on groups of (weight, grad, mom, weight32), as in `multi_sgd_update`.

    Args:
        *data: The arrays of each group, one after another. Groups may differ in shape, but not in
            dtype.
        lrs: A learning rate for each group.
        wds: A weight decay for each group.
        momentum: The share of `mom` that carries on.
        rescale_grad: What the gradient is multiplied by.
        clip_gradient: The limit on each element of the gradient. A negative one sets none.
        num_weights: The number of groups, as a check.

    Examples:
        >>> weight, grad = np.ones(2, np.float16), np.full(2, 0.5, np.float16)
        >>> mom = np.zeros(2, np.float32)
        >>> weight32 = weight.astype(np.float32)
        >>> _ = g.updates.multi_mp_sgd_mom_update(weight, grad, mom, weight32, lrs=[0.5], wds=[0])
        >>> print(weight.round(2))
        [0.75 0.75]
    """
    return _apply(MP_SGD_MOM, data, lrs, wds, momentum, rescale_grad, clip_gradient, num_weights)


def _apply(
    operator: Operator,
    data: Sequence[Floats],
    lrs: Sequence[float],
    wds: Sequence[float],
    momentum: float,
    rescale_grad: float,
    clip_gradient: float,
    num_weights: int | None,
) -> list[Floats]:
    names = operator.arrays
    count, extra = divmod(len(data), len(names))
    if extra or not count or num_weights not in (None, count):
        groups = "groups" if num_weights is None else f"num_weights={num_weights} groups"
        raise ValueError(f"expected {groups} of ({', '.join(names)}), but got {len(data)} arrays")
    for name, values in ("lrs", lrs), ("wds", wds):
        if not isinstance(values, Sized) or len(values) != count:
            raise ValueError(f"{name} must have one value for each of {count} weights")
    settings: list[float] = []
    for lr, wd in zip(lrs, wds, strict=True):
        settings += lr, momentum, 0, 0, 0, wd, clip_gradient
    operator.apply(data, settings, rescale_grad)
    return [*data[:: len(names)]]
