"""From a CSV file's bytes to its lines and cells, and the ways a number can be written in one."""

import codecs
import csv
import io
import itertools
import json
import re

from grenade.data._files import MEBIBYTE, ByteReader

SPACES = " "  # As a delimiter: any run of white space.
DELIMITERS = "\t;|," + SPACES  # The comma comes late: it may be a decimal mark.
EMPTY_ROW = ' \t\f\xa0\x1a,;|"'  # What an empty row may hold. DOS programs end a file with \x1a.

TOTAL_WORDS = (
    r"(grand |sub-?)?tota+l[set]?|sum(me|ma|a)?|somm?[ae]|gesamt(summe|ergebnis)?|zwischensumme"
    r"|razem|toplam|итого|всего|合[计計]|总计|all|overall|average|avg|mean|median|mittelwert|moyenne|promedio"
)
# Bytes that are not UTF-8, a stray byte-order mark, and the escapes of ISO 2022.
UNDECODED = re.compile(r"[\udc80-\udcff\ufeff]|\x1b[$(]")

_MAX_COLUMNS = 2**20
_MISSING = frozenset({"", "na", "n/a", "#n/a", "null", "none", "?", "-", "."})
_NUMBER = re.compile(
    r"[+-]?(?:(?:[0-9]++(?:\.[0-9]*+)?|\.[0-9]++)(?:e[+-]?[0-9]++)?|nan|inf|infinity)",
    re.IGNORECASE | re.ASCII,
)
_GROUPED = re.compile(
    r"[+-]?[1-9][0-9]{0,2}(?P<separator>[.,'’ \xa0\u2009\u202f])[0-9]{3}"
    r"(?:(?P=separator)[0-9]{3})*+"
    r"(?:(?!(?P=separator))[.,][0-9]++)?"
)
_WORD_START = re.compile(r"_*([^\W\d_]|[\udc80-\udcff]++(?![0-9.]))")
_PADDING_AFTER_QUOTE = re.compile(r'" ++(?=[,;|\t]|$)')
_MAX_LINE_LENGTH = 16 * MEBIBYTE
_LONE_NUMBER = re.compile(r'(?<![^\s,;|"])[+-]?[0-9.]++(?![^\s,;|"])')
_OPENER = re.compile(r'"(?<![^\W_]")')  # An inch mark opens no cell.
_ALL_BUT_QUOTES_AND_ENDS = bytes(set(range(256)) - set(b'"\n'))
_OTHER_FORMATS = {
    b"PK\x03\x04": "a zip archive or a spreadsheet workbook",
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
    b"\x93NUMPY": "a NumPy array",
    b"\0\0\x08": "an IDX file",
}


def read_lines(
    source: ByteReader, encoding: str | None, skip: int, delimiter: str | None
) -> list[str]:
    """Line n at index n. The first `skip` are left empty, as are those joined to a quoted cell."""
    data = b"".join(iter(lambda: source.read(MEBIBYTE), b""))
    for magic, description in _OTHER_FORMATS.items():
        if data.startswith(magic):
            raise ValueError(f"it is {description}, not CSV text")
    if encoding and codecs.lookup(encoding).name == "utf-8":
        encoding = "utf-8-sig"  # Python's name for UTF-8 with or without a mark.
    # Bytes that are not UTF-8 stay as escapes, and are refused only in cells that are used.
    errors = "strict" if encoding else "surrogateescape"
    try:
        text = data.decode(encoding or json.detect_encoding(data), errors)
    except UnicodeError as error:
        raise ValueError(f"it is damaged, or needs another encoding=: {error}") from None
    del data
    if text.startswith("\ufeff"):
        raise ValueError("line 1 has a byte-order mark too many; delete it, or drop encoding=")
    text = io.IncrementalNewlineDecoder(None, True).decode(text, final=True)
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise ValueError(f"line {line} holds a zero byte: the file is damaged, or needs encoding=")
    lines = text.split("\n")[: -1 if text.endswith("\n") else None]
    lines[:skip] = [""] * (min(skip, len(lines)) + 1)
    if len(text) > _MAX_LINE_LENGTH < len(longest := max(lines, key=len)):
        line = lines.index(longest)
        raise ValueError(f"line {line} is past the limit of {_MAX_LINE_LENGTH:,} characters")
    if '"' in text and _OPENER.search(text):
        _join_quoted(text, lines, delimiter)
    return lines


