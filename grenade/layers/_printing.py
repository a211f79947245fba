"""A block as its constructor call, laid out as a formatter would."""

from grenade._base.shapes import show_all
from grenade._model.tree import Node
from grenade.layers._layer import Layer

_LONGEST_LINE = 60
_INDENT = " " * 4

_Line = tuple[str, str]
"""Code, and the comment to go beside it."""


def written_out(layer: Layer, node: Node | None = None, **more: object) -> str:
    """Given its `node`, each part has a line and its output's shape. `more` are more keywords."""
    lines = _lines(layer, node, more, always_split=node is not None)
    width = max((len(code) for code, comment in lines if comment), default=0)
    return "\n".join(f"{code:{width}}  # {comment}" if comment else code for code, comment in lines)


def _lines(
    layer: Layer, node: Node | None, more: dict[str, object], always_split: bool = False
) -> list[_Line]:
    positional, keywords = layer._arguments()
    nodes = iter(node.children if node else ())
    arguments = [
        _part(argument, next(nodes, None))
        if isinstance(argument, Layer)
        else [(repr(argument), "")]
        for argument in positional
    ]
    arguments += [[(f"{key}={value!r}", "")] for key, value in (keywords | more).items()]
    name = type(layer).__name__
    whole = f"{name}({', '.join(argument[0][0] for argument in arguments)})"
    if not always_split and len(whole) <= _LONGEST_LINE and all(len(a) == 1 for a in arguments):
        return [(whole, "")]
    lines = [(f"{name}(", "")]
    for *leading, (last, comment) in arguments:
        lines += [(_INDENT + code, note) for code, note in (*leading, (f"{last},", comment))]
    return [*lines, (")", "")]


def _part(layer: Layer, node: Node | None) -> list[_Line]:
    if any(isinstance(argument, Layer) for argument in layer._arguments()[0]):
        *leading, (last, _) = _lines(layer, node, {})
    else:
        *leading, (last, _) = [(code, "") for code in repr(layer).split("\n")]
    return [*leading, (last, show_all(node.outputs) if node else "")]
