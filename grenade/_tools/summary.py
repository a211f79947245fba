"""A network as a table."""

import math
from collections.abc import Iterator, Sequence

from grenade._base.shapes import show_all
from grenade._model.spec import ModelSpec
from grenade._model.tree import Node
from grenade.layers._block import brief


def own_parameter_count(node: Node) -> int:
    """Not counting those of its parts."""
    declared = node.declarations.values()
    return sum(math.prod(d.shape) for d in declared if d.role == "parameter")


def _rows(parent: Node, depth: int) -> Iterator[tuple[str, ...]]:
    for node in parent.children:
        layer, count = node.layer, own_parameter_count(node)
        yield (
            node.position,
            "  " * depth + brief(layer),
            show_all(node.outputs),
            f"{count:,}" if count else "",
            node.remark,
        )
        yield from _rows(node, depth + 1)


def summarize(spec: ModelSpec) -> str:
    entries = spec.parameters.entries
    frozen = sum(entry.size for key, entry in entries.items() if key in spec.frozen)
    total = f"{spec.parameters.complete.size:,}", f"{frozen:,} frozen" if frozen else ""
    rows = [
        ("", "layer", "output", "parameters", ""),
        ("", "input", show_all(spec.inputs), "", ""),
        *_rows(spec.root, 0),
        ("", "total", "int8" if spec.in_int8 else str(spec.dtype), *total),
    ]
    return tabulate(rows, "<<<><")


def tabulate(rows: Sequence[tuple[str, ...]], alignments: str) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join(
            f"{cell:{align}{width}}"
            for cell, align, width in zip(row, alignments, widths, strict=True)
        ).rstrip()
        for row in rows
    )
