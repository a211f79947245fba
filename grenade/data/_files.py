"""Opening a data file that may be gzipped, and naming it in every refusal."""

import gzip
import os
import stat
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

from grenade._base import system

MEBIBYTE = 2**20

_MAX_EXPANSION = 200  # Real data sets shrink 2 to 20 times; gzip can reach 1,032.
_GZIP_MAGIC = b"\x1f\x8b"


class ByteReader:
    """A file's bytes, unpacked as they are read.

    `size` is their number, where it is known without reading them. A gzipped file may unpack to
    `allowance` bytes or to `_MAX_EXPANSION` times its size, whichever is more.
    """

    def __init__(self, file: BinaryIO, *, gzipped: bool, allowance: int) -> None:
        status = os.fstat(file.fileno())
        self.size = status.st_size if stat.S_ISREG(status.st_mode) and not gzipped else None
        self._limit = max(allowance, _MAX_EXPANSION * status.st_size) if gzipped else None
        self._stream = gzip.GzipFile(fileobj=file) if gzipped else file
        self._position = 0

    def read(self, count: int) -> bytes:
        """The next `count` bytes, or fewer at the end."""
        try:
            chunk = self._stream.read(count)
        except EOFError:
            raise ValueError("the gzip stream is truncated") from None
        except (gzip.BadGzipFile, zlib.error) as error:
            raise ValueError(f"the gzip stream is damaged or has trailing bytes: {error}") from None
        self._position += len(chunk)
        self.check_expansion(self._position)
        return chunk

    def check_expansion(self, size: int) -> None:
        """Refuse a gzipped file that would unpack to `size` bytes, if that is past the limit."""
        if self._limit is not None and size > self._limit:
            raise ValueError(
                f"it would unpack to {size:,} bytes or more, past the limit of {self._limit:,} "
                "for a gzip file of its size; if it is sound, decompress it first"
            )


@contextmanager
def open_source(path: str | os.PathLike[str], *, allowance: int) -> Iterator[ByteReader]:
    """Open `path`, and put its name in front of any `ValueError` raised while it is open."""
    with open(system.expand(path), "rb") as file:
        try:
            yield ByteReader(
                file, gzipped=file.peek(2).startswith(_GZIP_MAGIC), allowance=allowance
            )
        except ValueError as error:
            raise ValueError(f"{os.fspath(path)}: {error}") from None
