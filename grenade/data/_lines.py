"""From a text file's bytes to its lines."""

import io
import itertools
import math
import re
from collections.abc import Iterator

from grenade.data._cells import DELIMITERS, is_comment, is_text, split_cells
from grenade.data._files import MEBIBYTE, Source

_MAX_LINE_LENGTH = 16 * MEBIBYTE
_LONE_NUMBER = re.compile(r'(?<![^\s,;|"])[+-]?[0-9.]++(?![^\s,;|"])')
_OPENER = re.compile(r'"(?<![^\W_]")')  # An inch mark opens no cell.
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
    """Line n at index n. The first `skip` are left empty."""
    text = _decode(b"".join(iter(lambda: source.read(MEBIBYTE), b"")), encoding)
    text = text.replace("\ufeff", "").replace("ï»¿", "")  # The same mark, among Windows-1252.
    text = io.IncrementalNewlineDecoder(None, True).decode(text, final=True)
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise ValueError(f"line {line} holds a zero byte: the file is damaged, or not text")
    lines = text.split("\n")[: -1 if text.endswith("\n") else None]
    lines[:skip] = [""] * (min(skip, len(lines)) + 1)
    if len(text) > _MAX_LINE_LENGTH < len(longest := max(lines, key=len)):
        line = lines.index(longest)
        raise ValueError(f"line {line} is past the limit of {_MAX_LINE_LENGTH:,} characters")
    return lines


def join_quoted(lines: list[str], delimiter: str | None) -> Iterator[str]:
    """Join the lines of each quoted cell, and yield a doubt where they could have been rows."""
    text = "\n".join(lines)
    if '"' not in text or not _OPENER.search(text):
        return
    quotes = text.encode().translate(None, _ALL_BUT_QUOTES_AND_ENDS)
    paired = b'"' not in quotes.replace(b'""', b"")  # Far quicker than asking each line.
    unpaired = [] if paired else [n for n, line in enumerate(lines) if line.count('"') % 2]
    for first, last in (p for p in itertools.pairwise(unpaired) if _OPENER.search(lines[p[0]])):
        pieces = [line for line in lines[first : last + 1] if line]
        signs = (s for s in delimiter or DELIMITERS if split_cells(lines[first], s) is None)
        sign = next((sign for sign in signs if split_cells(" ".join(pieces), sign)), "")
        if not sign or is_comment(lines[first]):
            continue
        cells = split_cells(" ".join(pieces), sign) or []
        apart = [split_cells(piece.replace('"', "x"), sign) or [] for piece in pieces]
        rows = [len(a) >= len(cells) and not all(map(is_text, filter(None, a))) for a in apart]
        above = next(filter(None, (lines[n] for n in range(first - 1, 0, -1))), "")
        if len(cells) == 1:  # A title, which must not take rows with it.
            stray = any(_LONE_NUMBER.search(p) and not re.match(r'\d+"$', p) for p in pieces[1:])
        elif rows[0] or len(split_cells(above, sign) or []) == len(cells):
            stray = all(rows) and len(set(map(len, apart))) == 1
        else:  # A title, the names or the first row.
            stray = any(len(a) >= len(apart[-1]) > 1 for a in apart[1:-1])
            stray |= rows[-1] and len(apart[-1]) != len(cells)
        if not stray:
            lines[first : last + 1] = [" ".join(pieces)] + [""] * (last - first)
            # A writer that doubles the quotes inside cells leaves no stray ones.
            if (sum(rows) > 1 or any(rows[1:-1])) and len(cells) > 1 and '"' not in "".join(cells):
                yield f"lines {first} to {last} are read as one row; if several, mend their quotes"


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
