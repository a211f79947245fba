"""`python -m grenade check FILE…` prints the size errors that it can find without running them."""

import argparse
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from grenade._checker import Project, check
from grenade._checker.sources import parse, read

_IGNORED = re.compile(r"#\s*type:\s*ignore(?!\[)|#\s*type:\s*ignore\[[^]]*\bshape\b")


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m grenade")
    command = parser.add_subparsers(required=True, metavar="check").add_parser(
        "check",
        help="find size errors without running the code",
        description="Prints each size error as file:line: message. Exits 1 if there is any, and 2"
        " if a file cannot be read.",
    )
    command.add_argument("files", nargs="+", type=Path, metavar="FILE", help="or a folder of them")
    project, status = Project([Path.cwd()]), 0
    for path in dict.fromkeys(_files(parser.parse_args().files)):
        try:
            parse(text := read(path))
        except (OSError, SyntaxError, ValueError, RecursionError, MemoryError) as error:
            print(
                f"{path}: cannot be checked: {getattr(error, 'strerror', error)}", file=sys.stderr
            )
            status = 2
            continue
        lines = text.split("\n")
        for found in check(project, path):
            if not found.is_handled and not _IGNORED.search(lines[found.line - 1]):
                print(f"{path}:{found.line}: {'; '.join(filter(None, (found.message, found.fix)))}")
                status = status or 1
    return status


def _files(paths: list[Path]) -> Iterator[Path]:
    """Hidden folders and virtual environments are left out of a folder."""
    for path in paths:
        if not path.is_dir():
            yield path
            continue
        for entry in sorted(path.iterdir()):
            is_folder = entry.is_dir() and not entry.is_symlink()
            is_ours = not entry.name.startswith(".") and not (entry / "pyvenv.cfg").exists()
            if is_ours and (is_folder or (entry.suffix == ".py" and entry.is_file())):
                yield from _files([entry])


if __name__ == "__main__":
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    sys.exit(main())
