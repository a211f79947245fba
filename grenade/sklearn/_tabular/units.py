"""The unit that a column's numbers share, such as the kg of 312.4 kg or the % of 12%."""

import re
from collections import Counter
from typing import Any

from grenade.sklearn._tabular import spellings
from grenade.sklearn._tabular.spellings import CURRENCY, UnclearNumberError

_WORD = r"(?:[^\W\d_]|[%‰°/])(?:[^\W\d_]|[./]){0,11}"
_AFTER = re.compile(rf"(?P<number>.{{0,40}}?\d)\s?(?P<unit>{_WORD}(?: {_WORD})?[23]?)(?P<end>\)?)")
# With no fraction after it, a word is more likely that of a code, as in "row 12".
_BEFORE = re.compile(r"(?P<unit>[^\W\d_]{1,3}\.?|%) ?(?P<number>-?\d[\d,. ]*)(?P<end>)")
_MAGNITUDE = re.compile(r"[kKMBT]|[bm]n|thousand|[mb]illion|lakh|cr|crore")
_MOST_UNITS = 4  # more are the words of addresses or codes


def _is_number(text: str) -> bool:
    return any(spellings.number(text, it) is not None for it in ("decimal point", "decimal comma"))


def split(cell: Any) -> tuple[Any, str]:
    """The cell without its unit, and the unit, spelled one way. It is "" if there is none."""
    if not isinstance(cell, str) or _is_number(text := spellings.tidied(cell)):
        return cell, ""
    found = _AFTER.fullmatch(text) or _BEFORE.fullmatch(text)
    if not found or not _is_number(number := found["number"] + found["end"]):
        return cell, ""
    unit = found["unit"].rstrip(".")
    if unit == "m" and re.search(CURRENCY, number):
        return number, "M"
    if len(unit) > 3 or unit.lower() in ("lbs", "yrs", "hrs", "kgs", "kms", "mos"):
        return number, unit.lower().removesuffix("s")
    return number, unit if _MAGNITUDE.fullmatch(unit) or unit[0] in "mM" else unit.lower()


def stripped(cell: Any, unit: str) -> Any:
    """A number with no unit counts as in the column's, unless that multiplies it."""
    number, found = split(cell)
    if found and found != unit:
        raise UnclearNumberError(f"{cell!r} is in {found!r}, and others are in {unit!r}")
    if not found and _MAGNITUDE.fullmatch(unit) and re.search("[1-9]", str(cell)):
        raise UnclearNumberError(f"{cell!r} lacks the {unit!r} that others have")
    return number


def shared(counts: dict[Any, int], *, recur: bool) -> str:
    """The commonest unit, if the cells are measures. Those that `recur` may well be codes."""
    found: Counter[str] = Counter()
    others, examples = 0, []
    for cell, count in counts.items():
        if unit := split(cell)[1]:
            found[unit] += count
            examples.append(spellings.tidied(cell))
        elif isinstance(cell, str) and not _is_number(spellings.tidied(cell)):
            others += 1
            if others > len(counts) / 2:
                return ""
    commonest = found.most_common(_MOST_UNITS)
    if not found or sum(count for _, count in commonest) < 0.9 * found.total():
        return ""
    unit = commonest[0][0]
    if len(found) > 1 and recur:
        return ""
    if unit == "%":
        return unit
    if found.total() < 0.1 * sum(counts.values()):  # strays, unless they are the largest values
        return unit if _MAGNITUDE.fullmatch(unit) and not recur else ""
    has_fractions = any(re.search(r"\d[.,]\d", text) for text in examples)
    if not any(map(_AFTER.fullmatch, examples)):
        return unit if has_fractions and not recur else ""
    is_code = len(unit) == 1 and not has_fractions and not any(" " in text for text in examples)
    return "" if recur and is_code else unit
