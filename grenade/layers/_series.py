"""Layers one after another."""

from collections.abc import Iterator
from typing import overload

from grenade._program.public_array import Array
from grenade.layers._block import Block, Wrapper
from grenade.layers._built_in import registered
from grenade.layers._layer import Layer


class Series(Block):
    _takes_dicts = True

    @property
    def layers(self) -> tuple[Layer, ...]:
        """The layers in order, each with its weights."""
        return self._all_parts()

    def __len__(self) -> int:
        return len(self._members)

    def __iter__(self) -> Iterator[Layer]:
        return iter(self.layers)

    def __bool__(self) -> bool:
        return True

    def _at(self, index: int) -> Layer:
        if not hasattr(index, "__index__"):
            raise TypeError(
                f"layers are numbered, and {index!r:.80} is no number; arrays are in .parameters"
            )
        if not -len(self) <= index < len(self):
            raise IndexError(f"there is no layer {index} among {len(self)}")
        return self._part(index % len(self))

    def forward(self, x: Array) -> Array:
        arrays = [x]
        for index in range(len(self)):
            arrays.append(self._apply(index, arrays[-1], arrays))
        return arrays[-1]


@registered
class Sequential(Series):
    """Each layer on the output of the one before. Unlike a `Network`, it fixes no input shape.

    Args:
        *layers: The layers in order. Their keys begin "0.", "1." and so on.

    Examples:
        >>> block = g.Sequential(g.FullyConnected(8, 8), g.Relu())
        >>> list(g.Network(8, block, block).parameters)
        ['0.0.weight', '0.0.bias', '1.0.weight', '1.0.bias']
    """

    def __init__(self, *layers: Layer) -> None:
        self._assemble(*layers)

    @overload
    def __getitem__(self, index: int) -> Layer: ...
    @overload
    def __getitem__(self, index: slice) -> "Sequential": ...
    def __getitem__(self, index: int | slice) -> Layer:
        """One layer, or a `Sequential` of several, with their weights."""
        return Sequential(*self.layers[index]) if isinstance(index, slice) else self._at(index)


@registered
class Frozen(Wrapper):
    """`block` in inference mode, with no update or decay. Gradients still flow through it.

    Its parameters keep their keys, and their gradients are zeros. `.block` thaws it.

    Args:
        block: Any layer or network, usually one that has been trained.

    Examples:
        >>> trunk = g.Network(4, g.FullyConnected(4, 8), g.Relu())
        >>> net = g.Network(4, g.Frozen(trunk), g.FullyConnected(8, 1))
        >>> net = net.train(g.SGD(0.1), np.ones(4), [1])
        >>> np.array_equal(net.parameters["0.0.weight"], trunk.parameters["0.weight"])
        True
    """

    _freezes = _takes_dicts = True

    def forward(self, x: Array) -> Array:
        return self._apply(0, x)
