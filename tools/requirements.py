"""Prints what pyproject.toml requires to build and run grenade, and the named dependency groups.

pip can install a project's dependencies only by building the project, which `make` does itself.
The group "lowest" brings the tests' and the bounded extras too, and pins each lower bound.
"""

import sys
import tomllib
from pathlib import Path

settings = tomllib.loads(Path("pyproject.toml").read_text(encoding="utf-8"))
project, groups = settings["project"], settings["dependency-groups"]
requirements = settings["build-system"]["requires"] + project["dependencies"]
for group in sys.argv[1:]:
    requirements += groups[group]
if "lowest" in sys.argv[1:]:
    extras = (name for names in project["optional-dependencies"].values() for name in names)
    requirements += groups["test"] + [name for name in extras if ">=" in name]
    requirements = [name.replace(">=", "==") for name in requirements]
print(*requirements, sep="\n")
