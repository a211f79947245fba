"""Runs the Python in the README and the manual: each page top to bottom, in a fresh process.

A comment on the line above a block changes what is asked of it:

    <!-- raises ShapeError -->   it must raise that; a text block right after it is the message,
                                 or its first lines
    <!-- needs torch onnx -->    without those modules, the page is run only up to here
    <!-- not run: why -->        it is only compiled
"""

import importlib.util
import itertools
import os
import re
import subprocess
import sys
import types
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SKIPPED = 77
BLOCK = re.compile(
    r"(?:^<!-- (?P<verb>raises|needs|not run):? (?P<detail>[^\n]*) -->\n)?"
    r"^```python\n(?P<code>.*?)^```$"
    r"(?:\s*^```text\n(?P<message>.*?)^```$)?",
    re.MULTILINE | re.DOTALL,
)


def run_page(page):
    text = page.read_text(encoding="utf-8")
    module = sys.modules["__main__"] = types.ModuleType("__main__")  # where pickle looks
    for block in BLOCK.finditer(text):
        lines_above = text.count("\n", 0, block.start("code"))
        code = compile("\n" * lines_above + block["code"], page, "exec")
        if block["verb"] == "needs":
            for name in block["detail"].split():
                if not importlib.util.find_spec(name):
                    print(f"{name} is not installed")
                    sys.exit(SKIPPED)
        if block["verb"] == "raises":
            with pytest.raises(BaseException) as caught:  # noqa: PT011
                exec(code, vars(module))
            check_error(caught.value, block["detail"], block["message"])
        elif block["verb"] != "not run":
            exec(code, vars(module))


def check_error(error, kind, quoted):
    if kind not in [base.__name__ for base in type(error).__mro__]:
        raise error
    if quoted:
        message = re.sub(r"\A[\w.]*(Error|Violation): ", "", quoted)
        beginnings = itertools.accumulate(line.split() for line in str(error).splitlines())
        assert message.split() in beginnings, f"the message is now:\n{error}"


def run_apart(page, directory):
    search_path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"PYTHONPATH": search_path, "MPLBACKEND": "agg"}
    command = [sys.executable, "-P", __file__, page]
    return subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_code_on_a_page_runs(page, tmp_path):
    result = run_apart(page, tmp_path)
    if result.returncode == SKIPPED:
        pytest.skip(result.stdout.splitlines()[-1])
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    ("text", "status"),
    [
        ("```python\nx = 1\n```\n\n```python\nassert x == 2\n```", 1),
        ("<!-- raises KeyError -->\n```python\npass\n```", 1),
        ("<!-- raises KeyError -->\n```python\n1 / 0\n```", 1),
        ("<!-- raises OSError -->\n```python\nraise OSError('new')\n```\n```text\nold\n```", 1),
        ("<!-- raises OSError -->\n```python\nraise OSError('new')\n```\n```text\nnew\n```", 0),
        ("<!-- needs an_absent_module -->\n```python\n1 / 0\n```", SKIPPED),
        ("<!-- not run: a fragment -->\n```python\n1 / 0\n```", 0),
    ],
)
def test_a_faulty_page_is_noticed(text, status, tmp_path):
    page = tmp_path / "page.md"
    page.write_text(text)
    assert run_apart(page, tmp_path).returncode == status


if __name__ == "__main__":
    run_page(Path(sys.argv[1]))
