"""What is given as `augment=`, checked once and put in one form."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from grenade._base.types import named
from grenade._losses.augmentation import Augmentation, TracedAugmentation
from grenade.layers._augmenting import RandomFlip, RandomMoves, RandomShift
from grenade.layers._layer import Layer

if TYPE_CHECKING:
    Augment: TypeAlias = Callable[[Any, Any], Any] | Sequence[RandomFlip | RandomShift] | None
else:
    Augment = named("Augment")

_EXPECTED = "augment is a function f(x, y) -> (x, y), or a list of RandomFlip and RandomShift"


def as_augmentation(given: object) -> Augmentation | None:
    if isinstance(given, list | tuple):
        for each in given:
            if type(each) not in (RandomFlip, RandomShift):
                raise TypeError(f"{_EXPECTED}; this list has {each!r:.80}")
        return RandomMoves(tuple(given)) if given else None
    if isinstance(given, RandomFlip | RandomShift):
        raise TypeError(f"{_EXPECTED}: did you mean [{given!r}]?")
    if given is None:
        return None
    if isinstance(given, Layer | type) or not callable(given):
        raise TypeError(f"{_EXPECTED}, not {given!r:.80}")
    return TracedAugmentation(given)
