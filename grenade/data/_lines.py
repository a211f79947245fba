"""From a text file's bytes to its lines."""

import io
import itertools
import math
import re

from grenade.data._cells import is_comment
from grenade.data._files import MEBIBYTE, Source

_MAX_LINE_LENGTH = 16 * MEBIBYTE
_BROKEN_CELL = re.compile(r'(?:^|[^\w ] *+|^[^,;|\t]* )"(?:[^"\n]|"")*+\n(?:[^"]|"")*+"(?!\w)')
_ALL_BUT_QUOTES_AND_ENDS = bytes(set(range(256)) - set(b'"\n'))
_NARROW = ["ascii", "utf_8", "cp1252", "latin_1"]
_WIDE = ["utf_16", "utf_16_le", "utf_16_be", "utf_32", "latin_1"]
_OTHER_FORMATS = {
    b"PK\x03\x04": "a zip archive or a spreadsheet workbook",
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
    b"\x93NUMPY": "a NumPy array",
    b"\0\0\x08": "an IDX file",
}


def read_lines(source: Source, encoding: str | None, skip: int) -> list[str]:
    """Line n at index n. The first `skip` are left empty, as are those joined to an earlier one."""
    text = _decode(b"".join(iter(lambda: source.read(MEBIBYTE), b"")), encoding)
    text = io.IncrementalNewlineDecoder(None, True).decode(text.replace("\ufeff", ""), final=True)
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise ValueError(f"line {line} holds a zero byte: the file is damaged, or not text")
    lines = text.split("\n")[: -1 if text.endswith("\n") else None]
    lines[:skip] = [""] * (min(skip, len(lines)) + 1)
    if len(text) > _MAX_LINE_LENGTH < len(longest := max(lines, key=len)):
        line = lines.index(longest)
        raise ValueError(f"line {line} is past the limit of {_MAX_LINE_LENGTH:,} characters")
    quotes = text.encode().translate(None, _ALL_BUT_QUOTES_AND_ENDS) if '"' in text else b""
    unpaired = []
    if b'"' in quotes.replace(b'""', b""):  # Far quicker than asking each line.
        unpaired = [number for number, line in enumerate(lines) if line.count('"') % 2]
    for first, last in itertools.pairwise(unpaired):
        pieces = lines[first : last + 1]
        if pieces[0] and not is_comment(pieces[0]) and _BROKEN_CELL.search("\n".join(pieces)):
            lines[first : last + 1] = [" ".join(pieces)] + [""] * (last - first)
    return lines


def _decode(data: bytes, encoding: str | None) -> str:
    for magic, description in _OTHER_FORMATS.items():
        if data.startswith(magic):
            raise ValueError(f"it is {description}, not CSV text")
    if encoding is not None:
        return data.decode(encoding)
    from charset_normalizer import from_bytes

    # Tables score badly as prose: ASCII ones can pass for UTF-16. So scores count only where zero
    # bytes allow a wide encoding; with no sample to score, the first that fits is taken.
    encodings, sample = (_WIDE, 512) if b"\0" in data else (_NARROW, 0)
    return str(from_bytes(data, 1, sample, math.inf, encodings, preemptive_behaviour=False).best())
