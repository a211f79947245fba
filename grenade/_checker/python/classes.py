"""The project's classes: plain ones, dataclasses, NamedTuples and modules."""

import ast

from grenade._checker import syntax
from grenade._checker.machine import Machine
from grenade._checker.memory import UNBOUND
from grenade._checker.python.attributes import attribute
from grenade._checker.values import (
    GAP,
    Class,
    External,
    Field,
    Instance,
    Namespace,
    Partial,
    Value,
    has_gap,
)
from grenade.layers._module import Module

INITIALIZER = External("dataclass.__init__")

_NAMED_TUPLE, _DATACLASS = External("typing.NamedTuple"), External("dataclasses.dataclass")
_EMPTY_BASES = [External(path) for path in ("builtins.object", "abc.ABC", "typing.Generic")]
_HOOKS = {"__new__", "__init_subclass__", "__set_name__", "__get__", "__set__", "__del__"}
_HOOKS |= {"__getattr__", "__getattribute__", "__setattr__", "__delattr__"}
_MODULES_OWN = {name for name in dir(Module) if name[0] == "_"} - {"__init__", "__repr__"}


def define(m: Machine, node: ast.ClassDef, scope: Namespace) -> Value:
    decorators = [m.evaluate(each, scope) for each in node.decorator_list]
    bases = [m.evaluate(each, scope) for each in node.bases]
    holder = Namespace(
        scope.source, node.bases[0] if bases else ast.Pass(), scope.closed_over, _CLASS
    )
    body = Namespace(scope.source, node, holder, syntax.bound_in(node))
    for statement in node.body:
        m.execute([statement], body)
    found = {name: m.memory.read((body, name)) for name in body.names}
    own = {name: value for name, value in found.items() if value is not UNBOUND}
    bases = [base for base in bases if not (isinstance(base, External) and base in _EMPTY_BASES)]
    kind = _derived(node, bases, own)
    for decorator in reversed(decorators):
        is_partial = isinstance(decorator, Partial) and not decorator.positional
        options = decorator.keywords if is_partial else {}
        if kind and (decorator.function if is_partial else decorator) == _DATACLASS:
            kind = _as_dataclass(kind, node, own, options)
        else:
            kind = None
    if kind is None:
        return m.unknown(decorators, bases, own)
    m.memory.write((holder, "__class__"), kind)
    return kind


_CLASS = frozenset({"__class__"})


def _derived(node: ast.ClassDef, bases: list[Value], own: dict[str, Value]) -> Class | None:
    """None for a class that may change what attributes or calls mean."""
    is_mangled = any(n[:2] == "__" != n[-2:] for n in syntax.attributes_in(node))
    if node.keywords or is_mangled or own.keys() & _HOOKS:
        return None
    match bases:
        case []:
            kind = Class(node, None, own, {})
        case [Class() as base] if not base.is_tuple:
            members = base.members | own
            kind = Class(node, base, members, base.fields, is_module=base.is_module)
        case [base] if base is Module:
            kind = Class(node, None, own, {}, is_module=True)
        case [External() as base] if base == _NAMED_TUPLE:
            members, fields = own | {"__init__": INITIALIZER}, _fields(node, own, False)
            kind = Class(node, None, members, fields or {}, is_tuple=True, is_frozen=True)
            return kind if fields and not any(name[:2] == "__" for name in own) else None
        case _:
            return None
    return None if kind.is_module and own.keys() & _MODULES_OWN else kind


def _as_dataclass(
    kind: Class, node: ast.ClassDef, own: dict[str, Value], options: dict[str, Value]
) -> Class | None:
    fields = _fields(node, own, options.get("kw_only") is True)
    are_known = all(type(value) is bool for value in options.values())
    if fields is None or not are_known or options.get("init") is False or "__init__" in own:
        return None
    kind.fields = kind.fields | fields
    kind.members = kind.members | {"__init__": INITIALIZER}
    if options.get("eq") is False:
        kind.members["__eq__"] = GAP
    may_cheat = syntax.attributes_in(node) & {"__setattr__", "__dict__"}
    is_base_frozen = kind.base is None or kind.base.is_frozen
    kind.is_frozen = options.get("frozen") is True and is_base_frozen and not may_cheat
    return kind


def _fields(node: ast.ClassDef, own: dict[str, Value], is_keyword: bool) -> dict[str, Field] | None:
    fields = {}
    for statement in node.body:
        if not isinstance(statement, ast.AnnAssign):
            if syntax.holds(statement, ast.AnnAssign) and not isinstance(
                statement, ast.FunctionDef
            ):
                return None
            continue
        name, annotation = ast.unparse(statement.target), ast.unparse(statement.annotation)
        default = own.get(name, GAP)
        if "KW_ONLY" in annotation:
            is_keyword = True
        elif "InitVar" in annotation or _may_be_a_field(statement, default):
            return None
        elif "ClassVar" not in annotation:
            field = default if isinstance(default, Field) else Field(default)
            fields[name] = field._replace(is_keyword=is_keyword or field.is_keyword)
    return fields


def _may_be_a_field(statement: ast.AnnAssign, default: Value) -> bool:
    """A call of `field` with options that are not followed."""
    is_call = isinstance(statement.value, ast.Call) and "field" in ast.unparse(statement.value.func)
    return is_call and not isinstance(default, Field)


def instantiate(m: Machine, kind: Class, /, *positional: Value, **keywords: Value) -> Value:
    instance = m.memory.new(Instance(kind, m.stack), {})
    if "__init__" in kind.members:
        initializer = attribute(m, m.source, instance, "__init__")
        m.call(initializer, *positional, **keywords)
    return instance


def initialize(m: Machine, instance: Instance, /, *positional: Value, **keywords: Value) -> None:
    """The `__init__` that is written for a dataclass or a NamedTuple. TypeError if it fails."""
    fields, before = instance.kind.fields, m.memory.read(instance)
    if has_gap(positional) or before is None or instance.kind.members["__init__"] != INITIALIZER:
        raise TypeError
    in_order = [name for name, field in fields.items() if not field.is_keyword]
    attributes = dict(zip(in_order, positional, strict=False), **keywords)
    if len(attributes) < len(positional) + len(keywords) or attributes.keys() - fields.keys():
        raise TypeError
    for name, field in fields.items():
        if name not in attributes:
            is_given = field.default is not GAP
            attributes[name] = field.default if is_given else m.call(field.factory)
    m.memory.write(instance, before | {name: attributes[name] for name in fields})
    if "__post_init__" in instance.kind.members:
        m.call(attribute(m, m.source, instance, "__post_init__"))
