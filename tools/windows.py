"""From Linux: builds the Windows wheel with MinGW, and tests it under wine on a Windows Python.

The wheel is left in dist/, and everything else in build/windows/.
"""

import argparse
import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path
from tempfile import TemporaryDirectory

ROOT = Path(__file__).resolve().parent.parent
WORK = ROOT / "build/windows"
COMPILER, OBJDUMP = "x86_64-w64-mingw32-g++-posix", "x86_64-w64-mingw32-objdump"
MOST_WHEEL_BYTES = 10_000_000
ALLOWED_DLLS = re.compile(r"(kernel32|msvcrt|python3\d+)\.dll", re.IGNORECASE)
TESTED_WITH = "bench", "docs", "examples", "tests", "tools", "README.md", "pyproject.toml"

HOW_TO_GET = {
    COMPILER: "apt install g++-mingw-w64-x86-64-posix",
    "wine": "apt install wine wine64",
    "micromamba": "see https://mamba.readthedocs.io; it fetches the Windows Python",
}


def run(*command: str | Path, directory: Path = ROOT, **variables: str) -> None:
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    # Through a pipe, as under wine Python cannot start with its output sent to a file.
    with subprocess.Popen(
        command, 0, cwd=directory, env=environment | variables,
        stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
    ) as process:  # fmt: skip
        assert process.stdout
        while chunk := process.stdout.read(4096):
            os.write(sys.stdout.fileno(), chunk)
    if process.returncode:
        sys.exit(process.returncode)


def require(*programs: str) -> None:
    if missing := [name for name in programs if not shutil.which(name)]:
        sys.exit("\n".join(f"{name} is needed: {HOW_TO_GET[name]}" for name in missing))


def windows_python(version: str) -> Path:
    home = WORK / f"python{version}"
    if not (home / "python.exe").exists():
        require("micromamba")
        options = "--yes", "--quiet", "--platform=win-64", "--channel=conda-forge"
        run("micromamba", "create", *options, "--prefix", home, f"python={version}")
    return home


def tag(version: str) -> str:
    return f"cp{version.replace('.', '')}"


def wheel(version: str) -> Path:
    found = (ROOT / "dist").glob(f"grenade-*-{tag(version)}-win_amd64.whl")
    return max(found, key=lambda path: path.stat().st_mtime)


def build(version: str) -> None:
    require(COMPILER)
    target = {"CXX": COMPILER, "GRENADE_WINDOWS": str(windows_python(version))}
    for stale in "lib", "untagged":
        shutil.rmtree(WORK / stale, ignore_errors=True)
    places = f"--build-base={WORK}", f"--build-lib={WORK}/lib"
    packing = "bdist_wheel", "--plat-name=win_amd64", f"--dist-dir={WORK}/untagged"
    run(sys.executable, "setup.py", "--quiet", "build", *places, *packing, directory=ROOT, **target)
    # setuptools names a wheel for the Python that built it.
    tags = f"--python-tag={tag(version)}", f"--abi-tag={tag(version)}"
    run(sys.executable, "-m", "wheel", "tags", "--remove", *tags, *WORK.glob("untagged/*.whl"))
    shutil.copytree(WORK / "untagged", ROOT / "dist", dirs_exist_ok=True)

    headers = subprocess.check_output([OBJDUMP, "-p", WORK / "lib/grenade/_native.pyd"], text=True)
    dlls, size = re.findall(r"DLL Name: (\S+)", headers), wheel(version).stat().st_size
    print(f"{size:,} bytes, which need {', '.join(dlls)}")
    if size >= MOST_WHEEL_BYTES or not all(map(ALLOWED_DLLS.fullmatch, dlls)):
        sys.exit("The wheel is too large, or needs a DLL that is not Python's or the system's.")


def install(version: str, *requirements: str | Path) -> None:
    wheels = "--platform=win_amd64", f"--python-version={version}", "--only-binary=:all:"
    quietly = "--quiet", "--disable-pip-version-check", "--root-user-action=ignore"
    place = "--upgrade", "--no-compile", f"--target={windows_python(version)}/Lib/site-packages"
    run(sys.executable, "-m", "pip", "install", *wheels, *quietly, *place, *requirements)


def supply_random_numbers(home: Path) -> None:
    """Rust's library, and so safetensors, needs a function of Windows 10 that wine 8 lacks."""
    source = b"""
        extern "C" char SystemFunction036(void*, unsigned);
        extern "C" int ProcessPrng(void* bytes, unsigned n) { return SystemFunction036(bytes, n); }
    """
    command = COMPILER, "-shared", "-static", "-xc++", "-", "-o", f"{home}/bcryptprimitives.dll"
    subprocess.run(command, input=source, check=True)


def test(version: str, arguments: list[str]) -> None:
    require("wine", COMPILER)
    supply_random_numbers(windows_python(version))
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
    # pip reads requirements' conditions as if for Linux, and so misses these two.
    needed = [*settings["dependency-groups"]["test"], "colorama", "tzdata"]
    install(version, wheel(version), *needed)
    # A copy without grenade/, so that the tests import what the wheel installed.
    shutil.rmtree(copy := WORK / "checkout", ignore_errors=True)
    copy.mkdir()
    run("cp", "-R", *TESTED_WITH, copy)
    wine = {
        "WINEDEBUG": "-all",
        # NumPy aborts on wine's own C library, and Python's `platform` on its WMI.
        "WINEDLLOVERRIDES": "mscoree,mshtml,wbemprox,winedbg.exe=;ucrtbase=n",
        "WINEPATH": str(windows_python(version) / "Library/bin"),
    }
    # A daemon that a test leaves behind would hold the pipe open.
    then_stop_wine = 'wine "$@"; status=$?; wineserver --kill; exit $status'
    python = "sh", "-c", then_stop_wine, "sh", windows_python(version) / "python.exe"
    # Wine's folder links to the root, which would send setuptools' search round the whole disk.
    with TemporaryDirectory(ignore_cleanup_errors=True) as prefix:
        run(*python, "-m", "pytest", *arguments, directory=copy, WINEPREFIX=prefix, **wine)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["build", "test"])
    parser.add_argument("versions", nargs="+", help="of Python, such as 3.12")
    parser.add_argument("--pytest", type=shlex.split, default=[], metavar="ARGUMENTS")
    given = parser.parse_args()
    for version in given.versions:
        build(version) if given.action == "build" else test(version, given.pytest)


if __name__ == "__main__":
    main()
