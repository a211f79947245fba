"""Finds size errors in a program without importing or running it.

An interpreter (`python/`) follows what can be known of the program, and hands each layer that it
makes to grenade's own shape rules (`shapes/`). What it cannot know, it forgets. A failure is
reported only if some line of the file fails every time that it runs.
"""

from pathlib import Path

from grenade._checker.findings import Diagnostic, findings
from grenade._checker.interpreter import Interpreter
from grenade._checker.sources import Project

__all__ = ["Diagnostic", "Project", "check"]


def check(project: Project, path: Path, *, untyped_too: bool = True) -> list[Diagnostic]:
    source = project.source(path)
    if not source.reaches_grenade:
        return []
    return findings(source, Interpreter(source).run(untyped_too=untyped_too))
