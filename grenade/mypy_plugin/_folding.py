"""Folds expressions to constants and layer descriptions, remembering where each was written.

Values come from syntax, never from inferred types: what is attached to a type leaks through
conditionals, list elements and loop variables.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from mypy import nodes, types

from grenade._base.errors import ShapeError
from grenade._model.layer import Layer
from grenade.layers._block import MOST_LAYERS, Block
from grenade.mypy_plugin._bindings import Assignment, Bindings
from grenade.mypy_plugin._describing import KINDS, UNKNOWN, describe

_KEYWORDS = {"builtins.True": True, "builtins.False": False, "builtins.None": None}
_UNARY: dict[str, Callable[[Any], Any]] = {"-": operator.neg, "+": operator.pos, "~": operator.inv}
_BINARY: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    "**": operator.pow,
    "<<": operator.lshift,
    ">>": operator.rshift,
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
}
_MOST_BITS = 64


@dataclass(frozen=True)
class Folded:
    """What an expression is worth."""

    expression: nodes.Expression
    value: Any = UNKNOWN
    parts: tuple["Folded", ...] = ()
    """A sequence's items, or the layers that were given to a block."""
    error: ShapeError | None = None
    """What this very call raises. The calls around it see only an unknown value."""

    @property
    def argument(self) -> Any:
        """The value, as a constructor may have it: a size is no use with a part unknown."""
        is_holed = self.is_sequence and any(item is UNKNOWN for item in self.value)
        return UNKNOWN if is_holed else self.value

    @property
    def is_sequence(self) -> bool:
        return isinstance(self.value, tuple | list)

    def part_at(self, path: tuple[int, ...]) -> tuple[nodes.Expression, bool]:
        """Where the layer at `path` is written, and whether that is in a name's definition."""
        found, is_elsewhere = self, False
        for index in path:
            if index >= len(found.parts):  # the block made this part itself, as Inception does
                break
            is_elsewhere |= not isinstance(found.expression, nodes.CallExpr)
            found = found.parts[index]
        return found.expression, is_elsewhere


def _sequence(expression: nodes.Expression, kind: type, items: list[Folded]) -> Folded:
    if len(items) > MOST_LAYERS or any(item.is_sequence for item in items):
        return Folded(expression)
    return Folded(expression, kind(item.value for item in items), tuple(items))


@dataclass(frozen=True)
class Folder:
    """Folds the expressions of one file, as seen from its top level or from inside a function."""

    bindings: Bindings
    in_function: bool
    assigned: dict[Assignment, Folded] = field(default_factory=dict)

    def fold(self, node: nodes.Expression) -> Folded:
        match node:
            case nodes.IntExpr() | nodes.FloatExpr() | nodes.StrExpr():
                return Folded(node, node.value)
            case nodes.TupleExpr() | nodes.ListExpr():
                return self._display(node)
            case nodes.UnaryExpr() if node.op in _UNARY:
                return Folded(node, _calculate(_UNARY[node.op], self.fold(node.expr).value))
            case nodes.OpExpr() if node.op in _BINARY:
                return _operation(node, self.fold(node.left), self.fold(node.right))
            case nodes.IndexExpr():
                return _item(node, self.fold(node.base), self.fold(node.index).value)
            case nodes.NameExpr() if assignment := self.bindings.sole_assignment(node):
                return self._variable(node, assignment)
            case nodes.NameExpr() | nodes.MemberExpr():
                return self._reference(node)
            case nodes.CallExpr():
                return self._call(node)
        return Folded(node)

    def _display(self, node: nodes.TupleExpr | nodes.ListExpr) -> Folded:
        items: list[Folded] = []
        for item in node.items:
            if not isinstance(item, nodes.StarExpr):
                items.append(self.fold(item))
            elif (unpacked := self.fold(item.expr)).is_sequence:
                items += unpacked.parts
            else:
                return Folded(node)
        return _sequence(node, tuple if isinstance(node, nodes.TupleExpr) else list, items)

    def _variable(self, node: nodes.NameExpr, assignment: Assignment) -> Folded:
        if isinstance(node.node, nodes.TypeAlias):
            return Folded(node, _kind(node.node))
        is_global = assignment.target.kind == nodes.GDEF
        if assignment not in self.assigned:
            self.assigned[assignment] = Folded(node)  # in case it is defined by way of itself
            home = replace(self, in_function=not is_global)
            self.assigned[assignment] = home.fold(assignment.value)
        found = self.assigned[assignment]
        # Before it calls a module's function, another may set its plain numbers or alter its lists.
        is_exposed = is_global and self.in_function
        if isinstance(found.value, list):
            is_sure = not is_exposed and node.name not in self.bindings.handled
        else:
            values = found.value if found.is_sequence else [found.value]
            is_final = isinstance(node.node, nodes.Var) and node.node.is_final
            is_sure = not is_exposed or is_final or all(isinstance(v, Layer | type) for v in values)
        return Folded(node, found.value, found.parts) if is_sure else Folded(node)

    def _reference(self, node: nodes.RefExpr) -> Folded:
        """A built-in layer's class, or a `Final` constant of another module or of a class."""
        symbol = self._symbol(node)
        if node.fullname in _KEYWORDS:
            return Folded(node, _KEYWORDS[node.fullname])
        if symbol is None or symbol.fullname.rpartition(".")[0] in (self.bindings.module, ""):
            return Folded(node)  # this file's own, and not bound once
        if isinstance(symbol, nodes.TypeInfo | nodes.TypeAlias):
            return Folded(node, _kind(symbol))
        if not (isinstance(symbol, nodes.Var) and symbol.is_final):
            return Folded(node)
        if symbol.final_value is not None:
            return Folded(node, symbol.final_value)
        return _literal(node, symbol.type)

    def _symbol(self, node: nodes.Expression) -> nodes.SymbolNode | None:
        if isinstance(node, nodes.NameExpr):
            return None if node.name in self.bindings.doubtful else node.node
        if not isinstance(node, nodes.MemberExpr):
            return None
        owner = self._symbol(node.expr)
        if isinstance(owner, nodes.TypeInfo) and not owner.is_enum:
            member = owner.get(node.name)
            return member.node if member else None
        return node.node if isinstance(owner, nodes.MypyFile) else None

    def _call(self, node: nodes.CallExpr) -> Folded:
        kind = self.fold(node.callee).value
        if not isinstance(kind, type):
            return Folded(node)
        positional: list[Folded] = []
        keywords: dict[str, Folded] = {}
        for expression, passing, name in zip(
            node.args, node.arg_kinds, node.arg_names, strict=True
        ):
            argument = self.fold(expression)
            if passing == nodes.ARG_STAR and argument.is_sequence:
                positional += argument.parts
            elif passing == nodes.ARG_STAR and not issubclass(kind, Block):
                return Folded(node)
            elif passing == nodes.ARG_STAR:
                positional.append(Folded(expression))  # however many layers: checking stops here
            elif passing == nodes.ARG_POS:
                positional.append(argument)
            else:
                keywords[name or "**"] = argument  # a name that only a network lets pass
        parts = tuple(a for a in (*positional, *keywords.values()) if isinstance(a.value, Layer))
        named = {name: keyword.argument for name, keyword in keywords.items()}
        try:
            return Folded(node, describe(kind, [a.argument for a in positional], named), parts)
        except ShapeError as error:
            return Folded(node, UNKNOWN, parts, error)


