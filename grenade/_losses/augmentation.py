"""Augmentation: what a trainer does to each sample and its target before the network sees them."""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from grenade._base.errors import ShapeError
from grenade._base.naming import listed, tagged, untagged
from grenade._losses.recordings import UsersFunction
from grenade._program import Array, current
from grenade._program.primitives.movement import broadcast_to
from grenade._program.primitives.padding import masked
from grenade._program.primitives.views import view
from grenade._program.scope import Scope
from grenade._program.trees import as_array


class Sample(NamedTuple):
    """Traced arrays by tag, with the batch out of view."""

    x: dict[str, Array]
    y: dict[str, Array]
    weights: dict[str, Array]
    """Those that a target has for each of its places, under its tag."""


class Augmentation:
    """The base of the two kinds: a user's function, and a list of flips and shifts."""

    @property
    def _key(self) -> Hashable:
        """Equal for those that can share a plan."""
        return self

    def _vary(self, sample: Sample) -> Sample:
        """Whatever it leaves alone is the very same array."""
        raise NotImplementedError

    def _check_outputs(self, before: Sample, after: Sample, outputs: dict[str, Array]) -> None:
        """Raises if the network's outputs show that a target should have changed too."""

    def applied(self, sample: Sample) -> Sample:
        scope, outer = Scope(), current().scope
        vars(scope).update(vars(outer), batch=next(iter(sample.x.values())).type.batch)
        with current().setting(scope=scope):
            return self._vary(sample)


class TracedAugmentation(Augmentation, UsersFunction):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        if not self._accepts(2):
            raise TypeError(f"augment is called as f(x, y), and {self.__name__} cannot be")

    def __repr__(self) -> str:
        return f"augment={self.__name__}"

    def _vary(self, sample: Sample) -> Sample:
        result = self._call(untagged(sample.x), untagged(sample.y) if sample.y else None)
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise TypeError(f"{self!r} must return the pair (x, y), not {result!r:.80}")
        x, y = self._like(sample.x, result[0], "x"), self._like(sample.y, result[1], "y")
        return sample._replace(x=x, y=y)

    def _like(self, given: dict[str, Array], result: Any, name: str) -> dict[str, Array]:
        returned = {tag: each for tag, each in tagged(result).items() if each is not None}
        if returned.keys() != given.keys():
            shown = [listed(each) if each else "None" for each in (given, returned)]
            raise ShapeError(f"{self!r} gets {shown[0]} as {name}, and returns {shown[1]}")
        found = {}
        for tag, old in given.items():
            new = as_array(returned[tag])
            if new.shape != old.shape:
                raise ShapeError(
                    f"{self!r} gets {name}{tag} of shape {old.shape}, and returns {new.shape}",
                    fix="keep the shape, which validation and predict have too: pad, then crop",
                )
            new = masked(broadcast_to(new, new.type._replace(batch=old.type.batch)))
            found[tag] = masked(view(new, old.type))
        return found
