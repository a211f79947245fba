"""Reading and writing attributes."""

import ast
from types import ModuleType

from grenade._checker.machine import Machine
from grenade._checker.python import names
from grenade._checker.sequences import exactly
from grenade._checker.shapes import networks, tracing
from grenade._checker.shapes.guesses import CannotKnow
from grenade._checker.sources import SourceFile
from grenade._checker.values import (
    GAP,
    Class,
    Data,
    Decorated,
    Dict,
    External,
    FunctionValue,
    Instance,
    List,
    Namespace,
    Partial,
    Recipe,
    Training,
    Unknown,
    Value,
)
from grenade.layers._module import Module

_LIBRARY_KINDS = {List: "list", Dict: "dict", str: "str", Data: "ndarray"}
_LIBRARY_KINDS |= {Recipe: "Layer", Training: "Trainer"}


def attribute(m: Machine, source: SourceFile, owner: Value, name: str) -> Value:
    match owner:
        case External() | ModuleType() | Namespace():
            return names.member(m, source, owner, name)
        case Class() if name in owner.members and not owner.is_tuple:
            return _from_class(m, owner, name, owner, None)
        case Instance() if (attributes := m.memory.read(owner)) is not None:
            return _of_instance(m, owner, owner.kind, attributes, name)
        case Data() if name == "shape" and not m.is_altered(name):
            return owner.axes
        case Recipe() if name == "shapes":
            return networks.shapes_of(owner)
        case Training() if name == "network" and (held := m.memory.read(owner)):
            return held[0]
        case Unknown() if owner is not GAP:
            label = f"{owner.name}.{name}".lstrip(".")
            return m.attributes_read.setdefault((owner, name), Unknown(label))
        case _ if type(owner) in _LIBRARY_KINDS:
            return Partial(External(f"{_LIBRARY_KINDS[type(owner)]}.{name}"), (owner,))
        case _ if kind := tracing.class_of(owner):
            return _of_instance(m, owner, kind, tracing.attributes_of(m, owner), name)
        case _ if tracing.is_traced(m, owner):
            return tracing.attribute(m, owner, name)
    return m.unknown(owner)


def _of_instance(
    m: Machine, owner: Value, kind: Class, attributes: dict[str, Value], name: str
) -> Value:
    member = kind.members.get(name)
    is_descriptor = isinstance(member, Decorated | Unknown) and name not in kind.fields
    if name in attributes and not is_descriptor:
        return attributes[name]
    if name in kind.members:
        return _from_class(m, kind, name, kind, owner)
    if kind.is_module or kind.is_tuple:
        return Partial(External(f"{'Layer' if kind.is_module else 'tuple'}.{name}"), (owner,))
    return m.unknown(owner)


def _from_class(m: Machine, holder: Class, name: str, kind: Class, owner: Value) -> Value:
    """A member of `holder`, as found through the class `kind` or through an instance of that."""
    match member := holder.members[name]:
        case _ if m.is_altered(name):
            return m.unknown(member, owner)
        case Decorated("staticmethod", function):
            return function
        case Decorated("classmethod", function):
            return Partial(function, (kind,))
        case Decorated("property", function) if owner is not None:
            return m.call(function, owner)
        case FunctionValue() | External("dataclass.__init__") if owner is not None:
            return Partial(member, (owner,))
        case Unknown() | Decorated():
            return m.unknown(member, kind, owner)
    return member


def inherited(m: Machine, scope: Namespace, name: str) -> Value:
    """`super().name`."""
    kind, parameters = names.look_up(m, scope, "__class__"), []
    if isinstance(scope.node, ast.FunctionDef):
        parameters = [*scope.node.args.posonlyargs, *scope.node.args.args]
    owner = names.look_up(m, scope, parameters[0].arg) if parameters else None
    own = owner.kind if isinstance(owner, Instance) else tracing.class_of(owner)
    if isinstance(kind, Class) and own:
        if kind.base and name in kind.base.members:
            return _from_class(m, kind.base, name, own, owner)
        if name == "__init__":
            return External("builtins.print")  # it does as little
    return m.unknown(kind, *m.memory.expose(scope.node, scope), owner)


def set_attribute(m: Machine, owner: Value, name: str, value: Value) -> None:
    m.attributes_read.clear()
    if isinstance(owner, Data):  # as by `x.shape = 2, 3`
        owner.axes = (GAP,)
    if isinstance(owner, Instance) and (attributes := m.memory.read(owner)) is not None:
        is_descriptor = isinstance(owner.kind.members.get(name), Decorated | Unknown)
        if not name.startswith("__") and (name in owner.kind.fields or not is_descriptor):
            return m.memory.write(owner, attributes | {name: value})
    if tracing.class_of(owner):
        raise CannotKnow
    is_known_to_be_altered = isinstance(owner, Namespace | Class) and m.is_altered(name)
    m.unknown(None if is_known_to_be_altered else owner, value)
    return None


def is_instance(m: Machine, value: Value, kind: Value) -> bool | None:
    if (options := exactly(m, kind)) is not None:
        found = [is_instance(m, value, option) for option in options]
        return True if True in found else None if None in found else False
    real = _real_class(value)
    if isinstance(kind, Class) and real:
        own = value.kind if isinstance(value, Instance | Recipe) else None
        while isinstance(own, Class) and own is not kind:
            own = own.base
        return own is kind
    kind = _BUILT_IN_CLASSES.get(kind) if isinstance(kind, External) else kind
    return issubclass(real, kind) if real and isinstance(kind, type) else None


_BUILT_IN_CLASSES = {
    External(f"builtins.{kind.__name__}"): kind
    for kind in (int, float, bool, str, tuple, list, dict)
}


def _real_class(value: Value) -> type | None:
    """The nearest of its classes that is not the project's."""
    kind = value.kind if isinstance(value, Instance | Recipe) else type(value)
    if isinstance(kind, Class):
        return Module if kind.is_module else tuple if kind.is_tuple else object
    if isinstance(value, Recipe) or kind in (int, float, bool, str, tuple, type(None)):
        return kind
    return {List: list, Dict: dict}.get(kind)
