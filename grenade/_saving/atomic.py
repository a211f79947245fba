"""Replacing a file whole or not at all."""

import contextlib
import fcntl
import os
import stat
from collections.abc import Iterator
from typing import BinaryIO


def destination(path: str | os.PathLike[str]) -> str:
    """The file that saving to `path` would replace. It raises if that may not be replaced."""
    target = os.path.realpath(os.path.expanduser(path))  # so that a link stays a link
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
    draft = os.path.join(folder, f".{name[-60:]}.partial")
    try:
        with _claim(draft) as file:
            try:
                file.truncate(0)
                with contextlib.suppress(OSError):
                    os.fchmod(file.fileno(), stat.S_IMODE(os.stat(target).st_mode))
                yield file
                file.flush()
                _sync(file.fileno())
                os.replace(draft, target)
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
        file = os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, 0o666), "wb")
        with contextlib.suppress(OSError):  # some network file systems have no locks
            fcntl.flock(file, fcntl.LOCK_EX)
        if _is_at(path, file):
            return file
        file.close()  # the other writer has renamed it


def _is_at(path: str, file: BinaryIO) -> bool:
    try:
        return os.path.samestat(os.stat(path), os.fstat(file.fileno()))
    except FileNotFoundError:
        return False


def _sync(descriptor: int) -> None:
    """On macOS, `fsync` goes no further than the drive's cache."""
    if (command := getattr(fcntl, "F_FULLFSYNC", None)) is not None:
        with contextlib.suppress(OSError):  # not every file system has it
            fcntl.fcntl(descriptor, command)
            return
    os.fsync(descriptor)


def _sync_folder(folder: str) -> None:
    """Makes the new name survive a power cut, where the file system can."""
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            _sync(descriptor)
        finally:
            os.close(descriptor)
