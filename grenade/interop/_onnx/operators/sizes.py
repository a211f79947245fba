"""Arithmetic on shapes, where a size is free.

A rule raises `FreeSizeError` if its result is no size. The operator is then traced instead.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from grenade._base.errors import FreeSizeError
from grenade._base.sizes import Extent, evaluate, is_never_negative, lesser, quotient, symbols_in


def with_rule(on_sizes: Callable[..., Any], otherwise: Callable[..., Any]) -> Callable[..., Any]:
    """A function of arrays, which takes the elements one by one if any is a free size."""

    def function(*arrays: Any) -> Any:
        if any(each.dtype == object for each in arrays):
            return np.frompyfunc(on_sizes, len(arrays), 1)(*arrays)
        return otherwise(*arrays)

    return function


def absolute(size: Extent) -> Extent:
    return _positive_part(size) + _positive_part(-size)


def truncated_quotient(a: Extent, b: Extent) -> Extent:
    if (exact := quotient(a, b)) is not None:
        return exact
    if not isinstance(b, int):
        raise FreeSizeError(b)
    return (_positive_part(a) // abs(b) - _positive_part(-a) // abs(b)) * (1 if b > 0 else -1)


def truncated_remainder(a: Extent, b: Extent) -> Extent:
    return a - truncated_quotient(a, b) * b


def remainder(a: Extent, b: Extent) -> Extent:
    if quotient(a, b) is not None:
        return 0
    if not isinstance(b, int) or (b < 0 and not isinstance(a, int)):
        raise FreeSizeError(a if isinstance(b, int) else b)
    return a % b


def equal(a: Extent, b: Extent) -> bool:
    if isinstance(difference := a - b, int):
        return difference == 0
    at_ones = evaluate(difference, dict.fromkeys(symbols_in(difference), 1))
    if at_ones and (is_never_negative(difference) or is_never_negative(-difference)):
        return False
    raise FreeSizeError(difference)


def _positive_part(size: Extent) -> Extent:
    if is_never_negative(size):
        return size
    return 0 if is_never_negative(-size) else size - lesser(size, 0)
