"""Variables, and the modules that hold them."""

import ast
import builtins
import math
import sys
from types import ModuleType

from grenade._checker import syntax
from grenade._checker.machine import Machine, Region
from grenade._checker.memory import UNBOUND
from grenade._checker.sequences import exactly
from grenade._checker.sources import SourceFile
from grenade._checker.values import External, Namespace, Unknown, Value, is_plain, is_vast

_HAS_RUN, _IS_OPEN = "<has run>", "<may have any name>"
_IMPORTED = "imported"
_CONSTANTS = {"typing.TYPE_CHECKING": False, "numpy.newaxis": None} | {
    f"{module}.{name}": getattr(math, name)
    for module in ("math", "numpy")
    for name in ("pi", "e", "inf")
}


def look_up(m: Machine, scope: Namespace, name: str) -> Value:
    home = scope.home_of(name)
    value = m.memory.read((home, name))
    if name in home.volatile or (home.parent is None and _is_altered(m, scope, name, value)):
        return m.unknown(value)
    if value is not UNBOUND:
        return value
    is_free = name not in home.names and m.memory.read((home, _IS_OPEN)) is UNBOUND
    is_builtin = is_free and name in vars(builtins) and name[0] != "_"
    return External(f"builtins.{name}") if is_builtin else Unknown(name)


def _is_altered(m: Machine, reader: Namespace, name: str, value: Value) -> bool:
    if isinstance(
        value, External | ModuleType | Namespace | type
    ):  # np.append does not change NumPy
        return False
    if reader is m.modules[m.source]:  # which runs before any file that imports it can go on
        return not m.source.altered_by_imports.isdisjoint((name, syntax.ANY_NAME))
    return m.is_altered(name)


def is_imported(m: Machine, scope: Namespace) -> bool:
    return m.memory.read((scope.home_of("__name__"), _HAS_RUN)) is _IMPORTED


def is_defined(m: Machine, scope: Namespace, name: str) -> bool:
    return m.memory.read((scope.home_of(name), name)) is not UNBOUND or name in vars(builtins)


def bind(m: Machine, scope: Namespace, name: str, value: Value) -> None:
    if isinstance(value, Unknown) and not value.name:
        value.name = name
    if type(value) is tuple and is_vast(value):
        value = m.unknown(value)
    m.memory.bind(scope.home_of(name), name, value)


def module_scope(m: Machine, source: SourceFile) -> Namespace:
    if source not in m.modules:
        m.modules[source] = Namespace.of(source, source.tree, None)
        m.memory.modules.append(m.modules[source])
    return m.modules[source]


def begin(m: Machine, source: SourceFile, how: str) -> Namespace:
    scope = module_scope(m, source)
    m.memory.write((scope, _HAS_RUN), how)
    return scope


def _load(m: Machine, source: SourceFile) -> Namespace:
    """Runs an imported file. Its own mistakes are reported when it is checked itself."""
    scope = module_scope(m, source)
    if m.memory.read((scope, _HAS_RUN)) is UNBOUND:
        begin(m, source, _IMPORTED)
        with m.setting(stack=(), regions=[Region(is_specific=True, is_doubtful=True)], doubted=0):
            m.execute(source.tree.body, scope)
        if m.is_settled:
            settle(m, scope)
    return scope


def settle(m: Machine, scope: Namespace) -> None:
    """Keeps only what stays true of a module whenever one of its functions is called."""
    m.memory.escape(scope)
    final = {
        statement.target.id
        for statement in scope.source.tree.body
        if isinstance(statement, ast.AnnAssign) and isinstance(statement.target, ast.Name)
        if "Final" in ast.unparse(statement.annotation)
    }
    for name in scope.names - final:
        if is_plain(m.memory.read((scope, name))) and not name.isupper():
            m.memory.write((scope, name), Unknown(name))  # a setting, not a constant


def import_module(m: Machine, source: SourceFile, name: str) -> Value:
    if name.partition(".")[0] == "grenade" and name in sys.modules:
        return sys.modules[name]
    if found := source.imported(name):
        return _load(m, found)
    return External(name)


def import_path(m: Machine, source: SourceFile, name: str) -> list[Value]:
    """Each package on the way to a module, and then the module."""
    dots, parts = name[: len(name) - len(name.lstrip("."))], name.lstrip(".").split(".")
    paths = (dots + ".".join(parts[: count + 1]) for count in range(len(parts)))
    return [import_module(m, source, path) for path in paths]


def member(m: Machine, source: SourceFile, module: Value, name: str) -> Value:
    """An attribute of a module, or a module in a package."""
    if isinstance(module, External):
        path = f"{module.path}{'.' if module.path.strip('.') else ''}{name}"
        return _CONSTANTS[path] if path in _CONSTANTS else import_module(m, source, path)
    if isinstance(module, ModuleType):
        is_sure = name in vars(module) and name not in m.altered and not name.startswith("_")
        return vars(module)[name] if is_sure else Unknown()
    if m.memory.read((module, name)) is UNBOUND and module.source.path.stem == "__init__":
        inner = module.source.imported(f".{name}")
        return _load(m, inner) if inner else Unknown()
    return look_up(m, module, name) if is_defined(m, module, name) else Unknown()


def import_all(m: Machine, scope: Namespace, module: Value) -> None:
    names: list[Value] | None = None
    if isinstance(module, ModuleType):
        names = getattr(module, "__all__", None)
    elif isinstance(module, Namespace) and m.memory.read((module, _IS_OPEN)) is UNBOUND:
        listed = m.memory.read((module, "__all__"))
        bound = (
            n for n in module.names if n[0] != "_" and m.memory.read((module, n)) is not UNBOUND
        )
        names = [*(exactly(m, listed) or [None])] if listed is not UNBOUND else sorted(bound)
    if names is not None and all(isinstance(name, str) for name in names):
        scope.names |= set(names)
        for name in names:
            bind(m, scope, name, member(m, scope.source, module, name))
        return
    m.unknown(module)
    m.memory.write((scope, _IS_OPEN), True)
    for name in scope.names:
        if not isinstance(m.memory.read((scope, name)), ModuleType):
            m.memory.write((scope, name), m.unknown(m.memory.read((scope, name))))
