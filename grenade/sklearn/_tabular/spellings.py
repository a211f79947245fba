"""Numbers, dates and durations as people and spreadsheets write them.

Each reader gives a float, or None for a string that is not of its kind. How a string reads can
depend on its neighbours, as with 1,234 and 01/02/2024, so a column has a `Style`.
"""

import datetime
import functools
import re
import statistics
import unicodedata
from collections.abc import Callable, Collection
from typing import Literal, NamedTuple

import dateutil.parser

Style = Literal[
    "",
    "decimal point",
    "decimal comma",
    "either mark",
    "day first",
    "month first",
    "year first or last",
    "minutes first",
    "spans",
]

EPOCH = datetime.datetime(1970, 1, 1)
_UTC_EPOCH = EPOCH.replace(tzinfo=datetime.UTC)

_BLANK = re.compile(
    r"[$€£]?[-–—?.*_\s]*€?|#?n[/.]?a\.?|<na>|na[nt]|null|none|nil|\\n|missing|unknown"
    r"|#(div/0|value|ref|num|null)!|#name\?|#+",
    re.IGNORECASE,
)


class AmbiguityError(ValueError):
    """Strings of a known kind, which cannot be read without a guess."""


class UnclearNumberError(AmbiguityError):
    """Of numbers rather than dates, which have another way out."""


def tidied(text: str) -> str:
    """With plain digits, signs and spaces for wide ones, and no spaces around it."""
    return unicodedata.normalize("NFKC", text).strip()


def folded(text: str) -> str:
    return tidied(text).casefold()


def is_blank(text: str) -> bool:
    return _BLANK.fullmatch(text) is not None


# Numbers

CURRENCY = (
    r"(?:[A-Z]{0,2}\$|[€£¥₹₩₽₺₪]|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|SEK|NOK|DKK|PLN|CZK|BRL|MXN"
    r"|ZAR|NZD|SGD|HKD|Rs\.?|kr\.?|zł)"
)
_AMOUNT = re.compile(
    rf"(?P<before>(?:[-−+(\s]|{CURRENCY})*)"
    r"(?P<digits>[.,]?\d(?:[\d.,'’\s]*[\d.])?)(?P<power>[eE][-+]?\d+)?"
    rf"(?P<after>(?:[-)\s]|{CURRENCY})*)"
)
_PLAIN = re.compile(r"[-+]?(?:\d+(?:\.\d*)?(?:e[-+]?\d+)?|inf|infinity)", re.IGNORECASE)
_COMMA_CURRENCY = re.compile(r"[€₽₺]|R\$|EUR|SEK|NOK|DKK|PLN|CZK|BRL|kr|zł")
_TRUTHS = {"true": 1.0, "false": 0.0}


def _digits(point: str, group: str) -> re.Pattern[str]:
    """Groups are of three digits, or in India of two before the last."""
    grouped = rf"[1-9]\d{{0,2}}(?:[{group}'’\s]\d{{2,3}})*[{group}'’\s]\d{{3}}"
    return re.compile(rf"(?P<whole>{grouped}|\d*)(?:[{point}](?P<fraction>\d*))?")


_WITH_POINT, _WITH_COMMA = _digits(".", ","), _digits(",", ".")


def number(text: str, style: Style) -> float | None:
    has_comma = style == "decimal comma"
    if style == "either mark" and "." in text and number(text, "") is not None:
        raise UnclearNumberError(f"the point of {text!r} could mark decimals or thousands")
    if _PLAIN.fullmatch(text) and not (has_comma and "." in text):
        return float(text)
    if not (amount := _AMOUNT.fullmatch(text)):
        return _TRUTHS.get(text.lower())
    if not (digits := (_WITH_COMMA if has_comma else _WITH_POINT).fullmatch(amount["digits"])):
        return None
    whole = re.sub(r"\D", "", digits["whole"])
    value = float(f"{whole}.{digits['fraction'] or 0}{amount['power'] or ''}")
    signs = amount["before"] + amount["after"]
    return -value if any(sign in signs for sign in "-−(") else value


def _number_style(texts: Collection[str]) -> Style:
    marked = [text for text in texts if "," in text or "." in text]
    if not marked:
        return ""
    if all(map(_PLAIN.fullmatch, marked)) and not all(text[-4:-3] == "." for text in marked):
        return "decimal point"
    points = [it for text in marked if (it := number(text, "decimal point")) is not None]
    commas = sum(number(text, "decimal comma") is not None for text in marked)
    if len(points) != commas:
        return "decimal point" if len(points) > commas else "decimal comma"
    if not points or any("," in text for text in marked):
        return "decimal point"
    # Three digits follow every point. The currency and the other amounts must agree on why.
    wholes = [abs(it) for text in set(texts).difference(marked) if (it := number(text, ""))]
    are_larger = bool(wholes) and statistics.median(wholes) > 2 * max(map(abs, points))
    if any(map(_COMMA_CURRENCY.search, marked)):
        return "decimal comma" if are_larger else "either mark"
    return "either mark" if are_larger else "decimal point"


