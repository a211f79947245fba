"""Modules in a file: their attributes, and the recordings that stand in for their code."""

from collections.abc import Callable
from typing import Any

from grenade._base.warnings import warn
from grenade._model.parameter import Parameter, with_role
from grenade._saving.container import Arrays
from grenade._saving.recordings import RecordingDecoder, RecordingEncoder
from grenade._saving.user_layers import UserLayerReader, UserLayerWriter
from grenade._saving.values import NotPlainError, construct, count, field
from grenade.layers._codeless import Unsaved, codeless
from grenade.layers._layer import Layer
from grenade.layers._module import RESERVED, Lambda, Module


class _Attributes(RecordingEncoder):
    def __init__(self, arrays: Arrays, describe: Callable[[Layer], object]) -> None:
        super().__init__(arrays)
        self._describe = describe
        self.lost: list[object] = []
        """What only code could make again."""

    def value(self, value: Any) -> object:
        if isinstance(value, Layer):
            return {"layer": self._describe(value)}
        if isinstance(value, Parameter):
            return {"parameter": value.shape} | (
                {} if value._role == "learned" else {"role": value._role}
            )
        if isinstance(value, tuple) and type(value) is not tuple:
            self.lost.append(type(value))
        if isinstance(value, dict) and not all(type(key) in (str, int) for key in value):
            self.lost += value
            value = {str(key): item for key, item in value.items()}
        try:
            return super().value(value)
        except NotPlainError:
            self.lost.append(value)
            return {"unsaved": str(getattr(value, "__name__", type(value).__name__))}


def describe(
    module: Module, users: UserLayerWriter, arrays: Arrays, part: Callable[[Layer], object]
) -> dict[str, object]:
    name, encoder = type(module).__name__, _Attributes(arrays, part)
    attributes, unsaved = {}, []
    for key, value in module._attributes.items():
        before = len(encoder.lost)
        attributes[key] = encoder.value(value)
        unsaved += [key] if len(encoder.lost) > before else []
    saved: dict[str, object] = {"module": name, "attributes": attributes}
    instance = users.number(module, encoder.lost)
    saved |= {"unsaved": unsaved, "instance": instance} if unsaved else {}
    try:
        return saved | {"scripts": RecordingEncoder(arrays).recordings(module._recording_cache)}
    except NotPlainError as error:
        given = f"{name}(...)" if unsaved else name
        warn(f"{name} {error}, which a file cannot hold: it will load only with layers=[{given}]")
        return saved | {"flaw": str(error)}


class _AttributeReader(RecordingDecoder):
    def __init__(self, arrays: Arrays, build: Callable[[object], Layer]) -> None:
        super().__init__(arrays)
        self._build = build

    def value(self, saved: object) -> Any:
        match saved:
            case {"layer": layer}:
                return self._build(layer)
            case {"parameter": list(shape)}:
                role = field(saved, "role", str, "learned")
                return with_role(construct(Parameter, "a parameter", shape), role)
            case {"unsaved": str(name)}:
                return Unsaved(name)
        return super().value(saved)


def build(saved: dict[str, Any], users: UserLayerReader, part: Callable[[object], Layer]) -> Module:
    """A module that runs its code if that and all its attributes are at hand, or else replays."""
    name, reader = field(saved, "module", str), _AttributeReader(users.arrays, part)
    attributes = {k: reader.value(v) for k, v in field(saved, "attributes", dict).items()}
    private = (key for key in attributes if key.startswith("_"))
    if reserved := [key for key in private if key in RESERVED or hasattr(Lambda, key)]:
        raise ValueError(f"its description of {name:.80} sets {reserved[0]}, which is no setting")
    kind = users.class_named(name, Module) or (Lambda if name == "Lambda" else None)
    unsaved = [str(key) for key in field(saved, "unsaved", list, [])]
    if unsaved and users.has_instances(name):
        attributes |= users.borrow(name, count(saved, "instance"), unsaved)
    elif kind is None or unsaved:
        advice = f"pass layers=[{name:.80}{'(...)' if unsaved else ''}] to load"
        if "flaw" in saved:
            raise ValueError(f"{name:.80} {saved['flaw']!s:.200}, so it needs its code: {advice}")
        attributes["_recording_cache"] = RecordingDecoder(users.arrays).recording_cache(
            saved, advice
        )
    module = object.__new__(kind or codeless(name))
    vars(module).update(attributes)
    return module
