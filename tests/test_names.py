"""A search for a class finds one."""

import ast
from collections import defaultdict
from pathlib import Path

import grenade

# `to_torch` gives these, which print under the names of the layers that they stand for.
MIRRORS = Path("interop/_torch/modules.py")


def test_no_two_classes_have_one_name():
    root, places = Path(grenade.__file__).parent, defaultdict(set)
    for path in {*root.rglob("*.py")} - {root / MIRRORS}:
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ClassDef):
                places[node.name].add(path)
    assert len(places) > 300
    assert not {name: paths for name, paths in places.items() if len(paths) > 1}