# Dates

_MONTH = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|(?:nov|dec)(?:ember)?)\.?"
)
_DAY, _YEAR, _GAP = r"\d\d?(?:st|nd|rd|th|\.)?", r"(?:1[5-9]|2[01]|99)\d\d", r"[-/,\s]*"
_YEAR_LAST = re.compile(  # and not a version, such as 1.2.10
    rf"(?!\d\.\d+\.\d\d$|\d+\.\d\.\d\d$)(\d\d?)[-/.] ?(\d\d?)[-/.] ?(?:{_YEAR}|\d\d)"
)
_CALENDAR = re.compile(
    rf"{_YEAR}(?:[-/.]\d\d?[-/.]\d\d?|[-/]\d\d)|\d\d?/{_YEAR}|{_YEAR}-{_MONTH}-\d\d?"
    rf"|(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,?\s+)?"
    rf"(?:{_DAY}{_GAP}{_MONTH}{_GAP}(?:{_YEAR}|\d\d)|{_MONTH}{_GAP}{_DAY}[-/,\s]+(?:{_YEAR}|\d\d)"
    rf"|{_MONTH}{_GAP}{_YEAR})",
    re.IGNORECASE,
)
_CLOCK = re.compile(
    r"(?:T|,?\s+(?:at )?)(\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?:\s?[AaPp][Mm])?"
    r"(?:\s?(?:Z|[-+]\d\d(?::?\d\d)?))?)(?:\s[A-Z]{3,4}\b)?"
)
_ISO = re.compile(r"\d{4}-\d\d-\d\d(?:$|[T ]\d\d:)")
_SHORT_YEAR = re.compile(r"(?!.*\d{4}).*\D(\d\d)")
_EITHER_END = re.compile(
    rf"(\d\d)[-/.](0[1-9]|1[0-2]|{_MONTH})[-/.](0[1-9]|[12]\d|3[01])", re.IGNORECASE
)
_UNSURE_YEARS = range(40, 69)  # earlier ones are of this century, and later ones of the last
_QUARTER = re.compile(rf"({_YEAR})[- ]?Q([1-4])")


def since_epoch(moment: datetime.datetime) -> float:
    """In seconds. A time with no zone counts as UTC."""
    return (moment - (_UTC_EPOCH if moment.tzinfo else EPOCH)).total_seconds()


@functools.lru_cache(2**15)  # days and times of day recur, though their pairs may not
def _parsed(text: str, *, day_first: bool = False) -> float:
    return since_epoch(dateutil.parser.parse(text, default=EPOCH, dayfirst=day_first))


def _day_and_clock(text: str) -> tuple[str, str]:
    clock = _CLOCK.search(text)
    return (text.replace(clock[0], ""), clock[1]) if clock else (text, "0:00")


def _order(day: str) -> Style:
    """The only order in which a day such as 25/03/2024 can be read, if there is one."""
    parts = _YEAR_LAST.fullmatch(day)
    first, second = (int(parts[1]), int(parts[2])) if parts else (0, 0)
    if 12 < first <= 31 and second <= 12:
        return "day first"
    return "month first" if 12 < second <= 31 and first <= 12 else ""


def date(text: str, style: Style) -> float | None:
    try:
        if _ISO.match(text) and not text[-2:].isalpha():
            return since_epoch(datetime.datetime.fromisoformat(text))
    except ValueError:
        pass  # it may still be a date, with a zone or a clock that ISO 8601 lacks
    if quarter := _QUARTER.fullmatch(text):
        return since_epoch(datetime.datetime(int(quarter[1]), 3 * int(quarter[2]) - 2, 1))
    day, clock = _day_and_clock(text)
    parts = _YEAR_LAST.fullmatch(day)
    if not (parts or _CALENDAR.fullmatch(day)):
        return None
    if style == "year first or last" and _EITHER_END.fullmatch(day):
        raise AmbiguityError(f"{text!r} could have the year first or last")
    if parts:
        first, second = int(parts[1]), int(parts[2])
        if not 1 <= min(first, second) <= 12 or max(first, second) > 31:
            return None
        if not style and first != second and not _order(day):
            raise AmbiguityError(f"{text!r} could have the day first or the month first")
        if style and _order(day) not in ("", style):
            raise AmbiguityError(f"{text!r} has the {_order(day)}, and others have the {style}")
    if short := _SHORT_YEAR.fullmatch(day):  # dateutil's century would move with today's date
        if (year := int(short[1])) in _UNSURE_YEARS:
            raise AmbiguityError(f"{text!r} could be of 19{year} or 20{year}")
        day = f"{day[:-2]}{year + (2000 if year < _UNSURE_YEARS.start else 1900)}"
    try:
        return _parsed(day, day_first=bool(parts) and style == "day first") + _parsed(clock)
    except (ValueError, OverflowError):
        return None


