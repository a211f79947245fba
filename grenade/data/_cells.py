"""The cells of a delimited line, and the ways a number can be written in one."""

import csv
import re

SPACES = " "  # As a delimiter: any run of white space.
DELIMITERS = "\t;|," + SPACES  # The comma comes late: it may be a decimal mark.
EMPTY_ROW = ' \t\f\xa0\x1a,;|"'  # What an empty row may hold. DOS programs end a file with \x1a.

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
_PADDING_AFTER_QUOTE = re.compile(r'" ++(?=[,;|\t]|$)')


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


def spellings(name: str) -> list[str]:
    """A name, and how it comes out when stray bytes elsewhere decide the file's encoding."""
    stored = (name.encode(codec, "replace") for codec in ("utf-8", "cp1252"))
    read = (raw.decode(codec, "replace") for raw in stored for codec in ("cp1252", "latin_1"))
    return [name.strip(), *(each.strip() for each in read if each.count("?") == name.count("?"))]


def quote(text: str) -> str:
    """Text from the file, short enough for a message."""
    return repr(text if len(text) <= 40 else text[:40] + "...")
