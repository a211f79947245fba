"""Rewrites the list of what traces in docs/numpy.md, from the table of operations.

python -m tools.list_operations
"""

import operator
import re
from collections import defaultdict
from pathlib import Path

import numpy as np
from scipy import special

import grenade as g
from grenade._program.operators import OPERATIONS

PAGE = Path(__file__).parent.parent / "docs" / "numpy.md"
_LIST = re.compile(
    r"(?s)(?<=<!-- python -m tools\.list_operations -->\n).*(?=<!-- end of list -->)"
)

# A function's family is the module that has its meaning. These need a better title than its name.
_TITLES = {
    "building": "new arrays, and parts of a matrix",
    "calculus": "calculus and polynomials",
    "convolving": "sliding windows",
    "assigning": "writing in place",
    "creation": "new arrays, with `like=`",
    "functions": "complex numbers",
    "fitting": "calculus and polynomials",
    "formulas": "elementwise",
    "joining": "joining, cutting and editing",
    "missing": "skipping NaN",
    "ordering": "running totals and sorting",
    "spacing": "evenly spaced numbers",
    "users_functions": "with your own functions",
}


def _in_numpy(name: str) -> object:
    found: object = np
    for part in name.split("."):
        found = getattr(found, part, None)
    return found


def _is_ufunc(name: str) -> bool:
    return isinstance(_in_numpy(name), np.ufunc) or (not _in_numpy(name) and hasattr(special, name))


def _listed_as(name: str) -> tuple[str, str] | None:
    """Its family, and its name there. An internal operation has none."""
    module, (owner, _, last) = OPERATIONS[name].__module__, name.rpartition(".")
    if _in_numpy(name):
        family = module.rpartition(".")[2]
        return f"`np.{owner}`" if owner else _TITLES.get(family, family.replace("_", " ")), last
    if not module.startswith("grenade._program.numpy"):
        return None
    if hasattr(operator, name):
        return "indexing", f"operator.{name}"
    if name in g.__all__:
        return "grenade's own, as `g.`", name
    return ("`scipy.special`", name) if hasattr(special, name) else None


def table() -> str:
    families, methods = defaultdict(list), defaultdict(list)
    for name in sorted(OPERATIONS):
        owner, _, last = name.rpartition(".")
        if owner and _is_ufunc(owner):
            methods[owner].append(f"`.{last}`")
        elif found := _listed_as(name):
            families[found[0]].append(found[1])
    for ufunc, own in methods.items():
        families[f"ufuncs with {', '.join(own)}"].append(ufunc)
    order = sorted(families, key=lambda family: ("`" in family, family))
    rows = [f"| {family} | `{' '.join(sorted(families[family]))}` |\n" for family in order]
    return "".join(["| Family | Functions |\n", "|---|---|\n", *rows])


def current_page() -> str:
    return _LIST.sub(lambda _: f"\n{table()}\n", PAGE.read_text(encoding="utf-8"))


if __name__ == "__main__":
    PAGE.write_text(current_page(), encoding="utf-8", newline="\n")
