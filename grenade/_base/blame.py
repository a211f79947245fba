"""Errors in traced code point at the user's own line."""

import contextlib
import linecache
from collections.abc import Iterator
from types import TracebackType

from grenade._base.errors import ShapeError

_LIBRARIES = "grenade", "numpy", "scipy", "contextlib", "functools"
_SETTING_AN_ELEMENT = "setting an array element"  # NumPy's words, in the place of ours


@contextlib.contextmanager
def blaming_users_line() -> Iterator[None]:
    """Names the innermost line of the user's in the message, and ends the traceback there."""
    try:
        yield
    except (TypeError, ValueError, IndexError, AttributeError) as error:
        if isinstance(error.__cause__, TypeError) and str(error).startswith(_SETTING_AN_ELEMENT):
            error.args = error.__cause__.args
        if "_is_blamed" not in vars(error) and (place := _users_place(error.__traceback__)):
            path, number = place.tb_frame.f_code.co_filename, place.tb_lineno
            source = linecache.getline(path, number, place.tb_frame.f_globals).strip()
            blame(error, f"at {path}:{number}{': ' * bool(source)}{source}")
            place.tb_next = None
        raise


def blame(error: Exception, line: str) -> None:
    vars(error)["_is_blamed"] = True
    if isinstance(error, ShapeError):
        error._line = line
    elif error.args == (str(error),):
        error.args = (f"{error}\n  {line}",)
    if line not in str(error):
        error.add_note(line)


def _users_place(traceback: TracebackType | None) -> TracebackType | None:
    found = None
    while traceback:
        if traceback.tb_frame.f_globals.get("__name__", "").partition(".")[0] not in _LIBRARIES:
            found = traceback
        traceback = traceback.tb_next
    return found
