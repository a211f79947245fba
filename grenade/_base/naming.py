"""One array, or a dict of them. Each goes by a tag: "" for the one, and otherwise "[name]".

A tag follows the name of a port or a size, as in "x[series]" and "time[series]".
"""

from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np

_Item = TypeVar("_Item")


def tagged(given: _Item | Mapping[str, _Item]) -> dict[str, _Item]:
    if type(given) is np.ndarray or not isinstance(given, Mapping):
        return {"": given}
    for name in given:
        if not isinstance(name, str):
            raise TypeError(f"the arrays in a dict are named by strings, not by {name!r:.80}")
    return {f"[{name}]": item for name, item in given.items()}


def untagged(items: Mapping[str, Any]) -> Any:
    """The one item, or a dict by name."""
    return items[""] if "" in items else {name_in(tag): item for tag, item in items.items()}


def name_in(tag: str) -> str:
    return tag[1:-1]


def listed(tags: Mapping[str, object]) -> str:
    return "one array" if "" in tags else f"a dict of {', '.join(map(name_in, tags)) or 'nothing'}"


def grouped(flat: Mapping[str, Any]) -> dict[str, Any]:
    """Ports as arguments: those with tags become a dict under their common name."""
    arguments: dict[str, Any] = {}
    for key, item in flat.items():
        name, _, rest = key.partition("[")
        if rest:
            arguments.setdefault(name, {})[rest[:-1]] = item
        else:
            arguments[name] = item
    return arguments


def gathered(ports: Mapping[str, Any], name: str) -> Any:
    """What has that name, alone or with tags."""
    if name in ports:
        return ports[name]
    return {name_in(key[len(name) :]): ports[key] for key in tagged_keys(ports, name)}


def tagged_keys(ports: Mapping[str, Any], name: str) -> list[str]:
    return [key for key in ports if key.startswith(f"{name}[") and key.endswith("]")]
