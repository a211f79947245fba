"""One array, or a dict of them. Each goes by a tag: "" for the one, and otherwise "[name]".

A tag follows the name of a port or a size, as in "x[series]" and "time[series]".
"""

from collections.abc import Mapping
from typing import Any, TypeVar

_Item = TypeVar("_Item")


def tagged(given: _Item | Mapping[str, _Item]) -> dict[str, _Item]:
    if isinstance(given, Mapping):
        return {f"[{name}]": item for name, item in given.items()}
    return {"": given}


def untagged(items: Mapping[str, Any]) -> Any:
    """The one item, or a dict by name."""
    return items[""] if "" in items else {name_in(tag): item for tag, item in items.items()}


def name_in(tag: str) -> str:
    return tag[1:-1]


def listed(tags: Mapping[str, object]) -> str:
    return "one array" if "" in tags else f"a dict of {', '.join(map(name_in, tags)) or 'nothing'}"
