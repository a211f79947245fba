"""What traced code needs beyond NumPy's functions. Most work on NumPy's arrays too."""

from collections.abc import Sequence, Sized
from typing import Any

import numpy as np

from grenade._base.errors import RangeError, ShapeError
from grenade._base.types import ArrayLike
from grenade._program.numpy.arguments import holds_traced
from grenade._program.operators import ACTIVE_TRACE, apply
from grenade._program.public_array import Array

Axes = int | Sequence[int] | None


def _floats(x: Any) -> Any:
    array = np.asarray(x)
    return array if array.dtype.kind == "f" else array.astype(float)


def _shifted(x: Any, axis: Any) -> tuple[Any, Any, Any]:
    axis = tuple(axis) if isinstance(axis, Sequence) else axis
    largest = np.max(x := _floats(x), axis, keepdims=True, initial=-np.inf)
    largest = np.where(np.isfinite(largest), largest, 0)
    with np.errstate(divide="ignore", over="ignore"):
        return largest, x - largest, np.log(np.exp(x - largest).sum(axis, keepdims=True))


def logsumexp(x: ArrayLike, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """log(sum(exp(x))) along an axis, or of all the elements, without overflow.

    Args:
        x: An array of any shape, traced or real.
        axis: The axis or axes to work along. None is all of them.
        keepdims: Whether those axes stay, with a size of 1.

    Examples:
        >>> round(float(g.logsumexp([1000, 1000])), 2)
        1000.69
    """
    if holds_traced(x):
        return apply("logsumexp", x, axis, keepdims)
    largest, _, rest = _shifted(x, axis)
    y = largest + rest
    return y if keepdims else y.squeeze(tuple(axis) if isinstance(axis, Sequence) else axis)[()]


def log_softmax(x: ArrayLike, axis: Axes = -1) -> Array:
    """The logarithm of `softmax`, which stays finite where that underflows.

    Args:
        x: An array of any shape, traced or real. The result has its shape.
        axis: The axis or axes to work along. None is all of them.

    Examples:
        >>> g.log_softmax([0, -1000]).tolist()
        [0.0, -1000.0]
    """
    if holds_traced(x):
        return apply("log_softmax", x, axis)
    _, shifted, rest = _shifted(x, axis)
    return shifted - rest


def softmax(x: ArrayLike, axis: Axes = -1) -> Array:
    """exp(x), scaled to sum to 1 along an axis.

    Args:
        x: An array of any shape, traced or real. The result has its shape.
        axis: The axis or axes to work along. None is all of them.

    Examples:
        >>> g.softmax(np.log([1, 3])).round(2).tolist()
        [0.25, 0.75]
    """
    return apply("softmax", x, axis) if holds_traced(x) else np.exp(log_softmax(x, axis))


def _places(given: Any, count: int, name: str) -> Any:
    array = np.asarray(given)
    if array.dtype.kind not in "iuf" or (array != np.floor(array)).any():
        raise ValueError(f"each {name} must be a whole number")
    if (outside := array[(array < 0) | (array >= count)]).size:
        raise RangeError(f"{name} {outside[0]} is out of range for {count}")
    return array.astype(np.intp)


def one_hot(indices: ArrayLike, count: int) -> Array:
    """Floats along a new last axis of size `count`: 1 at each index, and 0 elsewhere.

    Args:
        indices: Whole numbers from 0 to count - 1, in any shape.
        count: The number of classes.

    Examples:
        >>> g.one_hot([2, 0], 3).tolist()
        [[0.0, 0.0, 1.0], [1.0, 0.0, 0.0]]
    """
    if holds_traced((indices, count)):
        return apply("one_hot", indices, count)
    places = _places(indices, int(count), "index")
    return (places[..., None] == np.arange(int(count))).astype(np.float32)


def segment_sum(x: ArrayLike, ids: ArrayLike, count: int) -> Array:
    """`count` rows, of which row i is the sum of the rows of x whose id is i.

    Args:
        x: The rows, as (rows, ...).
        ids: For each row, a whole number from 0 to count - 1.
        count: The number of rows in the result, which is (count, ...).

    Examples:
        >>> g.segment_sum([1.0, 2.0, 4.0], [0, 1, 0], 2).tolist()
        [5.0, 2.0]
    """
    if holds_traced((x, ids, count)):
        return apply("segment_sum", x, ids, count)
    x, places = np.asarray(x), _places(ids, int(count), "id")
    if places.ndim == 0 or x.shape[: places.ndim] != places.shape:
        raise ShapeError(f"needs an id for each row of the shape {x.shape}, not {places.shape}")
    y = np.zeros((int(count), *x.shape[places.ndim :]), np.result_type(x, 0))
    np.add.at(y, places, x)
    return y


def stop_gradient(x: ArrayLike) -> Array:
    """x as a constant: no gradient flows back through the result. It is PyTorch's `detach`.

    Args:
        x: An array of any shape.

    Examples:
        >>> float(g.grad(lambda x: x * g.stop_gradient(x))(3.0))
        3.0
    """
    return apply("stop_gradient", x) if holds_traced(x) else np.array(x)


def constant(array: ArrayLike) -> Array:
    """A NumPy array as a traced one, so that a traced array can index it. It is read once.

    Args:
        array: Real numbers or booleans, of any shape.

    Examples:
        >>> table = np.array([10.0, 20.0, 30.0])
        >>> g.jit(lambda i: g.constant(table)[i])(np.array([2, 0])).tolist()
        [30.0, 10.0]
    """
    return np.array(array) if ACTIVE_TRACE.get() is None else apply("constant", array)


def attention(
    q: ArrayLike,
    k: ArrayLike,
    v: ArrayLike,
    *,
    causal: bool = False,
    window: int | None = None,
    mask: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    scale: float | None = None,
) -> Array:
    """softmax(scale q kᵀ + bias) v for each head, in traced code.

    The result is (queries, heads, value size). A query that sees no key gives zeros.

    Args:
        q: The queries, as (queries, heads, size).
        k: The keys, as (keys, key heads, size). Groups of q's heads share one key head.
        v: The values, as (keys, key heads, value size).
        causal: Whether to hide later steps.
        window: A step sees only those less than this far away. None sets no limit.
        mask: True where a key is seen. It broadcasts to (heads, queries, keys).
        bias: Added to the scores. It broadcasts likewise.
        scale: None is 1 / √size.

    Examples:
        >>> layer = g.Lambda(lambda x: g.attention(x, x, x, causal=True))
        >>> g.Network(("time", 2, 8), layer)(np.ones((5, 2, 8))).shape
        (5, 2, 8)
    """
    if ACTIVE_TRACE.get() is None:
        raise TypeError("attention is for traced code: call it in a Module's forward, or a Lambda")
    options = {"causal": causal, "window": window, "mask": mask, "bias": bias, "scale": scale}
    return apply("attention", q, k, v, **options)


def _drawn(name: str, shape: Any) -> Any:
    if ACTIVE_TRACE.get() is None:
        raise TypeError(
            f"{name} is for traced code, such as a module's forward; elsewhere, use"
            " np.random.default_rng()"
        )
    return apply(name, shape)


def random_normal(shape: int | Sequence[int] = ()) -> Array:
    """Standard normal numbers, new for each sample and step. They follow the trainer's seed.

    Args:
        shape: The shape for one sample. It works only in traced code.

    Examples:
        >>> noisy = g.jit(lambda x: x + g.random_normal(x.shape))
        >>> np.array_equal(noisy(np.zeros(3), seed=1), noisy(np.zeros(3), seed=1))
        True
    """
    return _drawn("random_normal", shape)


def random_uniform(shape: int | Sequence[int] = ()) -> Array:
    """Numbers from 0 up to 1, new for each sample and step. They follow the trainer's seed.

    Args:
        shape: The shape for one sample. It works only in traced code.

    Examples:
        >>> coins = g.jit(lambda p: g.random_uniform(p.shape) < p)
        >>> coins(np.array([0.0, 1.0])).tolist()
        [False, True]
    """
    return _drawn("random_uniform", shape)


def training() -> bool:
    """Whether the code that is being traced will run in training mode.

    Examples:
        >>> net = g.Network(1, g.Lambda(lambda x: 2 * x if g.training() else x))
        >>> net.run_forwards([1])[1].tolist(), net.predict([1]).tolist()
        ([2.0], [1.0])
    """
    trace = ACTIVE_TRACE.get()
    return trace is not None and bool(trace.ask_mode())


def positions(x: Sized) -> Array:
    """0, 1, 2, ... for the steps of a sequence, or else along the first axis.

    Args:
        x: An array of shape (steps, ...). The result is (steps,), and in a stream it goes on from
            the last call.

    Examples:
        >>> g.Network("time", g.Lambda(lambda x: x * g.positions(x)))([5, 5, 5]).tolist()
        [0.0, 5.0, 10.0]
    """
    return apply("positions", x) if holds_traced(x) else np.arange(len(x))
