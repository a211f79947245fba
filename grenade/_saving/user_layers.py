"""Users' own layers. A file holds their name and attributes; the code is handed to `load`."""

from collections.abc import Iterable
from typing import Any, TypeAlias

from grenade._saving.container import Arrays
from grenade._saving.values import NotPlainError, count, decode, encode, field
from grenade.layers import CustomLayer

UserLayers: TypeAlias = Iterable[type[CustomLayer] | CustomLayer]


class UserLayerWriter:
    def __init__(self, arrays: Arrays) -> None:
        self._arrays = arrays
        self._classes: dict[str, type] = {}
        self._instances: dict[str, dict[tuple[int, ...], int]] = {}

    def describe(self, layer: CustomLayer) -> dict[str, object]:
        name = type(layer).__name__
        if self._classes.setdefault(name, type(layer)) is not type(layer):
            raise ValueError(f"two classes of layer are named {name}; a file could not tell which")
        settings, unsaved = {}, {}
        for key, value in vars(layer).items():
            if key == "_weights":
                continue
            if _is_plain(value) and not hasattr(CustomLayer, key):
                settings[key] = encode(value, self._arrays)
            else:
                unsaved[key] = id(value)
        saved: dict[str, object] = {"custom": name, "settings": settings}
        if unsaved:
            known = self._instances.setdefault(name, {})
            instance = known.setdefault(tuple(unsaved.values()), len(known))
            saved |= {"unsaved": list(unsaved), "instance": instance}
        return saved


def _is_plain(value: object) -> bool:
    try:
        encode(value, {})
    except (NotPlainError, RecursionError):
        return False
    return True


class UserLayerReader:
    def __init__(self, layers: UserLayers, arrays: Arrays) -> None:
        self._arrays = arrays
        self._classes: dict[str, type[CustomLayer]] = {}
        self._instances: dict[str, list[CustomLayer]] = {}
        if not isinstance(layers, Iterable):
            raise TypeError(f"layers must be a list of CustomLayer classes, not {layers!r:.80}")
        for given in layers:
            kind = given if isinstance(given, type) else type(given)
            if not issubclass(kind, CustomLayer):
                raise TypeError(
                    f"layers must hold CustomLayer classes or layers, not {given!r:.80}"
                )
            self._classes[kind.__name__] = kind
            if not isinstance(given, type):
                self._instances.setdefault(kind.__name__, []).append(given)

    def build(self, saved: object) -> CustomLayer:
        """As pickle does, it sets the attributes and does not call `__init__`."""
        name = field(saved, "custom", str)
        if name not in self._classes:
            raise ValueError(f"it has a custom layer, {name:.80}: pass layers=[{name:.80}] to load")
        settings = field(saved, "settings", dict)
        if reserved := [key for key in settings if hasattr(CustomLayer, key)]:
            raise ValueError(f"its description of {name} sets {reserved[0]}, which is no setting")
        layer = object.__new__(self._classes[name])
        vars(layer).update({key: decode(value, self._arrays) for key, value in settings.items()})
        if unsaved := [str(key) for key in field(saved, "unsaved", list, [])]:
            vars(layer).update(self._borrow(name, count(saved, "instance"), unsaved))
        return layer

    def _borrow(self, name: str, index: int, keys: list[str]) -> dict[str, Any]:
        """The attributes that a file cannot hold, from a layer that the caller has made."""
        instances = self._instances.get(name, [])
        if index >= len(instances) or not vars(instances[index]).keys() >= set(keys):
            raise ValueError(
                f"a file cannot hold the {', '.join(keys):.80} of {name}: pass each different one,"
                f" in order, as layers=[{name}(...)]; it needs {index + 1} or more"
            )
        return {key: vars(instances[index])[key] for key in keys}
