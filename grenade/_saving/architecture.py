"""A tree of layers as JSON: each built-in one is a call of its constructor."""

from typing import Any

from grenade._base.shapes import as_inputs
from grenade._model.tree import Description
from grenade._network import Network
from grenade._saving import modules
from grenade._saving.container import Arrays
from grenade._saving.user_layers import UserLayerReader, UserLayerWriter
from grenade._saving.values import construct, decode, encode, field
from grenade.layers import CustomLayer
from grenade.layers._built_in import BUILT_IN
from grenade.layers._layer import Layer
from grenade.layers._module import Module


def describe(layer: Description, users: UserLayerWriter, arrays: Arrays) -> dict[str, object]:
    if isinstance(layer, CustomLayer):
        return users.describe(layer)
    if isinstance(layer, Module) and layer._kind_name is None:
        return modules.describe(layer, users, arrays, lambda part: describe(part, users, arrays))
    assert isinstance(layer, Layer)
    assert layer._kind_name
    kind = BUILT_IN[layer._kind_name]  # a subclass with its own `forward` is a module, above
    positional, keywords = (Network if isinstance(layer, Network) else kind)._arguments(layer)
    named = {name: value for name, value in keywords.items() if isinstance(value, Layer)}
    saved = {
        "kind": layer._kind_name,
        "arguments": [
            encode(value, arrays) for value in positional if not isinstance(value, Layer)
        ],
        "keywords": {k: encode(v, arrays) for k, v in keywords.items() if k not in named},
        "named_layers": {k: describe(part, users, arrays) for k, part in named.items()},
        "layers": [describe(part, users, arrays) for part in positional if isinstance(part, Layer)],
    }
    return {key: value for key, value in saved.items() if value}


def build(saved: object, users: UserLayerReader) -> Layer:
    """A description: it has no weights, and so has allocated nothing."""
    if isinstance(saved, dict) and "custom" in saved:
        return users.build(saved)
    if isinstance(saved, dict) and "module" in saved:
        return modules.build(saved, users, lambda part: build(part, users))
    name = field(saved, "kind", str)
    if name not in BUILT_IN:
        raise ValueError(f"it has a layer {name!r:.80}, which this grenade lacks; is it newer?")
    kind: Any = BUILT_IN[name]
    arguments = decode(field(saved, "arguments", list, []), {})
    keywords = {key: decode(value, {}) for key, value in field(saved, "keywords", dict, {}).items()}
    keywords |= {k: build(v, users) for k, v in field(saved, "named_layers", dict, {}).items()}
    layers = [build(part, users) for part in field(saved, "layers", list, [])]
    if issubclass(kind, Network):
        kind, arguments = kind._described, [construct(as_inputs, name, *arguments)]
    layer: Layer = construct(kind, name, *arguments, *layers, **keywords)
    return layer
