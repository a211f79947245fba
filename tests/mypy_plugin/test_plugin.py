"""The mypy plugin, run as users run it. One project and one cache serve every test here."""

import inspect
import os
import re
import shutil
import subprocess
import sys
from bisect import bisect
from pathlib import Path

import numpy as np
import pytest

import grenade as g
from grenade.layers._built_in import BUILT_IN
from tests.engine import copy_tree
from tests.mypy_plugin.random_programs import random_program, with_unknowns

PACKAGE = Path(g.__file__).parent
PROGRAMS = Path(__file__).parent / "programs"
STORED = sorted(path.name for path in PROGRAMS.glob("must_*.py"))
if np.lib.NumpyVersion(np.__version__) < "2.3.0":  # its stubs lack the defaults that this relies on
    STORED = [name for name in STORED if "_types" not in name]
PRECISE = "must_pass_types.py", "must_pass_traced_types.py"
RANDOM_NETWORKS = 2 * int(os.environ.get("GRENADE_NETWORKS", "150"))
MISMATCHED = "import grenade as g\n\ng.Network(3, g.BatchNorm(4))\n"


class Project:
    """A user's directory, with a copy of grenade beside it that tests may edit."""

    def __init__(self, root):
        self.source, self.package = root / "source", root / "library" / "grenade"
        copy_tree(PROGRAMS, self.source)
        copy_tree(PACKAGE, self.package)
        self.write(
            "pyproject.toml", '[tool.mypy]\nstrict = true\nplugins = ["grenade.mypy_plugin"]'
        )

    def write(self, name, text):
        (self.source / name).write_text(text, encoding="utf-8")

    def run(self, *arguments):
        environment = os.environ | {"PYTHONPATH": str(self.package.parent), "PYTHONUTF8": "1"}
        environment["PYRIGHT_PYTHON_IGNORE_WARNINGS"] = "1"  # or it looks for a newer release
        options = {"capture_output": True, "encoding": "utf-8", "env": environment}
        return subprocess.run([sys.executable, *arguments], cwd=self.source, **options)

    def errors(self, *arguments, command=("mypy",)):
        """Each message by its file and line."""
        result = self.run("-m", *command, "--show-traceback", *arguments)
        assert result.returncode < 2, result.stdout + result.stderr
        assert not result.stderr
        found = re.findall(r"^(.+):(\d+): error: (.*)$", result.stdout, re.MULTILINE)
        errors = {(name, int(line)): message for name, line, message in found}
        assert len(errors) == len(found), "a line has two errors"
        return errors


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return Project(tmp_path_factory.mktemp("project"))


def marked_errors():
    for name in STORED:
        for number, line in enumerate((PROGRAMS / name).read_text("utf-8").splitlines(), start=1):
            if "# E: " in line:
                yield (name, number), line.partition("# E: ")[2]


def test_stored_programs_with_cold_and_warm_caches(project):
    expected = dict(marked_errors())
    shutil.rmtree(project.source / ".mypy_cache", ignore_errors=True)
    cold = project.errors(*STORED)
    assert cold.keys() == expected.keys()
    for place, message in cold.items():
        assert expected[place] in message
        assert message.endswith("  [shape]")
    assert project.errors(*STORED) == cold
    for name in STORED:  # now they are checked afresh, but what they import comes from the cache
        project.write(name, (PROGRAMS / name).read_text("utf-8") + "# edited\n")
    assert project.errors(*STORED) == cold


@pytest.mark.parametrize("name", STORED)
def test_stored_programs_do_as_their_names_say_when_run(name, monkeypatch):
    monkeypatch.syspath_prepend(PROGRAMS)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    module = __import__(name.removesuffix(".py"))
    functions = [
        function
        for function in vars(module).values()
        if inspect.isfunction(function) and function.__name__[0] != "_"
        if function.__module__ == module.__name__
    ]
    assert functions
    for function in functions:
        if name.startswith("must_pass"):
            function()
        elif function.__name__ != "no_memory_would_hold_the_weights":
            with pytest.raises(g.ShapeError):
                function()
    sys.modules.pop("sizes", None)  # one program alters it


def test_the_plugin_and_the_constructor_agree_on_random_networks(project):
    source, expected = random_program(RANDOM_NETWORKS)
    assert 0.2 < len(expected) / RANDOM_NETWORKS < 0.8
    drawn = set(BUILT_IN.values()) - {g.RandomFlip, g.RandomShift}  # which no oracle has
    assert all(re.search(rf"\b{kind.__name__}\(", source) for kind in drawn)
    project.write("drawn.py", source)
    project.write("obscured.py", with_unknowns(source))
    project.write("hiding.py", "from typing import Any\ndef hide(x: Any) -> Any: return x")
    found = {"drawn.py": {}, "obscured.py": {}}
    for (name, line), message in project.errors(*found).items():
        found[name][line] = message.removesuffix("  [shape]")
    assert found["drawn.py"] == expected
    # Hiding a network's first mismatch may bring out its second, but never one in a sound network.
    starts = [number for number, line in enumerate(source.split("\n"), 1) if line[0].isupper()]
    blamed, refused = (
        {bisect(starts, n) for n in lines} for lines in (found["obscured.py"], expected)
    )
    assert blamed <= refused
    assert len(blamed) > 0.9 * len(refused)


