"""Reports mismatched networks before the program runs: `plugins = ["grenade.mypy_plugin"]`.

The plugin holds no shape rule and runs none of the user's code. It folds a constructor's arguments
to constants, builds the real descriptions, and asks them. Where it cannot know, it is silent.
"""

import functools
import hashlib
from collections.abc import Callable
from pathlib import Path

from mypy.checker import TypeChecker
from mypy.errorcodes import ErrorCode
from mypy.nodes import CallExpr, FuncItem
from mypy.plugin import FunctionContext, Plugin, ReportConfigContext
from mypy.types import Type

from grenade.mypy_plugin._bindings import Bindings
from grenade.mypy_plugin._describing import KINDS
from grenade.mypy_plugin._folding import Folder

__all__ = ["plugin"]

_SHAPE = ErrorCode("shape", "Check that the layers of a grenade network fit together", "General")


class _ShapePlugin(Plugin):
    _bindings: Bindings | None = None
    """Of the latest file: mypy checks them one at a time."""

    def get_function_hook(self, fullname: str) -> Callable[[FunctionContext], Type] | None:
        return self._check if fullname in KINDS else None

    def report_config_data(self, ctx: ReportConfigContext) -> str | None:
        """Cached verdicts go stale when the rules change. Stubs and libraries have none."""
        path = Path(ctx.path)
        return None if path.suffix == ".pyi" or "site-packages" in path.parts else _rules_digest()

    def _check(self, ctx: FunctionContext) -> Type:
        checker, call = ctx.api, ctx.context
        if not (isinstance(checker, TypeChecker) and isinstance(call, CallExpr)):
            return ctx.default_return_type
        if self._bindings is None or not self._bindings.are_of(checker.tree):
            self._bindings = Bindings(checker.tree, self.options)
        in_function = any(isinstance(scope, FuncItem) for scope in checker.scope.stack)
        folded = Folder(self._bindings, in_function).fold(call)
        if error := folded.error:
            culprit, is_elsewhere = folded.part_at(error._path)
            use = f", in the network on line {call.line}" if is_elsewhere else ""
            checker.fail(error._headline + use, culprit, code=_SHAPE)
            if error.fix:
                checker.note(error.fix, culprit, code=_SHAPE)
        return ctx.default_return_type


@functools.cache
def _rules_digest() -> str:
    """A hash of all grenade's source, since a shape rule may call on any of it."""
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


def plugin(version: str) -> type[Plugin]:
    """The entry point that mypy calls, with its own version."""
    return _ShapePlugin
