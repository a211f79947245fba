"""`python -m grenade check`."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import grenade
from grenade.__main__ import main

MISMATCHED = "import grenade as g\n\ndef build():\n    g.Network(3, g.BatchNorm(4))\n"
ERROR = "4: layer 0 (BatchNorm) expects 4 features, gets 3; did you mean BatchNorm(3)?\n"


@pytest.fixture
def check(tmp_path, monkeypatch, capsys):
    """Writes some files, and gives the status, the output and the complaints."""
    monkeypatch.chdir(tmp_path)

    def run(files, *arguments):
        for name, text in files.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
        monkeypatch.setattr(sys, "argv", ["grenade", "check", *arguments])
        return main(), *capsys.readouterr()

    return run


def test_it_needs_no_mypy_and_runs_none_of_the_code(tmp_path):
    (tmp_path / "mypy.py").write_text("raise SystemExit('mypy was imported')")
    (tmp_path / "eager.py").write_text("open('ran', 'w')")
    (tmp_path / "model.py").write_text(f"{MISMATCHED}import eager\nx: int = open('ran', 'w')")
    environment = os.environ | {"PYTHONPATH": str(Path(grenade.__file__).parents[1])}
    command = [sys.executable, "-m", "grenade", "check", "model.py"]
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert (result.returncode, result.stdout, result.stderr) == (1, f"model.py:{ERROR}", "")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "text",
    [
        MISMATCHED.replace("4", "3"),
        MISMATCHED.replace("4))", "4))  # type: ignore[misc, shape]"),
        MISMATCHED.replace("4))", "4))  # type: ignore"),
        "",
    ],
)
def test_it_is_silent_about_a_sound_file(check, text):
    assert check({"model.py": text}, "model.py") == (0, "", "")


def test_files_as_windows_saves_them(check):
    text = ("# coding: {}\n" + MISMATCHED.replace("\n\n", "\n") + "# é\n").replace("\n", "\r\n")
    files = {"a.py": text.format("utf-8").encode("utf-8-sig")}
    files["b.py"] = text.format("cp1252").encode("cp1252")
    assert check(files, *files) == (1, f"a.py:{ERROR}b.py:{ERROR}", "")


def test_a_folder_is_searched_but_not_its_environments(check):
    names = ["top/a.py", "top/in/b.py", "top/.git/c.py", "top/env/d.py", "top/env/pyvenv.cfg"]
    _, output, _ = check(dict.fromkeys(names, MISMATCHED), "top", "top/a.py")
    assert output == f"{Path('top/a.py')}:{ERROR}{Path('top/in/b.py')}:{ERROR}"


@pytest.mark.parametrize("text", [None, "def (", b"\xff\xfe\x00", "x = " + "(" * 5000])
def test_a_file_that_cannot_be_read_is_named_and_the_rest_are_checked(check, text):
    files = {"model.py": MISMATCHED} | ({} if text is None else {"bad.py": text})
    status, output, complaint = check(files, "bad.py", "model.py")
    assert (status, output) == (2, f"model.py:{ERROR}")
    assert complaint.startswith("bad.py: cannot be checked: ")


def test_packages_and_relative_imports(check):
    files = {
        "src/app/__init__.py": "from .parts.sizes import WIDTH",
        "src/app/parts/sizes.py": "WIDTH = 4",
        "src/app/parts/norms.py": (
            "import app\nfrom grenade import *\ndef norm(): return BatchNorm(app.WIDTH)"
        ),
        "src/app/parts/__init__.py": "",
        "src/app/model.py": (
            "from .parts import norms\nimport grenade\ngrenade.Network(3, norms.norm())"
        ),
    }
    _, output, _ = check(files, "src/app/model.py")
    assert (
        f":3: layer 0 (BatchNorm) expects 4 features, gets 3, at {Path('src/app/parts/norms.py')}:3"
        in output
    )


@pytest.mark.parametrize(
    "change", ["model.WIDTH = 3", "setattr(model, 'WIDTH', 3)", "setattr(model, input(), 3)"]
)
def test_a_constant_that_a_file_beside_it_changes_is_unknown(check, change):
    model = MISMATCHED.replace("(4)", "(WIDTH)") + "WIDTH = 4"
    assert check({"model.py": model}, "model.py")[0] == 1
    assert check({"main.py": f"import model\n{change}"}, "model.py")[0] == 0