def test_the_fix_is_a_note_and_no_code_is_run(project):
    project.write("eager.py", 'open("ran", "w")\nWIDTH = 3')
    project.write("model.py", f"import eager\n{MISMATCHED}open('ran', 'w')")
    assert project.run("-m", "mypy", "model.py").stdout.splitlines()[:2] == [
        "model.py:4: error: layer 0 (BatchNorm) expects 4 features, gets 3  [shape]",
        "model.py:4: note: did you mean BatchNorm(3)?",
    ]
    assert not (project.source / "ran").exists()


HELPER = """import grenade as g
from relay import SIZE
def norm() -> g.Layer:
    return g.BatchNorm(SIZE + {})
"""
USER = """import grenade as g
from helper import norm
def build() -> None:
    g.Network(4, norm())
"""
EDITS = [
    ("constant.py", "SIZE = 30", "expects 30 features, gets 4, at helper.py:4"),
    ("constant.py", "SIZE = 4", None),
    ("helper.py", HELPER.format(100), "expects 104 features, gets 4, at helper.py:4"),
    ("helper.py", HELPER.format(0), None),
]


@pytest.mark.parametrize(
    "command", [["mypy"], ["mypy.dmypy", "run", "--"]], ids=["cache", "daemon"]
)
def test_an_edit_to_another_file_changes_the_verdict(project, command):
    """None of them changes a type, which is all that mypy watches for."""
    project.write("constant.py", "SIZE = 4")
    project.write("relay.py", "from constant import SIZE as SIZE")
    project.write("helper.py", HELPER.format(0))
    project.write("user.py", USER)
    try:
        assert not project.errors("user.py", command=command)
        for name, text, error in EDITS:
            project.write(name, text)
            expected = {("user.py", 4): f"layer 0 (BatchNorm) {error}  [shape]"} if error else {}
            assert project.errors("user.py", command=command) == expected
    finally:
        if "run" in command:
            project.run("-m", "mypy.dmypy", "kill")


OTHER_HOOKS = f"""import functools
from typing import overload
@overload
def either(x: int) -> int: ...
@overload
def either(x: str) -> str: ...
def either(x: object) -> object: return x
reveal_type(either(str(3)))
functools.partial(len, 3)
{MISMATCHED}def untyped():  # type: ignore[no-untyped-def]
    g.Network(3, g.BatchNorm(5))
"""


def test_mypys_own_checks_are_as_they_were(project):
    project.write("hooks.py", f"# mypy: no-check-untyped-defs\n{OTHER_HOOKS}")
    first, second, third, *rest = project.run("-m", "mypy", "hooks.py").stdout.splitlines()
    assert first == 'hooks.py:9: note: Revealed type is "str"'
    assert second.startswith('hooks.py:10: error: Argument 1 to "len"')  # by mypy's own plugin
    assert third.startswith("hooks.py:13: error: layer 0 (BatchNorm) expects 4")
    assert rest[-1].startswith("Found 2 errors")


def test_a_program_with_no_file(project):
    assert list(project.errors("-c", MISMATCHED)) == [("<string>", 3)]


NEW_LAYER = """
__all__ += ["Repeat"]
from grenade.layers._built_in import built_in
from grenade._program import Array
from grenade._program.primitives.movement import Spread
@built_in
class Repeat(Layer):
    times: int
    def forward(self, x: Array) -> Array:
        return Spread(0, 0, x.shape[0] * self.times)(x)
"""


def test_a_new_layer_needs_no_edit_and_its_rule_is_never_stale(project):
    exports = project.package / "__init__.py"
    original = exports.read_text("utf-8")
    project.write("new.py", MISMATCHED.replace("g.Batch", "g.Repeat(2), g.Batch"))

    def check(rule):
        exports.write_text(original + NEW_LAYER.replace("* self.times", rule), encoding="utf-8")
        return project.run("-m", "mypy", "new.py")

    try:
        assert "expects 4 features, gets 6" in check("* self.times").stdout
        assert check("+ 1").returncode == 0
        broken = check("+ self.misspelt")  # a bug must not look like a sound network
        assert "INTERNAL ERROR" in broken.stderr
    finally:
        exports.write_text(original, encoding="utf-8")


def test_types_are_precise_under_pyright(project):
    pytest.importorskip("pyright")
    if not shutil.which("node"):
        pytest.skip("pyright needs Node.js")
    copy_tree(PACKAGE.parent / "examples", project.source / "examples")
    # Some examples download models, with packages that the tests do not install.
    project.write("pyrightconfig.json", '{"reportMissingImports": false}')
    checked = *PRECISE, "examples"
    result = project.run("-m", "pyright", "--pythonpath", sys.executable, *checked)
    assert result.returncode == 0, result.stdout + result.stderr
