"""What the converters for PyTorch and ONNX both need of layers."""

import grenade as g
from grenade._model.tree import Node
from grenade.layers._series import Series

_VIEWS = g.Trivial | g.Flatten | g.Reshape | g.Slice | g.LastStep


class NoCounterpart(Exception):
    """The other library has no such layer, so the whole network is written from its program."""


def index_readers(series: list[Node]) -> list[Node]:
    """The embeddings that read the input of these layers; none if anything else reads it too."""
    node = next((node for node in series if not isinstance(node.layer, _VIEWS)), None)
    if node is None or isinstance(node.layer, g.Residual):
        return []
    if isinstance(node.layer, Series):
        return index_readers(node.children)
    if node.children:
        branches = [index_readers([child]) for child in node.children]
        return [reader for readers in branches for reader in readers] if all(branches) else []
    return [node] if isinstance(node.layer, g.Embedding) else []
