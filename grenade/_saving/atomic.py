"""Replacing a file whole or not at all."""

import contextlib
import os
from collections.abc import Iterator
from typing import BinaryIO

from grenade._base import system


def destination(path: str | os.PathLike[str]) -> str:
    """The file that saving to `path` would replace. It raises if that may not be replaced."""
    target = system.resolve(system.expand(path))  # so that a link stays a link
    if os.path.exists(target) and not os.path.isfile(target):
        kind = IsADirectoryError if os.path.isdir(target) else OSError
        raise kind(f"cannot save to {os.fspath(path)}: it is not a regular file")
    if os.path.exists(target) and not os.access(target, os.W_OK):  # renaming would not ask
        raise PermissionError(f"cannot save to {os.fspath(path)}: it is write-protected")
    return target


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A file to write, which takes the place of `path` once it is complete and on the disk."""
    target = destination(path)
    folder, name = os.path.split(target)
    # Always the same name, so that what a killed process left is reused and does not pile up.
    draft = system.expand(os.path.join(folder, f".{name[-60:]}.partial"))
    try:
        with _claim(draft) as file:
            try:
                file.truncate(0)
                system.copy_permissions(target, file)
                yield file
                file.flush()
                system.sync(file.fileno())
                system.replace(draft, target)
            except BaseException:
                if _is_at(draft, file):
                    os.unlink(draft)
                raise
    except OSError as error:
        error.filename = os.fspath(path)
        raise
    _sync_folder(folder)


def _claim(path: str) -> BinaryIO:
    """Opens `path`, after waiting for any other thread or process that is writing to it."""
    while True:
        file = system.open_locked(path)
        if _is_at(path, file):
            return file
        file.close()  # the other writer has renamed it


def _is_at(path: str, file: BinaryIO) -> bool:
    try:
        return os.path.samestat(os.stat(path), os.fstat(file.fileno()))
    except FileNotFoundError:
        return False


def _sync_folder(folder: str) -> None:
    """Makes the new name survive a power cut, where the file system can."""
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            system.sync(descriptor)
        finally:
            os.close(descriptor)
