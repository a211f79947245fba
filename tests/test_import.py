"""What `import grenade` does, each time in a fresh interpreter."""

import shutil
import subprocess
import sys
from pathlib import Path

import grenade
from tests.engine import copy_tree

PACKAGE = Path(grenade.__file__).parent
OPTIONAL = {"jax", "matplotlib", "mpi4py", "onnx", "pandas", "scipy", "sklearn", "torch"}
NEEDED_LATER = {
    "jaxtyping",
    "safetensors",
    "threadpoolctl",
    "tqdm",
}  # for the first, see _base/types.py


def run(code, directory):
    command = [sys.executable, "-c", code]
    return subprocess.run(command, cwd=directory, capture_output=True, text=True)


def test_an_unbuilt_checkout_says_how_to_build(tmp_path):
    copy_tree(PACKAGE, tmp_path / "grenade", ignore=shutil.ignore_patterns("*.so", "*.pyd"))
    result = run("import grenade", tmp_path)
    last_line = result.stderr.splitlines()[-1]
    assert last_line.startswith("ImportError: grenade's native engine is not built")
    assert "make build" in last_line


def test_importing_asks_for_no_optional_package():
    # Failed attempts are recorded too, so that this holds whatever is installed.
    code = """if True:
        import sys
        sys.addaudithook(lambda event, details: event == "import" and print(details[0]))
        import grenade
        print(*sys.modules)
    """
    result = run(code, PACKAGE.parent)
    assert result.returncode == 0, result.stderr
    asked_for = {name.partition(".")[0] for name in result.stdout.split()}
    assert "numpy" in asked_for
    assert not asked_for & (OPTIONAL | NEEDED_LATER)
