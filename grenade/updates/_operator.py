"""Checks an operator's arrays and settings, and then hands them to the engine in one call."""

import math
from collections.abc import Sequence
from itertools import product
from typing import Any, NamedTuple, NoReturn, TypeAlias

import numpy as np
from jaxtyping import Float, Float16, Float32
from numpy.typing import NDArray

from grenade._base import runtime
from grenade._base.arrays import as_numbers, plain
from grenade._base.errors import ShapeError
from grenade._base.types import FLOAT32, FLOAT64, ArrayOf, Floats

Tensor: TypeAlias = Float[Floats, "*shape"]
Halves: TypeAlias = Float16[ArrayOf[np.float16], "*shape"]
Singles: TypeAlias = Float32[ArrayOf[np.float32], "*shape"]

_Array: TypeAlias = NDArray[Any]
_FLOAT16 = np.dtype(np.float16)
_WEIGHT_TYPES = {"f": FLOAT32, "d": FLOAT64}
_GRADIENT = 1  # its place in a group


class Operator(NamedTuple):
    """A rule of cpp/kernels/training/update_rules.cpp, and what MXNet calls its arguments."""

    rule: str
    states: tuple[str, ...] = ()
    settings: tuple[str, ...] = ()
    """The rule's own settings, which lie between `lr` and `wd`."""
    mixed: bool = False
    """The weights are float16, and a last array is their float32 master copy."""
    clip: str = "clip_gradient"

    @property
    def arrays(self) -> tuple[str, ...]:
        """The names in one group, which is all that belongs to one weight."""
        return "weight", "grad", *self.states, *("weight32",) * self.mixed

    def apply(
        self, arrays: Sequence[Any], settings: Sequence[float], rescale_grad: float, step: int = 1
    ) -> None:
        """Takes one group after another. Each has seven settings: lr, four own, wd and clip."""
        self._require_finite(settings, rescale_grad)
        kernels, form = runtime.kernels, (self.rule, len(self.states), self.mixed)
        if kernels.update(*form, arrays, settings, rescale_grad, step) is None:
            return
        used, copied = self._plain(arrays)
        if culprits := kernels.update(*form, used, settings, rescale_grad, step):
            self._refuse_overlap(culprits, len(arrays))
        if culprits is not None:
            raise RuntimeError("the arrays changed while they were being checked")
        for index in copied:
            if index % len(self.arrays) != _GRADIENT:
                np.copyto(arrays[index], used[index])

    def _plain(self, arrays: Sequence[Any]) -> tuple[list[_Array], list[int]]:
        """Arrays that the engine can take, and which are copies. If any is unfit, it says why."""
        size, given = len(self.arrays), [*arrays]
        dtype = FLOAT32 if self.mixed else _weight_type(given[0])
        half = _FLOAT16 if self.mixed else dtype
        used, copied = given.copy(), []
        for index, array in enumerate(given):
            place = index % size
            if place == _GRADIENT:
                array = given[index] = as_numbers(array, "grad")
                wanted = half if array.dtype == half else dtype
            else:
                wanted = dtype if place else half
                self._require_writable(array, wanted, index, len(given))
            if array.shape != (shape := given[index - place].shape):
                name = self._name(index, len(given))
                raise ShapeError(f"{name} has shape {array.shape}, but its weight has {shape}")
            used[index] = usable = plain(array, wanted)
            if usable is not array:
                copied.append(index)
        self._require_originals_apart(given, copied)
        return used, copied

    def _name(self, index: int, count: int) -> str:
        group, place = divmod(index, len(self.arrays))
        return self.arrays[place] + (f" of group {group}" if count > len(self.arrays) else "")

    def _require_finite(self, settings: Sequence[float], rescale_grad: float) -> None:
        try:
            if math.isfinite(rescale_grad) and all(map(math.isfinite, settings)):
                return
        except TypeError:
            pass
        names = ("lr", *(*self.settings, "", "", "", "")[:4], "wd", self.clip)
        require_number("rescale_grad", rescale_grad)
        for index, value in enumerate(settings):
            name = names[index % len(names)]
            if not (name.startswith("clip") and value == math.inf):
                require_number(name, value)

    def _require_writable(self, array: Any, dtype: np.dtype[Any], index: int, count: int) -> None:
        name = self._name(index, count)
        if not isinstance(array, np.ndarray):
            raise TypeError(
                f"{name} is updated in place, so it must be an ndarray, not {type(array).__name__}"
            )
        if array.dtype.char != dtype.char:
            raise TypeError(f"{name} must be {dtype}, not {array.dtype}")
        if not array.flags.writeable:
            raise ValueError(f"{name} is read-only, and so cannot be updated in place")
        if _may_overlap_itself(array):
            raise ValueError(f"{name} has elements that overlap each other")

    def _require_originals_apart(self, arrays: list[_Array], copied: list[int]) -> None:
        """The engine looks for overlaps, but of these it sees only copies."""
        size = len(self.arrays)
        for one, other in product(copied, range(len(arrays))):
            only_read = one % size == other % size == _GRADIENT
            if one != other and not only_read and np.shares_memory(arrays[one], arrays[other]):
                self._refuse_overlap([one, other], len(arrays))

    def _refuse_overlap(self, pair: list[int], count: int) -> NoReturn:
        one, other = (self._name(index, count) for index in sorted(pair))
        raise ValueError(f"{one} and {other} overlap in memory")


def require_number(name: str, value: Any) -> None:
    if not isinstance(value, int | float | np.integer | np.floating):
        raise TypeError(f"{name} must be a number, not {value!r:.60}")
    if not math.isfinite(value):
        raise ValueError(f"{name} must be finite, not {value}")


def _weight_type(weight: object) -> np.dtype[Any]:
    if not isinstance(weight, np.ndarray):
        return FLOAT32  # and it is refused later
    if weight.dtype.char not in _WEIGHT_TYPES:
        hint = "; the mp_ operators take float16" if weight.dtype == _FLOAT16 else ""
        raise TypeError(f"weight must be float32 or float64, not {weight.dtype}{hint}")
    return _WEIGHT_TYPES[weight.dtype.char]


def _may_overlap_itself(array: _Array) -> bool:
    """False if each axis steps over all that the faster ones reach, as in any slice."""
    reach = array.itemsize
    for stride, length in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if length > 1 and stride < reach:
            return array.size > 0
        reach += stride * (length - 1)
    return False
