"""Prints what pyproject.toml requires to build and run grenade, and the named dependency groups.

pip can install a project's dependencies only by building the project, which `make` does itself.
"""

import sys
import tomllib
from pathlib import Path

settings = tomllib.loads(Path("pyproject.toml").read_text(encoding="utf-8"))
requirements = settings["build-system"]["requires"] + settings["project"]["dependencies"]
for group in sys.argv[1:]:
    requirements += settings["dependency-groups"][group]
print(*requirements, sep="\n")
