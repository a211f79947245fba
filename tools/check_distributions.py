"""Installs grenade each way that a user can, into a clean environment, and trains a network there.

The ways are the sdist, a wheel built from it, and the commit at HEAD. Both files are left in dist/.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
MOST_WHEEL_BYTES = 5_000_000
NOT_SHIPPED = (".ci/", ".github/", ".gitignore")


def run(*command: str | Path, directory: Path) -> str:
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    result = subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True)
    if result.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{result.stdout}{result.stderr}")
    return result.stdout.strip()


def build_sdist(work: Path) -> Path:
    run(sys.executable, "-m", "build", "--sdist", "--outdir", work, ROOT, directory=work)
    (sdist,) = work.glob("*.tar.gz")
    with tarfile.open(sdist) as archive:
        shipped = {name.partition("/")[2] for name in archive.getnames()}
    tracked = run("git", "ls-files", directory=ROOT).splitlines()
    if missing := [
        name for name in tracked if not (name in shipped or name.startswith(NOT_SHIPPED))
    ]:
        sys.exit(f"the sdist lacks {', '.join(missing)}; see MANIFEST.in")
    return keep(sdist)


def build_wheel(python: Path, sdist: Path, work: Path) -> Path:
    run(python, "-m", "pip", "wheel", "--no-cache-dir", "--no-deps", sdist, directory=work)
    (wheel,) = work.glob("*.whl")
    if wheel.stat().st_size >= MOST_WHEEL_BYTES:
        sys.exit(
            f"{wheel.name} has {wheel.stat().st_size:,} bytes, of {MOST_WHEEL_BYTES:,} allowed"
        )
    return keep(wheel)


def keep(distribution: Path) -> Path:
    print(f"{distribution.name}: {distribution.stat().st_size:,} bytes", flush=True)
    (ROOT / "dist").mkdir(exist_ok=True)
    return Path(shutil.copy(distribution, ROOT / "dist"))


def check(base_python: str, way: str, sdist: Path, work: Path) -> None:
    run(base_python, "-m", "venv", work / "venv", directory=ROOT)
    python = work / "venv/bin/python"
    source: str | Path = f"git+{ROOT.as_uri()}" if way == "git" else sdist
    if way == "wheel":
        source = build_wheel(python, sdist, work)
    run(python, "-m", "pip", "install", "--no-cache-dir", source, directory=work)
    outcome = run(python, ROOT / "tools/train_installed.py", directory=work)
    print(f"{run(python, '--version', directory=work)}, {way}: {outcome}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pythons", nargs="+", help="the interpreters to try")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        sdist = build_sdist(Path(work))
    for python in arguments.pythons:
        for way in ("wheel", "sdist", "git"):
            with tempfile.TemporaryDirectory() as work:
                check(python, way, sdist, Path(work))


if __name__ == "__main__":
    main()
