"""Says where each failure is, in terms of the file that is being checked."""

import ast
import os
from collections.abc import Iterator
from typing import NamedTuple

from grenade._checker.machine import Failure
from grenade._checker.sources import SourceFile
from grenade._checker.values import Location


class Diagnostic(NamedTuple):
    line: int
    column: int
    message: str
    fix: str
    is_handled: bool
    """The program expects the error, so it is no mistake."""


def findings(source: SourceFile, failures: list[Failure]) -> list[Diagnostic]:
    """A mistake that needs no caller is not reported again for each."""
    found: dict[tuple[Location, ...], Diagnostic] = {}
    for failure in sorted(failures, key=lambda each: len(each.raised)):
        raised = failure.raised
        if not any(raised[start:] in found for start in range(len(raised))):
            found[raised] = _finding(source, failure)
    return sorted(set(found.values()))


def _finding(source: SourceFile, failure: Failure) -> Diagnostic:
    error, raised, blamed, is_handled = failure
    ours = [place for place in blamed if place.source is source]
    node = (ours or [place for place in raised if place.source is source])[-1].node
    message = ", ".join([error._headline, *_context(source, failure, node)])
    return Diagnostic(node.lineno, node.col_offset, message, error.fix, is_handled)


def _context(source: SourceFile, failure: Failure, node: ast.expr | ast.stmt) -> Iterator[str]:
    if (last := failure.blamed[-1]).source is not source:
        yield f"at {_shown(last.source)}:{last.node.lineno}"
    told = [node]

    def is_news(place: Location) -> bool:
        first, last = place.node.lineno, place.node.end_lineno or 0
        is_told = any(first <= each.lineno <= last for each in told)
        return place.source is source and not is_told and not isinstance(place.node, ast.ClassDef)

    for place in (*failure.blamed[::-1], *failure.raised[::-1]):
        if is_news(place):
            told.append(place.node)
            what = "network" if place == failure.raised[-1] else "call"
            yield f"in the {what} on line {place.node.lineno}"


def _shown(other: SourceFile) -> str:
    try:
        return os.path.relpath(other.path)
    except ValueError:  # it is on another drive
        return str(other.path)
