"""`matmul`, `einsum` and their kin, each as labels for the axes of its operands."""

import string
from collections import Counter
from typing import Any

from grenade._base.errors import ShapeError
from grenade._base.sizes import volume
from grenade._program.numpy.arguments import (
    as_array,
    as_arrays,
    as_axes,
    as_axis,
    as_int,
    listed,
    operation,
)
from grenade._program.numpy.building import diagonal
from grenade._program.numpy.contracting import Label, Labelled, contracted
from grenade._program.numpy.joining import stack
from grenade._program.numpy.shapes import (
    at_least,
    expand_dims,
    moveaxis,
    ravel,
    reshape,
    squeeze,
    swapaxes,
)
from grenade._program.trace import Array

_MOST_OPERANDS = 32


def _misfit(what: str, a: Array, b: Array, left: int, right: int) -> ShapeError:
    is_turned = b.ndim == 2 and b.shape[1 - right] == a.shape[left]
    return ShapeError(
        f"{what} cannot multiply the shapes {a.shape} and {b.shape}:"
        f" {a.shape[left]} is not {b.shape[right]}",
        fix="transpose the second, as in x @ w.T" if is_turned else "",
    )


@operation("matmul", "linalg.matmul")
def matmul(x1: Any, x2: Any, /) -> Array:
    a, b = as_arrays([x1, x2])
    if a.ndim == 0 or b.ndim == 0:
        raise ShapeError("@ cannot multiply by a single number", fix="use *")
    if a.shape[-1] != b.shape[inner := max(b.ndim - 2, 0)]:
        raise _misfit("@", a, b, -1, inner)
    rows, columns = (["row"] if a.ndim > 1 else []), (["column"] if b.ndim > 1 else [])
    return contracted(
        [
            Labelled(a, [*range(2 - a.ndim, 0), *rows, "inner"]),
            Labelled(b, [*range(2 - b.ndim, 0), "inner", *columns]),
        ],
        [*range(2 - max(a.ndim, b.ndim), 0), *rows, *columns],
    )


@operation("tensordot", "linalg.tensordot")
def tensordot(a: Any, b: Any, axes: Any = 2) -> Array:
    a, b = as_arrays([a, b])
    if not isinstance(axes, list | tuple):
        count = as_int(axes, "axes", 0, min(a.ndim, b.ndim))
        axes = range(-count, 0), range(count)
    if len(axes) != 2 or len(listed(axes[0])) != len(listed(axes[1])):
        raise ValueError("axes must be a number, or as many axes of one array as of the other")
    pairs = dict(zip(as_axes(listed(axes[1]), b), as_axes(listed(axes[0]), a), strict=True))
    for right, left in pairs.items():
        if a.shape[left] != b.shape[right]:
            raise _misfit("the product", a, b, left, right)
    first: list[Label] = [*range(a.ndim)]
    second: list[Label] = [pairs.get(axis, a.ndim + axis) for axis in range(b.ndim)]
    result = [label for label in first + second if label not in pairs.values()]
    return contracted([Labelled(a, first), Labelled(b, second)], result)


@operation("dot")
def _dot(a: Any, b: Any) -> Array:
    a, b = as_arrays([a, b])
    return tensordot(a, b, (-1, max(b.ndim - 2, 0)) if a.ndim and b.ndim else 0)


@operation("inner")
def _inner(a: Any, b: Any, /) -> Array:
    a, b = as_arrays([a, b])
    return tensordot(a, b, (-1, -1) if a.ndim and b.ndim else 0)


@operation("vdot")
def _vdot(a: Any, b: Any, /) -> Array:
    return tensordot(ravel(a), ravel(b), 1)


@operation("outer", "linalg.outer")
def _outer(a: Any, b: Any) -> Array:
    return tensordot(ravel(a), ravel(b), 0)


@operation("kron")
def _kron(a: Any, b: Any) -> Array:
    rank = max(as_array(a).ndim, as_array(b).ndim)
    a, b = at_least(a, rank), at_least(b, rank)
    pairs = expand_dims(a, range(1, 2 * rank, 2)) * expand_dims(b, range(0, 2 * rank, 2))
    return reshape(pairs, [*map(volume, zip(a.shape, b.shape, strict=True))])


