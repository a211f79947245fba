"""A safetensors file with a format version, a description in JSON and a checksum."""

import contextlib
import os
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from grenade._base import system
from grenade._saving.atomic import replacing

Arrays: TypeAlias = dict[str, NDArray[Any]]
FilePath: TypeAlias = str | os.PathLike[str]

VERSION = 3
LARGEST_HEADER = 2**25

_VERSION, _DESCRIPTION, _CHECKSUM = "grenade.version", "grenade.description", "grenade.sha256"
_TYPE_NAMES = {np.dtype(np.bool_): "BOOL"} | {
    np.dtype(f"<{kind}{size}"): f"{kind.upper()}{8 * size}"
    for kind, sizes in {"f": (2, 4, 8), "i": (1, 2, 4, 8), "u": (1, 2, 4, 8)}.items()
    for size in sizes
}
_OTHER_FORMATS = {
    b"PK\x03\x04": "a zip archive, as PyTorch, Keras and NumPy write",
    b"\x89HDF": "an HDF5 file",
    b"\x93NUMPY": "a NumPy array",
    b"\x1f\x8b": "gzipped",
    b"version ": "a Git LFS pointer: run git lfs pull",
    **{bytes([0x80, protocol]): "a pickle" for protocol in range(2, 6)},
}


class Contents(NamedTuple):
    description: dict[str, Any]
    arrays: Arrays
    size: int
    """The size of the file in bytes, which bounds what reading it may cost."""
    notes: dict[str, str]


def can_hold(array: NDArray[Any]) -> bool:
    return array.dtype in _TYPE_NAMES


def write(
    path: FilePath, description: Mapping[str, object], arrays: Arrays, notes: Mapping[str, str]
) -> None:
    """safetensors' own writer would need a second copy in memory, or else not be atomic."""
    metadata = {**notes, _VERSION: str(VERSION), _DESCRIPTION: _as_json(description)}
    header: dict[str, object] = {"__metadata__": metadata | {_CHECKSUM: checksum(metadata, arrays)}}
    # The widest types go first, so that every array is aligned.
    names, end = sorted(arrays, key=lambda name: -arrays[name].itemsize), 0
    for name in names:
        array, start, end = arrays[name], end, end + arrays[name].nbytes
        kind = _TYPE_NAMES[array.dtype]
        header[name] = {"dtype": kind, "shape": array.shape, "data_offsets": [start, end]}
    text = _as_json(header).encode()
    text += b" " * (-len(text) % 8)
    if len(text) > LARGEST_HEADER:
        raise ValueError(f"the description and metadata exceed {LARGEST_HEADER:,} bytes")
    with replacing(path) as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for name in names:
            file.write(_bytes_of(arrays[name]))


def checksum(metadata: Mapping[str, str], arrays: Arrays) -> str:
    import hashlib

    names = sorted(arrays)
    listing = [[name, _TYPE_NAMES[arrays[name].dtype], arrays[name].shape] for name in names]
    notes = sorted(item for item in metadata.items() if item[0] != _CHECKSUM)
    digest = hashlib.sha256(_as_json([notes, listing]).encode())
    for name in names:
        digest.update(_bytes_of(arrays[name]))
    return digest.hexdigest()


def _as_json(value: object) -> str:
    import json

    return json.dumps(value, separators=(",", ":"), ensure_ascii=False, allow_nan=False)


def _bytes_of(array: NDArray[Any]) -> memoryview:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


@contextlib.contextmanager
def reading(path: FilePath) -> Iterator[Contents]:
    """The file's verified contents. Any refusal while they are in use is made to name the file."""
    try:
        yield _read(system.expand(path))
    except RecursionError:
        raise ValueError(f"{os.fspath(path)}: its description nests too deeply") from None
    except ValueError as error:
        raise ValueError(f"{os.fspath(path)}: {error}") from error.__cause__


def _read(path: str) -> Contents:
    import json

    from safetensors import SafetensorError, safe_open

    size = _check_start(path)
    try:
        with safe_open(path, framework="numpy") as file:  # type: ignore[no-untyped-call, unused-ignore]
            metadata, names = file.metadata() or {}, file.keys()
            _check_version(metadata)
            for name in names:
                if (kind := file.get_slice(name).get_dtype()) not in _TYPE_NAMES.values():
                    raise ValueError(f"it has been altered: {name!r:.80} has the type {kind}")
            arrays = {name: file.get_tensor(name) for name in names}
    except SafetensorError as error:
        raise ValueError(f"it is truncated or damaged ({error!s:.200})") from None
    if metadata.get(_CHECKSUM) != checksum(metadata, arrays):
        raise ValueError("it is damaged or has been altered: its checksum does not match")
    description = json.loads(metadata.get(_DESCRIPTION, "null"))
    if not isinstance(description, dict):
        raise ValueError("it has no description of a network")
    return Contents(description, arrays, size, dict(sorted(metadata.items())))


def _check_start(path: str) -> int:
    """Says what a file is if it is no safetensors file at all. Returns its size."""
    if os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path)):
        raise ValueError("it is not a regular file")
    with system.open_to_read(path) as file:
        start, size = file.read(9), os.fstat(file.fileno()).st_size
    header = int.from_bytes(start[:8], "little")
    if len(start) < 9:
        raise ValueError(f"it is truncated: it has only {size} bytes" if size else "it is empty")
    if start[8:] != b"{":
        known = [
            f": it is {kind}" for mark, kind in _OTHER_FORMATS.items() if start.startswith(mark)
        ]
        raise ValueError(f"it is not a safetensors file{''.join(known)}")
    if header > LARGEST_HEADER:
        raise ValueError(f"its header claims {header:,} bytes; the limit is {LARGEST_HEADER:,}")
    if 8 + header > size:
        raise ValueError(f"it is truncated: it has {size:,} bytes, and its header needs {header:,}")
    return size


def _check_version(metadata: Mapping[str, str]) -> None:
    version = metadata.get(_VERSION)
    if version is None:
        raise ValueError(
            "it is a safetensors file, but not one that grenade saved; to take its weights, use"
            " network.with_parameters(safetensors.numpy.load_file(path))"
        )
    if version.isascii() and version.isdecimal() and len(version) < 10 and int(version) > VERSION:
        raise ValueError(
            f"it has format version {version}, which is newer than this grenade reads"
            f" ({VERSION}); upgrade grenade"
        )
    if version not in map(str, range(1, VERSION + 1)):
        raise ValueError(f"it is damaged: its format version is {version!r:.40}")
