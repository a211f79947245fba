"""What the converters for PyTorch and ONNX both need of layers."""

from collections.abc import Mapping, Sequence

import grenade as g
from grenade._base.shapes import Shape, has_time, same_shape
from grenade._base.types import FloatType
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


def holding(
    layer: g.Layer, shape: Shape, dtype: FloatType, arrays: Mapping[str, object]
) -> g.Layer:
    """The layer with these weights, leaving out those that are None."""
    given = {name: array for name, array in arrays.items() if array is not None}
    return layer.initialized(shape, seed=0, dtype=dtype).with_parameters(given)


def in_series(layers: Sequence[g.Layer]) -> g.Layer:
    return layers[0] if len(layers) == 1 else g.Sequential(*layers) if layers else g.Trivial()


def reshaping(shape: Shape, wanted: Shape) -> list[g.Layer]:
    """The layer that leads from one shape to the other, if they differ."""
    if same_shape(shape, wanted):
        return []
    if has_time(wanted):
        return [g.Reshape("time", *wanted[1:])]
    return [g.Flatten() if len(wanted) == 1 else g.Reshape(*wanted)]


def both_ways(ahead: g.Layer, behind: g.Layer, *, last: bool) -> g.Layer:
    """`Bidirectional`, from two layers that differ only in their weights."""
    if ahead._structure() != behind._structure():
        raise ValueError("its two directions are different layers")
    return g.Bidirectional(ahead, last=last)._altered(_members=(ahead, behind))
