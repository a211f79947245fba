"""A project's files, which are parsed and never imported.

mypy's own trees will not do. It drops a module's function bodies once it has checked them, keeps
none in its cache, and leaves out what it takes to be unreachable.
"""

import ast
import contextlib
import functools
import re
import sys
import tokenize
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path

from grenade._base.caching import cached_property
from grenade._checker import syntax

_IMPORT = re.compile(
    r"\bfrom[ \t]+([\w.]+)[ \t]+import[ \t]*(\([^)]*|(?:\\\n|.)*)|\bimport[ \t]+((?:\\\n|.)*)"
)
_NEVER_THE_PROJECTS = sys.stdlib_module_names | {"grenade", "numpy", "jaxtyping"}


@functools.lru_cache(maxsize=1024)
def parse(text: str) -> ast.Module:
    with warnings.catch_warnings(action="ignore"):
        return ast.parse(text)


def read(path: Path) -> str:
    with tokenize.open(path) as file:
        return file.read()


class SourceFile:
    """One file, and the others that bear on it."""

    def __init__(self, project: "Project", path: Path, text: str) -> None:
        self.project, self.path, self.text = project, path, text

    @cached_property
    def tree(self) -> ast.Module:
        """Empty if Python cannot parse it."""
        try:
            return parse(self.text)
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            return ast.Module([], [])

    def imported(self, name: str) -> "SourceFile | None":
        """The project's module that this file means by `name`, which may begin with dots."""
        parts = name.lstrip(".").split(".")
        if level := len(name) - len(name.lstrip(".")):
            roots = [*self.path.parents][level - 1 : level]
        else:
            roots = [] if parts[0] in _NEVER_THE_PROJECTS else self._roots
        found = {self.project.module_at(root.joinpath(*parts)) for root in roots} - {None}
        return found.pop() if len(found) == 1 else None

    @cached_property
    def _roots(self) -> list[Path]:
        outside = (up for up in self.path.parents if not (up / "__init__.py").is_file())
        return [next(outside), *self.project.roots]

    @cached_property
    def _named_imports(self) -> set[str]:
        """Perhaps too many. They are found without parsing, as most files never need it."""
        names = set()
        for origin, members, modules in _IMPORT.findall(self.text):
            prefix = origin + ("." if origin.strip(".") else "")
            for name in [prefix + each for each in re.findall(r"[\w.]+", members or modules)]:
                names |= {name, *(name[: dot.start()] for dot in re.finditer(r"\b\.", name))}
            names.add(origin)
        return names - {""}

    @cached_property
    def imports(self) -> list["SourceFile"]:
        return [found for name in sorted(self._named_imports) if (found := self.imported(name))]

    @cached_property
    def closure(self) -> list["SourceFile"]:
        """This file and all that it imports, however indirectly."""
        found, seen = [self], {self}
        for source in found:
            found += [each for each in source.imports if each not in seen]
            seen.update(source.imports)
        return found

    @property
    def reaches_grenade(self) -> bool:
        return any("grenade" in source._named_imports for source in self.closure)

    @cached_property
    def alterations(self) -> set[str]:
        """The names that it may change in other modules, or in classes."""
        return syntax.altered_in_others(self.tree)

    @cached_property
    def altered_by_imports(self) -> set[str]:
        return {name for source in self.closure for name in source.alterations}

    @cached_property
    def altered(self) -> set[str]:
        """The attributes that are assigned, here or by the files beside it, which may import it."""
        closure, beside = set(self.closure), self.project.sources_in(self.path.parent)
        importers = (each for each in beside if not closure.isdisjoint(each.imports))
        return self.altered_by_imports.union(*(each.alterations for each in importers))


class Project:
    """Reads each file once. `texts` take the place of what some files hold."""

    def __init__(self, roots: Iterable[Path], texts: Mapping[Path, str] | None = None) -> None:
        self.roots = [root.resolve() for root in roots]
        self._texts = {path.resolve(): text for path, text in (texts or {}).items()}
        self._sources: dict[Path, SourceFile] = {}
        self._modules: dict[Path, SourceFile | None] = {}
        self._folders: dict[Path, list[SourceFile]] = {}

    def source(self, path: Path) -> SourceFile:
        """A file that cannot be read is empty."""
        if (path := path.resolve()) not in self._sources:
            text = self._texts.get(path)
            with contextlib.suppress(OSError, SyntaxError, ValueError):
                text = read(path) if text is None else text
            self._sources[path] = SourceFile(self, path, text or "")
        return self._sources[path]

    def module_at(self, stem: Path) -> SourceFile | None:
        if stem not in self._modules:
            files = (stem / "__init__.py", Path(f"{stem}.py"))
            found = next((file for file in files if _is_file(file)), None)
            self._modules[stem] = self.source(found) if found else None
        return self._modules[stem]

    def sources_in(self, folder: Path) -> list[SourceFile]:
        if folder not in self._folders:
            self._folders[folder] = [*map(self.source, folder.glob("*.py"))]
        return self._folders[folder]


def _is_file(path: Path) -> bool:
    try:
        return path.is_file()
    except OSError:  # a word that is too long to be a name
        return False
