"""Follows one file: first its top level, then each of its functions with unknown arguments."""

import ast
import contextlib
from collections.abc import Callable, Iterable, Iterator

from grenade._checker import syntax
from grenade._checker.machine import Failure, Machine, OutOfBudget, PathEnds, Region
from grenade._checker.python import calls, expressions, functions, names, statements
from grenade._checker.shapes import alone, hints
from grenade._checker.sources import SourceFile
from grenade._checker.values import Class, FunctionValue, Instance, Namespace, Unknown, Value

# A unit of work is about what it takes to evaluate one name.
_WORK_FOR_A_STATEMENT = 150_000
_WORK_FOR_A_FILE, _WORK_FOR_A_LINE = 400_000, 400


class Interpreter(Machine):
    evaluate = expressions.evaluate
    execute = statements.execute
    call = calls.call

    def __init__(self, source: SourceFile) -> None:
        super().__init__(source)
        self.budget = _WORK_FOR_A_FILE + _WORK_FOR_A_LINE * source.text.count("\n")

    def run(self, *, untyped_too: bool) -> list[Failure]:
        module = names.begin(self, self.source, "checked")
        self._run_block(self.source.tree.body, module)
        self.memory.roll_back(0)
        self.memory.blur(0)
        self.is_settled = True
        for scope in self.modules.values():
            names.settle(self, scope)
        for node, scope in _functions(self.source.tree, module):
            if untyped_too or _is_typed(node):
                with self._undone():
                    self._run_function(FunctionValue(node, scope, {}))
        for kind in self._modules_to_check(module):
            with self._undone():
                self._within_budget(lambda: self._run_module(kind, module))  # noqa: B023
        return self.failures

    @contextlib.contextmanager
    def _undone(self) -> Iterator[None]:
        mark = self.memory.mark()
        with contextlib.suppress(PathEnds):
            yield
        self.memory.roll_back(mark)

    def _within_budget(self, action: Callable[[], object]) -> bool:
        mark, failures = self.memory.mark(), len(self.failures)
        self.limit = min(self.memory.work + _WORK_FOR_A_STATEMENT, self.budget)
        try:
            action()
        except (OutOfBudget, RecursionError):
            self.memory.roll_back(mark)
            del self.failures[failures:]
            return False
        return True

    def _run_block(self, body: Iterable[ast.stmt], scope: Namespace) -> None:
        """A statement that takes too long is passed over."""
        with contextlib.suppress(PathEnds):
            for statement in body:
                if not self._within_budget(lambda: self.execute([statement], scope)):  # noqa: B023
                    self.skip(statement, scope)

    def _run_function(self, function: FunctionValue) -> None:
        node, scopes = function.node, list[Namespace]()
        arguments = functions.unknown_arguments(node)
        if self._within_budget(lambda: scopes.append(functions.enter(self, function, arguments))):
            body = [ast.Expr(node.body)] if isinstance(node, ast.Lambda) else node.body
            self.gather(Region(ast.Return), lambda: self._run_block(body, scopes[0]))

    def _modules_to_check(self, module: Namespace) -> list[Class]:
        """A base class need not work as it is."""
        found = (self.memory.read((module, name)) for name in sorted(module.names))
        kinds = [kind for kind in found if isinstance(kind, Class) and kind.is_module]
        bases = [kind.base for kind in kinds]
        return [kind for kind in kinds if kind not in bases and kind.node in self.source.tree.body]

    def _run_module(self, kind: Class, module: Namespace) -> None:
        positional: list[Value] = []
        keywords = {name: Unknown(name) for name in kind.fields}
        if isinstance(initializer := kind.members.get("__init__"), FunctionValue):
            declared, given = initializer.node.args, functions.unknown_arguments(initializer.node)
            if declared.vararg or declared.kwarg:
                return
            positional = [given[each.arg] for each in (*declared.posonlyargs, *declared.args)][1:]
            keywords = {each.arg: given[each.arg] for each in declared.kwonlyargs}
        with self.at(kind.node, module), self.setting(doubted=0):
            with self.inside(Region(is_specific=True, is_doubtful=True)):
                instance: Instance = self.call(kind, *positional, **keywords)
            alone.check(self, instance)


def _functions(node: ast.AST, scope: Namespace) -> Iterator[tuple[syntax.FunctionNode, Namespace]]:
    """Each with the scope around it, in which only the module's names are bound."""
    for inner in syntax.within(node):
        if isinstance(inner, syntax.FunctionNode):
            hidden = syntax.loop_variables(node)
            around = Namespace(scope.source, node, scope, hidden) if hidden else scope
            yield inner, around
            yield from _functions(inner, Namespace.of(scope.source, inner, around))
        elif isinstance(inner, ast.ClassDef):
            yield from _functions(inner, scope)


def _is_typed(node: syntax.FunctionNode) -> bool:
    """Whether mypy looks inside it. A lambda is taken with what it is in."""
    annotations = (each.annotation for each in hints.parameters_of(node))
    return isinstance(node, ast.Lambda) or node.returns is not None or any(annotations)