def _join_quoted(text: str, lines: list[str], delimiter: str | None) -> None:
    """Join the lines of each quoted cell, unless they could be rows between stray quotes."""
    quotes = text.encode(errors="replace").translate(None, _ALL_BUT_QUOTES_AND_ENDS)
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
        values = [column for column, cell in enumerate(cells) if not is_text(cell)] or [-1]
        rows = [len(a) >= len(cells) and not any(is_text(a[c]) for c in values) for a in apart]
        above = next(filter(None, (lines[n] for n in range(first - 1, 0, -1))), "")
        if len(cells) == 1:  # A title, which must not take rows with it.
            stray = any(_LONE_NUMBER.search(p) and not re.match(r'\d+"$', p) for p in pieces[1:])
        elif rows[0] or len(split_cells(above, sign) or []) == len(cells):
            stray = all(rows) and len(set(map(len, apart))) == 1
        else:  # A title, the names or the first row.
            stray = any(len(a) >= len(apart[-1]) > 1 for a in apart[1:-1])
            stray |= rows[-1] and len(apart[-1]) != len(cells)
        if stray:
            continue
        # A writer that doubles the quotes inside cells leaves no stray ones.
        if (sum(rows) > 1 or any(rows[1:-1])) and len(cells) > 1 and '"' not in "".join(cells):
            raise ValueError(
                f"lines {first} to {last} could be one row or several; "
                "delete the line breaks in the quoted cell, or else its stray quotes"
            )
        lines[first : last + 1] = [" ".join(pieces)] + [""] * (last - first)


def split_cells(line: str, delimiter: str) -> list[str] | None:
    """The cells without quotes or padding, or None if the quotes do not pair up around cells."""
    if delimiter == SPACES:
        line = " ".join(line.split())
    if '"' not in line:
        return [cell.strip() for cell in line.split(delimiter)]
    lines = [_PADDING_AFTER_QUOTE.sub('"', line)]
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        return [cell.strip() for cell in next(reader)]
    except csv.Error:
        return None


def check_line(number: int, line: str, delimiter: str) -> None:
    separator = None if delimiter == SPACES else delimiter
    if len(line) >= _MAX_COLUMNS and len(line.split(separator, _MAX_COLUMNS)) > _MAX_COLUMNS:
        raise ValueError(f"line {number} is past the limit of {_MAX_COLUMNS:,} columns")
    if number > 1 and line.strip() in ("```", "~~~"):
        raise ValueError(f"line {number} is a Markdown fence; keep only what the fences enclose")


def is_comment(line: str) -> bool:
    # A bare "#" is not enough: a row can start with "#N/A", and a column can be named "#".
    return line.startswith("# ") or line == "#"


def is_missing(cell: str) -> bool:
    return cell.lower() in _MISSING


def is_number(cell: str) -> bool:
    """Whether the cell is a number under either decimal mark."""
    return bool(_NUMBER.fullmatch(cell) or spell_plainly(cell, ".") or spell_plainly(cell, ","))


def is_boolean(cell: str) -> bool:
    return cell.lower() in ("true", "false")


def is_text(cell: str) -> bool:
    """Whether the cell could name a class. An amount such as `$3` or `5%` could not."""
    cell = cell.lower().strip("$€£¥% \xa0")
    return cell in ("none", "-") or not (is_missing(cell) or is_boolean(cell) or is_number(cell))


def is_word(cell: str) -> bool:
    """Whether the cell starts with a letter, in whatever encoding, and is no value such as `NA`."""
    return bool(_WORD_START.match(cell)) and not (is_missing(cell) or is_boolean(cell))


def spell_plainly(cell: str, decimal: str) -> str | None:
    """The number as `float` reads it, or None if it is no number under this decimal mark."""
    cell = cell.replace("−", "-")
    if (grouped := _GROUPED.fullmatch(cell)) and grouped["separator"] != decimal:
        cell = cell.replace(grouped["separator"], "")
    if decimal == ",":
        if "." in cell:
            return None
        cell = cell.replace(",", ".")
    return cell if _NUMBER.fullmatch(cell) else None


def quote(text: str) -> str:
    """Text from the file, short enough for a message, with advice if it was not decoded."""
    shown = repr(UNDECODED.sub("?", text if len(text) <= 40 else text[:40] + "..."))
    return f"{shown} (not plain UTF-8: pass encoding=)" if UNDECODED.search(text) else shown
