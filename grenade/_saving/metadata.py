"""What users keep in a file beside a network: strings, and vocabularies."""

from collections.abc import Mapping
from typing import Any, TypeAlias

from grenade._saving.values import NotPlainError, construct, decode, encode, field

Metadata: TypeAlias = Mapping[str, Any]

_VOCABULARY = "grenade.vocabulary."


def as_notes(metadata: Metadata | None) -> dict[str, str]:
    notes = {}
    for key, value in (metadata or {}).items():
        if isinstance(key, str) and key.startswith("grenade."):
            raise ValueError(f'metadata keys that begin "grenade." are reserved: {key!r}')
        if isinstance(key, str) and isinstance(value, str):
            notes[key] = value
        else:
            notes[_VOCABULARY + str(key)] = _vocabulary_as_text(key, value)
    return notes


def _vocabulary_as_text(key: object, value: object) -> str:
    import json

    from grenade.data import Vocabulary

    if not (isinstance(key, str) and isinstance(value, Vocabulary)):
        raise TypeError(
            f"metadata maps strings to strings or vocabularies, not {key!r:.80} to {value!r:.80}:"
            " json.dumps makes a string of plain data"
        )
    arrays: dict[str, Any] = {}
    try:
        saved = {name: encode(item, arrays) for name, item in value._settings.items()}
    except NotPlainError:
        arrays["not plain"] = None
    if arrays:
        raise TypeError(
            f"the vocabulary {key!r} can be saved only with strings, numbers and tuples"
        )
    return json.dumps(saved)


def from_notes(notes: Mapping[str, str]) -> dict[str, Any]:
    found: dict[str, Any] = {k: note for k, note in notes.items() if not k.startswith("grenade.")}
    for key in (key for key in notes if key.startswith(_VOCABULARY)):
        import json

        from grenade.data import Vocabulary

        saved = json.loads(notes[key])
        kinds = {"symbols": list, "is_text": bool, "unknown": list, "padding": list}
        settings = {name: decode(field(saved, name, kind), {}) for name, kind in kinds.items()}
        found[key.removeprefix(_VOCABULARY)] = construct(Vocabulary._of, "a vocabulary", **settings)
    return found