def _date_style(texts: Collection[str]) -> Style:
    days = {_day_and_clock(text)[0] for text in texts if not _ISO.match(text)}
    short = [day for day in days if _SHORT_YEAR.fullmatch(day) and day[0].isdigit()]
    ends = [it for day in short if (it := _EITHER_END.fullmatch(day))]
    if len(ends) > 0.9 * len(short):
        # Days of the month take more values than years do.
        firsts, lasts = len({it[1] for it in ends}), len({it[3] for it in ends})
        is_numeric = any(it[2].isdigit() for it in ends)
        if firsts < lasts or (is_numeric and firsts < 20) or any(int(it[1]) > 31 for it in ends):
            return "year first or last"
    return next(filter(None, map(_order, sorted(days))), "")


# Durations

_STOPWATCH = re.compile(
    r"(?:(?P<days>-?\d+) days?,? \+?)?(?P<minus>-)?(?P<hours>\d+):(?P<minutes>[0-5]\d)"
    r"(?::(?P<seconds>[0-5]\d(?:\.\d+)?))?\s?(?P<half>[ap]m)?",
    re.IGNORECASE,
)
_UNITS = {
    "w(?:eeks?)?": 604800,
    "d(?:ays?)?": 86400,
    "h(?:ours?|rs?)?": 3600,
    "m(?:inutes?|ins?)?": 60,
    "s(?:econds?|ecs?)?": 1,
    "ms": 1e-3,
    "[μu]s": 1e-6,
}
_LAP = re.compile(r"(\d+):([0-5]\d\.\d+)")
_UNSURE_SPAN = re.compile(r"-?[\d.]+\s?[wdms]|P\d+M", re.IGNORECASE)  # 1990s, 3.9M or 1.76m
_SPAN = re.compile(  # 1h 30m, 3 days or P1DT2H
    r"-?P?" + "".join(rf"(?:T?(\d+(?:\.\d+)?)\s?{unit},?\s?)?" for unit in _UNITS),
    re.IGNORECASE,
)


def duration(text: str, style: Style) -> float | None:
    if watch := _STOPWATCH.fullmatch(text):
        hours = int(watch["hours"])
        if watch["half"]:
            hours = hours % 12 + (12 if watch["half"].lower() == "pm" else 0)
        seconds = 3600 * hours + 60 * int(watch["minutes"]) + float(watch["seconds"] or 0)
        if style == "minutes first" and not watch["seconds"]:
            seconds /= 60
        return 86400 * int(watch["days"] or 0) + (-seconds if watch["minus"] else seconds)
    if lap := _LAP.fullmatch(text):
        return 60 * int(lap[1]) + float(lap[2])
    if _UNSURE_SPAN.fullmatch(text) and (style != "spans" or text.startswith("P")):
        return None
    if (span := _SPAN.fullmatch(text)) and span.lastindex:
        seconds = sum(
            float(n) * it for n, it in zip(span.groups("0"), _UNITS.values(), strict=True)
        )
        return -seconds if text.startswith("-") else seconds
    return None


def _duration_style(texts: Collection[str]) -> Style:
    """Beside 1:02:03, 59:30 is minutes and seconds. Beside 1h 30m, 45m is minutes."""
    spans = [text for text in texts if _SPAN.fullmatch(text) and not _UNSURE_SPAN.fullmatch(text)]
    if len(spans) > 0.1 * len(texts):
        return "spans"
    watches = [watch for text in texts if (watch := _STOPWATCH.fullmatch(text))]
    is_past_a_day = any(int(it["hours"]) > 24 and not it["seconds"] for it in watches)
    return "minutes first" if is_past_a_day and any(it["seconds"] for it in watches) else ""


class Spelling(NamedTuple):
    read: Callable[[str, Style], float | None]
    style_of: Callable[[Collection[str]], Style]


SPELLINGS = {
    "number": Spelling(number, _number_style),
    "date": Spelling(date, _date_style),
    "duration": Spelling(duration, _duration_style),
}