@operation("vecdot", "linalg.vecdot")
def _vecdot(x1: Any, x2: Any, /, *, axis: Any = -1) -> Array:
    a, b = (moveaxis(x, as_axis(axis, x), -1) for x in as_arrays([x1, x2]))
    if a.shape[-1] != b.shape[-1]:
        raise _misfit("vecdot", a, b, -1, -1)
    return einsum("...i,...i->...", a, b)


@operation("matvec")
def _matvec(x1: Any, x2: Any, /) -> Array:
    as_axes((-2, -1), matrix := as_array(x1))
    return squeeze(matmul(matrix, expand_dims(x2, as_axis(-1, as_array(x2)) + 1)), -1)


@operation("vecmat")
def _vecmat(x1: Any, x2: Any, /) -> Array:
    return _matvec(swapaxes(x2, -1, -2), x1)


@operation("cross", "linalg.cross")
def _cross(a: Any, b: Any) -> Array:
    a, b = as_arrays([a, b])
    if (a.shape[-1:], b.shape[-1:]) != ((3,), (3,)):
        raise ShapeError(f"np.cross needs last axes of 3, not the shapes {a.shape} and {b.shape}")
    turns = (1, 2), (2, 0), (0, 1)
    return stack([a[..., i] * b[..., j] - a[..., j] * b[..., i] for i, j in turns], -1)


def _labels(term: str, ndim: int) -> list[Label]:
    """Letters, and negative numbers for the axes that `...` stands for."""
    before, dots, after = term.partition("...")
    if not set(before + after) <= set(string.ascii_letters):
        raise ValueError(f"the subscripts of einsum are letters and ..., not {term!r:.80}")
    return [*before, *range(len(before + after) - ndim if dots else 0, 0), *after]


def _without_repeats(x: Array, labels: list[Label]) -> Labelled:
    for label, count in Counter(labels).items():
        for _ in range(count - 1):
            first = labels.index(label)
            second = labels.index(label, first + 1)
            if x.shape[first] != x.shape[second]:
                raise ShapeError(f"the axes named {label} differ in size in the shape {x.shape}")
            x = diagonal(x, 0, first, second)
            labels = [each for i, each in enumerate(labels) if i not in (first, second)] + [label]
    return Labelled(x, labels)


@operation("einsum")
def einsum(subscripts: Any, /, *operands: Any, optimize: Any = None) -> Array:
    if not isinstance(subscripts, str):
        raise TypeError('a traced einsum takes its subscripts as text, such as "ij,jk->ik"')
    given, arrow, wanted = subscripts.replace(" ", "").partition("->")
    arrays, terms = as_arrays(operands), given.split(",")
    if len(terms) != as_int(len(arrays), "the number of operands", 1, _MOST_OPERANDS):
        raise ValueError(f"{subscripts!r:.80} names {len(terms)} operands, not {len(arrays)}")
    labels = [_labels(term, x.ndim) for term, x in zip(terms, arrays, strict=True)]
    for term, own, x in zip(terms, labels, arrays, strict=True):
        if len(own) != x.ndim:
            raise ShapeError(
                f"the subscripts {term!r:.80} do not fit an array of shape {x.shape}",
                fix="it is one sample, so leave out the batch" if x.type.batch else "",
            )
    uses = Counter(label for own in labels for label in own)
    dots = sorted(label for label in uses if isinstance(label, int))
    if not arrow:
        wanted = "..." + "".join(sorted(c for c in uses if isinstance(c, str) and uses[c] == 1))
    result = _labels(wanted, len(wanted.replace("...", "")) + len(dots))
    if len(set(result)) < len(result) or not set(dots) <= set(result) <= set(uses):
        raise ValueError(
            f"in {subscripts!r:.80}, the result must have any ... of the operands, and only their"
            " letters, each once"
        )
    return contracted([*map(_without_repeats, arrays, labels)], result)
