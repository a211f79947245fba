"""Programs that are both checked and run. Each error is marked on the line where it must land."""

import importlib
import inspect
import sys
from pathlib import Path

import pytest

import grenade as g
from grenade._checker import Project, check

PROGRAMS = Path(__file__).parent / "programs"
NAMES = sorted(path.stem for path in PROGRAMS.glob("*.py") if path.stem != "helpers")


@pytest.mark.parametrize("name", NAMES)
def test_the_marked_errors_are_found_and_no_others(name, monkeypatch):
    monkeypatch.chdir(PROGRAMS)
    path = PROGRAMS / f"{name}.py"
    lines = enumerate(path.read_text("utf-8").splitlines(), start=1)
    marked = {number: line.partition("# E: ")[2] for number, line in lines if "# E: " in line}
    found = [each for each in check(Project([]), path) if not each.is_handled]
    said = [
        (each.line, marked.get(each.line, "?") in f"{each.message};" or each.message)
        for each in found
    ]
    assert said == [(line, True) for line in marked]


@pytest.mark.parametrize("name", NAMES)
def test_they_do_as_their_names_say_when_run(name, monkeypatch):
    monkeypatch.syspath_prepend(PROGRAMS)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    module = importlib.import_module(name)
    del sys.modules["helpers" if "helpers" in sys.modules else name]  # one program alters it
    cases = [
        function
        for function in vars(module).values()
        if inspect.isfunction(function) and function.__name__[0].isalpha()
        if function.__module__ == name
    ]
    assert cases
    for case in cases:
        if name == "sound":
            case()
        else:
            with pytest.raises(g.ShapeError):
                case()
