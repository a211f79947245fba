"""How a built-in layer is declared: a frozen dataclass of its settings, with checked types."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Generic, TypeAlias, TypeVar, dataclass_transform

from grenade._base.checking import checked
from grenade._base.publishing import is_ours
from grenade._base.types import Floats
from grenade._program.numpy.arguments import operation
from grenade.layers._layer import Layer
from grenade.layers._module import Overriding

BUILT_IN: dict[str, type[Layer]] = {}
"""Every built-in layer, by the name that saved files and the type checker know it under."""

_Kind = TypeVar("_Kind", bound=type[Layer])
_Given = TypeVar("_Given")
_Shown = TypeVar("_Shown")


class Shadowed(Generic[_Given, _Shown]):
    """A setting whose name means something else once the layer has weights.

    `bias=True` is given to the constructor, and `layer.bias` is then the array. The setting itself
    stays in `vars(layer)`.
    """

    def __init__(self, default: _Given, read: Callable[[Any], _Shown]) -> None:
        self.default, self.read = default, read

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __set__(self, layer: Layer, value: _Given) -> None:
        vars(layer)[self.name] = value

    def __get__(self, layer: Layer | None, owner: type | None = None) -> _Shown:
        if layer is not None and (layer._weights is not None or layer._binding):
            return self.read(layer)
        # Dataclasses ask the class for the default, and `replace` asks a description for its own.
        return self.default if layer is None else vars(layer)[self.name]  # type: ignore[return-value]


Traced: TypeAlias = Any
"""`self` in a `forward` that uses its weights, which are traced there and real anywhere else."""

Bias: TypeAlias = Shadowed[bool, Floats | None]


def bias_setting() -> Bias:
    return Shadowed(True, lambda layer: layer._array("bias"))


def registered(kind: _Kind) -> _Kind:
    """For a built-in layer that writes its own constructor."""
    if not kind.__name__.startswith("_"):
        BUILT_IN[kind.__name__], kind._kind_name = kind, kind.__name__
        own: Any = kind
        own.forward = _as_call(own.forward)
        if own._as_traced is Layer._as_traced:
            own._as_traced = _as_traced
    return kind


def _as_call(forward: Callable[..., Any]) -> Callable[..., Any]:
    """Only a network runs a built-in `forward` itself. From users' code it calls the layer."""

    @functools.wraps(forward)
    def call(self: Layer, *inputs: Any, **named: Any) -> Any:
        layer = vars(self).get("_super", self)  # see `Overriding`
        return Layer.__call__(layer, *inputs, **named)

    call.__doc__ = (
        "The output for one sample, as calling the layer gives. A subclass may extend it."
    )
    return call


def _as_traced(layer: Layer) -> Layer:
    kind: Any = type(layer)
    if not is_ours(getattr(kind, "backward", None)):
        raise TypeError(f"{kind.__name__}.backward would never run: derive from CustomLayer")
    base: Any = BUILT_IN[kind._kind_name]
    return layer if kind.forward is base.forward else Overriding.of(layer, base)


@operation("layer")
def _made(name: Any, /, *arguments: Any, **keywords: Any) -> Layer:
    kind: Any = BUILT_IN.get(name)
    if kind is None or hasattr(kind, "_described"):  # a network would allocate its weights
        raise ValueError(f"it makes a layer {name!r:.80}, which this grenade lacks; is it newer?")
    return kind(*arguments, **keywords)  # type: ignore[no-any-return]


@dataclass_transform(frozen_default=True, eq_default=False)
def built_in(kind: _Kind) -> _Kind:
    dataclasses.dataclass(frozen=True, eq=False, repr=False)(kind)
    fields = dataclasses.fields(kind)  # type: ignore[arg-type]
    constructor = kind.__init__
    for field in fields:
        if getattr(field.type, "__origin__", None) is Shadowed:
            constructor.__annotations__[field.name] = field.type.__args__[0]  # type: ignore[union-attr]

    def arguments(layer: Layer) -> tuple[tuple[Any, ...], dict[str, Any]]:
        given = vars(layer)
        keywords = {
            f.name: given[f.name] for f in fields if f.kw_only and given[f.name] != f.default
        }
        return tuple(given[field.name] for field in fields if not field.kw_only), keywords

    own: Any = kind
    own.__init__, own._arguments = checked(constructor), arguments
    return registered(kind)


def respelled(layer: Layer, **changes: object) -> str:
    """A suggestion: the layer's constructor call with some settings changed."""
    return f"did you mean {layer._altered(**changes)!r}?"


class Sealed:
    """Refuses assignment, for an immutable class that is not a dataclass."""

    def __setattr__(self, name: str, value: object) -> None:
        raise dataclasses.FrozenInstanceError(f"{type(self).__name__} is immutable")

    def __delattr__(self, name: str) -> None:
        self.__setattr__(name, None)
