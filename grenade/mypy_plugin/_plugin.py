"""Hands grenade's checker the files that mypy checks, and mypy what it finds.

mypy has no hook for a whole file that can report errors, so they are all reported at the first call
that it checks in the file.
"""

import functools
import gc
import hashlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from mypy import nodes
from mypy.checker import TypeChecker
from mypy.errorcodes import ErrorCode
from mypy.modulefinder import BuildSource
from mypy.options import BuildType, Options
from mypy.plugin import FunctionContext, MethodContext, Plugin, ReportConfigContext
from mypy.types import AnyType, Type, TypeOfAny

from grenade._checker import Diagnostic, Project, check
from grenade._checker.sources import SourceFile, read

_SHAPE = ErrorCode("shape", "Check that the layers of a grenade network fit together", "General")
_NO_FILE = "<string>"


class _Anchor(NamedTuple):
    statements: list[nodes.Statement]
    """The daemon keeps a tree's identity when its file changes, but not its statements'."""
    call: nodes.Context
    target: str


class ShapePlugin(Plugin):
    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self._program = _program_text() if options.build_type == BuildType.PROGRAM_TEXT else ""
        self._anchors: dict[str, _Anchor] = {}
        self._is_asking_others = False
        self._read_afresh()

    def _read_afresh(self) -> None:
        texts = {Path(real): read(Path(shadow)) for real, shadow in self.options.shadow_file or ()}
        roots = map(Path, [".", *self.options.mypy_path])
        self._project = Project(roots, texts | {Path(_NO_FILE): self._program})
        self._found: dict[tuple[str, bool], list[Diagnostic]] = {}

    def _findings(self, module: str, path: str, options: Options | None = None) -> list[Diagnostic]:
        """Only the `options` of a file that is being checked heed its `# mypy:` comments."""
        options = options or self.options.clone_for_module(module)
        if (key := (module, untyped_too := options.check_untyped_defs)) not in self._found:
            is_wanted = _is_the_projects(module, path) and not options.ignore_errors
            found = check(self._project, Path(path), untyped_too=untyped_too) if is_wanted else []
            self._found[key] = found
        return self._found[key]

    def report_config_data(self, ctx: ReportConfigContext) -> Any:
        """A file's cache is good while its findings are the same, whatever else has changed."""
        try:
            return [[*finding] for finding in self._findings(ctx.id, ctx.path)]
        except Exception:  # it is raised again at the first call, where mypy says which file it is
            return "failed"

    def get_function_hook(self, fullname: str) -> Callable[[FunctionContext], Type] | None:
        return self._hook("get_function_hook", fullname)

    def get_method_hook(self, fullname: str) -> Callable[[MethodContext], Type] | None:
        return self._hook("get_method_hook", fullname)

    def _hook(self, kind: str, fullname: str) -> Callable[[Any], Type] | None:
        return None if self._is_asking_others else functools.partial(self._on_call, kind, fullname)

    def _on_call(self, kind: str, fullname: str, ctx: FunctionContext | MethodContext) -> Type:
        """mypy runs one hook for a call, so this one runs any that it has displaced."""
        checker = ctx.api
        assert isinstance(checker, TypeChecker)
        if isinstance(ctx.context, nodes.CallExpr) and self._is_anchor(checker, ctx.context):
            self._report(checker)
        self._is_asking_others = True
        displaced = getattr(checker.plugin, kind)(fullname)
        self._is_asking_others = False
        return displaced(ctx) if displaced else ctx.default_return_type

    def _is_anchor(self, checker: TypeChecker, call: nodes.Context) -> bool:
        tree = checker.tree
        anchor = self._anchors.get(tree.fullname)
        if anchor is None or anchor.statements is not tree.defs:
            anchor = _Anchor(tree.defs, call, checker.tscope.current_target())
            self._anchors[tree.fullname] = anchor
        return anchor.call is call

    def _report(self, checker: TypeChecker) -> None:
        if self.options.fine_grained_incremental:
            self._read_afresh()
        tree, errors = checker.tree, checker.errors
        watchers, errors._watchers = errors._watchers, []  # they would blame the call in hand
        for found in self._findings(tree.fullname, tree.path, checker.options):
            if not found.is_handled or "shape" in tree.ignored_lines.get(found.line, ()):
                place = nodes.Context(found.line, found.column)
                checker.fail(found.message, place, code=_SHAPE)
                if found.fix:
                    checker.note(found.fix, place, code=_SHAPE)
        errors._watchers = watchers

    def get_additional_indirect_deps(self, file: nodes.MypyFile) -> set[str]:
        """Has the daemon check a file's first call again after any edit to what it imports."""
        if self.options.fine_grained_incremental and _is_the_projects(file.fullname, file.path):
            self._read_afresh()
            source = self._project.source(Path(file.path))
            digest = hashlib.sha256(source.text.encode(errors="replace")).hexdigest()
            variable = nodes.Var(f"@{digest}", AnyType(TypeOfAny.special_form))
            variable._fullname = f"{file.fullname}.{variable.name}"
            file.names[variable.name] = nodes.SymbolTableNode(nodes.GDEF, variable, False)
            for trigger, target in self._links(file, source):
                file.plugin_deps.setdefault(trigger, set()).add(target)
        return set()

    def _links(self, file: nodes.MypyFile, source: SourceFile) -> Iterator[tuple[str, str]]:
        """The daemon fires a module's wildcard when a symbol comes or goes, as its digest does."""
        own = f"<{source.path}>"
        yield f"<{file.fullname}[wildcard]>", own
        for imported in source.imports:
            yield f"<{imported.path}>", own
            if source.alterations:
                yield own, f"<{imported.path}>"
        if anchor := self._anchors.get(file.fullname):
            yield own, anchor.target


def _is_the_projects(module: str, path: str) -> bool:
    is_installed = {"site-packages", "dist-packages"} & set(Path(path).parts)
    return not (is_installed or module.partition(".")[0] == "grenade" or path.endswith(".pyi"))


def _program_text() -> str:
    """What was given to `mypy -c`, which is shown to no plugin."""
    gc.collect()
    texts = {each.text for each in gc.get_objects() if type(each) is BuildSource and each.text}
    return texts.pop() if len(texts) == 1 else ""
