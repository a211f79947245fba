"""Attention on traced arrays: what must fit, and how q, k and v reach the kernel uncopied."""

from grenade._base.errors import ShapeError
from grenade._base.sizes import Extent, volume
from grenade._program.masks import MaskTerms
from grenade._program.primitives.attention import Attend, Pattern
from grenade._program.primitives.elementwise import cast
from grenade._program.primitives.movement import StridedSlice, broadcast_to
from grenade._program.primitives.padding import lengths_of, unpadded
from grenade._program.primitives.rotary import rotated
from grenade._program.primitives.sources import counters
from grenade._program.primitives.views import unviewed, view, with_axes
from grenade._program.trace import Array, current, present
from grenade._program.types import Axes, Type, broadcast

Optional = Array | None


def attend(
    q: Array,
    k: Array,
    v: Array,
    *,
    causal: bool = False,
    window: int | None = None,
    mask: Optional = None,
    bias: Optional = None,
    scale: float | None = None,
    rotary_base: float | None = None,
    dropout: float = 0.0,
) -> Array:
    """Each of q, k and v is floats, as (steps, heads, size). A `rotary_base` turns q and k."""
    pattern = _pattern(q, k, v, scale)._replace(causal=causal, window=window)
    if (causal or window) and q.shape[0] != k.shape[0]:
        raise ShapeError(
            f"{'causal' if causal else 'windowed'} attention needs queries and keys on one axis of"
            f" steps, and gets {q.shape[0]} and {k.shape[0]}",
            fix="between two sequences, say what each query sees with mask=",
        )
    scores = pattern.heads, q.shape[0], k.shape[0]
    batch = broadcast([x.type.with_axes() for x in present([q, k, v, mask, bias])], q.dtype).batch
    if (key_lengths := lengths_of(k.type.axes[0])) is None:
        key_lengths = lengths_of(v.type.axes[0])
    elif v.type.axes[0] != k.type.axes[0]:
        v = unpadded(v, 0)
    lengths = lengths_of(q.type.axes[0]), key_lengths
    arrays = [
        None if x is None else broadcast_to(x, x.type._replace(batch=batch))
        for x in _joined(*(unpadded(unpadded(x, 1), 2) for x in (q, k, v)))
    ]
    if rotary_base is not None:
        turned = (pattern.heads + pattern.key_heads * (arrays[1] is None)), pattern.key_heads
        for index, x in enumerate(present(arrays[:2])):
            arrays[index] = rotated(x, turned[index], pattern.size, rotary_base)
    mask = None if mask is None else _as_term("mask", mask, scores)
    bias = None if bias is None else _as_term("bias", cast(bias, current().dtype), scores)
    if present([mask, bias]) and q.shape[0] == k.shape[0] and not current().infers_shapes:
        pattern, mask, bias = _with_band(pattern, mask, bias, sees_itself=lengths[0] is lengths[1])
    terms = _for_kernel(mask, batch), _for_kernel(bias, batch)
    if not dropout:
        return Attend(pattern)(*arrays, *terms, *lengths, None)
    number = current().scope.new_number()
    return Attend(pattern, dropout, number)(*arrays, *terms, *lengths, counters())


def _pattern(q: Array, k: Array, v: Array, scale: float | None) -> Pattern:
    for name, x in zip("qkv", (q, k, v), strict=True):
        if x.ndim != 3 or not all(isinstance(size, int) and size > 0 for size in x.shape[1:]):
            raise ShapeError(
                f"attention needs {name} as (steps, heads, size), with some fixed number of heads"
                f" and a fixed size, and gets {x.shape}",
                fix=f"for one head, pass {name}[:, None]" if x.ndim == 2 else "",
            )
    heads, size, key_heads, value_size = (int(n) for n in (*q.shape[1:], *v.shape[1:]))
    if k.shape[:2] != v.shape[:2]:
        raise ShapeError(f"attention needs a value for each key, and gets k {k.shape}, v {v.shape}")
    if k.shape[2] != size:
        raise ShapeError(f"attention needs q and k of one size, and gets {q.shape} and {k.shape}")
    if heads % key_heads:
        raise ShapeError(f"attention cannot share {key_heads} heads of k among the {heads} of q")
    return Pattern(heads, key_heads, size, value_size, size**-0.5 if scale is None else scale)


def _as_term(name: str, x: Array, scores: tuple[Extent, ...]) -> Array:
    """A mask or bias with three axes."""
    pairs = zip(x.shape[::-1], scores[::-1], strict=False)
    if x.ndim > 3 or any(size not in (1, wanted) for size, wanted in pairs):
        raise ShapeError(
            f"attention needs a {name} that broadcasts to (heads, queries, keys), which is"
            f" {scores}, and gets {x.shape}"
        )
    return with_axes(x, *(1,) * (3 - x.ndim), *x.shape)


def _with_band(
    pattern: Pattern, mask: Optional, bias: Optional, *, sees_itself: bool
) -> tuple[Pattern, Optional, Optional]:
    """The pattern takes on what is causal or a window in the mask and bias, which keep the rest.

    `sees_itself` says that no lengths hide a query's own step from it.
    """
    terms = MaskTerms(mask, bias, lowest_hides=sees_itself)
    if terms.masks or terms.biases:
        terms = MaskTerms(mask, bias, lowest_hides=False)
    banded = pattern.within(terms.reach)
    return (pattern, mask, bias) if banded is None else (banded, *terms.remainder())


def _for_kernel(term: Optional, batch: Axes) -> Optional:
    """A mask or bias as floats, for every sample or else for none."""
    if term is None:
        return None
    x = cast(term, current().dtype)
    return broadcast_to(x, x.type._replace(batch=batch)) if x.type.batch else x


def _joined(q: Array, k: Array, v: Array) -> tuple[Array, Optional, Optional]:
    """As (steps, features). Those that were cut from one array are that array again."""
    if (whole := _cut_from(q, k, v)) is not None:
        return whole, None, None
    q, k, v = (with_axes(x, x.type.axes[0], volume(x.shape[1:])) for x in (q, k, v))
    return (q, k, v) if (whole := _cut_from(k, v)) is None else (q, whole, None)


def _cut_from(*parts: Array) -> Optional:
    """The array each of whose steps is those of the parts end to end, if they were cut from one."""
    sources, first = set[Array](), parts[0].type
    taken: Extent = 0
    for x in parts:
        cut, inputs, *_ = current().producer(unviewed(x))
        if not isinstance(cut, StridedSlice) or (cut.axis, cut.step) != (1, 1):
            return None
        (source,) = present(inputs)
        is_next = cut.start * volume(source.shape[2:]) == taken
        places = [(each.batch, each.axes[0]) for each in (source.type, x.type, first)]
        if not is_next or not places[0] == places[1] == places[2]:
            return None
        sources.add(unviewed(source))
        taken += volume(x.shape[1:])
    whole = Type((first.axes[0], taken), first.dtype, first.batch)
    is_whole = len(sources) == 1 and source.type.elements == whole.elements
    return view(source, whole) if is_whole else None
