"""From a text file's bytes to blocks of numbered lines, whatever its encoding and line ends."""

import codecs
import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from grenade.data._files import MEBIBYTE, Source

_MAX_LINE_LENGTH = 16 * MEBIBYTE
_CHUNK_SIZE = MEBIBYTE // 4  # A block and its numbers stay in cache.
_EMPTY_ROW = ' \t\f\xa0\x1a,;|"'  # DOS programs end a file with \x1a.
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",  # Begins with UTF-16's mark, so it is tried first.
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_OTHER_FORMATS = {
    b"PK\x03\x04": "a zip archive or a spreadsheet workbook",
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
    b"\x93NUMPY": "a NumPy array",
    b"\0\0\x08": "an IDX file",
}


@dataclass(frozen=True)
class Block:
    """Lines that are not empty, and their numbers in the file, which count from 1."""

    numbers: Sequence[int]
    lines: list[str]

    def __getitem__(self, part: slice) -> "Block":
        return Block(self.numbers[part], self.lines[part])

    def __add__(self, other: "Block") -> "Block":
        return Block([*self.numbers, *other.numbers], self.lines + other.lines)


def read_blocks(source: Source, *, skip_lines: int) -> Iterator[Block]:
    """Every line after the first `skip_lines`, less those that hold only delimiters."""
    number = 1
    unfinished = ""
    for chunk in _decode(source):
        text = unfinished + chunk
        if "\0" in chunk:
            line = number + text.count("\n", 0, text.index("\0"))
            raise ValueError(f"line {line} holds a zero byte: the file is damaged, or not text")
        lines = text.split("\n")
        if len(lines[0]) > _MAX_LINE_LENGTH:
            raise ValueError(f"line {number} is past the limit of {_MAX_LINE_LENGTH:,} characters")
        unfinished = lines.pop()
        block = Block(range(number, number + len(lines)), lines)[max(skip_lines + 1 - number, 0) :]
        number += len(lines)
        if block.lines and text.strip(_EMPTY_ROW + "\n"):
            yield _tidy(block) if text.isascii() else _tidy(_repair(block))


def _tidy(block: Block) -> Block:
    kept = [index for index, line in enumerate(block.lines) if line.lstrip(_EMPTY_ROW)]
    if len(kept) == len(block.lines):
        return block
    return Block([block.numbers[index] for index in kept], [block.lines[index] for index in kept])


def _repair(block: Block) -> Block:
    """Read lines that are not UTF-8 as Windows-1252, and drop byte-order marks."""
    lines = []
    for line in block.lines:
        try:
            line.encode()
        except UnicodeEncodeError:
            line = line.encode(errors="surrogateescape").decode("cp1252", errors="replace")
        lines.append(line.lstrip("\ufeff"))
    return Block(block.numbers, lines)


def _decode(source: Source) -> Iterator[str]:
    """The text in pieces, with every line ended by a line feed."""
    chunk = source.read(_CHUNK_SIZE)
    encoding = _detect_encoding(chunk)
    errors = "surrogateescape" if encoding == "utf-8" else "replace"
    decoder = io.IncrementalNewlineDecoder(
        codecs.getincrementaldecoder(encoding)(errors), translate=True
    )
    while chunk:
        yield decoder.decode(chunk)
        chunk = source.read(_CHUNK_SIZE)
    yield decoder.decode(b"", final=True) + "\n"


def _detect_encoding(start: bytes) -> str:
    for magic, description in _OTHER_FORMATS.items():
        if start.startswith(magic):
            raise ValueError(f"it is {description}, not CSV text")
    for mark, encoding in _BYTE_ORDER_MARKS.items():
        if start.startswith(mark):
            return encoding
    # In UTF-16, every other byte of a digit or a delimiter is zero.
    even, odd = start[0::2].count(0), start[1::2].count(0)
    if abs(even - odd) > len(start) / 4:
        return "utf-16-be" if even > odd else "utf-16-le"
    return "utf-8"
