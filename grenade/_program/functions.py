"""What traced code needs beyond NumPy's functions. Most work on NumPy's arrays too."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from grenade._base.errors import RangeError, ShapeError
from grenade._base.sizes import Extent
from grenade._program.numpy.arguments import holds_traced
from grenade._program.operators import ACTIVE_TRACE, apply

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


def logsumexp(x: Any, axis: Axes = None, *, keepdims: bool = False) -> Any:
    """log(sum(exp(x))) along an axis, or of all the elements, without overflow."""
    if holds_traced(x):
        return apply("logsumexp", x, axis, keepdims)
    largest, _, rest = _shifted(x, axis)
    y = largest + rest
    return y if keepdims else y.squeeze(tuple(axis) if isinstance(axis, Sequence) else axis)[()]


def log_softmax(x: Any, axis: Axes = -1) -> Any:
    """The logarithm of `softmax`, which stays finite where that underflows."""
    if holds_traced(x):
        return apply("log_softmax", x, axis)
    _, shifted, rest = _shifted(x, axis)
    return shifted - rest


def softmax(x: Any, axis: Axes = -1) -> Any:
    """exp(x), scaled to sum to 1 along an axis."""
    return apply("softmax", x, axis) if holds_traced(x) else np.exp(log_softmax(x, axis))


def _places(given: Any, count: int, name: str) -> Any:
    array = np.asarray(given)
    if array.dtype.kind not in "iuf" or (array != np.floor(array)).any():
        raise ValueError(f"each {name} must be a whole number")
    if (outside := array[(array < 0) | (array >= count)]).size:
        raise RangeError(f"{name} {outside[0]} is out of range for {count}")
    return array.astype(np.intp)


def one_hot(indices: Any, count: Extent) -> Any:
    """Floats along a new last axis of size `count`: 1 at each index, and 0 elsewhere."""
    if holds_traced((indices, count)):
        return apply("one_hot", indices, count)
    places = _places(indices, int(count), "index")
    return (places[..., None] == np.arange(int(count))).astype(np.float32)


def segment_sum(x: Any, ids: Any, count: Extent) -> Any:
    """`count` rows, of which row i is the sum of the rows of x whose id is i."""
    if holds_traced((x, ids, count)):
        return apply("segment_sum", x, ids, count)
    x, places = np.asarray(x), _places(ids, int(count), "id")
    if places.ndim == 0 or x.shape[: places.ndim] != places.shape:
        raise ShapeError(f"needs an id for each row of the shape {x.shape}, not {places.shape}")
    y = np.zeros((int(count), *x.shape[places.ndim :]), np.result_type(x, 0))
    np.add.at(y, places, x)
    return y


def stop_gradient(x: Any) -> Any:
    """x as a constant: no gradient flows back through the result."""
    return apply("stop_gradient", x) if holds_traced(x) else np.array(x)


def constant(array: Any) -> Any:
    """A NumPy array as a traced one, so that a traced array can index it. It is read once."""
    return np.array(array) if ACTIVE_TRACE.get() is None else apply("constant", array)


def attention(
    q: Any,
    k: Any,
    v: Any,
    *,
    causal: bool = False,
    window: int | None = None,
    mask: Any = None,
    bias: Any = None,
    scale: float | None = None,
) -> Any:
    """softmax(scale q kᵀ + bias) v for each head, in traced code. Each is (steps, heads, size).

    k and v may have other steps than q, and fewer heads, which groups of q's then share. `causal`
    hides later steps. `window` counts the current step, and without `causal` reaches both ways.
    `mask` is true where a key is seen, and like `bias` broadcasts to (heads, queries, keys).
    `scale` defaults to 1 / √size. A query that sees no key gives zeros.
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


def random_normal(shape: Extent | Sequence[Extent] = ()) -> Any:
    """Standard normal numbers, new for each sample and step. They follow the trainer's seed."""
    return _drawn("random_normal", shape)


def random_uniform(shape: Extent | Sequence[Extent] = ()) -> Any:
    """Numbers from 0 up to 1, new for each sample and step. They follow the trainer's seed."""
    return _drawn("random_uniform", shape)


def training() -> bool:
    """Whether the code that is being traced will run in training mode."""
    trace = ACTIVE_TRACE.get()
    return trace is not None and bool(trace.ask_mode())


def positions(x: Any) -> Any:
    """0, 1, 2, ... for the steps of a sequence, or else along the first axis."""
    return apply("positions", x) if holds_traced(x) else np.arange(len(x))
