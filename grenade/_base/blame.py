"""Errors in traced code point at the user's own line."""

import contextlib
import linecache
import sys
from collections.abc import Iterator
from types import FrameType, TracebackType

from grenade._base.errors import ShapeError

_LIBRARIES = {
    *("grenade", "numpy", "scipy", "contextlib", "functools"),
    *("torch", "jax", "sklearn", "pandas", "matplotlib"),  # which refuse a traced array
}
# What NumPy says in the place of a traced array's refusal to be written into one of its own.
_NUMPYS_COVER = "setting an array element with a sequence"


@contextlib.contextmanager
def blaming_users_line() -> Iterator[None]:
    """Names the innermost line of the user's in the message, and ends the traceback there."""
    try:
        yield
    except (TypeError, ValueError, IndexError, AttributeError) as error:
        if str(error).startswith(_NUMPYS_COVER) and isinstance(error.__cause__, TypeError):
            error.args, error.__cause__ = error.__cause__.args, None
        if "_is_blamed" not in vars(error) and (place := _users_place(error.__traceback__)):
            blame(error, line_at(place.tb_frame, place.tb_lineno))
            place.tb_next = None
        raise


def users_frame() -> FrameType:
    """The innermost of the user's that is running."""
    frame = sys._getframe(1)
    while frame.f_back and not _is_users(frame):
        frame = frame.f_back
    return frame


def users_line() -> str:
    return line_at(frame := users_frame(), frame.f_lineno)


def _is_users(frame: FrameType) -> bool:
    return frame.f_globals.get("__name__", "").partition(".")[0] not in _LIBRARIES


def line_at(frame: FrameType, number: int) -> str:
    path = frame.f_code.co_filename
    source = linecache.getline(path, number, frame.f_globals).strip()
    return f"at {path}:{number}: {source}" if source else f"at {path}:{number}"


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
        if _is_users(traceback.tb_frame):
            found = traceback
        traceback = traceback.tb_next
    return found