def _kind(symbol: nodes.TypeInfo | nodes.TypeAlias) -> object:
    if isinstance(symbol, nodes.TypeInfo):
        return KINDS.get(symbol.fullname, UNKNOWN)
    target = types.get_proper_type(symbol.target)
    return _kind(target.type) if isinstance(target, types.Instance) else UNKNOWN


def _literal(node: nodes.Expression, declared: types.Type | None) -> Folded:
    """A `Final` variable's type holds its value, if that is a literal or a tuple of them."""
    found = types.get_proper_type(declared)
    if isinstance(found, types.TupleType):
        return _sequence(node, tuple, [_literal(node, item) for item in found.items])
    if isinstance(found, types.Instance):
        found = found.last_known_value
    if isinstance(found, types.LiteralType) and not found.is_enum_literal():
        return Folded(node, found.value)
    return Folded(node)


def _item(node: nodes.Expression, sequence: Folded, index: object) -> Folded:
    count = len(sequence.parts) if sequence.is_sequence else 0
    if type(index) is not int or not -count <= index < count:
        return Folded(node)
    return Folded(node, sequence.value[index], sequence.parts[index].parts)


def _operation(node: nodes.OpExpr, left: Folded, right: Folded) -> Folded:
    if node.op == "+" and left.is_sequence and type(left.value) is type(right.value):
        return _sequence(node, type(left.value), [*left.parts, *right.parts])
    items, times = (left, right.value) if left.is_sequence else (right, left.value)
    if node.op == "*" and items.is_sequence and type(times) is int:
        fits = abs(times) * max(len(items.parts), 1) <= MOST_LAYERS
        return _sequence(node, type(items.value), [*items.parts] * times) if fits else Folded(node)
    if node.op in ("**", "<<") and type(right.value) is int and right.value > _MOST_BITS:
        return Folded(node)
    return Folded(node, _calculate(_BINARY[node.op], left.value, right.value))


def _calculate(function: Callable[..., Any], *operands: object) -> object:
    if not all(isinstance(operand, int | float) for operand in operands):
        return UNKNOWN
    try:
        result = function(*operands)
    except (ArithmeticError, TypeError, ValueError):  # 1 // 0, 1.0 << 1 or 1 << -1
        return UNKNOWN
    return result if abs(result) < 2**_MOST_BITS else UNKNOWN
