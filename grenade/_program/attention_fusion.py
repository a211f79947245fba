"""Finds causal attention that is written out, as softmax(q kᵀ + mask) v, and makes it `Attend`.

A stream needs that, as it cannot hold the score of every query against every key.
"""

from typing import Any, NamedTuple, TypeGuard

from grenade._base.sizes import Extent, Size, volume
from grenade._base.types import FloatType
from grenade._program.attending import attend
from grenade._program.index_formulas import formula_of
from grenade._program.masks import MaskTerms, has_layout_of, operation_behind
from grenade._program.primitives.activations import SoftmaxRows
from grenade._program.primitives.attention import UNLIMITED
from grenade._program.primitives.elementwise import elementwise
from grenade._program.primitives.movement import transpose
from grenade._program.primitives.products import BatchMatMul
from grenade._program.primitives.views import unviewed, view, with_axes
from grenade._program.simplify import dce
from grenade._program.trace import Array, Equation, Primitive, Trace, current, present

_MOST_FACTORS = 4


class _Scores(NamedTuple):
    """The product of q and k, each as (heads, steps, size)."""

    q: Array
    k: Array


def with_attention_fused(
    equations: list[Equation], dtype: FloatType
) -> tuple[list[Equation], dict[Any, Any]]:
    """The equations, and the array that stands for each which has been traced anew."""
    if not any(_may_attend(e.primitive, e.inputs) for e in equations):
        return equations, {}
    twins: dict[Any, Any] = {}
    with Trace(dtype) as trace:
        for primitive, given, outputs, _, trace.place, trace.phase in equations:
            inputs: tuple[Any, ...] = tuple(None if x is None else twins[x] for x in given)
            found = trace.record(primitive, inputs)
            if _may_attend(primitive, inputs) and (y := _fused(primitive, *inputs)) is not None:
                found = (view(y, found[0].type),)
            twins.update(zip(outputs, found, strict=True))
    return dce(trace.equations), twins


def _may_attend(primitive: Primitive, inputs: tuple[Any, ...]) -> TypeGuard[BatchMatMul]:
    """Whether it is a product whose first matrix has the steps along both axes."""
    if not isinstance(primitive, BatchMatMul) or primitive.transposes_a:
        return False
    queries, keys = inputs[0].shape[-2:]
    return isinstance(keys, Size) and queries == keys


def _fused(product: BatchMatMul, weights: Array, v: Array) -> Array | None:
    """The product as (heads, steps, size), by `Attend`, if that is sure to give the same."""
    weights, is_guarded = _without_guard(_by_head(weights))
    softmax, inputs, *_ = current().producer(source := unviewed(weights))
    is_along_keys = has_layout_of(weights, source) and source.shape[-1] == weights.shape[-1]
    if not isinstance(softmax, SoftmaxRows) or not is_along_keys:
        return None
    # Where a query sees no key, the softmax gives NaN and `Attend` gives zeros, as the guard does.
    for lowest_hides in (True, False):
        terms = MaskTerms(None, view(present(inputs)[0], weights.type), lowest_hides=lowest_hides)
        scores = _take_scores(terms.biases, weights.shape)
        if not (terms.masks or terms.biases) or (is_guarded and not lowest_hides):
            break
    else:
        return None
    behind, ahead = terms.reach
    if scores is None or behind < 0 or ahead != 0:
        return None
    v = _by_head(v, transposed=product.transposes_b)
    if not all(isinstance(n, int) and n > 0 for x in (*scores, v) for n in x.shape[::2]):
        return None
    q, k, v = (transpose(x, 1, 0, 2) for x in (*scores, v))
    (mask, bias), window = terms.remainder(), behind + 1 if behind < UNLIMITED else None
    y = attend(q, k, v, causal=True, window=window, mask=mask, bias=bias, scale=1.0)
    return transpose(y, 1, 0, 2)


def _by_head(x: Array, *, transposed: bool = False) -> Array:
    """A stack of matrices, with one axis before them."""
    x = with_axes(x, volume(x.shape[:-2]), *x.shape[-2:])
    return transpose(x, 0, 2, 1) if transposed else x


def _without_guard(weights: Array) -> tuple[Array, bool]:
    """The x of `where(isnan(x), 0, x)`, and whether the weights were that."""
    match operation_behind(weights):
        case "where", [condition, zero, x] if x.type == weights.type:
            (function, tested), formula = operation_behind(condition), formula_of(zero)
            if function == "isnan" and tested[0] is x and formula and formula.uniform_value == 0:
                return x, True
    return weights, False


def _take_scores(terms: list[Array], shape: tuple[Extent, ...]) -> _Scores | None:
    """Removes the first of the terms that is a product of queries and keys."""
    for index, term in enumerate(terms):
        if term.shape == shape and (scores := _as_scores(term, _MOST_FACTORS)):
            del terms[index]
            return scores
    return None


def _as_scores(x: Array, factors: int) -> _Scores | None:
    """With any factors that are the same for every query and key moved onto q."""
    product, inputs, *_ = current().producer(source := unviewed(x))
    is_by_head = has_layout_of(x, source) and source.shape[-2:] == x.shape[1:]
    if isinstance(product, BatchMatMul) and is_by_head:
        q, k = present(inputs)
        return _Scores(
            _by_head(q, transposed=product.transposes_a),
            _by_head(k, transposed=not product.transposes_b),
        )
    function, operands = operation_behind(x)
    orders = {"multiply": [operands, operands[::-1]], "divide": [operands]}.get(function, [])
    for rest, factor in orders if factors else ():
        is_scale = factor.shape[1:] == (1, 1) and rest.shape == x.shape
        if is_scale and (scores := _as_scores(rest, factors - 1)):
            return scores._replace(q=elementwise(function, scores.q, factor))
    return None
