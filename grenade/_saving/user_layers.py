"""Users' own layers. A file holds their name and attributes; the code is handed to `load`."""

from collections.abc import Iterable
from typing import Any, TypeAlias, TypeVar

from grenade._saving.container import Arrays
from grenade._saving.values import NotPlainError, count, decode, encode, field
from grenade.layers import CustomLayer
from grenade.layers._module import Module

UserLayers: TypeAlias = Iterable[type[CustomLayer | Module] | CustomLayer | Module]
_Kind = TypeVar("_Kind")


class UserLayerWriter:
    def __init__(self, arrays: Arrays) -> None:
        self._arrays = arrays
        self._classes: dict[str, type] = {}
        self._instances: dict[str, dict[tuple[int, ...], int]] = {}

    def describe(self, layer: CustomLayer) -> dict[str, object]:
        settings, unsaved = {}, {}
        for key, value in vars(layer).items():
            if key == "_weights":
                continue
            if _is_plain(value) and not hasattr(CustomLayer, key):
                settings[key] = encode(value, self._arrays)
            else:
                unsaved[key] = value
        saved: dict[str, object] = {"custom": type(layer).__name__, "settings": settings}
        instance = self.number(layer, unsaved.values())
        return saved | ({"unsaved": list(unsaved), "instance": instance} if unsaved else {})

    def number(self, layer: CustomLayer | Module, unsaved: Iterable[object]) -> int:
        """Among the layers of its class that differ in what a file cannot hold."""
        name, identities = type(layer).__name__, tuple(map(id, unsaved))
        is_other = self._classes.setdefault(name, type(layer)) is not type(layer)
        if is_other and isinstance(layer, CustomLayer):  # a module has its recordings
            raise ValueError(f"two classes of layer are named {name}; a file could not tell which")
        known = self._instances.setdefault(name, {})
        return known.setdefault(identities, len(known)) if identities else 0


def _is_plain(value: object) -> bool:
    try:
        encode(value, {})
    except (NotPlainError, RecursionError):
        return False
    return True


class UserLayerReader:
    def __init__(self, layers: UserLayers, arrays: Arrays) -> None:
        self.arrays = arrays
        self._classes: dict[str, type] = {}
        self._instances: dict[str, list[Any]] = {}
        if not isinstance(layers, Iterable):
            raise TypeError(
                f"layers must be a list of Module or CustomLayer classes, not {layers!r:.80}"
            )
        for given in layers:
            kind = given if isinstance(given, type) else type(given)
            if not issubclass(kind, CustomLayer | Module):
                raise TypeError(
                    f"layers must hold Module or CustomLayer classes or layers, not {given!r:.80}"
                )
            self._classes[kind.__name__] = kind
            if not isinstance(given, type):
                own = given._description() if isinstance(given, Module) else given
                self._instances.setdefault(kind.__name__, []).append(own)

    def build(self, saved: object) -> CustomLayer:
        """As pickle does, it sets the attributes and does not call `__init__`."""
        name = field(saved, "custom", str)
        if not (kind := self.class_named(name, CustomLayer)):
            raise ValueError(f"it has a custom layer, {name:.80}: pass layers=[{name:.80}] to load")
        settings = field(saved, "settings", dict)
        if reserved := [key for key in settings if hasattr(CustomLayer, key)]:
            raise ValueError(f"its description of {name} sets {reserved[0]}, which is no setting")
        layer = object.__new__(kind)
        vars(layer).update({key: decode(value, self.arrays) for key, value in settings.items()})
        if unsaved := [str(key) for key in field(saved, "unsaved", list, [])]:
            vars(layer).update(self.borrow(name, count(saved, "instance"), unsaved))
        return layer

    def class_named(self, name: str, base: type[_Kind]) -> type[_Kind] | None:
        kind = self._classes.get(name)
        return kind if kind and issubclass(kind, base) else None

    def has_instances(self, name: str) -> bool:
        return name in self._instances

    def borrow(self, name: str, index: int, keys: list[str]) -> dict[str, Any]:
        """The attributes that a file cannot hold, from a layer that the caller has made."""
        instances = self._instances.get(name, [])
        if index >= len(instances) or not vars(instances[index]).keys() >= set(keys):
            raise ValueError(
                f"a file cannot hold the {', '.join(keys):.80} of {name}: pass each different one,"
                f" in order, as layers=[{name}(...)]; it needs {index + 1} or more"
            )
        return {key: vars(instances[index])[key] for key in keys}
