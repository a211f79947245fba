"""Takes an attention's mask and bias apart: into the band that a query sees, and the rest.

Every array here has three axes, and broadcasts to (heads, queries, keys).
"""

import functools
import math

import numpy as np
from numpy.typing import NDArray

from grenade._program.index_formulas import Formula, formula_of
from grenade._program.primitives.attention import UNLIMITED
from grenade._program.primitives.elementwise import Elementwise, elementwise
from grenade._program.primitives.movement import Broadcast
from grenade._program.primitives.tables import RequireIndices
from grenade._program.primitives.views import unviewed, with_axes
from grenade._program.trace import Array, current, present

_MOST_TERMS = 64


class MaskTerms:
    """A query sees the keys within `reach` that all the `masks` allow, and adds all the `biases`.

    A bias of minus infinity hides a key. With `lowest_hides`, so does the lowest float. That is
    true only of a query which sees some other key, so the caller must know that each does.
    """

    def __init__(self, mask: Array | None, bias: Array | None, *, lowest_hides: bool) -> None:
        self.reach = UNLIMITED, UNLIMITED
        """How many steps behind its own, and how many ahead."""
        self.masks: list[Array] = []
        self.biases: list[Array] = []
        self._hiding = float(np.finfo(current().dtype).min) if lowest_hides else -math.inf
        self._checks: list[Array] = []
        self._terms_left = _MOST_TERMS
        if mask is not None:
            self._add_mask(mask, True)
        if bias is not None:
            self._add_bias(bias)

    def remainder(self) -> tuple[Array | None, Array | None]:
        """The mask and bias that are left. A table that is dropped still limits the steps."""
        for check, inputs, *_ in map(current().producer, self._checks):
            RequireIndices(**vars(check))(*inputs)
        return _joined("logical_and", self.masks), _joined("add", self.biases)

    def _add_mask(self, x: Array, seen: bool) -> None:
        """A key is seen only where x is `seen`."""
        formula = self._formula(x)
        if formula and self._narrow(formula, _values(formula) == seen):
            return
        match self._operation(x):
            case "broadcast", [a]:
                self._add_mask(a, seen)
            case "logical_not", [a]:
                self._add_mask(a, not seen)
            case function, [a, b] if function == ("logical_and" if seen else "logical_or"):
                self._add_mask(a, seen)
                self._add_mask(b, seen)
            case "where", [condition, a, b] if self._uniform_value(b) == (not seen):
                self._add_mask(condition, True)
                self._add_mask(a, seen)
            case "where", [condition, a, b] if self._uniform_value(a) == (not seen):
                self._add_mask(condition, False)
                self._add_mask(b, seen)
            case _:
                self.masks.append(x if seen else elementwise("logical_not", x))

    def _add_bias(self, x: Array) -> None:
        if formula := self._formula(x):
            is_seen = _values(formula) == 0
            if np.all(_values(formula)[~is_seen] <= self._hiding) and self._narrow(
                formula, is_seen
            ):
                return
        match self._operation(x):
            case "broadcast", [a]:
                self._add_bias(a)
            case "add", [a, b]:
                self._add_bias(a)
                self._add_bias(b)
            case "where", [condition, a, b] if self._hides(b):
                self._add_mask(condition, True)
                self._add_bias(a)
            case "where", [condition, a, b] if self._hides(a):
                self._add_mask(condition, False)
                self._add_bias(b)
            case _:
                self.biases.append(x)

    def _narrow(self, formula: Formula, is_seen: NDArray[np.bool_]) -> bool:
        """If the steps of the formula that are seen make one band, keeps to that and says so."""
        *others, by_query, by_key = formula.slopes
        if any(others) or (by_query, by_key) not in ((0, 0), (1, -1)) or is_seen.sum() != 1:
            return False
        step = int(is_seen.argmax())
        nearest, beyond = (-UNLIMITED, *formula.edges, UNLIMITED + 1)[step : step + 2]
        self.reach = min(self.reach[0], beyond - 1), min(self.reach[1], -nearest)
        return True

    def _formula(self, x: Array) -> Formula | None:
        if formula := formula_of(x):
            self._checks += formula.checks
        return formula

    def _uniform_value(self, x: Array) -> float | None:
        formula = self._formula(x)
        return None if formula is None else formula.uniform_value

    def _hides(self, x: Array) -> bool:
        value = self._uniform_value(x)
        return value is not None and value <= self._hiding

    def _operation(self, x: Array) -> tuple[str, list[Array]]:
        self._terms_left -= 1
        return operation_behind(x) if self._terms_left > 0 else ("", [])


def operation_behind(x: Array) -> tuple[str, list[Array]]:
    """The elementwise function or "broadcast" that made x, or "". Its operands get x's axes."""
    source = unviewed(x)
    primitive, inputs, *_ = current().producer(source)
    if type(primitive) not in (Elementwise, Broadcast) or not has_layout_of(x, source):
        return "", []
    places = [axis - source.ndim for axis, size in enumerate(source.shape) if size != 1]

    def aligned(operand: Array) -> Array:
        sizes = (operand.shape[place] if -place <= operand.ndim else 1 for place in places)
        return with_axes(operand, *(1 if size == 1 else next(sizes) for size in x.shape))

    function = primitive.function if isinstance(primitive, Elementwise) else "broadcast"
    return function, [*map(aligned, present(inputs))]


def has_layout_of(x: Array, other: Array) -> bool:
    """Whether their shapes differ only by axes of size 1."""
    ours, theirs = ([size for size in each.shape if size != 1] for each in (x, other))
    return ours == theirs and x.type.batch == other.type.batch


def _values(formula: Formula) -> NDArray[np.generic]:
    assert formula.values is not None  # as only integers are affine
    return formula.values


def _joined(function: str, terms: list[Array]) -> Array | None:
    return functools.reduce(functools.partial(elementwise, function), terms) if terms else None
