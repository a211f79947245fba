"""What the layers that are made of other layers share."""

from collections.abc import Callable
from typing import Any, ClassVar, Self

from grenade._base.errors import ShapeError
from grenade._base.naming import name_in, tagged
from grenade._model.tree import Description, as_output, extent_around, require_within_limits
from grenade.layers._built_in import Sealed
from grenade.layers._layer import Layer
from grenade.layers._printing import written_out

_LONGEST_TRAIL = 24


class Block(Sealed, Layer):
    """A layer whose parts are layers. Once initialized, it holds all their weights itself."""

    _members: tuple[Layer, ...]
    _nesting: int
    _layer_count: int
    _numbers_parts: ClassVar[bool] = True
    """Whether a part's index is in its keys. A wrapper around one block adds nothing to them."""

    def _assemble(self, *parts: Layer, **settings: object) -> None:
        kind = type(self).__name__
        for index, part in enumerate(parts):
            if not isinstance(part, Layer):
                is_class = isinstance(part, type) and issubclass(part, Layer)
                hint = "; unpack a list with *" if isinstance(part, list | tuple) else ""
                hint = "; a function of arrays goes in Lambda(f)" if callable(part) else hint
                hint = f"; did you mean {part.__name__}()?" if is_class else hint
                raise TypeError(f"{kind}: layer {index} is {part!r:.80}, not a layer{hint}")
        nesting, count = extent_around(part._extent({}) for part in parts)
        require_within_limits(kind, nesting, count)
        vars(self).update(settings, _members=parts, _nesting=nesting, _layer_count=count)

    def _extent(self, known: dict[int, tuple[int, int]], depth: int = 0) -> tuple[int, int]:
        return self._nesting, self._layer_count

    def __repr__(self) -> str:
        return written_out(self)

    def _part(self, index: int) -> Layer:
        return super()._part(index) if self._binding or self._weights else self._members[index]

    def _all_parts(self) -> tuple[Layer, ...]:
        return tuple(map(self._part, range(len(self._members))))

    def _key(self, index: int) -> str:
        return str(index) if self._numbers_parts else ""

    def _map_children(self, function: Callable[[str, Any], Any]) -> Self:
        members = (function(self._key(n), part) for n, part in enumerate(self._members))
        return self._altered(_members=tuple(members))

    def _apply(self, index: int, x: Any, earlier: list[Any] | None = None) -> Any:
        """Applies a part, and says where any error was and which arrays led there."""
        try:
            return as_output(self._site.node.children[index], self._site.run, x)
        except ShapeError as error:
            trail = self._trail(index, x, earlier or [])
            raise error._within(index, trail) from None

    def _trail(self, index: int, x: Any, earlier: list[Any]) -> list[str]:
        names = ["input", *(f"{i} {brief(part)}" for i, part in enumerate(self._members[:index]))]
        steps = [(name, _shown(array)) for name, array in zip(names, earlier, strict=False)]
        steps.append(
            (f"{self._key(index)} {brief(self._members[index])}".lstrip(), f"gets {_shown(x)}")
        )
        steps = steps if len(steps) <= _LONGEST_TRAIL else [("...", ""), *steps[-_LONGEST_TRAIL:]]
        width = max(len(name) for name, _ in steps)
        return [f"{name:{width}}  {result}".rstrip() for name, result in steps]

    def _arguments(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return self._members, {}


class Wrapper(Block):
    """A block around one other, whose keys it leaves as they are."""

    _numbers_parts = False

    def __init__(self, block: Layer) -> None:
        self._assemble(block)

    @property
    def block(self) -> Layer:
        """The layer inside, with its weights."""
        return self._part(0)


def _shown(x: Any) -> str:
    return ", ".join(f"{name_in(tag)} {each.shape}".lstrip() for tag, each in tagged(x).items())


def brief(layer: Description) -> str:
    """A layer's constructor call, without the layers inside it."""
    has_parts = any(isinstance(argument, Layer) for argument in layer._arguments()[0])
    return type(layer).__name__ if has_parts else f"{layer!r:.80}"
